"""From a draft to ONNX's messages. Each needed node is rewritten until the chosen opset has it, and gets its names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from attrs import define, evolve, field

# These hold rules.
from flowgraph.formats.export import doubles, factorizations, newer_ops, own_ops, runtime_gaps, solvers  # noqa: F401
from flowgraph.formats.export.cutting import Cut
from flowgraph.formats.export.draft import Draft, DraftBody, Inexpressible, require_depth
from flowgraph.formats.export.older_forms import Form, check_types, form_at, version_at
from flowgraph.formats.export.pruning import Needed
from flowgraph.formats.export.rules import RULES, NeedsLaterOpset, Rule, by_decomposition, by_definition
from flowgraph.formats.export.storage import Model
from flowgraph.ir.arrays import Array
from flowgraph.ir.errors import FeedError, FileError
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.types import Container, ListType, OpaqueType, TensorType, Type, is_known
from flowgraph.ops import protos
from flowgraph.ops.onnx_api import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto, helper
from flowgraph.ops.registry import OWN, VERSIONS, lookup

# Shape inference sees only the constants of a node's own graph, so each graph has its own copy of the small ones.
_MOST_COPIED = 64
_ML = "ai.onnx.ml"
# The tree ensembles that converters write are deprecated in later versions.
_USUAL_ML_VERSION = 3


def write_model(draft: Draft, main: DraftBody, cut: Cut, opset: int, tick: Callable[[], object]) -> Model:
    return _Writer(draft, opset, tick).model(main, cut)


class _Names:
    """Gives out names that differ from all that it gave before."""

    def __init__(self, reserved: Sequence[str] = ()) -> None:
        self._taken, self._counts = {"", *reserved}, Counter[str]()

    def new(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


@define
class _OpenGraph:
    proto: GraphProto
    depth: int
    constants: dict[object, str] = field(factory=dict)


class _Writer:
    def __init__(self, draft: Draft, opset: int, tick: Callable[[], object]) -> None:
        self.b, self.opset, self.tick = draft, opset, tick
        self.needed = Needed()
        self.names: dict[Value, str] = {}
        self.value_names, self.node_names = _Names(), _Names()
        self.weights: dict[str, Array] = {}
        self.versions = {"": opset}
        # The rules that led to a node from one of its own kind. They do not apply to it again.
        self.spent: dict[Node, tuple[Rule, ...]] = {}

    def model(self, main: DraftBody, cut: Cut) -> Model:
        proto = ModelProto(producer_name="flowgraph", graph=GraphProto(name="main"))
        self.needed.add(main.outputs)
        self._choose_ml_version()
        self.value_names = _Names([*(each.name for each in cut.inputs), *cut.output_names])
        inputs = {value: each for value, each in zip(main.inputs, cut.inputs) if each.is_kept or value in self.needed}
        if missing := [repr(each.name) for each in inputs.values() if not each.is_allowed]:
            raise FeedError(f"the outputs also need {', '.join(missing)}. Add to the inputs, or fix to a value.")
        for value, each in inputs.items():
            self.names[value] = each.name
            proto.graph.input.append(_declared(each.name, value.type))
            if each.default is not None:
                self.weights[each.name] = each.default
        proto.graph.output.extend(map(_declared, cut.output_names, [value.type for value in main.outputs]))
        # An output with the name of an input is that input.
        given = {each.name for each in inputs.values()}
        results = {name: value for name, value in zip(cut.output_names, main.outputs) if name not in given}
        self._write(_OpenGraph(proto.graph, 0), main.nodes, results)
        proto.opset_import.extend(helper.make_opsetid(*each) for each in self.versions.items())
        proto.ir_version = helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
        return Model(proto, self.weights)

    def _choose_ml_version(self) -> None:
        ops = {node.op for node in self.b.graph.nodes if node.op.domain == _ML and node in self.needed}
        if ops:
            self.versions[_ML] = max([_USUAL_ML_VERSION, *(op.since for op in ops if not op.schema.deprecated)])

    def _write(self, scope: _OpenGraph, nodes: Sequence[Node], results: dict[str, Value]) -> None:
        """Writes the needed ones of some nodes, so that the results have the names given."""
        own, copied = set(nodes), list[tuple[str, Value]]()
        for name, value in results.items():
            if value.node in own and value.constant is None and value not in self.names:
                self.names[value] = name
            else:
                copied.append((name, value))
        for node in nodes:
            if node in self.needed:
                self._node(scope, node)
            self.tick()
        for name, value in copied:
            with self.b.blaming(self.b.culprits.get(value.node, value.node)):
                [copy] = self.b.add(lookup("Identity"), [value], {}, [value.type])
            self.names[copy] = name
            self.needed.add([copy])
            self._node(scope, copy.node)

    def _node(self, scope: _OpenGraph, node: Node) -> None:
        culprit = self.b.culprits.get(node, node)
        with self.b.blaming(culprit):
            if node.kind in ("If", "Loop"):
                return self._control(scope, node)
            with self.b.recording() as nodes:
                values = self._rewritten(node)
            if values is None:
                return self._plain(scope, node)
        results = {self._name(old): new for old, new in zip(node.outputs, values) if old in self.needed}
        self.needed.add(results.values())
        return self._write(scope, nodes, results)

    def _rewritten(self, node: Node) -> list[Value] | None:
        spent, start = self.spent.get(node, ()), len(self.b.graph.nodes)
        for rule in RULES.get(node.kind, ()):
            if self.opset < rule.before and rule not in spent and (result := rule.rewrite(self.b, node)) is not None:
                self.spent |= {new: (*spent, rule) for new in self.b.graph.nodes[start:] if new.kind == node.kind}
                return result if isinstance(result, list) else [result]
        op = node.op
        is_standard = op.domain in VERSIONS and op.domain != OWN and op.remake is None
        if is_standard and (op.domain or version_at(op, self.opset) is not None):
            return None
        if (values := by_decomposition(self.b, node)) is None and not is_standard:
            remedy = "Cut it off with `inputs`" if op.domain == OWN else "Register it with a decomposition"
            remedy = "Declare its inputs' types" if op.decomposition else remedy
            raise Inexpressible(f"it is no standard op. {remedy}, or save as .flow.")
        return values or by_definition(self.b, node)

    def _plain(self, scope: _OpenGraph, node: Node) -> None:
        domain = node.op.domain
        try:
            form = form_at(node, self.versions.setdefault(domain, VERSIONS[domain][1]))
        except Inexpressible as reason:
            raise self._too_old(node, reason) from None
        proto = self._message(scope, node, form.inputs, node.outputs)
        proto.attribute.extend(_attributes(node, form))

    def _control(self, scope: _OpenGraph, node: Node) -> None:
        """Writes an If or a Loop with only the outputs that are needed."""
        require_depth(scope.depth + 1)
        outputs = [value for value in node.outputs if value in self.needed]
        # A Loop has two inputs before its variables, and its body one output.
        is_loop = node.kind == "Loop"
        carried = [2 + value.port for value in outputs if is_loop and 2 + value.port < len(node.inputs)]
        places = [0, 1, *carried] if is_loop else [0]
        inputs = [node.inputs[place] for place in places]
        try:
            op = version_at(node.op, self.opset)
            assert op is not None
            check_types(op.schema, inputs, outputs)
        except Inexpressible as reason:
            raise self._too_old(node, reason) from None
        proto = self._message(scope, node, inputs, outputs)
        for name, body in node.attributes.items():
            graph = proto.attribute.add(name=name, type=AttributeProto.GRAPH).g
            graph.name = f"{proto.name}/{name}"
            ports = [0, *(1 + value.port for value in outputs)] if is_loop else [value.port for value in outputs]
            parameters = [body.inputs[place] for place in places] if is_loop else []
            kept = DraftBody(parameters, body.nodes, [body.outputs[port] for port in ports])
            self._subgraph(_OpenGraph(graph, scope.depth + 1), kept)

    def _subgraph(self, scope: _OpenGraph, body: DraftBody) -> None:
        results = {self.value_names.new(self._stem(value)): value for value in body.outputs}
        scope.proto.input.extend(_declared(self._name(value), _unlabelled(value.type)) for value in body.inputs)
        scope.proto.output.extend(_declared(name, _unlabelled(value.type)) for name, value in results.items())
        self._write(scope, body.nodes, results)

    def _too_old(self, node: Node, reason: Inexpressible) -> FileError:
        culprit, domain = self.b.culprits.get(node, node), node.op.domain
        needs = "" if culprit.kind == node.kind else f"it needs {node.op.name}, and "
        remedy = "Export the parts of the graph separately" if domain else "Choose a later opset"
        version = f"{domain} opset {self.versions[domain]}".strip()
        return NeedsLaterOpset(f"{culprit} cannot be written at {version}: {needs}{reason}. {remedy}.")

    def _message(
        self, scope: _OpenGraph, node: Node, inputs: Sequence[Value | None], outputs: list[Value]
    ) -> NodeProto:
        return scope.proto.node.add(
            name=self.node_names.new(self._node_stem(node)),
            op_type=node.op.name,
            domain=node.op.domain or None,
            input=["" if value is None else self._read(scope, value) for value in inputs],
            output=list(map(self._name, outputs)),
        )

    def _node_stem(self, node: Node) -> str:
        culprit = self.b.culprits.get(node, node)
        return culprit.name if culprit.kind == node.kind else f"{culprit.name}/{node.op.name}"

    def _stem(self, value: Value) -> str:
        return value.alias or self._node_stem(value.node)

    def _name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = self.value_names.new(self._stem(value))
        return self.names[value]

    def _read(self, scope: _OpenGraph, value: Value) -> str:
        if (array := value.constant) is None:
            return self.names[value]
        if array.size > _MOST_COPIED:
            self.weights[self._name(value)] = array
            return self.names[value]
        key = (array.dtype, array.shape, array.tobytes())
        if key not in scope.constants:
            scope.constants[key] = self.value_names.new(self._stem(value))
            scope.proto.initializer.append(protos.tensor_to_proto(array, scope.constants[key]))
        return scope.constants[key]


def _attributes(node: Node, form: Form) -> list[Any]:
    declared = node.op.schema.attributes
    return [
        protos.attribute_to_proto(name, value, declared[name].kind if name in declared else "any")
        for name, value in form.attributes.items()
    ]


def _declared(name: str, type_: Type) -> ValueInfoProto:
    if not is_known(type_) or isinstance(type_, ListType | OpaqueType):
        raise FileError(f"{name!r} is {type_}, which ONNX cannot declare. Choose tensors whose dtype is known.")
    return ValueInfoProto(name=name, type=protos.type_to_proto(type_))


def _unlabelled(type_: Type) -> Type:
    """To ONNX, sizes with one name are equal, even in different trips of a loop."""
    if isinstance(type_, TensorType) and type_.shape is not None:
        return TensorType(type_.dtype, tuple(size if isinstance(size, int) else None for size in type_.shape))
    return evolve(type_, element=_unlabelled(type_.element)) if isinstance(type_, Container) else type_
