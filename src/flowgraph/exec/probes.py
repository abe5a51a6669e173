"""Makes a program fail in the trip that makes a NaN or an infinity."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from flowgraph.control.nesting import FALSE, FLAG
from flowgraph.control.recover import Unstructured
from flowgraph.control.structured import Apply, Block, Branch, Require, Step, Var, blocks_of
from flowgraph.ir.dtypes import BOOL, kind_of
from flowgraph.ir.types import UNKNOWN, ListType, SequenceType, TensorType, Type
from flowgraph.ops import lookup
from flowgraph.ops.primitives import lone_node

# A NaN in any input of these shows in their output.
_SPREAD_NAN = frozenset({
    "Abs", "Add", "Concat", "Cos", "Div", "Exp", "Log", "MatMul", "Mul", "Neg", "ReduceSum", "Reshape", "Sigmoid",
    "Sin", "Sqrt", "Sub", "Tanh", "Transpose",
})  # fmt: skip


def add_probes(block: Block) -> None:
    """It judges each step as `finite.made_by` judges a firing."""
    _after_each(block, lambda step, _: _Probe(step).of_all())


def add_nan_probes(block: Block, is_armed: Var) -> None:
    """These cost less. They look only at the end of each chain of arithmetic, which so remains one kernel."""
    _after_each(block, lambda step, spread: _Probe(step).of_nan(is_armed, spread))


def _after_each(block: Block, probe: Callable[[Apply, set[Var | None]], list[Step]]) -> None:
    spreading = (step for step in block.steps if isinstance(step, Apply) and step.node.kind in _SPREAD_NAN)
    spread, steps = {var for step in spreading for var in step.inputs}, list[Step]()
    for step in block.steps:
        for inner in blocks_of(step):
            _after_each(inner, probe)
        steps += [step, *(probe(step, spread) if isinstance(step, Apply) else ())]
    block.steps = steps


class _Probe:
    def __init__(self, step: Apply) -> None:
        self._step, self._steps = step, list[Step]()
        self._outputs = [var for var in step.outputs if _kind(var) == "float"]

    def of_nan(self, is_armed: Var, spread: set[Var | None]) -> list[Step]:
        if outputs := [var for var in self._outputs if var not in spread]:
            self._refuse(self._apply("And", FLAG, is_armed, self._any_nan(outputs)))
        return self._steps

    def of_all(self) -> list[Step]:
        """Only a step whose outputs are not all finite has its inputs looked at."""
        step = self._step
        inputs = [var for var in step.inputs if var is not None]
        if any(var.type == UNKNOWN or _kind(var) == "complex" for var in (*inputs, *step.outputs)):
            raise Unstructured(f"{step.culprit} has a tensor that cannot be probed")
        if not self._outputs:
            return []
        is_odd, usual, self._steps = self._any_odd(self._outputs), self._steps, []
        is_wrong = self._any_nan(self._outputs)
        if inputs and not any(isinstance(var.type, ListType | SequenceType) for var in inputs):
            is_new = self._apply("Not", FLAG, self._any_odd([var for var in inputs if _kind(var) == "float"]))
            is_wrong = self._apply("Or", FLAG, is_wrong, is_new)
        self._refuse(is_wrong)
        return [*usual, Branch(is_odd, Block(self._steps), Block(), [])]

    def _refuse(self, flag: Var) -> None:
        self._steps.append(Require(self._apply("Not", FLAG, flag), self._step.culprit))

    def _apply(self, kind: str, type_: Type, *inputs: Var, **attributes: Any) -> Var:
        node = lone_node(lookup(kind), len(inputs), 1, self._step.culprit.name, **attributes)
        self._steps.append(Apply(node, list(inputs), [output := Var(kind, type_)]))
        return output

    def _any(self, tensors: Sequence[Var]) -> Var:
        flags = [each if each.type == FLAG else self._apply("ReduceMax", FLAG, each, keepdims=0) for each in tensors]
        return reduce(lambda one, other: self._apply("Or", FLAG, one, other), flags) if flags else FALSE

    def _any_nan(self, tensors: Sequence[Var]) -> Var:
        return self._any([self._apply("IsNaN", _flags(x), x) for x in tensors])

    def _any_odd(self, tensors: Sequence[Var]) -> Var:
        """A number less itself is NaN unless it is finite."""
        return self._any_nan([self._apply("Sub", x.type, x, x) for x in tensors])


def _kind(var: Var) -> str:
    return kind_of(var.type.dtype) if isinstance(var.type, TensorType) else ""


def _flags(var: Var) -> TensorType:
    assert isinstance(var.type, TensorType)
    return TensorType(BOOL, var.type.shape)
