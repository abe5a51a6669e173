"""What a node's outputs are known to be, given its inputs: their types, and small constants."""

from __future__ import annotations

import math
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flowgraph.ir.arrays import Array, frozen_view
from flowgraph.ir.dtypes import INT32, INT64, from_code, kind_of
from flowgraph.ir.folding import fold, is_foldable
from flowgraph.ir.op import Trait
from flowgraph.ir.types import UNKNOWN, TensorType, Type, fixed_shape
from flowgraph.ir.verify import verify_inputs

if TYPE_CHECKING:
    from flowgraph.ir.graph import Node

# Enough for shapes, axes and paddings, and too little to matter for memory or time.
_MOST_FOLDED = 64


class Facts(NamedTuple):
    type: Type = UNKNOWN
    # The value, whenever it is live. Of a partly known shape, an object array with names or None for the gaps.
    elements: Array | None = None

    def same_as(self, other: Facts) -> bool:
        if self.elements is None or other.elements is None or self.elements is other.elements:
            return self.type == other.type and self.elements is other.elements
        return self.type == other.type and self.elements.tobytes() == other.elements.tobytes()


def infer(node: Node) -> list[Facts]:
    verify_inputs(node.op.schema, [None if value is None else value.type for value in node.inputs])
    types = list(node.op.infer(node))[: len(node.outputs)]
    traits = node.op.traits
    if Trait.CONSTANT in traits:
        return [Facts(types[0], node.attributes["value"])]
    if Trait.FORWARDS in traits:
        return [Facts(type_, node.input(0).facts.elements) for type_ in types]
    return [Facts(*pair) for pair in zip_longest(types, _fold(node, types) or ())]


def _fold(node: Node, types: list[Type]) -> list[Array] | None:
    if not node.inputs or not is_foldable(node):
        return None
    if (sizes := _sizes(node)) is not None:
        return [_settle(sizes, types[0])]
    arguments: list[Any] = []
    for index, value in enumerate(node.inputs):
        # A kernel that only moves elements also works on a shape of which some sizes are unknown.
        moved = Trait.MOVES in node.op.traits and node.op.schema.input(index) is node.op.schema.inputs[0]
        arguments.append(None if value is None else value.facts.elements if moved else value.constant)
        if value is not None and (arguments[-1] is None or arguments[-1].size > _MOST_FOLDED):
            return None
    shapes = [fixed_shape(type_) for type_ in types]
    if any(shape is None or math.prod(shape) > _MOST_FOLDED for shape in shapes):
        return None
    outputs = fold(node, arguments, types)
    return outputs and [_settle(each, type_) for each, type_ in zip(outputs, types)]


def _sizes(node: Node) -> Array | None:
    """The result, perhaps with gaps, of a node that reads a shape or changes the width of its integers."""
    if node.kind not in ("Shape", "Size", "Cast"):
        return None
    source = node.input(0)
    if node.kind == "Shape" and source.static_shape is not None:
        return np.array(source.static_shape[node.attributes["start"] : node.attributes.get("end")], object)
    if node.kind == "Size" and (shape := fixed_shape(source.type)) is not None and math.prod(shape) < 2**63:
        return np.array(math.prod(shape), object)
    if node.kind == "Cast" and source.constant is None and (sizes := source.facts.elements) is not None:
        fits = all(abs(size) < 2**31 for size in sizes.flat if isinstance(size, int))
        return sizes if fits and from_code(node.attributes["to"]) in (INT32, INT64) else None
    return None


def _settle(elements: Array, type_: Type) -> Array:
    """Gives a shape without gaps its integer dtype."""
    if isinstance(type_, TensorType) and kind_of(type_.dtype) == "int" and elements.dtype != type_.dtype:
        complete = all(isinstance(size, int | np.integer) for size in elements.flat)
        elements = elements.astype(type_.dtype if complete else object)
    return frozen_view(elements)
