"""Forward mode. Loops and branches carry a tangent beside each variable, so nothing is recorded.

It has no formulas of its own. A step's reverse rule is linear in the gradient of the step's outputs, and the reverse
rule of a linear function is its transpose. So differentiating the step twice gives its forward rule.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from flowgraph.autodiff.activity import active_variables, is_continuous
from flowgraph.builder import GraphBuilder
from flowgraph.control.structured import Apply, Program, Var
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Graph, Value
from flowgraph.ir.types import Container, TensorType
from flowgraph.programs.tracing import Rebuilder, structured


class Tangents(Rebuilder):
    """`tangents` are those of the first inputs."""

    def __init__(self, b: GraphBuilder, program: Program, inputs: Sequence[Value], tangents: Sequence[Value]) -> None:
        super().__init__(b, program, inputs)
        self._active = active_variables(program, program.inputs[: len(tangents)])
        # A tensor that is missing has zeros. Lists always have one, since zeros would need their whole structure.
        self._tangents = dict(zip(program.inputs, tangents))

    def results(self) -> list[Value]:
        """The results, and then their tangents."""
        block = self.program.block
        return self.through(block, lambda: [*map(self.value, block.results), *map(self._tangent, block.results)])

    def apply(self, step: Apply) -> None:
        variables = [var for var in (*step.inputs, *step.outputs) if var is not None]
        if any(isinstance(var.type, Container) for var in variables) or step.node.kind == "flowgraph.Box":
            self._linear(step)
        elif self._active.isdisjoint(step.outputs) or not any(var in self._tangents for var in step.inputs):
            super().apply(step)
        else:
            self._transposed(step)

    def handed(self, sources: Sequence[Var | None], targets: Sequence[Var]) -> list[Value]:
        given = self.alive(sources, targets)
        return [*map(self.value, given), *map(self._tangent, compress(given, map(self._has_tangent, targets)))]

    def receive(self, targets: Sequence[Var], values: Sequence[Value]) -> None:
        super().receive(targets, values)
        self._tangents.update(zip(filter(self._has_tangent, targets), values[len(targets) :]))

    def _has_tangent(self, var: Var) -> bool:
        return var in self._active or (is_continuous(var.type) and not _is_float(var))

    def _tangent(self, var: Var | None) -> Any:
        value = self.value(var)
        if var in self._tangents:
            return self._tangents[var]
        if value.node.kind == "flowgraph.ListNew":
            return value
        if not isinstance(value.type, TensorType):
            raise BuildError(f"`jvp` cannot use {value!r}, which is no tensor. Make it inside the function.")
        return np.zeros_like(value) if kind_of(value.type.dtype) != "string" else value

    def _linear(self, step: Apply) -> None:
        """Ops on lists only move or add their elements."""
        super().apply(step)
        if any(is_continuous(var.type) for var in step.outputs):
            inputs = [var and (self._tangent if is_continuous(var.type) else self.value)(var) for var in step.inputs]
            self._tangents.update(zip(step.outputs, self.again(step, inputs)))

    def _transposed(self, step: Apply) -> None:
        given = list(dict.fromkeys(var for var in step.inputs if var is not None and var.constant is None))
        moving = [var for var in given if var in self._tangents and _is_float(var)]
        wanted = [var for var in step.outputs if var in self._active and _is_float(var)]
        if not (moving and wanted):
            return super().apply(step)
        rule = _forward_rule(step, given, moving, wanted)
        inner = Rebuilder(self.b, rule, [*map(self.value, given), *map(self._tangent, moving)])
        # Steps that no result reads are left from the derivation, and check nothing.
        inner.run(rule.block)
        results = list(map(inner.value, rule.block.results))
        self.values.update(zip(step.outputs, results))
        self._tangents.update(zip(wanted, results[len(step.outputs) :]))


def _forward_rule(step: Apply, given: Sequence[Var], moving: Sequence[Var], wanted: Sequence[Var]) -> Program:
    """A program from the `given` inputs and the tangents of the `moving` ones to the outputs and `wanted` tangents."""
    b, node = GraphBuilder(Graph(is_scratch=True)), step.node
    inputs = [b.placeholder("input", var.type) for var in (*given, *moving)]
    values = dict(zip(given, inputs))
    operands = [var and (values[var] if var.constant is None else b.literal(var.constant)) for var in step.inputs]
    outputs = b.apply(node.op, operands, node.attributes, len(step.outputs), name=step.culprit.name)
    outputs[0].node.location = step.culprit.location
    ys = [y for var, y in zip(step.outputs, outputs) if var in wanted]
    seeds = [b.placeholder("seed", y.type) for y in ys]
    pulled = b.gradients(_paired(ys, seeds), [values[var] for var in moving])
    pushed = b.gradients(_paired(pulled, inputs[len(given) :]), seeds)
    # Only the shapes of the seeds are still read, and those are the outputs'.
    b.graph.update_inputs([(*use, y) for seed, y in zip(seeds, ys) for use in seed.uses])
    return structured([*outputs, *pushed], inputs)


def _paired(values: Sequence[Any], weights: Sequence[Any]) -> Any:
    """Something whose sum has the `weights` for its gradients by the `values`."""
    first, *others = (value * weight for value, weight in zip(values, weights))
    return sum((each.sum().astype(float) for each in others), first.sum().astype(float)) if others else first


def _is_float(var: Var) -> bool:
    return isinstance(var.type, TensorType) and kind_of(var.type.dtype) == "float"
