import numpy as np
import pytest
from native_checks import agree, agree_in_turn

import flowgraph as fg

RANDOM = np.random.default_rng(0)
# On both sides of a block, and of two.
SIZES = [3, 1, 32, 33, 100, 0]


def orthogonal(size, dtype="float64"):
    """Well conditioned, yet they need pivots."""
    return np.linalg.qr(RANDOM.normal(size=(2, size, size)))[0].astype(dtype)


def test_det(dtype="float32"):
    odd = [np.ones((2, 4, 4), dtype), np.ones((2, 4, 3), dtype), np.full((2, 2, 2), np.nan, dtype)]
    agree_in_turn(
        lambda b, a: b.op("Det", a), *([x] for x in [*(orthogonal(n, dtype) for n in SIZES), *odd]), tolerance=100
    )


def test_det_survives_a_partial_product_that_overflows():
    agree(lambda b, a: b.op("Det", a), np.diag([1e200, 1e200, -1e-200, 1e-200]), tolerance=1000)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_solve(dtype):
    runs = [(orthogonal(n, dtype), RANDOM.normal(size=(1, n, n % 7 * 9 + 1)).astype(dtype)) for n in SIZES]
    runs += [(np.ones_like(runs[0][0]), runs[0][1]), (runs[0][0], runs[2][1])]
    agree_in_turn(lambda b, *xs: b.op("flowgraph.Solve", *xs), *runs, tolerance=1000 if dtype == "float64" else 2)


@pytest.mark.parametrize(("dtype", "upper"), [("float32", 0), ("float64", 1)])
def test_solve_triangle(dtype, upper):
    runs = [
        (orthogonal(n, dtype) + 3 * np.eye(n, dtype=dtype), RANDOM.normal(size=(2, n, n + 2)).astype(dtype))
        for n in SIZES
    ]
    runs += [(np.zeros_like(runs[0][0]), runs[0][1]), (runs[0][0], runs[2][1])]
    agree_in_turn(lambda b, *xs: b.op("flowgraph.SolveTriangle", *xs, upper=upper), *runs, tolerance=10)


def test_cholesky_reads_only_the_lower_half(dtype="float64"):
    halves = [orthogonal(n, dtype) for n in SIZES]
    runs = [np.where(np.tri(a.shape[-1]), a + a.mT + 3 * np.eye(a.shape[-1], dtype=dtype), np.nan) for a in halves]
    agree_in_turn(lambda b, a: b.op("flowgraph.Cholesky", a), *([a] for a in [*runs, -runs[4]]), tolerance=10)


def test_a_large_svd_is_left_to_lapack_unless_the_session_is_strict():
    b = fg.GraphBuilder()
    values = np.linalg.svdvals(b.placeholder("x", "float64", [40, 40]))
    lenient, strict = (fg.Session(b.graph, "native", strict=flag) for flag in (False, True))
    matrix = np.random.default_rng(0).normal(size=(40, 40))
    np.testing.assert_allclose(strict.run(values, [matrix]), lenient.run(values, [matrix]))
    assert "numpy is faster" in lenient.explain(values)
    assert "numpy" not in strict.explain(values)
