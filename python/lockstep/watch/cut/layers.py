"""Rules for products, convolutions, norms, attention and the loss over classes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch

from ..ops import Op
from .general import axes, resized, rule
from .picks import Picks
from .plan import DROPPED, WHOLE, Block, Counts, Gather, Given, Labels, Leading

PRODUCTS_PER_ELEMENT = 8
ROWS, COLUMNS, BATCH, CHANNELS, GROUPS = "rows", "columns", "samples", "channels", "groups"


@rule("mm bmm addmm baddbmm _addmm_activation _int_mm _scaled_mm")
def product(op: Op, given: Given) -> Iterator[Labels]:
    names = [name for name in op.formals if isinstance(given.get(name), torch.Tensor)]
    left, right = names[1:3] if "add" in op.base else names[:2]
    (m, k), n = given[left].shape[-2:], given[right].shape[-1]
    batch = (BATCH,) * (given[left].dim() - 2)
    result = (*batch, ROWS, COLUMNS)
    args = {
        "self": result,
        "bias": result,
        left: (*batch, ROWS, None),
        right: (*batch, None, COLUMNS),
    }
    for name, shape in (("scale_a", (m, 1)), ("scale_b", (1, n))):
        if name in given and given[name].numel() > 1:
            if given[name].shape != shape:  # A scale for each block.
                return
            args[name] = result
    yield Labels(args, [result], extra=(k / PRODUCTS_PER_ELEMENT, result), product=[m, n, k])


@rule("mv addmv")
def matrix_vector(op: Op, given: Given) -> Iterator[Labels]:
    args = {"self": (ROWS,), "mat": (ROWS, None)} if "mat" in given else {"self": (ROWS, None)}
    yield Labels(args, [(ROWS,)])


@rule("_grouped_mm")
def grouped_product(op: Op, given: Given) -> Iterator[Labels]:
    """The axis that `offs` divides stays whole."""
    left, right = given["self"], given["mat2"]
    rows = None if (left.dim(), right.dim()) == (2, 3) else ROWS
    columns = None if (left.dim(), right.dim()) == (3, 2) else COLUMNS
    args = {"self": (rows, None), "mat2": (None, columns), "bias": (columns,)}
    whole = (1 if rows else left.shape[-2]) * (1 if columns else right.shape[-1])
    work = whole * left.shape[-1] / PRODUCTS_PER_ELEMENT
    yield Labels(args, [(rows, columns)], extra=(work, (ROWS, COLUMNS)))


def _only(mask: list[bool], *places: int) -> list[bool]:
    return [wanted and place in places for place, wanted in enumerate(mask)]


@rule("convolution convolution_backward")
def convolution(op: Op, given: Given) -> Iterator[Labels]:
    """Keeps whole images. A grouped convolution is cut by groups, and any other by channels."""
    weight, groups, transposed = given["weight"], given["groups"], given["transposed"]
    space = (None,) * (weight.dim() - 2)
    if given["input"].dim() != weight.dim():
        return
    outputs = weight.shape[1] * groups if transposed else weight.shape[0]
    inputs = given["input"].shape[1]
    strides = 1 if transposed else math.prod(given["stride"])
    window = math.prod(given["input"].shape[2:]) * math.prod(weight.shape[2:]) / strides

    def cut(batch: Any, into: Any, out: Any, mask: list[bool] | None) -> Labels:
        labels: tuple[Any, ...]
        if groups > 1:
            into, out = Block(GROUPS, inputs // groups), Block(GROUPS, outputs // groups)
            kernel = (into if transposed else out, None, *space)
            pairs, labels = inputs * outputs // groups**2, (batch, GROUPS)
        else:
            kernel = (into, out, *space) if transposed else (out, into, *space)
            pairs, labels = (1 if into else inputs) * (1 if out else outputs), (batch, into, out)
        image, result = (batch, into, *space), (batch, out, *space)

        def values(counts: Counts) -> Given:
            kept = counts.get(GROUPS, 1)
            if mask is None:
                return {"groups": kept}
            channels = kept * outputs // groups if groups > 1 else counts.get(out, outputs)
            return {"groups": kept, "output_mask": mask, "bias_sizes": [channels]}

        args = {"input": image, "weight": kernel, "bias": (out,), "grad_output": result}
        results = [result] if mask is None else _masked([image, kernel, (out,)], mask)
        samples = 1 if batch else given["input"].shape[0]
        # The lowering unfolds the image, which costs an element for each place of each window.
        return Labels(args, results, values, extra=(samples * pairs * window / 2, labels))

    if op.base == "convolution":
        yield cut(BATCH, None, "output channels", None)
        return
    if any(mask := _only(given["output_mask"], 0)):
        yield cut(BATCH, "input channels", None, mask)
    if any(mask := _only(given["output_mask"], 1, 2)):
        yield cut(None, "input channels", "output channels", mask)


def _masked(specs: list[Any], mask: list[bool]) -> list[Any]:
    return [spec if wanted else DROPPED for spec, wanted in zip(specs, mask)]


_PLANES = """max_pool{}d_with_indices avg_pool{}d _adaptive_avg_pool{}d adaptive_max_pool{}d
    upsample_nearest{}d _upsample_nearest_exact{}d reflection_pad{}d replication_pad{}d"""
_PLANE_OPS = (
    " ".join(_PLANES.replace("{}", rank) for rank in "123")
    + """ upsample_linear1d
    upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d _upsample_bilinear2d_aa
    _upsample_bicubic2d_aa"""
)


@rule(" ".join(f"{name} {name}_backward" for name in _PLANE_OPS.split()))
def planes(op: Op, given: Given) -> Iterator[Labels]:
    space = next(int(letter) for letter in op.base if letter.isdigit())
    rank = given[op.formals[0]].dim()
    spec = axes(rank, range(rank - space, rank))
    values = resized("input_size", given["input_size"], spec) if "input_size" in given else None
    names = [name for name in given if isinstance(given[name], torch.Tensor)]
    yield Labels(dict.fromkeys(names, spec), [spec] * op.returns, values)


@rule("native_layer_norm _fused_rms_norm")
def layer_norm(op: Op, given: Given) -> Iterator[Labels]:
    rank = given["input"].dim()
    rows = axes(rank, range(rank - len(given["normalized_shape"]), rank))
    yield Labels({"input": rows}, [rows] * op.returns)


@rule("native_layer_norm_backward _fused_rms_norm_backward")
def layer_norm_backward(op: Op, given: Given) -> Iterator[Labels]:
    """The input's gradient by rows; the parameters' by columns, given each row's statistics."""
    rank, shape = given["input"].dim(), given["normalized_shape"]
    rows = axes(rank, range(rank - len(shape), rank))
    columns = axes(rank)[rank - len(shape) :]
    if any(by_rows := _only(given["output_mask"], 0)):
        args = dict.fromkeys(("grad_out", "input", "mean", "rstd"), rows)
        yield Labels(args, _masked([rows] * 3, by_rows), lambda _: {"output_mask": by_rows})
    if any(mask := _only(given["output_mask"], 1, 2)):
        args = dict.fromkeys(("grad_out", "input", "weight", "bias"), columns)
        narrowed = resized("normalized_shape", shape, columns)
        yield Labels(
            args, _masked([columns] * 3, mask), lambda n: {"output_mask": mask, **narrowed(n)}
        )


@rule("""native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _batch_norm_with_update _batch_norm_no_update cudnn_batch_norm miopen_batch_norm
    native_batch_norm_backward batch_norm_backward cudnn_batch_norm_backward
    miopen_batch_norm_backward""")
def batch_norm(op: Op, given: Given) -> Iterator[Labels]:
    image = (None, CHANNELS, *[None] * (given["input"].dim() - 2))
    args: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, torch.Tensor) and not name.startswith("reserve"):
            args[name] = image if value.dim() > 1 else (CHANNELS,)
    yield Labels(args, [image, (CHANNELS,), (CHANNELS,), DROPPED][: op.returns])


@rule("native_group_norm native_group_norm_backward")
def group_norm(op: Op, given: Given) -> Iterator[Labels]:
    width, forward = given["C"] // given["group"], op.base == "native_group_norm"
    batch, channels = BATCH if forward else None, Block(GROUPS, width)
    image, statistics = (batch, channels, *[None] * (given["input"].dim() - 2)), (batch, GROUPS)
    args = {"input": image, "grad_out": image, "mean": statistics, "rstd": statistics}

    def values(counts: Counts) -> Given:
        groups = counts.get(GROUPS, 1)
        return {"N": counts.get(batch, given["N"]), "C": groups * width, "group": groups}

    others = statistics if forward else (channels,)
    yield Labels(
        {**args, "weight": (channels,), "bias": (channels,)}, [image, others, others], values
    )


_ATTENTION = "flash_attention_for_cpu flash_attention efficient_attention cudnn_attention"


@rule(
    " ".join(
        f"_scaled_dot_product_{n} _scaled_dot_product_{n}_backward" for n in _ATTENTION.split()
    )
)
def attention(op: Op, given: Given) -> Iterator[Labels]:
    """By heads; and where one head is too much, by queries, which leaves out the keys' gradients.

    Under a causal mask two sets of queries make a call of their own: the first ones, with as many
    keys; and the last one, which sees all the keys.
    """
    query, key = given["query"], given["key"]
    if query.dim() != 4 or key.shape[0] != query.shape[0] or query.shape[1] % key.shape[1]:
        return
    group, length = query.shape[1] // key.shape[1], query.shape[2]
    forward = not op.base.endswith("backward")
    per_score = group * (4 + query.shape[3] / PRODUCTS_PER_ELEMENT) * (1 if forward else 2)

    def cut(queries: str | Picks | None, keys: str | None, **changed: Any) -> Labels:
        heads = (BATCH, Block("heads", group))
        rows, scores = (*heads, queries, None), (*heads, queries, keys)
        shared = (BATCH, "heads", keys, None)
        totals = Leading((*heads, queries))
        args: dict[str, Any] = dict.fromkeys(("query", "out", "grad_out", "grad_out_"), rows)
        args.update(key=shared, value=shared, logsumexp=totals, attn_mask=scores, attn_bias=scores)
        if forward:
            results = [rows, totals, *[DROPPED] * 7]
        else:
            results = [rows, *[DROPPED] * 3] if queries else [rows, shared, shared, scores]

        def values(counts: Counts) -> Given:
            lengths = {"max_q": 1 if changed else counts.get(queries), "max_k": counts.get(keys)}
            return {**changed, **{name: n for name, n in lengths.items() if n and name in given}}

        work = per_score * (1 if queries else length) * (1 if keys else key.shape[2])
        return Labels(
            args,
            results[: op.returns],
            values,
            extra=(work, (BATCH, "heads", queries, keys)),
            leading=(keys,),
            sizes={queries: length} if isinstance(queries, str) else {},  # `logsumexp` is padded.
            words="the last query" if changed else "",
            omits="the gradients of its keys and values" if queries and not forward else "",
        )

    whole_heads = cut(None, None)
    if not given["is_causal"]:
        whole_heads.smaller = (cut("queries", None),)
    elif length == key.shape[2]:
        last = cut(Picks((length - 1,), 1), None, is_causal=False)
        whole_heads.smaller = (cut("first tokens", "first tokens"), last)
    yield whole_heads


@rule("nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward")
def likelihood(op: Op, given: Given) -> Iterator[Labels]:
    """Keeps every row, since a mean counts them all, but only its target's class and the next."""
    scores, ignored = given["self"], given["ignore_index"]
    if given["weight"] is not None or scores.dim() < 2 or scores.shape[1] <= 2:
        return

    def classes(tensor: torch.Tensor, now: Given) -> torch.Tensor:
        target = now["target"].long().unsqueeze(1)
        return tensor.gather(1, torch.cat([target, target + 1], 1) % tensor.shape[1])

    def targets(target: torch.Tensor, now: Given) -> torch.Tensor:
        return (target == ignored).to(target.dtype)

    results = [WHOLE, WHOLE] if "forward" in op.base else [Gather(classes)]
    args = {"self": Gather(classes), "target": Gather(targets)}
    work = (4 * given["target"].numel(), ())
    words = "each row's target, as class 0, and the class after it"
    yield Labels(args, results, lambda _: {"ignore_index": 1}, work, words=words, moves=True)
