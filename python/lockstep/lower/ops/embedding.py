"""Embeddings, and bags of them."""

from __future__ import annotations

from typing import Any

from ..arrays import INF, full, iota, maximum, scatter, slab_positions, slabs, take, where
from ..rules import Call, Partly, rule
from ..values import Maybe, Value
from .reductions import norm

SUM, MEAN, MAX = range(3)


def into_rows(x: Value, index: Value, count: int, join: str = "sum") -> Value:
    """Joins the rows of x into those that `index` names. A negative index drops its row."""
    shape = (count, x.shape[-1])
    return scatter(x, slab_positions(shape, 0, index.reshape(-1)), shape, join)


def uses(index: Value, count: int) -> Value:
    return scatter(full(index.shape, 1), index, [count]).unsqueeze(-1)


@rule("embedding")
def embedding(weight: Value, index: Value, *_: Any) -> Value:
    return slabs(weight, 0, index)


@rule("embedding_dense_backward")
def embedding_backward(
    g: Value, index: Value, count: int, padding: int, by_frequency: bool
) -> Value:
    g, index = g.reshape(index.size, g.shape[-1]), index.reshape(-1)
    if by_frequency:
        g = g / take(uses(index, count), index).unsqueeze(-1)
    return into_rows(g, where(index.eq(padding), -1, index), count)


@rule("embedding_renorm")
def embedding_renorm(weight: Value, index: Value, limit: float, p: float) -> Value:
    size, count = norm(weight, p, 1, True), weight.shape[0]
    scaled = weight * (limit / (size + 1e-7))
    return where((uses(index % count, count) > 0) & (size > limit), scaled, weight)


def bag_of(index: Value, offsets: Value, bags: int, padding: int) -> Value:
    """Each index's bag, or -1 for padding."""
    starts = offsets.narrow(0, 0, bags)
    bag = scatter(full([bags], 1), where(starts < index.size, starts, -1), [index.size])
    return where(index.eq(padding), -1, bag.scan("cumsum", 0) - 1)


@rule("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    call: Call,
    weight: Value,
    index: Value,
    offsets: Value,
    by_frequency: bool = False,
    mode: int = SUM,
    sparse: bool = False,
    weights: Maybe = None,
    ends_with_length: bool = False,
    padding: int = -1,
) -> list[Value | Partly | None]:
    """Its other results serve the backward op, and have a meaning only where that reads them."""
    bags = offsets.size - ends_with_length
    bag, rows = bag_of(index, offsets, bags, padding), slabs(weight, 0, index)
    if ends_with_length:
        bag = where(iota(index.size) < offsets.select(0, -1), bag, -1)
    sizes = uses(bag, bags)
    rows = rows if weights is None else rows * weights.unsqueeze(-1)
    y = into_rows(rows, bag, bags, "max" if mode == MAX else "sum")
    y = y if mode == SUM else where(sizes > 0, y if mode == MAX else y / sizes, 0)
    owners = Partly(bag, bag >= 0) if call.results[1].size == index.size > 0 else None
    counts = sizes if mode == MEAN and call.results[2].size == bags else None
    if mode != MAX or call.results[3].shape != y.shape:
        return [y, owners, counts, None]
    stored = call.stored(3)
    if stored is None:
        hit = rows.eq(slabs(y, 0, bag))
        return [y, owners, counts, into_rows(where(hit, index.unsqueeze(-1), -1), bag, bags, "max")]
    named = index.unsqueeze(-1).eq(slabs(stored, 0, bag))
    at_indices = where(sizes > 0, into_rows(where(named, rows, -INF), bag, bags, "max"), 0)
    call.claim("the values at the indices", at_indices, y, weight.dtype)
    return [y, owners, counts, stored]


@rule("_embedding_bag_dense_backward")
def embedding_bag_dense_backward(
    g: Value,
    index: Value,
    bag: Value,
    sizes: Value,
    largest: Value,
    count: int,
    by_frequency: bool,
    mode: int,
    weights: Maybe,
    padding: int = -1,
) -> Value:
    if mode == MAX:
        filled = sizes.narrow(0, 0, g.shape[0]).unsqueeze(-1) > 0
        place = where(filled & largest.ne(padding), largest * g.shape[1] + iota(g.shape[1]), -1)
        return scatter(g, place, (count, g.shape[1]))
    rows = slabs(g, 0, bag)
    if mode == MEAN:
        rows = rows / maximum(take(sizes, bag), 1).unsqueeze(-1)
    rows = rows if weights is None else rows * weights.unsqueeze(-1)
    return embedding_backward(rows, index, count, padding, by_frequency)


@rule("_embedding_bag_backward")
def embedding_bag_backward(
    g: Value, index: Value, offsets: Value, bag: Value, sizes: Value, largest: Value, *rest: Any
) -> Value:
    count, by_frequency, mode, _, *weights_and_padding = rest
    bag = bag_of(index, offsets, g.shape[0], -1)
    settings = (count, by_frequency, mode, *weights_and_padding)
    return embedding_bag_dense_backward(g, index, bag, sizes, largest, *settings)


@rule("_embedding_bag_per_sample_weights_backward")
def sample_weights_backward(
    g: Value, weight: Value, index: Value, offsets: Value, bag: Value, mode: int, padding: int = -1
) -> Value:
    return (slabs(g, 0, bag_of(index, offsets, g.shape[0], padding)) * slabs(weight, 0, index)).sum(
        1
    )
