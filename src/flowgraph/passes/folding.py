"""Computing ahead of time what depends only on constants."""

from __future__ import annotations

from collections.abc import Sequence

from flowgraph.control.structured import Var
from flowgraph.ir.arrays import Array
from flowgraph.ir.folding import fold, is_foldable
from flowgraph.ir.graph import Node
from flowgraph.ir.types import fixed_shape
from flowgraph.passes.steps import output_types


def folded(node: Node, constants: Sequence[Array | None]) -> list[Array] | None:
    """A node's outputs for these inputs, of which None is an omitted one.

    None if the op is random or stateful, if it fails, or if the outputs may be much larger than the inputs.
    """
    types = [value.type for value in node.outputs]
    if is_foldable(node) and any(fixed_shape(type_) is None for type_ in types):
        types = output_types(node, [None if array is None else Var.of(array) for array in constants]) or types
    return fold(node, constants, types)
