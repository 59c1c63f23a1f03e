"""lockstep history."""

import json
import random
import unittest
from pathlib import Path
from typing import Any

from samples import CPU, GPU, SOURCE, Json, ReportTest, case, record, run

STATUSES = {"p": "pass", "f": "fail", "u": "unsupported", "t": "timeout"}


def commit(number: int, *cases: Json, **changes: Any) -> Json:
    started = f"2026-01-02T03:{number:02}:00Z"
    return record(*cases, case("steady"), commit=f"c{number}", started=started) | changes


def course(letters: str) -> list[Json]:
    """A run for each letter of one case's outcomes. A full stop leaves the case out."""
    return [
        commit(number, *([case("a", STATUSES[letter])] if letter in STATUSES else []))
        for number, letter in enumerate(letters)
    ]


class History(ReportTest):
    def history(self, *given: Json | str | Path, status: int = 0) -> dict[str, list[str]]:
        """The first word of each name, in each kind of finding that has any."""
        words = [self.save(one) if isinstance(one, dict) else one for one in given]
        self.printed = self.lockstep("history", "--out", "site", *words, status=status)
        self.site = json.loads((self.folder / "site/history.json").read_bytes())
        return {
            kind: [entry["name"].split()[0] for entry in section["entries"]]
            for kind, section in self.site["findings"].items()
            if section["entries"]
        }

    def test_each_course_is_told_apart(self) -> None:
        flaky = ["amp/a.lua::a"]
        for letters, tone, expected in [
            ("ppp", "cpu", {}),
            ("ppftf", "fail", {"broken": ["c2"]}),
            ("p.uff", "fail", {"broken": ["c3"]}),
            (".ff", "fail", {"never": ["c1"]}),
            ("pffp", "cpu", {"fixed": ["c1"]}),
            ("pfpfp", "partial", {"flaky": flaky}),
            ("pfpf", "fail", {"flaky": flaky}),
            ("pfpfff", "fail", {"broken": ["c3"], "flaky": flaky}),
            ("pf.", "partial", {"dropped": ["c1"]}),
            ("ppu", "partial", {"untested": ["c1"]}),
        ]:
            with self.subTest(letters):
                self.assertEqual(self.history(*course(letters)), expected)
                self.assertEqual(self.site["tone"], tone)

    def test_a_break_says_what_else_may_be_the_cause(self) -> None:
        runs = course("p.f")
        runs[2]["backend"] = CPU | {"blas": "new"}
        self.history(*runs)
        (entry,) = self.site["findings"]["broken"]["entries"]
        self.assertEqual([entry["last_good"], entry["commit"]], ["c0", "c2"])
        for words in "1 run between", "backend.blas: absent -> new", "amp/a.lua::a: matmul":
            self.assertIn(words, self.printed)

    def test_one_commit_with_two_outcomes_is_flaky_unless_the_setup_changed(self) -> None:
        runs = [one | {"commit": "same"} for one in course("pf")]
        self.assertEqual(list(self.history(*runs)), ["flaky"])
        runs[1]["backend"] = CPU | {"driver": "new"}
        self.assertEqual(list(self.history(*runs)), ["broken"])

    def test_runs_are_put_in_order(self) -> None:
        runs = course("pppff")
        retried = commit(9, case("a"), commit="c1")
        given = random.Random(1).sample([*runs, retried], 6)
        self.assertEqual(self.history(*given), {"broken": ["c3"]})
        self.assertEqual(self.history(*reversed(runs), "--as-given"), {"fixed": ["c4"]})

    def test_backends_are_followed_apart(self) -> None:
        others = [one | {"backend": GPU} for one in course("pff")]
        self.assertEqual(self.history(*course("ppp"), *others), {"broken": ["[cuda]"]})

    def test_a_shard_that_passes_hides_no_failure(self) -> None:
        shards = [
            record(case(name, status), shard={"index": number + 1, "count": 2})
            for number, (name, status) in enumerate([("a", "fail"), ("b", "pass")])
        ]
        for given in shards, [self.merge(*shards, status=1)]:
            self.history(*given)
            self.assertEqual(self.site["title"], "1 case fails now")
        self.assertEqual(len(self.site["runs"]), 1)

    def test_a_last_run_that_tested_nothing_is_no_pass(self) -> None:
        self.assertEqual(self.history(*course("pp"), commit(5, cases=[])), {"partial": ["c5"]})
        self.assertEqual(self.site["tone"], "void")

    def test_drift_shows_before_it_fails(self) -> None:
        def runs(*shares: float, fresh: bool = False) -> list[Json]:
            results = (case("a", runs=[run(share=x)], seed=n * fresh) for n, x in enumerate(shares))
            return [commit(number, cases=[one]) for number, one in enumerate(results)]

        self.assertEqual(list(self.history(*runs(0.2, 0.4, 0.8))), ["drift"])
        self.assertIn("envelope: it used 20% of its bound at first, and now 80%", self.printed)
        self.assertEqual(self.history(*runs(0.2, 0.8, 0.22)), {})
        self.assertEqual(self.history(*runs(0.2, 0.6, 0.3, 0.5, 0.3, 0.7, fresh=True)), {})
        rising = runs(0.2, 0.3, 0.3, 0.5, 0.7, 0.6, fresh=True)
        self.assertEqual(list(self.history(*rising)), ["drift"])
        old, new = runs(0.2, 0.8)
        self.assertEqual(self.history(old, new | {"lockstep": "9"}), {})

    def test_a_site_needs_no_old_report(self) -> None:
        runs = course(".ppfp.ff")
        self.history(*runs)
        whole = self.site
        (self.folder / "site/history.json").unlink()
        for one in runs:
            path = self.save(one)
            self.history("site", path)
            path.unlink()
        self.assertEqual(self.site, whole)
        self.assertEqual(list(self.folder.glob("site/*previous*")), [])
        self.assertIn("repeated", self.history(runs[3], "site/history.json"))
        self.assertEqual(len(self.site["runs"]), len(runs))

    def test_a_history_that_would_be_lost_is_kept(self) -> None:
        self.history(*course("pf"))
        self.history(commit(7))
        self.assertIn("history.previous-1.json", self.printed)
        self.history("site", "site/history.previous-1.json")
        self.assertEqual(len(self.site["runs"]), 3)

    def test_damage_is_named_and_never_counted(self) -> None:
        self.history(*course("pf"))
        sound = self.site
        for changes in {"statuses": "ppppp"}, {"statuses": "?"}, {"causes": {"x": [9]}}, {"gpu": 1}:
            damaged = self.save(sound | {"runs": [sound["runs"][0], sound["runs"][1] | changes]})
            self.assertEqual(
                self.history(damaged, commit(7), status=2), {"damaged": [str(damaged)]}
            )
            self.assertEqual(len(self.site["runs"]), 1)

    def test_reports_of_the_first_release_take_part(self) -> None:
        path = min((SOURCE / "harness/tests/compatibility").rglob("report.json"))
        self.history(path)
        ids = {result["id"] for result in json.loads(path.read_bytes())["cases"]}
        self.assertEqual(set(self.site["cases"]), ids)
        self.assertNotIn(".", self.site["runs"][0]["statuses"])


if __name__ == "__main__":
    unittest.main()
