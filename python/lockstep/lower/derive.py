"""Differentiates a formula in reverse, so that a backward op can mean its forward op's derivative.

The result is a formula of the same primitives, and so carries its own radius. At a kink, the slope
is that of the branch which `where` takes; a comparison that may go either way admits both slopes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from .arrays import exp, full, log, positions, power, same, scatter, sign, take, where
from .values import Unknown, Value, is_dense

# The gradient of a node y's operand number i, given y's own gradient g.
Rule = Callable[[Value, int, Value], Value | None]


def of_view(y: Value, _: int, g: Value) -> Value:
    x, strides, offset = y.layout()
    if "strides" not in y.members:
        return g.reshape(*x.shape)
    shape = [1 if strides[d] == 0 else n for d, n in enumerate(y.shape)]
    g = g.sum_to(shape)
    order = sorted(range(y.rank), key=lambda d: -strides[d])
    if g.size == x.size and is_dense([shape[d] for d in order], [strides[d] for d in order]):
        return g.permute(*order).reshape(*x.shape)
    return scatter(g, positions(x.shape).strided(shape, strides, offset), x.shape)


def of_cat(y: Value, i: int, g: Value) -> Value:
    axis = y.members["axis"]
    return g.narrow(axis, sum(x.shape[axis] for x in y.of[:i]), y.of[i].shape[axis])


def of_scatter(y: Value, _: int, g: Value) -> Value:
    if y.members["join"] != "sum":
        raise Unknown("only a scatter that adds has a derivative")
    return take(g, y.of[1].expand(*y.of[0].shape))


def of_pow(y: Value, i: int, g: Value) -> Value:
    x, p = y.of
    if i == 1:
        return g * y * log(x)
    return g * p * power(x, p.members["value"] - 1 if p.op == "const" else p - 1)


def of_extreme(y: Value, _: int, g: Value) -> Value:
    hit = y.of[0].eq(y.unsqueeze(-1))
    return hit * (g / hit.sum(-1)).unsqueeze(-1)


RULES: dict[str, Rule] = {
    **dict.fromkeys(["same", "round", "cast", "add"], lambda y, i, g: g),
    **dict.fromkeys(["shift", "floor", "ceil", "trunc", "rint"], lambda y, i, g: None),
    "widen": lambda y, i, g: None if i else g,
    "view": of_view,
    "cat": of_cat,
    "take": lambda y, i, g: scatter(g, y.of[1], y.of[0].shape),
    "scatter": of_scatter,
    "sum": lambda y, i, g: g.unsqueeze(-1).expand(*y.of[0].shape),
    "amax": of_extreme,
    "amin": of_extreme,
    "matmul": lambda y, i, g: y.of[0].T @ g if i else g @ y.of[1].T,
    "sub": lambda y, i, g: -g if i else g,
    "mul": lambda y, i, g: g * y.of[1 - i],
    "div": lambda y, i, g: -g * y / y.of[1] if i else g / y.of[1],
    "pow": of_pow,
    "max": lambda y, i, g: where(y.of[i] > y.of[1 - i], g, 0),
    "min": lambda y, i, g: where(y.of[i] < y.of[1 - i], g, 0),
    "where": lambda y, i, g: where(y.of[0], g, 0) if i == 1 else where(y.of[0], 0, g),
    "neg": lambda y, i, g: -g,
    "abs": lambda y, i, g: g * sign(y.of[0]),
    "sqrt": lambda y, i, g: g / (2 * y),
    "rsqrt": lambda y, i, g: g * (-0.5 * y * y * y),
    "exp": lambda y, i, g: g * y,
    "expm1": lambda y, i, g: g * exp(y.of[0]),
    "log": lambda y, i, g: g / y.of[0],
    "log1p": lambda y, i, g: g / (1 + y.of[0]),
    "tanh": lambda y, i, g: g * (1 - y * y),
    "erf": lambda y, i, g: g * (2 / math.sqrt(math.pi) * exp(-(y.of[0] * y.of[0]))),
}


def sources(y: Value) -> Sequence[Value]:
    """The values that y's gradient flows to. None flows into whole numbers, or earlier calls."""
    if y.whole or y.type is not None:
        return ()
    return y.derivative[:1] if y.derivative else y.of


def in_order(roots: Sequence[Value], below: Callable[[Value], Sequence[Value]]) -> list[Value]:
    """Every value under the roots, each after all those below it."""
    order, seen = [], set()
    pending = [(x, False) for x in reversed(roots)]
    while pending:
        x, ready = pending.pop()
        if ready:
            order.append(x)
        elif x not in seen:
            seen.add(x)
            pending.append((x, True))
            pending.extend((y, False) for y in reversed(below(x)))
    return order


def gradients(
    forward: Callable[..., Sequence[Value]], inputs: Sequence[Value], given: Sequence[Value | None]
) -> list[Value]:
    """The gradients of `forward`'s inputs, given those of its results. None stands for zero."""
    variables = [same(x) for x in inputs]
    for x in variables:
        x.whole = False
    results = forward(*variables)
    varies = set(variables)
    order = in_order(results, lambda y: () if y in varies else sources(y))
    for y in order:
        if any(x in varies for x in sources(y)):
            varies.add(y)
    found: dict[Value, Value] = {}

    def add(x: Value, g: Value | None) -> None:
        if g is not None:
            found[x] = found[x] + g if x in found else g

    for i, g in enumerate(given):
        add(results[i], None if g is None else g.expand(*results[i].shape))
    for y in reversed(order):
        if y not in found or y in variables:
            continue
        if y.derivative:
            add(y.derivative[0], y.derivative[1](found[y]))
            continue
        for i, x in enumerate(sources(y)):
            if x in varies:
                if y.op not in RULES:
                    raise Unknown(f"{y.op} has no derivative")
                g = RULES[y.op](y, i, found[y])
                add(x, None if g is None else g.sum_to(x.shape))
    return [found[x] if x in found else full(x.shape, 0.0) for x in variables]


def gradient(forward: Callable[[Value], Value], x: Value, given: Value) -> Value:
    return gradients(lambda variable: [forward(variable)], [x], [given])[0]


def transpose(linear: Callable[[Value], Value], shape: Sequence[int], given: Value) -> Value:
    """The gradient of a linear map's input, which depends on that input's shape alone."""
    return gradient(linear, full(shape, 0.0), given)
