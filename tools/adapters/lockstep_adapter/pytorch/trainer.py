"""A training step made of PyTorch's autocast, scaler, wrappers, clip, optimizers and schedules."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor

from ..job import Job
from ..model import Tensor
from ..trace import Part
from ..trainer import Trainer
from .fp8 import Fp8Layers
from .module import Model, reduce_dtype, replicate, shard_fully
from .ops import DTYPES, MeshOps, TorchOps, local_origin

_MOMENTS = {"m": "exp_avg", "v": "exp_avg_sq"}
_STATES = {"momentum": {"velocity": "momentum_buffer"}, "adam": _MOMENTS, "adamw": _MOMENTS}


class _NoUpdate(torch.optim.Optimizer):
    """GradScaler finds the gradients through an optimizer, even where nothing is to be updated."""

    def __init__(self, params: Any, lr: float) -> None:
        super().__init__(params, {"lr": lr})

    def step(self, closure: Any = None) -> None:
        pass


class TorchTrainer(Trainer):
    scaler_kind: Any = torch.amp.GradScaler

    def __init__(self, job: Job, rank: int, device: torch.device) -> None:
        super().__init__(job, rank)
        self.device = device
        self.ops: TorchOps = (MeshOps if self.placed else TorchOps)(job, device)
        if dist.is_available() and dist.is_initialized() and not self.placed:
            sizes = (job.parallel.pp, job.replicas)
            self.mesh = init_device_mesh(device.type, sizes, mesh_dim_names=("pp", "dp"))
        self.reduce_dtype = reduce_dtype(job)
        self.stepped = False

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def build(self) -> None:
        job = self.job
        params = {
            leaf.name: torch.nn.Parameter(self.ops.tensor(job.drawn(leaf), leaf), not leaf.frozen)
            for leaf in self.held
        }
        self.model = Model(params, self._kept_wide() if job.narrows_params else ())
        self.wrapped = self._shard_or_replicate()
        self.params = self.model.named()
        self.optimizer = self._make_optimizer()
        self.optimizer.register_step_post_hook(lambda *_: setattr(self, "stepped", True))
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, [group.rate for group in job.groups]
        )
        self.scaler = self._make_scaler()
        self.fp8 = Fp8Layers(self.ops, self.recording, self.graphs)
        self.ops.kernels = {**self.ops.kernels, "matmul": self.fp8.matmul}

    def _run_step(self) -> None:
        super()._run_step()
        self.fp8.end_step()

    def _record_state(self) -> None:
        super()._record_state()
        self.fp8.record_state()

    def _kept_wide(self) -> set[str]:
        """O2 narrows only f32 parameters, and not a norm's gain and bias."""
        graph = self.graphs[0]
        of_norms = {i for op in graph if op.op == "layer_norm" for i in op.inputs[1:]}
        names = {op.name for op in graph if op.op == "feed" and op.outputs[0].id in of_norms}
        return {
            leaf.name
            for leaf in self.held
            if f"param/{leaf.name}" in names or self.job.drawn(leaf).dtype != "float32"
        }

    def _shard_or_replicate(self) -> torch.nn.Module:
        job = self.job
        if job.narrows_params or (job.parallel.zero >= 2 and job.replicas > 1):
            return shard_fully(self.model, job, self.mesh["dp"])
        if job.replicas == 1 or job.forward_only:
            return self.model
        return replicate(self.model, job, self.mesh["dp"], self.has_unused_params)

    def running_params(self) -> dict[str, Part]:
        """FSDP2 makes the 16-bit parameters as it gathers them."""
        if not (self.job.narrows_params and self.model.names):
            return super().running_params()
        self.model.unshard()
        gathered = {name: self.ops.part(x) for name, x in self.model.own().items()}
        self.model.reshard()
        return super().running_params() | gathered

    def _make_optimizer(self) -> torch.optim.Optimizer:
        """The base rate is 1, so that the schedule's factors are the job's rates."""
        spec = self.job.optimizer
        moments = {"betas": (spec.beta1, spec.beta2), "eps": spec.eps}
        kinds: dict[str, tuple[Any, dict[str, Any]]] = {
            "none": (_NoUpdate, {}),
            "sgd": (torch.optim.SGD, {}),
            "momentum": (torch.optim.SGD, {"momentum": spec.momentum}),
            "adam": (torch.optim.Adam, moments),
            "adamw": (torch.optim.AdamW, moments),
        }
        kind, options = kinds[spec.kind]
        groups = [
            {"params": self.group_members(index), "weight_decay": group.weight_decay}
            for index, group in enumerate(self.job.groups)
        ]
        if self.job.parallel.zero == 1 and self.params:
            return ZeroRedundancyOptimizer(
                groups, kind, self.mesh["dp"].get_group(), lr=1.0, **options
            )
        optimizer: torch.optim.Optimizer = kind(groups, lr=1.0, **options)
        return optimizer

    def _make_scaler(self) -> torch.amp.GradScaler:
        spec = self.job.scaler
        options = {"init_scale": spec.init, "enabled": spec.kind != "none"}
        if spec.kind == "dynamic":
            options |= {"growth_factor": spec.grow, "growth_interval": spec.grow_after}
            options |= {"backoff_factor": spec.shrink}
        return self.scaler_kind(self.device.type, **options)

    def autocast(self) -> AbstractContextManager[Any]:
        amp = self.job.amp
        if amp.level == "none":
            return nullcontext()
        context: AbstractContextManager[Any] = torch.autocast(self.device.type, DTYPES[amp.dtype])
        return context

    def forward(self, function: Callable[[dict[str, Tensor]], Tensor]) -> Tensor:
        self.model.function = function
        with self.autocast():
            return self.wrapped()

    def backward(self, loss: Tensor) -> None:
        loss = loss.to_local() if self.placed else loss
        if loss.requires_grad:
            self.scaler.scale(loss).backward()

    def with_infinity(self, gradient: Tensor) -> Tensor:
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        if not isinstance(gradient, DTensor):
            gradient.view(-1)[0] = torch.inf
        elif not any(local_origin(gradient)):
            gradient.to_local().view(-1)[0] = torch.inf
        return gradient

    def reduce_gradients(self) -> None:
        if self.placed:
            for param in self.with_gradients():
                gradient = param.grad.to(self.reduce_dtype or param.dtype)
                param.grad = gradient.redistribute(placements=param.placements).to(param.dtype)
        elif self.job.replicas > 1 and self.job.parallel.sync == "manual" and self.with_gradients():
            gradients = [param.grad for param in self.with_gradients()]
            fused = torch.cat([gradient.flatten() for gradient in gradients])
            fused = fused.to(self.reduce_dtype or fused.dtype) / self.job.replicas
            dist.all_reduce(fused, group=self.mesh["dp"].get_group())
            parts = fused.split([gradient.numel() for gradient in gradients])
            for gradient, part in zip(gradients, parts, strict=True):
                gradient.copy_(part.view_as(gradient))

    def unscale(self) -> None:
        self.scaler.unscale_(self.optimizer)

    def clip(self) -> None:
        params = self.with_gradients()
        for group in [params] if self.job.clip.kind == "global_norm" else params:
            torch.nn.utils.clip_grad_norm_(group, self.job.clip.limit)

    def update(self) -> bool:
        self.stepped = False
        self.scaler.step(self.optimizer)
        self.scaler.update(self.job.scaler.init if self.job.scaler.kind == "static" else None)
        if self.stepped:
            self.schedule.step()
        self.model.zero_grad()
        return self.stepped

    def learning_rate(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    def scaler_state(self) -> dict[str, float]:
        state = self.scaler.state_dict()
        if self.job.scaler.kind == "static":
            return {"scale": state["scale"]}
        return {"scale": state["scale"], "scaler/good": state["_growth_tracker"]}

    def _own_optimizer(self) -> torch.optim.Optimizer:
        """The optimizer that holds this rank's share of the state."""
        return getattr(self.optimizer, "optim", self.optimizer)

    def optimizer_state(self, name: str) -> dict[str, Tensor]:
        param, optimizer = self.params[name], self._own_optimizer()
        if not any(param is own for group in optimizer.param_groups for own in group["params"]):
            return {}
        # An optimizer makes its state, from zeros, when it first updates a parameter.
        state = optimizer.state.get(param, {})
        keys = _STATES.get(self.job.optimizer.kind, {})
        return {key: state.get(own, torch.zeros_like(param)) for key, own in keys.items()}

    def _stateful(self) -> list[Any]:
        return [self.model, self._own_optimizer(), self.schedule, self.scaler, self.fp8]

    def _generator(self) -> Any:
        return torch.cuda if self.device.type == "cuda" else torch

    def save(self) -> bytes:
        file = io.BytesIO()
        states = [part.state_dict() for part in self._stateful()]
        # ZeRO hands the rates to the rank's own optimizer only when it steps.
        rates = [group["lr"] for group in self.optimizer.param_groups]
        torch.save((states, rates, self._generator().get_rng_state()), file)
        return file.getvalue()

    def load(self, saved: bytes) -> None:
        states, rates, random_state = torch.load(io.BytesIO(saved), weights_only=False)
        for part, state in zip(self._stateful(), states, strict=True):
            part.load_state_dict(state)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        self._generator().set_rng_state(random_state)
