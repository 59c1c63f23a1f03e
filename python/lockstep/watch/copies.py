"""Records one call of a kernel: copies of its arguments and results, cut if they are large.

An op that writes to an argument is copied before it runs. Any other is copied afterwards, when the
cut can be made to hold the result's largest element, or its first NaN.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch

from .. import calls
from ..calls.values import Unrecordable, check_storable, encode, lacks_memory, to_blob
from .cut import plans
from .cut.picks import dense_strides
from .cut.plan import DROPPED, WHOLE, Cut, Gather, Given, Members, labels_at
from .ops import Op, tensors_in
from .recorder import Recorder
from .sampling import LEAST_FIRST, LEAST_LATER, Signature

USES_OF_A_CUT = 8  # For small cuts, whose places cost more to draw than to copy.
_ORDERED = (torch.float64, torch.float32, torch.float16, torch.bfloat16)

Store = Callable[[torch.Tensor, Any], Any]


def as_list(op: Op, result: Any) -> list[Any]:
    """A result with one item for each of the schema's returns."""
    return [result] if op.returns == 1 else list(result or ())


def cut_value(value: Any, spec: Any, store: Store) -> Any:
    """`value` as JSON, with `store(tensor, its spec)` for each tensor that is kept."""
    if spec is DROPPED:
        return None
    if isinstance(value, torch.Tensor):
        return store(value, spec)
    if isinstance(value, (list, tuple)):
        if isinstance(spec, Members):
            return [cut_value(value[place], inner, store) for place, inner in spec.specs.items()]
        return [cut_value(item, spec, store) for item in value]
    return encode(value, repr)


class Copy:
    """One cut call, made in two halves. `store` may be replaced, for tensors that are sharded."""

    def __init__(self, op: Op, cut: Cut, given: Given, placed: bool) -> None:
        self.op, self.cut, self.given = op, cut, given
        self.blobs: dict[str, calls.Blob] = {}
        self._name = os.urandom(8).hex()  # Of its tensors: unique, and cheaper than their digests.
        self.store: Store = self._store
        self._placed = placed and cut.words and not cut.labels.moves
        self._before: dict[str, Any] = {}

    def _store(self, tensor: torch.Tensor, spec: Any) -> dict[str, Any]:
        check_storable(tensor)
        if tensor.requires_grad and tensor.is_cpu and tensor.untyped_storage().is_shared():
            raise Unrecordable("its weights lie in shared memory, where other processes may write")
        stride: Any = tensor.stride()
        reference = {
            "tensor": f"{self._name}{len(self.blobs)}",
            "stride": stride,
            "device": tensor.device.type,
        }
        if spec and lacks_memory(tensor):
            tensor = torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
        if isinstance(spec, Gather):
            tensor = spec.function(tensor, self.given)
            reference["stride"] = dense_strides(tensor.shape, stride)
        elif take := self.cut.take(spec, tensor):
            if self._placed:  # For a reproducer, which puts the part back where it was.
                reference["whole"] = {"shape": tensor.shape, "stride": stride, "at": take.at}
            reference["stride"] = dense_strides(take.shape, stride)
            tensor = take(tensor)
        self.blobs[reference["tensor"]] = to_blob(tensor)
        return reference

    def arguments(self) -> None:
        specs, values = self.cut.labels.args, self.cut.plan.values
        for name, value in self.given.items():
            if name not in self.op.outs:
                self._before[name] = cut_value(
                    values.get(name, value), specs.get(name, WHOLE), self.store
                )

    def finish(self, result: Any, positional: int) -> calls.Call:
        op, labels, given, before = self.op, self.cut.labels, self.given, self._before
        after = {}
        for name in op.written:
            if name in given:
                spec = labels.after.get(name, labels.args.get(name, WHOLE))
                after[name] = cut_value(given[name], spec, self.store)
        written = {id(given[name]): after[name] for name in after if after[name]}
        results = [
            written.get(id(value)) or cut_value(value, spec, self.store)
            for value, spec in zip(as_list(op, result), labels.results)
        ]
        before.update({name: after[name] for name in op.outs})  # What they held does not matter.
        values = self.cut.plan.values
        before.update({name: value for name, value in values.items() if name not in before})
        call = {
            "op": op.name,
            "args": [before.pop(name) for name in op.formals[:positional]],
            "kwargs": before,
            "result": results[0] if op.returns == 1 else results or None,
            "after": after,
        }
        if self.cut.words:
            call["cut"] = self.cut.words
            if self._placed:
                call["whole"] = {n: encode(given[n], repr) for n in values if n in given}
            if labels.product:
                call["cut_from"] = labels.product
        return call


def record(
    recorder: Recorder, op: Op, signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Runs a call, counts it, and records it if it can."""
    given = op.bind(args, kwargs)
    copies: list[Copy] = []
    why = ""
    capturing = recorder.capturing()
    if op.written and not capturing:
        try:
            with torch._C.DisableTorchFunction():
                _await_transfer(given, None)
                copies = _copy_arguments(recorder, op, signature, given, [])
        except Exception as error:
            why = recorder.explain(error)

    result = op.run(*args, **kwargs)

    with torch._C.DisableTorchFunction():
        if signature.case is None and not _name_case(recorder, op, signature, [given, result]):
            return result
        recorder.counts[signature.case] += 1
        if capturing:
            recorder.unknown(op.name, signature.types, "it was captured into a CUDA graph")
            return result
        try:
            _await_transfer(given, result)
            if not op.written:
                copies = _copy_arguments(recorder, op, signature, given, as_list(op, result))
            for number, copy in enumerate(copies):
                call = copy.finish(result, len(args))
                call.update(types=signature.types, source=recorder.source(), step=recorder.step())
                recorder.counts[signature.case] += number > 0  # Each part gets a verdict.
                recorder.write({"call": call}, copy.blobs, op.product or not signature.recorded)
            omitted = next((c.cut.labels.omits for c in copies if c.cut.labels.omits), "")
            if omitted and not signature.recorded:
                recorder.counts[signature.case] += 1
                why = f"it is too large for {omitted} to be judged"
        except Exception as error:
            why = recorder.explain(error)
    if why:
        recorder.unknown(op.name, signature.types, why)
    thorough = not signature.recorded and any(copy.cut.words for copy in copies)
    recorder.sampler.charge(signature, sum(copy.cut.plan.work for copy in copies), thorough)
    return result


def _await_transfer(given: Given, result: Any) -> None:
    """A copy to the host waits for its stream, but a host's tensor does not wait for its copy."""
    if given.get("non_blocking"):
        for device in {tensor.device for tensor in tensors_in([given, result]) if tensor.is_cuda}:
            torch.cuda.current_stream(device).synchronize()


def _name_case(recorder: Recorder, op: Op, signature: Signature, values: list[Any]) -> bool:
    """False for a call on meta tensors, which computes nothing."""
    tensors = list(tensors_in(values))
    if any(tensor.is_meta for tensor in tensors):
        return False
    for tensor in tensors:
        recorder.note_device(tensor.device)
    signature.types = calls.type_names(tensor.dtype for tensor in tensors)
    signature.case = recorder.case(op.name, signature.types)
    return True


def _copy_arguments(
    recorder: Recorder, op: Op, signature: Signature, given: Given, results: list[Any]
) -> list[Copy]:
    sampler, first = recorder.sampler, not signature.recorded
    limit = sampler.limit(first)
    if op.random and op.base != "native_dropout" and not op.product:
        # Only statistics are judged, and at some cost.
        limit = min(limit, LEAST_FIRST if first else LEAST_FIRST // 4)
    if signature.cut and signature.cut[0] == limit and signature.recorded % USES_OF_A_CUT:
        cuts = signature.cut[1]
    else:
        for tensor in tensors_in([given, results]):
            check_storable(tensor)
        cuts, roomy = [], first or limit > 4 * LEAST_LATER
        for plan in plans(op, given, results, limit, sampler.random, first):
            wanted = _extreme(plan.labels.results, results) if roomy and plan.shrinks else {}
            walked = signature.walked if roomy and not first else None
            cuts.append(Cut(plan, sampler.random, first, wanted, walked))
        redrawn = first or (roomy and any(cut.words for cut in cuts))
        signature.cut = None if redrawn else (limit, cuts)
    if not first:
        cuts = [cuts[signature.recorded % len(cuts)]]
    copies = [Copy(op, cut, given, first) for cut in cuts]
    for copy in copies:
        copy.arguments()
    return copies


def _extreme(specs: list[Any], results: list[Any]) -> dict[Any, int]:
    """The labels' places for the largest element of the first result that is kept."""
    for spec, result in zip(specs, results):
        if type(spec) is tuple and isinstance(result, torch.Tensor) and result.numel():
            if result.dtype not in _ORDERED or lacks_memory(result):
                break
            # Axis by axis, since flattening a strided tensor would copy it.
            places = []
            while result.dim():
                peaks = result.amax(tuple(range(1, result.dim()))) if result.dim() > 1 else result
                places.append(int(peaks.argmax()))
                result = result[places[-1]]
            return labels_at(spec, places)
    return {}
