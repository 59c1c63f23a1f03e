"""The agent of `lockstep compare`. It records one run of a command; harness/compare judges."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch

from ..imports import after_import
from . import dropout, widen
from .layers import Layers
from .noise import Noise
from .plan import Plan
from .recorder import Recorder


def start() -> None:
    plan = Plan.read(os.environ)
    layers = Layers() if plan.run == "wide" else None
    if plan.dropout_off:
        dropout.turn_off()
    if plan.run == "own":
        after_import("torch._inductor.config", _draw_as_eager_does)
    else:
        after_import("torch._dynamo", lambda: torch.compiler.set_stance("force_eager"))
    mode = None
    if plan.run in ("wide", "noisy"):
        mode = widen.start(layers, Noise(plan.seed, plan.unit) if plan.run == "noisy" else None)
    Recorder(plan, layers, mode.types if mode else set()).start()


def _draw_as_eager_does() -> None:
    """Inductor has a random stream of its own, which no other run could repeat."""
    config: Any = sys.modules["torch._inductor.config"]
    config.fallback_random = True
