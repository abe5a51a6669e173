"""Values that every engine must get right, so that `auto` keeps its answer when it changes tier."""

import math

import ml_dtypes
import numpy as np
import pytest

import flowgraph as fg

INF, NAN = math.inf, math.nan
FLOATS = ["float32", "float64"]
LONG = 300_007


@pytest.fixture
def run(fixed_engine):
    """Runs what `build` makes of a placeholder for each array, so that nothing is folded."""

    def run(build, *arrays):
        b = fg.GraphBuilder()
        inputs = [b.placeholder(f"x{index}", each.dtype, each.shape) for index, each in enumerate(arrays)]
        return fg.Session(b.graph, fixed_engine).run(build(b, *inputs), list(arrays))

    return run


def assert_close(got, wanted, dtype, ulps, what=""):
    assert got.dtype == dtype, what
    np.testing.assert_allclose(got.astype(float), wanted, ulps * float(ml_dtypes.finfo(dtype).eps), err_msg=what)


def assert_identical(got, wanted):
    """Tells the two zeros apart."""
    assert [repr(each) for each in got.astype(float).ravel().tolist()] == [repr(float(each)) for each in wanted]


# What `count` copies of `x` reduce to.
SUMS = {
    "ReduceSum": lambda x, count: x * count,
    "ReduceMean": lambda x, count: x,
    "ReduceL1": lambda x, count: x * count,
    "ReduceL2": lambda x, count: x * math.sqrt(count),
    "ReduceSumSquare": lambda x, count: x * x * count,
    "ReduceLogSum": lambda x, count: math.log(x * count),
    "ReduceLogSumExp": lambda x, count: x + math.log(count),
}


@pytest.mark.parametrize(("dtype", "ulps"), [("float32", 1), ("float64", 64), ("bfloat16", 1)])
@pytest.mark.parametrize(
    ("shape", "axes", "order"),
    [
        ((LONG, 3), [0], "C"),
        ((3, LONG), [1], "C"),
        ((3, LONG), [-1], "F"),
        ((601, 2, 499), [0, 2], "C"),
        ((LONG // 9, 9, 2), [0, 1], "C"),
        ((4000, 3), [0], "C"),
    ],
)
def test_long_sums_along_any_axis(run, dtype, ulps, shape, axes, order):
    x = np.full(shape, 0.1, dtype, order)
    count = math.prod(shape[axis] for axis in axes)
    for name, got in zip(SUMS, run(lambda b, x: [b.op(each, x, axes) for each in SUMS], x)):
        assert_close(got, SUMS[name](float(x.flat[0]), count), dtype, ulps, name)


@pytest.mark.parametrize("length", [1, 127, 129, 128 * 128 + 1, 40_000])
def test_every_term_of_a_long_sum_counts_once(run, length):
    x = np.random.default_rng(length).integers(-999, 999, (2, length, 3))
    for got, axes in zip(run(lambda b, x: [x.sum(1), x.sum((0, 1))], x.astype(float)), [1, (0, 1)]):
        np.testing.assert_array_equal(got, x.sum(axes))


def test_a_sum_of_float32_is_rounded_once(run):
    cancelling, large = np.float32([1e8, 1, -1e8, 1]), np.float32([3e38, 3e38])
    assert run(lambda b, x: [x.sum(), x.mean(), b.op("CumSum", x, 0)[-1]], cancelling) == [2, 0.5, 2]
    assert run(lambda b, x: [x.mean(), b.op("ReduceL2", x * [1, 0])], large) == [large[0]] * 2


def test_long_running_sums(run):
    x, counts = np.full((LONG, 2), 0.1, np.float32), np.arange(1, LONG + 1)
    sums, logarithms = run(lambda b, x: [b.op("CumSum", x, 0), b.op("LogCumSumExp", x, axis=0)], x)
    assert_close(sums[:, 0], counts * float(x[0, 0]), "float32", 1)
    assert_close(logarithms[:, 0], np.log(counts) + float(x[0, 0]), "float32", 1)


def test_the_gradient_of_a_broadcast_is_a_long_sum(run):
    x = np.full((LONG, 3), 0.1, np.float32)
    [got] = run(lambda b, x, w: b.gradients((x * w).sum(), [w]), x, np.ones(3, np.float32))
    assert_close(got, LONG * float(x[0, 0]), "float32", 1)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)


ONE, ZERO = np.ones(2, np.float32), np.zeros(2, np.float32)
# Each is given a batch of LONG images of 2 channels, or one image of LONG pixels.
BATCH, IMAGE = (LONG, 2, 1), (1, 2, LONG)
NORMALIZERS = [
    ("Softmax", BATCH, [], {"axis": 0}, lambda x: np.exp(x) / np.exp(x).sum(0)),
    ("LogSoftmax", BATCH, [], {"axis": 0}, lambda x: x - np.log(np.exp(x).sum(0))),
    ("LpNormalization", BATCH, [], {"axis": 0, "p": 1}, lambda x: x / x.sum(0)),
    ("LpNormalization", BATCH, [], {"axis": 0, "p": 2}, lambda x: x / np.sqrt((x * x).sum(0))),
    ("MeanVarianceNormalization", BATCH, [], {"axes": [0]}, lambda x: standardized(x, 0)),
    ("BatchNormalization", BATCH, [ONE, ZERO, ZERO, ONE], {"training_mode": 1, "epsilon": 0.0, "outputs": 3},
     lambda x: standardized(x, 0)),
    ("LayerNormalization", IMAGE, [ONE[:1]], {"epsilon": 0.0}, lambda x: standardized(x, 2)),
    ("InstanceNormalization", IMAGE, [ONE, ZERO], {"epsilon": 0.0}, lambda x: standardized(x, 2)),
    ("RMSNormalization", IMAGE, [ONE[:1]], {"epsilon": 0.0}, lambda x: x / np.sqrt((x * x).mean(2, keepdims=True))),
    ("GlobalAveragePool", IMAGE, [], {}, lambda x: x.mean(2, keepdims=True)),
    ("AveragePool", IMAGE, [], {"kernel_shape": [LONG]}, lambda x: x.mean(2, keepdims=True)),
    ("GlobalLpPool", IMAGE, [], {}, lambda x: np.sqrt((x * x).sum(2, keepdims=True))),
]  # fmt: skip


@pytest.mark.parametrize(("op", "shape", "rest", "options", "exact"), NORMALIZERS, ids=[row[0] for row in NORMALIZERS])
def test_ops_that_hold_a_long_sum(run, op, shape, rest, options, exact):
    # The long axis is not the one that lies side by side in memory.
    pixels = np.random.default_rng(0).choice(np.float32([0.1, 0.7]), (LONG, 2, 1))
    x = pixels if shape == BATCH else pixels.T
    got = run(lambda b, x: b.op(op, x, *rest, **options), x)
    assert_close(got[0] if isinstance(got, list) else got, exact(x.astype(float)), "float32", 8)


@pytest.mark.parametrize(("dtype", "ulps"), [("float32", 512), ("float64", 1024)])
@pytest.mark.parametrize(
    ("op", "left", "right", "options"),
    [
        ("MatMul", (10**6,), (10**6,), {}),
        ("MatMul", (10**6,), (10**6, 2), {}),
        ("MatMul", (2, 1, LONG), (LONG,), {}),
        ("MatMul", (2, 1, LONG), (2, LONG, 3), {}),
        ("Gemm", (LONG, 2), (LONG, 3), {"transA": 1}),
        ("Einsum", (LONG, 2), (LONG, 2), {"equation": "ij,ij->j"}),
        ("Einsum", (2, LONG), (LONG,), {"equation": "...i,i"}),
    ],
)
def test_long_inner_products(run, dtype, ulps, op, left, right, options):
    x, y = np.full(left, 0.1, dtype), np.ones(right, dtype)
    assert_close(run(lambda b, x, y: b.op(op, x, y, **options), x, y), max(left) * float(x.flat[0]), dtype, ulps)


def test_attention_over_a_long_context(run):
    keys, values = np.zeros((1, 1, LONG, 2), np.float32), np.full((1, 1, LONG, 2), 0.7, np.float32)
    assert_close(run(lambda b, k, v: b.op("Attention", k[:, :, :1], k, v), keys, values), 0.7, "float32", 512)


@pytest.mark.parametrize("depth", [4096, 4097, 10_000])
def test_every_term_of_a_long_inner_product_counts_once(run, depth):
    x, y = (np.random.default_rng(depth).integers(-9, 9, shape) for shape in [(2, 3, depth), (depth, 5)])

    def build(b, x, y):
        return [x @ y, b.op("Einsum", x, y, equation="...k,kj"), b.op("Einsum", x, y[:1], equation="abk,kj->j")]

    wanted = [x @ y, x @ y, x.sum() * y[0]]
    np.testing.assert_equal(run(build, x.astype(np.float32), y.astype(np.float32)), wanted)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("rows", [4, 2000])
def test_products_go_in_the_order_of_the_indexes(run, dtype, order, rows):
    large = 2.0 ** (np.finfo(dtype).maxexp - 2)
    x = np.array([[large, 1 / large]] * rows, dtype, order=order)
    whole, flat, by_row, by_column = run(lambda b, x: [x.prod(), x.reshape(-1).prod(), x.prod(1), x.prod(0)], x)
    assert (whole, flat, set(by_row), by_column.tolist()) == (1, 1, {1}, [INF, 0])
    assert run(lambda b, x: x.prod(), np.arange(200, dtype=dtype)) == 0


def test_products_of_float32_are_made_in_float64(run):
    x = np.float32([2**100, 2**100, 2**-100, 2**-100])
    whole, running = run(lambda b, x: [x.prod(), b.op("CumProd", x, 0)], x)
    assert (whole, running.tolist()) == (1, [2**100, INF, 2**100, 1])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("copies", [1, 50])
def test_log_softmax_keeps_small_terms(run, dtype, copies):
    x = np.array([[0, -40], [3, 3], [0, -INF], [NAN, 0]] * copies, dtype)
    wanted = [[-math.exp(-40), -40], [-math.log(2)] * 2, [0, -INF], [NAN, NAN]] * copies
    assert_close(run(lambda b, x: b.op("LogSoftmax", x), x), wanted, dtype, 4)


@pytest.mark.parametrize("dtype", ["float16", *FLOATS])
@pytest.mark.parametrize("copies", [1, 30])
def test_relu_has_one_zero_and_keeps_nan(run, dtype, copies):
    x = np.array([-0.0, 0.0, -1, NAN, -INF, INF] * copies, dtype)
    whole, first = run(lambda b, x: [b.op("Relu", x), b.op("Relu", x[0])], x)
    assert_identical(whole, [0, 0, 0, NAN, 0, INF] * copies)
    assert_identical(first, [0])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("length", "position"), [(3, 0), (3, 2), (200, 0), (200, 77), (200, 199)])
def test_extremes_keep_nan(run, dtype, length, position):
    def build(b, x, y):
        pairs = [b.op(name, *pair)[position] for name in ("Max", "Min") for pair in ((x, y), (y, x))]
        clips = [b.op("Clip", x, y[0], y[1])[position], b.op("Clip", y[0], x[position])]
        return [*pairs, *clips, b.op("Clip", y[0], None, x[position]), x.max(), x.min()]

    y = np.arange(length, dtype=dtype)
    assert np.isnan(run(build, np.where(y == position, NAN, y), y)).all()


BASES = [-INF, -4, -1, -0.0, 0.0, 1, 4, INF, NAN]
# What C's `pow` gives for each of the bases.
POWERS = {
    0.5: [INF, NAN, NAN, 0, 0, 1, 2, INF, NAN],
    -0.5: [0, NAN, NAN, INF, INF, 1, 0.5, 0, NAN],
    0: [1] * 9,
    1: BASES,
    -1: [-0.0, -0.25, -1, -INF, INF, 1, 0.25, 0, NAN],
    2: [INF, 16, 1, 0, 0, 1, 16, INF, NAN],
    3: [-INF, -64, -1, -0.0, 0, 1, 64, INF, NAN],
    INF: [INF, INF, 1, 0, 0, 1, INF, INF, NAN],
    NAN: [NAN, NAN, NAN, NAN, NAN, 1, NAN, NAN, NAN],
}


@pytest.mark.parametrize(("dtype", "other"), [("float32", "float32"), ("float64", "float64"), ("float32", "float64")])
@pytest.mark.parametrize("exponent", POWERS)
def test_powers_of_special_values_whatever_the_shapes(run, dtype, other, exponent):
    def build(b, x, y):
        exponents = [y, y[0], y[:1], y[:1, None], b.constant(np.array(exponent, other))]
        return [b.op("Pow", x[0], y[0]), *(b.op("Pow", x, each) for each in exponents)]

    first, *others = run(build, np.array(BASES, dtype), np.full(len(BASES), exponent, other))
    assert_identical(first, POWERS[exponent][:1])
    for got in others:
        assert_identical(got, POWERS[exponent])


INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def saturated(number, dtype):
    return 0 if math.isnan(number) else int(min(max(number, np.iinfo(dtype).min), np.iinfo(dtype).max))


@pytest.mark.parametrize("source", ["bfloat16", "float16", *FLOATS])
@pytest.mark.parametrize("part", [slice(None), slice(2, 4), 0, 1])
def test_casts_to_integers_truncate_and_saturate(run, source, part):
    bounds = [2.0**bits * nudge for bits in (7, 8, 15, 16, 31, 32, 63, 64) for nudge in (1, 1 - 2**-24, 1 - 2**-53)]
    sizes = [NAN, INF, 0.9, 1.9, 300.5, 1e30, *bounds, *(each + 1 for each in bounds)]
    with np.errstate(over="ignore"):
        x = np.array([*sizes, *(-each for each in sizes)]).astype(source)[part, ...]
    for dtype, got in zip(INTEGERS, run(lambda b, x: [b.op("Cast", x, to=each) for each in INTEGERS], x)):
        assert got.dtype == dtype
        assert got.ravel().tolist() == [saturated(each, dtype) for each in x.astype(float).ravel().tolist()]


def test_other_ways_from_floats_to_integers_saturate_too(run):
    def build(b, x, n):
        return [b.op("CastLike", x, n), b.op("Pow", n, x), b.op("Cast", np.float32([1e10, NAN]), to="int32")]

    for got in run(build, np.float32([1e10, NAN]), np.int32([2, 2])):
        assert got.tolist() == [2**31 - 1, 0]
