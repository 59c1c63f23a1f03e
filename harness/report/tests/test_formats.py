"""`lockstep report`, and what its files say."""

import json
import resource
import signal
import subprocess
import unittest
from pathlib import Path
from xml.etree import ElementTree

from samples import (
    CPU,
    GPU,
    HOSTILE,
    PROGRAM,
    ReportTest,
    case,
    every_status,
    failure,
    hostile_record,
    record,
)

FILES = ["index.html", "junit.xml", "report.json", "summary.md"]


def junit(folder: Path) -> ElementTree.Element:
    return ElementTree.parse(folder / "junit.xml").getroot()


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


class Verdicts(ReportTest):
    def test_only_a_whole_pass_on_a_gpu_is_green(self) -> None:
        good, skip = case("a"), case("b", "unsupported")
        verdicts = [
            ("Passed on a GPU", record(good, backend=GPU)),
            ("Passed without a GPU", record(good)),
            (
                "Passed in simulation, without a GPU",
                record(good, backend=GPU | {"simulated": True}),
            ),
            ("Passed in part on a GPU", record(good, skip, backend=GPU)),
            ("Passed in part on a GPU", record(good, case("b", "xfail"), backend=GPU)),
            (
                "One shard passed on a GPU",
                record(good, backend=GPU, shard={"index": 1, "count": 2}),
            ),
            ("Incomplete", record(good, backend=GPU, complete=False)),
            ("Nothing ran", record(backend=GPU)),
            ("Nothing ran", record(skip, backend=GPU)),
            ("Nothing passed", record(case("b", "xfail"), backend=GPU)),
            ("Failed on a GPU", record(good, skip, backend=GPU, strict=True)),
            ("Failed", record(good, case("b", "timeout"))),
            ("Failed", record(good, case("b", "error", mistake=True), backend=GPU)),
            (
                "Failed in simulation",
                record(case("b", "fail"), backend=CPU | {"simulated": True}),
            ),
            (
                "Inconclusive",
                record(good, case("b", "fail", failure=failure(inconclusive=True))),
            ),
            ("Passed in part on a GPU", record(case("a", on_cpu=["exp"]), backend=GPU)),
        ]
        for title, content in verdicts:
            with self.subTest(title):
                folder = self.render(content)
                heading = (folder / "summary.md").read_text("utf-8").splitlines()[0]
                page = (folder / "index.html").read_text("utf-8")
                self.assertTrue(heading.endswith(f"lockstep: {title}"), heading)
                self.assertIn(f"<h1>{title}</h1>", page)
                self.assertEqual("✅" in heading, title == "Passed on a GPU")
                self.assertEqual('class="verdict gpu"' in page, title == "Passed on a GPU")

    def test_the_verdict_names_cards_versions_and_nccl(self) -> None:
        facts = {
            "gpu0": "Model X, GPU-0",
            "gpu1": "Model X, GPU-1",
            "cublas_version": "13.1",
        }
        backend = GPU | facts | {"nccl": "not exercised: one GPU"}
        summary = (self.render(record(case("a"), backend=backend)) / "summary.md").read_text(
            "utf-8"
        )
        top = summary.split("<details>")[0]
        self.assertEqual(top.count("Model X"), 1)
        self.assertIn("a real GPU, but no NCCL", top)
        self.assertIn("Judges that ran on no case: twin.", top)
        self.assertIn("cublas_version: 13.1", top)
        self.assertIn("nccl: not exercised: one GPU", top)


class JUnit(ReportTest):
    def test_each_status_has_its_element(self) -> None:
        suite = junit(self.render(record(*every_status())))[0]
        elements = [[child.tag for child in test] for test in suite.iter("testcase")]
        expected = ["failure", "error", "error", "skipped", "skipped", "system-out"]
        self.assertEqual(elements, [[]] + [[tag] for tag in expected])
        counts = [suite.get(key) for key in ("tests", "failures", "errors", "skipped")]
        self.assertEqual(counts, ["7", "1", "2", "2"])
        classes = {test.get("classname") for test in suite.iter("testcase")}
        self.assertEqual(classes, {"cpu (no GPU).amp/a"})

    def test_strict_turns_a_skip_into_a_failure(self) -> None:
        root = junit(self.render(record(case("a"), case("b", "unsupported"), strict=True)))
        self.assertEqual([item.get("message") for item in root.iter("failure")], ["no bf16 here"])

    def test_a_run_that_proves_nothing_is_red(self) -> None:
        for content in (
            record(case("a"), complete=False),
            record(case("a", "unsupported")),
            record(),
        ):
            self.assertEqual(len(list(junit(self.render(content)).iter("error"))), 1)

    def test_seeds_and_cards_keep_names_apart(self) -> None:
        cases = [case("a", seed=seed, device=card) for seed in (0, 1) for card in "01"]
        names = {test.get("name") for test in junit(self.render(record(*cases))).iter("testcase")}
        self.assertEqual(len(names), 4)

    def test_hostile_text_stays_text(self) -> None:
        for text, shown in HOSTILE.items():
            with self.subTest(text):
                root = junit(self.render(hostile_record(text)))
                test = next(root.iter("testcase"))
                self.assertEqual(test.get("name"), f"amp/a.lua::{shown}")
                self.assertEqual(test[0].get("message"), shown)
                self.assertTrue((test[0].text or "").endswith(f"rerun    {shown}"))


class Files(ReportTest):
    def test_the_record_survives_unchanged(self) -> None:
        odd = case("a", "fail", failure=failure(got="nan", want="-inf", bound=5e-324))
        for content in [
            record(odd, unknown={"key": [1]}),
            *map(hostile_record, HOSTILE),
        ]:
            text = (self.render(content) / "report.json").read_bytes()
            written = json.loads(text, parse_constant=self.fail)
            self.assertEqual(written.pop("summary")["fail"], 1)
            self.assertEqual(written, content)

    def test_the_summary_fits_github_whatever_the_record(self) -> None:
        long = "\x01\n" * 3000
        cases = [
            case(f"{n}{long}", status, reason=long, failure=failure(message=long))
            for n in range(120)
            for status in ("fail", "xfail")
        ]
        backend = CPU | {f"{n}{long}version": long for n in range(120)}
        faults = [{"id": long, "caught_by": [], "located": False}] * 120
        content = record(*cases, backend=backend, faults=faults, missing=[long] * 120)
        summary = (self.render(content) / "summary.md").read_bytes()
        self.assertLess(len(summary), 1 << 20)
        self.assertRegex(summary.decode(), r"\n\d+ more are in")
        self.assertIn(b"rerun    lockstep run a.lua --seed 0", summary)

    def test_a_full_disk_or_a_kill_leaves_the_old_report(self) -> None:
        folder = self.render(record(case("old")))
        before = contents(folder)
        newer = self.save(record(case("new")))
        limit = len(before["index.html"]) // 2  # the last file to be written, and the largest
        for action, status in (signal.SIG_IGN, 1), (signal.SIG_DFL, -signal.SIGXFSZ):

            def restrict(action: signal.Handlers = action) -> None:
                signal.signal(signal.SIGXFSZ, action)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

            command: list[str | Path] = [PROGRAM, "report", newer, "--out", folder]
            done = subprocess.run(command, preexec_fn=restrict, capture_output=True, check=False)
            self.assertEqual(done.returncode, status)
            self.assertLessEqual(before.items(), contents(folder).items())
            if status == 1:
                self.assertIn(b"index.html: File too large", done.stderr)
                self.assertEqual(sorted(contents(folder)), FILES)
        self.lockstep("report", newer, "--out", folder)
        self.assertEqual(sorted(contents(folder)), FILES)
        self.assertIn(b"::new", contents(folder)["junit.xml"])

    def test_a_file_of_another_name_leaves_its_neighbour_alone(self) -> None:
        folder = self.render(record(case("a")))
        before = (folder / "report.json").read_bytes()
        (folder / "other.json").write_text(json.dumps(record(case("b"))))
        self.lockstep("report", folder / "other.json")
        self.assertEqual((folder / "report.json").read_bytes(), before)
        self.assertEqual(sorted(contents(folder / "other")), FILES)

    def test_faults_beside_the_report_are_picked_up(self) -> None:
        folder = self.save(record(case("a"))).parent
        faults = [
            {"id": "seen", "caught_by": ["amp/a.lua::a"], "located": True},
            {"id": "unseen", "caught_by": [], "located": False},
        ]
        (folder / "faults.json").write_text(json.dumps({"schema": 1, "faults": faults}))
        self.assertIn("Not every planted fault was caught", self.lockstep("report", folder))
        summary = (folder / "summary.md").read_text("utf-8")
        self.assertIn("- Escaped: `unseen`\n- 1 of 2 caught, 1 located", summary)
        (folder / "faults.json").write_text('{"schema": 1, "faults": [{"id": 3}]}')
        self.assertIn("faults.json: faults[0] lacks", self.lockstep("report", folder, status=2))

    def test_a_bad_report_is_refused_with_its_cause(self) -> None:
        short_map = failure(map={"rows": 2, "columns": 2, "cells": [0]})
        causes = [
            ([], 'the record should have the type "object"'),
            (record(schema=2), "it has schema 2"),
            (record(case("a", "passed")), "cases[0].status should be one of"),
            (record(case("a", part=1)), "cases[0].part names no part"),
            (record(case("a", "fail", failure=short_map)), "should have 4 cells"),
            (record(shard={"index": 3, "count": 2}), "there is no shard 3 of 2"),
        ]
        for content, cause in causes:
            self.assertIn(cause, self.lockstep("report", self.save(content), status=2))
        steering = record(case("a", matrix={"\x1b[2J": 1}))
        self.assertNotIn("\x1b", self.lockstep("report", self.save(steering), status=2))
        (self.folder / "torn.json").write_text('{"schema": 1,\n "cases": [')
        self.assertIn("torn.json:2: not valid", self.lockstep("report", "torn.json", status=2))
        self.assertIn("No such file", self.lockstep("report", "absent.json", status=2))


if __name__ == "__main__":
    unittest.main()
