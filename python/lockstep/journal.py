"""What a watched process leaves in FOLDER/journal, and how the collector reads it.

A process only appends, and buffers nothing, so one that is killed loses nothing. NAME.0, NAME.1,
... hold records: two lengths, a JSON object, and the bytes of the blobs that it lists. NAME.counts
is an array of counters that the process keeps mapped: the number of steps, then `seen` and
`unknown` for each case. The mapping holds a lock on that file, which tells the reader that the
process is alive. The reader deletes what it has read, and the writer waits while the folder is
full.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import mmap
import os
import struct
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .calls import Blob

CASES = 1 << 13
SEGMENT_BYTES = 2 << 20
FOLDER_BYTES = 256 << 20
PATIENCE_SECONDS = 120  # For a full folder in which nothing changes: lockstep may be gone.
_LENGTHS = struct.Struct("<QQ")
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

Record = tuple[dict[str, Any], dict[str, Blob]]


class Full(Exception):
    """The judge has stopped taking calls from the folder."""


class Journal:
    """The writing end. `counts[0]` is the number of steps."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / "journal").mkdir(exist_ok=True)
        self._stem = f"{folder}/journal/{os.getpid()}-{os.urandom(4).hex()}"
        with open(self._stem + ".new", "w+b") as file:
            file.write(bytes(8 * (1 + 2 * CASES)))
            file.flush()
            fcntl.flock(file, fcntl.LOCK_SH)
            self.counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        os.rename(self._stem + ".new", self._stem + ".counts")
        self._segment = self._bytes = 0
        self._stalled = self._has_room = False
        self._lock = threading.RLock()

    def append(self, record: dict[str, Any], blobs: Mapping[str, Blob] | None = None) -> None:
        data = []
        if blobs:
            record["blobs"] = [
                (k, blob.dtype, blob.shape, len(blob.data)) for k, blob in blobs.items()
            ]
            data = [blob.data for blob in blobs.values()]
        text = _encode(record).encode()
        size = sum(map(len, data))
        with self._lock:
            if blobs and not self._has_room:
                self._await_room()
            try:
                _append(
                    f"{self._stem}.{self._segment}", [_LENGTHS.pack(len(text), size), text, *data]
                )
            except BaseException:
                # A torn record must be its segment's last.
                self._next_segment()
                raise
            self._bytes += len(text) + size
            if self._bytes >= SEGMENT_BYTES:
                self._next_segment()

    def _next_segment(self) -> None:
        """Makes the next segment at once, so that the reader may delete this one."""
        self._segment, self._bytes, self._has_room = self._segment + 1, 0, False
        _append(f"{self._stem}.{self._segment}", [])

    def _await_room(self) -> None:
        last, since = 0, time.monotonic()
        while (size := _size(self._folder) + _size(self._folder / "journal")) > FOLDER_BYTES:
            if size != last:
                last, since = size, time.monotonic()
            if self._stalled or time.monotonic() - since > PATIENCE_SECONDS:
                self._stalled = True
                raise Full("the judge fell too far behind")
            time.sleep(0.02)
        self._stalled, self._has_room = False, True


def _append(path: str, parts: list[bytes | memoryview]) -> None:
    """No descriptor stays open, since a script may close and reuse them all."""
    left = memoryview(b"".join(parts))
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        while left:
            left = left[os.write(descriptor, left) :]
    finally:
        os.close(descriptor)


def _size(folder: Path) -> int:
    total = 0
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                total += entry.stat().st_size if entry.is_file() else 0
    return total


class Reader:
    """The reading end of the journal whose counters are in `counts_path`."""

    def __init__(self, counts_path: Path) -> None:
        self._counts_path = counts_path
        self._segment = self._offset = 0

    def alive(self) -> bool:
        with open(self._counts_path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def counts(self) -> memoryview:
        return memoryview(self._counts_path.read_bytes()).cast("q")

    def read(self, most_records: int, most_bytes: int) -> list[Record]:
        """The next whole records, if there are any."""
        records: list[Record] = []
        while True:
            path = self._path(self._segment)
            ended = self._path(self._segment + 1).exists()  # Asked first: `path` may still grow.
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                file.seek(self._offset)
                while record := _read_record(file):
                    records.append(record)
                    most_bytes -= file.tell() - self._offset
                    self._offset = file.tell()
                    if len(records) >= most_records or most_bytes <= 0:
                        return records
            if not ended:
                return records
            path.unlink(missing_ok=True)
            self._segment, self._offset = self._segment + 1, 0

    def remove(self) -> None:
        self._path(self._segment).unlink(missing_ok=True)
        self._counts_path.unlink()

    def _path(self, segment: int) -> Path:
        return self._counts_path.with_suffix(f".{segment}")


def _read_record(file: Any) -> Record | None:
    lengths = file.read(_LENGTHS.size)
    if len(lengths) < _LENGTHS.size:
        return None
    text_size, data_size = _LENGTHS.unpack(lengths)
    if os.fstat(file.fileno()).st_size - file.tell() < text_size + data_size:
        return None
    record, data = json.loads(file.read(text_size)), memoryview(file.read(data_size))
    blobs, start = {}, 0
    for key, dtype, shape, size in record.pop("blobs", ()):
        blobs[key] = Blob(dtype, tuple(shape), data[start : start + size])
        start += size
    return record, blobs
