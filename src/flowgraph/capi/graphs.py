"""Building, reading and writing graphs by the names of their nodes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import flowgraph
from flowgraph.builder import GraphBuilder, scopes
from flowgraph.builder.framing import OpenLoop
from flowgraph.builder.scopes import Scope
from flowgraph.capi import table
from flowgraph.capi.bridge import Refusal
from flowgraph.capi.table import Code, Kind
from flowgraph.capi.values import Datum, checked_index, dtype_of, strings_new
from flowgraph.control.checks import check
from flowgraph.ir.dtypes import as_dtype
from flowgraph.ir.errors import FeedError, FileError, GraphError
from flowgraph.ir.graph import LITERAL, PENDING, Graph, Value
from flowgraph.ir.types import Dimension, MapType, OptionalType, SequenceType, TensorType, Type
from flowgraph.ir.verify import DTYPE_ATTRIBUTES
from flowgraph.ops import registry

Attributes = dict[str, Any]

_MOST_OUTPUTS = 1_000_000
_DEEPEST_TYPE = 32


class SharedGraph:
    """What an `fg_graph` stands for. Any thread may edit it, so whoever reads or changes it holds `lock`."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.builder, self.lock = graph, GraphBuilder(graph), graph.lock
        # The loop whose condition or body is being added, and so on outwards, each with the scope of that part.
        self.open_loops: list[tuple[OpenLoop, Scope]] = []

    @contextmanager
    def editing(self) -> Iterator[GraphBuilder]:
        """An edit in the innermost open loop, which changes nothing if it fails."""
        with self.lock, self.graph.transaction(), scopes.inside(self.graph, self._scope):
            yield self.builder

    @property
    def _scope(self) -> Scope | None:
        return self.open_loops[-1][1] if self.open_loops else None

    @contextmanager
    def adding(self, name: str) -> Iterator[GraphBuilder]:
        """C refers to nodes by name alone, so a name that is taken cannot get a suffix as it does in Python."""
        with self.editing():
            if name in ("", table.PENDING):
                raise Refusal(f"A node cannot be named {name!r}. Choose another name.")
            stem, _, port = name.rpartition(":")
            is_port = stem in self.graph.by_name and port.isdecimal()
            if is_port or name in self.graph.by_name or name in self.graph.aliases:
                raise Refusal(f"The name {name!r} is taken in this graph. Choose another.", Code.ALREADY_EXISTS)
            yield self.builder

    def source(self, name: str | None) -> Value | None:
        if not name:
            return None
        try:
            return PENDING if name == table.PENDING else self.graph.value(name)
        except FeedError as error:
            raise Refusal(f"{error} For a node that comes later, give FG_PENDING, then update the input.") from None


def graph_new() -> SharedGraph:
    return SharedGraph(Graph())


def graph_load(path: str) -> SharedGraph:
    try:
        return SharedGraph(flowgraph.load(path))
    except FileError as error:
        raise Refusal(str(error), Code.INVALID_ARGUMENT if os.path.exists(path) else Code.NOT_FOUND) from None


def graph_save(shared: SharedGraph, path: str) -> None:
    with shared.lock:
        flowgraph.save(shared.graph, path)


def graph_compile(shared: SharedGraph, path: str, target: str | None, cpu: str | None) -> None:
    flowgraph.compile(shared.graph, path, target=target or None, cpu=cpu or None)


def graph_check(shared: SharedGraph) -> None:
    with shared.lock:
        if faults := check(shared.graph):
            raise GraphError(faults)


def graph_to_dot(shared: SharedGraph) -> Datum:
    with shared.lock:
        return strings_new((), [flowgraph.to_dot(shared.graph).source])


def graph_input_count(shared: SharedGraph) -> int:
    with shared.lock:
        return len(shared.graph.inputs)


def graph_input(shared: SharedGraph, index: int) -> tuple[str, str]:
    with shared.lock:
        return _described(shared.graph.inputs, index, "inputs")


def graph_output_count(shared: SharedGraph) -> int:
    with shared.lock:
        return len(shared.graph.outputs)


def graph_output(shared: SharedGraph, index: int) -> tuple[str, str]:
    with shared.lock:
        return _described(shared.graph.outputs, index, "outputs")


def _described(values: Sequence[Value], index: int, what: str) -> tuple[str, str]:
    value = values[checked_index(index, len(values), what)]
    return value.name, str(value.type)


def graph_set_outputs(shared: SharedGraph, names: list[str]) -> None:
    with shared.lock:
        shared.graph.outputs = names


def add_placeholder(shared: SharedGraph, name: str, dtype: int, shape: Sequence[int]) -> None:
    with shared.adding(name) as b:
        b.placeholder(name, dtype_of(dtype), shape)


def add_typed_placeholder(shared: SharedGraph, name: str, type_text: str) -> None:
    with shared.adding(name) as b:
        b.placeholder(name, parse_type(type_text))


def add_constant(shared: SharedGraph, name: str, tensor: Datum) -> None:
    with shared.adding(name) as b:
        b.constant(tensor.expect(Kind.TENSOR), name=name)


def add_literal(shared: SharedGraph, name: str, tensor: Datum) -> None:
    with shared.adding(name) as b:
        b.op(LITERAL, name=name, value=tensor.expect(Kind.TENSOR))


def add_op(
    shared: SharedGraph, op: str, name: str, inputs: list[str | None], attributes: Attributes | None, outputs: int
) -> None:
    if not 0 <= outputs <= _MOST_OUTPUTS:
        raise Refusal(f"`output_count` is {outputs}. Give 0 for the usual number, or at most {_MOST_OUTPUTS}.")
    record, given = registry.resolve(op), dict(attributes or {})
    for key, attribute in record.schema.attributes.items():
        if attribute.kind == "type" and isinstance(given.get(key), str):
            given[key] = parse_type(given[key])
    with shared.adding(name) as b:
        values = b.apply(record, list(map(shared.source, inputs)), given, outputs or None, name=name)
        if [(value.node.name, value.port) for value in values] != [(name, port) for port in range(len(values))]:
            _name_scattered_outputs(b, name, values)


def _name_scattered_outputs(b: GraphBuilder, name: str, values: list[Value]) -> None:
    """An op that is defined by a function body becomes several nodes, yet its outputs must be `name:0`, `name:1`."""
    copies = [b.identity(value, name=f"{name}/output") for value in values]
    if name in b.graph.by_name:
        b.graph.rename(b.graph.by_name[name], f"{name}/body")
    b.graph.rename(copies[0].node, name)
    for port, copy in enumerate(copies[1:], 1):
        b.graph.name_value(copy, f"{name}:{port}")


def add_control(shared: SharedGraph, node: str, control: str) -> None:
    with shared.lock:
        shared.builder.add_control(node, control)


def update_input(shared: SharedGraph, node: str, index: int, source: str | None) -> None:
    with shared.editing() as b:
        b.update_input(node, index, shared.source(source))


def attributes_new() -> Attributes:
    return {}


def set_int(attributes: Attributes, name: str, number: int) -> None:
    # The schema would read FG_INT32 as ONNX's number 3, which is int8.
    if name in DTYPE_ATTRIBUTES:
        raise Refusal(f'The attribute {name!r} is an element type. Set it as a string, such as "int32".')
    attributes[name] = number


def set_tensor(attributes: Attributes, name: str, tensor: Datum) -> None:
    attributes[name] = tensor.expect(Kind.TENSOR)


set_ints = set_float = set_string = dict.__setitem__


def parse_type(text: str) -> Type:
    """The inverse of `str(type)`. A bare dtype is a tensor of any shape or, in a map, a scalar."""
    text = text.strip()
    if text.count("<") > _DEEPEST_TYPE:
        raise Refusal(f"The type {text!r:.60} is nested more than {_DEEPEST_TYPE} deep.")
    if found := re.fullmatch(r"(sequence|optional)<(.*)>", text):
        return (SequenceType if found[1] == "sequence" else OptionalType)(parse_type(found[2]))
    if found := re.fullmatch(r"map<\s*(\w+)\s*,\s*(\w+)\s*>", text):
        return MapType(as_dtype(found[1]), TensorType(as_dtype(found[2]), ()))
    if found := re.fullmatch(r"(\w+)(?:\[\.\.\.\]|\[([\w\s?,]*)\])?", text):
        sizes = None if found[2] is None else tuple(map(_dimension, found[2].replace(",", " ").split()))
        return TensorType(as_dtype(found[1]), sizes)
    raise Refusal(
        f"{text!r:.60} is not a type. Write one like float32[?, 4], int64[] or sequence<map<int64, float32>>."
    )


def _dimension(text: str) -> Dimension:
    return None if text == "?" else int(text) if text.isdecimal() else text
