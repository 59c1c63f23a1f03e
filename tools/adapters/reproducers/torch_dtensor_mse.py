"""PyTorch: on a sharded DTensor, mse_loss's gradient is too large by the number of ranks.

The loss is the plain mean of the shards' losses, so it is wrong for uneven shards, and NaN with an
empty one.
"""

import os
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.functional import mse_loss


def run(rank: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=3)
    mesh = init_device_mesh("cpu", (3,))
    for rows in (5, 4):  # split as 2, 2, 1 and as 2, 2, 0
        whole = torch.arange(1.0, rows + 1)
        uneven = distribute_tensor(whole, mesh, [Shard(0)])
        loss = mse_loss(uneven, uneven * 0).full_tensor()
        print(f"{rows} rows: the loss is {loss}, not {mse_loss(whole, whole * 0)}", flush=True)
    x, y = torch.arange(6.0, requires_grad=True), torch.zeros(6)
    sharded_x = distribute_tensor(x.detach(), mesh, [Shard(0)]).requires_grad_()
    mse_loss(x, y).backward()
    mse_loss(sharded_x, distribute_tensor(y, mesh, [Shard(0)])).backward()
    torch.testing.assert_close(sharded_x.grad.full_tensor(), x.grad)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"{folder}/store",), 3, start_method="fork")
