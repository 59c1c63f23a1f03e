"""Serves the program during `watch` and `audit`: one JSON request a line, and one answer.

Each request's `do` names a method of `Server`. This process reads calls and lowers them to
formulas, apart from the user's, so that it neither slows their threads nor changes their state.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import site
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

from . import calls
from .formulas import Formulas
from .lower import Unknown

Json = dict[str, Any]
# An answer ends once it is this long or this late.
_CHARACTERS, _SECONDS = 1 << 20, 5.0


def _backend(about: Json) -> Json:
    """A recording's `about` as a report's backend, whose properties are texts."""
    texts = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in about.items()
        if value is not None and key not in ("python", "torch", "name", "simulated")
    }
    on_gpu = not str(about.get("device", "cpu")).lower().startswith("cpu")
    return {**texts, "version": str(about.get("torch", "")), "gpu": on_gpu}


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


class Server:
    def __init__(self) -> None:
        self.file: calls.File
        self.formulas = Formulas()
        self.collector: Any = None

    def open(self, path: str) -> Json:
        self.file = calls.File(path)
        for index, call in enumerate(self.file.calls):
            if not isinstance(call, dict) or not isinstance(call.get("op"), str):
                raise ValueError(f"{path}: call {index} names no op")
            for reference in calls.references(call):
                if reference["tensor"] not in self.file.blobs:
                    raise ValueError(f"{path}: call {index} needs a tensor that the file lacks")
        return {"about": _backend(self.file.about), "calls": len(self.file.calls)}

    def lower(self, first: int) -> str:
        lines: list[str] = []
        length, deadline = 0, time.monotonic() + _SECONDS
        for call in self.file.calls[first:]:
            lines.append(self._lower_one(call))
            length += len(lines[-1])
            if length > _CHARACTERS or time.monotonic() > deadline:
                break
        return '{"calls":[' + ",".join(lines) + "]}"

    def _lower_one(self, call: calls.Call) -> str:
        """A call that cannot be lowered, for whatever reason, is unknown."""
        head: Json = {key: _printable(call[key]) for key in ("op", "source", "cut") if key in call}
        head |= {key: call[key] for key in ("rank", "step") if _is_count(call.get(key))}
        head["types"] = _printable(calls.types_of(call, self.file))
        try:
            return f'{_dumps(head)[:-1]},"formula":{self.formulas.text(call, self.file)}}}'
        except Unknown as error:
            why = str(error)
        except Exception as error:
            why = f"it could not be lowered: {type(error).__name__}: {error}"
        return _dumps({**head, "unknown": _printable(why.partition("\n")[0][:300])})

    def explain(self, index: int, wrong: list[str], failure: Json, folder: str = "") -> Json:
        """What a wrong call adds to its failure. With a folder, saves the call there."""
        call = self.file.calls[index]
        answer: Json = {}
        if call.get("graph", {}).get("compiled"):
            from .graph import blame

            answer |= blame(call["graph"], wrong)
        if folder:
            Path(folder).mkdir(parents=True, exist_ok=True)
            calls.keep(self.file, index, Path(folder, "repeat"), failure)
            answer["saved"] = folder
        return {key: _printable(value) for key, value in answer.items() if value}

    def collect(self, folder: str, final: bool) -> Json:
        from .collect import Collector

        if self.collector is None:
            self.collector = Collector(folder)
        return {"batches": self.collector.collect(final=final)}

    def join(self, folder: str, count: int, to: str) -> Json:
        calls.join((Path(folder, f"{number:08}.kept") for number in range(count)), to)
        return {}


def _printable(text: Any) -> str:
    return str(text).encode("utf-8", "backslashreplace").decode().replace("\0", "\\0")


def _dumps(answer: Json) -> str:
    return json.dumps(answer, separators=(",", ":"), allow_nan=False)


def _answer(server: Server, request: Json) -> str:
    try:
        answer = getattr(server, request.pop("do"))(**request)
        return answer if isinstance(answer, str) else _dumps(answer)
    except (ValueError, OSError) as error:
        return _dumps({"error": _printable(error), "kind": "invalid"})
    except Exception:
        return _dumps({"error": _printable(traceback.format_exc(limit=-2)), "kind": "failed"})


def main() -> None:
    os.environ.update(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must not be taken for an answer
    with contextlib.redirect_stdout(io.StringIO()):
        site.main()
    server = Server()
    for line in sys.stdin.buffer:
        print(_answer(server, json.loads(line)), file=answers, flush=True)
