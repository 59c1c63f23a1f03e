"""Finds the user's own line for a call.

That is the innermost frame outside installed packages. A backward op has no such frame above the
autograd engine, so it takes the line that made its node. Each thread numbers its nodes in sequence;
whenever an op finds that number advanced, the new numbers are noted with the present line.
"""

from __future__ import annotations

import os
import re
import signal
import sys
import sysconfig
import threading
from types import CodeType, FrameType, TracebackType
from typing import Optional

import torch

USER, LIBRARY, TORCH, HIDDEN = range(4)
NODES_KEPT = 1 << 17
_GENERATED = re.compile(r"/[a-z2-7]{2}/c[a-z2-7]{51}\.py$")  # By Inductor, in its cache.
Line = Optional[tuple[str, int]]
Place = tuple[Line, Line]  # The user's line, and a library's below it.

_next_node = torch._C._autograd._get_sequence_nr
_current_node = torch._C._current_autograd_node
_current_task = torch._C._current_graph_task_id


class _Nodes:
    """One thread's nodes: number -> (place, the backward pass that made it or -1)."""

    def __init__(self) -> None:
        self.next = 0
        self.recent: dict[int, tuple[Place, int]] = {}
        self.older: dict[int, tuple[Place, int]] = {}

    def get(self, number: int) -> tuple[Place, int] | None:
        return self.recent.get(number) or self.older.get(number)


class Sources:
    def __init__(self) -> None:
        self._kinds: dict[str, int] = {}
        self._shown: dict[str, str] = {}
        self._threads: dict[int, _Nodes] = {}
        self._forward = _Nodes()  # Of the thread that last ran a forward pass.
        self._home = os.path.abspath(os.curdir) + os.sep
        self._ours = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
        self._torch = os.path.dirname(torch.__file__) + os.sep
        self._installed = tuple(sysconfig.get_path(n) + os.sep for n in ("stdlib", "scripts"))
        self._engine = torch.autograd.graph._engine_run_backward.__code__

    def note_nodes(self) -> None:
        """Called for every op."""
        nodes = self._threads.get(threading.get_ident())
        if nodes is None:
            nodes = self._threads[threading.get_ident()] = _Nodes()
        first, nodes.next = nodes.next, _next_node()
        if first == nodes.next:
            return
        if len(nodes.recent) > NODES_KEPT:
            nodes.older, nodes.recent = nodes.recent, {}
        made = (self._place(), _current_task())
        for number in range(max(first, nodes.next - 16), nodes.next):
            nodes.recent[number] = made
        if made[1] < 0:
            self._forward = nodes

    def forget_thread(self) -> None:
        self._threads.pop(threading.get_ident(), None)

    def here(self) -> str:
        """Such as "train.py:12", or "train.py:12 (in transformers/activations.py:60)"."""
        user, library = self._place()
        if user and library and self._kinds[library[0]] == LIBRARY:
            return f"{self.show(user)} (in {self.show(library)})"
        line = user or library
        return self.show(line) if line else "no line of Python"

    def raised_by_user(self, error: BaseException) -> bool:
        """Whether an error that was caught in the recorder came from a signal's handler."""
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        codes = [getattr(getattr(h, "func", h), "__code__", None) for h in handlers]
        entry: TracebackType | None = error.__traceback__
        while entry:
            code = entry.tb_frame.f_code
            if code in codes or self._kind(code.co_filename) in (USER, LIBRARY):
                return True
            entry = entry.tb_next
        return False

    def hide_frames(self, error: BaseException) -> None:
        """Takes the recorder out of the traceback of an op that raised."""
        entry = error.__traceback__
        while entry and entry.tb_frame.f_code.co_filename.startswith(self._ours):
            entry = entry.tb_next
        error.__traceback__ = entry

    def is_users(self, filename: str) -> bool:
        return self._kind(filename) == USER

    def _place(self) -> Place:
        frame: FrameType | None = sys._getframe(1)
        kinds = self._kinds
        library = inner = None
        in_engine = True
        while frame:
            code: CodeType = frame.f_code
            kind = kinds.get(code.co_filename)
            if kind is None:
                kind = self._kind(code.co_filename)
            if kind == USER:
                return (code.co_filename, frame.f_lineno), library
            if kind == LIBRARY:
                library = library or (code.co_filename, frame.f_lineno)
            elif kind == TORCH:
                if code is self._engine and in_engine:
                    if made := self._maker():
                        return made
                    in_engine = False
                inner = inner or frame
            frame = frame.f_back
        inside = (inner.f_code.co_filename, inner.f_lineno) if inner else None
        return (in_engine and self._maker()) or (None, library or inside)

    def _maker(self) -> Place | None:
        """Where the running node was made. A GPU's nodes run in a thread of the engine's."""
        node = _current_node()
        if node is None:
            return None
        number = node._sequence_nr()
        nodes = self._threads.get(threading.get_ident())
        made = nodes.get(number) if nodes else None
        if made is None or made[1] == _current_task():  # No pass runs the nodes that it makes.
            made = self._forward.get(number)
        return made[0] if made else None

    def _kind(self, name: str) -> int:
        if name in self._kinds:
            return self._kinds[name]
        if name.startswith("<"):
            kind = USER if name == "<stdin>" or name.startswith("<ipython") else HIDDEN
            kind = USER if name == "<string>" and sys.argv[:1] == ["-c"] else kind
        elif name.startswith(self._ours):
            kind = HIDDEN
        elif name.startswith(self._torch):
            kind = TORCH
        elif _package_path(name):
            kind = LIBRARY
        elif name.startswith(self._installed):
            kind = HIDDEN
        else:
            kind = HIDDEN if _GENERATED.search(name) else USER
        self._kinds[name] = kind
        return kind

    def show(self, line: tuple[str, int]) -> str:
        name = line[0]
        if name not in self._shown:
            self._shown[name] = _package_path(name) or name.removeprefix(self._home)
        return f"{self._shown[name]}:{line[1]}"


def _package_path(name: str) -> str:
    """A file's path inside the folder of installed packages, if it is in one."""
    return name.partition("/site-packages/")[2] or name.partition("/dist-packages/")[2]
