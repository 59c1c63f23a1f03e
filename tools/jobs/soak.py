"""Runs the random jobs of jobs.lua on a correct backend, and shrinks each alarm to a small case."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Result = dict[str, Any]

JOBS = Path(__file__).with_name("jobs.lua")
SEEDS_IN_A_BATCH = 250  # keeps a report small
DROPPABLE = re.compile(r"  (x = |t:(?!check)|\w+ = .*,$)")
# An option inside a table, with its value. The keys of a job's own table start their lines.
INNER_OPTION = r"(?:(?<={)|(?<=, ))(?!model )\w+ = (ls\.\w+\(.*?\)|{.*?}|[^,{}\n]+)(, |(?=}))"
SMALLER = [(INNER_OPTION, ""), (r"(?<=steps = |batch = )([3-9]|\d\d+)", "2")]


class Unfinished(SystemExit):
    pass


@dataclass
class Runner:
    program: str
    flags: list[str]

    def run(self, *arguments: str) -> list[Result]:
        with tempfile.TemporaryDirectory() as out:
            command = [self.program, "run", *self.flags, "--out", out, *arguments]
            ran = subprocess.run(command, capture_output=True, text=True, check=False)
            report = Path(out, "report.json")
            record = json.loads(report.read_text()) if report.exists() else {}
        if not record.get("complete") or not record["cases"]:
            raise Unfinished(f"{' '.join(command)} did not finish:\n{ran.stderr}")
        return list(record["cases"])


def outcome(result: Result) -> str:
    """pass, inconclusive, unsupported, xfail or alarm."""
    if result["status"] in ("unsupported", "xfail"):
        return str(result["status"])
    if result.get("failure"):
        return "inconclusive" if result["failure"].get("inconclusive") else "alarm"
    judged = any(step["conclusive"] for step in result["runs"][0]["steps"])
    return "pass" if judged else "inconclusive"


def kind_of(result: Result) -> tuple[str, str]:
    """What a smaller case must share with the alarm: its judge, or else its error's last words."""
    failure = result["failure"]
    return result["status"], failure["judge"] or re.sub(r"\d+", "", failure["message"])[-25:]


def smaller_cases(text: str) -> Iterator[str]:
    lines = text.splitlines(keepends=True)
    for index, line in enumerate(lines):
        if DROPPABLE.match(line):
            yield "".join(lines[:index] + lines[index + 1 :])
    for pattern, replacement in SMALLER:
        for found in re.finditer(pattern, text):
            yield text[: found.start()] + replacement + text[found.end() :]


def repeats(runner: Runner, alarm: Result, path: Path) -> bool:
    try:
        result = runner.run(str(path), "--seed", str(alarm["seed"]))[0]
    except Unfinished:  # as when a planted fault no longer has anything to strike
        return False
    return outcome(result) == "alarm" and kind_of(result) == kind_of(alarm)


def shrink(runner: Runner, alarm: Result, path: Path) -> None:
    """Takes each change that keeps the alarm, until none does. Leaves the case in `path`."""
    text, place, changed = alarm["failure"]["job"], 0, False
    while True:
        candidates = list(smaller_cases(text))
        if place >= len(candidates):
            if not changed:
                break
            place, changed = 0, False
            continue
        path.write_text(candidates[place])
        if repeats(runner, alarm, path):
            text, changed = candidates[place], True
        else:
            place += 1
    path.write_text(text)


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to lockstep run.", allow_abbrev=False
    )
    parser.add_argument("--program", default="build/lockstep")
    parser.add_argument("--count", type=int, default=2000, help="jobs; each seed gives two")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--shrink", type=int, default=5, help="the most alarms to shrink")
    parser.add_argument("--out", type=Path, default=Path("build/soak/jobs"), help="for their cases")
    return parser.parse_known_args()


def main() -> int:
    given, flags = parse_arguments()
    runner = Runner(given.program, ["--backend", given.backend, *flags])
    framework = given.backend.startswith(("torch", "paddle", "adapter"))
    counts = {"sane": Counter[str](), "extreme": Counter[str]()}
    end, alarms = given.seed + (given.count + 1) // 2, 0
    for first in range(given.seed, end, SEEDS_IN_A_BATCH):
        seeds = ["--seed", str(first), "--repeat", str(min(SEEDS_IN_A_BATCH, end - first))]
        for result in runner.run(str(JOBS), "--tags", ("device", "framework")[framework], *seeds):
            kind = "sane" if "sane" in result["id"] else "extreme"
            counts[kind][outcome(result)] += 1
            if outcome(result) != "alarm":
                continue
            alarms += 1
            failure, path = result["failure"], given.out / f"{kind}-{result['seed']}.lua"
            if failure.get("job"):
                given.out.mkdir(parents=True, exist_ok=True)
                path.write_text(failure["job"])
                if alarms <= given.shrink:
                    shrink(runner, result, path)
            said = f"{failure['judge'] or result['status']}: {failure['message'].splitlines()[0]}"
            print(f"{path} --seed {result['seed']}: {said}", flush=True)
    for kind, count in counts.items():
        print(f"{kind}: " + ", ".join(f"{n} {name}" for name, n in sorted(count.items())))
    ran = sum(count["pass"] + count["inconclusive"] for count in counts.values())
    print(f"{ran} passed, {alarms} failed")
    return int(alarms > 0 or ran == 0)


if __name__ == "__main__":
    sys.exit(main())
