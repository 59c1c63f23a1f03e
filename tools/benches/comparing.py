"""The row of tools/bench for `lockstep compare`."""

import os
import shlex
import tempfile
from collections.abc import Iterator

from measure import GIB, HERE, LOCKSTEP, Figure, run


def compare() -> Iterator[Figure]:
    """compare of 3 steps of GPT-2 small, eager against SDPA: its time over the two plain runs'"""
    python = os.environ.get("LOCKSTEP_PYTHON", "python3")
    script = str(HERE / "gpt2_small.py")
    commands = [[python, script, attention, "2", "256"] for attention in ("eager", "sdpa")]
    plain = sum(run(*command).seconds for command in commands)
    with tempfile.TemporaryDirectory() as out:
        compared = run(LOCKSTEP, "compare", "--out", out, *map(shlex.join, commands))
    detail = f"{compared.seconds:.0f} s, plain {plain:.0f} s"
    yield Figure("time", compared.seconds / plain, detail, most=6)
    yield Figure("memory, GiB", compared.peak_bytes / GIB, "of the largest process", most=12)
