"""On random arrays of all small sizes, numpy's functions give what numpy gives, and fail where it does."""

import re
import zlib
from itertools import product

import numpy as np
import pytest
from exporting import exported, in_onnxruntime
from numpy_cases import CALLS, built, evaluated, random_arrays, used_by

import flowgraph as fg

SIZES = [(4, 3), (3, 3), (2, 5), (7, 2), (1, 1), (1, 4), (0, 3), (3, 0)]
# Compiling and exporting take longer, so those tests have the calls with ops of their own, and a part of the others.
_OWN_OPS = r"svd\(|qr\(|slogdet|pinv|imum.accum|logaddexp.accum|searchsorted|convolve|irfft\(A|unique\("
SAMPLE = [each for at, each in enumerate(CALLS) if at % 6 == 0 or re.search(_OWN_OPS, each)]


def cases(expression, sizes):
    """The arrays, and numpy's results or None."""
    rng = np.random.default_rng(zlib.crc32(expression.encode()))
    for n, m in sizes:
        arrays = used_by(expression, random_arrays(rng, n, m))
        try:
            yield arrays, list(map(np.asarray, evaluated(expression, arrays)))
        except (ValueError, IndexError, ZeroDivisionError):
            # Of nothing, numpy refuses much that has an answer here.
            if n and m:
                yield arrays, None


def assert_gives(run, arrays, wanted):
    if wanted is None:
        with pytest.raises(fg.Error):
            run(arrays)
        return
    for got, each in zip(run(arrays), wanted, strict=True):
        if each.dtype.kind == "f":
            is_narrow = "float32" in (each.dtype, *(x.dtype for x in arrays.values()))
            tolerance = 2e-5 if is_narrow else 1e-10
            np.testing.assert_allclose(got, each, tolerance, tolerance / 10, strict=True, err_msg=str(arrays))
        else:
            np.testing.assert_array_equal(got, each, strict=True, err_msg=str(arrays))


@pytest.mark.parametrize("expression", CALLS)
def test_fixed_sizes(expression):
    for arrays, wanted in cases(expression, SIZES):

        def run(arrays, wanted=wanted):
            b, _, results = built(expression, arrays, is_open=False)
            assert all(x.type.admits(each.shape) and x.ndim == each.ndim for x, each in zip(results, wanted or ()))
            return fg.Session(b.graph, "scheduler").run(results, arrays)

        assert_gives(run, arrays, wanted)


@pytest.mark.parametrize(("engine", "expression"), [*product(["python"], CALLS), *product(["native"], SAMPLE)])
def test_open_sizes(expression, engine):
    found = list(cases(expression, SIZES if engine == "python" else [(67, 65), *SIZES[2:4]]))
    b, _, results = built(expression, found[0][0], is_open=True)
    session = fg.Session(b.graph, engine, strict=engine == "native")
    for arrays, wanted in found:
        assert all(x.type.admits(each.shape) and x.ndim == each.ndim for x, each in zip(results, wanted or ()))
        assert_gives(lambda arrays: session.run(results, arrays), arrays, wanted)


# onnxruntime's ReduceMax passes over NaN.
@pytest.mark.parametrize("expression", [each for each in SAMPLE if each != "np.maximum.reduce(H)"])
def test_export(expression):
    found = [case for case in cases(expression, SIZES[:5]) if case[1] is not None]
    if found:
        b, tensors, results = built(expression, found[0][0], is_open=True)
        run = in_onnxruntime(exported(b.graph, list(tensors), results))
        for arrays, wanted in found:
            assert_gives(run, arrays, wanted)


def test_singular_values_of_hard_matrices(engine):
    rng, svd = np.random.default_rng(0), fg.function(lambda a: np.linalg.svd(a, False), engine=engine)
    hilbert, graded = 1 / np.add.outer(np.arange(40), np.arange(1, 41)), 10.0 ** -np.arange(0, 200, 10)
    low_rank = rng.normal(size=(70, 3)) @ rng.normal(size=(3, 80))
    for a in (
        hilbert,
        rng.normal(size=(20, 20)) * graded,
        low_rank,
        np.ones((30, 20)),
        np.eye(6)[::-1],
        np.zeros((4, 4)),
    ):
        (u, s, vh), identity = svd(a), np.eye(min(a.shape))
        for pair in ((u * s @ vh, a), (s, np.linalg.svdvals(a)), (u.T @ u, identity), (vh @ vh.T, identity)):
            np.testing.assert_allclose(*pair, 0, 1e-13 * abs(pair[1]).max())
    with pytest.raises(fg.RunError, match="did not converge"):
        svd(np.full((2, 2), np.inf))


@pytest.mark.parametrize("shape", [None, (None, None)])
def test_there_is_no_extreme_of_nothing(shape, engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", shape)
    session, nothing = fg.Session(b.graph, engine), {x: np.zeros((0, 3))}
    assert session.run(x.max(1), nothing).shape == (0,)
    assert session.run(x.min(initial=5), nothing) == 5
    for extreme in x.max(), np.min(x, 0), x.max((1, 0)):
        with pytest.raises(fg.RunError, match="an axis of length 0 has no extreme"):
            session.run(extreme, nothing)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (np.sort, "`sort` does not work on complex tensors. Take its `.real`"),
        (np.fft.rfft, "A real transform takes no complex tensor"),
        (lambda z: z, "A complex tensor cannot be an input or a result"),
    ],
)
def test_what_a_complex_tensor_cannot_do(use, message):
    with pytest.raises(fg.BuildError, match=message):
        fg.function(lambda x: use(np.fft.fft(x)))(np.ones(3))
