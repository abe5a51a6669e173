"""Takes a loop from its state in one iteration to its state in a later one, at the speed of a session's engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from flowgraph.control.checks import Checked
from flowgraph.control.frames import Frame
from flowgraph.control.nesting import FLAG
from flowgraph.control.recover import Unstructured, recover_loop
from flowgraph.control.structured import Apply, Block, Loop, Program, Require, Var
from flowgraph.exec.limits import Limits
from flowgraph.exec.probes import add_nan_probes, add_probes
from flowgraph.exec.trips import Trips
from flowgraph.ir.arrays import as_token, frozen_view
from flowgraph.ir.dtypes import INT64
from flowgraph.ir.graph import Node
from flowgraph.ir.types import TensorType
from flowgraph.ops import draws, lookup
from flowgraph.ops.primitives import lone_node
from flowgraph.ops.variables import assigned, declarations
from flowgraph.passes import optimise, thread_variables

_COUNT = TensorType(INT64, ())

Probes = Literal["none", "NaN", "all"]


class LoopState(NamedTuple):
    """All that an iteration starts from."""

    carried: Sequence[Any]
    variables: Mapping[str, Any]
    # How often each random node has drawn.
    draws: Mapping[str, int]


def nodes_within(frame: Frame) -> list[Node]:
    return [*frame.nodes, *(node for child in frame.children for node in nodes_within(child))]


class Leaper:
    """One frame as a program that makes a given number of whole trips, and fails if the loop ends before.

    If it `probes` "all", it also fails where a step makes a NaN or an infinity. If it probes "NaN", a leap that
    `is_armed` fails where a step makes a NaN.
    """

    def __init__(self, checked: Checked, frame: Frame, is_native: bool, probes: Probes) -> None:
        nodes = nodes_within(frame)
        for node in nodes:
            has_effect = node.op.prepare is not None and not node.op.deterministic and not draws.is_random(node)
            if has_effect:
                raise Unstructured(f"{node} may not do the same when a trip is repeated")
        loop, self._entered, self.back_edges = recover_loop(checked, frame)
        self._initial, self._changing = list(loop.initial), assigned(nodes)
        self._random = [node.name for node in nodes if draws.is_random(node)]
        self.variables = list(dict.fromkeys(node.attributes["variable"] for node in frame.accesses))
        program = _counted(loop, list(self._entered.values()), frame.enters[0])
        program.inputs.insert(1, is_armed := Var("armed", FLAG))
        if self.variables:
            declared = declarations(checked.frames.reads_in)
            starts = {name: Var(name, declared[name].outputs[0].type) for name in self.variables}
            thread_variables(program, starts, self._changing)
        if probes == "all":
            add_probes(program.block)
        elif probes == "NaN":
            add_nan_probes(program.block, is_armed)
        optimise(program)
        self._trips = Trips(program, is_native)

    def first_state(
        self, entered: Mapping[Node, Any], variables: Mapping[str, Any], drawn: Mapping[str, int]
    ) -> LoopState:
        given = {var: entered[enter] for enter, var in self._entered.items()}
        carried = [given[var] if var.constant is None else as_token(var.constant) for var in self._initial if var]
        used = {name: variables[name] for name in self.variables}
        return LoopState(carried, used, {name: drawn.get(name, 0) for name in self._random})

    def leap(
        self, entered: Mapping[Node, Any], limits: Limits, state: LoopState, trips: int, is_armed: bool = False
    ) -> LoopState:
        """It leaves the run's own draws as they are."""
        tokens = [np.int64(trips), np.bool_(is_armed), *state.carried, *map(entered.get, self._entered)]
        tokens += state.variables.values()
        drawn = draws.so_far()
        before = dict(drawn)
        drawn.update(state.draws)
        try:
            values, count = self._trips.run(tokens, limits), len(state.carried)
            variables = {**state.variables, **dict(zip(self._changing, values[count:]))}
            return LoopState(values[:count], variables, {name: drawn[name] for name in self._random})
        finally:
            drawn.clear()
            drawn.update(before)


def _counted(loop: Loop, entered: Sequence[Var], enter: Node) -> Program:
    def step(kind: str, inputs: list[Var | None], output: Var) -> Apply:
        return Apply(lone_node(lookup(kind, ""), 2, 1, loop.frame), inputs, [output])

    zero, one = (Var.of(frozen_view(np.array(number, INT64))) for number in (0, 1))
    trips, trip, following, goes_on = Var("trips", _COUNT), Var("trip", _COUNT), Var("next", _COUNT), Var("more", FLAG)
    starts, ends = ([Var(var.name, var.type) for var in loop.carried] for _ in range(2))
    head = Block([step("Less", [trip, trips], goes_on)], list(loop.carried))
    steps = [*loop.head.steps, Require(loop.test, enter), *loop.body.steps, step("Add", [trip, one], following)]
    body = Block(steps, [following, *loop.body.results])
    counted = Loop(loop.frame, [trip, *loop.carried], [zero, *starts], head, goes_on, body, ends)
    return Program([trips, *starts, *entered], Block([counted], list(ends)))
