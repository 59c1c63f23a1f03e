"""Connectionist temporal classification, by its forward recursion in the logarithm.

Its states are the target's labels with a blank before, between and after them. The backward op
adds the probabilities to the derivative. A log-softmax before it takes them out again, so that is
right where they add up to 1, and only there.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..arrays import (
    INF,
    exp,
    full,
    gather,
    iota,
    isinf,
    log,
    magnitude,
    pad,
    stack,
    table,
    take,
    where,
    widen,
)
from ..derive import gradient
from ..rules import Call, Partly, rule
from ..values import Value
from .activations import peak

Lengths = Value | Sequence[int]


def column(lengths: Lengths) -> Value:
    return (lengths if isinstance(lengths, Value) else table(lengths)).reshape(-1, 1)


def log_sum(terms: Value) -> Value:
    """Along the last axis. Where every term is -inf so is the sum, and no gradient passes."""
    largest, empty = peak(terms, -1), terms.reduce("amax", -1, True).eq(-INF)
    total = where(empty, 1, exp(terms - largest).sum(-1, True))
    return where(empty, -INF, log(total) + largest).select(-1, 0)


def labels(targets: Value, lengths: Lengths, blank: int) -> Value:
    counts = column(lengths)
    longest = targets.shape[-1] if isinstance(lengths, Value) else max(lengths)
    state = iota(2 * longest + 1)
    if targets.rank == 1:
        starts = counts.scan("cumsum", 0) - counts
    else:
        starts = iota(counts.size).unsqueeze(-1) * targets.shape[1]
    real = (state % 2).eq(1) & (state < 2 * counts)
    return where(real, take(targets, where(real, starts + state // 2, -1)), blank)


def losses(
    call: Call, x: Value, targets: Value, frames: Lengths, lengths: Lengths, blank: int
) -> Value:
    call.is_chain = True
    label = labels(targets, lengths, blank)
    state = iota(label.shape[1])
    may_skip = label.ne(pad(label, 1, 2, -2, -1))
    emitted = gather(x, 2, label.expand(x.shape[0], *label.shape))
    alpha = where(state.eq(0), 0.0, -INF).expand(*label.shape)
    for t in range(x.shape[0]):
        skipped = where(may_skip, pad(alpha, 1, 2, -2, -INF), -INF)
        reached = log_sum(stack([alpha, pad(alpha, 1, 1, -1, -INF), skipped], -1))
        alpha = where(column(frames) > t, reached + emitted.select(0, t), alpha)
    end = 2 * column(lengths)
    return -log_sum(where(state.eq(end) | state.eq(end - 1), alpha, -INF))


@rule("_ctc_loss")
def ctc_loss(
    call: Call,
    x: Value,
    targets: Value,
    frames: Lengths,
    lengths: Lengths,
    blank: int = 0,
    zero: bool = False,
) -> tuple[Value, None]:
    return losses(call, x, targets, frames, lengths, blank), None


def logit_gradient(
    call: Call,
    g: Value,
    x: Value,
    targets: Value,
    frames: Lengths,
    lengths: Lengths,
    blank: int,
    zero: bool,
) -> Value | Partly:
    loss = losses(call, x, targets, frames, lengths, blank)
    slope = gradient(
        lambda v: losses(call, v, targets, frames, lengths, blank), x, full(loss.shape, 1.0)
    )
    # A kernel finds each share as exp(alpha + beta + loss - x), after as many steps as x has.
    size = where(isinf(loss), 0, magnitude(loss)).unsqueeze(-1) + where(isinf(x), 0, magnitude(x))
    slope = widen(slope, magnitude(slope, 4 * call.in_a_row(x.shape[0])) * size)
    impossible = isinf(loss).unsqueeze(-1)
    live = iota(x.shape[0]).reshape(-1, 1, 1) < column(frames)
    # They may have been rounded to bf16 on their way.
    added = where(abs(exp(x).sum(-1, True) - 1) < 2**-4, exp(x), 0)
    result = where(live & ~impossible, (added + slope) * g.reshape(-1, 1), 0)
    return result if zero else Partly(result, ~impossible)


@rule("_ctc_loss_backward")
def ctc_loss_backward(
    call: Call,
    g: Value,
    x: Value,
    targets: Value,
    frames: Lengths,
    lengths: Lengths,
    loss: Value,
    alpha: Value,
    blank: int,
    zero: bool = False,
) -> Value | Partly:
    return logit_gradient(call, g, x, targets, frames, lengths, blank, zero)


@rule("_cudnn_ctc_loss miopen_ctc_loss")
def cudnn_ctc_loss(
    call: Call, x: Value, targets: Value, frames: Lengths, lengths: Lengths, blank: int, *_: bool
) -> tuple[Partly, Value | Partly]:
    loss = losses(call, x, targets, frames, lengths, blank)
    slope = logit_gradient(call, full(loss.shape, 1.0), x, targets, frames, lengths, blank, False)
    return Partly(loss, ~isinf(loss)), slope
