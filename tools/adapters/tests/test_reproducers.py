"""Each reproducer shows its bug on just those versions for which an expectation lists it."""

import json
import re
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
REPRODUCERS = ROOT / "tools/adapters/reproducers"
PACKAGES = {"torch": "torch", "paddle": "paddlepaddle"}

SYMPTOMS = {
    "paddle_embedding_sum": "1024 uses give the gradient 256",
    "paddle_f64_decay": "'AdamW': 0.89999999",
    "paddle_float_of_scale": "only 0-dimensional arrays",
    "paddle_ignore_index": "multiplies the loss by 0.5",
    "paddle_matmul_broadcast": "Input dimension size should be equal to 2",
    "torch_ddp_restart": "other bits the second time",
    "torch_div_range": "the gradient is -0.0",
    "torch_dtensor_cross_entropy": "means is 5.36, not 4.15",
    "torch_dtensor_found_inf": "rank 1 did not skip the step",
    "torch_dtensor_mse": "Greatest relative difference: 2.0",
    "torch_e4m3_overflow": "465 becomes nan",
    "torch_embedding_sum": "1024 uses give the gradient 256",
    "torch_fsdp_average": "the mean of two gradients of 1 is 2",
    "torch_rsqrt_f16": "the gradient is -inf",
    "torch_unscale_overflow": "the step was not skipped",
}


def numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)[:3]]


def covers(versions: dict[str, str], installed: str) -> bool:
    start, end = versions.get("from", "0"), versions.get("before")
    return numbers(start) <= numbers(installed) and not (end and numbers(end) <= numbers(installed))


def expectations_of(name: str) -> list[dict[str, Any]]:
    file = ROOT / f"results/expectations/{name.partition('_')[0]}.json"
    return [e for e in json.loads(file.read_text())["expectations"] if f"{name}.py" in e["reason"]]


def installed_version(name: str) -> str | None:
    try:
        return version(PACKAGES[name.partition("_")[0]])
    except PackageNotFoundError:
        return None


def run(name: str) -> subprocess.CompletedProcess[str]:
    script = [sys.executable, str(REPRODUCERS / f"{name}.py")]
    return subprocess.run(script, capture_output=True, text=True, timeout=300)


class Reproducers(unittest.TestCase):
    def test_each_is_listed(self) -> None:
        self.assertEqual({path.stem for path in REPRODUCERS.glob("*.py")}, set(SYMPTOMS))
        self.assertEqual([name for name in SYMPTOMS if not expectations_of(name)], [])

    def test_each_shows_its_bug_where_it_is_listed(self) -> None:
        versions = {name: found for name in SYMPTOMS if (found := installed_version(name))}
        self.assertTrue(versions, "neither framework is installed")
        with ThreadPoolExecutor(2) as pool:
            for name, done in zip(versions, pool.map(run, versions), strict=True):
                with self.subTest(name, version=versions[name]):
                    if any(covers(e["versions"], versions[name]) for e in expectations_of(name)):
                        self.assertIn(SYMPTOMS[name], done.stderr)
                    elif "does not have a sharding strategy" not in done.stderr:
                        self.assertEqual(done.returncode, 0, done.stderr)


if __name__ == "__main__":
    unittest.main()
