#!/usr/bin/env python3
"""Runs the default suite on both frameworks, and writes results/torch/ and results/paddle/.

It leaves out the cases that only a device can run, and prints a table of the results.
Its arguments, such as --jobs 1, go to `lockstep run`.
"""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BACKENDS = ("torch", "paddle")
LEFT_OUT = ("kernels", "large", "burn", "faults")
STATUSES = ("pass", "xfail", "unsupported")


def run(backend: str) -> dict[str, Any]:
    names = sorted(path.name for path in ROOT.glob("cases/*") if path.is_dir())
    folders = [f"cases/{name}" for name in names if name not in LEFT_OUT]
    out = f"build/{backend}-published"
    flags = ["--backend", backend, "--out", out, *sys.argv[1:]]
    subprocess.run(["tools/run", *folders, *flags], check=True)
    text = Path(out, "report.json").read_text()
    # Tracebacks name files by their whole paths.
    text = text.replace(f"{Path('.frameworks').resolve()}/", ".frameworks/").replace(f"{ROOT}/", "")
    report: dict[str, Any] = json.loads(text)
    report["host"]["name"] = "published"
    for failure in (case["failure"] for case in report["cases"] if case.get("failure")):
        failure["saved"] = None
        failure["message"] = failure["message"].partition("\nthe job is saved in ")[0]
    return report


def write(backend: str, report: dict[str, Any]) -> None:
    """One case a line, so that a diff shows which changed."""
    folder, rendered = Path("results", backend), Path(f"build/{backend}-published")
    folder.mkdir(exist_ok=True)
    head = json.dumps({key: value for key, value in report.items() if key != "cases"})
    cases = ",\n".join(json.dumps(case, separators=(",", ":")) for case in report["cases"])
    (folder / "report.json").write_text(f'{head[:-1]}, "cases": [\n{cases}\n]}}\n')
    subprocess.run(["build/lockstep", "report", folder, "--out", rendered], check=True)
    shutil.copy(rendered / "summary.md", folder)


def family(case: dict[str, Any]) -> str:
    file: str = case["id"].partition("::")[0]
    return file if file.startswith("paddle/") else file.partition("/")[0] + "/"


def main() -> None:
    os.chdir(ROOT)
    subprocess.run(["tools/adapters/install"], check=True)
    os.environ["LOCKSTEP_PYTHON"] = str(ROOT / ".frameworks/bin/python")
    counts: dict[str, Counter[tuple[str, str]]] = {}
    for backend in BACKENDS:
        report = run(backend)
        write(backend, report)
        for case in report["cases"]:
            counts.setdefault(family(case), Counter())[backend, case["status"]] += 1
    rows = {f"`{name}`": counts[name] for name in sorted(counts)}
    for name, row in (rows | {"All": sum(counts.values(), Counter())}).items():
        cells = [str(row[backend, status]) for backend in BACKENDS for status in STATUSES]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
