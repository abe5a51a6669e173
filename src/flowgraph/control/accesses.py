"""The order in which a run reads and assigns its variables.

Within an iteration, accesses happen one at a time in the frame's `order`, and an inner loop counts as one access. That
order follows the edges, and beyond those each access's attribute `order`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from flowgraph.control.conditions import NEVER, Conditions
from flowgraph.control.frames import Frame, Frames, earlier_items, fault
from flowgraph.control.liveness import Liveness
from flowgraph.ir.errors import Fault
from flowgraph.ir.graph import Node
from flowgraph.ir.node import VARIABLE
from flowgraph.ops.variables import BY_EDGES, BY_PROGRAM, CHANGES, assigned, declarations


def undeclared(nodes: Sequence[Node], frames: Frames) -> Iterator[Fault]:
    declared = declarations(nodes)
    for node in (*frames.root.accesses, *(node for node in nodes if node.kind == VARIABLE)):
        name, start = node.attributes["variable"], (node.inputs or node.outputs)[0]
        if name not in declared:
            yield fault(
                f"{node} uses the variable {name!r}, but no input leads to it. Make that its first input.", node
            )
        elif start is not None and start.dtype not in (None, declared[name].outputs[0].dtype):
            yield fault(f"{node} takes {name!r} for {start.type}, unlike {declared[name]}. Change one.", node)


def unordered(
    frame: Liveness, frames: Frames, logic: Conditions, *, strictly: bool, is_one_run: bool
) -> Iterator[Fault]:
    """For each variable, an assignment and another access that are needed together but that nothing orders.

    Unless it checks `strictly`, it accepts those of imported graphs, which have a fixed order.
    """
    order, changing = frame.frame.order, set(assigned(frame.frame.accesses))
    placed = [
        (node, item) for item in order for node in frames.accesses_of(item) if node.attributes["variable"] in changing
    ]
    kinds = {node.attributes["order"] for node, _ in placed}
    if not (kinds - {BY_PROGRAM} if strictly else BY_EDGES in kinds):
        return
    # For each item, the accessing items that it is or follows, as bits.
    bits = {item: 1 << position for position, item in enumerate(dict.fromkeys(item for _, item in placed))}
    follows: dict[Node | Frame, int] = {}
    for item in order:
        follows[item] = bits.get(item, 0)
        for earlier in earlier_items(item, frames):
            follows[item] |= follows[earlier]
    together = set(follows.values()) if not is_one_run and frame.frame.parent is None else {-1}

    def is_live(item: Node | Frame) -> int:
        return frame.guards[item] if isinstance(item, Frame) else frame.fires[item]

    def clash(first: Node, before: Node | Frame, second: Node, after: Node | Frame) -> bool:
        orders, both = {first.attributes["order"], second.attributes["order"]}, bits[before] | bits[after]
        return (
            not CHANGES.isdisjoint((first.kind, second.kind))
            and not follows[after] & bits[before]
            and (orders != {BY_PROGRAM} if strictly else BY_EDGES in orders)
            and logic.both(is_live(before), is_live(after)) != NEVER
            and any(mask & both == both for mask in together)
        )

    seen: dict[str, list[tuple[Node, Node | Frame]]] = {name: [] for name in changing}
    for node, item in placed:
        if (name := node.attributes["variable"]) not in seen:
            continue
        if other := next((first for first, before in seen[name] if clash(first, before, node, item)), None):
            message = f"{other} and {node} both use the variable {name!r}, which changes, and no edge orders them."
            yield fault(f"{message} Make one wait for the other with a control edge.", other, node)
            del seen[name]
        else:
            seen[name].append((node, item))
