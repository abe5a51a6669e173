"""If, Loop, Scan and SequenceMap, in terms of the builder's branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from flowgraph.builder import GraphBuilder
from flowgraph.formats.onnx.names import Subgraph, names_defined, names_used
from flowgraph.ir.errors import FileError
from flowgraph.ir.graph import LITERAL, Value
from flowgraph.ir.op import Call
from flowgraph.ir.types import SequenceType, TensorType, Type
from flowgraph.ops import protos
from flowgraph.ops.onnx_api import GraphProto, ValueInfoProto

if TYPE_CHECKING:
    from flowgraph.formats.onnx.reader import Reader


def _if(reader: Reader, call: Call, name: str) -> list[Value]:
    then, otherwise = call.attributes["then_branch"], call.attributes["else_branch"]
    [test] = _given(call.inputs)
    return list(
        reader.b.cond(
            reader.scalar(test), lambda: reader.subgraph(then, []), lambda: reader.subgraph(otherwise, []), name=name
        )
    )


def _loop(reader: Reader, call: Call, name: str) -> list[Value]:
    """Carries only what changes: the trip number if anything reads it, and the condition if the body computes one."""
    b, body = reader.b, call.attributes["body"]
    count, first_condition = [*call.inputs, None, None][:2]
    limit, start = (None if each is None else reader.scalar(each) for each in (count, first_condition))
    initial = _given(call.inputs[2:])
    _require_signature(body, 2 + len(initial), 1 + len(initial))
    trip_input, condition_input, *state_inputs = body.proto.input[: 2 + len(initial)]
    used, sources = names_used(body.proto), _sources(body.proto)

    variables: dict[int | str, Any] = {}
    if limit is not None or trip_input.name in used:
        variables["trip"] = np.int64(0)
    if limit is None or not _stays_true(reader, body, sources[0], first_condition):
        variables["condition"] = True if start is None else start
    elif start is not None and not (start.node.kind == LITERAL and start.constant):
        limit = b.op("Where", start, limit, np.int64(0), name=f"{name}/trips")
    variables |= {i: value for i, value in enumerate(initial) if sources[1 + i] != state_inputs[i].name}

    def goes_on(*values: Value) -> Value:
        now = dict(zip(variables, values))
        if limit is None:
            return now["condition"]
        return (now["trip"] < limit) & now["condition"] if "condition" in now else now["trip"] < limit

    def trip(*values: Value) -> tuple[list[Value], list[Value]]:
        now = dict(zip(variables, values))
        number = now.get("trip")
        if number is not None and _is_vector(trip_input):
            number = number.reshape(1)
        # The body runs only while the condition holds.
        true = b.literal([True] if _is_vector(condition_input) else True) if condition_input.name in used else None
        state = [now[i] if i in now else b.identity(value) for i, value in enumerate(initial)]
        condition, *results = reader.subgraph(body, [number, true, *state])
        following: dict[int | str, Value] = dict(enumerate(results))
        if "trip" in now:
            following["trip"] = now["trip"] + 1
        if "condition" in now:
            following["condition"] = reader.scalar(condition)
        return [following[key] for key in variables], results[len(initial) :]

    types = _output_types(body)[1 + len(initial) :]
    for index, stack in enumerate(body.node_outputs[len(initial) :][: len(types)]):
        types[index] = _element_of(body.outer.declared_type(stack), types[index])
    finals, stacked = b.collect(goes_on, trip, list(variables.values()), name=name, element_types=types)
    last = dict(zip(variables, finals))
    return [*(last[i] if i in last else b.identity(value) for i, value in enumerate(initial)), *stacked]


def _scan(reader: Reader, call: Call, name: str) -> list[Value]:
    if call.op.since < 9:
        return _batched_scan(reader, call, name)
    b, body = reader.b, call.attributes["body"]
    initial, xs = _state_and_sequences(call, call.inputs)
    scanned = len(body.proto.output) - len(initial)
    axes, backwards = (_per_value(call, f"scan_input_{each}", len(xs)) for each in ("axes", "directions"))
    xs = [_reversed(b, x, axis) if back else x for x, axis, back in zip(xs, axes, backwards)]
    count = _longest(b, [_size(b, x, axis) for x, axis in zip(xs, axes)])
    finals, ys = _scan_loop(reader, body, initial, xs, axes, count, name)
    axes, backwards = (_per_value(call, f"scan_output_{each}", scanned) for each in ("axes", "directions"))
    ys = [_reversed(b, y, 0) if back else y for y, back in zip(ys, backwards)]
    types = _output_types(body)[len(initial) :]
    return [*finals, *map(_first_axis_moved, ys, axes, types)]


def _batched_scan(reader: Reader, call: Call, name: str) -> list[Value]:
    """In opset 8, each row of a batch is scanned up to its own length, and its outputs are padded with zeros."""
    b, body, lengths = reader.b, call.attributes["body"], call.inputs[0]
    initial, xs = _state_and_sequences(call, call.inputs[1:])
    backwards = _per_value(call, "directions", len(xs))
    rows, steps = (_longest(b, [_size(b, x, axis) for x in xs]) for axis in (0, 1))

    def row(index: Value) -> tuple[list[Value], list[Value]]:
        count = steps if lengths is None else b.op("Gather", lengths, index)
        cut = [b.op("Slice", b.op("Gather", x, index), [0], count.reshape(1)) for x in xs]
        cut = [_reversed(b, x, 0) if back else x for x, back in zip(cut, backwards)]
        state = [b.op("Gather", each, index) for each in initial]
        finals, ys = _scan_loop(reader, body, state, cut, [0] * len(xs), count, f"{name}/row")
        if lengths is not None:
            pads = b.op("Concat", [0], (steps - count).reshape(1), axis=0)
            ys = [b.op("Pad", y, pads, None, [0]) for y in ys]
        return [index + 1], [*finals, *ys]

    return b.collect(lambda index: index < rows, row, [np.int64(0)], name=name)[1]


def _scan_loop(
    reader: Reader, body: Subgraph, initial: list[Value], xs: list[Value], axes: Sequence[int], count: Value, name: str
) -> tuple[list[Value], list[Value]]:
    def trip(index: Value, *state: Value) -> tuple[list[Value], list[Value]]:
        slices = [reader.b.op("Gather", x, index, axis=axis) for x, axis in zip(xs, axes)]
        results = reader.subgraph(body, [*state, *slices])
        return [index + 1, *results[: len(state)]], results[len(state) :]

    types = _output_types(body)[len(initial) :]
    finals, stacked = reader.b.collect(
        lambda index, *_: index < count, trip, [np.int64(0), *initial], name=name, element_types=types
    )
    return finals[1:], stacked


def _sequence_map(reader: Reader, call: Call, name: str) -> list[Value]:
    b, body, inputs = reader.b, call.attributes["body"], _given(call.inputs)
    mapped = [index == 0 or isinstance(value.type, SequenceType) for index, value in enumerate(inputs)]
    count = _longest(b, [b.op("SequenceLength", value) for value, each in zip(inputs, mapped) if each])

    def trip(index: Value) -> tuple[list[Value], list[Value]]:
        items = [b.op("SequenceAt", x, index) if each else b.identity(x) for x, each in zip(inputs, mapped)]
        return [index + 1], reader.subgraph(body, items)

    types = _output_types(body)
    return b.collect(lambda index: index < count, trip, [np.int64(0)], name=name, element_types=types, stack=False)[1]


def _given(inputs: Sequence[Value | None]) -> list[Value]:
    if any(each is None for each in inputs):
        raise FileError("an input that is not optional is omitted.")
    return [each for each in inputs if each is not None]


def _require_signature(body: Subgraph, inputs: int, outputs: int) -> None:
    if len(body.proto.input) < inputs or len(body.proto.output) < outputs:
        raise FileError(
            f"its body needs {inputs} inputs and at least {outputs} outputs, "
            f"but has {len(body.proto.input)} and {len(body.proto.output)}."
        )


def _sources(graph: GraphProto) -> list[str]:
    """For each output, the name of the value that it is a copy of, or else its own."""
    origins: dict[str, str] = {}
    for node in graph.node:
        if node.op_type == "Identity" and not node.domain and len(node.input) == len(node.output) == 1:
            origins[node.output[0]] = origins.get(node.input[0], node.input[0])
    return [origins.get(each.name, each.name) for each in graph.output]


def _stays_true(reader: Reader, body: Subgraph, condition: str, first: Value | None) -> bool:
    """Whether a Loop's body gives a condition that holds whenever the loop has begun, whatever is fed."""
    inputs = [each.name for each in body.proto.input]
    if condition in inputs:
        return condition == inputs[1]
    if condition not in names_defined(body.proto):
        return body.outer[condition] is first
    tensors = [each for each in body.proto.initializer if each.name == condition]
    for node in body.proto.node:
        if node.op_type == "Constant" and not node.domain and condition in node.output:
            tensors += [each.t for each in node.attribute if each.HasField("t")]
    return any(reader.tensors.read(each).all() for each in tensors)


def _is_vector(declared: ValueInfoProto) -> bool:
    return len(declared.type.tensor_type.shape.dim) == 1


def _output_types(body: Subgraph) -> list[Type]:
    return [protos.type_from_proto(each.type) for each in body.proto.output]


def _element_of(stack: Type, declared: Type) -> Type:
    """Where a body declares no rank for a scan output, the outer graph may declare one for the stack."""
    if isinstance(stack, TensorType) and stack.shape and getattr(declared, "shape", None) is None:
        return TensorType(stack.dtype, stack.shape[1:])
    return declared


def _state_and_sequences(call: Call, inputs: Sequence[Value | None]) -> tuple[list[Value], list[Value]]:
    values, count = _given(inputs), call.attributes["num_scan_inputs"]
    if not 0 < count <= len(values):
        raise FileError(f"num_scan_inputs is {count}, but must be from 1 to {len(values)}.")
    _require_signature(call.attributes["body"], len(values), len(values) - count)
    return values[:-count], values[-count:]


def _per_value(call: Call, attribute: str, count: int) -> Sequence[int]:
    entries: Sequence[int] = call.attributes.get(attribute) or [0] * count
    if len(entries) != count:
        raise FileError(f"{attribute} has {len(entries)} entries, but needs {count}.")
    return entries


def _size(b: GraphBuilder, x: Value, axis: int) -> Value:
    size: Value = b.op("Gather", b.op("Shape", x), axis)
    return size


def _longest(b: GraphBuilder, lengths: Sequence[Value]) -> Value:
    """With the longest, an input that is too short fails instead of cutting the others off unnoticed."""
    return lengths[0] if len(lengths) == 1 else b.op("Max", *lengths)


def _reversed(b: GraphBuilder, x: Value, axis: int) -> Value:
    result: Value = b.op("Slice", x, [-1], [np.iinfo(np.int64).min], [axis], [-1])
    return result


def _first_axis_moved(y: Value, axis: int, element: Type) -> Value:
    if axis == 0:
        return y
    rank = y.ndim or (len(element.shape) + 1 if isinstance(element, TensorType) and element.shape is not None else 0)
    if not -rank <= axis < rank:
        raise FileError(f"a scan output of rank {rank or 'unknown'} has no axis {axis}. Declare its shape in the body.")
    order = list(range(1, rank))
    order.insert(axis % rank, 0)
    return y.transpose(order)


LOWERINGS: dict[str, Callable[[Reader, Call, str], list[Value]]] = {
    "If": _if, "Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map,
}  # fmt: skip
