"""A captured graph, run call by call on fresh tensors, gives what its code gave."""

from __future__ import annotations

import functools
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from lockstep.calls.values import Unrecordable, decode, from_blob
from lockstep.graph import blame
from lockstep.graph.capture import Capture, Copies, tensors_in
from lockstep.graph.suspects import values_in


def replay(graph: dict[str, Any], capture: Capture) -> list[tuple[Any, Any]]:
    values: dict[int, torch.Tensor] = {}

    def load(reference: dict[str, Any]) -> torch.Tensor:
        if "tensor" in reference:
            return from_blob(capture.writer.blobs[reference["tensor"]])
        return values[reference["value"]].clone(memory_format=torch.contiguous_format)

    for call in graph["calls"]:
        op = functools.reduce(getattr, call["op"].split("."), torch.ops)
        args, kwargs = decode(call["args"], load), decode(call["kwargs"], load)
        made = zip(values_in(call["result"]), tensors_in(op(*args, **kwargs)))
        values.update(made)
        named = {**dict(zip((a.name for a in op._schema.arguments), args)), **kwargs}
        for name, after in call.get("after", {}).items():
            values.update(zip(values_in(after), tensors_in(named[name])))
    return [(load(claim["got"]), load(claim["want"])) for claim in graph["claims"]]


def through_views(x: Any, y: Any) -> Any:
    z = (x * 2).t()
    row = z[1]
    z[:, 1:3].mul_(y[:2])
    z.diagonal().add_(1)
    return row + z.sum(0), z.reshape(-1)[::2]


def into_inputs(x: Any, y: Any) -> Any:
    x[1:, ::2] = y[0] * 3
    torch._foreach_add_([y[1:]], 1.0)
    return x.exp()


def running_statistics(x: Any, y: Any) -> Any:
    mean, variance = y.detach()[:4].clone(), y.detach()[:4].abs()
    return F.batch_norm(x, mean, variance, training=True), mean * 1, variance


def layouts() -> dict[str, Any]:
    torch.manual_seed(0)
    shared = torch.randn(40)
    return {
        "dense": (torch.randn(3, 4).requires_grad_() * 1, torch.randn(5).requires_grad_() * 1),
        "strided": (torch.randn(9, 7).requires_grad_().t()[2:5, 1::2], torch.randn(5)),
        "overlapping": (shared[20:32].view(3, 4), shared[22:27]),
    }


@pytest.mark.parametrize("layout", layouts())
@pytest.mark.parametrize("code", [through_views, into_inputs, running_statistics])
def test_replay(code: Any, layout: str) -> None:
    inputs = layouts()[layout]
    before = [x.detach().clone() for x in inputs]
    capture, copies = Capture(), Copies(inputs)
    with capture.running():
        results = [*tensors_in(code(*copies.arguments)), *copies.arguments]
    roots = [result for result in results if result.requires_grad]
    gradients = capture.gradients(roots, [torch.randn_like(root) for root in roots], copies.leaves)
    results += tensors_in(gradients)
    graph = capture.graph([capture.claim("", result, result) for result in results])
    for got, want in replay(graph, capture):
        torch.testing.assert_close(got, want)
    assert all(map(torch.equal, inputs, before))
    if layout == "overlapping":
        torch.testing.assert_close(tensors_in(code(*inputs))[0], results[0])


def test_effects_are_refused_before_they_happen() -> None:
    ran = []

    @torch.library.custom_op("lockstep_test::effect", mutates_args=())
    def effect(x: torch.Tensor) -> torch.Tensor:
        ran.append(x)
        return x.clone()

    with pytest.raises(Unrecordable, match="effect"), Capture().running():
        effect(torch.ones(2))
    assert not ran


def test_blame_is_for_what_only_the_wrong_results_share() -> None:
    capture = Capture()
    with capture.running():
        shared = torch.ones(3, 3).tanh()
        capture.source = "here"
        spoiled = shared.cumsum(0)
        capture.source = "there"
        results = {"a": spoiled.exp(), "b": (spoiled @ shared).sin(), "c": shared.cos()}
    graph = capture.graph([capture.claim(name, x, x) for name, x in results.items()])
    assert blame(graph, ["a", "b"])["op"] == "aten.cumsum.default"
    assert blame(graph, ["a", "b"])["source"] == "here"
    assert blame(graph, ["b"])["op"] == "aten.sin.default"
    assert blame(graph, ["a", "b", "c"])["op"] == "aten.tanh.default"
