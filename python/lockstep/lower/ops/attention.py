"""Fused attention, on every backend.

Scores and their softmax are in f32. The weights and their gradients may be rounded to the inputs'
type, because they are operands of the next product. A row whose keys are all masked by -inf gives
zeros.

The backward op is the derivative of the forward. It finds the weights from the scores again, since
the saved log-sum-exp can have lost the sum to rounding. Where the saved one differs by more than
that, as when each rank holds only some of the keys, the weights are scaled to agree with it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..arrays import (
    INF,
    cast,
    coordinates,
    exp,
    iota,
    log,
    magnitude,
    slabs,
    where,
    wide,
    widen,
)
from ..rules import FLOATS, Call, Partly
from ..values import Maybe, Unknown, Value, exact, rounded
from .activations import peak

LONG = 128


class Attention(NamedTuple):
    """q, k and v are [batch, heads, length, size]; k and v may have fewer heads."""

    call: Call
    q: Value
    k: Value
    v: Value
    dtype: str
    bias: Maybe
    visible: Maybe
    scale: float | None
    dropout: float

    @property
    def factor(self) -> float:
        return 1 / math.sqrt(self.q.shape[-1]) if self.scale is None else self.scale

    def per_head(self, x: Value) -> Value:
        heads, own = self.q.shape[1], x.shape[1]
        return x if own == heads else slabs(x, 1, iota(heads) // (heads // own))

    def per_group(self, g: Value, like: Value) -> Value:
        return g.reshape(*like.shape[:2], -1, *like.shape[2:]).sum(2)

    def operand(self, x: Value) -> Value:
        return wide(rounded(x, FLOATS[self.dtype]))

    def softmax(self) -> tuple[Value, Value, Value, Value]:
        """The weights before they are divided, their sum, the log-sum-exp, and which rows see."""
        if self.dropout:
            raise Unknown("it does not return its dropout mask")
        # Over many keys or queries, the worst of all the weights' roundings would say nothing.
        self.call.is_chain = max(self.q.shape[2], self.k.shape[2]) > LONG
        own = "f64" if self.dtype == "float64" else "f32"
        scores = self.q @ self.per_head(self.k).T
        # The scale may be split between q and k, or joined with log2(e).
        scores = widen(scores, magnitude(scores, 3)) * self.factor
        if self.bias is not None:
            scores = cast(exact("add", scores, self.bias), own)
        if self.visible is not None:
            scores = where(self.visible, scores, -INF)
        largest, sees = peak(scores, -1), scores.reduce("amax", -1, True).ne(-INF)
        weights = exp(scores - largest)
        # The CPU's vector exp promises 20 units in f32's last place, or for 16 bits one in f16's.
        weights = widen(weights, magnitude(weights, 2**14 if "16" in self.dtype else 40))
        total = where(sees, weights.sum(-1, True), 1)
        return (
            wide(weights),
            wide(total),
            wide(cast(exact("add", log(total), largest), own)),
            sees,
        )

    def forward(self) -> tuple[Value, Partly]:
        weights, total, log_sum, sees = self.softmax()
        y = rounded(self.operand(weights) @ self.per_head(self.v) / total)
        return y, Partly(wide(rounded(log_sum)).select(-1, 0), sees.select(-1, 0))

    def backward(self, g: Value, y: Value, saved: Value) -> list[Value]:
        weights, total, log_sum, sees = self.softmax()
        saved = saved.reshape(*log_sum.shape[:2], -1, 1).narrow(2, 0, log_sum.shape[2])
        p = wide(where(sees, weights / total * exp(log_sum - saved), 0))
        # The derivative has y as it was before it was stored.
        y = widen(y, magnitude(y), FLOATS[self.dtype], wide=True)
        ds = wide(self.operand(p) * (g @ self.per_head(self.v).T - (g * y).sum(-1, True)))
        scaled = self.operand(ds * self.factor)
        return [
            scaled @ self.per_head(self.k),
            self.per_group(scaled.T @ self.q, self.k),
            self.per_group(self.operand(p).T @ g, self.v),
            ds,
        ]


def band(q: Value, k: Value, from_end: bool, left: int | None, right: int | None) -> Maybe:
    """Each query sees keys from `left` before its own to `right` after. None is no limit."""
    row, column = coordinates((q.shape[2], k.shape[2]))
    return within(column - row - (k.shape[2] - q.shape[2]) * from_end, left, right)


def within(ahead: Value, left: int | None, right: int | None) -> Maybe:
    before, after = (INF if n is None or n < 0 else n for n in (left, right))
    return None if before == after == INF else (ahead >= -before) & (ahead <= after)


def plain(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    bias: Maybe,
    dropout: float,
    causal: bool,
    scale: float | None,
    from_end: bool = False,
) -> Attention:
    visible = band(q, k, from_end, None, 0) if causal else None
    if bias is not None and bias.dtype == "bool":
        bias = where(bias, 0.0, -INF)
    return Attention(call, q, k, v, q.dtype, bias, visible, scale, dropout)
