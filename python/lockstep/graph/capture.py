"""Records the ATen calls of a piece of code while it runs eagerly, on copies of its inputs.

The eager run supplies only the structure: which ops, with which types, and autograd's own backward
formulas. No value that it computes is kept, since the reference works them all out again. An op
from outside ATen is refused before it runs, so a second run of the code has no effects of its own.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..calls import Call, Writer
from ..calls.values import Unrecordable, encode
from .memory import Memory, storage_of
from .size import MOST_ELEMENTS, MOST_PRODUCTS, TooLarge, products, refuse_a_huge_result
from .suspects import made_by, sources, values_in

Claim = dict[str, Any]

_ALIGNMENT = 64  # Bytes. A copy lies as far past a boundary as its original, which kernels notice.

_RANDOM = set(
    """bernoulli binomial cauchy exponential geometric log_normal multinomial native_dropout normal
    normal_functional poisson rand rand_like randint randint_like randn randn_like random randperm
    uniform _sample_dirichlet _standard_gamma""".split()
)
_SILENT_WRITERS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}


def is_random(func: Any) -> bool:
    return func.namespace == "aten" and func._opname.removesuffix("_") in _RANDOM


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[a.element_size()]
    return bool(torch.equal(a.detach().view(bits), b.detach().view(bits)))


def check_plain(tensor: torch.Tensor) -> None:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise Unrecordable(f"a graph with a {type(tensor).__name__} cannot be recorded")
    storage_of(tensor)


class _Attach(torch.autograd.Function):
    """Makes a tensor an inner node, which may be written to, whose gradient goes to `leaf`."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, leaf: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, gradient


def _end(tensor: torch.Tensor) -> int:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return int((tensor.storage_offset() + last + 1) * tensor.element_size())


class Copies:
    """Stand-ins for arguments, with the same values, strides, shared memory and `requires_grad`."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        tensors = {id(a): a for a in arguments if isinstance(a, torch.Tensor)}
        groups: dict[Any, list[torch.Tensor]] = {}
        for tensor in tensors.values():
            check_plain(tensor)
            groups.setdefault(storage_of(tensor) if tensor.numel() else id(tensor), []).append(
                tensor
            )
        if sum(tensor.numel() for tensor in tensors.values()) > MOST_ELEMENTS:
            raise TooLarge
        copies: dict[int, torch.Tensor] = {}
        self.leaves: dict[int, torch.Tensor] = {}  # By the argument's position.
        with torch.inference_mode(False), torch.enable_grad():
            for group in groups.values():
                copies.update(zip(map(id, group), self._copy(group)))
            for position, argument in enumerate(arguments):
                copy = copies.get(id(argument))
                if copy is None or not argument.requires_grad or copy.requires_grad:
                    continue
                if argument.is_leaf:  # Autocast treats it otherwise.
                    self.leaves[position] = copy.requires_grad_()
                else:
                    leaf = copy.new_empty(()).expand(copy.shape).detach().requires_grad_()
                    self.leaves[position] = leaf
                    _Attach.apply(copy, leaf)
        self.arguments = [copies.get(id(argument), argument) for argument in arguments]

    @staticmethod
    def _copy(group: list[torch.Tensor]) -> Iterator[torch.Tensor]:
        first = group[0]
        if not first.numel():
            yield first.detach().clone()
            return
        start = min(tensor.storage_offset() * tensor.element_size() for tensor in group)
        start -= start % _ALIGNMENT
        size = max(map(_end, group)) - start
        if size > MOST_ELEMENTS * first.element_size():
            raise TooLarge
        memory = first.untyped_storage()[start : start + size].clone()
        for tensor in group:
            offset = tensor.storage_offset() - start // tensor.element_size()
            copy = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
            yield copy.set_(memory, offset, tensor.shape, tensor.stride())


class Capture(TorchDispatchMode):
    """Set `source` to the line that the next calls come from. Raises `Unrecordable`."""

    def __init__(self) -> None:
        super().__init__()
        self.writer = Writer()
        self.calls: list[Call] = []
        self.memory = Memory(self.writer, self.calls)
        self.source: str | None = None
        self.lines: dict[int, str | None] = {}  # By the sequence number of autograd's node.
        self.elements = self.products = 0
        self.changed: set[Any] = set()

    def wrote(self, tensor: torch.Tensor) -> bool:
        return storage_of(tensor) in self.changed

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Records a block, out of sight of an enclosing checkpoint or offloader."""
        hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)
        enclosed = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        grad = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(grad):  # noqa: SIM117
            with hooks if enclosed else contextlib.nullcontext(), self:
                yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace not in ("aten", "prim", "prims", "profiler"):
            raise Unrecordable(f"it calls {func}, whose meaning is not known")
        if is_random(func):
            raise Unrecordable(f"it draws random numbers ({func})")
        operands = tensors_in((args, kwargs))
        for operand in operands:
            check_plain(operand)
        written = self._written(func, args, kwargs)
        if not written:
            if not func.is_view:
                refuse_a_huge_result(func, args, kwargs)
            result = func(*args, **kwargs)
            self._check_scalar(func, operands)
            if {storage_of(tensor) for tensor in tensors_in(result)} <= {
                *map(storage_of, operands)
            }:
                return result
        for tensor in tensors_in(written):
            self.memory.prepare(tensor)
            self.changed.add(storage_of(tensor))
        # A mask that decides a result's shape is needed before any value is worked out.
        shaped = torch.Tag.dynamic_output_shape in func.tags

        def read(tensor: torch.Tensor) -> Any:
            known = shaped and tensor.dtype == torch.bool
            return self.writer.store(tensor) if known else self.memory.read(tensor)

        call = {"op": str(func), "args": encode(args, read), "kwargs": encode(kwargs, read)}
        if written:
            result = func(*args, **kwargs)
        self._define(call, result, written)
        results = tensors_in((result, written))
        self.elements += sum(tensor.numel() for tensor in results)
        self.products += products(func, args, results)
        if self.elements > MOST_ELEMENTS or self.products > MOST_PRODUCTS:
            raise TooLarge
        return result

    @staticmethod
    def _written(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
        if torch.Tag.inplace_view in func.tags:
            return {}
        formals = func._schema.arguments
        given = {**dict(zip((formal.name for formal in formals), args)), **kwargs}
        names = [f.name for f in formals if f.alias_info and f.alias_info.is_write]
        if func._opname in _SILENT_WRITERS and given["training"]:
            names += ["running_mean", "running_var"]
        return {name: given[name] for name in names if given.get(name) is not None}

    def _check_scalar(self, func: Any, operands: list[torch.Tensor]) -> None:
        """A computed number that leaves the graph would come back with no radius."""
        if func._opname != "_local_scalar_dense" or not operands[0].is_floating_point():
            return
        needed = sources(self.calls, values_in(self.memory.read(operands[0])))
        if any("source" in call and made_by(call) & needed for call in self.calls):
            raise Unrecordable("it turns a computed tensor into a Python number")

    def _define(self, call: Call, result: Any, written: dict[str, Any]) -> None:
        node = torch._C._current_autograd_node()
        if node is not None and node._sequence_nr() in self.lines:
            call["source"] = self.lines[node._sequence_nr()]
        else:
            call["source"] = self.source
            self.lines.setdefault(torch._C._autograd._get_sequence_nr() - 1, self.source)
        self.calls.append(call)
        values: dict[int, Any] = {}

        def write(tensor: torch.Tensor) -> Any:
            if id(tensor) not in values:
                values[id(tensor)] = self.memory.write(tensor)
            return values[id(tensor)]

        call["result"] = encode(result, write)
        if written:
            call["after"] = encode(written, write)

    def gradients(
        self,
        outputs: list[torch.Tensor],
        given: list[torch.Tensor],
        leaves: dict[Any, torch.Tensor],
    ) -> dict[Any, torch.Tensor | None]:
        """Records the backward pass, and returns each leaf's gradient under its key."""
        found: Sequence[torch.Tensor | None] = [None] * len(leaves)
        if outputs and leaves:
            with self.running():
                found = torch.autograd.grad(
                    outputs, [*leaves.values()], given, retain_graph=True, allow_unused=True
                )
        return dict(zip(leaves, found))

    def claim(self, name: str, got: Any, want: Any) -> Claim:
        """That `got`, as it is now, is what this graph made as `want`. A missing tensor is zero."""
        if isinstance(got, torch.Tensor) and want is None:
            want = torch.zeros_like(got)
        elif isinstance(want, torch.Tensor) and got is None:
            got = torch.zeros_like(want)
        got, want = torch.as_tensor(got), torch.as_tensor(want)
        check_plain(got)
        if got.dtype == torch.int64 and any(x.double().abs().gt(2**53).any() for x in (got, want)):
            raise Unrecordable(f"{name} has integers beyond 2^53, which f64 cannot tell apart")
        if got.shape != want.shape:
            return self.denial(f"{name} has the shape {[*want.shape]}, not {[*got.shape]}")
        return {"name": name, "got": self.writer.store(got), "want": self.memory.read(want)}

    def denial(self, statement: str) -> Claim:
        """A claim that fails, for a statement that is plainly false."""
        no, yes = (self.writer.store(torch.tensor(truth, device="cpu")) for truth in (False, True))
        return {"name": f"whether {statement}", "got": no, "want": yes}

    def graph(self, claims: list[Claim]) -> dict[str, Any]:
        """The claims, with the calls that they depend on."""
        needed = sources(self.calls, values_in(claims))
        return {"calls": [call for call in self.calls if made_by(call) & needed], "claims": claims}
