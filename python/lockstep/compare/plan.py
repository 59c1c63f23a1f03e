"""What the program asks of one run."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Plan(NamedTuple):
    """`run` is one of:

    wide    every floating type is f64, and compile is off
    own     the command as it is, but each step starts from the leader's weights
    eager   the same with compile off
    noisy   a wide run that starts each step there too, and errs as rounding to `unit` would
    """

    run: str
    folder: Path
    leader: Path  # The folder of A's wide run, whose names and weights the others take.
    wide: Path  # That of this command's wide run.
    steps: int
    disk: int  # The bytes that the leader's weights may take.
    dropout_off: bool
    seed: int
    unit: float

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Plan:
        given = json.loads(environment["LOCKSTEP_PLAN"])
        folder = Path(environment["LOCKSTEP_FOLDER"])
        folders = {key: folder.parent / given[key] for key in ("leader", "wide")}
        return cls(**{**given, **folders}, folder=folder)

    @property
    def leads(self) -> bool:
        return self.folder == self.leader
