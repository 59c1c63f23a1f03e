"""Recurrent cells and layers. An LSTM's gates are in the order i, f, g, o; a GRU's r, z, n.

A layer's backward is the derivative of its forward, step by step. A cell's backward is given only
the gates that its forward kept, and so is written in terms of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..arrays import cat, full, sigmoid, stack, tanh
from ..derive import gradients
from ..rules import Call, rule
from ..values import Maybe, Unknown, Value
from .activations import relu
from .matmul import onto, operand

RELU, TANH, LSTM, GRU = range(4)


def biased(x: Value, bias: Maybe) -> Value:
    return x if bias is None else x + bias


def lstm_step(gates: Value, c: Value) -> tuple[Value, Value, Value]:
    parts = [tanh(x) if i == 2 else sigmoid(x) for i, x in enumerate(gates.chunks(4))]
    c = parts[1] * c + parts[0] * parts[2]
    return parts[3] * tanh(c), c, cat(parts, -1)


def gru_step(from_input: Value, from_state: Value, h: Value) -> tuple[Value, Value]:
    a, b = from_input.chunks(3), from_state.chunks(3)
    r, z = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
    n = tanh(a[2] + r * b[2])
    return n + z * (h - n), cat([r, z, n, h, b[2]], -1)


@rule("_thnn_fused_lstm_cell")
def lstm_cell(a: Value, b: Value, c: Value, a_bias: Maybe = None, b_bias: Maybe = None) -> Any:
    return lstm_step(biased(a, a_bias) + biased(b, b_bias), c)


@rule("_thnn_fused_gru_cell")
def gru_cell(a: Value, b: Value, h: Value, a_bias: Maybe = None, b_bias: Maybe = None) -> Any:
    return gru_step(biased(a, a_bias), biased(b, b_bias), h)


@rule("_thnn_fused_lstm_cell_backward_impl")
def lstm_cell_backward(
    dh: Maybe, dc: Maybe, before: Value, after: Value, kept: Value, has_bias: bool
) -> list[Maybe]:
    i, f, g, o = kept.chunks(4)
    dh, t = full(after.shape, 0.0) if dh is None else dh, tanh(after)
    dc = biased(dh * o * (1 - t * t), dc)
    parts = [dc * g * (1 - i) * i, dc * before * (1 - f) * f, dc * i * (1 - g * g)]
    gates = cat([*parts, dh * t * (1 - o) * o], -1)
    return [gates, dc * f, gates.sum(0) if has_bias else None]


@rule("_thnn_fused_gru_cell_backward")
def gru_cell_backward(dh: Value, kept: Value, has_bias: bool) -> list[Maybe]:
    r, z, n, h, from_state = kept.chunks(5)
    dn = dh * (1 - z) * (1 - n * n)
    shared = [dn * from_state * (1 - r) * r, dh * (h - n) * (1 - z) * z]
    a, b = cat([*shared, dn], -1), cat([*shared, dn * r], -1)
    return [a, b, dh * z, *(x.sum(0) if has_bias else None for x in (a, b))]


def layer(
    call: Call,
    dtype: str,
    mode: int,
    x: Value,
    weights: Sequence[Value],
    state: Sequence[Value],
    reverse: bool,
) -> list[Value]:
    """x is [steps, batch, size]. Gives every step's output, and then the last state."""

    def linear(y: Value, which: int) -> Value:
        y = operand(call, y, "rnn", dtype) @ operand(call, weights[which], "rnn", dtype).T
        return (
            onto(weights[2 + which], y, call.in_a_row(weights[which].shape[1]))
            if len(weights) > 2
            else y
        )

    call.is_chain = True
    from_input, outputs, (h, *c) = linear(x, 0), [], state
    for t in range(x.shape[0])[:: -1 if reverse else 1]:
        a, b = from_input.select(0, t), linear(h, 1)
        if mode == LSTM:
            h, c[0], _ = lstm_step(a + b, c[0])
        else:
            h = (
                gru_step(a, b, h)[0]
                if mode == GRU
                else tanh(a + b)
                if mode == TANH
                else relu(a + b)
            )
        outputs.append(h)
    return [stack(outputs[::-1] if reverse else outputs), h, *c]


@rule("mkldnn_rnn_layer")
def mkldnn_layer(call: Call, x: Value, *args: Any) -> list[Value]:
    reverse, _, mode, _, _, has_biases = args[6:12]
    return layer(call, x.dtype, mode, x, args[: 4 if has_biases else 2], args[4:6], reverse)


@rule("mkldnn_rnn_layer_backward")
def mkldnn_layer_backward(call: Call, x: Value, *args: Any) -> list[Maybe]:
    reverse, mode, _, _, has_biases = args[12:17]
    weights = args[: 4 if has_biases else 2]
    found = gradients(
        lambda y, h, c, *w: layer(call, x.dtype, mode, y, w, [h, c], reverse),
        [x, *(t.reshape(*t.shape[-2:]) for t in args[4:6]), *weights],
        [g if g is None or i == 0 else g.reshape(*g.shape[-2:]) for i, g in enumerate(args[9:12])],
    )
    return [found[0], *found[3:], *[None] * (4 - len(weights)), *found[1:3]]


def stacked(
    call: Call,
    dtype: str,
    settings: Sequence[Any],
    x: Value,
    state: Sequence[Value],
    weights: Sequence[Value],
) -> list[Value]:
    """cuDNN's layers, one upon another, each in one direction or both."""
    mode, _, projection, layers, batch_first, dropout, training, both, lengths = settings[:9]
    if projection or lengths or (dropout and training and layers > 1):
        raise Unknown("its projections, packed sequences and dropout have no stated meaning")
    x, ways, ends = x.move(1, 0) if batch_first else x, 1 + both, []
    count = len(weights) // (layers * ways)
    for first in range(0, layers * ways, ways):
        for i in range(first, first + ways):
            own, start = (weights[i * count : (i + 1) * count], [s.select(0, i) for s in state])
            ends.append(layer(call, dtype, mode, x, own, start, i > first))
        x = cat([end[0] for end in ends[first:]], -1)
    last = [stack([end[1 + i] for end in ends]) for i in range(len(state))]
    return [x.move(0, 1) if batch_first else x, *last]


@rule("_cudnn_rnn")
def cudnn_rnn(
    call: Call,
    x: Value,
    weights: list[Value],
    stride: int,
    buffer: Any,
    h: Value,
    c: Any,
    *settings: Any,
) -> list[Value]:
    return stacked(call, x.dtype, settings, x, [h, c] if settings[0] == LSTM else [h], weights)


@rule("_cudnn_rnn_backward")
def cudnn_rnn_backward(
    call: Call,
    x: Value,
    weights: list[Value],
    stride: int,
    buffer: Any,
    h: Value,
    c: Any,
    *rest: Any,
) -> list[Any]:
    given, settings, wanted = rest[1:4], rest[4:], rest[-1]
    n = 2 if settings[0] == LSTM else 1
    found = gradients(
        lambda y, *v: stacked(call, x.dtype, settings, y, v[:n], v[n:]),
        [x, *[h, c][:n], *weights],
        given[: 1 + n],
    )
    results = [*found[: 1 + n], *[None] * (2 - n), found[1 + n :]]
    return [y if wanted[i] else None for i, y in enumerate(results)]
