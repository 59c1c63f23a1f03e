"""PyTorch 2.8: over gloo, FSDP2 sums the gradients that it means to average.

https://github.com/pytorch/pytorch/issues/162338
"""

import os
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def run(rank: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    model = fully_shard(torch.nn.Linear(1, 2, bias=False), mesh=init_device_mesh("cpu", (2,)))
    model(torch.ones(1, 1)).sum().backward()
    gradient = model.weight.grad.full_tensor()[0].item()
    assert gradient == 1, f"the mean of two gradients of 1 is {gradient}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"{folder}/store",), 2, start_method="fork")
