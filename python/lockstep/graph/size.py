"""How large a graph may be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from ..calls.values import Unrecordable

# The reference holds a graph's values in f64 several times over, and multiplies on one core.
MOST_ELEMENTS = 1 << 28
MOST_PRODUCTS = 1 << 35

_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "addmm": 1, "baddbmm": 1, "addbmm": 1, "_scaled_mm": 0}


class TooLarge(Unrecordable):
    def __init__(self) -> None:
        super().__init__(
            f"the graph is too large: it may make 2^{MOST_ELEMENTS.bit_length() - 1} elements, "
            f"with 2^{MOST_PRODUCTS.bit_length() - 1} multiply-adds"
        )


def products(func: Any, args: Sequence[Any], results: list[torch.Tensor]) -> int:
    """Roughly how many multiply-adds a call takes."""
    name = func._opname
    if name in _PRODUCTS:
        return int(results[0].numel() * args[_PRODUCTS[name]].shape[-1])
    if name == "convolution":
        return int(results[0].numel() * math.prod(args[1].shape[1:]))
    if name == "convolution_backward":
        return int(2 * args[0].numel() * math.prod(args[2].shape[1:]))
    if name.startswith("_scaled_dot_product"):
        backward = name.endswith("backward")
        return int((2 + 3 * backward) * args[backward].numel() * args[backward + 1].shape[-2])
    return 0


def _on_meta(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty_like(value, device="meta")
    return torch.device("meta") if isinstance(value, torch.device) else value


def refuse_a_huge_result(func: Any, args: Any, kwargs: Any) -> None:
    """A compiler may fuse away a tensor that no memory would hold, so this comes before the op."""
    leaves = tree_leaves((args, kwargs))
    sizes = [x.numel() if torch.is_tensor(x) else x for x in leaves]
    if math.prod(size for size in sizes if type(size) is int and size > 0) <= MOST_ELEMENTS:
        return
    try:
        results = tree_leaves(func(*tree_map(_on_meta, args), **tree_map(_on_meta, kwargs)))
    except RuntimeError:  # Its size depends on its operands' values.
        return
    if sum(result.numel() for result in results if torch.is_tensor(result)) > MOST_ELEMENTS:
        raise TooLarge
