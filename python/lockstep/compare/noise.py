"""Makes a wide run err as rounding would, to measure how much rounding can move each gradient.

Each result that depends on a parameter is multiplied, element by element, by 1 + e, where e is
uniform and about as large as a rounding error. The operands of products get twice that, so that a
ReLU or a router that rounding could flip is likely to flip here. Seeds 2k and 2k + 1 draw opposite
errors: what one pushes away from a tie, the other pushes towards it.
"""

from __future__ import annotations

import random
from typing import Any

import torch

from .tensors import PLAIN, in_backward, map_tensors, tensors_in

TABLE = 1 << 20
PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot", "_grouped_mm", "_scaled_mm")
# Their backward finds the chosen elements by equality.
SELECTIONS = ("max", "min", "amax", "amin", "median", "linalg_vector_norm", "scatter_reduce")


def _is_product(name: str, args: Any) -> bool:
    """An outer product is none: it is how tables of positions are made, which must stay exact."""
    if name in PRODUCTS:
        return bool(args[1 if "add" in name else 0].shape[-1] > 1)
    return "convolution" in name or "attention" in name or "rnn" in name


def _is_differentiated(args: Any) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors_in(args))


class Noise:
    def __init__(self, seed: int, unit: float) -> None:
        self._places = random.Random(seed // 2)
        generator = torch.Generator().manual_seed(seed // 2)
        errors = torch.empty(TABLE, dtype=torch.float64).uniform_(-unit, unit, generator=generator)
        self._errors = -errors if seed % 2 else errors
        self._factors: dict[tuple[torch.device, int], torch.Tensor] = {}

    def _shake(self, tensor: torch.Tensor, size: int = 1) -> torch.Tensor:
        if tensor.dtype != torch.float64 or tensor.layout != torch.strided or tensor.is_meta:
            return tensor
        shaken = tensor.detach().clone()
        local = getattr(shaken, "_local_tensor", shaken)
        if type(local) not in PLAIN or local.numel() == 0:
            return tensor
        key = (local.device, size)
        if key not in self._factors:
            self._factors[key] = (1 + size * self._errors).to(local.device)
        # A random window on the table costs less than fresh draws.
        reach = TABLE // (local.ndim + 1)
        strides = [self._places.randint(reach // n // 2, reach // n) for n in local.shape]
        start = self._places.randrange(reach)
        local.mul_(self._factors[key].as_strided(local.shape, strides, start))
        return shaken

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op._opname
        aliases = any(result.alias_info for result in op._schema.returns)
        if op.namespace != "aten" or aliases or op._schema.is_mutable or name in SELECTIONS:
            return op(*args, **kwargs)
        if _is_product(name, args):
            # Attention's later arguments are masks and saved statistics.
            count = 3 + name.endswith("backward") if "attention" in name else len(args)
            args = (*map_tensors(lambda x: self._shake(x, 2), args[:count]), *args[count:])
        elif not (in_backward() or _is_differentiated(args)):
            return op(*args, **kwargs)
        result = op(*args, **kwargs)
        if isinstance(result, tuple) and not in_backward():
            return (map_tensors(self._shake, result[0]), *result[1:])
        return map_tensors(self._shake, result)
