"""The nodes of a GraphDef or of one of its functions, with their inputs resolved and in an order to translate them."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from attrs import define, field

from flowgraph.formats.tensorflow.table import Translation
from flowgraph.ir.errors import FileError, count, suggest

MOST_OUTPUTS = 10_000
ARGUMENT = "_Arg"


class Port(NamedTuple):
    record: Record
    number: int


@define(eq=False, repr=False)
class Record:
    """A NodeDef, or an argument of a function."""

    position: int
    name: str
    op: str
    attr: Any
    translation: Translation | None = None
    # Without a translation, as many as the graph reads.
    outputs: int = 1
    inputs: list[Port] = field(factory=list)
    controls: list[Record] = field(factory=list)
    # Who reads it, and at which port.
    readers: list[tuple[Record, int]] = field(factory=list)
    awaited: bool = False
    # A function may be inlined many times, and all copies share its constants.
    decoded: dict[str, Any] = field(factory=dict)
    # The ports given to the named outputs of an op without a translation.
    named_ports: dict[str, int] = field(factory=dict)

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}"


@define(eq=False)
class Body:
    records: dict[str, Record]
    arguments: list[Record]
    results: list[Port] = field(factory=list)
    # The nodes that a call of the function must run, though no result may need them.
    effects: list[Record] = field(factory=list)

    @classmethod
    def of_nodes(cls, nodes: Iterable[Any], table: Mapping[str, Translation], arguments: Sequence[str] = ()) -> Body:
        given = [Record(position, name, ARGUMENT, {}) for position, name in enumerate(arguments)]
        body, wiring = cls({each.name: each for each in given}, given), []
        for position, node in enumerate(nodes, len(given)):
            if not node.name or not node.op or node.op == ARGUMENT:
                raise FileError(f"node {node.name or position!r} lacks a name or an op. The file is damaged.")
            if node.name in body.records:
                raise FileError(f"two nodes are named {node.name!r}. Rename one of them.")
            record = Record(position, node.name, node.op, node.attr, table.get(node.op))
            if record.translation is not None:
                record.outputs = record.translation.output_count(node.attr)
            if not 0 <= record.outputs <= MOST_OUTPUTS:
                raise FileError(f"{record} has {record.outputs} outputs, and the limit is {MOST_OUTPUTS:,}.")
            body.records[node.name] = record
            wiring.append((record, node.input))
        for record, names in wiring:
            for name in names:
                if name.startswith("^"):
                    record.controls.append(body._record(name[1:], record))
                    record.controls[-1].awaited = True
                else:
                    record.inputs.append(port := body._port(name, record))
                    port.record.readers.append((record, port.number))
        return body

    @classmethod
    def of_function(cls, function: Any, table: Mapping[str, Translation]) -> Body:
        body = cls.of_nodes(function.node_def, table, [each.name for each in function.signature.input_arg])
        owner = f"the function {function.signature.name!r}"
        body.results = [body._port(function.ret.get(each.name, ""), owner) for each in function.signature.output_arg]
        body.effects = [body._record(name, owner) for name in sorted(function.control_ret.values())]
        return body

    def _record(self, name: str, reader: object) -> Record:
        if name not in self.records:
            hint = suggest(name, self.records) or " Add that node, or correct the name."
            raise FileError(f"{reader} names {name!r} as an input, but there is no such node.{hint}")
        return self.records[name]

    def _port(self, text: str, reader: object) -> Port:
        """What `a`, `a:1` or, in a function, `a:output:1` stands for."""
        name, _, rest = (text, "", "") if text in self.records else text.partition(":")
        record = self._record(name, reader)
        argument, _, digits = rest.rpartition(":")
        port = int(digits) if digits.isdecimal() and len(digits) < 10 else MOST_OUTPUTS if rest else 0
        if record.translation is not None:
            if argument and len(record.translation.outputs) > 1:
                port += record.translation.output_count(record.attr, before=argument)
        elif record.op != ARGUMENT:
            port = record.named_ports.setdefault(rest, len(record.named_ports)) if argument else port
            record.outputs = max(record.outputs, min(port + 1, MOST_OUTPUTS))
        if port >= record.outputs:
            outputs = count(record.outputs, "output")
            raise FileError(f"{reader} reads {text!r}, but {record} has {outputs}, counted from 0.")
        return Port(record, port)

    def in_order(self) -> Iterator[Record]:
        """Each node after all that it reads, except by back edges, and otherwise as in the file.

        A cycle without a back edge is cut where it is met, so that the checks get to explain it.
        """
        records = list(self.records.values())
        followers: dict[Record, list[Record]] = {record: [] for record in records}
        missing = {}
        for record in records:
            missing[record] = len(earlier := _predecessors(record))
            for each in earlier:
                followers[each].append(record)
        ready = [record.position for record in records if not missing[record]]
        by_position = {record.position: record for record in records}
        # Where to go on when stuck: best at a Merge with an input that tells its type.
        cuts = deque(sorted(records, key=lambda record: record.op != "Merge"))
        while missing:
            record = by_position[heapq.heappop(ready)] if ready else cuts.popleft()
            if missing.pop(record, None) is not None:
                yield record
                for follower in (each for each in followers[record] if each in missing):
                    missing[follower] -= 1
                    if not missing[follower]:
                        heapq.heappush(ready, follower.position)
                    elif follower.op == "Merge":
                        cuts.appendleft(follower)


def _predecessors(record: Record) -> list[Record]:
    sources = [port.record for port in record.inputs]
    if record.op in ("Merge", "RefMerge"):
        sources = [each for each in sources if each.op not in ("NextIteration", "RefNextIteration")] or sources
    return sources + record.controls
