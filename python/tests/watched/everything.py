"""Does much that a watcher could disturb, prints a digest of each result, and ends by SIGKILL."""

import hashlib
import os
import random
import signal
import sys
import threading
import traceback
import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


def show(name: str, *tensors: Any) -> None:
    flat = [t.detach().resolve_conj().contiguous().flatten().view(torch.uint8) for t in tensors]
    print(name, hashlib.sha1(bytes(torch.cat(flat).tolist())).hexdigest(), flush=True)


def train() -> None:
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(True),
        nn.Dropout(),
        nn.Flatten(),
        nn.Linear(64, 5),
    )
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for _ in range(2):
        with torch.autocast("cpu"):
            logits = checkpoint(model[3:], model[:3](torch.randn(8, 3, 6, 6)), use_reentrant=False)
        F.cross_entropy(logits.float(), torch.randint(5, (8,))).backward()
        optimizer.step()
    show("training", *model.state_dict().values())
    with torch.inference_mode(), torch.autocast("cpu"):
        x = model.eval()(torch.randn(8, 3, 6, 6)).float()
        show("inference", x, torch.einsum("ij,kj->ik", x, x), torch.cdist(x.repeat(4, 1), x))


@torch.library.custom_op("watched::gram", mutates_args=())
def gram(x: torch.Tensor) -> torch.Tensor:
    return x @ x.T


def paths_that_a_mode_changes() -> None:
    x, fill = (torch.rand(9, 30) + 0.5).requires_grad_(), torch.rand((), requires_grad=True)
    for y in (x.prod(1), x.cumprod(1), x.masked_fill(x > 1, fill)):
        y.backward(torch.randn_like(y))
    show("formulas", x.grad, fill.grad)
    show("conjugates", torch.linalg.pinv(torch.randn(5, 3, dtype=torch.complex64)))
    with torch.autocast("cpu"):
        show("custom op", gram(x.detach()))


class Doubled(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: x * 2)


def traces_and_functions() -> None:
    traced = torch.jit.trace(nn.Conv1d(2, 2, 3), torch.randn(1, 2, 5), check_trace=False)
    print([node.kind() for node in traced.graph.nodes()])
    x = torch.randn(3, 2, 9, requires_grad=True)
    Doubled.apply(traced(x)).sum().backward()
    show("traced", x.grad)


def unusual_tensors() -> None:
    table = nn.Embedding(9, 4, sparse=True)
    table(torch.tensor([1, 2])).sum().backward()
    freed, empty = torch.ones(1 << 21), torch.empty(0)
    freed.untyped_storage().resize_(0)
    torch.add(torch.ones(3), 1, out=empty)
    nn.Linear(3, 3, device="meta")(torch.empty(3, device="meta"))
    show("unusual", table.weight.grad.to_dense(), torch.ones_like(freed)[:9], empty)
    show("transforms", torch.vmap(torch.func.grad(lambda v: v.sin().sum()))(torch.randn(3, 4)))


def complaints() -> None:
    warnings.simplefilter("always")
    torch.ones(1).var()
    try:
        torch.ones(2, 3) @ torch.ones(2, 3)
    except RuntimeError:
        traceback.print_exc()


def planted_faults() -> None:
    """Kernels that are wrong: only in the last column, only backward, and only in a thread."""

    def sinh(x: torch.Tensor) -> torch.Tensor:
        y = torch.sinh(x, out=torch.empty_like(x))
        y[..., 2000:] *= 1.001
        return y

    torch.manual_seed(0)
    with warnings.catch_warnings(), torch.library._scoped_library("aten", "IMPL") as library:
        warnings.simplefilter("ignore")
        library.impl("sinh", sinh, "CPU")
        library.impl("softshrink_backward", lambda grad, x, limit: grad.clone(), "CPU")
        library.impl("atanh", lambda x: x.clone(), "CPU")
        torch.rand(2001, 2001).T.sinh()  # wrong at the edge
        y = nn.Softshrink()(torch.randn(99, requires_grad=True))  # wrong backward
        y.sum().backward()
        thread = threading.Thread(target=lambda: torch.rand(9).atanh())  # wrong in a thread
        thread.start()
        thread.join()


torch.manual_seed(0)
random.seed(0)
print(sys.stdin.read(), sys.path, sys.modules["sitecustomize"].__file__)
for part in (train, paths_that_a_mode_changes, traces_and_functions, unusual_tensors, complaints):
    part()
show(f"streams {random.random()}", torch.get_rng_state())
planted_faults()
os.kill(os.getpid(), signal.SIGKILL)
