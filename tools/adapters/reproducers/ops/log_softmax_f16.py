"""PyTorch: on the CPU, log_softmax and logsumexp round their sum to f16, where it can overflow.

A large vocabulary whose logits are still alike is enough.
"""

import torch

logits = torch.zeros(1, 128_256, dtype=torch.float16)
results = [-logits.log_softmax(1).max().item(), logits.logsumexp(1).item()]
assert all(abs(x - 11.76) < 0.02 for x in results), f"they give {results}, not 11.76"
