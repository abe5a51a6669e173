"""Every error that a graph, file or feed can cause."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from itertools import islice

from attrs import frozen


class Error(Exception):
    """The base of flowgraph's errors. A message names the culprit, the cause and the remedy."""


class BuildError(Error):
    """A node or an edit was refused. The graph is as it was."""


class FileError(Error):
    """A file could not be read or written."""


class FeedError(Error):
    """A feed or a fetch is unknown, missing or of the wrong type."""


class RunError(Error):
    """A kernel failed, or a token that a run needs is dead or doubled."""


class LimitError(RunError):
    """A run was stopped by `timeout`, `max_iterations` or `cancel`."""


@frozen
class Fault:
    """One mistake in a graph, with the names of the nodes at fault."""

    nodes: tuple[str, ...]
    message: str


class GraphError(Error):
    """The graph is miswired. `faults` lists all that was found."""

    SHOWN = 20

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = tuple(faults)
        super().__init__(self.faults)

    def __str__(self) -> str:
        if len(self.faults) == 1:
            return self.faults[0].message
        lines = [f"- {fault.message}" for fault in self.faults[: self.SHOWN]]
        if len(self.faults) > self.SHOWN:
            lines.append(f"- and {len(self.faults) - self.SHOWN} more, listed in this error's `faults`")
        return "\n".join([f"The graph has {len(self.faults)} faults:", *lines])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or nothing."""
    # Matching is quadratic in the length of a name, and an error has to come quickly.
    by_folded = {each.casefold(): each for each in islice(known, 20_000) if len(each) < 400}
    close = difflib.get_close_matches(name[:200].casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""
