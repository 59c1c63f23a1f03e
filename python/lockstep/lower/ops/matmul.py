"""Matrix products.

Where a math mode allows TF32, each f32 operand may be rounded or cut to 11 bits. Where one forbids
a reduction in 16 bits, no partial sum may be narrower than f32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..arrays import (
    along,
    either,
    gather,
    iota,
    magnitude,
    minimum,
    slabs,
    sqrt,
    where,
    wide,
    widen,
)
from ..rules import Call, Partly, rule
from ..values import Unknown, Value, rounded
from .activations import gelu, relu

REDUCTIONS = {
    "bfloat16": "allow_bf16_reduced_precision_reduction",
    "float16": "allow_fp16_reduced_precision_reduction",
}


def operand(call: Call, x: Value, family: str = "matmul", dtype: str | None = None) -> Value:
    """An f32 operand as the multiplier sees it. `family` is "matmul", "conv" or "rnn"."""
    if (dtype or x.dtype) != "float32":
        return x
    if call.device == "cpu":
        mode = call.about.get(f"mkldnn.{family}.fp32_precision")
    else:
        allowed = call.about.get("matmul.allow_tf32" if family == "matmul" else "cudnn.allow_tf32")
        mode = "tf32" if allowed else None
    if mode not in ("tf32", "bf16"):
        return x
    call.is_chain = True  # Over a long sum, the worst of all these roundings would say nothing.
    return widen(x, magnitude(x, 2), mode, wide=True)


def product(call: Call, a: Value, b: Value, dtype: str) -> Value:
    result = operand(call, a, dtype=dtype) @ operand(call, b, dtype=dtype)
    if call.device != "cpu" and call.about.get(REDUCTIONS.get(dtype, "")) is False:
        wide(result)
    return result


def onto(start: Value, terms: Value, count: float) -> Value:
    """start + terms, where a kernel may add the `count` terms to `start` one at a time."""
    if start.whole and terms.whole:
        return start + terms
    return widen(start, magnitude(start, count), wide=True) + terms


def blend(x: Value, terms: Value, count: float, beta: float, alpha: float) -> Value:
    terms = terms if alpha == 1 else terms * alpha
    return terms if beta == 0 else onto(x if beta == 1 else x * beta, terms, count)


@rule("mm bmm _int_mm")
def mm(call: Call, a: Value, b: Value, out_dtype: Any = None) -> Value:
    return product(call, a, b, a.dtype)


@rule("addmm baddbmm")
def addmm(
    call: Call,
    x: Value,
    a: Value,
    b: Value,
    out_dtype: Any = None,
    *,
    beta: float = 1,
    alpha: float = 1,
) -> Value:
    return blend(x, mm(call, a, b), call.in_a_row(a.shape[-1]), beta, alpha)


@rule("_addmm_activation")
def addmm_activation(call: Call, *args: Value, use_gelu: bool = False, **factors: Any) -> Value:
    y = addmm(call, *args, **factors)
    if not use_gelu:
        return relu(y)
    return gelu(y) if call.device == "cpu" else either(gelu(y), gelu(y, approximate="tanh"))


@rule("addbmm")
def addbmm(call: Call, x: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    left, right = a.rows([0, 2]), b.rows([0, 1]).T
    return blend(x, product(call, left, right, a.dtype), call.in_a_row(left.shape[-1]), beta, alpha)


@rule("mv")
def mv(call: Call, a: Value, x: Value) -> Value:
    return product(call, a, x.unsqueeze(-1), a.dtype).reshape(a.shape[0])


@rule("addmv")
def addmv(call: Call, y: Value, a: Value, x: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    return blend(y, mv(call, a, x), call.in_a_row(x.size), beta, alpha)


@rule("dot vdot")
def dot(call: Call, a: Value, b: Value) -> Value:
    return product(call, a.unsqueeze(0), b.unsqueeze(-1), a.dtype).reshape()


@rule("addr")
def addr(x: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    return blend(x, a.unsqueeze(-1) * b, 1, beta, alpha)


@rule("_trilinear")
def trilinear(a: Value, b: Value, c: Value, *axes: Any) -> Value:
    factors = []
    for i, x in enumerate((a, b, c)):
        for d in sorted(axes[i]):
            x = x.unsqueeze(d)
        factors.append(x)
    terms = factors[0] * factors[1] * factors[2]
    return terms.sum(axes[3]) if axes[3] else terms


def block_scales(scale: Value, shape: Sequence[int]) -> Value:
    """One scale for each element of a matrix, from one for the whole, each line or each block."""
    if scale.size == 1:
        return scale.reshape()
    if scale.rank != 2 or scale.dtype not in ("float32", ""):
        raise Unknown("its scales are in a layout of the hardware's own")
    for d in (0, 1):
        if scale.shape[d] not in (1, shape[d]):
            if scale.shape[d] != -(-shape[d] // 128):
                raise Unknown("its scales are in a layout of the hardware's own")
            scale = slabs(scale, d, iota(shape[d]) // 128)
    return scale


def fp8_product(call: Call, a: Value, b: Value, fast: bool) -> Value:
    """FP8 tensor cores cut each term 13 bits below the largest of 32 terms and the running sum.

    Unless accumulation is fast, that sum moves to f32 after every 128 terms. Cuts go towards zero:
    those of terms with one sign add up, to a share of the result, and the others as a random walk.
    """
    result = wide(a @ b)
    if call.device == "cpu":
        return result
    chain = 32 + (a.shape[-1] if fast else min(a.shape[-1], 128))
    norm = sqrt((a * a) @ (b * b))
    walk = math.sqrt(chain) * (1 if call.in_graph else 12)
    return widen(result, wide(magnitude(result, chain / 2) + magnitude(norm, walk)) * 2**-13, "int")


@rule("_scaled_mm")
def scaled_mm(
    call: Call,
    a: Value,
    b: Value,
    scale_a: Value,
    scale_b: Value,
    bias: Value | None = None,
    scale_result: Value | None = None,
    out_dtype: Any = None,
    fast: bool = False,
    **named: Any,
) -> Value:
    bias, fast = named.get("bias", bias), named.get("use_fast_accum", fast)
    scale_result = named.get("scale_result", scale_result)
    left, right = a * block_scales(scale_a, a.shape), b * block_scales(scale_b, b.shape)
    result = rounded(fp8_product(call, left, right, fast))
    result = result if bias is None else result + bias
    if scale_result is not None and call.dtype.startswith("float8"):
        raise Unknown("releases differ on whether scale_result multiplies or divides")
    return result


@rule("_scaled_mm_v2")
def scaled_mm_v2(
    call: Call,
    a: Value,
    b: Value,
    scale_a: list[Value],
    recipe_a: list[int],
    swizzle_a: list[int],
    scale_b: list[Value],
    recipe_b: list[int],
    swizzle_b: list[int],
    bias: Value | None,
    out_dtype: Any,
    contraction: Sequence[int] = (),
    fast: bool = False,
) -> Value:
    if max(*recipe_a, *recipe_b) > 1 or len(scale_a) + len(scale_b) > 2:
        raise Unknown("its scales are in a layout of the hardware's own")
    return scaled_mm(call, a, b, scale_a[0], scale_b[0], bias, fast=fast)


def grouped(
    a: Value, b: Value, ends: Value | None, multiply: Callable[[Value, Value], Value]
) -> Value | Partly:
    """A matrix operand is cut into groups at `ends`; nothing is written past the last."""
    if ends is None:
        return multiply(a, b)
    groups = ends.size
    length = a.shape[0] if b.rank == 3 else b.shape[1] if a.rank == 3 else a.shape[1]
    group = (iota(length).unsqueeze(-1) >= ends).sum(-1)
    member = group.eq(along(iota(groups), 0, 3))  # [groups, 1, length]
    if a.rank == b.rank:
        return multiply(where(member, a, 0), where(member.T, b, 0))
    group = group.unsqueeze(-1) if b.rank == 3 else group.unsqueeze(0)
    every = multiply(a, b)
    own = minimum(group, groups - 1).expand(*every.shape[1:]).unsqueeze(0)
    return Partly(gather(every, 0, own).select(0, 0), group < groups)


@rule("_grouped_mm")
def grouped_mm(
    call: Call,
    a: Value,
    b: Value,
    ends: Value | None = None,
    bias: Any = None,
    out_dtype: Any = None,
) -> Value | Partly:
    if bias is not None:
        raise Unknown("a bias has no stated meaning here")
    return grouped(a, b, ends, lambda left, right: product(call, left, right, a.dtype))


@rule("_scaled_grouped_mm")
def scaled_grouped_mm(
    call: Call,
    a: Value,
    b: Value,
    scale_a: Value,
    scale_b: Value,
    ends: Value | None = None,
    bias: Any = None,
    scale_result: Any = None,
    out_dtype: Any = None,
    fast: bool = False,
) -> Value | Partly:
    if bias is not None or scale_result is not None or scale_a.dtype != "float32":
        raise Unknown("only one f32 scale for each row and column has a stated meaning")
    rows = scale_a.reshape(-1, a.shape[-2], 1)
    columns = scale_b.reshape(-1, 1, b.shape[-1])
    return grouped(a, b, ends, lambda x, y: fp8_product(call, x, y, fast) * rows * columns)
