"""Rules for ops that work on elements, or along some axes of a tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from ..ops import Op, tensors_in
from .plan import WHOLE, Given, Labels

Rule = Callable[[Op, Given], Iterator[Labels]]
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    """Registers a rule for some ops, with their in-place forms and overloads.

    It gets all of a call's arguments by name, and yields cuts that together cover the results.
    If it yields none, the call stays whole.
    """

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def axes(rank: int, but: Any = ()) -> tuple[int | None, ...]:
    """A label for each axis, except those in `but`."""
    held = {axis % max(rank, 1) for axis in ([but] if isinstance(but, int) else but)}
    return tuple(None if axis in held else axis for axis in range(rank))


def resized(name: str, sizes: list[int], spec: tuple[Any, ...]) -> Callable[[Any], Given]:
    """Rewrites an argument that holds a shape."""
    return lambda counts: {name: [counts.get(label, size) for label, size in zip(spec, sizes)]}


def _alike(op: Op, given: Given, spec: tuple[Any, ...]) -> Labels:
    names = [name for name in given if next(tensors_in(given[name]), None) is not None]
    return Labels(dict.fromkeys(names, spec), [spec] * op.returns)


@rule("""copy _to_copy clone fill zero zeros_like ones_like full_like rand_like randn_like
    randint_like bernoulli normal uniform random exponential cauchy log_normal geometric masked_fill
    where native_dropout native_dropout_backward hardswish hardswish_backward hardsigmoid
    hardsigmoid_backward hardtanh hardtanh_backward leaky_relu leaky_relu_backward elu elu_backward
    celu gelu gelu_backward mish mish_backward softplus softplus_backward softshrink hardshrink
    softshrink_backward hardshrink_backward log_sigmoid_forward log_sigmoid_backward threshold
    _prelu_kernel _prelu_kernel_backward floor_divide rsub lift_fresh_copy""")
def elementwise(op: Op, given: Given) -> Iterator[Labels]:
    if "size" in given:
        yield from factory(op, given)
    elif ranks := [tensor.dim() for tensor in tensors_in(given)]:
        yield _alike(op, given, axes(max(ranks)))


@rule("zeros ones full rand randn randint new_zeros new_ones new_full")
def factory(op: Op, given: Given) -> Iterator[Labels]:
    spec = axes(len(given["size"]))
    # `new_zeros` and its like take only a type from their tensor.
    model = (
        {"self": tuple(("self", a) for a in range(given["self"].dim()))} if "self" in given else {}
    )
    yield Labels(model, [spec], resized("size", given["size"], spec))


@rule("""mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward huber_loss
    huber_loss_backward soft_margin_loss soft_margin_loss_backward binary_cross_entropy
    binary_cross_entropy_backward binary_cross_entropy_with_logits""")
def loss(op: Op, given: Given) -> Iterator[Labels]:
    none, total = 0, 2  # A mean's gradient depends on the number of elements.
    if given["reduction"] == none or (given["reduction"] == total and "backward" in op.base):
        yield from elementwise(op, given)


@rule("""sum nansum mean prod amax amin aminmax max min argmax argmin all any var std var_mean
    std_mean logsumexp linalg_vector_norm norm count_nonzero median kthvalue mode""")
def reduction(op: Op, given: Given) -> Iterator[Labels]:
    if given.get("dim") is None or given["dim"] == []:
        return
    spec = axes(given["self"].dim(), given["dim"])
    kept = spec if given.get("keepdim") else tuple(axis for axis in spec if axis is not None)
    yield Labels({"self": spec}, [kept] * op.returns)


@rule("""_softmax _log_softmax _safe_softmax _softmax_backward_data _log_softmax_backward_data
    cumsum cumprod cummax cummin logcumsumexp sort topk glu glu_backward flip roll""")
def along(op: Op, given: Given) -> Iterator[Labels]:
    held = given["dims"] if "dims" in given else given["dim"]
    if held != []:
        yield _alike(op, given, axes(given[op.formals[0]].dim(), held))


@rule("cat")
def joined(op: Op, given: Given) -> Iterator[Labels]:
    rank = max(tensor.dim() for tensor in given["tensors"])
    yield _alike(op, given, axes(rank, given["dim"]))


@rule("stack")
def stacked(op: Op, given: Given) -> Iterator[Labels]:
    spec = axes(given["tensors"][0].dim() + 1, given["dim"])
    yield Labels({"tensors": tuple(axis for axis in spec if axis is not None)}, [spec])


@rule("tril triu")
def triangle(op: Op, given: Given) -> Iterator[Labels]:
    yield _alike(op, given, axes(given["self"].dim(), (-2, -1)))


@rule("constant_pad_nd")
def padded(op: Op, given: Given) -> Iterator[Labels]:
    held = [-1 - place // 2 for place, amount in enumerate(given["pad"]) if amount]
    yield _alike(op, given, axes(given["self"].dim(), held))


@rule("repeat")
def repeated(op: Op, given: Given) -> Iterator[Labels]:
    held = [axis for axis, times in enumerate(given["repeats"]) if times != 1]
    yield _alike(op, given, axes(len(given["repeats"]), held))


@rule("slice_backward select_backward")
def spread(op: Op, given: Given) -> Iterator[Labels]:
    spec = axes(len(given["input_sizes"]), given["dim"])
    source = spec if "slice" in op.base else tuple(axis for axis in spec if axis is not None)
    yield Labels(
        {"grad_output": source}, [spec], resized("input_sizes", given["input_sizes"], spec)
    )


@rule("gather scatter scatter_add scatter_reduce")
def gathered(op: Op, given: Given) -> Iterator[Labels]:
    shapes = [
        tensor.shape for name in ("self", "index", "src") for tensor in tensors_in(given.get(name))
    ]
    if len({len(shape) for shape in shapes}) == 1:
        uneven = [axis for axis, sizes in enumerate(zip(*shapes)) if len(set(sizes)) > 1]
        yield _alike(op, given, axes(len(shapes[0]), [given["dim"], *uneven]))


@rule("index_select index_add index_copy index_fill index_reduce")
def by_index(op: Op, given: Given) -> Iterator[Labels]:
    labels = _alike(op, given, axes(given["self"].dim(), given["dim"]))
    labels.args["index"] = WHOLE
    yield labels


@rule("index _unsafe_index index_put _index_put_impl _unsafe_index_put")
def indexed(op: Op, given: Given) -> Iterator[Labels]:
    """The axes after those that are indexed come last in the result too."""
    masks = ("torch.bool", "torch.uint8")
    used = sum(
        i.dim() if isinstance(i, Tensor) and str(i.dtype) in masks else 1 for i in given["indices"]
    )
    spec = axes(given["self"].dim())[used:]
    yield Labels({"self": spec, "values": spec}, [spec])


@rule("embedding")
def embedding(op: Op, given: Given) -> Iterator[Labels]:
    ids = axes(given["indices"].dim())
    yield Labels({"weight": ("columns",), "indices": ids}, [(*ids, "columns")])


@rule("embedding_dense_backward")
def embedding_backward(op: Op, given: Given) -> Iterator[Labels]:
    yield Labels({"grad_output": ("columns",)}, [("columns",)])


@rule("""_embedding_bag _embedding_bag_forward_only _embedding_bag_backward
    _embedding_bag_dense_backward""")
def bags(op: Op, given: Given) -> Iterator[Labels]:
    columns = ("columns",)
    largest = columns if given["mode"] == 2 else WHOLE  # Only `max` has an index for each column.
    args = {"weight": columns, "grad": columns, "maximum_indices": largest}
    yield Labels(args, [columns, WHOLE, WHOLE, largest][: op.returns])
