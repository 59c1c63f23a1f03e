"""PyTorch: on the CPU, a channels-last group norm finds its variance as the mean square less the
squared mean, which cancels when the mean is large."""

import torch

torch.manual_seed(0)
x = (torch.randn(1, 4, 8, 8) + 1000).contiguous(memory_format=torch.channels_last)
spread = torch.nn.functional.group_norm(x, 1).std().item()
assert abs(spread - 1) < 5e-3, f"the result's standard deviation is {spread}, not 1"
