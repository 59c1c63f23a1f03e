"""PyTorch before 2.13: a cast to E4M3 gives NaN past 464, where later versions give 448."""

import torch

result = torch.tensor(465.0).to(torch.float8_e4m3fn).item()
assert result == 448, f"465 becomes {result}"
