"""Small helpers for looking at a script's tensors without disturbing it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

PLAIN = (torch.Tensor, torch.nn.Parameter)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Neither autograd, autocast nor a dispatch mode sees the ops in here. For plain tensors."""
    with torch._C._DisableTorchDispatch(), torch._C._DisableAutocast(), torch.no_grad():
        yield


def in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """For an op's arguments or results."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(map_tensors(function, item) for item in value)
    return value


def scatter(count: int, device: torch.device) -> torch.Tensor:
    """Fixed f64 weights that look random, with a mean square near 1 and none near 0."""
    wave = torch.arange(1, count + 1, dtype=torch.float64).square_().mul_(0.6180339887).sin_()
    return ((wave.sign() + wave / 4) / 1.162).to(device)


def rank_and_world() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1
