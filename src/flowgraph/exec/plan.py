"""A plan: how one session computes one list of fetches from one list of feeds."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from flowgraph import compiler
from flowgraph.compiler.declining import Declined
from flowgraph.control.checks import check_nodes
from flowgraph.control.frames import first_inner
from flowgraph.control.recover import Unstructured, recover
from flowgraph.control.structured import Loop, Program, Var, walk
from flowgraph.exec import scheduler
from flowgraph.exec.kernels import Kernels
from flowgraph.exec.limits import Limits, not_native
from flowgraph.exec.python import PythonEngine, RequireFailed
from flowgraph.exec.replay import LeapingRun
from flowgraph.exec.tiers import Tiers
from flowgraph.exec.tokens import Netlist
from flowgraph.exec.values import feed_token, results
from flowgraph.exec.versions import Versions
from flowgraph.ir.arrays import Array, as_token, frozen_view
from flowgraph.ir.errors import Error, FeedError, GraphError
from flowgraph.ir.extract import extract
from flowgraph.ir.graph import PLACEHOLDER, Node, Value
from flowgraph.ops import draws
from flowgraph.ops.folder import NO_FOLDER, Folder, grants
from flowgraph.ops.primitives import PLACEHOLDER_OP
from flowgraph.ops.variables import assigned, declarations, fetched_late, read_as_fed
from flowgraph.passes import optimise, thread_variables, to_text

if TYPE_CHECKING:
    from flowgraph.exec.spares import Patches
    from flowgraph.exec.variables import VariableStore

STAGES = ("structured", "python", *compiler.STAGES)


class Plan:
    """It works on a private copy of the nodes it needs, so edits of the graph do not reach a run in progress.

    The values of its variables follow the feeds, and the new values of those that are `changing` follow the results.
    """

    def __init__(
        self,
        targets: Sequence[Value | Node],
        feeds: Sequence[Value],
        engine: str,
        also: Sequence[Node] = (),
        strict: bool = False,
        folder: Folder = NO_FOLDER,
        values: Mapping[str, Array] | None = None,
    ) -> None:
        fetches = [each for each in targets if isinstance(each, Value)]
        # The positions of the nodes that are fetched for their effects.
        self.gaps = [position for position, each in enumerate(targets) if isinstance(each, Node)]
        also = [*also, *(each for each in targets if isinstance(each, Node))]
        _refuse_inner_feeds(feeds)
        self.engine, self.strict = engine, strict
        self.part = extract(fetches, feeds, PLACEHOLDER_OP, also)
        grants[self.part.graph] = folder
        read_as_fed(self.part.graph, feeds)
        self.checked = check_nodes(self.part.graph.nodes, self.part.fetches)
        if self.checked.faults:
            raise GraphError(self.checked.faults)
        fed = set(self.part.feeds)
        unfed = [node for node in self.part.graph.nodes if node.kind == PLACEHOLDER and node.outputs[0] not in fed]
        if missing := [node.outputs[0] for node in unfed if "default" not in node.attributes]:
            listed = ", ".join(f"{value.name!r} ({value.type})" for value in missing)
            raise FeedError(
                f"The fetches need a feed for {listed}. Add {'them' if missing[1:] else 'it'} to the feeds."
            )
        self.defaults = {node.outputs[0]: as_token(node.attributes["default"]) for node in unfed}
        # The ranks of the random nodes. They are those in the whole graph, so that no draw depends on the fetches.
        is_random = any(map(draws.is_random, self.part.graph.nodes))
        self.ranks = draws.ranks((also[0] if also else fetches[0].node).graph.nodes) if is_random else {}
        self.variables, self.changing = declarations(self.part.graph.nodes), assigned(self.part.graph.nodes)
        self._late = fetched_late(self.part.fetches, self.changing)
        # Whether a run needs more than its feeds, or gives other than its results.
        self.has_state = bool(self.ranks or self.variables or self.gaps)
        self._netlist: Netlist | None = None
        self._lock = threading.Lock()
        present = {
            name: (values or {}).get(name, node.attributes.get("initial")) for name, node in self.variables.items()
        }
        self._build({name: each for name, each in present.items() if each is not None and name not in self.changing})
        # It takes this one's place once a variable that was taken as a constant has changed.
        self._successor: Plan | None = None

    def _build(self, fixed: Mapping[str, Array]) -> None:
        """The variables that are `fixed` count as constants, so weights are folded and packed as in a frozen model."""
        engine, strict, self._fixed = self.engine, self.strict, fixed
        self._open = [name for name in self.variables if name not in fixed]
        self._initial = {name: node.attributes.get("initial") for name, node in self.variables.items()}
        self.program: Program | None = None
        self.fallback = "it was asked for"
        self._patches: Patches | None = None
        if engine != "scheduler":
            try:
                self.program = recover(self.checked, self.part.feeds, self.part.fetches)
                if self.variables:
                    starts = {name: Var(name, node.outputs[0].type) for name, node in self.variables.items()}
                    starts |= {name: Var.of(frozen_view(array), name) for name, array in fixed.items()}
                    thread_variables(self.program, starts, self.changing)
                optimise(self.program)
                if self.changing and engine != "python":
                    from flowgraph.exec.spares import Patches

                    self._patches = Patches(self.program, starts, self.changing)
            except Unstructured as reason:
                self.fallback = str(reason)
        self._donated = [at for at, _, _ in self._patches.variables.values()] if self._patches else []
        self.python = None if self.program is None else PythonEngine(self.program, Kernels())
        self.tiers: Tiers | None = None
        if self.program is not None and self.python is not None and engine != "python":
            self.tiers = Tiers(self.program, self.python, is_eager=engine == "native", is_strict=strict)

    def given(self, data: Sequence[Any], values: Mapping[str, Array]) -> tuple[Plan, list[Any]]:
        """The plan that suits the variables' values, and all its data. None stands for a variable without a value."""
        initial = self._initial
        if self._successor is None and any(values.get(n, initial[n]) is not old for n, old in self._fixed.items()):
            successor = copy(self)
            successor._build({})
            self._successor = successor
        plan = self._successor or self
        given = [*data, *[values.get(name, initial[name]) for name in plan._open]]
        for at in plan._donated:
            given[at] = None if (array := given[at]) is None else frozen_view(array)
        return plan, given

    def run_from(self, data: Sequence[Any], limits: Limits, store: VariableStore) -> list[Any]:
        plan, given = self.given(data, values := store.assigned)
        # Only the scheduler knows of variables without a value. That is the one run that initialises them.
        if any(each is None for each in given[len(data) :]):
            found = plan._on_scheduler(given, limits)
        elif plan._donated and plan._patches:
            found = plan._patches.run(partial(plan.run, given, limits), given, values, store.spares)
        else:
            found = plan.run(given, limits)
        for position, variable in self._late.items():
            if (new := found[len(self.part.fetches) + variable]) is not None:
                found[position] = new.copy()
        return found

    def filled(self, values: list[Any]) -> list[Any]:
        """With None for each node that was fetched."""
        for position in self.gaps:
            values.insert(position, None)
        return values

    def run(self, data: Sequence[Any], limits: Limits, donating: Sequence[Any] | None = None) -> list[Any]:
        """`donating` is the same data, with copies that the run may overwrite."""
        try:
            if self.tiers is not None:
                if (values := self.tiers.run_ready(donating or data, limits)) is not None:
                    return values
                tokens = self.tokens(data)
                for at in self._donated:
                    tokens[at] = (donating or data)[at]
                return self.tiers.run(tokens, limits)
            if self.python is not None:
                with np.errstate(all="ignore"):
                    return results(self.python.run(self.tokens(data), limits))
            if self.strict:
                raise not_native(self.fallback)
        except RequireFailed:
            # Only the scheduler knows why a token is dead or doubled, so it replays the run to tell.
            draws.so_far().clear()
            return self._on_scheduler(data, limits, self.engine)
        return self._on_scheduler(data, limits)

    @np.errstate(all="ignore")
    def _on_scheduler(self, data: Sequence[Any], limits: Limits, engine: str = "scheduler") -> list[Any]:
        run = self.start(self.tokens(data), limits, engine)
        return results([*run.results(), *map(run.variables.get, self.changing)])

    def tokens(self, data: Sequence[Any]) -> list[Any]:
        values = [None if each is None else as_token(frozen_view(each)) for each in data[len(self.part.feeds) :]]
        return [*map(feed_token, self.part.feeds, data), *values]

    def start(self, tokens: Sequence[Any], limits: Limits, engine: str = "scheduler", **options: Any) -> scheduler.Run:
        """A run on the scheduler that has not fired yet. It leaves most of each long loop to `engine`."""
        with self._lock:
            self._netlist = self._netlist or Netlist(self.checked.frames, self.part.fetches)
        if self.ranks:
            # A random node then fires in the order of its iterations, as on the other engines.
            options["serial"] = True
        if self.variables:
            values = {
                name: token for name, token in zip(self._open, tokens[len(self.part.feeds) :]) if token is not None
            }
            options["variables"] = values | {name: as_token(frozen_view(each)) for name, each in self._fixed.items()}
        given = self._netlist, self.defaults | dict(zip(self.part.feeds, tokens)), limits
        if engine == "scheduler":
            return scheduler.Run(*given, **options)
        return LeapingRun(*given, checked=self.checked, engine=engine, **options)

    def source(self, stage: str, data: Sequence[Any] | None) -> str:
        if self.program is None or self.python is None:
            raise Error(f"There is no source: the graph runs on the scheduler, because {self.fallback}.")
        if stage not in compiler.STAGES:
            return self.python.source if stage == "python" else to_text(self.program)
        versions = self.tiers.whole.versions if self.tiers else Versions(self.program, self.python.kernels)
        try:
            return versions.stages(None if data is None else self.tokens(data))[stage]
        except Declined as reason:
            raise Error(f"There is no {stage!r} stage, because {reason}.") from None

    def explain(self) -> str:
        if self.program is None:
            frames = [f"loop {frame.name!r}: scheduler" for frame in self.checked.frames.all[1:]]
            return "\n".join([f"graph: scheduler, because {self.fallback}", *frames])
        if self.tiers is not None:
            return "\n".join(self.tiers.explain())
        loops = [f"loop {step.frame!r}: python" for step in walk(self.program.block) if isinstance(step, Loop)]
        return "\n".join(["graph: python, because it was asked for", *loops])


def _refuse_inner_feeds(feeds: Sequence[Value]) -> None:
    if not (inner := [value for value in feeds if value.node.kind != PLACEHOLDER]):
        return
    with inner[0].node.graph.lock:
        found = first_inner(inner)
    if found is not None:
        value, frame = found
        raise FeedError(
            f"Cannot feed {value.name!r}: {value.node} is inside {frame}, where it has a value per iteration. "
            "Feed what goes into the loop's Enter."
        )
