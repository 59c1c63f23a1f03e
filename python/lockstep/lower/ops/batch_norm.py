"""Batch normalisation, in the terms of `norms`; and the steps of it that ranks take together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..arrays import along, rsqrt, where
from ..rules import Call, rule
from ..values import Maybe, Operand, Value, value
from .norms import Wanted, affine, chosen, covariance, input_gradient, unit
from .reductions import moments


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
        call.statistics += [mean, call.writes.get("running_mean", mean)]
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
