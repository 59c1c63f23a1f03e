"""Norms, softmaxes and losses."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from .kernel import blocks, fused, kernel, row_sums


@kernel(
    lambda x, w: x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w,
    lambda draw: (draw.rows(24, 300), draw(300, mean=1, scale=0.2)),
    "epsilon epsilon_outside tail padded_count no_norm_term no_weight_in_dx last_row_of_dw",
)
@fused
def rms_norm(fault: str, _: Any, x: Any, w: Any) -> Any:
    count = 320 if fault == "padded_count" else x.shape[-1]
    squares = row_sums(x * x, fault == "tail") / count
    r = (squares + (1e-5 if fault == "epsilon" else 1e-6)).rsqrt()
    if fault == "epsilon_outside":
        r = 1 / (squares.sqrt() + 1e-6)

    def backward(dy: Any) -> Any:
        g = dy if fault == "no_weight_in_dx" else dy * w
        term = 0 if fault == "no_norm_term" else x * r * r * row_sums(g * x) / count
        return r * (g - term), (dy * x * r)[: -1 if fault == "last_row_of_dw" else None].sum(0)

    return x * r * w, backward


def _welford(x: Any, fault: str) -> tuple[Any, Any]:
    count, mean, squares = 0, 0, 0
    for block in blocks(x.shape[-1], fault == "tail"):
        part = x[..., block]
        more, its_mean = part.shape[-1], part.mean(-1, keepdim=True)
        gap = its_mean - mean
        squares = squares + (part - its_mean).square().sum(-1, keepdim=True)
        if fault != "no_cross_term":
            squares = squares + gap * gap * count * more / (count + more)
        count += more
        mean = mean + gap * more / count
    return mean, squares / (count - (fault == "unbiased"))


@kernel(
    lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b, 1e-5),
    lambda draw: (draw.rows(24, 200), draw(200, mean=1, scale=0.2), draw(200, scale=0.1)),
    "epsilon tail unbiased no_cross_term no_mean_term no_variance_term last_row_of_db",
)
@fused
def welford_layer_norm(fault: str, _: Any, x: Any, w: Any, b: Any) -> Any:
    mean, variance = _welford(x, fault)
    r = (variance + (1e-6 if fault == "epsilon" else 1e-5)).rsqrt()
    normal = (x - mean) * r

    def backward(dy: Any) -> Any:
        g = dy * w
        dx = g - (0 if fault == "no_mean_term" else g.mean(-1, keepdim=True))
        dx -= 0 if fault == "no_variance_term" else normal * (g * normal).mean(-1, keepdim=True)
        return dx * r, (dy * normal).sum(0), dy[: -1 if fault == "last_row_of_db" else None].sum(0)

    return normal * w + b, backward


@kernel(
    lambda x, w: F.group_norm(x, 4, w, None, 1e-5),
    lambda draw: (draw(3, 16, 50, scale=0.02, mean=0.01), draw(16, mean=1, scale=0.2)),
    "epsilon tail groups no_mean detached_variance",
)
def one_pass_group_norm(fault: str, x: Any, w: Any) -> Any:
    rows = x.float().reshape(len(x), 8 if fault == "groups" else 4, -1)
    mean = row_sums(rows, fault == "tail") / rows.shape[-1]
    variance = row_sums(rows * rows) / rows.shape[-1] - (0 if fault == "no_mean" else mean * mean)
    variance = variance.detach() if fault == "detached_variance" else variance
    normal = (rows - mean) * (variance + (1e-3 if fault == "epsilon" else 1e-5)).rsqrt()
    return (normal.view(x.shape) * w.float()[:, None]).to(x.dtype)


@kernel(
    lambda x: F.normalize(x, dim=-1, eps=1e-6),
    lambda draw: (draw.rows(16, 100),),
    "epsilon tail no_projection",
)
@fused
def unit_rows(fault: str, _: Any, x: Any) -> Any:
    r = (row_sums(x * x, fault == "tail") + (1e-3 if fault == "epsilon" else 0)).rsqrt()
    y = x * r
    return y, lambda dy: (r * (dy - (0 if fault == "no_projection" else y * row_sums(dy * y))),)


def _online(x: Any, fault: str) -> tuple[Any, Any]:
    """Each row's maximum, and its sum of exponentials, in one pass."""
    most, total = torch.full_like(x[..., :1], -torch.inf), 0
    for block in blocks(x.shape[-1], fault == "tail"):
        new = torch.maximum(most, x[..., block].amax(-1, keepdim=True))
        total = total * (1 if fault == "no_rescale" else (most - new).exp())
        total, most = total + (x[..., block] - new).exp().sum(-1, keepdim=True), new
    padding = -x.shape[-1] % 64 if fault == "padded_with_zeros" else 0
    return most, total + padding * (-most).exp()


@kernel(
    lambda x: x.softmax(-1),
    lambda draw: (draw(16, 300, scale=2),),
    "tail no_rescale padded_with_zeros no_row_term last_column",
)
@fused
def online_softmax(fault: str, _: Any, x: Any) -> Any:
    most, total = _online(x, fault)
    y = ((x - most) * 1.4426950408889634).exp2() * (1 / total)
    if fault == "last_column":
        y[:, -1] = 0
    return y, lambda dy: (y * (dy - (0 if fault == "no_row_term" else row_sums(dy * y))),)


@kernel(
    lambda x: x.logsumexp(-1),
    lambda draw: (draw(32, 150),),
    "tail no_rescale padded_with_zeros unnormalised_gradient",
)
@fused
def online_logsumexp(fault: str, _: Any, x: Any) -> Any:
    most, total = _online(x, fault)
    y = most + total.log()
    shift = most if fault == "unnormalised_gradient" else y
    return y[:, 0], lambda dy: (dy[:, None] * (x - shift).exp(),)


def _logits(draw: Any) -> Any:
    labels = draw.integers(300, 40)
    labels[::7] = -100
    return draw(40, 300, scale=2), labels


@kernel(
    lambda x, labels: F.cross_entropy(x.float(), labels, label_smoothing=0.1).to(x.dtype),
    _logits,
    "tail no_rescale counts_ignored ignored_get_gradients no_smoothing_gradient ignores_dy",
)
@fused
def chunked_cross_entropy(fault: str, _: Any, x: Any, labels: Any) -> Any:
    most, total = _online(x, fault)
    kept = (labels >= 0)[:, None]
    count = len(x) if fault == "counts_ignored" else kept.sum()
    hot = F.one_hot(labels.clamp(min=0), x.shape[-1])
    target = 0.9 * hot + 0.1 / x.shape[-1]
    losses = most + total.log() - row_sums(target * x)

    def backward(dy: Any) -> Any:
        dx = (x - most).exp() / total - (hot if fault == "no_smoothing_gradient" else target)
        dx = dx if fault == "ignored_get_gradients" else dx * kept
        return dx * (1 if fault == "ignores_dy" else dy) / count, None

    return (losses * kept).sum() / count, backward


@kernel(
    lambda x, t: F.kl_div(x.log_softmax(-1), t.softmax(-1), reduction="none").sum(-1),
    lambda draw: (draw(16, 100, scale=2), draw(16, 100, scale=2, grad=False)),
    "tail reversed no_student_term",
)
@fused
def distillation_loss(fault: str, _: Any, x: Any, t: Any) -> Any:
    p, q = t.log_softmax(-1), x.log_softmax(-1)
    terms = q.exp() * (q - p) if fault == "reversed" else p.exp() * (p - q)
    slope = (0 if fault == "no_student_term" else q.exp()) - p.exp()
    return row_sums(terms, fault == "tail")[:, 0], lambda dy: (dy[:, None] * slope, None)


@kernel(
    lambda x, t: F.binary_cross_entropy_with_logits(x, t, reduction="none"),
    lambda draw: (draw(20, 50, scale=6), draw.integers(2, 20, 50).to(draw.dtype)),
    "no_absolute clamped no_target_gradient",
)
@fused
def stable_logistic_loss(fault: str, _: Any, x: Any, t: Any) -> Any:
    z = x.clamp(-10, 10) if fault == "clamped" else x
    y = z.clamp(min=0) - z * t + (-(z if fault == "no_absolute" else z.abs())).exp().log1p()
    return y, lambda dy: (dy * (x.sigmoid() - (0 if fault == "no_target_gradient" else t)), None)
