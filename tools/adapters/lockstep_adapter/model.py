"""Runs a graph by calling a framework's ops, one by one, as a hand-written model would."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .job import FLOATS, HALVES, Job, Leaf, Op, Unsupported, Value
from .structure import Call, Custom, Region, Structure
from .tensor_file import Array
from .trace import Part, Recording

Tensor = Any
Values = dict[int, Tensor]
# inputs -> (output, saved), and (dy, saved) -> a gradient or None for each input
Forward = Callable[[Sequence[Tensor]], tuple[Tensor, list[Tensor]]]
Backward = Callable[[Tensor, Sequence[Tensor]], list[Tensor | None]]


class Ops(ABC):
    """A framework's tensors and operations, on one rank."""

    kernels: Mapping[str, Callable[..., Tensor]]  # by op; each takes the op, then its inputs

    def __init__(self, job: Job) -> None:
        self.job = job

    def place(self, x: Tensor, leaf: Leaf | None) -> Tensor:
        """Distributes a whole tensor, where the framework splits the job itself."""
        return x

    @abstractmethod
    def tensor(self, array: Array, leaf: Leaf) -> Tensor:
        """A leaf, on the device and split as the job says."""

    @abstractmethod
    def full(self, shape: Sequence[int], value: float, dtype: str) -> Tensor: ...

    @abstractmethod
    def dtype(self, x: Tensor) -> str: ...

    @abstractmethod
    def cast(self, x: Tensor, dtype: str) -> Tensor: ...

    @abstractmethod
    def part(self, x: Tensor) -> Part:
        """A copy of what this rank holds. All ranks call it together."""

    @abstractmethod
    def autocasts(self, op: str) -> bool:
        """Whether the framework's mixed precision decides the types of this op's inputs."""

    def apply(self, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        if op.op not in self.kernels:
            raise Unsupported(f"the adapter has no counterpart of {op.op}")
        return self.kernels[op.op](op, *inputs)

    @abstractmethod
    def next_mask(self, op: Op, x: Tensor) -> Tensor:
        """Non-zero where the next dropout will keep x. The random state is left as it was."""

    @abstractmethod
    def recompute(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> Any: ...

    @abstractmethod
    def custom(self, forward: Forward, backward: Backward, inputs: Sequence[Tensor]) -> Tensor: ...


COMMON_KERNELS: dict[str, Callable[..., Tensor]] = {
    "weighted_mean": lambda op, x, weight, total: (x * weight).sum() / total,
    "counted_mean": lambda op, x, labels: x.sum() / (labels != op.attrs["ignore_index"]).sum(),
    "reshape": lambda op, x: x.reshape(op.outputs[0].shape),
    "expand": lambda op, x: x.expand(op.outputs[0].shape),
    "detach": lambda op, x: x.detach(),
}


def plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda op, *inputs: function(*inputs)


def share_of(op: Op, x: Tensor, mean: Tensor) -> Tensor:
    """A part's share of a mean over the whole batch, from its own mean of x."""
    count = math.prod(x.shape[op.attrs.get("from") : op.attrs.get("to")])
    divisor = op.attrs["divisor"]
    return mean if count == divisor else mean * (count / divisor)


def reduced_loss(
    reduction: Op, loss: Callable[[str], Tensor], labels: Tensor, all_labels: Tensor
) -> Tensor:
    """Calls a framework's loss with "mean" or "sum". A part of the batch may count no label, so it
    divides its sum by the count of the whole, as trainers do."""
    if reduction.op == "mean":
        return share_of(reduction, labels, loss("mean"))
    if reduction.op == "sum":
        return loss("sum")
    if all_labels is labels:
        return loss("mean")
    return loss("sum") / (all_labels != reduction.attrs["ignore_index"]).sum()


def shard_number(shape: Sequence[int], origin: Sequence[int]) -> int:
    """The flat index of a shard's first element, which only copies of that shard share."""
    return sum(start * math.prod(shape[axis + 1 :]) for axis, start in enumerate(origin))


@dataclass(frozen=True)
class _Number:
    """A number in a model takes the type of the tensor that it meets."""

    value: float
    dtype: str


class Pass:
    """One graph's forward pass, and whatever of it the framework runs again during backward."""

    def __init__(self, job: Job, structure: Structure, ops: Ops, recording: Recording) -> None:
        self._job = job
        self._structure = structure
        self._ops = ops
        self._recording = recording
        self._seen: set[Op] = set()
        self._fills: Values = {}
        for op in structure.fills:
            output, value = op.outputs[0], op.attrs["value"]
            self._fills[output.id] = (
                ops.full(output.shape, value, output.dtype)
                if output.shape
                else _Number(value, output.dtype)
            )

    def run(self, feeds: Values) -> list[Tensor]:
        """What the stage sends on; from the last, the result."""
        values = self._run_calls(self._structure.calls, feeds)
        return [self._tensor(values[i]) for i in self._structure.sent]

    def record(self, name: str, x: Tensor, value: Value) -> None:
        part = self._ops.part(x)
        origin = [a + b for a, b in zip(part.origin, value.origin, strict=True)]
        part = replace(part, global_shape=value.global_shape, origin=origin)
        self._recording.add(name, part, value.summand_over)

    def _run_calls(self, calls: Sequence[Call], given: Values) -> Values:
        values = self._fills | given
        for call in calls:
            if isinstance(call, Region):
                values |= self._run_region(call, values)
            elif isinstance(call, Custom):
                values[call.forward[-1].outputs[0].id] = self._run_custom(call, values)
            else:
                self._run_op(call, values)
        return values

    def _variables(self, ids: Sequence[int]) -> list[int]:
        return [i for i in ids if i not in self._fills]

    def _run_region(self, region: Region, values: Values) -> Values:
        inputs = self._variables(region.inputs)

        def function(*tensors: Tensor) -> tuple[Tensor, ...]:
            inner = self._run_calls(region.calls, dict(zip(inputs, tensors, strict=True)))
            return tuple(inner[i] for i in region.outputs)

        outputs = self._ops.recompute(function, [values[i] for i in inputs])
        return dict(zip(region.outputs, outputs, strict=True))

    def _run_custom(self, call: Custom, values: Values) -> Tensor:
        inputs, saved = self._variables(call.inputs), self._variables(call.saved)
        dtypes = [self._ops.dtype(values[i]) for i in inputs]

        def forward(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
            inner = self._run_calls(call.forward[:-1], dict(zip(inputs, tensors, strict=True)))
            return self._tensor(inner[call.forward[-1].inputs[0]]), [inner[i] for i in saved]

        def backward(dy: Tensor, tensors: Sequence[Tensor]) -> list[Tensor | None]:
            given = {call.backward[0].outputs[0].id: dy, **dict(zip(saved, tensors, strict=True))}
            inner = self._run_calls(call.backward[1:], given)
            gradients: list[Tensor | None] = []
            for i, dtype in zip(inputs, dtypes, strict=True):
                terms = [
                    self._ops.cast(self._tensor(inner[g]), dtype) for g in call.gradients.get(i, [])
                ]
                gradients.append(sum(terms[1:], terms[0]) if terms else None)
            return gradients

        tensors = [values[i] if i in call.gradients else values[i].detach() for i in inputs]
        return self._ops.custom(forward, backward, tensors)

    def _run_op(self, op: Op, values: Values) -> None:
        # Only the first execution is recorded: a recomputed one that differs must show as a fault.
        first = op not in self._seen and op.phase == "forward"
        self._seen.add(op)
        inputs = self._operands(op, [values[i] for i in op.inputs])
        if op.op == "fetch":
            if first:
                self.record(op.name, inputs[0], self._structure.values[op.inputs[0]])
            return
        output = op.outputs[0]
        done = [op, op.reduction] if op.reduction else [op]
        if op.phase == "forward":
            phase = "forward" if first else "recompute"
            self._recording.calls += [(self._recording.step, each, phase) for each in done]
        if first and op.op == "dropout":
            if output.shape == output.global_shape and sum(map(len, self._job.parts)) > 1:
                raise Unsupported("each part of the batch would draw its own mask for one tensor")
            self.record(f"dropout/{op.node}", self._ops.next_mask(op, inputs[0]), output)
        y = values[output.id] = self._ops.apply(op, inputs)
        for each in done if first else []:
            self._recording.types.setdefault(each.node, self._ops.dtype(y))
        if first and op.op == "relu" and not self._job.forward_only:
            self.record(f"relu/{op.node}", y, output)

    def _tensor(self, x: Tensor, dtype: str | None = None) -> Tensor:
        return self._ops.full([], x.value, dtype or x.dtype) if isinstance(x, _Number) else x

    def _operands(self, op: Op, inputs: list[Tensor]) -> list[Tensor]:
        """A graph may mix floating types in one op, which then runs in the widest of them."""
        dtypes = ["" if isinstance(x, _Number) else self._ops.dtype(x) for x in inputs]
        floats = {dtype for dtype in dtypes if dtype in FLOATS}
        widest = min(floats, key=FLOATS.index, default=None)
        if floats.issuperset(HALVES) and widest in HALVES:
            widest = "f32"
        mixed_norm = op.op == "layer_norm" and dtypes[0] in HALVES and dtypes[1:] == ["f32"] * 2
        if widest and not mixed_norm and (widest == "f64" or not self._ops.autocasts(op.op)):
            inputs = [
                self._ops.cast(x, widest) if dtype in FLOATS and dtype != widest else x
                for x, dtype in zip(inputs, dtypes, strict=True)
            ]
        return [self._tensor(x, widest) for x in inputs]
