"""The leader's weights after each step, from which the runs in narrow types start the next.

Without this, two runs would drift apart, and their gap would say nothing about any one step. Each
piece is stored once, in f32, by the first rank that gets to it. Any sharding can read them back.
"""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path

import torch

from .pieces import Piece
from .tensors import unobserved


def _folder(leader: Path, step: int, name: str) -> Path:
    return leader / f"weights-{step}" / hashlib.sha256(name.encode()).hexdigest()[:16]


def store(leader: Path, step: int, name: str, piece: Piece) -> None:
    folder = _folder(leader, step, name)
    folder.mkdir(parents=True, exist_ok=True)
    if not piece.local.is_floating_point() or piece.local.numel() == 0:
        return
    path = folder / piece.key
    with contextlib.suppress(FileExistsError), path.open("xb") as file, unobserved():
        values = piece.local.detach().to("cpu", torch.float32, copy=True)
        torch.save((piece.shape, piece.origin, values), file)


def follow(leader: Path, step: int, name: str, piece: Piece) -> None:
    """Overwrites the piece with the leader's values."""
    with unobserved():
        for path in _folder(leader, step, name).glob("*"):
            shape, origin, values = torch.load(path, mmap=True)
            if shape != piece.shape:
                continue
            to, source = [], []
            for mine, theirs in zip(piece.region, Piece(values, shape, origin).region):
                start = max(mine.start, theirs.start)
                stop = max(start, min(mine.stop, theirs.stop))
                to.append(slice(start - mine.start, stop - mine.start))
                source.append(slice(start - theirs.start, stop - theirs.start))
            # Through `data`, since a graph that is yet to run backward may hold a buffer.
            piece.local.data[tuple(to)].copy_(values[tuple(source)])
