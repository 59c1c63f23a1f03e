"""The training loop that every framework shares. Each stage of it is the framework's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from .job import Job, Op, Value
from .model import Ops, Pass, Tensor, Values
from .structure import Structure
from .tensor_file import cut
from .trace import Recording


class Trainer(ABC):
    """One rank of one job. It lives in a process of its own."""

    ops: Ops
    wrapped: Any  # the model, in its data-parallel wrapper if it has one

    def __init__(self, job: Job, rank: int) -> None:
        self.job = job
        self.rank = rank
        self.placed = job.ranks > 1 and job.replicas == 1  # the framework splits the tensors
        self.recording = Recording(rank)
        graphs = job.parts[rank if job.replicas > 1 else 0]
        listed = job.amp.white + job.amp.black
        self.structures = [Structure(graph, job.recompute.regions, listed) for graph in graphs]
        self.params: dict[str, Tensor] = {}
        self.updates = 0

    def is_trained(self, name: str) -> bool:
        reached = f"param/{name}" in self.structures[0].trained
        return reached and not self.job.forward_only and not self.job.leaves[name].frozen

    @property
    def has_unused_params(self) -> bool:
        return not all(leaf.frozen or self.is_trained(leaf.name) for leaf in self.job.params)

    def group_members(self, group: int) -> list[Tensor]:
        """Frozen ones too, as in model.parameters(): it is for the optimizer to pass them over."""
        return [x for name, x in self.params.items() if self.job.leaves[name].group == group]

    def with_gradients(self) -> list[Tensor]:
        return [param for param in self.params.values() if param.grad is not None]

    def master(self, name: str) -> Tensor:
        """The tensor that the optimizer updates."""
        return self.params[name]

    @abstractmethod
    def seed(self, seed: int) -> None: ...

    @abstractmethod
    def build(self) -> None:
        """Makes `params`, the model, the optimizer and the scaler, as they are before step 1."""

    @abstractmethod
    def forward(self, function: Callable[[dict[str, Tensor]], Tensor]) -> Tensor:
        """Calls `function` on the parameters, through the model's wrappers and under autocast."""

    @abstractmethod
    def backward(self, loss: Tensor) -> None:
        """Scales the loss, and adds to the gradients."""

    @abstractmethod
    def with_infinity(self, gradient: Tensor) -> Tensor:
        """A copy whose first element is infinite, if this rank holds that element."""

    @abstractmethod
    def reduce_gradients(self) -> None: ...

    @abstractmethod
    def unscale(self) -> None: ...

    @abstractmethod
    def clip(self) -> None: ...

    @abstractmethod
    def update(self) -> bool:
        """Steps optimizer, scaler and schedule, and drops the gradients. False when skipped."""

    @abstractmethod
    def learning_rate(self) -> float: ...

    @abstractmethod
    def scaler_state(self) -> dict[str, float]:
        """`scale`, and the counters of a dynamic scale, by their names in a trace."""

    @abstractmethod
    def optimizer_state(self, name: str) -> dict[str, Tensor]:
        """What this rank keeps for a parameter: velocity, or m and v."""

    @abstractmethod
    def save(self) -> bytes: ...

    @abstractmethod
    def load(self, saved: bytes) -> None: ...

    def run(self) -> Recording:
        # Ranks that hold copies of one tensor must draw the same masks for it.
        seed = (self.job.seed + (self.rank if self.job.replicas > 1 else 0)) % 2**31
        self.seed(seed)
        self.build()
        self._record_state()
        for step in range(1, self.job.steps + 1):
            self.recording.step = step
            self._run_step()
            self._record_state()
            if step == self.job.restart_after:
                saved = self.save()
                self.seed(seed)
                self.build()
                self.load(saved)
        return self.recording

    def _record(self, name: str, x: Tensor) -> None:
        self.recording.add(name, self.ops.part(x))

    def _record_gradients(self, stage: str) -> None:
        for name, param in self.params.items():
            if param.grad is not None:
                self._record(f"{stage}/{name}", param.grad)

    def _record_state(self) -> None:
        for name, param in self.params.items():
            self._record(f"param/{name}", param)
            self._record(f"weight/{name}", self.master(name))
            if self.is_trained(name):
                for key, tensor in self.optimizer_state(name).items():
                    self._record(f"state/{name}/{key}", tensor)
        if self.job.forward_only:
            return
        if self.job.optimizer.kind != "none":
            self.recording.add_scalar("updates", self.updates, "int64")
        if self.job.scaler.kind != "none":
            for key, value in self.scaler_state().items():
                self.recording.add_scalar(key, value, "float32" if key == "scale" else "int64")

    def _run_step(self) -> None:
        job = self.job
        for micro, structure in enumerate(self.structures):
            self.recording.micro = micro
            later = job.parallel.sync == "manual" or structure is not self.structures[-1]
            with getattr(self.wrapped, "no_sync", nullcontext)() if later else nullcontext():
                self._run_micro_batch(structure)
        if job.forward_only:
            return
        if job.parallel.sync == "manual" and job.replicas > 1:
            self._record_gradients("local_grad")
        self.reduce_gradients()
        self._record_gradients("raw_grad")
        self.unscale()
        self._record_gradients("grad")
        if job.clip.kind != "none":
            self.clip()
            self._record_gradients("clipped_grad")
        if job.optimizer.kind != "none":
            self.recording.add_scalar("lr", self.learning_rate(), "float64")
        applied = self.update()
        self.updates += applied
        if job.scaler.kind != "none":
            self.recording.add_scalar("skipped", not applied, "float32")

    def _data(self, feed: Op) -> Tensor:
        leaf, value = self.job.leaf_of(feed), feed.outputs[0]
        whole = self.job.drawn(leaf, self.recording.step)
        return self.ops.tensor(cut(whole, value.origin, value.shape), leaf)

    def _run_micro_batch(self, structure: Structure) -> None:
        fed = {op: self.job.leaf_of(op) for op in structure.feeds}
        data = {op: self._data(op) for op, leaf in fed.items() if leaf.role != "param"}
        run = Pass(self.job, structure, self.ops, self.recording)
        hooks: list[Any] = []

        def function(params: dict[str, Tensor]) -> Tensor:
            feeds: Values = {
                op.outputs[0].id: data[op] if op in data else params[leaf.name]
                for op, leaf in fed.items()
            }
            if structure is self.structures[-1]:
                hooks.extend(params[p].register_hook(self.with_infinity) for p in self._overflows())
            return run.run(feeds)

        loss = self.forward(function)
        if self.job.forward_only:
            return
        # Data-parallel wrappers average the ranks' gradients, where the parts add up.
        self.backward(loss * self.job.replicas if self.job.replicas > 1 else loss)
        for hook in hooks:
            hook.remove()
        for op, x in data.items():
            if x.grad is not None:
                self._record_input_gradient(run, fed[op].name, x.grad, op.outputs[0])

    def _overflows(self) -> list[str]:
        """Ranks that share a graph must all change a distributed tensor, or none."""
        sharing = self.job.ranks // self.job.replicas
        return [
            overflow.param
            for overflow in self.job.overflows
            if overflow.step == self.recording.step
            and overflow.rank // sharing == self.rank // sharing
        ]

    def _record_input_gradient(self, run: Pass, name: str, gradient: Tensor, value: Value) -> None:
        """No framework averages or unscales the gradient of an input."""
        raw = gradient / self.job.replicas
        scale = self.scaler_state()["scale"] if self.job.scaler.kind != "none" else 1.0
        run.record(f"raw_grad/{name}", raw, value)
        run.record(f"grad/{name}", raw * (1 / scale), value)
