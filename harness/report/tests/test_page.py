"""index.html in headless Chromium."""

import shutil
import sys
import unittest

from browser import Browser
from samples import (
    GPU,
    HOSTILE,
    SKIPPED,
    Json,
    ReportTest,
    case,
    every_status,
    failure,
    hostile_record,
    record,
    run,
)

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


class Page(ReportTest):
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        assert CHROMIUM
        cls.browser = Browser(CHROMIUM)
        cls.addClassCleanup(cls.browser.close)

    def open(self, content: Json, width: int = 1280, scheme: str = "light") -> None:
        """Also checks that the script ran to its end, and that nothing else was fetched."""
        address = (self.render(content) / "index.html").as_uri()
        self.browser.open(address, width, scheme)
        self.assertEqual(self.browser.texts("#no-script"), [], self.browser.events)
        requests = self.browser.seen("Network.requestWillBeSent")
        self.assertEqual([request["request"]["url"] for request in requests], [address])

    def tearDown(self) -> None:
        for complaint in "Runtime.exceptionThrown", "Log.entryAdded":
            self.assertEqual(self.browser.seen(complaint), [])

    def test_failures_come_first_and_say_where(self) -> None:
        self.open(record(*every_status()))
        order = ["fail", "error", "timeout", "xpass", "xfail", "unsupported", "pass"]
        self.assertEqual(self.browser.texts("#rows .badge"), order)
        terms, values = (self.browser.texts(f"#causes {tag}") for tag in ("dt", "dd"))
        facts = dict(zip(terms, values, strict=True))
        self.assertEqual([facts["Step"], facts["Rank"], facts["Element"]], ["2", "1", "[1, 2]"])
        self.assertEqual(facts["Error"], "0.5, allowed 0.125 (4 times as much)")
        self.assertEqual(self.browser.texts("#causes .heat"), ["0.01", "0.5"])
        place = "['.mark', '.heat[opacity=\"1\"]'].map((s) => document.querySelector(s).getBBox())"
        mark, hottest = self.browser.evaluate(f"{place}.map((box) => [box.x, box.y])")
        self.assertEqual(mark, hottest)

    def test_one_cause_is_one_entry(self) -> None:
        wrong = [case(f"m{n}", "fail", failure=failure(shape=[9 - n, 3])) for n in range(5)]
        self.open(record(case("other", "fail", failure=failure(op="exp")), case("fine"), *wrong))
        self.assertEqual(self.browser.texts(".cause summary"), ["matmul · 5 cases", "exp · 1 case"])
        self.assertEqual(self.browser.texts(".cause a"), ["amp/a.lua::m4"])
        self.browser.click(".cause .toned")
        self.assertEqual(self.browser.texts("#rows .title"), [one["id"] for one in wrong])

    def test_only_a_pass_on_a_gpu_is_green(self) -> None:
        self.open(
            self.merge(record(*every_status()), record(*every_status(), backend=GPU), status=1)
        )
        self.assertEqual(
            self.browser.texts("#rows .gpu + .name .title"),
            ["amp/a.lua::pass · on cuda"],
        )

    def test_a_run_that_is_wrong_on_purpose_is_no_alarm(self) -> None:
        runs = [run(), run(share=40) | {"rejected": True}]
        self.open(record(case("a[dp=2]", runs=runs), case("b", "fail", runs=runs)))
        self.assertEqual(self.browser.texts("#rows .meter"), ["40\N{MULTIPLICATION SIGN}", "20%"])
        self.assertEqual(self.browser.texts("#rows .title"), ["amp/a.lua::b", "amp/a.lua::a[dp=2]"])

    def test_a_bound_that_rounding_fills_shows_only_when_it_is_passed(self) -> None:
        def audited(share: float) -> list[Json]:
            return [run() | {"judges": run()["judges"] | {"audit": {"ran": True, "share": share}}}]

        self.open(record(case("a", runs=audited(1)), case("b", "fail", runs=audited(3))))
        self.assertEqual(self.browser.texts("#rows .meter"), ["3\N{MULTIPLICATION SIGN}", "20%"])

    def test_the_grid_starts_with_kernels_and_ends_with_integers(self) -> None:
        runs = [
            run("i64", "kernel"),
            run("bf16 O1", "tp2"),
            run("f16", "dp2"),
            run("f64"),
        ]
        self.open(record(case("a", runs=runs)))
        headings = [
            "",
            "kernel",
            "single",
            "dp2",
            "tp2",
            "f64",
            "f16",
            "bf16 O1",
            "i64",
        ]
        self.assertEqual(self.browser.texts(".grid th"), headings)

    def test_the_grid_counts_and_filters(self) -> None:
        split = [run("f16 O1", "dp2"), run("f16 O1", "dp2"), run()]
        self.open(record(case("a"), case("b", runs=split), case("c", "fail", runs=split[:1])))
        self.assertEqual(self.browser.texts(".grid th"), ["", "single", "dp2", "f32", "f16 O1"])
        self.assertEqual(
            self.browser.texts(".grid td"),
            ["2 / 2", "\N{EN DASH}", "\N{EN DASH}", "1 / 2"],
        )
        self.browser.click(".grid .fail")
        self.assertEqual(self.browser.texts("#rows .badge"), ["fail", "pass"])
        self.browser.click(".grid .fail")
        self.assertEqual(len(self.browser.texts("#rows .badge")), 3)

    def test_the_keyboard_finds_and_opens_a_case(self) -> None:
        self.open(record(case("first"), case("second", runs=[run(), run(steps=2)])))
        self.browser.press("/", *"SECO")
        self.assertEqual(self.browser.texts("#rows .title"), ["amp/a.lua::second"])
        self.browser.press(*["Tab"] * 4, "Enter")  # order, status, clear, the row
        self.assertEqual(len(self.browser.texts(".case[open] figure")), 2)
        self.assertIn("Run 2, step 2: 1", self.browser.texts(".case[open] circle"))

    def test_hostile_text_stays_text_and_links_work(self) -> None:
        for text, shown in HOSTILE.items():
            with self.subTest(text):
                self.open(hostile_record(text))
                self.browser.click("#causes a")
                self.assertEqual(self.browser.texts("#rows .title"), [f"amp/a.lua::{shown}"])
                self.assertEqual(self.browser.texts(".case[open] pre"), [shown, shown])
                self.assertEqual(self.browser.texts(".tested code, .tested li li"), [shown, shown])
                self.assertEqual(len(self.browser.texts("script, img, #faults a")), 3)
                self.assertIsNone(self.browser.evaluate("window.injected"))

    def test_extreme_numbers_draw_cleanly(self) -> None:
        series: list[list[float | str]] = [
            ["nan", "inf", "-inf"],
            [0, 0],
            [1.7e308, -1.7e308, 1],
            [5e-324, 0],
            ["inf", 3],
        ]
        broken = failure(got="nan", bound="inf", map={"rows": 1, "columns": 2, "cells": ["inf", 0]})
        for values in series:
            steps = [{"step": n + 1, "loss": x, "share": x} for n, x in enumerate(values)]
            self.open(record(case("a", "fail", failure=broken, runs=[run() | {"steps": steps}])))
            self.browser.click(".case summary")
            self.assertIn("NaN", self.browser.texts(".case[open] dd"))
            self.tearDown()  # Chromium logs any coordinate that is not a number

    def test_ten_thousand_cases_make_a_small_page_and_each_has_a_link(self) -> None:
        cases = [case(f"n{n % 5000}", seed=n // 5000, runs=[run(steps=1)]) for n in range(10000)]
        self.open(record(*cases))
        self.assertLess(self.browser.evaluate("document.querySelectorAll('*').length"), 2000)
        self.browser.click("#more")
        self.assertEqual(len(self.browser.texts(".case")), 200)
        self.browser.press("/", *"n4999")
        self.browser.click(".case:last-child summary")
        self.browser.open(self.browser.evaluate("document.querySelector('.body > a').href"))
        self.assertEqual(self.browser.texts(".case[open] .title"), ["amp/a.lua::n4999 · seed 1"])

    def test_backends_stand_side_by_side_and_escaped_faults_come_first(self) -> None:
        faults = [
            {"id": "seen", "caught_by": ["amp/a.lua::a"], "located": True},
            {"id": "unseen", "caught_by": [], "located": False},
        ]
        on_gpu = record(case("a"), case("b", "fail"), backend=GPU, faults=faults)
        self.open(self.merge(record(case("a"), case("b"), case("c")), on_gpu, status=1))
        cells = self.browser.texts("#backends details td")
        self.assertEqual(cells, ["pass", "fail", "pass", "no result"])
        self.assertEqual(self.browser.texts("#faults .badge"), ["escaped", "located"])

    def test_a_row_that_is_wrong_by_a_factor_stands_out(self) -> None:
        rows = {
            "cells": [1e-9, 1e-9, 1e-9, 1e-6, 1e-5, 0.5],
            "alike": [0, 0, 0, 1, 1, 1],
        }
        self.open(record(case("a", "fail", failure=failure(map={"rows": 2, "columns": 3} | rows))))
        self.assertEqual(self.browser.texts('.heat[opacity="1"]'), ["1e-6", "1e-5", "0.5"])

    def test_cards_ops_and_inconclusive_results_are_shown(self) -> None:
        series = {"flops": [2e12, 4e12], "errors": [0, 3], "celsius": [None, 91]}
        card = {
            "name": "X",
            "uuid": "GPU-1",
            "device": "3",
            "flops": 6e12,
            "series": series,
        }
        timeline = {"interval": 1, "seconds": 2, "cards": [card], "note": "NVML hung"}
        unsure = case("a", "fail", failure=failure(inconclusive=True))
        backend = GPU | {"ops": {"exp": {"f32": "cpu"}, "add": {"f16": "module"}}}
        self.open(record(unsure, case("b", on_cpu=["exp"]), backend=backend, timeline=timeline))
        points = [f"card 3, {text}" for text in ("0.5 s: 2", "1.5 s: 4", "0.5 s: 0", "1.5 s: 3")]
        self.assertEqual(self.browser.texts("#timeline circle"), [*points, "card 3, 1.5 s: 91"])
        self.assertIn("Telemetry is missing: NVML hung.", self.browser.texts("#timeline .aside"))
        self.assertEqual(self.browser.texts("#ops .partial"), ["cpu"])
        self.assertEqual(self.browser.texts("#rows .badge.partial"), ["inconclusive", "pass"])

    def test_a_result_needs_no_case_file(self) -> None:
        call = {
            "id": "train.py:12 addmm",
            "status": "fail",
            "seconds": 0,
            "failure": failure(),
        }
        self.open(record(call, case("a", seed=1)))
        self.browser.click(".case summary")
        self.assertEqual(self.browser.texts(".case[open] .title"), ["train.py:12 addmm"])

    def test_it_fits_a_phone_and_follows_the_colour_scheme(self) -> None:
        backgrounds = set()
        for scheme in "light", "dark":
            self.open(hostile_record("x" * 300), 360, scheme)
            self.browser.click(".case summary")
            self.assertLessEqual(self.browser.evaluate("document.documentElement.scrollWidth"), 360)
            backgrounds.add(self.browser.evaluate("getComputedStyle(document.body).background"))
        self.assertEqual(len(backgrounds), 2)


if __name__ == "__main__":
    if not CHROMIUM:
        print("skipped: Chromium is not installed")
        sys.exit(SKIPPED)
    unittest.main()
