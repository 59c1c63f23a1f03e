"""Reads a recorded call into values, and writes the claims about it as a formula.

A call claims that each tensor which it returned or wrote holds what its op means. A graph call
passes each inner call's meaning on to the next, and makes only the claims that it lists.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..calls import File
from ..calls.dtypes import BY_STORED
from .apply import apply, as_tensor, fit
from .derive import in_order
from .rules import FLOATS, WHOLES, Call, Claim, Partly, leaves, narrowest
from .values import Unknown, Value, settle, value

Json = dict[str, Any]

TYPED = frozenset(
    "const add sub mul div pow atan2 fmod sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos"
    " tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma digamma sum prod"
    " cumsum cumprod matmul scatter round widen".split()
)


class Reader:
    def __init__(self, file: File):
        self.file = file
        self.defined: dict[int, Value] = {}
        self.tensors: list[Value] = []
        self.devices: set[str] = set()
        self.is_chain = False

    def read(self, x: Any, defining: bool = False) -> Any:
        if isinstance(x, list):
            return [self.read(item, defining) for item in x]
        if not isinstance(x, dict):
            return x
        if "tensor" in x:
            key = x["tensor"]
            tensor = Value("input", (), self.file.shape(key), tensor=key)
            stored = self.file.blobs[key].dtype
            dtype = BY_STORED[stored].torch if stored in BY_STORED else stored
        elif "value" in x and defining:
            tensor, dtype = (Value("blank", (), x["shape"], number=x["value"]), x["dtype"])
        elif "value" in x:
            # A backward op is given results with no stated meaning, which it may well ignore.
            return self.defined[x["value"]] if x["value"] in self.defined else self.read(x, True)
        else:
            return float(x["float"]) if "float" in x else x
        if dtype not in FLOATS and dtype not in WHOLES:
            raise Unknown(f"it has a tensor of {dtype}")
        tensor.dtype, tensor.stride, tensor.whole = (dtype, x.get("stride"), dtype in WHOLES)
        tensor.type = FLOATS.get(dtype, "int")
        self.tensors.append(tensor)
        self.devices.add(x.get("device", "cpu"))
        return tensor

    def meaning(
        self, call: Json, about: Json, in_graph: bool = False
    ) -> tuple[list[tuple[str, Any, Any]], Call]:
        """Each output's name, tensor and meaning; and what else its rule said."""
        after = {name: self.read(x, True) for name, x in call.get("after", {}).items()}
        args, result = self.read(call["args"]), self.read(call.get("result"), True)
        given = call.get("kwargs", {})
        kwargs = {name: self.read(x) for name, x in given.items() if name not in after}
        outs = [after[name] for name in given if name in after]
        if not any(True for _ in leaves(result)) and (outs or "self" in after):
            result = after["self"] if not outs else outs[0] if len(outs) == 1 else outs
        device = min(self.devices - {"cpu"}, default="cpu")
        context = Call(
            {**about, **call.get("about", {})},
            device,
            list(leaves(result)),
            after,
            in_graph=in_graph,
        )
        made = apply(call["op"], context, args, kwargs)
        self.is_chain |= context.is_chain
        if isinstance(made, tuple) and not isinstance(made, Partly) and len(outs) > 1:
            context.writes.update(
                zip([name for name in given if name in after], made, strict=False)
            )
        name = "self" if "self" in after else "result"
        found = list(pair(name, result, context.writes.get(name, made)))
        for name, tensor in after.items():
            if name in context.writes or name == "self" or name in given:
                found += pair(name, tensor, context.writes.get(name, made))
            elif any(x.size for x in leaves(tensor)):
                raise Unknown(f"what it writes to {name} has no stated meaning")
        return found, context


def pair(name: str, tensor: Any, made: Any) -> Iterator[tuple[str, Any, Any]]:
    if made is None or tensor is None:
        return
    if isinstance(tensor, list):
        made = [made] if isinstance(made, (Value, Partly)) else made
        for i, item in enumerate(tensor):
            yield from pair(f"{name}[{i}]", item, made[i] if i < len(made) else None)
    elif isinstance(made, (Value, Partly)):
        yield name, tensor, made
    else:
        yield from pair(name, tensor, made[0])


def claim(name: str, got: Any, made: Value | Partly) -> Claim:
    want, specified = made if isinstance(made, Partly) else (made, None)
    if not isinstance(got, Value):  # A Python number, as `item` returns.
        got = value(got)
        got.type, got.dtype = "int", "int64" if got.whole else want.dtype or "float64"
    if specified is not None and specified.size == got.size:
        specified = specified.reshape(*got.shape)
    specified = None if specified is None else specified.expand(*got.shape)
    return Claim(name, got, fit(want, got), FLOATS.get(got.dtype, "int"), specified)


def claims_of_call(reader: Reader, call: Json) -> list[Claim]:
    outputs, context = reader.meaning(call, reader.file.about)
    results = [got for _, got, _ in outputs]  # One that means itself was drawn, or chosen.
    claims: dict[tuple[Any, int], Claim] = {}
    for name, got, made in outputs:  # What an op writes, it often returns as well.
        key = (got.members["tensor"] if isinstance(got, Value) else name, id(made))
        if key not in claims and not (isinstance(made, Value) and made in results):
            claims[key] = claim(name, got, made)._replace(statistic=made in context.statistics)
    return [*claims.values(), *context.claims]


def is_deep(call: Json) -> bool:
    """Whether it is a graph of so many ops that radii would outgrow the values."""
    return "graph" in call and not call["graph"].get("shallow")


def claims_of_graph(reader: Reader, call: Json) -> list[Claim]:
    about = {**reader.file.about, **call.get("about", {})}
    for inner in call["graph"]["calls"]:
        try:
            outputs, _ = reader.meaning(inner, about, is_deep(call))
        except Unknown as error:
            raise Unknown(f"it calls {inner['op']}: {error}") from error
        for _, like, made in outputs:
            if isinstance(like, Value) and like.op == "blank":
                reader.defined[like.members["number"]] = as_tensor(made, like)
    listed = call["graph"]["claims"]
    return [claim(x["name"], reader.read(x["got"]), reader.read(x["want"])) for x in listed]


def write(claims: list[Claim]) -> Json:
    roots = list(leaves(claims))
    settle(roots, "f32", True)
    nodes: list[Json] = []
    place: dict[Value, int] = {}
    inputs: dict[str, int] = {}
    for x in in_order(roots, lambda y: y.of):
        if x.op == "blank":
            raise Unknown("it uses a result that has no stated meaning")
        if x.op == "same":
            place[x] = place[x.of[0]]
            continue
        place[x] = len(nodes)
        if x.op == "input":
            place[x] = inputs.setdefault(x.members["tensor"], len(nodes))
            if place[x] < len(nodes):
                continue
        node = {"op": x.op, **({"type": x.type} if x.op in TYPED else {}), **x.members}
        if x.op not in TYPED:
            node.pop("wide", None)
        if x.of:
            node["of"] = [place[y] for y in x.of]
        if x.op == "view" or (x.op == "const" and x.rank):
            node["shape"] = list(x.shape)
        nodes.append(node)
    written = [
        {"name": c.name, "got": place[c.got], "want": place[c.want], "type": c.type}
        | ({} if c.specified is None else {"where": place[c.specified]})
        | ({"statistic": True} if c.statistic else {})
        for c in claims
    ]
    return {"nodes": nodes, "claims": written}


def lower(call: Json, file: File) -> Json:
    """The formula of one recorded call. Raises Unknown, with the reason, if it has none."""
    reader, graph = Reader(file), "graph" in call
    try:
        claims = claims_of_graph(reader, call) if graph else claims_of_call(reader, call)
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise Unknown(f"its lowering does not take these arguments ({error})") from error
    if not claims:
        raise Unknown("it has no result to judge")
    formula, narrow = write(claims), narrowest(reader.tensors)
    if graph and call["graph"].get("precision"):  # A kernel that may compute everything in it.
        narrow = FLOATS.get(call["graph"]["precision"], narrow)
        for node in formula["nodes"]:
            if node["op"] != "widen":
                node.pop("wide", None)
    return {
        **formula,
        "graph": is_deep(call) or reader.is_chain,
        **({"narrow": narrow} if narrow else {}),
    }
