import numpy as np
import pytest
from native_checks import agree, agree_in_turn, data

import flowgraph as fg
from flowgraph.compiler import pipeline
from flowgraph.compiler.sites import Failure

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_range(dtype):
    top = np.iinfo(dtype).max if "int" in dtype else 1e30
    bounds = [
        (0, 5, 1),
        (3, 700, 7),
        (5, -30, -4),
        (5, 5, 1),
        (5, 0, 1),
        (0, 5, 0),
        (-top, top, top),
        (top, -top, -top),
    ]
    bounds += [(0.5, 9.25, 0.3), (0, np.nan, 1), (0, -np.inf, 1)] * ("float" in dtype)
    agree_in_turn(lambda b, *xs: b.op("Range", *xs), *(np.array(each, dtype) for each in bounds))


def test_a_range_that_no_memory_holds_is_an_error():
    agree(lambda b, *xs: b.op("Range", *xs), -(2**62), 2**62, 1)


def test_a_range_of_sizes_keeps_shapes_and_indexes_provable(monkeypatch):
    modules, write = [], pipeline.write_module
    monkeypatch.setattr(pipeline, "write_module", lambda *given: modules.append(write(*given)) or modules[-1])
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", [None])
    steps = b.op("Range", 0, x.shape[0], 1)
    y = b.op("Gather", x, steps) + steps.astype("float32")
    session = fg.Session(b.graph, "native", strict=True)
    np.testing.assert_array_equal(session.run(y, [np.ones(300, np.float32)]), np.arange(300) + 1)
    assert not any(isinstance(site, Failure) for site in modules[-1].sites)


@pytest.mark.parametrize("upper", [0, 1])
def test_trilu_and_eye(upper):
    def build(b, x, k):
        return [b.op("Trilu", x, k, upper=upper), b.op("Trilu", x, upper=upper), b.op("EyeLike", x.sum(0), k=upper)]

    shapes = [(2, 3, 4), (3, 17, 33), (2, 40, 9), (1, 0, 3)]
    agree_in_turn(build, *((data(RANDOM, "float32", shape), k) for shape, k in zip(shapes, (1, -5, 2**63 - 1, 0))))


@pytest.mark.parametrize(("dtype", "axis"), [("int64", -1), ("int32", 0), ("float32", 1), ("uint8", -1)])
def test_one_hot(dtype, axis):
    runs = [((2, 3), 4), ((9, 5), 37), ((0, 5), 3), ((9, 5), 0)]
    values = np.array([-1, 2], np.float32)
    agree_in_turn(
        lambda b, *xs: b.op("OneHot", *xs, axis=axis),
        *((data(RANDOM, dtype, shape), depth, values) for shape, depth in runs),
    )
