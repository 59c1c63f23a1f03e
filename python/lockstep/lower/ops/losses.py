"""The losses that have ops of their own, and pairwise distances. Each backward is derived."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..arrays import (
    INF,
    cat,
    coordinates,
    full,
    gather,
    iota,
    isinf,
    log,
    log1p,
    maximum,
    power,
    sign,
    slabs,
    sqrt,
    take,
    where,
    with_derivative,
)
from ..derive import gradient
from ..rules import Call, Partly, rule
from ..values import Maybe, Value, broadcast, rounded
from .activations import derived, log1p_exp
from .indexing import true_positions
from .matmul import product
from .reductions import norm

NONE, MEAN, SUM = range(3)


def reduced(losses: Value, reduction: int) -> Value:
    return losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()


def weighted(losses: Value, weight: Maybe) -> Value:
    return losses if weight is None else losses * weight


def mse_loss(x: Value, target: Value, reduction: int = MEAN) -> Value:
    error = x - target
    return reduced(with_derivative(error * error, error, lambda g: 2 * error * g), reduction)


def huber(error: Value, delta: float) -> Value:
    inside = with_derivative(0.5 * error * error, error, lambda g: error * g)
    return where(abs(error) < delta, inside, delta * (abs(error) - 0.5 * delta))


def huber_loss(x: Value, target: Value, reduction: int = MEAN, delta: float = 1.0) -> Value:
    return reduced(huber(x - target, delta), reduction)


def smooth_l1_loss(x: Value, target: Value, reduction: int = MEAN, beta: float = 1.0) -> Value:
    return reduced(huber(x - target, beta) / beta if beta else abs(x - target), reduction)


def soft_margin_loss(x: Value, target: Value, reduction: int = MEAN) -> Value:
    return reduced(log1p_exp(-(x * target)), reduction)


def binary_cross_entropy(
    x: Value, target: Value, weight: Maybe = None, reduction: int = MEAN
) -> Value:
    """By definition, each logarithm is at least -100, and the gradient's divisor at least 1e-12."""
    losses = (target - 1) * maximum(log1p(-x), -100) - target * maximum(log(x), -100)
    losses = with_derivative(
        losses, x, lambda g: g * (x - target) / maximum((1 - x) * x, rounded(1e-12, "f32"))
    )
    return reduced(weighted(losses, weight), reduction)


def multi_margin_loss(
    x: Value,
    target: Value,
    p: float = 1,
    margin: float = 1,
    weight: Maybe = None,
    reduction: int = MEAN,
) -> Value:
    rows, right = x.reshape(target.size, -1), target.reshape(-1, 1)
    short = maximum(margin - gather(rows, 1, right) + rows, 0)
    terms = where(iota(rows.shape[1]).eq(right), 0, power(short, p))
    terms = terms if weight is None else terms * take(weight, right)
    return reduced(terms.mean(1), reduction).reshape(*(target.shape if reduction == NONE else ()))


def elementwise_backward(forward: Callable[..., Value]) -> Callable[..., Partly]:
    def backward(g: Value, x: Value, target: Value, *settings: Any) -> Partly:
        return derived(forward)(g, x.expand(*broadcast(x.shape, target.shape)), target, *settings)

    return backward


for loss in (mse_loss, huber_loss, smooth_l1_loss, soft_margin_loss, binary_cross_entropy):
    rule(loss.__name__)(loss)
    rule(f"{loss.__name__}_backward")(elementwise_backward(loss))
rule("multi_margin_loss")(multi_margin_loss)
rule("multi_margin_loss_backward")(derived(multi_margin_loss))


@rule("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Value, target: Value, weight: Maybe = None, positive: Maybe = None, reduction: int = MEAN
) -> Value:
    """(1 - t) * softplus(x) + t * softplus(-x), where softplus(x) may be x + softplus(-x)."""
    lifted = log1p_exp(-x)
    lifted = lifted if positive is None else lifted * ((positive - 1) * target + 1)
    return reduced(weighted((1 - target) * x + lifted, weight), reduction)


@rule("multilabel_margin_loss_forward")
def multilabel_margin_loss(x: Value, target: Value, reduction: int) -> tuple[Value, Value]:
    """Each row of `target` lists classes, up to its first negative entry."""
    classes = x.shape[-1] if x.rank else 1
    rows, listed = x.reshape(-1, classes), target.reshape(-1, classes)
    counted = (listed < 0).scan("cumsum", 1).eq(0)
    listed = where(counted, listed, -1)
    is_target = listed.unsqueeze(-1).eq(iota(classes)).sum(1) > 0
    short = maximum(1 - gather(rows, 1, maximum(listed, 0)).unsqueeze(-1) + rows.unsqueeze(1), 0)
    terms = where(counted.unsqueeze(-1) & ~is_target.unsqueeze(1), short, 0)
    losses = (terms.sum([1, 2]) / classes).reshape(*x.shape[:-1])
    return reduced(losses, reduction), is_target


rule("multilabel_margin_loss_backward")(
    lambda g, x, target, how, _: gradient(lambda v: multilabel_margin_loss(v, target, how)[0], x, g)
)


def likelihoods(x: Value, target: Value, weight: Maybe, ignored: int) -> tuple[Value, Value]:
    """Each target's loss, and the total of their weights."""
    axis = min(1, x.rank - 1)
    target = target.reshape(*x.shape[:axis], *x.shape[axis + 1 :])
    counted = target.ne(ignored)
    index = where(counted, target, 0)
    weights = counted if weight is None else where(counted, take(weight, index), 0)
    picked = gather(x, axis, index.unsqueeze(axis)).reshape(*target.shape)
    return where(counted, weighted(-picked, None if weight is None else weights), 0), weights.sum()


@rule("nll_loss_forward nll_loss2d_forward")
def nll_loss(x: Value, target: Value, weight: Maybe, reduction: int, ignored: int) -> Any:
    losses, total = likelihoods(x, target, weight, ignored)
    if reduction == NONE:
        return losses, None
    return losses.sum() / rounded(total) if reduction == MEAN else losses.sum(), rounded(total)


@rule("nll_loss_backward nll_loss2d_backward")
def nll_loss_backward(
    g: Value, x: Value, target: Value, weight: Maybe, reduction: int, ignored: int, total: Value
) -> Value:
    """The total weight that it is given may be that of all ranks. One that overflowed is none."""
    if reduction == MEAN:
        g = g / where(isinf(total), likelihoods(x, target, weight, ignored)[1], total)
    return gradient(lambda v: likelihoods(v, target, weight, ignored)[0], x, g)


def distance(gaps: Value, p: float) -> Value:
    size = norm(gaps, p, -1)

    def chain(g: Value) -> Value:
        whole = size.unsqueeze(-1)
        if p == INF:
            slope = sign(gaps) * abs(gaps).eq(whole)
        else:
            slope = sign(gaps) if p == 1 else sign(gaps) * power(abs(gaps) / whole, p - 1)
        return where(gaps.eq(0), 0, g.unsqueeze(-1) * slope * int(p != 0))

    return with_derivative(size, gaps, chain)


@rule("_euclidean_dist")
def euclidean_distance(call: Call, x: Value, y: Value) -> Value:
    """By definition from |x|^2 + |y|^2 - 2 x.y, in one product."""
    sizes = [(t * t).sum(-1, True) for t in (x, y)]
    left = cat([x * -2, sizes[0], full(sizes[0].shape, 1.0)], -1)
    right = cat([y, full(sizes[1].shape, 1.0), sizes[1]], -1)
    return sqrt(maximum(product(call, left, right.T, x.dtype), 0))


@rule("_cdist_forward")
def cdist(call: Call, x: Value, y: Value, p: float, mode: int | None) -> Value:
    if p == 2 and (mode == 1 or (not mode and max(x.shape[-2], y.shape[-2]) > 25)):
        return euclidean_distance(call, x, y)
    return distance(x.unsqueeze(-2) - y.unsqueeze(-3), p)


@rule("_cdist_backward")
def cdist_backward(call: Call, g: Value, x: Value, y: Value, p: float, result: Value) -> Value:
    return gradient(lambda v: cdist(call, v, y, p, 2), x.expand(*call.shape), g)


@rule("_pdist_forward")
def pdist(x: Value, p: float = 2) -> Value:
    n = x.shape[0]
    first, second = coordinates((n, n))
    pairs = true_positions(first < second, n * (n - 1) // 2)
    return distance(slabs(x, 0, pairs // n) - slabs(x, 0, pairs % n), p)


rule("_pdist_backward")(lambda g, x, p, result: derived(pdist)(g, x, p))
