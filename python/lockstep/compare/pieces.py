"""A rank's piece of a tensor, and the summary of it that is recorded.

A summary is linear in the whole tensor, with zeros outside the piece. So the summaries of shards
add up to that of the tensor, and the difference of two summaries is the summary of the difference.
A small tensor is its own summary. A large one is laid in rows of SKETCH elements, which are added
with fixed, scattered weights: that keeps norms and inner products to a few percent, and every
element counts. SAMPLE evenly spaced elements follow, so that a failure can show some.
harness/compare/recording.h has the same three numbers.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from .tensors import rank_and_world, scatter, unobserved

WHOLE, SKETCH, SAMPLE = 16384, 1021, 251
ROWS_AT_ONCE = 2048


class Piece(NamedTuple):
    local: torch.Tensor  # The script's own memory.
    shape: tuple[int, ...]  # Of the whole tensor.
    origin: tuple[int, ...]
    summand: tuple[int, ...] = ()  # Its place among the ranks that hold partial sums.
    share: float = 1.0  # Below 1 if those are averaged.

    @property
    def key(self) -> str:
        """Ranks whose pieces have one key are replicas of each other."""
        return "_".join(map(str, (*self.origin, *self.local.shape, *self.summand)))

    @property
    def region(self) -> tuple[slice, ...]:
        return tuple(slice(at, at + n) for at, n in zip(self.origin, self.local.shape))


def piece_of(tensor: torch.Tensor, whole: tuple[int, ...] | None = None) -> Piece:
    """A plain tensor that is an even part of `whole` is taken to be sharded in rank order."""
    if hasattr(tensor, "_local_tensor"):
        return _piece_of_dtensor(tensor)
    shape = tuple(tensor.shape)
    if whole is None or not is_shard(shape, whole):
        return Piece(tensor, shape, (0,) * len(shape))
    rank = rank_and_world()[0]
    return Piece(tensor, whole, tuple(rank * n % full if n else 0 for n, full in zip(shape, whole)))


def is_shard(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    cut = [(n, full) for n, full in zip(shape, whole) if n != full]
    if len(shape) != len(whole) or len(cut) != 1 or 0 in cut[0]:
        return False
    parts, rest = divmod(cut[0][1], cut[0][0])
    return rest == 0 and rank_and_world()[1] % parts == 0


def _piece_of_dtensor(tensor: Any) -> Piece:
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    mesh, placements, local = tensor.device_mesh, tensor.placements, tensor._local_tensor
    _, origin = compute_local_shape_and_global_offset(tensor.shape, mesh, placements)
    partial = [axis for axis, placement in enumerate(placements) if placement.is_partial()]
    averaged = (mesh.size(axis) for axis in partial if placements[axis].reduce_op == "avg")
    return Piece(
        local.wait() if hasattr(local, "wait") else local,
        tuple(tensor.shape),
        tuple(map(int, origin)),
        tuple(mesh.get_local_rank(axis) for axis in partial),
        1 / math.prod(averaged),
    )


def summarize(piece: Piece, scale: float = 1.0) -> torch.Tensor:
    with unobserved():
        whole = piece.local.detach()
        if whole.layout != torch.strided:
            whole = whole.to_dense()
        if whole.is_complex():
            whole = whole.real + whole.imag * math.sqrt(2)
        if tuple(whole.shape) != piece.shape:
            local, whole = whole, whole.new_zeros(piece.shape)
            if local.numel():
                whole[piece.region] = local
        flat = whole.reshape(-1)
        summary = flat.double() if len(flat) <= WHOLE else _sketch(flat)
        return summary.cpu() * (scale * piece.share)


def _sketch(flat: torch.Tensor) -> torch.Tensor:
    count, rest = divmod(len(flat), SKETCH)
    rows, weights = flat[: count * SKETCH].view(count, SKETCH), scatter(count, flat.device)
    sketch = weights.new_zeros(SKETCH)
    for part, its_weights in zip(rows.split(ROWS_AT_ONCE), weights.split(ROWS_AT_ONCE)):
        sketch += its_weights @ part.double()
    sketch[:rest] += flat[count * SKETCH :].double()
    return torch.cat([sketch, flat[:: len(flat) // SAMPLE][:SAMPLE].double()])
