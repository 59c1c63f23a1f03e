"""Gives a meaning to an op that has no rule, by PyTorch's own decomposition of it.

The decomposition runs on tensors that hold a value in place of data. Each op that it calls is run
on meta tensors, for its results' shapes and types, and then lowered in turn.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch._decomp
import torch._refs
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from .arrays import same, table
from .rules import FLOATS, WHOLES, Call, Partly, convert
from .values import Unknown, Value, rounded, settle, value

Apply = Callable[[str, Call, "list[Any]", "dict[str, Any]"], Any]


def name_of(x: Any) -> str:
    return str(x).removeprefix("torch.")


def blank(tensor: torch.Tensor) -> Value:
    result = Value("blank", (), tensor.shape)
    result.dtype, result.stride = name_of(tensor.dtype), tensor.stride()
    result.whole = result.dtype in WHOLES
    if not result.whole and result.dtype not in FLOATS:
        raise Unknown(f"its decomposition needs tensors of {result.dtype}")
    return result


class Tracer(TorchDispatchMode):
    def __init__(self, outer: Call, apply: Apply):
        super().__init__()
        self.outer, self.apply = outer, apply
        self.values: dict[int, tuple[torch.Tensor, Value]] = {}
        self.aliased: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first call imports the compiler.

    def to_torch(self, x: Any) -> Any:
        if isinstance(x, Value):
            tensor = torch.empty(x.shape, dtype=getattr(torch, x.dtype), device="meta")
            self.values[id(tensor)] = (tensor, x)
            return tensor
        if isinstance(x, dict):
            return getattr(torch, x["torch"]) if "torch" in x else torch.device("meta")
        return [self.to_torch(item) for item in x] if isinstance(x, list) else x

    def from_torch(self, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return {"torch": name_of(x)} if isinstance(x, torch.dtype) else x
        if id(x) in self.values:
            return self.values[id(x)][1]
        if x.is_meta or (x.is_floating_point() and x.dim()):
            raise Unknown("its decomposition makes a tensor from data")
        self.keep(x, table(x.flatten().tolist()) if x.dim() else value(x.item()))
        return self.values[id(x)][1]

    def keep(self, tensor: torch.Tensor, x: Value) -> None:
        like = blank(tensor)
        x = convert(x.reshape(*like.shape) if x.rank else x.expand(*like.shape), like.dtype)
        # A narrower type than the call's own is one that the decomposition chose.
        if like.dtype in FLOATS and x.dtype != like.dtype and like.dtype != self.outer.dtype:
            x = rounded(x, FLOATS[like.dtype])
        x = same(x)
        x.whole, x.dtype, x.stride = like.whole, like.dtype, like.stride
        settle([x], "f64" if like.dtype == "float64" else "f32", False)
        self.values[id(tensor)] = (tensor, x)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given, named = tree_map(self.from_torch, (list(args), kwargs))
        if op._schema.is_mutable and (id(args[0]) in self.aliased or "out" in kwargs):
            raise Unknown("its decomposition writes through a view")
        result = op(*args, **kwargs)
        tensors = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        if op.is_view:
            self.aliased.update(id(x) for x in (args[0], *tensors))
        call = Call(self.outer.about, self.outer.device, [blank(x) for x in tensors])
        made = self.apply(str(op), call, given, named)
        made = [made] if isinstance(made, (Value, Partly)) else made
        for i, tensor in enumerate(tensors):
            if made[i] is not None:
                self.keep(tensor, made[i].value if isinstance(made[i], Partly) else made[i])
        return result


def decompose(op: str, call: Call, args: list[Any], kwargs: dict[str, Any], apply: Apply) -> Any:
    space, packet, name = [*op.split("."), "", ""][:3]
    in_place = packet.endswith("_") and not packet.endswith("__")
    found = getattr(getattr(torch.ops, space), packet[:-1] if in_place else packet, None)
    name = name.removesuffix("_out").replace("out", "default") if "out" in name else name
    overload = getattr(found, name, None) if space in ("aten", "prims") and name else None
    if overload is None or not call.results:
        raise Unknown("it has no lowering")
    if torch.Tag.nondeterministic_seeded in overload.tags:
        raise Unknown("it draws random numbers that it does not return")
    function = torch._decomp.decomposition_table.get(overload, overload.decompose)
    tracer = Tracer(call, apply)
    given, named = (tracer.to_torch(args), {k: tracer.to_torch(x) for k, x in kwargs.items()})
    try:
        with tracer:
            result = function(*given, **named)
    except (RuntimeError, RecursionError, AssertionError) as error:
        raise Unknown("it has no lowering") from error
    if result is NotImplemented:
        raise Unknown("it has no lowering")
    return tree_map(tracer.from_torch, result)
