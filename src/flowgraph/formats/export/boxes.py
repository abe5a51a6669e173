"""Boxes, by which gradients keep lists in lists. ONNX has no such nesting, so a box is a vector of float64 here.

A tensor is written as its rank, its sizes and its elements. A list is written as the tensors that make it up.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.control.structured import Apply, Loop, Program, Var, defined_by, read_by, walk
from flowgraph.formats.export.draft import COUNT, Draft, Inexpressible
from flowgraph.formats.export.families import BOX, UNBOX, Families
from flowgraph.formats.export.lists import Items, Ragged
from flowgraph.ir.dtypes import INT64, DType, kind_of
from flowgraph.ir.errors import FileError
from flowgraph.ir.graph import Value
from flowgraph.ir.types import UNKNOWN, ListType, SequenceType, TensorType, Type, is_known, outline

_FLAT = TensorType(np.dtype(np.float64), (None,))
_MOVERS = "Box Unbox ListNew ListLength ListElementShape ListResize ListGet ListGetOr ListSet ListAppend StopGradient"
_MOVING = frozenset({"Identity", *(f"flowgraph.{name}" for name in _MOVERS.split())})


def retype_boxes(program: Program) -> None:
    """To flowgraph a box is a string, and a list that comes out of one may have no type. This gives them real ones."""
    steps = list(walk(program.block))
    applied = [step for step in steps if isinstance(step, Apply)]
    if not (boxing := [step for step in applied if step.node.kind in (BOX, UNBOX)]):
        return
    variables = {v for s in steps for v in (*read_by(s), *defined_by(s), *(s.carried if isinstance(s, Loop) else ()))}
    _type_lists(program, variables, {step.outputs[0] for step in applied if step.node.kind == "flowgraph.ListGet"})
    boxes = {var for var in variables if not is_known(var.type) or "string" in outline(var.type)}
    misusing = [step for step in applied if step.node.kind not in _MOVING and not boxes.isdisjoint(read_by(step))]
    if misusing or not boxes.isdisjoint([*program.inputs, *program.block.results]):
        raise FileError(
            f"{(misusing or boxing)[0].node} cannot be written as ONNX: lists inside lists can be stored, "
            "but not added up or used along with strings. Save the graph as .flow."
        )
    for var in boxes:
        var.type = ListType(_FLAT) if isinstance(var.type, ListType) else _FLAT
        var.constant = None if var.constant is None else np.empty(0)


def _type_lists(program: Program, variables: set[Var], items: set[Var]) -> None:
    """A list gets the dtype of its family. If that has none, its elements are only moved, as boxes are."""
    for var in variables - items:
        var.type = ListType(UNKNOWN) if var.type == UNKNOWN else var.type
    family = Families(program)
    lists = {var: var.type.element for var in variables if isinstance(var.type, ListType)}
    dtypes = {family(var): element.dtype for var, element in lists.items() if isinstance(element, TensorType)}
    for var, element in lists.items():
        if element == UNKNOWN and family(var) in dtypes:
            var.type = ListType(TensorType(dtypes[family(var)]))


def box(b: Draft, content: Value | Items | None = None) -> Value:
    if not isinstance(content, Items):
        return b.zeros([0], _FLAT.dtype) if content is None else _written(b, content)

    assert isinstance(content, Ragged)

    def trip(at: Value, state: list[Value]) -> tuple[None, list[Value]]:
        return None, [b.op("Concat", state[0], _written(b, content.piece(at)), axis=0)]

    count = b.op("SequenceLength", content.store)
    start = b.op("Concat", *(_written(b, each) for each in (content.marks, content.element_shape, count)), axis=0)
    return b.loop(count, None, [start], [_FLAT], trip)[0]


def unbox(b: Draft, flat: Value, type_: Type) -> Value | Items:
    match type_:
        case TensorType(dtype):
            return _read(b, flat, b.literal(0, INT64), dtype)[0]
        case ListType(TensorType(dtype)):
            blank = Ragged.new(b, dtype, b.literal(0, INT64), b.literal(-1, INT64))
            return blank.changed_if(b.size(flat) > 0, lambda: _read_list(b, flat, dtype))
    raise Inexpressible(f"a gradient's tape cannot hold {type_} there. Use tensors or `b.scan`.")


def _written(b: Draft, x: Value) -> Any:
    if x.dtype is None or kind_of(x.dtype) not in ("bool", "int", "float"):
        raise Inexpressible(f"a gradient's tape cannot hold {x.type} there. Use tensors or `b.scan`.")
    shape, elements = b.shape(x), x.ravel()
    if x.dtype in (INT64, np.uint64):
        # In two halves, since a float64 has only 53 bits.
        high = b.op("Div", elements, 2**32)
        elements = b.op("Concat", elements - high * 2**32, high, axis=0)
    return b.op("Concat", *(each.astype(_FLAT.dtype) for each in (b.vector(b.size(shape), shape), elements)), axis=0)


def _read(b: Draft, flat: Value, at: Value, dtype: DType) -> tuple[Value, Value]:
    """The tensor that starts at a position, and the position after it."""
    start = at + 1 + flat[at].astype(INT64)
    shape = flat[at + 1 : start].astype(INT64)
    size = b.vector(1, shape).prod()
    elements, end = flat[start : start + size].astype(dtype), start + size
    if dtype in (INT64, np.uint64):
        elements, end = elements + flat[end : end + size].astype(dtype) * 2**32, end + size
    return elements.reshape(shape), end


def _read_list(b: Draft, flat: Value, dtype: DType) -> Ragged:
    marks, at = _read(b, flat, b.literal(0, INT64), INT64)
    element_shape, at = _read(b, flat, at, INT64)
    count, at = _read(b, flat, at, INT64)

    def trip(_: Value, state: list[Value]) -> tuple[None, list[Value]]:
        item, end = _read(b, flat, state[0], dtype)
        return None, [end, b.op("SequenceInsert", state[1], item), b.op("SequenceInsert", state[2], b.shape(item))]

    initial = [at, *(b.op("SequenceEmpty", dtype=each) for each in (dtype, INT64))]
    types: list[Type] = [COUNT, *(SequenceType(TensorType(each)) for each in (dtype, INT64))]
    _, store, shapes = b.loop(b.scalar(count), None, initial, types, trip)
    return Ragged(b, dtype, store, marks.ravel(), element_shape, shapes=shapes)
