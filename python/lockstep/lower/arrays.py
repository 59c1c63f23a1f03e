"""The primitives that are not methods of a value, and the small functions that all ops share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from .values import Operand, Value, broadcast, dense_strides, exact, node, value, whole

INF, NAN = math.inf, math.nan

sqrt, rsqrt, exp, expm1 = (partial(node, op) for op in ("sqrt", "rsqrt", "exp", "expm1"))
log, log1p, tanh, erf = (partial(node, op) for op in ("log", "log1p", "tanh", "erf"))
floor, isnan, shift = (partial(node, op) for op in ("floor", "isnan", "shift"))
where, either = partial(node, "where"), partial(node, "either")
maximum, minimum = partial(node, "max"), partial(node, "min")


def full(shape: Sequence[int], fill: Operand) -> Value:
    return value(fill).expand(*shape)


def table(numbers: Sequence[int]) -> Value:
    return whole(Value("const", (), (len(numbers),), value=list(numbers)))


def iota(size: int) -> Value:
    return whole(Value("iota", (), (size,), size=size))


def along(x: Value, dim: int, rank: int) -> Value:
    """A vector, laid along one axis of `rank`."""
    return x.reshape(*(x.size if d == dim % rank else 1 for d in range(rank)))


def coordinates(shape: Sequence[int]) -> list[Value]:
    return [along(iota(n), d, len(shape)) for d, n in enumerate(shape)]


def positions(shape: Sequence[int]) -> Value:
    """Each element's place in row-major order."""
    return iota(math.prod(shape)).reshape(*shape)


def flat(shape: Sequence[int], place: Sequence[Value]) -> Value:
    """The row-major position of the coordinates `place`, which are broadcast together."""
    strides = dense_strides(shape)
    terms = sorted((x * strides[d] for d, x in enumerate(place)), key=lambda x: x.size)
    return sum(terms[1:], terms[0]) if terms else value(0)


def cat(parts: Sequence[Value], dim: int = 0) -> Value:
    dim = parts[0].axis(dim)
    parts = [x for x in parts if x.shape[dim]] or parts[:1]
    shape = list(parts[0].shape)
    shape[dim] = sum(x.shape[dim] for x in parts)
    return Value("cat", parts, shape, axis=dim) if len(parts) > 1 else parts[0]


def stack(parts: Sequence[Value], dim: int = 0) -> Value:
    return cat([x.unsqueeze(dim) for x in parts], dim)


def pad(x: Value, dim: int, before: int, after: int, fill: Operand = 0) -> Value:
    """A negative amount cuts."""
    dim = x.axis(dim)
    ends = [full([*x.shape[:dim], max(n, 0), *x.shape[dim + 1 :]], fill) for n in (before, after)]
    padded = cat([ends[0], x, ends[1]], dim)
    return padded.narrow(dim, max(-before, 0), x.shape[dim] + before + after)


def take(x: Value, index: Value) -> Value:
    """x's elements at row-major positions; 0 at a negative one."""
    result = Value("take", (x, index), index.shape)
    result.whole = x.whole
    return result


def scatter(x: Value, index: Value, shape: Sequence[int], join: str = "sum") -> Value:
    """Joins x's elements at row-major positions of `shape`; drops those at a negative one."""
    x, size = x.expand(*broadcast(x.shape, index.shape)), math.prod(shape)
    return Value("scatter", (x, index), (size,), size=size, join=join).reshape(*shape)


def slab_positions(shape: Sequence[int], dim: int, index: Value) -> Value:
    """The positions of whole slabs along `dim`, whose axis gives way to the index's axes."""
    before, after = shape[:dim], shape[dim + 1 :]
    joined = (math.prod(before), shape[dim], math.prod(after))
    place = [along(iota(joined[0]), 0, 3), along(index, 1, 3), along(iota(joined[2]), 2, 3)]
    return flat(joined, place).reshape(*before, *index.shape, *after)


def slabs(x: Value, dim: int, index: Value) -> Value:
    return take(x, slab_positions(x.shape, x.axis(dim), index))


def element_positions(shape: Sequence[int], dim: int, index: Value) -> Value:
    """The positions that `gather` reads and `scatter` writes."""
    if not shape or not index.rank:
        return index
    place = coordinates(index.shape)
    place[dim] = index
    return flat(shape, place) if index.size else index


def gather(x: Value, dim: int, index: Value) -> Value:
    return take(x, element_positions(x.shape, dim, index))


def clamp(x: Operand, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def sign(x: Value) -> Value:
    return (x > 0) - (x < 0)


def isinf(x: Value) -> Value:
    return abs(x).eq(INF)


def cast(x: Operand, to: str) -> Value:
    """x, rounded to nearest in a floating type."""
    result = node("cast", x)
    result.members["type"] = to
    return result


def widen(x: Value, roundings: Operand, to: str | None = None, wide: bool = False) -> Value:
    """x, with the error of so many roundings of 1; or with that very error, if `to` is "int"."""
    result = node("widen", x, roundings)
    if to:
        result.members["type"] = to
    if wide:
        result.members["wide"] = True
    return result


def magnitude(x: Value, times: float = 1) -> Value:
    """A multiple of |x|, as an amount for `widen`."""
    size = abs(shift(x))
    return size if times == 1 else exact("mul", size, times)


def wide(x: Value) -> Value:
    """States that no kernel computes x in 16 bits, nor anything of this call that x depends on."""
    pending = [x]
    while pending:
        y = pending.pop()
        if y.type is None and "wide" not in y.members:
            y.members["wide"] = True
            pending.extend(y.of)
    return x


def same(x: Value) -> Value:
    """x under a name of its own, which views do not fold away."""
    return Value("same", (x,), x.shape)


def with_derivative(y: Value, x: Value, chain: Callable[[Value], Value]) -> Value:
    """y, a function of x alone, whose gradient `chain` gives without the formula's own 0 * inf."""
    result = same(y)
    result.derivative = (x, chain)
    return result


def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))
    y = where(x < 0, small, 1) / (1 + small)
    return with_derivative(y, x, lambda g: g * (1 - y) * y)


def power(x: Value, p: Operand) -> Value:
    if isinstance(p, Value) or p not in (1, 2, 3, 0.5, -0.5, -1, -2):
        return node("pow", x, p)
    if p in (0.5, -0.5):
        return sqrt(x) if p > 0 else rsqrt(x)
    product = x if abs(p) == 1 else x * x if abs(p) == 2 else x * x * x
    return product if p > 0 else 1 / product
