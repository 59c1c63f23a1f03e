"""One compiled graph: which of its calls are recorded, and what is claimed of them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from ...calls import type_names
from ...calls.values import Unrecordable
from ...graph.capture import Capture, Claim
from ...graph.size import TooLarge
from .gradients import Backward, edges_of, node_of
from .meaning import Meaning
from .rehearsal import Rehearsal, matching, rehearse

if TYPE_CHECKING:
    from ..recorder import Recorder

FORWARD, BACKWARD = "compiled.forward", "compiled.backward"
# A graph may go stale after its first call, or when a number changes. So its first calls, and its
# first sets of numbers, are each recorded as if the graph were new: more calls, if it is small.
FIRST_CALLS, FIRST_NUMBERS = 3, 8
EARLY_CALLS, EARLY_WORK = 32, 1 << 30
_serials = itertools.count()


def watched(recorder: Recorder, backend: Any, module: Any, build: Callable[[], Any]) -> Any:
    """What `build` makes of Dynamo's graph `module`, with its calls recorded."""
    if torch.compiler.is_exporting():
        return build()

    def place(file: str, line: int) -> str | None:
        return recorder.place(file, line) if recorder.is_users(file) else None

    meaning = Meaning(module, place)
    compiled = build()
    if isinstance(getattr(compiled, "__self__", compiled), torch.fx.GraphModule):
        return compiled  # It runs op by op, in the recorder's sight.
    may_seed = not str(backend._compiler_name).startswith("aot_eager")
    region = Region(recorder, meaning, compiled, may_seed)

    def call(*args: Any) -> Any:
        return region.call(args)

    # Dynamo reads a backend's marks, but by its own it would go straight to what is wrapped.
    marks = getattr(compiled, "__dict__", {})
    vars(call).update(
        {key: marks[key] for key in marks if not key.startswith(("_torchdynamo", "__"))}
    )
    return call


class _Call:
    """One call's forward or backward pass. A failure to record it never reaches the script."""

    def __init__(self, recorder: Recorder, op: str, types: str, why: str | None) -> None:
        self.recorder, self.op, self.types, self.why = recorder, op, types, why
        self.source = recorder.source()
        self.backward: Backward | None = None

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        try:
            with _disable_current_modes():
                yield
        except Unrecordable as error:  # It may have passed through the script's own frames.
            self.why = str(error)
        except Exception as error:
            self.why = self.recorder.explain(error)

    def watching(self) -> contextlib.AbstractContextManager[Any]:
        """Of a graph that is unknown, the calls to library kernels can still be judged."""
        return contextlib.nullcontext() if self.why else self.recorder.paused()

    def submit(self, capture: Capture, claims: list[Claim], **more: Any) -> None:
        if not claims:
            raise Unrecordable("it has no results")
        graph = {**capture.graph(claims), "compiled": True, **more}
        call = {"op": self.op, "types": self.types, "source": self.source, "graph": graph}
        self.recorder.submit({**call, "args": [], "kwargs": {}, "result": None}, capture.writer)

    def end(self) -> None:
        if self.why:
            self.recorder.unknown(self.op, self.types, self.why)


class Region:
    def __init__(self, recorder: Recorder, meaning: Meaning, compiled: Any, may_seed: bool) -> None:
        self.recorder, self.meaning, self.compiled = recorder, meaning, compiled
        self.may_seed = may_seed
        self.serial = next(_serials)
        self.calls = self.ordinal = self.work = 0
        self.numbers: set[Any] = set()
        # Why it cannot be recorded, once its arguments have so many elements. That is kept, so
        # that ranks which sample other calls still agree on whether its collectives are seen.
        self.refusal, self.refused_from = "", float("inf")

    def call(self, args: Sequence[Any]) -> Any:
        tracing = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        if tracing or self.recorder.capturing():
            return self.compiled(*args)
        arguments = self.meaning.arguments(args)
        tensors = [argument for argument in arguments if torch.is_tensor(argument)]
        size = sum(tensor.numel() for tensor in tensors)
        why = self.refusal if size >= self.refused_from else None
        call = _Call(self.recorder, FORWARD, _types(tensors), why)
        rehearsals: list[Rehearsal] = []
        with call.recording():
            if self._wanted(call, arguments):
                rehearsals = self._rehearse(arguments, size)
        edges, since = edges_of(arguments), torch._C._autograd._get_sequence_nr()
        with call.watching():
            result = self.compiled(*args)
        results = tree_leaves(result)
        with _disable_current_modes():
            node = node_of([*results, *tensors], since)
        rehearsal = None
        if rehearsals:
            with call.recording():
                rehearsal = matching(rehearsals, results)
                call.submit(rehearsal.capture, rehearsal.claims(results, arguments))
        call.end()
        if node is not None:
            later = node.lockstep_call = _Call(self.recorder, BACKWARD, call.types, call.why)
            _watch_backward(node._forward_cls)
            if rehearsal is not None and not later.why:
                with later.recording():
                    backward = Backward(rehearsal.capture, rehearsal.copies, self.meaning.names)
                    backward.pair(node, rehearsal.pairs(results, arguments), edges)
                    later.backward = backward
        return result

    def _wanted(self, call: _Call, arguments: list[Any]) -> bool:
        if call.why:
            self.recorder.count(call.op, call.types)
            return False
        self.calls += 1
        if self.calls <= min(max(FIRST_CALLS, EARLY_WORK / (self.work + 1)), EARLY_CALLS):
            self.ordinal = self.calls
        if len(self.numbers) < FIRST_NUMBERS:
            self.numbers.add(tuple(map(_number, arguments)))
        signature = (self.serial, self.ordinal, len(self.numbers))
        return bool(self.recorder.wants(call.op, call.types, signature, self.work))

    def _rehearse(self, arguments: list[Any], size: int) -> list[Rehearsal]:
        try:
            rehearsals = rehearse(self.meaning, arguments, self.may_seed)
        except Unrecordable as error:
            self.refusal, self.refused_from = str(error), size if isinstance(error, TooLarge) else 0
            raise
        capture = rehearsals[0].capture
        # The backward pass, and the runs that show the noise, cost many times the forward pass.
        self.work = 16 * (capture.elements + capture.products // 8 + 512 * len(capture.calls))
        return rehearsals


def _types(tensors: list[torch.Tensor]) -> str:
    devices = {tensor.device.type for tensor in tensors} & {"cpu", "cuda"}
    cast = [torch.get_autocast_dtype(d) for d in devices if torch.is_autocast_enabled(d)]
    # Dynamo passes a Python float as a tensor of f64.
    held = [t.dtype for t in tensors if t.dim() or t.dtype != torch.float64]
    return type_names(cast + held or [tensor.dtype for tensor in tensors])


def _number(argument: Any) -> Any:
    """What may have been baked into a graph: a size, or a scalar that the host can read."""
    if type(argument) is torch.Tensor and argument.dim() == 0 and argument.is_cpu:
        return repr(argument.item())
    return argument if isinstance(argument, (int, float)) else None


def _watch_backward(function: Any) -> None:
    """Wraps the backward pass of a graph's autograd function, once."""
    if "lockstep_watches" in vars(function):
        return
    function.lockstep_watches, run = True, function.backward

    @torch._dynamo.disable
    def backward(node: Any, *given: Any) -> Any:
        call: _Call | None = getattr(node, "lockstep_call", None)
        if call is None or call.recorder.capturing():
            return run(node, *given)
        call.recorder.count(call.op, call.types)
        meaning, call.backward = call.backward, None
        if meaning is not None:
            with call.recording():
                meaning.expect(given[0] if given and isinstance(given[0], list) else given)
        with call.watching():
            returned = run(node, *given)
        if meaning is not None and not call.why:
            with call.recording():
                claims = meaning.claims(node, returned)
                call.submit(meaning.capture, claims, forward_values=meaning.forward_values)
        call.end()
        return returned

    function.backward = staticmethod(backward)
