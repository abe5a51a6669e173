"""What one attempt at a loop teaches the next about its variables' types."""

from __future__ import annotations

import numpy as np
from attrs import define, field

from flowgraph.builder.operands import Operand, constant_array
from flowgraph.builder.promotion import number_adapts
from flowgraph.ir.dtypes import DType
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.syntax import is_weak
from flowgraph.ir.types import Type


@define
class Lessons:
    """What the earlier attempts at a loop have found out about its variables."""

    types: list[Type] = field(factory=list)
    # For each that starts as a Python number, by position: what the body has made of it, the latest last. That is a
    # dtype, and whether it is still a Python number.
    numbers: dict[int, list[tuple[DType | None, bool]]] = field(factory=dict)

    def number(self, position: int, first: Operand) -> tuple[DType | None, bool]:
        return self.numbers[position][-1] if position in self.numbers else (None, is_weak(first))

    def learn(self, position: int, first: Operand, variable: Value, result: Operand) -> bool:
        """Whether a variable should have started otherwise. Nothing is tried twice, so the attempts end."""
        if not is_weak(first) or (is_weak(result) and number_adapts(result, variable.dtype)):
            return False
        given = (result.dtype if isinstance(result, Value) else constant_array(result).dtype, is_weak(result))
        if given == (variable.dtype, variable.is_weak) or given in self.numbers.get(position, ()):
            return False
        if not number_adapts(first, given[0]):
            return False
        self.numbers.setdefault(position, []).append(given)
        if given[0] != variable.dtype:
            self.types = []
        return True


class TypeChanges(Exception):
    """Takes back an attempt at a loop."""


def narrows_a_number(node: Node) -> bool:
    return node.kind == "Cast" and node.input(0).is_weak and node.outputs[0].dtype not in (np.float64, np.complex128)
