"""The rows of tools/bench that concern training sizes: the large cases, the burn and memory."""

import json
from collections.abc import Iterator

from measure import DRIVERS, HERE, ROOT, Figure, run, run_cases

CUDA = ROOT / "build/kernels/cuda"


def burn_share(backend: str, rates: dict[str, float]) -> tuple[float, str]:
    """The bare library's time for the burn's checked products, over the burn's own."""
    _, report = run_cases("--backend", backend, "--tags", "burn", "--for", "60s")
    bare = sum(
        case["burn"]["flops"] / rates[case["matrix"]["dtype"]]
        for case in report["cases"]
        if case.get("burn", {}).get("flops")
    )
    totals = report["burn"]
    detail = f"{totals['flops'] / totals['seconds'] / 1e9:.0f} GFLOP/s in {totals['rounds']} rounds"
    return bare / totals["seconds"], detail


def burn() -> Iterator[Figure]:
    """The burn on cpu, with every element checked: its work over that of bare OpenBLAS"""
    bare = json.loads(run(DRIVERS / "time_blas", "5").output)
    share, detail = burn_share("cpu", bare | {"f16": bare["f32"], "bf16": bare["f32"]})
    rates = f"sgemm {bare['f32'] / 1e9:.0f}, dgemm {bare['f64'] / 1e9:.0f}"
    yield Figure("share", share, f"{detail}; {rates}", least=0.8)


def gpu() -> Iterator[Figure]:
    """On a GPU: kernels' bandwidth over a copy's, and the burn's work over that of bare cuBLAS"""
    output = run(CUDA / "time-kernels", CUDA / "liblockstep-cuda.so").output
    rates = {}
    for words in map(str.split, output.splitlines()):
        if words[:1] == ["matmul"]:
            rates[words[1]] = float(words[3]) * 1e9
        elif words[:1] == ["bandwidth"]:
            yield Figure(f"{words[2]}, {words[1]}", float(words[4]), f"{words[3]} GB/s", least=0.7)
    yield Figure("the burn", *burn_share("cuda", rates), least=0.9)


def large() -> Iterator[Figure]:
    """The large cases and one round of the burn on cpu, on every core"""
    finished, report = run_cases("--backend", "cpu", "--tags", "large,burn")
    detail = f"{len(report['cases'])} cases, {finished.peak_bytes >> 20} MiB"
    yield Figure("seconds", finished.seconds, detail, most=300)


def memory() -> Iterator[Figure]:
    """Peak memory on cpu with every judge on, in MiB"""
    for case, what, most in (
        ("lookup", "a step on a bf16[128256, 4096] table", 8192),
        ("adam", "3 Adam steps on a 2048 x 2048 weight", 600),
        ("steps", "10,000 steps of a tiny MLP, twice", 500),
    ):
        flags = ("--backend", "cpu", "--filter", f"::{case}", "--timeout", "900")
        finished, _ = run_cases(HERE / "memory.lua", *flags)
        yield Figure(what, finished.peak_bytes / (1 << 20), f"{finished.seconds:.1f} s", most=most)
