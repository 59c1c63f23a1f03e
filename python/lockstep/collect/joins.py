"""Holds ranks' shares of a call until they can be joined, and gives up on the oldest when full."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional

from .. import calls
from .graphs import Graph

MOST_WAITING, MOST_BYTES = 50_000, 1 << 30
UNJOINED = "not all of its ranks recorded it; those on other hosts cannot"

Add = Callable[[calls.Call, Optional[calls.Writer], dict[str, Any]], None]


class Share(NamedTuple):
    record: dict[str, Any]
    blobs: dict[str, calls.Blob]
    origin: dict[str, Any]


@dataclass
class _Waiting:
    gives: dict[int, dict[str, calls.Blob]] = field(default_factory=dict)
    shares: list[Share] = field(default_factory=list)  # Those that are not yet part of a call.
    served: int = 0
    size: int = 0


class Joins:
    def __init__(self, add: Add, give_up: Callable[[calls.Call, str], None]) -> None:
        self._add, self._give_up = add, give_up
        self._waiting: dict[str, _Waiting] = {}
        self._size = 0

    def take(
        self, record: dict[str, Any], blobs: dict[str, calls.Blob], origin: dict[str, Any]
    ) -> None:
        name = record.get("gives") or record.get("gets") or record["shards"]
        waiting = self._waiting.setdefault(name, _Waiting())
        size = sum(len(blob.data) for blob in blobs.values())
        waiting.size += size
        self._size += size
        if "gives" in record:
            waiting.gives[record["member"]] = blobs
        else:
            waiting.shares.append(Share(record, blobs, origin))
        if "shards" in record:
            self._join_shards(name, waiting, math.prod(record["mesh"]))
        else:
            self._join_collective(name, waiting, record["members"])
        while len(self._waiting) > MOST_WAITING or self._size > MOST_BYTES:
            self._drop(next(iter(self._waiting)), UNJOINED)

    def end(self) -> None:
        for name in list(self._waiting):
            self._drop(name, UNJOINED)

    def _drop(self, name: str, why: str) -> None:
        """A DTensor call was counted by its mesh's first rank, and a collective by each."""
        waiting = self._waiting.pop(name)
        self._size -= waiting.size
        for record, _, _ in waiting.shares:
            if record.get("claims") or not any(record.get("at", [1])):
                self._give_up(record.get("of", record), why)

    def _join_shards(self, name: str, waiting: _Waiting, ranks: int) -> None:
        from .shards import join_shards

        if len(waiting.shares) < ranks:
            return
        waiting.shares.sort(key=lambda share: share.record["at"])
        why = ""
        try:
            call, writer = join_shards([(share.record, share.blobs) for share in waiting.shares])
            self._add(call, writer, waiting.shares[0].origin)
            waiting.shares = []
        except ValueError as error:
            why = str(error)
        self._drop(name, why)

    def _join_collective(self, name: str, waiting: _Waiting, members: int) -> None:
        for share in list(waiting.shares):
            claims = share.record["claims"]
            if all(rank in waiting.gives for _, _, ranks in claims for rank in ranks):
                waiting.shares = [other for other in waiting.shares if other is not share]
                waiting.served += 1
                if claims:
                    self._add_collective(share, waiting.gives)
        if waiting.served >= members:
            self._drop(name, "")

    def _add_collective(self, share: Share, gives: dict[int, dict[str, calls.Blob]]) -> None:
        record, graph = share.record, Graph()
        for number, (name, given, ranks) in enumerate(record["claims"]):
            got = share.blobs[str(number)]
            pieces = [gives[rank][given] for rank in ranks if given in gives[rank]]
            if [piece[:2] for piece in pieces] != [got[:2]] * len(ranks):
                self._give_up(record, "its ranks disagree on its sizes or types")
                return
            want = graph.reduce(pieces, record["reduction"])
            graph.claims.append({"name": name, "got": graph.stored(got), "want": want})
        head: calls.Call = {
            key: record[key] for key in ("op", "types", "source", "step", "cut") if key in record
        }
        self._add(graph.call(head), graph.writer, share.origin)
