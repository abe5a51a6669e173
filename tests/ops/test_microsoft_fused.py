"""The float ops that onnxruntime's optimiser writes, against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from op_runs import normal

import flowgraph as fg

IN_DEFAULT_DOMAIN = {"LayerNormalization", "SimplifiedLayerNormalization", "ImageScaler"}
X, ROW = normal(2, 3, 16), normal(16)
KEYS, VALUES, COS, SIN = normal(2, 5, 16), normal(2, 5, 8), np.cos(normal(12, 4)), np.sin(normal(12, 4))
PROJECTION = [X, normal(16, 48) / 4, normal(48)]
IDS, TABLES = np.int32([[4, 0, 2], [1, 1, 3]]), [normal(5, 16), normal(7, 16)]
IMAGE = [normal(1, 4, 6, 5), normal(3, 4, 3, 3), normal(3)]


def grouped(time, past, lasts, total, *others):
    pasts = [None] * 2 if past is None else [normal(len(lasts), 2, past, 16), 1 - normal(len(lasts), 2, past, 16)]
    k = normal(len(lasts), time, 32)
    return [normal(len(lasts), time, 64), k, k[..., ::-1], *pasts, np.int32(lasts), np.array(total, "int32"), *others]


GROUPS, ANGLES = {"num_heads": 4, "kv_num_heads": 2}, [np.cos(normal(12, 8)), np.sin(normal(12, 8))]
# The op, its operands, its attributes, and which outputs are compared.
CASES = [
    ("Gelu", [X], {}, "y"),
    ("BiasGelu", [X, ROW], {}, "y"),
    ("FastGelu", [X], {}, "y"),
    ("FastGelu", [X, ROW], {}, "y"),
    ("QuickGelu", [X], {}, "y"),
    ("QuickGelu", [X], {"alpha": 1.0}, "y"),
    ("ImageScaler", IMAGE[:1], {"scale": 0.5, "bias": [1.0, 2.0, 3.0, 4.0]}, "y"),
    ("LayerNormalization", [X, ROW, -ROW], {"epsilon": 0.1}, "yms"),
    ("SimplifiedLayerNormalization", [X, ROW], {}, "y"),
    ("SimplifiedLayerNormalization", [X, normal(3, 16)], {"axis": 1, "epsilon": 0.1}, "ys"),
    ("SkipLayerNormalization", [X, X**2, ROW], {}, "y"),
    ("SkipLayerNormalization", [X, normal(3, 16), ROW, -ROW, ROW + 1], {"epsilon": 0.1}, "y__t"),
    ("SkipSimplifiedLayerNormalization", [X, normal(1, 3, 16), ROW, ROW + 1], {"epsilon": 0.1}, "y__t"),
    ("EmbedLayerNormalization", [IDS, None, *TABLES, None, ROW, -ROW], {}, "ym"),
    ("EmbedLayerNormalization", [IDS, IDS % 2, *TABLES, normal(2, 16), ROW, -ROW, IDS % 2, IDS[1:] + 2], {}, "ymt"),
    ("FusedMatMul", [X, KEYS], {"transB": 1, "alpha": 0.25}, "y"),
    ("FusedMatMul", [ROW, KEYS], {"transA": 1, "transB": 1}, "y"),
    ("FusedMatMul", [normal(5, 2, 3, 4), normal(5, 2, 3, 6)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}, "y"),
    ("FusedGemm", [X[0], KEYS[0], normal(5)], {"transB": 1, "beta": 2.0, "activation": "Relu"}, "y"),
    ("FusedGemm", [X[0], X[1]], {"transA": 1, "activation": "LeakyRelu", "activation_alpha": 0.3}, "y"),
    ("FusedConv", IMAGE, {"activation": "Clip", "activation_params": [-1.0, 2.0], "strides": [2, 1]}, "y"),
    ("FusedConv", [*IMAGE, normal(1, 3, 6, 5)], {"activation": "Tanh", "pads": [1, 1, 1, 1]}, "y"),
    ("FusedConv", IMAGE[:2], {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]}, "y"),
    ("RotaryEmbedding", [X, np.array([2]), COS, SIN], {}, "y"),
    ("RotaryEmbedding", [normal(2, 4, 3, 8), IDS.astype("int64"), COS, SIN], {"interleaved": 1}, "y"),
    ("RotaryEmbedding", [X, IDS.astype("int64"), COS, SIN], {"num_heads": 1, "rotary_embedding_dim": 8}, "y"),
    ("Attention", PROJECTION, {"num_heads": 2, "scale": 0.2}, "y"),
    ("Attention", [*PROJECTION, np.int32([2, 3])], {"num_heads": 2, "qkv_hidden_sizes": [12, 12, 24]}, "y"),
    ("Attention", [*PROJECTION, np.int32([2, 3, 0, 1])], {"num_heads": 2, "mask_filter_value": -2.0}, "y"),
    ("Attention", [*PROJECTION, IDS % 2, None, normal(1, 2, 3, 3)], {"num_heads": 2, "mask_filter_value": -2.0}, "y"),
    ("Attention", [*PROJECTION, np.int32([[1], [1]])], {"num_heads": 2}, "y"),
    ("Attention", [*PROJECTION, np.int32(normal(2, 3, 3) > -1)], {"num_heads": 4}, "y"),
    ("Attention", [*PROJECTION, np.int32([7, 5]), normal(2, 2, 2, 4, 8)], {"num_heads": 2, "unidirectional": 1}, "yp"),
    ("MultiHeadAttention", [X, KEYS, VALUES, normal(40), np.int32([5, 2])], {"num_heads": 2}, "y"),
    ("MultiHeadAttention", [X, normal(2, 2, 5, 8), normal(2, 2, 5, 8) + 1, normal(48)], {"num_heads": 2}, "y"),
    ("MultiHeadAttention", [X, KEYS, VALUES, None, np.int32([5, 4])], {"num_heads": 2, "unidirectional": 1}, "y"),
    (
        "MultiHeadAttention",
        [X, KEYS, VALUES, None, None, normal(2, 2, 3, 5)],
        {"num_heads": 2, "unidirectional": 1},
        "y",
    ),
    ("MultiHeadAttention", [X[:, :1], KEYS, VALUES], {"num_heads": 2, "unidirectional": 1}, "y"),
    (
        "MultiHeadAttention",
        [X, -X, X**2, None, np.int32(normal(2, 7) > -1), normal(2, 1, 3, 7), normal(2, 2, 4, 8), -normal(2, 2, 4, 8)],
        {"num_heads": 2, "unidirectional": 1, "mask_filter_value": -3.0},
        "ykv",
    ),
    ("GroupQueryAttention", grouped(5, None, [4, 4], 5), GROUPS | {"local_window_size": 2, "softcap": 1.5}, "ykv"),
    ("GroupQueryAttention", grouped(5, 0, [4], 5, *ANGLES), GROUPS | {"do_rotary": 1, "scale": 0.1}, "ykv"),
    ("GroupQueryAttention", grouped(3, 4, [6], 7, *ANGLES), GROUPS | {"do_rotary": 1, "rotary_interleaved": 1}, "ykv"),
    ("GroupQueryAttention", grouped(1, 9, [2, 5], 6, *ANGLES), GROUPS | {"do_rotary": 1}, "ykv"),
    ("GroupQueryAttention", grouped(3, 0, [2, 2], 3, *ANGLES, IDS.astype("int64")), GROUPS | {"do_rotary": 1}, "ykv"),
    ("GroupQueryAttention", grouped(1, 4, [4], 5, *ANGLES, np.array([[9]])), GROUPS | {"do_rotary": 1}, "ykv"),
    ("GroupQueryAttention", grouped(2, 4, [5], 6, None, None, None, normal(1, 4, 2, 6), normal(4)), GROUPS, "ykv"),
    ("GroupQueryAttention", grouped(1, 4, [4], 5), GROUPS | {"smooth_softmax": 1, "local_window_size": 3}, "ykv"),
    ("GroupQueryAttention", [normal(1, 2, 128), None, None, *grouped(2, 4, [5], 6)[3:]], GROUPS, "ykv"),
]


def model_of(kind, operands, attributes, outputs, is_open=True):
    """With its feeds."""
    names = ["" if x is None else f"x{at}" for at, x in enumerate(operands)]
    feeds = {name: np.array(x, order="C") for name, x in zip(names, operands) if name}
    domain = "" if kind in IN_DEFAULT_DOMAIN else "com.microsoft"
    node = helper.make_node(kind, names, [each.strip("_") for each in outputs], domain=domain, **attributes)
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim if is_open else x.shape
        )
        for name, x in feeds.items()
    ]
    graph = helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=each) for each in node.output if each])
    opsets = [helper.make_opsetid("", 9), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8), feeds


def loaded(model, folder):
    onnx.save(model, folder / "model.onnx")
    return fg.load(folder / "model.onnx")


def assert_close(got, wanted, tolerance=2e-5):
    for one, other in zip(got, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_matches_onnxruntime(case, tmp_path):
    model, feeds = model_of(*case, is_open=False)
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    graph = loaded(model_of(*case)[0], tmp_path)
    assert_close(fg.Session(graph, "scheduler").run(None, feeds), wanted)
    assert_close(fg.Session(graph, "native", strict=True).run(None, feeds), wanted)


@pytest.mark.parametrize("case", {case[0]: case for case in CASES}.values(), ids=lambda case: case[0])
def test_is_saved_and_exported_and_takes_float16(case, tmp_path):
    kind, operands, *rest = case
    model, feeds = model_of(*case, is_open=False)
    wanted = fg.Session(graph := loaded(model, tmp_path), "scheduler").run(None, feeds)
    for name in ("saved.flow", "exported.onnx"):
        fg.save(graph, tmp_path / name)
        assert_close(fg.Session(fg.load(tmp_path / name), "scheduler").run(None, feeds), wanted)
    halves = [x if x is None or x.dtype.kind != "f" else x.astype("float16") for x in operands]
    model, feeds = model_of(kind, halves, *rest)
    got = fg.Session(loaded(model, tmp_path), "scheduler").run(None, feeds)[0]
    assert got.dtype == np.float16
    assert_close([got.astype("float32")], wanted[:1], 2e-2)


@pytest.mark.parametrize(
    ("kind", "operands", "attributes", "words"),
    [
        ("Attention", PROJECTION, {"num_heads": 2, "do_rotary": 1}, "'do_rotary' is not supported"),
        ("MultiHeadAttention", [normal(1, 2, 2, 3, 4)], {"num_heads": 2}, "needs a key and a value"),
        ("GroupQueryAttention", grouped(1, 4, [4], 5), GROUPS | {"do_rotary": 1}, "both caches"),
        ("FusedConv", IMAGE, {"activation": "Exp"}, "its activation is 'Exp'"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(kind, operands, attributes, words, tmp_path):
    model, feeds = model_of(kind, operands, attributes, "y")
    with pytest.raises(fg.Error, match=words):
        fg.Session(loaded(model, tmp_path)).run(None, feeds)
