"""The table of rules, and what a rule may ask of its call.

A rule is a function with its op's arguments, in the schema's order and with its defaults, that
returns the op's results as values. It serves every overload, and the in-place and out= forms too.
A rule whose first parameter is named `call` also gets the call. None stands for a result that has
no meaning, such as a workspace.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from .arrays import INF, magnitude, shift, where, wide, widen
from .values import Unknown, Value, node, rounded, settle, value, whole

FLOATS = {
    "float64": "f64",
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
}
# The least value and the number of values of each integer type that wraps around in practice.
RANGES = {
    "uint8": (0, 2**8),
    "int8": (-(2**7), 2**8),
    "int16": (-(2**15), 2**16),
    "uint16": (0, 2**16),
    "int32": (-(2**31), 2**32),
    "uint32": (0, 2**32),
}
OVERFLOWS = {"add", "sub", "mul", "trunc", "matmul"}
WHOLES = {"bool", "int64", "uint64", *RANGES}

Function = TypeVar("Function", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}


class Partly(NamedTuple):
    """A result that the op specifies only where `specified` is 1."""

    value: Value
    specified: Value


class Claim(NamedTuple):
    name: str
    got: Value
    want: Value
    type: str
    specified: Value | None = None
    # A statistic's margin may well rival its size, and yet it says all that there is to say.
    statistic: bool = False


@dataclass
class Call:
    about: dict[str, Any]
    device: str
    # The tensors that the call gave, in order. Those of a graph's inner call have only a shape and
    # a type, unless they were drawn at random.
    results: list[Value]
    after: dict[str, Any] = field(default_factory=dict)
    # Results that may cancel to nothing. Another claim shows whether the radius is sharp.
    statistics: list[Value] = field(default_factory=list)
    in_graph: bool = False
    # A rule sets it if it is many steps in a row, through which radii outgrow the values.
    is_chain: bool = False
    claims: list[Claim] = field(default_factory=list)
    # The new value of each argument that the op writes to, beside its first, by the schema's name.
    writes: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.results[0].shape

    @property
    def dtype(self) -> str:
        return self.results[0].dtype

    def in_a_row(self, roundings: float) -> float:
        """What so many roundings in a row count for. A chain is held to their typical error."""
        return math.sqrt(roundings) if self.in_graph or self.is_chain else roundings

    def stored(self, position: int) -> Value | None:
        """The result as the kernel gave it, if that was recorded."""
        return self.results[position] if self.results[position].op == "input" else None

    def drawn(self, position: int = 0) -> Value:
        result = self.stored(position)
        if result is None:
            raise Unknown("its random draw was not recorded")
        return result

    def claim(self, name: str, got: Value, want: Value | float, dtype: str = "int64") -> None:
        self.claims.append(Claim(name, got, value(want), FLOATS.get(dtype, "int")))


def rule(names: str) -> Callable[[Function], Function]:
    """Registers a rule for ops such as `add`, `norm.Scalar` or `prims.iota`."""

    def register(function: Function) -> Function:
        for name in names.split():
            assert name not in RULES, name
            RULES[name] = function
        return function

    return register


def run(function: Callable[..., Any], call: Call, *args: Any, **kwargs: Any) -> Any:
    if function.__code__.co_varnames[:1] == ("call",):
        return function(call, *args, **kwargs)
    return function(*args, **kwargs)


def leaves(tree: Any) -> Iterator[Value]:
    if isinstance(tree, Value):
        yield tree
    elif isinstance(tree, (list, tuple, dict)):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(item)


def convert(x: Value, dtype: str) -> Value:
    """x in a tensor of that type, before any rounding to it."""
    if x.dtype == dtype:
        return x
    if dtype in FLOATS:
        # PyTorch narrows a double or an integer by way of f32.
        by_way = x.dtype in ("float64", "int64", "int32") and dtype not in ("float64", "float32")
        return wide(rounded(x, "f32")) if by_way else x
    if dtype == "bool":
        return x if x.op in ("lt", "le", "eq", "ne", "isnan") else x.ne(0)
    if not x.whole:
        x = whole(node("trunc", x))
    if x.op in OVERFLOWS:  # The reference holds whole numbers to 53 bits, and does not wrap at 64.
        lost = where(abs(shift(x)) <= 2**63, magnitude(x, 2**-52), INF)
        x = whole(widen(x, where(abs(shift(x)) < 2**53, 0, lost), "int"))
    if dtype in RANGES and x.dtype != "bool":
        least, count = RANGES[dtype]
        return (x - least) % count + least
    return x


def narrowest(tensors: list[Value]) -> str | None:
    """The narrowest type that a kernel may compute in. None computes in 8 bits."""
    dtypes = {x.dtype for x in tensors}
    found = [dtype for dtype in ("bfloat16", "float16", "float32", "float64") if dtype in dtypes]
    return FLOATS[found[0]] if found and (found[0] != "float32" or "float64" in dtypes) else None


def settle_call(made: Any, inputs: list[Value], results: list[Value]) -> None:
    """Arithmetic is in f32, or in f64 for a call on doubles."""
    floats = [x for x in results if not x.whole] or [x for x in inputs if not x.whole]
    double = bool(floats) and all(x.dtype == "float64" for x in floats)
    settle(leaves(made), "f64" if double else "f32", narrowest(inputs + results) is None)
