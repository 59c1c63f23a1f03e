"""What calls mean: known mistakes are wrong, and each kind of freedom that a kernel has is not."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from lowering_layers import layers
from lowering_tools import RULES, Recording, audit, spoilt_copies

aten = torch.ops.aten
BF16, F16 = torch.bfloat16, torch.float16
NAN, INF = torch.nan, torch.inf


def t(*numbers, dtype=None):
    return torch.tensor(numbers, dtype=dtype)


def verdicts(cases, folder):
    """Each case is a name, the verdict that is due, and the arguments of `Recording.add`."""
    recording, due = Recording(), {}
    for recording.source, verdict, op, args, result, *more in cases:
        due[recording.source] = verdict
        recording.add(f"aten.{op}", args, result, **(more[0] if more else {}))
    found = {x["source"]: x["verdict"] for x in audit(recording.writer, folder)}
    assert found == due


def mistakes():
    p, g = torch.ones(20, dtype=BF16), torch.full((20,), 0.5, dtype=BF16)
    settings = {"weight_decay": 0.0, "momentum": 0.0, "lr": 0.5, "dampening": 0.0}
    settings |= {"nesterov": False, "maximize": False, "is_first_step": False}
    for verdict, after in (("right", p - 0.25), ("wrong", torch.cat([p[:16], p[16:] - 0.25]))):
        more = {
            "kwargs": settings,
            "after": {"self": [after], "grads": [g], "momentum_buffer_list": []},
        }
        yield f"SGD is {verdict}", verdict, "_fused_sgd_.default", [[p], [g], []], None, more

    bags = [
        torch.ones(1, 1),
        t(0, 0, 0, 1),
        t(0),
        t(0, 0, 0, 0),
        t(4),
        t(0),
        2,
        True,
        0,
        False,
        None,
    ]
    yield "its own count", "right", "_embedding_bag_backward.default", bags, t([1.0], [1.0])
    yield "another's count", "wrong", "_embedding_bag_backward.default", bags, t([1.0], [1 / 3])

    x, labels, inf = (
        torch.full((70_000, 1), -0.5, dtype=F16),
        torch.zeros(70_000).long(),
        t(INF).half()[0],
    )
    for verdict, loss, slope in (("right", 0.5, -1024 / 70_000), ("wrong", 0.0, 0.0)):
        given, g = [x, labels, None, 1, -100], t(1024.0).half()[0]
        yield f"a {verdict} mean", verdict, "nll_loss_forward.default", given, [g * 0 + loss, inf]
        grad = torch.full_like(x, slope)
        yield (
            f"its {verdict} gradient",
            verdict,
            "nll_loss_backward.default",
            [g, *given, inf],
            grad,
        )

    x = torch.full((1 << 20,), 0.125)
    yield "a norm", "right", "linalg_vector_norm.default", [x], t(128.0)[0]
    yield "a norm that stalls", "wrong", "linalg_vector_norm.default", [x], t(127.7)[0]

    g, stat = torch.ones(1024, 2, dtype=BF16), torch.ones(1024, 1, dtype=BF16)
    given = [g, g, [2], stat, stat, g[0], g[0], [False, False, True]]
    for verdict, total in (("right", 1024), ("imprecise", 1016), ("wrong", 256)):
        results = [None, None, g[0] * total]
        yield f"a sum of {total}", verdict, "native_layer_norm_backward.default", given, results

    q, g, lowest = torch.randn(1, 1, 4, 2), torch.ones(1, 1, 4, 2), torch.finfo().min
    given = [g, q, q, q, q.mean(2, True).expand_as(q), torch.full((1, 1, 4), lowest), 0.0, False]
    op, mask = (
        "_scaled_dot_product_flash_attention_for_cpu_backward.default",
        torch.full((4, 4), lowest),
    )
    for verdict, dv in (("right", g), ("wrong", 4 * g)):
        yield (
            f"masked rows are {verdict}",
            verdict,
            op,
            given,
            [None, None, dv],
            {"kwargs": {"attn_mask": mask}},
        )

    logits = t([1e8, 1e8])
    yield "large logits", "right", "_log_softmax.default", [logits, 1, False], t([0.5, 0.5]).log()
    yield "large logits cancel", "wrong", "_log_softmax.default", [logits, 1, False], t([0.0, 0.0])
    x = 1000 + torch.randn(64)
    one_pass = (x.square().mean() - x.mean().square()) * 64 / 63
    yield "a variance in one pass", "wrong", "var.correction", [x], one_pass
    third = t(1 / 3)
    yield "a cast that cuts", "wrong", "_to_copy.default", [third], t(0.33203125, dtype=BF16)


def choices():
    x, top = t(3.0, 1, 3, 2), t(3.0, 3)
    yield "ties in any order", "right", "topk.default", [x, 2], [top, t(2, 0)]
    yield "one index twice", "wrong", "topk.default", [x, 2], [top, t(0, 0)]
    yield "an index to another value", "wrong", "topk.default", [x, 2], [top, t(0, 3)]
    yield "an index outside", "wrong", "topk.default", [x, 2], [top, t(0, 4)]
    yield "unsorted", "right", "topk.default", [x, 3, 0, True, False], [t(2.0, 3, 3), t(3, 0, 2)]
    yield "the later maximum", "right", "argmax.default", [x], t(2)[0]
    yield "no maximum", "wrong", "argmax.default", [x], t(3)[0]
    stable = {"kwargs": {"stable": True}}
    yield "an unstable sort", "wrong", "sort.stable", [x], [t(1.0, 2, 3, 3), t(1, 3, 2, 0)], stable
    pool, image = "max_pool2d_with_indices.default", x.view(1, 1, 4)
    yield "another box's maximum", "wrong", pool, [image, [1, 2]], [top.view(1, 1, 2), t([[2, 2]])]
    for verdict, value in (("right", 5.0), ("wrong", 7.0)):
        given = [torch.ones(20), [t(0, 0)], t(5.0, 6.0)]
        yield f"a {verdict} winner", verdict, "index_put.default", given, t(value, *[1.0] * 19)
    yield "a selection cut short", "wrong", "masked_select.default", [x, x > 1], t(3.0, 3)

    a, b = t([1.0, 2.0**-9]), t([1 + 2.0**-11], [0.0])
    yield "TF32, unasked", "wrong", "mm.default", [a, b], t([1.0]), {"device": "cuda"}
    tf32 = {"device": "cuda", "about": {"matmul.allow_tf32": True}}
    yield "TF32, allowed", "right", "mm.default", [a, b], t([1.0]), tf32
    a, b = t([256.0, 1, 1], dtype=BF16), torch.ones(3, 1, dtype=BF16)
    for verdict, allowed in (("imprecise", True), ("wrong", False)):
        mode = {"device": "cuda", "about": {"allow_bf16_reduced_precision_reduction": allowed}}
        yield f"partial sums are {verdict}", verdict, "mm.default", [a, b], a[:, :1], mode

    yield "NaN is lost", "wrong", "relu.default", [t(NAN, INF)], t(0.0, INF)
    yield "NaN spreads", "inconclusive", "cumsum.default", [t(1.0, INF), 0], t(NAN, NAN)
    yield "NaN from a mask", "wrong", "_log_softmax.default", [t(0.0, -INF), 0, False], t(NAN, NAN)
    least = t(-(2**63), -(2**63))
    yield "the least integer", "right", "add.Tensor", [least, t(5, -5)], least + t(5, -5)
    sixes, by = t(6.0, -6, 7, -7), t(2.0, 2, INF, INF)
    yield "a whole quotient", "right", "floor_divide.default", [sixes, by], t(3.0, -3, 0, -1)
    yield "one too few", "wrong", "floor_divide.default", [sixes, by], t(2.0, -3, 0, -1)
    yield "a zero's sign", "right", "div.Scalar", [t(1.0), -0.0], t(-INF)
    unit = F.layer_norm(torch.randn(4, 16), [16])
    given = [unit, [16], None, None, 1e-5]
    yield "a mean of 0", "right", "native_layer_norm.default", given, aten.native_layer_norm(*given)
    for op, given in {
        "_pack_padded_sequence": [unit, t(5, 5, 2, 1), True],
        "fake_quantize_per_tensor_affine_cachemask": [unit, 0.3, 1, -4, 3],
        "fake_quantize_per_channel_affine_cachemask": [unit, x / 7, t(0, 1, 2, 0).int(), 0, -4, 3],
    }.items():
        yield op, "right", f"{op}.default", given, getattr(aten, op)(*given)
    rows = unit.T.repeat(1, 2)
    yield "columns that cancel", "right", "sum.dim_IntList", [rows, [0]], rows.sum(0)
    yield "a row is lost", "wrong", "sum.dim_IntList", [rows, [0]], rows[1:].sum(0)
    yield "a term drowns", "inconclusive", "sum.default", [t(1e9, 1, -1e9)], t(0.0)[0]
    yield "a seed", "right", "_local_scalar_dense.default", [t(3**39)], 3**39
    yield "a product wraps", "inconclusive", "mul.Tensor", [t(3**39), 5], t(3**39) * 5
    yield "no rule", "unknown", "special_airy_ai.default", [x], x
    yield "other arguments", "unknown", "relu.default", [x, "new"], x
    yield "another shape", "unknown", "relu.default", [x], top
    yield "a decomposition", "right", "rot90.default", [x.view(2, 2)], x.view(2, 2).rot90()
    yield "a wrong decomposition", "wrong", "rot90.default", [x.view(2, 2)], x.view(2, 2)


def draws():
    x = torch.ones(100, 100)
    kept = torch.rand(x.shape) < 0.9
    for name, verdict, mask, scale in (
        ("dropout", "right", kept, 1 / 0.9),
        ("dropout, unscaled", "wrong", kept, 1),
        ("dropout at another rate", "wrong", torch.rand(x.shape) < 0.85, 1 / 0.9),
        ("one mask for every row", "wrong", (torch.arange(100) >= 10).expand(x.shape), 1 / 0.9),
    ):
        yield name, verdict, "native_dropout.default", [x, 0.1, True], [x * mask * scale, mask]
    yield "too wide", "wrong", "randn.default", [[100, 100]], torch.randn(x.shape) * 1.3
    yield "out of range", "wrong", "rand.default", [[2]], t(0.5, 1.5)
    yield (
        "the last is never drawn",
        "wrong",
        "randint.default",
        [5, [100, 100]],
        torch.randint(4, x.shape),
    )
    few = torch.zeros(5, 6).T
    for op, args in (("uniform_", []), ("normal_", []), ("exponential_", []), ("random_", [9])):
        for start in (few, few.to(BF16)):
            name = f"{op}.{'to' if args else 'default'}"
            more = {"after": {"self": start}}
            yield f"{op} writes no {start.dtype}", "wrong", name, [start, *args], start, more
    yield "no permutation", "wrong", "randperm.default", [3], t(0, 2, 2)
    yield "no shuffle", "wrong", "randperm.default", [999], torch.arange(999)
    yield "no weight", "wrong", "multinomial.default", [t(1.0, 0), 1], t(1)


@pytest.mark.parametrize("cases", [mistakes, choices, draws])
def test_verdicts(cases, tmp_path):
    torch.manual_seed(0)
    verdicts(cases(), tmp_path)


def test_real_draws_are_right(tmp_path):
    torch.manual_seed(0)
    with Recording() as recording:
        for dtype in (torch.float32, BF16, F16):
            x = torch.ones(200, 200, dtype=dtype)
            torch.native_dropout(x, 0.3, True), torch.bernoulli(torch.rand_like(x))
            (
                x.normal_(5, 0.02),
                x.uniform_(-3, 1),
                x.random_(7),
                x.geometric_(0.2),
                x.exponential_(2),
            )
            few = torch.empty(30, dtype=dtype)  # Some of these laws give one number only.
            few.normal_(), few.normal_(1000, 1e-6), few.uniform_(2, 2), few.uniform_(1, 1.001)
            few.random_(1), few.random_(9), few.log_normal_(), few.cauchy_()
            torch.normal(few, 1.0), torch.randint(2**40, (30,))
            torch.multinomial(x, 3), F.rrelu(x.float() - 0.5, training=True)
        (
            torch.randperm(999),
            torch.randint(-5, 50_000, (9999,)),
            torch.empty((), dtype=int).random_(),
        )
    assert [x for x in audit(recording.writer, tmp_path) if x["verdict"] != "right"] == []


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_an_overflow_raises_no_alarm(dtype, tmp_path):
    torch.manual_seed(0)
    recording = Recording()
    for recording.source, (function, *shapes) in layers(2).items():
        inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
        try:
            y = function(*inputs)
        except RuntimeError:  # It has no kernel for this type.
            continue
        upstream = torch.randn(y.shape, dtype=dtype)
        upstream.view(-1)[upstream.numel() // 2] = INF if dtype == F16 else NAN
        with recording:
            y.backward(upstream)
    findings = audit(recording.writer, tmp_path)
    assert len(findings) > 100
    assert [x for x in findings if x["verdict"] in ("wrong", "unknown")] == []


@pytest.mark.parametrize("dtype", [BF16, torch.float32])
def test_long_attention_is_judged_sharply(dtype, tmp_path):
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, 1, n, 8, dtype=dtype, requires_grad=True) for n in (4, 2048, 2048))
    with Recording() as recording:
        F.scaled_dot_product_attention(q, k, v).backward(torch.randn_like(q))
    writer = recording.writer
    assert {x["verdict"] for x in audit(writer, tmp_path)} <= {"right", "imprecise"}
    fused = [call for call in writer.calls if "attention" in call["op"]]
    spoilt = spoilt_copies(writer, fused, 0.05, False, False)
    assert [x["verdict"] for x in audit(spoilt, tmp_path)] == ["wrong", "wrong"]


def test_optimizers_are_judged(tmp_path):
    torch.manual_seed(0)
    recording, optim = Recording(repeats=2), torch.optim
    kinds = [
        (optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "maximize": True}),
        (optim.AdamW, {"betas": (0.3, 0.9)}),
        (optim.SGD, {"momentum": 0.9, "dampening": 0.2}),
        (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1}),
    ]
    for kind, settings in kinds:
        for way in ("foreach", "fused"):
            weights = [torch.randn(shape, requires_grad=True) for shape in ((5, 7), (3,))]
            optimizer = kind(weights, lr=0.1, **settings, **{way: True})
            scaler = torch.amp.GradScaler("cpu", 8.0, growth_interval=2)
            for overflows in (False, False, True):
                scaler.scale(
                    sum(w.square().sum() for w in weights) * (INF if overflows else 1)
                ).backward()
                recording.source, recording.seen = f"{kind.__name__}, {way}", {}
                with recording:
                    if way == "foreach":
                        scaler.unscale_(optimizer)
                        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
                    scaler.step(optimizer)
                    scaler.update()
                optimizer.zero_grad()
    writer = recording.writer
    assert [x for x in audit(writer, tmp_path) if x["verdict"] != "right"] == []
    lists = [call for call in writer.calls if call["op"].startswith(("aten._f", "aten._amp"))]
    spoilt = spoilt_copies(writer, lists, 0.001, False, False)
    assert [x for x in audit(spoilt, tmp_path) if x["verdict"] != "wrong"] == []


def test_each_default_is_that_of_the_schema():
    """The dispatcher leaves out trailing arguments that have their defaults."""

    def plain(x):
        x = list(x) if isinstance(x, (list, tuple)) else [x]
        return set(x) or {None}

    compared, differing = 0, []
    for key, function in RULES.items():
        name, _, only = key.partition(".")
        own = list(inspect.signature(function).parameters.values())
        own = own[own[0].name == "call" :] if own else own
        packet = getattr(aten, name, None) if name != "prims" else None
        overloads = [x for x in packet.overloads() if x == (only or "default")] if packet else []
        for overload in overloads:
            for i, formal in enumerate(getattr(packet, overload)._schema.arguments):
                named = [x for x in own if x.name == formal.name]
                mine = named if formal.kwarg_only else own[i : i + 1]
                if (
                    formal.name == "dtype"
                    or not formal.has_default_value()
                    or not mine
                    or "VAR" in mine[0].kind.name
                ):
                    continue
                compared += 1
                if plain(mine[0].default) != plain(formal.default_value):
                    differing.append((key, formal.name, formal.default_value, mine[0].default))
    assert compared > 200
    assert differing == []
