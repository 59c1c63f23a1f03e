"""One process's record: its cases' counts, its sampled calls, and what it could not see.

Nothing here may change what the script does. So a failure to record a call makes that call unknown,
and a folder that is gone ends the recording.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from .. import calls
from ..calls.values import Unrecordable
from ..journal import CASES, Full, Journal
from ..steps import Steps
from . import about
from .sampling import Sampler
from .source import Sources


class Recorder:
    def __init__(self) -> None:
        self.folder = Path(os.environ["LOCKSTEP_FOLDER"])
        self.sources = Sources()
        self.sampler = Sampler()
        self.steps = Steps(after=self._end_step)
        self.mode: Any = None
        self.captures = 0  # CUDA graphs that are being captured, in any thread.
        self.before_pause: Callable[[], object] = lambda: None
        self._begin()
        os.register_at_fork(after_in_child=self._begin)
        partial = self.folder / f"{os.getpid()}.python"
        partial.write_bytes(os.fsencode(sys.executable))
        partial.replace(self.folder / "python")

    def _begin(self) -> None:
        """Each process has a journal of its own, from its first call on."""
        self._journal: Journal | None = None
        self.counts: Any = None
        self._cases: dict[tuple[str, str], int] = {}
        self._said: set[Hashable] = set()
        self._about: dict[str, Any] = {}
        self._device = "cpu"
        self._rank: int | None = None
        self._lock = threading.RLock()
        self.sampler.fork()

    def _open(self) -> None:
        with self._lock:
            if self.counts is not None:
                return
            try:
                self._journal = Journal(self.folder)
                self.counts = self._journal.counts
            except OSError:
                self.counts = [0] * (1 + 2 * CASES)
            self.counts[0] = self.steps.count
            self._describe()

    def _end_step(self, _: object) -> None:
        self._open()
        self.counts[0] = self.steps.count + 1

    def _say(self, record: dict[str, Any]) -> None:
        self._open()
        if self._journal:
            try:
                self._journal.append(record)
            except OSError as error:
                if self.sources.raised_by_user(error):
                    raise

    def _describe(self) -> None:
        """Tells the journal when the math modes or the rank have changed."""
        now = {"device": self._device, "torch": str(torch.__version__), **about.math_modes()}
        world = getattr(torch.distributed, "group", None)
        rank = world.WORLD.rank() if world and world.WORLD else self._rank
        if rank is None and os.environ.get("RANK", "").isdecimal():
            rank = int(os.environ["RANK"])
        if (now, rank) != (self._about, self._rank):
            self._about, self._rank = now, rank
            self._say({"about": {**now, "python": sys.executable}, "rank": rank})

    def note_device(self, device: torch.device) -> None:
        if self._device == "cpu" and device.type != "cpu":
            self._device = about.device_name(device)

    def case(self, op: str, types: str) -> int:
        """The place in `counts` of a case's `seen`. Its `unknown` follows."""
        with self._lock:
            if (op, types) not in self._cases and len(self._cases) >= CASES - 1:
                op, types = "other ops", ""
            if (op, types) not in self._cases:
                case = 1 + 2 * len(self._cases)
                self._say({"case": case, "op": op, "types": types, "source": self.source()})
                self._cases[op, types] = case
            return self._cases[op, types]

    def count(self, op: str, types: str) -> None:
        case = self.case(op, types)
        self.counts[case] += 1

    def wants(self, op: str, types: str, key: Hashable, work: float) -> bool:
        """Counts a call as seen, and says whether to record it."""
        self.count(op, types)
        signature = self.sampler.find((op, key))
        signature.count += 1
        if signature.count < signature.due:
            return False
        self.sampler.charge(signature, int(work))
        return True

    def unknown(self, op: str, types: str, why: str) -> None:
        """Notes that a call which was counted as seen could not be recorded."""
        case = self.case(op, types)
        self.counts[case + 1] += 1
        if case not in self._said:
            self._said.add(case)
            self._say({"unknown": case, "why": why, "source": self.source()})

    def explain(self, error: Exception) -> str:
        """Why a call could not be recorded. An error of the script's own is raised again."""
        if self.sources.raised_by_user(error):
            raise error
        if isinstance(error, (Unrecordable, Full)):
            return str(error)
        first_line = str(error).partition("\n")[0]
        return f"recording it failed: {type(error).__name__}: {first_line}"

    def write(
        self, record: dict[str, Any], blobs: Mapping[str, calls.Blob], describe: bool = True
    ) -> None:
        self._open()
        if describe:
            self._describe()
        if self._journal:
            self._journal.append(record, blobs)

    def submit(self, call: calls.Call, writer: calls.Writer) -> None:
        call.setdefault("source", self.source())
        call["step"] = self.step()
        try:
            self.write({"call": call}, writer.blobs)
        except (OSError, Full) as error:
            self.unknown(call["op"], calls.types_of(call, writer), self.explain(error))

    def caveat(self, sentence: str) -> None:
        if sentence not in self._said:
            self._said.add(sentence)
            self._say({"caveat": sentence})

    def step(self) -> int:
        """The one that is under way, from 1."""
        return self.steps.count + 1

    def source(self) -> str:
        return self.sources.here()

    def capturing(self) -> bool:
        """In a CUDA graph's capture, kernels do not run, and a copy to the host would end it."""
        if self.captures:
            return True
        return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())

    def is_users(self, filename: str) -> bool:
        return self.sources.is_users(filename)

    def place(self, filename: str, line: int) -> str:
        return self.sources.show((filename, line))

    def watching(self) -> bool:
        return any(mode is self.mode for mode in _modes())

    def leave(self, quietly: bool = False) -> list[Any] | None:
        """Takes the mode off this thread's stack, from under any of the script's own."""
        if not quietly:
            self.before_pause()
        if not self.watching():
            return None
        stack = _modes()
        above = stack[stack.index(self.mode) + 1 :]
        _replace_modes(1 + len(above), above)
        return above

    def rejoin(self, above: list[Any] | None) -> None:
        """Undoes `leave`, given what that returned."""
        if above is not None and not self.watching():
            _replace_modes(len(above), [self.mode, *above])

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        token = self.leave()
        try:
            yield
        finally:
            self.rejoin(token)

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Puts the mode back on the stack while it handles an op, to see the ops inside that."""
        _replace_modes(0, [self.mode])
        try:
            yield
        finally:
            _replace_modes(1, [])


def _modes() -> list[Any]:
    depth = torch._C._len_torch_dispatch_stack()
    return [torch._C._get_dispatch_stack_at(place) for place in range(depth)]


def _replace_modes(count: int, modes: list[Any]) -> None:
    for _ in range(count):
        torch._C._pop_torch_dispatch_stack(None)
    for mode in modes:
        torch._C._push_on_torch_dispatch_stack(mode)
