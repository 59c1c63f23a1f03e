"""Finds a compiled graph's node in autograd's graph, and records what its backward pass gives.

AOTAutograd makes one node for a graph. Its outputs are the graph's own, the bases of those that are
views, and the new values of inputs that were written to. Each is paired with its counterpart in the
meaning, and eager autograd then gets the very gradients that the node gets.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ...calls.values import Unrecordable
from ...graph.capture import Capture, Claim, Copies
from ...graph.memory import View

Edge = tuple[Any, int]


def edges_of(arguments: Sequence[Any]) -> dict[Any, int]:
    """The position of each argument, by where its gradient goes. Take it before the call."""
    found: dict[Any, int] = {}
    for position, argument in enumerate(arguments):
        if torch.is_tensor(argument) and argument.requires_grad:
            key = (argument.grad_fn, argument.output_nr) if argument.grad_fn else id(argument)
            found.setdefault(key, position)
    return found


def _made_by(tensor: torch.Tensor, since: int) -> tuple[Edge, bool] | None:
    """The new compiled node's output that a tensor is, and whether it is only a view of that."""
    ways = [((tensor.grad_fn, tensor.output_nr), False)]
    if tensor._base is not None:
        ways.append(((tensor._base.grad_fn, tensor._base.output_nr), True))
    if tensor.grad_fn is not None and tensor.grad_fn.name().endswith("CopyBackwards"):
        ways.append((tensor.grad_fn.next_functions[1], False))
    for (node, number), viewed in ways:
        if type(node).__name__ == "CompiledFunctionBackward" and node._sequence_nr() >= since:
            return (node, number), viewed
    return None


def node_of(results: Sequence[Any], since: int) -> Any:
    """The compiled node behind `results` whose sequence number is `since` or later, or None."""
    made = (_made_by(r, since) for r in results if torch.is_tensor(r) and r.requires_grad)
    return next((found[0][0] for found in made if found), None)


class Backward:
    """A forward pass's meaning, waiting for its gradients. It must not hold the node."""

    def __init__(self, capture: Capture, copies: Copies, names: list[str]) -> None:
        self.capture, self.copies, self.names = capture, copies, names
        self.forward_values = capture.memory.values
        self.outputs: dict[int, torch.Tensor] = {}
        self.positions: list[int] = []
        self.wanted: dict[int, torch.Tensor | None] = {}

    def pair(self, node: Any, pairs: Sequence[tuple[Any, Any]], edges: dict[Any, int]) -> None:
        """`pairs` has each result of the compiled call beside the meaning's."""
        for got, want in pairs:
            made = _made_by(got, node._sequence_nr()) if torch.is_tensor(got) else None
            if made is None:
                continue
            (_, number), viewed = made
            if not viewed:
                self.outputs[number] = want
            elif want._base is not None and all(
                View.of(a) == View.of(b) for a, b in ((got, want), (got._base, want._base))
            ):
                self.outputs.setdefault(number, want._base)
        for edge in node.next_functions:
            if edge[0] is not None:
                key = id(edge[0].variable) if hasattr(edge[0], "variable") else edge
                if key not in edges:
                    raise Unrecordable("its gradients go to inputs that share memory")
                self.positions.append(edges[key])

    def expect(self, given: Sequence[torch.Tensor | None]) -> None:
        outputs, gradients = [], []
        for number, gradient in enumerate(given):
            if gradient is None:
                continue
            output = self.outputs.get(number)
            if output is None and gradient.any():
                raise Unrecordable("it gets a gradient for a tensor that its code does not return")
            if output is not None and output.requires_grad:
                outputs.append(output)
                gradients.append(gradient.detach().clone())
        self.wanted = self.capture.gradients(outputs, gradients, self.copies.leaves)

    def claims(self, node: Any, returned: Sequence[torch.Tensor | None]) -> list[Claim]:
        needed = [g for g, needs in zip(returned, node.needs_input_grad) if needs]
        if len(needed) != len(self.positions):
            raise Unrecordable("its gradients cannot be matched with its inputs")
        got = dict(zip(self.positions, needed))
        return [
            self.capture.claim(f"grad of {self.names[position]}", got.get(position), want)
            for position, want in self.wanted.items()
            if want is not None or got.get(position) is not None
        ]
