"""lockstep for Python: `lockstep.check`, and the program that judges."""

from __future__ import annotations

import os
from pathlib import Path


def program() -> Path:
    """The lockstep program: $LOCKSTEP_PROGRAM, this package's own, or a checkout's build."""
    package = Path(__file__).resolve().parent
    if named := os.environ.get("LOCKSTEP_PROGRAM"):
        return Path(named)
    for path in (package / "bin" / "lockstep", package.parents[1] / "build" / "lockstep"):
        if path.is_file():
            return path
    raise FileNotFoundError(
        f"no lockstep program belongs to {package}: build it, or set LOCKSTEP_PROGRAM"
    )
