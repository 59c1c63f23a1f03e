"""The part of `lockstep watch` that runs inside the user's processes."""

from __future__ import annotations


def start() -> None:
    """Records this process's calls from now on. Called once, when torch has been imported."""
    from . import compiled, mode, unseen
    from .recorder import Recorder

    recorder = Recorder()
    mode.install(recorder)
    unseen.install(recorder)
    compiled.install(recorder)
