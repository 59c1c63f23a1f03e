"""A job's folder, read into plain records. docs/adapters.md gives the meaning of each field."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

from .tensor_file import Array, read_tensors

VERSION = 1
HALVES = ("f16", "bf16")
FLOATS = ("f64", "f32", *HALVES)
# The names by which AMP's lists also know an op.
_LISTED_AS = {"token_cross_entropy": "cross_entropy", "counted_mean": "mean"}
Record = TypeVar("Record")


class Unsupported(Exception):
    """The job is sound, but the framework lacks something that it needs."""


@dataclass(frozen=True)
class Value:
    id: int
    dtype: str
    shape: list[int]
    global_shape: list[int]
    origin: list[int]
    summand_over: list[str]


@dataclass(frozen=True, eq=False)
class Op:
    op: str
    name: str
    inputs: list[int]
    outputs: list[Value]
    attrs: dict[str, Any]
    scope: str
    source: str
    phase: str
    node: int
    custom: int
    stage: int
    reduction: "Op | None" = None  # of a loss: the op after it, which the same call does

    def is_named_by(self, names: Sequence[str]) -> bool:
        """Whether a list holds this op's name, or a glob for its scope or for one around it."""
        scopes = self.scope.split(".")
        around = [".".join(scopes[: depth + 1]) for depth in range(len(scopes))]
        globs = [name.replace("[", "[[]") for name in names]
        named = self.op in names or _LISTED_AS.get(self.op) in names
        return named or any(fnmatchcase(s, glob) for s in around for glob in globs)


@dataclass(frozen=True)
class Leaf:
    name: str
    role: str
    fixed: bool
    grad: bool
    tp_axis: int
    frozen: bool
    group: int


@dataclass(frozen=True)
class Optimizer:
    kind: str
    rates: list[float]
    momentum: float
    beta1: float
    beta2: float
    eps: float
    weight_decay: float

    def rate(self, updates: int) -> float:
        return self.rates[min(updates, len(self.rates) - 1)] if self.rates else 0.0


@dataclass(frozen=True)
class Clip:
    kind: str
    limit: float


@dataclass(frozen=True)
class Scaler:
    kind: str
    init: float
    grow: float
    shrink: float
    grow_after: int
    shrink_after: int


@dataclass(frozen=True)
class Amp:
    level: str
    dtype: str
    promote: str
    white: list[str]
    black: list[str]
    cast_params: bool
    master_weights: bool
    master_grad: bool


@dataclass(frozen=True)
class Fp8:
    scaling: str
    history: int
    powers_of_two: bool
    exclude: list[str]


@dataclass(frozen=True)
class Recompute:
    regions: list[list[str]]
    preserve_rng: bool


@dataclass(frozen=True)
class Parallel:
    dp: int
    tp: int
    sync: str
    has_reduce_dtype: bool
    reduce_dtype: str
    bucket_bytes: int
    sequence: bool
    zero: int
    pp: int
    schedule: str


@dataclass(frozen=True)
class Overflow:
    step: int
    rank: int
    param: str


def _record(kind: type[Record], data: dict[str, Any]) -> Record:
    return kind(**{field.name: data[field.name] for field in fields(kind)})  # type: ignore[arg-type]


def _value(data: dict[str, Any]) -> Value:
    whole = {"global_shape": data["shape"], "origin": [0] * len(data["shape"]), "summand_over": []}
    return _record(Value, whole | data)


def _op(data: dict[str, Any]) -> Op:
    # JSON has no infinities or NaN, so they come as strings.
    attrs = {key: float(x) if isinstance(x, str) else x for key, x in data["attrs"].items()}
    outputs = [_value(value) for value in data["outputs"]]
    return _record(
        Op,
        {"name": "", "reduction": None, "stage": 0} | data | {"attrs": attrs, "outputs": outputs},
    )


class Job:
    def __init__(self, folder: Path) -> None:
        data = json.loads((folder / "job.json").read_bytes())
        if (data.get("format"), data.get("version")) != ("lockstep-job", VERSION):
            raise ValueError(f"{folder} does not hold version {VERSION} of a lockstep job")
        self.folder = folder
        self.seed = int(data["seed"])
        self.steps: int = data["steps"]
        self.forward_only: bool = data["forward_only"]
        self.restart_after: int = data["restart_after"]
        self.optimizer = _record(Optimizer, data["optimizer"])
        # By a leaf's `group`. A job that an earlier release saved has none, and nothing frozen.
        groups = data["optimizer"].get("groups", [])
        self.groups = [self.optimizer, *(replace(self.optimizer, **group) for group in groups)]
        self.clip = _record(Clip, data["clip"])
        self.amp = _record(Amp, data["amp"])
        self.scaler = _record(Scaler, data["amp"]["scaler"])
        self.fp8 = _record(Fp8, data["amp"]["fp8"])
        self.recompute = _record(Recompute, data["recompute"])
        self.parallel = _record(Parallel, {"pp": 1, "schedule": "1f1b"} | data["parallel"])
        self.overflows = [_record(Overflow, overflow) for overflow in data["overflows"]]
        self.leaves = {
            leaf["name"]: _record(Leaf, {"frozen": False, "group": 0} | leaf)
            for leaf in data["leaves"]
        }
        self.parts = [[[_op(op) for op in graph] for graph in graphs] for graphs in data["parts"]]
        self._tensors = read_tensors(folder / "tensors.safetensors")

    @property
    def ranks(self) -> int:
        return self.parallel.pp * self.parallel.dp * self.parallel.tp

    @property
    def placed(self) -> bool:
        """Whether the framework splits the tensors."""
        return self.parallel.dp * self.parallel.tp > self.replicas

    @property
    def narrows_params(self) -> bool:
        """Whether AMP stores some parameters in 16 bits."""
        wide = (self.drawn(leaf).dtype == "float32" for leaf in self.params)
        return self.amp.level != "none" and self.amp.cast_params and any(wide)

    @property
    def mesh(self) -> dict[str, int]:
        """The sizes of the axes that have several ranks."""
        sizes = {"dp": self.parallel.dp, "tp": self.parallel.tp}
        return {axis: size for axis, size in sizes.items() if size > 1}

    def splits(self, leaf: Leaf | None) -> list[int | None]:
        """For each axis of the mesh, the tensor's axis that it splits, if any."""
        split = {}
        if leaf and leaf.role == "input" and self.drawn(leaf, 1).ndim > 0:
            split["dp"] = 0
        if leaf and leaf.tp_axis >= 0:
            split["tp"] = leaf.tp_axis
        return [split.get(axis) for axis in self.mesh]

    @property
    def replicas(self) -> int:
        """How many ranks run graphs of their own; 1 where the framework splits the batch."""
        return len(self.parts)

    @property
    def params(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves.values() if leaf.role == "param"]

    def stages_of(self, leaf: Leaf) -> list[int]:
        """Those that hold a copy of a parameter."""
        feeds = (
            op for op in self.parts[0][0] if (op.op, op.name) == ("feed", f"param/{leaf.name}")
        )
        return sorted({op.stage for op in feeds}) or [0]

    def rate_factor(self, group: Optimizer) -> float | None:
        """The group's rate over the optimizer's, if that is the same at every update."""
        pairs = [(group.rate(n), self.optimizer.rate(n)) for n in range(self.steps)]
        factors = {own / base if base else None for own, base in pairs if own or base}
        return None if len(factors) > 1 else next(iter(factors), 1.0)

    def leaf_of(self, feed: Op) -> Leaf:
        return self.leaves[feed.name.partition("/")[2]]

    def drawn(self, leaf: Leaf, step: int = 0) -> Array:
        """The leaf's global tensor."""
        if leaf.role != "input" or leaf.fixed:
            step = 0
        return self._tensors[f"{step}/{leaf.role}/{leaf.name}"]


def refuse(reasons: dict[str, object]) -> None:
    """Raises Unsupported with the first reason whose condition holds."""
    for reason, holds in reasons.items():
        if holds:
            raise Unsupported(reason)
