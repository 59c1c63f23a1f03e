"""What the tests and the soak of lowering share: to record every call, spoil one, and audit."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))

from lockstep import calls  # noqa: E402
from lockstep.calls.values import Unrecordable, encode, from_blob, to_blob  # noqa: E402
from lockstep.lower.rules import RULES  # noqa: E402, F401

Json = dict[str, Any]
JUDGED = ("right", "imprecise", "wrong")
UNSET = ("aten.empty", "aten.new_empty", "aten.resize_", "aten.set_")


class Recording(TorchDispatchMode):
    """Records each call whole, up to `repeats` times for one op, shapes, types and settings."""

    def __init__(self, repeats: int = 1, largest: int = 1 << 20) -> None:
        super().__init__()
        self.writer = calls.Writer({"device": "cpu", "torch": torch.__version__})
        self.repeats, self.largest, self.source = repeats, largest, ""
        self.seen: dict[str, int] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def describe(self, tensor: torch.Tensor) -> str:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.numel() > self.largest:
            raise Unrecordable
        return f"{tensor.dtype}{tensor.shape}{tensor.stride()}"

    def add(self, op: str, args: Any, result: Any, kwargs: Any = None, **more: Any) -> None:
        """A call that no kernel here made. Its tensors are on `device`, if that is given."""
        device, after = more.pop("device", "cpu"), more.pop("after", {})
        with _disable_current_modes():
            parts = {"args": args, "kwargs": kwargs or {}, "result": result, "after": after}
            call = {"op": op, "source": self.source, **self.writer.encode(parts), **more}
        for reference in calls.references(call):
            reference["device"] = device
        self.writer.add(call)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, str(op)
        if op.is_view or not name.startswith("aten.") or name.startswith(UNSET):
            return op(*args, **kwargs)
        try:
            signature = json.dumps([name, encode([args, kwargs], self.describe)])
            self.seen[signature] = self.seen.get(signature, 0) + 1
            if self.seen[signature] > self.repeats:
                raise Unrecordable
            call = self.writer.encode({"args": args, "kwargs": kwargs})
        except Unrecordable:
            return op(*args, **kwargs)
        result = op(*args, **kwargs)
        formals = op._schema.arguments
        given = {**dict(zip((formal.name for formal in formals), args, strict=False)), **kwargs}
        written = [x.name for x in formals if x.alias_info and x.alias_info.is_write]
        if name.startswith("aten.native_batch_norm."):
            written += ["running_mean", "running_var"]
        try:
            outputs = {"result": result, "after": {x: given[x] for x in written if x in given}}
            encode(outputs, self.describe)
            call |= self.writer.encode(outputs)
        except Unrecordable:
            return result
        if any(calls.references(outputs := [call["result"], call["after"]])) or "scalar" in name:
            self.writer.add({"op": name, "source": self.source, **call})
        return result


def audit(writer: calls.Writer, folder: Path, name: str = "calls") -> list[Json]:
    """The finding for each call, in order."""
    path, each = folder / f"{name}.safetensors", folder / f"{name}.jsonl"
    writer.save(path)
    program = os.environ.get("LOCKSTEP_PROGRAM", ROOT / "build" / "lockstep")
    done = subprocess.run(
        [program, "audit", path, "--out", folder / name, "--each", each],
        env={**os.environ, "LOCKSTEP_PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    findings = [json.loads(line) for line in each.read_text().splitlines()]
    assert len(findings) == len(writer.calls), done.stdout + done.stderr
    return findings


def spoil(
    writer: calls.Writer, call: Json, share: float, in_roundings: bool, one: random.Random | None
) -> bool:
    """Makes a call's first floating output too large, in one element or in all. Says if it did."""
    outputs = list(calls.references([call.get("after"), call["result"]]))
    for reference in outputs:
        key = reference["tensor"]
        right = from_blob(writer.blobs[key])
        if not right.is_floating_point():
            continue
        error = share * torch.finfo(right.dtype).eps / 2 if in_roundings else share
        wrong = (right.double() * (1 + error)).to(right.dtype)
        moved = ((wrong.double() != right.double()) & right.double().isfinite()).flatten().nonzero()
        if not len(moved):
            return False
        if one:
            place = int(moved[one.randrange(len(moved))])
            right.view(-1)[place] = wrong.view(-1)[place]
        spoilt = writer.put(to_blob(right if one else wrong))
        for output in outputs:
            if output["tensor"] == key:
                output["tensor"] = spoilt
        return True
    return False


def spoilt_copies(
    writer: calls.Writer, chosen: list[Json], share: float, in_roundings: bool, one: bool
) -> calls.Writer:
    copies, choice = calls.Writer(writer.about), random.Random(0) if one else None
    for call in chosen:
        copies.adopt(call, writer.blobs)
        if not spoil(copies, copies.calls[-1], share, in_roundings, choice):
            copies.calls.pop()
    return copies
