"""Decides, while a plan runs, which parts of it become machine code.

Everything starts in Python. A *region*, which is the whole program or one loop, is compiled for the dtypes and shapes
at hand once Python has spent enough time on those. The compiler is imported only then. Time is the running
thread's CPU time, which other threads and processes do not disturb.
"""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache
from time import thread_time
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import define, evolve

from flowgraph.control.structured import Apply, Block, Loop, Program, Var, walk
from flowgraph.exec.limits import Limits, not_native
from flowgraph.exec.python import KernelFailed, Poller, PythonEngine, Retreat
from flowgraph.exec.source import captured_by
from flowgraph.exec.values import results
from flowgraph.ir.containers import TensorList
from flowgraph.ir.types import TensorType, fixed_shape
from flowgraph.ops import draws

if TYPE_CHECKING:
    from flowgraph.exec.native.runtime import Unit
    from flowgraph.exec.native.specialise import Specialised

# Rough seconds to import the compiler, and to compile a region and each of its steps.
_IMPORT_COST, _REGION_COST, _STEP_COST = 0.1, 0.015, 0.0006
_STEP_COSTS = {
    **dict.fromkeys(["MatMul", "Gemm", "Conv", "LSTM", "GRU", "RNN"], 0.015),
    **dict.fromkeys(["Exp", "Log", "Tanh", "Sigmoid", "Erf", "Softmax"], 0.003),
}
# A pause of so many seconds goes unnoticed. A longer one must be small beside the run that it interrupts.
_UNNOTICED = 0.08
_MOST_VERSIONS = 64
# The native engine compiles at once, until a region has had so many tries or the plan has used so many seconds.
_EAGER_TRIES, _EAGER_SECONDS = 8, 5.0
# Machine code that is slower than Python so many times in a row, by more than noise, is dropped.
_TRIALS, _TOLERANCE = 5, 1.05
# A callback takes about as long as so many steps do in Python.
_CALLBACK_STEPS = 8
# A running loop is looked at after a few trips, and then about once in so many seconds.
_FIRST_LOOK, _LOOK_INTERVAL = 4, 0.001


@define(eq=False)
class _Version:
    """What is known of a region for one signature."""

    spent: float = 0.0
    samples: int = 0
    # Python's best time for a run of a program, or for a trip of a loop.
    python_pace: float = math.inf
    trials_left: int = _TRIALS
    form: Specialised | None = None
    unit: Unit | None = None
    rest: PythonEngine | None = None
    refusal: str = ""

    def note_python(self, seconds: float, count: int) -> None:
        self.spent += seconds
        self.samples += 1
        self.python_pace = min(self.python_pace, seconds / count)

    def note_native(self, seconds: float, count: int) -> None:
        if self.trials_left and seconds <= _TOLERANCE * self.python_pace * count:
            self.trials_left = 0
        elif self.trials_left == 1:
            self.refuse("numpy proved to be faster")
        elif self.trials_left:
            self.trials_left -= 1

    def refuse(self, reason: str) -> None:
        self.unit, self.refusal = None, reason


class _Candidate:
    def __init__(self, program: Program, tiers: Tiers, is_loop: bool) -> None:
        self.program, self.is_loop, self.is_eager = program, is_loop, tiers.is_eager
        self.kernels, self.is_strict = tiers.python.kernels, tiers.is_strict
        # The positions of the inputs whose values some shape depends on.
        self.guarded: tuple[int, ...] = ()
        self.tries = 0
        # The trip in which a run of the loop is first looked at.
        self.first_look = 0 if self.is_eager else _FIRST_LOOK
        self.latest: _Version | None = None
        self._versions = lru_cache(_MOST_VERSIONS)(lambda signature: _Version())
        self._lock = threading.Lock()

    def version(self, tokens: Sequence[Any]) -> _Version:
        values = (tokens[at].tobytes() for at in self.guarded if getattr(tokens[at], "size", math.inf) <= 64)
        version = self.latest = self._versions((*map(_signature, tokens), *values))
        return version

    @cached_property
    def _steps(self) -> list[Apply]:
        return [step for step in walk(self.program.block) if isinstance(step, Apply)]

    @cached_property
    def _cost(self) -> float:
        return _REGION_COST + sum(_STEP_COSTS.get(step.node.kind, _STEP_COST) for step in self._steps)

    def is_due(self, version: _Version) -> bool:
        """Whether Python has spent enough on a version. Each try makes the next wait longer."""
        if version.spent < _REGION_COST / 8:
            return False
        cost = self._cost + _IMPORT_COST * ("flowgraph.exec.native.runtime" not in sys.modules)
        # A program that has run several times is likely to run many more. A loop may end at any moment.
        price = max(cost / 2, 2 * (cost - _UNNOTICED)) if self.is_loop else cost / 8
        return version.samples >= 2 and version.spent >= price * 2 ** min(self.tries / 8, 100)

    def compile(self, version: _Version, tokens: Sequence[Any]) -> _Version:
        """The version to go on with. On `auto`, other threads go on in Python meanwhile."""
        if not self._lock.acquire(blocking=self.is_eager):
            return version
        try:
            version = self.version(tokens)
            return version if version.unit or version.refusal else self._compile(version, tokens)
        finally:
            self._lock.release()

    def _compile(self, version: _Version, tokens: Sequence[Any]) -> _Version:
        from flowgraph.exec.native.shapes import Unfixed, Unseen
        from flowgraph.exec.native.specialise import specialise

        self.tries += 1
        version.spent = 0.0
        try:
            form = specialise(self.program, tokens, self.guarded, self.kernels.seen)
            self.guarded = form.guarded
            fresh = self.version(tokens)
            fresh.python_pace, version = version.python_pace, fresh
            from flowgraph.exec.native.runtime import Unit

            unit = Unit(form.program, self.kernels)
        except Unseen as error:
            if self.is_strict:
                version.refuse(str(error))
            return version
        except Unfixed as error:
            version.refuse(str(error))
            return version
        is_flat = sum(isinstance(step, Loop) for step in walk(form.program.block)) == 1
        if not self.is_eager and self.is_loop and is_flat and len(unit.callbacks) * _CALLBACK_STEPS > len(self._steps):
            version.refuse("too many of its steps would call numpy anyway")
        elif self.is_strict and (form.rest or unit.callbacks):
            version.refuse(form.reason or f"{unit.callbacks[0]} has only a numpy kernel for these inputs")
        else:
            version.form, version.rest = form, PythonEngine(form.rest, self.kernels) if form.rest else None
            version.unit, version.trials_left = unit, 0 if self.is_eager else _TRIALS
        return version

    def compiled_frames(self) -> set[str]:
        form = self.latest.form if self.latest and self.latest.unit else None
        return {step.frame for step in walk(form.program.block) if isinstance(step, Loop)} if form else set()

    def explain(self) -> str:
        version = self.latest or _Version()
        if version.refusal:
            return f"python, because {version.refusal}"
        if version.unit is not None and version.form is not None:
            nodes = list(map(str, version.unit.callbacks))
            listed = f", calling numpy for {', '.join(nodes[:5])}{' and more' * (len(nodes) > 5)}" if nodes else ""
            return f"native{listed}{_rest_clause(version.form)}"
        when = "native from the first run" if self.is_eager else "python until compiling pays, then native"
        types = [var.type for var in self.program.inputs]
        if not all(isinstance(each, TensorType) and fixed_shape(each) is not None for each in types):
            return f"{when}, if the shapes met at run time allow"
        from flowgraph.exec.native.shapes import Unfixed, Unseen
        from flowgraph.exec.native.specialise import forecast

        try:
            return when + _rest_clause(forecast(self.program, self.kernels.seen))
        except Unseen:
            return f"{when}, if the shapes met at run time allow"
        except Unfixed as error:
            return f"python, because {error}"


def _rest_clause(form: Specialised) -> str:
    return f"; its end runs in python, because {form.reason}" if form.rest else ""


def _signature(token: Any) -> object:
    if isinstance(token, np.ndarray | np.generic):
        return token.dtype, token.shape
    if isinstance(token, TensorList):
        return TensorList, token.dtype, token.element_shape
    return (Sequence, _signature(token[0])) if isinstance(token, Sequence) and len(token) else type(token)


class Tiers:
    """The `auto` engine or, if it `is_eager`, the `native` one."""

    def __init__(self, program: Program, python: PythonEngine, is_eager: bool, is_strict: bool) -> None:
        self.python, self.is_eager, self.is_strict = python, is_eager, is_strict
        # The code of the whole program that ran last, if it needs no more timing and takes feeds as they come.
        self._ready: Unit | None = None
        self.loops: dict[Loop, _Candidate] = {}
        self._whole = _Candidate(program, self, is_loop=False)
        self._compile_seconds = 0.0

    def run_ready(self, data: Sequence[Any], limits: Limits) -> list[Any] | None:
        """The results, if the feeds are exactly what the code that ran last takes. That code checks them itself."""
        if (unit := self._ready) is None:
            return None
        try:
            return unit.call(data, limits)
        except KernelFailed as failure:
            raise failure.worded(()) from failure.__cause__
        except (Retreat, MemoryError):
            return None

    def run(self, tokens: Sequence[Any], limits: Limits) -> list[Any]:
        version = self.ripened(self._whole, self._whole.version(tokens), tokens)
        poller, start = _Watcher(self, limits), thread_time()
        if (unit := version.unit) is not None:
            drawn = draws.mark()
            try:
                values = self._run_whole(version, unit, tokens, poller)
            except KernelFailed as failure:
                raise failure.worded(()) from failure.__cause__
            except (Retreat, MemoryError) as reason:
                if self.is_strict:
                    raise not_native(str(reason) or "there was not enough memory") from None
                draws.rewind(drawn)
                self._ready = None
                version.refuse(str(reason) or "there was not enough memory")
            else:
                version.note_native(thread_time() - start - poller.paused, 1)
                return values
        if self.is_strict:
            raise not_native(version.refusal)
        with np.errstate(all="ignore"):
            values = results(self.python.run(tokens, limits, poller))
        version.note_python(thread_time() - start - poller.paused, 1)
        return values

    def _run_whole(self, version: _Version, unit: Unit, tokens: Sequence[Any], poller: _Watcher) -> list[Any]:
        assert version.form is not None
        if unit.is_plain and version.rest is None and len(version.form.positions) == len(tokens):
            self._ready = None if version.trials_left else unit
            if (values := unit.call(list(map(np.asarray, tokens)), poller.limits)) is not None:
                return values
        return results(poller.run_native(version, unit, tokens, 0)[0])

    def ripened(self, region: _Candidate, version: _Version, tokens: Sequence[Any]) -> _Version:
        """Compiles a version if its time has come."""
        if version.unit or version.refusal:
            return version
        is_eager = self.is_eager and region.tries < _EAGER_TRIES and self._compile_seconds < _EAGER_SECONDS
        if is_eager or self.is_strict or region.is_due(version):
            start = thread_time()
            version = region.compile(version, tokens)
            self._compile_seconds += thread_time() - start
        return version

    def region(self, loop: Loop) -> _Candidate:
        """A loop as a program that takes its state."""
        if loop not in self.loops:
            initial = [Var(var.name, var.type) for var in loop.carried]
            block = Block([evolve(loop, initial=list(initial))], list(loop.outputs))
            self.loops.setdefault(loop, _Candidate(Program([*initial, *captured_by(loop)], block), self, is_loop=True))
        return self.loops[loop]

    def explain(self) -> list[str]:
        """A line for the program and one for each loop."""
        lines, compiled = [f"graph: {self._whole.explain()}"], self._whole.compiled_frames()
        for loop in walk(self._whole.program.block):
            if isinstance(loop, Loop) and loop.frame in compiled:
                lines.append(f"loop {loop.frame!r}: native")
            elif isinstance(loop, Loop):
                lines.append(f"loop {loop.frame!r}: {self.region(loop).explain()}")
                compiled |= self.region(loop).compiled_frames()
        return lines


class _Watcher(Poller):
    """Times the loops of one run, and hands them to machine code between two iterations."""

    def __init__(self, tiers: Tiers, limits: Limits) -> None:
        self.limits, self.tiers = limits, tiers
        # The time that has gone into compiling, which is not Python's.
        self.paused = 0.0
        # For each running loop: the trip and the time of the last look, and the trip of the next.
        self._looks: dict[Loop, tuple[int, float, int]] = {}

    def __call__(self, loop: Loop, trip: int, state: tuple[Any, ...]) -> tuple[int, Sequence[Any] | None]:
        alarm, tiers = super().__call__(loop, trip, state)[0], self.tiers
        last_trip, last_time, due = self._looks[loop] if trip else (0, 0.0, 0)
        if trip < due:
            return min(alarm, due), None
        due = tiers.region(loop).first_look if tiers.is_eager or loop in tiers.loops else _FIRST_LOOK
        if trip or not due:
            region, now, due = tiers.region(loop), thread_time(), trip + 1
            version = region.version(state)
            if trip:
                seconds = max(now - self.paused - last_time, 1e-9)
                version.note_python(seconds, trip - last_trip)
                due = trip + math.ceil((trip - last_trip) * min(_LOOK_INTERVAL / seconds, 8))
            version = tiers.ripened(region, version, state)
            self.paused += thread_time() - now
            if (outputs := self._hand_over(region, version, state, trip)) is not None:
                return 0, outputs
        self._looks[loop] = (trip, thread_time() - self.paused, due)
        return min(alarm, due), None

    def _hand_over(
        self, region: _Candidate, version: _Version, state: Sequence[Any], trip: int
    ) -> Sequence[Any] | None:
        if (unit := version.unit) is None:
            region.first_look = 0 if region.is_eager else _FIRST_LOOK
            return None
        start, drawn = thread_time(), draws.mark()
        try:
            outputs, trips = self.run_native(version, unit, state, trip)
        except (Retreat, MemoryError) as reason:
            draws.rewind(drawn)
            version.refuse(str(reason) or "there was not enough memory")
            return None
        seconds, pace = thread_time() - start, version.python_pace
        # A few trips show only what it costs to get into machine code and out again. Python keeps such runs.
        if is_long := max(seconds, (trips - trip) * pace) > _LOOK_INTERVAL / 2:
            version.note_native(seconds, trips - trip + 1)
        if not region.is_eager:
            region.first_look = 0 if is_long or trips * pace > seconds else math.ceil(2 * seconds / pace)
        return outputs

    def run_native(self, version: _Version, unit: Unit, tokens: Sequence[Any], trip: int) -> tuple[Sequence[Any], int]:
        assert version.form is not None
        values, trips = unit.run([tokens[position] for position in version.form.positions], self.limits, trip)
        if version.rest is None:
            return values, trips
        with np.errstate(all="ignore"):
            return version.rest.run([*tokens, *values], self.limits, self), trips
