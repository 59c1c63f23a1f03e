"""Ops that pick elements by their order.

Among equal elements a kernel may pick any. So the values are judged, and the indices only by
whether they are distinct and lead to those values. A stable sort leaves no such choice.
"""

from __future__ import annotations

from typing import Any

from ..arrays import INF, NAN, clamp, full, gather, iota, isnan, where
from ..rules import Call, rule
from ..values import Value, node
from .pointwise import in_common_type
from .views import flip

Pair = tuple[Value, Value]


def as_rows(x: Value, dim: int) -> Value:
    return x.move(dim, -1) if x.rank else x.reshape(1)


def order(rows: Value, descending: bool, stable: bool = False) -> Value:
    """A stable sort's indices. NaN is the largest value. Unless `stable`, ties count as noise."""
    keys = flip(rows, [-1]) if descending else rows
    places = Value("argsort", (keys,), keys.shape, unstable=not (stable or rows.whole))
    return rows.shape[-1] - 1 - flip(places, [-1]) if descending else places


def ascending(rows: Value, descending: bool = False) -> Value:
    ordered = rows.scan("sort", -1)
    return flip(ordered, [-1]) if descending else ordered


def vouch(call: Call, rows: Value, index: Value, values: Value, dtype: str) -> None:
    """Claims that the indices, which are laid out as rows, lead to the values."""
    inside = clamp(index, 0, rows.shape[-1] - 1)
    call.claim("indices", index, inside)
    call.claim("the values at the indices", gather(rows, -1, inside), values, dtype)


def picked(
    call: Call, x: Value, dim: int, values: Value, index: Value, unique: bool = True
) -> Pair:
    """The results of an op that picks `values` from each row of x; `index` is one way to."""
    stored = call.stored(-1)
    count = values.shape[-1]
    if stored is not None and x.size and count:
        shape = list(x.shape or (1,))
        shape[dim] = count
        given = stored.reshape(*shape).move(dim, -1)
        vouch(call, as_rows(x, dim), given, values, x.dtype)
        if count > 1 and unique:
            ordered = ascending(given)
            repeated = ordered.narrow(-1, 1, count - 1).eq(ordered.narrow(-1, 0, count - 1))
            call.claim("repeated indices", repeated.sum(), 0)
    return values.move(-1, dim), index.move(-1, dim) if stored is None or not x.size else stored


def best_index(rows: Value, largest: bool) -> Value:
    """Where the first extreme element is. NaN beats every other."""
    keys = where(isnan(rows), -INF, -rows if largest else rows)
    return keys.scan("argsort", -1).narrow(-1, 0, 1)


def extreme(call: Call, x: Value, dim: int, largest: bool) -> Pair:
    rows = as_rows(x, dim)
    values = rows.reduce("amax" if largest else "amin", -1, True)
    return picked(call, x, dim, values, best_index(rows, largest))


def extreme_rule(largest: bool) -> None:
    name = "max" if largest else "min"

    @rule(name)
    def reduce(call: Call, x: Value, dim: Any = None, keep: bool = False) -> Any:
        if isinstance(dim, Value):
            return node(name, x, dim)
        return x.reduce("a" + name) if dim is None else extreme(call, x, dim, largest)

    @rule("arg" + name)
    def locate(call: Call, x: Value, dim: int | None = None, keep: bool = False) -> Value:
        rows = x.reshape(-1) if dim is None else x
        rows.dtype = x.dtype
        return extreme(call, rows, dim or 0, largest)[1]

    @rule("cum" + name)
    def running(call: Call, x: Value, dim: int) -> Pair:
        rows = as_rows(x, dim)
        values = rows.scan("cummax", -1) if largest else -(-rows).scan("cummax", -1)
        place = iota(rows.shape[-1])
        latest = where(rows.eq(values) | isnan(rows), place, 0).scan("cummax", -1)
        return picked(call, x, dim, values, latest, unique=False)


extreme_rule(True)
extreme_rule(False)


@rule("sort.default sort.values")
def sort(call: Call, x: Value, dim: int = -1, descending: bool = False) -> Pair:
    rows = as_rows(x, dim)
    return picked(call, x, dim, ascending(rows, descending), order(rows, descending))


@rule("sort.stable sort.values_stable")
def stable_sort(
    call: Call, x: Value, *, stable: bool | None, dim: int = -1, descending: bool = False
) -> Pair:
    if not stable:
        return sort(call, x, dim, descending)
    rows = as_rows(x, dim)
    return ascending(rows, descending).move(-1, dim), order(rows, descending, True).move(-1, dim)


@rule("topk")
def topk(
    call: Call, x: Value, k: int, dim: int = -1, largest: bool = True, ordered: bool = True
) -> Pair:
    rows, stored = as_rows(x, dim), call.stored(0)
    k = min(k, rows.shape[-1]) if x.rank else 1
    values = ascending(rows, largest).narrow(-1, 0, k)
    if not ordered and stored is not None:
        given = as_rows(stored, dim)
        call.claim("the values, in order", ascending(given, largest), values, x.dtype)
        values = given
    return picked(call, x, dim, values, order(rows, largest).narrow(-1, 0, k))


@rule("kthvalue")
def kthvalue(call: Call, x: Value, k: int, dim: int = -1, keep: bool = False) -> Pair:
    rows = as_rows(x, dim)
    values, index = (y.narrow(-1, k - 1, 1) for y in (ascending(rows), order(rows, False)))
    return picked(call, x, dim, values, index)


def middle(call: Call, x: Value, dim: int | None, skips_nan: bool) -> Any:
    rows = x.reshape(-1) if dim is None else as_rows(x, dim)
    n, missing = rows.shape[-1], isnan(rows).sum(-1, True)
    if n == 0:
        return full(call.shape, NAN)
    rank = clamp((n - 1 - missing) // 2, 0, n)
    rank = rank if skips_nan else where(missing > 0, n - 1, rank)
    values, index = (gather(y, -1, rank) for y in (ascending(rows), order(rows, False)))
    return values if dim is None else picked(call, x, dim, values, index)


rule("median")(lambda call, x, dim=None, keep=False: middle(call, x, dim, False))
rule("nanmedian")(lambda call, x, dim=None, keep=False: middle(call, x, dim, True))


@rule("searchsorted")
def searchsorted(
    edges: Value,
    x: Value | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    edges, x = in_common_type(edges, x)
    edges = edges.unsqueeze(-2) if edges.rank > 1 else edges
    column = x.unsqueeze(-1)
    beyond = column < edges if right or side == "right" else column <= edges
    return (~beyond).sum(-1)


rule("bucketize")(lambda x, edges, **options: searchsorted(edges, x, **options))
