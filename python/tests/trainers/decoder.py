"""Trains a small decoder. Each word on the command line turns on a feature, or plants a bug.

A word such as `parts=4` sets a number. python/tests/comparisons.py lists the pairs of commands.
"""

from __future__ import annotations

import contextlib
import copy
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

WORDS = dict((word + "=1").split("=")[:2] for word in sys.argv[1:])
WIDTH, HEADS, VOCABULARY, BATCH, PADDING = 32, 2, 61, 8, -100


def on(word: str) -> bool:
    return word in WORDS


def number(word: str, default: float) -> Any:
    return type(default)(WORDS.get(word, default))


class WrongGelu(torch.autograd.Function):
    """Its backward leaves a term out."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return F.gelu(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient * torch.special.ndtr(context.saved_tensors[0])


class Activation(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if on("relu"):
            return x.relu()
        if on("gelu-backward"):
            return WrongGelu.apply(x)
        return F.gelu(x, approximate="tanh" if on("gelu-tanh") else "none")


def rotate(x: Tensor) -> Tensor:
    length, half = x.shape[-2], x.shape[-1] // 2
    places = torch.arange(length).float() + number("offset", 0)
    rates = 100.0 ** (-torch.arange(half) / half)
    with contextlib.nullcontext() if on("rope-downcast") else torch.autocast("cpu", enabled=False):
        angles = places[:, None] @ rates[None]
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b = x[..., :half], x[..., half:]
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


class Attention(nn.Module):
    def __init__(self, faulty: bool) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.scale = (WIDTH // HEADS) ** -0.5 * (1.01 if faulty and on("scale") else 1)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        if on("offset"):
            q, k = rotate(q), rotate(k)
        if on("sdpa"):
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=self.scale)
        else:
            future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1 + on("peeks"))
            y = (q @ k.mT * self.scale).masked_fill(future, -torch.inf).softmax(-1) @ v
        return self.out(y.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, last: bool) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH)
        self.attention = Attention(faulty=last)
        self.norm2 = nn.LayerNorm(WIDTH, eps=1e-6 if last and on("epsilon") else 1e-5)
        self.up, self.activation = nn.Linear(WIDTH, 2 * WIDTH), Activation()
        self.down, self.drop = nn.Linear(2 * WIDTH, WIDTH), nn.Dropout(number("dropout", 0.0))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        return x + self.drop(self.down(self.activation(self.up(self.norm2(x)))))


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(number("vocabulary", VOCABULARY), WIDTH)
        self.blocks = nn.ModuleList([Block(last=False), Block(last=True)])
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, self.embed.num_embeddings, bias=False)
        self.embed.weight = self.head.weight
        if on("untied"):
            self.head.weight = nn.Parameter(self.embed.weight.detach().clone())

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        x = x.detach() if on("frozen-input") else x
        for block in self.blocks:
            if on("checkpoint") or on("reentrant"):
                options = {"use_reentrant": on("reentrant"), "preserve_rng_state": not on("redraw")}
                x = checkpoint(block, x, **options)
            else:
                x = block(x)
        return self.head(self.norm(x))


def wrap(model: Decoder) -> nn.Module:
    wrapped: nn.Module = model
    if on("ddp"):
        wrapped = nn.parallel.DistributedDataParallel(model)
    if on("fsdp") or on("tp"):
        from torch.distributed import device_mesh, fsdp
        from torch.distributed.tensor import parallel

        mesh = device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
        policy = fsdp.MixedPrecisionPolicy(torch.bfloat16 if on("fsdp-bf16") else None)
        for module in (*model.blocks, model) if on("fsdp") else ():
            fsdp.fully_shard(module, mesh=mesh, mp_policy=policy)
        for block in model.blocks if on("tp") else ():
            plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
            parallel.parallelize_module(block, mesh, plan)
    return torch.compile(wrapped, fullgraph=not on("ddp")) if on("compile") else wrapped


def make_optimizer(parameters: list[Tensor]) -> torch.optim.Optimizer:
    parameters = parameters[:-1] if on("forgets-one") else parameters
    if on("sgd"):
        return torch.optim.SGD(parameters, 0.1, momentum=0.9)
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in parameters if p.ndim == 1], "weight_decay": 0.1 * on("decays-all")},
    ]
    options = {"lr": 3e-3, "betas": (0.9, number("beta2", 0.95)), "fused": on("fused") or None}
    if on("zero"):
        from torch.distributed.optim import ZeroRedundancyOptimizer

        return ZeroRedundancyOptimizer(groups, torch.optim.AdamW, **options)
    return torch.optim.AdamW(groups, **options)


def micro_batches(step: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Tokens, labels, and what their summed loss is divided by."""
    generator = torch.Generator().manual_seed(number("data", 0) + 100 * number("seed", 0) + step)
    rows = torch.randint(number("vocabulary", VOCABULARY), (BATCH, 13), generator=generator)
    tokens, labels = rows[:, :-1], (rows[:, :-1] if on("unshifted") else rows[:, 1:]).clone()
    labels[0, -3:] = PADDING
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if on("ddp") or on("fsdp") else (0, 1)
    parts, counted = number("parts", 1), (labels != PADDING).sum()
    shard = slice(0 if on("same-shard") else rank, None, ranks)
    for x, y in zip(tokens[shard].chunk(parts), labels[shard].chunk(parts)):
        if on("mean-of-means"):
            yield x, y, (y != PADDING).sum() * parts
        else:
            yield x, y, counted / (ranks**2 if on("sums-ranks") else ranks) / number("undivided", 1)


def backward(model: nn.Module, scaler: Any, step: int) -> None:
    narrow = torch.float16 if on("f16") else torch.bfloat16
    mixed = not (on("f32") or on("pure") or on("masters") or on("fsdp-bf16"))
    for part, (tokens, labels, count) in enumerate(micro_batches(step)):
        if on("overwrites"):
            model.zero_grad()
        holds_back = on("ddp") and (part + 1 < number("parts", 1)) != on("syncs-early")
        with model.no_sync() if holds_back else contextlib.nullcontext():
            with torch.autocast("cpu", narrow, enabled=mixed):
                logits = (model.module if on("bypasses") else model)(tokens)
            loss = F.cross_entropy(logits.float().flatten(0, 1), labels.flatten(), reduction="sum")
            scaler.scale(loss / count).backward()


def clip(parameters: list[Tensor], optimizer: torch.optim.Optimizer, scaler: Any) -> None:
    if not on("clips-scaled"):
        scaler.unscale_(optimizer)
    if on("clips-shards"):
        shards = [p.grad.to_local() for p in parameters]
        norm = torch.cat([shard.flatten() for shard in shards]).norm()
        torch._foreach_mul_(shards, min(1.0, number("clip", 1.0) / (float(norm) + 1e-6)))
    elif on("own-clip"):
        norm = torch.cat([p.grad.flatten() for p in parameters]).norm()
        torch._foreach_mul_([p.grad for p in parameters], (number("clip", 1.0) / norm).clamp(max=1))
    else:
        nn.utils.clip_grad_norm_(parameters, number("clip", 1.0))


def train() -> None:
    torch.manual_seed(number("seed", 0) + number("weights", 0))
    bare = Decoder().to(torch.bfloat16 if on("pure") else torch.float32)
    average = copy.deepcopy(bare).requires_grad_(False) if on("average") else None
    masters = [p.detach().clone() for p in bare.parameters()] if on("masters") else []
    model = wrap(bare.bfloat16() if masters else bare)
    trained = masters or list(model.parameters())
    optimizer = make_optimizer(trained)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    scaler = torch.amp.GradScaler("cpu", number("loss-scale", 1024.0), enabled=on("f16"))
    for step in range(number("steps", 3)):
        if step == number("resumes", -1):
            state, optimizer = optimizer.state_dict(), make_optimizer(trained)
            optimizer.load_state_dict({**state, "state": {}} if on("loses-state") else state)
            schedule.optimizer = optimizer
        backward(model, scaler, step - (on("rereads") and step == 2))
        for master, parameter in zip(masters, bare.parameters()):
            master.grad, parameter.grad = parameter.grad.float(), None
        if on("clip"):
            clip(trained, optimizer, scaler)
        scaler.step(optimizer)
        scaler.update()
        if not on("keeps-gradients"):
            optimizer.zero_grad()
        for _ in range(number("ticks", 1)):
            schedule.step()
        with torch.no_grad():
            for master, parameter in zip(masters, bare.parameters()):
                parameter.copy_(parameter if on("stale-copy") else master)
            for mean, parameter in zip(average.parameters() if average else (), bare.parameters()):
                mean.lerp_(parameter, number("average", 0.1))
        if on("stays-in-eval"):
            model.eval()


if __name__ == "__main__":
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    train()
    if "RANK" in os.environ:
        dist.destroy_process_group()
