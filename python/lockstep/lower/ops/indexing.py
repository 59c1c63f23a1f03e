"""Gathers and scatters. Each first turns its indices into row-major positions.

Where several writes meet and nothing joins them, any one of them may win.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..arrays import (
    along,
    cat,
    either,
    element_positions,
    full,
    gather,
    iota,
    pad,
    scatter,
    slab_positions,
    slabs,
    table,
    take,
    where,
)
from ..rules import Call, rule
from ..values import Operand, Unknown, Value, broadcast, dense_strides, rounded, value

Indices = Sequence[Value | None]
JOINS = {"sum": "sum", "add": "sum", "mean": "sum", "prod": "prod", "multiply": "prod"}
JOINS |= {"amax": "max", "amin": "min"}


def wrapped(index: Value, size: int) -> Value:
    return where(index < 0, index + size, index)


def true_positions(mask: Value, count: int) -> Value:
    """The row-major positions of a mask's first `count` true elements."""
    mask = mask.reshape(-1).ne(0)
    rank = mask.scan("cumsum", 0) - 1
    return scatter(iota(mask.size), where(mask & (rank < count), rank, -1), [count])


def index_positions(shape: Sequence[int], indices: Indices, count: int | None) -> Value:
    """NumPy's advanced indexing. `count` is the number of true elements in each mask."""
    used: list[int] = []
    strides, terms, d = dense_strides(shape), [], 0
    for index in indices:
        if index is not None and index.dtype in ("bool", "uint8"):
            if count is None:
                raise Unknown("the number of elements that its mask selects is not known")
            last = d + index.rank - 1
            terms.append(true_positions(index, count) * (strides[last] if index.rank else 0))
            used += range(d, last + 1)
            d = last
        elif index is not None:
            terms.append(wrapped(index, shape[d]) * strides[d])
            used.append(d)
        d += 1
    chosen = sum(terms[1:], terms[0])
    free = [d for d in range(len(shape)) if d not in used]
    at = used[0] if used and used[-1] - used[0] == len(used) - 1 else 0
    rank = len(free) + chosen.rank
    result = chosen.reshape(*[1] * at, *chosen.shape, *[1] * (len(free) - at))
    for i, d in enumerate(free):
        result = result + along(iota(shape[d]), i + chosen.rank * (i >= at), rank) * strides[d]
    return result


def masks(indices: Indices) -> list[Value]:
    return [x for x in indices if x is not None and x.dtype in ("bool", "uint8")]


def selected(shape: Sequence[int], indices: Indices, result: Sequence[int]) -> int | None:
    """How many elements a mask selects, going by the shape of what it gave."""
    if not masks(indices):
        return None
    one, two = (index_positions(shape, indices, n).shape for n in (1, 2))
    sizes = [result[d - len(one)] for d in range(len(one)) if one[d] != two[d]]
    if not sizes:
        raise Unknown("it mixes masks and lists of indices")
    return sizes[0]


@rule("index _unsafe_index")
def index(call: Call, x: Value, indices: Indices) -> Value:
    count = selected(x.shape, indices, call.shape)
    for mask in masks(indices):
        call.claim("the number of elements selected", value(count or 0), mask.ne(0).sum())
    return take(x, index_positions(x.shape, indices, count))


def write(x: Value, place: Value, source: Operand) -> Value:
    """x, with `source` stored at row-major positions."""
    source = value(source).expand(*place.shape)
    low, high = (scatter(source, place, x.shape, join) for join in ("min", "max"))
    writes = scatter(value(1), place, x.shape)
    return where(writes.eq(0), x, where(writes.eq(1), high, either(low, high)))


def join(x: Value, place: Value, source: Operand, how: str, with_own: bool = True) -> Value:
    """x, with `source` joined to it at row-major positions. x's own element is one of the terms."""
    source, writes = (value(source).expand(*place.shape), scatter(value(1), place, x.shape))
    if with_own:
        source = cat([x.reshape(-1), source.reshape(-1)])
        place = cat([iota(x.size), place.reshape(-1)])
    result = scatter(source, place, x.shape, JOINS[how])
    if how == "mean":
        count = where(writes.eq(0), 1, writes + int(with_own))
        result = result // count if result.whole else result / rounded(count)
    return where(writes.eq(0), x, result)


@rule("index_put _index_put_impl _unsafe_index_put")
def index_put(
    x: Value, indices: Indices, source: Value, accumulate: bool = False, unsafe: bool = False
) -> Value:
    if not masks(indices):
        place = index_positions(x.shape, indices, None)
    else:
        # The source may be broadcast along the selection, whose length is then at most the mask's.
        most = min(mask.size for mask in masks(indices))
        one, two = (index_positions(x.shape, indices, n).shape for n in (1, 2))
        axes = [d - len(one) for d in range(len(one)) if one[d] != two[d]]
        if not axes:
            raise Unknown("it mixes masks and lists of indices")
        given = source.shape[axes[0]] if source.rank >= -axes[0] else 1
        count = most if given == 1 else given
        real = along(iota(count), axes[0], len(one)) < masks(indices)[0].ne(0).sum()
        place = where(real, index_positions(x.shape, indices, count), -1)
    source = source.reshape(*source.shape[max(source.rank - place.rank, 0) :])
    return join(x, place, source, "sum") if accumulate else write(x, place, source)


def slab_places(x: Value, dim: int, index: Value) -> Value:
    shape = x.shape or (1,)
    return slab_positions(shape, x.axis(dim), wrapped(index.reshape(-1), shape[dim]))


def like(source: Value, place: Value) -> Value:
    return source.reshape(*place.shape)


rule("index_select")(lambda x, dim, index: take(x, slab_places(x, dim, index)))
rule("index_fill")(lambda x, dim, index, fill: write(x, slab_places(x, dim, index), fill))
rule("gather")(lambda x, dim, index, *, sparse_grad=False: gather(x, dim, index))
rule("take")(lambda x, index: take(x, wrapped(index, x.size)))


@rule("index_copy")
def index_copy(x: Value, dim: int, index: Value, source: Value) -> Value:
    place = slab_places(x, dim, index)
    return write(x, place, like(source, place))


@rule("index_add")
def index_add(x: Value, dim: int, index: Value, source: Value, *, alpha: float = 1) -> Value:
    place = slab_places(x, dim, index)
    return join(x, place, like(source, place) * alpha, "sum")


@rule("index_reduce")
def index_reduce(
    x: Value, dim: int, index: Value, source: Value, how: str, *, include_self: bool = True
) -> Value:
    place = slab_places(x, dim, index)
    return join(x, place, like(source, place), how, include_self)


@rule("put")
def put(x: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    place = wrapped(index, x.size)
    source = like(source, place)
    return join(x, place, source, "sum") if accumulate else write(x, place, source)


@rule("scatter_reduce")
def scatter_reduce(
    x: Value, dim: int, index: Value, source: Operand, how: str | None, *, include_self: bool = True
) -> Value:
    if not index.size:
        return x
    if isinstance(source, Value) and source.rank:
        for d, n in enumerate(index.shape or (1,)):
            source = source.narrow(d, 0, n)
        source = like(source, index)
    place = element_positions(x.shape, dim, index)
    return write(x, place, source) if how is None else join(x, place, source, how, include_self)


rule("scatter")(lambda x, dim, i, source, *, reduce=None: scatter_reduce(x, dim, i, source, reduce))
rule("scatter_add")(lambda x, dim, i, source: scatter_reduce(x, dim, i, source, "sum"))


@rule("masked_scatter")
def masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    mask = mask.expand(*call.shape)
    rank = mask.reshape(-1).scan("cumsum", 0).reshape(*call.shape) - 1
    return where(mask, take(source, rank), x) if source.size else x.expand(*call.shape)


@rule("masked_scatter_backward")
def masked_scatter_backward(g: Value, mask: Value, shape: Sequence[int]) -> Value:
    mask = mask.expand(*g.shape).reshape(-1)
    return scatter(g.reshape(-1), where(mask, mask.scan("cumsum", 0) - 1, -1), shape)


def counted(call: Call, mask: Value) -> Value:
    call.claim("the number of elements selected", value(call.shape[0]), mask.ne(0).sum())
    return true_positions(mask, call.shape[0])


@rule("masked_select")
def masked_select(call: Call, x: Value, mask: Value) -> Value:
    shape = broadcast(x.shape, mask.shape)
    return take(x.expand(*shape), counted(call, mask.expand(*shape)))


@rule("_pack_padded_sequence")
def pack(call: Call, x: Value, lengths: Value, batch_first: bool) -> tuple[Value, Value]:
    x = x.move(1, 0) if batch_first else x
    live = iota(x.shape[0]).unsqueeze(-1) < lengths
    rows = slabs(x.reshape(live.size, *x.shape[2:]), 0, counted(call, live))
    return rows, live.sum(1).narrow(0, 0, call.results[1].size)


@rule("nonzero")
def nonzero(call: Call, x: Value) -> Value:
    place = counted(call, x).unsqueeze(-1)
    if not x.rank or not call.shape[0]:
        return full(call.shape, 0)
    return place // table(dense_strides(x.shape)) % table(x.shape)


@rule("repeat_interleave.Tensor")
def repeat_interleave(call: Call, counts: Value, *, output_size: int | None = None) -> Value:
    total, ends = call.shape[0], counts.scan("cumsum", 0)
    call.claim("the number of elements", value(total), counts.sum())
    return scatter(value(1), where(ends < total, ends, -1), [total]).scan("cumsum", 0)


def runs(call: Call, line: Value) -> tuple[Value, Value, Value]:
    """The first element of each run of equal ones, each element's run, and the runs' lengths."""
    n = line.size
    starts = pad(line.narrow(0, 1, n - 1).ne(line.narrow(0, 0, n - 1)), 0, 1, 0, 1)
    run = starts.scan("cumsum", 0) - 1
    lengths = scatter(value(1), where(run < call.shape[0], run, -1), call.shape[:1])
    return take(line, counted(call, starts)), run, lengths


def wanted(call: Call, results: Sequence[Value]) -> list[Value | None]:
    return [x if call.results[i].size else None for i, x in enumerate(results)]


@rule("_unique2")
def unique(
    call: Call, x: Value, ordered: bool = True, inverse: bool = False, counts: bool = False
) -> list[Value | None]:
    if not x.size:
        return [x]
    line = x.reshape(-1)
    values, run, lengths = runs(call, line.scan("sort", 0))
    return wanted(call, [values, scatter(run, line.scan("argsort", 0), x.shape), lengths])


@rule("unique_consecutive")
def unique_consecutive(
    call: Call, x: Value, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> list[Value | None]:
    if dim is not None and x.rank > 1:
        raise Unknown("it compares whole slices")
    return wanted(call, runs(call, x.reshape(-1))) if x.size else [x]
