"""Makes a program fail at a step that makes a NaN or an infinity, as `finite.made_by` judges a firing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from flowgraph.control.nesting import FALSE, FLAG
from flowgraph.control.recover import Unstructured
from flowgraph.control.structured import Apply, Block, Branch, Require, Step, Var, blocks_of
from flowgraph.ir.dtypes import BOOL, kind_of
from flowgraph.ir.types import UNKNOWN, ListType, SequenceType, TensorType, Type
from flowgraph.ops import lookup
from flowgraph.ops.primitives import lone_node


def add_probes(block: Block) -> None:
    steps: list[Step] = []
    for step in block.steps:
        for inner in blocks_of(step):
            add_probes(inner)
        steps += [step, *(_Probe(step).steps if isinstance(step, Apply) else ())]
    block.steps = steps


class _Probe:
    """Only a step whose outputs are not all finite has its inputs looked at."""

    def __init__(self, step: Apply) -> None:
        self._name, self.steps = step.culprit.name, list[Step]()
        inputs = [var for var in step.inputs if var is not None]
        if any(var.type == UNKNOWN or _kind(var) == "complex" for var in (*inputs, *step.outputs)):
            raise Unstructured(f"{step.culprit} has a tensor that cannot be probed")
        if not (outputs := [var for var in step.outputs if _kind(var) == "float"]):
            return
        is_odd, usual, self.steps = self._any_odd(outputs), self.steps, []
        is_wrong = self._any([self._apply("IsNaN", _flags(var), var) for var in outputs])
        if inputs and not any(isinstance(var.type, ListType | SequenceType) for var in inputs):
            is_new = self._apply("Not", FLAG, self._any_odd([var for var in inputs if _kind(var) == "float"]))
            is_wrong = self._apply("Or", FLAG, is_wrong, is_new)
        requirement = Require(self._apply("Not", FLAG, is_wrong), step.culprit)
        self.steps = [*usual, Branch(is_odd, Block([*self.steps, requirement]), Block(), [])]

    def _apply(self, kind: str, type_: Type, *inputs: Var, **attributes: Any) -> Var:
        node = lone_node(lookup(kind), len(inputs), 1, self._name, **attributes)
        self.steps.append(Apply(node, list(inputs), [output := Var(kind, type_)]))
        return output

    def _any(self, tensors: Sequence[Var]) -> Var:
        flags = [each if each.type == FLAG else self._apply("ReduceMax", FLAG, each, keepdims=0) for each in tensors]
        return reduce(lambda one, other: self._apply("Or", FLAG, one, other), flags) if flags else FALSE

    def _any_odd(self, tensors: Sequence[Var]) -> Var:
        """A number less itself is NaN unless it is finite."""
        return self._any([self._apply("IsNaN", _flags(x), self._apply("Sub", x.type, x, x)) for x in tensors])


def _kind(var: Var) -> str:
    return kind_of(var.type.dtype) if isinstance(var.type, TensorType) else ""


def _flags(var: Var) -> TensorType:
    assert isinstance(var.type, TensorType)
    return TensorType(BOOL, var.type.shape)
