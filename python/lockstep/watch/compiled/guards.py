"""Keeps PyTorch 2.8 and 2.9 from compiling a function again at every call.

Their guards compare a tensor's dispatch keys together with the thread's, to which any mode adds
its own. The guards are built with all modes off, and checked with the recorder's on. So they are
built here under a mode that does nothing, if the frame was called under the recorder's.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch._dynamo import convert_frame, guards
from torch.utils._python_dispatch import TorchDispatchMode

if TYPE_CHECKING:
    from ..recorder import Recorder


class _Idle(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def mend_guards(recorder: Recorder) -> None:
    if hasattr(torch._C._dynamo.guards, "set_is_in_mode_without_ignore_compile_internals"):
        return
    without_modes, build = (
        convert_frame._disable_current_modes,
        guards.CheckFunctionManager.__init__,
    )
    watched: list[bool] = []  # For each frame that is being compiled, under Dynamo's lock.

    @contextlib.contextmanager
    def compiling() -> Iterator[None]:
        watched.append(recorder.watching())
        try:
            with without_modes():
                yield
        finally:
            watched.pop()

    @functools.wraps(build)
    def build_as_checked(*args: Any, **kwargs: Any) -> None:
        with _Idle() if watched and watched[-1] else contextlib.nullcontext():
            build(*args, **kwargs)

    convert_frame._disable_current_modes = compiling
    guards.CheckFunctionManager.__init__ = build_as_checked
