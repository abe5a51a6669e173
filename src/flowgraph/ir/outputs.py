"""Guessing the outputs of a graph that declares none."""

from __future__ import annotations

import re
from collections.abc import Sequence

from flowgraph.ir.node import (
    ENTER,
    EXIT,
    LITERAL,
    LOOP_COND,
    NEXT_ITERATION,
    PLACEHOLDER,
    SWITCH,
    VARIABLE,
    Node,
    Value,
)

_NEVER_RESULTS = frozenset({PLACEHOLDER, VARIABLE, LITERAL, "Constant", ENTER, SWITCH, NEXT_ITERATION, LOOP_COND})
_UNNAMED_EXIT = re.compile(r"\bExit(_\d+)?$")
# The name of the node that gives an entry of `tensor.shape`.
SIZE_NAME = "size_of_axis"
_SIZE = re.compile(rf"\b{SIZE_NAME}(_\d+)?$")


def is_size(node: Node) -> bool:
    return node.kind == "Squeeze" and _SIZE.search(node.name) is not None


def unread_results(nodes: Sequence[Node]) -> list[Value]:
    """The `meant` results of the nodes that nothing reads or waits for."""
    awaited = {control for node in nodes for control in node.controls}
    # A size that was only looked at, as in `_, columns = x.shape`, is neither a result nor a reader.
    sizes = [node for node in nodes if is_size(node) and not node.outputs[0].uses and node not in awaited]
    idle = {*sizes, *(value.node for node in sizes for value in node.wired_inputs())}
    candidates = [node for node in nodes if node.outputs and node.kind not in _NEVER_RESULTS and node not in awaited]
    unread = [node for node in candidates if all(reader in idle for value in node.outputs for reader, _ in value.uses)]
    return meant([node.outputs[0] for node in unread if node not in idle], nodes)


def meant(unread: Sequence[Value], nodes: Sequence[Node]) -> list[Value]:
    """The unread values that look like results: those outside all loops, but for a used loop's unnamed spare Exits."""
    # The frames around each node's outputs, as its older inputs tell. That serves for a broken graph too.
    around: dict[Node, tuple[str, ...]] = {}
    loop_of_exit: dict[Node, tuple[str, ...]] = {}
    for node in nodes:
        senders = [*(value.node for value in node.wired_inputs()), *node.controls]
        frames = max((around[sender] for sender in senders if sender in around), key=len, default=())
        if node.kind == ENTER:
            frames = (*frames, node.attributes["frame_name"])
        elif node.kind == EXIT:
            loop_of_exit[node], frames = frames, frames[:-1]
        around[node] = frames
    used_loops = {loop for node, loop in loop_of_exit.items() if node.outputs[0].uses}
    spare = {node for node, loop in loop_of_exit.items() if loop in used_loops and _UNNAMED_EXIT.search(node.name)}
    return [value for value in unread if not around[value.node] and value.node not in spare]
