"""Records each rank's share of the calls that span ranks. The collector joins the shares."""

from __future__ import annotations

import sys
from typing import Any

from ..ops import Op
from ..recorder import Recorder
from .collectives import Collectives
from .job import Job
from .sharded import Sharded


class Ranks:
    def __init__(self, recorder: Recorder) -> None:
        job = Job(recorder)
        self.collectives = Collectives(recorder, job)
        self._sharded = Sharded(recorder, job)

    def subclass_call(
        self, op: Op, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """NotImplemented hands a call to its tensors' class, whose own ops are then seen."""
        dtensor = getattr(sys.modules.get("torch.distributed.tensor._api"), "DTensor", None)
        if dtensor in types:
            return self._sharded.call(op, dtensor, args, kwargs)
        return NotImplemented
