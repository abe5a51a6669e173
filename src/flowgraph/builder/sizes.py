"""`tensor.shape`: Python integers for the sizes that are certain, and scalar tensors for the others."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from attrs import frozen

from flowgraph.builder import scopes
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import ENTER, MERGE, PENDING, SWITCH, Value
from flowgraph.ir.outputs import SIZE_NAME, is_size
from flowgraph.ir.syntax import INFERRING
from flowgraph.ir.types import Shape, TensorType, Type, without_shape


def shape_of(x: Value) -> Any:
    if x is PENDING:
        raise BuildError("PENDING has no shape. Read that of the Merge which awaits it.")
    if INFERRING.get():
        return x.static_shape
    known = settled_shape(x)
    return _sizes(x, known, range(len(known or ())))


def length_of(x: Value) -> int:
    known = settled_shape(x)
    if known == ():
        raise BuildError(f"{x!r} is a scalar, which has no length and no rows. Use it as it is.")
    if known is None or not isinstance(known[0], int):
        raise BuildError(
            f"{x!r} has no length until the graph runs. `tensor.shape[0]` stands for it, and `b.scan` loops over it."
        )
    return known[0]


def settled_shape(x: Value) -> Shape | None:
    """What may be relied on, even in a loop that is still open. The loop is built again if it turns out otherwise."""
    known = x.static_shape
    if known is not None and _may_widen(x):
        known = (None,) * len(known)
    for scope in scopes.enclosing(x.node.graph):
        scope.shapes_read.setdefault(x, known)
    return known


def settled_type(x: Value) -> Type:
    return TensorType(x.dtype, settled_shape(x)) if x.dtype is not None else without_shape(x.type)


def _sizes(x: Value, known: Shape | None, axes: range) -> Any:
    return known if known is not None and all(isinstance(size, int) for size in known) else Sizes(x, known, axes)


@frozen(eq=False, repr=False)
class Sizes(Sequence[Any]):
    """It acts as a tuple, but adds the nodes for a size only when that size is read."""

    tensor: Value
    static_shape: Shape | None
    # Those of the tensor that it covers, which are fewer in a slice.
    axes: range

    def __len__(self) -> int:
        return len(self._known())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _sizes(self.tensor, self._known()[index], self.axes[index])
        if self.static_shape is None:
            return _size(self.tensor, operator.index(index))
        size = self.static_shape[index]
        return size if isinstance(size, int) else _size(self.tensor, self.axes[index])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __add__(self, other: Sequence[Any]) -> tuple[Any, ...]:
        return (*self, *other)

    def __radd__(self, other: Sequence[Any]) -> tuple[Any, ...]:
        return (*other, *self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence) or (self.static_shape is not None and len(self) != len(other)):
            return False
        raise BuildError(
            f"The shape of {self.tensor!r} cannot be compared until the graph runs. Compare its sizes, which gives "
            "tensors, or `.static_shape`."
        )

    def __repr__(self) -> str:
        return "(...)" if self.static_shape is None else repr(self.static_shape).replace("None", "?")

    def _known(self) -> Shape:
        if self.static_shape is None:
            raise BuildError(
                f"The rank of {self.tensor!r} is not known. Give its placeholder a shape, take single sizes, or use "
                "`np.shape(tensor)`, which is a vector."
            )
        return self.static_shape


def _size(x: Value, axis: int) -> Value:
    b = Wiring(x.node.graph)
    with b.graph.transaction():
        x = scopes.capture(b.graph, x)
        for shape, _ in x.uses:
            if shape.kind == "Shape" and shape.attributes["start"] == axis:
                for reader, _ in shape.outputs[0].uses:
                    if is_size(reader):
                        return reader.outputs[0]
        size: Value = b.op("Squeeze", b.op("Shape", x, start=axis, end=axis + 1 or None), [0], name=SIZE_NAME)
        size.is_weak = True
        return size


def _may_widen(x: Value) -> bool:
    """Whether `x` depends on a hand-wired loop that is still open, so that its shape is only that of the first trip.

    The sugar's loops do not count, since they are built again if a size that was read turns out to change.
    """
    graph = x.node.graph
    if not graph.frame_names:
        return False
    watched = {value.node for scope in scopes.enclosing(graph) for value in scope.variables}
    waiting, seen = [x.node], {x.node}
    while waiting:
        node = waiting.pop()
        if node.kind == MERGE and node not in watched:
            starts = node.wired_inputs()
            # TensorFlow's idiom holds the back edge's place with the Enter.
            is_doubled = len(starts) > len(set(starts)) or all(value.node.kind == ENTER for value in starts)
            if is_doubled or len(starts) < len(node.inputs):
                return True
        for value in node.wired_inputs()[: 1 if node.kind == SWITCH else None]:
            if value.node not in seen:
                seen.add(value.node)
                waiting.append(value.node)
    return False
