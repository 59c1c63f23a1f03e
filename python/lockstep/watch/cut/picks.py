"""Chooses some places along an axis, and takes them from tensors.

Kernels go wrong at the ends of an axis and at the edges of their tiles, so half of the places are
drawn from those, and the rest from anywhere. Many places come in runs, to keep their list short.
"""

from __future__ import annotations

import functools
import random
from typing import Any, NamedTuple, Optional

import torch

MOST_RUNS = 32
_TILES = (4, 8, 16, 32, 64, 128, 256, 1024, 4096, 1 << 15, 1 << 16, 1 << 24, 1 << 31)
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_INDEXABLE = (
    torch.float32,
    torch.bfloat16,
    torch.float16,
    torch.float64,
    torch.bool,
    *_BITS.values(),
)


class Picks(NamedTuple):
    """`run` places from each of `starts`, in ascending order."""

    starts: tuple[int, ...]
    run: int

    def total(self) -> int:
        return len(self.starts) * self.run

    def places(self) -> list[int]:
        return [start + step for start in self.starts for step in range(self.run)]

    def tensor(self, device: torch.device) -> torch.Tensor:
        starts = torch.tensor(self.starts, dtype=torch.int64, device="cpu")
        if self.run > 1:
            starts = (starts[:, None] + torch.arange(self.run, device="cpu")).flatten()
        return starts.to(device)


At = tuple[Optional[Picks], ...]


def pick(
    size: int,
    count: int,
    rng: random.Random,
    ends: bool,
    wanted: int | None = None,
    walk: int | None = None,
) -> Picks:
    """`count` of `size` places: a power of two. With `ends`, the last and the first are sure.

    With `walk`, half of them follow on from that place, so that successive calls cover the axis.
    """
    run = max(1, count // MOST_RUNS)
    cells, needed = size // run, count // run
    # The cells are `run` wide. The last is moved up to the end, to hold the tail.
    sure = [] if wanted is None else [wanted]
    sure += [size - 1, 0] if ends else []
    if walk is not None:
        sure += [(walk + step) % size for step in range(0, count // 2, run)]
    tiles = [tile for tile in _TILES if tile < size] or [1]
    chosen = {min(place // run, cells - 1): None for place in sure}
    for _ in range((needed - len(chosen) + rng.getrandbits(1)) // 2):
        tile = rng.choice(tiles)
        edge = tile * rng.choice((0, 1, size // tile, rng.randint(0, size // tile)))
        chosen[min((edge - rng.getrandbits(1)) % size // run, cells - 1)] = None
    chosen.update(dict.fromkeys(rng.sample(range(cells), needed)))
    kept = sorted(list(chosen)[:needed])
    return Picks(tuple(size - run if cell == cells - 1 else cell * run for cell in kept), run)


class Take:
    """Takes the same places from tensors of one shape, on their own device."""

    def __init__(self, at: At, shape: tuple[int, ...], device: torch.device) -> None:
        self.at = at
        self.shape = tuple(picks.total() if picks else size for picks, size in zip(at, shape))
        scattered = [axis for axis, picks in enumerate(at) if picks and len(picks.starts) > 1]
        index: list[Any] = []
        for axis, picks in enumerate(at):
            picks = picks or Picks((0,), shape[axis])
            # Axes between two index tensors need one too, or PyTorch would reorder the result.
            if scattered and scattered[0] <= axis <= scattered[-1]:
                index.append(picks.tensor(device).view(-1, *[1] * (scattered[-1] - axis)))
            else:
                index.append(slice(picks.starts[0], picks.starts[0] + picks.run))
        self._index = tuple(index)

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        """May be a view."""
        if tensor.dtype in _INDEXABLE:
            return tensor[self._index]
        return tensor.view(_BITS[tensor.element_size()])[self._index].view(tensor.dtype)


@functools.lru_cache(1 << 12)
def dense_strides(shape: tuple[int, ...], like: tuple[int, ...]) -> tuple[int, ...]:
    """Strides without gaps, in the order of `like`, and broadcast where it is."""
    strides, step = [0] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: (like[axis], -axis)):
        if like[axis]:
            strides[axis], step = step, step * max(1, shape[axis])
    return tuple(strides)
