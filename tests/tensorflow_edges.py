"""Uses of TensorFlow's ops on edge values: NaN, infinities, signed zeros, tails, extremes, and empty or short axes."""

from functools import cache, partial

import numpy as np
from tensorflow_ops import CASES, TWINS, applied, floats, i32, raw, saved
from tensorflow_oracle import lowered, record, renamed, replayed, tf, with_k_as_an_attr

nan, inf = np.nan, np.inf
# Each entry gives recordings of one graph, by a label for their feeds.
EDGES = {}

# Elementwise ops get every combination of edge values. These results are compared relative to their own size.

UNARY = """Neg Abs Sign Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf
    Erfc Sigmoid Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Floor Ceil Rint Round Square Reciprocal Inv IsInf IsNan
    IsFinite Invert""".split()  # noqa: SIM905
BINARY = """Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Mod TruncateDiv TruncateMod Maximum Minimum Less LessEqual
    Greater GreaterEqual Equal NotEqual ApproximateEqual SquaredDifference DivNoNan MulNoNan Xdivy Xlogy Xlog1py Pow
    Atan2 BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad
    InvGrad ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad""".split()  # noqa: SIM905
ELEMENTWISE = UNARY + BINARY
# The sign of a zero from these depends on whether TensorFlow computes that element in a vector register.
EITHER_ZERO = {"Relu", "Relu6", "Elu", "Selu", "Maximum", "Minimum", "Xdivy", "Xlogy", "Xlog1py"}


def edge_values(dtype):
    if dtype.kind != "f":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([least, least + 1, 0, 1, 2, 7, 63, most - 1, most, *([-1, -2, -7] if least else [])], dtype)
    sizes = [0, 1e-10, 1e-4, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 6, 9, 20, 26, 50, 100, 1e4, 1e10, np.finfo(dtype).max, inf]
    return np.array([*sizes, *np.negative(sizes), nan], dtype)


def is_comparable(op, x, y=None):
    """Leaves out what TensorFlow rejects, and where its own rounding gives it no correct digits."""
    if x.dtype.kind != "f":
        if "Div" in op or "Mod" in op:
            # The processor traps on the one quotient that overflows.
            return (y != 0) & ((y != -1) | (x != np.iinfo(x.dtype).min))
        return y >= 0 if op == "Pow" else np.True_
    if op == "Erf" and x.dtype == np.float64:
        return abs(x) < 1e100  # It gives NaN for the largest numbers.
    if op in ("Elu", "Selu"):
        return ~((x < 0) & (x > -0.1))  # It computes exp(x) - 1.
    if op in ("SqrtGrad", "FloorDiv"):
        divisor = x if op == "SqrtGrad" else y
        return abs(divisor) != np.finfo(x.dtype).max  # It flushes a subnormal quotient to zero.
    return np.True_


def dtypes_of(op):
    """Those of some typical dtypes that TensorFlow both declares and can run."""
    from tensorflow.python.framework import kernels, op_def_registry

    constraints = [
        constraint
        for kernel in kernels.get_registered_kernels_for_op(op).kernel
        for constraint in kernel.constraint
        if kernel.device_type == "CPU" and constraint.name == "T"
    ]
    codes = {code for each in constraints for code in each.allowed_values.list.type}
    [declared] = [each.allowed_values.list.type for each in op_def_registry.get(op).attr if each.name == "T"]
    typical = [tf.float32, tf.float64, tf.int8, tf.int32, tf.int64, tf.uint64]
    return [np.dtype(each.name) for each in typical if each.as_datatype_enum in codes.intersection(declared or codes)]


def on_all_edge_values(op, feed):
    results = []
    for dtype in dtypes_of(op):
        grids = np.meshgrid(*[edge_values(dtype)] * (1 + (op in BINARY)))
        kept = np.broadcast_to(is_comparable(op, *grids), grids[0].shape)
        # TensorFlow has other code for what is left after the last whole vector.
        results += applied(op, *(np.resize(each[kept], -(-kept.sum() // 64) * 64) for each in grids))(feed)
    assert results
    return results


def enter(name, *builds, **options):
    assert name not in EDGES
    EDGES[name] = cache(lambda: {"edges": record(lambda feed: [build(feed) for build in builds], **options)})


for op in ELEMENTWISE:
    enter(op, partial(on_all_edge_values, op))

# The ordinary cases of the other ops are run again, with each of these changes to their feeds that TensorFlow accepts.

SPRINKLES = {"nan": [nan, nan], "inf": [inf, -inf, inf, -inf], "zero": [0.0, -0.0] * 4}
# By op, the changes for which TensorFlow's result is an accident of its algorithm.
ACCIDENTS = {
    # A NaN wins in one place of a window, row or pixel, and loses in another. For MaxPool3D, so in vector lanes.
    "TopKV2 unsorted_best functions MaxPool3D MaxPoolWithArgmax window_gradients RGBToHSV": "nan-0",
    # So too for the NaN that it makes of infinities, among pivots, hues and beams.
    "Lu inner_loops AdjustHue": "nan-0 inf-0",
    "AdjustSaturation": "nan-0 inf-0 nan-1 inf-1",
    "LogMatrixDeterminant CTCBeamSearchDecoder inner_beams": "inf-0",
    # The signs of columns are free where a pivot is zero, and the order of its reflections decides how far NaN spreads.
    "Qr": "nan-0 inf-0 zero-0",
    # Which parts of which bins they spoil depends on how a transform is factored.
    "spectra": "nan-0 inf-0 nan-1 inf-1",
    # It solves NaN by zeros and no equations by uninitialized memory, and its factors decide which infinities cancel.
    "MatrixSolveLs": "nan-0 inf-0 inf-1 empty-batch",
    # It casts an angle that is NaN to an integer, and never finishes turning by an infinite angle.
    "AdjustHue": "nan-1 inf-1",
    # An overlap that is no number neither keeps a box nor drops it, but multiplies its score by zero.
    "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5": "nan-0 inf-0",
    "NonMaxSuppressionWithOverlaps": "nan-0 inf-0",
    # It multiplies what is outside a window by zero, and so spoils results that do not depend on it.
    "ScaleAndTranslate LRN": "nan-0 inf-0",
    # C++ leaves their conversion to an integer undefined, and it differs by vector lane. The others are below.
    "Cast": "nan-0 inf-0",
    # Above a triangle of NaN it leaves uninitialized memory. The triangle is compared below.
    "Cholesky": "inf-0 zero-0",
    # It does not notice that the operands contradict each other.
    "FakeQuantWithMinMaxVars": "zero-2",
    "PlaceholderWithDefault Einsum Conv2D": "empty-last",
    "TensorStridedSliceUpdate": "empty-last short-0",
    "TensorListConcatV2": "empty-batch",
}
ACCIDENTAL = {(op, label) for ops, labels in ACCIDENTS.items() for op in ops.split() for label in labels.split()}


def sprinkled(array, values, seed):
    result, count = array.copy(), max(len(values), array.size // 24)
    result.flat[np.random.default_rng(seed).integers(array.size, size=count)] = np.resize(values, count)
    return result


def changes(feeds):
    for index, (name, array) in enumerate(list(feeds.items())[:3]):
        if array.dtype.kind == "f" and array.size:
            for label, values in SPRINKLES.items():
                yield f"{label}-{index}", {name: sprinkled(array, values, index)}
    for name, first in list(feeds.items())[:1]:
        if first.ndim:
            yield "empty-batch", {key: each[:0] for key, each in feeds.items() if each.shape[:1] == first.shape[:1]}
        if first.ndim > 1:
            yield "empty-last", {name: first[..., :0]}
        if first.ndim > 2:
            yield from ((f"short-{length}", {name: first[:, :length]}) for length in range(3))


def with_changed_feeds(op, build):
    recording = record(build)
    changed = {label: recording.feeds | change for label, change in changes(recording.feeds)}
    return replayed(recording, {label: feeds for label, feeds in changed.items() if (op, label) not in ACCIDENTAL})


for name, build in CASES.items():
    op, _, number = name.partition("-")
    # Some ops have dozens of cases, and compiling each for several shapes would take too long.
    if op not in ELEMENTWISE and (int(number) < 2 or int(number) % 4 == 0):
        EDGES[name] = cache(partial(with_changed_feeds, op, build))

# What neither of those reaches.

f32, wild = np.float32, np.float32([nan, inf, -inf, -0.0, 0, 1, nan])
lowest = np.finfo(f32).min
searched = f32(
    [[nan, 1, 3], [nan, nan, nan], [nan, -inf, -inf], [-inf, lowest, nan], [inf, -lowest, nan], [0, -0.0, 0]]
)
extremes = [edge_values(np.dtype(each)) for each in ("int8", "uint8", "int32", "int64")]

enter(
    "ranges",
    *(
        applied("Range", *f32(each))
        for each in [(0, 1, 0.02), (0, 0.3, 0.1), (1, -1, -0.04), (0.1, 9.1, 0.3), (2, 2, 1)]
    ),
    applied("Range", *np.float64([1, 1.3, 0.1])),
    applied("Range", *i32(2**31 - 3, -(2**31), -(2**30))),
    applied("LinSpace", f32(0), f32(inf), 3),
)
enter(
    "reshapes",
    *(
        applied("Reshape", floats(0, 3, 4), i32(*shape))
        for shape in [(0, -1), (-1, 0), (-1, 4), (0, -1, 2), (0, -1, 5)]
    ),
    applied("Reshape", floats(0, 0, 4), [0, -1]),
)
unfit = f32([[[1, 2], [2, 1]], [[4, 2], [2, 5]], [[0, 0], [0, 1]], [[1, 0], [0, -inf]], [[inf, 0], [0, 1]]])
enter(
    "unfit matrices",
    lambda feed: tf.linalg.band_part(tf.linalg.cholesky(feed(unfit)), -1, 0),
    applied("LogMatrixDeterminant", unfit),
    applied("Qr", f32([[-0.0, 1], [1, 2]])),
    lambda feed: tf.linalg.svd(feed(unfit), compute_uv=False),
)
enter("searches", *(applied(op, searched, 1) for op in ["ArgMax", "ArgMin", "Max", "Min"]))
enter(
    "orders",
    applied("UniqueWithCounts", wild),
    applied("ListDiff", wild, wild[:4:3]),
    *(applied(op, f32([[-inf, 0, 2, inf]]), wild[None]) for op in ["LowerBound", "UpperBound"]),
)
enter("casts of floats", *(applied("Cast", wild, DstT=to) for to in (tf.bool, tf.float16, tf.float64)))
enter("casts", *(applied("Cast", x, DstT=to) for x in extremes for to in (tf.int8, tf.uint64, tf.float32, tf.bool)))
for op in ["Sum", "Prod", "Max", "Min", "Cumsum", "Cumprod", "ArgMax", "ArgMin"]:
    enter(f"{op} of integers", *(applied(op, x, 0) for x in extremes))
enter("Mean of integers", *(applied("Mean", np.stack([x, x]), 0) for x in extremes[:3]))
enter("norms", applied("EuclideanNorm", np.uint8([200, 100]), 0), applied("EuclideanNorm", i32(50000, 50000), 0))
enter(
    "segments",
    *(applied(f"Segment{op}", searched.T, i32(0, 0, 2)) for op in ["Max", "Min"]),
    *(applied(f"UnsortedSegment{op}", searched.T, i32(0, 0, 2), 4) for op in ["Max", "Min"]),
    *(applied("TensorScatterSub", x, i32([0], [0]), x[-2:]) for x in extremes),
)
enter(
    "shapes that do not broadcast",
    *(applied(op, i32(1, 2), i32(1, 2, 3), incompatible_shape_error=False) for op in ["Equal", "NotEqual"]),
)
enter(
    "no elements",
    applied("Concat", 0, (floats(0, 2), floats(0, 2))),
    applied("ConcatOffset", 0, (i32(0, 3), i32(0, 3))),
    applied("ParallelConcat", ([[nan, inf]], [[-inf, -0.0]]), shape=[2, 2]),
    applied("UnravelIndex", i32(0), i32(1, 1)),
    applied("DenseBincount", [0, 9], 0, floats(0)),
    applied("CheckNumerics", floats(0), message=""),
    *(applied(op, i32(0, 2), dtype=tf.float32) for op in ["RandomUniform", "RandomStandardNormal", "TruncatedNormal"]),
)
enter(
    "draws with one outcome",
    applied("RandomUniformInt", [3], np.int32(2**31 - 2), np.int32(2**31 - 1)),
    applied("RandomShuffle", f32([nan])),
    applied("Multinomial", f32([[nan, inf, 0, -inf]]), 8),
)
enter(
    "one pixel",
    *(
        applied(f"Decode{op}", saved(np.uint8([[[255, 0, 1]]]), kind))
        for op, kind in [("Bmp", "BMP"), ("Png", "PNG"), ("Gif", "GIF"), ("Image", "GIF"), ("Jpeg", "PNG")]
    ),
)


def long_windows(feed, length, stride):
    """Windows of 4 on a shorter axis."""
    image, filters = feed(floats(2, length, 5, 2)), feed(floats(4, 2, 2, 3))
    results = [pool(image, [4, 2], stride, "VALID") for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)]
    results.append(tf.nn.conv2d(image, filters, stride, "VALID"))
    return results, tf.nn.conv2d(image, filters, stride, "SAME")


enter(
    "long windows", partial(long_windows, length=3, stride=1), partial(long_windows, length=1, stride=2), shapes="rank"
)


def passage(feed, gradients=True):
    """Edge values come through every kind of control flow."""
    results = []
    for x in map(feed, (wild, floats(0, 2))):
        chosen = tf.switch_case(feed(np.int32(-(2**31))), [lambda x=x: -x, lambda x=x: x * x])
        chosen = tf.cond(tf.reduce_sum(x) > 0, lambda x=x: -x, lambda chosen=chosen: chosen)
        rows = tf.map_fn(lambda row: row * row, chosen)
        pieces = tf.TensorArray(tf.float32, 1, dynamic_size=True, infer_shape=False).split(x, [0, x.shape[0]])
        results += [rows, pieces.concat(), pieces.size()]
        results += tf.gradients(rows, x) if gradients and x.shape[0] else []
    return results


def loop_without_trips(feed):
    def body(x):
        with tf.control_dependencies([raw.Assert(condition=False, data=[x])]):
            return [-x]

    return tf.while_loop(lambda x: tf.reduce_all(x < inf), body, [feed(wild)])


def optionals(feed):
    optional = raw.OptionalFromValue(components=[feed(wild), feed(floats(0, 2))])
    return raw.OptionalGetValue(optional=optional, output_types=[tf.float32] * 2, output_shapes=[None] * 2)


def derive(name, change, source):
    EDGES[name] = cache(lambda: {label: change(each) for label, each in EDGES[source]().items()})


enter("control flow 1", passage, loop_without_trips, version=1)
enter("control flow 1 forwards", partial(passage, gradients=False), version=1)
enter("control flow 2", passage, loop_without_trips, optionals, version=2)
derive("control flow lowered", lowered, "control flow 2")
derive("control flow twins", partial(renamed, names=TWINS), "control flow 1 forwards")
derive("stack twins", partial(renamed, names=TWINS), "stacks-0")
derive("TopK", partial(with_k_as_an_attr, k=3), "TopKV2-0")
