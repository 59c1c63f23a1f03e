"""A file of calls: safetensors, whose metadata has `format`, `about` and the JSON list `calls`."""

from __future__ import annotations

import hashlib
import json
import math
import mmap
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Union

from .dtypes import BY_STORED, BY_TORCH

if TYPE_CHECKING:
    import torch

FORMAT = "lockstep-calls/1"
Call = dict[str, Any]
PathLike = Union[str, "os.PathLike[str]"]


class Blob(NamedTuple):
    """A tensor's values in logical order. `dtype` is the name in safetensors."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes | memoryview


class File:
    """A file of calls, mapped into memory. Raises ValueError if it is anything else."""

    def __init__(self, path: PathLike) -> None:
        self.path = os.fspath(path)
        with open(path, "rb") as file:
            length = int.from_bytes(file.read(8), "little")
            if not 0 < length <= os.fstat(file.fileno()).st_size - 8:
                raise ValueError(f"{self.path} is not a safetensors file, or is cut short")
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        try:
            header = json.loads(bytes(content[8 : 8 + length]))
            metadata = header.pop("__metadata__", {})
            if metadata.get("format") != FORMAT:
                raise ValueError(f"its format is {metadata.get('format')!r}")
            self.about: dict[str, Any] = dict(json.loads(metadata.get("about", "{}")))
            self.calls: list[Call] = list(json.loads(metadata["calls"]))
            data = content[8 + length :]
            self.blobs = {key: _read_blob(key, entry, data) for key, entry in header.items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{self.path} does not hold {FORMAT}: {cause}") from None

    def dtype(self, key: str) -> torch.dtype:
        import torch

        return getattr(torch, BY_STORED[self.blobs[key].dtype].torch)

    def shape(self, key: str) -> tuple[int, ...]:
        return self.blobs[key].shape

    def tensor(self, key: str) -> torch.Tensor:
        """A contiguous copy on the CPU."""
        from .values import from_blob

        return from_blob(self.blobs[key])


def _read_blob(key: str, entry: dict[str, Any], data: memoryview) -> Blob:
    start, end = entry["data_offsets"]
    blob = Blob(entry["dtype"], tuple(entry["shape"]), data[start:end])
    known = BY_STORED.get(blob.dtype)
    if known and len(blob.data) != math.prod(blob.shape) * known.size:
        raise ValueError(f"the tensor {key} is cut short")
    return blob


class Writer:
    """Gathers calls and their tensors in memory. Equal tensors are stored once."""

    def __init__(self, about: Mapping[str, Any] | None = None) -> None:
        self.about = dict(about or {})
        self.calls: list[Call] = []
        self.blobs: dict[str, Blob] = {}

    def put(self, blob: Blob) -> str:
        digest = hashlib.sha1(f"{blob.dtype}{blob.shape}".encode(), usedforsecurity=False)
        digest.update(blob.data)
        key = digest.hexdigest()[:16]
        self.blobs.setdefault(key, blob)
        return key

    def store(self, tensor: torch.Tensor) -> dict[str, Any]:
        """Copies a tensor's present values, and returns the reference to them."""
        from .values import to_blob

        key = self.put(to_blob(tensor))
        return {"tensor": key, "stride": list(tensor.stride()), "device": tensor.device.type}

    def encode(self, value: Any) -> Any:
        """An argument or a result as JSON. Raises `values.Unrecordable`."""
        from .values import encode

        return encode(value, self.store)

    def add(self, call: Call) -> None:
        self.calls.append(call)

    def adopt(self, call: Call, blobs: Mapping[str, Blob]) -> None:
        """Adds a copy of a call whose tensors are in `blobs`, under keys that may clash."""
        call = json.loads(json.dumps(call))
        keys: dict[str, str] = {}
        for reference in references(call):
            old = reference["tensor"]
            reference["tensor"] = keys.get(old) or keys.setdefault(old, self.put(blobs[old]))
        self.add(call)

    def save(self, path: PathLike) -> None:
        """Writes the file, which appears only when it is whole."""
        metadata = {"format": FORMAT, "about": _text(self.about), "calls": _text(self.calls)}
        header: dict[str, Any] = {"__metadata__": metadata}
        used = set(re.findall(r'"tensor":"([^"]*)"', metadata["calls"]))
        # The widest types come first, so that each tensor is aligned.
        keys = sorted(used, key=lambda key: (-_width(self.blobs[key]), key))
        offset = 0
        for key in keys:
            dtype, shape, data = self.blobs[key]
            span = [offset, offset + len(data)]
            header[key] = {"dtype": dtype, "shape": shape, "data_offsets": span}
            offset += len(data)
        text = _text(header).encode()
        text += b" " * (-len(text) % 8)
        partial = os.fspath(path) + ".partial"
        with open(partial, "wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.writelines(self.blobs[key].data for key in keys)
        os.replace(partial, path)


def _width(blob: Blob) -> int:
    return len(blob.data) // max(1, math.prod(blob.shape))


def _text(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def references(value: Any) -> Iterator[dict[str, Any]]:
    """Each stored tensor's reference, at any depth of a call or a part of one."""
    if isinstance(value, dict):
        if isinstance(value.get("tensor"), str):
            yield value
            return
        value = value.values()
    elif not isinstance(value, (list, tuple)):
        return
    for item in value:
        if isinstance(item, (dict, list, tuple)):
            yield from references(item)


def type_names(dtypes: Iterable[Any]) -> str:
    """A case's types, such as "bf16, f32": the floating ones, or all if there are none."""
    names = {str(dtype).removeprefix("torch.") for dtype in dtypes}
    floating = {name for name in names if name not in BY_TORCH or BY_TORCH[name].floating}
    shown = (BY_TORCH[name].short if name in BY_TORCH else name for name in floating or names)
    return ", ".join(sorted(shown))


def types_of(call: Call, tensors: File | Writer) -> str:
    """The `types` of a call: its own, or else those of its stored tensors."""
    if "types" in call:
        return str(call["types"])
    stored = (tensors.blobs[reference["tensor"]].dtype for reference in references(call))
    return type_names(BY_STORED[name].torch if name in BY_STORED else name for name in stored)


def join(paths: Iterable[PathLike], to: PathLike) -> None:
    """Writes the calls of any number of files to one. Their tensors wait in a temporary file."""
    writer = Writer()
    spans: dict[str, slice] = {}
    with tempfile.TemporaryFile(dir=os.path.dirname(os.path.abspath(to))) as spool:
        spool.write(b"\0")  # An empty file cannot be mapped.
        for number, path in enumerate(paths):
            file, part = File(path), Writer()
            about = {key: value for key, value in file.about.items() if key != "python"}
            writer.about = writer.about if number else about
            other = {key: value for key, value in about.items() if writer.about.get(key) != value}
            for call in file.calls:
                modes = {**other, **call.get("about", {})}
                part.adopt({**call, "about": modes} if modes else call, file.blobs)
            writer.calls += part.calls
            for key in part.blobs.keys() - spans.keys():
                blob = part.blobs[key]
                spans[key] = slice(spool.tell(), spool.tell() + len(blob.data))
                spool.write(blob.data)
                writer.blobs[key] = blob._replace(data=b"")
        spool.flush()
        data = memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
        writer.blobs = {k: blob._replace(data=data[spans[k]]) for k, blob in writer.blobs.items()}
        writer.save(to)
