"""What the recorder needs to know of an op, worked out once from its schema."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor


class Kind(enum.Enum):
    IGNORED = enum.auto()  # It computes nothing: a view, an allocation, a question about a tensor.
    KERNEL = enum.auto()
    COMPOSITE = enum.auto()  # It only calls other ops, which are judged instead.
    CUSTOM = enum.auto()  # Nothing says what it means, but the ops that it calls are judged.
    COLLECTIVE = enum.auto()


_COMPUTE_NOTHING = frozenset(
    """empty empty_like empty_strided empty_permuted new_empty new_empty_strided resize_ resize_as_
    _resize_output_ set_ set_data _unsafe_view unsafe_split unsafe_split_with_sizes lift
    _efficientzerotensor _pin_memory record_stream _make_dep_token _cudnn_init_dropout_state
    _empty_affine_quantized _empty_per_channel_affine_quantized""".split()
)
# Their backward formulas ask whether a mode is on: see observer.py.
_DETOURS = ("prod", "masked_fill", "masked_fill_") + ("cumprod",) * (torch.__version__ < "2.12")
_SILENT_WRITERS = (
    "native_batch_norm",
    "cudnn_batch_norm",
    "miopen_batch_norm",
    "batch_norm_update_stats",
    "batch_norm_gather_stats",
    "batch_norm_gather_stats_with_counts",
)
_ANSWERS = ("_local_scalar_dense", "equal")
_SILENT_SPACES = ("profiler", "prim", "inductor")
_COMPOSITE_SPACES = ("fsdp", "_dtensor", "_c10d_functional_autograd")
_COLLECTIVE_SPACES = ("c10d", "_c10d_functional")
_POSITIONS = frozenset("index start end low high from to seed offset".split())
# Kernels have paths of their own for these exponents, orders and factors.
_SPECIAL = frozenset((0, 1, 2, 3, -1, -2, 0.5, -0.5, math.inf, -math.inf))


class Op:
    def __init__(self, func: Any) -> None:
        self.func = func
        self.name = str(func)
        schema = func._schema
        self.space, _, self.base = schema.name.partition("::")
        self.formals = [formal.name for formal in schema.arguments]
        self.defaults = {f.name: f.default_value for f in schema.arguments if f.has_default_value()}
        writes = [f for f in schema.arguments if f.alias_info and f.alias_info.is_write]
        self.outs = [formal.name for formal in writes if formal.is_out]
        self.written = [formal.name for formal in writes]
        if self.base in _SILENT_WRITERS:  # Their schemas are silent.
            statistics = {"running_mean", "running_var"} & set(self.formals)
            self.written += sorted(statistics - set(self.written))
        self.answers = self.base in _ANSWERS
        self.detours = self.base in _DETOURS
        self.returns = len(schema.returns)
        self.random = torch.Tag.nondeterministic_seeded in func.tags
        self.pointwise = torch.Tag.pointwise in func.tags
        self.product = any(word in self.base for word in ("mm", "mv", "conv", "attention", "rnn"))
        self._exact = [_is_structural(formal) for formal in schema.arguments]
        self._exact_by_name = dict(zip(self.formals, self._exact))
        self.kind = self._classify()
        self.run = func._op if self.space == "aten" else func

    def _classify(self) -> Kind:
        func = self.func
        if self.space in _COLLECTIVE_SPACES:
            return Kind.COLLECTIVE
        if self.space in _SILENT_SPACES or not torch._C._dispatch_has_kernel(func.name()):
            return Kind.IGNORED
        gives = any("Tensor" in str(result.type) for result in func._schema.returns)
        if self.base in _COMPUTE_NOTHING or not (gives or self.written or self.answers):
            return Kind.IGNORED
        has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
        own = ("CPU", "CUDA", "CompositeExplicitAutograd")
        if self.space in _COMPOSITE_SPACES or (
            has("CompositeImplicitAutograd") and not any(map(has, own))
        ):
            return Kind.COMPOSITE
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return Kind.IGNORED
        return Kind.KERNEL if self.space in ("aten", "prims") else Kind.CUSTOM

    def signature(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
        """Leaves out numbers that may change at each step, such as a learning rate."""
        key = [id(self), *map(_describe, args, self._exact)]
        for name, value in kwargs.items():
            key += name, _describe(value, self._exact_by_name[name])
        return tuple(key)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments that were given, by name."""
        return dict(zip(self.formals, args), **kwargs)


def _is_structural(formal: Any) -> bool:
    """Whether an argument's integers are axes, sizes or choices, rather than values."""
    kind = str(formal.type)
    return "int" in kind and "number" not in kind and formal.name not in _POSITIONS


def _describe(value: Any, exact: bool) -> Any:
    if isinstance(value, Tensor):
        try:
            return value.dtype, value.shape, value.stride(), value.device
        except RuntimeError:  # Sparse and nested tensors.
            return value.dtype, value.layout, value.device
    kind = type(value)
    if kind is list or kind is tuple:
        return tuple([_describe(item, exact) for item in value])
    if kind is float or (kind is int and not exact):
        return kind, value if value in _SPECIAL else None
    return value if kind in _PLAIN else kind


_PLAIN = (int, bool, str, torch.dtype, torch.device, torch.layout, torch.memory_format)


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
