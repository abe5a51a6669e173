"""Finding the function that a node calls, and refusing calls that would never finish expanding."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from flowgraph.ir.errors import BuildError, FileError
from flowgraph.ir.op import Call, Op
from flowgraph.ir.types import TensorType, Type
from flowgraph.ops import protos
from flowgraph.ops.onnx_api import AttributeProto, FunctionProto, NodeProto, OperatorSetIdProto, TypeProto, defs, helper
from flowgraph.ops.registry import canonical

MOST_NESTING = 64
MOST_NODES = 1_000_000


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """Of a domain that is listed twice, the higher version counts."""
    return {canonical(each.domain): each.version for each in sorted(imports, key=lambda each: each.version)}


class LocalFunctions:
    def __init__(self, functions: Iterable[FunctionProto] = ()) -> None:
        self._functions = {(canonical(each.domain), each.name, each.overload): each for each in functions}
        self._sizes: dict[tuple[int, int, frozenset[tuple[str, int]]], int] = {}

    def called_by(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get((canonical(node.domain), node.op_type, node.overload))

    def check_expansion(self, nodes: Iterable[NodeProto]) -> None:
        if self._functions:
            self._size(nodes, {}, ())

    def _size(self, nodes: Iterable[NodeProto], passed: Mapping[str, int], path: tuple[object, ...]) -> int:
        """How many nodes these expand to. `passed` has the sizes of the graphs among the call's attributes."""
        if len(path) > MOST_NESTING:
            raise FileError(f"its functions and subgraphs nest more than {MOST_NESTING} deep. Inline some of them.")
        total = 0
        for node in nodes:
            graphs = self._graph_sizes(node.attribute, passed, path)
            function = self.called_by(node)
            total += 1 + (sum(graphs.values()) if function is None else self._call_size(function, graphs, path))
            if total > MOST_NODES:
                raise FileError(f"its functions expand to more than {MOST_NODES:,} nodes. Use a Loop to repeat work.")
        return total

    def _graph_sizes(
        self, attributes: Iterable[AttributeProto], passed: Mapping[str, int], path: tuple[object, ...]
    ) -> dict[str, int]:
        return {
            each.name: passed.get(each.ref_attr_name) or self._size(each.g.node, passed, (*path, each))
            for each in attributes
            if each.ref_attr_name in passed or each.HasField("g")
        }

    def _call_size(self, function: FunctionProto, passed: Mapping[str, int], path: tuple[object, ...]) -> int:
        if any(each is function for each in path):
            raise FileError(f"the function {function.name!r} is recursive, which ONNX forbids. Use a Loop instead.")
        key, path = (id(function), len(path), frozenset(passed.items())), (*path, function)
        if key not in self._sizes:
            defaults = self._graph_sizes(function.attribute_proto, {}, path)
            self._sizes[key] = self._size(function.node, {**defaults, **passed}, path)
        return self._sizes[key]


def has_definition(op: Op) -> bool:
    schema = defs.get_schema(op.name, op.since, op.domain)
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def definition(call: Call) -> FunctionProto:
    """The function by which ONNX defines a standard op, for these attributes and input types."""
    op = call.op
    schema = defs.get_schema(op.name, op.since, op.domain)
    if versions := schema.function_opset_versions:  # type: ignore[attr-defined]
        data = schema.get_function_with_opset_version(max(versions))  # type: ignore[attr-defined]
    else:
        inputs = ["" if value is None else f"in{index}" for index, value in enumerate(call.inputs)]
        node = helper.make_node(op.name, inputs, [f"out{index}" for index in range(call.outputs)], domain=op.domain)
        kinds = op.schema.attributes
        node.attribute.extend(protos.attribute_to_proto(k, v, kinds[k].kind) for k, v in call.attributes.items())
        types = [TypeProto() if value is None else protos.type_to_proto(_blurred(value.type)) for value in call.inputs]
        data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            max(schema.context_dependent_function_opset_versions),  # type: ignore[attr-defined]
            node.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    function = FunctionProto.FromString(data)
    if not function.node:
        raise BuildError(f"ONNX does not define {op.name} for these attributes and input types.")
    return function


def _blurred(type_: Type) -> Type:
    """Without its sizes, which may still change while a loop is open."""
    if isinstance(type_, TensorType) and type_.shape is not None:
        return TensorType(type_.dtype, (None,) * len(type_.shape))
    return type_
