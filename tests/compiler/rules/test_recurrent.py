import random

import numpy as np
import pytest
from native_checks import TARGETS, agree
from op_runs import normal, runs_agree

import flowgraph as fg
from flowgraph.compiler import target

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
OUTPUTS = {"RNN": 2, "GRU": 2, "LSTM": 3}
FLAGS = {"RNN": [], "GRU": ["linear_before_reset"], "LSTM": ["input_forget"]}


def all_inputs(kind, steps=3, batch=2, features=3, size=5, passes=1, layout=0, dtype="float32"):
    width = GATES[kind] * size
    x = (batch, steps, features) if layout else (steps, batch, features)
    state = (batch, passes, size) if layout else (passes, batch, size)
    shapes = [
        x,
        (passes, width, features),
        (passes, width, size),
        (passes, 2 * width),
        state,
        state,
        (passes, 3 * size),
    ]
    arrays = [normal(*shape, dtype=dtype) for shape in shapes]
    # Keeps rounding errors from growing over the steps.
    arrays[1] /= 4
    arrays[2] /= 2 * size
    arrays[5] = -arrays[5]
    arrays.insert(4, np.random.default_rng(batch).integers(0, steps + 1, batch, np.int32))
    return arrays if kind == "LSTM" else arrays[:6]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", GATES)
def test_any_attributes_at_any_length_and_batch(kind, seed):
    pick = random.Random(f"{kind}{seed}").choice
    direction, layout = ["forward", "reverse", "bidirectional"][seed % 3], pick([0, 1])
    form = pick([1, 3, 20]), pick([1, 5, 16, 19]), 1 + (direction == "bidirectional"), layout
    given, dtype = [True] * 3 + [pick([True, False]) for _ in range(5)], pick(["float32", "float64"])
    runs = [
        [x if is_given else None for x, is_given in zip(all_inputs(kind, steps, batch, *form, dtype), given)]
        for steps, batch in [(pick([1, 11, 53]), pick([1, 2, 17])), (70, 3), (2, 70), (130, 1)]
    ]
    attributes = dict.fromkeys(FLAGS[kind], seed % 2) | pick([{}, {"clip": 0.5}])
    options = {"constant": pick([(), (1, 2), (2,)]), "outputs": OUTPUTS[kind], "direction": direction, "layout": layout}
    with target.use(TARGETS[seed % min(len(TARGETS), 2)]):
        runs_agree(kind, *runs, **options, **attributes)


@pytest.mark.parametrize("parameters", [{}, {"activation_alpha": [0.3, 0.6, 0.7], "activation_beta": [0.25]}])
@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("LSTM", "Softsign Relu Affine HardSigmoid LeakyRelu ScaledTanh"),
        ("GRU", "Sigmoid Elu Softplus ThresholdedRelu"),
    ],
)
def test_each_direction_has_its_own_activations(kind, names, parameters):
    runs_agree(kind, all_inputs(kind, passes=2), direction="bidirectional", activations=names.split(), **parameters)


@pytest.mark.parametrize("kind", GATES)
def test_nan_stays_in_its_sequence_and_is_ignored_in_padding(kind):
    arrays = all_inputs(kind, batch=3)
    arrays[4][:] = [3, 1, 3]
    arrays[0][1, :2] = np.nan
    runs_agree(kind, arrays, constant=(1, 2), outputs=2, direction="reverse")


@pytest.mark.parametrize("has_lengths", [False, True])
@pytest.mark.parametrize("sizes", [{"steps": 0}, {"batch": 0}, {"features": 0}, {"dtype": "float16"}])
def test_empty_and_narrow_inputs(sizes, has_lengths):
    arrays = all_inputs("LSTM", **sizes)
    arrays[4] = arrays[4] if has_lengths else None
    runs_agree("LSTM", arrays, outputs=3, tolerance=2 if "dtype" in sizes else 32)


@pytest.mark.parametrize("length", [-1, 4])
def test_a_bad_length_is_reported(length):
    arrays = all_inputs("GRU")
    arrays[4][1] = length
    runs_agree("GRU", arrays, fails=True)


@pytest.mark.parametrize("position", range(8))
def test_a_short_input_is_reported(position):
    arrays = all_inputs("LSTM")
    arrays[position] = arrays[position][..., 1:]
    runs_agree("LSTM", arrays, fails=True)


def test_a_wrong_hidden_size_is_reported():
    runs_agree("LSTM", all_inputs("LSTM"), hidden_size=4, fails=True)


def test_a_last_state_alone():
    agree(lambda b, *inputs: b.op("LSTM", *inputs, outputs=3)[2], *all_inputs("LSTM", 9)[:4], tolerance=32)


def test_steps_do_not_count_as_trips_but_heed_a_timeout():
    b = fg.GraphBuilder()
    x, w, r = all_inputs("RNN", 50, 1, 1, 512)[:3]
    _, last = b.op("RNN", b.placeholder("x", x.dtype, [None, 1, 1]), w, r, outputs=2)
    session = fg.Session(b.graph, "native", strict=True)
    assert session.run(last, [x], max_iterations=2).shape == (1, 1, 512)
    with pytest.raises(fg.Error, match="time"):
        session.run(last, [np.zeros((10**7, 1, 1), x.dtype)], timeout=0.5)
