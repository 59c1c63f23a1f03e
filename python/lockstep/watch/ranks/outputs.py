"""Reads a collective's outputs after it has ended, and before anything changes them.

Waiting for it at once could deadlock a script that overlaps its collectives. So they are read at
the first of these, each of which a sound script reaches only when the collective has ended:

- its own `Work.wait` returns, or `wait_tensor` for a functional collective;
- an op touches an output, and the work's future is complete;
- under gloo, that future completes: our callback was added before any of the script's.

NCCL's future is complete from the start, and its callbacks run on other streams than the script's,
where a read would race with the script's next write.
"""

from __future__ import annotations

import contextlib
import functools
import os
import random
import threading
from dataclasses import dataclass
from typing import Any

import torch

from ...calls import Blob
from ...calls.values import Unrecordable, check_storable, lacks_memory, to_blob
from ..cut.picks import Picks, Take, pick
from ..ops import tensors_in
from ..recorder import Recorder
from .exchanges import Piece
from .job import Turn

MOST_PENDING = 1024
LEAST_PIECE = 16
ELEMENTS_PER_WORK = 8  # A sum over ranks is cheap to judge.


class Reading:
    """The drawn places of one piece. The draw depends on nothing but the turn and the length."""

    def __init__(self, piece: Piece, turn: Turn, ranks: int) -> None:
        check_storable(piece.tensor)
        count = 1 << max(turn.limit * ELEMENTS_PER_WORK // ranks, LEAST_PIECE).bit_length() - 1
        picks = Picks((0,), piece.length)
        if piece.length > count:
            picks = pick(piece.length, count, random.Random(turn.name), True)
        self._at = (Picks(tuple(piece.start + start for start in picks.starts), picks.run),)
        self.partial = piece.length > count
        self.tensor, self.span = piece.tensor, _span(piece.tensor)

    def read(self) -> Blob:
        if self.tensor.numel() and lacks_memory(self.tensor):
            raise Unrecordable("its output was freed before it could be read")
        with torch._C.DisableTorchFunction():
            flat = self.tensor.detach().reshape(-1)
            return to_blob(Take(self._at, flat.shape, flat.device)(flat))


def _span(tensor: torch.Tensor) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


@dataclass(eq=False)
class Pending:
    share: dict[str, Any]  # The record that the outputs go with.
    readings: list[Reading]
    functional: bool
    work: Any = None
    future: Any = None

    def overlaps(self, spans: list[range]) -> bool:
        mine = (reading.span for reading in self.readings)
        return any(a.start < b.stop and b.start < a.stop for a in mine for b in spans)


class Outputs:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._hooked = False
        self._begin()
        os.register_at_fork(after_in_child=self._begin)
        recorder.before_pause = self._before_pause

    def _begin(self) -> None:
        self.pending: dict[Pending, None] = {}
        self._lock = threading.RLock()

    def follow(self, pending: Pending) -> None:
        self._hook_waits()
        with self._lock:
            if len(self.pending) >= MOST_PENDING:
                self._abandon(next(iter(self.pending)))
            self.pending[pending] = None
        if pending.functional:
            return
        if pending.work is None:  # NCCL has run it on the current stream.
            self._read(pending)
            return
        with contextlib.suppress(RuntimeError):  # Some kinds of work have no future.
            pending.future = pending.work.get_future()
        if pending.future is None:
            return
        if pending.readings[0].tensor.is_cpu or not pending.future.done():
            pending.future.add_done_callback(lambda _: self._read(pending))

    def before_op(self, arguments: Any) -> None:
        if ended := self._complete():
            plain = [t for t in tensors_in(arguments) if t.layout == torch.strided]
            spans = [_span(tensor) for tensor in plain if tensor.numel() and not tensor.is_nested]
            for pending in ended:
                if pending.overlaps(spans):
                    self._read(pending)

    def after_wait_tensor(self, tensor: torch.Tensor) -> None:
        for pending in list(self.pending):
            if pending.functional and pending.overlaps([_span(tensor)]):
                self._read(pending)

    def _complete(self) -> list[Pending]:
        return [p for p in list(self.pending) if p.future is not None and p.future.done()]

    def _before_pause(self) -> None:
        """A thread that waits for a future may wake before its callbacks have run."""
        for pending in self._complete():
            if pending.readings[0].tensor.is_cpu:
                self._read(pending)

    def _hook_waits(self) -> None:
        if self._hooked:
            return
        self._hooked = True
        self._recorder.steps.at_exit(self._end)
        wait = torch.distributed.Work.wait

        @functools.wraps(wait)
        def wait_then_read(work: Any, *args: Any, **kwargs: Any) -> Any:
            answer = wait(work, *args, **kwargs)
            for pending in list(self.pending):
                if pending.work is work:
                    self._read(pending)
            return answer

        torch.distributed.Work.wait = wait_then_read

    def _read(self, pending: Pending) -> None:
        recorder = self._recorder
        with self._lock:
            if pending not in self.pending:
                return
            token = recorder.leave(quietly=True)
            try:
                if recorder.capturing():
                    raise Unrecordable("it ended during a CUDA graph's capture")
                if pending.future is not None and pending.future.done():
                    pending.future.wait()  # Orders the current stream; raises if the work failed.
                blobs = {str(n): reading.read() for n, reading in enumerate(pending.readings)}
                recorder.write(pending.share, blobs, describe=False)
                self._forget(pending)
            except Exception as error:
                self._abandon(pending, recorder.explain(error))
            finally:
                recorder.rejoin(token)

    def _forget(self, pending: Pending) -> None:
        self.pending.pop(pending, None)
        pending.work = None  # It holds the future, whose callback holds `pending`.

    def _abandon(self, pending: Pending, why: str = "its end was not seen") -> None:
        self._forget(pending)
        self._recorder.unknown(pending.share["op"], pending.share["types"], why)

    def _end(self) -> None:
        self._before_pause()
        with self._lock:
            for pending in list(self.pending):
                self._abandon(pending)
