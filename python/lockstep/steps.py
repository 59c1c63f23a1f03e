"""Tells agents when a step ends, and ends the process after LOCKSTEP_STEPS of them.

A step ends when an optimizer's `step` returns. One that runs inside another's, as under
ZeroRedundancyOptimizer, is part of the outer one. The process ends by SystemExit(0), so that the
script's own clean-up runs. Where that cannot end it, in another thread or in a script that caught
it, it ends at once.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

Listener = Callable[[torch.optim.Optimizer], object]


class Steps:
    """`count` steps have ended. `before` and `after` hear of each; `count` grows after both."""

    def __init__(self, before: Listener | None = None, after: Listener | None = None) -> None:
        self.count = 0
        self._limit = int(os.environ.get("LOCKSTEP_STEPS") or 0)
        self._folder = Path(os.environ["LOCKSTEP_FOLDER"])
        self._before, self._after = before, after
        self._exits: list[Callable[[], object]] = []
        # _disable_dynamo takes functions, not methods.
        if before:
            register_optimizer_step_pre_hook(torch._disable_dynamo(lambda *a: self._begin(*a)))
        register_optimizer_step_post_hook(torch._disable_dynamo(lambda *a: self._end(*a)))

    def at_exit(self, action: Callable[[], object]) -> None:
        """Calls `action` when this process or a fork of it ends, even by `os._exit`."""
        if not self._exits:
            leave = os._exit

            def _exit(status: int) -> NoReturn:
                try:
                    self._run_exits()
                finally:
                    leave(status)

            os._exit = _exit
            atexit.register(self._run_exits)
        self._exits.append(action)

    def _run_exits(self) -> None:
        while self._exits:
            self._exits.pop()()

    def _begin(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._before and not _nested():
            self._before(optimizer)

    def _end(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if _nested():
            return
        if self._after:
            self._after(optimizer)
        self.count += 1
        if 0 < self._limit <= self.count:
            self._stop()

    def _stop(self) -> NoReturn:
        (self._folder / f"{os.getpid()}.stopped").touch()
        if self.count == self._limit and threading.current_thread() is threading.main_thread():
            raise SystemExit(0)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        os._exit(0)


def _nested() -> bool:
    """Whether two of the wrappers that run optimizers' hooks are on the stack."""
    file = torch.optim.Optimizer.profile_hook_step.__code__.co_filename
    frame: FrameType | None = sys._getframe()
    wrappers = 0
    while frame:
        code = frame.f_code
        wrappers += code.co_filename == file and "post_hook" in code.co_varnames
        frame = frame.f_back
    return wrappers > 1
