"""Recovers the structured form of a checked graph from its liveness conditions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from flowgraph.control.checks import Checked
from flowgraph.control.conditions import ALWAYS, NEVER, Condition, Conditions, TooTangled
from flowgraph.control.frames import Frame, Frames, forward_inputs, is_back_edge, senders
from flowgraph.control.liveness import Liveness
from flowgraph.control.nesting import FALSE, FLAG, TRUE, Nester, Slot, atom_slot
from flowgraph.control.structured import Apply, Loop, Program, Require, Var
from flowgraph.ir.arrays import Array, frozen_view
from flowgraph.ir.dtypes import INT32
from flowgraph.ir.errors import Error
from flowgraph.ir.folding import fold
from flowgraph.ir.graph import (
    CONTROL_TRIGGER,
    ENTER,
    EXIT,
    LOOP_COND,
    MERGE,
    NEXT_ITERATION,
    PLACEHOLDER,
    SWITCH,
    Node,
    Value,
)
from flowgraph.ir.types import Type
from flowgraph.ops.primitives import CHECK_PREDICATE_OP, lone_node
from flowgraph.ops.variables import CLEAR

Vars = list[Var | None]


class Unstructured(Error):
    """A valid graph that only the scheduler can run. The message names the node and the reason."""


def recover(checked: Checked, feeds: Sequence[Value], fetches: Sequence[Value]) -> Program:
    """The program that computes `fetches` from the placeholders `feeds`. Other placeholders give their defaults.

    Constants are folded, and branches on them removed. No other step is dropped, since it might fail.
    """
    if checked.liveness is None:
        raise Unstructured(checked.unanalysed)
    inputs = [Var(value.name, value.type, None, value) for value in feeds]
    root = _FrameTasks(checked.liveness, checked.logic, 0)
    root.nester.slots.update(zip(feeds, inputs))
    try:
        root.add_tasks()
        for value in fetches:
            root.require(checked.liveness.of(value), value.node)
        block, _ = root.nester.nest(NEVER, [root.slot(value) for value in fetches], [])
    except TooTangled:
        raise Unstructured("its predicates are too tangled to analyse") from None
    return Program(inputs, block)


def recover_loop(checked: Checked, frame: Frame) -> tuple[Loop, dict[Node, Var], dict[Node, int]]:
    """A frame whose Enters are all live, as a loop of its own.

    With it come the variable that each Enter gives unless that is a constant, and the position of the carried variable
    that each NextIteration sends. It refuses a loop whose state is more than one token on each back edge.
    """
    if (liveness := checked.liveness) is None:
        raise Unstructured(checked.unanalysed)
    around = [frame]
    while around[-1].depth > 1 and (parent := around[-1].parent) is not None:
        around.append(parent)
    for each in reversed(around):
        liveness = liveness.children[each]
    tasks, entered = _FrameTasks(liveness, checked.logic, 1), {}
    for enter in frame.enters:
        value, known = enter.outputs[0], enter.input(0).constant
        entered[enter] = Var(value.name, value.type, known, value)
        tasks.nester.slots[value] = entered[enter]
    tasks.nester.slots.update({atom_slot(at): TRUE for at, atom in liveness.atoms.items() if atom.kind == "entered"})
    try:
        loop, _ = tasks.loop(frame.of_kind(EXIT), [])
    except TooTangled:
        raise Unstructured("its predicates are too tangled to analyse") from None
    back_edges = {}
    for position, row in enumerate(tasks.carried):
        nexts = liveness.channels.get(row.slot.node, []) if isinstance(row.slot, Value) else []
        if row.initial is None or not (len(nexts) == 1 or (row.initial is TRUE and row.name == "first")):
            raise Unstructured(f"the back edges and Exits of {frame} are not live together")
        if isinstance(row.slot, Value) and row.slot.port == 0:
            back_edges[nexts[0]] = position
    return loop, {enter: var for enter, var in entered.items() if var.constant is None}, back_edges


def _constant(array: Array, origin: Value | None = None) -> Var:
    return Var.of(array, origin.name if origin is not None else "index", origin)


def _index(position: int) -> Var:
    return _constant(frozen_view(np.array(position, INT32)))


class _Carried(NamedTuple):
    slot: Slot
    name: str
    type: Type
    initial: Var | None
    next_slot: Slot

    def variable(self) -> Var:
        return Var(self.name, self.type, None, self.slot if isinstance(self.slot, Value) else None)


class _FrameTasks:
    """The tasks of one iteration of a frame. A value is its own slot, and so is a node, for control edges.

    `("sent", node)` is the slot of what an Enter, Exit or NextIteration sends, and `("next", channel)` that of the
    value for the next iteration.
    """

    def __init__(self, liveness: Liveness, logic: Conditions, depth: int) -> None:
        self.liveness, self.logic, self.nester = liveness, logic, Nester(logic, depth)
        self.nester.slots.update(dict.fromkeys(map(atom_slot, liveness.atoms), FALSE))
        self.atom_of = {(atom.kind, atom.node): index for index, atom in liveness.atoms.items()}
        self.carried: list[_Carried] = []
        # The slot of the latest task that uses variables.
        self.turn: list[Slot] = []

    def slot(self, value: Value) -> Slot:
        if value.is_literal and value not in self.nester.slots:
            self.nester.slots[value] = _constant(value.node.attributes["value"], value)
        return value

    def add_tasks(self) -> None:
        for item in self.liveness.frame.order:
            if isinstance(item, Frame):
                self.add_child(item)
            elif item.kind == MERGE:
                self.add_merge(item)
            elif item.kind == CLEAR:
                raise Unstructured(f"{item} leaves a variable without a value")
            else:
                self.add_node(item)

    def copy(self, condition: Condition, source: Slot | Var, target: Slot, after: Sequence[Slot] = ()) -> None:
        if isinstance(source, Var):
            self.nester.add(condition, [], [target], lambda _: [source], after)
        else:
            self.nester.add(condition, [source], [target], lambda given: given, after)

    def take_turn(self, item: Node | Frame, condition: Condition) -> list[Slot]:
        """What a task comes after, so that accesses happen in their order. The item must be a slot that it writes."""
        if condition == NEVER or not Frames.accesses_of(item):
            return []
        previous, self.turn = self.turn, [item]
        return previous

    def require(self, condition: Condition, node: Node) -> None:
        if condition != ALWAYS:
            self.nester.add(ALWAYS, [self.nester.flag(condition)], [], partial(self.emit_require, node))

    def emit_require(self, node: Node, given: Vars) -> Vars:
        if given[0] is not TRUE:
            self.nester.emit(Require(given[0] or FALSE, node))
        return []

    def refuse_silence(self, node: Node, awaited: Sequence[Node]) -> None:
        """A missing token counts as a dead one here. That is the same except to nodes that outlive dead inputs."""
        for sender in awaited:
            if sender in self.liveness.sometimes_silent:
                raise Unstructured(f"{node} waits for {sender.name!r}, which sends no token in some iterations")

    def add_node(self, node: Node) -> None:
        condition, nester = self.liveness.fires[node], self.nester
        reads = [self.slot(value) for value in node.wired_inputs()]
        if node.kind in (ENTER, CONTROL_TRIGGER):
            self.refuse_silence(node, senders(node))
        if node.kind == SWITCH and (atom := self.atom_of.get(("predicate", node))) is not None:
            predicate = self.liveness.atoms[atom].value
            assert predicate is not None
            action = partial(self.emit_test, node)
            nester.add(self.liveness.of(predicate), [self.slot(predicate)], [atom_slot(atom)], action)
        if node.kind in (ENTER, EXIT, NEXT_ITERATION):
            self.copy(condition, reads[0], ("sent", node), node.controls)
        elif node.kind in (SWITCH, LOOP_COND, "Identity"):
            writes: list[Slot] = [node, *node.outputs]
            nester.add(condition, reads[:1], writes, lambda given: given * len(writes), [*reads, *node.controls])
        elif node.kind == PLACEHOLDER and node.outputs[0] not in nester.slots:
            nester.slots[node.outputs[0]] = _constant(node.attributes["default"], node.outputs[0])
        elif node.kind in (CONTROL_TRIGGER, PLACEHOLDER, "flowgraph.NoOp"):
            nester.add(condition, [], [node], lambda _: [None], node.controls)
        else:
            after = [*node.controls, *self.take_turn(node, condition)]
            nester.add(condition, reads, [node, *node.outputs], partial(self.emit_apply, node), after)

    def emit_test(self, switch: Node, given: Vars) -> Vars:
        if given[0] is not None and given[0].type != FLAG:
            self.nester.emit(Apply(lone_node(CHECK_PREDICATE_OP, 1, 0, switch.name), given, [], switch))
        return [given[0] or FALSE]

    def emit_apply(self, node: Node, given: Vars) -> Vars:
        if None in given:  # Its input lies in a branch that a constant has ruled out.
            return []
        arguments = iter(given)
        inputs = [None if value is None else next(arguments) for value in node.inputs]
        step = Apply(node, inputs, [Var(value.name, value.type, None, value) for value in node.outputs])
        if (constants := _folded(node, inputs)) is not None:
            return [None, *step.folded_to(constants)]
        self.nester.emit(step)
        return [None, *step.outputs]

    def add_merge(self, merge: Node) -> None:
        self.refuse_silence(merge, merge.controls)
        liveness, (value, index) = self.liveness, merge.outputs
        forward, start = forward_inputs(merge), self.start_of(merge)
        for position, each in forward.items():
            if position != start:
                self.copy(liveness.of(each), each, value)
                self.copy(liveness.of(each), _index(position), index)
        arrivals = [*map(liveness.of, forward.values()), liveness.arrives.get(merge, NEVER)]
        self.require(self.logic.negated(self.logic.overlap(arrivals)), merge)
        # Readers of the Merge come after its control inputs, and nodes that wait for it after its data.
        self.nester.add(liveness.fires[merge], [], [merge, value, index], lambda _: [], [value, *merge.controls])

    def start_of(self, merge: Node) -> int | None:
        """The position of the Enter that is a loop variable's only first value."""
        forward = forward_inputs(merge)
        if merge not in self.liveness.channels or len(forward) != 1:
            return None
        [(position, value)] = forward.items()
        return position if value.node.kind == ENTER else None

    def add_child(self, frame: Frame) -> None:
        inner = self.liveness.children[frame]
        entered = [atom.node for atom in inner.atoms.values() if atom.kind == "entered" and atom.node]
        reads = [
            *(("sent", enter) for enter in frame.enters),
            *(self.nester.flag(self.liveness.fires[e]) for e in entered),
        ]
        exits = frame.of_kind(EXIT)
        watched = [node for node in exits if ("exited", node) in self.atom_of]
        writes = [*(node.outputs[0] for node in exits), *(atom_slot(self.atom_of["exited", node]) for node in watched)]

        def emit_loop(given: Vars) -> Sequence[Var | None]:
            child = _FrameTasks(inner, self.logic, self.nester.depth + 1)
            flags = [atom_slot(child.atom_of["entered", enter]) for enter in entered]
            child.nester.slots.update(zip([*(enter.outputs[0] for enter in frame.enters), *flags], given))
            loop, results = child.loop(exits, watched)
            self.nester.emit(loop)
            return results

        guard = self.liveness.guards[frame]
        self.nester.add(guard, reads, [*writes, *exits, frame], emit_loop, self.take_turn(frame, guard))

    def loop(self, exits: list[Node], watched: list[Node]) -> tuple[Loop, Vars]:
        """This frame as a loop, and its results: the value of each Exit, then whether each watched one was live."""
        liveness, nester = self.liveness, self.nester
        self.add_tasks()
        early = {node for node in exits if self.logic.both(liveness.fires[node], liveness.continues) != NEVER}
        for node in exits:
            if node in early:
                self.add_early_exit(node)
        head_reads: list[Slot] = [("sent", node) for node in exits]
        head_reads += [("seen", node) if node in early else nester.flag(liveness.fires[node]) for node in watched]
        test = nester.flag(liveness.continues)
        for channel in liveness.channels:
            self.add_channel(channel)
        if (first := self.atom_of.get(("first", None))) is not None and nester.is_read(atom_slot(first)):
            self.carried.append(_Carried(atom_slot(first), "first", FLAG, TRUE, nester.flag(NEVER)))
        variables = [row.variable() for row in self.carried]
        nester.slots.update(zip([row.slot for row in self.carried], variables))
        head, body = nester.nest(liveness.continues, [test, *head_reads], [row.next_slot for row in self.carried])
        goes_on, *results = head.results
        types = [*(node.outputs[0].type for node in exits), *[FLAG] * len(watched)]
        outputs: dict[Var | None, Var] = {}
        for var, node, type_ in zip(results, [*exits, *watched], types):
            if var is not None:
                outputs.setdefault(var, Var(node.name, type_, None, None if type_ is FLAG else node.outputs[0]))
        head.results = list(outputs)
        initial = [row.initial for row in self.carried]
        loop = Loop(liveness.frame.name, variables, initial, head, goes_on or FALSE, body, list(outputs.values()))
        return loop, [outputs.get(var) for var in results]

    def add_early_exit(self, node: Node) -> None:
        """The frame may run on after this Exit, so its value is carried to the end. It must not be live again."""
        sent, seen, unseen = ("sent", node), ("seen", node), ("unseen", node)
        self.carried += [
            _Carried(sent, node.name, node.outputs[0].type, None, sent),
            _Carried(seen, "seen", FLAG, FALSE, seen),
            _Carried(unseen, "unseen", FLAG, TRUE, unseen),
        ]

        def mark(given: Vars) -> Vars:
            self.emit_require(node, given)
            return [TRUE, FALSE]

        self.nester.add(self.liveness.fires[node], [unseen], [seen, unseen], mark)

    def add_channel(self, channel: Node) -> None:
        liveness, nester, value = self.liveness, self.nester, channel.outputs[0]
        nexts = liveness.channels[channel]
        start = self.start_of(channel) if channel.kind == MERGE else None
        first = None if start is None else nester.slots.get(channel.input(start))
        sending = [liveness.fires[node] for node in nexts]
        self.require(self.logic.negated(self.logic.overlap(sending)), channel)
        if (atom := self.atom_of.get(("carried", channel))) is not None:
            self.carried.append(
                _Carried(atom_slot(atom), "arrived", FLAG, FALSE, nester.flag(self.logic.any_of(sending)))
            )
        if start is not None and all(liveness.source(node.input(0)) is value for node in nexts):
            nester.slots[value] = first
        else:
            self.carried.append(_Carried(value, value.name, value.type, first, ("next", channel)))
            for node, condition in zip(nexts, sending):
                self.copy(condition, ("sent", node), ("next", channel))
        if channel.kind == MERGE and nester.is_read(index := channel.outputs[1]):
            self.carried.append(_Carried(index, index.name, index.type, _index(start or 0), ("index", channel)))
            for position, each in enumerate(channel.wired_inputs()):
                if is_back_edge(each, channel):
                    self.copy(liveness.fires[each.node], _index(position), ("index", channel))


def _folded(node: Node, inputs: Vars) -> list[Array] | None:
    """A node's outputs if they are constant. That may decide a predicate, and so which nodes are live at all."""
    known = [value.constant for value in node.outputs if value.constant is not None]
    if known and len(known) == len(node.outputs):
        return known
    if any(var is not None and var.constant is None for var in inputs):
        return None
    constants = [None if var is None else var.constant for var in inputs]
    return fold(node, constants, [value.type for value in node.outputs])
