"""Layer, RMS, group, batch and weight normalisation.

The variance is that of two passes. A kernel may fold the mean into a shift, x * a + b, which costs
a few roundings of the mean's own size. A backward op is the derivative at the statistics that it
is given: they may have been rounded, or be those of all ranks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..arrays import along, either, magnitude, rsqrt, shift, sqrt, where, widen
from ..rules import Call, rule
from ..values import Axes, Maybe, Operand, Value, rounded, value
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
def layer_norm(x: Value, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float) -> Any:
    if not x.size:
        return x, None, None
    mean, variance = moments(x, last(len(shape)))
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
    x: Value, weight: Maybe, bias: Maybe, n: int, channels: int, area: int, groups: int, eps: float
) -> Any:
    if not x.size:
        return x, None, None
    x = x.reshape(n, groups, channels // groups, area)
    mean, variance = moments(x, [2, 3])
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


def others(x: Value) -> list[int]:
    return [0, *range(2, x.rank)]


def by_channel(x: Value, *vectors: Maybe) -> list[Any]:
    return [None if v is None or not v.size else along(v, 1, x.rank) for v in vectors]


def track(call: Call, running: Sequence[Maybe], now: Sequence[Value], momentum: float) -> None:
    for i, name in enumerate(("running_mean", "running_var")):
        old = running[i]
        if old is not None:
            call.writes[name] = (1 - value(momentum)) * old + now[i].reshape(*old.shape) * momentum


def unbiased(variance: Value, count: Operand) -> Value:
    return variance * count / (value(count) - 1)


@rule("native_batch_norm _native_batch_norm_legit miopen_batch_norm cudnn_batch_norm")
def batch_norm(
    call: Call,
    x: Value,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    if training:
        mean, variance = moments(x, others(x))
        now = [mean, unbiased(variance, x.count(others(x)))]
        track(call, [running_mean, running_var], now, momentum)
    else:
        mean, variance = by_channel(x, running_mean, running_var)
        call.writes.update(running_mean=running_mean, running_var=running_var)
    rstd = rsqrt(variance + eps)
    y = affine(unit(x, mean, rstd), *by_channel(x, weight, bias))
    return (y, mean, rstd, None) if training else (y, None, None, None)


def in_mode(call: Call, training: bool, args: Sequence[Any]) -> Any:
    """For the ops whose name says whether they train."""
    x, weight, bias, running_mean, running_var, momentum, eps = args
    return batch_norm(call, x, weight, bias, running_mean, running_var, training, momentum, eps)


def with_statistics(call: Call, results: Sequence[Maybe]) -> list[Maybe]:
    return [*results, call.writes["running_mean"], call.writes["running_var"]]


rule("_native_batch_norm_legit.no_stats _native_batch_norm_legit.no_stats_out")(
    lambda call, x, w, b, *rest: batch_norm(call, x, w, b, None, None, *rest)
)
rule("_native_batch_norm_legit_no_training _batch_norm_no_update")(
    lambda call, *args: in_mode(call, False, args)
)
rule("_batch_norm_with_update")(lambda call, *args: in_mode(call, True, args))
rule("_native_batch_norm_legit_functional")(
    lambda call, *args: with_statistics(call, batch_norm(call, *args)[:3])
)
rule("_batch_norm_with_update_functional")(
    lambda call, *args: with_statistics(call, in_mode(call, True, args))
)


@rule("native_batch_norm_backward batch_norm_backward")
def batch_norm_backward(
    g: Value,
    x: Value,
    weight: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    mean: Maybe,
    rstd: Maybe,
    training: bool,
    eps: float,
    wanted: Wanted,
    reserve: Maybe = None,
) -> list[Maybe]:
    centre, scale = by_channel(x, *((mean, rstd) if training else (running_mean, running_var)))
    scale = scale if training else rsqrt(scale + eps)
    y, weighted = unit(x, centre, scale), affine(g, *by_channel(x, weight, None))
    dx = input_gradient(weighted, y, centre, scale, others(x)) if training else weighted * scale
    return chosen([dx, covariance(g, y, centre * scale, others(x)), g.sum(others(x))], wanted)


@rule("cudnn_batch_norm_backward miopen_batch_norm_backward")
def cudnn_batch_norm_backward(
    x: Value, g: Value, weight: Value, _: Maybe, __: Maybe, mean: Value, rstd: Value, *rest: Any
) -> list[Maybe]:
    return batch_norm_backward(g, x, weight, None, None, mean, rstd, True, 0, [True] * 3)


# The steps of SyncBatchNorm.
@rule("batch_norm_stats")
def batch_norm_stats(x: Value, eps: float) -> tuple[Value, Value]:
    mean, variance = moments(x, others(x))
    return mean, rsqrt(variance + eps)


@rule("batch_norm_update_stats")
def batch_norm_update_stats(
    call: Call, x: Value, running_mean: Maybe, running_var: Maybe, momentum: float
) -> tuple[Value, Value]:
    mean, variance = moments(x, others(x))
    now = [mean, unbiased(variance, x.count(others(x)))]
    track(call, [running_mean, running_var], now, momentum)
    return mean, variance


@rule("batch_norm_gather_stats batch_norm_gather_stats_with_counts")
def batch_norm_gather_stats(
    call: Call,
    x: Value,
    means: Value,
    rstds: Value,
    running_mean: Maybe,
    running_var: Maybe,
    momentum: float,
    eps: float,
    counts: Operand,
) -> tuple[Value, Value]:
    counts = value(counts).expand(means.shape[0]).unsqueeze(-1)
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    spread = 1 / (rstds * rstds) - eps + (means - mean) * (means - mean)
    variance = where(counts.eq(0), 0, spread * counts).sum(0) / total
    track(call, [running_mean, running_var], [mean, unbiased(variance, total)], momentum)
    return mean, rsqrt(variance + eps)


@rule("batch_norm_elemt")
def batch_norm_elemt(
    x: Value, weight: Maybe, bias: Maybe, mean: Value, rstd: Value, eps: float
) -> Value:
    return affine(unit(x, *by_channel(x, mean, rstd)), *by_channel(x, weight, bias))


@rule("batch_norm_backward_reduce")
def batch_norm_backward_reduce(
    g: Value, x: Value, mean: Value, rstd: Value, weight: Maybe, dx: bool, dw: bool, db: bool
) -> list[Maybe]:
    plain, centred = g.sum(others(x)), (g * (x - by_channel(x, mean)[0])).sum(others(x))
    return chosen([plain, centred, centred * rstd, plain], [dx, dx, dw, db])


@rule("batch_norm_backward_elemt")
def batch_norm_backward_elemt(g: Value, x: Value, *vectors: Any) -> Value:
    mean, rstd, weight, plain, centred = by_channel(x, *vectors[:5])
    count = vectors[5].sum()
    dx = g - plain / count - unit(x, mean, rstd) * rstd * centred / count
    return affine(dx * rstd, weight, None)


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
