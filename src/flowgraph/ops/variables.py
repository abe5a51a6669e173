"""The ops of variables. Like the primitives they have no kernels: engines give them their meaning.

A Variable node declares a variable, and its attribute `initial` is the value that every session starts from. So a
reader of files gives a variable its value with `set_initial(graph, {name: array})`, or adds the node with `initial=`.
Without one, the variable has no value until a run assigns it. Nodes with the same attribute `variable` mean the same
variable.

An *access* names its variable in the attribute `variable`. Its first input comes from the Variable node, through any
Enters and Switches, and only places it in a frame and a branch. Its attribute `order` says when it happens, as far as
edges do not. A fetch of a Variable node whose own `order` is late gives the value that the run leaves behind.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array, frozen_view, to_array
from flowgraph.ir.dtypes import BOOL
from flowgraph.ir.errors import BuildError, FeedError, suggest
from flowgraph.ir.graph import MERGE, NEXT_ITERATION, PENDING, Graph, Node, Value
from flowgraph.ir.node import VARIABLE
from flowgraph.ir.op import Attribute, Op, Trait, TypeRule
from flowgraph.ir.types import TensorType, Type
from flowgraph.ops import registry
from flowgraph.ops.registry import OWN
from flowgraph.ops.signatures import like_first_input, schema

READ, ASSIGN, HAS_VALUE = "flowgraph.ReadVariable", "flowgraph.AssignVariable", "flowgraph.VariableHasValue"
CLEAR = "flowgraph.ClearVariable"
CHANGES = frozenset({ASSIGN, CLEAR})
ACCESSES = CHANGES | {READ, HAS_VALUE}
# Only edges may order it. It happens in the order of the nodes. It goes first if it can. It goes last if it can.
BY_EDGES, BY_PROGRAM, EARLY, LATE = ORDERS = ("edges", "program", "early", "late")


def _declared(node: Node) -> list[Type]:
    type_, initial = node.attributes["type"], node.attributes.get("initial")
    if not isinstance(type_, TensorType):
        raise BuildError(f"a variable holds a tensor, and not {type_}.")
    if initial is not None and not (initial.dtype == type_.dtype and type_.admits(initial.shape)):
        raise BuildError(f"it is {type_}, but starts as {TensorType(initial.dtype, initial.shape)}. Change one.")
    return [type_]


def _add(name: str, signature: str, infer: TypeRule, doc: str, **attributes: Attribute) -> Op:
    def checked(node: Node) -> Any:
        if node.attributes["order"] not in ORDERS:
            raise BuildError(f"its order is {node.attributes['order']!r}. Use one of {', '.join(ORDERS)}.")
        return infer(node)

    attributes |= {"variable": Attribute("string", required=True), "order": Attribute("string", BY_EDGES)}
    described = schema(signature, {}, attributes, doc)
    return registry.add(Op(OWN, name, 1, described, checked, deterministic=False, traits=Trait.STATEFUL))


_add(
    "Variable", " -> start", _declared, "Declares a variable, and gives its value at the start of the run.",
    type=Attribute("type", required=True), initial=Attribute("tensor"),
)  # fmt: skip
_add("ReadVariable", "start: T -> value: T", like_first_input, "The present value of a variable.")
_add("AssignVariable", "start: T, value: T -> new: T", like_first_input, "Gives a variable a value, and passes it on.")
_add(
    "ClearVariable", "start -> had", lambda node: [TensorType(BOOL, ())], "Takes away the value of a variable, if any."
)
_add("VariableHasValue", "start -> answer", lambda node: [TensorType(BOOL, ())], "Whether a variable can be read.")


def declarations(nodes: Iterable[Node]) -> dict[str, Node]:
    """The first Variable node of each variable, by the variable's name."""
    found: dict[str, Node] = {}
    for node in nodes:
        if node.kind == VARIABLE:
            found.setdefault(node.attributes["variable"], node)
    return found


def assigned(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(node.attributes["variable"] for node in nodes if node.kind in CHANGES))


def fetched_late(fetches: Iterable[Value], changing: Sequence[str]) -> dict[int, int]:
    """For each fetch that is to give a variable's new value, its position and that of the variable in `changing`."""
    attributes = [each.node.attributes if each.node.kind == VARIABLE else {} for each in fetches]
    late = {position: each["variable"] for position, each in enumerate(attributes) if each.get("order") == LATE}
    return {position: changing.index(name) for position, name in late.items() if name in changing}


def declaration_behind(value: Value, through: Iterable[str] = ()) -> Node | None:
    """The one Variable that a value comes from, by way of nodes that pass a value on and of the kinds `through`."""
    passing, stack, seen, found = {MERGE, NEXT_ITERATION, *through}, [value], set[Node](), list[Node]()
    while stack:
        if (each := stack.pop()) is PENDING or (node := each.node) in seen:
            continue
        seen.add(node)
        if node.kind == VARIABLE:
            found.append(node)
        elif node.kind in passing or Trait.FORWARDS in node.op.traits:
            stack += node.wired_inputs() if node.kind == MERGE else [node.input(0)]
        else:
            return None
    return found[0] if len(declarations(found)) == 1 else None


def read_as_fed(part: Graph, feeds: Iterable[Value]) -> None:
    """In the private copy of a graph, makes the reads of each variable that is fed give the feed."""
    fed = declarations(value.node for value in feeds)
    for node in part.nodes if fed else ():
        if node.kind in ACCESSES and (name := node.attributes["variable"]) in fed:
            if node.kind != READ:
                raise FeedError(
                    f"Cannot feed the variable {name!r}, as {node} needs it. Set it in `session.variables`."
                )
            skip_read(node)


def skip_read(read: Node) -> None:
    """Makes a read in the private copy of a graph pass on its input, which must be known to be up to date."""
    read.op, read.kind, read.attributes = registry.lookup("Identity"), "Identity", {}


def checked_value(declared: Mapping[str, Node], name: str, data: Any) -> Array:
    """Some data as a value of a variable, which nothing else can change."""
    if name not in declared:
        hint = suggest(str(name), declared) or f" It has: {', '.join(map(repr, list(declared)[:20])) or 'none'}."
        raise FeedError(f"The graph has no variable {name!r}.{hint}")
    type_ = declared[name].attributes["type"]
    try:
        array = to_array(data, type_.dtype)
        if not type_.admits(array.shape):
            raise ValueError(f"its shape is {array.shape}; reshape it")
    except ValueError as error:
        raise FeedError(f"The value for the variable {name!r} must be {type_}, but {error}.") from None
    return frozen_view(np.array(array, order="C"))


def set_initial(graph: Graph, values: Mapping[str, Any]) -> None:
    """Makes sessions start some variables from these values. It changes nothing if it fails."""
    with graph.lock:
        declared = declarations(graph.nodes)
        arrays = {name: checked_value(declared, name, data) for name, data in values.items()}
        for node in graph.nodes:
            name = node.attributes["variable"] if node.kind == VARIABLE else None
            # A run may need a later declaration without the first.
            if name in arrays and (node is declared[name] or not node.controls):
                node.attributes = node.attributes | {"initial": arrays[name]}
        graph.version += 1
