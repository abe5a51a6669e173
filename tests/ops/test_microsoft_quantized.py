"""The quantised ops of onnxruntime's own domain, against onnxruntime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from oracle import assert_model_matches, load, one_node_model, run_onnxruntime

import flowgraph as fg

DOMAIN = {"domain": "com.microsoft", "opset": 1}
random = np.random.default_rng(0)


def codes(*shape, dtype="uint8"):
    """Signed ones have seven bits, since onnxruntime's sums saturate on a CPU without VNNI."""
    return np.asarray(random.integers(*((0, 256) if dtype == "uint8" else (-64, 64)), shape), dtype)


def floats(*shape, dtype="float32"):
    return np.asarray(random.normal(size=shape), dtype)


def scales(*shape, dtype="float32"):
    return np.asarray(random.uniform(0.01, 0.03, shape), dtype)


def quantized(*shape, dtype="uint8"):
    return [codes(*shape, dtype=dtype), scales(), codes(dtype=dtype)]


def matches(op, inputs, *, tolerance=1e-5, **options):
    """Wholly in machine code too."""
    model, feeds = one_node_model(op, inputs, **DOMAIN, **options)
    assert_model_matches(model, feeds, rtol=tolerance, atol=tolerance)
    fg.Session(load(model), "native", strict=True).run(None, feeds)


OUT = [np.float32(0.0213), np.uint8(120)]
TIES = [np.float32(1 / 255), np.uint8(0), np.float32(2 / 255), np.uint8(1)]
SHARE = [np.float32(1 / 256), np.uint8(0)]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("QLinearAdd", [*quantized(3, 40), *quantized(40), *OUT], {}),
        ("QLinearAdd", [*quantized(50, dtype="int8"), *quantized(dtype="int8"), scales(), np.int8(1)], {}),
        ("QLinearAdd", [codes(99), np.float32(2 / 255), np.uint8(128), np.uint8(255), *TIES], {}),
        ("QLinearMul", [*quantized(3, 40), *quantized(3, 1), *OUT], {}),
        ("QLinearSigmoid", [*quantized(300), *SHARE], {}),
        ("QLinearLeakyRelu", [*quantized(300), *OUT], {"alpha": 0.2}),
        ("QLinearSoftmax", [*quantized(2, 3, 5), *SHARE], {"opset_": 13, "axis": 1}),
        ("QLinearSoftmax", [*quantized(2, 3, 5), *SHARE], {"opset_": 11, "axis": 1}),
        ("QLinearWhere", [codes(3, 9) > 99, *quantized(3, 9), *quantized(3, 9), *OUT], {}),
        ("QLinearConcat", [*OUT, *quantized(2, 3), *quantized(2, 30), *quantized(2, 1)], {"axis": -1}),
        ("QLinearGlobalAveragePool", [*quantized(2, 9, 3, 5), *OUT], {}),
        ("QLinearGlobalAveragePool", [*quantized(2, 3, 5, 9), *OUT], {"channels_last": 1}),
        ("QLinearAveragePool", [*quantized(1, 2, 7, 6), *OUT], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
        ("QLinearAveragePool", [*quantized(1, 7, 2), *OUT], {"kernel_shape": [3], "strides": [2], "channels_last": 1}),
        ("QLinearConv", [*quantized(1, 5, 6, 4), *quantized(3, 4, 2, 2, dtype="int8"), *OUT], {"channels_last": 1}),
        ("NhwcMaxPool", [codes(1, 7, 6, 3)], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}),
        ("QuantizeLinear", [floats(3, 20), scales(3), np.int16([1, 2, 3])], {"axis": 0}),
        ("DequantizeLinear", [codes(3, 20), scales(20), codes(20)], {"axis": 1}),
    ],
)
def test_ops_between_quantised_numbers(op, inputs, attributes):
    attributes = dict(attributes)
    version = attributes.pop("opset_", None)
    model, feeds = one_node_model(op, inputs, **DOMAIN, **attributes)
    if version:
        model.graph.node[0].attribute.add(name="opset", i=version, type=2)
    assert_model_matches(model, feeds)
    fg.Session(load(model), "native", strict=True).run(None, feeds)


@pytest.mark.parametrize("columns", [(), (21,)])
def test_products(columns):
    w, zero = codes(35, 21, dtype="int8"), codes(*columns, dtype="int8")
    matches("DynamicQuantizeMatMul", [floats(2, 5, 35), w, scales(*columns), zero, floats(21)], constants=[1, 2, 3])
    matches("MatMulIntegerToFloat", [codes(5, 35), w, scales(), scales(*columns), codes(), zero], constants=[1])
    bias = random.integers(-9999, 9999, 21).astype("int32")
    matches("QGemm", [*quantized(5, 35), w.T, scales(*columns), zero, bias], transB=1, alpha=0.5, constants=[3])
    matches("QGemm", [*quantized(35, 5), w, scales(*columns), zero, None, np.float32(0.4), np.uint8(99)], transA=1)


@pytest.mark.parametrize("has_segments", [False, True])
def test_embeddings(has_segments):
    ids = random.integers(0, 2, (3, 2, 5)).astype("int32")
    parts = [quantized(*shape) for shape in ((9, 8), (6, 8), (2, 8), (8,), (8,))]
    parts[2] = parts[2] if has_segments else [None] * 3
    tables, scale, zeros = zip(*parts)
    inputs = [ids[0], ids[1] if has_segments else None, *tables, -np.sort(-ids[2]), *scale, *zeros]
    matches("QEmbedLayerNormalization", inputs, outputs=2, epsilon=1e-5)


def test_attention():
    x, w = codes(2, 5, 16), codes(16, 48, dtype="int8")
    inputs = [x, w, floats(48), scales(), scales(48) / 4, np.int32([5, 3]), codes(), np.zeros(48, "int8")]
    matches("QAttention", inputs, num_heads=2, constants=[1])
    inputs[5:] = None, codes(), None, floats(2, 2, 2, 3, 8)
    matches("QAttention", inputs, num_heads=2, unidirectional=1, outputs=2)


@pytest.mark.parametrize(("direction", "passes", "columns"), [("forward", 1, ()), ("bidirectional", 2, (24,))])
def test_lstm(direction, passes, columns):
    """onnxruntime rounds the hidden state to 8 bits before each step but the first."""
    w, r = codes(passes, 5, 24, dtype="int8"), codes(passes, 6, 24, dtype="int8")
    parameters = [scales(passes, *columns) / 2, np.zeros((passes, *columns), "int8")] * 2
    for steps, tolerance in ((1, 1e-5), (4, 5e-3)):
        inputs = [floats(steps, 2, 5), w, r, floats(passes, 48), None, None, floats(passes, 2, 6), None, *parameters]
        options = {"direction": direction, "hidden_size": 6, "outputs": 3, "constants": [1, 2]}
        matches("DynamicQuantizeLSTM", inputs, tolerance=tolerance, **options)


def narrow_product(shape, columns, block=32, bits=4, zeros=None, dtype="float32"):
    blocks = -(-shape[-1] // block)
    zero_points = {None: None, "packed": codes(columns, -(-blocks * bits // 8)), "float": 7 + floats(columns, blocks)}
    weights = codes(columns, blocks, block * bits // 8), scales(columns * blocks, dtype=dtype), zero_points[zeros]
    inputs = [floats(*shape, dtype=dtype), *weights, None, floats(columns, dtype=dtype)]
    options = {"K": shape[-1], "N": columns, "block_size": block, "bits": bits}
    return inputs, options | {"constants": [1, 2, 3] if zeros else [1, 2]}


@pytest.mark.parametrize(
    "case",
    [
        narrow_product((1, 96), 70),
        narrow_product((2, 5, 75), 37, zeros="packed"),
        narrow_product((3, 40), 5, block=16, zeros="float"),
        narrow_product((9, 64), 130, bits=8, zeros="packed"),
        narrow_product((2, 128), 16, bits=2),
        narrow_product((5, 64), 20, dtype="float16"),
    ],
)
def test_narrow_weights(case):
    inputs, options = case
    matches("MatMulNBits", inputs, tolerance=1e-4 if inputs[0].dtype == "float32" else 2e-3, **options)


@pytest.mark.parametrize(("level", "bits", "zeros"), [(0, 4, "packed"), (4, 4, "packed"), (4, 4, None), (4, 8, None)])
def test_narrow_weights_with_any_number_of_rows(level, bits, zeros):
    inputs, options = narrow_product((2, 80), 90, bits=bits, zeros=zeros)
    options["accuracy_level"] = level
    matches("MatMulNBits", inputs, tolerance=1e-4, **options)
    model, feeds = one_node_model("MatMulNBits", inputs, **DOMAIN, **options)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    session = fg.Session(load(model), "native", strict=True)
    for rows in (70, 1, 3, 4, 0):
        feeds["in0"] = floats(rows, 80)
        np.testing.assert_allclose(session.run("out0", feeds), run_onnxruntime(model, feeds)[0], 1e-4, 1e-4)
    with pytest.raises(fg.Error, match="MatMulNBits"):
        fg.Session(load(one_node_model("MatMulNBits", [floats(1, 81), *inputs[1:]], **DOMAIN, **options)[0])).run(
            None, feeds | {"in0": floats(1, 81)}
        )


def test_narrow_weights_that_are_fed_or_regrouped():
    inputs, options = narrow_product((3, 64), 9, zeros="packed")
    matches("MatMulNBits", inputs, **options | {"constants": []})
    # Given groups, onnxruntime ignores packed zero points.
    inputs[3:5] = None, random.integers(0, 2, 64).astype("int32")
    matches("MatMulNBits", inputs, **options | {"constants": [1, 2]})


@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_from_blocks(has_zeros):
    indices = np.array([[3, -1], [0, 4]])
    packed = [codes(5, 24), indices, scales(5, 3), codes(5, 2) if has_zeros else None]
    matches("GatherBlockQuantized", packed, block_size=16, constants=[0])
    for blocked, shape in ((0, (2, 20)), (1, (20, 2))):
        table, zeros = (random.integers(-8, 8, each).astype(ml_dtypes.int4) for each in ((20, 20), shape))
        inputs = [table, indices * 4, scales(*shape), zeros if has_zeros else None]
        options = {"block_size": 16, "gather_axis": 1, "quantize_axis": blocked}
        matches("GatherBlockQuantized", inputs, constants=[0, 3] if has_zeros else [0], **options)


def test_narrow_weights_export_and_pass_gradients_on(tmp_path):
    """Although level 4 rounds the input."""
    (x, *weights), options = narrow_product((2, 40), 7, zeros="packed")
    del options["constants"]
    b = fg.GraphBuilder()
    given = b.placeholder("x", "float32", x.shape)
    exact, rounded = (b.op("MatMulNBits", given, *weights, **options, accuracy_level=level) for level in (0, 4))
    slopes = [b.gradients(each.sum(), [given])[0] for each in (exact, rounded)]
    y, *found = fg.Session(b.graph).run([rounded, *slopes], [x])
    assert found[0].any()
    np.testing.assert_allclose(*found, 1e-5, 1e-6)
    fg.save(b.graph, tmp_path / "standard.onnx", outputs=[rounded])
    np.testing.assert_allclose(run_onnxruntime(onnx.load(tmp_path / "standard.onnx"), {"x": x})[0], y, 1e-5, 1e-5)


def test_gather_out_of_range_gives_zeros():
    model, feeds = one_node_model("GatherBlockQuantized", [codes(5, 64), [5, -6, 1], scales(5, 1)], **DOMAIN)
    assert fg.Session(load(model)).run("out0", feeds).any(1).tolist() == [False, False, True]
