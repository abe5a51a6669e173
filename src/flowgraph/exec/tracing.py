"""Looking inside a run: stepping and finding a NaN. Like recording, they read the scheduler's `firings`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from flowgraph.exec.finite import made_by
from flowgraph.exec.plan import Plan
from flowgraph.exec.replay import LeapingRun
from flowgraph.exec.scheduler import Firing, Run
from flowgraph.exec.snapshots import snapshot
from flowgraph.exec.tokens import Dead
from flowgraph.exec.values import results
from flowgraph.ir.errors import Error, FeedError, suggest
from flowgraph.ir.graph import Value
from flowgraph.ir.trace import Event, Path, copy_in
from flowgraph.ops.draws import Draws


class _LazyValues(Mapping[int, Any]):
    """A firing's live outputs by port. Each is copied only when it is read, or stepping would copy a list per trip."""

    def __init__(self, tokens: Mapping[int, Any]) -> None:
        self._tokens = tokens

    def __getitem__(self, port: int) -> Any:
        return snapshot(self._tokens[port])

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
        self.run, self._draws, self._shaped = run, draws, shaped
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
        return event._replace(values=_LazyValues({value.port: token for value, token in live.items()}))

    def step_iteration(self, frame: str | None = None) -> Path | None:
        """Runs through the next iteration of `frame`, or of an outermost loop. Returns which it was, or None."""
        known = [each.name for each in self.run.netlist.frames.all[1:]]
        if frame is not None and frame not in known:
            hint = suggest(str(frame), known) or f" It has: {', '.join(map(repr, known[:20])) or 'none'}."
            raise FeedError(f"This run has no frame {frame!r}.{hint}")

        def iteration_of(path: Path) -> Path | None:
            depth = next((index for index, (name, _) in enumerate(path) if frame in (None, name)), None)
            return None if depth is None else path[: depth + 1]

        current = None
        while (self.run.ready or self.run.give_turn()) and self._error is None:
            coming = iteration_of(self.run.coming().path())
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
        return snapshot(self._latest[value])

    def results(self) -> Any:
        """Runs to the end, and returns what `Session.run` would."""
        if self._error is not None:
            raise self._error
        with np.errstate(all="ignore"), self._draws:
            values = self._plan.filled(results(self.run.results()))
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


def first_non_finite(debugger: Debugger) -> Event | None:
    if isinstance(debugger.run, LeapingRun):
        debugger.run.viewer.minds_steps = True
    while fired := debugger.fire():
        if made_by(fired[0]):
            return with_values(*fired)
    return None


def with_values(firing: Firing, event: Event) -> Event:
    return event._replace(values={value.port: snapshot(token) for value, token in _live_outputs(firing).items()})


def _live_outputs(firing: Firing) -> dict[Value, Any]:
    return {value: token for value, token in zip(firing.node.outputs, firing.outputs) if type(token) is not Dead}
