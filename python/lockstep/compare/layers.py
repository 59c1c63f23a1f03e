"""What a wide run's modules take and give, so that a gap can be traced to its cause.

Every figure is a sum over samples. So it can be added up over micro-batches and ranks, and does not
depend on how the batch was split or ordered. None of them decides whether two commands agree.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.modules import module as hooks

from .tensors import PLAIN, in_backward, rank_and_world, scatter, tensors_in, unobserved

HASH_MASK = (1 << 48) - 1
MOST_SAMPLES = 1 << 14
HEAD = 4  # The elements by which a sample is known, however it is padded.
LOSSES = ("nll_loss_forward", "nll_loss2d_forward", "mse_loss", "huber_loss", "smooth_l1_loss")
_weights = functools.lru_cache(maxsize=64)(scatter)


def _is_dense(tensor: torch.Tensor) -> bool:
    plain = type(tensor) in PLAIN and tensor.layout == torch.strided and not tensor.is_nested
    wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return plain and not (wrapped or tensor.is_meta or tensor.is_complex()) and tensor.numel() > 0


def _activation(value: Any) -> torch.Tensor | None:
    usable = (x for x in tensors_in(value) if _is_dense(x) and x.dtype == torch.float64 and x.ndim)
    return next(usable, None)


def _hash_elements(tensor: torch.Tensor) -> torch.Tensor:
    """A word for each element, in a row for each sample. Floats count to f32's precision."""
    rows = tensor.detach().reshape(len(tensor) if tensor.ndim else 1, -1)
    words = ((rows.float() + 0.0).view(torch.int32).long() + 0x1234567) * 0x2545F4914F6CDD1D
    return (words ^ (words >> 29)) * 0x5851F42D4C957F2D


def _hash_rows(words: torch.Tensor) -> list[int]:
    places = torch.arange(words.shape[1], device=words.device) * 2 + 1
    return list(((words * places).sum(1) & HASH_MASK).tolist())


def _dropout_rate(op: Any, args: Any, kwargs: dict[str, Any]) -> float:
    given = {**dict(zip((argument.name for argument in op._schema.arguments), args)), **kwargs}
    if "bernoulli" in op._opname:
        kept = given.get("p", 0.5 if op._schema.is_mutable else None)
        return 1 - kept if isinstance(kept, float) else 0
    if given.get("train") is False or "dropout" not in op._opname + " ".join(given):
        return 0
    return float(given.get("dropout_p", given.get("dropout", given.get("p", 0))))


class Layers:
    def __init__(self) -> None:
        self._open: list[int] = []
        self._clear()
        hooks.register_module_forward_pre_hook(self._enter)
        hooks.register_module_forward_hook(self._leave, with_kwargs=True, always_call=True)

    def _clear(self) -> None:
        self._clock = 0
        self._modules: dict[torch.nn.Module, dict[str, Any]] = {}
        self._reader: torch.nn.Module | None = None
        self._data: dict[str, Any] = {"samples": [], "heads": [], "length": 0, "sums": {}}
        self._masks = 0
        self._rates: set[float] = set()

    def take(self, names: Mapping[torch.nn.Module, str]) -> dict[str, Any]:
        """All since the last call."""
        taken = {
            "layers": {names[key]: sums for key, sums in self._modules.items() if key in names},
            "data": self._data,
            "masks": self._masks,
            "dropout": sorted(self._rates),
        }
        self._clear()
        return taken

    def hear(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Notes a loss's targets, and the random numbers that the forward pass draws."""
        if op._opname in LOSSES and self._trains() and _is_dense(args[1]):
            self._add_data("targets", args[1])
        elif torch.Tag.nondeterministic_seeded in op.tags and not in_backward():
            rate = _dropout_rate(op, args, kwargs) if self._trains() else 0
            if rate:
                self._rates.add(round(rate, 9))
            if not rate and (not self._open or "attention" in op._opname):
                return
            drawn = result[1] if op._opname == "native_dropout" else next(tensors_in(result))
            if _is_dense(drawn):
                with unobserved():
                    words = _hash_elements(drawn).reshape(1, -1)
                    self._masks = (self._masks + _hash_rows(words)[0]) & HASH_MASK

    def _trains(self) -> bool:
        """Reentrant checkpointing runs its first pass inside an autograd.Function, without grad."""
        in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        return (torch.is_grad_enabled() or in_function) and not in_backward()

    def _enter(self, module: torch.nn.Module, args: Any) -> None:
        if not in_backward():
            self._clock += 1
            self._open.append(self._clock)

    def _leave(self, module: torch.nn.Module, args: Any, *rest: Any) -> None:
        if in_backward() or not self._open:
            return
        start = self._open.pop()
        if len(rest) < 2 or not self._trains():  # Without kwargs, the module has raised.
            return
        kwargs, output = rest
        self._clock += 1
        sums = self._modules.setdefault(module, {"start": start, "end": self._clock})
        for side, tensor in (("in", _activation((args, kwargs))), ("out", _activation(output))):
            if tensor is not None:
                self._add_sums(sums, side, tensor)
                if tensor.grad_fn:
                    tensor.register_hook(functools.partial(self._add_sums, sums, side + "_grad"))
        if not self._open and self._reader in (None, module):
            self._reader = module
            self._read_batch({**{f"argument {i + 1}": x for i, x in enumerate(args)}, **kwargs})

    def _add_sums(self, sums: dict[str, Any], key: str, tensor: torch.Tensor | None) -> None:
        """Keeps the count, the last axis's length, the sum of squares and a weighted sum."""
        if tensor is None or not _is_dense(tensor):
            return
        with unobserved():
            length = tensor.shape[-1]
            columns = tensor.sum(tuple(range(tensor.ndim - 1))) if tensor.ndim > 1 else tensor
            weighted = (columns * _weights(length, tensor.device)).sum().item()
            squares = torch.linalg.vector_norm(tensor).square().item()
        count, _, old_squares, old_weighted = sums.get(key, (0, 0, 0.0, 0.0))
        sums[key] = (count + tensor.numel(), length, old_squares + squares, old_weighted + weighted)

    def _read_batch(self, arguments: dict[str, Any]) -> None:
        """The first tensor stands for the samples."""
        found = {key: next(tensors_in(value), None) for key, value in arguments.items()}
        dense = {key: x for key, x in found.items() if x is not None and x.ndim and _is_dense(x)}
        if rank_and_world()[0] and any(x.requires_grad for x in dense.values()):
            return  # A later stage of a pipeline.
        for place, key in enumerate(sorted(dense, key=lambda key: key != "input_ids")):
            words = self._add_data(key if place else "samples", dense[key])
            if place == 0 and len(self._data["samples"]) < MOST_SAMPLES:
                with unobserved():
                    self._data["samples"] += _hash_rows(words[:MOST_SAMPLES])
                    self._data["heads"] += _hash_rows(words[:MOST_SAMPLES, :HEAD])
                same = self._data["length"] in (0, words.shape[1])
                self._data["length"] = words.shape[1] if same else -1

    def _add_data(self, key: str, tensor: torch.Tensor) -> torch.Tensor:
        with unobserved():
            words = _hash_elements(tensor)
            total = self._data["sums"].get(key, 0) + int(words.sum())
        self._data["sums"][key] = total & HASH_MASK
        return words
