"""The graph: its names, and the edits that build it, close its cycles and can be taken back."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from flowgraph.ir.errors import BuildError, FeedError, count, suggest
from flowgraph.ir.inference import Facts, infer
from flowgraph.ir.node import (
    CONTROL_TRIGGER,
    ENTER,
    EXIT,
    LITERAL,
    LOOP_COND,
    MERGE,
    NEXT_ITERATION,
    PENDING,
    PLACEHOLDER,
    SWITCH,
    Location,
    Node,
    Value,
)
from flowgraph.ir.op import Op
from flowgraph.ir.outputs import meant, unread_results
from flowgraph.ir.types import join
from flowgraph.ir.verify import verify_attributes, verify_count

# Those who work on a graph find its parts here too.
__all__ = [
    "CONTROL_TRIGGER", "ENTER", "EXIT", "LITERAL", "LOOP_COND", "MERGE", "NEXT_ITERATION", "PENDING", "PLACEHOLDER",
    "SWITCH", "Graph", "Node", "Value", "meant",
]  # fmt: skip


_Scan = Callable[[Sequence[Node]], list[Value]]


def _placeholders(nodes: Sequence[Node]) -> list[Value]:
    return [node.outputs[0] for node in nodes if node.kind == PLACEHOLDER]


class Graph:
    """A dataflow graph, which may have cycles. `GraphBuilder` is the convenient way to edit one."""

    def __init__(self, *, is_scratch: bool = False) -> None:
        # Whether it only stands for one step of another graph, which may never run.
        self.is_scratch = is_scratch
        self.nodes: list[Node] = []
        self.by_name: dict[str, Node] = {}
        self.aliases: dict[str, Value] = {}
        self.frame_names: set[str] = set()
        self.declared_inputs: list[Value] | None = None
        self.declared_outputs: list[Value] | None = None
        # Counts the edits that can change what an existing fetch means, so that sessions know when to plan again.
        self.version = 0
        # Held while existing nodes are rewired and while they are copied, so that no copy has half an edit.
        self.lock = threading.RLock()
        self._last_suffix: dict[str, int] = {}
        self._undo: list[Callable[[], object]] | None = None
        self._scans: dict[_Scan, tuple[tuple[int, int], list[Value]]] = {}

    @property
    def inputs(self) -> list[Value]:
        """The declared inputs, then any other placeholders in the order in which they were made."""
        return list(dict.fromkeys([*(self.declared_inputs or ()), *self._scanned(_placeholders)]))

    @inputs.setter
    def inputs(self, values: Iterable[Value | str]) -> None:
        self.declared_inputs = self.values(values)
        self.version += 1

    @property
    def outputs(self) -> list[Value]:
        """The declared outputs or, if there are none, the results that nothing reads."""
        return list(self._scanned(unread_results) if self.declared_outputs is None else self.declared_outputs)

    @outputs.setter
    def outputs(self, values: Iterable[Value | str]) -> None:
        self.declared_outputs = self.values(values)
        self.version += 1

    def value(self, key: Value | str) -> Value:
        """The value with a name such as `"y"`, `"exit:0"`, or `"exit"` for port 0."""
        if isinstance(key, Value) and key is not PENDING:
            if not self.owns(key.node):
                raise FeedError(f"{key!r} is not in this graph. Use a tensor of this graph, or a name.")
            return key
        if not isinstance(key, str):
            raise FeedError(f"{key!r:.80} is neither a tensor nor a name. For a node, use one of its `outputs`.")
        if key in self.aliases:
            return self.aliases[key]
        name, _, port = key.rpartition(":")
        if not (name in self.by_name and port.isdecimal() and len(port) < 10):
            name, port = key, "0"
        if name not in self.by_name:
            known = [value.name for value in (*self.inputs, *self.outputs)]
            hint = suggest(key, known) or suggest(key, [*self.aliases, *self.by_name])
            raise FeedError(f"The graph has no tensor {key!r}.{hint or ' `flowgraph inspect` lists the names.'}")
        node = self.by_name[name]
        if int(port) >= len(node.outputs) and node.op.problem:
            raise FeedError(
                f"The tensor {key!r} is not available, because {node} is not supported: {node.op.problem}. "
                "Use tensors that do not need that node."
            )
        if int(port) >= len(node.outputs):
            outputs = count(len(node.outputs), "output")
            raise FeedError(f"There is no tensor {key!r}: {node} has {outputs}, counted from 0.")
        return node.outputs[int(port)]

    def values(self, keys: Value | str | Iterable[Value | str]) -> list[Value]:
        """`value` of each key, or of a single one."""
        if isinstance(keys, Value | str) or not isinstance(keys, Iterable):
            return [self.value(keys)]
        return [self.value(key) for key in keys]

    def target(self, key: Node | Value | str) -> Node | Value:
        """What a fetch means: a value or, to be run for its effects, a node or the name of one without outputs."""
        node = self.by_name.get(key) if isinstance(key, str) and key not in self.aliases else None
        if node is not None and not (node.outputs or node.op.problem):
            return node
        return self.node(key) if isinstance(key, Node) else self.value(key)

    def node(self, key: Node | Value | str) -> Node:
        """A node, given itself, its name or one of its outputs."""
        if isinstance(key, str) and key in self.by_name:
            return self.by_name[key]
        if not isinstance(key, Node):
            return self.value(key).node
        if not self.owns(key):
            raise BuildError(f"{key} is not in this graph. Use a node of this graph, or a name.")
        return key

    def owns(self, node: Node) -> bool:
        return self.by_name.get(node.name) is node

    def unique_name(self, stem: str) -> str:
        name = stem
        while name in self.by_name or name in self.aliases:
            self._last_suffix[stem] = self._last_suffix.get(stem, 0) + 1
            name = f"{stem}_{self._last_suffix[stem]}"
        return name

    def add_node(
        self,
        op: Op,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        outputs: int,
        name: str,
        location: Location | None = None,
    ) -> Node:
        """Adds a node, verified against its schema. A name that is taken gets a suffix."""
        node = Node(self, len(self.nodes), self.unique_name(name), op, op.full_name, list(inputs), {}, location)
        try:
            for value in node.wired_inputs():
                self._require_own(value)
            verify_count(op.schema.outputs, outputs, "output")
            node.attributes = verify_attributes(op.schema, attributes)
            node.outputs = [Value(node, port) for port in range(outputs)]
            for value, facts in zip(node.outputs, infer(node)):
                value.facts = facts
        except BuildError as error:
            raise BuildError(f"Cannot add {node}: {error}") from None
        self.adopt(node)
        return node

    def adopt(self, node: Node) -> None:
        """Adds a node that is known to be right, such as a copy."""
        self._append(node)
        self._record(partial(self._truncate, node.index))
        if node.kind == ENTER and (frame := node.attributes["frame_name"]) not in self.frame_names:
            self.frame_names.add(frame)
            self._record(partial(self.frame_names.remove, frame))

    def connect(self, node: Node, inputs: Sequence[Value | None], controls: Sequence[Node]) -> None:
        """Wires a copy that was adopted without inputs. Its types are not inferred again."""
        node.inputs, node.controls = [None] * len(inputs), list(controls)
        for index, value in enumerate(inputs):
            self._wire(node, index, value)

    def discard_unneeded(self, start: int, needed: Iterable[Node]) -> None:
        """Removes the nodes from position `start` on that are not `needed`. No other node may read them."""
        self._record(partial(self._set_tail, start, self.nodes[start:]))
        self._set_tail(start, [node for node in needed if node.index >= start])

    def rename(self, node: Node, name: str) -> None:
        self._record(partial(self._set_name, node, node.name))
        if name != node.name:
            self._set_name(node, self.unique_name(name))

    def name_value(self, value: Value, name: str) -> None:
        """Gives a value a name of its own, which wins over the names of nodes."""
        if name in self.aliases:
            raise BuildError(f"The name {name!r} is given to two values. Rename one of them.")
        self.aliases[name] = value
        self._record(partial(self.aliases.pop, name))
        if value.alias is None:
            value.alias = name
            self._record(partial(setattr, value, "alias", None))
        self.version += 1

    def add_control(self, node: Node, control: Node) -> None:
        """Makes `node` wait for `control`."""
        with self.lock:
            self.node(node).controls.append(self.node(control))
            self._record(node.controls.pop)
            self.version += 1

    def update_input(self, node: Node, index: int, value: Value | None) -> None:
        """Rewires one input, and the types that follow from it. If they do not check, nothing changes."""
        self.update_inputs([(node, index, value)])

    def update_inputs(self, edits: Sequence[tuple[Node, int, Value | None]]) -> None:
        """Several `update_input`s as one edit, whose types are checked together."""
        with self.lock, self.transaction():
            changed = []
            for node, index, value in edits:
                if not 0 <= index < len(self.node(node).inputs):
                    inputs = count(len(node.inputs), "input")
                    raise BuildError(f"Cannot update input {index} of {node}: it has {inputs}.")
                if value is not None and value is not PENDING:
                    self._require_own(value)
                if not _keeps_its_type(node, index, value):
                    changed.append(node)
                self._record(partial(self._wire, node, index, node.inputs[index]))
                self._wire(node, index, value)
            self.infer_from(changed)
            self.version += 1

    def infer_from(self, changed: Iterable[Node]) -> None:
        """Infers types again, oldest node first, as far downstream as they change."""
        edited = {node.index for node in changed}
        queue, queued, visited = sorted(edited), set(edited), set[Node]()
        while queue:
            node = self.nodes[heapq.heappop(queue)]
            queued.remove(node.index)
            try:
                inferred = infer(node)
            except BuildError as error:
                culprit = node if node.index in edited else f"{self.nodes[min(edited)]}, since it feeds {node}"
                raise BuildError(f"Cannot update {culprit}: {error}") from None
            # From the second time around a cycle, types only widen. That is what ends this loop.
            only_widens = node in visited and _closes_cycle(node)
            visited.add(node)
            for value, facts in zip(node.outputs, inferred):
                if only_widens and not facts.same_as(value.facts):
                    facts = Facts(join(facts.type, value.type) or value.type)
                if not facts.same_as(value.facts):
                    self._record(partial(setattr, value, "facts", value.facts))
                    value.facts = facts
                    for reader in {reader.index for reader, _ in value.uses} - queued:
                        queued.add(reader)
                        heapq.heappush(queue, reader)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Takes back all edits of the block if it raises."""
        outer = self._undo
        undo = self._undo = [] if outer is None else outer
        start = len(undo)
        try:
            yield
        except BaseException:
            with self.lock:
                while len(undo) > start:
                    undo.pop()()
                self.version += 1
            raise
        finally:
            self._undo = outer

    def _require_own(self, value: Value) -> None:
        if not self.owns(value.node):
            raise BuildError(f"{value!r} belongs to another graph. Make all inputs with builders of one graph.")

    def _record(self, undo: Callable[[], object]) -> None:
        if self._undo is not None:
            self._undo.append(undo)

    def _wire(self, node: Node, index: int, value: Value | None) -> None:
        if (old := node.inputs[index]) is not None and old is not PENDING:
            del old.uses[node, index]
        node.inputs[index] = value
        if value is not None and value is not PENDING:
            value.uses[node, index] = None

    def _scanned(self, scan: _Scan) -> list[Value]:
        """Kept until the next edit, since a run with a list of feeds or without fetches asks each time."""
        state, is_settled = (self.version, len(self.nodes)), self._undo is None
        if (kept := self._scans.get(scan)) is not None and kept[0] == state:
            return kept[1]
        found = scan(self.nodes)
        if is_settled:
            self._scans[scan] = (state, found)
        return found

    def _set_name(self, node: Node, name: str) -> None:
        self._scans.clear()
        del self.by_name[node.name]
        node.name, self.by_name[name] = name, node

    def _truncate(self, length: int) -> None:
        while len(self.nodes) > length:
            node = self.nodes.pop()
            del self.by_name[node.name]
            for index, value in enumerate(node.inputs):
                if value is not None:
                    value.uses.pop((node, index), None)

    def _set_tail(self, start: int, nodes: Sequence[Node]) -> None:
        self._truncate(start)
        for node in nodes:
            self._append(node)

    def _append(self, node: Node) -> None:
        node.index = len(self.nodes)
        self.nodes.append(node)
        self.by_name[node.name] = node
        for index, value in enumerate(node.inputs):
            if value is not None and value is not PENDING:
                value.uses[node, index] = None

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from flowgraph.viz import notebook_picture

        return notebook_picture(self)

    def __reduce__(self) -> tuple[Any, ...]:
        from flowgraph.ir.pickling import graph_from_tables, tables

        with self.lock:
            return graph_from_tables, tables(self)

    def __repr__(self) -> str:
        return f"<flowgraph.Graph of {count(len(self.nodes), 'node')}>"


def _closes_cycle(node: Node) -> bool:
    # Every cycle has a node that reads a node no older than itself.
    return any(value.node.index >= node.index for value in node.wired_inputs())


def _keeps_its_type(node: Node, index: int, value: Value | None) -> bool:
    """Whether an edit only gives a Merge one more input of its type. Inferring again would read all the others."""
    fills_a_gap = node.kind == MERGE and node.inputs[index] is PENDING
    return fills_a_gap and value is not None and value.type == node.outputs[0].type
