"""Random ops. A draw is judged by its range and its statistics, and the rest given the draw.

Each statistic is the share of independent trials that succeed. By Bernstein's inequality it strays
by more than the margin below with a chance under 1e-11, and no call makes more than 100 claims.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

from ..arrays import (
    INF,
    clamp,
    floor,
    full,
    gather,
    iota,
    isnan,
    magnitude,
    shift,
    sqrt,
    where,
    wide,
    widen,
)
from ..rules import FLOATS, RANGES, Call, Claim, rule
from ..values import Operand, Value, exact, rounded, value

SURPRISE = math.log(2 / 1e-11)
QUANTILES = (0.025, 0.16, 0.5, 0.84, 0.975)
DIGITS = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}


def claim_near(call: Call, name: str, share: Value, chance: Operand, n: int, slack: float) -> None:
    """Of n trials. `slack` is how far the generator's coarse steps may move the chance."""
    if n < 4 * SURPRISE:  # The margin would admit almost any share.
        return
    mean, third = (
        chance.mean() if isinstance(chance, Value) else value(chance + 0.0),
        SURPRISE / (3 * n),
    )
    margin = sqrt((mean * (1 - mean) + slack) * (2 * SURPRISE / n) + third**2) + third + slack
    call.claims.append(
        Claim(name, wide(share), wide(widen(mean, margin + 2**-24, "int")), "f64", statistic=True)
    )


def claim_share(call: Call, name: str, trials: Value, chance: Operand, slack: float = 0) -> None:
    claim_near(call, name, exact("div", trials.sum(), trials.size), chance, trials.size, slack)


def claim_independent(call: Call, bits: Value, chance: float, slack: float = 0) -> None:
    """Trials with one chance agree as often as it says: next in line, by rows, and far apart."""
    line, agree = bits.reshape(-1), chance**2 + (1 - chance) ** 2
    for lag in sorted({1, bits.shape[-1] if bits.rank else 1, line.size // 2} - {0}):
        pairs = line.narrow(0, 0, line.size // (2 * lag) * 2 * lag).reshape(-1, 2, lag)
        same = pairs.select(1, 0).eq(pairs.select(1, 1))
        claim_share(call, f"the share of draws like those {lag} on", same, agree, 2 * slack)


def claim_varied(call: Call, drawn: Value, likeliest: float) -> None:
    """A few draws say little of a share, but are not all one number, as when none was written.

    No one number has a greater chance than `likeliest`.
    """
    if drawn.size > 1 and (drawn.size - 1) * -math.log(likeliest) > SURPRISE:
        line = drawn.reshape(-1)
        varied = line.ne(line.narrow(0, 0, 1)).sum() > 0
        call.claims.append(Claim("whether the draws vary", varied, value(1), "int", statistic=True))


def likeliest(quantile: Callable[[float], Operand], slack: float) -> float:
    """Bounds one number's chance: two slices of the law, if its type tells each from the next."""
    if isinstance(quantile(0.5), Value):
        return 1.0
    for slices in (256, 32, 8):
        points: list[Any] = [quantile(i / slices) for i in range(1, slices)]
        gaps = zip(points, points[1:], strict=False)
        if all(b - a > slack * (abs(a) + abs(b)) + 2**-23 for a, b in gaps):
            return 2 / slices + slack
    return 1.0


def mask(call: Call, drawn: Value, chance: Operand) -> Value:
    kept = drawn.ne(0)
    if isinstance(chance, Value):
        certain = where(chance.eq(0), 0, where(chance.eq(1), 1, kept))
    else:
        certain = full(drawn.shape, int(chance)) if chance in (0, 1) else kept
        claim_independent(call, kept, chance)
    call.claim("the mask", drawn, certain)
    claim_share(call, "the share of ones in the mask", kept, chance)
    return drawn


@rule("bernoulli")
def bernoulli(call: Call, x: Value, chance: Operand | None = None) -> Value:
    return mask(call, call.drawn(), x if chance is None else chance)


rule("bernoulli_")(lambda call, x, chance=0.5: bernoulli(call, x, chance))


@rule("native_dropout")
def dropout(call: Call, x: Value, p: float, training: bool | None) -> tuple[Value, Value]:
    if training is False:
        return x, full(x.shape, 1)
    kept = mask(call, call.drawn(1), 1 - p)
    return dropout_backward(x, kept, 1 / (1 - p) if p < 1 else 0.0), kept


rule("_fused_dropout")(lambda call, x, keep, generator=None: dropout(call, x, 1 - keep, True))


@rule("native_dropout_backward")
def dropout_backward(g: Value, kept: Value, scale: float) -> Value:
    return g * kept * rounded(rounded(scale))  # A kernel may find it from the chance, in f32.


def distributed(
    call: Call, drawn: Value, quantile: Callable[[float], Operand], low: Operand, high: Operand
) -> Value:
    """Claims a continuous distribution. A draw is made from as few bits as its type has."""
    dtype = drawn.dtype or call.dtype
    slack = 2.0 ** (2 - DIGITS[dtype])
    call.claim("the draws", drawn, clamp(where(isnan(drawn), 0, drawn), low, high), dtype)
    claim_varied(call, drawn, likeliest(quantile, slack))
    for share in QUANTILES:
        # Rounding moves a draw by a step of its type, and with it the share below any point.
        point = shift(value(quantile(share)))
        step = magnitude(point, slack) + 2.0**-24 * (dtype == "float16")
        surely, maybe = drawn < shift(point - step), drawn <= shift(point + step)
        n = max(drawn.size, 1)
        found = clamp(share, exact("div", surely.sum(), n), exact("div", maybe.sum(), n))
        claim_near(
            call, f"the share of draws under their {share:.1%} point", found, share, n, slack
        )
    if dtype in ("float32", "float64") and not isinstance(low, Value) and low != high:
        claim_independent(call, drawn < shift(value(quantile(0.5))), 0.5, 2**-10)
    return drawn


def uniform(call: Call, drawn: Value, low: float, high: float) -> Value:
    return distributed(call, drawn, lambda p: low + p * (high - low), low, high)


def normal(call: Call, mean: Operand, std: Operand) -> Value:
    def quantile(p: float) -> Operand:
        return mean + std * NormalDist().inv_cdf(p)

    return distributed(call, call.drawn(), quantile, mean - std * 40, mean + std * 40)


def logarithmic(call: Call, mean: float, std: float) -> Value:
    law = NormalDist(mean, std)
    return distributed(call, call.drawn(), lambda p: math.exp(law.inv_cdf(p)), 0, INF)


rule("rand rand_like")(lambda call, *_, **__: uniform(call, call.drawn(), 0, 1))
rule("uniform")(lambda call, x, low=0, high=1: uniform(call, call.drawn(), low, high))
rule("randn randn_like")(lambda call, *_, **__: normal(call, 0, 1))
rule("normal_ normal_functional")(lambda call, x, mean=0, std=1: normal(call, mean, std))
rule("normal")(lambda call, mean, std=1, size=None, *, dtype=None: normal(call, mean, std))
rule("log_normal")(lambda call, x, mean=1, std=2: logarithmic(call, mean, std))


@rule("exponential")
def exponential(call: Call, x: Value, rate: float = 1) -> Value:
    return distributed(call, call.drawn(), lambda p: -math.log1p(-p) / rate, 0, INF)


@rule("geometric")
def geometric(call: Call, x: Value, chance: float) -> Value:
    drawn = call.drawn()
    call.claim("the draws", drawn, clamp(floor(drawn), 1, INF), call.dtype)
    for most in (1, 2, 8):
        claim_share(
            call, f"the share of draws up to {most}", drawn <= most, 1 - (1 - chance) ** most
        )
    return drawn


@rule("cauchy")
def cauchy(call: Call, x: Value, median: float = 0, width: float = 1) -> Value:
    def quantile(p: float) -> float:
        return median + width * math.tan(math.pi * (p - 0.5))

    return distributed(call, call.drawn(), quantile, -INF, INF)


def integers(call: Call, low: int, high: int) -> Value:
    drawn, count = call.drawn(), high - low
    inside, to = clamp(floor(drawn), low, high - 1), FLOATS.get(call.dtype, "int")
    call.claims.append(Claim("the draws", drawn, inside, to, statistic=True))
    if count <= 2 ** DIGITS.get(call.dtype, 64):
        # The remainder of 32 random bits, or of 64 for a wide range, favours small numbers.
        slack = count / (2**32 if count < 2**28 else 2**64) / 4
        if max(-low, high) <= 2 ** DIGITS.get(call.dtype, 53):
            claim_varied(call, drawn, 1 / count + 4 * slack)
        for below in sorted({round(count * share) for share in QUANTILES} - {0, count}):
            name = f"the share of draws under {low + below}"
            claim_share(call, name, drawn < low + below, below / count, slack)
    return drawn


@rule("randint")
def randint(call: Call, *args: Any, dtype: Any = None) -> Value:
    return integers(call, *(args[:2] if len(args) > 2 else (0, args[0])))


@rule("randint_like")
def randint_like(call: Call, x: Value, *limits: int, dtype: Any = None) -> Value:
    return integers(call, *(limits if len(limits) > 1 else (0, limits[0])))


@rule("random")
def random(call: Call, x: Value, *limits: int | None) -> Value:
    least, count = RANGES.get(call.dtype, (0, 2 if call.dtype == "bool" else 2**63))
    end = 2 ** DIGITS[call.dtype] + 1 if call.dtype in FLOATS else least + count
    low, high = (0, *limits, None)[:2] if len(limits) < 2 else limits[:2]
    return integers(call, low or 0, end if high is None else high)


@rule("randperm")
def randperm(call: Call, n: int, *, dtype: Any = None) -> Value:
    drawn = call.drawn()
    call.claim("the draws, in order", drawn.scan("sort", 0), iota(n), call.dtype)
    pairs = drawn.narrow(0, 0, n // 2 * 2).reshape(n // 2, 2)
    claim_share(call, "the share of pairs that rise", pairs.select(1, 0) < pairs.select(1, 1), 0.5)
    return drawn


@rule("multinomial")
def multinomial(call: Call, weights: Value, count: int, replacement: bool = False) -> Value:
    drawn, classes = call.drawn(), weights.shape[-1]
    inside = clamp(drawn, 0, classes - 1)
    call.claim("the draws", drawn, inside)
    possible = (weights > 0).sum(-1, True)
    likely = (gather(weights, -1, inside) > 0) | (iota(count) >= (INF if replacement else possible))
    call.claim("draws that have a weight", likely, 1)
    if not replacement and count > 1:
        ordered = drawn.scan("sort", -1)
        repeated = ordered.narrow(-1, 1, count - 1).eq(ordered.narrow(-1, 0, count - 1))
        call.claim("repeated draws", repeated.sum(), 0)
    # Only the first draw without replacement follows the weights.
    free = drawn if replacement else drawn.narrow(-1, 0, 1)
    for below in sorted({round(classes * share) for share in QUANTILES} - {0, classes}):
        chance = weights.narrow(-1, 0, below).sum(-1, True) / weights.sum(-1, True)
        slack = 2.0 ** (2 - DIGITS[weights.dtype])
        claim_share(call, f"the share of draws under {below}", free < below, chance, slack)
    return drawn


@rule("rrelu_with_noise")
def rrelu(
    call: Call,
    x: Value,
    noise: Value,
    low: float = 0.125,
    high: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> Value:
    if not training:
        call.writes["noise"] = noise
        return where(x > 0, x, x * ((value(low) + high) / 2))
    drawn = call.after["noise"]
    call.writes["noise"] = where(x <= 0, clamp(drawn, low, high), 1)
    return x * rounded(drawn, FLOATS[x.dtype])
