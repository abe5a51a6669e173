"""Looking inside a run: stepping, tracing and finding a NaN. All of it reads the scheduler's `firings`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from flowgraph.exec.plan import Plan
from flowgraph.exec.scheduler import Firing, Run
from flowgraph.exec.tokens import Dead
from flowgraph.exec.values import results
from flowgraph.ir.containers import TensorList
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.errors import Error, FeedError, suggest
from flowgraph.ir.graph import ENTER, EXIT, NEXT_ITERATION, Value
from flowgraph.ir.trace import Cost, Event, Path, Trace, copy_in
from flowgraph.ops.draws import Draws

# What Python needs to keep one value in a trace, beyond its elements.
_OVERHEAD = 400
_FINITE, _INFINITE, _NAN = range(3)


class _Snapshots(Mapping[int, Any]):
    """A firing's live outputs by port. Each is copied only when it is read, or stepping would copy a list per trip."""

    def __init__(self, tokens: Mapping[int, Any]) -> None:
        self._tokens = tokens

    def __getitem__(self, port: int) -> Any:
        return _snapshot(self._tokens[port])

    def __iter__(self) -> Iterator[int]:
        return iter(self._tokens)

    def __len__(self) -> int:
        return len(self._tokens)

    def __repr__(self) -> str:
        return repr(dict(self))


class Debugger:
    """A run that waits for you. Iterate over it for its firings, or move it on with the methods below."""

    def __init__(self, run: Run, draws: Draws, plan: Plan, shaped: Callable[[list[Any]], Any]) -> None:
        self.graph, self._plan = plan.part.graph, plan
        self._run, self._draws, self._shaped = run, draws, shaped
        self._firings = run.firings()
        self._latest: dict[Value, Any] = {}
        self._clock = 0.0
        self._error: Error | None = None

    def __iter__(self) -> Iterator[Event]:
        return iter(self.step, None)

    def step(self) -> Event | None:
        """Fires one node. Returns None at the end of the run."""
        if (fired := self.fire()) is None:
            return None
        firing, event = fired
        live = _live_outputs(firing)
        self._latest.update(live)
        return event._replace(values=_Snapshots({value.port: token for value, token in live.items()}))

    def step_iteration(self, frame: str | None = None) -> Path | None:
        """Runs through the next iteration of `frame`, or of an outermost loop. Returns which it was, or None."""
        known = [each.name for each in self._run.netlist.frames.all[1:]]
        if frame is not None and frame not in known:
            hint = suggest(str(frame), known) or f" It has: {', '.join(map(repr, known[:20])) or 'none'}."
            raise FeedError(f"This run has no frame {frame!r}.{hint}")

        def iteration_of(path: Path) -> Path | None:
            depth = next((index for index, (name, _) in enumerate(path) if frame in (None, name)), None)
            return None if depth is None else path[: depth + 1]

        current = None
        while (self._run.ready or self._run.give_turn()) and self._error is None:
            coming = iteration_of(self._run.coming().path())
            if current is not None and coming not in (None, current):
                break
            current = coming or current
            self.step()
        return current

    def run_until(self, condition: Callable[[Event], Any]) -> Event | None:
        """Runs up to the first firing for which `condition` is true. Returns it, or None at the end of the run."""
        if not callable(condition):
            raise Error(
                f"{condition!r:.60} is no condition. Give a function, such as `lambda event: event.node == 'v'`."
            )
        return next(filter(condition, self), None)

    def value(self, tensor: Value | str) -> Any:
        """The latest live value of a tensor."""
        value = copy_in(self.graph, tensor)
        if value not in self._latest:
            raise FeedError(f"{value.name!r} has not been live yet. Step further.")
        return _snapshot(self._latest[value])

    def results(self) -> Any:
        """Runs to the end, and returns what `Session.run` would."""
        if self._error is not None:
            raise self._error
        with np.errstate(all="ignore"), self._draws:
            values = self._plan.filled(results(self._run.results()))
        return self._shaped(values)

    def fire(self) -> tuple[Firing, Event] | None:
        """Fires one node. Its event holds no values yet."""
        try:
            with np.errstate(all="ignore"), self._draws:
                start = time.perf_counter()
                firing = next(self._firings, None)
                duration = time.perf_counter() - start
        except Error as error:
            self._error = error
            raise
        if firing is None:
            return None
        ports = tuple(type(token) is not Dead for token in firing.outputs)
        event = Event(
            firing.node.name, firing.node.op.name, firing.path, firing.is_live, ports, {}, self._clock, duration
        )
        self._clock += duration
        return firing, event


def record(debugger: Debugger, watched: Sequence[Value], max_events: int, max_bytes: int) -> Trace:
    for name, limit in (("max_events", max_events), ("max_bytes", max_bytes)):
        if not isinstance(limit, Real) or limit < 0:
            raise FeedError(f"`{name}` is {limit!r}. Give a number that is not negative, or `math.inf` for no limit.")
    histories: dict[Value, list[tuple[Path, Any]]] = {
        value: [((), _snapshot(value.constant))] if value.is_literal else [] for value in watched
    }
    trace = Trace(debugger.graph, history={value.name: history for value, history in histories.items()})
    room = max_bytes
    try:
        while fired := debugger.fire():
            firing, event = fired
            kept = {}
            for value, token in _live_outputs(firing).items():
                if value not in histories:
                    continue
                # Once one value has not fitted, no later one is kept, so that no history has a gap.
                if room >= 0 and (room := room - _size(token)) >= 0:
                    kept[value.port] = _snapshot(token)
                    histories[value].append((_path_of_outputs(firing), kept[value.port]))
                else:
                    trace.dropped_values += 1
            _count(trace.by_node, event.node, event)
            _count(trace.by_frame, event.frame, event)
            if len(trace.events) < max_events:
                trace.events.append(event._replace(values=kept))
            else:
                trace.dropped_events += 1
        trace.fetched = debugger.results()
    except Error as error:
        trace.error = error
    return trace


def _count(costs: dict[str, Cost], name: str, event: Event) -> None:
    if name not in costs:
        costs[name] = Cost()
    cost = costs[name]
    cost.firings += 1
    cost.live += event.live
    cost.seconds += event.duration


def first_non_finite(debugger: Debugger) -> Event | None:
    """An infinity that is a constant or a feed is taken to be meant, but a NaN never is."""
    while fired := debugger.fire():
        firing, event = fired
        made = max(map(_badness, firing.outputs), default=_FINITE)
        # What comes out of a container was put in by a node that has been looked at, or was fed.
        is_given = not firing.inputs or any(isinstance(token, TensorList | Sequence) for token in firing.inputs)
        if made == _NAN or (made == _INFINITE and not is_given and not any(map(_badness, firing.inputs))):
            return event._replace(
                values={value.port: _snapshot(token) for value, token in _live_outputs(firing).items()}
            )
    return None


def _badness(token: Any) -> int:
    is_float = isinstance(token, np.ndarray | np.generic) and kind_of(token.dtype) in ("float", "complex")
    if not is_float or np.isfinite(token).all():
        return _FINITE
    return _NAN if np.isnan(token).any() else _INFINITE


def _live_outputs(firing: Firing) -> dict[Value, Any]:
    return {value: token for value, token in zip(firing.node.outputs, firing.outputs) if type(token) is not Dead}


def _path_of_outputs(firing: Firing) -> Path:
    if firing.node.kind == ENTER:
        return (*firing.path, (firing.node.attributes["frame_name"], 0))
    if firing.node.kind == NEXT_ITERATION:
        frame, iteration = firing.path[-1] if firing.path else ("", 0)
        return (*firing.path[:-1], (frame, iteration + 1))
    return firing.path[:-1] if firing.node.kind == EXIT else firing.path


def _size(token: Any) -> int:
    items = token.items() if isinstance(token, TensorList) else token if isinstance(token, Sequence) else ()
    return _OVERHEAD + int(getattr(token, "nbytes", 0)) + sum(map(_size, items))


def _snapshot(token: Any) -> Any:
    """A copy that the caller may change without changing the run."""
    if isinstance(token, TensorList):
        token = token.items()
    if isinstance(token, Sequence):
        return [_snapshot(each) for each in token]
    if isinstance(token, dict):
        return dict(token)
    return np.array(token) if hasattr(token, "dtype") else token
