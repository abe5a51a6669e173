"""Numbers the runs of a session that draw at random."""

from __future__ import annotations

import threading

# More than any `map` has items.
_BLOCK = 2**64


class Series:
    def __init__(self, following: int = 0) -> None:
        self.following = following
        # The garbage collector may end a `map` in any thread, at any time.
        self._lock = threading.RLock()

    def take(self, count: int = 1) -> int:
        """The first of `count` numbers."""
        with self._lock:
            self.following += count
            return self.following - count

    def reserve(self) -> int:
        """The first of all the numbers that a `map` may need, so that how far it reads ahead changes no draw."""
        return self.take(_BLOCK)

    def release(self, first: int, used: int) -> None:
        """The series goes on after the used part of a reservation, unless it has gone on beyond the whole."""
        with self._lock:
            if self.following == first + _BLOCK:
                self.following = first + used

    def __reduce__(self) -> tuple[type[Series], tuple[int]]:
        return Series, (self.following,)
