"""Gives a graph's meaning the random numbers that the compiled graph will draw.

The generators are put back after the meaning has run, so the compiled graph starts from the same
state. Most backends then draw as eager PyTorch does. Inductor takes one seed for each `rand`,
`randn` and `randint`, all at once, and makes the numbers from them itself; a kernel that holds
nothing else repeats that. The backward pass gets no draws of its own: it means the forward's.
"""

from __future__ import annotations

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ...calls.values import Unrecordable
from ...graph.capture import is_random, tensors_in

aten = torch.ops.aten


class Generators:
    """The present state of the default generators."""

    def __init__(self) -> None:
        self.generators = [torch.default_generator]
        if torch.cuda.is_initialized():
            self.generators += torch.cuda.default_generators
        self.states = [generator.get_state() for generator in self.generators]

    def restore(self) -> None:
        for generator, state in zip(self.generators, self.states):
            generator.set_state(state)

    def same(self, other: Generators) -> bool:
        return all(map(torch.equal, self.states, other.states))


class Draws(TorchDispatchMode):
    """Makes each draw out of sight of the modes below, which then take it for an input.

    `seeds` is the number that Inductor takes, or 0 for the eager stream.
    """

    def __init__(self, seeds: int = 0) -> None:
        super().__init__()
        self.stream = _Inductor(seeds)
        self.drew = False  # Or may have, as fused attention does.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.drew |= is_random(func) or torch.Tag.nondeterministic_seeded in func.tags
        if not is_random(func):
            return func(*args, **kwargs)
        devices = {tensor.device.type for tensor in tensors_in(args)}
        devices.add(torch.device(kwargs.get("device") or "cpu").type)
        if kwargs.get("generator") is not None or "out" in kwargs or devices - {"cpu", "cuda"}:
            raise Unrecordable(f"the draws of {func} cannot be repeated")
        if func is aten.native_dropout.default:
            return self._dropout(*args, **kwargs)
        in_place = func._schema.is_mutable
        with _disable_current_modes():
            if in_place:
                drawn = self.stream.draw(func, torch.empty_like(args[0]), *args[1:], **kwargs)
            else:
                drawn = self.stream.draw(func, *args, **kwargs)
        if in_place:
            return args[0].copy_(drawn)
        return aten._to_copy(drawn, dtype=self.stream.wanted) if self.stream.wanted else drawn

    def _dropout(self, x: torch.Tensor, p: float, train: bool | None) -> Any:
        if train is False or p == 0:
            return x.clone(), torch.ones_like(x, dtype=torch.bool)
        with _disable_current_modes():
            mask = self.stream.mask(x, p)
        return aten.native_dropout_backward(x, mask, 0.0 if p == 1 else 1 / (1 - p)), mask


class _Inductor(TorchDispatchMode):
    """Decomposes a random op as Inductor does, down to the three for which it takes seeds."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count, self.seeded = count, 0
        self.plain = 0  # Draws straight from a generator.
        self.seeds: torch.Tensor | None = None
        self.wanted: torch.dtype | None = None
        self.dropout: tuple[torch.dtype, float] | None = None

    def mask(self, x: torch.Tensor, p: float) -> Any:
        """In 16 bits, releases differ on what is rounded before the comparison with `p`."""
        self.dropout = (x.dtype, p) if self.count and x.element_size() < 4 else None
        like = torch.zeros_like(x, dtype=torch.float32 if self.dropout else x.dtype)
        mask = self.draw(aten.native_dropout.default, like, p, True)[1]
        self.dropout = None
        return mask

    def draw(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        """Where Inductor draws in f32 for a narrower type, so does this, and sets `wanted`."""
        self.wanted = None
        if self.count and func._opname in ("rand", "randn", "rand_like", "randn_like"):
            like = args[0].dtype if torch.is_tensor(args[0]) else torch.get_default_dtype()
            self.wanted, kwargs["dtype"] = kwargs.get("dtype") or like, torch.float32
        with self:
            return func(*args, **kwargs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not is_random(func) and torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        if self.count:
            from torch._inductor.decomposition import select_decomp_table

            if func in (aten.rand.default, aten.randn.default, aten.randint.low):
                return self._from_seed(func._opname, args, kwargs)
            if (decompose := select_decomp_table().get(func)) is not None:
                with self:
                    result = decompose(*args, **kwargs)
                if result is not NotImplemented:
                    return result
        self.plain += 1
        return func(*args, **kwargs)

    def _from_seed(self, kind: str, args: Any, kwargs: Any) -> torch.Tensor:
        *limits, shape = args
        device = torch.device(kwargs.get("device") or "cpu")
        if self.seeds is None:
            self.seeds = torch.randint(-(2**63), 2**63 - 1, [self.count], device=device)
            self.plain += 1
        seed = self.seeds[self.seeded % self.count].to(device, copy=True)
        self.seeded += 1
        count = torch.Size(shape).numel()
        with _disable_current_modes():
            sized = torch.empty(max(count, 2), dtype=torch.bool, device=device)
            kernel = _kernel(kind, seed.device, tuple(limits), self.dropout)
            numbers = kernel(seed, sized)[0][:count].view(shape)
        usual = torch.int64 if limits else torch.get_default_dtype()
        return numbers.to(kwargs.get("dtype") or usual)


@functools.cache
def _kernel(*what: Any) -> Any:
    """Inductor's numbers for a seed, as many as its second argument has elements."""
    state = Generators()
    with ThreadPoolExecutor(1) as thread:  # Which has none of this one's settings.
        compiled = thread.submit(_compile, *what).result()
    state.restore()
    return compiled


@_disable_current_modes()
def _compile(kind: str, device: torch.device, limits: tuple[int, ...], dropout: Any) -> Any:
    from torch._inductor import inductor_prims
    from torch.fx.experimental.proxy_tensor import make_fx

    def numbers(seed: torch.Tensor, sized: torch.Tensor) -> tuple[torch.Tensor]:
        if limits:
            return (inductor_prims.randint(*limits, [sized.shape[0]], seed),)
        drawn = inductor_prims.random([sized.shape[0]], seed, kind)
        return (drawn.to(dropout[0]) > dropout[1] if dropout else drawn,)

    seed = torch.zeros((), dtype=torch.int64, device=device)
    sized = torch.empty(4099, dtype=torch.bool, device=device)
    graph = make_fx(numbers, tracing_mode="symbolic")(seed, sized)
    inputs = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    options = {"triton.cudagraphs": False, "fx_graph_cache": False, "fallback_random": False}
    with torch._functorch.config.patch(enable_autograd_cache=False):
        return torch._inductor.compile(graph, inputs, options)
