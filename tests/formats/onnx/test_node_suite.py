"""ONNX's own node tests, through `flowgraph.backend`. Select an op with `-k`, as in `-k "test_gemm or test_conv_"`."""

import re
import warnings
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import flowgraph as fg
from flowgraph.ir.types import UNKNOWN

with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in load_model_tests(kind="node")}

# Their values are random draws, or lose precision by construction. Types and shapes are still compared.
INEXACT = {name for name in CASES if re.match("test_(bernoulli|logsoftmax_small_log_probability_.*_expanded)", name)}


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def is_numeric(case):
    values = [value for data_set in plain(case.data_sets) for side in data_set for value in side]
    return all(isinstance(each, np.ndarray | np.generic) and each.dtype.kind not in "OUS" for each in values)


NUMERIC = [name for name, case in CASES.items() if is_numeric(case)]
# The patterns in the docs' list of the tests that are not machine code.
_SECTION = (Path(__file__).parents[3] / "docs/engines.md").read_text().partition("### Insisting")[2].partition("\n#")[0]
PATTERNS = re.findall(r"`(test_[^`]*)`", _SECTION)
NOT_NATIVE = {name for name in NUMERIC if any(fnmatchcase(name, each) for each in PATTERNS)}
STRICT = set(NUMERIC) - NOT_NATIVE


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


@pytest.mark.parametrize("name", CASES)
def test_result(name, fixed_engine):
    case = CASES[name]
    prepared = fg.backend.prepare(case.model, engine=fixed_engine, strict=fixed_engine == "native" and name in STRICT)
    for inputs, expected in case.data_sets:
        results = list(prepared.run(plain(inputs)))
        compare(results, plain(expected), case)
        for output, result in zip(prepared.session.graph.outputs, results):
            assert admits(output.type, result), f"{output!r} was inferred, but the result is {result!r}"


def test_few_are_inexact():
    assert len(INEXACT) < 0.05 * len(CASES)


def test_the_docs_list_the_few_on_numeric_tensors_that_are_not_machine_code():
    """`test_result` holds the others to `strict=True`."""
    assert len(STRICT) >= 0.95 * len(NUMERIC) > 1000
    assert all(any(fnmatchcase(name, each) for name in NUMERIC) for each in PATTERNS)
    for case in map(CASES.get, NOT_NATIVE):
        with pytest.raises(fg.Error, match="would leave machine code"):
            fg.backend.prepare(case.model, engine="native", strict=True).run(plain(case.data_sets[0][0]))
