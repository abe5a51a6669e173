"""A trace's values as the page holds them."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import kind_of
from flowgraph.viz.text import brief, summary

# A tensor of up to so many elements is written out on one line.
_MOST_IN_LINE = 16
_MOST_BYTES = 12_000_000
_MOST_ITEMS = 10_000
# About how many bytes of the page an entry takes without its elements, and one element that is text.
_ENTRY_BYTES, _TEXT_BYTES = 100, 50
DEAD, UNRECORDED, _FIRST_ENTRY = range(3)


class Values:
    """Each tensor is stored once. The first to come are stored whole, and later ones as far as there is room."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self._tokens: dict[int, int] = {}
        self._room = _MOST_BYTES

    def token(self, value: Any) -> str | int:
        """The text of a scalar, or what stands for an entry. The value must outlive this object."""
        is_tensor = isinstance(value, np.ndarray) and value.ndim > 0
        if not is_tensor and (isinstance(value, str) or not isinstance(value, Sequence)):
            return "not set" if value is None else brief(value, _MOST_IN_LINE)
        if id(value) not in self._tokens:
            entry = self._tensor(value) if is_tensor else self._list(value)
            self._room -= _ENTRY_BYTES + len(entry["text"])
            self._tokens[id(value)] = _FIRST_ENTRY + len(self.entries)
            self.entries.append(entry)
        return self._tokens[id(value)]

    def _list(self, items: Sequence[Any]) -> dict[str, Any]:
        held = []
        for item in items[:_MOST_ITEMS]:
            if self._room <= 0:
                break
            held.append(token := self.token(item))
            self._room -= len(str(token)) + 3
        return {"text": brief(items, _MOST_IN_LINE), "length": len(items), "items": held}

    def _tensor(self, tensor: Array) -> dict[str, Any]:
        entry: dict[str, Any] = {"text": summary(tensor, _MOST_IN_LINE if self._room > 0 else 0)}
        numbers = _as_numbers(tensor)
        if numbers is not None and numbers.size:
            is_finite = np.isfinite(numbers)
            finite = numbers if is_finite.all() else numbers[is_finite]
            entry |= {"range": [str(finite.min()), str(finite.max())]} if finite.size else {}
            entry |= {"firstBad": int(is_finite.argmin())} if finite.size < numbers.size else {}
        if tensor.size <= _MOST_IN_LINE and self._room > 0:
            return entry
        # No tensor takes more than half of what is left. Base 64 needs four bytes for three.
        each = _TEXT_BYTES if numbers is None else numbers.itemsize * 4 / 3
        count = min(tensor.size, int(max(self._room, 0) / 2 / each))
        self._room -= int(count * each)
        entry["shape"] = tensor.shape
        if numbers is None:
            return entry | {"texts": [brief(tensor.flat[at : at + 1].reshape(())) for at in range(count)]}
        data = base64.b64encode(numbers[:count].tobytes()).decode()
        return entry | {"dtype": "bool" if tensor.dtype == bool else numbers.dtype.name, "data": data}


def _as_numbers(tensor: Array) -> Array | None:
    """The elements in a row, in a dtype that JavaScript has arrays of."""
    kind = kind_of(tensor.dtype)
    if kind not in ("bool", "int", "float"):
        return None
    is_usual = tensor.dtype.kind in "iu" or tensor.dtype in (np.float32, np.float64)
    return np.ravel(tensor if is_usual else tensor.astype(np.float32 if kind == "float" else np.int8))
