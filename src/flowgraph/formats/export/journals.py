"""Writes to a list that a loop notes down, to be made all at once after it.

In ONNX each write to a list costs as much as the whole list, so a loop that makes them one by one is quadratic. A scan
output avoids that, but only for items of one shape, of which each trip has exactly one. A journal takes any others.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from attrs import frozen

from flowgraph.control.structured import Apply, Block, Loop, Var, handed_on, read_by, walk
from flowgraph.formats.export import list_ops
from flowgraph.formats.export.draft import COUNT, Draft
from flowgraph.formats.export.lists import Items, Ragged
from flowgraph.formats.export.loops import ADD_AT, APPEND, LENGTH
from flowgraph.ir.dtypes import INT64, DType
from flowgraph.ir.graph import Value
from flowgraph.ir.types import SequenceType, TensorType, Type
from flowgraph.passes.reaching import reached


def only_written(loop: Loop, var: Var) -> tuple[str, set[Var]] | None:
    """If a loop only appends to a list and asks its length, or only adds to it: that op, and the list's versions."""
    steps = list(walk(Block([loop])))
    applied = [step for step in steps if isinstance(step, Apply)]
    flows = [flow for step in steps for flow in handed_on(step)]
    flows.remove((loop.initial[loop.carried.index(var)], var))
    flows += [(step.inputs[0], step.outputs[0]) for step in applied if step.node.kind in (APPEND, ADD_AT)]
    versions = reached([var], [(source, target) for source, target in flows if source])
    kinds = {step.node.kind for step in applied if not versions.isdisjoint(read_by(step))}
    is_mixed = any(source and target in versions and source not in versions for source, target in flows)
    if kinds not in ({APPEND}, {APPEND, LENGTH}, {ADD_AT}) or is_mixed or len(versions.intersection(loop.carried)) > 1:
        return None
    return APPEND if APPEND in kinds else ADD_AT, versions


@frozen(eq=False)
class Journal:
    """The items' elements, their shapes, and for each item its position, size and rank, as three long vectors.

    Each vector is a sequence of chunks, one for each 1 in the binary digits of `count`. Chunks of as many items are
    joined as digits carry, so an item is copied a logarithmic number of times.
    """

    b: Draft
    dtype: DType
    count: Value
    chunks: Sequence[Value]

    @classmethod
    def types(cls, dtype: DType) -> list[Type]:
        return [COUNT, *(SequenceType(TensorType(each, (None,))) for each in (dtype, INT64, INT64))]

    @classmethod
    def new(cls, b: Draft, dtype: DType, *_: Value) -> Self:
        return cls(b, dtype, b.literal(0, INT64), [b.op("SequenceEmpty", dtype=each) for each in (dtype, INT64, INT64)])

    @classmethod
    def of_parts(cls, b: Draft, dtype: DType, parts: Sequence[Value]) -> Self:
        return cls(b, dtype, parts[0], parts[1:])

    @property
    def parts(self) -> list[Value]:
        return [self.count, *self.chunks]

    def noted(self, item: Value, index: Value | None) -> Self:
        b, shape = self.b, self.b.shape(item)
        record = [item.ravel(), shape, b.vector(0 if index is None else index, b.size(item), b.size(shape))]

        def inserted(chunks: Sequence[Value], pieces: Sequence[Value]) -> list[Value]:
            return [b.op("SequenceInsert", *pair) for pair in zip(chunks, pieces)]

        def is_odd(number: Value) -> Any:
            return b.op("Mod", number, 2) == 1

        def carry(_: Value, state: list[Value]) -> tuple[Value, list[Value]]:
            digits, chunks, pieces = b.op("Div", state[0], 2), state[1:4], state[4:]
            joined = [b.op("Concat", b.op("SequenceAt", old, -1), new, axis=0) for old, new in zip(chunks, pieces)]
            return is_odd(digits), [digits, *(b.op("SequenceErase", each) for each in chunks), *joined]

        def carried() -> list[Value]:
            types = [*self.types(self.dtype), *(TensorType(each, (None,)) for each in (self.dtype, INT64, INT64))]
            finals = b.loop(None, b.literal(True), [*self.parts, *record], types, carry)
            return inserted(finals[1:4], finals[4:])

        # onnxruntime copies the sequences of a Loop that makes no trip.
        chunks = b.branch(is_odd(self.count), carried, lambda: inserted(self.chunks, record))
        return type(self)(b, self.dtype, self.count + 1, chunks)

    def written_to(self, items: Items, kind: str) -> Items:
        b = self.b

        def write() -> Items:
            elements, shapes, table = (b.op("ConcatFromSequence", each, axis=0) for each in self.chunks)
            indices, sizes, ranks = (table[column::3] for column in range(3))
            positions = b.range(self.count) + items.length if kind == APPEND else list_ops.positions_of(indices)
            grown = list_ops.grown(items, positions)
            if isinstance(grown, Ragged):
                pieces = (b.op("SplitToSequence", *pair) for pair in ((elements, sizes), (shapes, ranks)))
                return grown.with_pieces(positions, *pieces)
            rows = elements.reshape(b.vector(self.count, shapes[: ranks[0]]))
            return grown.scattered(positions, rows, add=kind == ADD_AT, distinct=kind == APPEND)

        return items.changed_if(self.count > 0, write)
