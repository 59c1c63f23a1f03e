"""Turns the journals of a watched command's processes into batches of calls, and counts.

It runs outside those processes, so it finds all that a killed one recorded. The shares of calls
that span ranks wait here until the last of them has come.
"""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import calls
from ..journal import Reader, Record
from .joins import Joins

MOST_RECORDS, MOST_BYTES = 2000, 16 << 20


@dataclass
class _Process:
    reader: Reader
    about: dict[str, Any] = field(default_factory=dict)
    rank: int | None = None
    cases: dict[int, dict[str, Any]] = field(default_factory=dict)  # By their place in the counts.


class Collector:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder)
        self._processes: dict[Path, _Process] = {}
        self._joins = Joins(self._add, self._give_up)
        self._batch = calls.Writer()
        self._batches = 0
        self._about: dict[str, Any] = {}
        self._steps = self._cut = 0
        self._caveats: dict[str, None] = {}
        self._ended: dict[tuple[str, str], dict[str, Any]] = {}  # Counts that will not change.

    def collect(self, final: bool = False) -> int:
        """Writes the next batch, if there are calls for one, and the counts; returns 1 or 0."""
        for path in sorted(self._folder.glob("journal/*.counts")):
            self._processes.setdefault(path, _Process(Reader(path)))
        while self._read_each() and not self._batch.calls:
            continue
        written = bool(self._batch.calls)
        if written:
            self._batch.save(self._folder / f"{self._batches}.safetensors")
            self._batch, self._batches = calls.Writer(), self._batches + 1
        elif final:
            self._joins.end()
        self._write_counts()
        return int(written)

    def _read_each(self) -> bool:
        """Reads a little of each journal, so that the ranks' shares come close together."""
        found, count = False, len(self._processes)
        for path, process in list(self._processes.items()):
            alive = process.reader.alive()
            records = process.reader.read(-(-MOST_RECORDS // count), MOST_BYTES // count)
            for record in records:
                self._take(process, record)
            found = found or bool(records)
            if not alive and not records:
                self._count(process, self._ended)
                self._processes.pop(path).reader.remove()
        return found

    def _take(self, process: _Process, entry: Record) -> None:
        record, blobs = entry
        origin = {"about": process.about, "rank": process.rank}
        if "call" in record:
            self._batch.blobs.update(blobs)  # No two processes' keys clash.
            self._add(record["call"], None, origin)
        elif "about" in record:
            process.about, process.rank = record["about"], record["rank"]
            if self._about.get("device", "cpu") == "cpu":
                self._about = process.about
        elif "case" in record:
            process.cases[record.pop("case")] = record
        elif "unknown" in record:
            process.cases.get(record.pop("unknown"), {}).update(record)
        elif "caveat" in record:
            self._caveats[record["caveat"]] = None
        else:
            self._joins.take(record, blobs, origin)

    def _add(self, call: calls.Call, writer: calls.Writer | None, origin: dict[str, Any]) -> None:
        batch = self._batch
        batch.about = batch.about or self._about
        about = {k: v for k, v in origin["about"].items() if batch.about.get(k) != v}
        if about or "about" in call:
            call["about"] = {**about, **call.get("about", {})}
        if origin["rank"] is not None:
            call["rank"] = origin["rank"]
        batch.blobs.update(writer.blobs if writer else {})
        batch.add(call)
        self._cut += "cut" in call

    def _give_up(self, call: calls.Call, why: str) -> None:
        _sum(
            self._ended, {key: call[key] for key in ("op", "types", "source")} | {"why": why}, 0, 1
        )

    def _count(self, process: _Process, totals: dict[tuple[str, str], dict[str, Any]]) -> None:
        counts = process.reader.counts()
        self._steps = max(self._steps, counts[0])
        for place, case in process.cases.items():
            _sum(totals, case, counts[place], counts[place + 1])

    def _write_counts(self) -> None:
        totals = {key: dict(case) for key, case in self._ended.items()}
        for process in self._processes.values():
            self._count(process, totals)
        about = {key: value for key, value in self._about.items() if key != "python"}
        counts = {"about": about, "steps": self._steps, "cases": list(totals.values())}
        part = (
            f"Large calls were judged only in part, by some rows or columns: {self._cut} of them."
        )
        caveats = [part] * bool(self._cut) + list(self._caveats)
        text = json.dumps({**counts, "caveats": caveats}, ensure_ascii=False)
        partial = self._folder / "counts.partial"
        partial.write_text(text, encoding="utf-8", errors="replace")
        partial.replace(self._folder / "all.counts.json")


def _sum(
    totals: dict[tuple[str, str], dict[str, Any]], case: dict[str, Any], seen: int, unknown: int
) -> None:
    total = totals.setdefault((case["op"], case["types"]), {**case, "seen": 0, "unknown": 0})
    if "why" in case and "why" not in total:
        total.update(case)
    total["seen"] += seen
    total["unknown"] += unknown
