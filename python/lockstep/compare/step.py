"""What one rank records of one step: weights, gradients, updated weights and buffers."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..calls.dtypes import BY_TORCH
from .names import Names
from .pieces import Piece, piece_of, summarize
from .tensors import unobserved

# Beside the largest gradient, what f64's own rounding leaves of a sum that cancels.
RESIDUE = 2.0**-43


class Step:
    def __init__(self, names: Names, shapes: dict[str, tuple[int, ...]]) -> None:
        """`shapes` are those of the leader's parameters."""
        self.names, self._shapes = names, shapes
        self.summaries: dict[str, torch.Tensor] = {}
        self.tensors: dict[str, dict[str, Any]] = {}

    def parameters(self, among: set[int] | None = None) -> Iterator[tuple[str, Piece]]:
        for name, tensor in self.names.parameters.items():
            if (among is None or id(tensor) in among) and _has_values(tensor):
                yield name, piece_of(tensor, self._shapes.get(name))

    def buffers(self) -> Iterator[tuple[str, Piece]]:
        for name, (module, key) in self.names.buffers.items():
            tensor = module._buffers.get(key)
            if tensor is not None and _has_values(tensor):
                yield name, piece_of(tensor)

    def copies(self) -> Iterator[tuple[str, Piece]]:
        for name, (container, key) in self.names.copies.items():
            with contextlib.suppress(LookupError):
                if isinstance(container[key], torch.Tensor):
                    yield name, piece_of(container[key])

    def gradients(self, among: set[int]) -> Iterator[tuple[str, Piece]]:
        for name, tensor in self.names.parameters.items():
            if id(tensor) in among and tensor.grad is not None:
                yield name, piece_of(tensor.grad, self._shapes.get(name))

    def add(self, kind: str, pieces: Iterable[tuple[str, Piece]], scale: float = 1.0) -> None:
        for name, piece in pieces:
            dtype = BY_TORCH.get(str(piece.local.dtype).removeprefix("torch."))
            self.summaries[f"{kind}/{name}"] = summarize(piece, scale)
            self.tensors[f"{kind}/{name}"] = {
                "shape": piece.shape,
                "piece": piece.key,
                "type": dtype.short if dtype else "f32",
                "trained": id(self.names.parameters.get(name)) in self.names.trained,
            }


def _has_values(tensor: torch.Tensor) -> bool:
    """Not if it is lazy or on the meta device, or if FSDP has freed its memory."""
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_quantized:
        return False
    if hasattr(tensor, "_local_tensor") or tensor.layout != torch.strided:
        return True
    return bool(tensor.untyped_storage().nbytes() > 0)


def drop_residues(gradients: Iterable[tuple[str, Piece]]) -> None:
    """Zeroes what is zero in theory. Adam or Lion would blow it up to a whole step."""
    with unobserved():
        dense = [
            piece.local
            for _, piece in gradients
            if piece.local.layout == torch.strided and piece.local.is_floating_point()
            if piece.local.numel()
        ]
        largest = max((abs(float(end)) for x in dense for end in x.aminmax()), default=0.0)
        for gradient in dense if math.isfinite(largest) else ():
            torch.hardshrink(gradient, RESIDUE * largest, out=gradient)


def describe(names: Names) -> dict[str, Any]:
    """Where and how the run computes."""
    cards = [x.device for x in names.parameters.values() if x.device.type != "cpu"]
    device = cards[0].type if cards else "cpu"
    dynamo = sys.modules.get("torch._dynamo.utils")
    try:
        shortened = torch.get_float32_matmul_precision()
    except RuntimeError:  # The script uses the newer settings.
        shortened = "high" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "highest"
    return {
        "version": str(torch.__version__),
        "device": device,
        "compiled": bool(dynamo and dynamo.counters["stats"]["unique_graphs"]),
        "products": {"high": "tf32" if cards else "f32", "medium": "bf16"}.get(shortened, "f32"),
    }
