"""Running a graph of NodeDefs with TensorFlow's rules for feeds."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from flowgraph.builder import GraphBuilder
from flowgraph.capi import sessions, values
from flowgraph.capi.bridge import Refusal
from flowgraph.capi.dropin.graphs import VARIANT, NodeDefs, list_type, placeholder_for, split
from flowgraph.capi.values import Datum
from flowgraph.exec.limits import MOST_THREADS
from flowgraph.exec.series import Series
from flowgraph.exec.session import Session
from flowgraph.exec.variables import VariableStore
from flowgraph.formats.tensorflow import GraphDef, graph_from
from flowgraph.formats.tensorflow.attributes import type_name
from flowgraph.ir.graph import Value
from flowgraph.ir.types import TensorType, Type
from flowgraph.ops.folder import UNCONFINED

# A shared session outlives its users, so it takes no graph or feed that would have it keep much memory.
_MOST_SHARED_NODES, _MOST_SHARED_BYTES = 64, 1 << 14
_MOST_ROUTES = 64


class Replaced(NamedTuple):
    """A fed tensor that gives way to a placeholder, since the feed contradicts what the graph says of it."""

    tensor: str
    type: Type


class Routing(NamedTuple):
    """The session that does a run, and its names for the feeds and the fetches."""

    session: Session
    names: list[str]
    fetches: list[str]


class Runner:
    """What a `TF_Session` stands for."""

    def __init__(self, graph: NodeDefs, threads: int | None) -> None:
        self.graph, self.edits, self.threads = graph, graph.edits, threads
        self.sessions: dict[frozenset[Replaced], Session] = {}
        self.routes: dict[tuple[Any, ...], Routing] = {}
        # One for all translations, so that seeded draws and variables do not start again after an edit.
        self.series = Series()
        self.variables: VariableStore | None = None

    def session(self, cuts: frozenset[Replaced] = frozenset(), *, may_share: bool = False) -> Session:
        if self.edits != self.graph.edits:
            self.sessions, self.routes, self.edits = {}, {}, self.graph.edits
        if cuts not in self.sessions and may_share and (message := _plain_message(self.graph)):
            if (shared := next(_shared_sessions(message, self.threads))).engine == "scheduler":
                return shared
            self.sessions[cuts] = shared
        if cuts not in self.sessions:
            graph = graph_from(_with_cuts(self.graph.graphdef, cuts), keeps_generators=True)
            self.sessions[cuts] = Session(graph, folder=UNCONFINED, threads=self.threads)
            self.sessions[cuts].series = self.series
            if self.variables is None:
                self.variables = self.sessions[cuts].variables
            self.sessions[cuts].variables = self.variables
        return self.sessions[cuts]


def _plain_message(graph: NodeDefs) -> bytes | None:
    """The GraphDef, if it is small and keeps nothing from one run to the next."""
    if graph.functions or len(graph.positions) > _MOST_SHARED_NODES:
        return None
    if any((signature := graph.signature(node.op)) is None or signature.is_stateful for node in graph.graphdef.node):
        return None
    message: bytes = graph.graphdef.SerializeToString(deterministic=True)
    return message if len(message) <= _MOST_SHARED_BYTES else None


@lru_cache(maxsize=64)
def _shared_sessions(message: bytes, threads: int | None) -> Iterator[Session]:
    """Some programs build a graph and a session anew for each small run.

    A graph without loops may run only once, and the scheduler finishes that before source could be written.
    """
    graph = graph_from(GraphDef.FromString(message))
    first = [] if graph.frame_names else [Session(graph, "scheduler", folder=UNCONFINED)]
    return chain(first, repeat(Session(graph, folder=UNCONFINED, threads=threads)))


def _with_cuts(graphdef: Any, cuts: frozenset[Replaced]) -> Any:
    if not cuts:
        return graphdef
    stand_ins = {split(cut.tensor): placeholder_for(cut.tensor, cut.type) for cut in cuts}
    # They come first, so that the other nodes are translated in their order.
    copy = GraphDef(node=stand_ins.values())
    copy.MergeFrom(graphdef)
    for node in copy.node:
        if node.op == "Placeholder" and (node.name, 0) in stand_ins:
            # Others may wait for it, and it has no feed now.
            node.op = "Identity"
            node.attr.clear()
            node.input.insert(0, node.name)
        node.input[:] = [stand_ins[split(each)].name if split(each) in stand_ins else each for each in node.input]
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


def _route(runner: Runner, names: list[str], fed: list[Datum], fetches: list[str]) -> tuple[Routing, bool]:
    """Also whether it serves all feeds of these dtypes and shapes."""
    may_share = not runner.sessions and all(getattr(each.data, "nbytes", 0) <= _MOST_SHARED_BYTES for each in fed)
    session, cuts = runner.session(may_share=may_share), []
    is_lasting = bool(runner.sessions)
    for name, feed in zip(names, fed):
        is_list = type(feed.data) is list
        wanted, given = runner.graph.declared_dtype(name), VARIANT if is_list else values.tensor_dtype(feed)
        if wanted and type_name(wanted) != type_name(given):
            raise Refusal(
                f"The feed for {name!r} must be {type_name(wanted)}, but it is {type_name(given)}. Convert it."
            )
        if (type_ := list_type(feed) if is_list else _loosened(session.graph.value(name), feed.data)) is not None:
            cuts.append(Replaced(name, type_))
        is_lasting = is_lasting and not is_list and session.graph.value(name).constant is None
    if cuts:
        session = runner.session(frozenset(cuts))
        renamed = {cut.tensor: placeholder_for(*cut).name for cut in cuts}
        names, fetches = ([renamed.get(name, name) for name in each] for each in (names, fetches))
    _add_targets(session, fetches)
    return Routing(session, names, fetches), is_lasting


def tf_run(runner: Runner, names: list[str], fed: list[Datum], fetches: list[str], options: int | None) -> list[Datum]:
    kinds = [(each.data.dtype, each.data.shape) if type(each.data) is np.ndarray else None for each in fed]
    if (route := runner.routes.get(key := (runner.graph.edits, *names, *kinds, *fetches))) is None:
        with runner.graph.lock:
            route, is_lasting = _route(runner, names, fed, fetches)
            if is_lasting:
                runner.routes = {**dict([*runner.routes.items()][-_MOST_ROUTES:]), key: route}
    session, names, fetches = route
    results = sessions.run(session, names, fed, fetches, options)
    for index, result in enumerate(results):
        # The flow of a tensor array holds the elements here, and is a number in TensorFlow.
        if type(result.data) is list and "^" not in fetches[index] and _is_flow(runner.graph, fetches[index]):
            results[index] = Datum(np.zeros((), np.float32))
    return results


def _is_flow(graph: NodeDefs, tensor: str) -> bool:
    with graph.lock:
        return type_name(graph.declared_dtype(tensor)) == "float32"
