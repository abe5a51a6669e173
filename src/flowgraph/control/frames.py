"""Which frame each node is in, and the order in which one iteration of a frame can be evaluated."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

from attrs import define, field

from flowgraph.control.ordering import find_cycle, in_order
from flowgraph.ir.errors import Fault
from flowgraph.ir.extract import needed_nodes
from flowgraph.ir.graph import ENTER, EXIT, LITERAL, LOOP_COND, MERGE, NEXT_ITERATION, PENDING, Node, Value
from flowgraph.ops.variables import ACCESSES, LATE

MOST_NESTED_LOOPS = 64


@define(eq=False, repr=False)
class Frame:
    """The nodes of one loop. The root frame has the empty name and no parent."""

    name: str
    parent: Frame | None
    depth: int
    enters: list[Node] = field(factory=list)
    # Those whose inputs are in this frame: so its own Exits, and the Enters of its children. Literals are in none.
    nodes: list[Node] = field(factory=list)
    children: list[Frame] = field(factory=list)
    # The nodes and the children, each after all that it reads in the same iteration.
    order: list[Node | Frame] = field(factory=list)
    # The nodes that use variables, here and in inner frames.
    accesses: list[Node] = field(factory=list)

    def of_kind(self, kind: str) -> list[Node]:
        return [node for node in self.nodes if node.kind == kind]

    def __str__(self) -> str:
        return f"frame {self.name!r}" if self.parent else "the root frame"


@define(eq=False)
class Frames:
    """The frames of some nodes. With faults it is a best guess, good enough to draw."""

    root: Frame
    # Parents come before their children.
    all: list[Frame]
    # The frame of each node's inputs, and that of its outputs. They differ for Enter and Exit.
    reads_in: dict[Node, Frame]
    writes_in: dict[Node, Frame]
    faults: list[Fault]

    @staticmethod
    def accesses_of(item: Node | Frame) -> list[Node]:
        return item.accesses if isinstance(item, Frame) else [item] * (item.kind in ACCESSES)


def fault(message: str, *nodes: Node) -> Fault:
    return Fault(tuple(node.name for node in nodes), message)


def senders(node: Node) -> list[Node]:
    """The nodes whose tokens a node receives, by data or control edges."""
    found = [value.node for value in node.inputs if value is not None and value is not PENDING] + node.controls
    return [each for each in found if each.kind != LITERAL]


def is_back_edge(value: Value | None, reader: Node) -> bool:
    return reader.kind == MERGE and value is not None and value is not PENDING and value.node.kind == NEXT_ITERATION


def forward_inputs(merge: Node) -> dict[int, Value]:
    """A Merge's inputs that are not back edges, by position."""
    return {position: value for position, value in enumerate(merge.wired_inputs()) if not is_back_edge(value, merge)}


def first_inner(values: Sequence[Value]) -> tuple[Value, Frame] | None:
    """The first of some values that is not in the root frame, with the frame that it is in."""
    frames = infer_frames(needed_nodes(values))
    placed = ((value, frames.writes_in.get(value.node, frames.root)) for value in values)
    return next(((value, frame) for value, frame in placed if frame is not frames.root), None)


def infer_frames(nodes: Sequence[Node]) -> Frames:
    """Finds the frames of nodes that include all that they read."""
    root = Frame("", None, 0)
    frames = Frames(root, [root], {}, {}, [])
    by_name: dict[str, Frame] = {}
    ordered = _order_nodes([node for node in nodes if node.kind != LITERAL], frames.faults)
    for node in ordered:
        known = [frames.writes_in[each] for each in senders(node) if each in frames.writes_in]
        # Going on in the deepest frame keeps one forgotten Enter from making faults of all that follows.
        frame = frames.reads_in[node] = max(known, key=lambda each: each.depth, default=root)
        frame.nodes.append(node)
        frames.writes_in[node] = frame
        around = frame if node.kind in ACCESSES else None
        while around is not None:
            around.accesses.append(node)
            around = around.parent
        if node.kind == ENTER:
            frames.writes_in[node] = _entered(node, frame, by_name, frames)
        elif node.kind == EXIT and frame.parent is not None:
            frames.writes_in[node] = frame.parent
        elif node.kind == EXIT:
            advice = "Remove it, or bring its input into a frame with an Enter."
            frames.faults.append(fault(f"{node} is in the root frame, so it has no frame to leave. {advice}", node))
    frames.faults += _crossings(ordered, frames)
    if not frames.faults:
        for frame in frames.all:
            _order_frame(frame, frames)
    for frame in frames.all:
        if len(conds := frame.of_kind(LOOP_COND)) > 1:
            message = f"{conds[0]} and {conds[1]} are both in {frame}, which can have only one LoopCond."
            frames.faults.append(fault(f"{message} If these are two loops, give each its own frame name.", *conds))
    return frames


def _entered(enter: Node, parent: Frame, by_name: dict[str, Frame], frames: Frames) -> Frame:
    name = enter.attributes["frame_name"]
    if name not in by_name:
        by_name[name] = Frame(name, parent, parent.depth + 1)
        frames.all.append(by_name[name])
        parent.children.append(by_name[name])
        if parent.depth == MOST_NESTED_LOOPS:
            message = f"{enter} opens a loop nested deeper than the limit of {MOST_NESTED_LOOPS}. Flatten some loops."
            frames.faults.append(fault(message, enter))
    frame = by_name[name]
    if frame.parent is not parent:
        first = frame.enters[0]
        origin = "from inside that frame" if parent is frame else f"from {parent}"
        message = (
            f"{enter} enters {frame} {origin}, but {first} enters it from {frame.parent}. A frame has one parent: "
            "give each loop its own frame name, and bring a value in through one Enter for each level."
        )
        frames.faults.append(fault(message, enter, first))
    frame.enters.append(enter)
    return frame


def _order_nodes(nodes: list[Node], faults: list[Fault]) -> list[Node]:
    """An order in which each node follows one that tells its frame. Back edges count only for want of others."""
    reached = _first_reached_from(nodes)

    def before(node: Node) -> list[Node]:
        if node.kind != MERGE:
            return senders(node)
        forward = [value.node for value in forward_inputs(node).values()]
        if not forward:
            forward = [reached[node]] if node in reached else senders(node)
        return [each for each in (*forward, *node.controls) if each.kind != LITERAL]

    ordered, stuck = in_order(nodes, before)
    if stuck:
        faults.append(_cycle_fault(find_cycle(stuck, before)))
    return ordered + stuck


def _first_reached_from(nodes: list[Node]) -> dict[Node, Node]:
    """For each node that a source reaches, the sender through which it is reached first."""
    readers: dict[Node, list[Node]] = {node: [] for node in nodes}
    queue, reached = deque(node for node in nodes if not senders(node)), dict[Node, Node]()
    for node in nodes:
        for sender in senders(node):
            readers[sender].append(node)
    while queue:
        sender = queue.popleft()
        for reader in readers[sender]:
            if reader not in reached:
                reached[reader] = sender
                queue.append(reader)
    return reached


def _cycle_fault(cycle: list[Node]) -> Fault:
    kinds = {node.kind: node for node in cycle}
    path = " -> ".join(repr(node.name) for node in [*cycle[:12], cycle[0]])
    starved = [node for node in cycle if node.kind == MERGE and all(is_back_edge(each, node) for each in node.inputs)]
    if starved:
        culprit, cause = starved[0], "has only back edges, so it gets no first value. Give it an Enter as an input."
    elif ENTER in kinds and EXIT in kinds and NEXT_ITERATION not in kinds:
        culprit = kinds[ENTER]
        cause = f"depends on {kinds[EXIT]}, the result of its own loop. Feed it from a value made before the loop."
    elif NEXT_ITERATION not in kinds:
        culprit = kinds.get(MERGE, cycle[0])
        cause = "is on a cycle without a NextIteration. Send the back edge through a NextIteration into a Merge."
    else:
        culprit = kinds[NEXT_ITERATION]
        cause = "is on a cycle but does not feed a Merge directly. Merge it with the Enter of the first value."
    return fault(f"{culprit} {cause} The cycle is {path}.", culprit, *(node for node in cycle if node is not culprit))


def _crossings(nodes: list[Node], frames: Frames) -> Iterator[Fault]:
    """The edges whose two ends are in different frames."""
    crossing: dict[Node, list[Node]] = {}
    for node in nodes:
        for sender in dict.fromkeys(senders(node)):
            if frames.writes_in[sender] is not frames.reads_in[node]:
                crossing.setdefault(node, []).append(sender)
    if not crossing:
        return
    in_a_loop = set(needed_nodes(node for node in nodes if node.kind in (EXIT, NEXT_ITERATION)))
    for node, strangers in crossing.items():
        ours, controls = frames.reads_in[node], set(node.controls)
        # The input that put the node into its frame.
        inside = next((each for each in senders(node) if frames.writes_in[each] is ours), node)
        place = f"{ours}, like its input {inside.name!r}" if ours.parent else ours
        for sender in strangers:
            theirs = frames.writes_in[sender]
            if theirs.depth >= ours.depth and theirs.parent is not ours:
                advice = "If they are meant to be one frame, spell its name the same in all its Enters."
            elif theirs.depth > ours.depth:
                advice = f"Bring {sender.name!r} out through a Switch and an Exit."
            elif sender.kind == NEXT_ITERATION:
                advice = "Compute the next value inside the frame, from a port of a Switch and not from an Exit."
            elif node in in_a_loop:
                advice = f"Bring {sender.name!r} in with `enter(..., {ours.name!r}, is_constant=True)`."
            else:
                advice = f"Bring {inside.name!r} out through an Exit, or {sender.name!r} in through an Enter."
            edge = "waits for" if sender in controls else "reads"
            yield fault(f"{node} is in {place}, but {edge} {sender}, which is in {theirs}. {advice}", node, sender)


def earlier_items(item: Node | Frame, frames: Frames) -> list[Node | Frame]:
    """What a node or an inner frame waits for within one iteration."""
    if isinstance(item, Frame):
        return list(item.enters)
    same_iteration = [each for each in senders(item) if each.kind not in (ENTER, NEXT_ITERATION)]
    return [frames.reads_in[each] if each.kind == EXIT else each for each in same_iteration]


def _order_frame(frame: Frame, frames: Frames) -> None:
    items: list[Node | Frame] = [*frame.nodes, *frame.children]
    before = partial(earlier_items, frames=frames)
    turns = {
        item: (any(node.attributes["order"] == LATE for node in nodes), min(node.index for node in nodes))
        for item in (items if frame.accesses else ())
        if (nodes := frames.accesses_of(item))
    }
    frame.order, stuck = in_order(items, before, turns)
    if stuck:
        cycle = find_cycle(stuck, before)
        position, child = next((index, item) for index, item in enumerate(cycle) if isinstance(item, Frame))
        enter = cycle[position - 1]
        assert isinstance(enter, Node)
        message = (
            f"{enter} enters {child}, but depends on an Exit of that same frame, so the loop would wait for itself. "
            "If these are two loops, one after the other, give each its own frame name."
        )
        frames.faults.append(fault(message, enter))
