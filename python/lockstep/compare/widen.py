"""Runs an unchanged script in f64.

A dispatch mode answers every request for a narrower floating type with f64, and f64 is the default
type. Autocast leaves f64 alone. A narrow tensor that no op made, as one from a file, is widened in
place when an op first meets it. Random numbers are drawn in the type that the script meant and
then widened, so a wide run sees the weights and data that the script itself would.

The type that was meant is known where the script names it. A request for f64 is taken to come from
`x.dtype` of a widened tensor, and so to mean the default type.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..calls.dtypes import BY_TORCH
from . import stand_ins
from .layers import Layers
from .noise import Noise
from .tensors import PLAIN, map_tensors, tensors_in

WIDER = {
    dtype: torch.complex128 if dtype.is_complex else torch.float64
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
    and (dtype.is_floating_point or dtype.is_complex)
    and dtype not in (torch.float64, torch.complex128)
}
HALVES = (torch.float16, torch.bfloat16)
# Random ops that also compute, which they must do in f64.
COMPUTING = ("dropout", "attention", "rnn", "rrelu")


def _widen_in_place(tensor: torch.Tensor) -> None:
    if tensor.dtype in WIDER and type(tensor) in PLAIN:
        tensor.data = tensor.detach().to(WIDER[tensor.dtype])


def _storage(tensor: torch.Tensor) -> Any:
    local = getattr(tensor, "_local_tensor", tensor)
    return local.untyped_storage() if local.layout == torch.strided else local


class Widen(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, layers: Layers | None, noise: Noise | None) -> None:
        super().__init__()
        self.default = torch.float32
        self.types: set[str] = set()  # Those that the script computes in.
        self._layers, self._noise = layers, noise
        self._meant: weakref.WeakKeyDictionary[Any, torch.dtype] = weakref.WeakKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Compile is off, and skipping would import it in the middle of any op.

    def note(self, dtype: torch.dtype) -> None:
        known = BY_TORCH.get(str(dtype).removeprefix("torch."))
        if known:
            self.types.add(known.short)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(op, "_opname", None)
        asked = kwargs.get("dtype")
        # Loaders lay a file's bytes under an empty tensor, or view them as their type.
        if name in (None, "set_") or (name == "empty" and list(args[0]) == [0]):
            return op(*args, **kwargs)
        if op is torch.ops.aten.view.dtype:
            widened = args[0].dtype == torch.float64 and args[1] in WIDER
            return args[0].view(args[0].shape) if widened else op(*args)
        for tensor in tensors_in((args, kwargs)):
            _widen_in_place(tensor)
        if torch.Tag.nondeterministic_seeded in op.tags:
            result = self._draw(op, args, kwargs)
        else:
            result = self._compute(op, args, kwargs)
        if self._layers:
            self._layers.hear(op, args, kwargs, result)
        if "dtype" in kwargs or name.endswith("_like"):
            self._remember(result, asked, args)
        return result

    def _remember(self, result: Any, asked: torch.dtype | None, args: Any) -> None:
        if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
            meant = asked if asked in WIDER else self._meant_for(args)
            if result.numel() > 1:
                self.note(meant)
            if meant in HALVES or self.default != torch.float32:
                self._meant[_storage(result)] = meant

    def _meant_for(self, args: Any) -> torch.dtype:
        first = next(tensors_in(args), None)
        return self.default if first is None else self._meant.get(_storage(first), self.default)

    def _compute(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        def wide(value: Any) -> Any:
            return WIDER.get(value, value) if isinstance(value, torch.dtype) else value

        args, kwargs = tuple(map(wide, args)), {key: wide(x) for key, x in kwargs.items()}
        if op._opname in stand_ins.FUSED:
            return stand_ins.fused_optimizer(op, args, kwargs)
        if op._opname in stand_ins.BY_NAME:
            return stand_ins.BY_NAME[op._opname](*args, **kwargs)
        if op._opname == "convolution" and args[0].is_cuda and torch.backends.cudnn.allow_tf32:
            self.types.add("tf32")
        return self._noise.call(op, args, kwargs) if self._noise else op(*args, **kwargs)

    def _draw(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if any(word in op._opname for word in COMPUTING):
            return self._compute(op, args, kwargs)
        asked = kwargs.get("dtype")
        meant = asked if asked in WIDER else self._meant_for((args, kwargs))
        if meant == torch.float64:
            return op(*args, **kwargs)
        target = kwargs.get("out", args[0] if op._schema.is_mutable else None)
        args, kwargs = map_tensors(
            lambda x: x.to(meant) if x.dtype == torch.float64 else x, (args, kwargs)
        )
        makes_floats = op._opname in ("rand", "randn", "normal") and not any(
            True for _ in tensors_in((args, kwargs))
        )
        if asked == torch.float64 or (asked is None and makes_floats):
            kwargs["dtype"] = meant
        drawn = op(*args, **kwargs)
        if target is not None:
            return target.resize_as_(drawn).copy_(drawn) if "out" in kwargs else target.copy_(drawn)
        return map_tensors(lambda x: x.to(WIDER.get(x.dtype, x.dtype)), drawn)


def _spread_to_threads(mode: Widen) -> None:
    """A mode belongs to one thread, and loaders convert weights in others."""
    start_thread = threading.Thread.start

    def start_widened(thread: Any) -> None:
        run = thread.run

        def run_widened() -> None:
            torch._C._push_on_torch_dispatch_stack(mode)
            try:
                run()
            finally:
                torch._C._pop_torch_dispatch_stack(None)

        thread.run = run_widened
        start_thread(thread)

    threading.Thread.start = start_widened  # type: ignore[assignment,method-assign]


def start(layers: Layers | None, noise: Noise | None) -> Widen:
    """Widens this process for good."""
    mode = Widen(layers, noise)
    torch.set_default_dtype(torch.float64)
    enter_autocast, new_parameter = torch.autocast.__enter__, torch.nn.Parameter.__new__

    def set_default_dtype(dtype: torch.dtype) -> None:
        mode.default = dtype

    def enter(self: Any) -> Any:
        if self._enabled:
            mode.note(self.fast_dtype)
        return enter_autocast(self)

    def make_parameter(cls: type, data: Any = None, requires_grad: bool = True) -> Any:
        """Autograd notes a leaf's type before any op can widen it."""
        if data is not None and data.dtype in WIDER:
            mode.note(data.dtype)
            data = data.to(WIDER[data.dtype])
        return new_parameter(cls, data, requires_grad)

    torch.set_default_dtype, torch.get_default_dtype = set_default_dtype, lambda: mode.default
    torch.autocast.__enter__ = enter
    torch.nn.Parameter.__new__ = staticmethod(make_parameter)
    _spread_to_threads(mode)
    mode.__enter__()
    return mode
