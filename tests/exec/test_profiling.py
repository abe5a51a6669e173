import re

import numpy as np
import pytest
from viz_graphs import failing_loop

import flowgraph as fg


def test_kernels_have_their_calls_and_lines_and_add_up():
    b = fg.GraphBuilder()
    x, seen = b.placeholder("x", "float32", (64, 64)), b.variable(np.int64(0), name="seen")
    y = b.while_loop(lambda i, _: i < 7, lambda i, y: [i + 1, b.op("MatMul", y, y, name="square")], [0, x], name="w")[1]
    session = fg.Session(b.graph)
    report = session.profile([y, seen.assign_add(1)], [np.eye(64)])
    *rows, total = (line.split(maxsplit=3) for line in report.splitlines()[1:])
    calls = {re.sub(r"\(.*test_profiling.py:\d+\)", "(here)", what): int(count) for _, _, count, what in rows}
    assert calls == {"MatMul 'square' (here)": 7, "small steps in loop 'w'": 1, "small steps outside loops": 1}
    assert sum(float(row[0]) for row in rows) == pytest.approx(float(total[0]), abs=0.003)
    assert float(total[0]) > 0
    assert session.variables["seen"] == 0
    assert report._repr_mimebundle_() == {"text/plain": report}


def test_a_loop_that_is_one_kernel_is_named_after_its_last_node():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", (100_000,))
    y = b.while_loop(lambda i, _: i < 50, lambda i, y: [i + 1, b.op("Add", y * 0.5, x, name="last")], [0, x])[1]
    assert "Add 'last' (" in fg.Session(b.graph).profile(y, [np.ones(100_000)])


def test_a_run_that_fails_raises_as_usual():
    with pytest.raises(fg.RunError, match=r"lookup.* failed in iteration 3"):
        fg.Session(failing_loop()).profile(None, [9])
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", ())
    with pytest.raises(fg.RunError, match="is dead"):
        fg.Session(b.graph).profile(b.switch(x, x < 0)[1], [1])
