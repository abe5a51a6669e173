"""Copies of tokens that outlive their run."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowgraph.ir.containers import GrowingSequence, ListView, TensorList

# What Python needs to keep one value, beyond its elements.
OVERHEAD = 400


def snapshot(token: Any, copy: Callable[[Any], Any] = np.array) -> Any:
    """A copy that the caller may change without changing the run."""
    if isinstance(token, np.ndarray | np.generic):
        return copy(token)
    if isinstance(token, TensorList):
        token = token.items()
    if isinstance(token, Sequence):
        return [snapshot(each, copy) for each in token]
    return dict(token) if isinstance(token, dict) else token


class Snapshots:
    """It copies an array once, however many nodes pass it on. It does not copy a list, so no feed may change."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[weakref.ref[Any], Any]] = {}
        self._views = weakref.WeakValueDictionary[int, ListView]()

    def of(self, token: Any) -> Any:
        if isinstance(token, TensorList):
            return self._views.setdefault(id(token), ListView(token))
        return token if isinstance(token, GrowingSequence | ListView) else snapshot(token, self._copy)

    def size(self, token: Any) -> int:
        """About how many more bytes a snapshot would take."""
        if isinstance(token, np.ndarray | np.generic):
            return OVERHEAD + (0 if self._has(token) else token.nbytes)
        if isinstance(token, TensorList):
            # The earlier versions have paid for all but one element.
            return OVERHEAD + (0 if id(token) in self._views else self.size(token.item(token.latest)))
        if isinstance(token, GrowingSequence | ListView) and token:
            return OVERHEAD + self.size(token[-1])
        return OVERHEAD + (len(token) * self.size(token[0]) if isinstance(token, Sequence) and token else 0)

    def _has(self, array: Any) -> bool:
        return id(array) in self._copies and self._copies[id(array)][0]() is array

    def _copy(self, array: Any) -> Any:
        if isinstance(array, np.generic):
            return np.array(array)
        if not self._has(array):
            self._copies[id(array)] = weakref.ref(array), np.array(array)
        return self._copies[id(array)][1]
