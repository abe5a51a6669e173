"""The forward values that a backward pass reads, as tensors of the graph being built.

Outside loops they are the graph's own. A loop records its variables on tapes, and the backward loop computes each
iteration again from those, so memory grows with the state of a loop and not with its body. Far more is emitted here
than is needed; what no gradient reads is discarded at the end.

With checkpoints, the tapes hold the variables of only some trips, and those between are made again when needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import define

from flowgraph.autodiff.region import TAP, PlainLoop, Region
from flowgraph.builder import GraphBuilder, scopes
from flowgraph.builder.blanks import blank, empty_list
from flowgraph.control.structured import Apply, Block, Branch, Loop, Program, Var, defined_by, read_by
from flowgraph.ir.dtypes import STRING
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import PENDING, Node, Value
from flowgraph.ir.types import ListType, SequenceType, TensorType, fixed_shape
from flowgraph.ops.variables import ACCESSES

# Reading an old version of a list is slow, so what these give is taped instead of the list.
_LIST_READS = frozenset(
    {"flowgraph.ListGet", "flowgraph.ListGetOr", "flowgraph.ListLength", "SequenceAt", "SequenceLength"}
)
# The derivatives of these read the length of their first input.
_LENGTH_READERS = frozenset({"flowgraph.ListAppend", "SequenceAt", "SequenceInsert", "SequenceErase"})


class Length(NamedTuple):
    """Each step has its own, since another that reads the same list may be in another loop or branch."""

    of: Var
    reader: Apply


Key = Var | Length


@define
class Tape:
    trips: Value
    # The variables as the last iteration has them.
    finals: list[Value]
    # What each earlier iteration had.
    lists: dict[Key, Value]


class Replay:
    def __init__(self, b: GraphBuilder, region: Region, checkpoint_every: int = 1) -> None:
        self.b, self.region, self.checkpoint_every = b, region, checkpoint_every
        self.values: dict[Key, Value] = dict(zip(region.program.inputs, region.inputs))
        self.tapes: dict[Loop, Tape] = {}
        # The random and stateful nodes that were emitted a second time, which no gradient may read.
        self.repeated: dict[Node, Node] = {}
        # A variable may have changed since, so it is never read again.
        self._accesses = {
            step for step in region.program.block.steps if isinstance(step, Apply) and step.node.kind in ACCESSES
        }

    def of(self, program: Program, inputs: list[Value]) -> Replay:
        """One for a program that is no part of the graph, and is computed from `inputs`."""
        return Replay(self.b, Region(program, inputs, {}, {}, {}, []), self.checkpoint_every)

    def value(self, var: Var) -> Value:
        return self.values[var] if var.constant is None else self.b.literal(var.constant)

    def shape(self, var: Var) -> Any:
        shape = fixed_shape(var.type)
        return self.b.op("Shape", self.value(var)) if shape is None else self.b.literal(shape, "int64")

    def size(self, var: Var) -> Any:
        shape = fixed_shape(var.type)
        return self.b.op("Size", self.value(var)) if shape is None else self.b.literal(math.prod(shape))

    def length(self, step: Apply) -> Any:
        """That of the step's first input."""
        return self.values[Length(read_by(step)[0], step)]

    def zeros(self, var: Var) -> Any:
        """The gradient of a variable that has no effect."""
        match var.type:
            case TensorType(dtype) if dtype == STRING:
                return self.b.op("flowgraph.Box")
            case TensorType(dtype):
                return self.b.op("ConstantOfShape", self.shape(var), value=np.zeros(1, dtype))
            case ListType(TensorType() as element) | SequenceType(TensorType() as element):
                return empty_list(self.b, element)
        raise BuildError(f"Cannot differentiate through {var.name!r}: it is {var.type}. Use tensors or `b.scan`.")

    def results(self, given: Sequence[Var | None], targets: Sequence[Var]) -> list[Value]:
        return [blank(self.b, target.type) if var is None else self.value(var) for var, target in zip(given, targets)]

    def run(self, block: Block, reuse: bool, taped: Mapping[Key, Value] | None = None) -> None:
        """Gives the block's variables values: with `reuse` the graph's own, else those `taped`, else new ones."""
        taped = taped or {}
        for step in block.steps:
            if isinstance(step, Apply):
                self._apply(step, reuse, taped)
            elif isinstance(step, Branch):
                arms = [self._arm(arm, step.outputs, reuse) for arm in (step.then, step.otherwise)]
                self.values.update(zip(step.outputs, self.b.cond(self.value(step.test), *arms)))
            elif isinstance(step, Loop) and reuse and self._can_tape_in_place(step):
                if step not in self.tapes:
                    self.tapes[step] = self._tape_in_place(step, self.region.plain_loops[step.frame])
                self.values.update({var: self._original(var) for var in step.outputs})
            elif isinstance(step, Loop):
                self.tapes[step] = self._tape_anew(step)
                self.last_iteration(step)
                self.values.update(zip(step.outputs, self.results(step.head.results, step.outputs)))

    def last_iteration(self, loop: Loop) -> None:
        self.values.update(zip(loop.carried, self.tapes[loop].finals))
        self.run(loop.head, reuse=False)

    def iteration(self, loop: Loop, trip: Value, tape: Tape, position: Value) -> None:
        """Brings back the values of one trip, whose variables are at `position` on a tape."""
        self._run_trip(loop, trip, self._variables_at(loop, tape, position))

    def since_checkpoint(self, loop: Loop, end: Value) -> tuple[Value, Tape]:
        """The last checkpoint before trip number `end`, and a tape of the variables from there up to that trip."""
        checkpoint, count = self.b.op("Div", end - 1, self.checkpoint_every), len(loop.carried)
        start = checkpoint * self.checkpoint_every

        def trip(trips: Value, *state: Value) -> list[Value]:
            self._run_trip(loop, trips, state[:count])
            tapes = map(self._appended, state[count:], state)
            return [trips + 1, *self.results(loop.body.results, loop.carried), *tapes]

        initial = [start, *self._variables_at(loop, self.tapes[loop], checkpoint), *map(self._blank_tape, loop.carried)]
        _, *finals = self.b.while_loop(lambda trips, *_: trips < end, trip, initial, name=f"{loop.frame}/again")
        return start, Tape(end, finals[:count], dict(zip(loop.carried, finals[count:])))

    def _variables_at(self, loop: Loop, tape: Tape, position: Value) -> list[Value]:
        items = {var: self.b.op("flowgraph.ListGet", tape.lists[var], position) for var in loop.carried}
        return [
            item if isinstance(var.type, TensorType) else self.b.op("flowgraph.Unbox", item, type=var.type)
            for var, item in items.items()
        ]

    def _run_trip(self, loop: Loop, trip: Value, variables: Sequence[Value]) -> None:
        self.values.update(zip(loop.carried, variables))
        lists = self.tapes[loop].lists
        taped = {key: self.b.op("flowgraph.ListGet", lists[key], trip) for key in lists if key not in loop.carried}
        for block in (loop.head, loop.body):
            self.run(block, reuse=False, taped=taped)

    def _original(self, var: Var) -> Value:
        assert var.origin is not None
        return self.region.originals[var.origin]

    def _apply(self, step: Apply, reuse: bool, taped: Mapping[Key, Value]) -> None:
        node, inputs = step.node, [None if var is None else self.value(var) for var in step.inputs]
        if node.kind in _LENGTH_READERS and (items := step.inputs[0]) is not None:
            key = Length(items, step)
            self.values[key] = taped[key] if key in taped else self._length_of(self.value(items))
        if (reuse or node.op is TAP or step in self._accesses) and all(var.origin is not None for var in step.outputs):
            self.values.update({var: self._original(var) for var in step.outputs})
        elif all(var in taped for var in step.outputs):
            self.values.update({var: taped[var] for var in step.outputs})
        else:
            outputs = self.b.apply(node.op, inputs, node.attributes, len(step.outputs), name=node.name)
            self.values.update(zip(step.outputs, outputs))
            if not node.op.deterministic:
                self.repeated[outputs[0].node] = node

    def _arm(self, block: Block, outputs: Sequence[Var], reuse: bool) -> Callable[[], list[Value]]:
        def arm() -> list[Value]:
            self.run(block, reuse)
            return self.results(block.results, outputs)

        return arm

    def _tape_anew(self, loop: Loop) -> Tape:
        keys, count = _taped_keys(loop), len(loop.carried)

        def test(trips: Value, *state: Value) -> Value:
            self.values.update(zip(loop.carried, state))
            self.run(loop.head, reuse=False)
            return self.value(loop.test)

        def trip(trips: Value, *state: Value) -> list[Value]:
            self.run(loop.body, reuse=False)
            tapes = [
                self._recorded(loop, trips, key, items, self.values[key]) for items, key in zip(state[count:], keys)
            ]
            return [trips + 1, *self.results(loop.body.results, loop.carried), *tapes]

        initial = [self.b.literal(0), *self.results(loop.initial, loop.carried), *map(self._blank_tape, keys)]
        trips, *finals = self.b.while_loop(test, trip, initial, name=f"{loop.frame}/taped")
        return Tape(trips, finals[:count], dict(zip(keys, finals[count:])))

    def _can_tape_in_place(self, loop: Loop) -> bool:
        return loop.frame in self.region.plain_loops and all(var.origin is not None for var in loop.carried)

    def _tape_in_place(self, loop: Loop, plain: PlainLoop) -> Tape:
        """Adds tapes to the graph's own loop, so that a value and its gradient share one forward pass."""
        b, enter = self.b, plain.enter

        def variable(first: Any, update: Callable[[Value], Value]) -> tuple[Value, Value]:
            """Its value in each trip, and at the end."""
            # It must be dead when the loop is, in a branch not taken.
            gate = b.identity(enter.input(0), control=enter.controls)
            merged = b.merge([b.op(enter.op, b.identity(first, control=[gate]), **enter.attributes), PENDING])
            ports = b.switch(merged, plain.predicate)
            b.update_input(merged.node, 1, b.next_iteration(update(ports[plain.looping_port])))
            return ports[plain.looping_port], b.exit(ports[1 - plain.looping_port])

        def tape(key: Key) -> Value:
            item = self._original(_variable_of(key))
            item = self._length_of(item) if isinstance(key, Length) else item
            return variable(self._blank_tape(key), lambda items: self._recorded(loop, trip, key, items, item))[1]

        def final(var: Var) -> Value:
            return b.exit(b.switch(self._original(var), plain.predicate)[1 - plain.looping_port])

        with scopes.inside(b.graph, None):
            finals = [final(var) for var in loop.carried]
            keys = [key for key in _taped_keys(loop) if _variable_of(key).origin is not None]
            trip, trips = variable(0, lambda trip: trip + 1)
            return Tape(trips, finals, {key: tape(key) for key in keys})

    def _blank_tape(self, key: Key) -> Any:
        type_ = TensorType(np.dtype("int64"), ()) if isinstance(key, Length) else key.type
        return empty_list(self.b, type_ if isinstance(type_, TensorType) else TensorType(STRING, ()))

    def _length_of(self, items: Value) -> Any:
        return self.b.op("SequenceLength" if isinstance(items.type, SequenceType) else "flowgraph.ListLength", items)

    def _recorded(self, loop: Loop, trip: Value, key: Key, tape: Value, item: Value) -> Any:
        """The tape after a trip. What is no variable could not be made again from a checkpoint."""
        if self.checkpoint_every == 1 or key not in loop.carried:
            return self._appended(tape, item)
        return self.b.cond(trip % self.checkpoint_every == 0, lambda: self._appended(tape, item), lambda: tape)

    def _appended(self, tape: Value, item: Value) -> Any:
        boxed = item if isinstance(item.type, TensorType) else self.b.op("flowgraph.Box", item)
        return self.b.op("flowgraph.ListAppend", tape, boxed)


def _variable_of(key: Key) -> Var:
    return key.of if isinstance(key, Length) else key


def _taped_keys(loop: Loop) -> list[Key]:
    """A loop's variables, and what could not be computed again from them, or only slowly."""
    keys: list[Key] = list(loop.carried)
    steps = [*loop.head.steps, *loop.body.steps]
    inner = {*loop.carried, *(var for step in steps for var in defined_by(step))}
    for step in steps:
        if isinstance(step, Apply) and (step.node.kind in _LIST_READS or not step.node.op.deterministic):
            keys += [var for var in step.outputs if isinstance(var.type, TensorType)]
        if isinstance(step, Apply) and step.node.kind in _LENGTH_READERS:
            keys += [Length(var, step) for var in step.inputs[:1] if var and var in inner]
    return list(dict.fromkeys(keys))
