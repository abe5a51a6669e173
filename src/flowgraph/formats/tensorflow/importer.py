"""Building a graph from a GraphDef message."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from attrs import define, field

from flowgraph.builder import GraphBuilder, scopes
from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.bodies import ARGUMENT, Body, Record
from flowgraph.formats.tensorflow.flows import find_flows
from flowgraph.formats.tensorflow.gating import gate
from flowgraph.formats.tensorflow.gradients import GRADIENTS
from flowgraph.formats.tensorflow.inert import significant
from flowgraph.formats.tensorflow.library import Library
from flowgraph.formats.tensorflow.references import dereferenced, note_references
from flowgraph.formats.tensorflow.site import Site, each_of
from flowgraph.formats.tensorflow.stand_ins import stand_in_for
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import LITERAL, PENDING, Graph, Node, Value, meant
from flowgraph.ir.types import ListType

# A damaged file can give an attr any type and value, on which a translation then fails in its own way.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_ATTEMPTS_WITH_ASSUMPTIONS = 3
_NEVER_OUTPUTS = frozenset({"Const", "Placeholder", "PlaceholderWithDefault", "Enter", "Switch", "NextIteration"})
# An input of a record whose source comes later, and the input of the node that it has become.
_OpenInput = tuple[Record, int, Node, int]


def graph_from(graphdef: Any, *, keeps_generators: bool = False) -> Graph:
    """The graph of a GraphDef message. Each TensorFlow tensor keeps its name.

    If it `keeps_generators`, seeded random ops give TensorFlow's own numbers. Each then has a variable for its place in
    the series, so that runs take turns, and an exported graph would have to be fed that place.
    """
    library, distrusted = Library(graphdef), set[str]()
    for _ in range(_ATTEMPTS_WITH_ASSUMPTIONS):
        importer = Importer(library, distrusted.__contains__, keeps_generators)
        graph = importer.build()
        mistaken = {name for name, fact, assumed in importer.assumptions if fact() != assumed}
        if not mistaken:
            return graph
        distrusted |= mistaken
    return Importer(library, lambda name: True, keeps_generators).build()


@define(eq=False)
class Invocation:
    """The translation of the main body, or of one call of a function."""

    body: Body
    # Empty for the main body.
    prefix: str = ""
    # What nodes without inputs wait for, so that they fire where and when the call does.
    pivot: Node | None = None
    values: dict[Record, list[Value]] = field(factory=dict)
    # What a control edge from each node comes from.
    nodes: dict[Record, Node] = field(factory=dict)
    flows: dict[Record, str] = field(init=False)
    # Whether its tensors may be dead, or in frames that the builder does not know of.
    hand_wired: bool = field(init=False)

    def __attrs_post_init__(self) -> None:
        self.flows = find_flows(self.body)
        ops = {record.op for record in self.body.records.values()}
        self.hand_wired = self.pivot is not None or not ops.isdisjoint({"Switch", "RefSwitch", "Enter", "RefEnter"})


def _unread(main: Invocation) -> list[Value]:
    """The results of the file's own nodes that none of its nodes uses."""
    records = [each for each in main.body.records.values() if each.op not in _NEVER_OUTPUTS and main.values.get(each)]
    return [main.values[record][0] for record in records if not (record.readers or record.awaited)]


class Importer:
    def __init__(self, library: Library, distrusts: Callable[[str], bool], keeps_generators: bool) -> None:
        self.library, self.distrusts, self.keeps_generators = library, distrusts, keeps_generators
        self.builder = GraphBuilder()
        self.graph = self.builder.graph
        self.assumptions: list[tuple[str, Callable[[], Any], Any]] = []
        # The tensors that stand for reference variables.
        self.references: set[Value] = set()
        # How TensorFlow lays out each dense table, by the variable of its keys.
        self.layouts: dict[str, Any] = {}

    def build(self) -> Graph:
        main = Invocation(self.library.main)
        self._add_body(main)
        self.graph.outputs = meant(_unread(main), self.graph.nodes)
        return self.graph

    def inline(
        self, site: Site, name: str, arguments: Sequence[Value], pivot: Node | None = None, label: str = ""
    ) -> tuple[list[Value], list[Node]]:
        """Adds the body of a function. Returns its results, and the nodes that run for their effects."""
        body = self.library.function(name)
        if len(arguments) != len(body.arguments):
            raise BuildError(f"{name!r} takes {len(body.arguments)} arguments, but is given {len(arguments)}")
        scope = Invocation(body, f"{site.name}/{label}", pivot)
        scope.values = {record: [value] for record, value in zip(body.arguments, arguments)}
        self._add_body(scope)
        results = [scope.values[record][port] for record, port in body.results]
        return results, [self._node_of(scope, record) for record in body.effects]

    def _add_body(self, scope: Invocation) -> None:
        open_inputs: list[_OpenInput] = []
        open_controls: list[tuple[Record, Record]] = []
        for record in scope.body.in_order():
            if record.op == ARGUMENT:
                continue
            if record.op == GRADIENTS:
                # It needs the loops before it closed.
                open_inputs = self._wire(scope, open_inputs)
            with scopes.moved(scopes.cursor(self.graph)._replace(prefix=f"{scope.prefix}{record.name}/")):
                inputs = [self._input(scope, record, index) for index in range(len(record.inputs))]
                unwired = [index for index, (source, _) in enumerate(record.inputs) if source not in scope.values]
                controls = [self._node_of(scope, each) for each in record.controls if each in scope.values]
                open_controls += [(record, each) for each in record.controls if each not in scope.values]
                if scope.pivot is not None and not inputs:
                    controls.append(scope.pivot)
                self._add_record(Site(self, scope, record, scope.prefix + record.name, controls), inputs)
            for index in unwired:
                reader = (scope.nodes[record], index) if inputs[index] is PENDING else (inputs[index].node, 0)
                open_inputs.append((record, index, *reader))
        for record, control in open_controls:
            self.graph.add_control(scope.nodes[record], scope.nodes[control])
        self._wire(scope, open_inputs)

    def _wire(self, scope: Invocation, open_inputs: list[_OpenInput]) -> list[_OpenInput]:
        """Connects those whose sources are there by now, and gives the others."""
        edits, waiting = [], []
        for record, index, node, position in open_inputs:
            source, port = record.inputs[index]
            if source in scope.values:
                edits.append((node, position, scope.values[source][port]))
            else:
                waiting.append((record, index, node, position))
        self.graph.update_inputs(edits)
        return waiting

    def _input(self, scope: Invocation, record: Record, index: int) -> Value:
        source, port = record.inputs[index]
        if source not in scope.values:
            # Only a Merge is sure to become one node with the same inputs.
            return PENDING if record.op in ("Merge", "RefMerge") else self.builder.identity(PENDING)
        value = scopes.capture(self.graph, scope.values[source][port])
        if record in scope.flows and not isinstance(value.type, ListType) and (record.op, index) != ("Switch", 1):
            with suppress(BuildError):
                control = [self.builder.identity(value)]
                value = self.builder.op("flowgraph.ListNew", dtype=dtype_of(scope.flows[record]), control=control)
        return value

    def _node_of(self, scope: Invocation, record: Record) -> Node:
        if record not in scope.nodes:
            scope.nodes[record] = self.builder.identity(scope.values[record][0]).node
        return scope.nodes[record]

    def _add_record(self, site: Site, inputs: list[Value]) -> None:
        record, controls, assumed = site.record, list(site.controls), len(self.assumptions)
        try:
            with self.graph.transaction():
                values, node = self._translated(site, dereferenced(site, inputs))
                note_references(site, inputs, values)
        except (BuildError, *_MALFORMED) as error:
            problem = str(error) if isinstance(error, BuildError) else f"its inputs or attrs are malformed ({error})"
            del self.assumptions[assumed:]
            site.control_source = None
            values = self.builder.apply(stand_in_for(record, problem), inputs, {}, record.outputs, control=controls)
            node = self.graph.nodes[-1]
        if (holder := self.graph.by_name.get(site.name)) not in (None, node) and not site.scope.prefix:
            self.graph.rename(holder, f"{site.name}_")
        self.graph.rename(node, site.name)
        if values and values[-1].node is not node and not site.scope.prefix:
            for port, value in enumerate(values[1:], 1):
                self.graph.name_value(value, f"{site.name}:{port}")
        site.scope.values[record], site.scope.nodes[record] = values, site.control_source or node

    def _translated(self, site: Site, inputs: list[Value]) -> tuple[list[Value], Node]:
        """The outputs, and the node that gets the op's name."""
        record, first = site.record, len(self.graph.nodes)
        if (entry := record.translation) is None:
            raise BuildError("it has no translation")
        wanted = [name for name, each in entry.signature.parameters.items() if each.kind is each.KEYWORD_ONLY]
        attrs = {name: site.attr(name) for name in wanted if name in record.attr}
        entry.signature.bind(site, *inputs, **attrs)
        result = entry.function(site, *inputs, **attrs)
        if unread := significant(record.op, set(record.attr) - site.consulted - {entry.counted_by}):
            raise BuildError(f"its attr {unread[0]!r} is not supported")
        values = [] if isinstance(result, Node) else self._own_outputs(each_of(result), first)
        if len(values) != record.outputs:
            raise BuildError(f"it has {len(values)} outputs, but its attrs call for {record.outputs}")
        ends = [value.node for value in values] or [result]
        nodes = self.graph.nodes[first:]
        if branch := scopes.cursor(self.graph).scope:
            # The builder makes a branch's pivot when a node first needs it, but it belongs to no one op.
            nodes = [node for node in nodes if node in branch.members and node is not branch.pivot]
        if site.fixed:
            guard = self.builder.op("flowgraph.Expect", *site.fixed, values=list(site.fixed.values()))
            site.controls.append(guard.node)
        awaited = [value for value in inputs if not (value is PENDING or value in site.ignored or value in site.fixed)]
        if awaited or site.controls:
            gate(self.builder, nodes, ends, awaited, site.controls)
        return values, ends[0]

    def _own_outputs(self, values: list[Value], first: int) -> list[Value]:
        """The values as outputs of new nodes that nothing else reads, so that each can be named and fed by itself."""

        def is_own(value: Value) -> bool:
            return value.node.index >= first and value.node.kind != LITERAL and not value.uses

        if values and list(map(id, values)) == list(map(id, values[0].node.outputs)) and all(map(is_own, values)):
            return values
        taken: dict[Value, None] = {}
        for value in values:
            alone = is_own(value) and len(value.node.outputs) == 1 and value not in taken
            taken[value if alone else self.builder.identity(value)] = None
        return list(taken)
