"""The rows of tools/bench. Each measures two things in turn, and holds their ratio to a target."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from comparing import compare
from measure import (
    CORES,
    DRIVERS,
    GIB,
    HERE,
    LOCKSTEP,
    ROOT,
    Figure,
    Finished,
    UnmeasurableError,
    run,
    run_cases,
)
from sizes import burn, gpu, large, memory
from watching import watch

THREAD_COUNTS = (1, 2) if CORES > 1 else (1,)
PADDLE_FAMILIES = ("custom_backward", "master_grad", "recompute", "sharded_amp")


def on(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


@cache
def matmul_times(data: str, threads: int) -> Any:
    return json.loads(run(DRIVERS / "time_matmul", data, threads=threads).output)[data]


def matmul() -> Iterator[Figure]:
    """The correctly rounded 1024^3 matmul: its rate over dgemm's, at the worst transposes"""
    for threads in THREAD_COUNTS:
        for dtype in ("f16", "bf16", "f32"):
            times = [t for t in matmul_times("random", threads) if t["dtype"] == dtype]
            worst = min(times, key=lambda t: t["dgemm"] / t["exact"])
            detail = f"{worst['exact'] * 1e3:.1f} ms, dgemm {worst['dgemm'] * 1e3:.1f} ms"
            rate = worst["dgemm"] / worst["exact"]
            yield Figure(f"{dtype}, {on(threads)}", rate, detail, least=0.85)


def data() -> Iterator[Figure]:
    """The same matmul on other data: its time over that on random data, at the worst dtype"""
    threads = THREAD_COUNTS[-1]
    plain = [t for t in matmul_times("random", threads) if not any(t["transposes"])]
    for kind in ("relu", "one-hot", "integers", "cancelling"):
        pairs = zip(matmul_times(kind, threads), plain, strict=True)
        ratio, dtype = max((t["exact"] / usual["exact"], t["dtype"]) for t, usual in pairs)
        yield Figure(
            f"{kind}, {on(threads)}", ratio, dtype, most=None if kind == "cancelling" else 3
        )


@dataclass(frozen=True)
class Step:
    seconds: float  # the best, after a first that warms up
    peak_bytes: int
    note: str


def time_steps(backend: str, dtype: str, threads: int, *tensors: Path) -> Finished:
    case = f"::step[dtype={dtype}]"
    return run(DRIVERS / "time_steps", HERE / "gpt.lua", case, backend, *tensors, threads=threads)


@cache
def lockstep_step(backend: str, dtype: str, threads: int) -> Step:
    finished = time_steps(backend, dtype, threads)
    times = json.loads(finished.output)
    dearest = sorted(times["ops"].items(), key=lambda op: -op[1])[:5]
    shares = ", ".join(f"{op} {seconds / sum(times['steps']):.0%}" for op, seconds in dearest)
    return Step(min(times["steps"][1:]), finished.peak_bytes, shares)


def torch_step(dtype: str, threads: int) -> Step:
    python = os.environ.get("LOCKSTEP_PYTHON", "python3")
    with tempfile.TemporaryDirectory() as folder:
        tensors = Path(folder, "run.safetensors")
        time_steps("cpu", "f32", THREAD_COUNTS[-1], tensors)
        finished = run(python, HERE / "torch_gpt.py", tensors, dtype, threads=threads)
    times = json.loads(finished.output)
    if times["threads"] != threads:
        raise UnmeasurableError(f"PyTorch ran on {on(times['threads'])}, not {threads}")
    return Step(min(times["steps"][1:]), finished.peak_bytes, times["about"])


def beside_torch(backend: str, dtype: str, torch_dtype: str, most: float) -> Iterator[Figure]:
    for threads in THREAD_COUNTS:
        theirs, ours = torch_step(torch_dtype, threads), lockstep_step(backend, dtype, threads)
        detail = f"{ours.seconds:.3f} s, PyTorch {theirs.seconds:.3f} s; {ours.note}"
        yield Figure(on(threads), ours.seconds / theirs.seconds, detail, most=most)
    yield Figure("PyTorch's memory, GiB", theirs.peak_bytes / GIB, theirs.note)


def reference() -> Iterator[Figure]:
    """A reference step of the 8 x 512 GPT in f16 O1: its time over PyTorch's in f64"""
    yield from beside_torch("reference", "f16", "f64", most=1)
    peak = lockstep_step("reference", "f16", THREAD_COUNTS[-1]).peak_bytes
    yield Figure("memory, GiB", peak / GIB, "of the whole process", most=1)


def threads() -> Iterator[Figure]:
    """That step's speed on 2 threads over its speed on 1"""
    if CORES < 2:
        raise UnmeasurableError("there is one core")
    one, two = (lockstep_step("reference", "f16", count).seconds for count in (1, 2))
    yield Figure("speed-up", one / two, f"{one:.3f} s, {two:.3f} s", least=1.7)


def cpu() -> Iterator[Figure]:
    """That step on cpu in f32: its time over PyTorch's in f32"""
    yield from beside_torch("cpu", "f32", "f32", most=1.25)


def paddle() -> Iterator[Figure]:
    """The four small Paddle families, whole process, all judges on: torch's time over cpu's"""
    files = [ROOT / f"cases/paddle/{family}.lua" for family in PADDLE_FAMILIES]
    results = run_cases(*files, "--backend", "torch", statuses=range(2))[1]["cases"]
    ran = [case for case in results if case["status"] != "unsupported"]
    chosen = [word for case in ran for word in ("--id", case["id"])]
    theirs, _ = run_cases(*files, *chosen, "--backend", "torch", statuses=range(2))
    ours, _ = run_cases(*files, *chosen, "--backend", "cpu")
    detail = f"{ours.seconds:.2f} s, torch {theirs.seconds:.1f} s"
    yield Figure(f"{len(ran)} of {len(results)} cases", theirs.seconds / ours.seconds, detail, 10)


def scaling() -> Iterator[Figure]:
    """Ten times the work over the usual size, whole process, all judges on"""
    for axis in ("steps", "cases", "layers", "width"):
        usual, tenfold = (
            run_cases(HERE / "scaling.lua", "--filter", f"{axis} x{times}.", "--backend", "cpu")[0]
            for times in (1, 10)
        )
        detail = f"{usual.seconds:.2f} s, {tenfold.seconds:.2f} s"
        yield Figure(f"{axis}: time", tenfold.seconds / usual.seconds, detail, most=12)
        detail = f"{usual.peak_bytes >> 20} MiB, {tenfold.peak_bytes >> 20} MiB"
        yield Figure(f"{axis}: memory", tenfold.peak_bytes / usual.peak_bytes, detail, most=10)


def suite() -> Iterator[Figure]:
    """The default suite on cpu, on every core"""
    finished, report = run_cases("--backend", "cpu")
    yield Figure("seconds", finished.seconds, f"{len(report['cases'])} cases", most=20)


ROWS: dict[str, Callable[[], Iterator[Figure]]] = {
    row.__name__: row
    for row in (
        matmul,
        data,
        reference,
        threads,
        cpu,
        paddle,
        scaling,
        suite,
        large,
        burn,
        memory,
        watch,
        compare,
        gpu,
    )
}


def describe_machine() -> None:
    facts = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((x.partition(": ")[2] for x in facts if x.startswith("model name")), "unknown")
    print(f"{model}, {os.uname().machine}, {CORES} cores, load {os.getloadavg()[0]:.1f}")
    print(run(LOCKSTEP, "--version").output.strip())
    forced = "; the kernel is set by OPENBLAS_CORETYPE" if "OPENBLAS_CORETYPE" in os.environ else ""
    print(json.loads(run(DRIVERS / "time_matmul").output)["blas"] + forced)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tools/bench",
        description="Exits with 1 if a target is missed, else with 3 if a row was not measured.",
        epilog="\n".join(f"{name:<10} {row.__doc__}" for name, row in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all of them but gpu")
    names = parser.parse_args().rows or [name for name in ROWS if name != "gpu"]
    for name in set(names) - set(ROWS):
        parser.error(f"there is no row '{name}'; the rows are {', '.join(ROWS)}")

    describe_machine()
    missed = unmeasured = 0
    for name in names:
        print(f"\n{name}: {ROWS[name].__doc__}", flush=True)
        try:
            for figure in ROWS[name]():
                print(figure, flush=True)
                missed += figure.missed
        except UnmeasurableError as reason:
            print(f"  NOT MEASURED: {reason}")
            unmeasured += 1
    print(f"\nTargets missed: {missed}. Rows not measured: {unmeasured}.")
    return 1 if missed else 3 if unmeasured else 0


if __name__ == "__main__":
    sys.exit(main())
