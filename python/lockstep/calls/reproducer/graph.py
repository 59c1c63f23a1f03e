"""Sets a graph call's recorded value beside what its ops give one by one."""

from __future__ import annotations

from ..file import Call
from .script import Script, checked, leaves


def graph(script: Script) -> list[str]:
    body = script.call["graph"]
    claim = next(claim for claim in body["claims"] if claim["name"] == script.failure["claim"])
    script.notes.append("This script works out the right value; the wrong one is the recorded one.")
    return [
        *(line for call in body["calls"] for line in _inner(script, call)),
        f"recorded = {script.value(claim['got'])}",
        f"plain = {script.value(claim['want'])}.expand_as(recorded)",
        f'print("The ops, run one by one, give", plain[{tuple(script.index)}].item())',
        script.verdict("recorded"),
    ]


def _inner(script: Script, call: Call) -> list[str]:
    passed = [script.value(value) for value in call["args"]]
    passed += [f"{checked(k)}={script.value(v)}" for k, v in call.get("kwargs", {}).items()]
    lines = [f"result = torch.ops.{checked(call['op'])}({', '.join(passed)})"]
    for path, value in leaves("result", call.get("result")):
        if isinstance(value, dict) and "value" in value:
            lines.append(f"{script.value(value)} = {path}")
    return lines
