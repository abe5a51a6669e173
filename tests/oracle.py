"""One-node ONNX models, and comparing flowgraph's results on a model with onnxruntime's."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import flowgraph as fg

FIXED_ENGINES = ("scheduler", "python", "native")


def one_node_model(op, inputs, *, opset, domain="", outputs=1, constants=(), **attributes):
    """A model and its feeds. None is an omitted input; those at the positions `constants` become initializers."""
    names = ["" if each is None else f"in{index}" for index, each in enumerate(inputs)]
    given = {name: np.asarray(each) for name, each in zip(names, inputs) if name}
    weights = [numpy_helper.from_array(given.pop(names[index]), names[index]) for index in constants]
    results = [f"out{index}" for index in range(outputs)]
    attributes = {k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v for k, v in attributes.items()}
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in given.items()],
        [onnx.ValueInfoProto(name=name) for name in results],
        weights,
    )
    opsets = [helper.make_opsetid(*pair) for pair in ({"": 21} | {domain: opset}).items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), given


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def load(model):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        return fg.load(Path(folder, "model.onnx"))


def assert_same(actual, expected, *, rtol=1e-5, atol=1e-6):
    """Equal in kind, dtype and shape; floats are close, and everything else is exact."""
    if isinstance(expected, dict):
        assert sorted(actual) == sorted(expected)
        np.testing.assert_allclose([actual[key] for key in expected], list(expected.values()), rtol, atol)
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair, rtol=rtol, atol=atol)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def assert_model_matches(model, feeds, **tolerances):
    """On every engine. Also holds the inferred types to the results, since engines rely on them."""
    graph, expected = load(model), run_onnxruntime(model, feeds)
    for engine in FIXED_ENGINES:
        results = list(fg.Session(graph, engine).run(graph.outputs, feeds))
        try:
            assert_same(results, expected, **tolerances)
        except AssertionError as error:
            error.add_note(f"The engine is {engine}.")
            raise
        for value, result in zip(graph.outputs, results):
            if isinstance(result, np.ndarray | np.generic):
                assert value.dtype == result.dtype, value
                assert value.type.admits(result.shape), (value, result.shape)
    return results


def assert_op_matches(op, inputs, *, rtol=1e-5, atol=1e-6, **options):
    """Compares one node, described as for `one_node_model`."""
    return assert_model_matches(*one_node_model(op, inputs, **options), rtol=rtol, atol=atol)
