"""`fg.random`: the hash is the published one, the draws have their distributions, and all engines agree."""

import numpy as np
import pytest
import scipy.stats
from exporting import assert_exports

import flowgraph as fg

KEY = np.uint32([0, 42])


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ([0, 0, 0, 0], [0x6B200159, 0x99BA4EFE]),
        ([0xFFFFFFFF] * 4, [0x1CB996FC, 0xBB002BE7]),
        ([0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3], [0xC4923A9C, 0x483DF7A0]),
    ],
)
def test_the_known_answers_of_random123(engine, words, wanted):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "uint32", (4,))
    assert fg.Session(b.graph, engine).run(b.op("Threefry", *x), [np.uint32(words)]) == wanted


def draws(seed, n):
    first, second, third = fg.random.split(fg.random.key(seed), 3)
    return [
        *(fg.random.uniform(first, n, dtype) for dtype in ("float16", "float32", "float64")),
        *(fg.random.normal(second, (2, n), dtype) for dtype in ("float32", "float64")),
        fg.random.integers(third, -(2**62), 2**63 - 1, n),
        fg.random.integers(third, [1, 9], 256, (n, 2), "uint8"),
        fg.random.integers(fg.random.fold_in(third, n), 6),
    ]


def test_every_engine_gives_the_same_bits(engine):
    run, defined = fg.function(draws, engine=engine, strict=engine == "native"), fg.function(draws, engine="scheduler")
    for seed, n in [(0, 3), (-5, 0), (2**40, 5000)]:
        for got, wanted in zip(run(seed, n), defined(seed, n), strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)


def test_export():
    graph = fg.function(draws).graph(1, 2)
    assert_exports(graph, graph.outputs, {"seed": 7, "n": 100})


def test_distributions():
    count = 100_000
    for dtype in ("float32", "float64"):
        uniform, normal = fg.random.uniform(KEY, count, dtype), fg.random.normal(KEY, count, dtype)
        assert uniform.dtype == normal.dtype == dtype and 0 <= uniform.min() < uniform.max() < 1
        assert scipy.stats.kstest(uniform, "uniform").pvalue > 0.01 < scipy.stats.kstest(normal, "norm").pvalue
        assert abs(scipy.stats.kurtosis(normal)) < 0.05 and abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.01
    dice = fg.random.integers(KEY, -2, 4, count)
    assert (dice.min(), dice.max()) == (-2, 3) and scipy.stats.chisquare(np.bincount(dice + 2)).pvalue > 0.01
    # A remainder of 64 bits would favour the lowest third of this range.
    assert (
        scipy.stats.kstest(fg.random.integers(KEY, 0, np.uint64(3 << 62), count, "uint64") / (3 << 62), "uniform")[1]
        > 0.01
    )


def test_keys_in_loops_and_batches(engine):
    keys = fg.random.split(fg.random.key(42), 4)
    wanted = [fg.random.normal(each, 2) for each in keys]
    assert len(np.unique(wanted)) == 8

    def both(key):
        looped = fg.scan(lambda _, i: (None, fg.random.normal(fg.random.fold_in(key, i), 2)), None, fg.arange(4))[1]
        return looped, fg.vmap(lambda each: fg.random.normal(each, 2))(fg.random.split(key, 4))

    np.testing.assert_array_equal(fg.function(both, engine=engine)(KEY), [wanted, wanted])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: fg.random.key(0.5), "must be an integer"),
        (lambda: fg.random.uniform(42), "is no key"),
        (lambda: fg.random.normal(fg.random.split(KEY)), "is no key"),
        (lambda: fg.random.normal(KEY, 2, int), "floats"),
        (lambda: fg.random.normal(KEY, -1), "negative size"),
        (lambda: fg.random.integers(KEY, 3, 3), "must rise"),
        (lambda: fg.random.integers(KEY, 257, dtype="uint8"), "lie in uint8"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(fg.Error, match=message):
        misuse()
