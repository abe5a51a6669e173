"""What the scheduler works on: a graph wired for speed, and the state of frames and iterations."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from attrs import define, field

from flowgraph.control.frames import Frame, Frames, forward_inputs
from flowgraph.ir.arrays import as_token
from flowgraph.ir.graph import (
    CONTROL_TRIGGER,
    ENTER,
    EXIT,
    LITERAL,
    MERGE,
    NEXT_ITERATION,
    PLACEHOLDER,
    SWITCH,
    Node,
    Value,
)
from flowgraph.ir.node import VARIABLE
from flowgraph.ir.op import Kernel
from flowgraph.ir.trace import Path
from flowgraph.ops.variables import ACCESSES, declarations

# No token has come. It differs from a dead token, and from None, which is an empty optional or an omitted input.
NOTHING: Any = object()
# The kind of a station that only passes on a token which an Enter, an Exit or a NextIteration has sent.
RELAY = "relay"
# The last two entries in a station's list of tokens.
MISSING, DEADNESS = -2, -1
# The scheduler compares kinds by identity, so a station has these very strings.
_KINDS = {kind: kind for kind in (CONTROL_TRIGGER, ENTER, EXIT, MERGE, NEXT_ITERATION, PLACEHOLDER, SWITCH)}


@define(eq=False)
class Dead:
    """A dead token. It knows its cause: the untaken port of a Switch, or an Exit that its frame starved."""

    node: Node
    port: int = 0
    starved: Iteration | None = None


def literal_token(value: Value) -> Any:
    return as_token(value.node.attributes["value"]) if value.is_literal else NOTHING


def prepare_kernel(node: Node) -> Kernel | None:
    """A node's kernel. If its attributes make no sense, that fails as any kernel does: when the node is live."""
    try:
        return None if node.op.prepare is None else node.op.prepare(node)
    except Exception as error:
        problem = error

    def fail(*inputs: Any) -> Any:
        raise problem

    return fail


@define(eq=False)
class Merging:
    """What a Merge has received in one iteration."""

    missing_controls: int
    # Of the data inputs that can come in this iteration.
    missing_inputs: int
    # The live token and its position or, until it comes, the first dead one.
    token: Any = NOTHING
    winner: int | None = None


class Station:
    """A node as the scheduler sees it.

    The tokens that it has received are a list, which starts as `template`: a slot for each data input, one for each
    control input, how many are `MISSING`, and for its `DEADNESS` a dead one if there was any. A Merge keeps a `Merging`
    instead.
    """

    __slots__ = (
        "arity", "controls", "crosses", "due", "edges", "kernel", "kind", "node", "positions", "relay", "template",
        "untaken", "uses_variable", "width", "won_by",
    )  # fmt: skip

    def __init__(self, node: Node) -> None:
        self.node, self.kind, self.kernel = node, _KINDS.get(node.kind, node.kind), prepare_kernel(node)
        self.arity, self.width = len(node.inputs), len(node.outputs) + 1
        # The output, or -1 for a control edge; the reader, or None for a fetch; and the reader's slot.
        self.edges: list[tuple[int, Station | None, int]] = []
        self.controls = [control for control in node.controls if control.kind != LITERAL]
        slots = [None if value is None else literal_token(value) for value in node.inputs]
        slots += [NOTHING] * len(self.controls)
        self.template: list[Any] = [*slots, sum(each is NOTHING for each in slots), None]
        self.crosses, self.uses_variable = False, node.kind == VARIABLE or node.kind in ACCESSES
        if node.kind in (ENTER, EXIT, NEXT_ITERATION):
            self.relay: Station = copy(self)
            self.relay.kind, self.crosses = RELAY, True
        elif node.kind == SWITCH:
            self.untaken = (Dead(node, 0), Dead(node, 1))
        elif node.kind == MERGE:
            inputs = node.wired_inputs()
            # To an observer, its one input is the one that it passes on.
            self.arity = 1
            self.positions = [np.int32(position) for position in range(len(inputs))]
            # Its state after firing at once on each input. That never changes, so all iterations share it.
            self.won_by = [Merging(0, 0, winner=position) for position in range(len(inputs))]
            # How many inputs can come in iteration 0, and how many in later ones.
            self.due = (
                len(forward_inputs(node)),
                sum(not only_first(value.node) for value in inputs),
            )


def only_first(node: Node) -> bool:
    return node.kind == ENTER and not node.attributes["is_constant"]


class Netlist:
    """The stations of a checked graph. It is not changed by runs, so it serves many at once."""

    def __init__(self, frames: Frames, fetches: Sequence[Value]) -> None:
        self.frames, self.fetches = frames, fetches
        self.variables = declarations(frames.reads_in)
        self._places = {item: at for frame in frames.all if frame.accesses for at, item in enumerate(frame.order)}
        stations = {node: Station(node) for node in frames.reads_in}
        for node, station in stations.items():
            for slot, value in enumerate(node.inputs):
                if value is not None and value.node in stations:
                    stations[value.node].edges.append((value.port, station, slot))
            for slot, control in enumerate(station.controls, len(node.inputs)):
                stations[control].edges.append((-1, station, slot))
        for position, value in enumerate(fetches):
            if value.node in stations:
                stations[value.node].edges.append((value.port, None, position))
        self.sources = [each for each in stations.values() if each.kind != MERGE and not each.template[MISSING]]
        self.exits = {frame: [stations[node] for node in frame.of_kind(EXIT)] for frame in frames.all}

    def turn(self, access: Node, iteration: Iteration) -> tuple[int, ...]:
        """A key that sorts the accesses of a run into the order in which they happen."""
        key: tuple[int, ...] = (iteration.number, self._places[access])
        while (parent := iteration.instance.parent) is not None:
            key, iteration = (parent.number, self._places[iteration.instance.frame], *key), parent
        return key


class Iteration:
    __slots__ = ("busy", "children", "dead_exits", "instance", "merges", "number", "waiting")

    def __init__(self, instance: Instance, number: int) -> None:
        self.instance, self.number = instance, number
        # The tokens of the stations that have some but not all.
        self.waiting: dict[Station, list[Any]] = {}
        self.merges: dict[Station, Merging] = {}
        self.children: dict[Frame, Instance] = {}
        self.dead_exits: dict[Station, Dead] = {}
        # Its ready stations and unfinished children.
        self.busy = 0

    def path(self) -> Path:
        steps, iteration = [], self
        while (parent := iteration.instance.parent) is not None:
            steps.append((iteration.instance.frame.name, iteration.number))
            iteration = parent
        if iteration.number > 0:  # Even the root frame may iterate.
            steps.append(("", iteration.number))
        return tuple(reversed(steps))


@define(eq=False)
class Instance:
    """One execution of a frame, within one iteration of its parent."""

    frame: Frame
    parent: Iteration | None
    # The unfinished iterations, oldest first.
    iterations: deque[Iteration] = field(factory=deque)
    # What each new iteration starts with. The readers of constant Enters have those tokens already, which is much
    # faster than sending them again. Only Enters that a Merge reads do that, since a Merge acts on each token.
    primed: dict[Station, list[Any]] = field(factory=dict)
    resent: list[tuple[Station, Any]] = field(factory=list)
    # Tokens for an iteration that `parallel_iterations` does not let start yet.
    deferred: list[tuple[Station, Any]] = field(factory=list)
    # The iteration in which each Exit was live.
    exited: dict[Station, int] = field(factory=dict)
    # The first iteration that ended with a node still waiting, kept to explain a fetch without a value.
    first_stuck: Iteration | None = None
    missing_enters: int = field(init=False)
    parallel_iterations: int = field(init=False)

    def __attrs_post_init__(self) -> None:
        enters = self.frame.enters
        self.missing_enters = len(enters)
        self.parallel_iterations = enters[0].attributes["parallel_iterations"] if enters else 10

    def keep_constant(self, enter: Station, token: Any) -> None:
        readers = [(reader, slot) for _, reader, slot in enter.edges if reader is not None]
        if any(reader.kind is MERGE for reader, _ in readers):
            self.resent.append((enter, token))
            return
        for reader, slot in readers:
            if reader not in self.primed:
                self.primed[reader] = reader.template.copy()
            tokens = self.primed[reader]
            tokens[slot] = token
            tokens[MISSING] -= 1
            if type(token) is Dead:
                tokens[DEADNESS] = token
