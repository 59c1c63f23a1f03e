"""lockstep.check passes right kernels and fails wrong ones. tools/soak check tries many more."""

from __future__ import annotations

from typing import Any

import lockstep
import pytest
import torch
import torch.nn.functional as F
from fused import KERNELS

TYPES = [torch.float32, torch.bfloat16]


def randn(*shape: int, dtype: Any = torch.float32, grad: bool = False, seed: int = 0) -> Any:
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return values.to(dtype).requires_grad_(grad)


def complaint(kernel: Any, formula: Any, *inputs: Any) -> str:
    with pytest.raises(AssertionError) as caught:
        lockstep.check(kernel, formula, *inputs)
    return str(caught.value)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("name", [name for name in KERNELS if name != "compiled_block"])
def test_right_kernels_pass(name: str, dtype: Any) -> None:
    kernel = KERNELS[name]
    lockstep.check(kernel.with_fault(), kernel.formula, *kernel.draw(dtype))


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize(
    ("name", "fault", "claim"),
    [
        ("rms_norm", "epsilon", "result"),
        ("rms_norm", "no_norm_term", "grad of inputs[0]"),
        ("welford_layer_norm", "last_row_of_db", "grad of inputs[2]"),
        ("online_softmax", "tail", "result"),
        ("flash_attention", "no_delta", "grad of inputs[0]"),
        ("split_k_linear", "one_element", "result"),
        ("adamw", "tail", "inputs[0] after the call"),
    ],
)
def test_mutants_fail(name: str, fault: str, claim: str, dtype: Any) -> None:
    kernel = KERNELS[name]
    said = complaint(kernel.with_fault(fault), kernel.formula, *kernel.draw(dtype))
    assert said.startswith(f"{claim} is wrong")


def test_the_message_has_the_element_the_values_and_a_hint() -> None:
    def kernel(x: Any) -> Any:
        y = x * 2
        y[2, 5] = 0
        return y

    said = complaint(kernel, lambda x: x + x, torch.full((4, 8), 1.25))
    assert "at [2, 5] the kernel gives 0, and the formula 2.5" in said
    assert "hint: the wrong elements are 0" in said


def test_a_wrong_epsilon_shows_in_f32_at_unit_scale() -> None:
    def norm(eps: float) -> Any:
        return lambda x: x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()

    assert "result is wrong" in complaint(norm(1e-5), norm(1e-6), randn(8, 4096))


def test_a_comparison_that_rounding_turns_is_no_fault() -> None:
    """The bias cancels the first row, whose signs then depend on the order of the sum."""
    x, w = randn(8, 64, grad=True), randn(64, 200, seed=1)
    bias = -(x.detach() @ w)[0]

    def formula(x: Any, w: Any, bias: Any) -> Any:
        return (x @ w + bias).relu()

    def reordered(x: Any, w: Any, bias: Any) -> Any:
        return sum((x[:, k, None] * w[k] for k in reversed(range(64))), bias)

    assert not torch.equal(reordered(x, w, bias) > 0, formula(x, w, bias) > 0)
    lockstep.check(lambda *inputs: reordered(*inputs).relu(), formula, x, w, bias)
    assert "is wrong" in complaint(
        lambda *inputs: F.leaky_relu(reordered(*inputs)), formula, x, w, bias
    )


def test_an_addition_that_is_exact_by_luck_may_round() -> None:
    inputs = [randn(2000, seed=seed) for seed in range(3)]
    lockstep.check(lambda a, b, c: a + b + c, lambda a, b, c: a + (b + c), *inputs)


@pytest.mark.parametrize("term", [0.1, 1 / 3, 0.007, 1 / 3000])
def test_equal_terms_may_be_added_one_by_one(term: float) -> None:
    lockstep.check(lambda x: sum(x.unbind()), lambda x: x.sum(0), torch.full((3000, 4), term))


def test_positions_that_are_counted_in_floats_are_exact() -> None:
    def formula(table: Any, mask: Any) -> Any:
        return table[(mask.cumsum(0) * mask - 1).long()] / 3

    lockstep.check(lambda table, _: table * (1 / 3), formula, randn(50, 8), torch.ones(50))


def test_ties_may_go_either_way() -> None:
    def from_the_end(x: Any, first: int = 0) -> Any:
        values, places = x.flip(-1).sort(descending=True, stable=True)
        return values[:, :8], 299 - places[:, first : first + 8]

    x = randn(40, 300, dtype=torch.bfloat16)
    assert not torch.equal(from_the_end(x)[1], x.sort(descending=True, stable=True)[1][:, :8])
    lockstep.check(from_the_end, lambda x: tuple(x.topk(8)), x)
    assert "result[1] is wrong" in complaint(lambda x: from_the_end(x, 1), lambda x: x.topk(8), x)


def test_a_masks_huge_numbers_hide_nothing() -> None:
    hidden = torch.ones(16, 16).triu(1) * -1e9
    said = complaint(lambda x: x * 0.13 + hidden, lambda x: x * 0.125 + hidden, randn(16, 16))
    assert "result is wrong" in said


def test_a_gradient_that_cancels_is_judged() -> None:
    def formula(x: Any, bias: Any) -> Any:
        return (x + bias).softmax(0)

    x, bias = randn(30, 8), randn(8, grad=True)
    lockstep.check(formula, formula, x, bias)
    said = complaint(lambda x, b: formula(x, b) + (b - b.detach()) * 1e-3, formula, x, bias)
    assert said.startswith("grad of inputs[1] is wrong")


def test_a_sum_that_cancels_has_not_been_narrowed() -> None:
    def formula(x: Any, bias: Any) -> Any:
        with torch.autocast("cpu", torch.bfloat16):  # Then only this part may be narrow.
            narrow = x @ x.T
        return (x + bias).softmax(0), narrow

    lockstep.check(formula, formula, randn(4, 200), randn(200, grad=True))


def test_numbers_that_are_not_finite() -> None:
    x = randn(100)
    x[3], x[4] = torch.nan, torch.inf
    lockstep.check(lambda x: x + x, lambda x: 2 * x, x)
    assert "was lost" in complaint(lambda x: (x + x).nan_to_num(), lambda x: 2 * x, x)
    large = 100 + randn(4, 50)
    naive = complaint(lambda x: x.exp() / x.exp().sum(-1, True), lambda x: x.softmax(-1), large)
    assert "infinite or NaN" in naive


def test_narrow_arithmetic_is_wrong_in_a_wide_kernel() -> None:
    a, b = randn(20, 64), randn(64, 20, seed=1)
    assert "is wrong" in complaint(lambda a, b: a.half().float() @ b, torch.mm, a, b)
    assert "bfloat16" in complaint(lambda a, b: (a @ b).bfloat16(), torch.mm, a, b)


def test_what_is_not_judged_does_not_pass() -> None:
    x = randn(64)
    assert "cannot be judged" in complaint(torch.zeros_like, lambda x: x + 1e8 - 1e8, x)
    assert "cannot be judged" in complaint(torch.exp, lambda x: x * 3e9 - x * 1e9 - x * 2e9, x)
    assert "too large" in complaint(torch.sum, lambda x: (x[:, None] * x).sum(), randn(1 << 20))
    assert "not judged" in complaint(F.dropout, F.dropout, x)
    assert "not judged" in complaint(lambda x: None, lambda x: None, x)
    assert "not judged" in complaint(*[lambda x: torch.fft.rfft(x).abs()] * 2, x)


def test_a_modules_buffers_are_judged() -> None:
    norm, x = torch.nn.BatchNorm1d, randn(16, 8, grad=True)
    lockstep.check(norm(8), norm(8), x)
    lockstep.check(*[norm(8)] * 2, x)
    lockstep.check(norm(8).bfloat16(), norm(8).bfloat16(), x.bfloat16())
    said = complaint(norm(8, momentum=0.9), norm(8), x)
    assert said.startswith("running_mean after the call is wrong")


def test_empty_results_show_nothing() -> None:
    assert "no elements" in complaint(torch.exp, torch.sin, randn(0, 4))


def test_results_of_another_kind() -> None:
    x = randn(4, 4, grad=True)
    assert "shape [16]" in complaint(torch.flatten, torch.clone, x)
    assert "2 results" in complaint(lambda x: (x, x), torch.clone, x)
    assert "no gradient" in complaint(lambda x: x.detach().exp(), torch.exp, x)


def test_inputs_are_left_alone() -> None:
    x, state = randn(8, grad=True), {"count": torch.zeros(8), "rate": 0.5}

    def step(x: Any, state: Any) -> Any:
        state["count"] += state["rate"]
        return {"y": x * state["count"], "index": x.argmax()}

    before = torch.get_rng_state()
    with torch.no_grad():
        lockstep.check(step, step, x, state)
    assert x.grad is None
    assert not state["count"].any()
    assert torch.equal(before, torch.get_rng_state())


def test_parameters_that_are_no_inputs() -> None:
    first, second, x = torch.nn.LayerNorm(8), torch.nn.LayerNorm(8), randn(4, 8)

    def doubled(x: Any) -> Any:
        return F.layer_norm(x, (8,), 2 * first.weight - first.weight.detach(), first.bias)

    lockstep.check(second, first, x)
    lockstep.check(lambda x: second(x), first, x)
    lockstep.check(lambda x: second(x).detach(), first, x)
    assert "grad of weight is wrong" in complaint(doubled, first, x)
    assert "no clear counterpart" in complaint(
        lambda x: F.layer_norm(x, (8,), second.weight), first, x
    )
    assert first.weight.grad is None


def test_a_kernel_may_change_only_an_input_that_it_returns() -> None:
    lockstep.check(lambda x: x.mul_(2), lambda x: x * 2, randn(8))
    assert "changes inputs[0]" in complaint(lambda x: x.mul_(2).clone(), lambda x: x * 2, randn(8))


def test_what_the_reference_cannot_see() -> None:
    assert "2^53" in complaint(lambda x: x + 1, lambda x: x + 2, torch.tensor([2**60]))
    assert "leaves PyTorch" in complaint(torch.clone, lambda x: torch.tensor(x.tolist()), randn(3))
