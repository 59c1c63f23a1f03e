"""`lockstep.check`: whether a kernel computes a formula, with no tolerance to choose.

The formula's ATen calls, and those of its backward pass, are recorded as one graph. The reference
works that graph out in f64, and again with random roundings to see how far a right kernel may lie.
"""

from __future__ import annotations

import json
import math
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_unflatten

from . import calls, lower, program
from .calls.values import Unrecordable
from .graph.capture import Capture, Claim, Copies, same_bits, tensors_in
from .graph.memory import storage_of
from .graph.parameters import leaves_behind, matched_buffers, module_of, pair_parameters
from .watch.about import math_modes

Pair = tuple[str, Any, Any]  # A name, the kernel's tensor and the formula's.

_SHOWN = 3  # Failed claims in one message.
_FORWARD = "no simple pattern fits; compare the constants, the masks and the ends of the sums"
_BACKWARD = "the outputs are right, so the backward pass may lack a term"


def check(kernel: Callable[..., Any], formula: Callable[..., Any], *inputs: Any) -> None:
    """Raises AssertionError unless `kernel(*inputs)` is `formula(*inputs)` to within rounding.

    The outputs are judged, as are inputs and buffers that the formula writes to, and the gradients
    of inputs and parameters. Both functions get copies, so inputs and `.grad` stay as they are.
    """
    __tracebackhide__ = True
    try:
        capture = Capture()
        call = _record(capture, kernel, formula, inputs)
        rulings = _judge(call, capture.writer)
    except (Unrecordable, lower.Unknown) as error:
        raise AssertionError(f"the kernel was not judged: {error}") from None
    failed = [r for r in rulings if r["verdict"] == "wrong"]
    failed = failed or [r for r in rulings if r["verdict"] not in ("right", "imprecise")]
    if failed:
        hint = _BACKWARD if str(failed[0].get("claim")).startswith("grad of") else _FORWARD
        lines = [_words(ruling, hint) for ruling in failed[:_SHOWN]]
        if rest := failed[_SHOWN:]:
            lines.append("So too " + ", ".join(str(ruling["claim"]) for ruling in rest) + ".")
        raise AssertionError("\n".join(lines))


class _InPyTorch(torch.overrides.TorchFunctionMode):
    """What is worked out elsewhere would come back as if it were exact."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        exits = (torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.tolist)
        if func in exits and args[0].is_floating_point():
            raise Unrecordable(f"the formula leaves PyTorch, by {func.__name__}")
        return func(*args, **(kwargs or {}))


def _record(
    capture: Capture, kernel: Callable[..., Any], formula: Callable[..., Any], inputs: Sequence[Any]
) -> calls.Call:
    __tracebackhide__ = True
    paths, structure = tree_flatten_with_path(tuple(inputs))
    names, flat = [f"inputs{keystr(path)}" for path, _ in paths], [leaf for _, leaf in paths]
    ours, theirs = Copies(flat), Copies(flat)
    buffers = matched_buffers(kernel, formula)
    grad = bool(ours.leaves) or torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(grad):
        with capture.running(), _InPyTorch():
            wanted = formula(*tree_unflatten(ours.arguments, structure))
        got = kernel(*tree_unflatten(theirs.arguments, structure))
        results = _paired(got, wanted)
        returned = {storage_of(tensor) for tensor in tensors_in(got)}
        for name, after, want in zip(names, theirs.arguments, ours.arguments):
            if not torch.is_tensor(want):
                continue
            if capture.wrote(want):
                results.append((f"{name} after the call", after, want))
            elif storage_of(after) not in returned and not same_bits(after, want):
                raise AssertionError(
                    f"the kernel changes {name}, and the formula does not. If it may, clone it."
                )
        for name, want in buffers.items():
            if capture.wrote(want):  # The kernel may have put a new tensor in its place.
                after = module_of(kernel).get_buffer(name)
                results.append((f"{name} after the call", after, want))
        if not results:
            raise Unrecordable("the formula returns nothing, and writes to no input")
        precision = _narrowest([*tensors_in(flat), *tensors_in(wanted)])
        backward = bool(ours.leaves) or any(tensor.requires_grad for tensor in tensors_in(got))
        _check_kinds(results, precision, backward)
        if not any(want.numel() for _, _, want in results):
            raise Unrecordable("the formula's results have no elements")
        claims = [capture.claim(*result) for result in results]
        if backward:
            leaves = [(names[at], theirs.leaves[at], leaf) for at, leaf in ours.leaves.items()]
            leaves += pair_parameters(
                kernel,
                formula,
                leaves_behind([result[1] for result in results], theirs.leaves.values()),
                leaves_behind([result[2] for result in results], ours.leaves.values()),
            )
            claims += _gradients(capture, results, leaves)
    graph = {**capture.graph(claims), "compiled": False}
    if precision.itemsize <= 2 or not capture.memory.types & {torch.float16, torch.bfloat16}:
        graph["precision"] = str(precision).removeprefix("torch.")
    return {"op": "check", "args": [], "kwargs": {}, "result": None, "graph": graph}


def _paired(got: Any, wanted: Any) -> list[Pair]:
    """Each of the formula's results, by name, beside the kernel's."""
    __tracebackhide__ = True
    if isinstance(got, dict) and isinstance(wanted, dict) and got.keys() == wanted.keys():
        got = {key: got[key] for key in wanted}
    wants = [(path, want) for path, want in tree_flatten_with_path(wanted)[0] if want is not None]
    gots = [leaf for leaf in tree_leaves(got) if leaf is not None]
    if len(gots) != len(wants):
        raise AssertionError(f"the kernel has {len(gots)} results, and the formula {len(wants)}")
    return [(f"result{keystr(path)}", a, b) for a, (path, b) in zip(gots, wants)]


def _narrowest(tensors: list[torch.Tensor]) -> torch.dtype:
    """The type in which a kernel may work. Nothing sums or normalises in 8 bits."""
    types = [t.dtype for t in tensors if t.is_floating_point()]
    types = [dtype if dtype.itemsize > 1 else torch.bfloat16 for dtype in types]
    return max(types, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)


def _check_kinds(results: list[Pair], precision: torch.dtype, backward: bool) -> None:
    __tracebackhide__ = True
    for name, got, want in results:
        if not torch.is_tensor(got) or not torch.is_tensor(want):
            raise Unrecordable(f"{name} is not a tensor")
        if got.shape != want.shape:
            raise AssertionError(f"{name} has the shape {[*got.shape]}, not {[*want.shape]}")
        coarse = got.is_floating_point() != want.is_floating_point()
        if got.is_floating_point() and not coarse:
            allowed = max(torch.finfo(precision).eps, torch.finfo(want.dtype).eps)
            coarse = torch.finfo(got.dtype).eps > allowed
        if coarse:
            raise AssertionError(f"{name} is {got.dtype}, where the formula gives {want.dtype}")
        if backward and want.requires_grad and not got.requires_grad:
            raise AssertionError(
                f"{name} has no gradient. If it should have none, detach it in the formula."
            )


def _gradients(capture: Capture, results: list[Pair], leaves: list[Pair]) -> list[Claim]:
    """Both backward passes start from the same random gradients, of which none is near 0."""
    generator = torch.Generator().manual_seed(0)
    pairs = [(got, want) for _, got, want in results if want.requires_grad]
    if not pairs:
        return []
    given = []
    for got, want in pairs:
        drawn = torch.rand(want.shape, generator=generator, dtype=torch.float32, device="cpu")
        given.append((2 * drawn - 1 + (drawn - 0.5).sign() / 2).to(got.dtype).to(want.dtype))
    to_wants = [g.to(want.device) for g, (_, want) in zip(given, pairs)]
    to_gots = [g.to(got, copy=True) for g, (got, _) in zip(given, pairs)]
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        ours = dict(enumerate(leaf for _, _, leaf in leaves))
        wanted = capture.gradients([want for _, want in pairs], to_wants, ours)
        roots, theirs = [got for got, _ in pairs], [leaf for _, leaf, _ in leaves]
        found = torch.autograd.grad(roots, theirs, to_gots, allow_unused=True)
    return [
        capture.claim(f"grad of {name}", got, want)
        for (name, _, _), got, want in zip(leaves, found, wanted.values())
        if got is not None or want is not None
    ]


def _judge(call: calls.Call, writer: calls.Writer) -> list[dict[str, Any]]:
    """The program's ruling on each claim."""
    writer.about = math_modes()
    writer.add(call)
    with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        tensors, lowered = Path(folder, "call.safetensors"), Path(folder, "formula.json")
        writer.save(tensors)
        file = calls.File(tensors)
        lowered.write_text(json.dumps(lower.lower(file.calls[0], file)), encoding="utf-8")
        command = [str(part) for part in (program(), "judge", tensors, lowered)]
        run = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if run.returncode != 0 or not run.stdout:
        raise Unrecordable(run.stderr.strip() or f"lockstep ended with status {run.returncode}")
    return [json.loads(line) for line in run.stdout.splitlines()]


def _words(ruling: dict[str, Any], hint: str) -> str:
    """`hint` is for an error that fits no pattern."""
    if ruling["verdict"] == "unknown":
        return f"the kernel was not judged: {ruling['why']}"
    claim = ruling["claim"]
    verdict = "is wrong" if ruling["verdict"] == "wrong" else "cannot be judged on these inputs"
    lines = [f"{claim} {verdict}: {ruling['why']}"]
    if "got" in ruling:
        got, want, radius = (float(ruling.get(key) or 0) for key in ("got", "want", "radius"))
        place = f"at {ruling['element']} " if ruling.get("element") else ""
        within = f", to within {radius:.2g}" if 0 < radius < math.inf else ""
        lines.append(f"  {place}the kernel gives {got:.9g}, and the formula {want:.9g}{within}")
    if ruling["verdict"] == "wrong":
        lines.append(f"  hint: {ruling.get('hint') or hint}")
    return "\n".join(lines)
