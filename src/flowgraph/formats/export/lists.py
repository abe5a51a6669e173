"""Tensor lists as a few ONNX values: `Packed` keeps the elements in one tensor, and `Ragged` in a sequence.

Positions are int64 scalars that are not negative. What no output reads, such as the marks of which elements are set,
is pruned later.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from attrs import evolve, field, frozen

from flowgraph.formats.export.draft import Draft
from flowgraph.ir.dtypes import BOOL, INT64, DType
from flowgraph.ir.graph import Value
from flowgraph.ir.types import SequenceType, TensorType, Type


@frozen(eq=False)
class Items(ABC):
    b: Draft
    dtype: DType
    store: Value
    # One entry for each element. It is false, or 0, where the element is unset.
    marks: Value
    # As `ListElementShape` gives it: -1 is an unknown size, and a scalar an unknown rank.
    element_shape: Value
    # What is known before the run: that no element is set, or that all are.
    is_blank: bool = False
    is_full: bool = False

    @classmethod
    @abstractmethod
    def types(cls, dtype: DType) -> list[Type]:
        """The types of the `parts`."""

    @classmethod
    @abstractmethod
    def new(cls, b: Draft, dtype: DType, length: Value, element_shape: Value) -> Self: ...

    @classmethod
    @abstractmethod
    def of_rows(cls, b: Draft, dtype: DType, rows: Value) -> Self: ...

    @abstractmethod
    def item(self, at: Value) -> Value:
        """An element that is set."""

    @abstractmethod
    def put(self, at: Value, item: Value) -> Self: ...

    @abstractmethod
    def resized(self, length: Value) -> Self: ...

    @property
    def parts(self) -> list[Value]:
        return [self.store, self.marks, self.element_shape]

    @classmethod
    def of_parts(cls, b: Draft, dtype: DType, parts: Sequence[Value]) -> Self:
        return cls(b, dtype, parts[0], parts[1], parts[2])

    def with_parts(self, parts: Sequence[Value]) -> Self:
        return self.of_parts(self.b, self.dtype, parts)

    @property
    def length(self) -> Value:
        return self.b.size(self.marks)

    def set_positions(self) -> Value:
        positions: Value = self.b.op("NonZero", self.marks).ravel()
        return positions

    def get_or(self, at: Value, default: Callable[[], Value]) -> Value:
        return self.b.choose(self.marks[at : at + 1].any(), lambda: self.item(at), default)

    def get(self, at: Value, hint: Value | None = None) -> Value:
        if self.is_full:
            return self.item(at)
        return self.b.choose(self.marks[at].astype(BOOL), lambda: self.item(at), lambda: self.zeros([], hint))

    def zeros(self, leading: Sequence[Value | int], hint: Value | None) -> Value:
        """Unset elements. `hint` says what the list's own element shape leaves open."""
        b, own = self.b, _sizes(self.b, self.element_shape)

        def merged(given: Value) -> Any:
            fitting = b.vector(own, given * 0)[: b.size(given)]
            return np.where(given >= 0, given, fitting)

        if hint is not None:
            own = b.choose(b.size(b.shape(hint)) == 0, lambda: own, lambda: merged(b.vector(hint)))
        return b.zeros(b.vector(*leading, np.maximum(own, 0)), self.dtype)

    def added(self, at: Value, item: Value) -> Self:
        is_set = self.marks[at].astype(BOOL)
        return self.put(at, self.b.choose(is_set, lambda: self.item(at) + item, lambda: item))

    def gathered(self, positions: Value, hint: Value | None) -> Value:
        b, count = self.b, self.b.size(positions)

        def rows() -> Value:
            return b.loop(count, None, [], [], lambda k, _: (None, [self.get(positions[k], hint)]))[0]

        return b.choose(count > 0, rows, lambda: self.zeros([0], hint))

    def stacked(self, hint: Value | None) -> Value:
        return self.gathered(self.b.range(self.length), hint)

    def scattered(self, positions: Value, rows: Value, *, add: bool = False, distinct: bool = False) -> Self:
        """Sets, or adds, each row in turn. `distinct` promises that no position occurs twice."""
        write = type(self).added if add else type(self).put
        return self.folded(self.b.size(positions), lambda items, k: write(items, positions[k], rows[k]))

    def as_sequence(self, hint: Value | None = None) -> Value:
        b = self.b

        def trip(at: Value, state: list[Value]) -> tuple[None, list[Value]]:
            return None, [b.op("SequenceInsert", state[0], self.get(at, hint))]

        empty = b.op("SequenceEmpty", dtype=self.dtype)
        return b.loop(self.length, None, [empty], [SequenceType(TensorType(self.dtype))], trip)[0]

    def folded(self, count: Value, update: Callable[[Self, Value], Self]) -> Self:
        def trip(number: Value, parts: list[Value]) -> tuple[None, list[Value]]:
            return None, update(self.with_parts(parts), number).parts

        return self.with_parts(self.b.loop(count, None, self.parts, self.types(self.dtype), trip))

    def changed_if(self, test: Value, change: Callable[[], Self]) -> Self:
        if test.constant is not None:
            return change() if test.constant else self
        return self.with_parts(self.b.branch(test, lambda: change().parts, lambda: self.parts))


@frozen(eq=False)
class Packed(Items):
    """The store has a row for each element, of zeros if it is unset. The first write settles the shape of the rows."""

    @classmethod
    def types(cls, dtype: DType) -> list[Type]:
        return [TensorType(dtype), TensorType(BOOL, (None,)), TensorType(INT64)]

    @classmethod
    def new(cls, b: Draft, dtype: DType, length: Value, element_shape: Value) -> Self:
        store = b.zeros(b.vector(length, np.maximum(_sizes(b, element_shape), 0)), dtype)
        return cls(b, dtype, store, b.zeros(b.vector(length), BOOL), element_shape, is_blank=True)

    @classmethod
    def of_rows(cls, b: Draft, dtype: DType, rows: Value) -> Self:
        shape = b.shape(rows)
        return cls(b, dtype, rows, b.op("Expand", True, shape[:1]), shape[1:], is_full=True)

    def item(self, at: Value) -> Value:
        return self.store[at]

    def get(self, at: Value, hint: Value | None = None) -> Value:
        return self.item(at) if hint is None else super().get(at, hint)

    def put(self, at: Value, item: Value) -> Self:
        return self.scattered(at[None], item[None], distinct=True)

    def added(self, at: Value, item: Value) -> Self:
        return self.scattered(at[None], item[None], add=True)

    def resized(self, length: Value) -> Self:
        store, marks = (_with_length(self.b, each, length) for each in (self.store, self.marks))
        return evolve(self, store=store, marks=marks, is_full=False)

    def stacked(self, hint: Value | None) -> Value:
        if hint is None or _is_fixed(self.store):
            return self.store
        return self.b.choose(self.marks.any(), lambda: self.store, lambda: self.zeros([self.length], hint))

    def gathered(self, positions: Value, hint: Value | None) -> Value:
        rows: Value = self.b.op("Gather", self.stacked(hint), positions)
        return rows

    def scattered(self, positions: Value, rows: Value, *, add: bool = False, distinct: bool = False) -> Self:
        b = self.b
        if self.is_blank and counts_up(positions):
            # With too many rows, this is negative, which fails.
            spare, whole = self.length - b.size(positions), self.of_rows(b, self.dtype, rows)
            if _is_zero(spare):
                return whole
            return self.with_parts([_padded(b, rows, spare), _padded(b, whole.marks, spare), whole.element_shape])
        if not (add or distinct or counts_up(positions)):
            return super().scattered(positions, rows)
        element_shape = b.shape(rows)[1:]
        store, places = self._store_for(element_shape), positions[:, None]
        if add:
            store = store + b.op("flowgraph.ScatterAdd", b.shape(store), positions, rows)
        else:
            store = b.op("ScatterND", store, places, rows)
        marks = b.op("ScatterND", self.marks, places, b.op("Expand", True, b.shape(positions)))
        return self.with_parts([store, marks, element_shape])

    def _store_for(self, element_shape: Value) -> Value:
        def blank() -> Value:
            return self.b.zeros(self.b.vector(self.length, element_shape), self.dtype)

        return blank() if self.is_blank else self.b.choose(self.marks.any(), lambda: self.store, blank)


@frozen(eq=False)
class Ragged(Items):
    """The store is a sequence in the order of writing. An element's mark is its place there, counted from 1.

    The shapes are kept apart from the pieces, since ONNX can split a vector into many pieces but not reshape them all.
    """

    shapes: Value = field(kw_only=True)

    @classmethod
    def types(cls, dtype: DType) -> list[Type]:
        shapes = SequenceType(TensorType(INT64, (None,)))
        return [SequenceType(TensorType(dtype)), TensorType(INT64, (None,)), TensorType(INT64), shapes]

    @classmethod
    def new(cls, b: Draft, dtype: DType, length: Value, element_shape: Value) -> Self:
        store, shapes = (b.op("SequenceEmpty", dtype=each) for each in (dtype, INT64))
        return cls(b, dtype, store, b.zeros(b.vector(length), INT64), element_shape, shapes=shapes)

    @classmethod
    def of_rows(cls, b: Draft, dtype: DType, rows: Value) -> Self:
        shape = b.shape(rows)
        table = b.op("Expand", shape[1:], b.vector(shape[:1], 1))
        return cls.of_sequence(b, dtype, b.op("SplitToSequence", rows, keepdims=0), table, shape[1:])

    @classmethod
    def of_sequence(cls, b: Draft, dtype: DType, sequence: Value, table: Value, element_shape: Value) -> Self:
        """`table` has the shape of each element as a row."""
        marks, shapes = b.range(b.shape(table)[0]) + 1, b.op("SplitToSequence", table, keepdims=0)
        return cls(b, dtype, sequence, marks, element_shape, is_full=True, shapes=shapes)

    @classmethod
    def of_parts(cls, b: Draft, dtype: DType, parts: Sequence[Value]) -> Self:
        return cls(b, dtype, parts[0], parts[1], parts[2], shapes=parts[3])

    @property
    def parts(self) -> list[Value]:
        return [self.store, self.marks, self.element_shape, self.shapes]

    def piece(self, place: Value) -> Value:
        piece: Value = self.b.op("SequenceAt", self.store, place).reshape(self.b.op("SequenceAt", self.shapes, place))
        return piece

    def item(self, at: Value) -> Value:
        return self.piece(self.marks[at] - 1)

    def put(self, at: Value, item: Value) -> Self:
        b, mark, shape = self.b, self.marks[at], self.b.shape(item)
        pairs = ((self.store, item), (self.shapes, shape))

        def replace() -> list[Value]:
            erased = ((b.op("SequenceErase", held, mark - 1), new) for held, new in pairs)
            return [*(b.op("SequenceInsert", *pair, mark - 1) for pair in erased), mark]

        def append() -> list[Value]:
            return [*(b.op("SequenceInsert", *pair) for pair in pairs), b.op("SequenceLength", self.store) + 1]

        store, shapes, place = b.branch(mark > 0, replace, append)
        return self.with_parts([store, b.op("ScatterElements", self.marks, at[None], place[None]), shape, shapes])

    def with_pieces(self, positions: Value, store: Value, shapes: Value) -> Self:
        """Adds the pieces of another store. If no two meet, and none meets an element, that store is taken whole."""
        b, count = self.b, self.b.size(positions)
        marks = b.op("ScatterElements", self.marks, positions, b.range(count) + 1)
        whole = self.with_parts([store, marks, b.op("SequenceAt", shapes, -1), shapes])
        is_all = ~self.marks.any() & ((marks > 0).sum() == count)

        def one_by_one() -> list[Value]:
            return self.folded(count, lambda items, k: items.added(positions[k], whole.piece(k))).parts

        return self.with_parts(b.branch(is_all, lambda: whole.parts, one_by_one))

    def resized(self, length: Value) -> Self:
        return evolve(self, marks=_with_length(self.b, self.marks, length), is_full=False)


def counts_up(positions: Value) -> bool:
    """Whether a vector is known to be 0, 1, 2 and so on."""
    if positions.constant is not None:
        return np.array_equal(positions.constant, np.arange(positions.constant.size))
    node = positions.node
    if node.kind == "Cast" and positions.dtype == INT64:
        node = node.input(0).node
    return node.kind == "Range" and _is_zero(node.input(0)) and bool(node.input(2).constant == 1)


def _is_zero(value: Value) -> bool:
    return value.constant is not None and not value.constant.any()


def _is_fixed(rows: Value) -> bool:
    """Whether the rows have a shape that was known in advance, which no hint can add to."""
    return (
        rows.static_shape is not None
        and len(rows.static_shape) > 1
        and all(isinstance(n, int) and n > 0 for n in rows.static_shape[1:])
    )


def _sizes(b: Draft, element_shape: Value) -> Value:
    """An element shape as a vector, which is empty if the rank is unknown."""
    if element_shape.ndim == 1:
        return element_shape
    return element_shape.ravel()[: b.size(b.shape(element_shape)) * b.size(element_shape)]


def _with_length(b: Draft, x: Value, length: Value) -> Value:
    missing = length - b.shape(x)[0]
    return x if _is_zero(missing) else _padded(b, x[:length], b.op("Max", missing, 0))


def _padded(b: Draft, x: Value, count: Value) -> Value:
    result: Value = b.op("Concat", x, b.zeros(b.vector(count, b.shape(x)[1:]), x.dtype), axis=0)
    return result
