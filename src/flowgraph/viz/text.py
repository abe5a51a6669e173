"""Names and values as text for people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.types import TensorType


def printable(text: str) -> str:
    """Spells out control characters, which XML forbids and a terminal would obey."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def clip(text: str, width: int) -> str:
    """At most `width` characters. It keeps more of the end, which is what tells scoped names apart."""
    head = width // 3
    return text if len(text) <= width else f"{text[:head]}…{text[head + 1 - width :]}"


def brief(value: Any, most: int = 6) -> str:
    """A value on one line. A tensor of more than `most` elements shows only its type."""
    if isinstance(value, np.ndarray):
        fits = 0 < value.size <= most or value.shape == (0,)
        return _elements(value) if fits else str(TensorType(value.dtype, value.shape))
    if isinstance(value, Mapping):
        return f"map of {len(value):,}" if len(value) > most else printable(str(dict(value)))
    if isinstance(value, Sequence):
        items = [brief(each, max(most // len(value), 1)) for each in value[:3]]
        return f"({', '.join(items)}{f', … {len(value):,} in all' * (len(value) > 3)})"
    return "not set" if value is None else printable(str(value))


def summary(value: Any, most: int = 6) -> str:
    """Like `brief`, but of a large tensor of numbers it also gives the range, and how many are not finite."""
    text = brief(value, most)
    if not isinstance(value, np.ndarray) or value.size <= most or kind_of(value.dtype) not in ("int", "float"):
        return text
    finite = value[np.isfinite(value)]
    parts = [f"from {finite.min()!s} to {finite.max()!s}"] if finite.size else []
    parts += [f"{value.size - finite.size:,} not finite"] * (finite.size < value.size)
    return f"{text} {', '.join(parts)}"


def _elements(item: Array | np.generic | str) -> str:
    if isinstance(item, np.ndarray):
        return f"[{', '.join(map(_elements, item))}]" if item.ndim else _elements(item[()])
    return clip(repr(item), 40) if isinstance(item, str) else str(item)
