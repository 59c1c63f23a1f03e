"""Cuts calls on lists of tensors to a few of them, and those to slices."""

from __future__ import annotations

import itertools
import math
import random
from typing import Any

import torch

from ..ops import Op
from ..sampling import HEAVY, MOST
from .general import axes
from .picks import Picks
from .plan import DROPPED, WHOLE, Given, Labels, Members

LEAST_SLICE = 512
MOST_MEMBERS, MOST_PIECES = 32, 4
_REDUCTIONS = ("_foreach_norm", "_foreach_max", "_foreach_powsum")
_OPTIMIZERS = ("_fused_adam", "_fused_sgd", "_fused_adagrad", "_amp_foreach")


def cut_list(op: Op, given: Given, limit: int, rng: random.Random, first: bool) -> Labels | None:
    if op.base.startswith(_REDUCTIONS):
        sizes = [tensor.numel() for tensor in given["self"]]
        kept = Members(dict.fromkeys(_whole_members(sizes, limit, rng, first), WHOLE))
        return Labels({"self": kept}, [kept], words=_words(kept, sizes))
    if op.base.startswith(("_foreach_", *_OPTIMIZERS)) and op.base != "_foreach_mm":
        return _elementwise(op, given, limit, rng)
    if op.base == "split_with_sizes_copy":
        return _split(given, limit, rng)
    if op.base == "cat":
        return _cat(given, limit, rng)
    if op.base == "_chunk_cat" and given["dim"] == 0:
        return _chunks(given, limit, rng)
    return None


def _words(kept: Members, items: list[Any]) -> str:
    if len(kept.specs) == len(items):
        return ""
    return f"tensors {', '.join(map(str, kept.specs))} of {len(items)}"


def _whole_members(sizes: list[int], limit: int, rng: random.Random, largest: bool) -> list[int]:
    """Those that fit, or else the smallest. Long sums go wrong first, so once the largest too."""
    places = rng.sample(range(len(sizes)), len(sizes))
    kept: list[int] = []
    for place in places:
        if sizes[place] <= limit and len(kept) < MOST_MEMBERS:
            kept.append(place)
            limit -= sizes[place]
    copyable = [place for place in places if sizes[place] <= MOST - 2 * HEAVY]
    if largest and copyable:
        kept.append(max(copyable, key=sizes.__getitem__))
    return sorted(set(kept)) or [min(places, key=sizes.__getitem__)]


def _elementwise(op: Op, given: Given, limit: int, rng: random.Random) -> Labels | None:
    lists = {name: value for name, value in given.items() if isinstance(value, list) and value}
    if not lists or isinstance(given.get("scalars"), torch.Tensor):
        return None
    length = max(map(len, lists.values()))
    # Tensors that differ in type or layout may take other paths, so one of each comes first.
    kinds: dict[Any, list[int]] = {}
    ranks = {}
    for place in rng.sample(range(length), length):
        tensors = [v[place] for v in lists.values() if isinstance(v[place], torch.Tensor)]
        ranks[place] = max(tensor.dim() for tensor in tensors)
        kind = tuple((t.dtype, t.dim(), t.is_contiguous()) for t in tensors)
        kinds.setdefault(kind, []).append(place)
    order = [p for turn in itertools.zip_longest(*kinds.values()) for p in turn if p is not None]
    count = max(1, min(MOST_MEMBERS, limit // (LEAST_SLICE * len(lists))))
    kept = Members({p: tuple((p, axis) for axis in range(ranks[p])) for p in sorted(order[:count])})
    labels = Labels(dict.fromkeys(lists, kept), [kept] * op.returns, words=_words(kept, order))
    if "found_inf" in op.written:  # It speaks of elements that were left out.
        labels.after["found_inf"] = DROPPED
    return labels


def _pieces(
    sizes: list[int], rank: int, dim: int, limit: int, rng: random.Random
) -> tuple[Members, tuple[Any, ...], int, str]:
    """A run from either end of a few pieces; the same places of their whole; its length; words."""
    places = [place for place, size in enumerate(sizes) if size]
    places = sorted(rng.sample(places, min(len(places), MOST_PIECES)))
    run = min(max(1, limit // (4 * MOST_PIECES)), *(sizes[place] for place in places))
    starts = {place: rng.choice((0, sizes[place] - run)) for place in places}
    offsets = [0, *itertools.accumulate(sizes)]

    def spec(picks: Picks) -> tuple[Any, ...]:
        return tuple(picks if axis is None else axis for axis in axes(rank, dim))

    kept = Members({place: spec(Picks((start,), run)) for place, start in starts.items()})
    whole = spec(Picks(tuple(offsets[place] + start for place, start in starts.items()), run))
    return kept, whole, run, f"{run} places of {len(places)} of {len(sizes)} pieces"


def _split(given: Given, limit: int, rng: random.Random) -> Labels:
    sizes, rank = given["split_sizes"], given["self"].dim()
    kept, whole, run, words = _pieces(sizes, rank, given["dim"], limit, rng)
    values = {"split_sizes": [run] * len(kept.specs)}
    return Labels({"self": whole, "out": kept}, [kept], lambda _: values, words=words, moves=True)


def _cat(given: Given, limit: int, rng: random.Random) -> Labels | None:
    """For when the joined axis is itself too long."""
    tensors, dim = given["tensors"], given["dim"]
    if len({(tensor.dtype, tensor.dim()) for tensor in tensors}) > 1:
        return None
    sizes = [tensor.shape[dim] for tensor in tensors]
    if sum(sizes) <= max(limit, LEAST_SLICE):
        return None
    kept, whole, _, words = _pieces(sizes, tensors[0].dim(), dim, limit, rng)
    return Labels({"tensors": kept}, [whole], words=words, moves=True)


def _chunks(given: Given, limit: int, rng: random.Random) -> Labels:
    tensors, chunks = given["tensors"], given["num_chunks"]
    widths = [-(-tensor.shape[0] // chunks) * math.prod(tensor.shape[1:]) for tensor in tensors]
    place = rng.choice(_whole_members([tensor.numel() for tensor in tensors], limit, rng, False))
    kept = Members({place: WHOLE})
    result = (None, Picks((sum(widths[:place]),), widths[place]))
    return Labels({"tensors": kept}, [result], words=_words(kept, tensors), moves=True)
