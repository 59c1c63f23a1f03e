"""PyTorch: GradScaler looks for overflows before it unscales, and not after.

Once the scale has shrunk below 1, a gradient can overflow as it is unscaled, and is then applied.
"""

import torch

weight = torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], lr=0.1)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**-10)
scaler.scale((weight * 1e20).sum() * 1e20).backward()
scaler.step(optimizer)
assert weight.item() == 1, f"the step was not skipped, and the weight is {weight.item()}"
