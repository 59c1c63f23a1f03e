"""Elementwise arithmetic, comparisons and logic.

PyTorch brings an op's operands to one type first. So an integer, a double or a tensor without axes
that meets other floats may be rounded, as a Python number may.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

from ..arrays import (
    INF,
    NAN,
    along,
    clamp,
    either,
    exp,
    isinf,
    isnan,
    log,
    log1p,
    maximum,
    minimum,
    power,
    sigmoid,
    sign,
    sqrt,
    where,
)
from ..rules import FLOATS, Call, Function, rule, run
from ..values import Operand, Value, exact, node, rounded, value, whole

LARGEST = {"float16": 65504.0, "bfloat16": 2.0**127 * (2 - 2**-7), "float32": 2.0**128 - 2.0**104}


def promoted(x: Any, dtype: str) -> Any:
    if isinstance(x, Value) and dtype in FLOATS and x.dtype not in (dtype, "bool"):
        return rounded(x) if x.whole or x.dtype == "float64" or not x.rank else x
    return x


def pointwise(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        @wraps(function)
        def promoting(call: Call, x: Any, *args: Any, **kwargs: Any) -> Any:
            given = [promoted(y, call.dtype) for y in (x, *args)]
            return run(function, call, value(given[0]), *given[1:], **kwargs)

        rule(names)(promoting)
        return function

    return register


def in_common_type(*operands: Operand) -> list[Value]:
    """For ops whose result jumps: each operand as it is, or in the type that they share."""
    tensors = [x for x in operands if isinstance(x, Value) and not x.whole]
    dtypes = {x.dtype for x in tensors if x.rank} or {x.dtype for x in tensors}
    if len(dtypes) > 1 or not (dtypes or any(isinstance(x, float) for x in operands)):
        return [value(x) for x in operands]
    dtype = dtypes.pop() if dtypes else "float32"
    to = FLOATS.get(dtype, "f32")
    return [x if isinstance(x, Value) and x.dtype == dtype else rounded(x, to) for x in operands]


def unary(op: str) -> Callable[[Value], Value]:
    return lambda x: node(op, x)


def comparison(compare: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda x, y: compare(*in_common_type(x, y))


def bitwise(op: str) -> Callable[..., Value]:
    def combine(x: Operand, y: Operand) -> Value:
        truths = all(isinstance(z, Value) and z.dtype == "bool" for z in (x, y))
        return node({"and": "min", "or": "max", "xor": "ne"}[op] if truths else op, x, y)

    return combine


for name in (
    "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh"
    " asinh acosh atanh erf erfc erfinv lgamma digamma neg abs floor ceil trunc"
).split():
    pointwise(f"{name} prims.{name}")(unary(name))
for name in ("lt", "le", "gt", "ge"):
    rule(f"{name} prims.{name}")(comparison(getattr(operator, name)))
for name in ("and", "or", "xor"):
    rule(f"bitwise_{name} prims.bitwise_{name} __{name}__ __i{name}__")(bitwise(name))
rule("eq prims.eq")(comparison(Value.eq))
rule("ne prims.ne")(comparison(Value.ne))
rule("logical_and")(lambda x, y: x.ne(0) & y.ne(0))
rule("logical_or")(lambda x, y: x.ne(0) | y.ne(0))
rule("logical_xor")(lambda x, y: x.ne(0).ne(y.ne(0)))
rule("logical_not")(lambda x: x.eq(0))
rule("bitwise_not prims.bitwise_not")(lambda x: ~x if x.dtype == "bool" else -1 - x)
rule("bitwise_left_shift __lshift__ __ilshift__")(lambda x, n: whole(exact("pow", 2, n)) * x)
rule("bitwise_right_shift __rshift__ __irshift__")(lambda x, n: value(x) // exact("pow", 2, n))
rule("isnan")(unary("isnan"))
rule("isinf")(isinf)
rule("isposinf")(lambda x: x.eq(INF))
rule("isneginf")(lambda x: x.eq(-INF))
rule("isfinite prims.isfinite")(lambda x: abs(x) < INF)
rule("signbit prims.signbit")(lambda x: node("copysign", 1.0, x) < 0)
rule("where prims.where")(lambda condition, x, y: where(condition, x, y))
rule("masked_fill")(lambda x, mask, fill: where(mask, fill, x))
rule("sign sgn prims.sign")(sign)

pointwise("add prims.add")(lambda x, y, alpha=1: x + scaled(y, alpha))
pointwise("sub prims.sub")(lambda x, y, alpha=1: x - scaled(y, alpha))
pointwise("rsub")(lambda x, y, alpha=1: y - x * alpha)
pointwise("mul prims.mul")(lambda x, y: x * y)
pointwise("prims.fma")(lambda x, y, z: x * y + z)
pointwise("reciprocal prims.reciprocal")(lambda x: 1 / x)
pointwise("square")(lambda x: x * x)
pointwise("sigmoid")(sigmoid)
pointwise("frac")(lambda x: x - node("trunc", x))
pointwise("maximum clamp_min prims.maximum")(lambda x, y: maximum(x, y))
pointwise("minimum clamp_max prims.minimum")(lambda x, y: minimum(x, y))
pointwise("fmax prims.fmax")(lambda x, y: where(isnan(x), y, where(isnan(y), x, maximum(x, y))))
pointwise("fmin prims.fmin")(lambda x, y: where(isnan(x), y, where(isnan(y), x, minimum(x, y))))
pointwise("atan2 prims.atan2")(lambda x, y: node("atan2", x, y))
pointwise("copysign")(lambda x, y: node("copysign", x, y))
pointwise("hypot prims.hypot")(lambda x, y: sqrt(x * x + y * y))
pointwise("heaviside")(lambda x, y: where(x.eq(0), y, x > 0))
pointwise("deg2rad")(lambda x: x * (math.pi / 180))
pointwise("rad2deg")(lambda x: x * (180 / math.pi))
pointwise("ldexp")(lambda x, n: x * node("exp2", n))
pointwise("sinc")(lambda x: where(x.eq(0), 1, node("sin", x * math.pi) / (x * math.pi)))
pointwise("addcmul")(lambda x, a, b, value=1: x + a * value * b)
pointwise("addcdiv")(lambda x, a, b, value=1: x + a * value / b)


def scaled(x: Operand, factor: Operand) -> Operand:
    return x if not isinstance(factor, Value) and factor == 1 else value(x) * factor


@rule("fmod prims.fmod")
def fmod(x: Operand, y: Operand) -> Value:
    return exact("fmod", *in_common_type(x, y))


def steps_down(x: Value, y: Value) -> Value:
    """Whether to round x / y down gives less than to round it towards zero."""
    return sign(exact("fmod", x, y)) * sign(y) < 0


@rule("remainder prims.remainder")
def remainder(x: Operand, y: Operand) -> Value:
    x, y = in_common_type(x, y)
    rest = exact("fmod", x, y)
    return where(steps_down(x, y), rest + y, rest)


@rule("floor_divide")
def floor_divide(x: Operand, y: Operand) -> Value:
    x, y = in_common_type(x, y)
    if x.whole and y.whole:
        return x // y
    quotient = node("rint", (x - exact("fmod", x, y)) / y) - steps_down(x, y)
    return where(y.eq(0), x / y, rounded(quotient))


@rule("div true_divide prims.div")
def div(call: Call, x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return floor_divide(x, y)
    if rounding_mode == "trunc" or call.dtype not in FLOATS:
        x, y = in_common_type(x, y)
        if x.whole and y.whole:
            return node("trunc", exact("div", x, y))
        return where(exact("fmod", x, y).eq(0), rounded(node("rint", x / y)), node("trunc", x / y))
    return value(promoted(x, call.dtype)) / value(promoted(y, call.dtype))


@pointwise("pow prims.pow")
def raise_to(call: Call, x: Value, p: Operand) -> Value:
    return power(x, p) if call.dtype in FLOATS else whole(node("trunc", exact("pow", x, p)))


@pointwise("round prims.round")
def round_to(x: Value, *, decimals: int = 0) -> Value:
    if decimals == 0:
        return node("rint", x)
    scale = 10.0 ** abs(decimals)
    return node("rint", x * scale) / scale if decimals > 0 else node("rint", x / scale) * scale


@pointwise("clamp")
def clamp_between(x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@pointwise("lerp")
def lerp(x: Value, end: Value, weight: Operand) -> Value:
    """Where the end is nearer, a kernel may count back from there."""
    forth = x + (end - x) * weight
    if not isinstance(weight, Value) and abs(weight) < 0.5:
        return forth
    return where(
        abs(value(weight)) < 0.5, forth, either(forth, end - (end - x) * (1 - value(weight)))
    )


@rule("nan_to_num")
def nan_to_num(
    x: Value, nan: float | None = None, high: float | None = None, low: float | None = None
) -> Value:
    largest = LARGEST.get(x.dtype, 1.7976931348623157e308)
    result = where(x.eq(-INF), -largest if low is None else low, where(isnan(x), nan or 0, x))
    return where(x.eq(INF), largest if high is None else high, result)


def times_log(logarithm: Callable[[Value], Value], x: Operand, y: Operand) -> Value:
    x, y = value(x), value(y)
    return where(x.eq(0) & ~isnan(y), 0, x * logarithm(y))


pointwise("xlogy")(lambda x, y: times_log(log, x, y))
pointwise("special_xlog1py")(lambda x, y: times_log(log1p, x, y))
pointwise("special_entr")(lambda x: where(x < 0, -INF, -times_log(log, x, x)))


@pointwise("logaddexp")
def logaddexp(x: Value, y: Value) -> Value:
    larger = maximum(x, y)
    return where(isinf(larger), larger, larger + log1p(exp(-abs(x - y))))


@pointwise("logaddexp2")
def logaddexp2(x: Value, y: Value) -> Value:
    larger = maximum(x, y)
    return where(isinf(larger), larger, larger + log1p(node("exp2", -abs(x - y))) / math.log(2))


@pointwise("logit")
def logit(x: Value, eps: float | None = None) -> Value:
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, minimum(x, 1 - value(eps)))
    return log(x / (1 - x))


@pointwise("logit_backward")
def logit_backward(g: Value, x: Value, eps: float | None = None) -> Value:
    low, outside = (0.0, NAN) if eps is None or eps < 0 else (eps, 0.0)
    return where((x < low) | (x > 1 - value(low)), outside, g / (x * (1 - x)))


@rule(
    "fake_quantize_per_tensor_affine_cachemask"
    " _fake_quantize_per_tensor_affine_cachemask_tensor_qparams"
)
def fake_quantize(x: Value, scale: Operand, zero: Operand, *rest: Any) -> tuple[Value, Value]:
    """The nearest of the levels, and whether x is within their range."""
    *enabled, low, high = rest
    level = node("rint", rounded(x / scale + zero))
    y, inside = (clamp(level, low, high) - zero) * scale, (level >= low) & (level <= high)
    return (where(enabled[0], y, x), where(enabled[0], inside, 1)) if enabled else (y, inside)


@rule("fake_quantize_per_channel_affine_cachemask")
def fake_quantize_channels(x: Value, scale: Value, zero: Value, axis: int, *limits: int) -> Any:
    return fake_quantize(x, along(scale, axis, x.rank), along(zero, axis, x.rank), *limits)


@rule("_local_scalar_dense item prims.item")
def item(x: Value) -> Value:
    return x


@rule("equal")
def equal(x: Value, y: Value) -> Value:
    return x.ne(y).sum().eq(0) if x.shape == y.shape else value(0)


@rule("isin")
def isin(x: Operand, among: Operand, *, assume_unique: bool = False, invert: bool = False) -> Value:
    x, among = in_common_type(x, among)
    hits = x.unsqueeze(-1).eq(among.reshape(-1)).sum(-1)
    return hits.eq(0) if invert else hits.ne(0)
