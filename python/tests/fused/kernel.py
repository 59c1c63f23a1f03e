"""The table of kernels, and what they share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

BLOCK = 64
Function = Callable[..., Any]


class Draw:
    """Seeded inputs of one type. They require gradients unless they say otherwise."""

    def __init__(self, dtype: torch.dtype, seed: int) -> None:
        self.dtype, self.generator = dtype, torch.Generator().manual_seed(seed)

    def __call__(self, *shape: int, scale: Any = 1.0, mean: float = 0.0, grad: bool = True) -> Any:
        values = torch.randn(shape, generator=self.generator) * scale + mean
        return values.to(self.dtype).requires_grad_(grad)

    def rows(self, count: int, length: int) -> Any:
        """Rows whose sizes run from 1/128 to 1, as activations' do."""
        return self(count, length, scale=torch.logspace(-7, 0, count, base=2)[:, None])

    def integers(self, high: int, *shape: int) -> Any:
        return torch.randint(high, shape, generator=self.generator)


@dataclass
class Kernel:
    body: Function
    formula: Function
    inputs: Callable[[Draw], tuple[Any, ...]]
    faults: list[str]

    def draw(self, dtype: torch.dtype, seed: int = 0) -> tuple[Any, ...]:
        return self.inputs(Draw(dtype, seed))

    def with_fault(self, fault: str = "") -> Function:
        return lambda *inputs: self.body(fault, *inputs)


KERNELS: dict[str, Kernel] = {}


def kernel(formula: Function, inputs: Callable[[Draw], Any], faults: str) -> Function:
    """Lists a kernel, whose first argument is the name of its fault, or ""."""

    def add(body: Function) -> Function:
        KERNELS[body.__name__] = Kernel(body, formula, inputs, faults.split())
        return body

    return add


def fused(body: Function) -> Function:
    """For a body that takes f32 and returns its result and its backward pass, as a function."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, fault: str, *inputs: Any) -> Any:
            wide = [x.float() if x.is_floating_point() else x for x in inputs]
            result, ctx.run = body(fault, inputs[0].dtype, *wide)
            return result.to(inputs[0].dtype)

        @staticmethod
        def backward(ctx: Any, dy: Any) -> Any:
            return None, *ctx.run(dy.float())

    def run(fault: str, *inputs: Any) -> Any:
        return Fused.apply(fault, *inputs)

    run.__name__ = body.__name__
    return run


def blocks(length: int, drop_tail: bool = False) -> Iterator[slice]:
    end = length - length % BLOCK if drop_tail else length
    return (slice(start, min(start + BLOCK, length)) for start in range(0, end, BLOCK))


def row_sums(x: Any, drop_tail: bool = False) -> Any:
    return sum(x[..., block].sum(-1, keepdim=True) for block in blocks(x.shape[-1], drop_tail))
