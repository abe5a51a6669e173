"""What bounds a run: `timeout`, `max_iterations`, `cancel` and `threads`. All engines word their errors here."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowgraph.ir.dtypes import name_of
from flowgraph.ir.errors import Error, FeedError, LimitError, RunError
from flowgraph.ir.graph import Node
from flowgraph.ir.trace import Path, where

_NUMBERS = (int, float, np.integer, np.floating)
MOST_THREADS = 1024


class Limits:
    __slots__ = ("cancel", "deadline", "is_timed", "max_iterations", "threads", "timeout")

    def __init__(
        self,
        timeout: float | None = None,
        max_iterations: int | None = None,
        cancel: threading.Event | None = None,
        threads: int = 1,
    ) -> None:
        for name, limit in (("timeout", timeout), ("max_iterations", max_iterations)):
            if limit is not None and not (isinstance(limit, _NUMBERS) and limit >= 0):
                raise FeedError(f"`{name}` is {limit!r}. Give a number that is not negative, or None for no limit.")
        if cancel is not None and not hasattr(cancel, "is_set"):
            raise FeedError(f"`cancel` is {cancel!r}. Give a `threading.Event`, and set it to stop the run.")
        self.timeout, self.cancel, self.threads = timeout, cancel, threads
        self.deadline = math.inf if timeout is None else time.monotonic() + timeout
        # The most trips that one instance of a loop may make.
        self.max_iterations = 2**62 if max_iterations is None else int(min(max_iterations, 2**62))
        self.is_timed = timeout is not None or cancel is not None

    def check(self, frame: str, iteration: int) -> None:
        """Raises if the run must stop instead of going on in this iteration."""
        if iteration > self.max_iterations:
            raise LimitError(
                f"{_loop(frame)} did not end within max_iterations={self.max_iterations}. Raise the limit or, if it "
                "should have ended, check that its Exit and its body are on the right ports of the Switch."
            )
        if self.is_timed and time.monotonic() > self.deadline:
            where = f"in iteration {iteration} of frame {frame!r}" if frame else "in the root frame"
            raise LimitError(f"The run hit its timeout of {self.timeout} s {where}. Allow more, or check its loops.")
        if self.cancel is not None and self.cancel.is_set():
            raise LimitError(f"The run was cancelled in {f'frame {frame!r}' if frame else 'the root frame'}.")


def thread_count(threads: int | None) -> int:
    """By default, the cores that this process may use."""
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, MOST_THREADS)
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= MOST_THREADS:
        raise Error(f"`threads` is {threads!r}. Give an integer from 1 to {MOST_THREADS}, or None for all cores.")
    return int(threads)


def _loop(frame: str) -> str:
    return f"The loop of frame {frame!r}" if frame else "The loop of the root frame"


def not_native(reason: str) -> RunError:
    return RunError(f"The run would leave machine code, because {reason}. Change that step, or drop `strict=True`.")


def describe_token(token: Any) -> str:
    if hasattr(token, "shape"):
        return f"{name_of(token.dtype)}[{', '.join(map(str, token.shape))}]"
    return "nothing" if token is None else "a map" if isinstance(token, dict) else "a sequence"


def kernel_failure(node: Node, inputs: Sequence[Any], path: Path, cause: BaseException) -> RunError:
    given = f", given {', '.join(map(describe_token, inputs))}" if inputs else ""
    reason = "there is not enough memory" if isinstance(cause, MemoryError) else str(cause).strip().rstrip(".")
    error = RunError(f"{node} failed{where(path)}{given}: {reason or type(cause).__name__}.")
    error.__cause__ = cause
    return error
