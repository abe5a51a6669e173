"""Code that is written for the array API standard gives on tensors what it gives on arrays."""

import numpy as np
import pytest

import flowgraph as fg
from flowgraph.builder.routines.table import ROUTINES
from flowgraph.programs.array_api import NUMPYS_OWN

X = np.array([[3.0, -1, 2], [0.5, 4, 2]])


def standard_code(x):
    xp, (rows, columns) = x.__array_namespace__(api_version="2023.12"), x.shape
    made = xp.ones((rows, 1), dtype=x.dtype, device=x.device) + xp.arange(columns) + xp.eye(rows, columns, k=1)
    whole = xp.astype(x, xp.int32, copy=False)
    return [
        xp.concat([made, xp.full((1, columns), xp.pi), xp.linspace(0, 1, columns, endpoint=False)[xp.newaxis, :]]),
        xp.permute_dims(xp.reshape(x, (-1, 2), copy=True), (1, 0)).to_device("cpu"),
        xp.pow(xp.atan2(x, xp.asarray([1, 2, 3], dtype=xp.float32)), 2) + xp.finfo(x.dtype).eps,
        xp.bitwise_left_shift(xp.bitwise_invert(whole), 2) % xp.iinfo(whole.dtype).bits,
        xp.linalg.vector_norm(x.mT @ x, axis=0) / xp.std(x, axis=0, correction=0.5).sum(),
        xp.unique_counts(x).counts,
        xp.astype(x, xp.float32) / x.size,
        xp.sort(x, axis=0, stable=True) + xp.zeros(x.shape, dtype=xp.result_type(whole, xp.int64)),
    ]


def test_standard_code(engine):
    run = fg.function(standard_code, engine=engine)
    for x in (X, np.vstack([X, X * 2])):
        for got, wanted in zip(run(x), standard_code(x), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-14, strict=True)


def test_a_falling_sort_is_stable():
    xp = fg.array_api
    values, order = fg.function(lambda x: (xp.sort(x, descending=True), xp.argsort(x, descending=True)))(X.ravel())
    assert (values.tolist(), order.tolist()) == ([4, 3, 2, 2, 0.5, -1], [4, 0, 2, 5, 3, 1])


def test_all_that_is_taken_from_numpy_works_on_tensors():
    functions = [each for name in NUMPYS_OWN if callable(each := getattr(np, name)) and not isinstance(each, type)]
    assert {each.__name__ for each in functions} - ROUTINES.keys() == {"from_dlpack", "isdtype"}


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x.__array_namespace__(api_version="2099.12"),
        lambda x: x.to_device("cuda"),
        lambda x: fg.array_api.zeros(x.shape, device="cuda"),
    ],
)
def test_misuse(misuse):
    with pytest.raises(fg.BuildError, match=r"2099|cuda"):
        fg.function(misuse)(X)
