"""A slice of the random jobs raises no alarm, and an alarm is shrunk. Takes lockstep's path."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = sys.argv.pop()
SOAK = [sys.executable, "-B", str(Path(__file__).with_name("soak.py")), "--program", PROGRAM]


def run(*command: str) -> tuple[int, str]:
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    return ran.returncode, ran.stdout + ran.stderr


class RandomJobs(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.out = Path(scratch.name)

    def test_correct_jobs_raise_no_alarm(self) -> None:
        status, said = run(*SOAK, "--count", "120", "--shrink", "0", "--out", str(self.out))
        self.assertEqual((status, said.splitlines()[-1]), (0, "120 passed, 0 failed"), said)

    def test_an_alarm_is_shrunk_to_what_causes_it(self) -> None:
        fault = ["--fault", "accum-overwrites"]
        status, said = run(*SOAK, "--count", "20", "--shrink", "1", "--out", str(self.out), *fault)
        self.assertEqual(status, 1, said)
        path, _, seed = said.split(":")[0].split()
        text = Path(path).read_text()
        self.assertIn("accumulate = ", text)
        self.assertNotIn("optimizer", text)
        self.assertLessEqual(text.count("m:block"), 1)
        rerun = [PROGRAM, "run", path, "--seed", seed, "--backend", "cpu", "--out", str(self.out)]
        self.assertEqual((run(*rerun, *fault)[0], run(*rerun)[0]), (1, 0))


if __name__ == "__main__":
    unittest.main()
