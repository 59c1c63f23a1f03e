"""Ops that make a tensor from numbers."""

from __future__ import annotations

from typing import Any

from ..arrays import INF, coordinates, full, iota, magnitude, wide, widen
from ..rules import FLOATS, Call, convert, rule
from ..values import Operand, Value, node, rounded, value


def filled(call: Call, fill: Operand) -> Value:
    return full(call.shape, convert(value(fill), call.dtype))


rule("zeros zeros_like new_zeros zero _efficientzerotensor")(lambda call, *_, **__: filled(call, 0))
rule("ones ones_like new_ones")(lambda call, *_, **__: filled(call, 1))
rule("full full_like fill prims.fill")(lambda call, like, fill, **_: filled(call, fill))
rule("new_full")(lambda call, like, size, fill, **_: filled(call, fill))
rule("scalar_tensor prims.scalar_tensor")(lambda call, fill, **_: filled(call, fill))


@rule(
    "empty empty_like empty_strided empty_permuted new_empty new_empty_strided prims.empty_strided"
    " prims.empty_permuted"
)
def empty(call: Call, *_: Any, **__: Any) -> Value:
    return full(call.shape, widen(value(0.0), INF, "int"))


@rule("eye")
def eye(call: Call, rows: int, columns: int | None = None, **_: Any) -> Value:
    row, column = coordinates(call.shape)
    return row.eq(column)


def progression(call: Call, start: Operand, step: Operand) -> Value:
    """A kernel may count from the start, from the end, or from the first of a vector's lanes."""
    count = call.results[0].size
    steps = iota(count) * step
    if not isinstance(start, Value) and not isinstance(step, Value) and start % 1 == step % 1 == 0:
        if call.dtype not in FLOATS:
            return iota(count) * int(step) + int(start)
        if abs(start) + abs(step) * count < 2**24:  # Then every way is exact in f32.
            return steps + rounded(start)
    reach = magnitude(value(start)) + magnitude(steps)
    return widen(wide(steps + start), reach)


@rule("arange")
def arange(call: Call, start: float, end: float | None = None, step: float = 1, **_: Any) -> Value:
    if call.dtype not in FLOATS:
        start, step = int(start), int(step)
    return progression(call, 0 if end is None else start, step)


@rule("prims.iota")
def count_up(call: Call, length: int, *, start: int, step: int, **_: Any) -> Value:
    return progression(call, start, step)


@rule("linspace")
def linspace(call: Call, start: Operand, end: Operand, steps: int, **_: Any) -> Value:
    if call.dtype not in FLOATS and not isinstance(start, Value) and not isinstance(end, Value):
        start, end = int(start), int(end)
    span = value(end) - start
    return widen(progression(call, start, span / max(steps - 1, 1)), magnitude(span, 2))


@rule("logspace")
def logspace(
    call: Call, start: Operand, end: Operand, steps: int, base: float = 10.0, **_: Any
) -> Value:
    return node("pow", base, linspace(call, start, end, steps))
