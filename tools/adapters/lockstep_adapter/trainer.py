"""The training loop that every framework shares. Each stage of it is the framework's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from .job import Job, Op, Value
from .model import Ops, Pass, Tensor, Values
from .structure import Structure
from .tensor_file import cut
from .trace import Part, Recording


class Trainer(ABC):
    """One rank of one job. It lives in a process of its own."""

    ops: Ops
    wrapped: Any  # the model, in its data-parallel wrapper if it has one

    def __init__(self, job: Job, rank: int) -> None:
        self.job = job
        self.rank = rank
        self.placed = job.placed
        self.stage, self.rank_in_stage = divmod(rank, job.ranks // job.parallel.pp)
        self.recording = Recording(rank)
        self.graphs = job.parts[self.rank_in_stage if job.replicas > 1 else 0]
        listed = job.amp.white + job.amp.black
        self.structures = [
            Structure(graph, job.recompute.regions, listed, self.stage) for graph in self.graphs
        ]
        self.held = [leaf for leaf in job.params if self.stage in job.stages_of(leaf)]
        self.params: dict[str, Tensor] = {}
        self.updates = 0

    def is_trained(self, name: str) -> bool:
        reached = f"param/{name}" in self.structures[0].trained
        return reached and not self.job.forward_only and not self.job.leaves[name].frozen

    @property
    def has_unused_params(self) -> bool:
        return not all(leaf.frozen or self.is_trained(leaf.name) for leaf in self.held)

    def group_members(self, group: int) -> list[Tensor]:
        """Frozen ones too, as in model.parameters(): it is for the optimizer to pass them over."""
        return [x for name, x in self.params.items() if self.job.leaves[name].group == group]

    def with_gradients(self) -> list[Tensor]:
        return [param for param in self.params.values() if param.grad is not None]

    def master(self, name: str) -> Tensor:
        """The tensor that the optimizer updates."""
        return self.params[name]

    def running_params(self) -> dict[str, Part]:
        """The parameters as the model reads them."""
        return {name: self.ops.part(param) for name, param in self.params.items()}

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
        seed = (self.job.seed + (0 if self.placed else self.rank)) % 2**31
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
        for name, part in self.running_params().items():
            self.recording.add(f"param/{name}", part)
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

    def run_micro_batches(self) -> None:
        job = self.job
        for micro in range(len(self.structures)):
            later = job.parallel.sync == "manual" or micro < len(self.structures) - 1
            with getattr(self.wrapped, "no_sync", nullcontext)() if later else nullcontext():
                batch = MicroBatch(self, micro)
                loss = self.forward(batch.loss)
                if not job.forward_only:
                    # Data-parallel wrappers average the ranks' gradients, where the parts add up.
                    self.backward(loss * job.replicas if job.replicas > 1 else loss)
                    batch.finish()

    def _run_step(self) -> None:
        job = self.job
        self.run_micro_batches()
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


class MicroBatch:
    """One graph's data, and its way through this rank's stage."""

    def __init__(self, trainer: Trainer, micro: int) -> None:
        self._trainer, self._job, self._micro = trainer, trainer.job, micro
        self._structure = trainer.structures[micro]
        self._leaves = {op: self._job.leaf_of(op) for op in self._structure.feeds}
        self._data = {
            op: self._draw(op) for op, leaf in self._leaves.items() if leaf.role != "param"
        }
        self._pass = Pass(self._job, self._structure, trainer.ops, trainer.recording)
        self._hooks: list[Any] = []

    def _draw(self, feed: Op) -> Tensor:
        leaf, value = self._leaves[feed], feed.outputs[0]
        whole = self._job.drawn(leaf, self._trainer.recording.step)
        return self._trainer.ops.tensor(cut(whole, value.origin, value.shape), leaf)

    def forward(self, params: dict[str, Tensor], *received: Tensor) -> list[Tensor]:
        trainer = self._trainer
        trainer.recording.micro = self._micro
        feeds: Values = dict(zip(self._structure.received, received, strict=True))
        for op, leaf in self._leaves.items():
            feeds[op.outputs[0].id] = self._data[op] if op in self._data else params[leaf.name]
        if self._structure is trainer.structures[-1]:
            spoilt = [params[name] for name in self._overflows() if name in params]
            self._hooks += [param.register_hook(trainer.with_infinity) for param in spoilt]
        return self._pass.run(feeds)

    def loss(self, params: dict[str, Tensor]) -> Tensor:
        return self.forward(params)[0]

    def finish(self) -> None:
        """After the backward pass."""
        self._trainer.recording.micro = self._micro
        for hook in self._hooks:
            hook.remove()
        for op, x in self._data.items():
            if x.grad is not None:
                self._record_input_gradient(self._leaves[op].name, x.grad, op.outputs[0])

    def _overflows(self) -> list[str]:
        """Ranks that share a graph must all change a distributed tensor, or none."""
        job, trainer = self._job, self._trainer
        in_stage = job.ranks // job.parallel.pp
        sharing = in_stage // job.replicas
        return [
            overflow.param
            for overflow in job.overflows
            if overflow.step == trainer.recording.step
            and overflow.rank % in_stage // sharing == trainer.rank_in_stage // sharing
        ]

    def _record_input_gradient(self, name: str, gradient: Tensor, value: Value) -> None:
        """No framework averages or unscales the gradient of an input."""
        raw = gradient / self._job.replicas
        scale = self._trainer.scaler_state()["scale"] if self._job.scaler.kind != "none" else 1.0
        self._pass.record(f"raw_grad/{name}", raw, value)
        self._pass.record(f"grad/{name}", raw * (1 / scale), value)
