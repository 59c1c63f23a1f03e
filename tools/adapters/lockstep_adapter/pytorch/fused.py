"""The ops that PyTorch's users call as one function: attention, and a loss with its reduction."""

from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..job import Op
from ..model import Tensor, reduced_loss

BACKENDS = {
    "auto": None,
    "math": SDPBackend.MATH,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


def _one_mask(mask: Tensor, causal: bool, queries: int, keys: int) -> Tensor:
    """PyTorch takes a mask or is_causal, never both, and its fused kernels want four axes."""
    mask = mask.reshape([1] * (4 - mask.ndim) + list(mask.shape))
    if not mask.is_floating_point():
        mask = mask != 0
    if causal:
        seen = torch.ones(queries, keys, dtype=torch.bool, device=mask.device).tril()
        return torch.where(seen, mask, -torch.inf) if mask.is_floating_point() else seen & mask
    return mask.expand(-1, -1, queries, keys).contiguous()


def attention(
    op: Op, q: Tensor, k: Tensor, v: Tensor, mask: Tensor = None, *, backend: str = "auto"
) -> Tensor:
    causal = bool(op.attrs["causal"])
    if mask is not None:
        mask, causal = _one_mask(mask, causal, q.shape[2], k.shape[2]), False
    chosen = BACKENDS[backend]
    # The twin runs every job in f64 too, which on a GPU only the math backend has.
    spare = [SDPBackend.MATH] if q.dtype == torch.float64 and q.is_cuda else []
    with nullcontext() if chosen is None else sdpa_kernel([chosen, *spare]):
        return F.scaled_dot_product_attention(
            q, k, v, mask, 0.0, causal, scale=op.attrs["scale"], enable_gqa=q.shape[1] != k.shape[1]
        )


def cross_entropy(
    op: Op, logits: Tensor, labels: Tensor, all_labels: Tensor = None, *, summed: bool = False
) -> Tensor:
    """`summed` does without PyTorch's own mean, which DTensor gets wrong."""
    rows = logits.flatten(0, -2) if logits.ndim > 1 else logits.unsqueeze(0)
    options = {}
    if op.op == "token_cross_entropy":
        options["ignore_index"] = op.attrs["ignore_index"]
        options["label_smoothing"] = op.attrs["smoothing"]

    def loss(reduction: str) -> Tensor:
        if summed and reduction == "mean":
            return loss("sum") / (labels != op.attrs.get("ignore_index", -100)).sum()
        return F.cross_entropy(rows, labels.flatten(), reduction=reduction, **options)

    if op.reduction:
        return reduced_loss(op.reduction, loss, labels, all_labels)
    return loss("none").reshape(labels.shape)
