"""Convolutions of any rank, as one product of the input's windows with the weights.

A transposed convolution is the transpose of that linear map, and each backward is its derivative.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..arrays import along, magnitude, pad, widen
from ..derive import gradients, transpose
from ..rules import Call, rule
from ..values import Value
from .activations import relu
from .matmul import onto, operand
from .reductions import bias_gradient

Sizes = Sequence[int]


class Window(NamedTuple):
    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    def span(self, d: int) -> int:
        return self.dilation[d] * (self.kernel[d] - 1) + 1

    def counts(self, sizes: Sizes) -> list[int]:
        room = [n + 2 * self.padding[d] - self.span(d) for d, n in enumerate(sizes)]
        return [n // self.stride[d] + 1 for d, n in enumerate(room)]


def each(sizes: Sizes | int, rank: int) -> list[int]:
    """One size may stand for those of all axes."""
    sizes = [sizes] if isinstance(sizes, int) else list(sizes)
    return sizes * rank if len(sizes) == 1 else sizes


def window(rank: int, *settings: Sizes | int) -> Window:
    return Window(*(each(sizes, rank) for sizes in settings))


def windows(x: Value, frame: Window, counts: Sizes) -> Value:
    """[batch, channels, *sizes] as [batch, channels, *kernel, *counts], with zeros for padding."""
    for d, n in enumerate(frame.padding):
        x = pad(x, 2 + d, n, n)
    base, strides, offset = x.layout()
    within = [strides[2 + d] * n for d, n in enumerate(frame.dilation)]
    between = [strides[2 + d] * n for d, n in enumerate(frame.stride)]
    shape = [*x.shape[:2], *frame.kernel, *counts]
    return base.strided(shape, [*strides[:2], *within, *between], offset)


def correlate(x: Value, w: Value, frame: Window, groups: int, counts: Sizes) -> Value:
    batch, places, terms = x.shape[0], math.prod(counts), math.prod(w.shape[1:])
    patches = windows(x, frame, counts).move(0, 1 + len(counts))
    y = w.reshape(groups, w.shape[0] // groups, terms) @ patches.reshape(
        groups, terms, batch * places
    )
    return y.reshape(w.shape[0], batch, *counts).move(1, 0)


def convolve(
    x: Value, w: Value, frame: Window, transposed: bool, groups: int, sizes: Sizes
) -> Value:
    if not transposed:
        return correlate(x, w, frame, groups, sizes)
    shape = (x.shape[0], w.shape[1] * groups, *sizes)
    return transpose(lambda y: correlate(y, w, frame, groups, x.shape[2:]), shape, x)


def by_transform(call: Call, y: Value) -> Value:
    """cuDNN may convolve by Winograd's or Fourier's transform, whose error follows the largest
    result and not each element's own terms."""
    if call.device == "cpu" or not y.size:
        return y
    return widen(y, magnitude(abs(y).reduce("amax"), 32), wide=True)


@rule("convolution convolution_overrideable _convolution")
def convolution(
    call: Call,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    *_: bool,
) -> Value:
    rank = w.rank - 2
    x, frame = (operand(call, x, "conv"), window(rank, w.shape[2:], stride, padding, dilation))
    x = x.unsqueeze(0) if x.rank < w.rank else x
    sizes = frame.counts(x.shape[2:])
    if transposed:
        for d, extra in enumerate(each(output_padding, rank)):
            reach = (x.shape[2 + d] - 1) * frame.stride[d] + frame.span(d)
            sizes[d] = reach - 2 * frame.padding[d] + extra
    y = by_transform(call, convolve(x, operand(call, w, "conv"), frame, transposed, groups, sizes))
    terms = x.shape[1] // groups * math.prod(frame.kernel)
    return y if bias is None else onto(along(bias, 1, y.rank), y, call.in_a_row(terms))


@rule("convolution_backward")
def convolution_backward(
    call: Call,
    g: Value,
    x: Value,
    w: Value,
    bias_sizes: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> list[Value | None]:
    frame = window(w.rank - 2, w.shape[2:], stride, padding, dilation)
    found = gradients(
        lambda *v: [convolve(v[0], v[1], frame, transposed, groups, g.shape[2:])],
        [operand(call, x, "conv"), operand(call, w, "conv")],
        [operand(call, g, "conv")],
    )
    bias = bias_gradient(call, g, [0, *range(2, g.rank)]) if wanted[2] else None
    return [*(by_transform(call, y) if wanted[i] else None for i, y in enumerate(found)), bias]


@rule("mkldnn_convolution miopen_convolution miopen_depthwise_convolution")
def padding_first(
    call: Call, x: Value, w: Value, bias: Value | None, padding: Sizes, stride: Sizes, *rest: Any
) -> Value:
    return convolution(call, x, w, bias, stride, padding, rest[0], False, [0], rest[1])


rule("cudnn_convolution")(lambda call, x, w, *rest: padding_first(call, x, w, None, *rest))
rule("cudnn_convolution_transpose")(
    lambda call, x, w, padding, extra, stride, dilation, groups, *_: convolution(
        call, x, w, None, stride, padding, dilation, True, extra, groups
    )
)
rule("cudnn_convolution_relu")(
    lambda call, x, w, bias, stride, padding, *rest: relu(
        padding_first(call, x, w, bias, padding, stride, *rest)
    )
)


@rule(
    "_slow_conv2d_forward slow_conv3d_forward slow_conv_dilated2d slow_conv_dilated3d"
    " _conv_depthwise2d conv_depthwise3d"
)
def slow_convolution(
    call: Call,
    x: Value,
    w: Value,
    kernel: Sizes,
    bias: Value | None = None,
    stride: Sizes = (1,),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
) -> Value:
    groups = x.shape[1 - w.rank] // w.shape[1]
    return convolution(call, x, w, bias, stride, padding, dilation, False, [0], groups)


@rule("slow_conv_transpose2d slow_conv_transpose3d")
def slow_transposed(
    call: Call,
    x: Value,
    w: Value,
    kernel: Sizes,
    bias: Value | None = None,
    stride: Sizes = (1,),
    padding: Sizes = (0,),
    extra: Sizes = (0,),
    dilation: Sizes = (1,),
) -> Value:
    return convolution(call, x, w, bias, stride, padding, dilation, True, extra, 1)


@rule("im2col")
def im2col(x: Value, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Value:
    frame = window(2, kernel, stride, padding, dilation)
    counts = frame.counts(x.shape[-2:])
    patches = windows(x if x.rank == 4 else x.unsqueeze(0), frame, counts)
    return patches.reshape(*x.shape[:-3], x.shape[-3] * math.prod(frame.kernel), math.prod(counts))


@rule("col2im")
def col2im(call: Call, columns: Value, size: Sizes, *settings: Sizes) -> Value:
    return transpose(lambda x: im2col(x, *settings), call.shape, columns)
