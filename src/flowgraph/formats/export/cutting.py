"""The program between the inputs and outputs that a user chose, with the fixed tensors folded in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from flowgraph.control.checks import check_nodes
from flowgraph.control.frames import first_inner
from flowgraph.control.recover import Unstructured, recover
from flowgraph.control.structured import Apply, Program, Require, Var, walk
from flowgraph.exec.values import feed_token
from flowgraph.ir.arrays import Array, frozen_view
from flowgraph.ir.errors import FeedError, FileError, GraphError
from flowgraph.ir.extract import extract
from flowgraph.ir.graph import PLACEHOLDER, Graph, Node, Value
from flowgraph.ir.types import ListType, OpaqueType, TensorType, is_known
from flowgraph.ops.primitives import PLACEHOLDER_OP
from flowgraph.ops.registry import lookup
from flowgraph.ops.variables import assigned, declarations, fetched_late, read_as_fed
from flowgraph.passes import thread_variables

Keys = Sequence[Value | str] | None


@frozen(eq=False)
class Input:
    name: str
    default: Array | None
    # Whether the file has it even if no output reads it, and whether the file may have it at all.
    is_kept: bool
    is_allowed: bool


@frozen(eq=False)
class Cut:
    program: Program
    inputs: list[Input]
    output_names: list[str]


def cut_out(graph: Graph, inputs: Keys, outputs: Keys, fixed: Mapping[Any, Any]) -> Cut:
    if not isinstance(fixed, Mapping):
        raise FileError(f"`fixed` is {fixed!r:.60}. Give a dict with a value for each tensor or name.")
    targets = {key: graph.target(key) for key in outputs or ()}
    named = graph.outputs if outputs is None else [key for key in outputs if isinstance(targets[key], Value)]
    fetches, effects = graph.values(named), [each for each in targets.values() if isinstance(each, Node)]
    if not (fetches or effects):
        raise FileError("there are no outputs. Name some with `outputs`.")
    constants = {graph.value(key): _constant(graph.value(key), data) for key, data in fixed.items()}
    is_whole = not fixed and set(fetches) == set(graph.outputs)
    offered = _offered_inputs(graph, inputs, constants, is_whole)
    _refuse_inner_tensors([*offered, *constants])
    part = extract(fetches, [*offered, *constants], PLACEHOLDER_OP, effects)
    read_as_fed(part.graph, [*offered, *constants])
    for value in part.feeds[: len(offered)]:
        if value.uses and (isinstance(value.type, ListType | OpaqueType) or not is_known(value.type)):
            raise FeedError(f"{value.name!r} is {value.type}, which an ONNX input cannot be. Cut at a typed tensor.")
    _turn_into_constants(part.graph, dict(zip(part.feeds[len(offered) :], constants.values())))
    checked = check_nodes(part.graph.nodes, part.fetches)
    # An unsupported op does no harm in a branch that folds away, so those are looked for again in the program.
    stand_ins = {node.name for node in part.graph.nodes if _is_stand_in(node)}
    if faults := [each for each in checked.faults if not stand_ins.issuperset(each.nodes)]:
        raise GraphError(faults)
    try:
        program = recover(checked, part.feeds[: len(offered)], part.fetches)
    except Unstructured as reason:
        raise FileError(f"ONNX's Loop and If cannot express the graph: {reason}. Save it as .flow.") from None
    _refuse_stand_ins(program)
    _refuse_certain_failure(program)
    changing = _thread_variables(program, part.graph)
    new_values = [f"{each.name}/new" for each in changing]
    return Cut(program, [*offered.values(), *changing], [*map(_name, named), *new_values])


def _thread_variables(program: Program, part: Graph) -> list[Input]:
    """Freezes the variables that are only read. Each of the others becomes an input, and its new value an output."""
    initial = {name: node.attributes.get("initial") for name, node in declarations(part.nodes).items()}
    changing = sorted(assigned(part.nodes), key=list(initial).index)
    starts = {}
    for name, node in declarations(part.nodes).items():
        if name in changing:
            starts[name] = Var(name, node.outputs[0].type)
        elif (value := initial[name]) is not None:
            starts[name] = Var.of(value, name)
        else:
            raise FileError(f"the variable {name!r} has no value. Give it one in a session, and save the session.")
    thread_variables(program, starts, changing)
    results = program.block.results
    for position, variable in fetched_late(part.outputs, changing).items():
        results[position] = results[variable - len(changing)]
    return [Input(name, initial[name], is_kept=True, is_allowed=True) for name in changing]


def _name(key: Value | str) -> str:
    return key if isinstance(key, str) else key.name


def _constant(value: Value, data: Any) -> Array:
    if not isinstance(value.type, TensorType):
        raise FeedError(f"{value.name!r} is {value.type}, and only a tensor can be fixed. Leave it as an input.")
    return frozen_view(np.asarray(feed_token(value, data)))


def _offered_inputs(graph: Graph, inputs: Keys, constants: Mapping[Value, Array], is_whole: bool) -> dict[Value, Input]:
    """All that may turn out to be an input. Which of them the outputs read shows only after folding."""
    offered: dict[Value, Input] = {}
    for key in inputs or ():
        if (value := graph.value(key)) in offered:
            raise FeedError(f"{_name(key)!r} is listed twice among the inputs. Keep one.")
        offered[value] = Input(_name(key), _default(value), is_kept=True, is_allowed=True)
    for value in graph.inputs:
        if inputs is None:
            offered[value] = Input(value.name, _default(value), is_kept=is_whole, is_allowed=True)
        elif value not in offered and value.node.kind == PLACEHOLDER and _default(value) is None:
            offered[value] = Input(value.name, None, is_kept=False, is_allowed=False)
    return {value: each for value, each in offered.items() if value not in constants}


def _default(value: Value) -> Array | None:
    return value.node.attributes.get("default") if value.node.kind == PLACEHOLDER else None


def _refuse_inner_tensors(values: Sequence[Value]) -> None:
    if (found := first_inner(values)) is not None:
        value, frame = found
        raise FeedError(
            f"Cannot cut at {value.name!r}: {value.node} is inside {frame}, where it has a value per iteration. "
            "Choose what goes into the loop's Enter, or comes out of its Exit."
        )


def _turn_into_constants(graph: Graph, arrays: Mapping[Value, Array]) -> None:
    """Unlike a placeholder's default, a constant also settles the shapes that follow from it."""
    for value, array in arrays.items():
        value.node.op, value.node.kind, value.node.attributes = lookup("Constant"), "Constant", {"value": array}
    graph.infer_from(value.node for value in arrays)


def _is_stand_in(node: Node) -> bool:
    return node.op.prepare is None and bool(node.op.problem)


def _refuse_stand_ins(program: Program) -> None:
    nodes = [step.node for step in walk(program.block) if isinstance(step, Apply) and _is_stand_in(step.node)]
    if firsts := {(node.kind, node.op.problem): node for node in reversed(nodes)}.values():
        listed = "; ".join(f"{node}: {node.op.problem}" for node in reversed(firsts))
        raise FileError(f"some ops are not supported: {listed}. Choose inputs and outputs that leave them out.")


def _refuse_certain_failure(program: Program) -> None:
    for step in program.block.steps:
        if isinstance(step, Require) and step.test.constant is not None and not step.test.constant:
            raise FileError(
                f"no run can succeed: {step.node} is dead, or gets two live tokens. "
                "Choose other outputs or inputs, or fix the inputs to other values."
            )
