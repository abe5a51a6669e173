"""The passes, in order."""

from __future__ import annotations

from flowgraph.control.structured import Program
from flowgraph.passes.hoisting import hoist


def optimise(program: Program) -> None:
    """Changes a program in place. Its results stay the same bit for bit, and it fails if and only if it did."""
    hoist(program)
