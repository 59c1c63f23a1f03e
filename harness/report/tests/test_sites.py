"""The pages of `vote` and `history`, in headless Chromium."""

import shutil
import sys
import unittest

from browser import Browser
from samples import CPU, GPU, HOSTILE, SKIPPED, Json, ReportTest, case, failure, record, run
from test_history import commit, course
from test_vote import REQUEST, host, hosts

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


class Sites(ReportTest):
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        assert CHROMIUM
        cls.browser = Browser(CHROMIUM)
        cls.addClassCleanup(cls.browser.close)

    def open(self, command: str, *reports: Json, status: int = 0, width: int = 1280) -> None:
        self.lockstep(command, *map(self.save, reports), "--out", command, status=status)
        address = (self.folder / command / "index.html").as_uri()
        self.browser.open(address, width)
        self.assertEqual(self.browser.texts("#no-script"), [], self.browser.events)
        requests = self.browser.seen("Network.requestWillBeSent")
        self.assertEqual([request["request"]["url"] for request in requests], [address])

    def check_unharmed(self, scripts: int) -> None:
        self.assertIsNone(self.browser.evaluate("window.injected"))
        self.assertEqual(len(self.browser.texts("script, img, a")), scripts)
        self.assertTrue(self.browser.evaluate("document.body.scrollWidth <= innerWidth"))
        for complaint in "Runtime.exceptionThrown", "Log.entryAdded":
            self.assertEqual(self.browser.seen(complaint), [])

    def test_markup_in_a_vote_stays_text(self) -> None:
        odd = [host(text, bits="b", request=REQUEST | {"label": f"{text}."}) for text in HOSTILE]
        apart = [host(f"-{text}", backend=CPU | {text: text}) for text in HOSTILE]
        self.open("vote", *hosts("a" * 20), *odd, *apart, status=1, width=380)
        self.assertEqual(self.browser.texts("h1"), [f"{len(odd)} cards are at fault"])
        for shown in HOSTILE.values():
            self.assertIn(f"{shown} ({shown}.)", self.browser.texts(".findings > li > code"))
            self.assertIn(f"backend.{shown}: absent -> {shown}", self.browser.texts("li li code"))
        self.check_unharmed(scripts=0)

    def test_markup_in_a_history_stays_text(self) -> None:
        for text, shown in HOSTILE.items():
            judged = [run() | {"judges": {text: {"ran": True, "share": 0.5}}}]
            runs = [
                record(
                    case(text, status, runs=judged, failure=failure(op=text)),
                    commit=text + status,
                    host={"name": text},
                    request=REQUEST | {"label": text},
                    backend=CPU | {"name": text},
                )
                for status in ("pass", "fail")
            ]
            self.open("history", *runs, width=380)
            self.browser.click("#rows summary")
            self.assertEqual(self.browser.texts("#rows .title"), [f"amp/a.lua::{shown}"])
            self.assertEqual(self.browser.texts("#rows figcaption, #track option"), [shown] * 2)
            self.assertEqual(self.browser.texts("#runs td")[:3:2], [shown] * 2)
            self.assertIn(f"amp/a.lua::{shown}: {shown}", self.browser.texts(".findings code"))
            self.check_unharmed(scripts=2)

    def test_the_grid_and_the_plots_follow_the_runs(self) -> None:
        others = [commit(n, case("b", runs=[run(share=n / 4)]), backend=GPU) for n in (1, 2, 3)]
        self.open("history", *course("pp.ff"), *others)
        cells = "[...document.querySelectorAll('#rows .case:first-child rect')]"
        places = "map((r) => [r.classList[0], r.x.baseVal.value, r.width.baseVal.value])"
        self.assertEqual(
            self.browser.evaluate(f"{cells}.{places}"), [["cpu", 0, 2], ["fail", 3, 2]]
        )
        choose = "(track.selectedIndex = 1, track.dispatchEvent(new Event('change')))"
        self.browser.evaluate(choose)
        self.browser.click("#rows summary")
        self.assertEqual(self.browser.texts("#rows circle"), ["c1: 0.25", "c2: 0.5", "c3: 0.75"])
        self.browser.evaluate("document.getElementById('search').focus()")
        self.browser.press(*"stea")
        self.assertEqual(self.browser.texts("#rows .title"), ["amp/a.lua::steady"])
        self.check_unharmed(scripts=2)


if __name__ == "__main__":
    if not CHROMIUM:
        print("skipped: Chromium is not installed")
        sys.exit(SKIPPED)
    unittest.main()
