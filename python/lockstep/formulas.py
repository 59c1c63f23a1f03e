"""Lowers calls to formulas as JSON text, and remembers the text for calls that look alike.

A formula depends on a call's op, numbers, modes and tensors' types, shapes and strides, never on
their values. So it serves again for another call once its tensors' keys have been replaced.
"""

from __future__ import annotations

import json
import re

from . import calls
from .lower import Unknown, lower

MOST_CHARACTERS = 64 << 20
_LABELS = ("source", "step", "rank", "cut", "types")
_KEY = re.compile(r'"tensor":"((?:[^"\\]|\\.)*)"')
_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Formulas:
    def __init__(self) -> None:
        # A formula's text, split at its keys; and for each of those, its place in the call.
        self._known: dict[tuple[object, ...], tuple[list[str], list[int]]] = {}
        self._characters = 0
        self._about: dict[str, object] = {}

    def text(self, call: calls.Call, file: calls.File) -> str:
        """Raises Unknown."""
        if file.about != self._about or self._characters > MOST_CHARACTERS:
            self._known, self._characters, self._about = {}, 0, file.about
        pieces = _KEY.split(_dumps({k: v for k, v in call.items() if k not in _LABELS}))
        keys = pieces[1::2]
        places = {key: place for place, key in enumerate(keys)}
        blobs = [file.blobs[json.loads(f'"{key}"') if "\\" in key else key] for key in keys]
        outline = (*pieces[::2], *(blob[:2] for blob in blobs), *map(places.get, keys))
        if outline not in self._known:
            text = json.dumps(lower(call, file), separators=(",", ":"), allow_nan=False)
            parts = _KEY.split(text)
            self._known[outline] = (parts[::2], [places[key] for key in parts[1::2]])
            self._characters += len(text) + sum(map(len, pieces))
        between, used = self._known[outline]
        if any(blobs[p].dtype == "U64" and max(blobs[p].data[7::8], default=0) > 127 for p in used):
            raise Unknown("it holds integers past 2^63")
        named = (f'{text}"tensor":"{keys[place]}"' for text, place in zip(between, used))
        return "".join(named) + between[-1]
