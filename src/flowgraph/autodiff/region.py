"""The part of a graph that lies between the xs and y, in the structured form that reverse mode works on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from attrs import evolve, frozen

from flowgraph.autodiff.activity import is_continuous
from flowgraph.builder.scopes import Scope
from flowgraph.builder.sizes import settled_type
from flowgraph.control.checks import Checked, check_nodes
from flowgraph.control.conditions import ALWAYS, NEVER, Conditions
from flowgraph.control.frames import forward_inputs
from flowgraph.control.liveness import Liveness
from flowgraph.control.recover import Unstructured, recover
from flowgraph.control.structured import Apply, Program, Var
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.errors import BuildError, GraphError
from flowgraph.ir.extract import Extract, extract, needed_nodes
from flowgraph.ir.graph import ENTER, EXIT, MERGE, PENDING, PLACEHOLDER, SWITCH, Node, Value
from flowgraph.ir.inference import Facts
from flowgraph.ir.op import Trait
from flowgraph.ops import lookup
from flowgraph.ops.primitives import PLACEHOLDER_OP
from flowgraph.ops.registry import OWN
from flowgraph.ops.variables import BY_PROGRAM, READ, assigned, skip_read
from flowgraph.passes import optimise
from flowgraph.passes.hoisting import hoist
from flowgraph.passes.pruning import prune

# Marks an x that is computed from another x. Unlike an Identity, it keeps a variable of its own when it is recovered.
TAP = evolve(lookup("Identity"), domain=OWN, name="Tap", prepare=None, traits=Trait.NONE)


class PlainLoop(NamedTuple):
    """A loop of the graph that one predicate ends, so that a tape can be wired into it as one more variable."""

    enter: Node
    predicate: Value
    looping_port: int


@frozen(eq=False)
class Region:
    program: Program
    # The graph's own value for each of the program's inputs, and for each value that variables originate from.
    inputs: list[Value]
    originals: dict[Value, Value]
    # The variable of each x, unless y does not need it.
    xs: dict[Value, Var]
    plain_loops: dict[str, PlainLoop]
    # The constants that a run could feed, but whose values the program takes for granted.
    fixed: list[Value]


def region_between(xs: Sequence[Value], y: Value, boundary: Sequence[Value]) -> Region:
    """`boundary` is what comes into the `while_loop` or `cond` that is being built, if any."""
    _require_always_live(xs, boundary)
    tapped = _computed_from(xs, y, boundary)
    starts = [*(x for x in xs if x not in tapped), *boundary]
    inputs = list(dict.fromkeys([*starts, *_feedable(needed_nodes([y], starts))]))
    part = _extract([y], inputs, boundary)
    _skip_inner_reads(part)
    originals = {copy: value for value, copy in part.copies.items()}
    marked = [*(part.copies[x] for x in xs if x in tapped and x in part.copies), *_renamed(part)]
    taps = {copy: _tap(copy) for copy in dict.fromkeys(marked)}
    originals.update({tap: originals[copy] for copy, tap in taps.items()})
    fetch = taps.get(part.fetches[0], part.fetches[0])
    checked = _check(part, [fetch])
    try:
        program = recover(checked, part.feeds, [fetch])
    except Unstructured as reason:
        raise BuildError(f"Cannot differentiate {y.name!r}: {reason}. Give the loop a regular shape.") from None
    # The other passes let one value stand for an equal one, but a later gradient may be by just one of the two.
    optimise(program, (hoist, prune))
    variables = dict(zip(inputs, program.inputs))
    for step in program.block.steps:
        if isinstance(step, Apply) and step.node.op is TAP:
            variables[originals[step.node.outputs[0]]] = step.outputs[0]
    assert checked.liveness is not None
    loops = {
        frame.name: _plain_loop(each, checked.logic, originals) for frame, each in checked.liveness.children.items()
    }
    plain_loops = {name: loop for name, loop in loops.items() if loop is not None}
    fixed = [originals[node.outputs[0]] for node in part.graph.nodes if node.kind == "Constant" and not node.controls]
    return Region(program, inputs, originals, {x: variables[x] for x in xs if x in variables}, plain_loops, fixed)


def program_between(inputs: Sequence[Value], results: Sequence[Value]) -> Program:
    """The structured form of a whole graph that the builder's loops and branches have made."""
    part = _extract(results, inputs, [])
    program = recover(_check(part, part.fetches), part.feeds, part.fetches)
    optimise(program)
    return program


def scope_boundary(scope: Scope, y: Value, xs: Sequence[Value]) -> list[Value]:
    """The values that come into a `while_loop` or `cond` from outside. A gradient there is that of one pass."""
    graph = y.node.graph
    admitted = {
        outer: inner for outer, inner in scope.admitted.items() if inner is not outer and graph.owns(inner.node)
    }
    variables = sorted(filter(_is_open, scope.members), key=lambda node: node.index)
    boundary = list(dict.fromkeys([*admitted.values(), *(node.outputs[0] for node in variables)]))
    read = {y, *_read_by(needed_nodes([y], boundary))}
    outer_values = [outer for outer, inner in admitted.items() if inner in read and not _is_open(outer.node)]
    hidden = _read_by(needed_nodes(outer_values))
    for x in filter(hidden.__contains__, xs):
        for outer in outer_values:
            if admitted[outer] is not admitted.get(x) and x in _read_by(needed_nodes([outer])):
                raise BuildError(
                    f"Cannot differentiate by {x.name!r} here: the result also depends on it through "
                    f"{outer.name!r}, which is made outside this loop or branch. Compute that inside."
                )
    return boundary


def read_from_before(since: int, results: Sequence[Value], boundary: Sequence[Value]) -> list[Value]:
    """The older values from which the nodes from position `since` on compute some results."""
    newer = [node for node in needed_nodes(results, boundary) if node.index >= since]
    return [
        value for node in newer for value in node.wired_inputs() if value.node.index < since and not value.is_literal
    ]


def _skip_inner_reads(part: Extract) -> None:
    """The builder reads a variable on its way into a loop or branch. That value holds unless the inside assigns."""
    changing = assigned(part.graph.nodes)
    for node in part.graph.nodes:
        is_steady = node.kind == READ and node.attributes["variable"] not in changing
        if is_steady and node.attributes["order"] == BY_PROGRAM and node.input(0).node.kind in (ENTER, SWITCH):
            skip_read(node)


def _is_open(node: Node) -> bool:
    return any(value is PENDING for value in node.inputs)


def _read_by(nodes: Iterable[Node]) -> set[Value]:
    return {value for node in nodes for value in node.wired_inputs()}


def _computed_from(xs: Sequence[Value], y: Value, boundary: Sequence[Value]) -> set[Value]:
    """The values between the xs and y that follow from one of the xs."""
    needed, stack, found = set(needed_nodes([y], boundary)), list(xs), set[Value]()
    while stack:
        for reader, _ in stack.pop().uses:
            if reader in needed and found.isdisjoint(reader.outputs):
                found.update(reader.outputs)
                stack += reader.outputs
    return found.difference(boundary)


def _feedable(nodes: Sequence[Node]) -> list[Value]:
    """The sources that must be read at run time, since a run may feed them. Shapes and axes are taken as they are."""
    sizes = [
        value
        for node in nodes
        if Trait.INTEGER_DATA not in node.op.traits and any(is_continuous(each.type) for each in node.outputs)
        for value in node.wired_inputs()
        if _is_integer(value) and value.facts.elements is not None
    ]
    # A size that is not known, or is that of another tensor, does not follow from any constant's elements.
    ends = [
        each
        for node in nodes
        for each in node.outputs
        if each.facts.elements is None or Trait.MEASURES in node.op.traits
    ]
    fixed = {
        node
        for node in needed_nodes(sizes, ends)
        if node.kind == "Constant" and node.outputs[0].ndim and _is_integer(node.outputs[0])
    }
    constants = {node for node in nodes if node.kind == "Constant" and not node.controls} - fixed
    return [node.outputs[0] for node in nodes if node.kind == PLACEHOLDER or node in constants]


def _is_integer(value: Value) -> bool:
    return value.dtype is not None and kind_of(value.dtype) == "int"


def _renamed(part: Extract) -> list[Value]:
    """The results of Identity outside loops and branches. The gradient must read those, not what they rename."""
    found = [each for each in part.copies.values() if each.node.kind == "Identity" and is_continuous(each.type)]
    liveness = _check(part, part.fetches).liveness if found else None
    return [each for each in found if liveness is not None and liveness.live.get(each) == ALWAYS]


def _tap(value: Value) -> Value:
    graph, readers = value.node.graph, list(value.uses)
    tap = graph.add_node(TAP, [value], {}, 1, f"{value.name}/tap").outputs[0]
    graph.update_inputs([(reader, index, tap) for reader, index in readers])
    return tap


def _extract(fetches: Sequence[Value], inputs: Sequence[Value], boundary: Sequence[Value]) -> Extract:
    part = extract(fetches, inputs, PLACEHOLDER_OP, unrounds=False)
    for value in boundary:
        part.copies[value].facts = Facts(settled_type(value))
    part.graph.infer_from(reader for value in boundary for reader, _ in part.copies[value].uses)
    return part


def _check(part: Extract, fetches: Sequence[Value]) -> Checked:
    checked = check_nodes(part.graph.nodes, fetches, is_cut=True)
    if checked.faults:
        raise GraphError(checked.faults)
    return checked


def _require_always_live(xs: Sequence[Value], boundary: Sequence[Value]) -> None:
    computed = [x for x in xs if x.node.inputs or x.node.controls]
    part = _extract(computed, boundary, boundary)
    try:
        liveness = _check(part, part.fetches).liveness
    except GraphError as error:
        raise BuildError(f"Each of the xs of a gradient must have one value per run. {error}") from None
    for x, copy in zip(computed, part.fetches):
        if liveness is not None and liveness.of(copy) != ALWAYS:
            raise BuildError(f"Cannot differentiate by {x.name!r}: it is inside a branch. Use a tensor from before it.")


def _plain_loop(frame: Liveness, logic: Conditions, originals: Mapping[Value, Value]) -> PlainLoop | None:
    atom, *sides = logic.decisions[frame.continues]
    if not frame.regular or sorted(sides) != [NEVER, ALWAYS] or (predicate := frame.atoms[atom].value) is None:
        return None
    starts = [list(forward_inputs(node).values()) for node in frame.channels]
    is_plain = (
        all(node.kind == MERGE for node in frame.channels)
        and all(len(each) == 1 and each[0].node.kind == ENTER for each in starts)
        and all(each.kind != "entered" for each in frame.atoms.values())
        and all(frame.fires[node] == logic.negated(frame.continues) for node in frame.frame.of_kind(EXIT))
    )
    if not (starts and is_plain):
        return None
    return PlainLoop(originals[starts[0][0]].node, originals[predicate], int(sides[1] == ALWAYS))
