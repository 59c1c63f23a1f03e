"""Paddle: on the CPU, a repeated token's gradient is added up in the table's 16-bit type."""

import paddle

paddle.set_device("cpu")
table = paddle.zeros([1, 1], "bfloat16")
table.stop_gradient = False
paddle.nn.functional.embedding(paddle.zeros([1024], "int64"), table).astype(
    "float32"
).sum().backward()
gradient = table.grad.astype("float32").item()
assert gradient == 1024, f"1024 uses give the gradient {gradient}"
