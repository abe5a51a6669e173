"""Every version of every tensor op, from opset 7 on, against onnxruntime."""

from collections import defaultdict

import numpy as np
import pytest
from onnx import TensorProto, defs
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from oracle import assert_op_matches, assert_same, load, one_node_model, run_onnxruntime

import flowgraph as fg

VERSIONS = defaultdict(list)
for _schema in defs.get_all_schemas_with_history():
    if not _schema.domain:
        VERSIONS[_schema.name].append(max(_schema.since_version, 7))

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def texts(*values):
    return np.array(values, object)


X, Y, ROW = floats(2, 3, 4), floats(2, 3, 4), floats(4)
UNIT, WHOLE = abs(X) / 3, RANDOM.integers(-9, 9, (2, 3, 4), np.int32)
BYTES, MASK = RANDOM.integers(0, 255, (3, 3), np.uint8), X > 0
SCALE, ZERO = np.float32(0.05), np.uint8(120)
PLACES = ints([2, 0, 1], [1, 2, 0])
TOKENS = RANDOM.integers(0, 4, (5, 60))
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
UNARY = """Abs Atan Asinh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg
NonZero Reciprocal Relu Round Selu Shape Shrink Sigmoid Sign Sin Sinh Size Softplus Softsign Swish Tan Tanh
ThresholdedRelu Transpose Flatten DynamicQuantizeLinear"""
COMPARISONS = "Less LessOrEqual Greater GreaterOrEqual"

# The op, its leading inputs, and named values that each version takes as attributes or as further inputs.
SAMPLES = [
    *((op, [X], {}) for op in UNARY.split()),
    *((op, [UNIT], {}) for op in ("Acos", "Asin", "Atanh", "Log", "Sqrt")),
    *((op, [X, ROW], {}) for op in ("Add", "Sub", "Mul", "Div", "PRelu", *COMPARISONS.split())),
    *((op, [X, Y, UNIT], {}) for op in ("Min", "Max", "Sum", "Mean")),
    *((op, [MASK, ROW > 0], {}) for op in ("And", "Or", "Xor")),
    *((op, [WHOLE, WHOLE[0] | 1], {}) for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Mod", "Equal")),
    *((op, [X], {"axis": 1, "keepdims": 0}) for op in ("ArgMax", "ArgMin")),
    *((f"Reduce{op}", [UNIT], {}) for op in REDUCTIONS.split()),
    *((f"Reduce{op}", [UNIT], {"axes": ints(0, -1), "keepdims": 0}) for op in REDUCTIONS.split()),
    *((f"Reduce{op}", [WHOLE], {"axes": ints(1)}) for op in ("L1", "L2", "Max", "Mean", "Prod", "Sum")),
    *((op, [X], {"alpha": 0.3}) for op in ("Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "ThresholdedRelu")),
    *((op, [floats(3, 3), PLACES, floats(2, 3)], {"axis": 0}) for op in ("Scatter", "ScatterElements")),
    ("Acosh", [UNIT + 1], {}),
    ("BitShift", [BYTES, BYTES % 8], {"direction": "LEFT"}),
    ("BitwiseNot", [WHOLE], {}),
    ("Cast", [X * 9], {"to": TensorProto.INT32}),
    ("Cast", [X], {"to": TensorProto.FLOAT16}),
    ("CastLike", [X * 9, WHOLE], {}),
    ("CenterCropPad", [X, ints(5, 2, 1)], {}),
    ("Clip", [X], {"min": np.float32(-0.5), "max": np.float32(0.25)}),
    ("Clip", [X], {"max": np.float32(0.25)}),
    ("Compress", [X, np.array([True, False, True])], {"axis": 2}),
    ("Concat", [X, Y[:, :1]], {"axis": 1}),
    ("ConstantOfShape", [ints(2, 0, 3)], {"value": ints(7)}),
    ("CumSum", [X, np.int32(-2)], {"exclusive": 1, "reverse": 1}),
    ("DepthToSpace", [floats(1, 8, 2, 3)], {"blocksize": 2}),
    ("DequantizeLinear", [BYTES, SCALE, ZERO], {}),
    ("Det", [floats(2, 3, 3)], {}),
    ("Einsum", [X, Y], {"equation": "...ij, ...kj"}),
    ("Expand", [floats(3, 1), ints(2, 1, 4)], {}),
    ("EyeLike", [X[0]], {"k": 1, "dtype": TensorProto.INT32}),
    ("Flatten", [X], {"axis": 3}),
    ("Gather", [X, PLACES], {"axis": 1}),
    ("Gather", [texts("a", "b"), np.int64(1)], {}),
    ("GatherElements", [X[0], PLACES], {"axis": 1}),
    ("GatherND", [X, ints([1, -1], [0, 2])], {}),
    ("Gemm", [floats(3, 2), floats(4, 3), ROW], {"alpha": 0.5, "beta": 2.0, "transA": 1, "transB": 1}),
    ("IsInf", [np.float32([np.inf, -np.inf, np.nan, 1])], {"detect_negative": 0}),
    ("IsNaN", [np.float32([np.inf, np.nan])], {}),
    ("MatMul", [X, floats(4, 2)], {}),
    ("MatMul", [ROW, ROW], {}),
    ("MatMulInteger", [BYTES, BYTES, ZERO, BYTES[0]], {}),
    ("Mod", [X, ROW], {"fmod": 1}),
    ("Not", [MASK], {}),
    ("OneHot", [PLACES * 2, np.int64(3), np.float32([-1, 5])], {"axis": 1}),
    ("Pad", [X], {"pads": ints(0, 1, -1, 1, 0, 2), "value": np.float32(1.5)}),
    ("Pad", [X], {"pads": ints(0, 2, -1, 0, 1, 2), "mode": "reflect"}),
    ("Pad", [X], {"pads": ints(0, 2, 0, 0, 1, 3), "mode": "edge"}),
    ("Pow", [UNIT, ROW], {}),
    ("QLinearMatMul", [BYTES, SCALE, ZERO, BYTES, SCALE, ZERO, np.float32(0.7), ZERO], {}),
    ("QuantizeLinear", [X * 5, SCALE, ZERO], {}),
    ("Range", [np.int64(10), np.int64(-3), np.int64(-4)], {}),
    ("Range", [np.float32(0), np.float32(1), np.float32(0.1)], {}),
    ("ReduceMean", [X[:, :0]], {"axes": ints(1)}),
    ("Reshape", [X, ints(0, -1, 2)], {}),
    ("ReverseSequence", [X, ints(1, 2, 0)], {}),
    ("ScatterND", [X, ints([1, -1], [0, 2]), floats(2, 4)], {}),
    ("SequenceConstruct", [X, ROW], {}),
    ("Slice", [X], {"starts": ints(1, -3), "ends": ints(99, -1), "axes": ints(1, 2)}),
    ("Slice", [X], {"starts": ints(1), "ends": ints(2)}),
    ("SpaceToDepth", [floats(1, 2, 4, 6)], {"blocksize": 2}),
    ("Split", [X], {"axis": 2, "split": ints(1, 3)}),
    ("Split", [X], {"axis": -1, "num_outputs": 2}),
    ("SplitToSequence", [X, np.int64(3)], {"axis": 2}),
    ("SplitToSequence", [X], {"axis": 1, "keepdims": 0}),
    ("SplitToSequence", [X, np.int64(1)], {"axis": -1, "keepdims": 0}),
    ("SplitToSequence", [X, ints(1, 3)], {"axis": 2, "keepdims": 0}),
    ("Squeeze", [floats(1, 3, 1)], {"axes": ints(2)}),
    ("Squeeze", [floats(1, 3, 1)], {}),
    ("StringConcat", [texts("a", "é"), texts(["x"], [""])], {}),
    ("StringSplit", [texts("a,b,,c", "", "d")], {"delimiter": ","}),
    ("StringSplit", [texts(" a  b c ", " ", "d")], {"maxsplit": 1}),
    ("RegexFullMatch", [texts("abc", "λ", "٣", "7", "abc\n")], {"pattern": r"[[:alpha:]]+$|\p{Greek}|\d"}),
    ("Tile", [X, ints(2, 1, 3)], {}),
    ("TopK", [np.rint(X)], {"k": ints(2), "axis": 1}),
    ("Transpose", [X], {"perm": [1, 2, 0]}),
    ("Trilu", [X, np.int64(-1)], {"upper": 0}),
    ("Unique", [np.rint(X)], {"sorted": 0}),
    ("Unique", [np.float32(MASK[..., :1].repeat(2, 2))], {"axis": 1}),
    ("Unsqueeze", [X], {"axes": ints(4, 0)}),
    ("Where", [MASK, X, ROW], {}),
]


def in_form_of(op, opset, leading, named):
    schema = defs.get_schema(op, opset)
    attributes = {name: value for name, value in named.items() if name in schema.attributes}
    for name, value in attributes.items():
        if isinstance(value, np.ndarray | np.generic) and schema.attributes[name].type != defs.OpSchema.AttrType.TENSOR:
            attributes[name] = value.tolist() if schema.attributes[name].type.name == "INTS" else value.item()
    slots = [each.name.lower().removeprefix("constant_") for each in schema.inputs[len(leading) :]]
    inputs = [*leading, *(named.get(slot) for slot in slots)]
    outputs = 2 if op == "Split" else len(schema.outputs)
    return one_node_model(op, inputs, opset=opset, outputs=outputs, **attributes)


@pytest.mark.parametrize(("op", "leading", "named"), SAMPLES, ids=[sample[0] for sample in SAMPLES])
def test_every_version(op, leading, named):
    """These samples mean the same in every version, so one that onnxruntime lacks is held to one that it has."""
    opsets = sorted(set(VERSIONS[op]) - {11 if op == "Scatter" else None})
    models = [in_form_of(op, opset, leading, named) for opset in opsets]
    expected = {}
    for opset, (model, feeds) in zip(opsets, models):
        try:
            expected[opset] = run_onnxruntime(model, feeds)
        except (NoKernel, Fail):
            continue
    assert expected
    for opset, (model, feeds) in zip(opsets, models):
        graph = load(model)
        for engine in ("scheduler", "python", "native"):
            results = fg.Session(graph, engine).run(None, feeds)
            assert_same(results, expected.get(opset, expected[min(expected)]))
        for value, result in zip(graph.outputs, results):
            assert isinstance(result, list) or (value.dtype == result.dtype and value.type.admits(result.shape))


def run(op, inputs, **options):
    model, feeds = one_node_model(op, inputs, **options)
    return fg.Session(load(model)).run(None, feeds)[0]


def test_deprecated_scatter_still_runs():
    assert run("Scatter", [ints(1, 2, 3), ints(-1), ints(9)], opset=11).tolist() == [1, 2, 9]


def test_one_hot_counts_from_the_back_only_since_11():
    inputs = [ints(-1, 1), np.int64(2), ints(0, 1)]
    assert run("OneHot", inputs, opset=9).tolist() == [[0, 0], [0, 1]]
    assert run("OneHot", inputs, opset=11).tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize("opset", [7, 13, 18])
def test_old_logarithmic_reductions_take_integers(opset):
    assert_same(run("ReduceLogSum", [ints(10, 20)], opset=opset), ints(3))
    assert_same(run("ReduceLogSumExp", [ints(1000, 1000, 1000)], opset=opset), ints(1001))


def test_old_erf_takes_integers():
    assert_same(run("Erf", [ints(-9, 1, 9)], opset=9), ints(-1, 0, 1))


def test_old_clip_of_float16_has_no_default_bounds():
    x = np.float16([-60000, 60000])
    assert_same(run("Clip", [x], opset=7), x)


@pytest.mark.parametrize(
    "data", [np.float32([1 / 3, 1e20, 100, np.nan, -np.inf]), np.float16([0.1]), ints(-5, 2**62), np.array(True)]
)
def test_cast_to_string(data):
    assert_op_matches("Cast", [data], opset=13, to=TensorProto.STRING)


def test_cast_from_string():
    assert_op_matches("Cast", [texts("1e-5", "-INF", "nan", "3.5")], opset=9, to=TensorProto.FLOAT)
    assert_op_matches("Cast", [texts("9007199254740993", "-7", "100.5")], opset=9, to=TensorProto.INT64)


@pytest.mark.parametrize("start", [-9, -2, 0, 9])
@pytest.mark.parametrize("end", [-9, -2, 1, 9])
def test_backward_slices_clamp_as_onnxruntime_does(start, end):
    assert_op_matches("Slice", [ROW, ints(start), ints(end), ints(0), ints(-1)], opset=13, constants=range(1, 5))


@pytest.mark.parametrize("pads", [(-6, 5), (3, -5), (-1, -1)])
def test_negative_pads(pads):
    assert_op_matches("Pad", [ROW, ints(*pads)], opset=19)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("data", [floats(3, 900), np.rint(floats(3, 900) * 9), RANDOM.permutation(2000)])
def test_top_k_of_long_rows(data, largest):
    assert_op_matches("TopK", [data, ints(7)], opset=11, outputs=2, largest=largest)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatters_combine_repeated_indexes(reduction):
    assert_op_matches("ScatterND", [X, ints([1], [1], [0]), floats(3, 3, 4)], opset=18, reduction=reduction)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("kind", ["int64s", "strings"])
def test_n_grams(mode, kind):
    spell = (lambda x: x) if kind == "int64s" else (lambda x: x.astype(str).astype(object))
    pool = spell(ints(0, 2, 0, 1, 2, 2, 1, 0, 0, 1, 2, 2, 2, 0)).tolist()
    [counts] = assert_op_matches(
        "TfIdfVectorizer", [spell(TOKENS)], opset=9, mode=mode, min_gram_length=1,
        max_gram_length=3, max_skip_count=2, ngram_counts=[0, 2, 8], ngram_indexes=[3, 0, 6, 1, 5, 2, 4],
        weights=[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], **{f"pool_{kind}": pool},
    )  # fmt: skip
    assert counts.any(axis=0).all()


@pytest.mark.parametrize("action", ["LOWER", "UPPER", "NONE"])
def test_string_normalizer(action):
    words = texts(["The", "Straße", "ΟΔΟΣ", "the"])
    options = {"case_change_action": action, "stopwords": ["the"], "locale": "C.UTF-8"}
    assert_op_matches("StringNormalizer", [words], opset=10, **options)
