"""Notices work that passes by the dispatcher, so that the report can say so."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from ..imports import after_import
from .recorder import Recorder

REPLAYS = "The command replayed CUDA graphs, whose kernels cannot be seen."
FUNCTION = (
    "{} is an autograd.Function: its ATen calls were judged, but not its other work, nor whether "
    "its backward is the derivative of its forward; lockstep.check can judge it."
)
TRITON = (
    "The command launched Triton kernels of its own, which cannot be seen; "
    "lockstep.check can judge them."
)


def install(recorder: Recorder) -> None:
    def begin() -> None:
        recorder.captures += 1

    def end() -> None:
        recorder.captures = max(0, recorder.captures - 1)

    def launch() -> None:
        if recorder.watching():  # Or else it is part of a compiled graph, which is judged.
            recorder.caveat(TRITON)

    def replay() -> None:
        if recorder.watching():
            recorder.caveat(REPLAYS)

    backward = torch.autograd.function.BackwardCFunction.apply

    @functools.wraps(backward)
    def own_backward(node: Any, *args: Any, **kwargs: Any) -> Any:
        kind = node._forward_cls
        if kind.__module__.partition(".")[0] not in ("torch", __name__.partition(".")[0]):
            recorder.caveat(FUNCTION.format(f"{kind.__module__}.{kind.__qualname__}"))
        return backward(node, *args, **kwargs)

    torch.autograd.function.BackwardCFunction.apply = own_backward
    graph = torch.cuda.CUDAGraph
    _follow(graph, "capture_begin", begin)
    _follow(graph, "capture_end", end, even_if_it_fails=True)
    _follow(graph, "replay", replay)
    jit = "triton.runtime.jit"
    after_import(jit, lambda: _follow(sys.modules[jit].JITFunction, "run", launch))


def _follow(
    owner: type, name: str, action: Callable[[], None], even_if_it_fails: bool = False
) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def followed(*args: Any, **kwargs: Any) -> Any:
        done = even_if_it_fails
        try:
            result = method(*args, **kwargs)
            done = True
            return result
        finally:
            if done:
                action()

    setattr(owner, name, followed)
