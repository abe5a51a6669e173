"""The record of a run, as plain data. `Session.trace` makes it, and the command line and the page read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from attrs import define, field

from flowgraph.ir.errors import Error, FeedError, suggest
from flowgraph.ir.graph import Graph, Value

# The frames around a firing from the outermost in, each with its iteration.
Path = tuple[tuple[str, int], ...]


def where(path: Path) -> str:
    """Such as ` in iteration 2 of frame 'inner' in iteration 0 of frame 'outer'`."""
    return "".join(f" in iteration {iteration} of frame {frame!r}" for frame, iteration in reversed(path))


def copy_in(part: Graph, tensor: Value | str) -> Value:
    """A tensor of the session's graph, in the copy of the part that a run needed."""
    name = tensor.name if isinstance(tensor, Value) else tensor
    try:
        return part.value(name)
    except FeedError:
        if not isinstance(name, str):
            raise
        hint = "" if isinstance(tensor, Value) else suggest(name, [*part.aliases, *part.by_name])
        raise FeedError(f"This run does not compute {name!r}.{hint} Fetch it, or add it to `watch`.") from None


class Event(NamedTuple):
    """One firing. `path` is where its inputs were, so an Enter fires outside its frame and an Exit inside."""

    node: str
    op: str
    path: Path
    live: bool
    # Whether each output was live.
    ports: tuple[bool, ...]
    # The live outputs that are watched, by port.
    values: Mapping[int, Any]
    # In seconds, not counting the time taken by recording.
    start: float
    duration: float

    @property
    def frame(self) -> str:
        return self.path[-1][0] if self.path else ""

    @property
    def iteration(self) -> int:
        return self.path[-1][1] if self.path else 0

    def __str__(self) -> str:
        return f"{self.op} {self.node!r}{where(self.path)}{'' if self.live else ' (dead)'}"


class Incident(NamedTuple):
    """Where a run made its first "infinity" or "NaN", or had its "failure"."""

    kind: str
    node: str
    path: Path
    # The node's inputs, watched or not. None if the scheduler did not see the node fail on them.
    inputs: Sequence[Any] | None


class Omission(NamedTuple):
    """Iterations that a trace left out, of the loop that ran at `path`."""

    path: Path
    frame: str
    iterations: range

    def __str__(self) -> str:
        return f"{self.iterations[0]:,} to {self.iterations[-1]:,} of frame {self.frame!r}{where(self.path)}"


class Report(str):
    """Text that a notebook shows as it would be printed."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": str(self)}


@define
class Cost:
    firings: int = 0
    live: int = 0
    seconds: float = 0.0


@define(eq=False, repr=False)
class Trace:
    # The nodes that the run needed, as they were then. Names are those of the session's graph.
    graph: Graph
    # The firings of the iterations that were kept, in order.
    events: list[Event] = field(factory=list)
    # For each watched tensor's name, its live values in iteration order, each with the iteration it is in.
    history: dict[str, list[tuple[Path, Any]]] = field(factory=dict)
    # These count all that the scheduler fired, kept or not. A frame's cost does not include its children's.
    by_node: dict[str, Cost] = field(factory=dict)
    by_frame: dict[str, Cost] = field(factory=dict)
    gaps: list[Omission] = field(factory=list)
    incidents: list[Incident] = field(factory=list)
    # The firing of the first of those that is not the failure, with all its values.
    first_non_finite: Event | None = None
    # Whether some of the gaps ran on a faster engine, so that `history` and the costs lack them too.
    has_leapt: bool = False
    dropped_events: int = 0
    dropped_values: int = 0
    # What ended the run, if it failed or hit a limit.
    error: Error | None = None
    fetched: Any = None

    @property
    def results(self) -> Any:
        """What `Session.run` would have returned, or raised."""
        if self.error is not None:
            raise self.error
        return self.fetched

    @property
    def left_out(self) -> str:
        """What did not fit into the trace, or nothing."""
        parts = []
        if gaps := self.gaps:
            listed = "; ".join(map(str, gaps[:3])) + f"; and {len(gaps) - 3:,} more stretches" * (len(gaps) > 3)
            parts.append(f"Iterations {listed} were left out; choose others with `iterations`.")
        if self.dropped_values:
            parts.append(f"{self.dropped_values:,} watched values did not fit; raise `max_bytes`.")
        return " ".join(parts)

    def values(self, tensor: Value | str) -> list[Any]:
        """A watched tensor's live values, in iteration order."""
        name = copy_in(self.graph, tensor).name
        if name not in self.history:
            raise FeedError(f"{name!r} was not watched. Add it to `watch`.")
        return [value for _, value in self.history[name]]

    def profile(self, most: int = 20) -> Report:
        """Time and firings for each frame, and for the `most` costly nodes."""
        lines = []
        for title, costs in (("frame", self.by_frame), ("node", self.by_node)):
            rows = sorted(costs.items(), key=lambda row: -row[1].seconds)[:most]
            lines.append(f"{'ms':>10} {'firings':>10} {'live':>10}  {title}")
            lines += [f"{c.seconds * 1e3:10.3f} {c.firings:10} {c.live:10}  {name or '(root)'}" for name, c in rows]
        return Report("\n".join(lines + ["The iterations that were left out are not counted."] * self.has_leapt))

    def to_chrome(self) -> str:
        """The events as JSON in Chrome's trace format, which Perfetto opens. Each frame is a track."""
        import json

        tracks = {frame: index for index, frame in enumerate(self.by_frame)}
        entries: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": 0, "tid": track, "args": {"name": frame or "(root)"}}
            for frame, track in tracks.items()
        ]
        for event in self.events:
            timing = {"ts": event.start * 1e6, "dur": event.duration * 1e6, "pid": 0, "tid": tracks[event.frame]}
            details = {"iteration": [iteration for _, iteration in event.path], "live": event.live}
            entries.append({"ph": "X", "name": event.node, "cat": event.op, **timing, "args": details})
        return json.dumps({"traceEvents": entries, "otherData": {"left_out": self.left_out}})

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from flowgraph.viz import notebook_page

        return notebook_page(self)

    def __repr__(self) -> str:
        firings = len(self.events)
        failure = "" if self.error is None else f"It failed: {self.error}"
        return f"<{' '.join(filter(None, [f'Trace of {firings:,} firings.', self.left_out, failure]))}>"
