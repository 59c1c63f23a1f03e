"""Ops whose kernels do not take f64, written with ops that do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# The arguments that the fused optimizers read as f32, whatever the parameters' type.
FUSED_SCALARS = ("state_steps", "lr", "grad_scale", "found_inf")


def unscale(gradients: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1.0)
        gradient.mul_(inverse_scale)


def update_scale(
    scale: Tensor, good: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    good.add_(1)
    if found_inf.item() or good.item() == interval:
        scale.mul_(backoff if found_inf.item() else growth)
        good.zero_()
    return scale


def grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None = None, *_: Any, **__: Any) -> Tensor:
    if offs is None:
        return a @ b
    ends = offs.tolist()
    groups = [slice(start, end) for start, end in zip([0, *ends], ends)]
    if a.ndim == 2 and b.ndim == 2:
        return torch.stack([a[:, group] @ b[group] for group in groups])
    result = a.new_zeros(a.shape[-2], b.shape[-1])
    for index, group in enumerate(groups):
        if a.ndim == 2:
            result[group] = a[group] @ b[index]
        else:
            result[:, group] = a[index] @ b[:, group]
    return result


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    *_: Any,
    **__: Any,
) -> Tensor:
    product = (a * scale_a) @ (b * scale_b)
    return product if bias is None else product + bias


def fused_optimizer(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    def narrow(name: str, value: Any) -> Any:
        if name == "state_steps":
            return [step.float() for step in value]
        return value.float() if name in FUSED_SCALARS and isinstance(value, Tensor) else value

    names = (argument.name for argument in op._schema.arguments)
    return op(*map(narrow, names, args), **{key: narrow(key, x) for key, x in kwargs.items()})


BY_NAME: dict[str, Callable[..., Any]] = {
    "_amp_foreach_non_finite_check_and_unscale_": unscale,
    "_amp_update_scale_": update_scale,
    "_grouped_mm": grouped_mm,
    "_scaled_mm": scaled_mm,
}
FUSED = ("_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_")
