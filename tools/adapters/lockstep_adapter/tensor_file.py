"""safetensors for NumPy. The library's NumPy interface lacks bf16, e4m3 and e5m2, which are
uint16, int8 and uint8 here."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "uint16",
    "F8_E4M3": "int8",
    "F8_E5M2": "uint8",
    "I64": "int64",
    "BOOL": "bool",
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_PREFIX = 8


def read_tensors(path: Path) -> dict[str, Array]:
    """Returns read-only arrays."""
    content = memoryview(path.read_bytes())
    start = _PREFIX + int.from_bytes(content[:_PREFIX], "little")
    header = json.loads(bytes(content[_PREFIX:start]))
    header.pop("__metadata__", None)
    data = content[start:]
    return {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], _DTYPES[entry["dtype"]]).reshape(
            entry["shape"]
        )
        for name, entry in header.items()
    }


def write_tensors(path: Path, tensors: Mapping[str, Array], metadata: dict[str, str]) -> None:
    header: dict[str, Any] = {"__metadata__": metadata}
    offset = 0
    for name, array in tensors.items():
        header[name] = {
            "dtype": _NAMES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": (offset, offset + array.nbytes),
        }
        offset += array.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _PREFIX)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(_PREFIX, "little") + text)
        for array in tensors.values():
            file.write(array.tobytes())


def cut(whole: Array, origin: Sequence[int], shape: Sequence[int]) -> Array:
    ranges = tuple(slice(at, at + n) for at, n in zip(origin, shape, strict=True))
    return whole[ranges] if ranges else whole


def widen(array: Array) -> Array:
    """A floating array in f64."""
    if array.dtype == np.uint16:
        array = np.asarray(array.astype(np.uint32) << 16, np.uint32).view(np.float32)
    return array.astype(np.float64)


def narrow(array: Array, like: Array) -> Array:
    """An f64 array rounded to the nearest values of another's floating type."""
    with np.errstate(over="ignore"):
        if like.dtype != np.uint16:
            return np.asarray(array, like.dtype)
        spacing = np.ldexp(1.0, np.maximum(np.frexp(array)[1], -125) - 8)
        rounded = np.asarray(np.rint(array / spacing) * spacing, np.float32)
    return np.asarray(rounded.view(np.uint32) >> 16, np.uint16)
