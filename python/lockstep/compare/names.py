"""Finds a script's model, and gives its tensors names that both commands share.

A name is the path in the largest module that holds the tensor, without the wrappers of DDP, FSDP,
compile and checkpointing. Where several modules are trained, or for one that is not, the script's
own variable comes first. Tensors whose names the leader lacks take its spare names, by shape and in
order. A wrong match cannot pass, since the weights at the start must be equal.
"""

from __future__ import annotations

import contextlib
import gc
import sys
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from .tensors import PLAIN, unobserved

WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
CONTAINERS = (list, dict, OrderedDict)
REPLICATORS = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


class Known(NamedTuple):
    """A parameter of the leader's."""

    name: str
    shape: tuple[int, ...]
    trained: bool


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _unwrap(module: Module) -> Module:
    for key in ("module",) if isinstance(module, REPLICATORS) else WRAPPED:
        if module._modules.get(key) is not None:
            return _unwrap(module._modules[key])
    return module


def _walk(module: Module, path: str, seen: set[int]) -> Iterator[tuple[str, Module]]:
    module = _unwrap(module)
    if id(module) not in seen:
        seen.add(id(module))
        yield path, module
        for key, child in module._modules.items():
            if child is not None:
                yield from _walk(child, _join(path, key), seen)


def _is_module(value: Any) -> bool:
    return issubclass(type(value), Module) and "_modules" in vars(value)


def _locals() -> Iterator[tuple[str, Any]]:
    """The variables of the frames on the stack, from the outermost."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_globals.get("__name__", "").startswith(("torch.", str(__package__))):
            frames.append(frame)
        frame = frame.f_back
    for frame in reversed(frames):
        yield from (pair for pair in list(frame.f_locals.items()) if pair[0] != "self")


def _variables() -> dict[int, tuple[str, Any]]:
    """The modules and tensors that variables name, by id."""
    found: dict[int, tuple[str, Any]] = {}
    for name, value in _locals():
        value = _unwrap(value) if _is_module(value) else value
        if issubclass(type(value), (Module, torch.Tensor)):
            found.setdefault(id(value), (name, value))
    return found


def _containers() -> Iterator[tuple[str, Any]]:
    """The lists and dicts that variables name, or that their objects hold."""
    for name, value in _locals():
        if type(value) in CONTAINERS:
            yield name, value
        elif not issubclass(type(value), (Module, type, ModuleType)):
            with contextlib.suppress(AttributeError):
                for key, inner in list(object.__getattribute__(value, "__dict__").items()):
                    if type(inner) in CONTAINERS:
                        yield f"{name}.{key}", inner


def _is_copy(x: Any, parameters: list[torch.Tensor]) -> bool:
    """A constant tensor could be any scratch space."""
    if type(x) not in PLAIN or x.layout != torch.strided or x.is_meta or x.numel() < 2:
        return False
    alike = (p for p in parameters if (p.shape, p.device, p.dtype) == (x.shape, x.device, x.dtype))
    with unobserved():
        return any(p.data_ptr() != x.data_ptr() and p.equal(x) and x.std() > 0 for p in alike)


def _find_copies(trained: Sequence[torch.Tensor]) -> dict[str, tuple[Any, Any]]:
    """Tensors in plain containers that start as copies of parameters, as a moving average does."""
    plain = [p for p in trained if type(p) in PLAIN]
    copies = {}
    for name, container in _containers():
        if len(container) > 4 * len(trained) + 64:  # Data, rather.
            continue
        keys = list(container) if isinstance(container, dict) else range(len(container))
        for place, key in enumerate(keys):
            if _is_copy(container[key], plain):
                copies[f"{name}.{key if isinstance(key, str) else place}"] = (container, key)
    return copies


def _cover(modules: list[Module], wanted: Sequence[torch.Tensor]) -> list[Module]:
    """Few modules that hold the tensors, in the tensors' order. Compiled graphs come last."""
    places = {id(tensor): place for place, tensor in enumerate(wanted)}
    held = [(m, {places[id(p)] for p in m.parameters() if id(p) in places}) for m in modules]
    held = [pair for pair in held if pair[1]]
    held.sort(
        key=lambda pair: (
            isinstance(pair[0], torch.fx.GraphModule),
            -len(pair[1]),
            -sum(1 for _ in pair[0].modules()),
        )
    )
    roots: dict[int, Module] = {}
    covered: set[int] = set()
    for module, own in held:
        if own - covered:
            roots[min(own - covered)] = module
            covered |= own
    return [_unwrap(roots[place]) for place in sorted(roots)]


class Names:
    def __init__(self, trained: Sequence[torch.Tensor]) -> None:
        self.modules: dict[Module, str] = {}
        self.parameters: dict[str, torch.Tensor] = {}
        self.buffers: dict[str, tuple[Module, str]] = {}  # Scripts assign new tensors to these.
        self.trained = {id(tensor) for tensor in trained}
        self.copies = _find_copies(trained)
        variables = _variables()
        in_sight = [value for _, value in variables.values() if _is_module(value)]
        roots = _cover([value for value in gc.get_objects() if _is_module(value)], trained)
        if not roots:  # The optimizer has copies or shards of the model's parameters.
            learning = [p for module in in_sight for p in module.parameters() if p.requires_grad]
            roots = _cover(in_sight, learning)[:1]
        seen: set[int] = set()
        for number, root in enumerate(roots, 1):
            name = variables.get(id(root), (f"{type(root).__name__}{number}",))[0]
            self._add(root, name if len(roots) > 1 else "", seen)
        self._add_bare(trained, variables)
        for module in sorted(in_sight, key=lambda module: -sum(1 for _ in module.modules())):
            self._add(module, variables[id(module)][0], seen)

    def _add(self, root: Module, prefix: str, seen: set[int]) -> None:
        named = {id(tensor) for tensor in self.parameters.values()}
        for path, module in _walk(root, prefix, seen):
            self.modules[module] = path
            for key, tensor in module._parameters.items():
                if tensor is not None and id(tensor) not in named:
                    named.add(id(tensor))
                    self.parameters.setdefault(_join(path, key), tensor)
            for key in module._buffers:
                self.buffers.setdefault(_join(path, key), (module, key))

    def _add_bare(self, trained: Sequence[torch.Tensor], variables: dict[int, Any]) -> None:
        """A master copy takes the place of the parameter that it stands for."""
        named = {id(tensor) for tensor in self.parameters.values()}
        for number, tensor in enumerate(trained, 1):
            if id(tensor) in named:
                continue
            copied = (
                name
                for name, other in self.parameters.items()
                if other.requires_grad and id(other) not in self.trained
                if other.shape == tensor.shape
            )
            own = variables.get(id(tensor), ("",))[0]
            usable = own and own not in self.parameters
            self.parameters[next(copied, own if usable else f"parameter{number}")] = tensor

    def known(self) -> list[Known]:
        return [
            Known(name, tuple(tensor.shape), id(tensor) in self.trained)
            for name, tensor in self.parameters.items()
        ]

    def adopt(self, leader: Sequence[Known]) -> None:
        spare = [known for known in leader if known.name not in self.parameters]
        theirs = {known.name for known in leader}
        new_names: dict[str, str] = {}
        for mine in self.known():
            match = next((known for known in spare if known[1:] == mine[1:]), None)
            if mine.name not in theirs and mine.trained and match:
                spare.remove(match)
                new_names[mine.name] = match.name
        paths = {old.rpartition(".")[0]: new.rpartition(".")[0] for old, new in new_names.items()}
        self.parameters = {new_names.get(name, name): x for name, x in self.parameters.items()}
        self.modules = {module: paths.get(path, path) for module, path in self.modules.items()}
        self.buffers = {
            _join(self.modules[module], key): (module, key) for module, key in self.buffers.values()
        }
