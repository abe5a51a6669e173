"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from flowgraph.control.structured import Program
from flowgraph.passes.hoisting import hoist
from flowgraph.passes.printing import to_text
from flowgraph.passes.pruning import prune
from flowgraph.passes.sharing import share
from flowgraph.passes.simplifying import simplify
from flowgraph.passes.verifier import Malformed, verify

# Each runs once. Hoisting brings steps from different loops together, and all three leave steps that nothing reads.
PASSES = (simplify, hoist, share, prune)
# Whether to verify the program before the first pass and after each. The tests turn it on.
is_verifying = False


def optimise(program: Program, passes: Sequence[Callable[[Program], None]] = PASSES) -> None:
    """Changes a program in place. Its results stay the same bit for bit, and it fails if and only if it did."""
    _verify(program, "as it was given")
    for each in passes:
        each(program)
        _verify(program, f"after {each.__name__}")


def _verify(program: Program, when: str) -> None:
    if is_verifying:
        try:
            verify(program)
        except Malformed as problem:
            raise Malformed(f"{when}, {problem}:\n{to_text(program)}") from None
