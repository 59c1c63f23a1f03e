"""PyTorch: GradScaler shares an overflow among DTensor ranks only if the first gradient is sharded.

With a replicated parameter before a sharded one, one rank skips the step and the others take it.
"""

import os
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor


def run(rank: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    params = []
    for placement, gradient in ((Replicate(), [1.0, 1.0]), (Shard(0), [torch.inf, 1.0])):
        params.append(torch.nn.Parameter(distribute_tensor(torch.ones(2), mesh, [placement])))
        params[-1].grad = distribute_tensor(torch.tensor(gradient), mesh, [placement])
    scaler = torch.amp.GradScaler("cpu", init_scale=1)
    scaler.scale(torch.ones(()))
    scaler.step(torch.optim.SGD(params, lr=0.5))
    dist.barrier()
    assert params[0].to_local()[0] == 1, f"rank {rank} did not skip the step"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"{folder}/store",), 2, start_method="fork")
