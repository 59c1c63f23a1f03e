"""Running functions in forked children, which inherit the imported framework and share no state."""

import os
import pickle
import select
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

Result = TypeVar("Result")


class ChildFailed(Exception):
    """A child raised an error or died. Its traceback has gone to stderr."""


def _be_child(
    who: str,
    function: Callable[[], object],
    pipe: int,
    lifeline: int,
    passed_on: tuple[type[Exception], ...],
) -> NoReturn:
    try:
        try:
            outcome = function()
        except passed_on as error:
            outcome = error
        except Exception as error:
            traceback.print_exc()
            outcome = ChildFailed(f"{who} raised {type(error).__name__}: {str(error).strip()}")
        sys.stderr.flush()
        with open(pipe, "wb") as file:
            pickle.dump(outcome, file, pickle.HIGHEST_PROTOCOL)
        # A rank that left early would break the connections of those still at work.
        os.read(lifeline, 1)
    finally:
        os._exit(1)


def _describe_end(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    return f"exited with status {code}" if code >= 0 else f"died of {signal.Signals(-code).name}"


def run_in_children(
    functions: Sequence[Callable[[], Result]], passed_on: tuple[type[Exception], ...]
) -> list[Result]:
    """Runs all at once. The first failure ends them all; errors in `passed_on` keep their type."""
    count = len(functions)
    names = [f"rank {rank}" for rank in range(count)] if count > 1 else ["the framework"]
    lifeline, our_end = os.pipe()
    children: dict[int, int] = {}  # process ids, by index
    pipes: dict[int, int] = {}  # indices, by descriptor
    results: dict[int, Any] = {}
    try:
        for index, function in enumerate(functions):
            reader, writer = os.pipe()
            pipes[reader] = index
            child = os.fork()
            if child == 0:
                os.close(our_end)
                _be_child(names[index], function, writer, lifeline, passed_on)
            children[index] = child
            os.close(writer)
        while pipes:
            reader = select.select(list(pipes), [], [])[0][0]
            index = pipes.pop(reader)
            with open(reader, "rb") as file:
                try:
                    outcome = results[index] = pickle.load(file)
                except (EOFError, pickle.UnpicklingError):
                    status = os.waitpid(children.pop(index), 0)[1]
                    raise ChildFailed(f"{names[index]} {_describe_end(status)}") from None
            if isinstance(outcome, Exception):
                raise outcome
        return [results[index] for index in range(count)]
    finally:
        for child in children.values():
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        for child in children.values():
            os.waitpid(child, 0)
        for descriptor in (lifeline, our_end, *pipes):
            os.close(descriptor)
