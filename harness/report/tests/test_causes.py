"""Failures grouped by cause, a run's label and commit, and the Markdown of a diff."""

import json
import os
import unittest
from unittest import mock

from samples import SOURCE, ReportTest, case, failure, record, run

CASES = """
local ls = require "lockstep"
ls.case("a step", {matrix = {width = {4, 5, 6, 7, 8, 9, 10}}}, function(t, p)
  t:train{steps = 1, optimizer = ls.sgd{lr = 0.1}, model = function(m)
    return ls.mean(ls.tanh(m:param("w", {2, p.width}, ls.normal(0, 1))))
  end}
end)
ls.case("the kernel", function(t) t:kernel("tanh", "f32") end)
"""
FAULT = """
local ls = require "lockstep"
ls.fault{title = "tanh gives its input", ops = {tanh = function(c) c:give(1, c.inputs[1]) end}}
"""


class Causes(ReportTest):
    def test_one_wrong_op_is_one_entry(self) -> None:
        (self.folder / "a.lua").write_text(CASES)
        (self.folder / "fault.lua").write_text(FAULT)
        flags = "--backend", "cpu", "--fault", "./fault.lua", "--out", "out"
        printed = self.lockstep("run", "a.lua", *flags, status=1)
        lead = "tanh: 8 cases fail from this one cause. The smallest:\nfail    a.lua::the kernel"
        self.assertIn(lead, printed)
        self.assertEqual(printed.count("  rerun "), 1)
        self.assertIn("and 2 more", printed)
        summary = (self.folder / "out/summary.md").read_text()
        self.assertEqual(summary.count("####"), 1)
        self.assertRegex(summary, r"#### `tanh`: 8 cases.*\n\n.*`a.lua::the kernel`")
        self.assertEqual((self.folder / "out/junit.xml").read_text().count("<failure"), 8)

    def test_without_an_op_the_words_tell_causes_apart(self) -> None:
        messages = ["f32 is off by 1.5e-3 in step 2", "f32 is off by 27 in step 10", "f16 is off"]
        cases = [case(text, "fail", failure=failure(op=None, message=text)) for text in messages]
        printed = self.lockstep("report", self.save(record(*cases)))
        self.assertIn("audit: f32 is off by N in step N: 2 cases", printed)

    def test_what_is_wrong_leads_what_is_inconclusive(self) -> None:
        unsure = [case(name, "fail", failure=failure(inconclusive=True)) for name in "ab"]
        summary = (self.render(record(*unsure, case("c", "fail"))) / "summary.md").read_text()
        self.assertRegex(summary, r"(?s)#### fail: `amp/a.lua::c`.*#### `inconclusive: matmul`: 2")

    def test_a_run_records_its_label_and_commit(self) -> None:
        cases = SOURCE / "harness/report/tests/outcomes.lua"
        for variables, commit in [
            ({}, None),
            ({"GITHUB_SHA": "", "CI_COMMIT_SHA": "abc"}, "abc"),
            ({"GITHUB_SHA": "abc", "LOCKSTEP_COMMIT": "def"}, "def"),
        ]:
            with mock.patch.dict(os.environ, variables, clear=True):
                self.lockstep("run", cases, "--backend=cpu", "--label=a b", "--out=out", status=1)
            saved = json.loads((self.folder / "out/report.json").read_bytes())
            self.assertEqual((saved.get("commit"), saved["request"]["label"]), (commit, "a b"))

    def test_shards_of_two_commits_are_not_one_run(self) -> None:
        shards = [record(case(n), commit=n, shard={"index": int(n), "count": 2}) for n in "12"]
        self.assertIn("commits 1 and 2", self.lockstep("merge", *map(self.save, shards), status=2))

    def test_a_diff_fits_in_a_comment(self) -> None:
        names = [f"{n} {'模' * 400}" for n in range(400)]
        old = self.save(record(*map(case, names)))
        worse = [case(name, runs=[run(share=0.9)], digest="1") for name in names[:150]]
        new = self.save(record(*worse, *(case(name, "fail") for name in names[150:300])))
        comment = self.lockstep("diff", "--markdown", old, new, status=1)
        self.assertLess(len(comment), 65536)
        headings = [line for line in comment.splitlines() if line.startswith("#")]
        self.assertEqual(
            headings,
            [
                "## ❌ lockstep: The new run is a regression",
                "### Causes of the new run's failures (1)",
                "### New failures: a regression (150)",
                "### Lost coverage: a regression (100)",
                "### Shrinking margins (150)",
                "### Changed bits (150)",
            ],
        )
        self.assertIn("⚠️ lockstep: No regression", self.lockstep("diff", "--markdown", new, new))


if __name__ == "__main__":
    unittest.main()
