"""PyTorch: many CPU kernels keep a running sum in 16 bits, so in bf16 it stalls at 256 ones."""

import torch
import torch.nn.functional as F


def ones(*shape: int) -> torch.Tensor:
    return torch.ones(shape, dtype=torch.bfloat16, requires_grad=True)


def gradient(y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(y, x, torch.ones_like(y))[0]


first = torch.zeros(1024, dtype=torch.long)
bias, row, pixel = ones(1), ones(1, 1), ones(1, 1, 1, 1)
sums = {
    "layer_norm's bias": gradient(F.layer_norm(ones(1024, 1), [1], ones(1), bias), bias),
    "embedding": gradient(F.embedding(first, row), row),
    "embedding_bag": gradient(F.embedding_bag(first[:, None], row, mode="max"), row),
    "indexing": gradient(row[first], row),
    "replicated padding": gradient(F.pad(pixel, (0, 31, 0, 31), "replicate"), pixel),
    "grid_sample": gradient(F.grid_sample(pixel, ones(1, 32, 32, 2), align_corners=True), pixel),
    "adaptive_avg_pool3d": F.adaptive_avg_pool3d(ones(1, 1, 16, 16, 8), (2, 1, 1)).max() * 1024,
    "addbmm": torch.addbmm(row * 0, ones(1024, 1, 1), ones(1024, 1, 1)),
    "histc": torch.histc(ones(1024).detach(), 1),
}
short = {name: total.item() for name, total in sums.items() if total.item() != 1024}
assert not short, f"1024 ones add up to {short}"
