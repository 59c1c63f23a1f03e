"""Repeats a DTensor call, on as many processes as its mesh had."""

from __future__ import annotations

import math
import re
import textwrap
from typing import Any

from .script import Script
from .single import invoke, path_of

_START = '''\
import tempfile

import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, init_device_mesh


def place(mesh, summands, placements):
    """A DTensor, from its whole value, or from one summand for each place on its partial axes."""
    which = 0
    for axis, placement in enumerate(placements):
        if placement.is_partial():
            which = which * mesh.size(axis) + mesh.get_local_rank(axis)
    whole = [p if p.is_partial() else Replicate() for p in placements]
    return DTensor.from_local(summands[which], mesh, whole).redistribute(placements=placements)


def run(rank, store):
    dist.init_process_group({backend!r}, store, rank=rank, world_size={ranks})
    mesh = init_device_mesh({device!r}, {mesh})'''
_END = """

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Process = torch.multiprocessing.get_context("spawn").Process
        ranks = [Process(target=run, args=(r, f"file://{{folder}}/store")) for r in range({ranks})]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    sys.exit(any(process.exitcode for process in ranks))"""


def sharded(script: Script) -> list[str]:
    layout = script.call["dtensor"]
    mesh = tuple(int(size) for size in layout["mesh"])
    device = "cpu" if script.about.get("device", "cpu") == "cpu" else "cuda"

    def show(value: Any) -> str:
        if isinstance(value, list):
            return "[" + ", ".join(map(show, value)) + "]"
        if not isinstance(value, dict) or "summands" not in value:
            return script.value(value)
        placements = ", ".join(map(_placement, value["placements"]))
        return f"place(mesh, {script.value(value['summands'])}, [{placements}])"

    found = re.match(r"\w+(\[\d+\])*", script.failure["claim"])
    body = [
        *invoke({**layout, "op": script.call["op"]}, show, {}),
        f"whole = {path_of(found[0] if found else 'result')}.full_tensor()",
        "dist.barrier()",
        "dist.destroy_process_group()",
        "if rank > 0:\n    return",
        script.verdict("whole"),
    ]
    ranks = math.prod(mesh)
    backend = "gloo" if device == "cpu" else "nccl"
    start = _START.format(backend=backend, ranks=ranks, device=device, mesh=mesh)
    return [start, textwrap.indent("\n".join(body), "    "), _END.format(ranks=ranks)]


def _placement(placement: Any) -> str:
    if placement == "replicate":
        return "Replicate()"
    kind, detail = placement
    if kind == "norm":
        return f"torch.distributed.tensor._ops._math_ops._NormPartial(norm_type=float({detail!r}))"
    return f"Shard({int(detail)})" if kind == "shard" else f"Partial({detail!r})"
