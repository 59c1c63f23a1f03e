"""Holds the lists declared for torch:cuda against PyTorch's CUDA autocast, run on fake tensors."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
ops = importlib.import_module("lockstep_adapter.pytorch.ops")

LISTS = ops.AUTOCAST["cuda"]
OP = SimpleNamespace(
    attrs={"from": 0, "to": 1, "divisor": 16, "eps": 1e-5, "p": 0.5, "a": 0, "b": 1}
    | {"ignore_index": -100, "smoothing": 0.1, "causal": 1, "scale": 0.5}
    | dict.fromkeys(("axis", "keepdim", "approximate", "transpose_a", "transpose_b"), 0),
    outputs=[SimpleNamespace(shape=[4, 4])],
    op="token_cross_entropy",
    reduction=None,
)


def result_type(name: str, dtype: torch.dtype) -> torch.dtype:
    x, row = (torch.empty(shape, dtype=dtype, device="cuda") for shape in ((4, 4), (4,)))
    ids = torch.empty(4, dtype=torch.int64, device="cuda")
    inputs = {
        **dict.fromkeys(("add", "sub", "mul", "div", "matmul", "mse", "concat"), (x, x)),
        **dict.fromkeys(
            ("embedding", "cross_entropy", "token_cross_entropy", "counted_mean"), (x, ids)
        ),
        "attention": (x.reshape(1, 1, 4, 4),) * 3,
        "layer_norm": (x, row, row),
        "weighted_mean": (x, x, torch.empty((), dtype=dtype, device="cuda")),
    }
    return ops.TorchOps.kernels[name](OP, *inputs.get(name, (x,))).dtype


with FakeTensorMode():
    torch.set_autocast_enabled("cuda", True)  # torch.autocast would see that there is no GPU
    for name in ops.TorchOps.kernels.keys() - {"cast"}:
        for given in (torch.float16, torch.float32):
            wide = name in LISTS["wide"] + LISTS["widened"]
            declared = torch.float16 if name in LISTS["low"] else torch.float32 if wide else given
            assert result_type(name, given) == declared, (name, given)
