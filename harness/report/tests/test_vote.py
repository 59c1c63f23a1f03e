"""lockstep vote."""

import json
import os
import random
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

from samples import CPU, GPU, SOURCE, Json, ReportTest, case, record, run

REQUEST: Json = {"results": 0, "conditions": {"option": {}}}
CASES = """
local ls = require "lockstep"
ls.case("a step", function(t)
  local run = t:train{steps = 1, optimizer = ls.sgd{lr = 0.1}, model = function(m)
    return ls.mean(ls.tanh(m:param("w", {4, 8}, ls.normal(0, 1))))
  end}
  t:check(run:count{op = "tanh"} > 0, "it runs tanh")
end)
ls.case("ops", function(t)
  t:kernel("exp", "f32")
  t:kernel("tanh", "f32")
end)
"""
FAULT = """
local ls = require "lockstep"
ls.fault{title = "the last bit of tanh is stuck", ops = {tanh = function(c)
  local bits = c.outputs[1]:bits()
  for i, word in ipairs(bits) do
    if word > 0x3e000000 and word < 0x3f700000 then bits[i] = word | 1 end
  end
  if #bits > 0 then c:give(1, c.outputs[1]:with_bits(bits)) end
end}}
"""


def host(name: str, *cases: Json, bits: str = "aa", **changes: Any) -> Json:
    usual = case("a", digest=bits), case("b")
    return record(*(cases or usual), host={"name": name}, request=REQUEST) | changes


def hosts(bits: str) -> list[Json]:
    return [host(f"h{number}", bits=letter) for number, letter in enumerate(bits)]


def node(name: str, odd: str = "", **readings: Any) -> Json:
    """A burn on two cards. `odd` and `readings` are those of the second."""
    cards = [
        {"name": "H100", "uuid": f"GPU-{name}-{n}", "device": str(n), "flops": 1e15, "celsius": 70}
        for n in range(2)
    ]
    cards[1] |= readings
    totals = {"rounds": 7, "errors": 0, "flops": 0, "seconds": 9}
    results = [
        case("a", device=str(n), burn=totals | {"digests": ["0", "1", odd if n and odd else "2"]})
        for n in range(2)
    ]
    facts = {
        "gpu0": f"H100, GPU-{name}-0, bus {name}",
        "environment": f"CUDA_VISIBLE_DEVICES={name} NCCL_ALGO=Ring",
    }
    return host(
        name,
        *results,
        backend=GPU | facts,
        burn=totals | {"runs": 14, "errors_kept": 0},
        timeline={"interval": 1, "seconds": 10, "cards": cards},
    )


class Vote(ReportTest):
    def vote(self, *given: Json | str | Path, status: int = 0) -> dict[str, list[str]]:
        """The names in each kind of finding that has any, but for the groups."""
        words = [self.save(one) if isinstance(one, dict) else one for one in given]
        self.printed = self.lockstep("vote", "--out", "vote", *words, status=status)
        self.found = json.loads((self.folder / "vote/vote.json").read_bytes())["findings"]
        return {
            kind: [entry["name"] for entry in section["entries"]]
            for kind, section in self.found.items()
            if section["entries"] and kind != "groups"
        }

    def test_a_fault_inside_every_bound_is_named_with_its_op(self) -> None:
        (self.folder / "a.lua").write_text(CASES)
        (self.folder / "fault.lua").write_text(FAULT)
        for name, *flags in ["x"], ["y", "--fault", "./fault.lua"], ["z"]:
            self.lockstep("run", "a.lua", "--backend=cpu", "--label", name, f"--out={name}", *flags)
        self.vote("x", "y", "z", status=1)
        (entry,) = self.found["named"]["entries"]
        self.assertEqual((entry["label"], entry["op"], len(entry["cases"])), ("y", "tanh", 2))
        self.assertEqual(self.vote("x", "z", "--strict"), {})

    def test_reports_of_the_first_release_take_part(self) -> None:
        path = min((SOURCE / "harness/tests/compatibility").rglob("report.json"))
        reports = [json.loads(path.read_bytes()) | {"host": {"name": name}} for name in "xyz"]
        next(one for one in reports[1]["cases"] if one["status"] == "pass")["digest"] = "other"
        self.assertEqual(self.vote(*reports, status=1)["named"], ["y"])

    def test_only_a_clear_majority_names_cards(self) -> None:
        for bits, status, expected in [
            ("aaa", 0, {}),
            ("baa", 1, {"named": ["h0"]}),
            ("aabab", 1, {"named": ["h2", "h4"]}),
            ("ab", 1, {"ties": ["h0 against h1"]}),
            ("abab", 1, {"ties": ["h0; h2 against h1; h3"]}),
            ("aabc", 1, {"ties": ["h0; h1 against h2 against h3"]}),
            ("aaaabbb", 1, {"ties": ["h0; h1; h2 and 1 more against h4; h5; h6"]}),
            ("abcde", 0, {"unrepeatable": ["amp/a.lua::a (seed 0)"]}),
            ("a", 3, {"alone": ["h0"]}),
        ]:
            with self.subTest(bits):
                self.assertEqual(self.vote(*hosts(bits), status=status), expected)
        self.vote(*hosts("abcde"), "--strict", status=1)

    def test_the_order_of_the_reports_does_not_matter(self) -> None:
        paths, chance = [self.save(one) for one in hosts("aaaaaabaaaca")], random.Random(1)
        for _ in range(4):
            chance.shuffle(paths)
            self.assertEqual(sorted(self.vote(*paths, status=1)["named"]), ["h10", "h6"])

    def test_a_card_has_one_vote(self) -> None:
        again = [host("h0", bits="b", seconds=n) for n in range(5)]
        self.assertEqual(self.vote(*again, *hosts("baa"), status=1), {"named": ["h0"]})
        self.assertEqual(self.vote(again[0], *hosts("aaa"), status=1), {"named": ["h0"]})
        self.assertEqual(set(self.vote(again[0], *hosts("a"), status=1)), {"ties", "alone"})
        self.assertIn("do not repeat on this card", self.printed)
        renamed = node("x") | {"host": {"name": "pod"}}
        self.vote(node("x"), renamed)
        self.assertEqual(len(self.found["groups"]["entries"][0]["members"]), 2)

    def test_only_equals_are_compared(self) -> None:
        for fact, changes in {
            "backend.blas": {"backend": CPU | {"blas": "other"}},
            "lockstep": {"lockstep": "9"},
            "host.cpu": {"host": {"name": "odd", "cpu": "other"}},
            "request.option.x=1": {"request": REQUEST | {"conditions": {"option": {"x=1": True}}}},
            "seed": {"cases": [case("a", seed=5)]},
        }.items():
            odd = host("odd", bits="b") | changes
            self.assertEqual(self.vote(*hosts("aa"), odd), {"alone": ["odd"]})
            self.assertIn(f"    {fact}: ", self.printed)
        odd = host("odd", bits="b", lockstep="9")
        self.assertEqual(
            self.vote(*hosts("aa"), odd, "--ignore=lock*", status=1), {"named": ["odd"]}
        )

    def test_a_case_that_shrank_to_fit_is_not_held_against_a_card(self) -> None:
        sized = [
            host(name, case("a", digest=size, runs=[run() | {"ran": size}]), case("b"))
            for name, size in zip("xyz", "899", strict=True)
        ]
        self.assertEqual(self.vote(*sized), {"left_out": ["x"]})

    def test_declared_unrepeatable_ops_get_no_vote(self) -> None:
        backend = CPU | {"liberties": {"unrepeatable": ["embedding_grad"]}}
        for op, status, kind in [("", 0, "unrepeatable"), ("exp", 1, "named")]:
            cases = [case("a", digest=bits, runs=[run() | {"op": op}]) for bits in "aab"]
            given = [host(str(n), one, case("b"), backend=backend) for n, one in enumerate(cases)]
            self.assertEqual(list(self.vote(*given, status=status)), [kind])

    def test_a_failure_never_outvotes_a_pass(self) -> None:
        failing = [host(name, case("a", "timeout"), case("b")) for name in "xy"]
        self.assertEqual(self.vote(*failing, host("z"), status=1), {"named": ["x", "y"]})
        self.assertEqual(self.vote(*failing), {"common": ["matmul"]})
        self.vote(*failing, "--strict", status=1)
        self.assertEqual(self.vote(failing[0], status=1)["named"], ["x"])

    def test_hosts_on_which_no_case_started_do_not_agree(self) -> None:
        for digest in None, "0000":
            broken = [host(name, case("a", "error", digest=digest)) for name in "xyz"]
            self.assertIn("common", self.vote(*broken, status=3))

    def test_each_card_of_a_burn_votes(self) -> None:
        self.assertEqual(self.vote(node("x"), node("y"), "--strict"), {})
        self.assertIn("All cards agree. 4 of 4 cards", self.printed)
        card = ["y, card 1, GPU-y-1"]
        self.assertEqual(self.vote(node("x"), node("y", odd="9"), status=1), {"named": card})
        self.assertIn("(--seed 3 --repeat 4)", self.printed)
        self.assertEqual(
            self.vote(node("x"), node("y", ecc_uncorrected=1), status=1), {"named": card}
        )
        late = node("y", odd="9")
        late["cases"][1]["burn"]["errors"] = 1
        late["cases"].append(case("a", "fail", seed=900, device="1"))
        self.assertEqual(self.vote(late, status=1), {"named": card})

    def test_slow_and_hot_cards_are_listed(self) -> None:
        near, far = node("x", flops=0.9e15, celsius=79), node("y", flops=0.8e15, celsius=80)
        card = ["y, card 1, GPU-y-1"]
        self.assertEqual(self.vote(node("w"), near, far), {"slow": card, "hot": card})
        capped, braked = node("x", throttle=["power cap"]), node("y", throttle=["power brake"])
        self.assertEqual(self.vote(capped, braked), {"slow": card})
        slow = host("slow", case("a", digest="a", seconds=5), case("b"))
        self.assertEqual(self.vote(*hosts("aa"), slow), {"slow": ["slow"]})

    def test_cases_left_out_are_no_agreement(self) -> None:
        short = host("short", case("a", "unsupported"), case("b"))
        self.assertEqual(self.vote(*hosts("aa"), short), {"left_out": ["short"]})
        self.vote(*hosts("aa"), short, "--strict", status=1)
        idle = host("idle", cases=[])
        self.assertEqual(self.vote(*hosts("aa"), idle, status=1), {"idle": ["idle"]})
        self.vote(host("x", case("a")), host("y", case("b")), status=3)

    def test_damaged_and_repeated_reports_are_never_counted(self) -> None:
        good, bad = map(self.save, hosts("ab"))
        self.lockstep("merge", bad, self.save(host("other", lockstep="9")), "--out", "merged")
        rewritten = self.save(dict(reversed(json.loads(bad.read_bytes()).items())))
        torn = self.save({})
        torn.write_bytes(self.save(host("torn", bits="b")).read_bytes()[:-9])
        found = self.vote(good, bad, bad.parent, rewritten, "merged", torn, "absent", status=1)
        self.assertEqual(found["ties"], ["h0 against h1"])
        self.assertEqual(found["repeated"], [str(bad), str(rewritten), "merged/report.json"])
        self.assertEqual(found["damaged"], [str(torn), "absent"])
        self.vote(*hosts("aa"), torn, status=2)

    def test_runs_that_an_earlier_report_had_are_neither_lost_nor_trusted(self) -> None:
        def written(name: str, *digests: str, **changes: Any) -> Path:
            runs = [run() | {"op": f"op{one}", "digest": one, "plan": '"]}\\'} for one in digests]
            runs[-1] |= changes
            decoy = {"cases": [{"runs": runs}]}
            cases = case("b", extra=decoy), case("a", digest="".join(digests), runs=runs)
            path = self.save({})
            path.write_text(json.dumps({"extra": decoy["cases"]} | host(name, *cases), indent=1))
            return path

        with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
            other = written("other", "1", "3", op="op2")
            other.write_text(other.read_text().replace('"seed": 0', '"seed": 5'))
            odd = written("odd", "1", "3", op="op2")
            self.vote(other, *(written(name, "1", "2") for name in "xy"), odd, status=1)
            self.assertEqual(self.found["named"]["entries"][0]["op"], "op2")

            sound = [written(name, "1") for name in "xy"]
            wrong = [written(name, "1", rejected=7) for name in "vw"]
            torn = written("torn", "1")
            torn.write_text(torn.read_text() + "\n]")
            found = self.vote(*sound, *wrong, torn, status=2)
            self.assertEqual(found, {"damaged": [str(path) for path in (*wrong, torn)]})
            self.assertIn(f":{len(torn.read_text().splitlines())}: not valid JSON", self.printed)

    def test_a_folder_of_reports_may_hold_the_vote(self) -> None:
        for one in hosts("aab"):
            self.save(one)
        (self.folder / "died/evidence").mkdir(parents=True)
        for _ in range(2):
            found = self.vote(".", status=1)
            self.assertEqual(found, {"named": ["h2"], "damaged": ["./died/report.json"]})
        self.assertIn("would be lost", self.lockstep("vote", ".", "--out", "run1", status=2))


if __name__ == "__main__":
    unittest.main()
