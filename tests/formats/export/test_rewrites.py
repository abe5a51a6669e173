"""Each rewrite gives what the op's kernel gives, at the oldest opset that can say it and at the default."""

import numpy as np
import onnxruntime
import pytest
from exporting import assert_exports, exported

import flowgraph as fg
from flowgraph.control.structured import CHECK_PREDICATE
from flowgraph.formats.export import list_ops
from flowgraph.formats.export.rules import RULES
from flowgraph.formats.export.translation import PASSED_ON
from flowgraph.ops import registry


def floats(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(*shape, dtype="int64"):
    return (floats(*shape) * 9).astype("int64").astype(dtype)


X, IMAGE = floats(3, 5), floats(1, 4, 6, 8)
SIZES = np.array([1e-300, 1e-12, 0.03, 0.4, 0.99, 1, 1.5, 4.2, 30, 1e12, 1e200, np.inf])
DOUBLES = np.concatenate([SIZES, -SIZES, [0, np.nan]])
DIVIDENDS, DIVISORS = np.array([[7], [-7], [0], [2**60 + 1], [1 - 2**63]]), np.array([2, -2, 7, -1])
IN_FLOAT64 = (
    "Acos Acosh Asin Asinh Atan Atanh Cosh Elu Erf Expm1 HardSigmoid LeakyRelu Log1p Selu Sinh Softplus Softsign Tan "
    "ThresholdedRelu"
)

# The oldest opset, an op, its inputs, and its attributes. Arrays are fed, and lists are constants.
CASES = [
    *((13, op, [DOUBLES], {}) for op in IN_FLOAT64.split()),
    *((13, op, [floats(9, dtype="float64")], {}) for op in ("Gelu", "HardSwish", "Mish", "Mean")),
    *((13, op, [X], {}) for op in ("Gelu", "HardSwish", "Mish", "Swish", "Expm1")),
    *((13, op, [DIVIDENDS, DIVISORS], {}) for op in ("FloorDiv", "Mod")),
    *((13, op, [np.array([[1], [-7.5], [0]]), np.array([0.1, -2, 2.5, 0, np.inf])], {}) for op in ("FloorDiv", "Mod")),
    *((13, op, [x], {}) for op in ("Log2", "Log10", "Cbrt") for x in (DOUBLES, X)),
    *((13, op, [x[:, None], x], {}) for op in ("Atan2", "Hypot") for x in (np.append(DOUBLES, -0.0), X[0])),
    (13, "Mod", [DIVIDENDS, DIVISORS], {"fmod": 1}),
    (13, "Unbroadcast", [IMAGE, np.array([4, 1, 8])], {}),
    (13, "Unbroadcast", [X, [1]], {}),
    (16, "ScatterAdd", [[3, 4], np.array([1, -1, 1, 1, 0]), X], {"axis": -1}),
    (13, "Gemm", [IMAGE, floats(2, 6), floats(2)], {"transA": 1, "transB": 1, "alpha": 2.0, "beta": 0.5}),
    (13, "Gemm", [X, X.T, np.float32([np.nan])], {"beta": 0.0}),
    (13, "Gemm", [integers(2, 3), integers(3, 2)], {}),
    (13, "GatherND", [X, np.int32([[2, 1]])], {}),
    (13, "HammingWindow", [np.array(7)], {"periodic": 0, "alpha": 0.6}),
    (13, "Split", [X], {"axis": 1, "num_outputs": 3}),
    (13, "Pad", [X, [1, 2], None, [-1]], {}),
    (13, "Shape", [IMAGE], {"start": 1, "end": -1}),
    (13, "Reshape", [floats(2, 0), np.array([0, 7])], {"allowzero": 1}),
    (13, "Reshape", [X, np.array([5, -1])], {"allowzero": 1}),
    (13, "ReduceMean", [IMAGE, [1, -1]], {"keepdims": 0, "noop_with_empty_axes": 1}),
    (13, "ReduceMax", [X > 1, np.array([1])], {}),
    (13, "ReduceMin", [floats(2, 0) > 1, [1]], {}),
    (13, "ReduceSum", [np.int32([2**31 - 1, 5])], {}),
    (13, "LayerNormalization", [X, floats(5)], {}),
    (13, "MeanVarianceNormalization", [IMAGE], {"epsilon": 0.1}),
    (16, "GridSample", [IMAGE, floats(1, 2, 2, 2)], {}),
    (13, "Where", [X > 0, X > 1, X < -1], {}),
    (13, "Add", [np.int8([100]), np.int8([100])], {}),
    (13, "Max", [integers(4, dtype="int16"), np.int16([1])], {}),
    (13, "Relu", [integers(6)], {}),
    (13, "Pow", [X, np.int8([2])], {}),
    (13, "NonZero", [np.array([0, 1e-300, 2])], {}),
    (13, "OneHot", [np.int32([2, 0]), np.array(3, "int32"), np.array([False, True])], {}),
    (13, "Einsum", [IMAGE, floats(8, 2)], {"equation": "...ij,...jk->...ik"}),
    *((13, op, [integers(1, 4, 2, 6)], {"blocksize": 2, "mode": mode})
      for op in ("DepthToSpace", "SpaceToDepth") for mode in ("DCR", "CRD")),
    (13, "Conv", [IMAGE, floats(2, 4, 2, 3)], {"auto_pad": "SAME_LOWER", "dilations": (3, 2), "strides": (1, 2)}),
    (13, "MaxPool", [IMAGE], {"auto_pad": "SAME_UPPER", "dilations": (2, 2), "kernel_shape": (3, 2)}),
    *((13, "flowgraph.SolveTriangle", [floats(2, 3, 3) + 4, floats(3, 2)], {"upper": upper}) for upper in (0, 1)),
    (13, "flowgraph.Solve", [np.float64([[0, 2, 1], [1, 0, 3], [4, 1, 0]]), floats(2, 3, 4, dtype="float64")], {}),
    (13, "flowgraph.Cholesky", [np.tril(floats(2, 3, 3) / 9 + 4 * np.eye(3, dtype="float32"))], {}),
    (13, "Conv", [IMAGE, floats(2, 4, 1, 1)], {"auto_pad": "SAME_UPPER", "strides": (2, 4)}),
    (13, "MaxPool", [IMAGE], {"auto_pad": "SAME_UPPER", "strides": (5, 4), "kernel_shape": (2, 2)}),
    (13, "AveragePool", [IMAGE], {"auto_pad": "SAME_UPPER", "strides": (2, 2), "kernel_shape": (1, 1)}),
    (13, "GRU", [floats(2, 3, 4), floats(1, 6, 4), floats(1, 6, 2)], {"layout": 1, "hidden_size": 2, "outputs": 2}),
]  # fmt: skip


def one_node(op, inputs, attributes, is_open=False):
    b, feeds = fg.GraphBuilder(), {f"in{i}": each for i, each in enumerate(inputs) if isinstance(each, np.ndarray)}
    fed = {name: b.placeholder(name, x.dtype, [None] * x.ndim if is_open else x.shape) for name, x in feeds.items()}
    outputs = b.op(op, *(fed.get(f"in{i}", each) for i, each in enumerate(inputs)), name="culprit", **attributes)
    return b.graph, outputs if isinstance(outputs, list) else [outputs], feeds


@pytest.mark.parametrize(("oldest", "op", "inputs", "attributes"), CASES, ids=[case[1] for case in CASES])
def test_rewrite(oldest, op, inputs, attributes):
    assert_exports(*one_node(op, inputs, attributes), opset=oldest)
    assert_exports(*one_node(op, inputs, attributes, is_open=True))


@pytest.mark.parametrize(("op", "base", "most"), [("Log2", 2, 1023), ("Log10", 10, 307)])
def test_logarithms_of_powers_are_whole(op, base, most):
    exponents = range(-most, most + 1)
    graph, outputs, feeds = one_node(op, [np.array([float(base**n) for n in exponents])], {})
    [logarithms] = onnxruntime.InferenceSession(exported(graph, None, outputs).SerializeToString()).run(None, feeds)
    assert logarithms.tolist() == list(exponents)


@pytest.mark.parametrize(
    ("opset", "op", "inputs", "attributes", "reason"),
    [
        (13, "Trilu", [X], {}, "no such op"),
        (17, "ReduceMax", [X, np.array([0])], {}, "axes must be constant"),
        (18, "Equal", [np.array(["a"], object), ["a"]], {}, "cannot be string"),
        (18, "Pad", [X, [1, 0, 0, 0]], {"mode": "wrap"}, "mode cannot be 'wrap'"),
        (18, "AveragePool", [IMAGE], {"kernel_shape": (2, 2), "dilations": (2, 2)}, "no attribute 'dilations'"),
        (21, "MaxPool", [IMAGE], {"kernel_shape": (1, 1), "strides": (2, 2), "ceil_mode": 1}, "ceil_mode"),
        (15, "RoiAlign", [IMAGE, floats(1, 4), [0]], {}, "coordinate_transformation_mode"),
        (28, "ScatterND", [X, [[0]], X[:1]], {"reduction": "mean"}, "reduction cannot be 'mean'"),
    ],
)
def test_what_an_opset_cannot_say_is_refused(opset, op, inputs, attributes, reason):
    graph, outputs, _ = one_node(op, inputs, attributes)
    with pytest.raises(fg.Error, match=f"{op} 'culprit'.* at opset {opset}: .*{reason}"):
        exported(graph, None, outputs, opset=opset)
    exported(graph, None, outputs, opset=opset + 1)


@pytest.mark.parametrize(("op", "inputs", "opset"), [("Neg", [X], 21), ("CumProd", [X, np.array(0)], 26)])
def test_the_default_opset_rises_as_far_as_needed(op, inputs, opset):
    assert assert_exports(*one_node(op, inputs, {})).opset_import[0].version == opset


def test_every_op_of_our_own_is_handled():
    structure = "Enter Exit Merge Switch NextIteration LoopCond ControlTrigger NoOp Literal Placeholder"
    effects = "Box Unbox Assert StackNew StackPush StackPop Variable ReadVariable AssignVariable VariableHasValue"
    effects += " ClearVariable"
    beyond_onnx = "ReadFile WriteFile Abort BeamSearchCtc DecodeCsv DecodeImage EncodeJpeg EncodePng StringBytes"
    beyond_onnx += """ SaveCheckpoint RestoreCheckpoint MergeCheckpoints SortKeys PlaceKeys ReadColumns
        ChangeStrings RegexReplace SplitStrings JoinStrings StringLength Substring FormatNumbers ParseNumbers
        HashStrings NGrams DecodeUtf8 EncodeUtf8 RaggedToDense RaggedPlaces RaggedRange RaggedRows FillEmptyRows
        JoinSegments ParseFeature DenseFeature"""
    known = {f"flowgraph.{name}" for name in f"{structure} {effects} {beyond_onnx}".split()}
    known |= {*list_ops.MAKERS, *list_ops.USES, *RULES, *PASSED_ON}
    known.add(CHECK_PREDICATE)
    assert {op.full_name for op in registry.all_ops() if op.domain == registry.OWN and not op.decomposition} <= known


@pytest.mark.parametrize(("dilations", "pads"), [([2], [0, 0]), ([2, 1], [1, 0, 0, 1]), ([2, 2, 2], [1] * 6)])
def test_a_dilated_average_counts_whole_windows(dilations, pads):
    b, rank = fg.GraphBuilder(), len(dilations)
    window = {"kernel_shape": [3] * rank, "strides": [3] * rank, "dilations": dilations, "pads": pads, "ceil_mode": 1}
    y = b.op("AveragePool", b.placeholder("x", "float32", [None] * (rank + 2)), count_include_pad=1, **window)
    images = [np.random.default_rng(size).random((2, 2, *[size] * rank), np.float32) for size in (6, 7, 8)]
    assert_exports(b.graph, [y], *({"x": x} for x in images))
    sums = b.op("LpPool", b.graph.value("x"), p=1, **window)
    np.testing.assert_allclose(*fg.Session(b.graph).run([y, sums / 3**rank], [images[1]]), rtol=1e-5)


def test_a_rotary_gradient_passes_the_optimiser_of_onnxruntime(tmp_path):
    """It pads one axis of a transposed tensor."""
    b, point = fg.GraphBuilder(), [np.float32(np.arange(48 * size)).reshape(2, 3, -1) for size in (2, 0.5, 0.5)]
    xs = [b.placeholder(f"x{at}", "float32", [None] * 3) for at in range(3)]
    grads = b.gradients(b.op("RotaryEmbedding", *xs, num_heads=2).sum(), xs[:1])
    fg.save(b.graph, tmp_path / "model.onnx", xs, grads)
    got = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {x.name: y for x, y in zip(xs, point)})
    np.testing.assert_allclose(got, fg.Session(b.graph).run(grads, point), rtol=1e-6)


def test_padded_weights_pass_the_optimiser_of_onnxruntime(tmp_path):
    b, point = fg.GraphBuilder(), {"x": np.float32([[[1, 2, 3, 4]]]), "w": np.float32([[[1, 10]]])}
    x, w = (b.placeholder(name, "float32", each.shape) for name, each in point.items())
    fg.save(b.graph, tmp_path / "model.onnx", [x, w], [b.op("Conv", x, b.op("Pad", w, [1, 0], None, [2]))])
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, point)[0].tolist() == [[[32, 43]]]
