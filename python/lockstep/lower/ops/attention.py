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
from typing import Any, NamedTuple

from ..arrays import (
    INF,
    cast,
    coordinates,
    exp,
    iota,
    log,
    magnitude,
    pad,
    slabs,
    take,
    where,
    wide,
    widen,
)
from ..rules import FLOATS, Call, Partly, rule
from ..values import Maybe, Unknown, Value, exact, rounded
from .activations import peak


class Attention(NamedTuple):
    """q, k and v are [batch, heads, length, size]; k and v may have fewer heads."""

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
    left, right = (INF if n is None or n < 0 else n for n in (left, right))  # type: ignore[assignment]
    return None if left == right == INF else (ahead >= -left) & (ahead <= right)  # type: ignore[operator]


def plain(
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
    return Attention(q, k, v, q.dtype, bias, visible, scale, dropout)


def with_log_sum(call: Call, attention: Attention) -> tuple[Value, Partly | None]:
    """The log-sum-exp may be absent, or be padded to a whole block of rows."""
    y, (log_sum, sees) = attention.forward()
    if len(call.results) < 2 or call.results[1].size < log_sum.size:
        return y, None
    extra = (call.results[1].size - log_sum.size) // max(math.prod(log_sum.shape[:2]), 1)
    return y, Partly(pad(log_sum, 2, 0, extra), pad(sees.expand(*log_sum.shape), 2, 0, extra))


@rule("_scaled_dot_product_flash_attention_for_cpu")
def cpu_flash(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    attn_mask: Maybe = None,
    scale: float | None = None,
) -> Any:
    return with_log_sum(call, plain(q, k, v, attn_mask, dropout, causal, scale))


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def cpu_flash_backward(
    g: Value,
    q: Value,
    k: Value,
    v: Value,
    y: Value,
    saved: Value,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Maybe = None,
    scale: float | None = None,
) -> list[Value]:
    return plain(q, k, v, attn_mask, dropout, causal, scale).backward(g, y, saved)[:3]


@rule("_scaled_dot_product_flash_attention.default")
def flash(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    dropout: float = 0.0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    return with_log_sum(call, plain(q, k, v, None, dropout, causal, scale, from_end=True))


@rule("_scaled_dot_product_flash_attention_backward")
def flash_backward(
    g: Value,
    q: Value,
    k: Value,
    v: Value,
    y: Value,
    saved: Value,
    *rest: Any,
    scale: float | None = None,
) -> list[Value]:
    return plain(q, k, v, None, rest[4], rest[5], scale, from_end=True).backward(g, y, saved)[:3]


@rule("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def efficient(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    bias: Maybe,
    log_sum: bool,
    dropout: float = 0.0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    results = with_log_sum(call, plain(q, k, v, bias, dropout, causal, scale))
    return results if log_sum else results[:1]


@rule("_scaled_dot_product_efficient_attention_backward")
def efficient_backward(
    g: Value,
    q: Value,
    k: Value,
    v: Value,
    bias: Maybe,
    y: Value,
    saved: Value,
    seed: Any,
    offset: Any,
    dropout: float,
    wanted: list[bool],
    causal: bool = False,
    *,
    scale: float | None = None,
) -> list[Maybe]:
    found = plain(q, k, v, bias, dropout, causal, scale).backward(g, y, saved)
    return [*found[:3], found[3].sum_to(bias.shape) if bias is not None and wanted[3] else None]


@rule("_scaled_dot_product_cudnn_attention_backward")
def cudnn_backward(
    g: Value,
    q: Value,
    k: Value,
    v: Value,
    y: Value,
    saved: Value,
    *rest: Any,
    scale: float | None = None,
) -> list[Value]:
    return plain(q, k, v, rest[2], rest[7], rest[8], scale).backward(g, y, saved)[:3]


def heads_first(x: Value) -> Value:
    return (x.unsqueeze(0) if x.rank == 3 else x).move(2, 1)


def packed(
    q: Value,
    k: Value,
    v: Value,
    starts: tuple[Maybe, Maybe],
    dropout: float,
    causal: bool,
    options: dict[str, Any],
) -> Attention:
    """FlashAttention's own layout: [batch, length, heads, size], or sequences laid end to end."""
    if any(options.get(name) is not None for name in ("seqused_k", "alibi_slopes", "block_table")):
        raise Unknown("its cache and its slopes have no stated meaning")
    left, right = (
        options.get("window_size_left"),
        0 if causal else options.get("window_size_right"),
    )
    dtype, (q, k, v) = q.dtype, (heads_first(x) for x in (q, k, v))
    if starts[0] is None or starts[1] is None:
        visible = band(q, k, True, left, right)
    else:
        row, column = iota(q.shape[2]).unsqueeze(-1), iota(k.shape[2]).unsqueeze(-1)
        asker, owner = ((row >= starts[0]).sum(-1, True), (column >= starts[1]).sum(-1, True))
        ahead = (column - take(starts[1], owner)).T - (row - take(starts[0], asker))
        near = within(ahead, left, right)
        visible = asker.eq(owner.T) if near is None else asker.eq(owner.T) & near
    return Attention(q, k, v, dtype, None, visible, options.get("scale"), dropout)


@rule("_flash_attention_forward.default")
def packed_flash(call: Call, q: Value, k: Value, v: Value, *rest: Any, **options: Any) -> Any:
    y, log_sum = packed(q, k, v, rest[:2], rest[4], rest[5], options).forward()  # type: ignore[arg-type]
    return y.move(1, 2), log_sum


@rule("_flash_attention_backward")
def packed_flash_backward(
    g: Value, q: Value, k: Value, v: Value, y: Value, saved: Value, *rest: Any, **options: Any
) -> list[Value]:
    attention = packed(q, k, v, rest[:2], rest[4], rest[5], options)  # type: ignore[arg-type]
    return [x.move(1, 2) for x in attention.backward(heads_first(g), heads_first(y), saved)[:3]]


def memory_efficient(
    tensors: list[Value],
    bias: Maybe,
    starts: Maybe,
    dropout: float,
    mask: int,
    options: dict[str, Any],
) -> Attention:
    """`mask` is 0 for none, 1 for causal from the first query, and 2 for causal from the last."""
    if starts is not None or options.get("seqlen_k") is not None or options.get("window_size"):
        raise Unknown("its packed sequences and its window have no stated meaning")
    q, k, v = (heads_first(x) for x in tensors)
    attention = plain(q, k, v, bias, dropout, mask > 0, options.get("scale"), mask == 2)
    return attention._replace(dtype=tensors[0].dtype)


@rule("_efficient_attention_forward")
def memory_efficient_forward(call: Call, *args: Any, **options: Any) -> Any:
    attention = memory_efficient(list(args[:3]), args[3], args[4], args[8], args[9], options)
    y, log_sum = with_log_sum(call, attention)
    return y.move(1, 2), log_sum


@rule("_efficient_attention_backward")
def memory_efficient_backward(g: Value, *args: Any, **options: Any) -> list[Maybe]:
    attention = memory_efficient(list(args[:3]), args[3], args[5], args[10], args[13], options)
    found = attention.backward(heads_first(g), heads_first(args[4]), args[9])
    return [
        *(x.move(1, 2) for x in found[:3]),
        found[3].sum_to(args[3].shape) if args[14] else None,
    ]
