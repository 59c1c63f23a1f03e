"""Usage: compiled_script.py BACKEND SCENARIO...

Trains small models under torch.compile, and prints a digest of each one's bits. The backend
`faulty` is AOTAutograd with a wrong tanh_backward, and a sin that goes stale on its third call.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

aten = torch.ops.aten
SCENARIOS: dict[str, Callable[[], Any]] = {}


def scenario(function: Callable[[], Any]) -> Callable[[], Any]:
    SCENARIOS[function.__name__] = function
    return function


def faulty(module: Any, inputs: Any) -> Any:
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    sines: list[Any] = []

    def stale_sin(x: Any) -> Any:
        sines.append(x.sin())
        return sines[min(len(sines), 2) - 1]

    def wrong_slope(dy: Any, y: Any) -> Any:
        return dy * (1 - y.abs() ** 2.01)

    def spoil(graph: Any, _: Any) -> Any:
        swaps = {aten.sin.default: stale_sin, aten.tanh_backward.default: wrong_slope}
        for node in graph.graph.nodes:
            node.target = swaps.get(node.target, node.target)
        graph.recompile()
        return make_boxed_func(graph.forward)

    return aot_autograd(fw_compiler=spoil)(module, inputs)


def compiled(function: Any, **options: Any) -> Any:
    return torch.compile(
        function, backend=faulty if sys.argv[1] == "faulty" else sys.argv[1], **options
    )


def train(model: nn.Module, loss: Callable[[int], Any], steps: int = 2) -> Any:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(steps):
        optimizer.zero_grad()
        loss(step).backward()
        optimizer.step()
    return list(model.state_dict().values())


@scenario
def tanh() -> Any:
    layer = nn.Linear(8, 8)

    @compiled
    def network(x: Any) -> Any:
        hidden = layer(x).tanh()  # the line of tanh
        return hidden * 2

    return train(layer, lambda _: network(torch.randn(4, 8)).sum())


@scenario
def sin() -> Any:
    wave = compiled(lambda x: x.sin() + 1)  # the line of sin
    return [wave(torch.randn(8)) for _ in range(3)]


@scenario
def island() -> Any:
    """AOTAutograd traces the backward pass of an f32 layer under the autocast around it."""
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8, bias=False), nn.Linear(8, 8))

    @compiled
    def network(x: Any) -> Any:
        hidden = model[0](x).float()
        with torch.autocast("cpu", enabled=False):
            hidden = model[1](hidden)  # the line of the island
        return model[2](hidden)

    def loss(_: int) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            return network(torch.randn(16, 8)).float().square().mean()

    return train(model, loss)


@scenario
def buffers() -> Any:
    """A bias before a norm has a gradient of 0, and ReLU and pooling make choices."""
    model = nn.Sequential(nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
    network = compiled(model)
    return train(model, lambda _: network(torch.randn(4, 2, 10, 10)).square().mean())


@scenario
def breaks_and_sizes() -> Any:
    layer = nn.Linear(8, 8)

    @compiled
    def network(x: Any, scale: float) -> Any:
        hidden = layer(x).sigmoid()
        torch._dynamo.graph_break()
        return (layer(hidden) * scale).sum() / len(x)

    return train(layer, lambda step: network(torch.randn(3 + step, 8), 0.5 + step), 3)


@scenario
def aliases() -> Any:
    layer = nn.Linear(8, 8)

    @compiled
    def network(x: Any) -> Any:
        x.mul_(2)
        hidden = layer(x).exp()
        return hidden[:2], hidden.t()[1:], x[0]

    def loss(_: int) -> Any:
        x = layer(torch.randn(4, 8))
        return sum(result.square().mean() for result in (*network(x), x))

    return train(layer, loss)


class Halved(torch.autograd.Function):
    """Its gradient is what its author says, and not the derivative."""

    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        return x.cos()

    @staticmethod
    def backward(ctx: Any, dy: Any) -> Any:
        return dy / 2


@scenario
def checkpoints() -> Any:
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2), nn.SiLU())
    inner = compiled(lambda x: Halved.apply(checkpoint(model, x, use_reentrant=False)))

    def loss(_: int) -> Any:
        return checkpoint(lambda x: inner(x).exp(), torch.randn(4, 8), use_reentrant=False).sum()

    return train(model, loss)


@scenario
def draws() -> Any:
    layer = nn.Linear(32, 32)

    @compiled
    def network(x: Any) -> Any:
        hidden = F.dropout(layer(x + torch.randn_like(x)).t(), 0.3)
        kept = torch.rand(len(x), dtype=hidden.dtype) < 0.8
        return F.dropout(hidden * kept, 0.1) + torch.randint(3, (32, 1))

    def loss(_: int) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            return network(torch.randn(50, 32)).float().square().mean()

    return train(layer, loss)


@scenario
def attention_draws() -> Any:
    """Inductor knows the first of these for attention, and the second is."""
    layer = nn.Linear(16, 48)

    @compiled
    def network(x: Any) -> Any:
        q, k, v = layer(x).chunk(3, -1)
        first = F.dropout((q @ k.transpose(-2, -1)).div(4.0).softmax(-1), 0.2) @ v
        return first + F.scaled_dot_product_attention(q, k, v, dropout_p=0.1)

    return train(layer, lambda _: network(torch.randn(2, 2, 8, 16)).square().mean())


@scenario
def some_gradients() -> Any:
    layer, x = nn.Linear(8, 8), torch.randn(4, 8, requires_grad=True)
    used, _ = compiled(lambda x: (layer(x).exp(), x.cos()))(x)
    return torch.autograd.grad(used.sum(), x)


@scenario
def mixed_draws() -> Any:
    model = nn.Sequential(nn.Conv1d(4, 8, 1), nn.Dropout1d(0.3), nn.Dropout(0.3))
    network = compiled(model)
    return train(model, lambda _: network(torch.randn(4, 4, 6)).square().mean())


@scenario
def optimizer_and_inference() -> Any:
    layer = nn.Linear(8, 8)
    optimizer = torch.optim.AdamW(layer.parameters())
    step, network = compiled(optimizer.step), compiled(layer)
    for _ in range(2):
        layer(torch.randn(4, 8)).square().sum().backward()
        step()
    with torch.inference_mode():
        return [network(torch.randn(4, 8))]


@scenario
def opaque() -> Any:
    """An op of the user's runs once for each call, and the autocast around it ends."""
    ran = []

    @torch.library.custom_op("script::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        ran.append(1)
        return x + len(ran)

    counted.register_fake(torch.empty_like)

    @compiled
    def network(x: Any) -> Any:
        with torch.autocast("cpu", torch.float16):
            return counted(x @ x)

    result = network(torch.randn(4, 4))
    assert len(ran) == 1
    assert torch.get_autocast_dtype("cpu") == torch.bfloat16
    return [result]


class Block(nn.Module):
    def __init__(self, width: int, dropout: float, fused: bool) -> None:
        super().__init__()
        self.first, self.second = nn.RMSNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.o = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.dropout, self.fused = nn.Dropout(dropout), fused

    def forward(self, x: Any) -> Any:
        h = self.first(x)
        q, k, v = (f(h).unflatten(-1, (4, -1)).transpose(1, 2) for f in (self.q, self.k, self.v))
        if self.fused:
            h = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            ahead = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
            h = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(ahead, -torch.inf).softmax(-1) @ v
        x = x + self.dropout(self.o(h.transpose(1, 2).flatten(2)))
        return x + self.down(F.gelu(self.up(self.second(x))))


class Decoder(nn.Module):
    def __init__(self, dropout: float = 0, width: int = 64) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(100, width), nn.Linear(width, 100, bias=False)
        self.blocks = nn.Sequential(Block(width, dropout, True), Block(width, dropout, False))

    def forward(self, tokens: Any) -> Any:
        logits = self.head(self.blocks(self.embedding(tokens[:, :-1])))
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def train_decoder(model: nn.Module, network: Any, narrow: bool = False) -> Any:
    def loss(_: int) -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
            return network(torch.randint(100, (4, 33)))

    return train(model, loss, 3)


@scenario
def decoder() -> Any:
    model = Decoder()
    return train_decoder(model, compiled(model))


@scenario
def decoder_bf16() -> Any:
    model = Decoder(dropout=0.1)
    return train_decoder(model, compiled(model), narrow=True)


@scenario
def ddp() -> Any:
    """Dynamo splits the graph at DDP's buckets."""
    model = nn.parallel.DistributedDataParallel(Decoder(width=192), bucket_cap_mb=1)
    torch.manual_seed(dist.get_rank())
    return train_decoder(model, compiled(model))


@scenario
def fsdp() -> Any:
    from torch.distributed.fsdp import fully_shard

    model = Decoder()
    for number, block in enumerate(model.blocks):
        model.blocks[number] = fully_shard(compiled(block))
    torch.manual_seed(dist.get_rank())
    return [tensor.to_local() for tensor in train_decoder(fully_shard(model), model)]


if __name__ == "__main__":
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
    for name in sys.argv[2:]:
        torch.manual_seed(0)
        numbers = [tensor.tolist() for tensor in (*SCENARIOS[name](), torch.rand(1))]
        sys.stdout.write(f"{name} {hashlib.sha256(repr(numbers).encode()).hexdigest()[:16]}\n")
    if dist.is_initialized():
        dist.destroy_process_group()
