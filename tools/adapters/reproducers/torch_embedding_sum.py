"""PyTorch: on the CPU, a repeated token's gradient is added up in the table's 16-bit type.

The running sum stops growing at 256 in bf16, and at 2,048 in f16.
"""

import torch

table = torch.zeros(1, 1, dtype=torch.bfloat16, requires_grad=True)
torch.nn.functional.embedding(torch.zeros(1024, dtype=torch.int64), table).sum().backward()
assert table.grad.item() == 1024, f"1024 uses give the gradient {table.grad.item()}"
