"""Ops that only a GPU runs. No kernel of theirs runs here: each call is given the results that
plain PyTorch finds in f64. So these test what the rules mean, not the bounds on real kernels."""

import pytest
import torch
import torch.nn.functional as F
from lowering_tools import Recording, audit, spoilt_copies

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
NOTHING = torch.zeros(0)


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype)


def with_gradients(function, *inputs):
    """The first result, the others, a gradient for the first, and those of the inputs."""
    wide = [x.double().requires_grad_() for x in inputs]
    y, *rest = function(*wide)
    g = randn(*y.shape, dtype=inputs[0].dtype)
    grads = [x.to(g.dtype) for x in torch.autograd.grad(y, wide, g.double())]
    return y.detach().to(g.dtype), [x.detach().float() for x in rest], g, grads


def attention(q, k, v, bias):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5 + bias
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def hidden(visible):
    return torch.zeros(visible.shape).masked_fill(~visible, -torch.inf)


def attentions(add):
    q, k, v = randn(2, 4, 5, 8, dtype=BF16), *(randn(2, 4, 7, 8, dtype=BF16) for _ in "kv")
    seen, bias, name = (
        torch.ones(5, 7, dtype=bool),
        randn(2, 4, 5, 7, dtype=BF16),
        "_scaled_dot_product",
    )
    tail = [None, None, 5, 7, 0.0, True]

    few = [q, k[:, :2], v[:, :2]]
    y, (lse,), g, grads = with_gradients(lambda *x: attention(*x, hidden(seen.tril(2))), *few)
    add(f"{name}_flash_attention", [*few, 0.0, True], [y, lse, None, None, 5, 7, None, None, None])
    add(f"{name}_flash_attention_backward", [g, *few, y, lse, *tail, None, None], grads)
    y, g, *turned = (x.transpose(1, 2) for x in (y, g, *few, *grads))
    add("_flash_attention_forward", [*turned[:3], *tail, False], [y, lse, None, None, None])
    add("_flash_attention_backward", [g, *turned[:3], y, lse, *tail, None, None], turned[3:])

    y, (lse,), g, grads = with_gradients(
        lambda *x: attention(*x[:3], x[3] + hidden(seen.tril())), q, k, v, bias
    )
    given, padded = [q, k, v, bias], F.pad(lse, (0, 27), value=torch.inf)
    add(f"{name}_efficient_attention", [*given, True, 0.0, True], [y, padded, None, None])
    wanted = [None, None, 0.0, [True] * 4, True]
    add(f"{name}_efficient_attention_backward", [g, *given, y, padded, *wanted], grads)
    add(f"{name}_cudnn_attention", [*given, True, 0.0, True], [y, lse[..., None], *[None] * 7])
    saved = [y, lse[..., None], None, None, bias]
    add(f"{name}_cudnn_attention_backward", [g, q, k, v, *saved, *tail], grads[:3])
    y, g, *turned = (x.transpose(1, 2) for x in (y, g, q, k, v, *grads[:3]))
    given = [*turned[:3], bias]
    add(
        "_efficient_attention_forward",
        [*given, None, *tail[1:5], 1, True],
        [y, padded, *[None] * 4],
    )
    saved = [y, *tail[:4], padded, 0.0, None, None, 1, True]
    add("_efficient_attention_backward", [g, *given, *saved], [*turned[3:], grads[3]])

    starts, qkv = torch.tensor([0, 3, 7], dtype=torch.int32), [x[:1] for x in (k, v, k + v)]
    blocks = torch.block_diag(torch.ones(3, 3), torch.ones(4, 4)).tril().triu(-1).bool()
    y, (lse,), g, grads = with_gradients(lambda *x: attention(*x, hidden(blocks)), *qkv)
    y, g, *packed = (x[0].transpose(0, 1) for x in (y, g, *qkv, *grads))
    tail, window = [starts, starts, 4, 4, 0.0, True], {"window_size_left": 1}
    add("_flash_attention_forward", [*packed[:3], *tail, False], [y, lse[0], *[None] * 3], window)
    add(
        "_flash_attention_backward",
        [g, *packed[:3], y, lse[0], *tail, None, None],
        packed[3:],
        window,
    )


def by_tensor_core(a, b, chain):
    """Each step cuts 32 terms and the sum so far to 13 bits below the largest of them."""
    total = 0
    for part in (a.double()[:, None] * b.double().T).split(chain, -1):
        running = torch.zeros(*part.shape[:2], 1)
        for terms in part.split(32, -1):
            terms = torch.cat([terms, running], -1)
            unit = 2 ** (terms.abs().amax(-1, True).log2().floor() - 13)
            running = ((terms / unit).trunc() * unit).sum(-1, True)
        total = total + running[..., 0]
    return total.float()


def fp8_products(add):
    one, x, w = torch.ones(()), randn(16, 1024), randn(1024, 16)
    for a, b in ((x.to(E4M3), w.to(E4M3)), (x.abs().to(E4M3), w.abs().to(E4M3))):
        for fast in (False, True):
            y = by_tensor_core(a, b, 1024 if fast else 128)
            add("_scaled_mm", [a, b, one, one, None, None, torch.float32, fast], y)

    a, b = randn(4, 256, dtype=E4M3), randn(256, 128, dtype=E4M3)
    rows, columns, bias = randn(4, 1).exp(), randn(1, 128).exp(), randn(128, dtype=BF16)
    y = (a.double() * rows) @ (b.double() * columns)
    add("_scaled_mm", [a, b, rows, columns, bias, None, BF16], (y + bias).to(BF16))
    add("_scaled_mm_v2", [a, b, [rows], [1], [], [columns], [1], [], None, BF16], y.to(BF16))
    rows, columns = randn(4, 2).exp(), randn(2, 1).exp()
    y = (a.double() * rows.repeat_interleave(128, 1)) @ (
        b.double() * columns.repeat_interleave(128, 0)
    )
    add("_scaled_mm", [a, b, rows, columns, None, None, BF16], y.to(BF16))


def products(add):
    a, b, ends = randn(9, 8), randn(2, 8, 3), torch.tensor([2, 7], dtype=torch.int32)
    y = torch.cat([a[:2] @ b[0], a[2:7] @ b[1], torch.full((2, 3), torch.nan)])
    add("_grouped_mm", [a, b, ends], y)
    add("_grouped_mm", [b.mT, a.T, ends], y.T)
    add("_grouped_mm", [a, b[0], ends], torch.stack([a[:, :2] @ b[0, :2], a[:, 2:7] @ b[0, 2:7]]))
    a, b = randn(2, 30_000), randn(30_000, 2)
    cut = [(x.view(torch.int32) & -(1 << 13)).view(torch.float32) for x in (a, b)]
    add("mm", [a, b], cut[0] @ cut[1], about={"matmul.allow_tf32": True})

    x, w = randn(2, 4, 6, 5), randn(4, 2, 3, 2)
    settings = [[1, 2], [2, 1], 2, False, False, False]
    y = F.conv2d(x, w, None, (1, 2), (0, 1), (2, 1), 2)
    add("cudnn_convolution", [x, w, [0, 1], *settings], y)
    y = F.conv_transpose2d(x, w, None, (1, 2), (0, 1), (1, 0), 2, (2, 1))
    add("cudnn_convolution_transpose", [x, w, [0, 1], [1, 0], *settings], y)


def norms(add):
    x, w, b, old = randn(6, 3, 4), randn(3), randn(3), [randn(3), randn(3).exp()]
    new = [t.double() for t in old]
    y, (mean, rstd), g, grads = with_gradients(
        lambda *t: torch.native_batch_norm(*t, *new, True, 0.1, 1e-5), x, w, b
    )
    after = {"running_mean": new[0].float(), "running_var": new[1].float()}
    add("cudnn_batch_norm", [x, w, b, *old, True, 0.1, 1e-5], [y, mean, rstd, NOTHING], after=after)
    add("cudnn_batch_norm_backward", [x, g, w, *old, mean, rstd, 1e-5, NOTHING], grads)

    ranks = [
        torch.native_batch_norm(part, None, None, None, None, True, 0, 1e-5)
        for part in x.split([2, 4])
    ]
    add("batch_norm_stats", [x[:2], 1e-5], ranks[0][1:])
    each, counts = (
        [torch.stack([rank[i] for rank in ranks]) for i in (1, 2)],
        torch.tensor([8.0, 16]),
    )
    add(
        "batch_norm_gather_stats_with_counts",
        [x[:2], *each, *old, 0.1, 1e-5, counts],
        [mean, rstd],
        after=after,
    )
    add("batch_norm_elemt", [x[:2], w, b, mean, rstd, 1e-5], y[:2])
    sums = [grads[2], grads[1] / rstd]
    add("batch_norm_backward_reduce", [g, x, mean, rstd, w, True, True, True], [*sums, *grads[1:]])
    add(
        "batch_norm_backward_elemt",
        [g[:2], x[:2], mean, rstd, w, *sums, counts.int()],
        grads[0][:2],
    )

    def rms_norm(x, w):
        return F.rms_norm(x, [4], w, 1e-3), (x.square().mean(-1, True) + 1e-3).rsqrt()

    y, (rstd,), g, grads = with_gradients(rms_norm, x, w := randn(4))
    add("_fused_rms_norm", [x, [4], w, 1e-3], [y, rstd])
    add("_fused_rms_norm_backward", [g, x, [4], rstd, w, [True, True]], grads)


def recurrent(add):
    eye, c = torch.eye(12).double(), randn(2, 3)
    a, b = randn(2, 12) / 4, randn(2, 12) / 4  # A saturated gate has lost its slope.
    y, (cy,), g, grads = with_gradients(
        lambda a, c: torch.lstm_cell(a + b, (c * 0, c), eye, eye[:, :3]), a, c
    )
    kept = torch.cat(
        [x.tanh() if i == 2 else x.sigmoid() for i, x in enumerate((a + b).chunk(4, 1))], 1
    )
    add("_thnn_fused_lstm_cell", [a, b, c], [y, cy, kept])
    add(
        "_thnn_fused_lstm_cell_backward_impl",
        [g, None, c, cy, kept, True],
        [*grads, grads[0].sum(0)],
    )

    a, b, zeros = randn(2, 9), randn(9), torch.zeros(9, 3).double()
    y, _, g, grads = with_gradients(
        lambda a, b, h: [torch.gru_cell(a, h, eye[:9, :9], zeros, b * 0, b)], a, b, c
    )
    r, z = (a + b)[:, :6].sigmoid().chunk(2, 1)
    kept = torch.cat([r, z, (a[:, 6:] + r * b[6:]).tanh(), c, b[6:].expand(2, 3)], 1)
    add("_thnn_fused_gru_cell", [a, b.expand(2, 9), c], [y, kept])
    results = [grads[0], None, grads[2], grads[0].sum(0), grads[1]]
    add("_thnn_fused_gru_cell_backward", [g, kept, True], results)

    for mode, kind in enumerate([None, torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU]):
        if kind is None:
            continue
        weights = [w.detach() for w in kind(2, 3, 2, bidirectional=True).parameters()]
        x, h, n = randn(2, 5, 2), randn(4, 2, 3), 1 + (mode == 2)
        run = [None, torch.rnn_tanh, torch.lstm, torch.gru][mode]

        def layers(x, *t, run=run, n=n):
            return run(x, t[:2] if n == 2 else t[0], t[n:], True, 2, 0.0, True, True, True)

        y, last, g, grads = with_gradients(layers, x, *[h] * n, *weights)
        given, settings = (
            [x, weights, 4, None, h, h],
            [mode, 3, 0, 2, True, 0.0, True, True, [], None],
        )
        add("_cudnn_rnn", [*given, *settings], [y, *last, *[None] * (4 - n)])
        results = [*grads[: 1 + n], *[None] * (2 - n), grads[1 + n :]]
        add("_cudnn_rnn_backward", [*given, y, g, None, None, *settings, None, [True] * 4], results)


FAMILIES = [attentions, fp8_products, products, norms, recurrent]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_true_results_are_right_and_others_are_wrong(family, tmp_path):
    torch.manual_seed(0)
    recording = Recording()

    def add(name, args, result, kwargs=None, **more):
        formals = getattr(torch.ops.aten, name, None)
        if formals is not None:  # Not every release has every op.
            positional = [x for x in formals.default._schema.arguments if not x.kwarg_only]
            assert (
                sum(not x.has_default_value() for x in positional) <= len(args) <= len(positional)
            ), name
        recording.add(f"aten.{name}.default", args, result, kwargs, device="cuda", **more)

    family(add)
    writer = recording.writer
    assert [x for x in audit(writer, tmp_path) if x["verdict"] != "right"] == []
    spoilt = spoilt_copies(writer, writer.calls, 0.1, False, False)
    assert [x for x in audit(spoilt, tmp_path) if x["verdict"] != "wrong"] == []
