"""The cost of `lockstep watch`."""

import json
import os
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import CORES, HERE, LOCKSTEP, Figure, Finished, run

STEPS, STEP_SECONDS, TRIAL_BATCH = 50, 0.5, 4


def timed(*command: str | Path) -> tuple[Finished, float]:
    """With the CPU seconds of all its processes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    finished = run(*command, threads=min(CORES, 2))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return finished, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def watch() -> Iterator[Figure]:
    """50 steps of half a second: the whole run's time, judging included, watched over unwatched"""
    script = (os.environ.get("LOCKSTEP_PYTHON", "python3"), HERE / "torch_decoder.py")
    trial = float(timed(*script, "5", str(TRIAL_BATCH))[0].output)
    command = (*script, str(STEPS), str(max(1, round(TRIAL_BATCH * STEP_SECONDS / trial))))
    plain, plain_cpu = timed(*command)
    with tempfile.TemporaryDirectory() as out:
        watched, watched_cpu = timed(LOCKSTEP, "watch", "--out", out, "--", *command)
        calls = json.loads(Path(out, "report.json").read_text())["calls"]
    detail = f"{watched.seconds:.1f} s, unwatched {plain.seconds:.1f} s"
    step = f"a step takes {float(plain.output):.2f} s"
    yield Figure("time", watched.seconds / plain.seconds, f"{detail}; {step}", most=1.5)
    yield Figure(
        "CPU time", watched_cpu / plain_cpu, f"{calls['judged']} of {calls['seen']} calls judged"
    )
