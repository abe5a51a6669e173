"""Makes a trace of a run: chooses the iterations to keep, and keeps their firings and values within bounds."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from attrs import define, field

from flowgraph.control.frames import Frames
from flowgraph.exec.finite import FINITE, NAN, made_by
from flowgraph.exec.replay import MARGIN, LeapingRun, Viewer
from flowgraph.exec.scheduler import Culprit, Firing
from flowgraph.exec.snapshots import OVERHEAD, Snapshots
from flowgraph.exec.tokens import Dead
from flowgraph.exec.tracing import Debugger, with_values
from flowgraph.ir.arrays import frozen_view
from flowgraph.ir.containers import TensorList
from flowgraph.ir.errors import Error, FeedError, suggest
from flowgraph.ir.graph import ENTER, EXIT, MERGE, NEXT_ITERATION, SWITCH, Value
from flowgraph.ir.trace import Cost, Event, Incident, Omission, Path, Trace
from flowgraph.ir.types import ListType, SequenceType

Stretches = range | Sequence[range]
Iterations = Stretches | Mapping[str | None, Stretches] | None

_PASSES_ON = frozenset({ENTER, EXIT, MERGE, NEXT_ITERATION, SWITCH})
_MOST_SPARE_VALUES = 10_000


@define(eq=False)
class _Trip:
    """An iteration, with all that fired in it."""

    is_chosen: bool
    events: list[tuple[int, Event]] = field(factory=list)
    loops: dict[str, _Execution] = field(factory=dict)

    def all_events(self) -> Iterator[tuple[int, Event]]:
        yield from self.events
        for loop in self.loops.values():
            for trip in loop.trips.values():
                yield from trip.all_events()

    def gaps(self, path: Path) -> Iterator[Omission]:
        for frame, loop in self.loops.items():
            # The root frame's iteration 0 is the trip around the others.
            expected = 0 if frame else 1
            for number, trip in sorted(loop.trips.items()):
                if number > expected:
                    yield Omission(path, frame, range(expected, number))
                yield from trip.gaps((*path, (frame, number)))
                expected = number + 1


@define(eq=False)
class _Execution:
    trips: dict[int, _Trip] = field(factory=dict)
    # The latest iterations, which go again unless something notable comes soon.
    passing: deque[int] = field(factory=deque)
    kept_until: int = -1


class Recorder(Viewer):
    """With `lists_values`, a loop is fired whole if all its watched values fit, so that no history has a gap."""

    minds_state = True

    def __init__(
        self,
        debugger: Debugger,
        watched: Sequence[Value],
        iterations: Iterations,
        lists_values: bool,
        finds_nan: bool,
        max_events: float,
        max_bytes: float,
    ) -> None:
        for name, limit in (("max_events", max_events), ("max_bytes", max_bytes)):
            if not isinstance(limit, Real) or limit < 0:
                raise FeedError(
                    f"`{name}` is {limit!r}. Give a number that is not negative, or `math.inf` for no limit."
                )
        self._debugger, self._asked = debugger, _by_frame(iterations, debugger.run.netlist.frames)
        self._lists_values, self._max_events, self._max_bytes = lists_values, max_events, max_bytes
        self._snapshots, self._root = Snapshots(), _Trip(is_chosen=True)
        self._histories: dict[Value, list[tuple[Path, Any]]] = {
            value: [((), self._snapshots.of(value.constant))] if value.is_literal else [] for value in watched
        }
        self._trace = Trace(debugger.graph, history={value.name: each for value, each in self._histories.items()})
        self._fired = self._bytes = self._spare_bytes = 0
        # The latest values that were not kept, each with its size and its place in an event.
        self._spare: deque[tuple[Any, int, dict[int, Any], int]] = deque()
        self._worst, self._is_full, self.minds_steps = FINITE, False, finds_nan
        if isinstance(debugger.run, LeapingRun):
            debugger.run.viewer = self
        types = (value.type for node in debugger.graph.nodes for value in node.outputs)
        if any(isinstance(each, ListType | SequenceType) for each in types):
            # The trace keeps lists as they are, and those may hold slices of the feeds.
            debugger.run.feeds = {value: _own(token) for value, token in debugger.run.feeds.items()}

    def asked(self, frame: str) -> Sequence[range]:
        return self._asked.get(frame, ())

    def wants_all(self, firings: float, fails: bool) -> bool:
        if self._asked or self._is_full:
            return False
        if self._max_events == math.inf or (self._lists_values and not self._histories):
            return True
        if firings == math.inf:
            return False
        values_fit = self._lists_values and self._bytes * (1 + firings / self._fired) <= self._max_bytes
        self._is_full = not values_fit and (fails or self._fired + firings > self._max_events)
        return not self._is_full

    def record(self) -> Trace:
        trace, debugger = self._trace, self._debugger
        path, trip = Path(), self._root
        try:
            while fired := debugger.fire():
                firing, event = fired
                if event.path != path:
                    path, trip = event.path, self._trip(event.path)
                trip.events.append((self._fired, event))
                self._fired += 1
                self._take_values(firing, event, trip.is_chosen)
                _count(trace.by_node, event.node, event)
                _count(trace.by_frame, event.frame, event)
                if self._worst < NAN and firing.node.kind not in _PASSES_ON and (made := made_by(firing)) > self._worst:
                    self._worst, self.minds_steps = made, False
                    trace.first_non_finite = trace.first_non_finite or with_values(firing, event)
                    self._note("NaN" if made == NAN else "infinity", Culprit(firing.node, path, firing.inputs))
            trace.fetched = debugger.results()
        except Error as error:
            trace.error = error
            # An error about a node begins with that node.
            named = (Culprit(node, path, None) for node in trace.graph.nodes if str(trace.error).startswith(str(node)))
            if (culprit := debugger.run.culprit or next(named, None)) is not None:
                self._note("failure", culprit)
        self._keep_spare_values()
        trace.events = [event for _, event in sorted(self._root.all_events(), key=lambda pair: pair[0])]
        trace.gaps = list(self._root.gaps(()))
        trace.has_leapt = isinstance(debugger.run, LeapingRun) and debugger.run.has_leapt
        return trace

    def _trip(self, path: Path) -> _Trip:
        trip = self._root
        for frame, number in path:
            loop = trip.loops.get(frame) or trip.loops.setdefault(frame, _Execution())
            if number not in loop.trips:
                is_asked = frame not in self._asked or any(number in each for each in self._asked[frame])
                loop.trips[number] = new = _Trip(trip.is_chosen and is_asked)
                has_room = number == 0 or self._fired - self._trace.dropped_events < self._max_events
                if not (new.is_chosen and has_room) and number > loop.kept_until:
                    loop.passing.append(number)
                if len(loop.passing) > MARGIN + 1:
                    self._trace.dropped_events += sum(1 for _ in loop.trips.pop(loop.passing.popleft()).all_events())
            trip = loop.trips[number]
        return trip

    def _take_values(self, firing: Firing, event: Event, is_chosen: bool) -> None:
        kept = event.values
        assert isinstance(kept, dict)
        for value, token in zip(firing.node.outputs, firing.outputs):
            if type(token) is Dead or value not in self._histories:
                continue
            size = self._snapshots.size(token)
            self._bytes += size * is_chosen
            # Once one value has not fitted, no later one joins a history.
            if is_chosen and self._bytes <= self._max_bytes:
                kept[value.port] = self._snapshots.of(token)
                self._histories[value].append((_path_of_outputs(firing), kept[value.port]))
                continue
            self._trace.dropped_values += is_chosen
            if size <= self._max_bytes:
                size = OVERHEAD if any(token is each for each in firing.inputs) else size
                self._spare.append((token, size, kept, value.port))
                self._spare_bytes += size
            while self._spare_bytes > self._max_bytes or len(self._spare) > _MOST_SPARE_VALUES:
                self._spare_bytes -= self._spare.popleft()[1]

    def _keep_spare_values(self) -> None:
        while self._spare:
            token, _, values, port = self._spare.pop()
            values[port] = self._snapshots.of(token)
        self._spare_bytes = 0

    def _note(self, kind: str, culprit: Culprit) -> None:
        """Keeps an incident, and the iterations around it."""
        inputs = None if culprit.inputs is None else list(map(self._snapshots.of, culprit.inputs))
        self._trace.incidents.append(Incident(kind, culprit.node.name, culprit.path, inputs))
        self._keep_spare_values()
        self._trip(culprit.path)
        trip = self._root
        for frame, number in culprit.path:
            loop = trip.loops[frame]
            loop.passing.clear()
            loop.kept_until, trip = number + MARGIN, loop.trips[number]


def _own(feed: Any) -> Any:
    if isinstance(feed, TensorList):
        return TensorList.of(feed.dtype, feed.element_shape, map(_own, feed.items()))
    if isinstance(feed, list):
        return list(map(_own, feed))
    return frozen_view(feed.copy()) if isinstance(feed, np.ndarray) else feed


def _by_frame(iterations: Iterations, frames: Frames) -> dict[str, list[range]]:
    """Stretches without a frame's name are those of the outermost loops."""
    if iterations is None:
        return {}
    known, found = [frame.name for frame in frames.all[1:]], dict[str, list[range]]()
    for frame, given in iterations.items() if isinstance(iterations, Mapping) else [(None, iterations)]:
        if frame is not None and frame not in known:
            raise FeedError(f"This run has no frame {frame!r}.{suggest(str(frame), known)} Name one of its loops.")
        stretches: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        if not all(isinstance(each, range) and each.step == 1 and 0 <= each.start < each.stop for each in stretches):
            raise FeedError(f"`iterations` holds {given!r:.60}. Give a stretch such as `range(5000, 5010)`.")
        for name in [each.name for each in frames.root.children] if frame is None else [frame]:
            found[name] = [*found.get(name, ()), *stretches]
    return {name: stretches for name, stretches in found.items() if stretches}


def _count(costs: dict[str, Cost], name: str, event: Event) -> None:
    if name not in costs:
        costs[name] = Cost()
    cost = costs[name]
    cost.firings += 1
    cost.live += event.live
    cost.seconds += event.duration


def _path_of_outputs(firing: Firing) -> Path:
    if firing.node.kind == ENTER:
        return (*firing.path, (firing.node.attributes["frame_name"], 0))
    if firing.node.kind == NEXT_ITERATION:
        frame, iteration = firing.path[-1] if firing.path else ("", 0)
        return (*firing.path[:-1], (frame, iteration + 1))
    return firing.path[:-1] if firing.node.kind == EXIT else firing.path
