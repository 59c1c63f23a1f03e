"""Builds the graph call that says how ranks' tensors combine."""

from __future__ import annotations

from typing import Any

from .. import calls
from ..calls.dtypes import BY_STORED

_OVER_RANKS = {
    "sum": ("aten.sum.dim_IntList", [0]),
    "avg": ("aten.mean.dim", [0]),
    "product": ("aten.prod.dim_int", 0),
    "min": ("aten.amin.default", [0]),
    "max": ("aten.amax.default", [0]),
}
_BITWISE = {"band": "and", "bor": "or", "bxor": "xor"}


def contiguous(shape: Any) -> list[int]:
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * max(1, shape[axis + 1])
    return strides


class Graph:
    def __init__(self) -> None:
        self.writer = calls.Writer()
        self.calls: list[calls.Call] = []
        self.claims: list[dict[str, Any]] = []
        self._values = 0

    def stored(self, blob: calls.Blob) -> dict[str, Any]:
        return {"tensor": self.writer.put(blob), "stride": contiguous(blob.shape), "device": "cpu"}

    def value(self, shape: Any, dtype: str) -> dict[str, Any]:
        """`dtype` is the name in safetensors."""
        self._values += 1
        name = BY_STORED[dtype].torch
        return {
            "value": self._values,
            "shape": list(shape),
            "dtype": name,
            "stride": contiguous(shape),
        }

    def apply(self, op: str, args: list[Any], result: Any, **kwargs: Any) -> Any:
        self.calls.append({"op": op, "args": args, "kwargs": kwargs, "result": result})
        return result

    def reduce(self, blobs: list[calls.Blob], reduction: str) -> dict[str, Any]:
        """One sum over all ranks, so that any order of adding is right. A number means a norm."""
        dtype, shape, _ = blobs[0]
        if len(blobs) == 1:
            return self.stored(blobs[0])
        if reduction in _BITWISE:
            total = self.stored(blobs[0])
            for blob in blobs[1:]:
                op = f"aten.bitwise_{_BITWISE[reduction]}.Tensor"
                total = self.apply(op, [total, self.stored(blob)], self.value(shape, dtype))
            return total
        data = b"".join(blob.data for blob in blobs)
        stack = self.stored(calls.Blob(dtype, (len(blobs), *shape), data))
        result = self.value(shape, dtype)
        if reduction not in _OVER_RANKS:
            order = {"float": reduction} if "inf" in reduction else float(reduction)
            return dict(self.apply("aten.linalg_vector_norm.default", [stack, order, [0]], result))
        op, axis = _OVER_RANKS[reduction]
        widens = reduction in ("sum", "product") and not BY_STORED[dtype].floating
        same = {"dtype": {"torch": result["dtype"]}} if widens else {}
        return dict(self.apply(op, [stack, axis], result, **same))

    def call(self, head: calls.Call) -> calls.Call:
        # A shallow graph is judged as one op is, by its radii.
        graph = {"calls": self.calls, "claims": self.claims, "compiled": False, "shallow": True}
        return {**head, "args": [], "kwargs": {}, "result": None, "graph": graph}
