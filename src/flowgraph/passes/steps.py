"""Making new steps. Their nodes are built and verified as any others are, in a graph of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from flowgraph.control.structured import Apply, Block, Var
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.inference import Facts
from flowgraph.ir.types import Type, join
from flowgraph.ops.composite import Scratch, decomposed, scratch


def decompose(step: Apply, inputs: Sequence[Var | None]) -> Block | None:
    """A step in simpler ops, which read `inputs` in the place of its own. The block's results are its outputs.

    None if the op has no decomposition for such inputs. The new steps may have decompositions in turn.
    """
    if step.node.op.decomposition is None:
        return None
    try:
        found = decomposed(step.node, _facts(inputs))
    except BuildError:  # The simpler ops do not take these types.
        return None
    if found is None:
        return None
    for var, value in zip(step.outputs, found.outputs):
        if join(var.type, value.type) is None:
            raise BuildError(f"{step.culprit} gives {var.type}, but its decomposition {value.type}. Make them agree.")
    return _block(found, inputs, step.culprit)


def emitted(function: Callable[..., Any], inputs: Sequence[Var | None], culprit: Node) -> Block:
    """The steps that `function(b, *inputs)` emits, as a part of the work of `culprit`."""
    found = scratch(function, _facts(inputs))
    assert found is not None
    return _block(found, inputs, culprit)


def output_types(node: Node, inputs: Sequence[Var | None]) -> list[Type] | None:
    """What a node's type rule says of other inputs, or None if it refuses them."""
    try:
        found = scratch(lambda b, *values: b.apply(node.op, values, node.attributes, len(node.outputs)), _facts(inputs))
    except BuildError:
        return None
    return None if found is None else [value.type for value in found.outputs]


def _facts(inputs: Sequence[Var | None]) -> list[Facts | None]:
    return [None if var is None else Facts(var.type, var.constant) for var in inputs]


def _block(found: Scratch, inputs: Sequence[Var | None], culprit: Node) -> Block:
    variables = dict(zip(found.inputs, inputs))

    def read(value: Value | None) -> Var | None:
        if value is not None and value not in variables and value.constant is not None:
            variables[value] = Var.of(value.constant)
        return None if value is None else variables[value]

    block = Block()
    for node in found.nodes:
        outputs = [Var(f"{culprit.name}/{value.name}", value.type) for value in node.outputs]
        block.steps.append(Apply(node, list(map(read, node.inputs)), outputs, culprit))
        variables.update(zip(node.outputs, outputs))
    block.results = list(map(read, found.outputs))
    return block
