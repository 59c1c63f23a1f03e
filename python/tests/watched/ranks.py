"""Two forked ranks use each collective, DDP, FSDP2 and DTensor. The last two calls are wrong."""

import os
import tempfile
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor import init_device_mesh as make_mesh


def collectives(rank: int) -> None:
    def data(*shape: int) -> torch.Tensor:
        return torch.randn(shape)

    for op in (dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.PRODUCT):
        dist.all_reduce(data(300, 200), op)
    dist.all_reduce(torch.tensor([rank + 1]), dist.ReduceOp.BXOR)
    dist.broadcast(data(5), 1)
    dist.reduce(data(5), 1)
    dist.all_gather([data(5), data(5)], data(5))
    dist.all_gather_into_tensor(data(40_000), data(20_000))
    dist.reduce_scatter_tensor(data(20_000), data(40_000))
    dist.gather(data(5), None if rank else [data(5), data(5)])
    dist.scatter(data(5), None if rank else [data(5), data(5)])
    rows = [[1, 2], [3, 4]]
    gets = [rows[0][rank], rows[1][rank]]
    dist.all_to_all_single(data(sum(gets), 3), data(sum(rows[rank]), 3), gets, rows[rank])
    # Each rank's receive ends only after its own send has begun.
    works = [dist.irecv(data(5), 1 - rank), dist.isend(data(5), 1 - rank)]
    for work in works:
        work.wait()
    # Outputs that change, out of any mode's sight, as soon as they are valid.
    shared = data(5)
    alias = shared.numpy()
    dist.all_reduce(shared)
    alias *= 2
    future = dist.all_reduce(data(5), async_op=True).get_future()
    future.then(lambda done: done.value()[0].div_(2)).wait()
    functional.all_reduce(data(5), "sum", dist.group.WORLD).mul_(2)


def train(model: nn.Module) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        model(torch.randn(4, 9)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


def sharded(mesh: Any) -> None:
    torch.manual_seed(0)
    left = distribute_tensor(torch.randn(301, 90), mesh, [Shard(1)])
    right = distribute_tensor(torch.randn(90, 201), mesh, [Shard(0)])
    F.gelu(left @ right).redistribute(placements=[Replicate()]).sum()
    # A planted rule, under which the ranks' sums are averaged.
    rules = DTensor._op_dispatcher._custom_op_handlers
    rules[torch.ops.aten.nansum.default] = lambda _, args, kwargs: DTensor.from_local(
        args[0]._local_tensor.sum(), mesh, [Partial("avg")]
    )
    right.nansum()  # wrong rule


def main(rank: int, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(rank)
    mesh = make_mesh("cpu", (2,))
    collectives(rank)
    train(nn.parallel.DistributedDataParallel(nn.Linear(9, 5)))
    train(fully_shard(nn.Sequential(nn.Linear(9, 5), nn.Tanh(), nn.Linear(5, 1)), mesh=mesh))
    sharded(mesh)
    # The backend sends a tensor's memory, whatever its strides.
    square = torch.arange(9.0).view(3, 3)
    dist.broadcast(square.t() if rank else square, 0)  # wrong layout
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.optim.SGD([torch.zeros(1)])  # Imports Dynamo once, before the fork.
    with tempfile.TemporaryDirectory() as store:
        torch.multiprocessing.start_processes(main, (store,), 2, start_method="fork")
