"""`lockstep diff` and `lockstep merge`."""

import re
import unittest
from typing import Any
from xml.etree import ElementTree

from samples import (
    CPU,
    GPU,
    HOSTILE,
    Json,
    ReportTest,
    case,
    failure,
    hostile_record,
    record,
    run,
)


def shard(index: int, count: int, host: str = "", **changes: Any) -> Json:
    place = {
        "shard": {"index": index, "count": count},
        "host": {"name": host or f"node{index}"},
    }
    return record(case(f"case {index}")) | place | changes


def labels(merged: Json) -> list[str]:
    return [merged["parts"][result["part"]]["label"] for result in merged["cases"]]


class Diff(ReportTest):
    def diff(self, old: Json, new: Json, *flags: str, status: int) -> str:
        return self.lockstep("diff", self.save(old), self.save(new), *flags, status=status)

    def test_each_change_of_status(self) -> None:
        changes = [
            ("pass", "pass", ""),
            ("pass", "xpass", ""),
            ("xfail", "xfail", ""),
            ("unsupported", "absent", ""),
            ("pass", "fail", "New failures"),
            ("pass", "timeout", "New failures"),
            ("xfail", "error", "New failures"),
            ("unsupported", "fail", "New failures"),
            ("absent", "fail", "New failures"),
            ("pass", "unsupported", "Lost coverage"),
            ("pass", "xfail", "Lost coverage"),
            ("pass", "absent", "Lost coverage"),
            ("fail", "absent", "Lost coverage"),
            ("fail", "unsupported", "Lost coverage"),
            ("fail", "error", "Still failing"),
            ("fail", "pass", "Fixed"),
            ("xfail", "xpass", "Fixed"),
            ("absent", "pass", "Gained coverage"),
        ]
        for before, after, heading in changes:
            with self.subTest(before=before, after=after):
                old, new = (
                    record(*([] if status == "absent" else [case("a", status)]))
                    for status in (before, after)
                )
                output = self.diff(old, new, status=heading in ("New failures", "Lost coverage"))
                headings = re.findall(r"^(\w.*) \(\d+\)", output, re.MULTILINE)
                self.assertEqual(headings, [heading] if heading else [])

    def test_an_upgrade_that_changes_bits_and_margins(self) -> None:
        old = record(case("a"), case("b"), backend=GPU | {"driver": "570"})
        moved = [
            case("a", digest="00bb", runs=[run(share=0.9)]),
            case("b", runs=[run(share=0.24)]),
        ]
        new = record(*moved, backend=GPU | {"driver": "580"})
        output = self.diff(old, new, status=0)
        self.assertIn("Environment (1)\n  backend.driver: 570 -> 580\n", output)
        self.assertIn("Changed bits (1)\n  amp/a.lua::a: 00aa -> 00bb\n", output)
        self.assertIn(
            "margins (1)\n  amp/a.lua::a: envelope used 20% of its bound, now 90%",
            output,
        )
        self.diff(old, new, "--same-bits", status=1)

    def test_a_run_that_is_wrong_on_purpose_has_no_margin(self) -> None:
        old, new = (record(case("a", runs=[run(share=x) | {"rejected": True}])) for x in (9, 90))
        self.assertEqual(self.diff(old, new, status=0), "No regression.\n")

    def test_coverage_that_no_status_shows(self) -> None:
        old = record(case("a"), backend=GPU)
        losses = {
            "no GPU is tested": old | {"backend": GPU | {"simulated": True}},
            "NCCL is not exercised": old | {"backend": GPU | {"nccl": "not exercised: one GPU"}},
            "incomplete": old | {"complete": False},
            "envelope judge no longer": old | {"cases": [case("a", runs=[{"judges": {}}])]},
        }
        for words, new in losses.items():
            self.assertIn(words, self.diff(old, new, status=1))
        two_cards = record(case("a", device="0"), case("a", device="1"))
        self.assertIn(
            "a on 1: pass",
            self.diff(two_cards, record(case("a", device="0")), status=1),
        )

    def test_fresh_seeds_are_compared_by_outcome_alone(self) -> None:
        old, new = record(case("a")), record(case("a", seed=7, digest="00bb"))
        self.assertNotIn("Changed bits", self.diff(old, new, status=0))
        self.assertIn("Bits not compared", self.diff(old, new, "--same-bits", status=1))
        self.diff(old, record(case("a"), case("a", "fail", seed=1)), status=1)

    def test_fresh_seeds_hide_no_failure(self) -> None:
        def seeds(first: int, *statuses: str) -> Json:
            return record(*(case("a", x, seed=first + n) for n, x in enumerate(statuses)))

        old = seeds(0, "fail", "pass", "pass")
        self.assertIn("Still failing", self.diff(old, seeds(3, "pass", "fail", "pass"), status=0))
        worse = self.diff(old, seeds(3, "fail", "fail", "pass"), status=1)
        self.assertIn("1 of 3 seeds failed, now 2 of 3", worse)
        self.assertIn("failed on seed 0", self.diff(old, seeds(1, *["pass"] * 3), status=1))
        self.assertIn("on 3 seeds, now on 1", self.diff(old, seeds(0, "pass"), status=1))

    def test_same_bits_needs_bits_to_compare(self) -> None:
        self.assertIn("no bits", self.diff(record(), record(case("a")), "--same-bits", status=1))
        both = record(case("a"), case("b"))
        self.diff(record(case("a")), both, "--same-bits", status=0)
        self.diff(record(case("a"), complete=False), both, "--same-bits", status=1)

    def test_a_second_bug_shows_behind_a_known_one(self) -> None:
        others: list[Json] = [
            {"op": "exp"},
            {"tensor": "grad/b"},
            {"step": 1},
            {"got": -1.5},
        ]
        for status in "fail", "xfail":
            old = record(case("a", status))
            self.diff(old, record(case("a", status, failure=failure(got=1.51))), status=0)
            for other in others:
                new = record(case("a", status, failure=failure(**other)))
                self.assertIn("Failing in another way", self.diff(old, new, status=1))

    def test_every_shard_has_an_environment(self) -> None:
        old, new = (
            self.merge(shard(1, 2), shard(2, 2, backend=CPU | {"blas": blas})) for blas in "12"
        )
        self.assertIn("Environment (1)\n  backend.blas: 1 -> 2", self.diff(old, new, status=0))

    def test_a_file_that_loads_again_is_no_loss(self) -> None:
        broken = case("", "error", id="amp/a.lua", mistake=True)
        self.diff(record(broken), record(case("a")), status=0)

    def test_merged_reports_are_compared_backend_by_backend(self) -> None:
        good, bad = case("a"), case("a", "fail")
        old = self.merge(record(bad), record(good, backend=GPU), status=1)
        new = self.merge(record(good), record(bad, backend=GPU), status=1)
        self.assertIn(
            "regression\n  [cuda] amp/a.lua::a: pass -> fail",
            self.diff(old, new, status=1),
        )

    def test_hostile_text_stays_text(self) -> None:
        for text, shown in HOSTILE.items():
            output = self.diff(record(), hostile_record(text), status=1)
            self.assertIn(f"amp/a.lua::{shown}: absent -> fail: {shown}\n", output)


class Merge(ReportTest):
    def test_shards_from_any_hosts_make_one_run(self) -> None:
        merged = self.merge(shard(2, 3), shard(1, 3), shard(3, 3))
        self.assertTrue(merged["complete"])
        self.assertEqual(labels(merged), ["cpu"] * 3)
        self.assertEqual(merged["summary"]["pass"], 3)

    def test_missing_shards_are_named_and_can_be_added_later(self) -> None:
        merged = self.merge(shard(2, 5), shard(5, 5), status=1)
        self.assertFalse(merged["complete"])
        self.assertEqual(merged["missing"], ["shard 1 of 5 of cpu", "shards 3 to 4 of 5 of cpu"])
        whole = self.merge(shard(1, 5), merged, shard(3, 5), shard(4, 5))
        for result in whole["cases"]:
            index = whole["parts"][result["part"]]["shard"]["index"]
            self.assertEqual(result["id"], f"amp/a.lua::case {index}")

    def test_a_shard_without_the_gpu_does_not_complete_a_gpu_run(self) -> None:
        stand_in = shard(2, 2, backend=GPU | {"gpu": False})
        merged = self.merge(shard(1, 2, backend=GPU), stand_in, status=1)
        self.assertEqual(len(merged["missing"]), 2)

    def test_shards_that_divided_different_cases_are_refused(self) -> None:
        (self.folder / "a.lua").write_text(
            'require("lockstep").case("c", {matrix = {n = {1, 2, 3, 4}}}, '
            "function(t) t:check(true) end)"
        )
        run_shard = "run", "a.lua", "--backend", "cpu", "--shard"
        self.lockstep(*run_shard, "1/2", "--out", "first")
        self.lockstep(*run_shard, "2/2", "--out", "second")
        self.assertIn("4 passed", self.lockstep("merge", "first", "second"))
        self.lockstep(*run_shard, "2/2", "--filter", "n=1", "--filter", "n=2", "--out", "second")
        output = self.lockstep("merge", "first", "second", status=2)
        self.assertIn("shards 1 and 2 of cpu did not select the same cases", output)

    def test_an_interrupted_shard_leaves_the_whole_incomplete(self) -> None:
        self.assertFalse(self.merge(shard(1, 2), shard(2, 2, complete=False), status=1)["complete"])

    def test_backends_and_hosts_stand_side_by_side(self) -> None:
        on_gpu = record(case("a"), backend=GPU)
        merged = self.merge(
            record(case("a")),
            on_gpu,
            on_gpu | {"seconds": 2},
            on_gpu | {"host": {"name": "beta"}},
        )
        self.assertEqual(labels(merged), ["cpu", "cuda@alpha #1", "cuda@alpha #2", "cuda@beta"])
        self.assertFalse(merged["backend"]["gpu"])
        suites = ElementTree.parse(self.folder / "merged/junit.xml").getroot()
        self.assertEqual([suite.get("tests") for suite in suites], ["1"] * 4)
        self.assertIn(
            "with and without a GPU",
            (self.folder / "merged/summary.md").read_text("utf-8"),
        )

    def test_the_verdict_speaks_of_where_cases_passed_or_failed(self) -> None:
        for on_gpu, status, title in [
            ("unsupported", 3, "Passed in part without a GPU"),
            ("fail", 1, "Failed on a GPU"),
        ]:
            self.merge(record(case("a")), record(case("a", on_gpu), backend=GPU), status=status)
            self.assertIn(f"{title}\n", (self.folder / "merged/summary.md").read_text("utf-8"))

    def test_sharded_runs_of_two_hosts_stay_apart(self) -> None:
        merged = self.merge(shard(1, 2, "x"), shard(1, 2, "y"), shard(2, 2, "x"), status=1)
        self.assertEqual(labels(merged), ["cpu@x", "cpu@y", "cpu@x"])
        self.assertEqual(merged["missing"], ["shard 2 of 2 of cpu@y"])

    def test_strictness_stays_with_its_part(self) -> None:
        cases = case("a"), case("b", "unsupported")
        self.merge(record(*cases), record(case("a"), backend=GPU, strict=True))
        self.merge(record(case("a")), record(*cases, backend=GPU, strict=True), status=1)

    def test_reports_that_contradict_each_other_are_refused(self) -> None:
        first = shard(1, 2, backend=CPU)
        causes = {
            "on node1 was given twice": first,
            "shard 1 of cpu was given twice": first | {"seconds": 9},
            "come from lockstep 0.1.0 and 0.2.0": shard(2, 2, lockstep="0.2.0"),
            "did not select the same cases": shard(2, 2, cases=first["cases"]),
        }
        for cause, second in causes.items():
            output = self.lockstep("merge", self.save(first), self.save(second), status=2)
            self.assertIn(cause, output)
        self.assertFalse((self.folder / "results").exists())


if __name__ == "__main__":
    unittest.main()
