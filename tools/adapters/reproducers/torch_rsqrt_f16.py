"""PyTorch: the gradient of rsqrt cubes the result in its own type, which overflows f16 above 40.3.

So an RMS norm in f16 has no finite gradient once its input's RMS is below 0.025.
"""

import torch

x = torch.tensor(2.0**-12, dtype=torch.float16, requires_grad=True)
x.rsqrt().backward(torch.tensor(2.0**-10, dtype=torch.float16))
assert x.grad.item() == -128, f"the gradient is {x.grad.item()}, not -128"
