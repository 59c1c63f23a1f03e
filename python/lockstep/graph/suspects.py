"""Follows a graph's values back from its claims: to drop dead calls, and to name a likely cause.

A compiler shows only what a graph returns, so the op at fault is inferred. One fault spoils one
value. Every wrong result then depends on that value, and no right result does. Of such values,
those that a compiler writes its own code for are likelier than those that it leaves to a library
or merely moves, and a late one is likelier than an early one, which would have spoiled more.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from ..calls import Call

_MOVES = set(
    """as_strided as_strided_scatter clone copy empty empty_like new_zeros permute view zeros
    zeros_like _to_copy""".split()
)
_PLAIN = set(
    """add addmm baddbmm bmm convolution convolution_backward div mean mm mul neg sub sum""".split()
)
_DROPOUT, _MASKED = "aten.native_dropout.default", "aten.native_dropout_backward.default"
_SHOWN = 6


def values_in(part: Any) -> Iterator[int]:
    """The number of each value, at any depth of a call or a part of one."""
    if isinstance(part, dict):
        if "value" in part and "shape" in part:
            yield part["value"]
            return
        part = list(part.values())
    if isinstance(part, list):
        for item in part:
            yield from values_in(item)


def made_by(call: Call) -> set[int]:
    return set(values_in([call.get("result"), call.get("after")]))


def sources(calls: list[Call], values: Iterable[int]) -> set[int]:
    """The given values, and all that they depend on."""
    needed = set(values)
    for call in reversed(calls):
        if not needed.isdisjoint(made_by(call)):
            needed.update(values_in([call["args"], call.get("kwargs")]))
    return needed


def _name(call: Call) -> str:
    return str(call["op"]).split(".")[1].removesuffix("_")


def blame(graph: dict[str, Any], wrong: Collection[str]) -> dict[str, str]:
    """The `op` and `source` most likely to have made the named claims wrong, and a `hint`."""
    calls, claims = graph["calls"], graph["claims"]
    spoiled = [sources(calls, values_in(c["want"])) for c in claims if c["name"] in wrong]
    right = sources(calls, values_in([c["want"] for c in claims if c["name"] not in wrong]))
    right.update(range(graph.get("forward_values", 0)))  # The forward pass is judged by itself.
    if not any(spoiled):
        return {}
    common, first = set.intersection(*spoiled), next(filter(None, spoiled))
    # A right result may hide a wrong value, and there may be two faults.
    for values in (common - right, first - right, common, first):
        suspects = [call for call in reversed(calls) if made_by(call) & values]
        if any(_name(call) not in _MOVES for call in suspects):
            break
    # A dropout with a given mask is recorded as its backward op, in either pass.
    if "forward_values" in graph:
        suspects.sort(key=lambda call: call["op"] != _MASKED)
    else:
        suspects = [{**c, "op": _DROPOUT} if c["op"] == _MASKED else c for c in suspects]
    suspects.sort(key=lambda call: (_name(call) in _MOVES, _name(call) in _PLAIN))
    found = {key: suspects[0][key] for key in ("op", "source") if suspects[0].get(key)}
    names = list(dict.fromkeys(_name(call) for call in suspects if _name(call) not in _MOVES))
    found["hint"] = "the op is inferred from which of the graph's results are wrong"
    if others := names[1:]:
        more = f" or {len(others) - _SHOWN} more" if len(others) > _SHOWN else ""
        found["hint"] += f"; it may also be {', '.join(others[:_SHOWN])}{more}"
    if found["op"] == _MASKED:
        found["hint"] += "; the backward pass may have drawn another mask than the forward pass"
    return found
