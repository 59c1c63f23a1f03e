"""Interpolation.

A result is a sum over the taps around its source coordinate, each weighted by a continuous function
of its distance. The taps reach one further than the weights do, so a coordinate that rounding
carries across a whole number changes nothing abruptly. Coordinates are never computed in 16 bits.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from ..arrays import (
    clamp,
    either,
    floor,
    full,
    iota,
    magnitude,
    shift,
    slabs,
    table,
    where,
    wide,
    widen,
)
from ..derive import transpose
from ..rules import rule
from ..values import Unknown, Value, node, whole

Sizes = Sequence[int]
Filter = Callable[[Value], Value]
# Each right way to resize one axis of a tensor: (x, axis, new size, the caller's scale factor).
Resize = Callable[[Value, int, int, "float | None"], "list[Value]"]


def tent(d: Value) -> Value:
    """At a whole coordinate, the slope is that towards the next tap."""
    return where(d < 0, where(d < -1, 0, 1 + d), where(d < 1, 1 - d, 0))


def cubic(a: float) -> Filter:
    def weight(d: Value) -> Value:
        d = abs(d)
        near, far = (((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a)
        return where(d < 1, near, where(d < 2, far, 0))

    return weight


def lanczos(d: Value) -> Value:
    t = where(abs(d) < 1e-3, 1e-3, d) * math.pi
    smooth = 3 * node("sin", t) * node("sin", t / 3) / (t * t)
    return where(abs(d) < 1e-3, 1 - d * d * (5 * math.pi**2 / 27), where(abs(d) < 3, smooth, 0))


def single(x: float) -> float:
    return float(struct.unpack("f", struct.pack("f", x))[0])


def nearest(offset: float) -> Resize:
    def resize(x: Value, axis: int, count: int, factor: float | None) -> list[Value]:
        n = x.shape[axis]
        step = 1 / factor if factor else n / count
        # The coordinate is exact, or in f32. An axis that keeps or doubles its size may skip it.
        ways = [
            [int((i + offset) * step + 1e-9) for i in range(count)],
            [int((i + offset) * step) for i in range(count)],
            [int(single((i + offset) * single(step))) for i in range(count)],
            *([[i * n // count for i in range(count)]] if count in (n, 2 * n) else []),
        ]
        choices = sorted({tuple(min(i, n - 1) for i in way) for way in ways})
        return [slabs(x, axis, table(choice)) for choice in choices]

    return resize


def smooth(weight: Filter, reach: int, corners: bool, antialias: bool) -> Resize:
    def resize(x: Value, axis: int, count: int, factor: float | None) -> list[Value]:
        n, result = x.shape[axis], iota(count).unsqueeze(-1)
        step = 1 / factor if factor else n / count
        if corners:
            step = (n - 1) / (count - 1) if count > 1 else 0.0
        source = result * step if corners and not antialias else (result + 0.5) * step - 0.5
        source = wide(widen(source, magnitude(source, 2)))
        stretch = max(step, 1.0) if antialias else 1.0
        side = math.ceil(reach * stretch) + 1
        taps = whole(floor(shift(source))) + (iota(2 * side) + 1 - side)
        distance = wide(source - taps if stretch == 1 else (source - taps) / stretch)
        weights = wide(weight(distance))
        if antialias:
            weights = where((taps >= 0) & (taps < n), weights, 0)
            weights = weights / weights.sum(-1, True)
        # A kernel may find one weight as 1 less another, which it has rounded.
        weights = widen(weights, abs(distance) <= reach).reshape(
            *taps.shape, *[1] * (x.rank - axis - 1)
        )
        y = (slabs(x, axis, clamp(taps, 0, n - 1)) * weights).sum(axis + 1)
        return [y, x] if count == n and step != 1 else [y]  # A kernel may skip such an axis.

    return resize


def register(
    name: str, ranks: Sizes, method: Callable[[Sequence[Any]], tuple[Resize, Any]]
) -> None:
    def forward(x: Value, sizes: Sizes, *settings: Any) -> Value:
        if x.whole and "nearest" not in name:
            raise Unknown("it interpolates whole numbers in fixed point")
        resize, factors = method(settings)
        for d in reversed(range(len(sizes))):
            x = hull(resize(x, 2 + d, sizes[d], factors[d] if d < len(factors) else None))
        return x

    def backward(g: Value, sizes: Sizes, shape: Sizes, *settings: Any) -> Value:
        resize, factors = method(settings)
        for d in range(len(sizes)):
            factor, before = factors[d] if d < len(factors) else None, [*g.shape]
            before[2 + d] = shape[2 + d]
            g = transposed(resize, before, 2 + d, factor, g)
        return g

    for rank in ranks:
        op = name.format(rank)
        rule(f"{op}.default {op}.out")(forward)
        rule(f"{op}_backward")(backward)


def transposed(resize: Resize, shape: Sizes, axis: int, factor: float | None, g: Value) -> Value:
    def forward(way: int, x: Value) -> Value:
        return resize(x, axis, g.shape[axis], factor)[way]

    count = len(resize(full(shape, 0.0), axis, g.shape[axis], factor))
    return hull([transpose(functools.partial(forward, way), shape, g) for way in range(count)])


def hull(ways: Sequence[Value]) -> Value:
    return functools.reduce(either, ways)


def filtered(weight: Filter, reach: int, antialias: bool) -> Callable[..., tuple[Resize, Any]]:
    return lambda settings: (smooth(weight, reach, settings[0], antialias), settings[1:])


register("upsample_nearest{}d", (1, 2, 3), lambda factors: (nearest(0), factors))
register("_upsample_nearest_exact{}d", (1, 2, 3), lambda factors: (nearest(0.5), factors))
register("upsample_linear{}d", [1], filtered(tent, 1, False))
register("upsample_bilinear{}d", [2], filtered(tent, 1, False))
register("upsample_trilinear{}d", [3], filtered(tent, 1, False))
register("upsample_bicubic{}d", [2], filtered(cubic(-0.75), 2, False))
register("_upsample_bilinear{}d_aa", [2], filtered(tent, 1, True))
register("_upsample_bicubic{}d_aa", [2], filtered(cubic(-0.5), 2, True))
register("_upsample_lanczos{}d_aa", [2], filtered(lanczos, 3, True))
