"""PyTorch: where a finite mask hides every key, the CPU's fused attention averages the values, but
its backward gives each of them the whole gradient. The saved log-sum-exp has lost their number."""

import torch

q, v = torch.zeros(1, 1, 4, 8), torch.ones(1, 1, 4, 8, requires_grad=True)
mask = torch.full((4, 4), torch.finfo().min)
torch.nn.functional.scaled_dot_product_attention(q, q, v, mask).sum().backward()
assert v.grad.max().item() == 1, f"the gradient is {v.grad.max().item()}, not 1"
