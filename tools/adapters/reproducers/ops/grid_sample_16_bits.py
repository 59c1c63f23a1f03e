"""PyTorch: on the CPU, grid_sample finds pixels' places in 16 bits, and so reads the wrong ones, or
even memory outside a large image."""

import torch

torch.manual_seed(0)
image, grid = torch.ones(1, 1, 300, 300).bfloat16(), torch.rand(1, 20, 20, 2).bfloat16() - 0.5
samples = torch.nn.functional.grid_sample(image, grid, align_corners=False)
assert (samples - 1).abs().max() < 0.1, f"an image of ones gives {samples.min()} to {samples.max()}"
