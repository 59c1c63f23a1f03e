"""Cuts calls that are too large to judge whole. plan.py has the method."""

from __future__ import annotations

import random
from typing import Any

from ...calls.values import Unrecordable
from ..ops import Op
from ..sampling import MOST
from . import layers as layers  # Registers its rules.
from .general import RULES, elementwise
from .lists import cut_list
from .plan import WHOLE, Given, Labels, Plan


def plans(
    op: Op,
    given: Given,
    results: list[Any],
    limit: int,
    rng: random.Random,
    first: bool,
    may_move: bool = True,
) -> list[Plan]:
    """Cuts that together cover a call's results. `results` is empty if it has yet to run."""
    # An `out` argument may still have to be resized, and is cut like the result that it becomes.
    inputs = {name: value for name, value in given.items() if name not in op.outs}
    known = results or [given[name] for name in op.outs]

    def plan(labels: Labels) -> Plan:
        for name, spec in zip(op.outs, labels.results):
            labels.args.setdefault(name, spec)
        return Plan(labels, inputs, known, limit)

    whole = plan(Labels({}, [WHOLE] * op.returns))
    if whole.work <= limit and not op.product:
        return [whole]
    complete = {**op.defaults, **inputs}
    listed = cut_list(op, complete, limit, rng, first)
    rule = elementwise if op.pointwise else RULES.get(op.base.rstrip("_"))
    ways = [listed] if listed else list(rule(op, complete)) if rule else []
    found: list[Plan] = []
    for labels in ways:
        if may_move or not labels.moves:
            best = plan(labels)
            too_large = best.work > (MOST if first else 4 * limit)
            found += map(plan, labels.smaller) if labels.smaller and too_large else [best]
    if not any(each.shrinks or each.labels.words for each in found) and whole.work <= limit:
        return [whole]
    kept = [each for each in found or [whole] if each.work <= MOST]
    if not kept:
        raise Unrecordable("too large to copy, and it cannot be cut")
    if len(kept) < len(found):
        kept[0].labels.omits = "some of its results"
    return kept
