"""The frames of loops and the sides of branches, wired from the primitives step by step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from attrs import define, field

from flowgraph.builder import scopes
from flowgraph.builder.operands import Operand, adapts
from flowgraph.builder.promotion import converted, number_adapts
from flowgraph.builder.returns import require_as_many
from flowgraph.builder.scopes import Scope
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.arrays import holds_numpy
from flowgraph.ir.dtypes import BOOL, DType
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import ENTER, PENDING, SWITCH, Node, Value
from flowgraph.ir.types import Shape
from flowgraph.ops import registry

PARALLEL_ITERATIONS = 10
# The two ports of the Switch that each value goes through.
Switches = dict[Value, list[Value]]


@define
class OpenLoop:
    name: str
    enter: Callable[[Value], Value]
    # The tensors among its first values or, if all are literals, the tensors that it captures.
    operands: list[Value]
    # Where the condition is computed, which is once more than the body, in `trip`.
    head: Scope
    trip: Scope = field(init=False)
    switches: Switches = field(factory=dict)

    def keeps_told_shapes(self) -> bool:
        return all(_holds(*read) for read in self.head.shapes_read.items())


class Framing(Wiring):
    def begin_loop(
        self,
        firsts: Sequence[Value],
        name: str,
        parallel_iterations: int = PARALLEL_ITERATIONS,
        operands: Sequence[Value] = (),
    ) -> OpenLoop:
        """The first of three steps that make a loop without calling back. Its condition goes into `head`."""
        if not firsts:
            raise BuildError(f"The loop {name!r} has no variables, so it could never end. Give it at least one.")
        here = scopes.cursor(self.graph)
        frame = self._new_frame(here.prefix + name)

        def enter(value: Value, is_constant: bool = False) -> Value:
            options = {"frame_name": frame, "is_constant": is_constant, "parallel_iterations": parallel_iterations}
            return self.apply(registry.resolve(ENTER), [value], options, name=f"{name}/Enter")[0]

        def admit(value: Value) -> Value:
            captured.append(value)
            return enter(value, is_constant=True)

        captured: list[Value] = []
        loop = OpenLoop(name, enter, list(operands) or captured, Scope(here.scope, admit, lambda: variables[0].node))
        variables = loop.head.variables = self._variables(loop, list(map(self._token, firsts)))
        return loop

    def begin_body(self, loop: OpenLoop, goes_on: Operand) -> None:
        """The body goes into the loop's `trip`."""
        with self._inside(loop.head):
            test = self._token(goes_on, BOOL)
            test = self.loop_cond(test, name=f"{loop.name}/LoopCond", control=self._effects(loop.head))
            loop.trip = self._side(test, 1, loop.switches, loop.name)

    def end_loop(self, loop: OpenLoop, results: Sequence[Operand]) -> list[Value]:
        """Takes the variables' next values, and gives their last."""
        require_as_many(results, loop.head.variables, loop.name)
        with self._inside(loop.trip):
            for variable in loop.head.variables:
                self._token(variable)
        exits = self._close(loop, loop.head.variables, results)
        if loop.head.effects or loop.trip.effects:
            scopes.note_effect(exits[0].node)
        return exits

    def _anchor(self, constants: Sequence[Value], fellows: Sequence[Value]) -> None:
        """Gives new constants the frame and the liveness of their fellows, which may be in hand-wired ones."""
        if self._is_hand_wired and constants and fellows:
            owned = [value for value in fellows if value is not PENDING and self.graph.owns(value.node)]
            anchor = self.op("flowgraph.NoOp", control=[self.identity(value).node for value in owned])
            for value in constants:
                value.node.controls = [anchor]

    def _variables(self, loop: OpenLoop, starts: Sequence[Value]) -> list[Value]:
        """New variables of a loop, as Merges that await their back edges."""
        entered = [loop.enter(value) for value in starts]
        loop.head.members.update(value.node for value in entered)
        with self._inside(loop.head):
            return [self.merge([value, PENDING], name=f"{loop.name}/Merge") for value in entered]

    def _close(self, loop: OpenLoop, variables: Sequence[Value], results: Sequence[Operand]) -> list[Value]:
        """Gives variables their back edges, and returns their Exits."""
        with self._inside(loop.trip):
            ends = [self._token(each, value.dtype) for each, value in zip(results, variables)]
            effects = self._effects(loop.trip)
            nexts = [self.next_iteration(value, name=f"{loop.name}/NextIteration", control=effects) for value in ends]
        self.graph.update_inputs([(value.node, 1, following) for value, following in zip(variables, nexts)])
        with self._inside(loop.head):
            exits = [self.exit(loop.switches[value][0], name=f"{loop.name}/Exit") for value in variables]
        self._hand_to_parent(exits)
        return exits

    def _side(self, test: Value, port: int, switches: Switches, name: str) -> Scope:
        """The scope behind one port of the Switches on `test`."""

        def admit(value: Value) -> Value:
            if value not in switches or not self.graph.owns(switches[value][0].node):
                switches[value] = self.apply(registry.resolve(SWITCH), [value, test], {}, name=f"{name}/Switch")
            return switches[value][port]

        return Scope(scopes.cursor(self.graph).scope, admit, lambda: self.identity(test, name=f"{name}/pivot").node)

    def _effects(self, scope: Scope) -> list[Node]:
        """What the results of a scope must wait for. A failed edit may have taken some back."""
        return list(filter(self.graph.owns, scope.effects))

    def _inside(self, scope: Scope) -> AbstractContextManager[None]:
        return scopes.inside(self.graph, scope)

    def _hand_to_parent(self, values: Sequence[Value]) -> None:
        """Lets the current scope read results of an inner one as they are."""
        if scope := scopes.cursor(self.graph).scope:
            scope.admitted.update({value: value for value in values})

    def _token(self, value: Operand, dtype: DType | None = None) -> Value:
        """An operand as a value that is live exactly when the current scope is."""
        if not isinstance(value, Value):
            # One that does not adapt is left for the Merge to refuse.
            return self.constant(value, dtype if adapts(value, dtype) or not holds_numpy(value) else None)
        if value.is_weak and dtype is not None and number_adapts(value, dtype):
            value = converted(self, value, dtype)
        return self.identity(value) if value.is_literal else scopes.operand(self.graph, value)

    def _new_frame(self, stem: str) -> str:
        name, suffix = stem, len(self.graph.frame_names)
        while name in self.graph.frame_names:
            name, suffix = f"{stem}_{suffix}", suffix + 1
        return name


def _holds(value: Value, told: Shape | None) -> bool:
    """Whether the rank and the sizes that were told of a value in an open loop are still known."""
    shape = value.static_shape
    if told is None or shape is None:
        return told is None
    return len(told) == len(shape) and all(old == new for old, new in zip(told, shape) if isinstance(old, int))
