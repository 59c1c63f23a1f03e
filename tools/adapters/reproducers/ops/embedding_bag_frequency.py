"""PyTorch: on the CPU, EmbeddingBag's scale_grad_by_freq divides by the count of another index."""

import torch

table = torch.ones(2, 1, requires_grad=True)
bags = torch.tensor([[0, 0, 0, 1]])
torch.nn.functional.embedding_bag(bags, table, mode="sum", scale_grad_by_freq=True).backward()
assert table.grad[1].item() == 1, f"the gradient is {table.grad[1].item()}, not 1"
