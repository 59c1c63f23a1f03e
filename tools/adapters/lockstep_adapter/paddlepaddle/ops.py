"""lockstep's ops as Paddle's, on plain tensors or on distributed ones."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle
import paddle.distributed as dist
import paddle.nn.functional as F
from paddle.distributed.fleet.utils import recompute

from ..job import Job, Leaf, Op, Unsupported
from ..model import (
    COMMON_KERNELS,
    Backward,
    Forward,
    Ops,
    Tensor,
    plain,
    reduced_loss,
    shard_number,
    share_of,
)
from ..tensor_file import Array, cut
from ..trace import Part

DTYPES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "i64": "int64",
    "u8": "bool",
}
_NAMES = {getattr(paddle, dtype): name for name, dtype in DTYPES.items()}

# Where Paddle's AMP lists know an op by other names than lockstep's.
AMP_NAMES = {
    "add": ["elementwise_add"],
    "sub": ["elementwise_sub"],
    "mul": ["elementwise_mul"],
    "div": ["elementwise_div"],
    "matmul": ["matmul_v2"],
    "neg": ["scale"],
    "reshape": ["reshape2"],
    "transpose": ["transpose2"],
    "sum": ["reduce_sum"],
    "mean": ["reduce_mean"],
    "embedding": ["lookup_table_v2"],
    "cross_entropy": ["softmax_with_cross_entropy"],
}


def _reduce(function: Callable[..., Tensor], op: Op, x: Tensor) -> Tensor:
    axes = list(range(op.attrs["from"], op.attrs["to"]))
    return function(x, axis=axes, keepdim=bool(op.attrs["keepdim"])) if axes else x


def _cross_entropy(op: Op, logits: Tensor, labels: Tensor, all_labels: Tensor = None) -> Tensor:
    ignored, smoothing = op.attrs.get("ignore_index", -100), op.attrs.get("smoothing", 0.0)
    if smoothing and (labels == ignored).any():
        raise Unsupported("Paddle's cross_entropy has no ignore_index beside label_smoothing")

    def loss(reduction: str) -> Tensor:
        options = {"ignore_index": ignored, "label_smoothing": smoothing}
        return F.cross_entropy(logits, labels.unsqueeze(-1), reduction=reduction, **options)

    if op.reduction:
        return reduced_loss(op.reduction, loss, labels, all_labels)
    return loss("none").squeeze(-1)


def _attention(op: Op, q: Tensor, k: Tensor, v: Tensor, mask: Tensor = None) -> Tensor:
    """Paddle has tokens before heads, and takes a mask or is_causal. Its flash kernel takes no
    scale, so the usual one is left out."""
    causal, scale = bool(op.attrs["causal"]), op.attrs["scale"]
    if mask is not None:
        pairs = [*q.shape[:3], k.shape[2]]
        seen = paddle.ones(pairs, "int64")
        seen = seen.tril() if causal else seen
        if not mask.is_floating_point():
            seen, mask = seen * mask, paddle.zeros(pairs, q.dtype)
        hidden = paddle.full(pairs, -math.inf, mask.dtype)
        mask, causal = paddle.where(seen != 0, mask.expand(pairs), hidden), False
        if (mask == -math.inf).all(-1).any():
            raise Unsupported("Paddle's attention has no rule for a query that sees no key")
    usual = scale == 1 / math.sqrt(q.shape[3])
    q, k, v = (x.transpose([0, 2, 1, 3]) for x in (q, k, v))
    y = F.scaled_dot_product_attention(q, k, v, mask, 0.0, causal, scale=None if usual else scale)
    return y.transpose([0, 2, 1, 3])


def _transpose(op: Op, x: Tensor) -> Tensor:
    a, b = op.attrs["a"], op.attrs["b"]
    return paddle.transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


_SAME_NAMES = "neg sqrt rsqrt exp log sin cos tanh add".split()
_KERNELS: dict[str, Callable[..., Tensor]] = {
    **COMMON_KERNELS,
    **{name: plain(getattr(paddle, name)) for name in _SAME_NAMES},
    "sub": plain(paddle.subtract),
    "mul": plain(paddle.multiply),
    "div": plain(paddle.divide),
    "relu": plain(F.relu),
    "sigmoid": plain(F.sigmoid),
    "softmax": plain(F.softmax),
    "cast": lambda op, x: x.astype(DTYPES[op.outputs[0].dtype]),
    "gelu": lambda op, x: F.gelu(x, approximate=bool(op.attrs["approximate"])),
    "matmul": lambda op, a, b: paddle.matmul(
        a, b, bool(op.attrs["transpose_a"]), bool(op.attrs["transpose_b"])
    ),
    "sum": lambda op, x: _reduce(paddle.sum, op, x),
    "mean": lambda op, x: share_of(op, x, _reduce(paddle.mean, op, x)),
    "layer_norm": lambda op, x, gain, bias: F.layer_norm(
        x, gain.shape, gain, bias, op.attrs["eps"]
    ),
    "dropout": lambda op, x: F.dropout(x, op.attrs["p"]),
    "embedding": lambda op, table, ids: F.embedding(ids, table),
    "mse": lambda op, x, y: share_of(op, x, F.mse_loss(x, y)),
    "cross_entropy": _cross_entropy,
    "token_cross_entropy": _cross_entropy,
    "attention": _attention,
    "transpose": _transpose,
    "slice": lambda op, x: paddle.slice(
        x, [op.attrs["axis"]], [op.attrs["from"]], [op.attrs["to"]]
    ),
    "concat": lambda op, *parts: paddle.concat(parts, op.attrs["axis"]),
}


class PaddleOps(Ops):
    kernels = _KERNELS

    def tensor(self, array: Array, leaf: Leaf) -> Tensor:
        x = paddle.to_tensor(np.array(array), stop_gradient=not leaf.grad)
        if leaf.role == "param":
            initializer = paddle.nn.initializer.Constant(0)
            param = paddle.create_parameter(x.shape, x.dtype, default_initializer=initializer)
            param.set_value(x)
            param.trainable = not leaf.frozen
            x = param
        return self.place(x, leaf)

    def full(self, shape: Sequence[int], value: float, dtype: str) -> Tensor:
        return self.place(paddle.to_tensor(np.full(shape, value)).astype(DTYPES[dtype]), None)

    def dtype(self, x: Tensor) -> str:
        return _NAMES[x.dtype]

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x.astype(DTYPES[dtype])

    def part(self, x: Tensor) -> Part:
        return Part.whole(np.array(x.numpy()))

    def autocasts(self, op: str) -> bool:
        return self.job.amp.level != "none"

    def next_mask(self, op: Op, x: Tensor) -> Tensor:
        state = paddle.get_rng_state()
        mask = self.apply(op, [paddle.ones_like(x)])
        paddle.set_rng_state(state)
        return mask

    def recompute(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> Any:
        outputs = recompute(function, *inputs, preserve_rng_state=self.job.recompute.preserve_rng)
        return outputs if isinstance(outputs, tuple | list) else [outputs]

    def custom(self, forward: Forward, backward: Backward, inputs: Sequence[Tensor]) -> Tensor:
        wanted = [not x.stop_gradient for x in inputs]

        class Function(paddle.autograd.PyLayer):
            @staticmethod
            def forward(context: Any, *tensors: Tensor) -> Tensor:
                output, saved = forward(tensors)
                context.save_for_backward(*saved)
                # PyLayer takes an input that comes back for an update in place.
                return output.clone() if any(output is x for x in tensors) else output

            @staticmethod
            def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
                gradients = backward(dy, context.saved_tensor())
                return tuple(g if want else None for g, want in zip(gradients, wanted, strict=True))

        return Function.apply(*inputs)


class MeshOps(PaddleOps):
    """Leaves are placed as the job says, and Paddle's SPMD rules propagate the rest."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        ranks = np.arange(job.ranks).reshape(list(job.mesh.values()))
        self.mesh = dist.ProcessMesh(ranks, dim_names=list(job.mesh))

    def place(self, x: Tensor, leaf: Leaf | None) -> Tensor:
        chosen = [dist.Replicate() if a is None else dist.Shard(a) for a in self.job.splits(leaf)]
        for size, placement in zip(self.mesh.shape, chosen, strict=True):
            if placement.is_shard() and x.shape[placement.get_dim()] % size:
                raise Unsupported("Paddle's distributed tensors need shards of equal size")
        return dist.shard_tensor(x, self.mesh, chosen, stop_gradient=x.stop_gradient)

    def apply(self, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        """With sequence parallelism, activations are split along axis 1 between linear layers."""
        if op.op == "dropout":
            return self._drop(op, inputs[0])
        if not self.job.parallel.sequence or op.op != "matmul" or inputs[1].ndim != 2:
            return super().apply(op, inputs)
        x, weight = inputs
        if x.ndim > 2 and x.placements[-1].is_shard(1):
            x = dist.reshard(x, self.mesh, [*x.placements[:-1], dist.Replicate()])
        y = super().apply(op, [x, weight])
        if y.ndim > 2 and y.placements[-1].is_partial():
            y = dist.reshard(y, self.mesh, [*y.placements[:-1], dist.Shard(1)])
        return y

    def _drop(self, op: Op, x: Tensor) -> Tensor:
        """In eager mode it is the model that gives each shard a random stream of its own."""
        seed = paddle.randint(2**30).item() + shard_number(x.shape, self._place_of(x)[0])
        shared = paddle.get_rng_state()
        paddle.seed(seed)
        y = super().apply(op, [x])
        paddle.set_rng_state(shared)
        return y

    def _place_of(self, x: Tensor) -> tuple[list[int], list[int]]:
        """The origin and shape of this rank's share."""
        origin, shape = [0] * x.ndim, list(x.shape)
        indices = np.unravel_index(dist.get_rank(), self.mesh.shape)
        for size, index, placement in zip(self.mesh.shape, indices, x.placements, strict=True):
            if placement.is_shard():
                axis = placement.get_dim()
                start, end = (shape[axis] * int(at) // size for at in (index, index + 1))
                origin[axis] += start
                shape[axis] = end - start
        return origin, shape

    def part(self, x: Tensor) -> Part:
        if not x.is_dist():
            return super().part(x)
        with paddle.no_grad():
            whole = dist.reshard(x, self.mesh, [dist.Replicate()] * self.mesh.ndim)
        array = np.array(whole._local_value().numpy()).reshape(x.shape)
        origin, shape = self._place_of(x)
        return Part(cut(array, origin, shape), array.shape, origin)
