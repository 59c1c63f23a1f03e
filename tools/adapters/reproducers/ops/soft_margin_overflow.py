"""PyTorch: soft_margin_loss stores exp(-x * y) in its input's type, so f16 overflows past 11."""

import torch

x = torch.tensor([-12.0], dtype=torch.float16, requires_grad=True)
loss = torch.nn.functional.soft_margin_loss(x, torch.ones_like(x))
loss.backward()
assert loss.item() == 12, f"the loss is {loss.item()}, not 12; its gradient is {x.grad.item()}"
