"""Usage: torch_gpt.py TENSORS f32|f64

The GPT of gpt.lua in eager PyTorch, op for op, with no fused attention or bias. It repeats the run
that time_steps saved in TENSORS and prints the seconds of each step as JSON. It fails unless its
gradients and weights come out as lockstep's did.
"""

import json
import math
import sys
import time

import torch
import torch.nn.functional as functional
from safetensors.torch import load_file

Tensors = dict[str, torch.Tensor]
LAYERS, HEADS, LEARNING_RATE = 2, 8, 1e-5


def linear(weights: Tensors, name: str, x: torch.Tensor) -> torch.Tensor:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def layer_norm(weights: Tensors, name: str, x: torch.Tensor) -> torch.Tensor:
    gain, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    return functional.layer_norm(x, gain.shape, gain, bias)


def attention(weights: Tensors, name: str, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    q, k, v = (
        linear(weights, f"{name}.{part}", x).unflatten(-1, (HEADS, -1)).transpose(1, 2)
        for part in "qkv"
    )
    scores = q @ k.transpose(-2, -1) * (1 / math.sqrt(q.shape[-1])) + mask
    return linear(weights, f"{name}.out", (scores.softmax(-1) @ v).transpose(1, 2).flatten(2))


def loss_of(weights: Tensors, given: Tensors) -> torch.Tensor:
    x = functional.embedding(given["tokens"], weights["words"])
    x = x + functional.embedding(given["embed.places"], weights["embed.positions.weight"])
    for layer in (f"layer{index}" for index in range(LAYERS)):
        h = layer_norm(weights, f"{layer}.norm1", x)
        x = x + attention(weights, f"{layer}.attention", h, given["mask"])
        h = linear(weights, f"{layer}.fc1", layer_norm(weights, f"{layer}.norm2", x))
        x = x + linear(weights, f"{layer}.fc2", functional.gelu(h, approximate="tanh"))
    logits = layer_norm(weights, "norm", x) @ weights["words"].T
    losses = functional.cross_entropy(
        logits.flatten(0, 1), given["labels"].flatten(), reduction="none"
    )
    return (losses * given["loss_mask"].flatten()).sum() / given["loss_mask"].sum()


def under(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}


def expect_close(what: str, got: Tensors, want: Tensors) -> None:
    """The keys' biases have no gradient but rounding noise, so they show nothing."""
    for name, x in want.items():
        if not name.endswith(".k.bias") and not (got[name] - x).norm() <= 0.01 * x.norm():
            sys.exit(f"torch_gpt.py: the {what} of {name} is not lockstep's")


def main(path: str, precision: str) -> None:
    dtype = {"f32": torch.float32, "f64": torch.float64}[precision]
    saved = {
        name: x.to(dtype) if x.is_floating_point() else x for name, x in load_file(path).items()
    }
    first = under(saved, "0/weight/")
    weights = {name: x.clone().requires_grad_() for name, x in first.items()}
    optimizer = torch.optim.Adam(weights.values(), LEARNING_RATE)
    seconds: list[float] = []
    while given := under(saved, f"{len(seconds) + 1}/"):
        began = time.perf_counter()
        optimizer.zero_grad()
        loss_of(weights, given).backward()
        gradients = {name: weight.grad.clone() for name, weight in weights.items()}
        for weight in weights.values():
            torch.nn.utils.clip_grad_norm_(weight, 1)
        optimizer.step()
        seconds.append(time.perf_counter() - began)
        expect_close("gradient", gradients, under(given, "grad/"))
        expect_close(
            "update",
            {name: x - first[name] for name, x in weights.items()},
            {name: x - first[name] for name, x in under(given, "weight/").items()},
        )
    blas = "MKL" if torch.backends.mkl.is_available() else "another BLAS"
    capability = torch.backends.cpu.get_cpu_capability()
    about = f"PyTorch {torch.__version__}, its {capability} kernels, {blas}"
    print(json.dumps({"steps": seconds, "threads": torch.get_num_threads(), "about": about}))


if __name__ == "__main__":
    main(*sys.argv[1:])
