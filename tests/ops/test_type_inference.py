"""Inferred types must hold for every run, since engines fold shapes from them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flowgraph as fg
from flowgraph.ops import standard


def image(shape=("batch", 3, 4)):
    b = fg.GraphBuilder()
    return b, b.placeholder("x", "float32", shape)


def test_known_sizes_of_a_partly_known_shape_are_constants():
    b, x = image()
    shape = b.op("Shape", x)
    assert shape.constant is None
    assert (b.op("Gather", shape, 1) * b.op("Gather", shape, -1)).constant == 12
    assert b.op("Slice", shape, [1], [3]).constant.tolist() == [3, 4]
    assert b.op("Size", b.placeholder("y", "bool", (2, 5))).constant == 10


def test_a_partly_known_shape_passes_through_casts_and_concat():
    b, x = image()
    narrow = b.op("Cast", b.op("Shape", x), to="int32")
    batch = b.op("Unsqueeze", b.op("Gather", narrow, 0), [0])
    sizes = b.op("Cast", b.op("Concat", batch, [2], [6], axis=0), to="int64")
    assert b.op("Reshape", x, sizes).static_shape == ("batch", 2, 6)
    assert b.op("ConstantOfShape", sizes).static_shape == ("batch", 2, 6)
    assert b.op("Expand", np.ones((5, 1, 1, 1)), sizes).static_shape == (5, "batch", 2, 6)


def test_an_unknown_size_is_not_taken_for_a_bound():
    b, x = image((None,))
    assert b.op("Slice", np.arange(5), b.op("Shape", x), [5]).constant is None


def test_reshape_cancels_copied_sizes():
    b, x = image()
    assert b.op("Reshape", x, [0, -1]).static_shape == ("batch", 12)
    assert b.op("Reshape", x, [-1, 4]).static_shape == (None, 4)


def test_slice_axes_of_unknown_rank_are_not_taken_for_omitted():
    b, x = image((5, 7))
    result = b.op("Slice", x, [0], [2], b.placeholder("axes", "int64"))
    assert result.type.admits((5, 2))


def test_einsum_allows_for_broadcasting():
    b, x = image((1, 2, 3))
    y = b.placeholder("y", "float32", (None, 3, 4))
    assert b.op("Einsum", x, y, equation="bij,bjk->bik").static_shape == (None, 2, 4)
    assert b.op("Einsum", x, y, equation="...aj,...jB").static_shape == (None, 4, 2)


@pytest.mark.parametrize("op", ["Reshape", "Expand"])
def test_an_absurd_rank_is_left_unknown(op):
    b, x = image()
    assert b.op(op, x, b.placeholder("sizes", "int64", (10**12,))).static_shape is None


def test_a_cast_has_its_dtype_before_its_input_is_wired():
    assert fg.GraphBuilder().op("Cast", fg.PENDING, to="int8").dtype == np.int8


def test_random_ops_are_not_folded():
    assert fg.GraphBuilder().op("Bernoulli", [0.5, 0.5]).constant is None


def test_equal_questions_reach_onnx_once_and_constants_tell_them_apart():
    b, x = image()
    b.op("ReduceSum", x, [1])
    misses = standard._ask_onnx.cache_info().misses
    assert b.op("ReduceSum", x, [1]).static_shape == ("batch", 1, 4)
    assert standard._ask_onnx.cache_info().misses == misses
    assert b.op("ReduceSum", x, [2]).static_shape == ("batch", 3, 1)


def vector(size):
    return st.lists(st.integers(-3, 4), min_size=size, max_size=size).map(lambda each: np.array(each, np.int64))


SHORT, AXIS, FLAG = vector(0) | vector(1) | vector(2), st.integers(-2, 1), st.integers(0, 1)
TENSORS = st.lists(st.integers(0, 3), min_size=1, max_size=3).map(lambda shape: np.ones(shape, np.float32))
# The inputs after the data, and the attributes.
USES = {
    "Slice": ([vector(1)] * 4, {}),
    "Reshape": ([SHORT], {"allowzero": FLAG}),
    "Expand": ([SHORT], {}),
    "Tile": ([SHORT], {}),
    "Squeeze": ([SHORT], {}),
    "Unsqueeze": ([SHORT], {}),
    "Pad": ([vector(2), st.just(np.float32(0)), vector(1)], {}),
    "ReduceSum": ([SHORT], {"keepdims": FLAG, "noop_with_empty_axes": FLAG}),
    "Gather": ([SHORT], {"axis": AXIS}),
    "Concat": ([TENSORS], {"axis": AXIS}),
    "MatMul": ([TENSORS], {}),
    "Einsum": ([TENSORS], {"equation": st.sampled_from(["...i,...i", "i...,i...->i...", "ij,kj", "a...,B..."])}),
}


@pytest.mark.parametrize("op", USES)
@settings(max_examples=80)
@given(data=st.data())
def test_inferred_types_admit_the_results(op, data):
    b = fg.GraphBuilder()
    arrays, operands = [data.draw(each) for each in (TENSORS, *USES[op][0])], []
    for array in arrays:
        blurred = st.tuples(*(st.sampled_from([size, None, "n"]) for size in array.shape))
        is_constant = data.draw(st.booleans())
        operands.append(array if is_constant else b.placeholder("x", array.dtype, data.draw(blurred | st.none())))
    result = b.op(op, *operands, **data.draw(st.fixed_dictionaries(USES[op][1])))
    assert result.dtype == np.float32
    try:
        actual = result.node.op.prepare(result.node)(*arrays)
    except (ValueError, IndexError):
        return
    assert result.type.admits(actual.shape)
