"""What ONNX's node tests and onnxruntime do not show: accuracy, edge cases and refusals."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import flowgraph as fg
from flowgraph.ir.containers import GrowingSequence, ListView, TensorList
from flowgraph.ops.families import gguf, sequences
from flowgraph.ops.families.sequences import concat_from_sequence

X = np.arange(6, dtype=np.float32).reshape(2, 3)
HUGE = 2**40


def session_of(op, inputs, attributes):
    b = fg.GraphBuilder()
    arrays = [np.asarray(each, object if np.asarray(each).dtype.kind == "U" else None) for each in inputs]
    feeds = {b.placeholder(f"x{index}", each.dtype): each for index, each in enumerate(arrays)}
    return fg.Session(b.graph, "python"), b.op(op, *feeds, **attributes), feeds


def run(op, *inputs, **attributes):
    session, result, feeds = session_of(op, inputs, attributes)
    return session.run(result, feeds)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 4e-7), (np.float64, 1e-15)])
def test_erf_is_accurate_over_its_whole_range(dtype, tolerance):
    sizes = np.concatenate([np.linspace(0, 7, 30_001), np.logspace(-30, 38, 500), [np.inf, np.nan]])
    x = np.stack([sizes, -sizes]).astype(dtype).T
    result = run("Erf", x)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, np.vectorize(math.erf)(x.astype(np.float64)), rtol=tolerance)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_accumulate_in_float32(dtype):
    ones = np.ones((4096, 2), dtype)
    assert run("ReduceSum", ones, [0], keepdims=0).tolist() == [4096, 4096]
    assert run("CumSum", ones, 0)[-1].tolist() == [4096, 4096]
    assert run("MatMul", ones[:, 0], ones).tolist() == [4096, 4096]


def test_large_integers_stay_exact():
    big = 2**60 + 1
    assert run("Range", big, big + 3, 2).tolist() == [big, big + 2]
    assert run("ReduceMean", [big, big + 3], keepdims=0) == big + 1
    assert run("Gemm", [[big]], [[1]], [2]).tolist() == [[big + 2]]
    assert run("ScatterND", [2**63 - 1], [[0]], [2**63 - 4], reduction="mean").tolist() == [2**63 - 3]


def test_a_single_string_stays_an_array():
    for result in (run("Gather", ["a", "b"], 1), run("GatherND", ["a", "b"], [1]), run("StringConcat", "", "b")):
        assert (result.dtype, result.shape, result.item()) == (object, (), "b")


def test_unique_rows_of_strings():
    rows, firsts, inverse, counts = run("Unique", [["b", "a"], ["a", "c"], ["b", "a"]], axis=0, outputs=4)
    assert rows.tolist() == [["a", "c"], ["b", "a"]]
    assert (firsts.tolist(), inverse.tolist(), counts.tolist()) == ([1, 0], [1, 0, 1], [1, 2])


def test_casts_between_low_precision_types():
    assert run("Cast", np.array([-8, 7], ml_dtypes.int4), to="float8_e5m2").tolist() == [-8, 7]
    assert run("Cast", np.array([1.5, 1e9], ml_dtypes.bfloat16), to="float8_e4m3fn").tolist() == [1.5, 448]
    assert run("Cast", [3.0, np.inf], to="float8_e8m0fnu", round_mode="down").tolist() == [2, 2.0**127]


def test_a_regex_takes_linear_time():
    assert not run("RegexFullMatch", "a" * 10_000 + "b", pattern="(a+)+")


@pytest.mark.parametrize("format", gguf._FORMATS)
def test_gguf_blocks_decode_as_in_the_reference(format):
    elements, layout, _ = gguf._FORMATS[format]
    size = np.dtype(",".join(field.partition(":")[2] for field in layout.split())).itemsize
    data = np.random.default_rng(1).integers(0, 256, 40 * size, np.uint8)
    attributes = {"format": format, "shape": [20, 2 * elements]}
    with np.errstate(all="ignore"):
        [expected] = ReferenceEvaluator(helper.make_node("DequantizePacked", ["x"], ["y"], **attributes)).run(
            None, {"x": data}
        )
    np.testing.assert_array_equal(run("DequantizePacked", data, **attributes), expected)


@pytest.mark.parametrize(("radix", "group_size"), [(2, 1), (256, 1), (3, 5), (2, 8), (3, 39), (256, 7)])
@pytest.mark.parametrize("output_type", [2, 12])
def test_unpack_undoes_pack(radix, group_size, output_type):
    codes = np.random.default_rng(2).integers(0, radix, (45, 2), np.uint8)
    spelling = {"radix": radix, "group_size": group_size, "axis": 0}
    packed = run("Pack", codes, output_type=output_type, **spelling)
    np.testing.assert_array_equal(run("Unpack", packed, 45, **spelling), codes)


def test_appending_shares_the_items_and_leaves_older_sequences_alone():
    one = sequences.insert((), X)
    two, other = sequences.insert(one, X + 1), sequences.insert(one, X + 2, np.int64(1))
    assert isinstance(two, GrowingSequence) and two._items is one._items
    assert [[item[0, 0] for item in each] for each in (one, two, other)] == [[0], [0, 1], [0, 2]]


def test_random_draws_follow_their_distributions():
    normal = run("RandomNormal", shape=[20_000], mean=3.0, scale=2.0, seed=1.0)
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.05)
    uniform = run("RandomUniformLike", np.zeros(20_000, np.float16), low=1.0, high=2.0, seed=1.0)
    assert (uniform.dtype, uniform.min()) == (np.float16, 1) and 1.99 < uniform.max() < 2
    hits = run("Bernoulli", np.tile([0, 0.3, 1], (20_000, 1)), seed=1.0)
    assert hits.mean(0) == pytest.approx([0, 0.3, 1], abs=0.01)
    classes = run("Multinomial", [[0, -np.inf, math.log(3)], [-np.inf, 900, -np.inf]], sample_size=20_000, seed=1.0)
    shares = (classes[..., None] == np.arange(3)).mean(1)
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75], [0, 1, 0]], rtol=0.05)


def test_a_seed_fixes_the_series_and_not_each_draw():
    def series():
        session, draw, _ = session_of("RandomUniform", [], {"shape": [1], "seed": 5.0})
        return [session.run(draw).item() for _ in range(3)]

    assert series() == series() and len(set(series())) == 3


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Gather", [X, 2], {}, "out of bounds"),
        ("Gather", [X, [-4]], {"axis": 1}, "out of bounds"),
        ("Gather", [X[:, :0], [5]], {}, "out of bounds"),
        ("Gather", [X, 0], {"axis": 2}, "axis 2 is out of range"),
        ("GatherElements", [X, [[0, 0, 0, 0]]], {}, "out of bounds"),
        ("GatherND", [X, [[0, 0, 0]]], {}, "3 entries"),
        ("ScatterND", [X, [[2]], X[:1]], {}, "out of bounds"),
        ("ScatterND", [X, [[0], [1]], X[:1]], {}, "the updates have the shape"),
        ("ScatterElements", [X, [[0]], X[:1, :1]], {"reduction": "sum"}, "must be one of"),
        ("TensorScatter", [X, X[:, :2], [0, 2]], {"axis": 1}, "out of bounds"),
        ("Compress", [X, [False, False, True]], {"axis": 0}, "out of bounds"),
        ("GroupedMatMul", [X, X.T[None], [[0], [-1]]], {}, "out of bounds"),
        ("ReverseSequence", [X, [1, 1, 3]], {}, "lengths from 0 to 2"),
        ("Reshape", [X, [-2, 3]], {}, "below -1"),
        ("Reshape", [X, [6, 1, 0]], {}, "an axis that the data lacks"),
        ("Unsqueeze", [X, [1, -3]], {}, "twice"),
        ("Slice", [X, [0], [1], [0], [0]], {}, "cannot be zero"),
        ("Split", [X, [1, 1]], {"axis": 1, "outputs": 2}, "cannot be split"),
        ("SplitToSequence", [X, 0], {}, "the size 0"),
        ("Pad", [X, [0, 0, -3, 0]], {}, "remove more"),
        ("TopK", [X, [4]], {}, "k is 4"),
        ("Range", [0, 5, 0], {}, "no range"),
        ("Range", [0.0, np.inf, 1.0], {}, "no range"),
        ("Range", [0, 2**63 - 1, 1], {}, "too big"),
        ("Expand", [X, [HUGE, HUGE, 1, 1]], {}, "too big|too large"),
        ("Tile", [X, [HUGE, HUGE]], {}, "too big"),
        ("ConstantOfShape", [[HUGE, HUGE]], {}, "too big"),
        ("ConstantOfShape", [[-1]], {}, "negative"),
        ("OneHot", [[0], 2**63 - 1, [0, 1]], {}, "too big"),
        ("Cast", [["seven"]], {"to": "int64"}, "seven"),
        ("BitCast", [X], {"to": "int64"}, "same number of bits"),
        ("RegexFullMatch", ["a"], {"pattern": "(a"}, "not valid RE2"),
        ("Pack", [np.uint8([4])], {"bits": 2}, "not below 4"),
        ("Unpack", [np.uint8([4]), 9], {"bits": 2}, "do not fill"),
        ("DequantizePacked", [np.zeros(50, np.uint8)], {"format": "gguf:iq1_s", "shape": [256]}, "gguf:iq1_s"),
        ("DequantizeLinear", [np.uint8(X), X[0, :2]], {}, r"must have \(3,\)"),
    ],
)
def test_bad_inputs_are_errors(op, inputs, attributes, message):
    with pytest.raises(fg.RunError, match=f"(?s){op}.*({message})"):
        run(op, *inputs, **attributes)


@pytest.mark.parametrize(("op", "position"), [("SequenceAt", 1), ("SequenceAt", -2), ("SequenceErase", 1)])
def test_a_position_outside_a_sequence_is_an_error(op, position):
    b = fg.GraphBuilder()
    result = b.op(op, b.op("SequenceConstruct", X), position)
    with pytest.raises(fg.RunError, match="out of bounds for a sequence of length 1"):
        fg.Session(b.graph).run(result)


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (0, 1), (1, 1), (-1, 1)])
def test_a_sequence_that_is_one_array_is_joined_like_any_other(axis, new_axis):
    array = np.arange(24).reshape(2, 3, 4)
    joined = concat_from_sequence(ListView(TensorList.packed(array)), axis=axis, new_axis=new_axis)
    np.testing.assert_array_equal(joined, (np.stack if new_axis else np.concatenate)(list(array), axis), strict=True)
