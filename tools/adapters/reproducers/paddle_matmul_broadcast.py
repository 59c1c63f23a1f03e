"""Paddle: on the CPU, the backward pass of a matmul of 4 axes by 3 raises InvalidArgument."""

import os
import traceback

import paddle

a = paddle.ones([2, 3, 3, 4])
b = paddle.ones([3, 4, 5])
a.stop_gradient = b.stop_gradient = False
try:
    paddle.matmul(a, b).sum().backward()
except ValueError:
    traceback.print_exc()
    os._exit(1)  # after this error, a normal exit never ends
