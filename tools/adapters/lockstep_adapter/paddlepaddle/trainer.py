"""A training step made of Paddle's AMP, scaler, DataParallel, clips, optimizers and schedules."""

import io
from collections.abc import Callable
from typing import Any

import paddle
from paddle.amp.auto_cast import amp_global_state
from paddle.distributed.fleet.utils.hybrid_parallel_util import fused_allreduce_gradients

from ..job import HALVES, Job
from ..model import Tensor
from ..trainer import Trainer
from .ops import AMP_NAMES, DTYPES, MeshOps, PaddleOps

_MOMENTS = {"m": "moment1", "v": "moment2"}
_STATES = {"momentum": {"velocity": "velocity"}, "adam": _MOMENTS, "adamw": _MOMENTS}


class _Holder(paddle.nn.Layer):
    def __init__(self, params: list[Tensor]) -> None:
        super().__init__()
        for index, param in enumerate(params):
            self.add_parameter(str(index), param)


class _NormHolder(_Holder):
    """Gains and biases of norms, which O2 leaves in f32."""


class _Model(paddle.nn.Layer):
    def __init__(self, params: dict[str, Tensor], norms: set[str]) -> None:
        super().__init__()
        self.holders = paddle.nn.LayerList(
            (_NormHolder if name in norms else _Holder)([param]) for name, param in params.items()
        )

    def forward(self, function: Callable[[], Tensor]) -> Tensor:
        return function()


def _amp_list(names: list[str]) -> set[str]:
    return {alias for name in names for alias in [name, *AMP_NAMES.get(name, [])]}


class PaddleTrainer(Trainer):
    def __init__(self, job: Job, rank: int) -> None:
        super().__init__(job, rank)
        self.ops = MeshOps(job) if self.placed else PaddleOps(job)

    def seed(self, seed: int) -> None:
        paddle.seed(seed)

    def build(self) -> None:
        job = self.job
        # A saved optimizer finds its parameters by name, so names start afresh.
        paddle.utils.unique_name.switch()
        amp_global_state().__init__()  # or it would widen the gradients of the forgotten model
        self.params = {leaf.name: self.ops.tensor(job.drawn(leaf), leaf) for leaf in job.params}
        if any(self.ops.dtype(param) == "f64" for param in self.params.values()):
            paddle.set_default_dtype("float64")  # which is also the learning rate's
        self.model = _Model(self.params, self._norm_params())
        self.schedule = paddle.optimizer.lr.LambdaDecay(1.0, job.optimizer.rate)
        self.optimizer = self._make_optimizer()
        if job.amp.level == "O2" and job.amp.cast_params:
            self.model, self.optimizer = paddle.amp.decorate(
                self.model,
                self.optimizer,
                level="O2",
                dtype=DTYPES[job.amp.dtype],
                master_weight=job.amp.master_weights,
                master_grad=job.amp.master_grad,
                excluded_layers=[_NormHolder],
            )
        self.wrapped = self._replicate() if job.replicas > 1 and self.params else self.model
        self.scaler = self._make_scaler()
        if self.placed:
            self.scaler = paddle.distributed.shard_scaler(self.scaler)

    def _norm_params(self) -> set[str]:
        graph = self.job.parts[0][0]
        read = {i for op in graph if op.op == "layer_norm" for i in op.inputs[1:]}
        feeds = self.structures[0].feeds
        return {self.job.leaf_of(op).name for op in feeds if op.outputs[0].id in read}

    def _replicate(self) -> Any:
        size = self.job.parallel.bucket_bytes // 2**20
        options = {"comm_buffer_size": size, "last_comm_buffer_size": size} if size else {}
        return paddle.DataParallel(
            self.model, find_unused_parameters=self.has_unused_params, **options
        )

    def _make_optimizer(self) -> Any:
        """The scaler needs an optimizer, so a job without one gets one that never steps."""
        spec = self.job.optimizer
        moments = {"beta1": spec.beta1, "beta2": spec.beta2, "epsilon": spec.eps}
        kinds: dict[str, tuple[Any, dict[str, Any]]] = {
            "none": (paddle.optimizer.SGD, {}),
            "sgd": (paddle.optimizer.SGD, {}),
            "momentum": (paddle.optimizer.Momentum, {"momentum": spec.momentum}),
            "adam": (paddle.optimizer.Adam, moments),
            "adamw": (paddle.optimizer.AdamW, moments),
        }
        kind, options = kinds[spec.kind]
        decay = float(spec.weight_decay) if spec.weight_decay or spec.kind == "adamw" else None
        params = list(self.params.values())
        if len(self.job.groups) > 1:
            params = [
                {
                    "params": self.group_members(index),
                    "learning_rate": self.job.rate_factor(group),
                    "weight_decay": float(group.weight_decay),
                }
                for index, group in enumerate(self.job.groups)
            ]
        optimizer = kind(self.schedule, parameters=params, weight_decay=decay, **options)
        if spec.kind == "none":
            optimizer.step = lambda: None
        return optimizer

    def _make_scaler(self) -> Any:
        spec = self.job.scaler
        if spec.kind == "dynamic":
            return paddle.amp.GradScaler(
                True, spec.init, spec.grow, spec.shrink, spec.grow_after, spec.shrink_after
            )
        return paddle.amp.GradScaler(
            spec.kind == "static", spec.init, use_dynamic_loss_scaling=False
        )

    def forward(self, function: Callable[[dict[str, Tensor]], Tensor]) -> Tensor:
        amp = self.job.amp
        if amp.level == "none":
            return self.wrapped(lambda: function(self.params))
        lists = _amp_list(amp.white), _amp_list(amp.black)
        with paddle.amp.auto_cast(True, *lists, level=amp.level, dtype=DTYPES[amp.dtype]):
            return self.wrapped(lambda: function(self.params))

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def with_infinity(self, gradient: Tensor) -> Tensor:
        flat = gradient.flatten().clone()
        flat[0] = float("inf")
        return flat.reshape(gradient.shape)

    def reduce_gradients(self) -> None:
        if self.placed:
            for param in self.with_gradients():
                self._set_gradient(param, param.grad)
        elif self.job.replicas > 1 and self.job.parallel.sync == "manual":
            fused_allreduce_gradients(list(self.params.values()), None)

    def unscale(self) -> None:
        # shard_scaler replaces the method that step() calls, which unscale_() goes around.
        (self.scaler._unscale if self.placed else self.scaler.unscale_)(self.optimizer)

    def clip(self) -> None:
        by_global_norm = self.job.clip.kind == "global_norm"
        kind = paddle.nn.ClipGradByGlobalNorm if by_global_norm else paddle.nn.ClipGradByNorm
        pairs = [(param, param.grad) for param in self.with_gradients()]
        for param, gradient in kind(self.job.clip.limit)(pairs):
            self._set_gradient(param, gradient)

    def _set_gradient(self, param: Tensor, gradient: Tensor) -> None:
        if self.placed:  # a partial sum is added up, so that it is placed as its parameter is
            gradient = paddle.distributed.reshard(gradient, param.process_mesh, param.placements)
            param._copy_gradient_from(gradient)
        else:
            param.grad = gradient

    def update(self) -> bool:
        self.scaler.step(self.optimizer)
        # The scaler always calls the optimizer, and tells it by this flag to do nothing.
        applied = not self.optimizer._get_auxiliary_var("found_inf")
        self.scaler.update()
        if applied:
            self.schedule.step()
        self.optimizer.clear_grad()
        return applied

    def learning_rate(self) -> float:
        return float(self.optimizer.get_lr())

    def scaler_state(self) -> dict[str, float]:
        state = self.scaler.state_dict()
        scale = {"scale": state["scale"].item()}
        if self.job.scaler.kind == "static":
            return scale
        return scale | {"scaler/good": state["incr_count"], "scaler/bad": state["decr_count"]}

    def master(self, name: str) -> Tensor:
        """An optimizer makes its masters, like its state, when it first updates a parameter."""
        param = self.params[name]
        if not self.job.amp.master_weights or self.ops.dtype(param) not in HALVES:
            return param
        masters = self.optimizer.state_dict().get("master_weights", {})
        return masters[param.name] if param.name in masters else param.astype("float32")

    def optimizer_state(self, name: str) -> dict[str, Tensor]:
        weight = self.master(name)
        keys = _STATES.get(self.job.optimizer.kind, {})
        state = self.optimizer.state_dict()
        zeros = paddle.zeros_like(weight)
        return {key: state.get(f"{weight.name}_{own}_0", zeros) for key, own in keys.items()}

    def save(self) -> bytes:
        file = io.BytesIO()
        random_states = paddle.get_rng_state()
        paddle.save(
            [
                self.model.state_dict(),
                self.optimizer.state_dict(),
                self.scaler.state_dict(),
                random_states,
            ],
            file,
        )
        return file.getvalue()

    def load(self, saved: bytes) -> None:
        model, optimizer, scaler, random_states = paddle.load(io.BytesIO(saved))
        self.model.set_state_dict(model)
        self.optimizer.set_state_dict(optimizer)
        self.scaler.load_state_dict(scaler)
        paddle.set_rng_state(random_states)
