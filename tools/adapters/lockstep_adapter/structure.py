"""Finds, in a flat graph, the functions that a framework's user would have written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from .job import FLOATS, Op


@dataclass(frozen=True)
class Custom:
    """A call with a gradient of its own."""

    inputs: list[int]  # all that either direction reads from outside
    forward: list[Op]  # ends with custom_result
    backward: list[Op]  # starts with custom_upstream
    saved: list[int]
    gradients: dict[int, list[int]]  # by input; several where it was passed more than once


@dataclass(frozen=True)
class Region:
    """Calls that are recomputed together."""

    inputs: list[int]
    calls: list[Op | Custom]
    outputs: list[int]


Call = Op | Custom | Region


def ops_of(calls: Iterable[Call]) -> list[Op]:
    ops: list[Op] = []
    for call in calls:
        if isinstance(call, Region):
            ops += ops_of(call.calls)
        else:
            ops += [call] if isinstance(call, Op) else call.forward + call.backward
    return ops


def _made(ops: Iterable[Op]) -> list[int]:
    return [value.id for op in ops for value in op.outputs]


def _needed(ops: Sequence[Op]) -> list[int]:
    """What the ops read and do not make, in the order of first use."""
    made = set(_made(ops))
    return list(dict.fromkeys(i for op in ops for i in op.inputs if i not in made))


def _take_custom(calls: list[Op | Custom], result: Op, graph: Sequence[Op]) -> Custom:
    """Takes the function's forward ops off the end of `calls`.

    The graph does not say where they begin. They are taken to reach back as far as the ops serve
    this call alone; what that takes in besides receives no gradient either way.
    """
    marked = [op for op in graph if op.custom == result.custom and op is not result]
    gradients: dict[int, list[int]] = {}
    for op in marked:
        if op.op == "custom_gradient":
            gradients.setdefault(op.inputs[1], []).append(op.inputs[0])
    backward = [op for op in marked if op.op not in ("custom_gradient", "fill")]
    forward = [result]
    inside = {result, *marked}
    while calls and isinstance(last := calls[-1], Op):
        made = set(_made([last]))
        shared = any(made.intersection(op.inputs) for op in graph if op not in inside)
        if shared or made.intersection(gradients) or last.scope != result.scope:
            break
        inside.add(last)
        forward.insert(0, last)
        calls.pop()
    returned = [g for given in gradients.values() for g in given if g not in _made(backward)]
    saved = list(dict.fromkeys(_needed(backward[1:]) + returned))
    saved = [i for i in saved if i not in _made(backward)]
    outside = [i for i in saved if i not in _made(forward)]
    inputs = list(dict.fromkeys([*gradients, *_needed(forward), *outside]))
    return Custom(inputs, forward, backward, saved, gradients)


def _in_blocks(call: Op | Custom, blocks: Sequence[str]) -> bool:
    scope = call.scope if isinstance(call, Op) else call.forward[-1].scope
    return any(scope == block or scope.startswith(block + ".") for block in blocks)


def _group_regions(calls: list[Op | Custom], regions: Sequence[Sequence[str]]) -> list[Call]:
    spans = []
    for blocks in regions:
        members = [at for at, call in enumerate(calls) if _in_blocks(call, blocks)]
        if members:
            spans.append((members[0], members[-1] + 1))
    grouped: list[Call] = []
    done = 0
    for start, end in sorted(spans):
        start = max(start, done)
        if start >= end:
            continue
        inner = calls[start:end]
        later = {i for call in calls[end:] for i in call.inputs}
        made = _made(ops_of(inner))
        inputs = dict.fromkeys(i for call in inner for i in call.inputs if i not in made)
        grouped += calls[done:start]
        grouped.append(Region(list(inputs), inner, [i for i in made if i in later]))
        done = end
    return grouped + list(calls[done:])


def _without_rng(op: Op) -> Op:
    """Frameworks keep their random state to themselves."""
    return replace(op, inputs=op.inputs[:1], outputs=op.outputs[:1]) if op.op == "dropout" else op


def _join_losses(graph: Sequence[Op], listed: Sequence[str]) -> list[Op]:
    """A loss and the op that reduces it to a scalar are one call, unless anything parts them."""
    joined: list[Op] = []
    losses = {op.outputs[0].id: op for op in graph if op.op.endswith("cross_entropy")}
    for op in graph:
        loss = losses.get(op.inputs[0]) if op.op in ("sum", "mean", "counted_mean") else None
        if (
            loss
            and not op.outputs[0].shape
            and sum(op.inputs[0] in other.inputs for other in graph) == 1
            and (op.scope, op.custom, op.stage) == (loss.scope, loss.custom, loss.stage)
            and op.is_named_by(listed) == loss.is_named_by(listed)
            and (op.op == "sum" or (op.op == "mean") == (loss.op == "cross_entropy"))
        ):
            joined.remove(loss)
            inputs = loss.inputs + op.inputs[1:]
            joined.append(replace(loss, inputs=inputs, outputs=op.outputs, reduction=op))
        else:
            joined.append(op)
    return joined


def _find_reached(calls: Sequence[Op | Custom], result: Op) -> set[int]:
    """The values that a gradient of the result reaches."""
    reached = set(result.inputs)
    for call in reversed(calls):
        detaches = isinstance(call, Op) and call.op == "detach"
        if not detaches and reached.intersection(_made(ops_of([call]))):
            reached.update(call.inputs if isinstance(call, Op) else call.gradients)
    return reached


def _stage_of(call: Op | Custom) -> int:
    return call.stage if isinstance(call, Op) else call.forward[-1].stage


class Structure:
    """One stage of a graph. It receives from the stage before all that it or a later one reads."""

    def __init__(
        self,
        graph: Sequence[Op],
        regions: Sequence[Sequence[str]],
        amp_lists: Sequence[str],
        stage: int,
    ) -> None:
        graph = _join_losses([_without_rng(op) for op in graph if op.name != "rng"], amp_lists)
        self.values = {value.id: value for op in graph for value in op.outputs}
        feeds = [op for op in graph if op.op == "feed"]
        self.feeds = [op for op in feeds if op.stage == stage]
        self.fills = [op for op in graph if op.op == "fill"]
        result = next(op for op in graph if op.name in ("loss", "out"))
        calls: list[Op | Custom] = []
        for op in graph:
            if op.op == "custom_result":
                calls.append(_take_custom(calls, op, graph))
            elif op.op not in ("feed", "fill") and not op.custom and op is not result:
                calls.append(op)
        calls.append(result)

        def crossing(boundary: int) -> list[int]:
            made = _made(op for op in graph if op.stage < boundary and op.op != "fill")
            read = {i for call in calls if _stage_of(call) >= boundary for i in call.inputs}
            return [i for i in made if i in read]

        reached = _find_reached(calls, result)
        self.trained = {op.name for op in feeds if op.outputs[0].id in reached}
        self.received = crossing(stage)
        self.sent = result.inputs if stage == result.stage else crossing(stage + 1)
        crossings = [crossing(boundary) for boundary in range(1, result.stage + 1)]
        self.is_chain = all(crossings)
        self.returns_gradients = all(
            i in reached and self.values[i].dtype in FLOATS for sent in crossings for i in sent
        )
        own = [call for call in calls if _stage_of(call) == stage]
        sending = replace(result, inputs=self.sent, scope="")
        self.calls = _group_regions([*own, sending], regions)[:-1]
