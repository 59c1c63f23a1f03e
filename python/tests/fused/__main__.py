"""Counts the right kernels and the mutants that each way of checking passes."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import lockstep
import torch

from . import KERNELS

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


def outcome(function: Callable[..., Any], inputs: tuple[Any, ...]) -> list[Any]:
    """The results, the inputs afterwards, and the gradients."""
    copies = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    result = function(*copies)
    if leaves := [x for x in copies if x.requires_grad]:
        dy = torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
        return [result, *copies, *torch.autograd.grad(result, leaves, dy.to(result.dtype))]
    return [result, *copies]


def close(kernel: Any, formula: Any, *inputs: Any) -> None:
    torch.testing.assert_close(outcome(kernel, inputs), outcome(formula, inputs))


def complaint(checker: Callable[..., None], *arguments: Any) -> str:
    try:
        checker(*arguments)
    except AssertionError as error:
        return str(error)
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(KERNELS), help="kernels")
    parser.add_argument("--types", nargs="+", default=list(TYPES), choices=list(TYPES))
    parser.add_argument("--seeds", type=int, default=3, help="for each right kernel")
    parser.add_argument("--no-mutants", action="store_true")
    options = parser.parse_args()
    counts: Counter[tuple[str, str, str]] = Counter()
    for name in options.names:
        kernel = KERNELS[name]
        trials = [("", seed) for seed in range(options.seeds)]
        trials += [(fault, 0) for fault in kernel.faults if not options.no_mutants]
        for short in options.types:
            for fault, seed in trials:
                given = (kernel.with_fault(fault), kernel.formula, *kernel.draw(TYPES[short], seed))
                kind, said = "mutant" if fault else "right", complaint(lockstep.check, *given)
                as_due = " is wrong: " in said if fault else not said
                counts[short, kind, "all"] += 1
                counts[short, kind, "check"] += as_due
                counts[short, kind, "close"] += bool(complaint(close, *given)) == bool(fault)
                if not as_due:
                    print(name, short, fault or f"seed {seed}", said or "passed", flush=True)
    print(f"\n{len(options.names)} kernels: right ones that pass, and mutants that fail")
    print(f"{'':14}{'check':>12}{'assert_close':>14}")
    for short, kind, _ in [key for key in sorted(counts) if key[2] == "all"]:
        ours, theirs = (
            f"{counts[short, kind, by]}/{counts[short, kind, 'all']}" for by in ("check", "close")
        )
        print(f"{short:6}{kind:8}{ours:>12}{theirs:>14}")

    def total(kind: str, by: str) -> int:
        return sum(counts[short, kind, by] for short in options.types)

    sound = total("right", "check") == total("right", "all")
    return 0 if sound and total("mutant", "check") >= 0.95 * total("mutant", "all") else 1


sys.exit(main())
