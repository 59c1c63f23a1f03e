"""Turns tensors that share memory and change in place into values that are defined once.

Each storage has at most one `whole`: the value of a tensor that covers it. Any other view of it is
an `as_strided` of that value laid flat, and a write through such a view is an `as_strided_scatter`
that makes the next whole. So no view op needs recording, and an alias is never stale. A storage
with no whole was filled by nothing that was recorded, so what it holds is an input, and is stored.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..calls import Call, Writer
from ..calls.values import Unrecordable, check_storable

Reference = dict[str, Any]


class View(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> View:
        return View(tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype)

    def order(self) -> list[int]:
        """The axes, from the one that is slowest in memory to the fastest."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.stride[axis])

    def covers(self, count: int) -> bool:
        """Whether it names each of a storage's `count` elements once."""
        size = 1
        for axis in reversed(self.order()):
            if self.shape[axis] != 1 and self.stride[axis] != size:
                return False
            size *= self.shape[axis]
        return self.offset == 0 and size == count


@dataclass
class _Storage:
    whole: View | None = None
    views: dict[View, Reference] = field(default_factory=dict)


def _count(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().nbytes() // tensor.element_size())


def _flat(tensor: torch.Tensor) -> View:
    return View((_count(tensor),), (1,), 0, tensor.dtype)


def storage_of(tensor: torch.Tensor) -> StorageWeakRef:
    """A key for the tensor's memory, which no other memory gets while the key lives."""
    check_storable(tensor)
    if tensor.is_neg():
        raise Unrecordable("a negated view cannot be recorded")
    return StorageWeakRef(tensor.untyped_storage())


class Memory:
    def __init__(self, writer: Writer, calls: list[Call]) -> None:
        self.writer, self.calls = writer, calls
        self.storages: dict[StorageWeakRef, _Storage] = {}
        self.values = 0
        self.types: set[torch.dtype] = set()

    def fresh(self, shape: Any, dtype: torch.dtype, stride: Any = None) -> Reference:
        """A value for a call to define."""
        stride = stride or torch.empty(shape, device="meta").stride()
        self.values += 1
        self.types.add(dtype)
        name = str(dtype).removeprefix("torch.")
        return {"value": self.values - 1, "shape": [*shape], "dtype": name, "stride": [*stride]}

    def read(self, tensor: torch.Tensor) -> Reference:
        """What the tensor holds now."""
        storage, view = self._storage(tensor), View.of(tensor)
        if view in storage.views:
            return storage.views[view]
        if storage.whole is None or not tensor.numel() or not tensor.data_ptr():
            storage.views[view] = self.writer.store(tensor)
            if view.covers(_count(tensor)):
                storage.whole = view
        else:
            place = [[*view.shape], [*view.stride], view.offset]
            arguments = [self._laid_flat(tensor), *place]
            storage.views[view] = self._emit("as_strided", arguments, view.shape, view.dtype)
        return storage.views[view]

    def prepare(self, tensor: torch.Tensor) -> None:
        """Comes before a write, to keep the part of an input that the write leaves alone."""
        if self._storage(tensor).whole is None and tensor.numel():
            self.read(tensor.detach().as_strided(*_flat(tensor)[:3]))

    def write(self, tensor: torch.Tensor) -> Reference:
        """A value for the last call to define, which the tensor holds from now on."""
        storage, view = self._storage(tensor), View.of(tensor)
        value = self.fresh(view.shape, view.dtype, view.stride)
        if view.covers(_count(tensor)):
            storage.whole, storage.views = view, {view: value}
        elif tensor.numel():
            flat = _flat(tensor)
            if storage.whole is None:  # A new result with gaps, which nothing reads.
                before = self._emit("new_zeros", [value, [*flat.shape]], flat.shape, flat.dtype)
            else:
                before = self._laid_flat(tensor)
            arguments = [before, value, [*view.shape], [*view.stride], view.offset]
            after = self._emit("as_strided_scatter", arguments, flat.shape, flat.dtype)
            storage.whole, storage.views = flat, {flat: after, view: value}
        return value

    def _storage(self, tensor: torch.Tensor) -> _Storage:
        return self.storages.setdefault(storage_of(tensor), _Storage())

    def _laid_flat(self, tensor: torch.Tensor) -> Reference:
        storage, flat = self._storage(tensor), _flat(tensor)
        if flat not in storage.views:
            whole = storage.whole
            assert whole is not None
            if whole.dtype != flat.dtype or not whole.covers(flat.shape[0]):
                raise Unrecordable("it resizes a tensor, or reads its bits as another type")
            value, order = storage.views[whole], whole.order()
            long = [axis for axis in order if whole.shape[axis] != 1]
            if long != sorted(long):
                shape = [whole.shape[axis] for axis in order]
                value = self._emit("permute", [value, order], shape, flat.dtype)
            storage.views[flat] = self._emit("view", [value, [*flat.shape]], flat.shape, flat.dtype)
        return storage.views[flat]

    def _emit(self, name: str, arguments: list[Any], shape: Any, dtype: torch.dtype) -> Reference:
        result = self.fresh(shape, dtype)
        call = {"op": f"aten.{name}.default", "args": arguments, "kwargs": {}, "result": result}
        self.calls.append(call)
        return result
