"""Activations and softmax. Each backward op that is given its input is derived from its forward."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..arrays import (
    INF,
    erf,
    exp,
    expm1,
    isinf,
    isnan,
    log,
    log1p,
    magnitude,
    maximum,
    minimum,
    shift,
    sigmoid,
    tanh,
    where,
    widen,
    with_derivative,
)
from ..derive import gradient, gradients
from ..rules import Partly, rule
from ..values import Axes, Value, rounded


def derived(forward: Callable[..., Value]) -> Callable[..., Partly]:
    """The backward op that takes a gradient, then the forward's arguments. NaN has no slope."""

    def backward(g: Value, x: Value, *args: Any, **kwargs: Any) -> Partly:
        return Partly(gradient(lambda v: forward(v, *args, **kwargs), x, g), ~isnan(x))

    return backward


@rule("relu")
def relu(x: Value) -> Value:
    return maximum(x, 0)


@rule("threshold")
def threshold(x: Value, limit: float, fill: float) -> Value:
    return where(x <= limit, fill, x)


@rule("hardtanh")
def hardtanh(x: Value, low: float = -1, high: float = 1) -> Value:
    return where(x <= low, low, where(x >= high, high, x))


@rule("leaky_relu _prelu_kernel")
def leaky_relu(x: Value, slope: Value | float = 0.01) -> Value:
    return where(x > 0, x, x * slope)


@rule("elu")
def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    # Some kernels subtract 1 from exp, so the error is that of a number near 1.
    below = widen(expm1(minimum(x, 1) * input_scale), 2, wide=True)
    return where(x > 0, x * scale, below * alpha * scale)


@rule("celu")
def celu(x: Value, alpha: float = 1.0) -> Value:
    return elu(x, alpha, 1, 1 / alpha)


@rule("gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@rule("silu")
def silu(x: Value) -> Value:
    return x * sigmoid(x)


def log1p_exp(x: Value) -> Value:
    return with_derivative(maximum(x, 0) + log1p(exp(-abs(x))), x, lambda g: g * sigmoid(x))


@rule("softplus")
def softplus(x: Value, beta: float = 1, limit: float = 20) -> Value:
    return where(x * beta > limit, x, log1p_exp(x * beta) / beta)


@rule("mish")
def mish(x: Value) -> Value:
    return x * tanh(log1p_exp(x))


@rule("log_sigmoid_forward")
def log_sigmoid(x: Value) -> tuple[Value, None]:
    return -log1p_exp(-x), None


@rule("hardsigmoid")
def hardsigmoid(x: Value) -> Value:
    near = widen(x, magnitude(x), wide=True)  # Releases differ on which slope holds at -3 and 3.
    return where(near <= -3, 0, where(near >= 3, 1, (x + 3) * rounded(1 / 6, "f32")))


@rule("hardswish")
def hardswish(x: Value) -> Value:
    y = x * hardsigmoid(x)
    return widen(y, magnitude(y, 2), wide=True)  # A kernel may find x itself as x * 6 / 6.


@rule("hardshrink")
def hardshrink(x: Value, limit: float = 0.5) -> Value:
    return where(abs(x) <= limit, 0, x)


@rule("softshrink")
def softshrink(x: Value, limit: float = 0.5) -> Value:
    return where(abs(x) <= limit, 0, x - where(x > 0, limit, -limit))


@rule("glu")
def glu(x: Value, dim: int = -1) -> Value:
    signal, gate = x.chunks(2, dim)
    return signal * sigmoid(gate)


for function in (hardtanh, gelu, silu, softplus, mish, hardsigmoid, hardswish, hardshrink, glu):
    rule(f"{function.__name__}_backward")(derived(function))
rule("softshrink_backward")(derived(softshrink))
rule("threshold_backward")(lambda g, x, limit: derived(threshold)(g, x, limit, 0))
rule("leaky_relu_backward")(lambda g, x, slope, is_result: derived(leaky_relu)(g, x, slope))
rule("log_sigmoid_backward")(lambda g, x, buffer: gradient(lambda v: log_sigmoid(v)[0], x, g))
rule("_prelu_kernel_backward")(
    lambda g, x, w: gradients(lambda *v: [leaky_relu(*v)], [x, w.expand(*x.shape)], [g])
)
# These are given the forward op's result, and not its input.
rule("sigmoid_backward")(lambda g, y: g * (1 - y) * y)
rule("tanh_backward")(lambda g, y: g * (1 - y * y))


@rule("elu_backward")
def elu_backward(
    g: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value
) -> Value | Partly:
    if is_result:
        return where(x > 0, g * scale, g * input_scale * (x + rounded(alpha) * scale))
    return derived(elu)(g, x, alpha, scale, input_scale)


def peak(x: Value, dims: Axes) -> Value:
    """What to subtract before exp. It cancels, so its own error does not count."""
    largest = shift(x.reduce("amax", dims, True))
    return where(isinf(largest), 0, largest)


@rule("_softmax")
def softmax(x: Value, dim: int, half_to_float: bool = False) -> Value:
    if not x.size:
        return x
    weights = exp(x - peak(x, dim))
    return weights / weights.sum(dim, True)


@rule("_safe_softmax")
def safe_softmax(x: Value, dim: int, dtype: Any = None) -> Value:
    return where(x.reduce("amax", dim, True).eq(-INF), 0, softmax(x, dim)) if x.size else x


@rule("_log_softmax")
def log_softmax(x: Value, dim: int, half_to_float: bool = False) -> Value:
    if not x.size:
        return x
    shifted = x - peak(x, dim)
    return shifted - log(exp(shifted).sum(dim, True))


@rule("logsumexp")
def logsumexp(x: Value, dims: Axes, keep: bool = False) -> Value:
    largest = peak(x, dims) if x.size else 0
    return (log(exp(x - largest).sum(dims, True)) + largest).reshape(*x.reduced_shape(dims, keep))


@rule("_softmax_backward_data")
def softmax_backward(g: Value, y: Value, dim: int, input_dtype: Any) -> Value:
    weighted = g * y
    return weighted - y * weighted.sum(dim, True)


@rule("_log_softmax_backward_data")
def log_softmax_backward(g: Value, y: Value, dim: int, input_dtype: Any) -> Value:
    return g - exp(y) * g.sum(dim, True)
