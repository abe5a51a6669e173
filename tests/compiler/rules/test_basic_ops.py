"""Each op's machine code against its numpy kernel."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from native_checks import FLOATS, NUMBERS, SIGNED, TARGETS, UNSIGNED, agree, data, edge_values, seeds, shapes, sizes

import flowgraph as fg
from flowgraph.compiler import target

INTEGERS = SIGNED + UNSIGNED
EXACT = [
    (NUMBERS, 2, "Add Sub Mul Min Max Less LessOrEqual Greater GreaterOrEqual Equal"),
    (NUMBERS, 1, "Abs Sign"),
    (FLOATS + SIGNED, 1, "Neg Relu"),
    (INTEGERS, 2, "BitwiseAnd BitwiseOr BitwiseXor"),
    (INTEGERS, 1, "BitwiseNot"),
    (FLOATS, 1, "Floor Ceil Round Sqrt Reciprocal IsNaN IsInf Softsign HardSigmoid LeakyRelu ThresholdedRelu"),
    (FLOATS, 3, "Sum Mean Max"),
    (["bool"], 2, "And Or Xor Equal"),
    (["bool"], 1, "Not"),
]
ROUNDED = "Exp Log Tanh Sigmoid Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Elu Selu Gelu Softplus Swish"
OLD_CPUS = [target.Target("x86-64", ""), target.Target("nehalem", "+sse4.2")]
ranked = shapes.filter(len)


def broadcastable(random, shape):
    return tuple(size if random.random() < 0.7 else 1 for size in shape[random.integers(2) :])


def exact_ops(b, dtype, operands):
    return [
        b.op(name, *operands[:arity]) for dtypes, arity, names in EXACT if dtype in dtypes for name in names.split()
    ]


@pytest.mark.parametrize("dtype", [*NUMBERS, "bool"])
@settings(max_examples=4)
@given(shapes, seeds)
def test_elementwise_ops_are_exact(dtype, shape, random):
    arrays = [data(random, dtype, each) for each in (shape, broadcastable(random, shape), broadcastable(random, shape))]
    agree(lambda b, *xs: exact_ops(b, dtype, xs), *arrays)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(), (7,), (3, 96)])
def test_transcendental_ops_are_close(dtype, shape):
    x, y = (data(np.random.default_rng(seed), dtype, shape) for seed in (1, 2))
    agree(lambda b, x, y: [*(b.op(name, x) for name in ROUNDED.split()), x**y, x**2], x, y, tolerance=8)


@pytest.mark.parametrize("dtype", FLOATS)
def test_tails_and_the_signs_of_zeros_agree(dtype):
    """No absolute tolerance hides a small result here, since a logarithm or a division would bring it out."""
    values = [*edge_values(dtype), *(sign * size for sign in (1, -1) for size in (1e-20, 1e-6, 3, 8, 20, 95, 720))]
    pairs = np.array(list(itertools.product(values, repeat=2)), dtype)
    unary = f"{ROUNDED} Abs Sign Neg Relu Floor Ceil Round Sqrt Reciprocal Softsign HardSigmoid HardSwish LeakyRelu"
    reductions = "Sum Mean Prod L1 L2 LogSum LogSumExp SumSquare"
    b = fg.GraphBuilder()
    x = b.placeholder("x", dtype, pairs.shape)
    outputs = [
        *(b.op(name, x[:, 0]) for name in unary.split() if name != "Gelu"),
        *(
            b.op(name, x[:, 0], x[:, 1])
            for name in ["Add", "Sub", "Mul", "Div", "Pow", "Mod", "flowgraph.FloorDiv", "Sum", "Mean"]
        ),
        *(b.op(f"Reduce{name}", rows, [1]) for name in reductions.split() for rows in (x, x[:, :1])),
        *(b.op(name, x) for name in ("Softmax", "LogSoftmax")),
    ]
    info, results = (
        np.finfo(dtype),
        [fg.Session(b.graph, each).run(outputs, [pairs]) for each in ("native", "scheduler")],
    )
    for output, got, wanted in zip(outputs, *results):
        # A subnormal factor has few digits, and so has its product with a number of a few hundred.
        np.testing.assert_allclose(got, wanted, 16 * info.eps, 1000 * info.smallest_subnormal, err_msg=output.name)
        np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]), output.name)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("shape", [(), (200,)])
def test_divisions_round_and_wrap_as_numpy_does(dtype, shape):
    random = np.random.default_rng(3)
    x, y = data(random, dtype, shape), data(random, dtype, shape)
    if dtype in SIGNED and not shape:
        x, y = np.array(np.iinfo(dtype).min, dtype), np.array(-1, dtype)

    def divide(b, x, y):
        return [b.op("Div", x, y), x // y, b.op("Mod", x, y), b.op("Mod", x, y, fmod=1), x // 4, x % 4]

    agree(divide, x, y if dtype in FLOATS else np.where(y == 0, 3, y).astype(dtype))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("divisor", [3, 7, 10, 2**32 + 1, 10**18 + 9, 2**63 - 1])
def test_long_integers_divide_by_a_constant(dtype, divisor):
    wild = np.random.default_rng(0).integers(0, 256, 4000, np.uint8).view(dtype)
    x = np.concatenate([np.array(edge_values(dtype), dtype), *(wild // divisor * divisor + at - 1 for at in range(3))])
    agree(lambda b, x: [x // divisor, x % divisor, b.op("Div", x, divisor), np.fmod(x, divisor)], x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_power_of_a_half_keeps_what_a_root_would_change(dtype):
    agree(lambda b, x: [x**0.5, 1 / x**0.5], np.array([-0.0, -np.inf, np.inf, np.nan, -1, 0, 4, 0.25], dtype))


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_padding_around_a_long_middle(mode):
    agree(lambda b, x: np.pad(x, [(3, 1), (2, 5)], mode), data(np.random.default_rng(0), "float32", (20, 70)))


@pytest.mark.parametrize("source", [*NUMBERS, "bool"])
def test_casts(source):
    x = data(np.random.default_rng(4), source, (70,))
    agree(lambda b, x: [b.op("Cast", x, to=dtype) for dtype in [*NUMBERS, "bool"]], x)


@settings(max_examples=15)
@given(st.sampled_from(NUMBERS), shapes, seeds)
def test_where_clip_power_and_shifts(dtype, shape, random):
    def build(b, x, y, mask, low):
        outputs = [b.op("Where", mask, x, y), b.op("Clip", x, low), b.op("Clip", x, None, low)]
        outputs += [x**3] if dtype == "int32" else []
        return outputs + [b.op("BitShift", x, y, direction=way) for way in ("LEFT", "RIGHT") if dtype in UNSIGNED]

    others = data(random, dtype, broadcastable(random, shape)), data(random, "bool", broadcastable(random, shape))
    agree(build, data(random, dtype, shape), *others, data(random, dtype, ()))


@settings(max_examples=40)
@given(st.sampled_from([*FLOATS, "int32", "int64", "uint8"]), ranked, seeds, st.booleans())
def test_reductions(dtype, shape, random, keep):
    axes = [axis - len(shape) * random.integers(2) for axis in range(len(shape)) if random.random() < 0.6]
    axis = int(random.integers(len(shape)))

    def exact(b, x):
        positions = [b.op(name, x, axis=axis, keepdims=keep, select_last_index=keep) for name in ("ArgMax", "ArgMin")]
        names = ["Max", "Min", *["Prod"] * (dtype != "uint8"), *["Sum", "L1", "SumSquare"] * (dtype in SIGNED)]
        return [*positions, *(b.op(f"Reduce{name}", x, axes or None, keepdims=keep) for name in names)]

    def rounded(b, x):
        names = ["Sum", "Mean", "L1", "L2", "LogSum", "LogSumExp", "SumSquare"]
        softmaxes = [b.op(name, x, axis=axis) for name in ("Softmax", "LogSoftmax")]
        return [*softmaxes, *(b.op(f"Reduce{name}", abs(x), axes or None, keepdims=keep) for name in names)]

    agree(exact, data(random, dtype, shape))
    if dtype in FLOATS:
        agree(rounded, data(random, dtype, shape, edges=False), tolerance=64)


@settings(max_examples=25)
@given(st.sampled_from(["float32", "int32"]), sizes, sizes, sizes, st.integers(0, 2), seeds)
def test_products(dtype, rows, depth, columns, vector, random):
    a = data(random, dtype, (rows, depth)[vector == 1 :], edges=False)
    b = data(random, dtype, (depth, columns)[: 2 - (vector == 2)], edges=False)
    agree(lambda _, a, b: a @ b, a, b, tolerance=200)


@pytest.mark.parametrize("shape", [(2, 3), (2, 5, 33)])
def test_normalizations(shape):
    def build(b, x, channels, last):
        batch = b.op("BatchNormalization", x, channels, channels + 1, -channels, abs(channels))
        return [batch, b.op("LayerNormalization", x, last, last), b.op("LayerNormalization", x, last, axis=1)]

    random = np.random.default_rng(7)
    agree(
        build, *(data(random, "float32", each, edges=False) for each in (shape, shape[1:2], shape[-1:])), tolerance=64
    )


def moved(b, random, x, shape):
    """One random op that only moves elements."""
    axis = int(random.integers(len(shape)))
    size = shape[axis]
    match random.integers(10):
        case 0:
            return b.op("Transpose", x, perm=random.permutation(len(shape)).tolist())
        case 1:
            step = int(random.choice([1, 1, 2, 5, -1, -3]))
            return b.op("Slice", x, [int(random.integers(size))], [size if step > 0 else -size - 1], [axis], [step])
        case 2:
            return b.op("Concat", x, x + x, x, axis=axis)
        case 3:
            return b.op("Reshape", x, [-1, size])
        case 4:
            pads = [int(random.integers(min(each, 3))) for each in shape * 2]
            mode = str(random.choice(["constant", "reflect", "edge", "wrap"]))
            return b.op("Pad", x, pads, b.literal(7, x.dtype) if random.integers(2) else None, mode=mode)
        case 5:
            return b.op("Gather", x, np.roll(np.arange(size), random.integers(size)) - size, axis=axis)
        case 6:
            return b.op("Gather", x, random.integers(-size, size, random.integers(1, 5, random.integers(3))), axis=axis)
        case 7:
            return b.op(
                "Expand", b.op("Unsqueeze", x, [axis]), [2 if each == axis else 1 for each in range(len(shape) + 1)]
            )
        case 8:
            return b.op("Tile", x, random.integers(1, 3, len(shape)))
    return b.op("Split", x, [size // 2, size - size // 2], axis=axis, outputs=2)[1] if size > 1 else x + x


@settings(max_examples=120)
@given(st.sampled_from(["float32", "int64", "uint8"]), ranked, seeds)
def test_chains_of_movements(dtype, shape, random):
    def build(b, x):
        chain = [x]
        while len(chain) < 5 and chain[-1].static_shape and math.prod(chain[-1].static_shape) < 20_000:
            chain.append(moved(b, random, chain[-1], chain[-1].static_shape))
        return [chain[1], chain[-1], chain[-1] + chain[-1]]

    agree(build, data(random, dtype, shape))


@settings(max_examples=50)
@given(ranked, sizes, seeds, st.sampled_from(["none", "add", "max"]), st.booleans())
def test_gathers_and_scatters_check_their_indexes(shape, count, random, reduction, strays):
    axis, depth = int(random.integers(len(shape))), int(random.integers(1, len(shape) + 1))
    along = random.integers(-shape[axis], shape[axis], count)
    elements = random.integers(-shape[axis], shape[axis], (*shape[:axis], 2, *shape[axis + 1 :])).astype(np.int32)
    tuples = np.stack([random.integers(-size, size, count) for size in shape[:depth]], -1)
    indices = [along, along[0, ...].copy(), elements, tuples]
    if strays:
        indices[random.integers(4)].flat[-1] = random.choice([70, -71, 2**31 - 1])

    def build(b, x, along, one, elements, tuples):
        rows, picked = b.op("Gather", x, along, axis=axis), b.op("GatherElements", x, elements, axis=axis)
        found = b.op("GatherND", x, tuples)
        return [
            b.op("Gather", x, one, axis=axis),
            b.op("flowgraph.ScatterAdd", b.op("Shape", x), along, rows, axis=axis),
            b.op("ScatterElements", x, elements, picked + 1, axis=axis, reduction=reduction),
            b.op("ScatterND", x, tuples, found * 2, reduction=reduction),
        ]

    agree(build, data(random, "int32", shape), *indices)


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 70)])
def test_empty_tensors(shape):
    def build(b, x):
        carried = b.while_loop(lambda i, _: i < 3, lambda i, y: [i + 1, y * x], [0, x])[1]
        return [carried, x.sum(), b.op("ReduceMax", x, [0]), b.op("Concat", x, x, axis=0), b.op("Transpose", x)]

    agree(build, np.ones(shape, np.float32))


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x, y: x + y,
        lambda b, x, y: x.astype("int32") // (y * 0).astype("int32"),
        lambda b, x, y: b.op("OneHot", x, y.sum(), y.sum(0)),
        lambda b, x, y: b.op("Concat", x, y, axis=1),
        lambda b, x, y: b.op("Reshape", x, [7, -1]),
        lambda b, x, y: b.op("MatMul", x, y),
        lambda b, x, y: b.op("Squeeze", x, [0]),
        lambda b, x, y: b.op("ReduceSum", x, [5]),
        lambda b, x, y: b.op("Expand", x, [2**25, 2**25, 1, 1]),
    ],
)
def test_shapes_that_do_not_fit_fail_as_on_the_scheduler(build):
    agree(build, np.ones((3, 40), np.float32), np.ones((5, 30), np.float32), open_shapes=True)


@pytest.mark.skipif(not target.host().has("sse2"), reason="needs an x86 CPU")
@pytest.mark.parametrize("cpu", OLD_CPUS, ids=lambda cpu: cpu.cpu)
def test_code_for_an_older_cpu(cpu):
    random = np.random.default_rng(5)
    arrays = [data(random, "float32", (3, 37)) for _ in range(3)]
    with target.use(cpu):
        agree(lambda b, *xs: exact_ops(b, "float32", xs), *arrays)
        x = data(random, "float32", (9, 33), edges=False)
        agree(lambda b, x: b.op("Softmax", b.op("Tanh", x @ b.op("Transpose", x))), x, tolerance=200)


def test_code_laid_out_for_wider_vectors(monkeypatch):
    """LLVM splits what the host cannot hold, so the layout for AVX-512 runs anywhere."""
    monkeypatch.setattr(target.Target, "vector_bytes", 64)
    monkeypatch.setattr(target.Target, "vector_registers", 32)

    def build(b, x):
        tiled = b.while_loop(lambda i, _: i < 3, lambda i, y: [i + 1, np.where(y < 9, y * y, x)], [0, x])[1]
        return [tiled, np.roll(x[0], 3) * x[1], x.max(0), x.min(1), x[0].max()]

    agree(build, data(np.random.default_rng(8), "float32", (5, 41)))


@pytest.mark.parametrize("cpu", TARGETS, ids=lambda cpu: cpu.cpu)
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_remainders_of_floats_are_exact(cpu, dtype):
    random = np.random.default_rng(0)
    divisors = data(random, dtype, (20_000,))
    # Near a multiple, the rounded quotient may be one too large.
    with np.errstate(all="ignore"):
        multiples = (divisors * np.floor(2 ** random.uniform(0, 60, 20_000))).astype(dtype)
        near = np.nextafter(multiples, random.choice([0, np.inf], 20_000).astype(dtype))
    dividends = np.stack([multiples, near, data(random, dtype, (20_000,))])
    with target.use(cpu):
        agree(lambda b, x, y: [r := b.op("Mod", x, y, fmod=1), np.signbit(r) & (r == r)], dividends, divisors)


@pytest.mark.parametrize("cpu", TARGETS, ids=lambda cpu: cpu.cpu)
@pytest.mark.parametrize("dtype", FLOATS)
def test_constant_powers_are_within_one_unit(cpu, dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = [random.uniform(-4, 4, 3000), np.exp2(random.uniform(info.minexp - info.nmant, info.maxexp - 1, 20_000))]
    x = np.concatenate([*sizes, edge_values(dtype), np.arange(-20, 20)]).astype(dtype)
    exponents = [0, 1, -1, 3, 4, 7, 16, -2, -3, -6, -16, -0.5, 1.5, -1.5, 2.5, -15.5]
    with target.use(cpu), np.errstate(all="ignore"):
        powers = fg.function(lambda x: [x**each for each in exponents], engine="native")(x)
        for got, exponent in zip(powers, exponents):
            base = np.where(exponent % 1 and (x == 0) | np.isinf(x), abs(x), x)
            exact = np.power(base.astype(np.longdouble), exponent)
            wanted = exact.astype(dtype)
            is_number = np.isfinite(wanted) & (wanted != 0)
            assert np.all((abs(got - exact) <= np.spacing(abs(wanted)))[is_number & (abs(wanted) < info.max)]), exponent
            np.testing.assert_array_equal(got[~np.isfinite(wanted)], wanted[~np.isfinite(wanted)])
            np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(wanted[x == 0]))
            assert np.all(abs(got[wanted == 0]) <= info.smallest_subnormal)
