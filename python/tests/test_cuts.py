"""A cut call must be a valid call: PyTorch, run on its arguments, gives its recorded results."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from lockstep.calls.values import decode, from_blob
from lockstep.watch.copies import Copy, as_list
from lockstep.watch.cut import plans
from lockstep.watch.cut.picks import pick
from lockstep.watch.cut.plan import Cut
from lockstep.watch.ops import Kind, Op
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode


def assert_same(got: Any, recorded: Any, where: str) -> None:
    if isinstance(recorded, list):
        assert len(got) == len(recorded), where
        for a, b in zip(got, recorded):
            assert_same(a, b, where)
    elif isinstance(recorded, torch.Tensor):
        torch.testing.assert_close(got, recorded, equal_nan=True, msg=lambda m: f"{where}: {m}")


class Cutting(TorchDispatchMode):
    """Cuts each call to `limit`, and runs the cuts. `cut` names the ops that became smaller."""

    def __init__(self, limit: int, first: bool) -> None:
        super().__init__()
        self.limit, self.first, self.rng = limit, first, random.Random(limit)
        self.cut: set[str] = set()

    def copies(self, op: Op, given: dict[str, Any], results: list[Any]) -> list[Copy]:
        ways = plans(op, given, results, self.limit, self.rng, self.first)
        copies = [Copy(op, Cut(plan, self.rng, self.first, {}), given, False) for plan in ways]
        for copy in copies:
            copy.arguments()
        return copies

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, kwargs = Op(func), kwargs or {}
        if op.kind is not Kind.KERNEL:
            return func(*args, **kwargs)
        given = op.bind(args, kwargs)
        copies = self.copies(op, given, []) if op.written else []
        result = func(*args, **kwargs)
        for copy in copies or self.copies(op, given, as_list(op, result)):
            if "cut" in (call := copy.finish(result, len(args))):
                self.cut.add(op.base)
                self.repeat(op, call, copy)
        return result

    def repeat(self, op: Op, call: dict[str, Any], copy: Copy) -> None:
        def read(key: str) -> Any:
            return decode(call[key], lambda stored: from_blob(copy.blobs[stored["tensor"]]))

        args, kwargs = read("args"), read("kwargs")
        result = op.func(*args, **kwargs)
        if op.random and "attention" not in op.base:
            return
        where = f"{op.name}, cut to {call['cut']}"
        assert_same(result, read("result"), where)
        for name, recorded in read("after").items():
            assert_same(op.bind(tuple(args), kwargs)[name], recorded, where)


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def through(layer: nn.Module, *shape: int) -> Callable[[], torch.Tensor]:
    def run() -> torch.Tensor:
        for parameter in layer.parameters():
            nn.init.normal_(parameter)
        return layer.double()(randn(*shape))

    return run


def attention(heads: int, masked: bool = False, **options: bool) -> torch.Tensor:
    mask = randn(3, 1, 40, 40).detach() if masked else None
    query, key, value = randn(3, 4, 40, 8), randn(3, heads, 40, 8), randn(3, heads, 40, 8)
    return F.scaled_dot_product_attention(query, key, value, mask, **options)


def classes(*space: int) -> torch.Tensor:
    target = torch.randint(-1, 50, (30, *space))
    return F.cross_entropy(randn(30, 50, *space), target, ignore_index=-1)


def update(kind: type, **options: Any) -> torch.Tensor:
    weights = [randn(40, 30), randn(500), randn(), randn(9, 8, 7)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
    kind(weights, lr=0.1, **options).step()
    return weights[0]


def shards() -> torch.Tensor:
    torch._chunk_cat([randn(9, 30).detach(), randn(700).detach()], 0, 2)
    pieces = [torch.empty(2, size, dtype=torch.float64) for size in (300, 1, 500)]
    torch.split_with_sizes_copy(randn(2, 801).detach(), [300, 1, 500], 1, out=pieces)
    return randn(1)


IDS = torch.arange(60).view(6, 10) * 7 % 23
LAYERS: dict[str, Callable[[], torch.Tensor]] = {
    "mul": lambda: randn(7, 1, 33).transpose(0, 2) * randn(21, 7),
    "addmm mm sum": through(nn.Linear(33, 21), 5, 19, 33),
    "bmm": lambda: randn(5, 19, 8) @ randn(5, 8, 21),
    "convolution convolution_backward": through(nn.Conv2d(6, 10, 3, 2, 1), 5, 6, 7, 7),
    "convolution": through(nn.Conv1d(12, 18, 3, groups=6), 5, 12, 9),
    "convolution_backward": through(nn.ConvTranspose2d(12, 6, 3, 2, groups=3), 3, 12, 4, 4),
    "native_layer_norm": through(nn.LayerNorm((3, 5), elementwise_affine=False), 9, 7, 3, 5),
    "native_batch_norm native_batch_norm_backward": through(nn.BatchNorm2d(11), 4, 11, 3, 3),
    "native_group_norm native_group_norm_backward": through(nn.GroupNorm(6, 18), 5, 18, 7),
    "max_pool2d_with_indices_backward": through(nn.MaxPool2d(2), 5, 7, 6, 6),
    "upsample_bilinear2d_backward": through(nn.UpsamplingBilinear2d(7), 5, 7, 3, 3),
    "_scaled_dot_product_flash_attention_for_cpu": lambda: attention(4, is_causal=True),
    "_scaled_dot_product_flash_attention_for_cpu_backward": lambda: attention(
        2, True, enable_gqa=True
    ),
    "nll_loss_forward nll_loss_backward _log_softmax": classes,
    "nll_loss2d_forward nll_loss2d_backward": lambda: classes(2, 3),
    "embedding embedding_dense_backward": lambda: F.embedding(IDS, randn(23, 17)),
    "_embedding_bag": lambda: F.embedding_bag(IDS, randn(23, 17), mode="max"),
    "index index_put": lambda: randn(23, 5, 9)[IDS],
    "cat stack": lambda: torch.stack([torch.cat([randn(9, 4, 9), randn(9, 2, 9)], 1)] * 2, 2),
    "cat": lambda: torch.cat([randn(700), randn(0), randn(3), randn(90)]),
    "slice_backward select_backward": lambda: randn(9, 8, 7, 6)[:, 1::2, 3],
    "topk scatter": lambda: randn(9, 8, 7).topk(3, 1).values,
    "_foreach_norm _foreach_addcdiv_": lambda: update(torch.optim.AdamW, foreach=True),
    "_fused_adamw_": lambda: update(torch.optim.AdamW, fused=True),
    "_chunk_cat split_with_sizes_copy": shards,
}


@pytest.mark.parametrize("ops", LAYERS)
@pytest.mark.parametrize(("limit", "first"), [(16, False), (256, True)])
def test_a_cut_is_a_call_of_its_own(ops: str, limit: int, first: bool) -> None:
    torch.manual_seed(0)
    with Cutting(limit, first) as mode:
        result = LAYERS[ops]()
        result.backward(torch.randn_like(result))
    assert set(ops.split()) <= mode.cut


def test_a_long_sum_stays_whole() -> None:
    with Cutting(16, True) as mode:
        torch.linalg.vector_norm(randn(40, 50))
    assert "linalg_vector_norm" not in mode.cut


@pytest.mark.parametrize(("size", "count"), [(3, 2), (1000, 8), (1001, 512), (1 << 33, 64)])
def test_picks_are_distinct_and_hold_the_ends(size: int, count: int) -> None:
    for seed in range(20):
        places = pick(size, count, random.Random(seed), True).places()
        assert places == sorted(set(places))
        assert (len(places), places[0], places[-1]) == (count, 0, size - 1)


def test_successive_picks_cover_the_axis() -> None:
    rng = random.Random(0)
    picks = [pick(100, 8, rng, False, walk=walk) for walk in range(0, 100, 4)]
    assert {place for each in picks for place in each.places()} == set(range(100))
