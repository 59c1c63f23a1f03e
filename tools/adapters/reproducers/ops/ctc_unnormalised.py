"""PyTorch: ctc_loss adds the probabilities to its gradient. A log_softmax just before it takes them
out again, but scores that were scaled or given a prior train on the wrong gradient."""

import torch

scores = torch.zeros(1, 1, 2, requires_grad=True)
torch.nn.functional.ctc_loss(scores, torch.tensor([[1]]), [1], [1]).backward()
assert scores.grad.flatten().tolist() == [0, -1], f"the gradient is {scores.grad}, not [0, -1]"
