"""Adding and rewiring nodes: sources, any op by name, and the five primitives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from attrs import evolve

from flowgraph.builder import scopes
from flowgraph.builder.operands import Operand, adapts, constant_array, declared_shape, literal_arrays
from flowgraph.ir.dtypes import as_dtype
from flowgraph.ir.errors import BuildError, count
from flowgraph.ir.graph import ENTER, EXIT, LITERAL, MERGE, NEXT_ITERATION, PLACEHOLDER, SWITCH, Graph, Node, Value
from flowgraph.ir.node import VARIABLE, describe
from flowgraph.ir.op import Call, Op, Schema
from flowgraph.ir.types import Dimension, TensorType, Type
from flowgraph.ir.verify import verify_attributes, verify_count, verify_inputs
from flowgraph.ops import registry
from flowgraph.ops.variables import ACCESSES, BY_PROGRAM, declarations

Awaited = Node | Value | str
Control = Awaited | Iterable[Awaited]

# These move or choose between tokens, and a literal sends none.
_NEED_TOKENS = frozenset({ENTER, EXIT, MERGE, NEXT_ITERATION})


class Wiring:
    """The part of `GraphBuilder` that adds one node at a time. A call that fails changes nothing."""

    def __init__(self, graph: Graph | None = None) -> None:
        if not isinstance(graph, Graph | None):
            raise BuildError(f"A builder edits a graph, not {graph!r:.60}. Pass nothing, or the result of `load`.")
        self.graph = Graph() if graph is None else graph
        # Whether there may be loops or branches that the sugar did not make, and so does not know of.
        self._is_hand_wired = bool(self.graph.nodes)

    def placeholder(
        self, name: str, dtype: Any, shape: Sequence[Dimension] | None = None, *, default: Operand = None
    ) -> Value:
        """An input. `dtype` may also be a whole type, such as a `SequenceType`. In `shape`, None is any size."""
        type_ = dtype if isinstance(dtype, Type) else TensorType(as_dtype(dtype), declared_shape(name, shape))
        if default is not None:
            default = constant_array(default, type_.dtype if isinstance(type_, TensorType) else None)
            if not (isinstance(type_, TensorType) and type_.admits(default.shape)):
                raise BuildError(f"{name!r} is {type_}, but its default has the shape {default.shape}. Change one.")
        return self._one(PLACEHOLDER, name=name, type=type_, default=default)

    def variable(
        self, initial: Operand, dtype: Any = None, shape: Sequence[Dimension] | None = None, *, name: str | None = None
    ) -> Value:
        """A tensor that each session keeps between runs. It keeps its first shape, unless `shape` leaves sizes open.

        Each use reads it at that point of the program, and `.assign(x)` and `.assign_add(x)` change it.
        """
        if isinstance(initial, Value):
            raise BuildError(f"A variable starts as an array or a number, and not as {initial!r}. Use `.assign` later.")
        array, prefix = constant_array(initial, dtype), scopes.cursor(self.graph).prefix
        called = self.graph.unique_name(f"{prefix}{name or 'variable'}")
        if called in declarations(self.graph.nodes):
            raise BuildError(f"The graph has a variable {called!r} already. Choose another name.")
        type_ = TensorType(array.dtype, array.shape if shape is None else declared_shape(called, shape))
        with scopes.moved(scopes.cursor(self.graph)._replace(scope=None, prefix="")):
            return self._one(VARIABLE, name=called, variable=called, order=BY_PROGRAM, type=type_, initial=array)

    def group(self, control: Control, *, name: str | None = None) -> Node:
        """A node without outputs. Fetching it runs all of `control`, such as assignments, and gives None."""
        node: Node = self.op("flowgraph.NoOp", name=name or "group", control=control)
        return node

    def constant(self, value: Operand, dtype: Any = None, *, name: str | None = None, control: Control = ()) -> Value:
        """A constant in the frame that the builder is in, or in that of the nodes in `control`."""
        return self._one("Constant", name=name, control=control, value=constant_array(value, dtype))

    def literal(self, value: Operand, dtype: Any = None, *, name: str | None = None) -> Value:
        """A constant operand, which nodes of any frame may read. Python and numpy operands become these."""
        return self._one(LITERAL, name=name, value=constant_array(value, dtype))

    def enter(
        self,
        x: Operand,
        frame: str,
        is_constant: bool = False,
        parallel_iterations: int = 10,
        *,
        name: str | None = None,
        control: Control = (),
    ) -> Value:
        """Sends `x` to iteration 0 of `frame` or, if `is_constant`, to every iteration."""
        options = {"frame_name": frame, "is_constant": is_constant, "parallel_iterations": parallel_iterations}
        return self._one(ENTER, x, name=name, control=control, **options)

    def merge(self, inputs: Sequence[Operand], *, name: str | None = None, control: Control = ()) -> Value:
        """The one live input. `.node.outputs[1]` is its position. Use `PENDING` for a back edge still to come."""
        if not isinstance(inputs, list | tuple):
            raise BuildError("`merge` takes a list of tensors, such as `[start, PENDING]`.")
        first: Value = self.op(MERGE, *inputs, name=name, control=control)[0]
        return first

    def switch(
        self, data: Operand, pred: Operand, *, name: str | None = None, control: Control = ()
    ) -> tuple[Value, Value]:
        """The false port and the true port. `data` goes to one, and the other is dead."""
        if_false, if_true = self.op(SWITCH, data, pred, name=name, control=control)
        return if_false, if_true

    def exit(self, x: Operand, *, name: str | None = None, control: Control = ()) -> Value:
        """Sends `x` to the parent frame."""
        return self._one(EXIT, x, name=name, control=control)

    def next_iteration(self, x: Operand, *, name: str | None = None, control: Control = ()) -> Value:
        """Sends `x` to the next iteration. A loop ends when all its NextIterations are dead."""
        return self._one(NEXT_ITERATION, x, name=name, control=control)

    def loop_cond(self, pred: Operand, *, name: str | None = None, control: Control = ()) -> Value:
        return self._one("flowgraph.LoopCond", pred, name=name, control=control)

    def control_trigger(self, control: Control, *, name: str | None = None) -> Node:
        """A node that waits for `control` and is live even if they are dead."""
        node: Node = self.op("flowgraph.ControlTrigger", name=name, control=control)
        return node

    def identity(self, x: Operand, *, name: str | None = None, control: Control = ()) -> Value:
        return self._one("Identity", x, name=name, control=control)

    def add_control(self, node: Node | Value | str, control: Awaited) -> None:
        """Makes `node` wait for `control`, and be dead if that is."""
        with self.graph.transaction():
            self.graph.add_control(self.graph.node(node), self._awaited_node(control))

    def update_input(self, node: Node | Value | str, index: int, value: Operand) -> None:
        """Rewires an input: the way to close a loop. It changes nothing if it fails."""
        target = self.graph.node(node)
        if not isinstance(index, int | np.integer) or not 0 <= index < len(target.inputs):
            inputs = count(len(target.inputs), "input")
            raise BuildError(f"Cannot update input {index!r} of {target}: it has {inputs}, from 0.")
        with self.graph.transaction():
            if isinstance(value, str):
                value = self.graph.value(value)
            elif value is not None and not isinstance(value, Value):
                # The input that it replaces counts as one of its fellows.
                operands = [*target.inputs[:index], value, *target.inputs[index + 1 :]]
                array, old = literal_arrays(target.op.schema, operands)[int(index)], target.inputs[index]
                dtype = old.dtype if old is not None and adapts(value, old.dtype) else None
                value = self.constant(array, dtype) if target.kind in _NEED_TOKENS else self.literal(array, dtype)
            scope = scopes.cursor(self.graph).scope
            if value is not None and scope is not None and target in scope.members:
                value = scopes.capture(self.graph, value)
            self.graph.update_input(target, int(index), value)

    @contextmanager
    def name_scope(self, name: str) -> Iterator[None]:
        """Puts `name/` before the names of the nodes added in the block."""
        here = scopes.cursor(self.graph)
        with scopes.moved(here._replace(prefix=f"{here.prefix}{name}/")):
            yield

    def op(
        self,
        op: str | Op,
        /,
        *inputs: Operand,
        name: str | None = None,
        outputs: int | None = None,
        control: Control = (),
        **attributes: Any,
    ) -> Any:
        """Adds any registered op. Returns its output, a list if it has several, or the node if it has none.

        None is an omitted optional input. `outputs` asks for more or fewer of an op's optional outputs.
        """
        if not isinstance(op, str | Op):
            raise BuildError(f"`op` takes the name of an op first, such as 'Add', and not {op!r:.60}.")
        record = registry.resolve(op) if isinstance(op, str) else op
        self._is_hand_wired |= record.full_name in (ENTER, SWITCH)
        values = self.apply(record, inputs, attributes, outputs, name=name, control=control)
        return values[0] if len(values) == 1 else values or self.graph.nodes[-1]

    def apply(
        self,
        op: Op,
        inputs: Sequence[Operand],
        attributes: Mapping[str, Any],
        outputs: int | None = None,
        *,
        name: str | None = None,
        control: Control = (),
    ) -> list[Value]:
        """`op` in a form for programs: any attribute name is allowed, and the result is always a list."""
        graph, location = self.graph, scopes.users_line()
        if name is not None and not (isinstance(name, str) and name):
            raise BuildError(f"Cannot add {op.name}: its name must be a string that is not empty, not {name!r}.")
        if not isinstance(outputs, int | np.integer | None):
            raise BuildError(f"Cannot add {op.name}: `outputs` is how many it has, and not {outputs!r:.60}.")
        full_name = scopes.cursor(graph).prefix + (name or op.name)
        with graph.transaction():
            controls = [self._awaited_node(each, capture=True) for each in _as_controls(control)]
            try:
                values = self._operands(op, inputs, controls)
            except BuildError as error:
                raise BuildError(f"Cannot add {describe(op, full_name, location)}: {error}") from None
            outputs = _usual_outputs(op.schema, values, attributes) if outputs is None else outputs
            if op.body is not None:
                return self._expand(Call(op, values, dict(attributes), outputs), full_name, controls)
            if op.full_name not in (LITERAL, PLACEHOLDER):
                controls += scopes.gate(graph, values, controls)
            node = graph.add_node(op, values, attributes, outputs, full_name, location)
            node.controls += controls
            scopes.enrol(node)
            return list(node.outputs)

    def _one(self, op: str, /, *inputs: Operand, **options: Any) -> Value:
        value: Value = self.op(op, *inputs, **options)
        return value

    def _awaited_node(self, key: Awaited, capture: bool = False) -> Node:
        """The sender of a control edge. A tensor stands for a node that is live exactly when it is."""
        if isinstance(key, Node) or (isinstance(key, str) and key in self.graph.by_name):
            return self.graph.node(key)
        value = self.graph.value(key)
        value = scopes.capture(self.graph, value) if capture else value
        return self.identity(value).node if value.node.kind == SWITCH else value.node

    def _operands(self, op: Op, inputs: Sequence[Operand], controls: Sequence[Node]) -> list[Value | None]:
        """The inputs as values of the current scope."""
        given, schema = list(inputs), op.schema
        while given and given[-1] is None and schema.inputs and schema.input(len(given) - 1).arity == "optional":
            given.pop()
        needs_tokens = op.full_name in _NEED_TOKENS
        if needs_tokens:
            given = [self.identity(x, control=controls) if isinstance(x, Value) and x.is_literal else x for x in given]
        if not all(each is None or isinstance(each, Value) for each in given):
            verify_count(schema.inputs, len(given), "input")
            for index, array in literal_arrays(schema, given).items():
                given[index] = self.constant(array, control=controls) if needs_tokens else self.literal(array)
        return [
            None if each is None else (scopes.capture if is_place else scopes.operand)(self.graph, each)
            for each, is_place in zip(given, [op.full_name in ACCESSES, *[False] * len(given)])
        ]

    def _expand(self, call: Call, name: str, controls: list[Node]) -> list[Value]:
        op, first = call.op, len(self.graph.nodes)
        assert op.body is not None
        try:
            verify_inputs(op.schema, [None if value is None else value.type for value in call.inputs])
            verify_count(op.schema.outputs, call.outputs, "output")
            call = evolve(call, attributes=verify_attributes(op.schema, call.attributes))
        except BuildError as error:
            raise BuildError(f"Cannot add {describe(op, name, scopes.users_line())}: {error}") from None
        with scopes.moved(scopes.cursor(self.graph)._replace(prefix=f"{name}/")):
            result = op.body(self, call)
            values = [result] if isinstance(result, Value) else list(result)[: call.outputs]
            values = [self.identity(value, control=controls) for value in values] if controls else values
        if values and values[0].node.index >= first:
            self.graph.rename(values[0].node, name)
        return values


def _as_controls(control: Control) -> Iterable[Awaited]:
    return [control] if isinstance(control, Awaited) or not isinstance(control, Iterable) else control


def _usual_outputs(schema: Schema, inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> int:
    """The outputs that are not optional or, if all are, all. A Split has as many as it is asked to make."""
    if "num_outputs" not in schema.attributes:
        return sum(each.arity == "single" for each in schema.outputs) or len(schema.outputs)
    if isinstance(asked := attributes.get("num_outputs"), int | np.integer) and asked:
        return int(asked)
    sizes = inputs[1].static_shape if len(inputs) > 1 and inputs[1] is not None else None
    return sizes[0] if sizes and isinstance(sizes[0], int) else 1
