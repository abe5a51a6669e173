"""The ways in which the compiler says no. Any other exception in it is a bug."""

from __future__ import annotations

from collections.abc import Collection

# A feed's position, and one of its axes or None for its value.
FeedKey = tuple[int, int | None]


class Declined(Exception):
    """Why something has no machine code, as a clause that can follow "because"."""


class Unpinned(Exception):
    """The program must be lowered again, with these sizes and values of feeds taken as constants."""

    def __init__(self, keys: Collection[FeedKey]) -> None:
        self.keys = keys
