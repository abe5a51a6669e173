"""ONNX's own node tests, through `flowgraph.backend`. Select an op with `-k`, as in `-k "test_gemm or test_conv_"`."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import flowgraph as fg
from flowgraph.ir.types import UNKNOWN

with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in load_model_tests(kind="node")}

# Each is refused with an error that holds these words.
REFUSED = {name: "ImageDecoder" for name in CASES if name.startswith("test_image_decoder_")}
# Their values are random draws, or lose precision by construction. Types and shapes are still compared.
INEXACT = {name for name in CASES if re.match("test_(bernoulli|logsoftmax_small_log_probability_.*_expanded)", name)}


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def admits(type_, value):
    match type_:
        case fg.TensorType(dtype):
            return value.dtype == dtype and type_.admits(value.shape)
        case fg.SequenceType(element):
            return isinstance(value, list) and all(admits(element, each) for each in value)
        case fg.OptionalType(element):
            return value is None or admits(element, value)
    return type_ == UNKNOWN


def compare(got, expected, case):
    if expected is None:
        assert got is None
    elif isinstance(expected, list):
        assert isinstance(got, list)
        for pair in zip(got, expected, strict=True):
            compare(*pair, case)
    elif case.name in INEXACT:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    else:
        expected = np.asarray(expected)
        expected = expected.astype(object) if expected.dtype.kind == "U" else expected
        Runner.assert_similar_outputs([expected], [got], case.rtol, case.atol)


@pytest.mark.parametrize("name", [name for name in CASES if name not in REFUSED])
def test_result(name, fixed_engine):
    case = CASES[name]
    prepared = fg.backend.prepare(case.model, engine=fixed_engine)
    for inputs, expected in case.data_sets:
        results = list(prepared.run(plain(inputs)))
        compare(results, plain(expected), case)
        for output, result in zip(prepared.session.graph.outputs, results):
            assert admits(output.type, result), f"{output!r} was inferred, but the result is {result!r}"


@pytest.mark.parametrize("name", REFUSED)
def test_refusal(name, fixed_engine):
    with pytest.raises(fg.Error, match=REFUSED[name]):
        fg.backend.run_model(CASES[name].model, plain(CASES[name].data_sets[0][0]), engine=fixed_engine)


def test_few_are_refused():
    assert len(REFUSED) + len(INEXACT) < 0.05 * len(CASES)
