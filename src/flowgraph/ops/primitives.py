"""The control-flow primitives and the sources of values. Engines give the primitives their meaning."""

from __future__ import annotations

from typing import Any

from flowgraph.ir.arrays import Array, as_token
from flowgraph.ir.dtypes import BOOL, INT32
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import PENDING, Graph, Node
from flowgraph.ir.op import Attribute, Kernel, Op, Trait, TypeRule
from flowgraph.ir.types import UNKNOWN, TensorType, Type, join
from flowgraph.ops import registry
from flowgraph.ops.registry import OWN
from flowgraph.ops.signatures import BOOLS, like_first_input, own_op, schema


def _primitive(
    name: str, signature: str, infer: TypeRule, doc: str, traits: Trait = Trait.NONE, **attributes: Attribute
) -> Op:
    return registry.add(Op(OWN, name, 1, schema(signature, {"B": BOOLS}, attributes, doc), infer, traits=traits))


def _merged(node: Node) -> list[Type]:
    if not node.inputs or any(value is None for value in node.inputs):
        raise BuildError("it needs at least one input, and none may be None. Use `PENDING` for a back edge.")
    inputs = [(index, node.input(index)) for index in range(len(node.inputs)) if node.inputs[index] is not PENDING]
    result = inputs[0][1].type if inputs else UNKNOWN
    for index, value in inputs[1:]:
        joined = join(result, value.type)
        if joined is None:
            raise BuildError(
                f"input {inputs[0][0]} is {inputs[0][1].type}, but input {index}, {value.name!r}, is {value.type}. "
                "A shape may differ between the inputs of a Merge, but not the dtype. Convert one with `.astype(...)`."
            )
        result = joined
    return [result, TensorType(INT32, ())]


def _entered(node: Node) -> list[Type]:
    if not node.attributes["frame_name"]:
        raise BuildError("its frame name is empty, which is the root frame's. Give the loop a name.")
    if node.attributes["parallel_iterations"] < 1:
        raise BuildError(f"parallel_iterations is {node.attributes['parallel_iterations']}. Make it 1 or more.")
    return like_first_input(node)


def _constant_type(node: Node) -> list[Type]:
    return [TensorType(node.attributes["value"].dtype, node.attributes["value"].shape)]


def _constant_kernel(node: Node) -> Kernel:
    token = as_token(node.attributes["value"])
    return lambda: token


_primitive(
    "Enter", "data: T -> output: T", _entered,
    "Sends a token to iteration 0 of a child frame or, if `is_constant`, to all its iterations.", Trait.FORWARDS,
    frame_name=Attribute("string", required=True), is_constant=Attribute("int", 0),
    parallel_iterations=Attribute("int", 10),
)  # fmt: skip
_primitive("Merge", "inputs* -> output, value_index", _merged, "Passes on its one live input, and that one's position.")
_primitive(
    "Switch", "data: T, pred: B -> output_false: T, output_true: T", like_first_input,
    "Sends `data` to port 1 if `pred` is true, else to port 0. The other port is dead.", Trait.FORWARDS,
)  # fmt: skip
_primitive("Exit", "data: T -> output: T", like_first_input, "Sends a token to the parent frame, once.", Trait.FORWARDS)
_primitive("NextIteration", "data: T -> output: T", like_first_input, "Sends a live token to the next iteration.")
_primitive(
    "LoopCond", "input: B -> output: B", like_first_input, "Marks a loop's predicate. It is optional.", Trait.FORWARDS
)
_primitive("ControlTrigger", " -> ", lambda node: [], "Waits for its control inputs, live or dead, and is always live.")
PLACEHOLDER_OP = _primitive(
    "Placeholder", " -> output", lambda node: [node.attributes["type"]],
    "An input of the graph. `default` serves the runs that do not feed it.",
    type=Attribute("type", required=True), default=Attribute("tensor"),
)  # fmt: skip

_VALUE = {"value": Attribute("tensor", required=True)}
_LITERAL_DOC = "A constant operand. It is in no frame and sends no token: any node may read it, and never waits for it."
registry.add(
    Op(
        OWN,
        "Literal",
        1,
        schema(" -> output", {}, _VALUE, _LITERAL_DOC),
        _constant_type,
        _constant_kernel,
        traits=Trait.CONSTANT,
    )
)

# A node holds its value as a tensor. ONNX's other ways to write one are turned into that by the reader.
registry.add(
    Op(
        "",
        "Constant",
        25,
        schema(" -> output: T", {}, _VALUE, "A constant."),
        _constant_type,
        _constant_kernel,
        traits=Trait.CONSTANT,
    )
)
registry.add(
    Op(
        "",
        "Identity",
        25,
        schema("input: V -> output: V", doc="Its input."),
        like_first_input,
        lambda _: lambda x: x,
        traits=Trait.FORWARDS,
    )
)


@own_op("NoOp", " -> ", lambda node: [])
def no_op() -> tuple[()]:
    """Does nothing. It gathers control edges."""
    return ()


NOT_A_SCALAR = "a predicate must be a bool of rank 0; reduce it with `.any()` or `.all()`"


@own_op("CheckPredicate", "pred -> ", lambda node: [])
def check_predicate(pred: Array) -> tuple[()]:
    """Fails unless its input is a bool of rank 0, as a Switch does."""
    if pred.shape != () or pred.dtype != BOOL:
        raise ValueError(NOT_A_SCALAR)
    return ()


CHECK_PREDICATE_OP = registry.lookup("CheckPredicate", OWN)


def lone_node(op: Op, inputs: int, outputs: int, name: str, **attributes: Any) -> Node:
    """A node in a graph of its own, on inputs of any type, for a step that the user's graph has no node for."""
    graph = Graph()
    operands = graph.add_node(PLACEHOLDER_OP, [], {"type": UNKNOWN}, 1, f"{name}/input").outputs
    return graph.add_node(op, operands * inputs, attributes, outputs, name)
