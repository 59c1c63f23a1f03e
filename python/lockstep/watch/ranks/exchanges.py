"""What each collective means: the pieces that a rank gives, and what each piece it gets must be."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...calls.values import Unrecordable
from ..cut.plan import Given

# In the order of c10d's ReduceOp.
REDUCTIONS = ("sum", "avg", "product", "min", "max", "band", "bor", "bxor")
MOST_TENSORS = 8
_WATCH = __name__.rsplit(".", 2)[0]


class Piece(NamedTuple):
    """A run of a tensor's elements, in logical order."""

    tensor: Tensor
    start: int
    length: int


class Claim(NamedTuple):
    """`piece` must be the reduction of the pieces that `ranks` gave under the name `given`."""

    name: str
    piece: Piece
    given: str
    ranks: list[int]


@dataclass
class Exchange:
    """One rank's part. `outputs` is called with the op's result."""

    gives: dict[str, Piece]
    outputs: Callable[[Any], list[Claim]]
    reduction: str = "sum"
    # What all ranks know of the call, and tells it from others. None for `send` and `recv`.
    kind: tuple[Any, ...] = ()
    pair: tuple[int, int, int] | None = field(default=None)


def _whole(tensor: Tensor) -> Piece:
    return Piece(tensor, 0, tensor.numel())


def _chunks(tensor: Tensor, count: int, rows: list[int] | None = None) -> list[Piece]:
    width = tensor.numel() // max(1, tensor.shape[0]) if rows else 0
    lengths = [n * width for n in rows] if rows else [tensor.numel() // count] * count
    starts = itertools.accumulate([0, *lengths])
    return [Piece(tensor, start, length) for start, length in zip(starts, lengths)]


def _pieces(value: Any, count: int) -> list[Piece]:
    """One for each rank, from a list of tensors or from one tensor."""
    return _chunks(value, count) if isinstance(value, Tensor) else [_whole(t) for t in value]


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, Tensor) else list(value)


def _some(items: list[Any]) -> list[tuple[int, Any]]:
    """A few of a list's items, with their places: evenly spaced, and the last among them."""
    step = -(-len(items) // MOST_TENSORS) or 1
    return list(enumerate(items))[::-step][::-1]


def _first(given: Given, *names: str) -> Any:
    return next((given[name] for name in names if name in given), None)


def describe(name: str, given: Given, me: int, size: int) -> Exchange:
    """`name` is the op's, without its namespace."""
    inputs = _first(
        given, "tensors", "input", "inputs", "input_tensor", "input_tensors", "input_list"
    )
    known = _first(given, "output", "outputs", "output_tensor", "output_tensors", "output_lists")
    root, everyone = _first(given, "root_rank", "src"), list(range(size))
    name = name.replace("all_", "all").strip("_")
    in_place = "tensors" in given

    def outputs(result: Any) -> list[Any]:
        return _listed(inputs if in_place else result if known is None else known)

    gives: dict[str, Piece]
    claims: Callable[[int, Any], list[Claim]]
    if name.startswith(("allreduce", "broadcast")) or name == "reduce":
        ranks = [root] if name == "broadcast" else everyone
        gives = {f"{i}": _whole(t) for i, t in _some(_listed(inputs)) if me in ranks}
        gets = name != "reduce" or me == root
        claims = lambda i, out: [Claim(f"output {i}", _whole(out), f"{i}", ranks)] * gets  # noqa: E731
    elif name.startswith("allgather") or name == "gather":
        if name == "allgather_coalesced":  # Its lists are by rank, and then by tensor.
            known = list(zip(*known))
        gives = {f"{i}": _whole(t) for i, t in _some(_listed(inputs))}
        claims = lambda i, out: [  # noqa: E731
            Claim(f"output {i}, from rank {rank}", piece, f"{i}", [rank])
            for rank, piece in enumerate(_pieces(out, size))
        ]
    elif name.startswith("reduce_scatter") or name == "scatter":
        ranks = [root] if name == "scatter" else everyone
        gives = {
            f"{i}>{rank}": piece
            for i, value in _some(_listed(inputs))
            for rank, piece in enumerate(_pieces(value, size))
        }
        claims = lambda i, out: [Claim(f"output {i}", _whole(out), f"{i}>{me}", ranks)]  # noqa: E731
    elif name.startswith(("alltoall", "allto_all")):
        return _all_to_all(inputs, known, given, me, size)
    elif name in ("send", "recv"):
        sends, piece = name == "send", _whole(inputs[0])
        pair = (me, given["dst"], given["tag"]) if sends else (root, me, given["tag"])
        got = [] if sends else [Claim(f"output, from rank {root}", piece, "0", [root])]
        return Exchange({"0": piece} if sends else {}, lambda _: got, pair=pair)
    else:
        raise Unrecordable("this collective is not known")

    reduction = _reduction(given.get("reduce_op", "sum"))
    uneven = name in ("allgather", "gather", "scatter", "reduce_scatter")
    sizes = () if uneven else tuple((str(t.dtype), t.numel()) for t in _listed(inputs))

    def all_claims(result: Any) -> list[Claim]:
        return [claim for i, out in _some(outputs(result)) for claim in claims(i, out)]

    return Exchange(gives, all_claims, reduction, (reduction, root, sizes))


def _all_to_all(inputs: Any, known: Any, given: Given, me: int, size: int) -> Exchange:
    def split(value: Any, rows: str) -> list[Piece]:
        return _chunks(value, size, given[rows]) if rows in given else _pieces(value, size)

    def claims(result: Any) -> list[Claim]:
        pieces = split(result if known is None else known, "output_split_sizes")
        return [
            Claim(f"output, from rank {r}", piece, f">{me}", [r]) for r, piece in enumerate(pieces)
        ]

    return Exchange({f">{r}": p for r, p in enumerate(split(inputs, "input_split_sizes"))}, claims)


def _reduction(given: Any) -> str:
    name = (
        given.lower() if isinstance(given, str) else dict(enumerate(REDUCTIONS)).get(_code(given))
    )
    if name not in REDUCTIONS:
        raise Unrecordable("its reduction cannot be read")
    return name


def _code(boxed: Any) -> int:
    """Before PyTorch 2.10 a mode cannot read a ReduceOp, but the function that made it has it."""
    if torch.__version__ >= "2.10":
        return int(boxed.op())
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_WATCH):
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__", "") == "torch.distributed.distributed_c10d":
        options = [value for value in frame.f_locals.values() if hasattr(value, "reduceOp")]
        return int(options[0].reduceOp.op) if options else -1
    # From C++, in a backward pass: DDP's reducer, which sums.
    in_engine = not frame or frame.f_code.co_name == "_engine_run_backward"
    return 0 if in_engine else -1
