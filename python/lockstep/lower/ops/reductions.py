"""Sums, products, norms, moments and scans."""

from __future__ import annotations

import math
from typing import Any

from ..arrays import (
    INF,
    coordinates,
    floor,
    full,
    iota,
    isinf,
    isnan,
    magnitude,
    power,
    scatter,
    shift,
    sqrt,
    where,
    widen,
)
from ..rules import FLOATS, Call, convert, rule
from ..values import Axes, Operand, Value, rounded, value
from .activations import logsumexp
from .views import diagonal

LONGEST_CHAIN = 4096  # As in reference/ops/chain.h.
WIDTH = 4  # A recording may keep so few of a layer's columns.


def converted(x: Value, dtype: Any) -> Value:
    """An op with a `dtype` converts its input first."""
    name = dtype and dtype["torch"]
    if not name or name == x.dtype:
        return x
    if name not in FLOATS:
        return convert(x, name)
    return x if name == "float64" else rounded(x, FLOATS[name])


def bias_gradient(call: Call, g: Value, dims: Axes, keep: bool = False) -> Value:
    """That of a bias before a norm or a softmax is 0, whatever the inputs. Such a sum is judged for
    as long as its radius would show the loss of one ordinary term, which the second claim tests."""
    total, term = g.sum(dims, keep), magnitude(abs(g).mean(dims, keep))
    call.statistics.append(total)
    call.claim("an ordinary term", term, widen(term, total - shift(total), "int"), "float64")
    return total


@rule("sum prims.sum")
def total(
    call: Call, x: Value, dims: Axes = None, keep: bool = False, *, dtype: Any = None
) -> Value:
    x = converted(x, dtype)
    by_columns = x.rank > 1 and x.axes(dims) == list(range(x.rank - 1)) and x.shape[-1] >= WIDTH
    if by_columns and x.size and not x.whole:
        return bias_gradient(call, x, dims, keep)
    return x.sum(dims, keep)


@rule("nansum")
def nansum(x: Value, dims: Axes = None, keep: bool = False, *, dtype: Any = None) -> Value:
    return where(isnan(x), 0, converted(x, dtype)).sum(dims, keep)


@rule("mean")
def mean(x: Value, dims: Axes = None, keep: bool = False, *, dtype: Any = None) -> Value:
    return converted(x, dtype).mean(dims, keep)


@rule("prod prims.prod")
def prod(x: Value, dims: Axes = None, keep: bool = False, *, dtype: Any = None) -> Value:
    return converted(x, dtype).reduce("prod", dims, keep)


@rule("any")
def some(x: Value, dims: Axes = None, keep: bool = False) -> Value:
    return x.ne(0) if dims == [] else x.ne(0).sum(dims, keep) > 0


@rule("all _is_all_true")
def every(x: Value, dims: Axes = None, keep: bool = False) -> Value:
    return x.ne(0) if dims == [] else x.eq(0).sum(dims, keep).eq(0)


rule("_is_any_true")(lambda x: some(x))
rule("count_nonzero")(lambda x, dims=None: x.ne(0).sum(dims))
rule("amax prims.amax")(lambda x, dims=(), keep=False: x.reduce("amax", dims, keep))
rule("amin prims.amin")(lambda x, dims=(), keep=False: x.reduce("amin", dims, keep))
rule("trace")(lambda x: diagonal(x).sum())
rule("cumsum")(lambda x, dim, *, dtype=None: converted(x, dtype).scan("cumsum", dim))
rule("cumprod")(lambda x, dim, *, dtype=None: converted(x, dtype).scan("cumprod", dim))


@rule("aminmax")
def aminmax(x: Value, *, dim: int | None = None, keepdim: bool = False) -> tuple[Value, Value]:
    return x.reduce("amin", dim, keepdim), x.reduce("amax", dim, keepdim)


@rule("logcumsumexp _logcumsumexp")
def logcumsumexp(x: Value, dim: int) -> Value:
    if not x.rank or not x.size:
        return x
    n = x.shape[dim]
    end, term = coordinates((n, n))
    prefixes = where(term <= end, x.move(dim, -1).unsqueeze(-2), -INF)
    result = logsumexp(prefixes, -1)
    # A scan rounds each running result, whose error the later ones inherit.
    drift = where(isinf(result), 0, abs(shift(result))).scan("cumsum", -1)
    return widen(result, drift).move(-1, dim)


@rule("linalg__powsum")
def power_sum(
    x: Value, p: float = 2, dims: Axes = None, keep: bool = False, *, dtype: Any = None
) -> Value:
    x = converted(x, dtype)
    return power(x if p == 2 else abs(x), p).sum(dims, keep)


@rule("linalg_vector_norm norm")
def norm(
    x: Value, p: float | None = 2, dims: Axes = None, keep: bool = False, *, dtype: Any = None
) -> Value:
    p = 2 if p is None else p
    if p == 0 or not x.size:
        return x.ne(0).sum(dims, keep)
    if abs(p) == INF:
        return abs(x).reduce("amax" if p > 0 else "amin", dims, keep)
    return power(power_sum(x, p, dims, keep, dtype=dtype), 1 / p)


def moments(x: Value, dims: Axes, correction: float = 0) -> tuple[Value, Value]:
    """The mean and the variance, with their axes kept.

    In two passes, the mean's error enters the variance only as its square. Welford's one pass takes
    each deviation from a running mean, whose roundings add up like a random walk. The mean square
    less the squared mean is worse than either, and is not allowed for.
    """
    centre, n = x.mean(dims, True), x.count(dims)
    drift = magnitude(centre, 2 * math.sqrt(min(n, LONGEST_CHAIN)))
    deviation, error = widen(x - shift(centre), drift, wide=True), centre - shift(centre)
    squares = (deviation * deviation).sum(dims, True)
    return centre, widen(squares, error * error * n, "int") / max(n - correction, 0)


@rule("var_mean.correction var_mean.correction_out")
def var_mean(
    x: Value, dims: Axes = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    centre, variance = moments(x, dims, 1 if correction is None else correction)
    shape = x.reduced_shape(dims, keepdim)
    return variance.reshape(*shape), centre.reshape(*shape)


@rule("std_mean.correction std_mean.correction_out")
def std_mean(x: Value, dims: Axes = None, **options: Any) -> tuple[Value, Value]:
    variance, centre = var_mean(x, dims, **options)
    return sqrt(variance), centre


rule("var.correction var.correction_out")(lambda x, dims=None, **how: var_mean(x, dims, **how)[0])
rule("std.correction std.correction_out")(lambda x, dims=None, **how: std_mean(x, dims, **how)[0])
rule("prims.var")(lambda x, dims, correction=1: var_mean(x, dims, correction=correction)[0])
rule("dist")(lambda x, y, p=2: norm(x - y, p))


@rule("renorm")
def renorm(x: Value, p: float, dim: int, limit: float) -> Value:
    size = norm(x, p, [d for d in range(x.rank) if d != x.axis(dim)], True)
    return x * where(size > limit, limit / (size + 1e-7), 1)


@rule("bincount")
def bincount(call: Call, x: Value, weights: Value | None = None, least: int = 0) -> Value:
    return scatter(full(x.shape, 1) if weights is None else weights, x, call.shape)


@rule("histc")
def histc(x: Value, bins: int = 100, low: Operand = 0, high: Operand = 0) -> Value:
    if low == high:
        low, high = x.reduce("amin"), x.reduce("amax")
        low, high = (where(low.eq(high), low - 1, low), where(low.eq(high), high + 1, high))
    column = x.reshape(-1, 1)
    inside = (column >= low) & (column <= high)
    place = (column - low) * bins / (value(high) - low)
    # The count up to each edge is undecided only by the elements that lie on that edge.
    edges = iota(bins + 1)
    before = where(edges.eq(bins), 1, where(edges.eq(0), 0, exactly(place) < edges))
    below = (inside & before).sum(0)
    return rounded(below.narrow(0, 1, bins) - below.narrow(0, 0, bins))


def exactly(x: Value) -> Value:
    """x without its radius where it is a whole number, as a place among whole bins is."""
    centre = shift(x)
    return where(floor(centre).eq(centre), centre, x)
