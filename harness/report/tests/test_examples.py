"""The examples in docs/running.md and docs/examples/."""

import json
import os
import re
import subprocess
import unittest

from samples import PROGRAM, SOURCE, Json, ReportTest

EXAMPLES = SOURCE / "docs/examples"

# Runs each job at once. The array task named by LOST_TASK never starts, as if its node had died.
SBATCH = """#!/bin/sh
while [ $# -gt 0 ]; do
    case $1 in
    --array=1-*) export SLURM_ARRAY_TASK_COUNT="${1#*-*-*-}" ;;
    --dependency=*) [ "$1" = --dependency=afterany:77 ] || exit 9 ;;
    --wrap=*) exec sh -c "${1#*=}" ;;
    --*) ;;
    *) break ;;
    esac
    shift
done
for task in $(seq "$SLURM_ARRAY_TASK_COUNT"); do
    [ "$task" = "$LOST_TASK" ] || SLURM_ARRAY_TASK_ID=$task sh "$@" >&2
done
echo '77;cluster'
"""


class Examples(ReportTest):
    def submit(self, folder: str, lost_task: str = "") -> Json:
        sbatch = self.folder / "sbatch"
        sbatch.write_text(SBATCH)
        sbatch.chmod(0o755)
        settings = {"LOCKSTEP": str(PROGRAM), "SHARDS": "2", "LOST_TASK": lost_task}
        cases = SOURCE / "harness/report/tests/outcomes.lua"
        done = subprocess.run(
            ["sh", EXAMPLES / "slurm.sh", folder, cases, "--backend", "cpu"],
            cwd=self.folder,
            env=os.environ | settings | {"PATH": f"{self.folder}:{os.environ['PATH']}"},
            capture_output=True,
            check=False,
        )
        self.assertEqual(done.returncode, 1, done.stderr)  # the merge's: some of the cases fail
        merged: Json = json.loads((self.folder / folder / "report/report.json").read_bytes())
        return merged

    def test_slurm_runs_every_case_once(self) -> None:
        merged = self.submit("a folder")
        self.assertTrue(merged["complete"])
        self.assertEqual([merged["summary"]["pass"], merged["summary"]["fail"]], [1, 3])

    def test_slurm_notices_a_lost_shard(self) -> None:
        self.assertEqual(self.submit("lost", lost_task="2")["missing"], ["shard 2 of 2 of cpu"])

    def test_every_flag_in_a_command_exists(self) -> None:
        pattern = r"(?:tools/|lockstep )(run|merge|diff|report) ([^`|'\n]*)"
        guides = ["running.md", "reports.md", "gpu.md", "clusters.md", "devices.md"]
        for page in *guides, "examples/github.yml", "examples/gitlab.yml":
            commands = re.findall(pattern, (SOURCE / "docs" / page).read_text("utf-8"))
            self.assertTrue(commands, page)
            for command, arguments in commands:
                known = self.lockstep(command, "--help").split()
                for flag in re.findall(r"--[a-z-]+", arguments):
                    self.assertIn(flag, known, page)


if __name__ == "__main__":
    unittest.main()
