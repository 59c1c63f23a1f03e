"""STEP.RANK.safetensors: one rank's summaries of one step, with its facts as JSON in `about`.

Step 0 is the state at exit. harness/compare/recording.c reads these files.
"""

from __future__ import annotations

import ctypes
import json
import math
from pathlib import Path
from typing import Any

import torch


def path_of(folder: Path, step: int, rank: int) -> Path:
    return folder / f"{step}.{rank}.safetensors"


def _spell_numbers(value: Any) -> Any:
    """JSON has no infinity and no NaN."""
    if isinstance(value, dict):
        return {key: _spell_numbers(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_spell_numbers(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def write(path: Path, about: dict[str, Any], summaries: dict[str, torch.Tensor]) -> None:
    header: dict[str, Any] = {"__metadata__": {"about": json.dumps(_spell_numbers(about))}}
    data = bytearray()
    for name, summary in summaries.items():
        span = [len(data), len(data) + summary.nbytes]
        header[name] = {"dtype": "F64", "shape": [len(summary)], "data_offsets": span}
        data += ctypes.string_at(summary.data_ptr(), summary.nbytes)
    text = json.dumps(header).encode()
    partial = path.with_suffix(".partial")
    partial.write_bytes(len(text).to_bytes(8, "little") + text + data)
    partial.replace(path)


def read_about(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return dict(json.loads(header["__metadata__"]["about"]))
