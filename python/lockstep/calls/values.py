"""Turns a call's arguments and results into JSON and blobs, and back."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from typing import Any

import torch

from .dtypes import BY_STORED, DTYPES
from .file import Blob

_STORED = {getattr(torch, dtype.torch): dtype.stored for dtype in DTYPES}
_NAMED = (torch.dtype, torch.layout, torch.memory_format)


class Unrecordable(Exception):
    """The format cannot hold this value. The message says why, in a report's words."""


def check_storable(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        raise Unrecordable(f"{kind} tensors cannot be recorded")
    if tensor.dtype not in _STORED:
        raise Unrecordable(f"{str(tensor.dtype).removeprefix('torch.')} cannot be recorded")
    if tensor.is_meta:
        raise Unrecordable("meta tensors hold no values")


def lacks_memory(tensor: torch.Tensor) -> bool:
    """True of autograd's zero tensors, and of a parameter that FSDP has freed. Both read as 0."""
    return bool(tensor.data_ptr() == tensor.storage_offset() * tensor.element_size())


def to_blob(tensor: torch.Tensor) -> Blob:
    """Copies a tensor's values, from any device and layout."""
    check_storable(tensor)
    shape = tuple(tensor.shape)
    if not tensor.numel():
        return Blob(_STORED[tensor.dtype], shape, b"")
    if lacks_memory(tensor):
        return Blob(_STORED[tensor.dtype], shape, bytes(tensor.numel() * tensor.element_size()))
    if not tensor.is_cpu or not tensor.is_contiguous() or tensor.is_neg():
        tensor = torch.empty(shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
    data = ctypes.string_at(tensor.data_ptr(), tensor.numel() * tensor.element_size())
    return Blob(_STORED[tensor.dtype], shape, data)


def from_blob(blob: Blob) -> torch.Tensor:
    dtype = getattr(torch, BY_STORED[blob.dtype].torch)
    if not len(blob.data):
        return torch.empty(blob.shape, dtype=dtype, device="cpu")
    return torch.frombuffer(bytearray(blob.data), dtype=dtype).reshape(blob.shape)


def encode(value: Any, store: Callable[[torch.Tensor], Any]) -> Any:
    """`value` as JSON, with what `store` returns in the place of each tensor."""
    if isinstance(value, torch.Tensor):
        return store(value)
    if isinstance(value, (list, tuple)):
        return [encode(item, store) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, dict):
        return {name: encode(item, store) for name, item in value.items()}
    if isinstance(value, torch.device):
        return {"device": value.type}
    if isinstance(value, _NAMED):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.Generator):
        return None
    raise Unrecordable(f"an argument of type {type(value).__name__} cannot be recorded")


def decode(value: Any, load: Callable[[dict[str, Any]], Any]) -> Any:
    """Undoes `encode`. `load` gets each stored tensor's reference, and each value of a graph."""
    if isinstance(value, list):
        return [decode(item, load) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("tensor"), str) or {"value", "shape", "dtype"} <= value.keys():
        return load(value)
    if isinstance(value.get("float"), str):
        return float(value["float"])
    if isinstance(value.get("device"), str):
        return torch.device(value["device"])
    if isinstance(value.get("torch"), str):
        named = getattr(torch, value["torch"], None)
        return named if isinstance(named, _NAMED) else None
    return {name: decode(item, load) for name, item in value.items()}
