"""Saves a failed call beside a script that repeats it with PyTorch alone."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..file import File, PathLike, Writer
from .graph import graph
from .script import Script
from .sharded import sharded
from .single import single


def keep(file: File, index: int, stem: PathLike, failure: dict[str, Any]) -> None:
    """Writes STEM.safetensors, with that one call, and STEM.py, which exits 1 while it is wrong."""
    writer = Writer({key: value for key, value in file.about.items() if key != "python"})
    writer.adopt(file.calls[index], file.blobs)
    writer.save(os.fspath(stem) + ".safetensors")
    script = Script(writer, failure)
    body = sharded if "dtensor" in script.call else graph if "graph" in script.call else single
    Path(os.fspath(stem) + ".py").write_text(script.text(body(script)), encoding="utf-8")
