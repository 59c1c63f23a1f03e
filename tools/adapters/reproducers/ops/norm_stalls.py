"""PyTorch: on the CPU, the L2 norm adds its squares in a few running f32 sums, which stall."""

import torch

x = torch.full((1 << 22,), 0.1)
norm = torch.linalg.vector_norm(x).item()
assert abs(norm / 204.8 - 1) < 2e-4, f"the norm is {norm}, not 204.8"
