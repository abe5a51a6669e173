"""Hashable stand-ins for arrays and attributes, equal only if what they stand for is the same bit for bit."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from flowgraph.ir.types import Type

# Anything larger equals only itself, since comparing it would cost more than finding its twin could save.
_MOST_COMPARED = 64


class _Same:
    """Keeps an object alive, so that no other gets its `id`."""

    def __init__(self, held: object) -> None:
        self.held = held

    def __hash__(self) -> int:
        return id(self.held)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.held is self.held


def key_of(value: Any) -> Hashable:
    if isinstance(value, np.ndarray) and value.size <= _MOST_COMPARED and not value.dtype.hasobject:
        return (value.dtype, value.shape, value.tobytes())
    if isinstance(value, tuple) and len(value) <= _MOST_COMPARED:
        return tuple(map(key_of, value))
    if isinstance(value, int | float | str | None):
        return repr(value)  # Python takes 0, 0.0, -0.0 and False for equal.
    return value if isinstance(value, Type) else _Same(value)


def attributes_key(attributes: Mapping[str, Any]) -> Hashable:
    return frozenset((name, key_of(value)) for name, value in attributes.items()) if attributes else None
