"""Runs a graph's meaning just before the compiled graph runs, and claims that they agree.

Code that draws random numbers is run once for each stream that a backend may use. The run that
counts is one that leaves the generators as the compiled graph does. If there is none the call is
unknown: results from different draws say nothing about each other.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._pytree import tree_leaves

from ...calls.values import Unrecordable
from ...graph.capture import Capture, Claim, Copies, same_bits
from .draws import Draws, Generators
from .meaning import Meaning

_PLAIN = (torch.Tensor, torch.Size, int, float, type(None))


class Rehearsal:
    def __init__(self, meaning: Meaning, arguments: list[Any], draws: Draws) -> None:
        self.names, self.capture, self.copies = meaning.names, Capture(), Copies(arguments)
        # The compiler's dispatcher makes every dropout a native_dropout, which Inductor seeds.
        dispatcher = enable_python_dispatcher if draws.stream.count else contextlib.nullcontext
        with self.capture.running(), dispatcher(), draws:
            self.results = tree_leaves(meaning.run(self.capture, self.copies.arguments))
        self.seeded, self.plain = draws.stream.seeded, draws.stream.plain
        self.generators = Generators()
        self.decoy = False

    def pairs(self, results: list[Any], arguments: list[Any]) -> list[tuple[Any, Any]]:
        return list(zip([*results, *arguments], [*self.results, *self.copies.arguments]))

    def claims(self, results: list[Any], arguments: list[Any]) -> list[Claim]:
        capture, claims = self.capture, []
        if len(results) != len(self.results):
            raise Unrecordable("its results cannot be matched with those of its code")
        for number, (got, want) in enumerate(zip(results, self.results)):
            name = f"result[{number}]"
            if torch.is_tensor(got) and torch.is_tensor(want) and got.dtype != want.dtype:
                claims.append(capture.denial(f"{name} is {want.dtype}, not {got.dtype}"))
            elif isinstance(want, (torch.Tensor, int, float)):
                claims.append(capture.claim(name, got, want))
        for name, got, want in zip(self.names, arguments, self.copies.arguments):
            if torch.is_tensor(got) and (capture.wrote(want) or not same_bits(got, want)):
                claims.append(capture.claim(f"{name} after the call", got, want))
        return claims

    def distance(self, results: list[Any]) -> float:
        """From these results to the eager ones. It picks between draws, and judges nothing."""
        total = 0.0
        for got, want in zip(results, self.results):
            if torch.is_tensor(got) and torch.is_tensor(want) and got.shape == want.shape:
                got, want = (t.detach().double().nan_to_num(0, 0, 0) for t in (got, want))
                total += float(((got - want).norm() / (got.norm() + want.norm())).nan_to_num(0))
        return total


def rehearse(meaning: Meaning, arguments: list[Any], may_seed: bool) -> list[Rehearsal]:
    """`may_seed` says that the backend may be Inductor, whatever it is called."""
    for argument in arguments:
        if not isinstance(argument, _PLAIN):
            raise Unrecordable(f"a graph that takes a {type(argument).__name__} cannot be recorded")
    start = Generators()

    def run(seeds: int, decoy: bool = False) -> Rehearsal:
        draws = Draws(seeds)
        try:
            for generator in start.generators if decoy else ():
                generator.manual_seed(generator.initial_seed() ^ 1)
            rehearsal = Rehearsal(meaning, arguments, draws)
        finally:
            if draws.drew or decoy:
                start.restore()
        rehearsal.decoy = decoy
        return rehearsal

    runs = [run(0)]
    if runs[0].plain and may_seed:
        seeded = run(runs[0].plain)
        if seeded.seeded:
            runs.append(seeded if seeded.seeded == runs[0].plain else run(seeded.seeded))
    if runs[0].plain > 1:
        runs.append(run(0, decoy=True))
    return runs


def matching(rehearsals: Sequence[Rehearsal], results: list[Any]) -> Rehearsal:
    """The rehearsal that drew what the compiled graph, which has just run, drew."""
    if not rehearsals[0].plain:
        return rehearsals[0]
    now = Generators()
    alike = [run for run in rehearsals if not run.decoy and run.generators.same(now)]
    best = min(alike, key=lambda run: run.distance(results), default=None)
    # Several draws leave the same state in any order, so the results must bear the order out.
    if best is None or (
        best.plain > 1 and 4 * best.distance(results) > rehearsals[-1].distance(results)
    ):
        raise Unrecordable("the compiled graph's random numbers cannot be repeated")
    return best
