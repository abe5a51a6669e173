import numpy as np
from nn_cases import assert_refused, combinations, each, normal, run_op
from oracle import assert_op_matches, assert_same

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, HIDDEN = 5, 4, 3, 6


def inputs_of(op, direction="forward", lengths=(5, 2, 0, 3)):
    passes, width = 1 + (direction == "bidirectional"), GATES[op] * HIDDEN
    state = normal(passes, BATCH, HIDDEN)
    weights = [normal(passes, width, FEATURES) / 2, normal(passes, width, HIDDEN) / 2, normal(passes, 2 * width)]
    given = [normal(STEPS, BATCH, FEATURES), *weights, np.int32(lengths), state]
    return given + [state[:, ::-1] * 2, normal(passes, 3 * HIDDEN)] * (op == "LSTM")


def check(op, inputs, opset=14, **attributes):
    outputs = 2 + (op == "LSTM")
    assert_op_matches(op, inputs, opset=opset, outputs=outputs, hidden_size=HIDDEN, atol=2e-5, **attributes)


@each("op", GATES)
@each("attributes", combinations(direction=["forward", "reverse", "bidirectional"], clip=[None, 0.4], opset=[7, 22]))
def test_directions_lengths_and_clip(op, attributes):
    check(op, inputs_of(op, attributes["direction"]), **attributes)


@each("omitted", [(3,), (4,), (5,), (6,), (7,), (3, 4, 5), (3, 4, 5, 6, 7)])
def test_omitted_inputs(omitted):
    check("LSTM", [None if index in omitted else each for index, each in enumerate(inputs_of("LSTM"))])


@each("attributes", combinations(linear_before_reset=[1], clip=[None, 0.4], direction=["bidirectional"]))
def test_linear_before_reset(attributes):
    check("GRU", inputs_of("GRU", "bidirectional"), **attributes)


def test_coupled_gates():
    check("LSTM", inputs_of("LSTM"), input_forget=1)


@each(
    "name",
    ["Relu", "Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh", "HardSigmoid", "Elu", "Softsign", "Softplus"],
)
def test_activations(name):
    check("GRU", inputs_of("GRU"), activations=["Sigmoid", name], activation_alpha=[0.3], activation_beta=[0.6])


def test_parameters_go_to_the_activations_that_take_them():
    names = ["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"]
    parameters = {"activation_alpha": [0.3, 0.1, 0.7, 0.9], "activation_beta": [0.4, 0.8]}
    check("LSTM", inputs_of("LSTM", "bidirectional"), direction="bidirectional", activations=names, **parameters)


@each("op", GATES)
def test_batch_first_layout_only_transposes(op):
    inputs, options = inputs_of(op, "bidirectional"), {"direction": "bidirectional", "outputs": 2 + (op == "LSTM")}
    y, *states = run_op(op, inputs, **options)
    swapped = [each.swapaxes(0, 1) if index in (0, 5, 6) else each for index, each in enumerate(inputs)]
    assert_same(
        run_op(op, swapped, layout=1, **options), [y.transpose(2, 0, 1, 3), *(s.swapaxes(0, 1) for s in states)]
    )


@each("dtype", [np.float16, np.float64])
def test_other_dtypes(dtype):
    inputs = inputs_of("LSTM")
    converted = [each.astype(dtype) if each.dtype.kind == "f" else each for each in inputs]
    assert_same(run_op("LSTM", converted)[0], run_op("LSTM", inputs)[0].astype(dtype), atol=5e-3)


def test_bad_input_is_named():
    inputs = inputs_of("GRU")
    assert_refused("sequence_lens must lie between 0 and 5", "GRU", inputs_of("GRU", lengths=(6, 1, 1, 1)))
    assert_refused("initial_h has the shape", "GRU", [*inputs[:5], inputs[5][:, :1]])
    assert_refused("W has the shape", "GRU", inputs, direction="bidirectional")
    assert_refused("direction is 'up'", "GRU", inputs, direction="up")


@each("attributes", combinations(clip=[None, 1.0]))
@each("cell", [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_nan_spreads_through_its_own_row_from_its_step_on(cell, attributes, engine):
    """As in PyTorch. onnxruntime's activations turn it into a number."""
    (op, gates), x = cell, normal(4, 2, 3)
    weights = [normal(1, gates * 5, 3), normal(1, gates * 5, 5)]
    (expected,) = run_op(op, [x, *weights], 22, engine, hidden_size=5, **attributes)
    x[2, 0, 1] = expected[2:, :, 0] = np.nan
    np.testing.assert_array_equal(run_op(op, [x, *weights], 22, engine, hidden_size=5, **attributes)[0], expected)
