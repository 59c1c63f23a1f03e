"""Pooling. Every kind is a box for each result, given along each axis by its places in the input.

A maximum's index may be that of any element of the box that holds the maximum.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..arrays import INF, cast, coordinates, full, gather, iota, scatter, take, where
from ..derive import gradient
from ..rules import FLOATS, Call, rule
from ..values import Value, dense_strides, exact, node, rounded, whole
from .convolution import Sizes, Window, window
from .indexing import write
from .ordering import best_index

# Along each axis, [..., results, box]: the places that a result pools. A negative one is none.
Boxes = Sequence[Value]


def sliding(sizes: Sizes, frame: Window, ceil_mode: bool) -> list[Value]:
    """Places before the input are negative, and those after it are past its size."""
    boxes = []
    for d, n in enumerate(sizes):
        stride, padding = frame.stride[d], frame.padding[d]
        count = (n + 2 * padding - frame.span(d) + (stride - 1) * ceil_mode) // stride + 1
        count -= ceil_mode and (count - 1) * stride >= n + padding
        result, tap = coordinates((count, frame.kernel[d]))
        boxes.append(result * stride + tap * frame.dilation[d] - padding)
    return boxes


def adaptive(sizes: Sizes, counts: Sizes) -> list[Value]:
    boxes = []
    for d, n in enumerate(sizes):
        count = counts[d]
        result, tap = coordinates((count, -(-n // max(count, 1)) + (n % max(count, 1) > 0)))
        place = result * n // count + tap
        boxes.append(where(place * count < (result + 1) * n, place, -1))
    return boxes


def spread(boxes: Boxes) -> list[Value]:
    """Each axis's places, laid out to broadcast to [..., *results, *box]."""
    rank = len(boxes)
    return [
        x.reshape(
            *x.shape[:-2],
            *(x.shape[-2 + i // rank] if i % rank == d else 1 for i in range(2 * rank)),
        )
        for d, x in enumerate(boxes)
    ]


def places(sizes: Sizes, boxes: Boxes) -> Value:
    """[..., results, box]: each box's positions within one plane of the input."""
    outside, strides = -math.prod(sizes) - 1, dense_strides(sizes)
    kept = [where((x >= 0) & (x < sizes[d]), x * strides[d], outside) for d, x in enumerate(boxes)]
    terms = spread(kept)
    place = sum(terms[1:], terms[0])
    counts = (math.prod(x.shape[axis] for x in boxes) for axis in (-2, -1))
    return place.reshape(*boxes[0].shape[:-2], *counts)


def in_planes(x: Sizes, rank: int, place: Value, axes: int) -> Value:
    """Positions within a plane, with `axes` axes of their own, as positions within all planes."""
    plane = iota(math.prod(x[:-rank])).reshape(-1, *[1] * axes) * math.prod(x[-rank:])
    return where(place < 0, -1, plane + place)


def average(x: Value, boxes: Boxes, divisor: Value | int | None) -> Value:
    rank = len(boxes)
    place = places(x.shape[-rank:], boxes)
    total = take(x, in_planes(x.shape, rank, place, 2)).sum(-1)
    divisor = (place >= 0).sum(-1) if divisor is None else divisor
    # Adaptive pooling divides by each axis's count in turn.
    y = whole(node("trunc", exact("div", total, divisor))) if x.whole else rounded(total / divisor)
    return y.reshape(*x.shape[:-rank], *(box.shape[0] for box in boxes))


def avg_pool(
    rank: int,
    x: Value,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    frame, sizes = window(rank, kernel, stride or kernel, padding, 1), x.shape[-rank:]
    boxes = sliding(sizes, frame, ceil_mode)
    if divisor is None and counts_padding:
        padded = [n + 2 * frame.padding[d] for d, n in enumerate(sizes)]
        moved = [box + frame.padding[d] for d, box in enumerate(boxes)]
        return average(x, boxes, (places(padded, moved) >= 0).sum(-1))
    return average(x, boxes, divisor)


def adaptive_avg_pool(x: Value, counts: Sizes) -> Value:
    return average(x, adaptive(x.shape[-len(counts) :], counts), None)


def largest(call: Call, x: Value, boxes: Boxes) -> tuple[Value, Value]:
    rank = len(boxes)
    place = places(x.shape[-rank:], boxes)
    elements = where(place < 0, -INF, take(x, in_planes(x.shape, rank, place, 2)))
    values, stored = elements.reduce("amax", -1), call.stored(-1)
    if stored is None:
        first = best_index(elements, True)
        return values, gather(place.expand(*elements.shape), -1, first)
    named = place.eq(stored.reshape(*values.shape, 1)) & (place >= 0)
    call.claim("indices inside their boxes", named.sum(-1), 1)
    at_indices = where(named, elements, -INF).reduce("amax", -1)
    call.claim("the values at the indices", at_indices, values, x.dtype)
    return values, stored


def max_pool(
    rank: int,
    call: Call,
    x: Value,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    frame = window(rank, kernel, stride or kernel, padding, dilation)
    return largest(call, x, sliding(x.shape[-rank:], frame, ceil_mode))


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Value, counts: Sizes) -> tuple[Value, Value]:
    return largest(call, x, adaptive(x.shape[-len(counts) :], counts))


@rule("fractional_max_pool2d fractional_max_pool3d")
def fractional_max_pool(
    call: Call, x: Value, kernel: Sizes, counts: Sizes, samples: Value
) -> tuple[Value, Value]:
    """The boxes start at steps of a fixed fraction, from an offset that `samples` gives."""
    rank, boxes = len(counts), []
    planes = math.prod(x.shape[:-rank])
    to = FLOATS[x.dtype] if call.device == "cpu" or x.dtype == "float64" else "f32"
    for d, count in enumerate(counts):
        room, result = x.shape[d - rank] - kernel[d], iota(count)
        # With two axes, the first sample is the last axis's.
        sample = (
            samples.reshape(-1, rank).narrow(0, 0, planes).narrow(1, 1 - d if rank == 2 else d, 1)
        )
        step = cast(exact("div", room, max(count - 1, 1)), to)
        reach = cast(exact("mul", cast(exact("add", result, sample), to), step), to)
        start = whole(node("trunc", reach) - node("trunc", cast(exact("mul", sample, step), to)))
        start = where(result.eq(count - 1), room, start)
        boxes.append(start.unsqueeze(-1) + iota(kernel[d]))
    return largest(call, x, boxes)


def at_indices(shape: Sizes, rank: int, indices: Value) -> Value:
    plane = math.prod(shape[:-rank])
    place = indices.reshape(plane, math.prod(indices.shape[-rank:]))
    return in_planes(shape, rank, place, 1).reshape(*indices.shape)


def register(rank: int) -> None:
    @rule(f"avg_pool{rank}d_backward")
    def avg_pool_backward(g: Value, x: Value, *settings: Any) -> Value:
        return gradient(lambda v: avg_pool(rank, v, *settings), x, g)

    @rule(f"_adaptive_avg_pool{rank}d_backward adaptive_avg_pool{rank}d_backward")
    def adaptive_avg_pool_backward(g: Value, x: Value) -> Value:
        return gradient(lambda v: adaptive_avg_pool(v, g.shape[-rank:]), x, g)

    @rule(
        f"max_pool{rank}d_with_indices_backward adaptive_max_pool{rank}d_backward"
        f" fractional_max_pool{rank}d_backward"
    )
    def max_pool_backward(g: Value, x: Value, *settings: Any) -> Value:
        return scatter(g, at_indices(x.shape, rank, settings[-1]), x.shape)

    @rule(f"max_unpool{rank}d")
    def max_unpool(call: Call, x: Value, indices: Value, *_: Sizes) -> Value:
        return write(full(call.shape, 0), at_indices(call.shape, rank, indices), x)

    rule(f"avg_pool{rank}d")(lambda *args: avg_pool(rank, *args))
    rule(f"_adaptive_avg_pool{rank}d")(adaptive_avg_pool)
    rule(f"max_pool{rank}d_with_indices")(lambda call, *args: max_pool(rank, call, *args))


register(2)
register(3)
