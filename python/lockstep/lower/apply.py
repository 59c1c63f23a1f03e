"""Finds the rule of an op, applies it, and fits its values to the call's results.

Arithmetic is in f32, or in f64 for a call on doubles. An op without a rule of its own is taken
apart by PyTorch's decompositions, until only ops with rules are left.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import ops  # noqa: F401  (Fills the table.)
from .arrays import same, shift, where
from .rules import FLOATS, OVERFLOWS, RULES, Call, Partly, convert, leaves, run, settle_call
from .values import Unknown, Value, node, rounded, settle, whole

# Arguments that do not bear on a result's values, or that its recorded type and shape already give.
IGNORED = {"layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"}


def find(op: str) -> Callable[..., Any] | None:
    packet, _, overload = op.removeprefix("aten.").rpartition(".")
    for name in (packet, packet.removesuffix("_"), packet.removesuffix("_copy")):
        for key in (f"{name}.{overload}", name):
            if key in RULES:
                return RULES[key]
    return None


def apply(op: str, call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    function = find(op)
    if function is None:
        try:
            from .decompose import (
                decompose,  # It imports PyTorch, which most runs never need.
            )
        except ImportError as error:
            raise Unknown("it has no rule, and there is no PyTorch to decompose it") from error
        return decompose(op, call, args, kwargs, apply)
    kwargs = {name: x for name, x in kwargs.items() if name not in IGNORED}
    results = run(function, call, *args, **kwargs)
    settle_call([results, call.writes, call.claims], list(leaves([args, kwargs])), call.results)
    return results


def fit(x: Value, like: Value) -> Value:
    """x as the contents of a tensor with the shape and type of `like`, before it is rounded."""
    if x.shape != like.shape:
        if x.size != like.size and x.rank:
            raise Unknown(f"a result has shape {list(like.shape)}, and should have {list(x.shape)}")
        x = x.reshape(*like.shape) if x.rank else x.expand(*like.shape)
    may_wrap, x = x.op in OVERFLOWS and like.op == "input", convert(x, like.dtype)
    if may_wrap and like.dtype == "int64":  # At the very end of the range, 53 bits cannot tell.
        x = where(abs(shift(x)).eq(2**63), whole(node("copysign", x, like)), x)
    settle([x], "f32", True)
    return x


def as_tensor(x: Value | Partly, like: Value) -> Value:
    """x as an argument for later calls."""
    x = x.value if isinstance(x, Partly) else x
    held = x.dtype == like.dtype or (moves_only(x) and moves_only(x) == like.dtype)
    x = fit(x, like)
    if not held and like.dtype in FLOATS:
        x = rounded(x, FLOATS[like.dtype])
    result = same(x)
    result.whole, result.dtype, result.stride = like.whole, like.dtype, like.stride
    settle([result], "f32", True)
    return result


def moves_only(x: Value) -> str:
    """The type of the tensors whose elements x merely rearranges, or "" if it does more."""
    if x.dtype or x.op not in ("view", "take", "cat", "neg", "abs"):
        return x.dtype
    dtypes = {moves_only(y) for y in (x.of[:1] if x.op == "take" else x.of)}
    return dtypes.pop() if len(dtypes) == 1 else ""
