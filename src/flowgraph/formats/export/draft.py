"""The model in the making: an acyclic graph of ops in their current form, in which If and Loop have bodies.

It is built like any graph, so numpy's operators, type inference and the folding of small constants all work on it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from attrs import frozen

from flowgraph.builder.operands import Operand
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import BOOL, INT64, STRING, DType
from flowgraph.ir.errors import Error, FileError
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.inference import Facts
from flowgraph.ir.op import Op
from flowgraph.ir.types import UNKNOWN, TensorType, Type, join
from flowgraph.ops.registry import lookup

# Protobuf reads messages 100 deep, and each subgraph takes three of those levels.
MOST_NESTED = 30
FLAG, COUNT = TensorType(BOOL, ()), TensorType(INT64, ())


class Inexpressible(Error):
    """Its message is a reason and a remedy. `Draft.blaming` adds the node."""


@frozen(eq=False)
class DraftBody:
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]


class Draft(Wiring):
    def __init__(self) -> None:
        super().__init__()
        # For each node, the node of the user's graph that it was made for.
        self.culprits: dict[Node, Node] = {}
        self._placed: set[Node] = set()
        self._depth = 0

    @contextmanager
    def blaming(self, culprit: Node) -> Iterator[None]:
        start = len(self.graph.nodes)
        try:
            yield
        except FileError:
            raise
        except Error as reason:
            raise FileError(f"{culprit} cannot be written as ONNX: {reason}") from None
        for node in self.graph.nodes[start:]:
            self.culprits.setdefault(node, culprit)

    @contextmanager
    def recording(self) -> Iterator[list[Node]]:
        """Gives a list that gets the nodes added in the block, apart from those inside their bodies."""
        start, nodes = len(self.graph.nodes), list[Node]()
        yield nodes
        nodes += [node for node in self.graph.nodes[start:] if node not in self._placed]
        self._placed.update(nodes)

    def body(self, types: Sequence[Type], build: Callable[..., Sequence[Value]]) -> DraftBody:
        require_depth(self._depth)
        self._depth += 1
        inputs = [self.placeholder("in", type_) for type_ in types]
        self._placed.update(value.node for value in inputs)
        with self.recording() as nodes:
            outputs = list(build(*inputs))
        self._depth -= 1
        return DraftBody(inputs, nodes, outputs)

    def add(
        self, op: Op, inputs: Sequence[Value | None], attributes: Mapping[str, Any], types: Sequence[Type]
    ) -> list[Value]:
        """Adds a node that is known to be right, and whose types are known."""
        name = self.graph.unique_name(op.name)
        node = Node(self.graph, len(self.graph.nodes), name, op, op.full_name, list(inputs), dict(attributes), None)
        node.outputs = [Value(node, port, Facts(type_)) for port, type_ in enumerate(types)]
        self.graph.adopt(node)
        return list(node.outputs)

    def branch(
        self, test: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        if test.constant is not None:
            return list(then() if test.constant else otherwise())
        first, second = self.body([], then), self.body([], otherwise)
        types = [join(one.type, other.type) or UNKNOWN for one, other in zip(first.outputs, second.outputs)]
        return self.add(lookup("If"), [test], {"then_branch": first, "else_branch": second}, types)

    def choose(self, test: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        return self.branch(test, lambda: [then()], lambda: [otherwise()])[0]

    def loop(
        self,
        count: Value | None,
        goes_on: Value | None,
        initial: Sequence[Value],
        types: Sequence[Type],
        trip: Callable[[Value, list[Value]], tuple[Value | None, Sequence[Value]]],
    ) -> list[Value]:
        """ONNX's Loop. `trip(number, state)` gives whether to go on, and the next state followed by items to stack.

        Without `goes_on`, the loop makes exactly `count` trips.
        """

        def build(number: Value, running: Value, *state: Value) -> list[Value]:
            again, results = trip(number, list(state))
            return [running if again is None else again, *results]

        body = self.body([COUNT, FLAG, *types], build)
        known = None if count is None or goes_on is not None else count.constant
        trips = None if known is None else max(int(known), 0)
        stacks = [_stacked(item.type, trips) for item in body.outputs[1 + len(types) :]]
        start = self.literal(True) if goes_on is None else goes_on
        return self.add(lookup("Loop"), [count, start, *initial], {"body": body}, [*types, *stacks])

    def zeros(self, shape: Operand, dtype: DType | None) -> Value:
        zero = np.array("" if dtype == STRING else 0, dtype)
        result: Value = self.op("Expand", zero, shape if isinstance(shape, Value) else self.literal(shape, INT64))
        return result

    def vector(self, *parts: Operand) -> Value:
        """Integer scalars and vectors, joined."""
        values = [each if isinstance(each, Value) else self.literal(each, INT64) for each in parts]
        flat = [(each if each.ndim == 1 else each.ravel()).astype(INT64) for each in values]
        result: Value = flat[0] if len(flat) == 1 else self.op("Concat", *flat, axis=0)
        return result

    def scalar(self, x: Value) -> Value:
        return x if x.static_shape == () else x.reshape(())

    def shape(self, x: Value) -> Value:
        result: Value = self.op("Shape", x)
        return result

    def size(self, x: Value) -> Value:
        result: Value = self.op("Size", x)
        return result

    def range(self, count: Value) -> Value:
        result: Value = self.op("Range", 0, count, 1)
        return result


def require_depth(depth: int) -> None:
    if depth > MOST_NESTED:
        raise Inexpressible(
            f"its loops and branches would nest more than {MOST_NESTED} deep, which protobuf cannot read. "
            "Save the graph as .flow."
        )


def _stacked(item: Type, trips: int | None) -> Type:
    assert isinstance(item, TensorType)
    return TensorType(item.dtype, (trips, *item.shape) if item.shape is not None else None)
