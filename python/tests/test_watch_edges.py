"""How `watch` and `audit` end: by --steps, by signals, and with nothing to judge."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from lockstep import calls
from watching import ENVIRONMENT, command_line, run

ENDLESS = """
import torch
optimizer = torch.optim.SGD([torch.ones(3, requires_grad=True)])
try:
    while True:
        print("step", torch.ones(3).sum().item())
        optimizer.step()
finally:
    print("cleaned up")
"""
WAITING = """
import os, signal, torch
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: os.write(1, b"%d\\n" % number))
print(torch.ones(3).sum().item(), flush=True)
input()
print((torch.ones(3) * 2).sum().item())
"""


def test_steps_end_the_command_cleanly(tmp_path: Path) -> None:
    outcome = run("watch", tmp_path, "--steps", 2, "--", sys.executable, "-c", ENDLESS)
    assert (outcome.status, outcome.stdout) == (0, "step 3.0\n" * 2 + "cleaned up\n")
    assert outcome.case("aten.sum.default")["calls"]["judged"] == 2


def test_signals_reach_the_script_and_a_killed_lockstep_leaves_a_draft(tmp_path: Path) -> None:
    words = command_line("watch", tmp_path / "out", "--", sys.executable, "-c", WAITING)
    environment = ENVIRONMENT | {"TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    words = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *words]  # as for a background job
    with subprocess.Popen(words, text=True, env=environment, **pipes) as watch:
        assert watch.stdout.readline() == "3.0\n"
        for number in (signal.SIGINT, signal.SIGTERM):
            watch.send_signal(number)
            assert watch.stdout.readline() == f"{int(number)}\n"
        while not (draft := json.loads((tmp_path / "out/report.json").read_text()))["cases"]:
            assert watch.poll() is None
            time.sleep(0.05)
        watch.kill()
        assert watch.communicate("\n")[0] == "6.0\n"
    assert draft["complete"] is False and draft["calls"]["judged"] > 0


def test_a_command_that_fails_is_an_error(tmp_path: Path) -> None:
    outcome = run("watch", tmp_path, "--", "sh", "-c", "exit 7")
    assert outcome.status == 1
    assert "status 7" in outcome.case("command")["failure"]["message"]


def test_a_command_without_torch_is_no_pass(tmp_path: Path) -> None:
    outcome = run("watch", tmp_path, "--", sys.executable, "-c", "print(1)")
    assert (outcome.status, outcome.stdout) == (3, "1\n")
    assert "imported PyTorch" in outcome.stderr


def test_an_old_torch_is_named(tmp_path: Path) -> None:
    (tmp_path / "torch.py").write_text("__version__ = '2.6.0+cpu'")
    command = (sys.executable, "-c", "import torch; print('ran')")
    outcome = run("watch", tmp_path / "out", "--", *command, PYTHONPATH=str(tmp_path))
    assert (outcome.status, outcome.stdout) == (3, "ran\n")
    assert "needs PyTorch 2.8 or later" in outcome.stderr and "2.6.0" in outcome.stderr


@pytest.mark.parametrize("kept", [0, 5, 40, -1])
def test_a_damaged_recording_is_refused(tmp_path: Path, kept: int) -> None:
    writer, path = calls.Writer(), tmp_path / "calls.safetensors"
    tensor = {"tensor": writer.put(calls.Blob("F32", (2,), bytes(8))), "stride": [1]}
    writer.add({"op": "aten.neg.default", "args": [tensor], "kwargs": {}, "result": tensor})
    writer.save(path)
    assert run("audit", tmp_path / "out", path).status == 0
    os.truncate(path, kept % path.stat().st_size)
    outcome = run("audit", tmp_path / "out", path)
    assert outcome.status == 2 and "calls.safetensors" in outcome.stderr
