"""Repeats one op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..file import Call
from .script import Script, checked, leaves, variable

_SAME_AS_RECORDED = """\
print({words!r})
pairs = [{pairs}]
same = all(torch.allclose(a.double(), b.double(), 0, 0, equal_nan=True) for a, b in pairs)
print("This run gave", "the same" if same else "another", "result.")
sys.exit(1 if same else 0)"""


def single(script: Script) -> list[str]:
    call, failure = script.call, script.failure
    outputs = dict(leaves("result", call.get("result")))
    for name, value in call.get("after", {}).items():
        outputs.update(leaves(variable(name), value))
    path = path_of(failure["claim"])
    if path in outputs:
        script.spreads = "whole" in call
        if script.spreads and "whole" in outputs[path]:
            places = zip(script.runs(outputs[path]), script.index)
            script.index = [starts[i // run] + i % run for (starts, run), i in places]
        return [*invoke(call, script.value, call.get("whole", {})), script.verdict(path)]
    # The claim is about something computed from the outputs, such as a mask's mean.
    stored = {path: value for path, value in outputs.items() if isinstance(value, dict)}
    pairs = ", ".join(f"({path}, {script.value(value)})" for path, value in stored.items())
    words = f"{failure['claim']} was {failure['got']}; the right value is {failure['want']}"
    return [*invoke(call, script.value, {}), _SAME_AS_RECORDED.format(words=words, pairs=pairs)]


def path_of(claim: str) -> str:
    """The script's expression for the output that a claim names."""
    name, bracket, rest = claim.partition("[")
    return variable(name) + bracket + rest if name.isidentifier() and name != "result" else claim


def invoke(call: Call, show: Callable[[Any], str], instead: dict[str, Any]) -> list[str]:
    """Gives each argument its name in the schema, and calls the op."""
    formals, keywords = _formals(call["op"], len(call["args"])), call.get("kwargs", {})
    given = {**dict(zip(formals, call["args"])), **keywords}
    lines = [f"{variable(name)} = {show(instead.get(name, given[name]))}" for name in given]
    passed = [*map(variable, formals), *(f"{name}={variable(name)}" for name in keywords)]
    return [*lines, f"result = torch.ops.{checked(call['op'])}({', '.join(passed)})", ""]


def _formals(op: str, count: int) -> list[str]:
    import torch

    space, name, overload = op.split(".")
    found = getattr(getattr(getattr(torch.ops, space), name, None), overload, None)
    if found is None:
        return [f"argument{number}" for number in range(count)]
    return [argument.name for argument in found._schema.arguments[:count]]
