"""Usage: soak_opinfo.py FOLDER [SEED [SAMPLES]]

Audits the calls that the samples of PyTorch's ops and modules make, forward and backward, in f32,
bf16 and f16; some also in place, with out=, and with gaps in memory. Only known bugs may be wrong.
Then it spoils one element of each call that passed, and most of those must be wrong.
"""

import contextlib
import random
import re
import runpy
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lowering_layers import layers
from lowering_tools import JUDGED, ROOT, Json, Recording, audit, calls, spoilt_copies
from torch.utils._pytree import tree_leaves, tree_map_only

DTYPES = (torch.float32, torch.bfloat16, torch.float16)
# Training does not call these, and they have no lowering.
LEFT_OUT = ("fft.", "sparse.", "jiterator", "hash_tensor")
# The ops that a script in tools/adapters/reproducers/ops shows to be wrong, and in which types.
KNOWN = {
    "soft_margin_overflow": ("soft_margin_loss soft_margin_loss_backward", "f16"),
    "loss_gradient_f16": (
        "mse_loss_backward huber_loss_backward binary_cross_entropy_backward",
        "f16",
    ),
    "sums_in_16_bits": ("embedding_dense_backward", "bf16 f16"),
    "out_with_gaps": ("gelu.out avg_pool3d.out narrow_copy.out", "f32 bf16 f16"),
    "remainder_overflow": ("remainder fmod", "f32 bf16"),
    "grid_sample_16_bits": ("grid_sampler_2d grid_sampler_2d_backward", "bf16 f16"),
}
Runs = Iterator[tuple[str, Callable[[], Any]]]


def detached(sample: Any) -> tuple[Any, ...]:
    given = (sample.input, sample.args, sample.kwargs)
    return tuple(tree_map_only(torch.Tensor, lambda x: x.detach().clone(), given))


def in_place(info: Any, sample: Any) -> Any:
    x, args, kwargs = detached(sample)
    return info.inplace_variant(x, *args, **kwargs)


def with_out(info: Any, sample: Any) -> Any:
    """Into every other element of a larger tensor."""
    x, args, kwargs = detached(sample)
    results = info.op(x, *args, **kwargs)
    results = results if isinstance(results, torch.Tensor) else tuple(results)
    out = tree_map_only(torch.Tensor, lambda y: y.new_zeros(*y.shape, 2)[..., 0], results)
    return info.op(x, *args, **kwargs, out=out)


def runs_of_ops(dtype: torch.dtype, pick: Any) -> Runs:
    from torch.testing._internal import common_methods_invocations as tables

    lists = [
        x
        for name in dir(tables)
        if re.fullmatch("foreach_.*_op_db", name)
        for x in getattr(tables, name)
    ]
    for info in [*tables.op_db, *lists]:
        if info.name.startswith(LEFT_OUT) or not info.supports_dtype(dtype, "cpu"):
            continue
        if info.name.startswith("linalg.") and "norm" not in info.name:
            continue
        with contextlib.suppress(Exception):
            few = {"num_input_tensors": [2]} if info in lists else {}
            samples = list(info.sample_inputs("cpu", dtype, info.supports_autograd, **few))
            chosen = pick(samples, 3 if info.name.startswith(("nn.", "grid", "native", "_")) else 1)
            for sample in chosen:
                yield info.full_name, partial(info.op, sample.input, *sample.args, **sample.kwargs)
            if info.inplace_variant:
                yield info.full_name, partial(in_place, info, chosen[0])
            if info.supports_out:
                yield info.full_name, partial(with_out, info, chosen[0])
            sample = chosen[-1].noncontiguous()
            yield info.full_name, partial(info.op, sample.input, *sample.args, **sample.kwargs)


def runs_of_layers(dtype: torch.dtype, pick: Any) -> Runs:
    """At sizes that fill vector units, which few of PyTorch's samples do."""
    for name, (function, *shapes) in layers(12).items():
        inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
        yield name, partial(function, *inputs)


def runs_of_modules(dtype: torch.dtype, pick: Any) -> Runs:
    from torch.testing._internal.common_modules import module_db

    for info in module_db:
        with contextlib.suppress(Exception):
            for sample in pick(info.module_inputs_func(info, "cpu", dtype, True, True), 1):
                made, given = sample.constructor_input, sample.forward_input
                module = info.module_cls(*made.args, **made.kwargs).to(dtype)
                yield info.name, partial(module, *given.args, **given.kwargs)


def record(seed: int, count: int) -> calls.Writer:
    choice, recording = random.Random(seed), Recording(largest=20_000)

    def pick(samples: list[Any], times: int) -> list[Any]:
        return choice.sample(samples, min(len(samples), count * times))

    for dtype in DTYPES:
        torch.manual_seed(seed)
        for runs in (runs_of_ops, runs_of_modules, runs_of_layers):
            for recording.source, run in runs(dtype, pick):
                with contextlib.suppress(Exception):  # Some samples are for other devices or types.
                    with recording:
                        outputs = tree_leaves(run())
                    outputs = [y for y in outputs if getattr(y, "requires_grad", False)]
                    upstream = [torch.randn_like(y) for y in outputs]
                    with recording:
                        torch.autograd.backward(outputs, upstream)
    return recording.writer


def packet(call: Json) -> str:
    return str(call["op"]).split(".")[1].removesuffix("_")


def is_known(finding: Json) -> bool:
    return any(
        {packet(finding), finding["op"].removeprefix("aten.")} & set(ops.split())
        and any(x in finding["types"].split(", ") for x in types.split())
        for ops, types in KNOWN.values()
    )


def has_tag(call: Json, tag: Any) -> bool:
    _, name, overload = call["op"].split(".")
    return tag in getattr(getattr(torch.ops.aten, name), overload).tags


def check(passed: bool, words: str) -> bool:
    print("ok  " if passed else "FAIL", words, flush=True)
    return passed


def catches(folder: Path, name: str, spoilt: calls.Writer) -> bool:
    findings = audit(spoilt, folder, name.replace(" ", "-"))
    missed = Counter(packet(x) for x in findings if x["verdict"] != "wrong")
    share = 1 - missed.total() / len(findings)
    print("     most often missed:", ", ".join(f"{op} {n}" for op, n in missed.most_common(12)))
    return check(share >= 0.95, f"{share:.1%} of {len(findings)} {name} are caught")


def judge(writer: calls.Writer, folder: Path) -> list[bool]:
    findings = audit(writer, folder)
    print(dict(Counter(x["verdict"] for x in findings)))
    strange = [x for x in findings if x["verdict"] == "wrong" and not is_known(x)]
    for finding in strange:
        print(finding)
    judged = [writer.calls[x["index"]] for x in findings if x["verdict"] in JUDGED[:2]]
    pointwise = [call for call in judged if has_tag(call, torch.Tag.pointwise)]
    return [
        check(not strange, f"{len(strange)} calls are wrong without a known bug"),
        catches(
            folder,
            "elementwise calls off by 8 roundings",
            spoilt_copies(writer, pointwise, 8, True, True),
        ),
        catches(folder, "calls off by 5 in 100", spoilt_copies(writer, judged, 0.05, False, True)),
    ]


def known_bugs(folder: Path) -> Iterator[bool]:
    """Each reproducer must be judged wrong if it shows its bug in this release, and only then."""
    for script in sorted((ROOT / "tools/adapters/reproducers/ops").glob("*.py")):
        shows = False
        with Recording(largest=1 << 23) as recording:
            try:
                runpy.run_path(str(script))
            except AssertionError:
                shows = True
        findings = audit(recording.writer, folder, "reproducer")
        wrong = sorted({packet(x) for x in findings if x["verdict"] == "wrong"})
        yield check(
            shows == bool(wrong), f"{script.stem}: {', '.join(wrong) or 'nothing is wrong'}"
        )


def main(folder: str, seed: str = "0", count: str = "4") -> int:
    warnings.simplefilter("ignore")
    Path(folder).mkdir(parents=True, exist_ok=True)
    results = judge(record(int(seed), int(count)), Path(folder))
    results += known_bugs(Path(folder))
    print(f"{sum(results)} passed, {results.count(False)} failed")
    return not all(results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
