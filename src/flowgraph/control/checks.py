"""The mistakes that show before a run. Each is certain: a graph that could be meant as it is, is never refused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import frozen

from flowgraph.control.accesses import undeclared, unordered
from flowgraph.control.conditions import ALWAYS, NEVER, Conditions, TooTangled
from flowgraph.control.frames import Frames, fault, infer_frames, is_back_edge, senders
from flowgraph.control.liveness import Liveness, analyse
from flowgraph.ir.errors import Error, Fault
from flowgraph.ir.extract import needed_nodes
from flowgraph.ir.graph import ENTER, EXIT, MERGE, NEXT_ITERATION, PENDING, SWITCH, Graph, Node, Value
from flowgraph.ops.primitives import NOT_A_SCALAR
from flowgraph.ops.registry import OWN


@frozen(eq=False)
class Checked:
    frames: Frames
    faults: list[Fault]
    logic: Conditions
    # None if there are faults in the frames, or for the reason in `unanalysed`.
    liveness: Liveness | None
    unanalysed: str = ""


def check(graph: Graph, fetches: Value | Node | str | Sequence[Value | Node | str] | None = None) -> list[Fault]:
    """All faults in what the fetches need or, without fetches, in the whole graph."""
    if not isinstance(graph, Graph):
        raise Error(f"`check` needs a graph, not {graph!r:.60}. Pass `builder.graph` or the result of `load`.")
    if fetches is None:
        return check_nodes(graph.nodes, [], strictly=True, is_one_run=False).faults
    targets = [graph.target(each) for each in ([fetches] if isinstance(fetches, Value | Node | str) else fetches)]
    return check_nodes(needed_nodes(targets), [x for x in targets if isinstance(x, Value)], strictly=True).faults


def check_nodes(
    nodes: Sequence[Node],
    fetches: Sequence[Value],
    *,
    strictly: bool = False,
    is_one_run: bool = True,
    is_cut: bool = False,
) -> Checked:
    """Checking `strictly` also finds the accesses of an imported graph that only our own rule orders.

    A part that `is_cut` out of a graph may use variables that are declared elsewhere.
    """
    frames = infer_frames(nodes)
    logic = Conditions(budget=1_000_000 + 20 * len(nodes))
    wiring = [*_pending(nodes), *frames.faults]
    faults = [*_unsupported(nodes), *wiring, *_predicates(nodes), *_merges(nodes), *_inner_fetches(fetches, frames)]
    faults += () if is_cut else undeclared(nodes, frames)
    if wiring:
        return Checked(frames, faults, logic, None)
    if nexts := frames.root.of_kind(NEXT_ITERATION):
        return Checked(frames, faults, logic, None, f"{nexts[0]} makes the root frame itself iterate")
    try:
        liveness = analyse(frames.root, logic)
        blamed = {name for each in faults for name in each.nodes}
        for frame in liveness.walk():
            faults += [each for each in _token_faults(frame, logic) if each.nodes[0] not in blamed]
            faults += unordered(frame, frames, logic, strictly=strictly, is_one_run=is_one_run)
    except TooTangled:
        return Checked(frames, faults, logic, None, "its predicates are too tangled to analyse")
    return Checked(frames, faults, logic, liveness)


def race_advice(merge: Node, first: Value, second: Value) -> str:
    if first is second and first.node.kind == ENTER:
        return "Close the loop: `update_input` must replace one of them with a NextIteration."
    for value in (first, second):
        if switch := next((each for each in value.node.controls if each.kind == SWITCH), None):
            return (
                f"{value.node} waits for {switch} itself, which is live whichever port is taken. "
                "Make it wait for an Identity on one port."
            )
    return "Put them behind opposite ports of a Switch, and do not feed a tensor inside a branch."


def _pending(nodes: Sequence[Node]) -> Iterator[Fault]:
    for node in nodes:
        for index in (index for index, value in enumerate(node.inputs) if value is PENDING):
            source = "next_iteration(...)" if node.kind == MERGE else "..."
            message = f"Input {index} of {node} is still PENDING. Wire it with `update_input(node, {index}, {source})`."
            yield fault(message, node)


def _unsupported(nodes: Sequence[Node]) -> Iterator[Fault]:
    by_op: dict[tuple[str, str], list[Node]] = {}
    for node in nodes:
        if node.op.prepare is None and (node.op.problem or node.op.domain != OWN):
            by_op.setdefault((node.kind, node.op.problem), []).append(node)
    if by_op:
        listed = [f"{kind} ({_first_of(found)}): {problem}" for (kind, problem), found in by_op.items()]
        advice = "Fetch or feed tensors so that they are not needed, or add them with `flowgraph.ops.register`."
        message = f"Some ops are not supported: {'; '.join(listed)}. {advice}"
        yield fault(message, *(node for found in by_op.values() for node in found))


def _first_of(nodes: Sequence[Node]) -> str:
    return f"node {nodes[0].name!r}" + (f" and {len(nodes) - 1} more" if len(nodes) > 1 else "")


def _predicates(nodes: Sequence[Node]) -> Iterator[Fault]:
    for node in nodes:
        if node.kind == SWITCH and (pred := node.input(1)).ndim:
            yield fault(f"{node} cannot test {pred.name!r}, which is {pred.type}: {NOT_A_SCALAR}.", node)


def _merges(nodes: Sequence[Node]) -> Iterator[Fault]:
    for node in nodes:
        if node.kind != MERGE:
            continue
        inputs = node.wired_inputs()
        if literals := [value for value in inputs if value.is_literal]:
            yield fault(f"{node} reads the literal {literals[0].name!r}, which is never dead. Use `constant`.", node)
        if not any(is_back_edge(value, node) for value in inputs):
            continue
        enters = [value.node for value in inputs if value.node.kind == ENTER]
        if len(enters) > 1:
            message = f"{node} has a back edge and two Enters, {enters[0].name!r} and {enters[1].name!r}."
            yield fault(f"{message} A loop variable has one first value: merge them before a single Enter.", node)
        elif enters and enters[0].attributes["is_constant"]:
            message = f"{enters[0]} is constant, so it reaches {node} in every iteration, along with the back edge."
            yield fault(f"{message} A loop variable enters with `is_constant=False`.", node, enters[0])


def _inner_fetches(fetches: Sequence[Value], frames: Frames) -> Iterator[Fault]:
    for value in fetches:
        if (frame := frames.writes_in.get(value.node, frames.root)) is not frames.root:
            message = (
                f"Cannot fetch {value.name!r}: {value.node} is inside {frame}, where it has a value per iteration."
            )
            yield fault(f"{message} Fetch an Exit, or watch it with `session.trace`.", value.node)


def _token_faults(frame: Liveness, logic: Conditions) -> list[Fault]:
    # The later kinds are often mere consequences of the earlier ones.
    for find in (_races, _starved_back_edges, _endless_back_edges, _repeated_exits):
        if found := list(find(frame, logic)):
            return found
    return []


def _races(frame: Liveness, logic: Conditions) -> Iterator[Fault]:
    for merge in frame.frame.of_kind(MERGE):
        seen: dict[tuple[bool, int], Value] = {}
        for value in merge.wired_inputs():
            back = is_back_edge(value, merge)
            key = (back, frame.fires[value.node] if back else frame.of(value))
            if key in seen and key[1] != NEVER:
                message = (
                    f"{merge} has two inputs that are always live together, {seen[key].name!r} and {value.name!r}."
                )
                yield fault(f"{message} {race_advice(merge, seen[key], value)}", merge)
                break
            seen[key] = value


def _starved_back_edges(frame: Liveness, logic: Conditions) -> Iterator[Fault]:
    """Loop variables that read a value of iteration 0 on their way round, and so never get round twice."""

    def only_first(node: Node) -> bool:
        condition = frame.live[node.outputs[0]] if node.kind in (ENTER, EXIT) else frame.fires.get(node, ALWAYS)
        return condition != NEVER and logic.implies(condition, frame.first)

    starved = {
        merge: nexts for merge, nexts in frame.channels.items() if merge.kind == MERGE and all(map(only_first, nexts))
    }
    stack = [node for nexts in starved.values() for node in nexts]
    enters = set(frame.frame.enters)
    # A back edge that is on no cycle may well be meant to deliver just once.
    if starved.keys().isdisjoint(needed_nodes(stack, [enter.outputs[0] for enter in enters])):
        return
    seen: set[Node] = set()
    readers: dict[Node, Node] = {}
    while stack:
        node = stack.pop()
        for sender in senders(node):
            if sender not in seen and (sender in frame.fires or sender in enters) and only_first(sender):
                seen.add(sender)
                if sender in enters:
                    readers[sender] = node
                else:
                    stack.append(sender)
    for enter, reader in readers.items():
        message = f"{enter} delivers only in iteration 0, but {reader} needs it in every iteration of {frame.frame}."
        yield fault(f"{message} Enter it with `is_constant=True`, or read the Merge that it feeds.", enter, reader)


def _endless_back_edges(frame: Liveness, logic: Conditions) -> Iterator[Fault]:
    """Back edges that keep each other live, whatever the predicates say."""
    endless = dict(frame.channels)
    while endless:
        later = logic.all_of(frame.arrives[channel] for channel in endless)
        going = logic.either(frame.first, later)
        kept = {
            channel: nexts
            for channel, nexts in endless.items()
            if logic.implies(going, logic.any_of(frame.fires[node] for node in nexts))
        }
        if len(kept) == len(endless):
            break
        endless = kept
    for channel, nexts in endless.items():
        message = (
            f"{nexts[0]} depends on no port of a Switch, so it is live in every iteration and {frame.frame} never "
            "ends. Compute it from a switched value, or make it wait for an Identity on the Switch's looping port."
        )
        yield fault(message, nexts[0], channel)


def _repeated_exits(frame: Liveness, logic: Conditions) -> Iterator[Fault]:
    if frame.regular and not logic.implies(frame.continues, frame.first):
        for node in frame.frame.of_kind(EXIT):
            if logic.implies(frame.continues, frame.fires[node]):
                message = (
                    f"{node} is live in every iteration that {frame.frame} goes on from, but can deliver only once."
                )
                yield fault(f"{message} Connect it to the port of a Switch that the loop body does not use.", node)
