"""Which calls are recorded, and how much of each.

A signature is an op with its arguments' types, shapes and strides. Its first call is always
recorded. So is every later call, while an allowance lasts; after that the gaps between a
signature's samples grow with the root of its count, up to a limit, so sampling never stops. Each
call may take a fixed share of a pool of work, and is cut to fit: a small script is judged whole,
and a large one soon comes down to a few rows a call. No clock is read, so a run samples alike each
time.

Work is counted in elements, with eight multiply-adds as one.
"""

from __future__ import annotations

import math
import random
from collections.abc import Hashable
from typing import Any

ALLOWANCE = 12_000  # In calls; a large one counts once more for each CALL_WORK of its work.
CALL_WORK = 1 << 14
POOL = 1 << 24
REFILL = 16  # Work that each call seen adds to the pool.
LEAST_FIRST, LEAST_LATER = 1 << 14, 1 << 10
# A call that takes more work than this, and more than this share of the allowance, is sampled.
HEAVY, LARGEST_SHARE = 1 << 20, 1 / 32
MOST = 1 << 26
WIDEST_GAP = 256
SIGNATURES_KEPT = 1 << 15
SHARED_STEPS, SHARED_CALLS = 10, 2048


class Signature:
    """`count` calls have been seen, and the one numbered `due` is the next to record."""

    __slots__ = ("case", "complex", "count", "cut", "due", "recorded", "sampled", "types", "walked")

    def __init__(self) -> None:
        self.count = self.due = self.sampled = self.recorded = 0
        self.case: int | None = None
        self.types, self.complex = "", False
        self.cut: Any = None
        self.walked: dict[Hashable, int] = {}


class Sampler:
    def __init__(self) -> None:
        self.random = random.Random(0)
        self.recent: dict[Hashable, Signature] = {}
        self._older: dict[Hashable, Signature] = {}
        self._allowance: float = ALLOWANCE
        self._pool = POOL

    def find(self, key: Hashable) -> Signature:
        """Signatures that have not been met for long are forgotten, and would be new again."""
        signature = self.recent.get(key)
        if signature is None:
            if len(self.recent) >= SIGNATURES_KEPT:
                self._older, self.recent = self.recent, {}
            signature = self.recent[key] = self._older.pop(key, Signature())
        return signature

    def fork(self) -> None:
        """A new process has a journal of its own, in which no case has a place yet."""
        for signature in (*self.recent.values(), *self._older.values()):
            signature.case = None

    def limit(self, first: bool) -> int:
        """The work that a call may take: a power of four, so that few shapes come of cutting."""
        share = max(self._pool // 16, LEAST_FIRST) if first else max(self._pool // 256, LEAST_LATER)
        return 1 << ((share.bit_length() - 1) & ~1)

    def charge(self, signature: Signature, work: int, thorough: bool = False) -> None:
        """Notes that the signature's latest call was recorded, and settles which is next.

        After a `thorough` call, the next may take much less work.
        """
        since = signature.count - signature.sampled
        self._pool = min(POOL, max(0, self._pool - work) + REFILL * since)
        cost = 1 + work / CALL_WORK
        costly = work > HEAVY and cost > self._allowance * LARGEST_SHARE
        self._allowance -= 1 + HEAVY / CALL_WORK if costly else cost
        signature.recorded += 1
        signature.sampled = signature.count
        signature.due = signature.count + 1
        if self._allowance <= 0 or (costly and not thorough):
            signature.cut = None  # Its next sample is far off, and should fall elsewhere.
            gap = _gap(signature.count) * (1 + work / HEAVY)
            signature.due += int(gap * (0.5 + self.random.random()))


def _gap(count: int) -> float:
    return min(4 * math.sqrt(count), WIDEST_GAP)


def shared_limit(count: int, step: int) -> int:
    """The work for a call that several ranks must all record, or 0 if none of them does.

    They cannot agree on an allowance, so this depends only on what they all know.
    """
    if count == 1:
        return LEAST_FIRST
    early = step < SHARED_STEPS and count <= SHARED_CALLS
    scattered = (count * 0x9E3779B1 & 0xFFFFFFFF) * _gap(count) < 1 << 32
    return LEAST_LATER if early or scattered else 0
