"""Compiling beside the callers, without holding them up."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from functools import cache

from flowgraph.compiler.declining import Declined

# In seconds, the shortest and the longest turn that the compiler takes while others want the interpreter.
_SHORTEST_TURN, _LONGEST_TURN = 0.0005, 0.005


@cache
def compiler_lock() -> threading.RLock:
    """A fork waits for it, since the child could never take the locks of LLVM that a compiling thread holds."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock


class Job:
    """Runs `work(pause)` in a thread of its own. An exception ends that thread as it would any other."""

    def __init__(self, work: Callable[[Callable[[], None]], object]) -> None:
        self._turn_ends = 0.0
        self._is_awaited = False
        self._thread = threading.Thread(target=work, args=[self._pause], name="flowgraph compiler")
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def wait(self, seconds: float) -> None:
        self._is_awaited = True
        self._thread.join(seconds)
        self._is_awaited = False

    def give_way(self) -> None:
        """Lets the compiler have its turn now, if it is waiting for the interpreter."""
        time.sleep(0)

    def _pause(self) -> None:
        """numpy gives up the interpreter in every large op, and would then wait 5 ms each time to get it back."""
        if (now := time.perf_counter()) < self._turn_ends:
            return
        if not threading.main_thread().is_alive():
            raise Declined("the program was ending")
        if not self._is_awaited:
            time.sleep(_SHORTEST_TURN)
        self._turn_ends = (later := time.perf_counter()) + min(max(later - now, _SHORTEST_TURN), _LONGEST_TURN)
