"""Saves a failed call beside a script that repeats it with PyTorch alone.

A file of calls may come from anyone, so nothing in it reaches the script as code: names must be
identifiers, and all else is written by `repr`.
"""

from __future__ import annotations

import keyword
import os
import re
from pathlib import Path
from typing import Any

from .dtypes import BY_STORED
from .file import Call, File, PathLike, Writer

_LOADER = '''\
import json
import pathlib
import sys

import torch

data = pathlib.Path(__file__).with_suffix(".safetensors").read_bytes()
start = 8 + int.from_bytes(data[:8], "little")
header = json.loads(data[8:start])


def load(key, dtype, stride, device):
    """A recorded tensor, with the strides that it had."""
    first, last = header[key]["data_offsets"]
    tensor = torch.empty_strided(header[key]["shape"], stride, dtype=dtype, device=device)
    if last > first:
        values = torch.frombuffer(bytearray(data[start + first : start + last]), dtype=dtype)
        once = tuple(slice(None if step else 1) for step in stride)
        tensor[once] = values.view(tensor.shape)[once]
    return tensor

'''
_VERDICT = """\
want, radius = {want}, {radius}
got = torch.as_tensor({got}).cpu()
ends = torch.tensor([want - radius, want + radius], dtype=torch.float64)
low, high = (ends.to(got.dtype) if got.is_floating_point() else ends).tolist()
got = got.item()
print({name!r}, f"is {{got:.9g}}; the right value is {{want:.9g}}, to within {{radius:.3g}}")
sys.exit(0 if low <= got <= high or (got != got and want != want) else 1)
"""
_SAME_AS_RECORDED = """\
print({words!r})
pairs = [{pairs}]
same = all(torch.allclose(a.double(), b.double(), 0, 0, equal_nan=True) for a, b in pairs)
print("This run gave", "the same" if same else "another", "result.")
sys.exit(1 if same else 0)
"""
_MODES = {
    "matmul.allow_tf32": "cuda.matmul.allow_tf32",
    "cudnn.allow_tf32": "cudnn.allow_tf32",
    "allow_bf16_reduced_precision_reduction": "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "allow_fp16_reduced_precision_reduction": "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "allow_fp16_accumulation": "cuda.matmul.allow_fp16_accumulation",
}


def keep(file: File, index: int, stem: PathLike, failure: dict[str, Any]) -> None:
    """Writes STEM.safetensors, with that one call, and STEM.py, which exits 1 while it is wrong."""
    writer = Writer({key: value for key, value in file.about.items() if key != "python"})
    writer.adopt(file.calls[index], file.blobs)
    writer.save(os.fspath(stem) + ".safetensors")
    script = _Script(writer).text(failure)
    Path(os.fspath(stem) + ".py").write_text(script, encoding="utf-8")


def _name(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise ValueError(f"{text!r} is not a name of PyTorch's")
    return text


def _number(value: Any) -> str:
    text = repr(float(value))
    return f"float({text!r})" if text[-1] in "fn" else text


class _Script:
    def __init__(self, writer: Writer) -> None:
        self.blobs, self.call = writer.blobs, writer.calls[0]
        self.about = {**writer.about, **self.call.get("about", {})}

    def text(self, failure: dict[str, Any]) -> str:
        call = self.call
        facts = [f"{call['op']} gives a wrong value.", f"Called at {call.get('source')}."]
        facts.append(f"Seen with PyTorch {self.about.get('torch')} on {self.about.get('device')}.")
        if "cut" in call or "cut_from" in call:
            facts.append("This is a part of a larger call, which may have run another kernel.")
        head = "".join(f"# {' '.join(fact.split())}\n".replace("\0", "") for fact in facts)
        body = self.graph(failure) if "graph" in call else self.single(failure)
        return "#\n" + head + "#\n" + _LOADER + "\n" + "\n".join([*self.modes(), *body])

    def modes(self) -> list[str]:
        lines = []
        if "threads" in self.about:
            lines.append(f"torch.set_num_threads({int(self.about['threads'])})")
        if self.about.get("device", "cpu") != "cpu":
            given = [key for key in _MODES if key in self.about]
            lines += [f"torch.backends.{_MODES[key]} = {bool(self.about[key])}" for key in given]
        return lines

    def value(self, value: Any) -> str:
        if isinstance(value, list):
            return "[" + ", ".join(map(self.value, value)) + "]"
        if not isinstance(value, dict):
            return repr(value)
        if "tensor" in value:
            dtype = BY_STORED[self.blobs[value["tensor"]].dtype].torch
            stride, device = value["stride"], value.get("device", "cpu")
            return f"load({value['tensor']!r}, torch.{dtype}, {stride!r}, {device!r})"
        if "value" in value:
            return f"v{int(value['value'])}"
        if "float" in value:
            return _number(value["float"])
        if "device" in value:
            return f"torch.device({value['device']!r})"
        return f"torch.{_name(value['torch'])}"

    def verdict(self, tensor: str, failure: dict[str, Any]) -> str:
        index = [int(i) for i in failure.get("index", [])]
        element = f"[{', '.join(map(str, index))}]" if index else ""
        numbers = {key: _number(failure[key]) for key in ("want", "radius")}
        return _VERDICT.format(got=tensor + element, name=failure["claim"] + element, **numbers)

    def single(self, failure: dict[str, Any]) -> list[str]:
        call = self.call
        formals = _formals(call["op"], len(call["args"]))
        given = {**dict(zip(formals, call["args"])), **call.get("kwargs", {})}  # noqa: B905
        local = {name: _name(name) + "_" * _taken(name) for name in given}
        lines = [f"{local[name]} = {self.value(value)}" for name, value in given.items()]
        passed = [local[name] for name in formals]
        passed += [f"{name}={local[name]}" for name in call.get("kwargs", {})]
        lines.append(f"result = torch.ops.{_name(call['op'])}({', '.join(passed)})\n")
        outputs = dict(_leaves("result", call.get("result")))
        for name, value in call.get("after", {}).items():
            outputs.update(_leaves(local[name], value))
        found = re.fullmatch(r"(?:after\W)?(\w+)((?:\[\d+\])*)", failure["claim"])
        path = found and local.get(found[1], found[1]) + found[2]
        if path in outputs:
            return [*lines, self.verdict(str(path), failure)]
        stored = {path: value for path, value in outputs.items() if isinstance(value, dict)}
        pairs = ", ".join(f"({path}, {self.value(value)})" for path, value in stored.items())
        return [*lines, _SAME_AS_RECORDED.format(words=_words(failure), pairs=pairs)]

    def graph(self, failure: dict[str, Any]) -> list[str]:
        """Sets the recorded value beside what the graph's ops give one by one."""
        graph = self.call["graph"]
        lines = [line for call in graph["calls"] for line in self.inner(call)]
        claim = next(claim for claim in graph["claims"] if claim["name"] == failure["claim"])
        index = tuple(int(i) for i in failure.get("index", []))
        lines.append(f"recorded = {self.value(claim['got'])}")
        lines.append(f"plain = {self.value(claim['want'])}.expand_as(recorded)")
        lines.append(f'print("The ops, run one by one, give", plain[{index}].item())')
        return [*lines, self.verdict("recorded", failure)]

    def inner(self, call: Call) -> list[str]:
        passed = [self.value(value) for value in call["args"]]
        passed += [f"{_name(k)}={self.value(v)}" for k, v in call.get("kwargs", {}).items()]
        lines = [f"result = torch.ops.{_name(call['op'])}({', '.join(passed)})"]
        for path, value in _leaves("result", call.get("result")):
            if isinstance(value, dict) and "value" in value:
                lines.append(f"{self.value(value)} = {path}")
        return lines


def _words(failure: dict[str, Any]) -> str:
    return f"{failure['claim']} was {failure['got']}; the right value is {failure['want']}"


def _taken(name: str) -> bool:
    return keyword.iskeyword(name) or name in "data start header load json sys result float".split()


def _formals(op: str, count: int) -> list[str]:
    """The names of an op's first `count` arguments."""
    import torch

    space, name, overload = op.split(".")
    found = getattr(getattr(getattr(torch.ops, space), name, None), overload, None)
    if found is None:
        return [f"argument{number}" for number in range(count)]
    return [argument.name for argument in found._schema.arguments[:count]]


def _leaves(path: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, list):
        return [leaf for i, item in enumerate(value) for leaf in _leaves(f"{path}[{i}]", item)]
    return [] if value is None else [(path, value)]
