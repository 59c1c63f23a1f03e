"""`lockstep watch` on compiled code. $LOCKSTEP_TEST_BACKEND=inductor makes these tests long."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import lockstep
import pytest

SCRIPT = Path(__file__).with_name("compiled_script.py")
BACKEND = os.environ.get("LOCKSTEP_TEST_BACKEND", "aot_eager")
SMALL = """buffers breaks_and_sizes aliases checkpoints draws attention_draws mixed_draws
    some_gradients optimizer_and_inference"""
long = pytest.mark.skipif(BACKEND == "aot_eager", reason="tools/soak compiled runs it")


def run(*command: Any) -> tuple[int, list[str]]:
    """The status, and each scenario's digest."""
    variables = {**os.environ, "LOCKSTEP_PYTHON": sys.executable, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=variables, check=False)
    print(done.stdout)
    pairs = [line for line in done.stdout.splitlines() if len(line.split()) == 2]
    return done.returncode, sorted(line for line in pairs if len(line.split()[1]) == 16)


def watch(folder: Path, *command: Any) -> tuple[int, list[str], dict[str, Any]]:
    """Also gives the cases of compiled graphs, by name."""
    status, digests = run(lockstep.program(), "watch", "--out", folder, "--", *command)
    cases = json.loads((folder / "report.json").read_text())["cases"]
    names = {case["id"].removeprefix("watch::"): case for case in cases}
    return status, digests, {k: case for k, case in names.items() if k.startswith("compiled.")}


def line_of(words: str) -> str:
    lines = SCRIPT.read_text().splitlines()
    return f"{SCRIPT.name}:{next(n for n, line in enumerate(lines, 1) if words in line)}"


def assert_right(folder: Path, *command: Any) -> None:
    status, digests, cases = watch(folder, *command)
    assert (status, digests) == run(*command)
    assert status == 0
    assert digests
    assert {name.partition("[")[0] for name in cases} == {"compiled.forward", "compiled.backward"}
    for case in cases.values():
        assert case["calls"]["judged"] == case["calls"]["seen"], case


def test_right_graphs_are_all_judged_and_keep_their_bits(tmp_path: Path) -> None:
    assert_right(tmp_path, sys.executable, SCRIPT, BACKEND, *SMALL.split())


def test_faults_are_named_and_an_opaque_op_runs_once(tmp_path: Path) -> None:
    scenarios = ("tanh", "sin", "island", "opaque")
    status, digests, cases = watch(tmp_path, sys.executable, SCRIPT, "faulty", *scenarios)
    assert (status, len(digests)) == (1, len(scenarios))
    for name, op, line in [
        ("compiled.backward[f32]", "aten.tanh_backward.default", "the line of tanh"),
        ("compiled.forward[f32]", "aten.sin.default", "the line of sin"),
        ("compiled.backward[bf16, f32]", "aten.mm.default", "the line of the island"),
    ]:
        assert cases[name]["failure"]["op"] == op
        assert cases[name]["failure"]["source"].endswith(line_of(line))
    assert cases["compiled.forward[f32]"]["calls"]["unknown"] == 1


@long
def test_decoders(tmp_path: Path) -> None:
    assert_right(tmp_path, sys.executable, SCRIPT, BACKEND, "decoder", "decoder_bf16")


@long
def test_two_ranks(tmp_path: Path) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    torchrun += ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert_right(tmp_path, *torchrun, SCRIPT, BACKEND, "ddp", "fsdp")
