"""Products, sums, activations and updates."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from .kernel import blocks, fused, kernel


@kernel(
    lambda x, w, b: F.linear(x, w, b),
    lambda draw: (draw(40, 1000), draw(24, 1000, scale=0.03), draw(24)),
    "tail last_term bias_in_each_split last_row_of_dw one_element",
)
@fused
def split_k_linear(fault: str, _: Any, x: Any, w: Any, b: Any) -> Any:
    splits = list(blocks(x.shape[1] - (fault == "last_term"), fault == "tail"))
    y = sum(x[:, split] @ w[:, split].T for split in reversed(splits))
    y = y + b * (len(splits) if fault == "bias_in_each_split" else 1)
    if fault == "one_element":
        y[-1, -1] = y[-1, -2]
    rows = slice(-1 if fault == "last_row_of_dw" else None)
    return y, lambda dy: (dy @ w, dy[rows].T @ x[rows], dy.sum(0))


@kernel(
    lambda x: x.sum(-1),
    lambda draw: (draw(32, 2000, mean=0.2, grad=False),),
    "tail first_twice narrow_accumulator",
)
def sequential_sum(fault: str, x: Any) -> Any:
    total = x[:, 0].float() * (fault == "first_twice")
    for column in x.float().T[: 1984 if fault == "tail" else None]:
        total = total + column
        total = total.bfloat16().float() if fault == "narrow_accumulator" else total
    return total.to(x.dtype)


@kernel(
    lambda x: x.cumsum(-1),
    lambda draw: (draw(6, 200),),
    "exclusive no_carry carry_of_one_block backward_forwards",
)
@fused
def blocked_scan(fault: str, _: Any, x: Any) -> Any:
    def scan(z: Any) -> Any:
        parts, carry = [], 0
        for block in blocks(z.shape[-1]):
            own = z[:, block].cumsum(-1)
            parts.append(own + (0 if fault == "no_carry" else carry))
            carry = (own if fault == "carry_of_one_block" else parts[-1])[:, -1:]
        return torch.cat(parts, -1) - (z if fault == "exclusive" else 0)

    return scan(x), lambda dy: (
        scan(dy) if fault == "backward_forwards" else scan(dy.flip(1)).flip(1),
    )


@kernel(
    lambda x: F.gelu(x, approximate="tanh"),
    lambda draw: (draw(30, 100, scale=2),),
    "quick no_cube no_three no_inner_term",
)
@fused
def gelu_by_sigmoid(fault: str, _: Any, x: Any) -> Any:
    a, b = 1.5957691216057308, 0 if fault == "no_cube" else 0.044715
    s = (1.702 * x if fault == "quick" else a * (x + b * x**3)).sigmoid()
    inner = x * s * (1 - s) * a * (1 + (1 if fault == "no_three" else 3) * b * x * x)
    return x * s, lambda dy: (dy * (s + (0 if fault == "no_inner_term" else inner)),)


@kernel(
    lambda a, b: F.silu(a) * b,
    lambda draw: (draw(30, 100, scale=2), draw(30, 100)),
    "swapped tail no_inner_term overwritten_input",
)
@fused
def swiglu(fault: str, _: Any, a: Any, b: Any) -> Any:
    s = 1 / (1 + (-a).exp())
    y = F.silu(b) * a if fault == "swapped" else a * s * b
    if fault == "tail":
        y.view(-1)[-(y.numel() % 16) :] = 0

    def backward(dy: Any) -> Any:
        da = dy * b * (s + (0 if fault == "no_inner_term" else a * s * (1 - s)))
        return da, dy * F.silu(da if fault == "overwritten_input" else a)

    return y, backward


@kernel(
    lambda x, u, v: (x @ u).relu() @ v,
    lambda draw: (draw(48, 64), draw(64, 200, scale=0.12), draw(200, 32, scale=0.07)),
    "tail leaky no_mask",
)
@fused
def relu_block(fault: str, dtype: Any, x: Any, u: Any, v: Any) -> Any:
    before = sum(x[:, half::2] @ u[half::2] for half in (0, 1))
    h = F.leaky_relu(before, 0.1 if fault == "leaky" else 0).to(dtype).float()

    def backward(dy: Any) -> Any:
        dh = (dy @ v.T * (1 if fault == "no_mask" else before > 0)).to(dtype).float()
        return dh @ u.T, x.T @ dh, h.T @ dy

    return sum(h[:, block] @ v[block] for block in blocks(len(v), fault == "tail")), backward


@kernel(
    lambda x, w: F.conv2d(x, w, padding=1),
    lambda draw: (draw(2, 5, 9, 9), draw(6, 5, 3, 3, scale=0.15)),
    "flipped wraps last_channel",
)
def shifted_convolution(fault: str, x: Any, w: Any) -> Any:
    padded = F.pad(x.float(), (1, 1, 1, 1), "circular" if fault == "wraps" else "constant")
    taps = w.float().flip(2, 3) if fault == "flipped" else w.float()
    channels = slice(-1 if fault == "last_channel" else None)
    parts = (
        torch.einsum(
            "nchw,oc->nohw", padded[:, channels, i : i + 9, j : j + 9], taps[:, channels, i, j]
        )
        for i in range(3)
        for j in range(3)
    )
    return sum(parts).to(x.dtype)  # type: ignore[attr-defined]


@kernel(
    lambda w, ids: F.embedding(ids, w, padding_idx=0),
    lambda draw: (draw(20, 16), torch.arange(150) * 7 % 20),
    "race padding_learns tail",
)
@fused
def embedding(fault: str, _: Any, w: Any, ids: Any) -> Any:
    def backward(dy: Any) -> Any:
        dw = torch.zeros_like(w)
        for block in reversed(list(blocks(len(ids), fault == "tail"))):
            dw.index_put_((ids[block],), dy[block], accumulate=fault != "race")
        dw[0] *= fault == "padding_learns"
        return dw, None

    return w[ids], backward


def _adamw(p: Any, g: Any, m: Any, v: Any) -> None:
    m.lerp_(g.float(), 0.1)
    v.mul_(0.999).addcmul_(g.float(), g.float(), value=0.001)
    p.mul_(1 - 0.01 * 0.1)
    p.addcdiv_(m, (v / (1 - 0.999**5)).sqrt() + 1e-8, value=-0.01 / (1 - 0.9**5))


def _state(draw: Any) -> Any:
    p, g, m, root = (draw(500, scale=scale, grad=False) for scale in (0.02, 1e-3, 4e-4, 1e-4))
    return p.float(), g, m.float(), root.float().square()


@kernel(_adamw, _state, "epsilon_inside no_correction coupled_decay tail stale_moment")
def adamw(fault: str, p: Any, g: Any, m: Any, v: Any) -> None:
    g = g.float() + (0.1 * p if fault == "coupled_decay" else 0)
    new_m, new_v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    mean = (m if fault == "stale_moment" else new_m) / (
        1 if fault == "no_correction" else 1 - 0.9**5
    )
    squares = new_v / (1 - 0.999**5)
    root = (squares + 1e-8).sqrt() if fault == "epsilon_inside" else squares.sqrt() + 1e-8
    done = slice(448 if fault == "tail" else None)
    p[done] -= 0.01 * (mean / root + 0.1 * p)[done]
    m.copy_(new_m)
    v.copy_(new_v)


def _quantised(x: Any) -> Any:
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return (x.float() / scale).round() * scale, scale


@kernel(
    _quantised, lambda draw: (draw(16, 200, grad=False),), "truncates signed_maximum tail levels"
)
def int8_rows(fault: str, x: Any) -> Any:
    sizes = x.float() if fault == "signed_maximum" else x.float().abs()
    most = sizes[:, : 192 if fault == "tail" else None].amax(-1, keepdim=True)
    levels = 120 if fault == "levels" else 127
    steps = x.float() * (levels / most)
    return (steps.trunc() if fault == "truncates" else steps.round()) * most / levels, most / levels


def _block(x: Any, w: Any, u: Any) -> Any:
    return x + F.gelu(F.rms_norm(x, x.shape[-1:], w, 1e-6) @ u).log_softmax(-1)


@kernel(_block, lambda draw: (draw.rows(24, 96), draw(96, mean=1), draw(96, 96, scale=0.1)), "")
def compiled_block(_: str, *inputs: Any) -> Any:
    return torch.compile(_block, dynamic=False)(*inputs)
