"""Linear layers in FP8, made of torch._scaled_mm as torchao's are. docs/fp8.md has the recipes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from ..job import Job, Op, Unsupported, Value
from ..model import Tensor
from ..trace import Recording
from .ops import DTYPES, TorchOps, local_origin

_OPERANDS = ("x", "w", "dy")
_BLOCK = 128
_ALIGNMENT = 16  # of every length, on CUDA


class _Scaled(NamedTuple):
    """A matrix whose rows run along the sum. By blocks, `inverse` is [rows, blocks of a row]."""

    codes: Tensor
    inverse: Tensor


def _finite_sizes(x: Tensor) -> Tensor:
    return x.detach().float().abs().nan_to_num(0.0, posinf=0.0)


def _amax(x: Tensor) -> Tensor:
    return F.pad(_finite_sizes(x).flatten(), (0, 1)).amax()  # an empty tensor's is 0


def _padded(x: Tensor, rows: int, columns: int) -> Tensor:
    return F.pad(x, (0, -x.shape[1] % columns, 0, -x.shape[0] % rows))


def _amax_of_blocks(x: Tensor, rows: int) -> Tensor:
    sizes = _padded(_finite_sizes(x), rows, _BLOCK)
    blocks = sizes.unflatten(1, (-1, _BLOCK)).unflatten(0, (-1, rows)).amax((1, 3))
    return blocks.repeat_interleave(rows, 0)[: len(x)]


def _quantize(x: Tensor, amax: Tensor, dtype: torch.dtype, powers_of_two: bool) -> _Scaled:
    largest = torch.finfo(dtype).max
    # A Python number over a tensor is multiplied by its reciprocal, which rounds twice.
    scale = torch.where(amax > 0, torch.full_like(amax, largest) / amax, 1.0).clamp(max=2.0**126)
    if powers_of_two:
        scale = (scale.view(torch.int32) >> 23 << 23).view(torch.float32)
    spread = scale.repeat_interleave(_BLOCK, 1)[:, : x.shape[1]] if scale.ndim else scale
    return _Scaled((x.float() * spread).clamp(-largest, largest).to(dtype), scale.reciprocal())


def _aligned(codes: Tensor) -> Tensor:
    return _padded(codes.view(torch.uint8), _ALIGNMENT, _ALIGNMENT).contiguous().view(codes.dtype)


def _multiply(a: _Scaled, b: _Scaled, dtype: torch.dtype) -> Tensor:
    """a times b transposed. The CPU has no scales for blocks, so each block has a call by rows."""
    m, n = len(a.codes), len(b.codes)
    total = torch.zeros(m, n, device=a.codes.device)
    if a.codes.numel() == 0 or b.codes.numel() == 0:
        return total.to(dtype)
    if a.inverse.ndim == 0:
        y = torch._scaled_mm(
            _aligned(a.codes), _aligned(b.codes).T, a.inverse, b.inverse, out_dtype=dtype
        )
        return y[:m, :n].contiguous()
    for block in range(a.inverse.shape[1]):
        left, right = (x.codes[:, block * _BLOCK : (block + 1) * _BLOCK] for x in (a, b))
        of_rows, of_columns = (x.inverse[:, block].contiguous() for x in (a, b))
        total += torch._scaled_mm(
            left.contiguous(),
            right.contiguous().T,
            of_rows[:, None],
            of_columns[None, :],
            out_dtype=torch.float32,
        )
    return total.to(dtype)


class _Product(torch.autograd.Function):
    """x[rows, inputs] times w[outputs, inputs] transposed."""

    @staticmethod
    def forward(context: Any, x: Tensor, w: Tensor, scaled: Callable[..., _Scaled]) -> Tensor:
        context.save_for_backward(x, w)
        context.scaled = scaled
        return _multiply(scaled("x", x), scaled("w", w), x.dtype)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, w), scaled, needed = context.saved_tensors, context.scaled, context.needs_input_grad
        dx = _multiply(scaled("dy", dy), scaled("w", w.T), dy.dtype) if needed[0] else None
        dw = _multiply(scaled("dy", dy.T), scaled("x", x.T), dy.dtype) if needed[1] else None
        return dx, dw, None


def _linear_layers(job: Job, graph: Sequence[Op]) -> list[Op]:
    """The 16-bit matmuls of something that inputs affect by a matrix that only parameters do."""
    values = {value.id: value for op in graph for value in op.outputs}
    roles: dict[int, set[str]] = {}
    for op in graph:
        found = {role for i in op.inputs for role in roles.get(i, ())}
        if op.op == "feed":
            found = {op.name.partition("/")[0]} & {"input", "param"}
        roles |= {value.id: found for value in op.outputs[:1]}
    return [
        op
        for op in graph
        if op.op == "matmul" and not op.custom and not op.attrs["transpose_a"]
        if "input" in roles[op.inputs[0]] and roles.get(op.inputs[1]) == {"param"}
        if len(values[op.inputs[1]].shape) == 2 and op.outputs[0].dtype != "f64"
        if not op.is_named_by(job.amp.black) and not replace(op, op="").is_named_by(job.fp8.exclude)
    ]


class _Split(NamedTuple):
    """How a layer lies along one axis of the mesh, with w as [outputs, inputs]."""

    x: Placement
    w: Placement
    y: Placement
    dx: Placement
    dw: Placement


def _split(x: Placement, w: Placement, last: int, splits_batch: bool) -> _Split:
    if w == Shard(0):
        return _Split(Replicate(), w, Shard(last), Partial(), w)
    if not splits_batch and (w == Shard(1) or x == Shard(last)):
        return _Split(Shard(last), Shard(1), Partial(), Shard(last), Shard(1))
    rows = x if isinstance(x, Shard) and x.dim != last else Shard(0) if splits_batch else None
    if rows is None:
        return _Split(*[Replicate()] * len(_Split._fields))
    return _Split(rows, Replicate(), rows, rows, Partial())


class Fp8Layers:
    """One rank's FP8 layers: their matmul, and the histories of delayed scaling, by node."""

    def __init__(self, ops: TorchOps, recording: Recording, graphs: Sequence[Sequence[Op]]) -> None:
        self._ops, self._job, self._recording = ops, ops.job, recording
        self._operands: dict[Op, dict[str, Value]] = {}
        for graph in graphs if self._job.fp8.scaling != "none" else []:
            values = {value.id: value for op in graph for value in op.outputs}
            for op in _linear_layers(self._job, graph):
                found = [values[i] for i in op.inputs] + op.outputs
                self._operands[op] = dict(zip(_OPERANDS, found, strict=True))
        delayed = self._operands if self._job.fp8.scaling == "delayed" else {}
        shape = (self._job.fp8.history, len(_OPERANDS))
        self._histories = {op.node: torch.zeros(shape, device=ops.device) for op in delayed}
        self._amaxes = {node: torch.zeros_like(rows[0]) for node, rows in self._histories.items()}
        self._traced: set[tuple[Op, str]] = set()
        # FSDP2 and ZeRO average, and so magnify dy, also where the job's own sync adds up.
        self._surplus = self._job.replicas if self._job.parallel.sync == "placement" else 1
        if self._operands and self._surplus.bit_count() > 1:
            raise Unsupported("under ZeRO, FP8 gradients keep their bits only on 2, 4 or 8 ranks")

    def matmul(self, op: Op, a: Tensor, b: Tensor) -> Tensor:
        if op not in self._operands:
            return TorchOps.kernels["matmul"](op, a, b)
        x, w = a, b if op.attrs["transpose_b"] else b.T
        with torch.autocast(self._ops.device.type, enabled=False):
            if isinstance(x, DTensor):
                return self._multiply_shards(op, x, w)
            return self._multiply(op, x, w, {})

    def _multiply_shards(self, op: Op, x: DTensor, w: DTensor) -> Tensor:
        splits = [
            _split(of_x, of_w, x.ndim - 1, axis == "dp")
            for of_x, of_w, axis in zip(x.placements, w.placements, self._job.mesh, strict=True)
        ]
        of_x, of_w, of_y, of_dx, of_dw = zip(*splits, strict=True)
        x = x if x.placements == of_x else x.redistribute(placements=of_x)
        w = w if w.placements == of_w else w.redistribute(placements=of_w)
        origins = {"x": local_origin(x), "w": local_origin(w)}
        origins["dy"] = origins["x"][:-1] + origins["w"][:1]
        local = self._multiply(
            op, x.to_local(grad_placements=of_dx), w.to_local(grad_placements=of_dw), origins
        )
        whole = torch.empty((*x.shape[:-1], len(w)), device="meta")
        return DTensor.from_local(
            local, x.device_mesh, of_y, shape=whole.shape, stride=whole.stride()
        )

    def _multiply(self, op: Op, x: Tensor, w: Tensor, origins: dict[str, list[int]]) -> Tensor:
        x, w = x.to(DTYPES[self._job.amp.dtype]), w.to(DTYPES[self._job.amp.dtype])
        self._trace(op, "x", origins, x)
        self._trace(op, "w", origins, w)
        y = _Product.apply(x.flatten(0, -2), w, partial(self._scaled, op.node))
        y = y.unflatten(0, x.shape[:-1])
        if y.requires_grad:
            y.register_hook(lambda dy: self._trace(op, "dy", origins, dy / self._surplus))
        return y

    def _scaled(self, node: int, operand: str, x: Tensor) -> _Scaled:
        surplus = self._surplus if operand == "dy" else 1
        x = x / surplus
        if node in self._histories:
            amax = self._histories[node][:, _OPERANDS.index(operand)].amax()
        elif self._job.fp8.scaling == "block":
            amax = _amax_of_blocks(x, _BLOCK if operand == "w" else 1)
        else:
            amax = _amax(x)
        dtype = DTYPES["e5m2" if operand == "dy" else "e4m3"]
        codes, inverse = _quantize(x, amax, dtype, self._job.fp8.powers_of_two)
        return _Scaled(codes, inverse * surplus)

    def _trace(self, op: Op, operand: str, origins: dict[str, list[int]], x: Tensor) -> None:
        """Only the first execution counts: a recomputed one that differs must show as a fault."""
        if (op, operand) in self._traced:
            return
        self._traced.add((op, operand))
        if op.node in self._amaxes:
            seen = self._amaxes[op.node][_OPERANDS.index(operand)]
            seen.copy_(torch.maximum(seen, _amax(x)))
        value, start = self._operands[op][operand], origins.get(operand, [0] * x.ndim)
        if operand == "w" and not op.attrs["transpose_b"]:
            x, start = x.T, start[::-1]
        origin = [a + b for a, b in zip(start, value.origin, strict=True)]
        part = replace(self._ops.part(x), global_shape=value.global_shape, origin=origin)
        self._recording.add(f"fp8/{op.node}/{operand}", part)

    def end_step(self) -> None:
        self._traced.clear()
        for node, amaxes in self._amaxes.items():
            if self._job.ranks > 1:
                dist.all_reduce(amaxes, dist.ReduceOp.MAX)
            self._histories[node] = torch.cat([amaxes[None], self._histories[node][:-1]])
            amaxes.zero_()

    def record_state(self) -> None:
        for node, history in self._histories.items():
            self._recording.add(f"amax/{node}", self._ops.part(history))

    def state_dict(self) -> dict[int, Tensor]:
        return self._histories

    def load_state_dict(self, histories: dict[int, Tensor]) -> None:
        self._histories = histories
