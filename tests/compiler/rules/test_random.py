from statistics import NormalDist

import numpy as np
import pytest
from native_checks import agree_in_turn

import flowgraph as fg
from flowgraph.ops import draws

RANDOM = np.random.default_rng(0)
SHAPES = [(2, 3), (2, 3), (37, 9), (1, 5001), (0, 2)]


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_draws_are_those_of_the_kernels(dtype):
    def build(b, x):
        normal, uniform = {"mean": 1.5, "scale": 0.3, "seed": 1.0}, {"low": -1.0, "high": 1.25, "seed": 1.0}
        alike = [b.op("RandomNormalLike", x, **normal), b.op("RandomUniformLike", x, **uniform)]
        return [*alike, b.op("Bernoulli", x, seed=2.0), b.op("RandomNormal", shape=[], seed=3.0)]

    agree_in_turn(build, *([RANDOM.random(shape).astype(dtype)] for shape in SHAPES), [np.full((2, 3), 2, dtype)])


def test_multinomial():
    runs = [[RANDOM.normal(0, 3, shape).astype(np.float32)] for shape in SHAPES]
    runs += [[np.float32([[-np.inf, 0, -np.inf]])], [np.float32([[-np.inf, -np.inf]])], [np.float32([[np.nan, 1]])]]
    agree_in_turn(lambda b, x: b.op("Multinomial", x, sample_size=9, seed=1.0), *runs)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_dropout(dtype):
    modes = [(0.3, True), (0.3, True), (0.0, True), (2.0, False), (2.0, True)]
    runs = [(RANDOM.normal(size=(30, 20 + at)).astype(dtype), *mode) for at, mode in enumerate(modes)]
    agree_in_turn(lambda b, *xs: list(b.op("Dropout", *xs, seed=5, outputs=2)), *runs)


def walk(b, trips):
    def step(i, x):
        jump = b.cond(x[0] > 0, lambda: -b.op("RandomUniformLike", x, seed=1.0), lambda: x * 0)
        return i + 1, x + jump + b.op("RandomNormalLike", x, seed=1.0)

    return b.while_loop(lambda i, x: i < trips, step, [0, np.zeros(3)])[1]


def test_a_node_draws_anew_only_when_it_fires():
    agree_in_turn(walk, [0], [1], [40], [40])


def test_draws_go_on_when_a_loop_leaves_python_midway():
    b = fg.GraphBuilder()
    end = walk(b, 30_000)
    session = fg.Session(b.graph)
    np.testing.assert_array_equal(session.run(end), fg.Session(b.graph, "native", strict=True).run(end))
    assert ": native" in session.explain(end)


def test_normal_draws_follow_the_distribution_to_its_ends():
    u = np.concatenate(
        [RANDOM.random(5000) / 2, np.floor(2 ** RANDOM.uniform(0, 52, 5000)) * 2.0**-53, [0, 0.5 - 2.0**-53]]
    )
    exact = np.array([NormalDist().inv_cdf(each + 2.0**-54) for each in u])
    np.testing.assert_allclose(draws.standard_normal(u, draws.quantiles().take), exact, rtol=0, atol=1e-7)
    np.testing.assert_allclose(
        draws.standard_normal(1 - 2.0**-53 - u, draws.quantiles().take), -exact, rtol=0, atol=1e-7
    )
