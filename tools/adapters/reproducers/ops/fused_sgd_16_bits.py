"""PyTorch: on the CPU, fused SGD leaves a 16-bit parameter as it was, but for its last elements."""

import torch

weight = torch.ones(64, dtype=torch.bfloat16, requires_grad=True)
weight.grad = torch.ones_like(weight)
torch.optim.SGD([weight], lr=0.5, fused=True).step()
assert weight[0].item() == 0.5, f"the weight is {weight[0].item()}, not 0.5"
