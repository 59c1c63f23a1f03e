"""`lockstep watch` on real scripts: it finds planted faults, and disturbs nothing."""

from __future__ import annotations

import json
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import lockstep
import pytest
import torch
from watching import ENVIRONMENT, SCRIPTS, Outcome, line_of, run

EVERYTHING = SCRIPTS / "everything.py"
PLANTED = {
    "aten.sinh.default": "wrong at the edge",
    "aten.softshrink_backward.default": "wrong backward",
    "aten.atanh.default": "wrong in a thread",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Holds the user's own sitecustomize."""
    path = tmp_path_factory.mktemp("watch")
    (path / "sitecustomize.py").write_text("print('customized')")
    return path


@pytest.fixture(scope="module")
def watched(folder: Path) -> Outcome:
    command = ("--record", folder / "calls", "--", sys.executable, EVERYTHING)
    return run("watch", folder / "watched", *command, stdin="typed", PYTHONPATH=str(folder))


def test_the_script_is_not_disturbed(watched: Outcome, folder: Path) -> None:
    plain = subprocess.run(
        [sys.executable, EVERYTHING],
        input="typed",
        capture_output=True,
        text=True,
        env=ENVIRONMENT | {"PYTHONPATH": str(folder)},
    )
    assert plain.returncode == -signal.SIGKILL
    assert plain.stdout.startswith("customized\ntyped")
    assert watched.stdout == plain.stdout
    assert "Traceback" in plain.stderr and "UserWarning" in plain.stderr
    assert plain.stderr in watched.stderr


def test_a_killed_script_leaves_each_fault_with_its_line(watched: Outcome) -> None:
    assert watched.status == 1
    assert watched.failures.keys() == PLANTED.keys()
    for op, comment in PLANTED.items():
        assert watched.failures[op]["source"].endswith(line_of(EVERYTHING, comment))
        assert watched.failures[op]["step"] == 3
    assert "signal 9" in watched.case("command")["failure"]["message"]


def test_what_is_not_judged_is_no_pass(watched: Outcome) -> None:
    for op in ("watched.gram.default", "aten._to_dense.default", "aten.prod.dim_int (backward)"):
        assert watched.case(op)["status"] == "unsupported"
    assert "__main__.Doubled is an autograd.Function" in watched.report["backend"]["note"]
    assert "only in part" in watched.report["backend"]["note"]
    calls = watched.report["calls"]
    assert calls["seen"] == calls["judged"] + calls["unknown"] + calls["inconclusive"]


def test_a_reproducer_runs_the_whole_call(
    watched: Outcome, capsys: pytest.CaptureFixture[str]
) -> None:
    script = str(watched.out / watched.failures["aten.sinh.default"]["saved"] / "repeat.py")
    with pytest.raises(SystemExit) as sound:
        runpy.run_path(script)
    seen = []

    def spoilt(x: torch.Tensor) -> torch.Tensor:
        seen.append((tuple(x.shape), x.stride()))
        return x

    with torch.library._scoped_library("aten", "IMPL") as library, pytest.warns(UserWarning):
        library.impl("sinh", spoilt, "CPU")
        with pytest.raises(SystemExit) as broken:
            runpy.run_path(script)
    assert (sound.value.code, broken.value.code) == (0, 1)
    assert seen == [((2001, 2001), (1, 2001))]
    assert ", 2000] is " in capsys.readouterr().out


def test_a_recording_is_judged_alike_and_its_failures_can_be_expected(
    watched: Outcome, folder: Path
) -> None:
    known = {
        "backend": "torch",
        "cases": ["watch::aten.sinh.*"],
        "judge": "formula",
        "op": "aten.sinh.*",
        "reason": "planted",
    }
    (folder / "known.json").write_text(json.dumps({"schema": 2, "expectations": [known]}))
    audit = run(
        "audit", folder / "audit", "--expectations", folder / "known.json", folder / "calls"
    )
    assert audit.report["calls"]["judged"] == watched.report["calls"]["judged"]
    assert audit.case("aten.sinh.default")["status"] == "xfail"
    assert audit.failures.keys() == PLANTED.keys() - {"aten.sinh.default"}

    reports = [audit.out / "report.json", watched.out / "report.json"]
    diff = subprocess.run([lockstep.program(), "diff", *reports], capture_output=True, text=True)
    assert diff.returncode == 1 and "aten.sinh.default" in diff.stdout
    merged = run("merge", folder / "merged", *reports)
    assert merged.status == 1 and "aten.atanh.default" in (merged.out / "summary.md").read_text()


def test_ranks_are_joined(tmp_path: Path) -> None:
    script = SCRIPTS / "ranks.py"
    outcome = run("watch", tmp_path, "--", sys.executable, script)
    sources = {op: failure["source"].rpartition("/")[2] for op, failure in outcome.failures.items()}
    assert sources == {
        "aten.nansum.default": line_of(script, "wrong rule"),
        "c10d.broadcast_.default": line_of(script, "wrong layout"),
    }
    assert outcome.failures["c10d.broadcast_.default"]["rank"] == 1
    collectives = [case for case in outcome.report["cases"] if "c10d" in case["name"]]
    assert len({case["name"] for case in collectives}) >= 11
    assert all(case["calls"]["judged"] == case["calls"]["seen"] for case in collectives)
    assert outcome.report["calls"]["unknown"] == 0
    assert "command" not in {case["name"] for case in outcome.report["cases"]}
