"""Grid sampling, by taps and weights as in `resample`; and the grids of affine maps."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from ..arrays import along, floor, full, iota, magnitude, shift, stack, take, where, widen
from ..derive import gradients
from ..rules import Call, rule
from ..values import Value, node, whole
from .matmul import product
from .pooling import places, spread
from .resample import cubic, tent

BILINEAR, NEAREST, BICUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)


def padded(x: Value, n: int, padding: int, corners: bool) -> Value:
    """A coordinate, moved to the one inside the input whose value the padding repeats."""
    if padding == REFLECTION and n > 1:
        low, span = (0.0, n - 1) if corners else (-0.5, n)
        turns = floor(shift((x - low) / (2 * span) + 0.5))
        x = span - abs(span - abs(x - low - turns * (2 * span))) + low
    return x if padding == ZEROS else where(x <= 0, 0, where(x >= n - 1, n - 1, x))


def taps_along(x: Value, n: int, mode: int, padding: int, corners: bool) -> tuple[Value, Value]:
    """[points, 1, taps]: the taps of coordinates from -1 to 1, and their weights."""
    x = (x + 1) * ((n - 1) / 2) if corners else (x + 1) * (n / 2) - 0.5
    x = widen(x, magnitude(x, 2) + n, wide=True).reshape(-1, 1, 1)
    x = x if mode == BICUBIC else padded(x, n, padding, corners)
    side = {NEAREST: 1, BILINEAR: 2, BICUBIC: 3}[mode]
    taps = whole(floor(shift(x))) + (iota(2 * side) + 1 - side)
    if mode == NEAREST:
        return taps, node("rint", x).eq(taps)
    if mode == BILINEAR:
        return taps, tent(x - taps)
    inside = whole(node("rint", shift(padded(taps, n, padding, corners))))
    return inside, cubic(-0.75)(x - taps)


@rule("grid_sampler_2d grid_sampler_3d _grid_sampler_2d_cpu_fallback")
def grid_sample(x: Value, grid: Value, mode: int, padding: int, corners: bool) -> Value:
    (batch, channels), sizes = x.shape[:2], x.shape[2:]
    axes = [
        taps_along(grid.select(-1, -1 - d), n, mode, padding, corners) for d, n in enumerate(sizes)
    ]
    points = math.prod(grid.shape[1:-1])
    place = places(sizes, [taps for taps, _ in axes])
    place = place.reshape(batch, 1, points, place.shape[-1])
    weights = functools.reduce(operator.mul, spread([weight for _, weight in axes]))
    plane = iota(batch * channels).reshape(batch, channels, 1, 1) * math.prod(sizes)
    terms = take(x, where(place < 0, -1, plane + place)) * weights.reshape(*place.shape)
    return terms.sum(-1).reshape(batch, channels, *grid.shape[1:-1])


@rule("grid_sampler_2d_backward grid_sampler_3d_backward _grid_sampler_2d_cpu_fallback_backward")
def grid_sample_backward(
    g: Value,
    x: Value,
    grid: Value,
    mode: int,
    padding: int,
    corners: bool,
    wanted: Sequence[bool] = (True, True),
) -> list[Value | None]:
    found = gradients(lambda *v: [grid_sample(v[0], v[1], mode, padding, corners)], [x, grid], [g])
    return [y if wanted[i] else None for i, y in enumerate(found)]


rule("cudnn_grid_sampler")(lambda x, grid: grid_sample(x, grid, BILINEAR, ZEROS, True))
rule("cudnn_grid_sampler_backward")(
    lambda x, grid, g: grid_sample_backward(g, x, grid, BILINEAR, ZEROS, True)
)


def base_grid(sizes: Sequence[int], corners: bool) -> Value:
    """[points, axes + 1]: each point's coordinates from -1 to 1, last axis first, and then 1."""
    columns = []
    for d, n in reversed(list(enumerate(sizes))):
        line = (2 * iota(n) + 1 - n) / (max(n - 1, 1) if corners else n)
        columns.append(along(widen(line, 4), d, len(sizes)).expand(*sizes))
    return stack([*columns, full(sizes, 1.0)], -1).reshape(-1, len(sizes) + 1)


@rule("affine_grid_generator")
def affine_grid(call: Call, theta: Value, shape: Sequence[int], corners: bool) -> Value:
    return product(call, base_grid(shape[2:], corners), theta.T, theta.dtype)


@rule("cudnn_affine_grid_generator_backward")
def affine_grid_backward(call: Call, g: Value, *shape: int) -> Value:
    return product(call, g.reshape(shape[0], -1, 2).T, base_grid(shape[2:], True), g.dtype)


rule("cudnn_affine_grid_generator")(lambda call, theta, *size: affine_grid(call, theta, size, True))
