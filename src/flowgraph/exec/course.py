"""One execution of a loop, run ahead of the scheduler: where it ends, where it stops being finite, and its states."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from flowgraph.exec.finite import FINITE, NAN, badness_within
from flowgraph.exec.leaps import LoopState
from flowgraph.exec.python import KernelFailed, RequireFailed
from flowgraph.ir.errors import RunError

STOPS = (KernelFailed, RequireFailed, RunError)

Leap = Callable[[LoopState, int], LoopState]


class Course:
    """It is worth seeing the iterations that are `asked` for, and `margin` of them around each thing that it finds."""

    def __init__(self, leap: Leap, first: LoopState, asked: Sequence[range], margin: int) -> None:
        self._leap, self._margin, self._stretches = leap, margin, list(asked)
        # States by iteration: those that a stretch will start from, and the latest few.
        self._kept, self._recent = {0: first}, {0: first}
        # The iteration that does not lead to another, and what happens in it.
        self.last = 0
        self.stop: Exception | None = None

    def survey(self, most: int, deadline: float, minds_state: bool = False, probed: Sequence[Leap] = ()) -> None:
        """Each leap is half as long as the way so far. One that hides something is made again in halves.

        A `probed` leap also stops at a step that makes a NaN or an infinity. Each is used until it has stopped once,
        and if nothing else is looked for, the survey ends there: such a loop may never end.
        """
        trip, state, self.last = 0, self._kept[0], most
        levels, worst = _levels(state), FINITE if minds_state else NAN
        # Something happens before this iteration.
        suspect = 0
        while trip < (goal := self.last - self._margin):
            starts = [each.start for each in self._stretches if each.start > trip]
            count = min(max((suspect - trip) // 2, 1) if suspect > trip else trip // 2 + 1, min([goal, *starts]) - trip)
            try:
                reached = (probed[0] if probed else self._leap)(state, count)
            except STOPS as stop:
                path = getattr(stop, "path", ())
                at = trip + (path[0][1] if path else 0)
                if time.monotonic() > deadline:
                    self.last, self.stop = trip + self._margin, stop
                elif (path or count == 1) and probed:
                    probed, self.last = probed[1:], self.last if minds_state else at
                    self._mark(at)
                elif path or count == 1:
                    self.last, self.stop = at, stop
                else:
                    suspect = trip + count
                continue
            after = _levels(reached) if worst < NAN else levels
            if (risen := max((new for new, old in zip(after, levels) if new > old), default=FINITE)) > worst:
                if count > 1:
                    suspect = trip + count
                    continue
                worst, suspect = risen, 0
                self._mark(trip)
            trip, state, levels = trip + count, reached, after
            self._note(trip, state)
            if trip in starts:
                self._kept[trip] = state
        self._mark(self.last)
        self._recent = {}

    def next_from(self, trip: int) -> tuple[int, LoopState]:
        """The first iteration from `trip` on that is worth seeing, and its state. Earlier ones are forgotten."""
        goal = min(max(each.start, trip) for each in self._stretches if each.stop > trip)
        start = max(each for each in self._kept if each <= goal)
        state = self._kept[start] if start == goal else self._leap(self._kept[start], goal - start)
        self._kept = {goal: state} | {each: kept for each, kept in self._kept.items() if each > goal}
        return goal, state

    def _note(self, trip: int, state: LoopState) -> None:
        oldest = max((each for each in self._recent if each <= trip - self._margin), default=0)
        self._recent = {each: kept for each, kept in self._recent.items() if each >= oldest} | {trip: state}

    def _mark(self, trip: int) -> None:
        self._stretches.append(range(max(trip - self._margin, 0), trip + self._margin + 1))
        self._kept |= self._recent


def _levels(state: LoopState) -> list[int]:
    return list(map(badness_within, [*state.carried, *state.variables.values()]))
