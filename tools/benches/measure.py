"""Running a program for a row of tools/bench, and the figures that a row yields."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LOCKSTEP = ROOT / "build/lockstep"
DRIVERS = ROOT / "build/tools/benches"
CORES = len(os.sched_getaffinity(0))
GIB = 1 << 30


class UnmeasurableError(Exception):
    """A row cannot be measured here."""


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    detail: str
    least: float | None = None
    most: float | None = None

    @property
    def missed(self) -> bool:
        too_low = self.least is not None and not self.value >= self.least
        return too_low or (self.most is not None and not self.value <= self.most)

    def __str__(self) -> str:
        target = f">= {self.least:g}" if self.least else f"<= {self.most:g}" if self.most else ""
        verdict = "MISSED" if self.missed else "met" if target else ""
        return f"  {self.what:<46}{self.value:7.2f} {target:<8}{verdict:<7} {self.detail}"


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_bytes: int  # of its largest process


def run(*command: str | Path, threads: int | None = None, statuses: range = range(1)) -> Finished:
    """Without `threads`, the program chooses as it does for a user."""
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    if threads:
        environment |= {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "OPENBLAS")}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        try:
            child = subprocess.Popen(command, stdout=output, stderr=errors, env=environment)
        except OSError as error:
            raise UnmeasurableError(error) from error
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode not in statuses:
            last_words = (output.read() + errors.read()).strip().rpartition("\n")[2]
            raise UnmeasurableError(f"{command[0]} gave status {child.returncode}: {last_words}")
        return Finished(output.read(), seconds, usage.ru_maxrss * 1024)


def run_cases(*arguments: str | Path, statuses: range = range(1)) -> tuple[Finished, Any]:
    with tempfile.TemporaryDirectory() as out:
        finished = run(LOCKSTEP, "run", *arguments, "--out", out, statuses=statuses)
        return finished, json.loads(Path(out, "report.json").read_text())
