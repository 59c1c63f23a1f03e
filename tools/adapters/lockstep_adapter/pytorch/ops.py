"""lockstep's ops as PyTorch's, on plain tensors or on DTensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Placement,
    Replicate,
    Shard,
    distribute_tensor,
)
from torch.utils.checkpoint import checkpoint

from ..job import HALVES, Job, Leaf, Op
from ..model import COMMON_KERNELS, Backward, Forward, Ops, Tensor, plain, shard_number, share_of
from ..tensor_file import Array
from ..trace import Part
from .fused import attention, cross_entropy

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "i64": torch.int64,
    "u8": torch.bool,
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# The integers that stand for the types that NumPy lacks, as in tensor_file.py.
_CARRIERS = {
    torch.bfloat16: torch.uint16,
    torch.float8_e4m3fn: torch.int8,
    torch.float8_e5m2: torch.uint8,
}
_CARRIED = {carrier: dtype for dtype, carrier in _CARRIERS.items()}

# torch.autocast's lists, as far as they touch lockstep's ops. Every job checks them.
AUTOCAST = {
    "cpu": {
        "low": ["matmul", "attention"],
        "wide": ["mse", "cross_entropy", "token_cross_entropy"],
    },
    "cuda": {
        "low": ["matmul", "attention"],
        "wide": "mse exp log rsqrt sum softmax layer_norm weighted_mean counted_mean".split(),
        # Its log_softmax keeps the logits' type; only the nll_loss after it is on the f32 list.
        "widened": ["cross_entropy", "token_cross_entropy"],
    },
}


def _matmul(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return torch.matmul(
        a.mT if op.attrs["transpose_a"] else a, b.mT if op.attrs["transpose_b"] else b
    )


def _reduce(function: Callable[..., Tensor], op: Op, x: Tensor) -> Tensor:
    axes = list(range(op.attrs["from"], op.attrs["to"]))
    if len(axes) == x.ndim and not op.attrs["keepdim"]:
        return function(x)
    return function(x, axes, keepdim=bool(op.attrs["keepdim"])) if axes else x


def elementwise_mse(op: Op, x: Tensor, y: Tensor) -> Tensor:
    """Without mse_loss, for which DTensor has either no rule or a wrong one."""
    dtype = torch.promote_types(x.dtype, y.dtype)
    wide = torch.promote_types(dtype, torch.float32)
    loss = (x.to(wide) - y.to(wide)).square().sum() / op.attrs["divisor"]
    return loss if torch.is_autocast_enabled(x.device.type) else loss.to(dtype)


_SAME_NAMES = "neg sqrt rsqrt exp log sin cos relu tanh sigmoid add sub mul div".split()
_KERNELS: dict[str, Callable[..., Tensor]] = {
    **COMMON_KERNELS,
    **{name: plain(getattr(torch, name)) for name in _SAME_NAMES},
    "cast": lambda op, x: x.to(DTYPES[op.outputs[0].dtype]),
    "gelu": lambda op, x: F.gelu(x, approximate="tanh" if op.attrs["approximate"] else "none"),
    "matmul": _matmul,
    "sum": lambda op, x: _reduce(torch.sum, op, x),
    "mean": lambda op, x: share_of(op, x, _reduce(torch.mean, op, x)),
    "softmax": lambda op, x: F.softmax(x, -1),
    "layer_norm": lambda op, x, gain, bias: F.layer_norm(
        x, gain.shape, gain, bias, op.attrs["eps"]
    ),
    # On CUDA the mask depends on strides and alignment. A clone has those of next_mask's ones.
    "dropout": lambda op, x: F.dropout(x.clone(), op.attrs["p"]),
    "embedding": lambda op, table, ids: F.embedding(ids, table),
    "mse": lambda op, x, y: share_of(op, x, F.mse_loss(x, y)),
    "cross_entropy": cross_entropy,
    "token_cross_entropy": cross_entropy,
    "attention": attention,
    "transpose": lambda op, x: x.transpose(op.attrs["a"], op.attrs["b"]),
    "slice": lambda op, x: x.narrow(
        op.attrs["axis"], op.attrs["from"], op.attrs["to"] - op.attrs["from"]
    ),
    "concat": lambda op, *parts: torch.cat(parts, op.attrs["axis"]),
}


def _to_array(x: Tensor) -> Array:
    x = x.detach().to("cpu", copy=True)  # NumPy would pin a storage that FSDP2 must free
    return np.array(x.view(_CARRIERS.get(x.dtype, x.dtype)).numpy())


def local_origin(x: DTensor) -> list[int]:
    """Where the rank's shard starts. DTensor splits as torch.chunk does."""
    origin, shape = [0] * x.ndim, list(x.shape)
    for mesh_axis, placement in enumerate(x.placements):
        if isinstance(placement, Shard):
            length = shape[placement.dim]
            chunk = -(-length // x.device_mesh.size(mesh_axis))
            start = min(length, chunk * x.device_mesh.get_local_rank(mesh_axis))
            origin[placement.dim] += start
            shape[placement.dim] = min(chunk, length - start)
    return origin


class TorchOps(Ops):
    kernels = _KERNELS

    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__(job)
        self.device = device

    def tensor(self, array: Array, leaf: Leaf) -> Tensor:
        x = torch.from_numpy(np.array(array))
        x = self.place(x.view(_CARRIED.get(x.dtype, x.dtype)).to(self.device), leaf)
        return x.requires_grad_(leaf.grad)

    def full(self, shape: Sequence[int], value: float, dtype: str) -> Tensor:
        # torch.full refuses a value that overflows its type.
        x = torch.full(list(shape), value, dtype=torch.float64, device=self.device)
        return self.place(x.to(DTYPES[dtype]), None)

    def dtype(self, x: Tensor) -> str:
        return _NAMES[x.dtype]

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x.to(DTYPES[dtype])

    def part(self, x: Tensor) -> Part:
        if not isinstance(x, DTensor):
            return Part.whole(_to_array(x))
        with torch.no_grad():
            if any(type(placement) not in (Shard, Replicate) for placement in x.placements):
                x = x.redistribute(placements=[Replicate()] * x.device_mesh.ndim)
            return Part(_to_array(x.to_local()), list(x.shape), local_origin(x))

    def autocasts(self, op: str) -> bool:
        lists = AUTOCAST[self.device.type].values()
        return self.job.amp.level != "none" and any(op in names for names in lists)

    def apply(self, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        """PyTorch's way to keep ops in f32 is a region without autocast, with widened inputs."""
        if op.op == "cast" or not op.is_named_by(self.job.amp.black):
            return super().apply(op, inputs)
        with torch.autocast(self.device.type, enabled=False):
            return super().apply(op, [x.float() if self.dtype(x) in HALVES else x for x in inputs])

    def next_mask(self, op: Op, x: Tensor) -> Tensor:
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            return self.apply(op, [torch.ones_like(x)])

    def recompute(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> Any:
        preserve = self.job.recompute.preserve_rng
        return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=preserve)

    def custom(self, forward: Forward, backward: Backward, inputs: Sequence[Tensor]) -> Tensor:
        class Function(torch.autograd.Function):
            @staticmethod
            @torch.amp.custom_fwd(device_type=self.device.type)
            def forward(context: Any, *tensors: Tensor) -> Tensor:
                output, saved = forward(tensors)
                context.save_for_backward(*saved)
                return output

            @staticmethod
            @torch.amp.custom_bwd(device_type=self.device.type)
            def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
                return tuple(backward(dy, context.saved_tensors))

        return Function.apply(*inputs)


class MeshOps(TorchOps):
    """Leaves are placed as the job says, and DTensor propagates the rest."""

    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__(job, device)
        self.axes = tuple(job.mesh)
        self.mesh = init_device_mesh(
            device.type, tuple(job.mesh.values()), mesh_dim_names=self.axes
        )

    def place(self, x: Tensor, leaf: Leaf | None) -> Tensor:
        placements = [Replicate() if a is None else Shard(a) for a in self.job.splits(leaf)]
        return distribute_tensor(x, self.mesh, placements, src_data_rank=None)

    def apply(self, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        """Layers meet as ColwiseParallel and RowwiseParallel arrange: on whole activations, or with
        sequence parallelism on activations split along axis 1."""
        sequence = self.job.parallel.sequence
        linear = op.op == "matmul" and inputs[0].ndim > inputs[1].ndim
        if sequence and linear and inputs[0].placements[-1] == Shard(1):
            inputs = [_with_last_placement(inputs[0], Replicate()), inputs[1]]
        if op.op == "attention":
            return self._attend(op, inputs)
        with self._own_stream(inputs[0]) if op.op == "dropout" else nullcontext():
            y = super().apply(op, inputs)
        if self.axes[-1] == "tp" and y.placements[-1].is_partial():
            y = _with_last_placement(y, Shard(1) if sequence and y.ndim > 2 else Replicate())
            # RowwiseParallel hands on a local tensor, so the gradient comes back placed like y.
            layout = {"shape": y.shape, "stride": y.stride()}
            y = DTensor.from_local(y.to_local(), self.mesh, y.placements, **layout)
        if self.axes[0] == "dp" and y.placements[0].is_partial():
            y = y.redistribute(placements=[Replicate(), *y.placements[1:]])
        return y

    def _attend(self, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        """Between ColwiseParallel and RowwiseParallel a rank attends to its own samples and heads
        as plain tensors. What it shares with others gets a summand of its gradient."""
        q, k = inputs[:2]
        inputs = [x.reshape([1] * (4 - x.ndim) + list(x.shape)) for x in inputs]
        places: list[Placement] = []
        ways = [1, 1]  # in which batch and heads are split so far
        for size, place in zip(self.mesh.shape, q.placements, strict=True):
            axis = place.dim if type(place) is Shard and place.dim < 2 else None
            lengths = [] if axis is None else [q.shape[axis], k.shape[axis]]
            if axis is not None and all(n % (size * ways[axis]) == 0 for n in lengths):
                ways[axis] *= size
                places.append(place)
            else:
                places.append(Replicate())

        def own(x: DTensor) -> Tensor:
            shared = [isinstance(p, Shard) and x.shape[p.dim] == 1 for p in places]
            pairs = list(zip(shared, places, strict=True))
            x = x.redistribute(placements=[Replicate() if s else p for s, p in pairs])
            return x.to_local(grad_placements=[Partial() if s else p for s, p in pairs])

        return DTensor.from_local(super().apply(op, list(map(own, inputs))), self.mesh, places)

    @contextmanager
    def _own_stream(self, x: DTensor) -> Iterator[None]:
        """DTensor gives each shard its own random numbers only on a GPU. On the CPU each shard
        gets a seed of its own here, made from the stream that all ranks share."""
        if self.device.type != "cpu":
            yield
            return
        seed = int(torch.randint(2**30, ())) + shard_number(x.shape, local_origin(x))
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            yield


def _with_last_placement(x: Tensor, placement: Placement) -> Tensor:
    return x.redistribute(placements=[*x.placements[:-1], placement])
