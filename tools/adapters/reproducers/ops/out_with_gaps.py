"""PyTorch: on the CPU, some ops write to an `out=` tensor as if it were contiguous."""

import torch

aten, x = torch.ops.aten, torch.arange(1.0, 17).view(1, 1, 4, 4)
wrong = []
for op, args in ((aten.gelu, []), (aten.avg_pool3d, [[1, 1, 1]]), (aten.narrow_copy, [2, 0, 4])):
    out = torch.zeros(*x.shape, 2)[..., 0]
    op(x, *args, out=out)
    if not torch.allclose(out, op(x, *args)):
        wrong.append(str(op))
assert not wrong, f"{wrong} wrote to the wrong places"
