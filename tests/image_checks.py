"""Holds the machine code of the ops on images to their numpy kernels."""

import numpy as np
import pytest
from native_checks import TARGETS, assert_same, fenced, outcome

import flowgraph as fg

on_each_target = pytest.mark.parametrize("cpu", TARGETS, ids=lambda cpu: cpu.cpu)
in_both_layouts = pytest.mark.parametrize("is_last", [False, True], ids=["channels-first", "channels-last"])


def assert_agrees(op, *runs, constant=(), is_last=False, tolerance=100, refusals=0, **attributes):
    """Runs one session on each list of inputs. From the second on, the sizes that have changed are symbols.

    The inputs at the `constant` positions are those of the first run. If `is_last`, the first input lies in memory with
    its channels last. So many of the runs must fail, in the same words, as `refusals` says.
    """
    b, first = fg.GraphBuilder(), runs[0]
    fed = [at for at, each in enumerate(first) if each is not None and at not in constant]
    inputs = [
        b.placeholder(f"x{at}", each.dtype, [None] * each.ndim)
        if at in fed
        else None
        if each is None
        else b.constant(each)
        for at, each in enumerate(first)
    ]
    order = [0, *range(2, first[0].ndim), 1]
    if is_last:
        inputs[0] = b.op("Transpose", inputs[0], perm=np.argsort(order).tolist())
    results = b.op(op, *inputs, **attributes)
    fetches = list(results) if isinstance(results, list | tuple) else [results]
    scheduler, strict = fg.Session(b.graph, "scheduler"), fg.Session(b.graph, "native", strict=True)
    for run in runs:
        feeds = [fenced(run[at].transpose(order) if is_last and not at else run[at]) for at in fed]
        wanted = outcome(scheduler, fetches, feeds)
        refusals -= (is_refused := isinstance(wanted, Exception))
        if is_refused:
            assert_same(outcome(fg.Session(b.graph, "native"), fetches, feeds), wanted)
        got = outcome(strict, fetches, feeds)
        if not (is_refused and "would leave machine code" in str(got)):
            assert_same(got, wanted, tolerance)
    assert refusals == 0


def spoiled(x):
    """With a NaN and both infinities."""
    x = x.copy()
    x.flat[np.random.default_rng(x.shape).integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    return x
