"""Uses of single TensorFlow ops, each as a function for `tensorflow_oracle.record`."""

import importlib
import io
import itertools
import os
from functools import partial

import numpy as np
from PIL import Image
from tensorflow_oracle import floats, tf

from flowgraph.formats.tensorflow import TABLE

raw = tf.raw_ops
Defun = importlib.import_module("tensorflow.python.framework.function").Defun
CASES = {}
# Today's TensorFlow runs these only on variables or on a GPU, or not at all. Each is held to its modern twin.
TWINS = {name: f"Ref{name}" for name in ["Enter", "Exit", "Merge", "Switch", "NextIteration", "Identity"]} | {
    "Const": "HostConst", "StackV2": "Stack", "StackPushV2": "StackPush", "StackPopV2": "StackPop",
    "StackCloseV2": "StackClose",
}  # fmt: skip
# These need several runs. tests/formats/tensorflow/test_variables.py compares them.
OF_VARIABLES = {name for name, entry in TABLE.items() if entry.function.func.__module__.endswith(".variables")}
# These reach outside a run. tests/capi/programs/tensorflow_calls.py compares them.
OUTSIDE = {"ReadFile", "WriteFile", "Abort"}
OUTSIDE |= OF_VARIABLES
# Each of these families has a file of tests with its name in tests/formats/tensorflow. Crosses are among strings.
OF_FAMILY = {
    family: {name for name, entry in TABLE.items() if entry.function.func.__module__.endswith(f".{family}")}
    for family in ("strings", "stateless", "lookups", "checkpoints", "crosses")
}
OUTSIDE = OUTSIDE.union(*OF_FAMILY.values())


def applied(op, *inputs, used=None, **attrs):
    """numpy inputs are fed, and Python ones are constants. A tuple is a list of inputs."""

    def build(feed):
        def tensor(x):
            if isinstance(x, tuple):
                return [tensor(each) for each in x]
            return feed(x) if isinstance(x, np.ndarray | np.generic) else x

        function = getattr(raw, op)
        names = [name for name in function.__signature__.parameters if name not in attrs]
        return tf.nest.flatten(function(**dict(zip(names, map(tensor, inputs))), **attrs))[:used]

    return build


def case(op, *inputs, **attrs):
    custom(op, applied(op, *inputs, **attrs))


def custom(op, build):
    CASES[next(name for n in itertools.count() if (name := f"{op}-{n}") not in CASES)] = build


def shaped(feed, array):
    """An input whose shape is known even if placeholders do not declare theirs."""
    return tf.ensure_shape(feed(array), np.shape(array))


def i32(*values):
    return np.array(values, np.int32)


x, y, cube, image = floats(3, 4), floats(3, 4, seed=1), floats(2, 3, 4), floats(2, 7, 6, 4)
edges = np.float32([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 1e-8, 7, 30, -30, 100, -100, np.inf, -np.inf])
finite = np.float32([0, 0.5, -0.5, 1, -1, 2.5, -7])
whole, divisors = i32(-7, 7, -7, 7, 0, 2**31 - 1), i32(2, -2, -2, 2, 3, 5)
flags = np.array([[True, False, True], [False, False, True]])

for op in """Neg Abs Sign Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf
    Erfc Sigmoid Relu Relu6 LeakyRelu Elu Selu Softplus Floor Ceil Rint Round Square Reciprocal Inv IsInf IsNan IsFinite
    ZerosLike OnesLike Identity Snapshot DeepCopy StopGradient PreventGradient DebugGradientIdentity""".split():  # noqa: SIM905
    case(op, edges)
    case(op, x.astype(np.float64))
for op in ["Neg", "Abs", "Sign", "Square", "Relu", "Relu6", "Round", "Invert", "ZerosLike", "OnesLike"]:
    case(op, whole)
for op in ["Softsign", "Softmax", "LogSoftmax", "L2Loss", "Shape", "Size", "Rank", "Squeeze", "Where"]:
    case(op, cube[:1])
for op in ["IsNan", "IsFinite", "Where"]:
    case(op, np.float32([np.nan, 0, 1]))
for op in """Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Mod TruncateDiv TruncateMod Maximum Minimum Less LessEqual
    Greater GreaterEqual Equal NotEqual SquaredDifference""".split():  # noqa: SIM905
    case(op, x * 5, y[0])
    if op != "RealDiv":
        case(op, whole, divisors)
for op in ["DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "Pow"]:
    case(op, finite[:, None], finite)
for op in """TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad ReluGrad Relu6Grad LeakyReluGrad EluGrad
    SeluGrad SoftplusGrad SoftsignGrad""".split():  # noqa: SIM905
    case(op, x, y * 5)
for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]:
    case(op, whole, divisors)
    case(op, np.uint8([1, 200, 255]), np.uint8([7, 1, 9]))
case("Atan2", edges[:, None], edges)
case("Pow", i32(2, -3, 0), i32(5, 3, 0))
case("Pow", np.int8([2, -3]), np.int8([7, 3]))
case("ApproximateEqual", x, x + y / 100, tolerance=0.01)
case("LogicalAnd", flags, flags[0])
case("LogicalOr", flags, flags[1])
case("LogicalNot", flags)
case("Add", np.array(["a", "é"], object), "b")
case("Equal", np.array(["a", "é"], object), "é")
case("AddN", (whole, whole, divisors))
case("AddN", (x,))
case("AccumulateNV2", (x, y), shape=[3, 4])
case("ClipByValue", x, -0.5, 0.25)
case("Select", flags[0], x, y)
case("Select", x > 0, x, y)
case("Select", np.bool_(False), x, y)
case("Select", flags[:, 0], flags, ~flags)
case("SelectV2", x[0] > 0, x, 2.0)
for dtype in [tf.int32, tf.bool, tf.float16, tf.float32]:
    case("Cast", x * 3, DstT=dtype)
case("Cast", whole, DstT=tf.uint8)
case("CheckNumerics", x, message="x")
case("CheckNumericsV2", x, message="x")
case("EnsureShape", x, shape=[None, 4])
case("PlaceholderWithDefault", x, shape=[None, 4])
case("PlaceholderWithDefault", [1, 2], shape=[None])
case("IdentityN", (x, whole, x))
case("Print", x, (whole,), first_n=0)

for op in ["Sum", "Prod", "Mean", "Max", "Min", "EuclideanNorm"]:
    case(op, cube, i32(0, -1))
    case(op, cube, 1, keep_dims=True)
    case(op, abs(cube), i32())
    case(op, np.int32(cube * 9), [1])
case("Sum", np.int8([100, 100]), 0)
case("Sum", i32(2**31 - 1, 1), 0)
case("Mean", floats(0, 2), 0)
case("Max", floats(0, 2), 0)
case("Max", np.zeros((0, 2), np.int16), 0)
for op in ["All", "Any"]:
    case(op, flags, [0])
    case(op, flags[:0], [0, 1])
for op in ["ArgMax", "ArgMin"]:
    case(op, cube, -2)
    case(op, flags, 1, output_type=tf.int32)
for op in ["Cumsum", "Cumprod"]:
    case(op, cube, 1)
    case(op, np.int16(cube * 3), np.int32(-1), exclusive=True, reverse=True)
case("TopKV2", np.round(cube), np.int32(3))
custom("unsorted_best", applied("TopKV2", np.round(floats(3, 40) * 4), np.int32(7), sorted=False))
case("TopKV2", whole, 6, sorted=False)
case("InTopKV2", x, i32(0, 3, 9), 2)
case("InTopK", x, i32(0, 3, 9), k=2)
case("NthElement", cube, np.int32(1))
case("NthElement", whole, 5, reverse=True)
case("Empty", i32(2, 3), dtype=tf.uint8, init=True)
case("SparseTensorDenseAdd", i32([0, 1], [2, 3], [0, 1]), y[0, :3], [3, 4], x)
case("Unique", i32(5, 1, 5, 2, 1))
case("UniqueWithCounts", np.float32([5, 1, 5, 2, 1]), out_idx=tf.int64)
case("ListDiff", i32(3, 1, 4, 1, 5), i32(1, 9))
case("MatMul", x, y.T)
case("MatMul", np.int32(x * 5), np.int32(y.T * 5), transpose_a=True, transpose_b=True)
case("BatchMatMul", cube, cube, adj_x=True)
case("BatchMatMulV2", cube, y, adj_y=True)
case("BatchMatMulV3", np.int8(cube * 40), np.int8(y.T * 40), Tout=tf.int32)
case("Einsum", (cube, y), equation="...ij,kj->...ki")
case("MatrixBandPart", cube, 1, -1)
case("MatrixBandPart", cube, np.int64(0), np.int64(1))
case("MatrixDeterminant", cube[..., :3])
case("Cross", cube[..., :3], cube[..., 1:])
case("Diag", x)
case("DiagPart", floats(2, 3, 2, 3))
case("Cholesky", np.tril(cube @ cube.mT + np.eye(3)))
for adjoint in (False, True):
    case("MatrixInverse", np.float32([[0, 2, 1], [1, 0, 3], [4, 1, 0]]), adjoint=adjoint)
    case("MatrixSolve", np.float64(cube[..., :3]), np.float64(cube[::-1]), adjoint=adjoint)
    for lower in (False, True):
        case("MatrixTriangularSolve", cube[..., :3] + 4, x, lower=lower, adjoint=adjoint)
case("Bucketize", np.append(edges, np.float32("nan")), boundaries=[-1, 0, 0.5, 7])
case("Bucketize", whole, boundaries=[-6.5, 7])
case("HistogramFixedWidth", x, np.float32([-1, 1]), np.int32(5))
for operation in ["a-b", "b-a", "intersection", "union"]:
    case("DenseToDenseSetOperation", i32([3, 1, 3], [2, 2, 2]), i32([1, -5], [2, 2]), set_operation=operation)
case("SparseToDense", i32([0, 1], [2, 3]), i32(3, 4), x[0, :2], -1.0)
case("SparseToDense", i32(0, 2), i32(3), True, False)
case("UnravelIndex", i32(22, 41, 0), i32(7, 6))
case("UnravelIndex", np.int32(7), i32(2, 2, 3))
custom("ParallelConcat", lambda feed: tf.parallel_stack([shaped(feed, x), shaped(feed, y)]))
case("FakeQuantWithMinMaxArgs", cube, min=-1.1, max=0.7, num_bits=4)
case("FakeQuantWithMinMaxVars", cube, np.float32(0.2), np.float32(1.5), narrow_range=True)
case("FakeQuantWithMinMaxVars", cube, np.float32(0), np.float32(0))
case("FakeQuantWithMinMaxVarsPerChannel", x, -abs(y[0]), abs(y[1]), num_bits=3)
for matrices in [cube, x.T]:
    diagonal = floats(*matrices.shape[:-2], 3)
    case("MatrixDiag", diagonal)
    case("MatrixDiagPart", matrices)
    case("MatrixSetDiag", matrices, diagonal)
    for version in ["V2", "V3"]:
        case(f"MatrixDiag{version}", diagonal, 0, -1, -1, 0.0)
        case(f"MatrixDiag{version}", diagonal, 0, *matrices.shape[-2:], 9.0)
        case(f"MatrixDiagPart{version}", matrices, 0, 0.0)
        case(f"MatrixSetDiag{version}", matrices, diagonal, 0)
for k, length in [(1, 3), (-1, 2), ([-1, 2], 3), ([1, 3], 3), ([-2, -1], 2)]:
    packed = floats(2, *(np.diff(np.ravel(k)) + 1), length)
    for version, options in [("V2", {}), ("V3", {}), ("V3", {"align": "LEFT_RIGHT"})]:
        case(f"MatrixDiag{version}", packed, k, -1, -1, 9.0, **options)
        case(f"MatrixDiagPart{version}", cube, k, 9.0, **options)
        case(f"MatrixSetDiag{version}", cube, packed, k, **options)
case("MatrixDiagV3", floats(4, 3), [-1, 2], 3, 5, 0.0, align="RIGHT_RIGHT")
case("MatrixDiagV3", floats(2), 1, -1, 3, 0.0)
for op in ["LowerBound", "UpperBound"]:
    case(op, i32([0, 3, 3, 9], [1, 2, 3, 4]), i32([3, 10], [0, 2]))
case("Bincount", i32(1, 3, 1, 7), 4, floats(0))
case("Bincount", i32(1, 3, 1, 7), np.int32(5), x[0])
custom("DenseBincount", lambda feed: tf.math.bincount(shaped(feed, i32(1, 3, 1)), binary_output=True))

case("ShapeN", (x, cube), out_type=tf.int64)
case("Fill", i32(2, 0, 3), 1.5)
case("Fill", [2], np.array("é", object))
case("BroadcastTo", x, i32(2, 3, 4))
case("Range", np.int32(7), -3, -4)
case("Range", np.float32(0.5), 3.0, 0.75)
case("LinSpace", np.float32(1), 2.0, 5)
case("LinSpace", 1.0, 2.0, np.int32(1))
case("Reshape", cube, [4, -1])
case("Reshape", floats(3, 0), i32(0, 5))
case("Reshape", floats(1), i32())
case("ExpandDims", x, np.int32(-1))
case("Squeeze", floats(1, 2, 1), axis=[-1])
case("Transpose", cube, [2, 0, 1])
case("Transpose", cube, i32(1, 2, 0))
case("Transpose", cube[:, :0], i32(2, 0, 1))
case("InvertPermutation", i32(2, 0, 1))
case("Tile", x, i32(2, 3))
case("Concat", 1, (x, y))
case("ConcatV2", (x, y, x), -2)
case("ConcatOffset", 1, (i32(2, 3), i32(2, 5), i32(2, 1)))
case("Pack", (x, y), axis=-1)
case("Pack", (x,))
case("Unpack", cube, num=3, axis=-2)
case("Unpack", cube[:1], num=1)
case("Split", -1, cube, num_split=2)
case("Split", 0, cube, num_split=1)
case("SplitV", cube, [1, -1, 0], 2, num_split=3)
case("SplitV", cube, i32(2, 1), 1, num_split=2)
case("Pad", x, i32([1, 0], [2, 3]))
case("PadV2", x, [[0, 1], [1, 0]], 7.0)
case("MirrorPad", x, [[2, 1], [0, 3]], mode="REFLECT")
case("MirrorPad", x, [[3, 1], [0, 4]], mode="SYMMETRIC")
case("ReverseV2", cube, i32(0, -1))
case("ReverseV2", cube, i32())
case("ReverseSequence", cube, i32(2, 0), seq_dim=1)
case("ReverseSequence", cube, i32(2, 0, 1), seq_dim=0, batch_dim=1)
custom("ReverseSequence", lambda feed: tf.reverse_sequence(shaped(feed, cube), feed(i32(4, 0, 2)), 2, 1))
case("Roll", cube, i32(1, -6), [0, 2])
case("BroadcastArgs", i32(3, 1), i32(2, 1, 4))
for shapes in [([3, 1], [2, 1, 4]), ([1, 2], [1, 2]), ([], [2, 1]), ([1, 1, 3], [1, 3]), ([1], [])]:
    case("BroadcastGradientArgs", *(i32(*each) for each in shapes))

case("Slice", cube, i32(1, 0, 2), i32(1, -1, 2))
case("Slice", cube, [2, 0, 0], [0, 1, -1])
for key in np.s_[
    1, -1, 1:, ::-1, -9::-1, 9:-9:-2, (..., 1), (None, 0, ..., None), (0, slice(None), -1), (..., 0, None, -2),
    (slice(None), slice(1, None), slice(None, None, -3)), (slice(1, 0), ...), (1, None, 2, 3),
]:  # fmt: skip
    custom("StridedSlice", lambda feed, key=key: feed(cube)[key])
    custom("StridedSliceGrad", lambda feed, key=key: tf.gradients(tf.sin((source := feed(cube))[key]), source))
for step in [-2, 2]:
    custom(
        "StridedSlice",
        lambda feed, step=step: feed(cube)[shaped(feed, np.int32(-1)), :, :: shaped(feed, np.int32(step))],
    )
    custom(
        "StridedSlice",
        lambda feed, step=step: feed(cube)[..., shaped(feed, np.int32(-9)) :: shaped(feed, np.int32(step))],
    )
case("TensorStridedSliceUpdate", cube, [1, 0], [2, 3], [1, 2], floats(2, 4), shrink_axis_mask=1)

case("Gather", x, i32([2, 0], [1, 1]))
case("GatherV2", cube, np.int64(3), -1)
case("GatherV2", cube, i32([2, 0], [1, 1]), 1, batch_dims=1)
case("GatherV2", cube, i32([3, 0], [1, 1]), 2, batch_dims=1)
case("GatherV2", cube, i32(2, 0), 1, batch_dims=1)
case("GatherNd", cube, i32([1, 2], [0, 0]))
case("GatherNd", cube, i32(1, 2, 3))
custom("GatherNd", lambda feed: tf.gather_nd(feed(x), tf.zeros([2, 0], tf.int32)))
case("ScatterNd", i32([1], [3], [1]), x, [5, 4])
case("TensorScatterUpdate", x, i32([1, 2], [0, 0]), floats(2))
for op in ["TensorScatterAdd", "TensorScatterSub", "TensorScatterMax", "TensorScatterMin"]:
    case(op, x, i32([1], [0], [1]), y)
case("Where", flags)
for axis in [-1, 0, 1]:
    case("OneHot", i32([0, -1], [2, 5]), np.int32(3), 2.0, -1.0, axis=axis)
for op in ["Sum", "Prod", "Max", "Min"]:
    case(f"UnsortedSegment{op}", cube, i32([0, 3, -1], [3, 1, 0]), 5)
    case(f"UnsortedSegment{op}", whole, i32(0, 0, 2, 2, 2, 3), np.int32(4))
for op in ["Sum", "Prod", "Max", "Min", "Mean"]:
    case(f"Segment{op}", x, i32(0, 0, 2))
for op in ["SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"]:
    case(op, x, i32(2, 0, 0, 1), i32(0, 0, 2, 2))


def spectra(feed):
    signal = feed(floats(2, 6))
    halves = [raw.RFFT(input=signal, fft_length=[length]) for length in (5, 6)]
    whole = raw.IFFT(input=raw.Complex(real=signal, imag=feed(floats(6))))
    results = [raw.IRFFT(input=halves[1], fft_length=[length]) for length in (4, 7)]
    return results + [
        part(z) for z in (halves[0], raw.FFT(input=whole)) for part in (tf.math.real, tf.math.imag, tf.abs)
    ], tf.math.angle(whole)


custom("spectra", spectra)
case("DynamicStitch", (i32(0, 3, 1), np.int32(2), i32([1])), (x, y[0], y[None, :1]))
case("ParallelDynamicStitch", (i32(0, 3, 1), i32(2)), (x, y[:1]))
case("DynamicPartition", cube, i32([0, 2, 2], [0, 0, 2]), num_partitions=3)

volume, explicit = floats(1, 5, 4, 6, 2), {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 1, 0, 0]}
for padding in [{"padding": "SAME"}, {"padding": "VALID"}, explicit]:
    for stride, dilation in [(1, 1), (2, 1), (4, 1), (1, 2)]:
        window = {"strides": [1, stride, stride, 1], **padding}
        dilated = {"dilations": [1, dilation, dilation, 1], **window}
        case("Conv2D", image, floats(3, 2, 4, 5).tolist(), **dilated)
        if dilation == 1:
            case("DepthwiseConv2dNative", image, floats(3, 2, 4, 2).tolist(), **window)
            case("MaxPool", image, ksize=[1, 3, 2, 1], **window)
            spare = {"SAME": [2, 1], "VALID": [0, 0], "EXPLICIT": [1, 1]}[padding["padding"]]
            grid = [(size + more - kernel) // stride + 1 for size, more, kernel in zip([7, 6], spare, [3, 2])]
            for op, channels in [("Conv2DBackpropInput", 2), ("DepthwiseConv2dNativeBackpropInput", 8)]:
                case(op, [2, 7, 6, 4], floats(3, 2, 4, 2).tolist(), floats(2, *grid, channels), **window)
for padding in ["SAME", "VALID"]:
    case("AvgPool", image, ksize=[1, 3, 2, 1], strides=[1, 2, 3, 1], padding=padding)
    case("MaxPoolV2", image, [1, 2, 2, 1], [1, 2, 1, 1], padding=padding)
    case("Conv3D", volume, floats(2, 3, 2, 2, 3), strides=[1, 2, 1, 2, 1], padding=padding)
    for op in ["MaxPool3D", "AvgPool3D"]:
        case(op, volume, ksize=[1, 2, 3, 2, 1], strides=[1, 2, 1, 2, 1], padding=padding)
custom("Conv2D", lambda feed: tf.nn.conv2d(shaped(feed, image), floats(2, 2, 2, 6), 1, "SAME"))


def window_gradients(feed, padding):
    data, filters = shaped(feed, image), shaped(feed, floats(3, 2, 4, 5))
    pools = [pool(data, [3, 2], [2, 3], padding) for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)]
    convolved = tf.nn.conv2d(data, filters, [3, 1], padding)
    return [*(tf.gradients(each**2, data)[0] for each in pools), *tf.gradients(convolved**2, filters)]


def layer_gradients(feed, layer):
    data, weights = shaped(feed, image), shaped(feed, floats(4))
    return [each for each in tf.gradients(tf.sin(layer(data, weights)), [data, weights]) if each is not None]


def normalised(data, weights):
    operands = {"x": data, "scale": weights, "offset": -weights, "mean": tf.ones(4), "variance": tf.fill([4], 2.0)}
    ops = [(raw.FusedBatchNorm, True), (raw.FusedBatchNormV2, False), (raw.FusedBatchNormV3, True)]
    return sum(op(**operands, is_training=is_training)[0] for op, is_training in ops)


LAYERS = {
    "depthwise": lambda data, w: tf.nn.depthwise_conv2d(data, floats(3, 2, 4, 2) * w[:, None], [1, 2, 2, 1], "SAME"),
    "volume": lambda data, w: tf.nn.conv3d(
        tf.stop_gradient(data[:, None]), floats(1, 2, 3, 4, 4) * w, [1] * 5, "VALID"
    ),
    "bilinear": lambda data, w: tf.image.resize(data, [9, 4]),
    "nearest": lambda data, w: tf.compat.v1.image.resize_nearest_neighbor(data, [3, 11], align_corners=True),
    "normalised": normalised,
}
for label, layer in LAYERS.items():
    custom(f"{label}_gradients", partial(layer_gradients, layer=layer))
for padding in ["SAME", "VALID"]:
    custom("window_gradients", partial(window_gradients, padding=padding))
case(
    "Conv3DBackpropInputV2",
    [1, 9, 4, 6, 3],
    floats(3, 2, 2, 3, 2).tolist(),
    volume,
    strides=[1, 2, 1, 1, 1],
    padding="SAME",
)
case("BiasAdd", image, floats(4))
case("BiasAddV1", x, floats(4))
case("BiasAddGrad", image)
case("BiasAddGrad", np.uint8(abs(image) * 50))
statistics = floats(4), floats(4, seed=1), floats(4, seed=2), abs(floats(4, seed=3))
for op in ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"]:
    case(op, image, *statistics, is_training=False, epsilon=0.01, used=1)
    case(op, image, *statistics[:2], floats(0), floats(0), used=3)
    case(op, image, *statistics, exponential_avg_factor=0.25, used=3)
case("FusedBatchNormV3", np.float16(image), *statistics, is_training=False, used=1)
case("LRN", image, depth_radius=1, bias=2.0, alpha=0.3, beta=0.75)
case("SoftmaxCrossEntropyWithLogits", x, abs(y))
case("SparseSoftmaxCrossEntropyWithLogits", x, i32(3, 0, 1))

for op in ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"]:
    for mode in [{}, {"align_corners": True}, {"half_pixel_centers": True}]:
        for size in [[13, 4], [1, 15]]:
            case(op, image, i32(*size), **mode)
case("ResizeBilinear", np.uint8(abs(image) * 50), [3, 9])
regions = np.float32([[0, 0, 1, 1], [0.9, 0.1, 0.2, 0.7], [-0.2, 0.3, 0.8, 1.4]])
for method in ["bilinear", "nearest"]:
    case("CropAndResize", image, regions, i32(1, 0, 1), [4, 3], method=method, extrapolation_value=9.0)
    case("CropAndResize", image, regions, i32(1, 0, 1), i32(1, 2), method=method)
case("CropAndResize", image, regions[:0], i32(), [2, 2])
case("SpaceToDepth", image[:, 1:], block_size=3)
case("DepthToSpace", image, block_size=2)
case("SpaceToBatch", image, i32([1, 0], [1, 1]), block_size=2)
case("SpaceToBatchND", image, [3, 2], i32([1, 1], [0, 2]))
case("SpaceToBatchND", image, [2], [[0, 1]])
case("BatchToSpace", floats(8, 2, 3, 2), i32([1, 0], [0, 2]), block_size=2)
case("BatchToSpaceND", floats(6, 2, 3, 2), [3, 2], i32([1, 1], [0, 2]))
corners = abs(floats(30, 2))
boxes, scores = np.hstack([corners, corners + abs(floats(30, 2, seed=1)) + 0.5]), np.round(floats(30), 1)
case("NonMaxSuppression", boxes, scores, 30, iou_threshold=0.25)
case("NonMaxSuppressionV2", boxes[:, [2, 3, 0, 1]], scores, np.int32(4), 0.25)
case("NonMaxSuppressionV3", boxes, scores, 30, 0.25, np.float32(0.2))
case("NonMaxSuppressionV3", boxes[:0], scores[:0], 3, 0.25, 0.0)
for padded in [False, True]:
    case("NonMaxSuppressionV4", boxes, scores, 20, 0.25, 0.0, pad_to_max_output_size=padded)
    case("NonMaxSuppressionV5", boxes, scores, 20, 0.25, 0.0, 0.0, pad_to_max_output_size=padded)

state, parameters = (floats(3, 2), floats(3, 2, seed=1)), (floats(6, 8), *floats(3, 2, seed=2), floats(8))
for options in [{}, {"use_peephole": True, "cell_clip": 0.5}]:
    case("LSTMBlockCell", x, *state, *parameters, **options)
    case("BlockLSTM", np.int64(2), cube, *state, *parameters, **options)
    case("BlockLSTMV2", np.int64(2), cube, *state, *parameters, **options)
case("GRUBlockCell", x, state[0], floats(6, 4), floats(6, 2), floats(4), floats(2))


def lists(feed):
    kind = {"element_dtype": tf.float32}
    row, rows, where = {"element_shape": [4], **kind}, feed(x), feed(i32(3, 0, 1))
    pushed = raw.TensorListPushBack(input_handle=raw.EmptyTensorList(max_num_elements=-1, **row), tensor=rows[0])
    filled = raw.TensorListFromTensor(tensor=rows, element_shape=[4])
    popped, last = raw.TensorListPopBack(input_handle=filled, **row)
    reserved = raw.TensorListReserve(element_shape=-1, num_elements=5, **kind)
    variants = [
        pushed,
        popped,
        filled,
        reserved,
        raw.TensorListSetItem(input_handle=filled, index=1, item=last),
        raw.TensorListSetItem(input_handle=filled, index=4, item=last, resize_if_index_out_of_bounds=True),
        raw.TensorListScatter(tensor=rows, indices=where, element_shape=[4]),
        raw.TensorListScatterV2(tensor=rows, indices=where, element_shape=[4], num_elements=6),
        raw.TensorListScatterIntoExistingList(input_handle=filled, tensor=rows, indices=where),
        raw.AddN(inputs=[filled, filled]),
        raw.ZerosLike(x=filled),
        *(raw.TensorListResize(input_handle=each, size=size) for each in (filled, popped) for size in (0, 1, 5)),
    ]
    pieces = raw.TensorListSplit(tensor=rows, element_shape=[-1, 4], lengths=[2, 0, 1])
    return [
        [raw.TensorListStack(input_handle=each, **row) for each in variants],
        [raw.TensorListLength(input_handle=each) for each in variants],
        [raw.TensorListGetItem(input_handle=each, index=1, **row) for each in (filled, reserved)],
        [raw.TensorListGather(input_handle=each, indices=[2, 2, 0], **row) for each in (filled, reserved)],
        [raw.TensorListElementShape(input_handle=each, shape_type=tf.int32) for each in (filled, reserved)],
        raw.OptionalHasValue(optional=raw.OptionalNone()),
        raw.TensorListConcat(input_handle=pieces, **kind),
        raw.TensorListConcatV2(input_handle=pieces, element_shape=[-1, 4], leading_dims=np.int64([]), **kind),
    ]


def stacks(feed):
    stack, array = raw.StackV2(max_size=-1, elem_type=tf.float32), raw.TensorArrayV3(size=1, dtype=tf.float32)
    results = [raw.StackPushV2(handle=stack, elem=feed(x))]
    for step in [lambda: raw.StackPushV2(handle=stack, elem=feed(cube))] + 2 * [
        lambda: raw.StackPopV2(handle=stack, elem_type=tf.float32)
    ]:
        with tf.control_dependencies(results[-1:]):
            results.append(step())
    with tf.control_dependencies(results[-1:]):
        closed = [raw.StackCloseV2(handle=stack), raw.TensorArrayCloseV3(handle=array.handle), tf.no_op()]
    with tf.control_dependencies(closed):
        return [tf.identity(each) for each in results]


def functions(feed):
    @tf.function(autograph=False)
    def pure(a, b):
        values, indices = tf.nn.top_k(a, 2)
        return tf.split(values, 2, axis=1)[1] + 1, indices, b

    @tf.function(autograph=False)
    def checked(a, i):
        def halved():
            tf.Assert(i >= 0, [i])
            tf.print(i, output_stream="file://" + os.devnull)
            return a / 2

        chosen = tf.switch_case(i, [lambda: a, halved]), tf.switch_case(i - 5, [lambda: a, lambda: -a])
        return chosen, tf.cond(i > 0, halved, lambda: a), tf.while_loop(lambda k: k < 3, lambda k: [k + i], [0])

    @Defun(tf.float32, out_names=["sum", "difference"])
    def inner(a):
        return a + 1, a - 1

    @Defun(tf.float32)
    def outer(a):
        plus, minus = inner(a)
        return minus * 2 + plus

    return pure(feed(x), feed(whole)), checked(feed(x), shaped(feed, np.int32(1))), outer(feed(x))


custom("lists", lists)
custom("stacks", stacks)
custom("functions", functions)


def chained_gradient_writes(feed):
    gradient = tf.TensorArray(tf.float32, 2).write(1, feed(x)).grad("source")
    return gradient.write(1, feed(x)).write(1, feed(y)).read(1)


def partly_set_pieces(feed):
    pieces = raw.TensorListReserve(element_shape=[-1, 4], num_elements=3, element_dtype=tf.float32)
    pieces = raw.TensorListSetItem(input_handle=pieces, index=1, item=feed(x))
    sizes = {"element_shape": [-1, 4], "leading_dims": np.int64([2, 3, 1])}
    return raw.TensorListConcatV2(input_handle=pieces, element_dtype=tf.float32, **sizes)


custom("TensorArrayGradV3", chained_gradient_writes)
custom("TensorListConcatV2", partly_set_pieces)

# Bits, fed axes and factors.

for source, target in [
    (x, tf.int32),
    (x, tf.uint8),
    (x[:, :2], tf.int64),
    (whole, tf.int16),
    (np.int8([[-1, 2]]), tf.uint16),
]:
    case("Bitcast", source, type=target)
case("Copy", x)
case("CopyHost", whole)
case("Split", np.int32(-1), cube, num_split=2)
case("Split", np.int32(1), cube, num_split=1)
case("SplitV", cube, i32(1, -1, 0), np.int32(2), num_split=3)
case("Lu", floats(2, 4, 4))
case("Lu", floats(5, 5).astype(np.float64), output_idx_type=tf.int64)
case("LogMatrixDeterminant", floats(2, 4, 4))
case("LogMatrixDeterminant", np.float32([[1, 2], [2, 4]]))
case("Svd", cube, compute_uv=False, used=1)
case("Qr", cube)
case("Qr", x.T, full_matrices=True)
case("Qr", np.float16(x))
case("MatrixInverse", np.float16(floats(2, 3, 3) + 4 * np.eye(3)))
case("MatrixSolveLs", cube, floats(2, 3, 2), np.float64(0.5))
case("MatrixSolveLs", np.float64([[1, 2], [2, 4], [3, 6]]), np.float64(x), np.float64(0.5), fast=False)


def singular_vectors(feed, matrix, full):
    """A pair of them may have either sign."""
    s, u, v = raw.Svd(input=feed(matrix), full_matrices=full)
    product = tf.matmul(u[..., :3] * s[..., None, :], v[..., :3], adjoint_b=True)
    return s, abs(u), abs(v), product


custom("Svd", partial(singular_vectors, matrix=cube, full=False))
custom("Svd", partial(singular_vectors, matrix=x.T.astype(np.float64), full=True))

# Gamma functions.

spots = np.array([1e-6, 0.03, 0.5, 1, 1.4, 2, 3.5, 9.9, 10, 47, 300, 0, -0.3, -1, -2.75, -5.5])
case("Lgamma", np.float32(spots))
case("Digamma", np.float32(spots))
case("Zeta", np.array([0.5, 1, 1.01, 2, 3, 7.5, 40])[:, None], spots[1:])
case("Polygamma", np.array([0, 1, 2, 5, 1.5])[:, None], spots[1:])
case("Igamma", np.float32(spots[:, None]), np.float32(spots))
case("Igammac", spots[:, None], spots)
case("Betainc", *np.meshgrid(spots[1:-3], spots[1:-3], [0, 0.01, 0.4, 0.93, 1, 1.5]))

# Images.

colours = np.concatenate([abs(floats(2, 3, 4, 3)) / 3, np.float32(np.indices((2, 2, 2)).T.reshape(2, 1, 4, 3))], 1)
case("RGBToHSV", colours)
case("HSVToRGB", colours)
for amount in np.float32([0.3, -0.8, 1]):
    case("AdjustHue", colours * 255, amount)
    case("AdjustSaturation", colours, amount * 2)
case("AdjustContrastv2", colours, np.float32(1.7))
for size, aligned in [(i32(3, 10), False), ([3, 4], True), ([10, 1], True)]:
    case("ResizeArea", image, size, align_corners=aligned)
for number, name in enumerate(["lanczos3", "triangle", "box", "gaussian", "keyscubic", "mitchellcubic", "lanczos1"]):
    moves = np.float32([0.45, 1.5]), np.float32([0.25, -1] if number % 2 else [0, 0])
    case("ScaleAndTranslate", image, [4, 9], *moves, kernel_type=name, antialias=number % 3 != 1)
for padding in ("SAME", "VALID"):
    case("ExtractImagePatches", image, ksizes=[1, 3, 2, 1], strides=[1, 2, 1, 1], rates=[1, 1, 3, 1], padding=padding)
    window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": padding}
    case("MaxPoolWithArgmax", np.round(image), include_batch_in_index=padding == "SAME", **window)
    pixels = np.int64(image * 3) + 2**60 if padding == "SAME" else np.int16(image * 3)
    case("Dilation2D", image, floats(3, 2, 4), strides=[1, 2, 1, 1], rates=[1, 1, 3, 1], padding=padding)
    custom("integer_pools", lambda feed, a=pixels, w=window: raw.MaxPoolWithArgmax(input=feed(a), **w))


def integer_windows(feed):
    """The products wrap around."""
    pixels, filters = feed(np.int32(image * 1e8)), shaped(feed, np.int32(floats(2, 3, 4, 4) * 1e8))
    return [
        tf.nn.conv2d(pixels, filters, 2, "SAME"),
        tf.nn.conv2d_transpose(pixels, filters, [2, 13, 12, 4], 2, "SAME"),
        tf.nn.max_pool2d(pixels, 2, 2, "SAME"),
        tf.nn.dilation2d(pixels, filters[..., 0], [1, 1, 1, 1], "SAME", "NHWC", [1, 1, 1, 1]),
    ]


custom("integer_windows", integer_windows)
outlines = np.sort(floats(2, 12, 2, 2) * 0.6 + 0.5, 2).reshape(2, 12, 4)
case("DrawBoundingBoxes", image, outlines)
case("DrawBoundingBoxesV2", np.float16(image[..., :3]), outlines[..., [0, 3, 2, 1]] % 1, x)
case("DrawBoundingBoxesV2", image[..., :1], outlines, x[:0])

distinct = floats(30, seed=2)
case("NonMaxSuppressionV5", boxes, abs(distinct), 20, 0.25, 0.3, 0.5)
case("NonMaxSuppressionV5", boxes, distinct, 40, 0.25, -np.inf, np.float32(0.1), pad_to_max_output_size=True)
case("NonMaxSuppressionV5", boxes, scores, 20, 0.25, 0.0, np.float32(0))
case("NonMaxSuppressionWithOverlaps", abs(floats(30, 30)), scores, 20, 1.5, -0.5)
for sets, total, padded in [(1, 5, False), (3, 60, False), (1, 20, True)]:
    corners_of_sets = boxes.reshape(2, -1, sets, 4) / 2
    votes = floats(2, 15 // sets, 3)
    limits = 4, np.int32(total), 0.25, -0.5
    case("CombinedNonMaxSuppression", corners_of_sets, votes, *limits, pad_per_class=padded, clip_boxes=sets == 1)

# Sequences of labels.

for merged in (False, True):
    case("CTCGreedyDecoder", floats(9, 3, 3), i32(9, 0, 5), merge_repeated=merged, blank_index=merged - 1)
    case("CTCBeamSearchDecoder", floats(12, 3, 4), i32(12, 3, 7), beam_width=3, top_paths=2, merge_repeated=merged)
case("CTCBeamSearchDecoder", floats(20, 16, 6), np.full(16, 20, np.int32), beam_width=5, top_paths=5)


def loops_in_control_flow(feed):
    """The ops that become loops, in a loop and in a branch that is not taken."""

    def work(a):
        chosen = raw.NonMaxSuppressionWithOverlaps(
            overlaps=a, scores=a[0], max_output_size=2, overlap_threshold=9.0, score_threshold=-9.0
        )
        return tf.math.igamma(abs(a), 1.0) + tf.linalg.lu(a)[0] + tf.cast(chosen[0], tf.float32)

    def body(a):
        return [tf.cond(a[0, 0] > 0.5, lambda: work(a), lambda: a + 1)]

    return tf.while_loop(lambda a: True, body, [shaped(feed, floats(3, 3))], maximum_iterations=4)


def beams_in_a_function(feed):
    search = partial(raw.CTCBeamSearchDecoder, sequence_length=[5], beam_width=4, top_paths=2)
    return tf.function(lambda scores: search(inputs=scores)[1:], autograph=False)(feed(floats(5, 1, 3)))


custom("inner_loops", loops_in_control_flow)
custom("inner_beams", beams_in_a_function)

# Bytes.


def strings(*items):
    return np.array(items, object)


def saved(pixels, kind, mode=None, **options):
    picture = Image.fromarray(pixels)
    picture.convert(mode or picture.mode).save(stream := io.BytesIO(), kind, **options)
    return np.array(stream.getvalue(), object)


photo = np.uint8(np.cumsum(abs(floats(18, 21, 4)), 1) * 9)
rgb, grey = photo[..., :3], photo[..., 0]
for channels in (0, 1, 3):
    case("DecodeJpeg", saved(rgb, "JPEG"), channels=channels, dct_method="INTEGER_ACCURATE")
    case("DecodePng", saved(photo, "PNG"), channels=channels)
case("DecodeJpeg", saved(grey, "JPEG"), dct_method="INTEGER_ACCURATE")
for file in [saved(rgb, "PNG", "P"), saved(photo, "PNG", "LA"), saved(np.uint16(grey) * 250, "PNG")]:
    case("DecodePng", file)
    case("DecodePng", file, channels=4)
case("DecodePng", saved(rgb, "PNG", "P", transparency=3))
case("DecodePng", saved(grey, "PNG", transparency=3))
case("DecodeBmp", saved(rgb, "BMP"), channels=3)
case("DecodeBmp", saved(grey, "BMP"))
animation = saved(rgb, "GIF", save_all=True, append_images=[Image.fromarray(255 - rgb)])
case("DecodeGif", animation)
for file, expands in [(animation, True), (animation, False), (saved(rgb, "PNG"), True)]:
    case("DecodeImage", file, expand_animations=expands)


def written_and_read(feed, op, *inputs, **attrs):
    """Two encoders need not write the same bytes."""
    (file,) = applied(op, *inputs, **attrs)(feed)
    return raw.DecodeJpeg(contents=file, dct_method="INTEGER_ACCURATE")


for op, inputs, attrs in [
    ("EncodePng", [photo], {}),
    ("EncodePng", [grey[..., None]], {"compression": 1}),
    ("EncodeJpeg", [rgb], {}),
    ("EncodeJpeg", [rgb], {"quality": 40, "progressive": True, "chroma_downsampling": False}),
    ("EncodeJpeg", [grey[..., None]], {"format": "grayscale"}),
    ("EncodeJpegVariableQuality", [rgb, np.int32(80)], {}),
]:
    custom(op, lambda feed, op=op, inputs=inputs, attrs=attrs: written_and_read(feed, op, *inputs, **attrs))

case("DecodeCSV", strings('1,2.5,"a,""b"', " -3,,", "4,1e3,\xe9"), (i32(), np.float32([7]), strings("none")))
case("DecodeCSV", strings('"a;x;NA')[None], (strings(""), np.int64([5])), field_delim=";", use_quote_delim=False,
     na_value="NA", select_cols=[0, 2])  # fmt: skip
for dtype, little in [(tf.uint8, True), (tf.int16, False), (tf.float32, True)]:
    case("DecodeRaw", strings(b"\xff\x00\x80?abc\x00", b"12345678"), out_type=dtype, little_endian=little)
