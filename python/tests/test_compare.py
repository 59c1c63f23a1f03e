"""`lockstep compare`, and the same from a case. tools/soaks/compare tries all the pairs."""

from __future__ import annotations

import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import comparisons
import pytest
from comparisons import PAIRS, PROGRAM, Pair

QUICK = {
    ("", "parts=4"),
    ("relu", "f32"),
    ("vocabulary=1000", "fsdp"),
    ("dropout=0.1", "parts=2"),
    ("f16 steps=5", "loss-scale=4194304"),
    ("loops.py", "loads numpy"),
    ("clip=0.1", "scale"),
    ("clip=0.1", "gelu-backward"),
    ("clip=0.1", "parts=4 undivided=4"),
    ("", "parts=4 mean-of-means"),
    ("", "keeps-gradients"),
    ("", "decays-all"),
    ("", "ddp bypasses"),
    ("dropout=0.1", "checkpoint redraw"),
    ("vocabulary=1000", "untied"),
    ("loops.py bf16", "stale-casts"),
    ("loops.py bf16 parts=4", "adds-in-bf16"),
    ("loops.py rate=1e-5", "pure"),
    ("", "weights=1"),
    ("", "data=7"),
    ("loops.py", "insists"),
    ("loops.py", "fails"),
    ("loops.py nan", "parts=2"),
}
CHOSEN = [pair for pair in PAIRS if pair[:2] in QUICK]
assert len(CHOSEN) == len(QUICK)


@pytest.fixture(scope="module")
def server() -> Iterator[str]:
    with comparisons.serving(sys.executable) as socket:
        yield socket


def command(line: str, server: str | None) -> str:
    return shlex.join(comparisons.command(line, sys.executable, server))


@pytest.mark.parametrize("pair", CHOSEN, ids=lambda pair: f"{pair.both}+{pair.change}")
def test_verdict(pair: Pair, server: str, tmp_path: Path) -> None:
    commands = comparisons.commands(pair, sys.executable, server)
    assert comparisons.complaints(pair, *comparisons.compare(tmp_path, *commands)) == []


def test_a_plain_python_is_recorded_and_ended_after_its_steps(server: str, tmp_path: Path) -> None:
    """The second step would differ, and the script would fail at its end."""
    a, b = command("loops.py", server), command("loops.py fails stale-casts bf16", None)
    status, report = comparisons.compare(tmp_path, "--steps", "1", a, b)
    found = report["cases"][0]["runs"][1]["comparison"]
    assert (status, found["verdict"], found["steps"]) == (0, "rounding", 1)
    assert [layer["name"] for layer in found["layers"]] == [
        "1.weight",
        "1.bias",
        "3.weight",
        "3.bias",
    ]
    assert "the difference is rounding" in (tmp_path / "summary.md").read_text()
    for layer in found["layers"]:
        assert layer["A"]["gap"] < 1e-6 < 1e-4 < layer["B"]["gap"] <= layer["B"]["allowed"]


def test_a_known_bug_is_expected_and_diff_shows_a_new_one(server: str, tmp_path: Path) -> None:
    commands = command("loops.py", server), command("loops.py rate=0.02", server)
    entry = {"backend": "torch", "cases": ["compare::*"], "tensor": "update/*", "reason": "known"}
    known = tmp_path / "known.json"
    known.write_text(json.dumps({"schema": 1, "expectations": [entry]}))
    old, new = tmp_path / "old", tmp_path / "new"
    status, report = comparisons.compare(old, "--expectations", str(known), *commands)
    assert (status, report["cases"][0]["status"]) == (0, "xfail")
    assert comparisons.compare(new, *commands)[0] == 1
    assert subprocess.run([PROGRAM, "diff", old, new], capture_output=True).returncode == 1


def test_commands_without_pytorch_are_not_a_pass(tmp_path: Path) -> None:
    status, report = comparisons.compare(tmp_path, "true", "true")
    assert status == 3
    assert "nothing was judged" in report["cases"][0]["reason"]


def test_a_signal_reaches_the_command_and_leaves_no_recording(tmp_path: Path) -> None:
    (scratch := tmp_path / "scratch").mkdir()
    os.mkfifo(started := tmp_path / "started")
    heard = tmp_path / "heard"
    script = f"trap 'touch {heard}; exit' TERM; echo >{started}; while :; do sleep 0.1; done"
    words = [PROGRAM, "compare", "--out", str(tmp_path / "out"), script, "true"]
    with subprocess.Popen(words, env={**os.environ, "TMPDIR": str(scratch)}) as process:
        started.read_text()
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert heard.exists()
    assert not list(scratch.iterdir())


CASES = """
local ls = require "lockstep"
local function loops(t, ...)
  return t:script{"python", "-S", SERVER, SOCKET, 1, LOOPS, steps = 2, ...}
end
ls.case("split", {matrix = {with = {"parts=2", "rate=0.02", "seed=1"}}}, function(t, p)
  t:equivalent(loops(t), loops(t, p.with))
end)
ls.case("needs", function(t) t:watch(t:script{"python", needs = {"no_such_package"}}) end)
ls.case("watches", function(t) t:watch(t:script{"python", "beside.py", env = {SIZE = 3}}) end)
ls.case("mistakes", function(t)
  local script = loops(t)
  t:raises("against itself", function() t:equivalent(script, script) end)
  t:raises("in every tensor", function() t:equivalent(script, loops(t), "grad/*") end)
  t:raises('no key "step"', function() t:script{"python", step = 1} end)
  t:raises("one or more words", function() t:script{} end)
end)
"""
# An op that is wrong: a kernel takes the place of PyTorch's own.
BESIDE = """
import os, torch
library = torch.library.Library("aten", "IMPL")
library.impl("tanh", lambda x: x.sin(), "CPU")
torch.ones(int(os.environ["SIZE"])).tanh()
"""


def test_cases_state_the_same(server: str, tmp_path: Path) -> None:
    paths = {name.upper(): comparisons.TRAINERS / f"{name}.py" for name in ("server", "loops")}
    known = "".join(f'local {k} = "{v}"\n' for k, v in {**paths, "SOCKET": server}.items())
    (tmp_path / "own.lua").write_text(known + CASES)
    (tmp_path / "beside.py").write_text(BESIDE)
    words = [PROGRAM, "run", tmp_path / "own.lua", "--backend", "cpu", "--timeout", "20m"]
    environment = {**os.environ, "LOCKSTEP_PYTHON": sys.executable}
    assert subprocess.run([*words, "--out", tmp_path], env=environment).returncode == 1
    report = json.loads((tmp_path / "report.json").read_text())
    cases = {case["id"].partition("::")[2]: case for case in report["cases"]}
    assert cases["split[with=parts=2]"]["status"] == cases["mistakes"]["status"] == "pass"
    assert cases["split[with=parts=2]"]["runs"][1]["comparison"]["steps"] == 2
    assert "2 times" in cases["split[with=rate=0.02]"]["failure"]["hint"]
    assert "other weights" in cases["split[with=seed=1]"]["failure"]["message"]
    assert "no_such_package" in cases["needs"]["reason"]
    assert cases["watches"]["failure"]["op"] == "aten.tanh.default"
    assert cases["watches"]["failure"]["source"].endswith("beside.py:5")
