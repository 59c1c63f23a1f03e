"""A training step made of PyTorch's autocast, scaler, wrappers, clip, optimizers and schedules."""

import io
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from ..job import Job
from ..model import Tensor
from ..trainer import Trainer
from .fp8 import Fp8Layers
from .ops import DTYPES, MeshOps, TorchOps, local_origin

_MOMENTS = {"m": "exp_avg", "v": "exp_avg_sq"}
_STATES = {"momentum": {"velocity": "momentum_buffer"}, "adam": _MOMENTS, "adamw": _MOMENTS}


class _Model(torch.nn.Module):
    def __init__(self, params: dict[str, Tensor]) -> None:
        super().__init__()
        self.names = list(params)
        self.weights = torch.nn.ParameterList(params.values())

    def named(self) -> dict[str, Tensor]:
        return dict(zip(self.names, self.weights, strict=True))

    def forward(self, function: Callable[[dict[str, Tensor]], Tensor]) -> Tensor:
        return function(self.named())


class _NoUpdate(torch.optim.Optimizer):
    """GradScaler finds the gradients through an optimizer, even where nothing is to be updated."""

    def __init__(self, params: Any, lr: float) -> None:
        super().__init__(params, {"lr": lr})

    def step(self, closure: Any = None) -> None:
        pass


class TorchTrainer(Trainer):
    def __init__(self, job: Job, rank: int, device: torch.device) -> None:
        super().__init__(job, rank)
        self.device = device
        self.ops: TorchOps = (MeshOps if self.placed else TorchOps)(job, device)
        parallel = job.parallel
        self.reduce_dtype = DTYPES[parallel.reduce_dtype] if parallel.has_reduce_dtype else None
        self.stepped = False

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def build(self) -> None:
        job = self.job
        leaves = {leaf.name: self.ops.tensor(job.drawn(leaf), leaf) for leaf in job.params}
        self.model = _Model(
            {name: torch.nn.Parameter(x, not job.leaves[name].frozen) for name, x in leaves.items()}
        )
        self.wrapped = self.model
        if job.replicas > 1 and not job.forward_only:
            self.wrapped = self._shard_fully() if job.parallel.zero == 2 else self._replicate()
        self.params = self.model.named()
        self.optimizer = self._make_optimizer()
        self.optimizer.register_step_post_hook(lambda *_: setattr(self, "stepped", True))
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, [group.rate for group in job.groups]
        )
        self.scaler = self._make_scaler()
        graphs = job.parts[self.rank if job.replicas > 1 else 0]
        self.fp8 = Fp8Layers(self.ops, self.recording, graphs)
        self.ops.kernels = {**self.ops.kernels, "matmul": self.fp8.matmul}

    def _run_step(self) -> None:
        super()._run_step()
        self.fp8.end_step()

    def _record_state(self) -> None:
        super()._record_state()
        self.fp8.record_state()

    def _replicate(self) -> DistributedDataParallel:
        size = self.job.parallel.bucket_bytes
        options: dict[str, Any] = {"bucket_cap_mb": size / 2**20} if size else {}
        wrapped = DistributedDataParallel(
            self.model, find_unused_parameters=self.has_unused_params, **options
        )
        if self.reduce_dtype == torch.float16:
            wrapped.register_comm_hook(None, default_hooks.fp16_compress_hook)
        elif self.reduce_dtype == torch.bfloat16:
            wrapped.register_comm_hook(None, default_hooks.bf16_compress_hook)
        return wrapped

    def _shard_fully(self) -> Any:
        """FSDP2 that keeps its parameters until backward ends is ZeRO's second stage."""
        return fully_shard(
            self.model,
            mesh=init_device_mesh(self.device.type, (self.job.replicas,)),
            reshard_after_forward=False,
            mp_policy=MixedPrecisionPolicy(reduce_dtype=self.reduce_dtype),
        )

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
        if self.job.parallel.zero == 1:
            return ZeroRedundancyOptimizer(groups, kind, lr=1.0, **options)
        optimizer: torch.optim.Optimizer = kind(groups, lr=1.0, **options)
        return optimizer

    def _make_scaler(self) -> torch.amp.GradScaler:
        spec = self.job.scaler
        kind: Any = torch.amp.GradScaler
        if spec.kind == "dynamic":
            return kind(self.device.type, spec.init, spec.grow, spec.shrink, spec.grow_after)
        return kind(self.device.type, spec.init, enabled=spec.kind == "static")

    def forward(self, function: Callable[[dict[str, Tensor]], Tensor]) -> Tensor:
        amp = self.job.amp
        if amp.level == "none":
            return self.wrapped(function)
        with torch.autocast(self.device.type, DTYPES[amp.dtype]):
            return self.wrapped(function)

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
        elif self.job.replicas > 1 and self.job.parallel.sync == "manual":
            gradients = [param.grad for param in self.with_gradients()]
            fused = torch.cat([gradient.flatten() for gradient in gradients])
            fused = fused.to(self.reduce_dtype or fused.dtype) / self.job.replicas
            dist.all_reduce(fused)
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
