"""Puts the ranks' shards of a DTensor call together, into the call that the user wrote.

Shards are copied into place. A partial tensor stays a list of summands, which the call's graph
reduces. Of replicas, the arguments' must be equal; if the results' are not, each is judged.
"""

from __future__ import annotations

import itertools
import json
from typing import Any

import torch

from .. import calls
from ..calls.values import from_blob, to_blob
from .graphs import Graph

Share = tuple[dict[str, Any], dict[str, calls.Blob]]
_OWN = ("tensor", "places", "stride")  # What a reference may say differently on each rank.


def join_shards(shares: list[Share]) -> tuple[calls.Call, calls.Writer]:
    """Takes the shares in the order of the mesh. Raises ValueError if they are not one call's."""
    call = shares[0][0]["of"]
    if any(_outline(record["of"]) != _outline(call) for record, _ in shares[1:]):
        raise ValueError("its ranks gave it different arguments")
    graph = Graph()
    tensors: dict[str, _Tensor] = {}
    for each in zip(*(calls.references(record["of"]) for record, _ in shares)):
        if each[0]["tensor"] not in tensors:
            tensors[each[0]["tensor"]] = _Tensor(each, shares)

    def argument(reference: dict[str, Any]) -> Any:
        tensor = tensors[reference["tensor"]]
        if len(tensor.replicas) > 1:
            raise ValueError("the replicas of one of its arguments differ")
        return tensor.build(graph, tensor.replicas[0])

    def placed(reference: dict[str, Any]) -> Any:
        """For a reproducer."""
        summands = [graph.stored(blob) for blob in tensors[reference["tensor"]].replicas[0]]
        return {"summands": summands, "placements": reference["placements"]}

    head = {key: call[key] for key in ("op", "types", "source", "step", "cut") if key in call}
    head["dtensor"] = {"mesh": shares[0][0]["mesh"]}
    head["dtensor"].update({key: _replace(call[key], placed, "") for key in ("args", "kwargs")})
    inner = {
        "op": call["op"],
        **{key: _replace(call[key], argument, "") for key in ("args", "kwargs")},
    }
    if not graph.calls and all(len(t.replicas) == 1 and not t.reduction for t in tensors.values()):
        outputs = {key: _replace(call[key], argument, "") for key in ("result", "after")}
        return {**head, **inner, **outputs}, graph.writer

    values: dict[str, Any] = {}

    def output(reference: dict[str, Any]) -> Any:
        tensor = tensors[reference["tensor"]]
        if reference["tensor"] not in values:
            values[reference["tensor"]] = want = graph.value(reference["shape"], tensor.dtype)
            for number, replica in enumerate(tensor.replicas):
                name = reference["path"] + (f", replica {number}" if number else "")
                graph.claims.append(
                    {"name": name, "got": tensor.build(graph, replica), "want": want}
                )
        return values[reference["tensor"]]

    inner["after"] = {name: _replace(value, output, name) for name, value in call["after"].items()}
    inner["result"] = _replace(call["result"], output, "result")
    graph.calls.append({**inner, "source": call["source"]})
    return graph.call(head), graph.writer


class _Tensor:
    """`replicas` holds those that differ, each as a list of whole summands."""

    def __init__(self, references: tuple[dict[str, Any], ...], shares: list[Share]) -> None:
        self._first = first = references[0]
        kinds = [p if isinstance(p, str) else p[0] for p in first["placements"]]
        reductions = {
            p[1] for p, kind in zip(first["placements"], kinds) if kind in ("partial", "norm")
        }
        if len(reductions) > 1:
            raise ValueError("one of its tensors is partial in two ways")
        self.reduction = next(iter(reductions), "")
        self.dtype = shares[0][1][first["tensor"]].dtype
        groups: dict[Any, dict[Any, list[Any]]] = {}
        for reference, (record, blobs) in zip(references, shares):
            replica = tuple(n for n, kind in zip(record["at"], kinds) if kind == "replicate")
            summand = tuple(
                n for n, kind in zip(record["at"], kinds) if kind in ("partial", "norm")
            )
            shard = (blobs[reference["tensor"]], reference["places"])
            groups.setdefault(replica, {}).setdefault(summand, []).append(shard)
        self.replicas: list[list[calls.Blob]] = []
        for group in groups.values():
            summands = [_assemble(tuple(first["shape"]), shards) for shards in group.values()]
            if summands not in self.replicas:
                self.replicas.append(summands)

    def build(self, graph: Graph, summands: list[calls.Blob]) -> dict[str, Any]:
        built = graph.reduce(summands, self.reduction)
        kept = ("stride", "device") if "tensor" in built else ()
        return {**built, **{key: self._first[key] for key in kept}}


def _assemble(shape: tuple[int, ...], shards: list[tuple[calls.Blob, Any]]) -> calls.Blob:
    shards = [shard for shard in shards if len(shard[0].data)] or shards[:1]
    dtype = shards[0][0].dtype
    if all(blob.shape[1:] == shape[1:] and len(at[0][0]) == 1 for blob, at in shards if at):
        return calls.Blob(dtype, shape, b"".join(blob.data for blob, _ in shards))  # Whole rows.
    width = from_blob(shards[0][0]).element_size()
    whole = torch.zeros((*shape, width), dtype=torch.uint8)
    for blob, at in shards:
        index = [
            torch.tensor([s + i for s, i in itertools.product(starts, range(run))])
            for starts, run in at
        ]
        values = from_blob(calls.Blob("U8", (*blob.shape, width), blob.data))
        whole[torch.meshgrid(*index, indexing="ij")] = values
    return calls.Blob(dtype, shape, to_blob(whole).data)


def _replace(value: Any, function: Any, path: str) -> Any:
    if isinstance(value, list):
        return [_replace(item, function, f"{path}[{i}]") for i, item in enumerate(value)]
    if isinstance(value, dict) and isinstance(value.get("tensor"), str):
        return function({**value, "path": path})
    if isinstance(value, dict):
        return {name: _replace(item, function, name) for name, item in value.items()}
    return value


def _outline(call: calls.Call) -> str:
    def shared(reference: dict[str, Any]) -> Any:
        return {key: value for key, value in reference.items() if key not in _OWN}

    return json.dumps(
        [_replace(call[key], shared, "") for key in ("args", "kwargs", "result", "after")]
    )
