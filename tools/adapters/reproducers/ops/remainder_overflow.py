"""PyTorch: on the CPU, the vectorised remainder is NaN where the quotient would overflow f32."""

import torch

rest = torch.full((64,), 8.0) % torch.full((64,), 2.0**-126)
assert rest[0].item() == 0, f"the remainder is {rest[0].item()}, not 0"
