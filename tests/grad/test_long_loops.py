"""Loops whose shapes change, checkpoints, and what a gradient costs once it is exported."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from exporting import assert_exports

import flowgraph as fg


def growing(b, x, n):
    return b.fori_loop(0, n, lambda i, v: [np.concatenate([np.sin(v) * v[-1], x[:1]])], [x])[0]


def shrinking(b, x, n):
    return b.while_loop(lambda v: v.size > 1, lambda v: [np.sin(v[1:]) * v[:-1] + x[0]], [np.tile(x, n + 1)])[0]


def alternating(b, x, n):
    return b.fori_loop(0, n, lambda i, v: [np.sin(v.sum()) * x[: i % 2 + 1]], [x])[0]


def steady(b, x, n):
    return b.fori_loop(0, n, lambda i, v: [np.sin(v) + x], [x])[0]


def rows_in_a_branch(b, x, n):
    rows = x * b.op("Range", 0, n + 1, 1)[:, None]
    return b.fori_loop(
        0, n, lambda i, v: [b.cond(i % 2 == 0, lambda: np.sin(v) * rows[i], lambda: v + rows[i + 1])], [x]
    )[0]


def columns(b, x, n):
    table = np.sin(x[:, None] * b.op("Range", 0, n + 2, 1))
    return b.fori_loop(0, n, lambda i, v: [v * table[:, i] + table[:, -1 - i]], [x])[0]


def nested_scans(b, x, n):
    def outer(v, _):
        [w] = b.fori_loop(0, 4, lambda j, w: [np.sin(w) + x], [v])
        return w, w * v

    return b.scan(outer, x, length=n)[1].sum(0)


def sequences(b, x, n):
    def trip(i, items):
        return [
            b.op("SequenceInsert", items, np.sin(b.op("SequenceAt", items, -2) * b.op("SequenceAt", pieces, i % 2)))
        ]

    pieces = b.op("SplitToSequence", x, keepdims=0)
    [items] = b.fori_loop(0, n, trip, [b.op("SequenceConstruct", x, x * x)])
    return b.op("ConcatFromSequence", items, axis=0)


def built(program, size=None):
    b = fg.GraphBuilder()
    x, n = b.placeholder("x", "float64", (size,)), b.placeholder("n", "int64", ())
    return b, x, np.sin(program(b, x, n)).sum()


POINT, DIRECTION = np.array([0.4, 0.9]), np.array([0.3, -0.8])


@pytest.mark.parametrize(
    ("program", "every"),
    [
        (growing, 1),
        (growing, 3),
        (shrinking, 1),
        (alternating, 1),
        (rows_in_a_branch, 2),
        (columns, 1),
        (nested_scans, 3),
        (sequences, 1),
    ],
)
def test_against_differences_on_every_engine(program, every):
    b, x, y = built(program)
    [first] = b.gradients(y, [x], checkpoint_every=every)
    [second] = b.gradients(first @ DIRECTION, [x], checkpoint_every=every)
    python, *others = (
        fg.Session(b.graph, "python"),
        fg.Session(b.graph, "scheduler"),
        fg.Session(b.graph, "native", strict=True),
    )
    for trips in (0, 3, 4):
        ahead, behind = (python.run([y, first], [POINT + step * DIRECTION, trips]) for step in (1e-6, -1e-6))
        slope, curvature = python.run([first, second], [POINT, trips])
        np.testing.assert_allclose(slope @ DIRECTION, (ahead[0] - behind[0]) / 2e-6, 1e-6, 1e-8)
        np.testing.assert_allclose(curvature, (ahead[1] - behind[1]) / 2e-6, 1e-6, 1e-8)
        for session in others:
            np.testing.assert_allclose(session.run(first, [POINT, trips]), slope, 1e-11, 1e-13, strict=True)
    assert_exports(b.graph, [first], *({"x": POINT, "n": trips} for trips in (0, 7)))


def test_checkpoints_keep_the_draws_of_the_forward_pass(engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", ())
    [y] = b.fori_loop(0, 7, lambda i, v: [v * v * b.op("RandomUniformLike", v, low=0.9, high=1.1)], [x])
    value, grad = fg.Session(b.graph, engine).run([y, *b.gradients(y, [x], checkpoint_every=3)], [1.0])
    assert grad == pytest.approx(2**7 * value)


@pytest.mark.parametrize("every", [0, 2.5, None])
def test_a_wrong_spacing_of_checkpoints(every):
    with pytest.raises(fg.Error, match="checkpoint_every"):
        fg.grad(np.sin, checkpoint_every=every)(1.0)


# It prints by how many bytes each gradient raises the peak. A whole tape takes 100 MB.
PEAKS = """
import re, sys, numpy as np, flowgraph as fg
from pathlib import Path

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

def loss(x, n):
    return fg.fori_loop(0, n, lambda i, v: [v - 1e-3 * v * v], [x])[0].sum()

x, results = np.linspace(0, 1, 5000), []
for every in (50, 1):
    slope = fg.function(fg.grad(loss, checkpoint_every=every), engine=sys.argv[1])
    slope(x, 1)
    before = peak()
    results.append(slope(x, 2500))
    print(peak() - before)
np.testing.assert_allclose(*results, rtol=1e-12)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["python", "native"])
def test_checkpoints_save_memory(name):
    printed = subprocess.run([sys.executable, "-c", PEAKS, name], check=True, stdout=subprocess.PIPE).stdout
    with_checkpoints, without = map(int, printed.split())
    assert with_checkpoints < 15e6
    assert without > 60e6


def bytes_written(path, trips):
    """By all the nodes that onnxruntime runs."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(path)
    session = onnxruntime.InferenceSession(path, options)
    session.run(None, {"x": POINT, "n": np.array(trips)})
    return sum(
        int(each["args"].get("output_size", 0)) for each in json.loads(Path(session.end_profiling()).read_text())
    )


@pytest.mark.parametrize(
    ("program", "size", "every", "order"),
    [
        (steady, None, 1, 1),
        (steady, None, 1, 2),
        (steady, 2, 2, 1),
        (alternating, 2, 1, 1),
        (rows_in_a_branch, 2, 1, 1),
        (columns, 2, 1, 1),
    ],
)
def test_the_work_of_an_exported_gradient_grows_with_the_trips_and_not_their_square(
    program, size, every, order, tmp_path
):
    b, x, y = built(program, size)
    for _ in range(order):
        [y] = b.gradients(y, [x], checkpoint_every=every)
    fg.save(b.graph, path := tmp_path / "model.onnx", ["x", "n"], [y])
    assert bytes_written(path, 64) < 5 * bytes_written(path, 16)
