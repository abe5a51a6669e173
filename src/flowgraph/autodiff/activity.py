"""Which variables lie on a differentiable path from the inputs to the result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from flowgraph.control.structured import Apply, Program, Var, handed_on, walk
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.op import Trait
from flowgraph.ir.types import Container, TensorType, Type
from flowgraph.passes.reaching import reached


def is_continuous(type_: Type) -> bool:
    while isinstance(type_, Container):
        type_ = type_.element
    # Boxes, which hold lists of floats, are typed as strings.
    return not isinstance(type_, TensorType) or kind_of(type_.dtype) not in ("bool", "int")


def active_variables(program: Program, sources: Iterable[Var]) -> set[Var]:
    flows = [(source, target) for source, target in _flows(program) if source and is_continuous(target.type)]
    return reached(sources, flows) & reached(filter(None, program.block.results), (flow[::-1] for flow in flows))


def _flows(program: Program) -> Iterator[tuple[Var | None, Var]]:
    steps = list(walk(program.block))
    pushed = [step.inputs[1] for step in steps if isinstance(step, Apply) and step.node.kind == "flowgraph.StackPush"]
    for step in steps:
        yield from handed_on(step)
        if isinstance(step, Apply) and Trait.FLAT not in step.node.op.traits:
            # What is pushed comes out of a pop with no edge between them, which must not pass for independence.
            hidden = pushed if step.node.kind == "flowgraph.StackPop" else []
            inputs = step.inputs[:1] if Trait.CASTS_LIKE in step.node.op.traits else step.inputs
            yield from ((source, target) for source in (*inputs, *hidden) for target in step.outputs)
