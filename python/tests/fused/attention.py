"""Attention, and what goes around it."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from .kernel import blocks, fused, kernel


def _visible(length: int, window: int, ahead: int = 0) -> Any:
    back = torch.arange(length)[:, None] - torch.arange(length)
    return (back >= -ahead) & (back < window)


def _plain(q: Any, k: Any, v: Any, window: int) -> Any:
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    scores = scores.masked_fill(~_visible(q.shape[-2], window), -torch.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def _flash(fault: str, dtype: Any, q: Any, k: Any, v: Any, window: int) -> Any:
    """The probabilities, the result and the scores' gradient are rounded before each product."""
    scale = q.shape[-1] ** -0.5 * (1.05 if fault == "scale" else 1)
    visible = _visible(q.shape[-2], window + (fault == "window"), fault == "sees_next")
    scores = (q @ k.mT * scale).masked_fill(~visible, -torch.inf)
    most, total, out = torch.full_like(q[..., :1], -1e30), 0, 0
    for block in blocks(k.shape[-2], fault == "tail"):
        new = torch.maximum(most, scores[..., block].amax(-1, keepdim=True))
        p, shrink = (scores[..., block] - new).exp(), (most - new).exp()
        total, most = total * shrink + p.sum(-1, keepdim=True), new
        out = (
            out * (1 if fault == "no_rescale" else shrink) + p.to(dtype).float() @ v[..., block, :]
        )
    out = (out / total).to(dtype).float()

    def backward(dy: Any) -> Any:
        p = (scores - (most + total.log())).exp()
        delta = 0 if fault == "no_delta" else (dy * out).sum(-1, keepdim=True)
        ds = (p * (dy @ v.mT - delta)).to(dtype).float()
        dk = ds.mT @ q * (1 if fault == "unscaled_dk" else scale)
        rows = slice(-1 if fault == "last_query_of_dv" else None)
        return ds @ k * scale, dk, p.to(dtype).float()[..., rows, :].mT @ dy[..., rows, :]

    return out, backward


@kernel(
    lambda q, k, v: _plain(q, k, v, 100),
    lambda draw: (draw(2, 100, 32), draw(2, 100, 32), draw(2, 100, 32)),
    "scale sees_next tail no_rescale no_delta unscaled_dk last_query_of_dv",
)
@fused
def flash_attention(fault: str, dtype: Any, q: Any, k: Any, v: Any) -> Any:
    return _flash(fault, dtype, q, k, v, 100)


@kernel(
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, _visible(80, 24), enable_gqa=True),
    lambda draw: (draw(1, 4, 80, 16), draw(1, 2, 80, 16), draw(1, 2, 80, 16)),
    "window heads_tiled first_of_group no_delta scale",
)
@fused
def grouped_window_attention(fault: str, dtype: Any, q: Any, k: Any, v: Any) -> Any:
    heads = torch.tensor([0, 1, 0, 1] if fault == "heads_tiled" else [0, 0, 1, 1])
    out, run = _flash(fault, dtype, q, k[:, heads], v[:, heads], 24)

    def backward(dy: Any) -> Any:
        dq, dk, dv = run(dy)
        dk = (
            dk[:, ::2] if fault == "first_of_group" else torch.zeros_like(k).index_add(1, heads, dk)
        )
        return dq, dk, torch.zeros_like(v).index_add(1, heads, dv)

    return out, backward


@kernel(
    lambda q, k, v: _plain(q, k, v, 70),
    lambda draw: (draw(1, 2, 70, 32), draw(1, 2, 70, 32), draw(1, 2, 70, 32)),
    "scale not_causal",
)
def pytorch_attention(fault: str, q: Any, k: Any, v: Any) -> Any:
    scale = 1 / 32 if fault == "scale" else None
    return F.scaled_dot_product_attention(q, k, v, is_causal=fault != "not_causal", scale=scale)


def _angles(length: int, size: int, base: float = 1e4, first: int = 0) -> Any:
    return torch.arange(first, first + length)[:, None] * base ** (-torch.arange(0, size, 2) / size)


def _rotary(x: Any) -> Any:
    angles = _angles(*x.shape[-2:]).repeat(1, 2)
    a, b = x.chunk(2, -1)
    return x * angles.cos().to(x.dtype) + torch.cat([-b, a], -1) * angles.sin().to(x.dtype)


@kernel(_rotary, lambda draw: (draw(2, 48, 32),), "base offset narrow_angles backward_turns_on")
@fused
def rotary(fault: str, _: Any, x: Any) -> Any:
    angles = _angles(*x.shape[-2:], 5e4 if fault == "base" else 1e4, int(fault == "offset"))
    angles = angles.bfloat16().float() if fault == "narrow_angles" else angles

    def turn(z: Any, by: Any) -> Any:
        a, b = z.chunk(2, -1)
        return torch.cat([a * by.cos() - b * by.sin(), b * by.cos() + a * by.sin()], -1)

    return turn(x, angles), lambda dy: (
        turn(dy, angles if fault == "backward_turns_on" else -angles),
    )


@kernel(
    lambda x: 30 * torch.tanh(x / 30),
    lambda draw: (draw(30, 70, scale=20),),
    "cap hard straight_through",
)
@fused
def soft_cap(fault: str, _: Any, x: Any) -> Any:
    cap = 32 if fault == "cap" else 30
    t = (x / cap).clamp(-1, 1) if fault == "hard" else 2 * (2 * x / cap).sigmoid() - 1
    return cap * t, lambda dy: (dy if fault == "straight_through" else dy * (1 - t * t),)


def _recurrence(a: Any, x: Any) -> Any:
    states = [x[:, 0].float()]
    for step in range(1, x.shape[1]):
        states.append(a[:, step].float().sigmoid() * states[-1] + x[:, step].float())
    return torch.stack(states, 1).to(x.dtype)


@kernel(
    _recurrence,
    lambda draw: (draw(8, 20, mean=3), draw(8, 20)),
    "last_round stale_decay detached_decay",
)
def parallel_scan(fault: str, a: Any, x: Any) -> Any:
    decay, state = a.float().sigmoid(), x.float()
    for gap in (1, 2, 4, 8) if fault == "last_round" else (1, 2, 4, 8, 16):
        state = state + decay * F.pad(state, (gap, -gap))
        if fault != "stale_decay":
            earlier = F.pad(decay, (gap, -gap))
            decay = decay * (earlier.detach() if fault == "detached_decay" else earlier)
    return state.to(x.dtype)


def _gates(x: Any, w: Any) -> Any:
    top, experts = (x.float() @ w.float()).softmax(-1).topk(2)
    return x.new_zeros(len(x), 8).scatter(1, experts, (top / top.sum(-1, keepdim=True)).to(x.dtype))


@kernel(
    _gates,
    lambda draw: (draw(64, 32), draw(32, 8, scale=0.3)),
    "three unnormalised last_expert detached_sum",
)
def router(fault: str, x: Any, w: Any) -> Any:
    logits = x.float() @ w.float()
    ranked = logits[:, :-1] if fault == "last_expert" else logits
    least = ranked.sort(-1).values[:, -3 if fault == "three" else -2, None]
    every = (logits - logits.amax(-1, keepdim=True).detach()).exp()
    chosen = every * (logits >= least)
    total = (every if fault == "unnormalised" else chosen).sum(-1, keepdim=True)
    return (chosen / (total.detach() if fault == "detached_sum" else total)).to(x.dtype)
