"""Records each graph that torch.compile runs, forward and backward, beside what its code means.

The meaning is Dynamo's graph, taken before a backend sees it and run eagerly on each call's own
arguments. So it owes nothing to AOTAutograd, the partitioner, Inductor or their caches, and those
get exactly the graph, the settings and the caches that they would get unwatched.
"""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from ...imports import after_import

if TYPE_CHECKING:
    from ..recorder import Recorder

# Every backend is called through this module, DDP's buckets included.
_BACKENDS = "torch._dynamo.repro.after_dynamo"
_KERNELS = "torch._inductor.output_code"
UNJUDGED = "Some of Inductor's kernels ran outside any graph that could be judged."


def install(recorder: Recorder) -> None:
    after_import(_BACKENDS, lambda: _wrap_backends(recorder))
    after_import(_KERNELS, lambda: _notice_kernels(recorder))


def _notice_kernels(recorder: Recorder) -> None:
    """Code that was compiled ahead of time, for one, does not come through a backend."""
    graph = sys.modules[_KERNELS].CompiledFxGraph
    run = graph.__call__

    @functools.wraps(run)
    def run_and_notice(self: Any, inputs: Any) -> Any:
        if recorder.watching():
            recorder.caveat(UNJUDGED)
        return run(self, inputs)

    graph.__call__ = run_and_notice


def _wrap_backends(recorder: Recorder) -> None:
    from .guards import mend_guards

    mend_guards(recorder)
    backend = sys.modules[_BACKENDS].WrapBackendDebug
    compile_graph = backend.__call__

    @functools.wraps(compile_graph)
    def compile_and_watch(self: Any, module: Any, inputs: Any, **options: Any) -> Any:
        from .region import watched

        return watched(
            recorder, self, module, lambda: compile_graph(self, module, inputs, **options)
        )

    backend.__call__ = compile_and_watch
