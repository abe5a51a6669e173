"""Decides, while a plan runs, when a part of it becomes machine code.

Everything starts in Python. The whole program, or one loop of it, is compiled once Python has spent enough time on it,
or plainly would. The compiler is imported only then. Python's time is the running thread's CPU time, which other
threads do not disturb.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from time import perf_counter, thread_time
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import evolve

from flowgraph.compiler.declining import Declined
from flowgraph.compiler.sites import Delegation
from flowgraph.compiler.specialisation import Argument
from flowgraph.control.structured import Apply, Block, Loop, Program, Var, walk
from flowgraph.exec.background import Job
from flowgraph.exec.kernels import Kernels
from flowgraph.exec.limits import Limits, not_native
from flowgraph.exec.native.crossing import Objects
from flowgraph.exec.python import KernelFailed, Poller, PythonEngine
from flowgraph.exec.source import captured_by
from flowgraph.exec.values import results
from flowgraph.exec.versions import Version, Versions
from flowgraph.ir.op import Trait
from flowgraph.ir.types import fixed_shape

if TYPE_CHECKING:
    from flowgraph.exec.native.unit import Unit

# Rough seconds to import the compiler, and to compile a program and each of its steps.
_IMPORT_COST, _PROGRAM_COST, _STEP_COST = 0.2, 0.015, 0.002
# And for numpy to make one element of a large array.
_ELEMENT_COST = 1e-9
# The native engine compiles at once, until a program has been compiled so often. That takes feeds which shape its code.
_EAGER_COMPILATIONS = 8
# Calls of numpy from machine code take so many seconds each, and may add up to this share of Python's time.
_DELEGATION_COST, _DELEGATION_SHARE = 6e-6, 0.5
# Code for particular sizes has its own copy of the packed constants, which must not be larger.
_MOST_REPEATED_BYTES = 1 << 24
# A running loop is looked at after a few trips, and then about once in so many seconds.
_FIRST_LOOK, _LOOK_INTERVAL = 4, 0.001
# A loop that waits for its code still minds its limits after so many seconds.
_LONGEST_WAIT = 0.02
# It waits up to so many times as long as it has run.
_PATIENCE = 4


def _start_cost() -> float:
    return _PROGRAM_COST + _IMPORT_COST * ("flowgraph.compiler.pipeline" not in sys.modules)


def _elements_made(program: Program, tokens: Sequence[Any]) -> int:
    """By the steps outside loops and branches, as far as their types or the sizes of the feeds tell."""
    sizes, total = {var: token.size for var, token in zip(program.inputs, tokens) if type(token) is np.ndarray}, 0
    for step in program.block.steps:
        if isinstance(step, Apply):
            traits = step.node.op.traits
            largest = max(sizes.get(var, 0) for var in step.inputs if var) if Trait.ELEMENTWISE in traits else 0
            for var in step.outputs:
                sizes[var] = largest if (shape := fixed_shape(var.type)) is None else math.prod(shape)
                total += 0 if Trait.MOVES in traits else sizes[var]
    return total


class Candidate:
    """The whole program or one loop, and what Python has spent on it."""

    def __init__(self, program: Program, kernels: Kernels, tiers: Tiers, is_loop: bool) -> None:
        self.versions = Versions(program, kernels, not tiers.is_strict)
        self.is_loop, self.is_eager, self.is_strict = is_loop, tiers.is_eager, tiers.is_strict
        self.spent, self.samples, self.is_urgent = 0.0, 0, False
        # Python's best time for a run of the program, or for a trip of the loop.
        self.pace = math.inf
        self.job: Job | None = None

    @cached_property
    def _steps_cost(self) -> float:
        return _STEP_COST * sum(1 for _ in walk(self.versions.program.block))

    def note_python(self, seconds: float, count: int) -> None:
        self.spent, self.samples, self.pace = self.spent + seconds, self.samples + 1, min(self.pace, seconds / count)

    def foresee(self, tokens: Sequence[Any]) -> None:
        """A first run over very many elements takes longer in numpy than compiling does."""
        self.is_urgent = (
            _elements_made(self.versions.program, tokens) * _ELEMENT_COST >= _start_cost() + self._steps_cost
        )

    @property
    def is_warm(self) -> bool:
        """Whether its inputs are worth a look."""
        return self.is_eager or self.is_urgent or bool(self.versions.all) or self.spent >= _PROGRAM_COST / 16

    @property
    def is_compiling(self) -> bool:
        return self.job is not None and self.job.is_running

    @property
    def _reluctance(self) -> float:
        """Each compilation makes the next wait longer."""
        return float(2 ** min(self.versions.compilations / 4, 100))

    @property
    def is_due(self) -> bool:
        start = _start_cost()
        # A loop may end at any moment. A small program that has run several times is likely to run many more and to
        # gain a hundredfold, while a large one spends more of its time in numpy already.
        price = (start + self._steps_cost) / 3 if self.is_loop else start / 16 + self._steps_cost
        return self.samples >= 2 and self.spent >= price * self._reluctance and not self.is_compiling

    def version(self, arguments: Sequence[Argument]) -> Version | None:
        """The code for some arguments, if it is ready. If its time has come, it is begun."""
        versions = self.versions
        if (found := versions.find(arguments)) is not None:
            return found
        at_once = _EAGER_COMPILATIONS if self.is_eager else int(self.is_urgent)
        if self.is_strict or versions.compilations < at_once:
            return versions.compiler(arguments, self._accepts)(lambda: None)
        if self.is_due:
            self.spent, self.job = 0.0, Job(versions.compiler(arguments, self._accepts))
        else:
            versions.note(arguments)
        return None

    @property
    def narrowing_price(self) -> float:
        """For so many seconds the sizes must stay the same to get code of their own."""
        return 2 * (_PROGRAM_COST + self._steps_cost) * self._reluctance

    def narrow(self, arguments: Sequence[Argument]) -> None:
        if not self.is_compiling:
            self.job = Job(self.versions.narrower(arguments, self._accepts))

    def _accepts(self, delegations: list[Delegation]) -> None:
        if self.is_strict and delegations:
            first = next((each for each in delegations if each.step), delegations[0])
            raise Declined(f"{first.step.culprit} would call numpy, as {first.reason}" if first.step else first.reason)
        if not self.is_eager and len(delegations) * _DELEGATION_COST > self.pace * _DELEGATION_SHARE:
            raise Declined("too many of its steps would call numpy anyway")

    @property
    def unit(self) -> Unit | None:
        return self.versions.latest and self.versions.latest.unit

    @property
    def includes_loops(self) -> bool:
        """Whether its machine code, present or foreseen, is what runs the loops in it."""
        return bool(self.unit) or (self.versions.latest is None and isinstance(self.versions.forecast, list))

    def explain(self, frame: str | None) -> str:
        """Of the program itself, or of a loop in it."""
        if (version := self.versions.latest) is None:
            engine = "native from the first run" if self.is_eager else "python until compiling pays, then native"
            found = self.versions.forecast or []
        else:
            engine, found = "native", version.unit.delegations if version.unit else version.refusal
        if isinstance(found, str):
            return f"python, because {found}"
        sites = [each for each in found if frame is None or frame in each.frames]
        listed = [f"{each.step.culprit} ({each.reason})" for each in sites if each.step]
        return engine + f", calling numpy for {', '.join(listed[:5])}{' and more' * (len(listed) > 5)}" * bool(listed)


class Tiers:
    """The `auto` engine or, if it `is_eager`, the `native` one."""

    def __init__(self, program: Program, python: PythonEngine, is_eager: bool, is_strict: bool) -> None:
        self.python, self.is_eager, self.is_strict = python, is_eager, is_strict
        self.whole = Candidate(program, python.kernels, self, is_loop=False)
        self.loops: dict[Loop, Candidate] = {}
        # The entry of the code that ran last, if it takes feeds as they come.
        self._ready: Callable[..., list[Any] | None] | None = None
        # The shapes of the latest runs on code for open sizes, and for how long all have had those.
        self._shapes: list[tuple[int, ...]] = []
        self._streak = 0.0

    def run_ready(self, data: Sequence[Any], limits: Limits) -> list[Any] | None:
        """The results, if the feeds are exactly what the code that ran last takes. That code checks them itself."""
        if (entry := self._ready) is None:
            return None
        try:
            return entry(limits, limits.max_iterations, 0, limits.threads, limits.is_timed, *data)
        except KernelFailed as failure:
            raise failure.worded(()) from failure.__cause__

    def run(self, tokens: Sequence[Any], limits: Limits) -> list[Any]:
        whole, objects = self.whole, Objects()
        if self._ready and (values := self.run_ready(list(map(_as_array, tokens)), limits)) is not None:
            return values
        if not (whole.samples or whole.is_warm):
            whole.foresee(tokens)
        arguments = whole.versions.arguments(tokens, objects) if whole.is_warm else None
        version = None if arguments is None else whole.version(arguments)
        if arguments is not None and version is not None and (unit := version.unit) is not None:
            may_narrow = not self.is_eager and version.signature.is_open and unit.constant_bytes <= _MOST_REPEATED_BYTES
            return self._run_unit(unit, may_narrow, arguments, objects, limits)
        if self.is_strict and version is not None:
            raise not_native(version.refusal)
        if whole.job and whole.job.is_running:
            whole.job.give_way()
        start = thread_time()
        with np.errstate(all="ignore"):
            values = results(self.python.run(tokens, limits, _Watcher(self, limits)))
        whole.note_python(thread_time() - start, 1)
        return values

    def _run_unit(
        self, unit: Unit, may_narrow: bool, arguments: Sequence[Argument], objects: Objects, limits: Limits
    ) -> list[Any]:
        arrays = [array for each in arguments for array in each.arrays]
        if self._streak >= self.whole.narrowing_price:
            self._streak = 0.0
            if may_narrow and self._shapes == [each.shape for each in arrays]:
                self.whole.narrow(arguments)
        entry = partial(self._timed, unit.entry) if may_narrow else unit.entry
        self._ready = entry if unit.is_plain else None
        if (values := self.run_ready(arrays, limits)) is not None:
            return values
        try:
            start, values = perf_counter(), unit.results(arguments, objects, limits)
        except KernelFailed as failure:
            raise failure.worded(()) from failure.__cause__
        if may_narrow:
            self._note_streak(arrays, start)
        return values

    def _timed(self, entry: Callable[..., list[Any] | None], *given: Any) -> list[Any] | None:
        start, values = perf_counter(), entry(*given)
        if values is not None:
            self._note_streak(given[-len(self.whole.versions.program.inputs) :], start)
        return values

    def _note_streak(self, arrays: Sequence[Any], start: float) -> None:
        shapes = [each.shape for each in arrays]
        self._streak = self._streak * (shapes == self._shapes) + perf_counter() - start
        self._shapes = shapes
        if self._streak >= self.whole.narrowing_price:
            # The next run looks for its code again.
            self._ready = None

    def candidate(self, loop: Loop) -> Candidate:
        """A loop as a program that takes its state."""
        if loop not in self.loops:
            initial = [Var(var.name, var.type) for var in loop.carried]
            block = Block([evolve(loop, initial=list(initial))], list(loop.outputs))
            program = Program([*initial, *captured_by(loop)], block)
            self.loops.setdefault(loop, Candidate(program, self.python.kernels, self, is_loop=True))
        return self.loops[loop]

    def explain(self) -> list[str]:
        """A line for the program and one for each loop."""
        lines, loops = [f"graph: {self.whole.explain(None)}"], _loops_in(self.whole.versions.program.block)
        owners = dict.fromkeys(loops, self.whole) if self.whole.includes_loops else {}
        for loop in loops:
            owner, own = owners.get(loop), self.loops.get(loop)
            if owner is None or (not owner.unit and own and own.versions.latest):
                owner = self.candidate(loop)
                owners |= dict.fromkeys(_loops_in(Block([loop])), owner) if owner.includes_loops else {}
            lines.append(f"loop {loop.frame!r}: {owner.explain(loop.frame)}")
        return lines


def _loops_in(block: Block) -> list[Loop]:
    return [step for step in walk(block) if isinstance(step, Loop)]


def _as_array(token: Any) -> Any:
    return np.asarray(token) if isinstance(token, np.generic) else token


class _Watcher(Poller):
    """Times the loops of one run, and hands them to machine code between two iterations."""

    def __init__(self, tiers: Tiers, limits: Limits) -> None:
        self.limits, self.tiers = limits, tiers
        # For each running loop: the trip and the time of the last look, and the trip of the next.
        self._looks: dict[Loop, tuple[int, float, int]] = {}
        # The seconds that it has run and not yet waited for.
        self._patience = 0.0

    def __call__(self, loop: Loop, trip: int, state: tuple[Any, ...]) -> tuple[int, Sequence[Any] | None]:
        alarm, tiers = super().__call__(loop, trip, state)[0], self.tiers
        last_trip, last_time, due = self._looks[loop] if trip else (0, 0.0, 0 if tiers.is_eager else _FIRST_LOOK)
        if trip and trip < due:
            return min(alarm, due), None
        if trip >= due:
            candidate, seconds = tiers.candidate(loop), max(thread_time() - last_time, 1e-9)
            if trip:
                candidate.note_python(seconds, trip - last_trip)
                self._patience += seconds
            due = trip + max(math.ceil((trip - last_trip) * min(_LOOK_INTERVAL / seconds, 8)), 1)
            if (outputs := self._finished(candidate, loop, trip, state)) is not None:
                return 0, outputs
            # Looking at long lists takes time of its own.
            due = sys.maxsize if candidate.versions.latest and not candidate.unit and trip > 1000 else due
        self._looks[loop] = (trip, thread_time(), due)
        return min(alarm, due), None

    def _finished(self, candidate: Candidate, loop: Loop, trip: int, state: Sequence[Any]) -> Sequence[Any] | None:
        if self._is_compiling(candidate, loop, trip) or not (candidate.is_eager or candidate.unit or candidate.is_due):
            return None
        arguments = candidate.versions.arguments(state, objects := Objects())
        if (version := candidate.version(arguments)) is None and not self._is_compiling(candidate, loop, trip):
            version = candidate.versions.find(arguments)
        return version.unit.run(arguments, objects, self.limits, trip) if version and version.unit else None

    def _is_compiling(self, candidate: Candidate, loop: Loop, trip: int) -> bool:
        """Going on in Python would only slow the compiler down, so the run waits for a while."""
        while (job := candidate.job) is not None and job.is_running and self._patience > 0:
            self._patience -= _LONGEST_WAIT / _PATIENCE
            job.wait(_LONGEST_WAIT)
            self.limits.check(loop.frame, trip)
        return candidate.is_compiling
