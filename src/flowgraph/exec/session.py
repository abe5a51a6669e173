"""The way to run a graph."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

from flowgraph.exec import tracing
from flowgraph.exec.limits import Limits, thread_count
from flowgraph.exec.plan import STAGES, Plan
from flowgraph.exec.recording import Iterations, Recorder
from flowgraph.exec.series import Series
from flowgraph.exec.tracing import Debugger
from flowgraph.exec.variables import VariableStore
from flowgraph.ir.errors import Error, FeedError, count, suggest
from flowgraph.ir.extract import needed_nodes
from flowgraph.ir.graph import LITERAL, PLACEHOLDER, Graph, Node, Value
from flowgraph.ir.nests import flatten, is_flat, name_at
from flowgraph.ir.trace import Event, Report, Trace
from flowgraph.ops.draws import Draws
from flowgraph.ops.folder import Folder, as_folder
from flowgraph.ops.variables import assigned

if TYPE_CHECKING:
    from concurrent.futures import Executor

ENGINES = ("auto", "scheduler", "python", "native")
_MOST_PLANS = 64

Key = Value | str | Node
Fetches = Key | Sequence[Any] | Mapping[Any, Any] | None
Feeds = Mapping[Any, Any] | Sequence[Any] | None


class Session:
    """Runs a graph. One session serves any number of threads, and sees edits of the graph on its next run.

    `engine` is "scheduler" (tagged tokens, the definition), "python" (generated numpy source), "native" (machine code
    for all that can have it) or "auto" (the fastest, compile time included). With `strict`, the native engine fails
    a run rather than leave any step of it to Python or numpy. Machine code spreads large steps over `threads`, by
    default all the cores that the process may use. The results do not depend on their number.

    The graph's file ops work within `folder` and nowhere else. Without one, they fail.
    """

    def __init__(
        self,
        graph: Graph,
        engine: str = "auto",
        *,
        strict: bool = False,
        threads: int | None = None,
        folder: str | os.PathLike[str] | Folder | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise Error(f"A session needs a graph, not {graph!r:.60}. Pass `builder.graph` or the result of `load`.")
        if engine not in ENGINES:
            raise Error(
                f"There is no engine {engine!r}.{suggest(str(engine), ENGINES)} Use one of {', '.join(ENGINES)}."
            )
        if strict and engine != "native":
            raise Error(f"`strict` demands machine code, but the engine is {engine!r}. Use the engine 'native'.")
        self.graph, self.engine, self.strict = graph, engine, strict
        self.threads, self._unlimited = threads, Limits(threads=thread_count(threads))
        self._plans: dict[tuple[tuple[Any, ...], tuple[Any, ...]], Plan] = {}
        self._version, self.folder = graph.version, as_folder(folder)
        self.series, self.variables = Series(), VariableStore(graph)

    def run(
        self,
        fetches: Fetches = None,
        feeds: Feeds = None,
        *,
        timeout: float | None = None,
        max_iterations: int | None = None,
        cancel: threading.Event | None = None,
    ) -> Any:
        """The value of a tensor or a name, or a nest for a nest of them. None fetches all the graph's outputs.

        A node, or the name of one without outputs, is run for its effects and gives None.

        `feeds` is a dict by tensor or name, or a list in the order of `graph.inputs`. A key may be a tuple of keys,
        and `{"p": {"w": 1}}` feeds "p/w". The run stops with a `LimitError` after `timeout` seconds, when a loop makes
        more than `max_iterations` trips, or once another thread sets `cancel`.
        """
        unlimited = timeout is None and max_iterations is None and cancel is None
        limits = self._unlimited if unlimited else Limits(timeout, max_iterations, cancel, self._unlimited.threads)
        plan, data = self.prepare(fetches, feeds)
        values = self._run_with_state(plan, data, limits) if plan.has_state else plan.run(data, limits)
        return values[0] if isinstance(fetches, Key) else _nested(fetches, values)

    def runner(self, like: Sequence[Any] | None = None) -> Callable[[Sequence[Any]], list[Any]]:
        """The quickest way from a list of all inputs to a list of all outputs. It does not see later edits.

        Its machine code will also serve the sizes of the inputs `like`.
        """
        plan = self.prepare(None, dict.fromkeys(self.graph.inputs))[0]
        if like is not None and plan.tiers is not None:
            versions = plan.tiers.whole.versions
            versions.note(versions.arguments(plan.tokens(plan.given(like, self.variables.assigned)[1]), {}))
        run, limits = partial(self._run_with_state, plan) if plan.has_state else plan.run, self._unlimited
        return lambda data: run(data, limits)

    def _run_with_state(self, plan: Plan, data: Sequence[Any], limits: Limits, number: int | None = None) -> list[Any]:
        with Draws(self.series.take() if number is None else number, plan.ranks) if plan.ranks else nullcontext():
            return plan.filled(self.variables.transact(partial(plan.run_from, data, limits), plan.changing, limits))

    def run_numbered(self, number: int, fetches: Fetches, feeds: Feeds, limits: Limits) -> Any:
        """A run with the draws of that number in the series, which does not move."""
        plan, data = self.prepare(fetches, feeds)
        values = self._run_with_state(plan, data, limits, number)
        return _nested(fetches, values)

    def explain(self, fetches: Fetches = None, feeds: Feeds = None) -> str:
        """Which engine runs each loop, and why not a faster one."""
        return self._plan_for_reading(fetches, feeds).given((), self.variables.assigned)[0].explain()

    def source(self, fetches: Fetches = None, feeds: Feeds = None, stage: str = "python") -> str:
        """The numpy source that the python engine runs, or the program at another stage on its way to machine code.

        The stages are "structured", "python", "lowered", "fused", "scheduled", "buffers" and "llvm". The last five
        are made for the shapes of `feeds` or, without those, for the declared ones.
        """
        if stage not in STAGES:
            raise Error(f"There is no stage {stage!r}.{suggest(str(stage), STAGES)} Use one of {', '.join(STAGES)}.")
        plan, data = (self._plan_for_reading(fetches, None), None) if feeds is None else self.prepare(fetches, feeds)
        plan, given = plan.given(data or (), self.variables.assigned)
        return plan.source(stage, None if data is None else given)

    def trace(
        self,
        fetches: Fetches = None,
        feeds: Feeds = None,
        watch: Sequence[Value | str] | None = None,
        *,
        timeout: float | None = None,
        max_iterations: int | None = None,
        iterations: Iterations = None,
        finds_nan: bool = False,
        max_events: int = 100_000,
        max_bytes: int = 100_000_000,
    ) -> Trace:
        """Records the firings of a run, and the values of the tensors in `watch`, or of all.

        Of a long loop it keeps the start, the end and what surrounds a first NaN. `iterations` chooses others than the
        start: a range or a list of ranges for the outermost loops, or a dict of those by frame. In the iterations
        between, an infinity is sought only in what a loop carries, unless it `finds_nan` as `find_nan` does.

        A run that fails does not raise: the trace ends there, and holds the `error`. Like `debug` and `find_nan`, it
        starts from the session's variables and leaves them as they are.
        """
        watched = [] if watch is None else self.graph.values(watch)
        limits = Limits(timeout, max_iterations, None, self._unlimited.threads)
        debugger = self._debugger(fetches, feeds, limits, watched, self.engine)
        everything = (value for node in debugger.graph.nodes if node.kind != LITERAL for value in node.outputs)
        copies = everything if watch is None else (debugger.graph.value(value.name) for value in watched)
        lists_values = watch is not None and iterations is None
        kept = list(dict.fromkeys(copies))
        return Recorder(debugger, kept, iterations, lists_values, finds_nan, max_events, max_bytes).record()

    def profile(
        self,
        fetches: Fetches = None,
        feeds: Feeds = None,
        *,
        most: int = 20,
        timeout: float | None = None,
        max_iterations: int | None = None,
    ) -> Report:
        """The time of the `most` costly kernels and loops in one compiled run. It leaves the variables as they are."""
        from flowgraph.exec.profiling import profile

        limits = Limits(timeout, max_iterations, None, self._unlimited.threads)
        given = self._flat(self._by_key(feeds))
        values = self.variables.assigned
        plan = Plan(self._fetched(fetches), self.graph.values(given), "native", folder=self.folder, values=values)
        with Draws(self.series.take() if plan.ranks else 0, plan.ranks):
            return profile(*plan.given(list(given.values()), values), limits, most)

    def debug(self, fetches: Fetches = None, feeds: Feeds = None, *, max_iterations: int | None = None) -> Debugger:
        """A run on the scheduler that moves only when it is told to."""
        return self._debugger(fetches, feeds, Limits(None, max_iterations))

    def find_nan(
        self,
        fetches: Fetches = None,
        feeds: Feeds = None,
        *,
        timeout: float | None = None,
        max_iterations: int | None = None,
    ) -> Event | None:
        """The first firing that makes a NaN or an infinity, or None."""
        limits = Limits(timeout, max_iterations, None, self._unlimited.threads)
        return tracing.first_non_finite(self._debugger(fetches, feeds, limits, engine=self.engine))

    def map(
        self,
        fetches: Fetches,
        many_feeds: Iterable[Feeds],
        executor: Executor | None = None,
        *,
        in_flight: int = 32,
        progress: bool = False,
        timeout: float | None = None,
        max_iterations: int | None = None,
    ) -> Iterator[Any]:
        """Yields the result of `run` for each of `many_feeds`, in order, computed here or by `executor`.

        At most `in_flight` feeds are taken ahead of the result last yielded. The limits hold for each item. Items
        that assign variables run here, one after the other.
        """
        from flowgraph.exec.mapping import map_runs

        # An executor keeps the cores busy by itself.
        threads = 1 if executor is not None and self.threads is None else self._unlimited.threads
        limits = {"timeout": timeout, "max_iterations": max_iterations, "threads": threads}
        return map_runs(self, fetches, many_feeds, executor, in_flight, progress, limits)

    def assigns(self, fetches: Fetches) -> bool:
        """Whether a run of these fetches may change a variable."""
        return bool(assigned(self.graph.nodes) and assigned(needed_nodes(self._fetched(fetches))))

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            partial(type(self), strict=self.strict, threads=self.threads, folder=self.folder),
            (self.graph, self.engine),
            {"series": copy(self.series), "variables": copy(self.variables)},
        )

    def _debugger(
        self, fetches: Fetches, feeds: Feeds, limits: Limits, watched: Sequence[Value] = (), engine: str = "scheduler"
    ) -> Debugger:
        given = self._flat(self._by_key(feeds))
        fed = self.graph.values(given)
        cut = set(fed)
        also = [value.node for value in watched if value not in cut]
        plan = Plan(self._fetched(fetches), fed, "scheduler", also, folder=self.folder)
        plan, data = plan.given(list(given.values()), self.variables.assigned)
        run = plan.start(plan.tokens(data), limits, engine, serial=True)
        draws = Draws(self.series.take() if plan.ranks else 0, plan.ranks)
        return Debugger(run, draws, plan, partial(_nested, fetches))

    def _fetched(self, fetches: Fetches) -> list[Value | Node]:
        return list(map(self.graph.target, self.graph.outputs if fetches is None else _leaves(fetches)))

    def prepare(self, fetches: Fetches, feeds: Feeds) -> tuple[Plan, list[Any]]:
        """The plan for these fetches and feeds, and the fed data in its order."""
        if type(feeds) is not dict:
            feeds = self._by_key(feeds)
        wanted = self.graph.outputs if fetches is None else fetches
        key = (tuple(wanted) if isinstance(wanted, (list, tuple)) else (wanted,), tuple(feeds))
        try:
            plan = self._plans.get(key) if self._version == self.graph.version else None
        except TypeError:
            plan = None
        if plan is None:
            feeds = self._flat(feeds)
            plan = self._new_plan((tuple(_leaves(wanted)), tuple(feeds)))
        return plan, list(feeds.values())

    def _flat(self, feeds: dict[Any, Any]) -> dict[Any, Any]:
        """The feeds with one tensor or name for each key."""
        pairs = []
        for key, data in feeds.items():
            if isinstance(key, tuple):
                if not isinstance(data, list | tuple) or len(data) != len(key):
                    raise FeedError(f"The feed for {key!r:.80} is {data!r:.60}. Give a tuple of {len(key)} values.")
                pairs += [pair for part in zip(key, data) for pair in self._flat(dict([part])).items()]
            elif isinstance(data, dict | list | tuple) and self._is_stem(key):
                parts = data.items() if isinstance(data, dict) else enumerate(data)
                pairs += self._flat({name_at(key, (at,)): part for at, part in parts if part is not None}).items()
            else:
                pairs.append((key, data))
        if len(flat := dict(pairs)) < len(pairs):
            raise FeedError("A tensor is in the feeds twice. Feed it once.")
        return flat

    def _is_stem(self, key: Any) -> bool:
        """Whether it names no tensor, but a nest of inputs."""
        if not isinstance(key, str) or key in self.graph.by_name or key in self.graph.aliases:
            return False
        return any(value.name.startswith(f"{key}/") for value in self.graph.inputs)

    def _by_key(self, feeds: Feeds) -> dict[Any, Any]:
        if feeds is None or isinstance(feeds, Mapping):
            return dict(feeds or {})
        if not isinstance(feeds, list | tuple):
            raise FeedError(
                f"The feeds are of the type {type(feeds).__name__}. Give a dict, or a list in the order of the inputs."
            )
        inputs = self.graph.inputs
        required = [value for value in inputs if "default" not in value.node.attributes]
        if len(feeds) not in (len(inputs), len(required)):
            names = ", ".join(repr(value.name) for value in required)
            raise FeedError(
                f"The list has {count(len(feeds), 'feed')} for {count(len(required), 'input')}. Give them in this "
                f"order: {names}."
            )
        return dict(zip(inputs if len(feeds) == len(inputs) else required, feeds))

    def _new_plan(self, key: tuple[tuple[Key, ...], tuple[Value | str, ...]]) -> Plan:
        # A plan is a private copy, so only making one has to keep out the edits of other threads.
        with self.graph.lock:
            if self._version != self.graph.version:
                self._plans = {}
                self._version = self.graph.version
            if key not in self._plans:
                fetches, feeds = list(map(self.graph.target, key[0])), list(map(self.graph.value, key[1]))
                if len(set(feeds)) < len(feeds):
                    twice = next(value for index, value in enumerate(feeds) if value in set(feeds[:index]))
                    raise FeedError(f"{twice.name!r} is fed twice, under two names. Feed it once.")
                if len(self._plans) == _MOST_PLANS:
                    del self._plans[next(iter(self._plans))]
                self._plans[key] = Plan(
                    fetches, feeds, self.engine, strict=self.strict, folder=self.folder, values=self.variables.assigned
                )
            return self._plans[key]

    def _plan_for_reading(self, fetches: Fetches, feeds: Feeds) -> Plan:
        """Without feeds, the newest plan for these fetches, or one that feeds every placeholder they need."""
        if feeds is not None:
            return self.prepare(fetches, feeds)[0]
        values = self._fetched(fetches)
        current = self._plans.copy() if self._version == self.graph.version else {}
        for (keys, _), plan in reversed(current.items()):
            if [id(self.graph.target(each)) for each in keys] == list(map(id, values)):
                return plan
        needed = [
            node for node in needed_nodes(values) if node.kind == PLACEHOLDER and "default" not in node.attributes
        ]
        return self.prepare(values, {node.outputs[0]: None for node in needed})[0]


def _leaves(fetches: Any) -> list[Any]:
    leaves = flatten(fetches, lambda each: each is None).leaves
    if odd := [each for each in leaves if not isinstance(each, Hashable)]:
        raise FeedError(f"The fetches hold {odd[0]!r:.80}. Give a tensor, a name, or a nest of them.")
    return leaves


def _nested(fetches: Fetches, values: list[Any]) -> Any:
    return values if fetches is None or is_flat(fetches) else flatten(fetches).filled(values)
