"""The adapter's end of the protocol: a greeting, then one answer for each folder named."""

import argparse
import gc
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import Unavailable

if TYPE_CHECKING:
    from .framework import Framework

Answer = dict[str, Any]
_MODULES = {"torch": "pytorch", "paddle": "paddlepaddle"}


def _choose_gpus(cuda: bool, options: list[str]) -> list[str]:
    """Hides the GPUs that are not to be used, and returns the options other than `devices`."""
    if not cuda:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # or a build for GPUs would start CUDA all the same
        return options
    chosen = [option for option in options if option.startswith("devices=")]
    if chosen:
        numbers = chosen[-1].removeprefix("devices=").split(",")
        if not all(map(str.isdecimal, numbers)) or len(set(map(int, numbers))) < len(numbers):
            raise ValueError(f"{chosen[-1]}: expected the numbers of different GPUs, such as 0,1")
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            visible = [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu]
            if max(map(int, numbers)) >= len(visible):
                raise ValueError(f"{chosen[-1]}: CUDA_VISIBLE_DEVICES shows {len(visible)} GPUs")
            numbers = [visible[int(number)] for number in numbers]
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(numbers)
    return [option for option in options if option not in chosen]


def _open(backend: str, options: list[str]) -> tuple["Framework | None", Answer]:
    """Imports late, so that a missing package is an answer and not a crash."""
    name, _, device = backend.partition(":")
    try:
        options = _choose_gpus(device == "cuda", options)
    except ValueError as error:
        return None, {"status": "invalid", "message": str(error)}
    try:
        if not importlib.util.find_spec(name):
            raise ImportError("it is not installed")
        module = importlib.import_module(f".{_MODULES[name]}", __package__)
        framework: Framework = module.FRAMEWORK(cuda=device == "cuda")
    except ImportError as error:
        return None, {
            "status": "unavailable",
            "message": f"{sys.executable} cannot import {name}: {error}. "
            "Set LOCKSTEP_PYTHON to an interpreter that has it.",
        }
    except Unavailable as error:
        return None, {"status": "unavailable", "message": str(error)}
    for option in options:
        key, _, value = option.partition("=")
        if value not in framework.choices.get(key, ()):
            known = ", ".join(f"{k}={'|'.join(words)}" for k, words in framework.choices.items())
            message = f"{backend} has no option {option}; it takes: {known}"
            return None, {"status": "invalid", "message": message}
        framework.chosen[key] = value
    return framework, framework.greet()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=[n + d for n in _MODULES for d in ("", ":cuda")])
    parser.add_argument("folders", nargs="*", help="jobs to run; without any, read from stdin")
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_intermixed_args()

    # Frameworks print as they please, so the answers get stdout to themselves.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    # All ranks run on this machine, so nothing need listen beyond it.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    # A module that asks for torch.cuda.is_available() as it is imported must not start CUDA.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")

    framework, answer = _open(arguments.backend, arguments.option)
    print(json.dumps(answer), file=answers)
    if framework and answer["status"] == "ok":
        gc.freeze()  # or each child's collector would touch, and so copy, the whole heap
        lines = (os.fsdecode(line.removesuffix(b"\n")) for line in sys.stdin.buffer)
        for folder in arguments.folders or lines:
            answer = framework.answer(Path(folder))
            print(json.dumps(answer), file=answers)
    sys.exit(answer["status"] != "ok")
