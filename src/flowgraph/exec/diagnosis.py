"""The errors of runs in which a token is dead or doubled, each traced back to its cause."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from flowgraph.control.checks import race_advice
from flowgraph.control.frames import is_back_edge, senders
from flowgraph.exec.tokens import NOTHING, Dead, Instance, Iteration, only_first
from flowgraph.ir.errors import RunError
from flowgraph.ir.graph import ENTER, EXIT, MERGE, NEXT_ITERATION, Node, Value
from flowgraph.ir.trace import Path, where


def race(merge: Node, one: int, other: int, path: Path) -> RunError:
    first, second = (merge.input(index) for index in sorted((one, other)))
    found = f"{merge} got two live inputs{where(path)}, {first.name!r} and {second.name!r}, and cannot choose."
    return RunError(f"{found} {race_advice(merge, first, second)}")


def exited_twice(node: Node, earlier: int, path: Path) -> RunError:
    *outer, (frame, iteration) = path
    first, second = sorted((earlier, iteration))
    return RunError(
        f"{node} was live in iterations {first} and {second} of frame {frame!r}{where(tuple(outer))}, but can deliver "
        "only once. Connect it to the port of a Switch that the loop body does not use."
    )


def fetched_twice(value: Value) -> RunError:
    return RunError(f"{value.name!r} was live in several iterations of the root frame. Fetch it from behind a Switch.")


def no_value(fetch: Value, token: Any, unfinished: Iterable[Instance]) -> RunError:
    if isinstance(token, Dead) and token.starved is None:
        port, other = ("true", "false") if token.port else ("false", "true")
        return RunError(
            f"{fetch.name!r} is dead: it lies behind the {port} port of {token.node}, whose predicate "
            f"{token.node.input(1).name!r} was {other}. Fetch a Merge of both sides, or change the predicate."
        )
    if isinstance(token, Dead) and token.starved is not None:
        cause = _starvation(token.starved.instance.first_stuck or token.starved, token.node)
        return RunError(f"{fetch.name!r} has no value, since {token.node} never got a token. {cause}")
    stuck = [each.first_stuck or next(iter(each.iterations), None) for each in unfinished]
    causes = [_starvation(each, None) for each in stuck if each is not None and each.waiting]
    return RunError(f"{fetch.name!r} has no value, since {fetch.node} never fired. {next(iter(causes), '')}".strip())


def _starvation(iteration: Iteration, exit_node: Node | None) -> str:
    """Walks back from a node that waited in vain, to where the missing token should have come from."""
    missing = {
        station.node: [
            sender
            for sender, token in zip([*_slots(station.node), *station.controls], tokens)
            if token is NOTHING and sender is not None
        ]
        for station, tokens in iteration.waiting.items()
    }
    waiter = next(iter(missing), exit_node)
    if waiter is None:
        return ""
    reader, seen = waiter, set[Node]()
    while True:
        seen.add(reader)
        absent = missing.get(reader) or senders(reader)
        if reader.kind == MERGE and iteration.number > 0:
            absent = [value.node for value in reader.wired_inputs() if is_back_edge(value, reader)] or absent
        source = next((each for each in absent if each not in seen), None)
        if source is None or source.kind in (ENTER, EXIT, NEXT_ITERATION):
            break
        reader = source
    waited = f"{reader} waited{where(iteration.path())} for {source or 'its input'}"
    if source is not None and only_first(source) and iteration.number > 0:
        return f"{waited}, which delivers only in iteration 0. Enter it with `is_constant=True`, or add a back edge."
    if source is not None and source.kind == NEXT_ITERATION:
        reason = "was not live in the iteration before" if iteration.number else "delivers nothing in iteration 0"
        return f"{waited}, which {reason}. Make the back edges of all loop variables live together."
    return f"{waited}, which never fired. Check that all Enters of a frame fire in the same iteration of its parent."


def _slots(node: Node) -> list[Node | None]:
    return [None if value is None else value.node for value in node.inputs]


def unassigned(node: Node, path: Path) -> RunError:
    return RunError(
        f"{node} failed{where(path)}: the variable {node.attributes['variable']!r} has no value yet. Run the node that "
        "initialises it first, or set it in `session.variables`."
    )
