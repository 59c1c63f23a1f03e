"""Gives a call that spans ranks the same name on each of them, without any communication.

The name is the job's, the kind of call, and how many of that kind came before. A job is known by
its store's address. One command may run several jobs at one address, so each rank also claims a
file in the folder, and the k-th claims of all ranks belong together. If ranks disagree on a name,
their shares are never joined and the call is unknown.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import weakref
from typing import Any, NamedTuple

import torch

from ..recorder import Recorder
from ..sampling import SIGNATURES_KEPT, shared_limit


class Turn(NamedTuple):
    name: str
    count: int  # type: ignore[assignment]
    limit: int  # 0 if the call is not sampled.


def _digest(value: Any) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=12).hexdigest()


class Job:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._world: Any = lambda: None
        self._name = ""
        self._counts: dict[Any, int] = {}

    def turn(self, kind: tuple[Any, ...], witness: Any = None) -> Turn:
        """Counts a call. `witness` is anything more that all its ranks must agree on."""
        world = torch.distributed.group.WORLD
        if world is not None and self._world() is not world:
            self._world, self._name, self._counts = weakref.ref(world), self._claim(world), {}
        if kind not in self._counts and len(self._counts) >= SIGNATURES_KEPT:
            kind = kind[:2]  # Its group and op, so that memory stays bounded.
        count = self._counts[kind] = self._counts.get(kind, 0) + 1
        limit = shared_limit(count, self._recorder.steps.count)
        return Turn(_digest((self._name, kind, count, witness)) if limit else "", count, limit)

    def _claim(self, world: Any) -> str:
        store = torch.distributed.distributed_c10d._get_default_store()
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        address = getattr(store, "port", None) or getattr(store, "path", None)
        name = _digest((address, world.size(), os.environ.get("TORCHELASTIC_RESTART_COUNT")))
        claims = self._recorder.folder / "jobs"
        claims.mkdir(exist_ok=True)
        for number in itertools.count():
            try:
                (claims / f"{name}.{number}.{world.rank()}").touch(exist_ok=False)
            except FileExistsError:
                continue
            break
        return f"{name}.{number}"
