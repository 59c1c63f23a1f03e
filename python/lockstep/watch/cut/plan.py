"""Cuts a large call to a small one of the same op, whose result is a part of the large one's.

A rule labels the axes of a call's tensors, as an einsum does, but only those along which the op
works independently. Keeping the same places of every axis that has a label then gives a valid call,
and its results are the same places of the real results. Axes that are summed over have no label, so
a long sum stays as long as it was. The largest label is halved until the work fits.

Labels are aligned to a tensor's last axes, and an axis of size 1 is broadcast and stays.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .picks import At, Picks, Take, pick

# Up to this much work, two places of each label are kept: one element's size says too little.
TWO_PLACES = 1 << 17
Given = dict[str, Any]
Counts = dict[Hashable, int]


class Block(NamedTuple):
    """An axis that has `width` neighbouring places for each place of `label`."""

    label: Hashable
    width: int


class Leading(NamedTuple):
    """Labels for a tensor's first axes, where its rank is not known."""

    axes: tuple[Any, ...]


class Members(NamedTuple):
    """Some items of a list, each with its own spec."""

    specs: dict[int, Any]


class Gather(NamedTuple):
    """A cut that depends on the call's data: `function(tensor, arguments)`."""

    function: Callable[[torch.Tensor, Given], torch.Tensor]


# A value's spec is one of the three above, DROPPED, or a tuple with an entry for each axis: a
# label, a Block, fixed Picks, or None.
WHOLE: tuple[()] = ()
DROPPED = "dropped"


@dataclass
class Labels:
    """One way to cut a call. Arguments that it does not name stay whole."""

    args: dict[str, Any]
    results: list[Any]  # One for each of the schema's returns.
    values: Callable[[Counts], Given] | None = None  # Arguments that must be rewritten.
    extra: tuple[float, tuple[Hashable, ...]] = (0, ())  # More work: a factor times these labels.
    leading: tuple[Hashable, ...] = ()  # Labels of which only the first places make a valid call.
    sizes: Counts = field(default_factory=dict)  # Needed only where the tensors disagree.
    after: dict[str, Any] = field(default_factory=dict)  # Where it differs from `args`.
    words: str = ""
    moves: bool = False  # Whether it does more than keep places of each tensor.
    product: list[int] | None = None  # A matrix product's m, n and k.
    smaller: tuple[Labels, ...] = ()  # For when this cut cannot be made small enough.
    omits: str = ""  # Results that no cut of the call covers.


def leaves(value: Any, spec: Any) -> Iterator[tuple[torch.Tensor, Any]]:
    if spec is DROPPED:
        return
    if isinstance(value, torch.Tensor):
        yield value, spec
    elif isinstance(value, (list, tuple)):
        specs = spec.specs if isinstance(spec, Members) else dict.fromkeys(range(len(value)), spec)
        for place, inner in specs.items():
            yield from leaves(value[place], inner)


def _aligned(spec: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    if isinstance(spec, Leading):
        return (spec.axes + (None,) * rank)[:rank]
    return ((None,) * rank + spec)[len(spec) :]


def _parts(axis: Any) -> tuple[Hashable, int]:
    return (axis.label, axis.width) if isinstance(axis, Block) else (axis, 1)


class Plan:
    """How many places of each label to keep, so that the work is at most `limit` if it can be."""

    def __init__(self, labels: Labels, given: Given, results: list[Any], limit: int) -> None:
        self.labels = labels
        tensors = [
            leaf for name in given for leaf in leaves(given[name], labels.args.get(name, WHOLE))
        ]
        tensors += [leaf for pair in zip(results, labels.results) for leaf in leaves(*pair)]
        self.sizes: Counts = {}
        terms: dict[tuple[Hashable, ...], float] = {labels.extra[1]: labels.extra[0]}
        for tensor, spec in tensors:
            if not isinstance(spec, Gather):
                factor, names = self._term(tensor.shape, spec)
                terms[names] = terms.get(names, 0) + factor
        self.sizes.update(labels.sizes)
        self.counts = counts = dict(self.sizes)

        def work() -> float:
            return sum(
                f * math.prod([counts.get(n, 1) for n in names]) for names, f in terms.items()
            )

        while (total := work()) > limit and counts:
            largest = max(counts.values())
            if largest <= 1 or (largest == 2 and total <= max(2 * limit, TWO_PLACES)):
                break
            for label in [label for label, count in counts.items() if count == largest]:
                counts[label] = 1 << ((largest - 1).bit_length() - 1)
                if len(counts) <= 8:  # A list's many labels go down together.
                    break
        self.work = int(total)
        self.shrinks = counts != self.sizes
        self.values = labels.values(counts) if labels.values else {}

    def _term(self, shape: torch.Size, spec: tuple[Any, ...]) -> tuple[int, tuple[Hashable, ...]]:
        factor, names = 1, []
        for size, axis in zip(shape, _aligned(spec, len(shape))):
            if isinstance(axis, Picks):
                factor *= axis.total()
            elif axis is None or size <= 1:
                factor *= size
            else:
                label, width = _parts(axis)
                self.sizes[label] = max(self.sizes.get(label, 1), size // width)
                factor *= width
                names.append(label)
        return factor, tuple(names)


class Cut:
    """A plan with its places drawn. `wanted` names a place of some labels that must be kept.

    `walked` says how far earlier cuts have gone along each label, and is advanced.
    """

    def __init__(
        self,
        plan: Plan,
        rng: random.Random,
        ends: bool,
        wanted: Counts,
        walked: Counts | None = None,
    ) -> None:
        self.plan, self.labels = plan, plan.labels
        walks = {} if walked is None else {label: walked.get(label, 0) for label in plan.counts}
        if walked is not None:
            walked.update({label: walks[label] + plan.counts[label] // 2 for label in walks})
        self._picks = {
            label: Picks((0,), count)
            if label in plan.labels.leading
            else pick(plan.sizes[label], count, rng, ends, wanted.get(label), walks.get(label))
            for label, count in plan.counts.items()
            if count < plan.sizes[label]
        }
        self._takes: dict[Hashable, Take | None] = {}
        kept = [(plan.counts[label], plan.sizes[label], label) for label in self._picks]
        named = [f"{a} of {b} {label}" for a, b, label in kept if isinstance(label, str)]
        others = " x ".join(f"{a} of {b}" for a, b, label in kept[:6] if not isinstance(label, str))
        self.words = ", ".join(filter(None, [plan.labels.words, *named, others]))

    def at(self, spec: tuple[Any, ...], shape: torch.Size) -> At:
        at = []
        for size, axis in zip(shape, _aligned(spec, len(shape))):
            label, width = _parts(axis)
            picks = (
                axis if isinstance(axis, Picks) else self._picks.get(label) if size > 1 else None
            )
            if picks and width > 1:
                picks = Picks(tuple(start * width for start in picks.starts), picks.run * width)
            at.append(picks)
        return tuple(at)

    def take(self, spec: tuple[Any, ...], tensor: torch.Tensor) -> Take | None:
        """None if all of the tensor is kept."""
        if not spec:
            return None
        key = (spec, tensor.shape, tensor.device)
        if key not in self._takes:
            at = self.at(spec, tensor.shape)
            self._takes[key] = Take(at, tensor.shape, tensor.device) if any(at) else None
        return self._takes[key]


def labels_at(spec: Any, element: list[int]) -> Counts:
    """The labels' places for an element of a tensor."""
    places: Counts = {}
    for place, axis in zip(element, _aligned(spec, len(element))):
        label, width = _parts(axis)
        places[label] = place // width
    return places
