"""numpy's functions under `grad` and `vmap`, held to differences and to a Python loop of numpy's own results."""

import re
import zlib

import numpy as np
import pytest
from numpy_cases import CALLS, evaluated, random_arrays, used_by

import flowgraph as fg


def draws(expression, count):
    rng = np.random.default_rng(zlib.crc32(expression.encode()))
    return [used_by(expression, random_arrays(rng, 4, 3)) for _ in range(count)]


def works(expression, arrays):
    try:
        return list(map(np.asarray, evaluated(expression, arrays)))
    except (ValueError, IndexError, ZeroDivisionError):
        return None


SMOOTH = set("xyvABTGSs") | {"up"}
DIFFERENTIABLE = [
    each
    for each in CALLS
    for [arrays] in [draws(each, 1)]
    if arrays.keys() & SMOOTH
    and not arrays.keys() & set("FHw")
    and not re.search("complete|float32|1e200|outer\\(x, v|\\* b", each)
    if any(result.dtype.kind == "f" for result in works(each, arrays) or ())
]


@pytest.mark.parametrize("expression", DIFFERENTIABLE)
def test_gradient(expression):
    [arrays], rng = draws(expression, 1), np.random.default_rng(0)
    moving = {name: arrays[name] for name in sorted(arrays.keys() & SMOOTH)}
    direction = {name: rng.normal(size=each.shape) for name, each in moving.items()}

    def loss(moving, others):
        return sum(np.sin(each * 0.1 + 1).sum() for each in evaluated(expression, others | moving))

    gradient = fg.function(fg.grad(loss), engine="python")(moving, arrays)
    ahead, behind = (loss({n: x + h * direction[n] for n, x in moving.items()}, arrays) for h in (1e-6, -1e-6))
    along = sum(np.sum(gradient[name] * direction[name]) for name in moving)
    np.testing.assert_allclose(along, (ahead - behind) / 2e-6, 1e-5, 1e-7)


def _stacked(expression):
    results = [works(expression, each) for each in draws(expression, 3)]
    if None not in results and len({tuple(each.shape for each in result) for result in results}) == 1:
        return [np.stack(each) for each in zip(*results)]


@pytest.mark.parametrize("expression", list(filter(_stacked, CALLS)))
def test_vmap(expression):
    cases = draws(expression, 3)
    batch = {name: np.stack([each[name] for each in cases]) for name in cases[0]}
    got = fg.function(fg.vmap(lambda arrays: evaluated(expression, arrays)), engine="python")(batch)
    for each, wanted in zip(got, _stacked(expression), strict=True):
        tolerance = 2e-5 if "F" in batch or "float32" in expression else 1e-10
        np.testing.assert_allclose(each, wanted, tolerance, tolerance / 10, strict=True)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (np.linalg.pinv, np.eye(3, 2)),
        (lambda x: np.linalg.eigh(x)[1][:, -1] ** 2, np.diag([1.0, 1, 3])),
        (lambda x: (lambda rest: rest @ rest.T)(np.linalg.svd(x)[0][:, 2:]), np.vander([1.0, 2, 4, 5], 2)),
        (lambda x: (lambda rest: rest @ rest.T)(np.linalg.qr(x, "complete")[0][:, 2:]), np.vander([1.0, 2, 4, 5], 2)),
        (lambda x: fg.grad(lambda y: np.logaddexp(0, y).sum())(x), np.zeros(1)),
    ],
)
def test_gradient_where_a_part_of_the_formula_has_none(function, x):
    direction, weights = (np.random.default_rng(0).normal(size=each.shape) for each in (x, function(x)))
    gradient = fg.grad(lambda x: (function(x) * weights).sum())(x)
    ahead, behind = ((function(x + h * direction) * weights).sum() for h in (1e-6, -1e-6))
    np.testing.assert_allclose((gradient * direction).sum(), (ahead - behind) / 2e-6, 1e-6, 1e-8)
