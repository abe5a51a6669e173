"""A trace's values as the page holds them."""

from __future__ import annotations

import base64
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.containers import ListView
from flowgraph.ir.dtypes import kind_of
from flowgraph.viz.text import brief, clip, summary

# A tensor of up to so many elements is written out on one line.
_MOST_IN_LINE = 16
_MOST_LETTERS = 400
_MOST_BYTES = 12_000_000
# Of one list, and of all together. Each list has a few even so.
_FEWEST_ITEMS, _MOST_ITEMS, _ALL_ITEMS = 3, 1000, 50_000
# About how many bytes of the page an entry takes without its elements, and one element that is text.
_ENTRY_BYTES, _TEXT_BYTES = 100, 50
DEAD, UNRECORDED, _FIRST_ENTRY = range(3)


class Values:
    """Each tensor is stored once. The first to come are stored whole, and later ones as far as there is room."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self._tokens: dict[Hashable, int] = {}
        self._room, self._room_for_items = _MOST_BYTES, _ALL_ITEMS

    def token(self, value: Any) -> str | int:
        """The text of a scalar, or what stands for an entry. The value must outlive this object."""
        is_tensor = isinstance(value, np.ndarray) and value.ndim > 0
        if not is_tensor and (isinstance(value, str) or not isinstance(value, Sequence)):
            return self._scalar(value)
        # A list makes a new view whenever one of its elements is read.
        key = (
            (value.__array_interface__["data"][0], value.shape, value.strides, value.dtype) if is_tensor else id(value)
        )
        if key not in self._tokens:
            entry = self._tensor(value) if is_tensor else self._list(value)
            self._room -= _ENTRY_BYTES + len(entry["text"])
            self._tokens[key] = _FIRST_ENTRY + len(self.entries)
            self.entries.append(entry)
        return self._tokens[key]

    def _scalar(self, value: Any) -> str:
        if not (isinstance(value, np.ndarray) and kind_of(value.dtype) == "string" and self._room > 0):
            return brief(value, _MOST_IN_LINE)
        self._room -= len(text := clip(repr(value[()]), _MOST_LETTERS))
        return text

    def _list(self, items: Sequence[Any]) -> dict[str, Any]:
        """Of a long list it holds the elements around the latest write."""
        latest = items.list.latest if isinstance(items, ListView) else max(len(items) - 1, 0)
        count = max(min(_MOST_ITEMS, self._room_for_items // 50), _FEWEST_ITEMS) if self._room > 0 else 0
        start = max(min(latest - count // 2, len(items) - count), 0)
        held = list(map(self.token, items[start : start + count]))
        self._room -= sum(len(str(token)) + 3 for token in held)
        self._room_for_items -= len(held)
        entry = {"length": len(items), "start": start, "latest": latest, "items": held}
        return entry | {"text": brief(items, _MOST_IN_LINE)}

    def _tensor(self, tensor: Array) -> dict[str, Any]:
        entry: dict[str, Any] = {"text": summary(tensor, _MOST_IN_LINE if self._room > 0 else 0)}
        numbers = _as_numbers(tensor)
        if numbers is not None and numbers.size:
            is_finite = np.isfinite(numbers)
            finite = numbers if is_finite.all() else numbers[is_finite]
            entry |= {"range": [str(finite.min()), str(finite.max())]} if finite.size else {}
            if finite.size < numbers.size:
                entry |= {"firstBad": int(is_finite.argmin()), "hasNan": bool(np.isnan(numbers).any())}
        if tensor.size <= _MOST_IN_LINE and self._room > 0:
            return entry
        # No tensor takes more than half of what is left. Base 64 needs four bytes for three.
        each = _TEXT_BYTES if numbers is None else numbers.itemsize * 4 / 3
        count = min(tensor.size, int(max(self._room, 0) / 2 / each))
        self._room -= int(count * each)
        # If that is too little, it goes to the elements around the first that is not finite.
        start = 0 if (bad := entry.get("firstBad", 0)) < count else min(bad - count // 2, tensor.size - count)
        entry |= {"shape": tensor.shape, "start": start}
        if numbers is None:
            return entry | {"texts": [brief(tensor.flat[at : at + 1].reshape(())) for at in range(count)]}
        data = base64.b64encode(numbers[start : start + count].tobytes()).decode()
        return entry | {"dtype": "bool" if tensor.dtype == bool else numbers.dtype.name, "data": data}


def _as_numbers(tensor: Array) -> Array | None:
    """The elements in a row, in a dtype that JavaScript has arrays of."""
    kind = kind_of(tensor.dtype)
    if kind not in ("bool", "int", "float"):
        return None
    is_usual = tensor.dtype.kind in "iu" or tensor.dtype in (np.float32, np.float64)
    return np.ravel(tensor if is_usual else tensor.astype(np.float32 if kind == "float" else np.int8))
