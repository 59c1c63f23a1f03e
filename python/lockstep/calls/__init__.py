"""Reads and writes recorded calls, in the format lockstep-calls/1. Importing it needs no torch."""

from .file import FORMAT, Blob, Call, File, Writer, join, references, type_names, types_of
from .reproducer import keep

__all__ = [
    "FORMAT",
    "Blob",
    "Call",
    "File",
    "Writer",
    "join",
    "keep",
    "references",
    "type_names",
    "types_of",
]
