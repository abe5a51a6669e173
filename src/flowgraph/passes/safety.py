"""Which steps may run when they would not have, or be left out when they would have run."""

from __future__ import annotations

import math

from flowgraph.control.structured import Apply, read_by
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.op import Trait
from flowgraph.ir.types import TensorType, fixed_shape


def cannot_fail(step: Apply) -> bool:
    """Whether the types of a step prove that it gives its outputs, and does nothing else."""
    traits = step.node.op.traits
    if Trait.SAFE not in traits:
        return False
    inputs = read_by(step)
    tensors = [var.type for var in inputs if isinstance(var.type, TensorType) and kind_of(var.type.dtype) != "string"]
    if len(tensors) < len(inputs):
        return False
    is_integer_division = Trait.DIVIDES in traits and kind_of(tensors[0].dtype) != "float"
    if is_integer_division and (inputs[1].constant is None or not inputs[1].constant.all()):
        return False
    if traits & (Trait.ELEMENTWISE | Trait.MEASURES) and sum(each.shape != () for each in tensors) <= 1:
        return True
    if len(tensors) == 1:  # What an op asks of its only input is a rank.
        return isinstance(result := step.outputs[0].type, TensorType) and None not in (tensors[0].shape, result.shape)
    shapes = [shape for each in (*tensors, step.outputs[0].type) if (shape := fixed_shape(each)) is not None]
    if len(shapes) <= len(tensors):
        return False
    return Trait.VIEW not in traits or math.prod(shapes[0]) == math.prod(shapes[-1])
