"""PyTorch: nll_loss keeps its count of targets in f16, which overflows past 65,504."""

import torch

scores = torch.full((70_000, 1), -0.5, dtype=torch.float16)
loss = torch.nn.functional.nll_loss(scores, torch.zeros(70_000, dtype=torch.long))
assert abs(loss.item() - 0.5) < 0.01, f"the mean loss is {loss.item()}, not 0.5"
