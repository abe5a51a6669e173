"""Run-time containers. They are values, yet a loop that fills one takes linear time."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple, overload

import numpy as np

from flowgraph.ir.arrays import Array, frozen_view
from flowgraph.ir.dtypes import DType


class GrowingSequence(Sequence[Any]):
    """A prefix of a list that it shares with the sequences made from it by `appended`.

    To kernels an ONNX sequence is any `Sequence`, which they must not change.
    """

    __slots__ = ("_items", "_length")

    def __init__(self, items: list[Any], length: int) -> None:
        self._items, self._length = items, length

    @staticmethod
    def appended(sequence: Sequence[Any], item: Any) -> Sequence[Any]:
        if type(sequence) is ListView:
            return ListView(sequence.list.with_item(len(sequence), item))
        if isinstance(sequence, GrowingSequence) and len(sequence._items) == len(sequence):
            items = sequence._items
        else:
            items = list(sequence)
        items.append(item)
        return GrowingSequence(items, len(items))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return islice(self._items, self._length)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        at = range(self._length)[index]
        return [self._items[each] for each in at] if isinstance(at, range) else self._items[at]

    def __repr__(self) -> str:
        return repr(self[:])


class Slab(NamedTuple):
    """Neighbouring elements of a list, as the slices of one array."""

    start: int
    array: Array

    @property
    def stop(self) -> int:
        return self.start + len(self.array)


_START = attrgetter("start")


def _cut(rows: Iterable[Slab], stretch: range) -> Iterator[Slab]:
    for each in rows:
        if (start := max(each.start, stretch.start)) < (stop := min(each.stop, stretch.stop)):
            yield Slab(start, each.array[start - each.start : stop - each.start])


class TensorList:
    """Tensors of one dtype by position, some of which may be unset: a scan output, a tensor array or a tape.

    Only the newest version owns the items. `with_item` hands them on and leaves behind a note of what it overwrote,
    so a write takes constant time while every older version still reads the same. Beneath the items lie slabs of rows,
    in order and apart, which cost no object for each element. A list shares memory with the feeds of its run.
    """

    __slots__ = (
        "_items", "_newer", "_overwritten", "_packed", "_rows", "_writes", "dtype", "element_shape", "latest", "length",
    )  # fmt: skip

    def __init__(self, dtype: DType, element_shape: tuple[int, ...] | None, length: int = 0) -> None:
        self.dtype = dtype
        # That of the latest write. Before the first, -1 is an unknown size.
        self.element_shape = element_shape
        self.length = length
        # The position of the latest write, if that is known.
        self.latest = 0
        self._items: dict[int, Array] = {}
        self._rows: tuple[Slab, ...] = ()
        self._packed: Array | None = None
        self._newer: TensorList | None = None
        self._overwritten: tuple[int, Array | None] = (-1, None)
        self._writes = 0

    @classmethod
    def of(cls, dtype: DType, element_shape: tuple[int, ...] | None, items: Iterable[Array | None]) -> TensorList:
        given = list(items)
        result = cls(dtype, element_shape, len(given))
        result._items = {index: item for index, item in enumerate(given) if item is not None}
        return result

    @classmethod
    def packed(cls, array: Array, start: int = 0, length: int | None = None) -> TensorList:
        """The slices of an array along its first axis, in constant time. They may be a stretch of a longer list."""
        result = cls(array.dtype, array.shape[1:], len(array) if length is None else length)
        result._packed, result._rows = array if len(array) == result.length else None, (Slab(start, array),)
        return result

    def stacked(self) -> Array | None:
        """All elements as one array, if the list has rows, and they and its items fill it with one shape."""
        if self._packed is None and self._rows:
            rows, items = self.parts()
            count = sum(len(each.array) for each in rows) + sum(self._in_rows(index) is None for index in items)
            shapes = {each.array.shape[1:] for each in rows} | {each.shape for each in items.values()}
            if count == self.length and len(shapes) == 1:
                packed = np.empty((count, *shapes.pop()), self.dtype)
                for each in rows:
                    packed[each.start : each.stop] = each.array
                for index, item in items.items():
                    packed[index, ...] = item
                self._packed = packed
        return self._packed

    def item(self, index: int) -> Array | None:
        """An element, or None if it is unset or past the end."""
        if self._packed is not None:
            return self._packed[index, ...] if 0 <= index < self.length else None
        version = self
        while version._newer is not None and version._overwritten[0] != index:
            version = version._newer
        found = version._items.get(index) if version._newer is None else version._overwritten[1]
        return self._in_rows(index) if found is None and self._rows else found

    def items(self, positions: range | None = None) -> list[Array | None]:
        """The elements at some positions, or at all."""
        own, positions = self._own_items(), range(self.length) if positions is None else positions
        return [own[index] if index in own else self._in_rows(index) for index in positions]

    def parts(self) -> tuple[tuple[Slab, ...], dict[int, Array]]:
        """Its rows, and by position the items that lie over them. The next `with_item` changes this dict."""
        if self._newer is not None:
            self._items, self._newer, self._writes = self._own_items(), None, 0
        return self._rows, self._items

    def written(self) -> dict[int, Array]:
        """The elements that are set, by position. The next `with_item` changes this dict."""
        rows, items = self.parts()
        if rows:
            beneath = {start + at: array[at, ...] for start, array in rows for at in range(len(array))}
            self._items, self._rows = beneath | items, ()
        return self._items

    def with_item(self, index: int, item: Array | None) -> TensorList:
        """This list with one element set or, for None, unset. It grows to hold it."""
        result = TensorList(self.dtype, self.element_shape if item is None else item.shape, max(self.length, index + 1))
        items = self.written() if item is None and self._in_rows(index) is not None else self.parts()[1]
        # Without a copy now and then, an old version that is still held would keep every overwritten item alive.
        if self._writes > len(items) + 16:
            items = dict(items)
        else:
            result._writes = self._writes + 1
            self._newer, self._overwritten = result, (index, items.get(index))
        if item is None:
            items.pop(index, None)
        else:
            items[index] = item
        result._items, result._rows, result.latest = items, self._rows, index
        return result

    def window(self, stretch: range) -> TensorList:
        """A stretch of it as a list, in a time that does not depend on the length of its rows."""
        result = TensorList(self.dtype, self.element_shape, len(stretch))
        result._rows, result._items = self._within(stretch, -stretch.start)
        return result

    def with_window(self, stretch: range, window: TensorList) -> TensorList:
        """This list with another in place of a stretch. That may be longer only if the stretch is at the end."""
        result = TensorList(self.dtype, window.element_shape, max(self.length, stretch.start + window.length))
        result.latest = stretch.start + window.latest
        for rows, items in (
            self._within(range(stretch.start), 0),
            window._within(range(window.length), stretch.start),
            self._within(range(stretch.stop, self.length), 0),
        ):
            result._rows += rows
            result._items |= items
        return result

    def resized(self, length: int) -> TensorList:
        """This list cut short, or extended with unset elements."""
        if length >= self.length:
            return self if length == self.length else self.with_item(length - 1, None)
        if self._packed is not None:
            return TensorList.packed(self._packed[:length])
        if length < self.length - 1:
            result = TensorList(self.dtype, self.element_shape, length)
            result._items = {index: item for index, item in self.written().items() if index < length}
            return result
        result = self.with_item(length, None)
        result.length = length
        return result

    def _within(self, stretch: range, shift: int) -> tuple[tuple[Slab, ...], dict[int, Array]]:
        """Its parts in a stretch, at shifted positions."""
        rows, items = self.parts()
        first, end = max(bisect(rows, stretch.start, key=_START) - 1, 0), bisect(rows, stretch.stop, key=_START)
        rows = rows[first:end]
        rows = (*_cut(rows[:1], stretch), *rows[1:-1], *_cut(rows[1:][-1:], stretch))
        return (
            tuple(Slab(start + shift, array) for start, array in rows) if shift else rows,
            {index + shift: item for index, item in items.items() if index in stretch},
        )

    def _in_rows(self, index: int) -> Array | None:
        if not (at := bisect(self._rows, index, key=_START)):
            return None
        start, array = self._rows[at - 1]
        return array[index - start, ...] if index - start < len(array) else None

    def _own_items(self) -> dict[int, Array]:
        if self._newer is None:
            return self._items
        version, notes = self, []
        while version._newer is not None:
            notes.append(version._overwritten)
            version = version._newer
        restored = dict(version._items)
        for index, item in reversed(notes):
            if item is None:
                restored.pop(index, None)
            else:
                restored[index] = item
        return restored


class ListView(Sequence[Any]):
    """A list as a sequence, in constant time. An element is a read-only array, or None if it is unset."""

    def __init__(self, items: TensorList) -> None:
        self.list = items

    def __len__(self) -> int:
        return self.list.length

    def __getitem__(self, index: int | slice) -> Any:
        at = range(len(self))[index]
        found = self.list.items(at) if isinstance(at, range) else [self.list.item(at)]
        views = [None if each is None else frozen_view(np.asarray(each)) for each in found]
        return views if isinstance(at, range) else views[0]

    def __iter__(self) -> Iterator[Any]:
        yield from self[:]

    def __repr__(self) -> str:
        return repr(self[:])
