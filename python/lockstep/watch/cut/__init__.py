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

# A signature's first call may take this much, where less would leave a result out.
THOROUGH = 1 << 25


def plans(
    op: Op,
    given: Given,
    results: list[Any],
    limit: int,
    rng: random.Random,
    first: bool,
    by_data: bool = True,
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
    found = []
    ways = [labels for labels in ways if by_data or not labels.moves]
    for labels in ways:
        best = plan(labels)
        if labels.smaller and best.work > (THOROUGH if first else 4 * limit):
            best = plan(labels.smaller)
        found.append(best)
    if all(not each.shrinks for each in found) and whole.work <= limit:
        return [whole]
    found = [each for each in found or [whole] if each.work <= MOST]
    if not found:
        raise Unrecordable("too large to copy, and it cannot be cut")
    return found
