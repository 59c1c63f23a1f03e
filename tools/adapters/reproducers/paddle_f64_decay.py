"""Paddle: Momentum and AdamW round their weight decay to f32, even for an f64 parameter."""

import paddle

paddle.set_default_dtype("float64")
weights = {}
for kind in (paddle.optimizer.SGD, paddle.optimizer.Momentum, paddle.optimizer.AdamW):
    w = paddle.create_parameter([1], "float64")
    w.set_value(paddle.ones([1]))
    (w * 0).sum().backward()
    kind(learning_rate=1.0, parameters=[w], weight_decay=0.1).step()
    weights[kind.__name__] = w.item()
assert all(abs(weight - 0.9) < 1e-15 for weight in weights.values()), weights
