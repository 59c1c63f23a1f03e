"""Paddle: with NumPy 2.4, float() of a tensor of shape [1] raises TypeError.

GradScaler prints its scale that way as it shrinks it, so on a GPU an overflow ends training.
"""

import paddle

assert float(paddle.to_tensor([1024.0])) == 1024
