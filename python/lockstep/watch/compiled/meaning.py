"""A copy of Dynamo's graph that runs eagerly, and knows which line each op came from."""

from __future__ import annotations

import contextlib
import copy
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from ...calls.values import Unrecordable
from ...graph.capture import Capture, tensors_in

Place = Callable[[str, int], "str | None"]

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
# These say how to run a subgraph, and not what it gives. Each number is that of its first operand.
_TRANSPARENT = {"wrap": 1, "tag_activation_checkpoint": 1, "invoke_subgraph": 2}
_EAGER = {"autograd_function_apply", "wrap_with_set_grad_enabled", "wrap_with_autocast"}


class Meaning:
    """`place` words a file and line that are the user's, and gives None for any other."""

    def __init__(self, module: fx.GraphModule, place: Place) -> None:
        self.nodes = list(copy.deepcopy(module.graph).nodes)  # Backends edit the original.
        self.sources: dict[fx.Node, str | None] = {}
        self.attributes: dict[fx.Node, Any] = {}
        self.subgraphs: dict[int, Meaning] = {}
        for node in self.nodes:
            frames = _FRAME.findall(node.meta.get("stack_trace") or "")
            places = (place(file, int(line)) for file, line in reversed(frames))
            self.sources[node] = next(filter(None, places), None)
            node.meta = {}
            if node.op == "get_attr":
                value = self.attributes[node] = operator.attrgetter(node.target)(module)
                if isinstance(value, fx.GraphModule):
                    self.subgraphs[id(value)] = Meaning(value, place)
        self.held = [node for node, value in self.attributes.items() if torch.is_tensor(value)]
        self.names = [_name(node) for node in self.nodes if node.op == "placeholder"]
        self.names += map(_name, self.held)

    def arguments(self, given: Sequence[Any]) -> list[Any]:
        """What `run` takes: a call's arguments, and the tensors that the graph holds itself."""
        return [*given, *(self.attributes[node] for node in self.held)]

    def run(self, capture: Capture, arguments: Sequence[Any]) -> Any:
        inputs = [node for node in self.nodes if node.op == "placeholder"] + self.held
        values = {**self.attributes, **dict(zip(inputs, arguments))}
        for number, node in enumerate(self.nodes):
            if node in values:
                continue
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            capture.source = self.sources[node]
            try:
                values[node] = self._call(capture, node, args, kwargs)
            except BaseException:
                _unwind(self.nodes[number + 1 :], values)
                raise
        return ()

    def _call(self, capture: Capture, node: fx.Node, args: Any, kwargs: Any) -> Any:
        if node.op == "call_method":
            return getattr(args[0], node.target)(*args[1:], **kwargs)
        if node.op == "call_module":
            raise Unrecordable("it calls a module that Dynamo did not trace")
        if not isinstance(node.target, torch._ops.HigherOrderOperator):
            return node.target(*args, **kwargs)
        name = node.target.name()
        if name == "cond":
            body, operands = args[1 if args[0] else 2], args[3]
        elif name in _TRANSPARENT:
            body, operands = args[0], args[_TRANSPARENT[name] :]
        elif name in _EAGER:
            return node.target(*args, **kwargs)
        else:
            raise Unrecordable(f"it calls {name}, whose meaning is not known")
        inner = self.subgraphs[id(body)]
        return inner.run(capture, inner.arguments(operands))


def _unwind(rest: list[fx.Node], values: dict[fx.Node, Any]) -> None:
    """Runs the calls that take no tensor, so that blocks such as autocast's end as they would."""
    for node in rest:
        if node.op != "call_function" or isinstance(node.target, torch._ops.OperatorBase):
            continue
        with contextlib.suppress(Exception):
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if not tensors_in((args, kwargs)):
                values[node] = node.target(*args, **kwargs)


def _name(node: fx.Node) -> str:
    """Dynamo's `L_self_modules_head_parameters_weight_` is `self.head.weight`."""
    name = re.sub(r"^[LGlg]_+|_+$", "", str(node.target))
    return re.sub(r"_+(modules|parameters|buffers)_+|__+", ".", name)
