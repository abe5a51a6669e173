"""A run on the scheduler that leaves the dull stretches of long loops to a faster engine.

Once the run has grown long, a loop's whole `Course` is run from its first state. The scheduler then fires only the
iterations that are worth seeing, each from the state that the course had there, so its own rounding never adds up.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from attrs import define, field

from flowgraph.control.checks import Checked
from flowgraph.control.frames import Frame
from flowgraph.control.recover import Unstructured
from flowgraph.exec.course import STOPS, Course
from flowgraph.exec.leaps import Leaper, Probes
from flowgraph.exec.limits import kernel_failure
from flowgraph.exec.python import KernelFailed
from flowgraph.exec.scheduler import Culprit, Run
from flowgraph.exec.tokens import Dead, Instance, Iteration, Station
from flowgraph.ir.errors import LimitError, RunError
from flowgraph.ir.graph import Node
from flowgraph.ops import draws

# So many firings take about as long as compiling a loop.
PATIENCE = 20_000
# The iterations to see on each side of something notable. Those of an outer loop are fewer, being larger.
MARGIN, _OUTER_MARGIN = 10, 2
# Seconds to replay the last iterations of a loop that has run out of time.
_GRACE = 1.0


class Viewer:
    """Tells a replay what it is for. This one needs to see only how each loop ends."""

    # Whether to look for any NaN and for an infinity in what a loop carries, and for either in each of its steps.
    minds_state = minds_steps = False

    def asked(self, frame: str) -> Sequence[range]:
        return ()

    def wants_all(self, firings: float, fails: bool) -> bool:
        """Whether to fire all the rest of a loop, which takes about so many firings."""
        return False


@define(eq=False)
class _Progress:
    """What an instance of a frame started from, and what has been decided about it."""

    effort: int
    draws: Mapping[str, int]
    entered: dict[Node, Any] = field(factory=dict)
    variables: Mapping[str, Any] | None = None
    # The course that the scheduler follows, and one that has been surveyed.
    course: Course | None = None
    surveyed: Course | None = None
    is_decided: bool = False
    is_fired_whole: bool = False


class LeapingRun(Run):
    def __init__(self, *arguments: Any, checked: Checked, engine: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.serial = True
        self.viewer, self._checked, self._engine = Viewer(), checked, engine
        self._leapers: dict[tuple[Frame, Probes], Leaper | None] = {}
        self._progress: dict[Instance, _Progress] = {}
        # About how many firings there have been in loops.
        self._effort = 0
        self.has_leapt = False

    def enter(self, station: Station, parent: Iteration, token: Any) -> None:
        super().enter(station, parent, token)
        instance = parent.children[self.netlist.frames.writes_in[station.node]]
        if instance not in self._progress:
            self._progress[instance] = progress = _Progress(self._effort, dict(draws.so_far()))
            around = self._progress.get(parent.instance)
            progress.is_decided = progress.is_fired_whole = around is not None and around.is_fired_whole
        self._progress[instance].entered[station.node] = token

    def use_variable(self, station: Station, tokens: list[Any], iteration: Iteration) -> Any:
        # When a loop's first access has its turn, all that come before the loop have had theirs.
        instance = iteration.instance
        while self.has_turn and instance.parent is not None and self._progress[instance].variables is None:
            self._progress[instance].variables, instance = dict(self.variables), instance.parent.instance
        return super().use_variable(station, tokens, iteration)

    def finish(self, instance: Instance, last: Iteration, parent: Iteration) -> None:
        self._fail_like(self._progress.pop(instance).course, instance)
        super().finish(instance, last, parent)

    def start_deferred(self, instance: Instance, number: int) -> None:
        self._effort += len(instance.frame.nodes)
        if not instance.iterations and (progress := self._progress.get(instance)):
            if self._effort <= PATIENCE:
                if (
                    self._engine == "native"
                    and number == 1
                    and instance.frame.depth == 1
                    and not self.viewer.minds_steps
                ):
                    self._scout(instance.frame, progress)
            elif not progress.is_decided and number >= _margin(instance.frame):
                self._decide(instance, progress, number)
            if progress.course is not None:
                number = self._follow(instance, progress, progress.course, number)
        super().start_deferred(instance, number)

    def _leaper(self, frame: Frame, probes: Probes | None = None) -> Leaper | None:
        key = frame, probes or ("NaN" if self.viewer.minds_state else "none")
        if key not in self._leapers:
            try:
                self._leapers[key] = Leaper(self._checked, frame, self._engine != "python", key[1])
            except Unstructured:
                self._leapers[key] = None
        return self._leapers[key]

    def _course(self, frame: Frame, progress: _Progress, asked: Sequence[range], margin: int) -> Course | None:
        """It has not been surveyed yet."""
        variables = self.variables if progress.variables is None else progress.variables
        if self._may_await_variables(frame, progress) or any(type(each) is Dead for each in progress.entered.values()):
            return None
        if (leaper := self._leaper(frame)) is None or any(name not in variables for name in leaper.variables):
            return None
        first = leaper.first_state(progress.entered, variables, progress.draws)
        return Course(partial(leaper.leap, progress.entered, self.limits), first, asked, margin)

    def _may_await_variables(self, frame: Frame, progress: _Progress) -> bool:
        """Whether an assignment that comes before the loop may be still to happen."""
        return bool(frame.accesses and progress.variables is None and (self.held or self.ready))

    def _scout(self, frame: Frame, progress: _Progress) -> None:
        """Even a short loop runs as machine code on the native engine. If that fails, each iteration follows it."""
        most = min(PATIENCE // len(frame.nodes) + MARGIN, self.limits.max_iterations)
        if (course := self._course(frame, progress, [range(most + 1)], 0)) is not None:
            course.survey(most, self.limits.deadline)
            if isinstance(course.stop, KernelFailed):
                progress.course, progress.is_decided = course, True

    def _decide(self, instance: Instance, progress: _Progress, number: int) -> None:
        viewer = self.viewer
        progress.is_decided = not self._may_await_variables(instance.frame, progress)
        if viewer.wants_all(math.inf, True) or (course := self._survey(instance.frame, progress)) is None:
            return
        if progress.course is None:
            each, fails = (self._effort - progress.effort) / number, isinstance(course.stop, KernelFailed)
            rest = (course.last - number) * each
            progress.is_fired_whole = viewer.wants_all(rest, fails) and viewer.wants_all(
                rest + course.last * each * self._later_executions(instance), fails
            )
            progress.course = None if progress.is_fired_whole else course

    def _later_executions(self, instance: Instance) -> int:
        """About how often the loops around this one will run it again."""
        later, each = 0, 1
        while (around := instance.parent) and (progress := self._progress.get(instance := around.instance)):
            if progress.is_decided or instance.missing_enters or not (course := self._survey(instance.frame, progress)):
                break
            later, each = later + each * max(course.last - around.number - 1, 0), each * course.last
        return later

    def _survey(self, frame: Frame, progress: _Progress) -> Course | None:
        """A course that ends at a limit is followed in any case."""
        if progress.surveyed is not None:
            return progress.surveyed
        limits, viewer = self.limits, self.viewer
        course = self._course(frame, progress, viewer.asked(frame.name), _margin(frame))
        prober = self._leaper(frame, "all") if viewer.minds_steps else None
        if course is None or (viewer.minds_steps and prober is None):
            return None
        probers = filter(None, [prober, self._leaper(frame) if viewer.minds_state else None])
        probed = [partial(each.leap, progress.entered, limits, is_armed=True) for each in probers]
        course.survey(limits.max_iterations, limits.deadline, viewer.minds_state, probed)
        try:
            limits.check(frame.name, course.last)
        except LimitError as error:
            course.stop, limits.deadline = error, time.monotonic() + _GRACE
            progress.course, progress.is_decided = course, True
        progress.surveyed = course
        return course

    def _follow(self, instance: Instance, progress: _Progress, course: Course, number: int) -> int:
        """Puts the run into the state of the next iteration to fire, and gives its number."""
        leaper = self._leaper(instance.frame)
        assert leaper is not None
        try:
            if number <= course.last:
                goal, state = course.next_from(number)
                self.has_leapt |= goal > number
                sent = {node: state.carried[position] for node, position in leaper.back_edges.items()}
                instance.deferred = [(station, sent.get(station.node, token)) for station, token in instance.deferred]
                self.variables.update(state.variables)
                draws.so_far().update(state.draws)
                return goal
        except STOPS:
            self.limits.check(instance.frame.name, number)
        self._fail_like(course, instance)
        progress.course = None
        return number

    def _fail_like(self, course: Course | None, instance: Instance) -> None:
        """The scheduler's rounding may have spared it the failure that the course had."""
        if course is None or instance.parent is None:
            return
        if isinstance(stop := course.stop, KernelFailed):
            path = (*instance.parent.path(), (instance.frame.name, course.last), *stop.path[1:])
            self.culprit = Culprit(stop.node, path, None)
            raise kernel_failure(stop.node, stop.inputs, path, stop.__cause__ or stop)
        if isinstance(stop, RunError):
            raise stop


def _margin(frame: Frame) -> int:
    return _OUTER_MARGIN if frame.children else MARGIN
