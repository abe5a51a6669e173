"""One sample of models on each system and CPU, against the scheduler."""

import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from libraries import assert_alike
from relaying import RELAY, ZIG, execute, on_arm, on_windows, on_x86, relayed

import flowgraph as fg

MODELS = Path(__file__).parents[2] / "examples" / "models"
WORDS, WIDTH = 300, 64
f32 = np.float32


def decoder():
    """Greedy decoding with attention over a cache that grows, then a product that threads share, with noise."""
    b, rng = fg.GraphBuilder(), np.random.default_rng(0)
    table, query, key = (rng.standard_normal((n, WIDTH), f32) / 4 for n in (WORDS, WIDTH, WIDTH))
    prompt, count = b.placeholder("prompt", "int64", shape=[None]), b.placeholder("count", "int64", shape=())

    def step(tokens, cache):
        x = b.op("Gather", table, tokens[-1:], name="embed")
        cache = b.op("Concat", cache, x @ key, axis=0)
        x = np.tanh(b.op("Softmax", x @ query @ b.op("Transpose", cache), axis=-1) @ cache + x @ query)
        return [b.op("Concat", tokens, b.op("ArgMax", x @ table.T, axis=1, keepdims=0), axis=0), cache]

    start = b.op("Gather", table, prompt[:-1]) @ key
    tokens, cache = b.while_loop(lambda tokens, _: b.op("Size", tokens) < count, step, [prompt, start])
    b.graph.outputs = [tokens, cache @ table.T + b.op("RandomNormal", shape=[WORDS], seed=1.0)]
    return b.graph, [[np.array([5]), np.int64(4)], [np.arange(190), np.int64(200)]]


def lstm():
    rng = np.random.default_rng(1)
    runs = [
        [rng.random((time, n, 3), f32), rng.integers(1, time + 1, n, np.int32), rng.random((2, n, 4), f32)]
        for time, n in ((5, 1), (9, 37))
    ]
    return fg.load(MODELS / "lstm.onnx"), runs


def forest():
    graph, rng = fg.load(MODELS / "catboost.onnx"), np.random.default_rng(2)
    return graph, [[rng.standard_normal((n, graph.inputs[0].static_shape[1]), f32)] for n in (1, 0, 5000)]


def arithmetic():
    """What calls the C library, or has instructions of its own on some CPUs."""
    b, x = fg.GraphBuilder(), np.float64([0.3, -2.5, 1e22, 7, -1e9, 0.5, 3, 9, 1.5])
    wide = b.placeholder("x", "float64", shape=[None])
    b.graph.outputs = [
        *(f(each) for each in (wide, wide.astype(f32)) for f in (np.sin, np.cos, np.tan, np.rint, lambda y: y % 0.7)),
        np.tanh(wide).astype(np.float16).astype(f32),
        *(np.sort(wide), np.argsort(wide.astype(f32)), np.sort(wide.astype(f32).reshape(3, -1))),
    ]
    return b.graph, [[x], [np.tile(x, 40)]]


def expected(graph, runs):
    def plain(value):
        return f32([list(row.values()) for row in value]).reshape(-1, 2) if isinstance(value, list) else value

    session = fg.Session(graph, "scheduler")
    return [list(map(plain, session.run(None, inputs))) for inputs in runs]


@pytest.fixture(scope="module")
def wine_prefix(tmp_path_factory):
    yield (prefix := tmp_path_factory.mktemp("wine"))
    if any(prefix.iterdir()):
        subprocess.run(["wineserver", "--wait"], env=os.environ | {"WINEPREFIX": str(prefix)}, check=True)


@pytest.mark.parametrize("sample", [decoder, lstm, forest, arithmetic])
@pytest.mark.parametrize("system", [on_x86, on_arm, on_windows])
def test_a_sample_runs_on_each_system(system, sample, tmp_path, wine_prefix):
    graph, runs = sample()
    wrong = [[np.array([WORDS]), np.int64(3)]] * (sample is decoder)
    outcomes = relayed(system(graph, tmp_path), runs + wrong, len(graph.outputs), wine_prefix)
    for got, wanted in zip(outcomes, expected(graph, runs)):
        assert_alike(got, wanted)
    for failure in outcomes[len(runs) :]:
        assert "Gather 'embed'" in str(failure) and "in iteration 0 of frame" in str(failure)


@pytest.mark.parametrize(
    ("cpu", "emulating", "lacks"),
    [(None, "Haswell", ""), (None, "SandyBridge", "AVX2"), (None, "qemu64", "AVX2"), ("x86-64-v2", "Nehalem", ""),
     ("x86-64-v4", "Haswell", "AVX-512")],
)  # fmt: skip
def test_a_library_runs_on_its_cpu_and_says_so_on_a_lesser_one(cpu, emulating, lacks, tmp_path):
    graph, [inputs, *_] = forest()
    [outcome] = relayed(on_x86(graph, tmp_path, cpu=cpu, emulating=emulating), [inputs], 2)
    if lacks:
        assert f"FAILED_PRECONDITION: This library needs a CPU with {lacks}" in str(outcome)
    else:
        assert_alike(outcome, expected(graph, [inputs])[0])


def test_an_object_for_macos_links_with_the_system_library_alone(tmp_path):
    fg.compile(decoder()[0], tmp_path / "model.o", target="arm64-apple-darwin")
    execute(
        *ZIG,
        "cc",
        "-target",
        "aarch64-macos",
        "-O1",
        "-rtlib=none",
        RELAY,
        "-I.",
        "model.o",
        "-o",
        "relay",
        cwd=tmp_path,
    )
    magic_and_cpu = struct.pack("<II", 0xFEEDFACF, 0x0100000C)
    assert (tmp_path / "relay").read_bytes().startswith(magic_and_cpu)
