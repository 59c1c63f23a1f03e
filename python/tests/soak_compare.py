"""Usage: tools/soaks/compare [--seeds N] [--fresh] [GLOB...]

Runs `lockstep compare` on each pair of commands in python/tests/comparisons.py, or on those whose
words match a glob. Right variants must be rounding, and each planted bug must be found in its
place. The commands run on $LOCKSTEP_PYTHON: in forks of one process, or with --fresh as a user's
would, which takes ten times as long.
"""

import argparse
import contextlib
import fnmatch
import sys
import tempfile
from pathlib import Path

import comparisons


def holds(name: str, pair: comparisons.Pair, commands: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as out:
        status, report = comparisons.compare(Path(out), *commands)
    wrong = comparisons.complaints(pair, status, report)
    case = report["cases"][0]
    said = case.get("reason") or "{message} Hint: {hint}".format(**case["failure"])
    print("FAIL" if wrong else "ok  ", name)
    print(*(f"     {line}" for line in (said, *wrong)), sep="\n", flush=True)
    return not wrong


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--fresh", action="store_true")
    parser.add_argument("globs", nargs="*", default=["*"])
    arguments = parser.parse_args()
    python = sys.executable
    results = []
    with contextlib.nullcontext() if arguments.fresh else comparisons.serving(python) as server:
        for pair in comparisons.PAIRS:
            name = f"{pair.both} + {pair.change}".strip()
            chosen = any(fnmatch.fnmatchcase(name, glob) for glob in arguments.globs)
            for seed in range(arguments.seeds * chosen):
                results.append(holds(name, pair, comparisons.commands(pair, python, server, seed)))
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
