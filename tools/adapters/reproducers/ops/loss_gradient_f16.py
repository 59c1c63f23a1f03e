"""PyTorch: on the CPU, a mean loss's backward applies 1/n apart from the incoming gradient, in f16.

mse_loss and huber_loss apply it first and underflow, whatever the loss scale. binary_cross_entropy
applies it last and overflows.
"""

import torch
import torch.nn.functional as F

x = torch.full((1 << 16,), 2.0**-11, dtype=torch.float16, requires_grad=True)
scale = torch.tensor(1024.0, dtype=torch.float16)
small = torch.autograd.grad(F.mse_loss(x, torch.zeros_like(x)), x, scale)[0][0].item()
large = torch.autograd.grad(F.binary_cross_entropy(x, torch.ones_like(x)), x, scale)[0][0].item()
assert (small, large) == (2**-16, -32), f"the gradients are {small} and {large}, not 1.5e-5 and -32"
