"""What machine code and Python agree on: the words at the start of a run's memory, and the places that call Python."""

from __future__ import annotations

from attrs import frozen

from flowgraph.control.structured import Apply
from flowgraph.exec.native.shapes import Shape

# Words of 8 bytes. Machine code fills them in before it calls Python.
SITE = 0
# The trips of the last loop that no other encloses, once it has ended.
TRIPS_MADE = 1
# The fuel until the next poll, which Python fills in.
NEXT_FUEL = 2
# From here on: the iteration of each enclosing loop, then the site's operands.
ARGUMENTS = 3

# The words of a list's header. `DATA` and `FLAGS` are addresses; a flag is a byte that tells whether an element is set.
DATA, FLAGS, LENGTH, CAPACITY, UNSETTLED = range(5)
HEADER_WORDS = 5

# About how many instructions run between two looks for a timeout or Ctrl-C: at most, and before their pace is known.
FUEL, FIRST_FUEL = 1 << 25, 1 << 18


@frozen(eq=False)
class Site:
    # The loops around it, from the outermost in.
    frames: tuple[str, ...]


@frozen(eq=False)
class Poll(Site):
    """Checks the limits, and lets Python handle signals."""


@frozen(eq=False)
class Stray(Site):
    """A `Require` has failed."""


@frozen(eq=False)
class Grow(Site):
    """Makes room in a list. The operands are its header and the length wanted."""

    item_bytes: int


@frozen(eq=False)
class Callback(Site):
    """Runs a step's numpy kernel. The operands are the addresses of the inputs that are `passed`, then the outputs'."""

    step: Apply
    passed: tuple[int, ...]
    operand_count: int


@frozen(eq=False)
class Failure(Callback):
    """Has the kernel word an error. Zeros stand for the inputs that are not passed, and there are no outputs."""


@frozen(eq=False)
class Layout:
    """A run's memory holds the words above, then the headers of lists, then buffers."""

    first_header: int
    word_count: int
    size: int
    sites: list[Site]
    # The shapes that lists were declared with. Until a list is written, its `UNSETTLED` counts these from 1.
    declared_shapes: list[Shape | None]
