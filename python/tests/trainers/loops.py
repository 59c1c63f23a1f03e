"""Other ways in which people write a training loop. Words are read as in decoder.py."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

WORDS = dict((word + "=1").split("=")[:2] for word in sys.argv[1:])
on = WORDS.__contains__


class Wrapper(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x)


class Recurrent(nn.LSTM):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[0]


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        dist.all_reduce(x := x.clone())
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient


class RowSplit(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if on("bias-on-each"):
            return SumOverRanks.apply(super().forward(x))
        return SumOverRanks.apply(F.linear(x, self.weight)) + self.bias


def split_by_hand(model: nn.Sequential) -> None:
    model[3].__class__ = RowSplit
    for layer, name, axis in ((1, "weight", 0), (1, "bias", 0), (3, "weight", 1)):
        part = getattr(model[layer], name).detach().chunk(2, axis)[dist.get_rank()]
        setattr(model[layer], name, nn.Parameter(part.clone()))


def make_model() -> nn.Sequential:
    front: list[nn.Module] = [nn.Flatten()]
    if on("convolution"):
        front = [nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU(), *front]
    if on("lstm"):
        front = [Recurrent(6, 6, batch_first=True), *front]
    if on("encoder"):
        front = [nn.TransformerEncoderLayer(6, 2, 16, batch_first=True), *front]
    last = nn.Linear(32, 3)
    model = nn.Sequential(
        *front, nn.Linear(24, 32), nn.Tanh(), Wrapper(last) if on("wraps") else last
    )
    if on("loads"):
        torch.save(model.state_dict(), file := io.BytesIO())
        model.load_state_dict(torch.load(io.BytesIO(file.getvalue())), assign=True)
    if on("hand-tp"):
        split_by_hand(model)
    return model.bfloat16() if on("pure") else model.double() if on("f64") else model


def make_stepper(model: nn.Module) -> Callable[[Callable[[], Tensor]], object]:
    """A function that takes one step, given one that does the forward and backward passes."""
    parameters, rate = list(model.parameters()), float(WORDS.get("rate", 0.01))
    if on("flat-shards"):
        whole = nn.utils.parameters_to_vector(parameters).detach()
        shard = nn.Parameter(F.pad(whole, (0, len(whole) % 2)).chunk(2)[dist.get_rank()].clone())
    groups = [parameters[:2], parameters[2:]] if on("two") else [parameters]
    groups = [[p] for p in parameters] if on("in-backward") else groups
    groups = [] if on("by-hand") else [[shard]] if on("flat-shards") else groups
    optimizers = [torch.optim.Adam(group, rate) for group in groups]
    for parameter, optimizer in zip(parameters, optimizers) if on("in-backward") else ():
        parameter.register_post_accumulate_grad_hook(lambda _, o=optimizer: o.step())

    def step(backward: Callable[[], Tensor]) -> None:
        model.zero_grad()
        if on("closure"):
            optimizers[0].step(backward)
            return
        backward()
        if on("flat-shards"):
            flat = nn.utils.parameters_to_vector(p.grad for p in parameters)
            shard.grad = F.pad(flat, (0, len(flat) % 2)).chunk(2)[dist.get_rank()]
        for optimizer in () if on("in-backward") else optimizers:
            optimizer.step()
        with torch.no_grad():
            for parameter in parameters if on("by-hand") else ():
                parameter -= rate * parameter.grad
            if on("flat-shards"):
                shards = [torch.zeros_like(shard), torch.zeros_like(shard)]
                dist.all_gather(shards, shard.detach())
                shards = shards[::-1] if on("gathers-backwards") else shards
                nn.utils.vector_to_parameters(torch.cat(shards), parameters)

    return step


def train() -> None:
    torch.manual_seed(int(WORDS.get("seed", 0)))
    model, parts = make_model(), int(WORDS.get("parts", 1))
    step = make_stepper(model)
    dtype = torch.float64 if on("f64") else torch.float32
    size = 16 * int(WORDS.get("steps", 3))
    labels = torch.randint(3, (size,), generator=torch.Generator().manual_seed(1))
    inputs = torch.randn(size, 4, 6, dtype=dtype)
    if on("numpy"):
        inputs = torch.from_numpy(inputs.numpy().astype("float32"))
    loader = DataLoader(TensorDataset(inputs, labels), 16, num_workers=int(on("workers")))

    if on("nan"):
        inputs[16] = torch.nan
    average = {name: p.detach().clone() for name, p in model.named_parameters() if on("average")}

    def backward(x: Tensor, y: Tensor) -> Tensor:
        for samples, targets in zip(x.chunk(parts), y.chunk(parts)):
            with torch.autocast("cpu", enabled=on("bf16")):
                logits = model(samples.bfloat16() if on("pure") else samples)
            loss = F.cross_entropy(logits.to(dtype), targets) / parts
            loss.backward()
            for parameter in model.parameters() if on("adds-in-bf16") else ():
                parameter.grad.copy_(parameter.grad.bfloat16())
        return loss

    # The casts that autocast caches last as long as its outermost scope.
    with torch.autocast("cpu", enabled=False) if on("stale-casts") else contextlib.nullcontext():
        for x, y in loader:
            step(lambda x=x, y=y: backward(x, y))
            for name, mean in average.items():
                average[name] = mean.lerp(
                    model.get_parameter(name).detach(), float(WORDS["average"])
                )
            if on("validates"):
                with torch.no_grad():
                    model(inputs)
    if on("clears"):
        model.zero_grad()
    assert not on("insists") or next(model.parameters()).dtype == torch.float32
    assert not on("fails"), "the script's own fault"


if __name__ == "__main__":
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    train()
    if "RANK" in os.environ:
        dist.destroy_process_group()
