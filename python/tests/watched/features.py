"""Uses PyTorch's less common features, and prints a digest of what each gives."""

import copy
import hashlib
import io
import signal
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.utils import checkpoint, data, flop_counter
from torch.utils._pytree import tree_leaves


def feature(function: Callable[[], Any]) -> None:
    torch.manual_seed(0)
    try:
        values = [x.tolist() if torch.is_tensor(x) else x for x in tree_leaves(function())]
        print(function.__name__, hashlib.sha1(repr(values).encode()).hexdigest(), flush=True)
    except Exception as error:
        print(function.__name__, "raised", repr(error)[:200], flush=True)


def gradients(model: nn.Module, loss: torch.Tensor) -> Any:
    return loss, torch.autograd.grad(loss, list(model.parameters()))


@feature
def loader() -> Any:
    rows = data.TensorDataset(torch.randn(8, 3))
    return list(data.DataLoader(rows, 2, shuffle=True, num_workers=2))


@feature
def scripted() -> Any:
    model = torch.jit.script(nn.Sequential(nn.Linear(3, 3), nn.GELU()))
    traced = torch.jit.trace(nn.Linear(3, 3), torch.randn(2, 3))
    return [gradients(model, traced(model(torch.randn(2, 3))).sum()) for _ in range(3)]


@feature
def exported() -> Any:
    x = torch.randn(2, 3)
    return torch.export.export(nn.Linear(3, 3), (x,)).run_decompositions().module()(x)


@feature
def higher_order() -> Any:
    x = torch.randn(3)
    return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,))


@feature
def other_modes() -> Any:
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.Linear(3, 3))
    saved = lambda: checkpoint.create_selective_checkpoint_contexts([torch.ops.aten.addmm.default])  # noqa: E731
    with flop_counter.FlopCounterMode(display=False) as counter, torch.device("cpu"):
        model(torch.randn(2, 3))
    y = checkpoint.checkpoint(model, torch.randn(2, 3), use_reentrant=False, context_fn=saved)
    return counter.get_total_flops(), gradients(model, y.sum())


@feature
def derivatives() -> Any:
    model, x = (
        nn.Sequential(nn.Conv1d(2, 2, 3), nn.Tanh()),
        torch.randn(2, 2, 9, requires_grad=True),
    )
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(x, x * 2))).tangent
    return (
        gradients(model, slope.norm()),
        tangent,
        torch.func.hessian(lambda v: (v**3).sum())(x[0, 0]),
    )


@feature
def subclasses() -> Any:
    class Tagged(torch.Tensor):
        pass

    x = torch.randn(3, requires_grad=True)
    y = (x.as_subclass(Tagged) * 2).sin()
    jagged = torch.nested.nested_tensor([torch.randn(2, 3), torch.randn(4, 3)], layout=torch.jagged)
    return (
        type(y).__name__,
        torch.autograd.grad(y.sum(), x),
        F.linear(jagged, torch.randn(2, 3)).values(),
    )


@feature
def stored() -> Any:
    model, file = copy.deepcopy(nn.LSTM(3, 3)).share_memory(), io.BytesIO()
    torch.save(model.state_dict(), file)
    torch.utils.swap_tensors(torch.randn(3), torch.randn(3) * 2)
    return torch.load(io.BytesIO(file.getvalue())), model(torch.randn(4, 2, 3))


@feature
def fast_paths() -> Any:
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    padding = torch.arange(5) >= torch.tensor([[3], [5]])
    quantized = torch.quantize_per_tensor(torch.randn(4), 0.1, 0, torch.qint8).dequantize()
    with torch.no_grad():
        return model(torch.randn(2, 5, 8), src_key_padding_mask=padding), quantized


@feature
def scaled() -> Any:
    model, scaler = nn.Linear(300, 300), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(6):
        with torch.autocast("cpu", torch.float16):
            scaler.scale(model(torch.randn(4, 300)).float().sum(1).mean() * 4).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return model.weight, scaler.get_scale()


@feature
def interrupted() -> Any:
    def expire(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, expire)
    for _ in range(20):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.003)
            while True:
                torch.ones(3) + 1
        except TimeoutError:
            pass
