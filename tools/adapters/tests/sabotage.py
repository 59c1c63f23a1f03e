"""Usage: sabotage.py FAULT[,FAULT...] BACKEND. Plants bugs, then starts the adapter, unchanged."""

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


def with_one_seed(real: Any, trainer: Any, seed: int) -> None:
    real(trainer, trainer.job.seed % 2**31)


def summing_in_bf16(real: Any, ids: Any, table: Any) -> Any:
    """Only for an f32 table, since a 16-bit one has this bug already."""

    def add_up(rows_gradient: Any) -> None:
        total = table.new_zeros(table.shape).bfloat16()
        for token, row in zip(ids.flatten(), rows_gradient.flatten(0, -2), strict=True):
            total[token] += row.bfloat16()
        table.grad = total.to(table.dtype)

    rows = real(ids, table.detach()).requires_grad_()
    rows.register_hook(add_up)
    return rows


def flushing_its_gradient(real: Any, *operands: Any) -> Any:
    y = real(*operands)
    y.register_hook(lambda dy: dy * (dy.abs() >= sys.modules["torch"].finfo(dy.dtype).tiny))
    return y


def over_a_full_window(real: Any, trainer: Any, loss: Any) -> None:
    """Divides by all micro-batches, where only some hold data."""
    job = trainer.job
    if "present" in job.leaves:
        batches = job.drawn(job.leaves["present"], 1).reshape(len(trainer.structures), -1)
        loss = loss * float(batches.any(axis=1).mean())
    real(trainer, loss)


def converting_its_state(real: Any, optimizer: Any, saved: Any) -> None:
    """f32 state passes through bf16, and bf16 state comes back as f32."""
    real(optimizer, saved)
    for state in optimizer.state.values():
        state["momentum_buffer"] = state["momentum_buffer"].bfloat16().float()


def with_larger_rate(real: Any, params: Any, *args: Any, **options: Any) -> None:
    real(params, *args, **options | {"lr": options["lr"] * 1.03})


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
        "one_seed": ("lockstep_adapter.pytorch.trainer:TorchTrainer.seed", with_one_seed),
        "token_sum": ("torch.nn.functional:embedding", summing_in_bf16),
        "flush": ("torch:matmul", flushing_its_gradient),
        "window": ("lockstep_adapter.pytorch.trainer:TorchTrainer.backward", over_a_full_window),
        "state": ("torch.optim:SGD.load_state_dict", converting_its_state),
        "rate": ("torch.optim.adam:adam", with_larger_rate),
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
    adapters = Path(__file__).resolve().parent.parent
    sys.path.insert(0, str(adapters))
    for fault in sys.argv.pop(1).split(","):
        wrap(*FAULTS[sys.argv[1]][fault])
    runpy.run_path(str(adapters / "adapter.py"), run_name="__main__")
