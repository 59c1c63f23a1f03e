"""PyTorch: on a DTensor whose batch is split, cross_entropy is the plain mean of the shards' means.

So it is wrong when the shards count different numbers of labels, and NaN when one counts none.
"""

import os
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.functional import cross_entropy


def run(rank: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    logits = torch.tensor([[0.0, 1], [0, 2], [0, 9], [0, 0]])
    labels = torch.tensor([0, 0, 0, -100])
    shards = [distribute_tensor(x, mesh, [Shard(0)]) for x in (logits, labels)]
    got, want = cross_entropy(*shards).full_tensor(), cross_entropy(logits, labels)
    assert torch.isclose(got, want), f"the mean of the shards' means is {got:.2f}, not {want:.2f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"{folder}/store",), 2, start_method="fork")
