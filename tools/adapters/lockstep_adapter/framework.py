"""What the server asks of a framework: a greeting, and an answer for each job."""

import tempfile
import traceback
from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path
from typing import Any

from . import Unavailable
from .children import ChildFailed, run_in_children
from .job import Job, Unsupported
from .trace import Recording, write_trace
from .trainer import Trainer

VERSION = 1
SWITCH = ("false", "true")
COMMON_FEATURES = (
    *("frozen", "groups", "attention", "token_cross_entropy", "counted_mean"),
    *("sin", "cos", "expand", "detach"),
)


class Framework(ABC):
    """Made once, in the server, which forks for each job and so must start no thread, nor CUDA."""

    # Texts by which the framework's errors say that it lacks a kernel or a rule.
    lacks: tuple[str, ...]
    # The options, ops and types that it has, of those that docs/adapters.md calls features.
    features: tuple[str, ...]

    def __init__(self, cuda: bool) -> None:
        self.cuda = cuda
        self.choices: dict[str, tuple[str, ...]] = {}  # by --option key; the first is the default
        self.chosen: dict[str, str] = {}
        self.gpus = 0

    def option(self, key: str) -> str:
        return self.chosen.get(key, self.choices[key][0])

    @abstractmethod
    def declare(self) -> dict[str, Any]:
        """`properties` (on CUDA with `gpus`, their number), `policy` and `liberties`.

        It runs in a child, so it may start CUDA.
        """

    def check(self, job: Job) -> None:
        """Raises Unsupported for a job that needs what the framework is known to lack."""
        scaler, parallel = job.scaler, job.parallel
        if parallel.bucket_bytes and parallel.sync == "manual":
            raise Unsupported("the manual all-reduce takes no bucket size")
        if scaler.kind == "dynamic" and not scaler.shrink < 1 < scaler.grow:
            raise Unsupported("GradScaler needs grow > 1 and shrink < 1")

    @abstractmethod
    def trainer(self, job: Job, rank: int, scratch: Path) -> Trainer:
        """Runs in the rank's process. The ranks can meet in `scratch`, an empty folder."""

    def greet(self) -> dict[str, Any]:
        try:
            [declared] = run_in_children([self.declare], (Unavailable,))
        except (Unavailable, ChildFailed) as error:
            return {"status": "unavailable", "message": str(error)}
        self.gpus = int(declared["properties"].get("gpus", 0))
        declared["properties"] |= {key: self.option(key) for key in self.choices}
        greeting = {"status": "ok", "format": "lockstep-adapter", "version": VERSION}
        return greeting | {"gpu": self.cuda, "features": self.features} | declared

    def answer(self, folder: Path) -> dict[str, Any]:
        try:
            job = Job(folder)
            self.check(job)
            if self.cuda and job.ranks > self.gpus:
                raise Unsupported(f"NCCL needs a GPU for each of {job.ranks} ranks")
            recordings = self.run_ranks(job)
            write_trace(folder / "trace.safetensors", job.steps, recordings)
        except Unsupported as error:
            return {"status": "unsupported", "message": str(error)}
        except ChildFailed as error:
            return {"status": "failed", "message": str(error)}
        except (OSError, ValueError, KeyError) as error:
            traceback.print_exc()
            return {"status": "failed", "message": f"cannot run {folder}: {error!r}"}
        types = {node: dtype for each in recordings[::-1] for node, dtype in each.types.items()}
        return {"status": "ok", "types": types}

    def run_ranks(self, job: Job) -> list[Recording]:
        with tempfile.TemporaryDirectory(dir=job.folder.absolute()) as scratch:
            ranks = [partial(self._run_rank, job, rank, Path(scratch)) for rank in range(job.ranks)]
            return run_in_children(ranks, (Unsupported,))

    def _run_rank(self, job: Job, rank: int, scratch: Path) -> Recording:
        try:
            return self.trainer(job, rank, scratch).run()
        except Exception as error:
            for line in str(error).splitlines():
                if any(text in line for text in self.lacks):
                    raise Unsupported(line.strip()) from error
            raise
