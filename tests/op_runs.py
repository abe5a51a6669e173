"""One node on several lists of operands in one session, so that the later ones run with open sizes."""

import numpy as np
from native_checks import assert_same, outcome

import flowgraph as fg


def normal(*shape, dtype="float32"):
    """The same for the same shape."""
    return np.array(np.random.default_rng(shape).normal(size=shape)).astype(dtype)


def runs_agree(kind, *runs, constant=(), outputs=1, tolerance=32, fails=False, **attributes):
    """Holds strict `native` to the scheduler. The operands at the positions `constant` are those of the first run.

    If it `fails`, the last run must, with the scheduler's words.
    """
    b = fg.GraphBuilder()

    def operand(at, x):
        return b.literal(x) if at in constant else b.placeholder(f"x{at}", x.dtype, [None] * x.ndim)

    operands = [None if x is None else operand(at, x) for at, x in enumerate(runs[0])]
    made = b.op(kind, *operands, outputs=outputs, **attributes)
    fetches = list(made) if isinstance(made, list | tuple) else [made]
    scheduler, native = fg.Session(b.graph, "scheduler"), fg.Session(b.graph, "native", strict=True)
    for run in runs:
        feeds = [x for at, x in enumerate(run) if x is not None and at not in constant]
        wanted = outcome(scheduler, fetches, feeds)
        assert isinstance(wanted, Exception) == (fails and run is runs[-1]), wanted
        assert_same(outcome(native, fetches, feeds), wanted, tolerance)
