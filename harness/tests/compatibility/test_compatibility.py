"""What worked with release 0.1.0 works with today's program, and what it stored opens whole.

Usage: test_compatibility.py [Stored | Sources | Cases | Framework]

Stored needs only released/, which holds what that release wrote for released/small.lua, with the
host's name and paths taken out. The others take the release's sources from git, and are skipped
without its history.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

from replay_adapter import RELEASED, contains

RELEASE = "707ba03"
SKIPPED = 77  # the exit status that meson reports as a skip
SOURCE = Path(__file__).resolve().parents[3]
PROGRAM = Path(os.environ.get("LOCKSTEP_BUILD", SOURCE / "build")).resolve() / "lockstep"


def adapter(*words: object) -> str:
    return "adapter:" + shlex.join(map(str, words))


class InFolder(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        shutil.copytree(RELEASED, self.folder, dirs_exist_ok=True)

    def lockstep(self, words: str, *more: str, status: int = 0) -> str:
        command = [str(PROGRAM), *words.split(), *more]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stdout[-4000:] + done.stderr)
        return done.stdout

    def read(self, name: str) -> Any:
        return json.loads((self.folder / name).read_text())

    def statuses(self, folder: str = "results/latest") -> list[str]:
        return [case["status"] for case in self.read(f"{folder}/report.json")["cases"]]


class Stored(InFolder):
    def test_every_flag_is_still_there(self) -> None:
        for command, *flags in map(str.split, (RELEASED / "flags.txt").read_text().splitlines()):
            listed = re.findall(r"--[a-z-]+", self.lockstep(f"{command} --help"))
            self.assertEqual(set(flags) - set(listed), set(), command)

    def test_flags_and_exit_statuses_mean_the_same(self) -> None:
        self.lockstep(
            "run small.lua --backend cpu --filter split --all --shard 1/1 --seed 3 --repeat 2"
            " --jobs 1 --skip-judges twin --timeout 600 --memory 4096 --strict --fail-fast"
        )
        self.assertEqual(
            [case["seed"] for case in self.read("results/latest/report.json")["cases"]], [3, 4]
        )
        self.lockstep("explain small.lua --filter split --pass sync --rank 1 --job 1 --seed 2")
        self.lockstep("run small.lua --backend cpu --fault dp-sum-not-mean", status=1)
        self.lockstep("run small.lua --no-such-flag", status=2)
        self.lockstep("run small.lua --backend", adapter("exit", 1), status=3)

    def test_reports_are_written_again_with_nothing_lost(self) -> None:
        for name in ("passed", "failed"):
            self.lockstep(f"report {name} --out again_{name}")
            old, new = self.read(f"{name}/report.json"), self.read(f"again_{name}/report.json")
            self.assertTrue(contains(new, old), name)
        faults = self.read("passed/faults.json")["faults"]
        self.assertTrue(contains(self.read("again_passed/report.json")["faults"], faults))

    def test_reports_compare_and_merge_with_new_ones(self) -> None:
        self.lockstep("run small.lua --backend cpu --out new")
        self.lockstep("diff passed new")
        self.assertIn("small.lua::split", self.lockstep("diff new failed", status=1))
        self.lockstep("merge passed new --out merged")
        self.assertEqual(set(self.statuses("merged")), {"pass"})

    def test_what_failed_can_be_run_again(self) -> None:
        words = "run small.lua --backend cpu --fault dp-sum-not-mean --rerun-failed --out failed"
        self.assertIn("small.lua::split", self.lockstep(words, status=1))

    def test_an_expectations_file_with_every_key_applies(self) -> None:
        words = "run small.lua --backend cpu --fault dp-sum-not-mean"
        self.lockstep(f"{words} --expectations expectations.json")
        self.assertEqual(self.statuses(), ["pass", "xfail"])

    def test_an_adapter_gets_the_same_jobs_and_is_understood(self) -> None:
        replay = adapter(
            sys.executable, "-B", Path(__file__).resolve().with_name("replay_adapter.py")
        )
        self.lockstep("run small.lua --strict --skip-judges twin --backend", replay)
        self.assertEqual(self.statuses(), ["pass", "pass"])


class WithHistory(InFolder):
    def setUp(self) -> None:
        super().setUp()
        archive = self.folder / "release.tar"
        command = [
            "git",
            "-C",
            str(SOURCE),
            "archive",
            "--prefix=old/",
            "-o",
            str(archive),
            RELEASE,
        ]
        if not shutil.which("git") or subprocess.run(command, check=False).returncode != 0:
            self.skipTest(f"git has no commit {RELEASE} here")
        subprocess.run(["tar", "-xf", archive, "-C", self.folder], check=True)
        self.old = self.folder / "old"


class Sources(WithHistory):
    def test_the_example_module_runs_built_with_either_header(self) -> None:
        for root in (self.old, SOURCE):
            flags = ["-shared", "-fPIC", "-Wall", "-Werror", f"-I{root}/reference/include"]
            command = ["cc", *flags, "old/kernels/example/example.c", "-o", "example.so"]
            subprocess.run(command, cwd=self.folder, check=True)
            self.lockstep("run old/kernels/example/layer.lua --strict --backend ./example.so")

    def test_every_name_of_the_lua_api_is_still_there(self) -> None:
        def names(root: Path) -> set[tuple[str, str]]:
            text = (root / "harness/lua/definitions/lockstep.lua").read_text()
            found = {("", name) for name in re.findall(r"^function ([\w.:]+)", text, re.MULTILINE)}
            for kind, body in re.findall(r"---@class (\S+)((?:\n---.*)*)", text):
                found |= {(kind, field) for field in re.findall(r"@field (\w+)", body)}
            return found

        self.assertGreater(len(names(self.old)), 150)
        self.assertEqual(names(self.old) - names(SOURCE), set())

    def test_the_faults_load_and_are_caught(self) -> None:
        listed = self.lockstep("faults --list --fault old/cases/faults")
        self.assertGreater(len(listed.splitlines()), 30)
        faults = [f"old/cases/faults/{name}.lua" for name in ("dp-sum-not-mean", "cast-truncates")]
        self.lockstep("faults small.lua --backend cpu --fault", faults[0], "--fault", faults[1])

    def test_the_published_reports_and_expectations_open(self) -> None:
        for name in ("torch", "paddle"):
            self.lockstep(f"report old/results/{name} --out {name}")
            old = self.read(f"old/results/{name}/report.json")
            self.assertTrue(contains(self.read(f"{name}/report.json"), old), name)
            expectations = f"old/results/expectations/{name}.json"
            self.lockstep(f"run small.lua --backend cpu --expectations {expectations}")


class Cases(WithHistory):
    def test_the_default_suite_passes(self) -> None:
        self.lockstep("run old/cases --backend cpu --timeout 600")
        self.assertEqual(self.statuses(), ["pass"] * 542)


class Framework(WithHistory):
    def test_the_pytorch_adapter_runs_jobs(self) -> None:
        python = SOURCE / ".frameworks/bin/python"
        if not python.exists():
            self.skipTest("tools/adapters/install has not run")
        backend = adapter(python, "-B", self.old / "tools/adapters/adapter.py", "torch")
        self.lockstep("run small.lua --strict --jobs 1 --timeout 600 --backend", backend)
        self.assertEqual(self.statuses(), ["pass", "pass"])


if __name__ == "__main__":
    result = unittest.main(exit=False, verbosity=2).result
    sys.exit(1 if not result.wasSuccessful() else SKIPPED if result.skipped else 0)
