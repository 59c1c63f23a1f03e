"""The values of a formula: an array language whose operations build nodes and compute nothing.

A value knows its shape, and whether it holds whole numbers, on which arithmetic is exact. It does
not know the type that it is rounded to: `settle` gives that to all the nodes of a call at once.
Views of views fold into one node, so a chain of them costs the evaluator one copy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None

WHOLE_RESULT = frozenset(("lt le eq ne and or xor isnan argsort").split())
KEEPS_WHOLE = frozenset(
    (
        "add sub mul max min neg abs fmod floor ceil trunc rint shift either same view cat scatter"
        " sum prod amax amin cumsum cumprod cummax sort matmul"
    ).split()
)


class Unknown(Exception):
    """The call has no formula. The message says why."""


class Value:
    __slots__ = ("derivative", "dtype", "members", "of", "op", "shape", "stride", "type", "whole")

    def __init__(self, op: str, of: Sequence[Value], shape: Iterable[int], /, **members: Any):
        self.op, self.of, self.shape, self.members = op, of, tuple(shape), members
        self.whole: bool = op in WHOLE_RESULT or (op in KEEPS_WHOLE and all(x.whole for x in of))
        self.type: str | None = None
        # Only a call's own tensors have these two: PyTorch's name for the type, and the layout.
        self.dtype = ""
        self.stride: Sequence[int] | None = None
        self.derivative: tuple[Value, Callable[[Value], Value]] | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def axes(self, dims: Axes) -> list[int]:
        """The axes that a reduction names. To name none is to name all."""
        dims = [dims] if isinstance(dims, int) else dims
        return sorted({d % self.rank for d in dims}) if dims and self.rank else [*range(self.rank)]

    def __bool__(self) -> bool:
        raise Unknown("its meaning depends on a tensor's value")

    def __add__(self, other: Operand) -> Value:
        return self if is_integer(other, 0) else node("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self if is_integer(other, 0) else node("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return node("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self if is_integer(other, 1) else node("mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Operand) -> Value:
        return node("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return node("div", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return whole(node("floor", exact("div", self, other)))

    def __mod__(self, other: Operand) -> Value:
        return self - self // other * other

    def __neg__(self) -> Value:
        return node("neg", self)

    def __abs__(self) -> Value:
        return node("abs", self)

    def __lt__(self, other: Operand) -> Value:
        return node("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return node("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return node("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return node("le", other, self)

    def eq(self, other: Operand) -> Value:
        return node("eq", self, other)

    def ne(self, other: Operand) -> Value:
        return node("ne", self, other)

    # On truth values, which may be undecided, "and" is the smaller and "or" is the larger.
    def __and__(self, other: Value) -> Value:
        return node("min", self, other)

    def __or__(self, other: Value) -> Value:
        return node("max", self, other)

    def __invert__(self) -> Value:
        return 1 - self

    def __matmul__(self, other: Value) -> Value:
        batch = broadcast(self.shape[:-2], other.shape[:-2])
        a, b = (self.expand(*batch, *self.shape[-2:]), other.expand(*batch, *other.shape[-2:]))
        return Value("matmul", (a, b), (*batch, a.shape[-2], b.shape[-1]))

    def layout(self) -> tuple[Value, list[int], int]:
        """The dense value that this one views, with the view's strides and offset."""
        if "strides" in self.members:
            return self.of[0], list(self.members["strides"]), self.members["offset"]
        return self.of[0] if self.op == "view" else self, dense_strides(self.shape), 0

    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Value:
        if offset == 0 and math.prod(shape) == self.size and is_dense(shape, strides):
            return self if self.shape == tuple(shape) else Value("view", (self,), shape)
        return Value("view", (self,), shape, strides=list(strides), offset=offset)

    def reshape(self, *shape: int) -> Value:
        if -1 in shape:
            rest = -math.prod(shape)
            shape = tuple(self.size // max(rest, 1) if n == -1 else n for n in shape)
        if math.prod(shape) != self.size:
            raise Unknown(f"a tensor of shape {list(self.shape)} stands for one of {list(shape)}")
        base, strides, offset = self.layout()
        if [n for n in shape if n != 1] == [n for n in self.shape if n != 1]:
            kept = iter(strides[d] for d, n in enumerate(self.shape) if n != 1)
            return base.strided(shape, [0 if n == 1 else next(kept) for n in shape], offset)
        return (self if "strides" in self.members else base).strided(shape, dense_strides(shape))

    def expand(self, *shape: int) -> Value:
        if shape == self.shape:
            return self
        if broadcast(self.shape, shape) != shape:
            raise Unknown(f"a tensor of shape {list(self.shape)} stands for one of {list(shape)}")
        base, strides, offset = self.layout()
        own = [0 if n == 1 else strides[d] for d, n in enumerate(self.shape)]
        return base.strided(shape, [0] * (len(shape) - self.rank) + own, offset)

    def permute(self, *order: int) -> Value:
        base, strides, offset = self.layout()
        return base.strided([self.shape[d] for d in order], [strides[d] for d in order], offset)

    def move(self, source: int, to: int) -> Value:
        order = [d for d in range(self.rank) if d != self.axis(source)]
        order.insert(self.axis(to), self.axis(source))
        return self.permute(*order) if self.rank else self

    @property
    def T(self) -> Value:
        return self.move(-1, -2)

    def unsqueeze(self, dim: int) -> Value:
        dim %= self.rank + 1
        return self.reshape(*self.shape[:dim], 1, *self.shape[dim:])

    def narrow(self, dim: int, start: int, count: int, step: int = 1) -> Value:
        base, strides, offset = self.layout()
        shape = list(self.shape)
        offset = offset + start * strides[dim] if count else 0
        shape[dim], strides[dim] = count, strides[dim] * step
        return base.strided(shape, strides, offset)

    def select(self, dim: int, index: int) -> Value:
        dim = self.axis(dim)
        part = self.narrow(dim, index % self.shape[dim], 1)
        return part.reshape(*self.shape[:dim], *self.shape[dim + 1 :])

    def chunks(self, count: int, dim: int = -1) -> list[Value]:
        size = self.shape[dim] // count
        return [self.narrow(dim, i * size, size) for i in range(count)]

    def rows(self, dims: Axes) -> Value:
        """With the named axes joined into one, which is last."""
        axes = self.axes(dims)
        kept = [d for d in range(self.rank) if d not in axes]
        count = math.prod(self.shape[d] for d in axes)
        return self.permute(*kept, *axes).reshape(*(self.shape[d] for d in kept), count)

    def reduced_shape(self, dims: Axes, keep: bool) -> Shape:
        axes = self.axes(dims)
        return tuple(
            1 if d in axes else n for d, n in enumerate(self.shape) if keep or d not in axes
        )

    def reduce(self, op: str, dims: Axes = None, keep: bool = False) -> Value:
        rows = self.rows(dims)
        result = rows if rows.shape[-1] == 1 else Value(op, (rows,), rows.shape[:-1])
        return result.reshape(*self.reduced_shape(dims, keep))

    def sum(self, dims: Axes = None, keep: bool = False) -> Value:
        return self.reduce("sum", dims, keep)

    def count(self, dims: Axes) -> int:
        return math.prod(self.shape[d] for d in self.axes(dims))

    def mean(self, dims: Axes = None, keep: bool = False) -> Value:
        return self.sum(dims, keep) / self.count(dims)

    def sum_to(self, shape: Sequence[int]) -> Value:
        """The sum over the axes along which `shape` was broadcast."""
        padded = (1,) * (self.rank - len(shape)) + tuple(shape)
        axes = [d for d, n in enumerate(self.shape) if n != padded[d]]
        return (self.sum(axes) if axes else self).reshape(*shape)

    def scan(self, op: str, dim: int) -> Value:
        rows = self.move(dim, -1) if self.rank else self.reshape(1)
        return Value(op, (rows,), rows.shape).move(-1, dim).reshape(*self.shape)


Operand = Value | float
Maybe = Value | None


def is_integer(x: Operand, number: int) -> bool:
    return isinstance(x, int) and x == number


def dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[d + 1 :]) for d in range(len(shape))]


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return all(shape[d] == 1 or strides[d] == s for d, s in enumerate(dense_strides(shape)))


def broadcast(*shapes: Sequence[int]) -> Shape:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for d, n in enumerate(shape, len(result) - len(shape)):
            if n != 1:
                if result[d] not in (1, n):
                    raise Unknown(f"the shapes {[list(s) for s in shapes]} do not broadcast")
                result[d] = n
    return tuple(result)


def plain(x: float) -> float | str:
    """A number as JSON can hold it."""
    if not math.isfinite(x):
        return str(x)
    return int(x) if isinstance(x, int) and abs(x) < 2**53 else float(x)


def value(x: Operand) -> Value:
    if isinstance(x, Value):
        return x
    if not isinstance(x, (int, float)):
        raise Unknown(f"it has an argument of type {type(x).__name__} where a number belongs")
    result = Value("const", (), (), value=plain(x))
    result.whole = isinstance(x, int)
    return result


def node(op: str, *operands: Operand) -> Value:
    """An elementwise primitive. A whole number that meets real ones is a real one."""
    of = [value(x) for x in operands]
    result = Value(op, of, broadcast(*(x.shape for x in of)))
    if op == "where":
        result.whole = of[1].whole and of[2].whole
    if not result.whole:
        for d, given in enumerate(operands):
            of[d].whole &= isinstance(given, Value)
    return result


def exact(op: str, *operands: Operand) -> Value:
    """A primitive that is not rounded."""
    result = node(op, *operands)
    for d, x in enumerate([*result.of, result]):
        if d == len(operands) or not isinstance(operands[d], Value):
            x.members["type"] = "int"
    return result


def whole(x: Value) -> Value:
    x.whole = True
    return x


def rounded(x: Operand, to: str | None = None) -> Value:
    """x, which may have been rounded to a type: by default, that of the call's arithmetic."""
    result = node("round", x)
    if to:
        result.members["type"] = to
    return result


def settle(values: Iterable[Value], type: str, wide: bool) -> None:
    """Gives a type to every node that these values depend on, and that has none yet."""
    stack = list(values)
    while stack:
        x = stack.pop()
        if x.type is None:
            x.type = "int" if x.whole else type
            if wide and not x.whole:
                x.members["wide"] = True
            stack.extend(x.of)
