"""Turns dropout off without a dispatch mode, so that it is off in compiled code too."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

_attention = functional.scaled_dot_product_attention


def keep_all(input: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    return input


def attend_to_all(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> torch.Tensor:
    return _attention(query, key, value, attn_mask, 0.0, is_causal, **options)


def turn_off() -> None:
    for name in ("", "1d", "2d", "3d"):
        setattr(functional, "dropout" + name, keep_all)
    functional.alpha_dropout = functional.feature_alpha_dropout = torch.dropout = keep_all
    functional.scaled_dot_product_attention = attend_to_all
