"""Undoes what a dispatch mode changes in PyTorch, so that a watched script keeps its bits.

While a mode handles an op, every dispatch key above its own is switched off. The ops inside that
op would then miss autocast, and read a lazily conjugated tensor as it lies in memory. So those keys
are switched on again.

Some of autograd's formulas take another path whenever a mode is on. Their nodes run without the
mode, and are unknown: the path that the mode would see is not the one that the script takes.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import DispatchKey

from .. import calls
from .ops import Op
from .recorder import Recorder

_LAZY = (DispatchKey.Conjugate, DispatchKey.Negative, DispatchKey.ZeroTensor)
_AUTOCAST = (DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA)
_WHY = "its backward pass would take another path if it were watched"


@contextlib.contextmanager
def switched_on(keys: tuple[Any, ...] = _LAZY) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for key in keys:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        yield


class Observer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._thread = threading.local()
        self.results: dict[int, tuple[Op, torch.Tensor]] = {}  # By thread.

    @contextlib.contextmanager
    def inside(self, op: Op) -> Iterator[None]:
        """For running an op that calls others. Autocast is off inside an op that it has cast."""
        outer = getattr(self._thread, "autocast", None)
        if outer is None:
            with torch._C._RestorePythonTLSSnapshot():  # The keys as the script left them.
                off = torch._C._dispatch_tls_local_exclude_set()
            keys = [key for key in _AUTOCAST if not off.has(key)]
        else:
            keys = outer
        casts = torch._C._dispatch_has_kernel_for_dispatch_key
        self._thread.autocast = keys = [key for key in keys if not casts(op.func.name(), key)]
        try:
            with switched_on((*_LAZY, *keys)):
                yield
        finally:
            self._thread.autocast = outer

    def note(self, op: Op, args: tuple[Any, ...], result: torch.Tensor) -> None:
        """The result of an op that `detours` has no node yet. It will at the thread's next op."""
        tensor = args[2] if op.base.startswith("masked_fill") else args[0]
        if torch.is_grad_enabled() and getattr(tensor, "requires_grad", False):
            self.results[threading.get_ident()] = (op, result)

    def hook_node(self) -> None:
        op, result = self.results.pop(threading.get_ident(), (None, None))
        if op is None or result is None or result.grad_fn is None:
            return
        recorder, name = self._recorder, f"{op.name} (backward)"
        types, token = calls.type_names([result.dtype]), None

        def leave(_: Any) -> None:
            nonlocal token
            recorder.count(name, types)
            recorder.unknown(name, types, _WHY)
            token = recorder.leave()

        result.grad_fn.register_prehook(leave)
        result.grad_fn.register_hook(lambda *_: recorder.rejoin(token))
