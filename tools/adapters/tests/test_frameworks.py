"""The adapters under real frameworks, through the built program: it must go red when they break."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

ROOT = Path(__file__).resolve().parents[3]
ADAPTERS = ROOT / "tools/adapters"

RECOMPUTE = "paddle/recompute.lua::recomputed blocks change no bit[precision=f32]"
ADAM = "ops/optimizers.lua::ten updates follow the formula[optimizer=adam,settings=binary]"
BUCKETS = "paddle/custom_backward.lua::a manual all-reduce matches the automatic one"
GPT = "paddle/gpt_amp.lua::a sharded GPT matches one card[plan={tp=2},precision=bf16]"

# For each planted bug, the cases that state what it breaks, and what their failures say.
RESTART = "resume/restart.lua::optimizer state comes back in its own type and bits"
RANGE = "amp/gradient_range.lua::"
CLAIMS = {
    "one_seed": {
        "parallel/data_parallel.lua::each rank draws its own dropout mask[sync=buckets]": (
            "not drawn independently"
        )
    },
    "token_sum": {
        RANGE + "a repeated token's gradient is summed in f32[table=f32]": "raw_grad/words",
    },
    "flush": {
        RANGE + "backward keeps subnormal gradients[dtype=f16]": "raw_grad/second",
        RANGE + "backward keeps subnormal gradients[dtype=f32]": "grad/second",
    },
    "window": {
        "optimizer/accumulation.lua::a short last window is weighted by its own size[rows=3]": (
            "raw_grad/w"
        )
    },
    "state": {
        RESTART + "[dtype=f32,optimizer=momentum]": "velocity is not what",
        RESTART + "[dtype=bf16,optimizer=momentum]": "velocity is f32, but was bf16",
    },
    "rate": {
        "optimizer/pure_16_bit.lua::16-bit weights are updated without masters"
        "[dtype=f16,optimizer=adamw]": "weight/",
    },
}

SOFTMAX_CASE = """
local ls = require "lockstep"
ls.case("softmax", function(t)
  local function model(m)
    local x = m:param("x", {2, 2}, ls.normal(0, 1))
    return ls.softmax(ls.matmul(x, x))
  end
  t:equal(#t:eval(model, {amp = {dtype = "bf16"}}):values("out"), 4)
end)
"""

OWN_FILE_CASE = """
local ls = require "lockstep"
ls.case("own tensors", function(t)
  local run = t:eval(function(m)
    local rows = m:param("rows", {3, 2}, ls.file("own.safetensors", "rows"))
    local ids = m:input("ids", {2}, ls.file("own.safetensors", "ids"), {dtype = "i64"})
    return ls.embedding(rows, ids) * m:constant("mask", {2}, ls.file("own.safetensors", "mask"))
  end)
  t:equal(run:values("out"), {4.5, 0, 0.5, 0})
end)
"""


def command(*words: object) -> str:
    return "adapter:" + shlex.join([sys.executable, *map(str, words)])


class Frameworks(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def lockstep(self, status: int, *arguments: object) -> str:
        words = [ROOT / "build/lockstep", "run", "--jobs", 1, "--out", self.folder / "out"]
        done = subprocess.run(
            [str(word) for word in (*words, *arguments)],
            env=os.environ | {"LOCKSTEP_PYTHON": sys.executable},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stdout)
        return done.stdout

    def sabotage(self, fault: str, backend: str, case: str, *more: object) -> dict[str, Any]:
        """The failure of a bundled case that passes on the sound framework."""
        broken = command(ADAPTERS / "tests/sabotage.py", fault, backend)
        file = ROOT / "cases" / case.partition("::")[0]
        self.lockstep(1, file, "--id", case, "--backend", broken, *more)
        [result] = json.loads((self.folder / "out/report.json").read_text())["cases"]
        failure: dict[str, Any] = result["failure"]
        return failure

    def test_recompute_without_its_random_state_is_caught(self) -> None:
        for backend in ("torch", "paddle"):
            with self.subTest(backend):
                failure = self.sabotage("rng", backend, RECOMPUTE)
                self.assertEqual((failure["judge"], failure["step"]), ("envelope", 1))

    def test_recompute_that_never_happens_is_caught(self) -> None:
        failure = self.sabotage("no_recompute", "torch", RECOMPUTE)
        self.assertIn("no op was recomputed", failure["message"])

    def test_each_claim_fails_when_its_bug_is_planted(self) -> None:
        """The bugs share a process, to save time. No case uses what two of them break."""
        expected = {case: text for cases in CLAIMS.values() for case, text in cases.items()}
        broken = command(ADAPTERS / "tests/sabotage.py", ",".join(CLAIMS), "torch")
        self.lockstep(1, *(f"--id={case}" for case in expected), "--backend", broken)
        results = json.loads((self.folder / "out/report.json").read_text())["cases"]
        self.assertEqual({r["id"]: r["status"] for r in results}, dict.fromkeys(expected, "fail"))
        for result in results:
            with self.subTest(result["id"]):
                self.assertIn(expected[result["id"]], result["failure"]["message"])

    def test_a_hook_that_sums_is_caught(self) -> None:
        failure = self.sabotage("sum", "torch", BUCKETS)
        self.assertIn("factor of 2", failure["hint"])

    def test_a_wrong_epsilon_is_caught_and_its_job_runs_alone(self) -> None:
        for backend in ("torch", "paddle"):
            with self.subTest(backend):
                failure = self.sabotage("epsilon", backend, ADAM)
                self.assertEqual(failure["judge"], "update")
                kept = self.folder / "out" / failure["saved"]
                subprocess.run([kept / "rerun"], input=b"", capture_output=True, check=True)
                self.assertEqual(self.traced(kept, failure), failure["got"])

    def traced(self, kept: Path, failure: dict[str, Any]) -> float:
        """The failing element, read with the safetensors library as docs/adapters.md describes."""
        with safetensors.safe_open(kept / "trace.safetensors", "numpy") as file:
            pieces = json.loads(file.metadata()["lockstep"])["steps"][failure["step"]]["pieces"]
            [key] = [piece["tensor"] for piece in pieces if piece["name"] == failure["tensor"]]
            return float(file.get_tensor(key).flat[failure["index"]])

    def test_types_that_depart_from_the_declared_policy_are_caught(self) -> None:
        case = self.folder / "softmax.lua"
        case.write_text(SOFTMAX_CASE)
        broken = command(ADAPTERS / "tests/sabotage.py", "policy", "torch")
        output = self.lockstep(1, case, "--backend", broken)
        self.assertIn("softmax gave f32, but the backend's declared policy gives bf16", output)

    def test_a_rank_that_crashes_is_named(self) -> None:
        message = self.sabotage("crash", "torch", BUCKETS)["message"]
        self.assertIn("rank 1 is in trouble", message)
        self.assertIn("rank 1 died of SIGABRT", message)
        self.assertIn("the job is saved in", message)

    def test_a_long_traceback_keeps_its_end(self) -> None:
        message = self.sabotage("raise", "torch", BUCKETS)["message"]
        self.assertRegex(message, r"\nRuntimeError: shape .*\nthe job is saved in .*/job-\w{16}$")

    def test_a_rank_that_hangs_costs_its_case(self) -> None:
        message = self.sabotage("hang", "torch", BUCKETS, "--timeout", 10)["message"]
        self.assertIn("no answer within", message)
        self.assertIn("rank 1 is in trouble", message)

    def test_a_missing_framework_is_unavailable(self) -> None:
        bare = command("-S", ADAPTERS / "adapter.py", "torch")
        self.assertIn("cannot import torch", self.lockstep(3, "--backend", bare))

    def test_an_old_pytorch_is_unavailable(self) -> None:
        (self.folder / "torch").mkdir()
        (self.folder / "torch/__init__.py").write_text("__version__ = '2.6.0+cpu'")
        (self.folder / "torch/distributed.py").touch()
        os.environ["PYTHONPATH"] = str(self.folder)
        self.addCleanup(os.environ.pop, "PYTHONPATH")
        self.assertIn("PyTorch 2.6.0+cpu is too old", self.lockstep(3, "--backend", "torch"))

    def test_a_missing_gpu_is_unavailable(self) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self.addCleanup(os.environ.pop, "CUDA_VISIBLE_DEVICES")
        for backend in ("torch:cuda", "paddle:cuda"):
            self.assertIn("sees no CUDA device", self.lockstep(3, "--backend", backend))

    def test_gpus_are_chosen_among_the_visible_ones(self) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = "3,5"
        self.addCleanup(os.environ.pop, "CUDA_VISIBLE_DEVICES")
        for devices, message in {"0,2": "shows 2 GPUs", "0,x": "such as 0,1"}.items():
            output = self.lockstep(2, "--backend", "torch:cuda", "--devices", devices)
            self.assertIn(message, output)

    def test_the_lists_declared_for_cuda_are_those_of_its_autocast(self) -> None:
        subprocess.run([sys.executable, ADAPTERS / "tests/cuda_lists.py"], check=True)

    def test_a_gpt_passes_under_the_policy_declared_for_cuda(self) -> None:
        stand_in = command(ADAPTERS / "tests/stand_in.py", "torch")
        self.lockstep(0, ROOT / "cases/paddle", "--id", GPT, "--strict", "--backend", stand_in)

    def test_paddles_scaler_skips_a_step_on_every_rank(self) -> None:
        stand_in = command(ADAPTERS / "tests/stand_in.py", "paddle")
        judges = ("--skip-judges", "twin")  # it has no scaler, and would double the time
        self.lockstep(0, ADAPTERS / "tests/scaler.lua", *judges, "--backend", stand_in)

    def test_an_unknown_option_is_a_mistake(self) -> None:
        output = self.lockstep(2, "--backend", "paddle", "--option", "tf32=true")
        self.assertIn("has no option tf32", output)

    def test_files_from_the_safetensors_library_are_read(self) -> None:
        tensors = {
            "rows": np.arange(0.5, 6, dtype=np.float16).reshape(3, 2),
            "ids": np.array([2, 0], np.int32),
            "mask": np.array([True, False]),
        }
        safetensors.numpy.save_file(tensors, self.folder / "own.safetensors", {"format": "np"})
        (self.folder / "own.lua").write_text(OWN_FILE_CASE)
        self.lockstep(0, self.folder / "own.lua", "--backend", "cpu")


if __name__ == "__main__":
    result = unittest.main(exit=False).result
    failed = len(result.failures) + len(result.errors)
    print(f"{max(0, result.testsRun - failed)} passed, {failed} failed")
    sys.exit(not result.wasSuccessful())
