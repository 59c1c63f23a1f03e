"""Paddle: cross_entropy's mean counts the ignored labels if ignore_index is negative, as it is by
default."""

import paddle
from paddle.nn.functional import cross_entropy

logits = paddle.zeros([2, 3])
alone = cross_entropy(logits[:1], paddle.to_tensor([1])).item()
padded = cross_entropy(logits, paddle.to_tensor([1, -100]), ignore_index=-100).item()
assert padded == alone, f"padding multiplies the loss by {padded / alone}"
