"""Usage: stand_in.py BACKEND. Starts the adapter on the CPU, with what a GPU would do differently.

It tests the adapter's code for GPUs and its declarations, and says nothing about any GPU.
"""

import importlib
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from sabotage import wrap

ADAPTERS = Path(__file__).resolve().parent.parent


def imitate_torch() -> None:
    """CUDA's autocast lists, its fused dropout, whose mask depends on the type, and foreach."""
    import torch

    def in_f32(real: Any, *args: Any, **options: Any) -> Any:
        if torch.is_autocast_enabled("cpu"):
            args = tuple(x.float() if torch.is_tensor(x) else x for x in args)
        return real(*args, **options)

    def cross_entropy(real: Any, logits: Any, labels: Any, **options: Any) -> Any:
        return torch.nn.functional.nll_loss(logits.log_softmax(1), labels, **options)

    def dropout(real: Any, x: Any, p: float) -> Any:
        torch.rand(x.element_size())
        return real(x.to(torch.promote_types(x.dtype, torch.float32)), p).to(x.dtype)

    def declare(real: Any, framework: Any) -> Any:
        declared = real(framework)
        declared["policy"]["rounds_dropout_factor"] = False
        return declared

    for name in ("exp", "log", "rsqrt", "sum", "nn.functional.softmax", "nn.functional.layer_norm"):
        wrap(f"torch:{name}", in_f32)
    wrap("torch.nn.functional:cross_entropy", cross_entropy)
    wrap("torch.nn.functional:dropout", dropout)
    for name in ("SGD", "Adam"):
        wrap(
            f"torch.optim:{name}.__init__", lambda real, *a, **o: real(*a, **o | {"foreach": True})
        )
    wrap("lockstep_adapter.pytorch:Torch.declare", declare)
    lists = importlib.import_module("lockstep_adapter.pytorch.ops").AUTOCAST
    lists["cpu"] = lists["cuda"]


def imitate_paddle() -> None:
    """Each rank imports Paddle itself, and GradScaler works. No op runs in 16 bits."""

    def as_on_a_gpu(real: Any, framework: Any, *args: Any, **options: Any) -> None:
        framework.cuda = True
        try:
            real(framework, *args, **dict.fromkeys(options, True))
        finally:
            framework.cuda = False

    def declare(real: Any, framework: Any) -> Any:
        declared = real(framework)
        declared["policy"]["own_lists"] = True
        return declared

    def unscale(real: Any, gradients: list[Any], scale: Any, *outputs: Any) -> Any:
        """The kernel for the CPU gives zeros once it has met an infinity; that for GPUs goes on."""
        local = [g._local_value() if g.is_dist() else g for g in gradients]
        unscaled = [g * scale.reciprocal() for g in local]
        result = real(gradients, scale, *outputs)
        for gradient, value in zip(gradients, unscaled, strict=True):
            (gradient._local_value() if gradient.is_dist() else gradient).copy_(value, False)
        return result

    def trainer(real: Any, *args: Any) -> Any:
        assert "paddle" not in sys.modules, "Paddle was imported before the fork"
        made = real(*args)
        tracer = SimpleNamespace(_expected_place=SimpleNamespace(is_gpu_place=lambda: True))
        wrap("paddle.amp.grad_scaler:_dygraph_tracer", lambda real: tracer)
        wrap("paddle:_C_ops.check_finite_and_unscale_", unscale)
        wrap("paddle:_legacy_C_ops.check_finite_and_unscale", unscale)
        # As before NumPy 2.4: see reproducers/paddle_float_of_scale.py.
        wrap("paddle:Tensor.__float__", lambda real, x: float(x.item()))
        return made

    methods: dict[str, Any] = {
        "__init__": as_on_a_gpu,
        "check": as_on_a_gpu,
        "declare": declare,
        "trainer": trainer,
    }
    for name, replacement in methods.items():
        wrap(f"lockstep_adapter.paddlepaddle:Paddle.{name}", replacement)


if __name__ == "__main__":
    sys.path.insert(0, str(ADAPTERS))
    {"torch": imitate_torch, "paddle": imitate_paddle}[sys.argv[1]]()
    runpy.run_path(str(ADAPTERS / "adapter.py"), run_name="__main__")
