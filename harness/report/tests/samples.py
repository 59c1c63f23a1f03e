"""Result records for the report tests, and a way to run the program on them."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

Json = dict[str, Any]

SKIPPED = 77  # the exit status that meson reports as a skip
SOURCE = Path(__file__).resolve().parents[3]
PROGRAM = Path(os.environ.get("LOCKSTEP_BUILD", SOURCE / "build")) / "lockstep"

# Each text, and how it must read once it is safe to show.
HOSTILE = {
    text: text
    for text in [
        "</script><script>window.injected = 1</script><!--",
        '<img src=x onerror="window.injected = 1">',
        "]]> &amp; &#60; \"double\" 'single'",
        "a | b \\| c ` d `` e ``` *f* _g_ [h](https://example.org) $i$ </details>",
        "{{record}} %s %n __proto__ 模型 🙂",
    ]
} | {
    "\x1b[31m\x07\r\x7f\x9b\u202e\ufffe": "\\x1b[31m\\x07\\x0d\\x7f\\u009b\\u202e\\ufffe",
}

CPU: Json = {"name": "cpu", "gpu": False, "simulated": False}
GPU: Json = {"name": "cuda", "gpu": True, "simulated": False, "nccl": "exercised"}


def run(precision: str = "f32", plan: str = "single", share: float = 0.2, steps: int = 3) -> Json:
    return {
        "precision": precision,
        "plan": plan,
        "peak_bytes": 1 << 20,
        "judges": {
            "envelope": {"ran": True, "share": share},
            "twin": {"ran": False, "share": 0.0, "note": "the backend has no f64"},
        },
        "steps": [
            {
                "step": n,
                "loss": 2 / n,
                "share": share / n,
                "conclusive": True,
                "skipped": False,
            }
            for n in range(1, steps + 1)
        ],
    }


def failure(**changes: Any) -> Json:
    return {
        "message": "matmul is further from exact than rounding explains",
        "judge": "audit",
        "step": 2,
        "rank": 1,
        "op": "matmul",
        "tensor": "grad/w",
        "dtype": "f16",
        "shape": [2, 3],
        "index": 5,
        "element": [1, 2],
        "got": 1.5,
        "want": 1.0,
        "bound": 0.125,
        "source": "model.lua:12",
        "map": {"rows": 2, "columns": 3, "cells": [0, 0, 0.01, 0, 0, 0.5]},
        "rerun": "lockstep run a.lua --seed 0",
    } | changes


def case(name: str, status: str = "pass", **changes: Any) -> Json:
    result: Json = {
        "id": f"amp/a.lua::{name}",
        "seed": 0,
        "status": status,
        "seconds": 0.25,
    }
    if status in ("pass", "fail", "xfail", "xpass"):
        result |= {"digest": "00aa", "runs": [run()]}
    if status in ("fail", "error", "timeout", "xfail"):
        result["failure"] = failure()
    if status in ("unsupported", "xfail", "xpass"):
        result["reason"] = "no bf16 here"
    return result | changes


def record(*cases: Json, **changes: Any) -> Json:
    return {
        "schema": 1,
        "lockstep": "0.1.0",
        "started": "2026-01-02T03:04:05Z",
        "seconds": 1.5,
        "complete": True,
        "host": {"name": "alpha", "cores": 2},
        "backend": CPU,
        "cases": list(cases),
    } | changes


def every_status() -> list[Json]:
    statuses = ["pass", "fail", "error", "timeout", "unsupported", "xfail", "xpass"]
    return [case(status, status) for status in statuses]


def hostile_record(text: str) -> Json:
    """A record with `text` wherever a user or a device can put words."""
    texts = [
        "message",
        "judge",
        "op",
        "phase",
        "scope",
        "tensor",
        "source",
        "hint",
        "job",
        "rerun",
    ]
    judged = run(text, text) | {"judges": {text: {"ran": True, "share": 0.5, "note": text}}}
    return record(
        case(
            text,
            "fail",
            tags=[text],
            runs=[judged],
            failure=failure(**dict.fromkeys(texts, text)),
        ),
        case(f"skipped {text}", "unsupported", reason=text, device=text),
        backend=CPU | {"name": text, "note": text, text: text},
        host={"name": text},
        command=[text],
        faults=[
            {
                "id": text,
                "title": text,
                "source": "javascript:1",
                "caught_by": [],
                "located": False,
            }
        ],
    )


class ReportTest(unittest.TestCase):
    """Gives each test a folder to work in."""

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.saved = 0

    def lockstep(self, *arguments: str | Path, status: int = 0) -> str:
        """Checks the exit status, and returns all that was printed."""
        done = subprocess.run(
            [PROGRAM, *arguments], cwd=self.folder, capture_output=True, check=False
        )
        output = (done.stdout + done.stderr).decode()
        self.assertEqual(done.returncode, status, output)
        return output

    def save(self, content: Any) -> Path:
        self.saved += 1
        path = self.folder / f"run{self.saved}" / "report.json"
        path.parent.mkdir()
        path.write_text(json.dumps(content))
        return path

    def render(self, content: Json) -> Path:
        """Returns the folder that holds the report's files."""
        path = self.save(content)
        self.lockstep("report", path)
        return path.parent

    def merge(self, *contents: Json, status: int = 0) -> Json:
        self.lockstep("merge", *map(self.save, contents), "--out", "merged", status=status)
        merged: Json = json.loads((self.folder / "merged/report.json").read_bytes())
        return merged
