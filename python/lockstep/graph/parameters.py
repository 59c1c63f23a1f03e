"""Pairs the parameters and buffers that two functions use without being given them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch

from ..calls.values import Unrecordable


def leaves_behind(results: list[torch.Tensor], given: Collection[torch.Tensor]) -> list[Any]:
    """The tensors that get a gradient from `results`, but for those that were `given`."""
    pending, seen, found = [result.grad_fn for result in results], {None}, []
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            found += [node.variable] if hasattr(node, "variable") else []
            pending += [edge[0] for edge in node.next_functions]
    return [leaf for leaf in found if not any(leaf is tensor for tensor in given)]


def module_of(function: Any) -> torch.nn.Module:
    module = getattr(function, "__self__", function)
    return module if isinstance(module, torch.nn.Module) else torch.nn.Module()


def _equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(a.shape == b.shape and torch.equal(a.detach().to(b), b.detach()))


def matched_buffers(kernel: Any, formula: Any) -> dict[str, torch.Tensor]:
    """The formula's buffers of which the kernel has an equal copy of its own, by the same name."""
    theirs = dict(module_of(kernel).named_buffers())
    return {
        name: ours
        for name, ours in module_of(formula).named_buffers()
        if name in theirs and theirs[name] is not ours and _equal(ours, theirs[name])
    }


def pair_parameters(
    kernel: Any, formula: Any, theirs: list[Any], ours: list[Any]
) -> list[tuple[str, Any, Any]]:
    """A name for each of the formula's, the kernel's counterpart, and itself.

    That is the same tensor; or an equal one in the same place of a module; or the only equal one.
    """
    named, others = (
        dict(module_of(formula).named_parameters()),
        list(module_of(kernel).parameters()),
    )
    names = {id(parameter): name for name, parameter in named.items()}
    placed = dict(zip(names, others)) if len(others) == len(named) else {}
    pairs = []
    for leaf in ours:
        name = names.get(id(leaf), f"the parameter of shape {[*leaf.shape]}")
        if any(other is leaf for other in theirs):
            alike = [leaf]
        elif id(leaf) in placed and _equal(leaf, placed[id(leaf)]):
            alike = [placed[id(leaf)]]
        else:
            alike = [other for other in theirs if _equal(leaf, other)]
        if len(alike) != 1 or not alike[0].requires_grad:
            raise Unrecordable(
                f"{name} requires a gradient, and has no clear counterpart in the kernel; "
                "pass it as an input, or detach it"
            )
        pairs.append((name, alike[0], leaf))
    return pairs
