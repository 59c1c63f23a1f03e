"""The types that a recorded tensor may have."""

from typing import NamedTuple


class Dtype(NamedTuple):
    stored: str  # In safetensors.
    torch: str
    short: str  # In reports.
    size: int
    floating: bool


DTYPES = (
    Dtype("F64", "float64", "f64", 8, True),
    Dtype("F32", "float32", "f32", 4, True),
    Dtype("F16", "float16", "f16", 2, True),
    Dtype("BF16", "bfloat16", "bf16", 2, True),
    Dtype("F8_E4M3", "float8_e4m3fn", "e4m3", 1, True),
    Dtype("F8_E5M2", "float8_e5m2", "e5m2", 1, True),
    Dtype("F8_E8M0", "float8_e8m0fnu", "e8m0", 1, True),
    Dtype("I64", "int64", "i64", 8, False),
    Dtype("I32", "int32", "i32", 4, False),
    Dtype("I16", "int16", "i16", 2, False),
    Dtype("I8", "int8", "i8", 1, False),
    Dtype("U64", "uint64", "u64", 8, False),
    Dtype("U32", "uint32", "u32", 4, False),
    Dtype("U16", "uint16", "u16", 2, False),
    Dtype("U8", "uint8", "u8", 1, False),
    Dtype("BOOL", "bool", "bool", 1, False),
)
BY_STORED = {dtype.stored: dtype for dtype in DTYPES}
BY_TORCH = {dtype.torch: dtype for dtype in DTYPES}
