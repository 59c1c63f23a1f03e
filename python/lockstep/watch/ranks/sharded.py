"""Records a rank's shards of a DTensor call, whose local ops may be right under a wrong rule.

The call is cut as if its tensors were whole, with places that all ranks draw alike. Each rank
stores those of the places that it holds, and where in the cut tensor they go.
"""

from __future__ import annotations

import random
import threading
from collections.abc import Sequence
from typing import Any

import torch

from ... import calls
from ...calls.values import Unrecordable, check_storable, lacks_memory, to_blob
from ..copies import Copy, as_list
from ..cut import plans
from ..cut.picks import Picks, Take, dense_strides
from ..cut.plan import Cut, Given
from ..ops import Kind, Op, tensors_in
from ..recorder import Recorder
from ..sampling import HEAVY
from .job import Job, Turn

_PARTIALS = ("sum", "avg", "max", "min", "product")


class Sharded:
    def __init__(self, recorder: Recorder, job: Job) -> None:
        self._recorder, self._job = recorder, job
        self._thread = threading.local()
        self._meshes: dict[Any, tuple[tuple[int, ...], tuple[int, ...]]] = {}

    def call(self, op: Op, dtensor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._thread.__dict__.pop("running", None):
            return NotImplemented
        # A random op's draws follow its shards, and a number comes from one rank's shard alone.
        if op.kind is not Kind.KERNEL or op.random or op.answers:
            return NotImplemented
        tensors = list(tensors_in([args, kwargs]))
        mesh = next(t.device_mesh for t in tensors if isinstance(t, dtensor))
        coordinate = mesh.get_coordinate()
        if coordinate is None or any(t.is_meta for t in tensors):
            return NotImplemented
        recorder, given = self._recorder, op.bind(args, kwargs)
        types = calls.type_names(tensor.dtype for tensor in tensors)
        source, leads = recorder.source(), not any(coordinate)
        if mesh not in self._meshes:
            self._meshes[mesh] = (tuple(mesh.shape), tuple(mesh.mesh.flatten().tolist()))
        # With the line in its name, a call that only some ranks make disturbs no other's count.
        shapes = tuple(tuple(tensor.shape) for tensor in tensors)
        if leads:
            recorder.count(op.name, types)
        copy, why = None, ""
        try:
            turn = self._job.turn((self._meshes[mesh], op.name, source, types, shapes))
            if not turn.limit:
                return NotImplemented
            if op.written:
                copy = self._copy(op, given, [], turn, _Shards(recorder, dtensor, mesh))
        except Exception as error:
            why = recorder.explain(error)

        self._thread.running = True
        try:
            with recorder.resumed():
                result = op.run(*args, **kwargs)
        finally:
            self._thread.running = False

        try:
            if not op.written and not why:
                copy = self._copy(
                    op, given, as_list(op, result), turn, _Shards(recorder, dtensor, mesh)
                )
            if copy:
                call = copy.finish(result, len(args))
                call.update(types=types, source=source, step=recorder.step())
                share = {
                    "shards": turn.name,
                    "mesh": tuple(mesh.shape),
                    "at": coordinate,
                    "of": call,
                }
                recorder.write(share, copy.blobs, op.product)
        except Exception as error:
            why = recorder.explain(error)
        if why and leads:
            recorder.unknown(op.name, types, why)
        return result

    def _copy(
        self, op: Op, given: Given, results: list[Any], turn: Turn, shards: _Shards
    ) -> Copy | None:
        if self._recorder.capturing():
            raise Unrecordable("it was captured into a CUDA graph")
        rng, first = random.Random(turn.name), turn.count == 1
        ways = plans(op, given, results, turn.limit, rng, first, may_move=False)
        plan = ways[turn.count % len(ways)]
        if plan.work > HEAVY and turn.count & (turn.count - 1):
            return None
        copy = Copy(op, Cut(plan, rng, first, {}), given, False)
        copy.store = lambda tensor, spec: shards.store(copy.cut.at(spec, tensor.shape), tensor)
        copy.blobs = shards.blobs
        copy.arguments()
        return copy


class _Shards:
    def __init__(self, recorder: Recorder, dtensor: Any, mesh: Any) -> None:
        self._recorder, self._dtensor, self._mesh = recorder, dtensor, mesh
        self.blobs: dict[str, calls.Blob] = {}

    def store(self, at: Sequence[Picks | None], tensor: Any) -> dict[str, Any]:
        mesh, local = self._mesh, tensor
        held: list[Sequence[int]] = [range(size) for size in tensor.shape]
        placements: list[Any] = ["replicate"] * mesh.ndim
        if isinstance(tensor, self._dtensor):
            if tensor.device_mesh != mesh:
                raise Unrecordable("its tensors lie on different meshes")
            local = self._local(tensor)
            for axis, (placement, place) in enumerate(
                zip(tensor.placements, mesh.get_coordinate())
            ):
                placements[axis] = _describe(placement)
                if placements[axis][0] == "shard":
                    held[placement.dim] = _split(
                        held[placement.dim], placement, mesh.size(axis), place
                    )
        check_storable(local)
        if type(local) not in (torch.Tensor, torch.nn.Parameter) or (
            local.numel() and lacks_memory(local)
        ):
            raise Unrecordable(f"its shards, of type {type(local).__name__}, cannot be read")
        if not local.numel() and not all(held):
            local = local.new_empty([len(places) for places in held])
        if list(local.shape) != [len(places) for places in held]:
            raise Unrecordable("its shards are not of the sizes that its placements give")
        sources, targets = zip(*map(_overlap, held, at)) if held else ((), ())
        shape = tuple(picks.total() if picks else size for picks, size in zip(at, tensor.shape))
        key = str(len(self.blobs))
        self.blobs[key] = to_blob(Take(sources, local.shape, local.device)(local))
        return {
            "tensor": key,
            "stride": dense_strides(shape, tensor.stride()),
            "device": local.device.type,
            "shape": shape,
            "placements": placements,
            "places": targets,
        }

    def _local(self, tensor: Any) -> Any:
        local = tensor._local_tensor
        if hasattr(local, "trigger_wait"):  # The output of a collective that may still be running.
            with self._recorder.resumed():
                return local.trigger_wait()
        return local


def _describe(placement: Any) -> Any:
    kind = type(placement).__name__
    if kind == "Replicate":
        return "replicate"
    if kind in ("Shard", "_StridedShard"):
        return "shard", placement.dim
    if kind == "Partial" and placement.reduce_op in _PARTIALS:
        return "partial", placement.reduce_op
    if kind == "_NormPartial":
        return "norm", str(float(placement.norm_type))
    raise Unrecordable(f"the placement {kind} is not known")


def _split(places: Sequence[int], placement: Any, count: int, which: int) -> Sequence[int]:
    """Those of an axis's places that go to one rank."""
    if type(placement).__name__ == "Shard":
        width = -(-len(places) // count)
        return places[which * width : (which + 1) * width]
    numbers = torch.tensor(places, device="cpu").view(*[1] * placement.dim, -1)
    return list(
        placement._split_tensor(numbers, count, with_padding=False)[0][which].flatten().tolist()
    )


def _overlap(held: Sequence[int], picks: Picks | None) -> tuple[Picks | None, Picks]:
    """The picked places that a rank holds: where they are in its shard, and in the cut."""
    if picks is None:
        return None, Picks((held.start,), len(held)) if isinstance(held, range) else _each(held)
    if isinstance(held, range):
        pairs = [(p - held.start, i) for i, p in enumerate(picks.places()) if p in held]
    else:
        where = {place: number for number, place in enumerate(held)}
        pairs = [(where[p], i) for i, p in enumerate(picks.places()) if p in where]
    return _each([source for source, _ in pairs]), _each([target for _, target in pairs])


def _each(places: Sequence[int]) -> Picks:
    if not places or list(places) == list(range(places[0], places[0] + len(places))):
        return Picks((places[0] if places else 0,), len(places))
    return Picks(tuple(places), 1)
