"""The argument lists of the fused attention ops, and the layouts of what they return."""

from __future__ import annotations

import math
from typing import Any

from ..arrays import iota, pad, take
from ..rules import Call, Partly, rule
from ..values import Maybe, Unknown, Value
from .attention import Attention, band, plain, within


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
    return with_log_sum(call, plain(call, q, k, v, attn_mask, dropout, causal, scale))


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def cpu_flash_backward(
    call: Call,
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
    return plain(call, q, k, v, attn_mask, dropout, causal, scale).backward(g, y, saved)[:3]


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
    return with_log_sum(call, plain(call, q, k, v, None, dropout, causal, scale, from_end=True))


@rule("_scaled_dot_product_flash_attention_backward")
def flash_backward(
    call: Call,
    g: Value,
    q: Value,
    k: Value,
    v: Value,
    y: Value,
    saved: Value,
    *rest: Any,
    scale: float | None = None,
) -> list[Value]:
    return plain(call, q, k, v, None, rest[4], rest[5], scale, from_end=True).backward(g, y, saved)[
        :3
    ]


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
    results = with_log_sum(call, plain(call, q, k, v, bias, dropout, causal, scale))
    return results if log_sum else results[:1]


@rule("_scaled_dot_product_efficient_attention_backward")
def efficient_backward(
    call: Call,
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
    found = plain(call, q, k, v, bias, dropout, causal, scale).backward(g, y, saved)
    return [*found[:3], found[3].sum_to(bias.shape) if bias is not None and wanted[3] else None]


@rule("_scaled_dot_product_cudnn_attention_backward")
def cudnn_backward(
    call: Call,
    g: Value,
    q: Value,
    k: Value,
    v: Value,
    y: Value,
    saved: Value,
    *rest: Any,
    scale: float | None = None,
) -> list[Value]:
    return plain(call, q, k, v, rest[2], rest[7], rest[8], scale).backward(g, y, saved)[:3]


def heads_first(x: Value) -> Value:
    return (x.unsqueeze(0) if x.rank == 3 else x).move(2, 1)


def packed(
    call: Call,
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
    return Attention(call, q, k, v, dtype, None, visible, options.get("scale"), dropout)


@rule("_flash_attention_forward.default")
def packed_flash(call: Call, q: Value, k: Value, v: Value, *rest: Any, **options: Any) -> Any:
    y, log_sum = packed(call, q, k, v, rest[:2], rest[4], rest[5], options).forward()
    return y.move(1, 2), log_sum


@rule("_flash_attention_backward")
def packed_flash_backward(
    call: Call,
    g: Value,
    q: Value,
    k: Value,
    v: Value,
    y: Value,
    saved: Value,
    *rest: Any,
    **options: Any,
) -> list[Value]:
    attention = packed(call, q, k, v, rest[:2], rest[4], rest[5], options)
    return [x.move(1, 2) for x in attention.backward(heads_first(g), heads_first(y), saved)[:3]]


def memory_efficient(
    call: Call,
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
    attention = plain(call, q, k, v, bias, dropout, mask > 0, options.get("scale"), mask == 2)
    return attention._replace(dtype=tensors[0].dtype)


@rule("_efficient_attention_forward")
def memory_efficient_forward(call: Call, *args: Any, **options: Any) -> Any:
    attention = memory_efficient(call, list(args[:3]), args[3], args[4], args[8], args[9], options)
    y, log_sum = with_log_sum(call, attention)
    return y.move(1, 2), log_sum


@rule("_efficient_attention_backward")
def memory_efficient_backward(call: Call, g: Value, *args: Any, **options: Any) -> list[Maybe]:
    attention = memory_efficient(
        call, list(args[:3]), args[3], args[5], args[10], args[13], options
    )
    found = attention.backward(heads_first(g), heads_first(args[4]), args[9])
    return [
        *(x.move(1, 2) for x in found[:3]),
        found[3].sum_to(args[3].shape) if args[14] else None,
    ]
