"""A loop's counter lets the compiler drop checks and keep elements in registers. Random loops try the edges of that."""

import numpy as np
import pytest
from native_checks import agree, assert_same, fenced, outcome

import flowgraph as fg


def recurrence(b, random):
    x, n = b.placeholder("x", "int64", (None,)), b.placeholder("n", "int64", ())
    step, size = int(random.choice([1, 1, 1, -1, -1, 2])), x.shape[0]

    def near(value):
        return value + int(random.choice([0, 0, 0, 1, 1, -1, -1, 2]))

    low, high = near(int(random.integers(3))), near([size, size - 1, size - 2, size - 3, n][random.integers(5)])

    def test(i, *_):
        tests = [lambda: i < high, lambda: i <= high] if step > 0 else [lambda: i > low, lambda: i >= low]
        return tests[random.integers(2)]()

    def body(i, a, total):
        value = a[near(i)] * 3 + [lambda: a[near(i)], lambda: x[size - 1 - i], lambda: total][random.integers(3)]()
        for _ in range(random.choice([1, 1, 2])):
            a = b.op("ScatterND", a, b.op("Reshape", near(i), [1]), value := value + i)
        return [i + step, a, total + a[near(i)] if random.integers(2) else value]

    return b.while_loop(test, body, [low if step > 0 else high, x, 0])


@pytest.mark.parametrize("seed", range(30))
def test_recurrences(seed):
    b, random = fg.GraphBuilder(), np.random.default_rng(seed)
    fetches = recurrence(b, random)
    native, python = fg.Session(b.graph, "native", strict=True), fg.Session(b.graph, "python")
    for size in (5, 300, 1, 2, 3, 70):
        feeds = [fenced(random.integers(99, size=size)), size - random.integers(4)]
        assert_same(outcome(native, fetches, feeds), outcome(python, fetches, feeds))


@pytest.mark.parametrize("trips", [50, 70_000])
def test_a_hash_of_the_counter_wraps(trips):
    def build(b, x):
        def body(i, total):
            mixed, power = (i * 1103515245 + 12345) * 1103515245 * 1103515245, i * i * i * i * i
            return [i + 1, total + (mixed > 0) + mixed % 1000 + x[mixed % 7] + np.maximum(power, 0) // 3]

        first = max(trips - 50, 0)
        return b.while_loop(lambda i, _: i < b.op("Size", x), body, [first, 0])

    agree(build, np.arange(trips), open_shapes=True)
