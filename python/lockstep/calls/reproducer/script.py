"""The parts that every reproducer has: its heading, its tensors and its verdict.

A file of calls may come from anyone, so nothing in it reaches the script as code: names must be
identifiers, and all else is written by `repr`.
"""

from __future__ import annotations

import keyword
import math
from typing import Any

from ..dtypes import BY_STORED
from ..file import Writer

_LOAD = '''\
import json
import pathlib
import sys

import torch

DATA = pathlib.Path(__file__).with_suffix(".safetensors").read_bytes()
START = 8 + int.from_bytes(DATA[:8], "little")
HEADER = json.loads(DATA[8:START])


def load(key, dtype, stride, device):
    """A recorded tensor, with the strides that it had."""
    first, last = HEADER[key]["data_offsets"]
    tensor = torch.empty_strided(HEADER[key]["shape"], stride, dtype=dtype, device=device)
    if last > first:
        values = torch.frombuffer(bytearray(DATA[START + first : START + last]), dtype=dtype)
        once = tuple(slice(None if step else 1) for step in stride)
        tensor[once] = values.view(tensor.shape)[once]
    return tensor
'''
_SPREAD = '''

def spread(part, shape, stride, runs):
    """The whole of `part`, since sizes choose kernels. The rest of it repeats `part`."""
    for axis, (size, (starts, run)) in enumerate(zip(shape, runs)):
        places = [start + step for start in starts for step in range(run)]
        source = torch.arange(size) % max(len(places), 1)
        source[places] = torch.arange(len(places))
        part = part[(slice(None),) * axis + (source if stride[axis] else source[:1],)]
    tensor = torch.empty_strided(shape, stride, dtype=part.dtype, device=part.device)
    tensor[tuple(slice(None if step else 1) for step in stride)] = part
    return tensor
'''
_BOUNDED = """\
got, want, radius = torch.as_tensor({got}).cpu(), {want}, {radius}
ends = torch.tensor([want - radius, want + radius], dtype=torch.float64)
low, high = (ends.to(got.dtype) if got.is_floating_point() else ends).tolist()
got = got.item()
print({name!r}, f"is {{got:.9g}}; the right value is {{want:.9g}}, to within {{radius:.3g}}")
sys.exit(0 if low <= got <= high or (got != got and want != want) else 1)"""
_NEARER = """\
got, want, recorded = float({got}), {want}, {recorded}
print({name!r}, f"is {{got:.9g}}; the right value is {{want:.9g}}; it was {{recorded:.9g}}")
sys.exit(0 if got == want or abs(got - want) < abs(got - recorded) else 1)"""
_CUDA_MODES = {
    "matmul.allow_tf32": "cuda.matmul.allow_tf32",
    "cudnn.allow_tf32": "cudnn.allow_tf32",
    "allow_bf16_reduced_precision_reduction": "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "allow_fp16_reduced_precision_reduction": "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "allow_fp16_accumulation": "cuda.matmul.allow_fp16_accumulation",
}
_TAKEN = "float json load mesh place range rank result spread sys torch".split()


def checked(name: str) -> str:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"{name!r} is not a name of PyTorch's")
    return name


def variable(name: str) -> str:
    return checked(name) + "_" * (keyword.iskeyword(name) or name in _TAKEN)


def number(value: Any) -> str:
    value = math.nan if value is None else float(value)
    return repr(value) if math.isfinite(value) else f"float('{value}')"


def leaves(path: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, list):
        return [leaf for i, item in enumerate(value) for leaf in leaves(f"{path}[{i}]", item)]
    return [] if value is None else [(path, value)]


class Script:
    def __init__(self, writer: Writer, failure: dict[str, Any]) -> None:
        self.blobs, self.call, self.failure = writer.blobs, writer.calls[0], failure
        self.about = {**writer.about, **self.call.get("about", {})}
        self.index = [int(place) for place in failure.get("index") or ()]
        self.notes: list[str] = []
        self.spreads = False

    def text(self, body: list[str]) -> str:
        call, about = self.call, self.about
        facts = [f"{call['op']} gives a wrong value.", f"Called at {call.get('source')}."]
        facts.append(f"Seen with PyTorch {about.get('torch')} on {about.get('device')}.")
        if ("cut" in call or "cut_from" in call) and not self.spreads:
            facts.append("This is a part of a larger call, which may have run another kernel.")
        # The first two lines of a script may name its encoding.
        head = ["#!/usr/bin/env python3", "#"]
        head += [f"# {ascii(fact)[1:-1]}" for fact in facts + self.notes]
        helpers = _LOAD + _SPREAD * self.spreads
        return "\n".join([*head, helpers, "", *self._modes(), *body]) + "\n"

    def _modes(self) -> list[str]:
        about = self.about
        lines = [f"torch.set_num_threads({int(about['threads'])})"] if "threads" in about else []
        if about.get("device", "cpu") != "cpu":
            given = [key for key in _CUDA_MODES if key in about]
            lines += [f"torch.backends.{_CUDA_MODES[key]} = {bool(about[key])}" for key in given]
        elif about.get("float32_matmul_precision", "highest") != "highest":
            precision = str(about["float32_matmul_precision"])
            lines.append(f"torch.set_float32_matmul_precision({precision!r})")
        return lines

    def runs(self, reference: dict[str, Any]) -> list[Any]:
        """For each axis of a cut tensor, the starts and the length of the runs that were kept."""
        whole = reference["whole"]
        return [tuple(at or ([0], size)) for at, size in zip(whole["at"], whole["shape"])]

    def value(self, value: Any) -> str:
        if isinstance(value, list):
            return "[" + ", ".join(map(self.value, value)) + "]"
        if not isinstance(value, dict):
            return repr(value)
        if "tensor" in value:
            dtype = BY_STORED[self.blobs[value["tensor"]].dtype].torch
            stride, device = value["stride"], value.get("device", "cpu")
            loaded = f"load({value['tensor']!r}, torch.{dtype}, {stride!r}, {device!r})"
            if not self.spreads or "whole" not in value:
                return loaded
            whole = value["whole"]
            return (
                f"spread({loaded}, {whole['shape']!r}, {whole['stride']!r}, {self.runs(value)!r})"
            )
        if "value" in value:
            return f"v{int(value['value'])}"
        if "float" in value:
            return number(value["float"])
        if "device" in value:
            return f"torch.device({value['device']!r})"
        return f"torch.{checked(value['torch'])}"

    def verdict(self, tensor: str) -> str:
        """Prints the failing element of `tensor` beside the right value, and exits."""
        failure = self.failure
        element = f"[{', '.join(map(str, self.index))}]" if self.index else ""
        numbers = {key: number(failure.get(key)) for key in ("want", "radius")}
        form = _NEARER if "nan" in numbers["radius"] else _BOUNDED
        name, recorded = f"{failure['claim']}{element}", number(failure.get("got"))
        return form.format(got=tensor + element, name=name, recorded=recorded, **numbers)
