"""lockstep for Python: `lockstep.check`, and the program that judges."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checking import check

__all__ = ["check", "program"]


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


def __getattr__(name: str) -> Any:
    """Imports `check`, and with it PyTorch, only when it is first used."""
    if name != "check":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .checking import check

    return check
