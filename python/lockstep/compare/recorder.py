"""Follows a training loop from outside, and writes a file for each step.

Optimizers that step one after another, with no backward pass between them, share a step. A script
without an optimizer has one step, from its first backward pass to its exit. A process that resumes
another's work goes on counting where that one stopped.
"""

from __future__ import annotations

import functools
import itertools
import json
import math
import os
import sys
import threading
import weakref
import zlib
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.nn.utils import clip_grad
from torch.optim import Optimizer

from ..steps import Steps
from . import states, step_file
from .layers import Layers
from .names import Known, Names
from .plan import Plan
from .step import Step, describe, drop_residues
from .tensors import in_backward, rank_and_world, tensors_in, unobserved


def _parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def _leaves_of(losses: Any) -> list[torch.Tensor]:
    """In the order of the forward pass, roughly."""
    nodes = [loss.grad_fn for loss in tensors_in(losses) if loss.grad_fn]
    seen = set(nodes)
    for node in nodes:
        fresh = dict.fromkeys(n for n, _ in node.next_functions if n and n not in seen)
        seen.update(fresh)
        nodes += fresh
    return [node.variable for node in reversed(nodes) if hasattr(node, "variable")]


def _precede(owner: Any, name: str, listener: Callable[..., object]) -> None:
    """Has `listener` called before each call of a function, with its arguments."""
    function = getattr(owner, name)
    hidden = torch._disable_dynamo(lambda *args, **kwargs: listener(*args, **kwargs))

    @functools.wraps(function)
    def preceded(*args: Any, **kwargs: Any) -> Any:
        hidden(*args, **kwargs)
        return function(*args, **kwargs)

    setattr(owner, name, preceded)


class Recorder:
    def __init__(self, plan: Plan, layers: Layers | None, types: set[str]) -> None:
        self.plan, self.layers, self.types = plan, layers, types
        self.process = 0  # That has recorded, which its forks have not.
        self.rank, self.world, self.number = 0, 1, 0
        self.optimizers: list[weakref.ref[Optimizer]] = []  # Made since the last naming.
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.step: Step | None = None
        self.stepped: set[int] = set()  # The parameters that this step has updated.
        self.facts: dict[str, Any] = {}  # Of this step.
        self.coming: dict[str, Any] = {"passes": 0}  # Of the next, so far.
        self.loss_scale = 1.0
        self.active = self.stopping = self.without_optimizer = False

    def start(self) -> None:
        Steps(self._before, self._after).at_exit(self._exit)
        _precede(Optimizer, "__init__", self._note_optimizer)
        _precede(torch.autograd, "backward", self._backward)
        _precede(torch.amp.GradScaler, "scale", self._note_scale)
        _precede(torch.amp.GradScaler, "_maybe_opt_step", self._maybe_skip)
        if self.layers:
            _precede(clip_grad, "_clip_grads_with_norm_", self._note_clip)

    def _note_optimizer(self, optimizer: Optimizer, *_: Any, **__: Any) -> None:
        self.optimizers.append(weakref.ref(optimizer))

    def _note_scale(self, scaler: Any, *_: Any, **__: Any) -> None:
        self.loss_scale = scaler.get_scale()

    def _note_clip(self, _: Any, limit: float, norm: Any, *__: Any) -> None:
        """A clip that binds hides a wrong scale from all that follows."""
        whole = norm.full_tensor() if hasattr(norm, "full_tensor") else norm
        if 0 < float(limit) < math.inf:
            self.coming.setdefault("clips", []).append(float(whole) / float(limit))
            self.coming["clipped_norm"] = float(whole)

    def _backward(self, tensors: Any, *_: Any, **__: Any) -> None:
        if in_backward():
            return
        if self.number >= self.plan.steps and not (self.active or self.without_optimizer):
            self._stop()
        if not self.step and not self.optimizers:
            self.without_optimizer = True
            self._name(_leaves_of(tensors))
            self._open()
        loss = next(tensors_in(tensors), None)
        loss = getattr(loss, "_local_tensor", loss)
        if loss is not None and loss.numel() == 1:
            self.coming["loss"] = self.coming.get("loss", 0.0) + loss.item() / self.loss_scale
        with unobserved():
            self.coming.setdefault("random", zlib.crc32(bytes(torch.get_rng_state().tolist())))
        self.coming["passes"] += 1

    def _name(self, trained: list[torch.Tensor]) -> None:
        self.process = os.getpid()
        self.rank, self.world = rank_and_world()
        while step_file.path_of(self.plan.folder, self.number + 1, self.rank).exists():
            self.number += 1
        names = Names(list({id(tensor): tensor for tensor in trained}.values()))
        if self.plan.leads:
            (self.plan.folder / f"{self.rank}.names").write_text(json.dumps(names.known()))
        else:
            files = sorted(self.plan.leader.glob("*.names"))
            rows = itertools.chain.from_iterable(json.loads(file.read_text()) for file in files)
            leader = {name: Known(name, tuple(shape), trains) for name, shape, trains in rows}
            names.adopt(list(leader.values()))
            self.shapes = {known.name: known.shape for known in leader.values()}
        self.step, self.stepped = Step(names, self.shapes), set()

    def _open(self) -> None:
        assert self.step
        if self.number >= self.plan.steps:
            self._stop()
        self.number += 1
        self.step, self.stepped, self.facts = Step(self.step.names, self.shapes), set(), {}
        self.step.add("weight", self.step.parameters())
        self.step.add("weight", self.step.copies() if self.layers else ())

    def _counts_when_skipped(self) -> bool:
        """A step that only a narrow type's overflow skips keeps its number, to stay in line."""
        if self.plan.run not in ("own", "eager"):
            return False
        path = step_file.path_of(self.plan.wide, self.number + 1, rank_and_world()[0])
        return path.exists() and self.coming["passes"] >= step_file.read_about(path)["passes"]

    def _maybe_skip(self, _: Any, optimizer: Any, state: Any, *__: Any, **___: Any) -> None:
        if any(found.item() for found in state["found_inf_per_device"].values()):
            self._before(optimizer, skipped=True)
            self._after(optimizer)

    def _before(self, optimizer: Optimizer, skipped: bool = False) -> None:
        skipped = skipped or bool(getattr(optimizer, "found_inf", False))
        self.active = not skipped or self._counts_when_skipped()
        if not self.active:
            return
        own = _parameters_of(optimizer)
        among = {id(tensor) for tensor in own}
        if self.without_optimizer:  # It was made after the first backward pass.
            self.without_optimizer, self.step, self.number = False, None, self.number - 1
        if not self.step or not among <= self.step.names.trained:
            made = [other for other in (ref() for ref in self.optimizers) if other]
            self._name([*itertools.chain.from_iterable(map(_parameters_of, made)), *own])
            self.optimizers.clear()
        if not self.stepped or self.coming["passes"] or among & self.stepped:
            self._open()
        self.coming["seen"] = self.coming["passes"]
        if not type(optimizer).__module__.startswith("torch.optim."):
            self.facts["custom_optimizer"] = True
        self.facts["skipped"] = skipped or self.facts.get("skipped", False)
        self._add_gradients(among, getattr(optimizer, "grad_scale", None))

    def _add_gradients(self, among: set[int], scale: torch.Tensor | None = None) -> None:
        assert self.step
        if self.layers:
            drop_residues(self.step.gradients(among))
        self.step.add("grad", self.step.gradients(among), 1 if scale is None else 1 / float(scale))

    def _after(self, optimizer: Optimizer) -> None:
        if not self.active:
            return
        assert self.step
        self.active = False
        among = {id(tensor) for tensor in _parameters_of(optimizer)}
        if self.coming.pop("seen") != self.coming["passes"]:  # A closure made the gradients.
            self._add_gradients(among)
        self._close(among)
        if self.number >= self.plan.steps and self.stepped >= self.step.names.trained:
            self._stop()

    def _close(self, among: set[int]) -> None:
        assert self.step
        step, first = self.step, not self.stepped
        self.stepped |= among
        step.add("after", step.parameters(None if first else among))
        if first:
            step.add("buffer", step.buffers())
            self.facts |= self.coming | (
                self.layers.take(step.names.modules) if self.layers else {}
            )
        self.coming = {"passes": 0}
        size = sum(4 * x.numel() for x in step.names.parameters.values() if x.requires_grad)
        passes_on = self.number < self.plan.steps and not self.without_optimizer
        stored = self.plan.leads and passes_on and self.number * size <= self.plan.disk
        if stored or (passes_on and self.plan.run != "wide"):
            for name, piece in itertools.chain(step.parameters(among), step.buffers()):
                move = states.store if stored else states.follow
                move(self.plan.leader, self.number, name, piece)
        self._write(self.number, step, {**self.facts, "stored": stored})

    def _write(self, number: int, step: Step, facts: dict[str, Any]) -> None:
        about = {**facts, **describe(step.names), "world": self.world, "tensors": step.tensors}
        path = step_file.path_of(self.plan.folder, number, self.rank)
        step_file.write(path, {**about, "types": sorted(self.types)}, step.summaries)

    def _stop(self) -> NoReturn:
        (self.plan.folder / "stopped").touch()
        caught, self.stopping = self.stopping, True
        if not caught and threading.current_thread() is threading.main_thread():
            raise SystemExit(0)
        sys.stdout.flush()
        os._exit(0)

    def _exit(self) -> None:
        if not self.step or self.stopping or self.process != os.getpid():
            return
        if self.without_optimizer:
            self.facts["without_optimizer"] = True
            self._add_gradients(self.step.names.trained)
            self._close(self.step.names.trained)
        elif self.layers:
            end = Step(self.step.names, self.shapes)
            end.add("weight", itertools.chain(end.parameters(), end.copies()))
            end.add("buffer", end.buffers())
            self._write(0, end, {})
