"""Usage: sabotage.py FAULT BACKEND. Breaks the framework, then starts the adapter, unchanged."""

import importlib
import os
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def wrap(path: str, replacement: Callable[..., Any]) -> None:
    """Replaces MODULE:NAME with a function that also gets the original, as its first argument."""
    module, _, names = path.partition(":")
    *owners, name = names.split(".")
    owner: Any = importlib.import_module(module)
    for inner in owners:
        owner = getattr(owner, inner)
    real = getattr(owner, name)
    setattr(owner, name, lambda *args, **options: replacement(real, *args, **options))


def without_rng_restore(real: Any, *args: Any, **options: Any) -> Any:
    return real(*args, **options | {"preserve_rng_state": False})


def without_recompute(real: Any, function: Any, *args: Any, **options: Any) -> Any:
    return function(*args)


def with_larger_epsilon(real: Any, *args: Any, **options: Any) -> Any:
    key = "eps" if "eps" in options else "epsilon"
    return real(*args, **options | {key: options[key] * 10})


def with_summing_hook(real: Any, wrapper: Any, *args: Any, **options: Any) -> None:
    def total(state: None, bucket: Any) -> Any:
        work = sys.modules["torch.distributed"].all_reduce(bucket.buffer(), async_op=True)
        return work.get_future().then(lambda done: done.value()[0])

    real(wrapper, *args, **options)
    wrapper.register_comm_hook(
        None, lambda state, bucket: total(state, bucket)
    )  # DDP refuses annotations


def in_f32(real: Any, x: Any, *args: Any) -> Any:
    return real(x.float() if x.element_size() == 2 else x, *args)


def on_rank_one(act: Callable[[], object]) -> Callable[..., Any]:
    def replacement(real: Any, *args: Any, **options: Any) -> Any:
        distributed = sys.modules["torch.distributed"]
        if distributed.is_initialized() and distributed.get_rank() == 1:
            print("rank 1 is in trouble", file=sys.stderr, flush=True)
            act()
        return real(*args, **options)

    return replacement


FAULTS: dict[str, dict[str, tuple[str, Callable[..., Any]]]] = {
    "torch": {
        "rng": ("torch.utils.checkpoint:checkpoint", without_rng_restore),
        "no_recompute": ("torch.utils.checkpoint:checkpoint", without_recompute),
        "sum": ("torch.nn.parallel:DistributedDataParallel.__init__", with_summing_hook),
        "epsilon": ("torch.optim:Adam.__init__", with_larger_epsilon),
        "policy": ("torch.nn.functional:softmax", in_f32),
        "crash": ("torch:matmul", on_rank_one(os.abort)),
        "raise": ("torch:matmul", on_rank_one(lambda: sys.modules["torch"].ones(2).view(3))),
        "hang": ("torch:matmul", on_rank_one(lambda: time.sleep(3600))),
    },
    "paddle": {
        "rng": ("paddle.distributed.fleet.utils:recompute", without_rng_restore),
        "epsilon": ("paddle.optimizer:Adam.__init__", with_larger_epsilon),
    },
}

if __name__ == "__main__":
    fault = sys.argv.pop(1)
    wrap(*FAULTS[sys.argv[1]][fault])
    adapters = Path(__file__).resolve().parent.parent
    sys.path.insert(0, str(adapters))
    runpy.run_path(str(adapters / "adapter.py"), run_name="__main__")
