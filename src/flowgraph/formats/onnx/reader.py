"""Building a graph from the nodes of an ONNX model or function."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from attrs import evolve

from flowgraph.builder import GraphBuilder
from flowgraph.builder.wiring import Wiring
from flowgraph.formats.onnx.control import LOWERINGS
from flowgraph.formats.onnx.functions import LocalFunctions, definition, has_definition, opsets_of
from flowgraph.formats.onnx.halves import Halves
from flowgraph.formats.onnx.names import Namespace, Subgraph, declarations, in_order, names_defined, ops_reading
from flowgraph.formats.onnx.tensors import Tensors
from flowgraph.formats.stand_ins import typed_stand_in
from flowgraph.ir.arrays import Array
from flowgraph.ir.errors import BuildError, Error, FileError
from flowgraph.ir.graph import Graph, Value
from flowgraph.ir.op import Call, Emitter, Op
from flowgraph.ir.types import TensorType
from flowgraph.ir.verify import verify_attributes
from flowgraph.ops import protos, registry
from flowgraph.ops.onnx_api import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

_CONSTANT_DTYPES = {
    "value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64",
    "value_string": "string", "value_strings": "string", "value": None, "sparse_value": None,
}  # fmt: skip
# Opset 10 does not say how Resize rounds. These exporters mean down, as Upsample does, which has the same signature.
_RESIZE_AS_UPSAMPLE = ("pytorch", "tf2onnx")
# What onnxruntime runs in the default domain at opsets where ONNX has no such op, with the domain that has it here.
_RUNTIME_EXTRAS = {"LayerNormalization": "", "SimplifiedLayerNormalization": registry.OWN, "ImageScaler": registry.OWN}


def read_model(model: ModelProto, path: Path | None = None) -> Graph:
    """The graph of a model. External data is looked for beside `path`."""
    if not model.HasField("graph") or not model.opset_import:
        lacking = "opset" if model.HasField("graph") else "graph"
        raise FileError(f"it has no {lacking}, so it is truncated or not an ONNX model. Download or export it again.")
    tensors, functions = Tensors(path), LocalFunctions(model.functions)
    functions.check_expansion(model.graph.node)
    reader = Reader(GraphBuilder(), tensors, functions)
    reader.read_main(model)
    if any(value.static_shape != () for value in reader.presumed_scalars):
        reader = Reader(GraphBuilder(), tensors, functions, trusts_ranks=False)
        reader.read_main(model)
    return reader.b.graph


def function_body(op: Op) -> registry.Body | None:
    """A body that emits the function by which ONNX defines a standard op, if it has one."""
    return _emit_definition if has_definition(op) else None


def _emit_definition(b: Emitter, call: Call) -> list[Value]:
    assert isinstance(b, Wiring)
    reader = Reader(GraphBuilder(b.graph), Tensors(None))
    caller = Namespace({domain: newest for domain, (_, newest) in registry.VERSIONS.items()}, prefix=None)
    try:
        return reader.call(definition(call), call.inputs, call.attributes, call.outputs, caller)
    except FileError as error:
        raise BuildError(f"Cannot add {call.op.name} by ONNX's definition of it: {error}") from None


class Reader:
    def __init__(
        self, b: GraphBuilder, tensors: Tensors, functions: LocalFunctions | None = None, *, trusts_ranks: bool = True
    ) -> None:
        self.b, self.tensors = b, tensors
        self.presumed_scalars: list[Value] = []
        self._functions, self._trusts_ranks = functions or LocalFunctions(), trusts_ranks
        self._main, self._producer = Namespace({}), ""
        # None while reading the definition of a single op, whose float16 steps are as ONNX writes them.
        self._halves: Halves | None = None
        # The main graph's names, which no inner value may take.
        self._reserved: set[str] = set()
        self._suffixes = Counter[str]()
        self._unknown_ops: dict[str, None] = {}
        self._failure: FileError | None = None

    def read_main(self, model: ModelProto) -> None:
        graph, self._producer = model.graph, model.producer_name
        space = self._main = Namespace(opsets_of(model.opset_import), declared=declarations(graph))
        weights = self._initializers(graph)
        self._reserved, self._halves = names_defined(graph), Halves(self.b)
        for each in graph.input:
            default, type_ = weights.pop(each.name, None), protos.type_from_proto(each.type)
            if default is not None and not (isinstance(type_, TensorType) and type_.admits(default.shape)):
                type_ = TensorType(default.dtype)
            self._define(space, each.name, self.b.placeholder(each.name, type_, default=default))
        for name, array in weights.items():
            self._define(space, name, self.b.constant(array, name=name or None))
        self._read_nodes(graph.node, space)
        self.b.graph.inputs = [space[each.name] for each in graph.input]
        self.b.graph.outputs = [space[each.name] for each in graph.output]

    def subgraph(self, graph: Subgraph, inputs: Sequence[Value | None]) -> list[Value]:
        """Builds a subgraph where the builder is. None is an input that it does not read."""
        proto, outer = graph.proto, graph.outer
        space = evolve(outer, values=outer.values.new_child(), declared=declarations(proto), results=frozenset())
        weights = self._initializers(proto)
        # Old models list their initializers as further inputs.
        if len(proto.input) < len(inputs) or any(each.name not in weights for each in proto.input[len(inputs) :]):
            raise FileError(f"its subgraph has {len(proto.input)} inputs, but is given {len(inputs)}.")
        for each, value in zip(proto.input, inputs):
            weights.pop(each.name, None)
            if value is not None:
                self._define(space, each.name, value)
        for name, array in weights.items():
            self._define(space, name, self.b.literal(array))
        self._read_nodes(proto.node, space)
        return [space[each.name] for each in proto.output]

    def call(
        self,
        function: FunctionProto,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        outputs: int,
        caller: Namespace,
    ) -> list[Value]:
        if len(inputs) > len(function.input) or outputs > len(function.output):
            raise FileError(f"its function has only {len(function.input)} inputs and {len(function.output)} outputs.")
        opsets = {**caller.opsets, **opsets_of(function.opset_import)}
        defaults = self._attributes(function.attribute_proto, Namespace(opsets, prefix=caller.prefix))
        given = {name: value for name, value in zip(function.input, inputs) if value is not None}
        space = Namespace(
            opsets,
            ChainMap(given),
            declared={each.name: each for each in function.value_info},
            attributes={**defaults, **attributes},
            prefix=caller.prefix,
            results=frozenset(function.output),
            omitted=frozenset(function.input) - given.keys(),
        )
        self._read_nodes(function.node, space)
        return [space[name] for name in function.output[:outputs]]

    def scalar(self, value: Value) -> Value:
        """A tensor of one element, with rank 0. In an open loop a rank is provisional, so `read_model` checks it."""
        if value.static_shape == () and self._trusts_ranks:
            self.presumed_scalars.append(value)
            return value
        return value.reshape(())

    def _define(self, space: Namespace, name: str, value: Value) -> None:
        if protos.text(name) in space.values.maps[0]:
            raise FileError(f"the name {name!r} is given to two values of one graph. Rename one of them.")
        if space.prefix is not None and name not in space.results:
            value = value if value.alias is None else self.b.identity(value)
            self.b.graph.name_value(value, name if space is self._main else self._unique(space.prefix + name))
        space.values[name] = value

    def _unique(self, stem: str) -> str:
        name = stem
        while name in self._reserved or name in self.b.graph.aliases:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        return name

    def _initializers(self, graph: GraphProto) -> dict[str, Array]:
        dense = {each.name: self.tensors.read(each) for each in graph.initializer}
        return dense | {each.values.name: self.tensors.read(each) for each in graph.sparse_initializer}

    def _read_nodes(self, nodes: Sequence[NodeProto], space: Namespace) -> None:
        readers = ops_reading(nodes, space.results)
        for node in in_order(nodes, space):
            read_by = {op for output in node.output for op in readers.get(output, ())}
            name = protos.text(node.name or next(filter(None, node.output), node.op_type))
            try:
                for output, value in zip(node.output, self._read_node(node, name, space, read_by)):
                    if output:
                        self._define(space, output, value)
            except Exception as error:  # Bodies and type rules are not written with every corrupt attribute in mind.
                raise self._blame(node, name, error) from None

    def _blame(self, node: NodeProto, name: str, error: Exception) -> FileError:
        """An error that names the innermost node at fault, and not the loops and calls around it."""
        if self._failure is None:
            cause = str(error) if isinstance(error, Error) else f"it is malformed ({error!r:.200})."
            where = "" if cause.startswith(f"Cannot add {node.op_type} ") else f"in {node.op_type} {name!r}, "
            unknown = f" These ops are unknown: {', '.join(self._unknown_ops)}." * bool(self._unknown_ops)
            self._failure = FileError(where + cause + unknown)
        return self._failure

    def _read_node(self, node: NodeProto, name: str, space: Namespace, readers: Set[str]) -> Sequence[Value]:
        inputs = [space.input(each) for each in node.input]
        attributes = self._attributes(node.attribute, space, node.output)
        count = max((port + 1 for port, output in enumerate(node.output) if output), default=len(node.output))
        if function := self._functions.called_by(node):
            caller = space if space.prefix is None else evolve(space, prefix=f"{space.prefix}{name}/")
            with self.b.name_scope(name):
                return self.call(function, inputs, attributes, count, caller)
        op = self._op(node, attributes, space)
        if op.full_name == "Constant":
            return [self._constant(attributes, name, space)]
        if op.full_name in LOWERINGS and op.full_name not in self._unknown_ops:
            values = LOWERINGS[op.full_name](
                self, Call(op, inputs, verify_attributes(op.schema, attributes), count), name
            )
            if len(values) < count:
                raise FileError(f"it has {count} outputs, but its subgraph gives {len(values)}.")
            return values
        attributes = {key: each.proto if isinstance(each, Subgraph) else each for key, each in attributes.items()}
        required = sum(each.arity == "single" for each in op.schema.outputs)
        variadic = any(each.arity == "variadic" for each in op.schema.outputs)
        count = len(node.output) if variadic else max(count, required)
        if self._halves is None:
            return self.b.apply(op, inputs, attributes, count, name=name)
        return self._halves.apply(Call(op, inputs, attributes, count), name, readers)

    def _op(self, node: NodeProto, attributes: Mapping[str, Any], space: Namespace) -> Op:
        name, domain = protos.text(node.op_type), registry.canonical(protos.text(node.domain))
        version = space.opsets.get(domain)
        if (domain, name, version) == ("", "Resize", 10) and self._producer in _RESIZE_AS_UPSAMPLE:
            return registry.lookup("Upsample", version=9)
        if domain in registry.VERSIONS:
            if version is None:
                raise FileError(f"the model imports no opset for its domain {domain or 'ai.onnx'!r}. Export it again.")
            oldest, newest = registry.VERSIONS[domain]
            # An op that has not changed since an opset older than ours means the same there.
            if version < oldest and (op := registry.find(name, domain, oldest)) and op.since <= version:
                return op
            if not oldest <= version <= newest:
                return registry.lookup(name, domain, version)
        if op := registry.find(name, domain, version):
            return op
        if not domain and name in _RUNTIME_EXTRAS:
            return registry.lookup(name, _RUNTIME_EXTRAS[name])
        self._unknown_ops[f"{domain}.{name}".lstrip(".")] = None
        problem = f"there is no such op in the domain {domain or 'ai.onnx'!r}" + f" at opset {version}" * bool(version)
        types = [space.declared_type(output) for output in node.output]
        return typed_stand_in(name, domain, version or 1, problem, attributes, types)

    def _constant(self, attributes: Mapping[str, Any], name: str, space: Namespace) -> Value:
        if len(attributes) != 1 or not attributes.keys() <= _CONSTANT_DTYPES.keys():
            raise FileError(f"it needs exactly one of the attributes {', '.join(_CONSTANT_DTYPES)}.")
        [(form, data)] = attributes.items()
        dtype = _CONSTANT_DTYPES[form]
        return self.b.constant(data, dtype, name=name) if space is self._main else self.b.literal(data, dtype)

    def _attributes(
        self, given: Sequence[AttributeProto], space: Namespace, outputs: Sequence[str] = ()
    ) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        for each in given:
            name = protos.text(each.name)
            if each.ref_attr_name:
                if each.ref_attr_name in space.attributes:
                    attributes[name] = space.attributes[each.ref_attr_name]
            elif each.type == AttributeProto.GRAPH:
                attributes[name] = Subgraph(each.g, space, outputs)
            else:
                attributes[name] = protos.attribute_from_proto(each, self.tensors.read)
        return attributes
