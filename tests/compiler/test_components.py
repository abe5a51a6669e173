"""Loops over tensors with a few components for each element, which the compiler takes apart."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from native_checks import agree, seeds

import flowgraph as fg

# Each gives a tensor like `x` and `y`, whose short axis is `axis`. `k` counts the trips, and `c` is a component.
STEPS = [
    lambda x, y, axis, k, c: x * 3 + y,
    lambda x, y, axis, k, c: np.stack([np.take(x, at, axis) - np.take(y, c, axis) for at in (2, 0, 1)], axis),
    lambda x, y, axis, k, c: x + y.sum(axis, keepdims=True, dtype=y.dtype),
    lambda x, y, axis, k, c: np.where(x > y.max(axis, keepdims=True), x, y + 1),
    lambda x, y, axis, k, c: x - y.min(),
    lambda x, y, axis, k, c: np.roll(x, c, axis) + np.roll(y, 1, 1 - axis),
    lambda x, y, axis, k, c: np.flip(x, axis),
    lambda x, y, axis, k, c: x + np.expand_dims(np.take(y, k % 3, axis), axis),
    lambda x, y, axis, k, c: x.at[(slice(None), c)[:: 2 * axis - 1]].add(np.take(y, 1, axis)),
    lambda x, y, axis, k, c: np.concatenate([np.take(x, [2, 1], axis), np.take(y, [c], axis)], axis),
    lambda x, y, axis, k, c: np.roll(x.ravel(), c).reshape(np.shape(y)),
    lambda x, y, axis, k, c: x @ np.int32(np.tri(3)) if axis else np.int32(np.tri(3)) @ x,
    lambda x, y, axis, k, c: x + y.prod(axis, keepdims=True, dtype=y.dtype),
    lambda x, y, axis, k, c: x.at[1, 1].set(k.astype(x.dtype)),
]


@settings(max_examples=40)
@given(st.integers(0, 1), st.booleans(), st.booleans(), seeds)
def test_random_loops(axis, is_open, is_scan, random):
    def trip(k, x, y):
        made = [x, y]
        for _ in range(random.integers(1, 6)):
            step, operands = STEPS[random.integers(len(STEPS))], [made[-1], made[random.integers(len(made))]]
            made.append(step(*operands, axis, k, int(random.integers(3))))
        return made[-1], made[random.integers(len(made))]

    def build(b, x, y, trips):
        x, y = (each.reshape((-1, 3) if axis else (3, -1)) for each in (x, y))
        if is_scan:
            ends, rows = b.scan(lambda state, k: ((new := trip(k, *state)), new[0]), (x, y), b.op("Range", 0, trips, 1))
            return [*ends, rows]
        return b.while_loop(
            lambda k, x, _: (k < trips) & (x.max() != 77), lambda k, *s: [k + 1, *trip(k, *s)], [0, x, y]
        )

    feeds = random.integers(-9, 9, (2, 70, 3) if axis else (2, 3, 70), np.int32)
    agree(build, *feeds, np.int64(random.integers(is_scan, 5)), open_shapes=is_open)


def lorenz(v):
    return np.stack([10 * (v[1] - v[0]), v[0] * (28 - v[2]) - v[1], v[0] * v[1] - 8 / 3 * v[2]])


def orbit(start):
    return fg.fori_loop(0, 20, lambda _, v: [v + 0.01 * lorenz(v + 0.005 * lorenz(v))], [start])[0]


@pytest.mark.parametrize(("solve", "shape"), [(orbit, (3, 100)), (fg.vmap(orbit), (100, 3))])
def test_many_small_systems_run_as_vectors(solve, shape):
    starts = np.random.default_rng(0).normal(size=shape)
    graph = fg.function(solve).graph(starts)
    session = fg.Session(graph, "native", strict=True)
    np.testing.assert_array_equal(session.run(None, [starts]), fg.Session(graph, "scheduler").run(None, [starts]))
    [variables] = [line for line in session.source(None, [starts], "fused").splitlines() if "loop with" in line]
    assert variables.count("float64[100]") == 3
