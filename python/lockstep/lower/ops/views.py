"""Ops that rearrange elements: views, copies, joins and padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..arrays import (
    cat,
    clamp,
    coordinates,
    iota,
    pad,
    positions,
    scatter,
    slabs,
    stack,
    take,
    where,
)
from ..derive import gradient, transpose
from ..rules import FLOATS, RANGES, Call, Partly, rule
from ..values import Operand, Unknown, Value, is_dense, value

Sizes = Sequence[int]


@rule(
    "clone alias detach lift lift_fresh contiguous resolve_conj resolve_neg _conj positive"
    " _lazy_clone _pin_memory prims.clone prims.view_of prims.device_put"
)
def identity(x: Value, *_: Any) -> Value:
    return x


@rule("_to_copy prims.convert_element_type")
def to_copy(call: Call, x: Value, *_: Any, dtype: Any = None) -> Value | Partly:
    if x.whole or call.dtype in FLOATS or call.dtype == "bool":
        return x
    least, count = RANGES.get(call.dtype, (-(2**63), 2**64))
    return Partly(x, (x > least - 1) & (x < least + count))  # C++ leaves the rest undefined.


@rule("copy prims.copy_to")
def copy(call: Call, to: Value, x: Operand, non_blocking: bool = False) -> Value | Partly:
    x = value(x)
    return to_copy(call, x if x.shape == to.shape else x.expand(*to.shape))


@rule(
    "view _unsafe_view reshape _reshape_alias squeeze unsqueeze flatten unflatten prims.reshape"
    " prims.squeeze prims.collapse_view prims.split_dim"
)
def reshape(call: Call, x: Value, *_: Any) -> Value:
    if call.dtype != x.dtype:
        raise Unknown("it reads a tensor's bits as another type")
    return x.reshape(*call.shape)


rule("expand")(lambda call, x, size, *, implicit=False: x.expand(*call.shape))
rule("permute prims.transpose")(lambda x, order: x.permute(*order))
rule("t")(lambda x: x.T if x.rank == 2 else x)
rule("select")(lambda x, dim, index: x.select(dim, index))
rule("narrow")(lambda x, dim, start, n: x.narrow(dim, start + (start < 0) * x.shape[dim], n))
rule("unbind")(lambda x, dim=0: [x.select(dim, i) for i in range(x.shape[dim])])
rule("stack")(lambda parts, dim=0: stack(parts, dim))


@rule("prims.broadcast_in_dim")
def broadcast_in_dim(x: Value, shape: Sizes, dims: list[int]) -> Value:
    sizes = [x.shape[dims.index(d)] if d in dims else 1 for d in range(len(shape))]
    return x.reshape(*sizes).expand(*shape)


@rule("transpose")
def swap(x: Value, a: int, b: int) -> Value:
    a, b = x.axis(a), x.axis(b)
    return x.permute(*(b if d == a else a if d == b else d for d in range(x.rank)))


@rule("slice")
def part(
    x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    span = range(x.shape[dim])[start:end:step]
    return x.narrow(dim, span.start, len(span), step)


@rule("split unsafe_split split_with_sizes unsafe_split_with_sizes")
def split(call: Call, x: Value, sizes: Any, dim: int = 0) -> list[Value]:
    counts = [result.shape[dim] for result in call.results] if isinstance(sizes, int) else sizes
    return [x.narrow(dim, sum(counts[:i]), n) for i, n in enumerate(counts)]


@rule("diagonal")
def diagonal(x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    first, second = x.axis(first), x.axis(second)
    base, strides, start = x.layout()
    count = max(min(x.shape[first] + min(offset, 0), x.shape[second] - max(offset, 0)), 0)
    start += offset * strides[second] if offset > 0 else -offset * strides[first]
    rest = [d for d in range(x.rank) if d not in (first, second)]
    steps = [*(strides[d] for d in rest), strides[first] + strides[second]]
    return base.strided([*(x.shape[d] for d in rest), count], steps, start if count else 0)


@rule("unfold")
def unfold(x: Value, dim: int, size: int, step: int) -> Value:
    if not x.rank:
        return x.expand(size)
    base, strides, offset = x.layout()
    shape, inner = list(x.shape), strides[dim]
    shape[dim], strides[dim] = (shape[dim] - size) // step + 1, inner * step
    return base.strided([*shape, size], [*strides, inner], offset)


@rule("as_strided prims.as_strided")
def as_strided(
    call: Call, x: Value, shape: Sizes, strides: Sizes, offset: int | None = None
) -> Value:
    """An offset counts from the start of x's memory. Only a graph's flat tensors show all that."""
    if call.in_graph and x.rank == 1:
        return x.strided(shape, strides, offset or 0)
    own = x.stride or ()
    order = sorted(range(len(own)), key=lambda d: -own[d])
    last = sum((n - 1) * strides[d] for d, n in enumerate(shape))
    dense = len(own) == x.rank and is_dense([x.shape[d] for d in order], [own[d] for d in order])
    if offset is not None or not dense or last >= x.size:
        raise Unknown("it may read memory outside its tensor")
    return x.permute(*order).strided(shape, strides)


@rule("flip prims.rev")
def flip(x: Value, dims: Sizes) -> Value:
    for d in dims if x.rank else ():
        x = x.narrow(d, x.shape[d] - 1, x.shape[d], -1)
    return x


@rule("roll")
def roll(x: Value, shifts: Sizes, dims: Sizes = ()) -> Value:
    if not dims or not x.rank:
        return roll(x.reshape(-1), shifts, [0]).reshape(*x.shape)
    for i, d in enumerate(dims if x.size else ()):
        n = x.shape[d]
        cut = -shifts[i] % n
        x = cat([x.narrow(d, cut, n - cut), x.narrow(d, 0, cut)], d)
    return x


@rule("repeat")
def repeat(x: Value, times: Sizes) -> Value:
    shape = (1,) * (len(times) - x.rank) + x.shape
    x = x.reshape(*shape)
    for d, count in enumerate(times):
        spread = x.unsqueeze(d).expand(*x.shape[:d], count, *x.shape[d:])
        x = spread.reshape(*x.shape[:d], count * x.shape[d], *x.shape[d + 1 :])
    return x


@rule("cat prims.cat")
def join(parts: list[Value], dim: int = 0) -> Value:
    return cat([x for x in parts if x.shape != (0,)] or parts[:1], dim)


@rule("_chunk_cat")
def chunk_cat(parts: list[Value], dim: int, count: int) -> Value:
    dim = parts[0].axis(dim)
    padded = [pad(x, dim, 0, -x.shape[dim] % count) for x in parts]
    return cat([x.reshape(*x.shape[:dim], count, -1) for x in padded], -1)


def overwrite(view: Callable[..., Value]) -> Callable[..., Value]:
    """The op that replaces the elements which a view shows."""

    def replace(x: Value, source: Value, *args: Any, **kwargs: Any) -> Value:
        index = view(positions(x.shape), *args, **kwargs)
        origin = scatter(positions(index.shape) + 1, index, x.shape) - 1
        return where(origin < 0, x, take(source.expand(*index.shape), origin))

    return replace


def spread(view: Callable[..., Value]) -> Callable[..., Value]:
    return lambda g, shape, *args: transpose(lambda x: view(x, *args), shape, g)


PARTS: dict[str, Callable[..., Value]] = {
    "slice": part,
    "select": Value.select,
    "diagonal": diagonal,
}
for name, function in PARTS.items():
    rule(f"{name}_scatter")(overwrite(function))
    rule(f"{name}_backward")(spread(function))
rule("as_strided_scatter")(
    lambda call, x, source, *how: overwrite(partial(as_strided, call))(x, source, *how)
)
rule("unfold_backward")(spread(unfold))


@rule("diag_embed")
def diag_embed(call: Call, x: Value, offset: int = 0, first: int = -2, second: int = -1) -> Value:
    return spread(diagonal)(x, call.shape, offset, first, second)


@rule("tril")
def tril(x: Value, offset: int = 0) -> Value:
    row, column = coordinates(x.shape[-2:])
    return where(column - row <= offset, x, 0)


@rule("triu")
def triu(x: Value, offset: int = 0) -> Value:
    row, column = coordinates(x.shape[-2:])
    return where(column - row >= offset, x, 0)


@rule("constant_pad_nd")
def constant_pad(x: Value, amounts: Sizes, fill: float = 0) -> Value:
    for d in range(len(amounts) // 2):
        x = pad(x, -1 - d, amounts[2 * d], amounts[2 * d + 1], fill)
    return x


def padding(source: Callable[[Value, int], Value]) -> Callable[[Value, Sizes], Value]:
    """Padding that copies, for a place outside 0..last, the element at `source(place, last)`."""

    def forward(x: Value, amounts: Sizes) -> Value:
        index = positions(x.shape)
        for d in range(len(amounts) // 2):
            n, before = x.shape[-1 - d], amounts[2 * d]
            place = iota(n + before + amounts[2 * d + 1]) - before
            index = slabs(index, -1 - d, source(place, n - 1))
        return take(x, index)

    return forward


def padding_backward(forward: Callable[[Value, Sizes], Value]) -> Callable[..., Value]:
    return lambda g, x, amounts: gradient(lambda v: forward(v, amounts), x, g)


for name, padded in {
    "reflection": padding(lambda place, last: last - abs(last - abs(place))),
    "replication": padding(lambda place, last: clamp(place, 0, last)),
}.items():
    rule(" ".join(f"{name}_pad{n}d" for n in (1, 2, 3)))(padded)
    rule(" ".join(f"{name}_pad{n}d_backward" for n in (1, 2, 3)))(padding_backward(padded))


@rule("pixel_shuffle")
def pixel_shuffle(call: Call, x: Value, factor: int) -> Value:
    channels, height, width = x.shape[-3:]
    blocks = x.reshape(
        math.prod(x.shape[:-3]) * channels // factor**2, factor, factor, height, width
    )
    return blocks.permute(0, 3, 1, 4, 2).reshape(*call.shape)


@rule("pixel_unshuffle")
def pixel_unshuffle(call: Call, x: Value, factor: int) -> Value:
    height, width = (n // factor for n in x.shape[-2:])
    blocks = x.reshape(math.prod(x.shape[:-2]), height, factor, width, factor)
    return blocks.permute(0, 2, 4, 1, 3).reshape(*call.shape)


@rule("channel_shuffle")
def channel_shuffle(x: Value, groups: int) -> Value:
    blocks = x.reshape(x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))
    return blocks.permute(0, 2, 1, 3).reshape(*x.shape)
