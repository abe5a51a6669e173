"""Graphs made by real TensorFlow give its results in onnxruntime."""

from functools import partial

import numpy as np
import pytest
import tensorflow_models as models
from exporting import exported, in_flowgraph, in_onnxruntime, ops_of
from tensorflow_ops import CASES
from tensorflow_oracle import lowered, record


def assert_converts(recording, **options):
    model = exported(recording.load(), list(recording.feeds), list(recording.expected), **options)
    for run in (in_onnxruntime(model), in_flowgraph(model)):
        recording.assert_equals(run(recording.feeds))
    return model


# onnxruntime has no ConvTranspose of float64, which that of integers becomes.
LEFT_OUT = ("Decode", "Encode", "CTCBeam", "inner_beams", "unsorted_best", "integer_windows")
SAYABLE = [name for name in CASES if not name.startswith(LEFT_OUT)]


# Most ops have several cases, and all of them together take too long.
@pytest.mark.parametrize("name", SAYABLE[::7])
def test_op(name):
    assert_converts(record(CASES[name]))


def test_an_unsorted_top_k_gives_the_same_elements_sorted():
    recording = record(CASES["unsorted_best-0"])
    (first, values), (second, indices) = recording.expected.items()
    order = np.lexsort((indices, -values))
    expected = {first: np.take_along_axis(values, order), second: np.take_along_axis(indices, order)}
    assert_converts(recording._replace(expected=expected))


@pytest.mark.parametrize("form", ["v1-fixed", "functional-rank"])
@pytest.mark.parametrize("program", models.PROGRAMS)
def test_program(program, form):
    kind, shapes = form.split("-")
    assert_converts(record(program, version=1 if kind == "v1" else 2, shapes=shapes))


@pytest.mark.parametrize("program", [models.beam_search, models.nested_gradient, models.branch_gradient])
def test_lowered_program(program):
    assert_converts(lowered(record(program, version=2)))


def test_fixing_the_mode_removes_the_training_branches():
    recording = record(models.mobilenet)
    model = exported(recording.load(), outputs=list(recording.expected), fixed={"is_training": False})
    assert not {"If", "RandomUniform", "RandomUniformLike"} & set(ops_of(model))
    [image] = model.graph.input
    recording.assert_equals(in_onnxruntime(model)({image.name: recording.feeds["image:0"]}))


@pytest.mark.parametrize("opset", [13, None])
@pytest.mark.parametrize("model", [models.mobilenet, partial(models.mobilenet, training=True), models.detector])
def test_frozen_model(model, opset):
    assert_converts(record(model, shapes="rank"), opset=opset)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("shapes", ["fixed", "rank"])
def test_a_dynamic_rnn_copies_no_list_in_its_loop(version, shapes):
    model = assert_converts(record(models.dynamic_rnn, version=version, shapes=shapes))
    loops = [node.attribute[0].g for node in model.graph.node if node.op_type == "Loop"]
    assert loops and not any("Sequence" in op for op in ops_of(model))
    assert not any("Scatter" in node.op_type for body in loops for node in body.node)
