"""Collecting each rank's tensors, and writing them as one trace."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from .job import HALVES, Op
from .tensor_file import Array, narrow, widen, write_tensors

VERSION = 1


@dataclass(frozen=True)
class Part:
    """What one rank holds of a tensor."""

    array: Array
    global_shape: Sequence[int]
    origin: Sequence[int]

    @staticmethod
    def whole(array: Array) -> "Part":
        return Part(array, array.shape, [0] * array.ndim)


@dataclass(frozen=True)
class Piece:
    name: str
    step: int
    rank: int
    micro: int
    part: Part
    summand_over: Sequence[str]


@dataclass
class Recording:
    """All that one rank saw."""

    rank: int
    step: int = 0
    micro: int = 0
    pieces: list[Piece] = field(default_factory=list)
    types: dict[int, str] = field(default_factory=dict)  # of the ops' outputs, by node
    calls: list[tuple[int, Op, str]] = field(default_factory=list)  # with step and phase

    def add(self, name: str, part: Part, summand_over: Sequence[str] = ()) -> None:
        self.pieces.append(Piece(name, self.step, self.rank, self.micro, part, summand_over))

    def add_scalar(self, name: str, value: float, dtype: str) -> None:
        self.add(name, Part.whole(np.array(value, dtype)))


def _add_up(pieces: Sequence[Piece]) -> list[Piece]:
    """Replaces summands, such as the losses of micro-batches, with their sum."""
    result = [piece for piece in pieces if not piece.summand_over]
    groups: dict[object, list[Piece]] = {}
    for piece in pieces:
        if piece.summand_over:
            rank = None if "dp" in piece.summand_over else piece.rank
            micro = None if "micro" in piece.summand_over else piece.micro
            key = (piece.step, piece.name, tuple(piece.part.origin), rank, micro)
            groups.setdefault(key, []).append(piece)
    for group in groups.values():
        first = group[0]
        with np.errstate(invalid="ignore"):
            total = np.sum([widen(piece.part.array) for piece in group], axis=0)
        part = replace(first.part, array=narrow(total, like=first.part.array))
        result += [replace(first, rank=r, part=part) for r in sorted({p.rank for p in group})]
    return result


def _census(recording: Recording, steps: int) -> list[list[dict[str, Any]]]:
    census: list[list[dict[str, Any]]] = [[] for _ in range(steps + 1)]
    for step, op, phase in recording.calls:
        dtype = recording.types[op.node]
        entry = {"op": op.op, "scope": op.scope, "phase": phase, "dtype": dtype}
        census[step].append(entry | {"half": dtype in HALVES})
    return census


def write_trace(path: Path, steps: int, recordings: Sequence[Recording]) -> None:
    census = _census(recordings[0], steps)
    index: list[dict[str, Any]] = [
        {
            "pieces": [],
            "census": "same" if step and ops == census[step - 1] else ops,
            "model_only": True,
        }
        for step, ops in enumerate(census)
    ]
    tensors: dict[str, Array] = {}
    for piece in _add_up([piece for recording in recordings for piece in recording.pieces]):
        key = f"{piece.step}/{piece.rank}/{piece.name}#{len(tensors)}"
        tensors[key] = piece.part.array
        index[piece.step]["pieces"].append(
            {
                "name": piece.name,
                "rank": piece.rank,
                "tensor": key,
                "global_shape": piece.part.global_shape,
                "origin": piece.part.origin,
            }
        )
    document = {
        "format": "lockstep-trace",
        "version": VERSION,
        "ranks": len(recordings),
        "steps": index,
    }
    write_tensors(path, tensors, {"lockstep": json.dumps(document)})
