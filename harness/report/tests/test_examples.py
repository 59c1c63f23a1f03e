"""The examples in docs/running.md and docs/examples/."""

import json
import os
import re
import shutil
import subprocess
import unittest

from samples import PROGRAM, SOURCE, Json, ReportTest, case, record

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

    @unittest.skipUnless(shutil.which("git"), "git is not installed")
    def test_the_pages_recipe_keeps_every_run(self) -> None:
        recipe = (EXAMPLES / "github-history.yml").read_text()
        step = recipe.split("run: |\n")[1].split("      - uses:")[0]
        subprocess.run(["git", "init", "-q", "--bare", self.folder / "origin"], check=True)
        for number, status in enumerate(["pass", "fail", "fail"]):
            report = self.render(record(case("a", status), commit=f"commit{number}"))
            clone = self.folder / f"clone{number}"
            start = f'git clone -q origin "$0"; cd "$0"; mv "$1" report; ln -s "$2" build\n{step}'
            done = subprocess.run(
                ["bash", "-ec", start, clone, report, PROGRAM.parent],
                cwd=self.folder,
                env=os.environ | {"GITHUB_STEP_SUMMARY": "summary", "GITHUB_SHA": "0"},
                capture_output=True,
                check=False,
            )
            self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("3 runs", (clone / "summary").read_text())
        self.assertIn("- `commit1 (", (clone / "summary").read_text())

    def test_every_flag_in_a_command_exists(self) -> None:
        pattern = r"(?:tools/|lockstep )(run|merge|diff|report|vote|history) ([^`|'\n]*)"
        guides = ["running.md", "reports.md", "gpu.md", "clusters.md", "devices.md"]
        recipes = ["github", "gitlab", "github-history", "kubernetes"]
        for page in *guides, "fleet.md", *(f"examples/{name}.yml" for name in recipes):
            commands = re.findall(pattern, (SOURCE / "docs" / page).read_text("utf-8"))
            self.assertTrue(commands, page)
            for command, arguments in commands:
                known = self.lockstep(command, "--help").split()
                for flag in re.findall(r"--[a-z-]+", arguments):
                    self.assertIn(flag, known, page)


if __name__ == "__main__":
    unittest.main()
