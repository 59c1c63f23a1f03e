"""Usage: torchrun decoder.py ddp|fsdp|tp  Trains a small Llama for four steps under autocast."""

import sys

import torch
import torch.distributed as dist
import transformers
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
torch.manual_seed(0)
sizes = {"hidden_size": 128, "intermediate_size": 352, "num_attention_heads": 4, "vocab_size": 1001}
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, **sizes))
if sys.argv[1] == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
elif sys.argv[1] == "fsdp":
    for part in (*model.model.layers, model):
        fully_shard(part, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
else:
    plan = {
        "gate_proj": ColwiseParallel(),
        "up_proj": ColwiseParallel(),
        "down_proj": RowwiseParallel(),
    }
    for layer in model.model.layers:
        parallelize_module(layer.mlp, mesh, plan)
optimizer = torch.optim.AdamW(model.parameters())
torch.manual_seed(0 if sys.argv[1] == "tp" else dist.get_rank())
for _ in range(4):
    words = torch.randint(1001, (2, 48))
    with torch.autocast("cpu", enabled=sys.argv[1] != "fsdp"):
        loss = model(input_ids=words, labels=words).loss
    loss.backward()
    if sys.argv[1] != "tp":
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
if dist.get_rank() == 0:
    print(loss.item().hex())
dist.barrier()
dist.destroy_process_group()
