"""PyTorch: DistributedDataParallel lays its buckets out anew after its first step.

With three ranks or more, that changes the order of the sums. So the first step after a restart
does not have the bits that it has in an unbroken run.
"""

import os
import tempfile

import torch
import torch.distributed as dist


def run(rank: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=3)
    torch.manual_seed(rank)
    layers = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Linear(32, 8))
    model, x = torch.nn.parallel.DistributedDataParallel(layers), torch.randn(4, 16)
    gradients = []
    for _ in range(2):
        model.zero_grad()
        model(x).square().sum().backward()
        gradients.append(torch.cat([param.grad.flatten() for param in model.parameters()]))
    assert torch.equal(*gradients), "the same step gives other bits the second time"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"{folder}/store",), 3, start_method="fork")
