"""PyTorch: the gradient of x / y for y forms x / y / y in its own type before it multiplies by dy.

That underflows or overflows although the gradient itself is an ordinary number.
"""

import torch

y = torch.tensor(2.0**13, dtype=torch.float16, requires_grad=True)
(torch.tensor(1.0, dtype=torch.float16) / y).backward(torch.tensor(2.0**15, dtype=torch.float16))
assert y.grad.item() == -(2.0**-11), f"the gradient is {y.grad.item()}, not -2^-11"
