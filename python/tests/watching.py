"""Runs `lockstep watch` and its like for tests."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lockstep

SCRIPTS = Path(__file__).parent / "watched"
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "LOCKSTEP_PYTHON": sys.executable}


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    out: Path

    @property
    def report(self) -> Any:
        return json.loads((self.out / "report.json").read_text())

    @property
    def failures(self) -> dict[str, Any]:
        cases = self.report["cases"]
        return {case["name"]: case["failure"] for case in cases if case["status"] == "fail"}

    def case(self, name: str) -> Any:
        return next(case for case in self.report["cases"] if case["name"] == name)


def command_line(command: str, out: Path, *words: Any) -> list[str]:
    return [str(word) for word in (lockstep.program(), command, "--out", out, *words)]


def run(command: str, out: Path, *words: Any, stdin: str = "", **variables: str) -> Outcome:
    done = subprocess.run(
        command_line(command, out, *words),
        input=stdin,
        capture_output=True,
        text=True,
        env=ENVIRONMENT | variables,
    )
    return Outcome(done.returncode, done.stdout, done.stderr, out)


def line_of(script: Path, comment: str) -> str:
    """The end of the source of a call on the line that ends with this comment."""
    lines = script.read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}")]
    return f"{script.name}:{number}"
