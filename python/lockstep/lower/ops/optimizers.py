"""Ops on lists of tensors: the foreach ops, the fused optimizers, and the loss scaler's.

A fused step divides the gradients by the loss scale and stores them, and does nothing at all once
an overflow has been found. What it derives from its settings alone is never computed in 16 bits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ..arrays import INF, cast, magnitude, maximum, shift, sqrt, where, wide, widen
from ..rules import FLOATS, RULES, Call, leaves, rule, run, settle_call
from ..values import Maybe, Operand, Value, exact, node, value

Tensors = list[Value]


def foreach(name: str, keywords: tuple[str, ...] = ()) -> None:
    """`keywords` name the last arguments, where the plain op takes them only by name."""

    def apply(call: Call, *args: Any, **kwargs: Any) -> list[Any]:
        lists = [x for x in args if isinstance(x, list)]
        if name in ("addcmul", "addcdiv") and isinstance(args[-1], Value):
            args = (*args[:-1], [args[-1].select(0, i) for i in range(len(lists[0]))])
        made = []
        for i in range(len(lists[0])):
            own = [x[i] if isinstance(x, list) else x for x in args]
            inner = replace(call, results=call.results[i : i + 1])
            named = {**kwargs, **dict(zip(keywords, own[2:], strict=False))}
            made.append(run(RULES[name], inner, *(own[:2] if keywords else own), **named))
            settle_call(made[-1], list(leaves(own)), inner.results)
        return made

    rule("_foreach_" + name.removeprefix("linalg__"))(apply)


for op in (
    "add sub mul div clamp_max clamp_min maximum minimum addcmul addcdiv lerp pow abs acos asin"
    " atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 max neg"
    " reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc zero copy clone mm"
).split():
    foreach(op)
foreach("norm", ("dtype",))
foreach("linalg__powsum", ("dtype",))


def fused(name: str, written: str, step: Callable[..., Iterable[Value]]) -> None:
    """`step` takes one parameter, its gradient and its state, and gives the parameter and state."""

    def apply(
        call: Call, *lists: Tensors, grad_scale: Maybe = None, found_inf: Maybe = None, **how: Any
    ) -> list[Tensors]:
        names = written.split()
        after = [list(tensors) for tensors in lists[: len(names)]]
        for i, g in enumerate(lists[1]):
            own = [tensors[i] if tensors else None for tensors in lists]
            g = g if grad_scale is None else g / grad_scale.reshape()
            settings = {key: x.reshape() if isinstance(x, Value) else x for key, x in how.items()}
            p, *state = step(own[0], -g if settings.pop("maximize") else g, *own[2:], **settings)
            for j, x in enumerate([p, g, *state]):
                if after[j]:
                    old = after[j][i]
                    after[j][i] = (
                        x if found_inf is None else where(found_inf.reshape().eq(1), old, x)
                    )
                    settle_call(after[j][i], [old], [old])
        call.writes.update(zip(names, after, strict=True))
        return after

    rule(name)(apply)


def decayed(g: Value, p: Value, weight_decay: float) -> Value:
    return g + p * weight_decay if weight_decay else g


def rest_of(beta: float) -> Value:
    return wide(1 - value(beta))


def adam(
    p: Value,
    g: Value,
    m: Value,
    v: Value,
    most: Maybe,
    step: Value,
    *,
    lr: Operand,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
) -> Iterable[Value]:
    g = decayed(g, p, weight_decay)
    # The first moment is a weighted sum, or a step from the old one towards the gradient.
    m = widen(m * beta1 + g * rest_of(beta1), magnitude(g - m, 2 * min(beta1, 1 - beta1)))
    v = v * beta2 + rest_of(beta2) * g * g
    most = maximum(most, v) if amsgrad and most is not None else most
    first, second = (wide(1 - node("pow", beta, step.reshape())) for beta in (beta1, beta2))
    size = sqrt(most if amsgrad and most is not None else v) / wide(sqrt(second)) + eps
    return p - wide(lr / first) * m / size, m, v, v if most is None else most


def adamw(p: Value, *state: Any, weight_decay: float, lr: Operand, **how: Any) -> Iterable[Value]:
    p = p * wide(1 - value(lr) * weight_decay) if weight_decay else p
    return adam(p, *state, weight_decay=0, lr=lr, **how)


def sgd(
    p: Value,
    g: Value,
    velocity: Maybe,
    *,
    weight_decay: float,
    momentum: float,
    lr: Operand,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
) -> Iterable[Value]:
    g = decayed(g, p, weight_decay)
    if velocity is None or not momentum:
        return p - g * lr, g if velocity is None else velocity
    velocity = g if is_first_step else velocity * momentum + g * rest_of(dampening)
    return p - (g + velocity * momentum if nesterov else velocity) * lr, velocity


def adagrad(
    p: Value,
    g: Value,
    squares: Value,
    step: Value,
    *,
    lr: Operand,
    lr_decay: float,
    weight_decay: float,
    eps: float,
) -> Iterable[Value]:
    g = decayed(g, p, weight_decay)
    squares = squares + g * g
    rate = wide(lr / (1 + (step.reshape() - 1) * lr_decay))
    return p - rate * g / (sqrt(squares) + eps), squares, step


fused("_fused_adam", "self grads exp_avgs exp_avg_sqs max_exp_avg_sqs", adam)
fused("_fused_adamw", "self grads exp_avgs exp_avg_sqs max_exp_avg_sqs", adamw)
fused("_fused_sgd", "self grads momentum_buffer_list", sgd)
fused("_fused_adagrad", "self grads state_sums state_steps", adagrad)


def finite(x: Value) -> Value:
    return abs(x) < INF


@rule("_amp_foreach_non_finite_check_and_unscale")
def unscale(call: Call, grads: Tensors, found_inf: Value, inverse: Value) -> Any:
    """An overflow is found if any gradient that the optimizer will now see is not finite."""
    results, bad = [g * inverse.reshape() for g in grads], value(0)
    for g, result in zip(grads, results, strict=True):
        settle_call(result, [g], [g])
        bad += (~finite(cast(shift(result), FLOATS[g.dtype]))).sum()
    call.writes.update(self=results, found_inf=where(bad > 0, 1, found_inf))
    return results, call.writes["found_inf"]


@rule("_amp_update_scale")
def update_scale(
    call: Call,
    scale: Value,
    tracker: Value,
    found_inf: Value,
    growth: float,
    backoff: float,
    interval: int,
) -> tuple[Value, Value]:
    overflowed, due = found_inf.reshape().ne(0), (tracker.reshape() + 1).eq(interval)
    grown = where(due & finite(cast(exact("mul", scale, growth), "f32")), scale * growth, scale)
    call.writes["growth_tracker"] = where(overflowed | due, 0, tracker + 1)
    return where(overflowed, scale * backoff, grown), call.writes["growth_tracker"]
