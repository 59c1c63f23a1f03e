"""Records what a rank gives to a collective and what it gets, at places that all ranks draw alike.

What it gets must be read after the collective ends, and before anything changes it. Waiting for it
here could deadlock a script that overlaps its collectives, so it is read at the first of these:

- the work's future completes, by a callback that was added before any of the script's;
- an op finds that future complete, for a waiting thread may wake before the callback has run;
- the script's own `Work.wait` returns, or `wait_tensor` for a functional collective.

On a GPU the future completes at once, and its callback runs on a stream that waits for the
collective. So the read is only queued there, and its values are taken when an event says so.
"""

from __future__ import annotations

import contextlib
import functools
import os
import random
import threading
from typing import Any

import torch

from ... import calls
from ...calls.values import Unrecordable, check_storable, lacks_memory, to_blob
from ..cut.picks import Picks, Take, pick
from ..cut.plan import Given
from ..ops import Op, tensors_in
from ..recorder import Recorder
from .exchanges import Claim, Exchange, Piece, describe
from .job import Job, Turn

MOST_PENDING = 1024
LEAST_PIECE = 16
_MOVE_NOTHING = ("barrier", "monitored_barrier_", "check_for_nan", "_wrap_tensor_autograd")


class _Reading:
    """The drawn places of one piece. The draw depends on nothing but the turn and the length."""

    def __init__(self, piece: Piece, turn: Turn, size: int) -> None:
        check_storable(piece.tensor)
        count = 1 << max(turn.limit // (2 * size), LEAST_PIECE).bit_length() - 1
        picks = Picks((0,), piece.length)
        if piece.length > count:
            picks = pick(piece.length, count, random.Random(turn.name), True)
        at = (Picks(tuple(piece.start + start for start in picks.starts), picks.run),)
        self.tensor = piece.tensor
        self._take = Take(at, (piece.tensor.numel(),), piece.tensor.device)

    def read(self, non_blocking: bool = False) -> torch.Tensor:
        if self.tensor.numel() and lacks_memory(self.tensor):
            raise Unrecordable("its output was freed before it could be read")
        values = self._take(self.tensor.detach().reshape(-1))
        return values.to("cpu", non_blocking=non_blocking, copy=True)


class _Pending:
    """A collective whose outputs have yet to reach the journal."""

    def __init__(
        self, share: dict[str, Any], claims: list[Claim], readings: list[_Reading]
    ) -> None:
        self.share, self.claims, self.readings = share, claims, readings
        self.work = self.future = self.event = None
        self.values: list[torch.Tensor] | None = None
        self.functional = False


class Collectives:
    def __init__(self, recorder: Recorder, job: Job) -> None:
        self._recorder, self._job = recorder, job
        self._hooked = False
        self._any_source: set[Any] = set()
        self._begin()
        os.register_at_fork(after_in_child=self._begin)
        recorder.before_pause = self.poll

    def _begin(self) -> None:
        self.pending: dict[_Pending, None] = {}
        self._lock = threading.RLock()

    def call(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.base == "wait_tensor":
            result = op.run(*args, **kwargs)
            address = args[0].data_ptr()
            for pending in list(self.pending):
                if pending.functional and any(
                    r.tensor.data_ptr() == address for r in pending.readings
                ):
                    self._settle(pending)
            return result
        tensors = list(tensors_in(args))
        if op.base in _MOVE_NOTHING or not tensors or tensors[0].is_meta:
            return op.run(*args, **kwargs)
        recorder, given = self._recorder, {**op.defaults, **op.bind(args, kwargs)}
        types = calls.type_names(tensor.dtype for tensor in tensors)
        begun, why = None, ""
        try:
            begun = self._give(op, given)
        except Exception as error:
            why = recorder.explain(error)

        result = op.run(*args, **kwargs)

        try:
            if begun and not self._await(op, types, given, result, *begun):
                return result  # Only its peers get anything, and their calls are judged.
        except Exception as error:
            why = recorder.explain(error)
        if not begun or why:
            recorder.count(op.name, types)
        if why:
            recorder.unknown(op.name, types, why)
        return result

    def _give(self, op: Op, given: Given) -> tuple[Exchange, Turn, int, int]:
        c10d = torch.distributed.distributed_c10d
        if "process_group" in given:
            group = torch.distributed.ProcessGroup.unbox(given["process_group"])
        else:
            group = given["group_name"]
            group = c10d._resolve_process_group(group) if isinstance(group, str) else group
        me, size = group.rank(), group.size()
        members = (group.group_name, *torch.distributed.get_process_group_ranks(group))
        if op.base == "recv_any_source_":
            self._any_source.add((members, given["tag"]))
        if op.base.startswith("recv") and (members, given["tag"]) in self._any_source:
            raise Unrecordable("its sender cannot be known, after a receive from any rank")
        exchange = describe(op.base, given, me, size)
        if exchange.pair:
            turn, size = self._job.turn((members, "send", exchange.pair)), 2
        else:
            turn = self._job.turn((members, op.name, exchange.kind), _sequence_number(group))
        if turn.limit:
            if self._recorder.capturing():
                raise Unrecordable("it was captured into a CUDA graph")
            blobs = {
                name: to_blob(_Reading(piece, turn, size).read())
                for name, piece in exchange.gives.items()
            }
            self._recorder.write({"gives": turn.name, "member": me, "members": size}, blobs)
        return exchange, turn, me, size

    def _await(
        self,
        op: Op,
        types: str,
        given: Given,
        result: Any,
        exchange: Exchange,
        turn: Turn,
        me: int,
        size: int,
    ) -> bool:
        """Arranges for the outputs to be read. False if this rank gets none."""
        recorder = self._recorder
        claims = [claim for claim in exchange.outputs(result) if claim.piece.length]
        if not claims:
            if turn.limit:
                recorder.write({"gets": turn.name, "members": size, "claims": []}, {})
            return False
        if turn.limit:
            share = {
                "gets": turn.name,
                "members": size,
                "member": me,
                "reduction": exchange.reduction,
            }
            share.update(
                op=op.name, types=types, source=recorder.source(), step=recorder.step()
            )
            pending = _Pending(share, claims, [_Reading(c.piece, turn, size) for c in claims])
            pending.functional = op.space != "c10d"
            if not pending.functional:
                pending.work = _work_of(result)
                if pending.work is None and given.get("async_op", True):
                    raise Unrecordable("it was batched with others, so its end cannot be seen")
            self._follow(pending)
        recorder.count(op.name, types)
        return True

    def _follow(self, pending: _Pending) -> None:
        self._hook_waits()
        with self._lock:
            if len(self.pending) >= MOST_PENDING:
                self._abandon(next(iter(self.pending)))
            self.pending[pending] = None
        if pending.functional:
            return
        if pending.work is None:  # NCCL has run it on the current stream.
            self._settle(pending)
            return
        with contextlib.suppress(RuntimeError):  # Some kinds of work have no future.
            pending.future = pending.work.get_future()
        if pending.future is not None:
            pending.future.add_done_callback(lambda _: self._settle(pending))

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
                    self._settle(pending)
            return answer

        torch.distributed.Work.wait = wait_then_read

    def poll(self) -> None:
        for pending in list(self.pending):
            future = pending.future
            if pending.event is not None or (future is not None and future.done()):
                self._settle(pending)

    def _settle(self, pending: _Pending) -> None:
        """Reads the outputs, which are now valid, unless that has been done; and writes them."""
        recorder = self._recorder
        with self._lock:
            if pending not in self.pending:
                return
            token = recorder.leave(quietly=True)
            try:
                if recorder.capturing():
                    if pending.values is None:
                        raise Unrecordable("it ended during a CUDA graph's capture")
                    return
                if pending.values is None:
                    self._read(pending)
                if pending.event is None or pending.event.query():
                    self._write(pending)
                    del self.pending[pending]
            except Exception as error:
                self._abandon(pending, recorder.explain(error))
            finally:
                recorder.rejoin(token)

    def _read(self, pending: _Pending) -> None:
        if pending.future is not None and pending.future.done():
            pending.future.value()  # Raises if the collective failed.
        device = pending.readings[0].tensor.device
        with torch._C.DisableTorchFunction():
            pending.values = [reading.read(device.type == "cuda") for reading in pending.readings]
        if device.type == "cuda":
            pending.event = torch.cuda.current_stream(device).record_event()
        pending.readings, pending.work, pending.future = [], None, None
        pending.claims = [claim._replace(piece=None) for claim in pending.claims]

    def _write(self, pending: _Pending) -> None:
        blobs = {str(number): to_blob(value) for number, value in enumerate(pending.values or ())}
        claims = [(claim.name, claim.given, claim.ranks) for claim in pending.claims]
        self._recorder.write({**pending.share, "claims": claims}, blobs, describe=False)

    def _abandon(self, pending: _Pending, why: str = "the script never waited for it") -> None:
        self.pending.pop(pending, None)
        self._recorder.unknown(pending.share["op"], pending.share["types"], why)

    def _end(self) -> None:
        self.poll()
        with self._lock:
            for pending in list(self.pending):
                self._abandon(pending)


def _work_of(result: Any) -> Any:
    boxed = result[-1] if isinstance(result, tuple) else result
    return None if boxed is None else torch.distributed.Work.unbox(boxed)


def _sequence_number(group: Any) -> int | None:
    """The backend's own count of the group's collectives, with those that were not watched."""
    try:
        return int(group._get_sequence_number_for_group())
    except RuntimeError:
        return None
