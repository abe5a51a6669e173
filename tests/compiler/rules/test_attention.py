import subprocess
import sys

import numpy as np
import pytest
from op_runs import normal, runs_agree

# The batch, the queries and the keys.
SIZES = [(2, 3, 5), (1, 70, 33), (3, 1, 130)]


def heads(batch, queries, keys, dtype="float32"):
    return [normal(batch, *shape, dtype=dtype) for shape in ((4, queries, 8), (2, keys, 8), (2, keys, 19))]


def packed(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], x.shape[1] * x.shape[3])


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"is_causal": 1, "scale": 0.3, "qk_matmul_output_mode": 3},
        {"softcap": 2.0, "left_window_size": 2, "right_window_size": 1, "qk_matmul_output_mode": 2},
        {"softmax_precision": 11, "softcap": 0.5, "qk_matmul_output_mode": 1},
    ],
)
def test_attributes(attributes):
    runs_agree("Attention", *(heads(*each) for each in SIZES), outputs=4, **attributes)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 32), ("float64", 32), ("float16", 2)])
def test_packed_heads_with_a_past(dtype, tolerance):
    runs = [[*map(packed, heads(*each, dtype)), None, *heads(each[0], 1, each[1] + 1, dtype)[1:]] for each in SIZES]
    runs_agree("Attention", *runs, outputs=3, q_num_heads=4, kv_num_heads=2, is_causal=1, tolerance=tolerance)


@pytest.mark.parametrize("is_boolean", [False, True])
def test_masks_broadcast_and_hide_the_keys_beyond_them(is_boolean):
    masks = [normal(2, 1, 3, 5), normal(1, 4, 70, 30), normal(1, 1, 1, 130)]
    masks[0][1, 0, 1] = -np.inf
    runs_agree("Attention", *([*heads(*each), mask > 0 if is_boolean else mask] for each, mask in zip(SIZES, masks)))


def test_lengths():
    lengths = map(np.array, ([0, 4], [20], [130, 1, 77]))
    runs_agree("Attention", *([*heads(*each), None, None, None, n] for each, n in zip(SIZES, lengths)), is_causal=1)


def test_nan_stays_in_its_row():
    q, k, v = heads(1, 20, 20)
    q[0, 1, 2, 3], k[0, 1, 19, 0] = np.nan, np.nan
    runs_agree("Attention", [q, k, v], is_causal=1)


LONG = [(1, 129, 129), (2, 300, 410), (1, 1100, 1030), (2, 1, 200), (1, 0, 5), (1, 200, 0)]


@pytest.mark.parametrize("given", ["nothing", "mask", "past", "lengths"])
def test_long_causal_attention(given):
    def more(batch, queries, keys):
        return {
            "nothing": [],
            "mask": [normal(batch, 1, queries, max(keys - 3, 1))],
            "past": [None, *heads(batch, 1, 77)[1:]],
            "lengths": [None, None, None, np.array([keys // 2, keys + 9][:batch])],
        }[given]

    runs_agree("Attention", *([*heads(*each), *more(*each)] for each in LONG), is_causal=1)


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_hidden_value_that_is_not_finite_spoils_its_column(odd):
    q, k, v = heads(1, 300, 300)
    v[0, 1, 299, 3] = odd
    runs_agree("Attention", [q, k, v], is_causal=1)


GROWTH = """
import re, pathlib, numpy as np, flowgraph as fg

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) << 10

for dtype, shape in (("float32", (2, -1, 8)), ("float16", (1, 2, -1, 4))):
    b = fg.GraphBuilder()
    x = b.placeholder("x", dtype, [None if size < 0 else size for size in shape])
    y = b.op("Attention", x, x, x, is_causal=1, **({"q_num_heads": 2, "kv_num_heads": 2} if len(shape) == 3 else {}))
    session = fg.Session(b.graph, "native", strict=True, threads=1)
    session.run(y, [np.ones(1600, dtype).reshape(shape)])
    before = peak()
    session.run(y, [np.ones(96_000, dtype).reshape(shape)])
    print(peak() - before)
"""


def test_memory_grows_with_the_length_and_not_with_its_square():
    lines = subprocess.run([sys.executable, "-c", GROWTH], capture_output=True, text=True, check=True).stdout.split()
    # The scores of a single head would take 144 MB or more.
    assert len(lines) == 2 and max(map(int, lines)) < 50e6


def test_empty_inputs():
    runs_agree("Attention", heads(0, 3, 5), heads(2, 0, 5), heads(2, 3, 0), outputs=4)


@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 3, 2, 4), (1, 2, 2, 4), (1, 2, 2, 4)],
        [(1, 2, 2, 4), (1, 2, 2, 3), (1, 2, 2, 4)],
        [(1, 2, 2, 4), (1, 2, 3, 4), (1, 2, 2, 4)],
        [(2, 2, 2, 4), (1, 2, 2, 4), (1, 2, 2, 4)],
        [(1, 2, 2, 4), (1, 2, 2, 4), (1, 2, 2, 4), (2, 3)],
        [(1, 2, 2, 4), (1, 2, 2, 4), (1, 2, 2, 4), (3, 2)],
    ],
)
def test_bad_shapes(shapes):
    runs_agree("Attention", [normal(*shape) for shape in shapes], fails=True)


@pytest.mark.parametrize(
    ("rule", "counts", "decays", "rates"),
    [
        ("linear", (4, 2, 0), 0, 0),
        ("gated", (2, 2, 0), 2, 0),
        ("delta", (2, 2, 4), 0, 1),
        ("gated_delta", (2, 1, 0), 8, 1),
    ],
)
def test_linear_attention(rule, counts, decays, rates):
    def run(batch, steps):
        states = counts[2] or counts[1]
        q, k, v = (normal(batch, steps, width) / 4 for width in (counts[0] * 8, counts[1] * 8, states * 19))
        decay, beta = (abs(normal(batch, steps, width)) / 4 for width in (decays, rates))
        return [q, k, v, normal(batch, states, 8, 19), -decay if decays else None, beta if rates else None]

    attributes = dict(zip(["q_num_heads", "kv_num_heads", "v_num_heads"], counts))
    runs_agree("LinearAttention", run(2, 3), run(1, 70), run(2, 0), outputs=3, update_rule=rule, **attributes)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("width", [0, 6])
def test_rotary_embedding(interleaved, width):
    half, attributes = width // 2 or 20, {"interleaved": interleaved, "rotary_embedding_dim": width}
    runs = [[normal(n, 3, t, 40), cos := normal(n, t, half), 1 - cos] for n, t in ((1, 2), (2, 70), (0, 2))]
    runs_agree("RotaryEmbedding", *runs, **attributes)
    runs = [[packed(x), cos := normal(9, half), 1 - cos, np.arange(x.shape[2])[None] % 9] for x, _, _ in runs]
    runs_agree("RotaryEmbedding", *runs, num_heads=3, **attributes)


@pytest.mark.parametrize(("half", "position"), [(2, -1), (2, 5), (3, 0), (1, 0)])
def test_bad_rotations(half, position):
    runs_agree("RotaryEmbedding", [normal(1, 1, 1, 4), *[normal(5, half)] * 2, np.array([[position]])], fails=True)
