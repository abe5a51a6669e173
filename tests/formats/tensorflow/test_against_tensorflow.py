"""Every op in the table, and whole programs, give what real TensorFlow gives."""

from functools import cache, partial

import numpy as np
import pytest
import tensorflow_models as models
from tensorflow_ops import CASES, OUTSIDE, TWINS
from tensorflow_oracle import Recording, lowered, record, renamed, tf, with_k_as_an_attr, with_open_shapes

import flowgraph as fg
from flowgraph.formats.tensorflow import TABLE
from flowgraph.formats.tensorflow.inert import INERT, OF_INPUTS

ENGINES = ("scheduler", "python", "native")
recorded = cache(record)


@pytest.mark.parametrize("name", CASES)
def test_op(name):
    recorded(CASES[name]).assert_reproduced()


@pytest.mark.parametrize("name", CASES)
def test_op_without_static_shapes(name):
    with_open_shapes(recorded(CASES[name])).assert_reproduced(["scheduler"])


@cache
def in_form(program, form, shapes):
    if form == "lowered":
        return lowered(in_form(program, "functional", shapes))
    return record(program, version=1 if form == "v1" else 2, shapes=shapes)


FORMS = [("v1", "fixed"), ("v1", "rank"), ("functional", "rank"), ("lowered", "fixed")]
RUNS = [(program, *form) for program in models.PROGRAMS for form in FORMS]


@pytest.mark.parametrize(("program", "form", "shapes"), RUNS)
def test_program(program, form, shapes):
    in_form(program, form, shapes).assert_reproduced(ENGINES if shapes == "rank" else ENGINES[:2])


@pytest.mark.parametrize("shapes", ["fixed", "rank"])
@pytest.mark.parametrize(
    "model", [models.dynamic_rnn, models.mobilenet, partial(models.mobilenet, training=True), models.detector]
)
def test_frozen_model(model, shapes):
    record(model, shapes=shapes).assert_reproduced(ENGINES)


def test_older_twins_of_ops():
    renamed(in_form(models.branches, "v1", "fixed"), TWINS).assert_reproduced()
    renamed(recorded(CASES["stacks-0"]), TWINS).assert_reproduced()


def test_top_k_with_k_as_an_attr():
    with_k_as_an_attr(recorded(CASES["TopKV2-0"]), 3).assert_reproduced()


LAYOUT_ATTRS = {"strides": 1, "ksize": 1, "dilations": 1, "explicit_paddings": 2}
WITH_LAYOUTS = [
    name
    for name in CASES
    if name.startswith(("Conv", "Depth", "MaxPool", "AvgPool", "BiasAdd", "FusedBatchNorm", "SpaceToDepth"))
    and not name.startswith(("BiasAddV1", "MaxPoolV2", "MaxPoolWithArgmax"))
]


@pytest.mark.parametrize("name", WITH_LAYOUTS)
def test_channels_first(name):
    """TensorFlow lacks many of these kernels on a CPU, so it runs the op with the channels last."""
    recording = renamed(recorded(CASES[name]), {})
    images = [each for each in recording.feeds if recording.feeds[each].ndim > 3][:1]
    rank = recording.feeds[images[0]].ndim
    order = [0, rank - 1, *range(1, rank - 1)]
    for node in recording.graphdef.node:
        if "data_format" in node.attr:
            node.attr["data_format"].s = b"NCHW" if rank == 4 else b"NCDHW"
            for key, width in LAYOUT_ATTRS.items():
                if key in node.attr and (entries := node.attr[key].list.i):
                    entries[:] = np.reshape(entries, (rank, width))[order].ravel().tolist()
        if f"{node.name}:0" in images or node.op == "EnsureShape":
            sizes = [dim.size for dim in node.attr["shape"].shape.dim]
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(np.array(sizes)[order]).as_proto())
        if node.op == "Const" and node.name.endswith("input_sizes"):
            sizes = tf.make_ndarray(node.attr["value"].tensor)
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(sizes[order]))
    feeds = recording.feeds | {each: recording.feeds[each].transpose(order) for each in images}
    expected = {key: each.transpose(order) if each.ndim == rank else each for key, each in recording.expected.items()}
    recording._replace(feeds=feeds, expected=expected).assert_reproduced(["python"])


DRAWS = {
    "RandomUniform": lambda n: tf.random.uniform([n], seed=1),
    "RandomStandardNormal": lambda n: tf.random.normal([n], dtype=tf.float64, seed=1),
    "TruncatedNormal": lambda n: tf.random.truncated_normal([n], seed=1),
    "RandomUniformInt": lambda n: tf.random.uniform([n], -2, 3, tf.int32, seed=1),
    "RandomShuffle": lambda n: tf.random.shuffle(tf.range(n) // 5000, seed=1)[:10000],
    "Multinomial": lambda n: tf.random.categorical([[0.0, -np.inf, 1.0, 2.0]], 20000, seed=1),
}


@pytest.mark.parametrize("op", DRAWS)
def test_random_op_has_the_same_distribution(op):
    recording = record(lambda feed: DRAWS[op](feed(np.int32(20000))))
    assert op in recording.ops()
    session, ((name, theirs),) = fg.Session(recording.load()), recording.expected.items()
    ours = session.run(name, recording.feeds)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    points = np.concatenate([ours.ravel(), theirs.ravel()])
    below = [np.searchsorted(np.sort(each, None), points, "right") / each.size for each in (ours, theirs)]
    assert abs(below[0] - below[1]).max() < 0.02
    assert not np.array_equal(ours, session.run(name, recording.feeds))


@pytest.mark.filterwarnings("ignore::UserWarning:keras")
@pytest.mark.parametrize("layer", ["LSTM", "GRU", "SimpleRNN"])
def test_keras_rnn(layer):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    layers, words = tf.keras.layers, np.int32([[1, 4, 2, 0], [3, 0, 0, 0]])
    recurrent = layers.Bidirectional(getattr(layers, layer)(3, return_sequences=True))
    model = tf.keras.Sequential([layers.Embedding(5, 2, mask_zero=True), recurrent, layers.LayerNormalization()])
    expected = model(words).numpy()
    function = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([None, None], tf.int32))
    for lower in (False, True):
        frozen = convert_variables_to_constants_v2(function, lower_control_flow=lower)
        graphdef, (output,) = frozen.graph.as_graph_def(), frozen.outputs
        recording = Recording(graphdef, {"x:0": words}, {output.name: expected})
        recording.assert_reproduced(ENGINES)
        graph = recording.load()
        assert [each.name for each in (*graph.inputs, *graph.outputs)] == ["x", output.op.name]


def test_every_op_in_the_table_is_compared():
    recordings = [*map(recorded, CASES.values()), *(in_form(*run) for run in RUNS)]
    compared = {op for each in recordings for op in each.ops()} | {*TWINS.values(), *DRAWS, "TopK", *OUTSIDE}
    assert set(TABLE) - compared == set()


def test_the_attrs_that_may_go_unread_are_what_they_are_taken_for():
    """TensorFlow writes every attr into the nodes above, so those tests show that all others are read."""
    from tensorflow.python.framework import op_def_registry

    declared = set()
    for op, entry in TABLE.items():
        definition = op_def_registry.get(op)
        names = {each.name for each in definition.attr}
        declared |= {(op, name) for name in names}
        inferred = {name for x in definition.input_arg for name in (x.type_attr, x.type_list_attr, x.number_attr)}
        # A list knows its own element type.
        inferred |= {"element_dtype"} if any(x.type == tf.variant for x in definition.input_arg) else set()
        assert names & OF_INPUTS <= inferred | set(entry.signature.parameters), op
    assert declared >= INERT
