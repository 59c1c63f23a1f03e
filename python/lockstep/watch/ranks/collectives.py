"""Records what a rank gives to a collective and what it gets, at places that all draw alike."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ... import calls
from ...calls.values import Unrecordable
from ..cut.plan import Given
from ..ops import Op, tensors_in
from ..recorder import Recorder
from .exchanges import Exchange, describe
from .job import Job, Turn
from .outputs import Outputs, Pending, Reading

_MOVE_NOTHING = ("barrier", "monitored_barrier_", "check_for_nan", "_wrap_tensor_autograd")


class _Begun(NamedTuple):
    exchange: Exchange
    turn: Turn
    members: int
    batched: bool  # Then it does not start until its batch does.


class Collectives:
    def __init__(self, recorder: Recorder, job: Job) -> None:
        self._recorder, self._job = recorder, job
        self.outputs = Outputs(recorder)
        self._any_source: set[Any] = set()

    def call(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.base == "wait_tensor":
            result = op.run(*args, **kwargs)
            self.outputs.after_wait_tensor(args[0])
            return result
        tensors = list(tensors_in(args))
        if op.base in _MOVE_NOTHING or not tensors or tensors[0].is_meta:
            return op.run(*args, **kwargs)
        recorder, given = self._recorder, {**op.defaults, **op.bind(args, kwargs)}
        types = calls.type_names(tensor.dtype for tensor in tensors)
        begun, why, gets = None, "", True
        try:
            begun = self._give(op, given)
        except Exception as error:
            why = recorder.explain(error)

        result = op.run(*args, **kwargs)

        try:
            gets = not begun or self._get(op, types, given, result, begun)
        except Exception as error:
            why = recorder.explain(error)
        if gets:  # Or else, as with `send`, its peers' calls speak for it.
            recorder.count(op.name, types)
        if why:
            recorder.unknown(op.name, types, why)
        return result

    def _give(self, op: Op, given: Given) -> _Begun:
        c10d = torch.distributed.distributed_c10d
        if "process_group" in given:
            group = torch.distributed.ProcessGroup.unbox(given["process_group"])
        else:
            group = given["group_name"]
            group = c10d._resolve_process_group(group) if isinstance(group, str) else group
        me, size = group.rank(), group.size()
        identity = (group.group_name, *torch.distributed.get_process_group_ranks(group))
        if op.base == "recv_any_source_":
            self._any_source.add((identity, given["tag"]))
        if op.base.startswith("recv") and (identity, given["tag"]) in self._any_source:
            raise Unrecordable("its sender cannot be known, after a receive from any rank")
        exchange = describe(op.base, given, me, size)
        if exchange.pair:
            turn, size = self._job.turn((identity, "send", exchange.pair)), 2
        else:
            turn = self._job.turn((identity, op.name, exchange.kind), _sequence_number(group))
        if turn.limit:
            if self._recorder.capturing():
                raise Unrecordable("it was captured into a CUDA graph")
            blobs = {name: Reading(p, turn, size).read() for name, p in exchange.gives.items()}
            self._recorder.write({"gives": turn.name, "member": me, "members": size}, blobs)
        return _Begun(exchange, turn, size, group in c10d._world.pg_coalesce_state)

    def _get(self, op: Op, types: str, given: Given, result: Any, begun: _Begun) -> bool:
        """Arranges for the outputs to be read. False if this rank gets none."""
        recorder, (exchange, turn, members, batched) = self._recorder, begun
        claims = [claim for claim in exchange.outputs(result) if claim.piece.length]
        if not turn.limit:
            return bool(claims)
        share: dict[str, Any] = {"gets": turn.name, "members": members}
        share["claims"] = [(claim.name, claim.given, claim.ranks) for claim in claims]
        if not claims:
            recorder.write(share, {})
            return False
        share.update(op=op.name, types=types, reduction=exchange.reduction)
        share.update(source=recorder.source(), step=recorder.step())
        readings = [Reading(claim.piece, turn, members) for claim in claims]
        if any(reading.partial for reading in readings):
            share["cut"] = "some elements of each rank's"
        pending = Pending(share, readings, functional=op.space != "c10d")
        if not pending.functional:
            boxed = result[-1] if isinstance(result, tuple) else result
            pending.work = None if boxed is None else torch.distributed.Work.unbox(boxed)
            if pending.work is None and (batched or given.get("async_op", True)):
                raise Unrecordable("it was batched with others, so its end cannot be seen")
        self.outputs.follow(pending)
        return True


def _sequence_number(group: Any) -> int | None:
    """The backend's own count of the group's collectives, with those that were not watched."""
    try:
        return int(group._get_sequence_number_for_group())
    except RuntimeError:
        return None
