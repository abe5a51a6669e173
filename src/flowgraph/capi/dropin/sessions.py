"""Running a graph of NodeDefs with TensorFlow's rules for feeds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from flowgraph.builder import GraphBuilder
from flowgraph.capi import sessions, values
from flowgraph.capi.bridge import Refusal
from flowgraph.capi.dropin.graphs import NodeDefs, placeholder_for, split
from flowgraph.capi.values import Datum
from flowgraph.exec.limits import MOST_THREADS
from flowgraph.exec.series import Series
from flowgraph.exec.session import Session
from flowgraph.exec.variables import VariableStore
from flowgraph.formats.tensorflow import GraphDef, graph_from
from flowgraph.formats.tensorflow.attributes import type_name
from flowgraph.ir.graph import Value
from flowgraph.ir.types import TensorType
from flowgraph.ops.folder import UNCONFINED


class Replaced(NamedTuple):
    """A fed tensor that gives way to a placeholder, since the feed contradicts what the graph says of it."""

    tensor: str
    type: TensorType


class Runner:
    """What a `TF_Session` stands for."""

    def __init__(self, graph: NodeDefs, threads: int | None) -> None:
        self.graph, self.edits, self.threads = graph, graph.edits, threads
        self.sessions: dict[frozenset[Replaced], Session] = {}
        # One for all translations, so that seeded draws and variables do not start again after an edit.
        self.series = Series()
        self.variables: VariableStore | None = None

    def session(self, cuts: frozenset[Replaced] = frozenset()) -> Session:
        if self.edits != self.graph.edits:
            self.sessions, self.edits = {}, self.graph.edits
        if cuts not in self.sessions:
            graph = graph_from(_with_cuts(self.graph.graphdef, cuts))
            self.sessions[cuts] = Session(graph, folder=UNCONFINED, threads=self.threads)
            self.sessions[cuts].series = self.series
            if self.variables is None:
                self.variables = self.sessions[cuts].variables
            self.sessions[cuts].variables = self.variables
        return self.sessions[cuts]


def _with_cuts(graphdef: Any, cuts: frozenset[Replaced]) -> Any:
    if not cuts:
        return graphdef
    copy = GraphDef()
    copy.CopyFrom(graphdef)
    stand_ins = {split(cut.tensor): placeholder_for(cut.tensor, cut.type) for cut in cuts}
    for node in copy.node:
        if node.op == "Placeholder" and (node.name, 0) in stand_ins:
            # Others may wait for it, and it has no feed now.
            node.op = "Identity"
            node.attr.clear()
            node.input.insert(0, node.name)
        node.input[:] = [stand_ins[split(each)].name if split(each) in stand_ins else each for each in node.input]
    copy.node.extend(stand_ins.values())
    return copy


def _loosened(value: Value, feed: Any) -> TensorType | None:
    """A type for both the tensor and its feed, if the feed is not what the translation counts on."""
    if not isinstance(value.type, TensorType):
        return None
    if value.type.admits(feed.shape) and (value.constant is None or np.array_equal(value.constant, feed)):
        return None
    if value.static_shape is None or len(value.static_shape) != feed.ndim:
        return TensorType(feed.dtype, (None,) * feed.ndim)
    return TensorType(
        feed.dtype, tuple(size if size == fed else None for size, fed in zip(value.static_shape, feed.shape))
    )


def _add_targets(session: Session, fetches: list[str]) -> None:
    """Lets a target `^name` be fetched, which runs that node and gives nothing of interest."""
    with session.graph.lock:
        for target in fetches:
            if target.startswith("^") and target not in session.graph.by_name:
                b = GraphBuilder(session.graph)
                b.constant(True, name=target, control=[b.control_trigger([target[1:]])])


def tf_session_new(graph: NodeDefs, threads: int) -> Runner:
    return Runner(graph, min(threads, MOST_THREADS) or None)


def tf_run(runner: Runner, names: list[str], fed: list[Datum], fetches: list[str], options: int | None) -> list[Datum]:
    with runner.graph.lock:
        session, cuts = runner.session(), []
        for name, feed in zip(names, fed):
            wanted, given = runner.graph.declared_dtype(name), values.tensor_dtype(feed)
            if wanted and type_name(wanted) != type_name(given):
                raise Refusal(
                    f"The feed for {name!r} must be {type_name(wanted)}, but it is {type_name(given)}. Convert it."
                )
            if (type_ := _loosened(session.graph.value(name), feed.data)) is not None:
                cuts.append(Replaced(name, type_))
        if cuts:
            session = runner.session(frozenset(cuts))
            renamed = {cut.tensor: placeholder_for(*cut).name for cut in cuts}
            names, fetches = ([renamed.get(name, name) for name in each] for each in (names, fetches))
        _add_targets(session, fetches)
    return sessions.run(session, names, fed, fetches, options)
