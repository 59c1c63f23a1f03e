"""What training calls, as functions of floating tensors, at a size that the caller chooses.

Each entry gives a function and the shapes of its arguments. `n` scales the longest axes: 1 is small
enough for finite differences, and 16 fills vector units and splits sums.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

Layer = tuple[Any, ...]
aten = torch.ops.aten


def classes(count: int, *shape: int) -> torch.Tensor:
    return torch.randint(count, shape, generator=torch.Generator().manual_seed(count))


def fixed(x: torch.Tensor, *shape: int) -> torch.Tensor:
    """Numbers from 0 to 1 that every floating type holds, in x's type."""
    return ((classes(63, *(shape or x.shape)) + 1) / 64).to(x.dtype)


def activations(n: int) -> dict[str, Layer]:
    names = "relu relu6 gelu silu mish elu selu celu softplus hardswish hardsigmoid hardtanh glu"
    names += " leaky_relu logsigmoid softshrink hardshrink sigmoid tanh"
    layers: dict[str, Any] = {name: getattr(F, name) for name in names.split()}
    layers["gelu, by tanh"] = partial(F.gelu, approximate="tanh")
    layers["softmax"], layers["log_softmax"] = (
        partial(f, dim=-1) for f in (F.softmax, F.log_softmax)
    )
    layers["softmax of columns"] = partial(F.softmax, dim=0)
    return {name: (layer, (3 * n, 6 * n)) for name, layer in layers.items()}


def images(n: int) -> dict[str, Layer]:
    x, volume = (2, 4, 3 + n, 4 + n), (1, 2, 3, 3 + n // 2, 4)
    layers: dict[str, Layer] = {
        "conv1d": (partial(F.conv1d, stride=2, padding=1), (2, 3 * n, 7), (2, 3 * n, 3), (2,)),
        "conv2d": (partial(F.conv2d, padding=1), x, (2 * n, 4, 3, 3), (2 * n,)),
        "grouped conv2d": (partial(F.conv2d, padding=2, dilation=2, groups=2), x, (4, 2, 2, 3)),
        "depthwise conv2d": (partial(F.conv2d, stride=2, padding=1, groups=4), x, (4, 1, 3, 3)),
        "conv3d": (F.conv3d, volume, (3, 2, 2, 2, 2), (3,)),
        "transposed conv2d": (
            partial(F.conv_transpose2d, stride=2, padding=1, output_padding=1, groups=2),
            *(x, (4, 1, 3, 2), (2,)),
        ),
        "avg_pool2d": (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), x),
        "avg_pool2d, inside": (lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), x),
        "max_pool2d": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), x),
        "adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, (3, 2)), x),
        "adaptive_max_pool2d": (lambda x: F.adaptive_max_pool2d(x, (3, 2)), x),
        "max_pool3d": (lambda x: F.max_pool3d(x, 2, 1), volume),
        "unfold": (lambda x: F.unfold(x, 2, padding=1), x),
        "affine_grid": (lambda x: aten.affine_grid_generator(x, [2, 1, 3, 4], False), (2, 2, 3)),
    }
    for mode in ("reflect", "replicate"):
        layers[f"pad, {mode}"] = (partial(F.pad, pad=(2, 1, -1, 3), mode=mode), x)
    for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        resize = partial(F.interpolate, mode=mode)
        layers[f"{mode}, up"] = (partial(resize, scale_factor=1.7), x)
        if mode.startswith("bi"):
            layers[f"{mode}, corners"] = (partial(resize, size=(7, 9), align_corners=True), x)
            layers[f"{mode}, antialiased"] = (partial(resize, size=(3, 2), antialias=True), x)
    for mode, padding in (("bilinear", "zeros"), ("bilinear", "reflection"), ("bicubic", "border")):
        sample = partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=False)
        layers[f"grid_sample, {mode}, {padding}"] = (sample, x, (2, 2 * n, 3, 2))
    return layers


def norms(n: int) -> dict[str, Layer]:
    x, gain, row = (3, 4, 2 * n, 3 * n), (4,), (5 * n,)

    def running(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor, training: bool) -> torch.Tensor:
        return F.batch_norm(x, fixed(w), fixed(w), w, b, training)

    return {
        "layer_norm": (lambda x, w, b: F.layer_norm(x, row, w, b), (3 * n, *row), row, row),
        "rms_norm": (lambda x, w: F.rms_norm(x, row, w, 1e-5), (3 * n, *row), row),
        "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), x, gain, gain),
        "batch_norm": (partial(running, training=True), x, gain, gain),
        "batch_norm, frozen": (partial(running, training=False), x, gain, gain),
        "weight_norm": (lambda v, g: torch._weight_norm(v, g, 0), (3, *row), (3, 1)),
    }


def losses(n: int) -> dict[str, Layer]:
    x, labels = (4 * n, 5 * n), classes(5 * n, 4 * n)
    lists = torch.tensor([[3, 0, -1, 1, 2]]).repeat(4 * n, 1)
    frames, lengths = [5 + n, 4 + n], [3, 2]
    targets = torch.tensor([[1, 1, 2], [3, 1, 0]])
    layers: dict[str, Layer] = {
        name: (lambda x, name=name: getattr(F, name)(x, fixed(x)), x)
        for name in ("mse_loss", "huber_loss", "smooth_l1_loss", "soft_margin_loss")
    }
    return layers | {
        "binary_cross_entropy": (lambda x: F.binary_cross_entropy(x.sigmoid(), fixed(x)), x),
        "with logits": (lambda x: F.binary_cross_entropy_with_logits(x, fixed(x)), x),
        "nll_loss": (
            lambda x: F.nll_loss(x, labels, fixed(x, 5 * n), ignore_index=int(labels[0])),
            x,
        ),
        "nll_loss2d": (lambda x: F.nll_loss(x, classes(3, 2, n, 4 * n)), (2, 3, n, 4 * n)),
        "cross_entropy": (lambda x: F.cross_entropy(x, labels, label_smoothing=0.1), x),
        "multi_margin_loss": (lambda x: F.multi_margin_loss(x, labels, p=2), x),
        "multilabel_margin_loss": (lambda x: F.multilabel_margin_loss(x, lists), (4 * n, 5)),
        "ctc_loss": (
            lambda x: F.ctc_loss(x.log_softmax(2), targets, frames, lengths),
            (5 + n, 2, 4),
        ),
        "cdist": (partial(torch.cdist, p=3), (3, 4 * n), (2, 4 * n)),
        "pdist": (F.pdist, (4, 3 * n)),
    }


def sequences(n: int) -> dict[str, Layer]:
    table, ids, starts = (6 * n, 3 * n), classes(6 * n, 9 * n), torch.tensor([0, 4, 4, 6])
    q, k = (2, 2, 3 * n, 4), (2, 2, 4 * n, 4)
    attend = F.scaled_dot_product_attention

    def lstm(x: torch.Tensor, h: torch.Tensor, c: torch.Tensor, *weights: torch.Tensor) -> Any:
        scaled = [w / n for w in weights] if n > 1 else weights
        return torch.lstm(x, (h, c), scaled, True, 1, 0.0, True, False, False)[0]

    layers: dict[str, Layer] = {
        "embedding": (lambda w: F.embedding(ids, w), table),
        "weighted bags": (
            lambda w, s: F.embedding_bag(ids, w, starts, mode="sum", per_sample_weights=s),
            *(table, (9 * n,)),
        ),
        "attention": (attend, q, k, k),
        "causal attention": (partial(attend, is_causal=True, scale=0.3), q, k, k),
        "grouped attention": (partial(attend, enable_gqa=True), (2, 4, 3 * n, 4), k, k),
        "masked attention": (
            lambda q, k, v: attend(q, k, v, classes(3, 3 * n, 4 * n) > 0),
            q,
            k,
            k,
        ),
        "lstm": (
            lstm,
            (2 + n, 2, 3),
            *[(1, 2, 2 * n)] * 2,
            (8 * n, 3),
            (8 * n, 2 * n),
            *[(8 * n,)] * 2,
        ),
    }
    for mode in ("sum", "mean", "max"):
        bags = partial(F.embedding_bag, ids, offsets=starts, mode=mode, padding_idx=int(ids[1]))
        layers[f"bags, {mode}"] = (bags, table)
    return layers


def layers(n: int) -> dict[str, Layer]:
    return activations(n) | images(n) | norms(n) | losses(n) | sequences(n)
