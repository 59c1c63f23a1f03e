"""Pairs of commands, and what `lockstep compare` must say of each.

test_compare.py tries the quick ones, and tools/soaks/compare all. Most of the bugs are rewritten
from public reports against Lightning, DeepSpeed, Megatron, TRL, transformers and PyTorch.
"""

from __future__ import annotations

import contextlib
import fnmatch
import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

TRAINERS = Path(__file__).resolve().parent / "trainers"
PROGRAM = os.environ.get("LOCKSTEP_PROGRAM") or str(TRAINERS.parents[2] / "build" / "lockstep")
ON_RANKS = {"ddp", "fsdp", "tp", "hand-tp", "flat-shards"}


class Pair(NamedTuple):
    """A has the words of `both`, and B those of `change` too. A word NAME.py picks the trainer."""

    both: str
    change: str
    status: int
    says: dict[str, Any]  # Globs for the members of the failure, or for the case's `reason`.


def rounding(both: str, change: str, note: str = "") -> Pair:
    return Pair(both, change, 0, {"reason": "rounding: *", "note": note})


def bug(both: str, change: str, step: int, tensor: str, **more: Any) -> Pair:
    return Pair(both, change, 1, {"message": "bug: *", "step": step, "tensor": tensor, **more})


def unlike(both: str, change: str, reason: str) -> Pair:
    return Pair(both, change, 3, {"reason": f"the commands cannot be compared: *{reason}*"})


PAIRS = [
    rounding("", "sdpa"),
    rounding("", "checkpoint"),
    rounding("", "reentrant"),
    rounding("", "fused"),
    rounding("", "parts=4"),
    rounding("", "compile"),
    rounding("", "f32"),
    rounding("", "pure"),
    rounding("", "masters"),
    rounding("", "ddp"),
    rounding("clip=0.1", "ddp parts=2 zero"),
    rounding("clip=0.1", "fsdp"),
    rounding("clip=0.1", "own-clip"),
    rounding("", "fsdp fsdp-bf16 checkpoint"),
    rounding("", "tp"),
    rounding("", "tp f32"),
    rounding("", "fsdp f32"),
    rounding("", "resumes=2"),
    rounding("clip=0.1", "f16"),
    rounding("f16", "fused"),
    rounding("f16 steps=5", "loss-scale=4194304", "B's scaler skipped*"),
    rounding("relu", "f32"),
    rounding("relu f32 sgd", "parts=4 sdpa"),
    rounding("vocabulary=1000", "fsdp"),
    rounding("dropout=0.1", "checkpoint"),
    rounding("dropout=0.1", "compile"),
    rounding("dropout=0.1", "parts=2", "*with dropout off*"),
    rounding("dropout=0.1 sdpa", "parts=2 compile", "*with dropout off*"),
    bug("", "scale", 1, "grad/blocks.1.attention.*", scope="blocks.1.attention"),
    bug("vocabulary=1000", "untied", 1, "grad/embed.weight", message="*tied*"),
    bug("", "epsilon", 1, "grad/blocks.1.norm2.*", scope="blocks.1.norm2"),
    bug("", "peeks", 1, "grad/blocks.0.attention.*", scope="blocks.0.attention"),
    bug("", "gelu-tanh", 1, "grad/blocks.0.*", scope="blocks.0.activation"),
    bug("", "gelu-backward", 1, "grad/blocks.1.up.weight", scope="blocks.1.activation"),
    bug("clip=0.1", "gelu-backward", 1, "grad/blocks.1.up.weight", scope="blocks.1.activation"),
    bug("clip=0.1", "scale", 1, "grad/blocks.1.attention.*", scope="blocks.1.attention"),
    bug("", "parts=4 mean-of-means", 1, "grad/*", hint="*mean of means*"),
    bug("", "parts=4 undivided=4", 1, "grad/*", hint="* 4 times*micro-batches*"),
    bug("clip=0.1", "parts=4 undivided=4", 1, "grad/*", hint="*before the clip* 4 times*"),
    bug("", "parts=2 overwrites", 1, "grad/*", hint="*micro-batch*lost*"),
    bug("", "keeps-gradients", 2, "grad/*", hint="*zero_grad*"),
    bug("", "unshifted", 1, "grad/*", hint="*`targets`*"),
    bug("", "rereads", 3, "grad/*", hint="*other data*"),
    bug("f16 clip=0.1", "clips-scaled", 1, "grad/*", hint="*loss scale*"),
    bug("", "ticks=2", 2, "update/*", hint="* 0.9 times*schedule*"),
    bug("", "decays-all", 1, "update/*", hint="*weight decay*"),
    bug("", "beta2=0.999", 2, "update/*", hint="*optimizer's settings*"),
    bug("", "forgets-one", 1, "update/norm.bias", hint="B does not update*"),
    bug("", "resumes=2 loses-state", 3, "update/*", hint="*state*"),
    bug("", "masters stale-copy", 2, "grad/*"),
    bug("average=0.1", "average=0.11", 1, "weight/average.*"),
    bug("dropout=0.1", "checkpoint redraw", 1, "grad/blocks.1.down.weight", hint="*masks*"),
    bug("dropout=0.1", "stays-in-eval", 2, "grad/*", hint="*eval mode*"),
    bug("frozen-input", "reentrant", 1, "grad/blocks.1.down.weight", hint="a missing gradient*"),
    bug("", "ddp bypasses", 1, "grad/*", judge="replicas"),
    bug("", "ddp parts=2 syncs-early", 1, "grad/*", judge="replicas"),
    bug("", "ddp sums-ranks", 1, "grad/*", hint="* 2 times*ranks*"),
    bug("", "ddp same-shard", 1, "grad/*", hint="*only 4 of the other's 8*"),
    bug("clip=0.1", "fsdp clips-shards", 1, "grad/*"),
    bug("offset=1000", "rope-downcast", 1, "grad/*.attention.*", judge="envelope"),
    unlike("", "weights=1", "other weights"),
    unlike("", "data=7", "other data"),
    unlike("", "vocabulary=62", "embed.weight"),
    rounding("loops.py", "wraps"),
    rounding("loops.py", "loads numpy"),
    rounding("loops.py", "workers validates"),
    rounding("loops.py", "two"),
    rounding("loops.py", "in-backward"),
    rounding("loops.py", "closure"),
    rounding("loops.py", "hand-tp"),
    rounding("loops.py", "flat-shards", "*only B trains*"),
    rounding("loops.py", "pure"),
    rounding("loops.py by-hand", "parts=2 clears"),
    rounding("loops.py f64", "parts=2", "*other random numbers*"),
    rounding("loops.py convolution", "bf16"),
    rounding("loops.py lstm", "parts=4 bf16"),
    rounding("loops.py encoder", "parts=2", "*with dropout off*"),
    rounding("loops.py bf16 steps=120", "parts=2", "*ended after 100 steps*"),
    bug("loops.py", "hand-tp bias-on-each", 1, "grad/3.*", scope="3"),
    bug("loops.py", "flat-shards gathers-backwards", 1, "weight/*"),
    bug("loops.py", "steps=4", 4, "None", message="*A ends and B takes another*"),
    bug("loops.py by-hand", "rate=0.011", 1, "*"),
    bug("loops.py convolution", "parts=2", 1, "grad/1.*", scope="1"),
    bug("loops.py bf16", "stale-casts", 2, "grad/*", judge="envelope"),
    bug("loops.py bf16 parts=4", "adds-in-bf16", 1, "grad/*", message="*only 16-bit*"),
    bug("loops.py rate=1e-5", "pure", 1, "update/*", hint="*master*"),
    bug("loops.py average=0.1", "average=0.9", 1, "weight/average.*"),
    Pair("loops.py nan", "parts=2", 1, {"inconclusive": True, "step": 2}),
    Pair("loops.py", "insists", 3, {"reason": "*B runs as it is, but widened to f64*"}),
    Pair("loops.py", "fails", 1, {"status": "error", "message": "command B exited*own fault"}),
]


@contextlib.contextmanager
def serving(python: str) -> Iterator[str]:
    """The socket of a trainers/server.py."""
    with tempfile.TemporaryDirectory() as folder:
        words = [python, str(TRAINERS / "server.py"), f"{folder}/socket"]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            assert server.stdout and server.stdout.readline() == b"ready\n"
            yield words[-1]


def command(line: str, python: str, server: str | None = None) -> list[str]:
    words = line.split()
    script = next((word for word in words if word.endswith(".py")), "decoder.py")
    ranks = 2 if ON_RANKS & set(words) else 1
    launcher = []
    if server:
        launcher = ["-S", str(TRAINERS / "server.py"), server, str(ranks)]
    elif ranks > 1:
        launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        launcher.append(f"--nproc-per-node={ranks}")
    return [python, *launcher, str(TRAINERS / script), *words]


def commands(pair: Pair, python: str, server: str | None = None, seed: int = 0) -> list[str]:
    a = f"seed={seed} {pair.both}"
    return [shlex.join(command(line, python, server)) for line in (a, f"{a} {pair.change}")]


def compare(out: Path, *arguments: str) -> tuple[int, dict[str, Any]]:
    """The exit status and the report."""
    done = subprocess.run([PROGRAM, "compare", "--out", out, *arguments], capture_output=True)
    assert (out / "report.json").exists(), done.stderr.decode()
    return done.returncode, json.loads((out / "report.json").read_text())


def complaints(pair: Pair, status: int, report: dict[str, Any]) -> list[str]:
    case = report["cases"][0]
    said = {**case, **case.get("failure", {}), "note": report["backend"].get("note", "")}
    found = [] if status == pair.status else [f"status {status}: {said.get('message')}"]
    return found + [
        f"{key} is {said.get(key)!r}, not {glob!r}"
        for key, glob in pair.says.items()
        if not fnmatch.fnmatchcase(str(said.get(key)), str(glob))
    ]
