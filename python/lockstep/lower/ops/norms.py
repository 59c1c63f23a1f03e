"""Layer, RMS, group and weight normalisation.

The variance is that of two passes. A kernel may fold the mean into a shift, x * a + b, which costs
a few roundings of the mean's own size. A backward op is the derivative at the statistics that it
is given: they may have been rounded, or be those of all ranks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..arrays import either, magnitude, rsqrt, shift, sqrt, widen
from ..rules import Call, rule
from ..values import Axes, Maybe, Value, rounded
from .reductions import moments

Wanted = Sequence[bool]
EPSILONS = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def unit(x: Value, mean: Maybe, rstd: Value) -> Value:
    if mean is None:
        return x * rstd
    return widen(x - mean, magnitude(mean, 4) + magnitude(x), wide=True) * rstd


def affine(y: Value, weight: Maybe, bias: Maybe) -> Value:
    y = y if weight is None else y * weight
    return y if bias is None else y + widen(bias, magnitude(bias), wide=True)


def covariance(g: Value, y: Value, offset: Maybe, dims: Axes) -> Value:
    """The sum of g * y, where y = x * rstd - offset. A kernel may sum the two parts apart."""
    total = (g * y).sum(dims, True)
    if offset is None:
        return total
    rows = g.rows(dims)
    plain = Value("sum", (rows,), rows.shape[:-1], wide=True).reshape(*total.shape)
    return widen(total, (plain - shift(plain)) * offset * 2, "int")


def input_gradient(g: Value, y: Value, mean: Maybe, rstd: Value, dims: Axes) -> Value:
    """The gradient of x, given that of y = unit(x, mean, rstd)."""
    g, offset = rounded(g), None if mean is None else mean * rstd
    along_y = y * (covariance(g, y, offset, dims) / y.count(dims))
    return rounded((g - along_y if mean is None else g - along_y - g.mean(dims, True)) * rstd)


def chosen(results: Sequence[Maybe], wanted: Wanted) -> list[Maybe]:
    return [x if wanted[i] else None for i, x in enumerate(results)]


def last(count: int) -> list[int]:
    return list(range(-count, 0))


@rule("native_layer_norm")
def layer_norm(
    call: Call, x: Value, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float
) -> Any:
    if not x.size:
        return x, None, None
    mean, variance = moments(x, last(len(shape)))
    call.statistics.append(mean)
    rstd = rsqrt(variance + eps)
    return affine(unit(x, mean, rstd), weight, bias), mean, rstd


@rule("native_layer_norm_backward")
def layer_norm_backward(
    g: Value,
    x: Value,
    shape: Sequence[int],
    mean: Maybe,
    rstd: Value,
    weight: Maybe,
    bias: Maybe,
    wanted: Wanted,
) -> list[Maybe]:
    dims = last(len(shape))
    rstd = rstd.reshape(*x.reduced_shape(dims, True))
    mean = None if mean is None else mean.reshape(*rstd.shape)
    y = unit(x, mean, rstd)
    dx = input_gradient(affine(g, weight, None), y, mean, rstd, dims)
    return chosen([dx, (g * y).sum_to(shape), g.sum_to(shape)], wanted)


@rule("_fused_rms_norm")
def rms_norm(x: Value, shape: Sequence[int], weight: Maybe, eps: float | None) -> Any:
    def with_eps(least: float) -> Value:
        return rsqrt((x * x).mean(last(len(shape)), True) + least)

    if eps is None and x.dtype in ("float16", "bfloat16"):  # Releases differ on whose it is.
        rstd = either(with_eps(EPSILONS[x.dtype]), with_eps(EPSILONS["float32"]))
    else:
        rstd = with_eps(EPSILONS[x.dtype] if eps is None else eps)
    return affine(x * rstd, weight, None), rstd


@rule("_fused_rms_norm_backward")
def rms_norm_backward(
    g: Value, x: Value, shape: Sequence[int], rstd: Value, weight: Maybe, wanted: Wanted
) -> list[Maybe]:
    return layer_norm_backward(g, x, shape, None, rstd, weight, None, [*wanted, False])[:2]


def by_group(x: Maybe, groups: int) -> Maybe:
    return None if x is None else x.reshape(groups, x.size // groups, 1)


@rule("native_group_norm")
def group_norm(
    call: Call,
    x: Value,
    weight: Maybe,
    bias: Maybe,
    n: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> Any:
    if not x.size:
        return x, None, None
    x = x.reshape(n, groups, channels // groups, area)
    mean, variance = moments(x, [2, 3])
    call.statistics.append(mean)
    rstd = rsqrt(variance + eps)
    return (
        affine(unit(x, mean, rstd), by_group(weight, groups), by_group(bias, groups)),
        mean,
        rstd,
    )


@rule("native_group_norm_backward")
def group_norm_backward(
    g: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Maybe,
    n: int,
    channels: int,
    area: int,
    groups: int,
    wanted: Wanted,
) -> list[Maybe]:
    g, x = (t.reshape(n, groups, channels // groups, area) for t in (g, x))
    mean, rstd = (t.reshape(n, groups, 1, 1) for t in (mean, rstd))
    y = unit(x, mean, rstd)
    dx = input_gradient(affine(g, by_group(weight, groups), None), y, mean, rstd, [2, 3])
    return chosen([dx, covariance(g, y, mean * rstd, 3).sum(0), g.sum([0, 3])], wanted)


@rule("_weight_norm_interface")
def weight_norm(v: Value, g: Value, dim: int = 0) -> tuple[Value, Value]:
    size = sqrt((v * v).sum_to(g.shape))
    return v * (g / size), size


@rule("_weight_norm_interface_backward")
def weight_norm_backward(
    dw: Value, v: Value, g: Value, size: Value, dim: int
) -> tuple[Value, Value]:
    dg = (dw * v).sum_to(g.shape) / size
    return g / size * (dw - v * (dg / size)), dg
