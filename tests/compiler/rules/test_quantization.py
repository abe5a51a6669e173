"""Quantisation in machine code, against the numpy kernels."""

import numpy as np
import pytest
from native_checks import agree, data

import flowgraph as fg
from flowgraph.compiler import target
from flowgraph.ir.dtypes import as_dtype

_AVX2 = "+ssse3,+avx,+avx2,+fma,+f16c"
CPUS = {"host": target.host(), "sse2": target.Target("x86-64", "+sse2"), "avx2": target.Target("haswell", _AVX2)}
CPUS |= {"avxvnni": target.Target("haswell", _AVX2 + ",+avxvnni")} if target.host().has("avxvnni") else {}


@pytest.fixture(params=CPUS)
def cpu(request):
    with target.use(CPUS[request.param]):
        yield


@pytest.fixture
def random():
    return np.random.default_rng(0)


def codes(random, dtype, shape):
    """Half of them are extreme, so that sums in 16 bits would overflow."""
    info = np.iinfo(dtype)
    values = random.integers(info.min, info.max + 1, shape)
    return np.where(random.random(shape) < 0.5, random.choice([info.min, info.max], shape), values).astype(dtype)


def scales(random, shape=()):
    return np.asarray(random.uniform(0.01, 0.03, shape), "float32")


LAYOUTS = [((), {}), ((1,), {"axis": 5}), ((37,), {}), ((9,), {"axis": 0}), ((9, 5), {"block_size": 8})]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint4", "int2", "float8_e4m3fn", "float4_e2m1fn"])
def test_there_and_back(random, dtype):
    for (shape, options), precision in zip(LAYOUTS, ["float32", "float16", "float32", "bfloat16", "float32"]):

        def build(b, x, scale, zero, options=options):
            there = b.op("QuantizeLinear", x, scale, zero, **options)
            return there.astype("float32"), b.op("DequantizeLinear", there, scale, zero, **options).astype("float32")

        with np.errstate(all="ignore"):
            x, scale = (
                each.astype(as_dtype(precision)) for each in (data(random, "float32", (9, 37)), scales(random, shape))
            )
        zero = random.integers(0, 2, shape).astype(as_dtype(dtype))
        agree(build, x, scale, zero, open_shapes=dtype == "uint8")


def test_ties_go_to_the_even_step_before_the_zero_point_is_added():
    agree(lambda b, x: b.op("QuantizeLinear", x, np.float32(2), np.int8(3)), np.arange(-300, 300, dtype="float32"))


@pytest.mark.parametrize(("rows", "length"), [(70, 70), (70, 1), (70, 69), (0, 0)])
def test_a_scale_of_open_length(random, rows, length):
    x = codes(random, "int8", (rows, 3))
    agree(lambda b, *xs: b.op("DequantizeLinear", *xs, axis=0), x, scales(random, length), open_shapes=True)


@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 211)])
def test_dynamic(random, shape):
    x = random.normal(size=shape).astype("float32")
    with_nan = np.where(x > 1, np.nan, x)
    for each in (x, abs(x), -abs(x), 0 * x, with_nan, -with_nan, np.where(x > 1, np.inf, x)):
        agree(lambda b, x: b.op("DynamicQuantizeLinear", x, outputs=3), each, open_shapes=True)


@pytest.mark.parametrize(
    ("left", "right", "a_shape", "b_shape", "a_zero", "b_zero", "is_constant"),
    [
        ("uint8", "int8", (2, 13, 67), (67, 70), (), None, True),
        ("int8", "uint8", (67, 30), (30, 33), (67,), (33,), True),
        ("uint8", "uint8", (2, 9, 65), (2, 65, 19), (2, 9, 1), (2, 1, 19), False),
        ("int8", "int8", (1, 301), (301, 3), None, (), False),
        ("uint8", "int8", (2, 5), (5, 3), (), (), False),
    ],
)
def test_products_are_exact(cpu, random, left, right, a_shape, b_shape, a_zero, b_zero, is_constant):
    a, w = codes(random, left, a_shape), codes(random, right, b_shape)
    zeros = [
        shape if shape is None else codes(random, dtype, shape) for dtype, shape in ((left, a_zero), (right, b_zero))
    ]
    agree(lambda b, a, given: b.op("MatMulInteger", a, w if is_constant else given, *zeros), a, w, open_shapes=True)


@pytest.mark.parametrize("most", [64, 65])
def test_weights_of_seven_bits(cpu, most):
    w = np.tile(np.int8([most, -most]), (40, 20))
    agree(lambda b, a, zero: b.op("MatMulInteger", a, w, zero), np.full((9, 40), 255, "uint8"), np.uint8(3))


@pytest.mark.parametrize(
    "shapes",
    [
        [(7,), (7, 3), (), (3,)],
        [(3, 7), (7,), (3,), ()],
        [(3, 7), (7, 2), (1, 7), (7, 1)],
        [(3, 0), (0, 2), (), ()],
        [(0, 4), (4, 2), (), ()],
        [(3, 7), (8, 2), (), ()],
        [(3, 8), (8, 2), (2,), ()],
    ],
)
def test_odd_and_unfit_products(random, shapes):
    agree(
        lambda b, *xs: b.op("MatMulInteger", *xs), *(codes(random, "uint8", each) for each in shapes), open_shapes=True
    )


@pytest.mark.parametrize(("dtype", "columns"), [("uint8", ()), ("int8", (40,)), ("float8_e4m3fn", ())])
def test_qlinear_matmul(random, dtype, columns):
    def values(shape):
        return random.integers(0, 16, shape).astype(as_dtype(dtype))

    right = values((21, 40)), scales(random, columns), values(columns), scales(random) / 4, values(())
    inputs = values((2, 11, 21)), scales(random), values(())
    agree(lambda b, *left: b.op("QLinearMatMul", *left, *right).astype("float32"), *inputs)


@pytest.mark.parametrize(
    ("left", "right", "x_shape", "w_shape", "w_zero", "attributes"),
    [
        ("uint8", "int8", (2, 7, 9, 11), (20, 7, 3, 3), None, {"pads": [1, 2, 0, 1]}),
        ("int8", "uint8", (1, 3, 9, 30), (5, 3, 3, 2), (5,), {"pads": [1, 1, 1, 1], "strides": [2, 1]}),
        ("uint8", "uint8", (1, 16, 13), (18, 8, 3), (), {"group": 2, "auto_pad": "SAME_UPPER", "dilations": [2]}),
        ("int8", "int8", (1, 19, 6, 6), (19, 1, 3, 3), (19,), {"group": 19, "pads": [1, 1, 1, 1]}),
    ],
)
def test_convolutions_are_exact(cpu, random, left, right, x_shape, w_shape, w_zero, attributes):
    w, zero = codes(random, right, w_shape), None if w_zero is None else codes(random, right, w_zero)
    inputs = codes(random, left, x_shape), codes(random, left, ())
    agree(lambda b, x, x_zero: b.op("ConvInteger", x, w, x_zero, zero, **attributes), *inputs)


@pytest.mark.parametrize(("batch", "channels", "zeros"), [(70, 4, 9), (0, 4, 1), (1, 5, 1), (1, 4, 2)])
def test_qlinear_conv_of_open_sizes(random, batch, channels, zeros):
    image = codes(random, "uint8", (batch, channels, 5)), scales(random), np.uint8(100)
    filters = codes(random, "int8", (9, 4, 2)), scales(random, 9), codes(random, "int8", zeros)
    rest = np.float32(0.3), np.uint8(128), random.integers(-999, 999, 9).astype("int32")
    agree(lambda b, *xs: b.op("QLinearConv", *xs, *rest, pads=[1, 0]), *image, *filters, open_shapes=True)


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "axis", "attributes", "is_exact"),
    [
        ("MatMul", (2, 5, 90), (90, 30), -1, {}, True),
        ("MatMul", (2, 5, 90), (90, 30), 0, {}, False),
        ("Gemm", (90, 5), (30, 90), 0, {"transA": 1, "transB": 1}, True),
        ("Conv", (1, 9, 6, 6), (30, 9, 3, 3), 0, {"pads": [1, 1, 1, 1]}, True),
        ("Conv", (1, 9, 6, 6), (30, 9, 3, 3), 1, {}, False),
    ],
)
def test_products_of_dequantised_bytes(random, op, x_shape, w_shape, axis, attributes, is_exact):
    """Unless the scale varies within a sum, they are summed as integers, which rounds less than floats would."""
    x, w, scale = codes(random, "uint8", x_shape), codes(random, "int8", w_shape), scales(random, w_shape[axis])

    def build(b, x):
        pair = (
            b.op("DequantizeLinear", x, np.float32(1 / 64), np.uint8(7)),
            b.op("DequantizeLinear", w, scale, axis=axis),
        )
        return b.op(op, *pair, **attributes)

    agree(build, x, tolerance=2000)
    if is_exact:
        b = fg.GraphBuilder()
        sums = b.op(op, x.astype("float64") - 7, w.astype("float64"), **attributes)
        result = build(b, b.placeholder("x", "uint8", x_shape))
        sums, got = fg.Session(b.graph, "native").run([sums, result], [x])
        np.testing.assert_array_equal(got, sums.astype("float32") * (scale / 64).reshape(-1, *[1, 1] * (op == "Conv")))
