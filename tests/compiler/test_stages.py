"""The printed stages, and what they show of fusion and of memory."""

import re

import numpy as np
import pytest
from native_checks import assert_same

import flowgraph as fg

STAGES = ["structured", "python", "lowered", "fused", "scheduled", "buffers", "llvm"]


def stage(name, build, *arrays):
    b = fg.GraphBuilder()
    y = build(b, *(b.placeholder(f"x{i}", x.dtype, [None] * x.ndim) for i, x in enumerate(arrays)))
    native = fg.Session(b.graph, "native", strict=True)
    assert_same(native.run(y, arrays), fg.Session(b.graph, "scheduler").run(y, arrays), tolerance=64)
    return native.source(y, arrays, name)


def assert_in_place(text):
    """Something is updated in the loop, and nothing there takes a second reference, which would force a copy."""
    loop = text[text.index("loop with") : text.index("continue with")]
    assert "reusing" in loop and "retain" not in loop, text


def trips(b, n, step, first):
    return b.while_loop(lambda i, _: i < n, lambda i, x: [i + 1, step(i, x)], [0, first])[1]


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("reading", ["last", "all", "none"])
def test_a_cache_grows_in_place(axis, reading):
    def build(b, x, n):
        def step(i, cache):
            if reading == "last":
                piece = b.op("Slice", cache, [-1], [2**62], [axis]) + 1
            else:
                piece = (cache if reading == "all" else x).max(axis, keepdims=True) + i.astype(x.dtype)
            return b.op("Concat", cache, piece, axis=axis)

        return trips(b, n, step, x)

    assert_in_place(stage("buffers", build, np.arange(840, dtype=np.float32).reshape(4, 3, 70), np.array(40)))


@pytest.mark.parametrize(
    "step",
    [
        lambda b, i, x: b.op("ScatterND", x, b.op("Reshape", i + 1, [1]), x[i] * 2),
        lambda b, i, x: b.op("ScatterND", x, np.stack([i, i + 1]), x[i, i] + x.max(), reduction="add"),
        lambda b, i, x: b.op("ScatterElements", x, x[:1] % 9, x[1:2], reduction="max"),
    ],
)
def test_scatters_are_in_place(step):
    def build(b, x, n):
        return trips(b, n, lambda i, x: step(b, i, x), x)

    assert_in_place(stage("buffers", build, np.arange(900).reshape(30, 30), np.array(9)))


def test_one_element_is_read_without_its_row():
    text = stage("scheduled", lambda b, x, k, j: x[k, j] + x[j][k], np.eye(300), np.array(3), np.array(-4))
    assert "kernel" not in text and "memory" not in text


def test_a_chain_of_elementwise_steps_is_one_pass():
    text = stage("scheduled", lambda b, x: np.maximum(np.tanh(x * 2) + x, 0) / 3, np.ones((70, 80)))
    assert len(re.findall(r"= kernel", text)) == 1


def test_equal_layers_share_their_kernels():
    def kernels(layers):
        def build(b, x):
            for layer in range(layers):
                x = b.op("Softmax", x @ np.random.default_rng(layer).normal(size=(32, 32)))
            return x

        return len(re.findall(r"(?m)^kernel", stage("scheduled", build, np.ones((70, 32)))))

    assert kernels(2) == kernels(6) > 0


def test_every_stage_can_be_printed_on_every_engine_that_has_source(compiled):
    b = fg.GraphBuilder()
    y = np.tanh(b.placeholder("x", "float32", (None, 3))) + 1
    python, native = fg.Session(b.graph, "python"), fg.Session(b.graph, "native")
    texts = [python.source(y, stage=each) for each in STAGES]
    assert texts == [native.source(y, stage=each) for each in STAGES]
    marks = ["Tanh(%0)", "def run(", "tanh[i, j] = ", "tanh(x[i, j]) + 1.0", "kernel0(", "return", "@run("]
    assert all(mark in text for mark, text in zip(marks, texts)), texts
    assert python.source(y) == texts[1]
    assert "float32[n, 3]" in texts[2] and "float32[5, 3]" in native.source(y, [np.ones((5, 3))], "lowered")
    for rows in (5, 6):
        native.run(y, [np.ones((rows, 3))])
    ran = compiled[-1]
    assert native.source(y, [np.ones((7, 3))], "llvm") == ran


@pytest.mark.parametrize(
    ("stage", "engine", "message"),
    [
        ("fuse", "auto", "no stage 'fuse'.*'fused'"),
        ("llvm", "auto", "Pass the feeds"),
        ("llvm", "scheduler", "scheduler"),
    ],
)
def test_a_stage_that_cannot_be_printed(stage, engine, message):
    b = fg.GraphBuilder()
    y = b.placeholder("x", "float32") + 1
    with pytest.raises(fg.Error, match=message):
        fg.Session(b.graph, engine).source(y, stage=stage)
