import numpy as np
import pytest
from native_checks import agree, agree_in_turn

import flowgraph as fg

RANDOM = np.random.default_rng(0)


def signal(shape, dtype="float64"):
    """Its spectrum is of the order of 1."""
    return (RANDOM.normal(size=shape) / np.sqrt(max(shape[1], 1))).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "parts", "inverse", "onesided"),
    [("float32", 1, 0, 1), ("float64", 2, 0, 0), ("float64", 2, 1, 1), ("float32", 1, 1, 0)],
)
def test_dft_of_any_length(dtype, parts, inverse, onesided):
    shapes = [(2, 8, 1), (19, 400, 2), (1, 1, 1), (1, 2, 1), (3, 97, 3), (1, 4099, 1), (1, 1080, 1), (2, 14, 9)]
    runs = [[signal((*shape, parts), dtype)] for shape in shapes]
    agree_in_turn(lambda b, x: b.op("DFT", x, None, 1, inverse=inverse, onesided=onesided), *runs, tolerance=12)


@pytest.mark.parametrize("length", [1, 2, 77, 13, 32])
def test_dft_of_a_fixed_length_cuts_or_pads(length):
    agree(lambda b, x: b.op("DFT", x, length), signal((3, 20, 2)), tolerance=12)


def test_dft_failures():
    agree(lambda b, x, n: b.op("DFT", x, n), signal((3, 4, 2)), 0)
    agree(lambda b, x: b.op("DFT", x, onesided=1), signal((3, 4, 2)))
    agree(lambda b, x: b.op("DFT", x), signal((3, 0, 2)))


def test_a_real_signal_has_no_phase_at_its_ends():
    b = fg.GraphBuilder()
    y = b.op("DFT", b.placeholder("x", "float32", [2, 26, 1]))
    assert not fg.Session(b.graph, "native", strict=True).run(y, [signal((2, 26, 1), "float32")])[:, ::13, 1].any()


def test_stft():
    runs = [(1, 40, 8, 16), (2, 900, 160, 400), (3, 50, 2**62, 7), (3, 50, 0, 7), (3, 50, 1, 51)]
    feeds = [(signal((n, time, 1), "float32"), hop, RANDOM.random(count, np.float32)) for n, time, hop, count in runs]
    agree_in_turn(lambda b, *xs: b.op("STFT", *xs), *feeds, tolerance=1)


@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(periodic):
    def build(b, count):
        return [
            b.op(f"{name}Window", count, periodic=periodic, output_datatype=11)
            for name in ("Hann", "Hamming", "Blackman")
        ]

    agree_in_turn(build, [10], [0], [1], [401], tolerance=8)
    agree(lambda b, count: b.op("HannWindow", count), -1)


def test_mel_weight_matrix():
    runs = [(8, 16, 8192, 0, 4096), (80, 400, 16000, 20, 7600), (80, 400, 16000, 20, 9000), (0, 4, 8, 0, 4)]
    agree_in_turn(lambda b, *xs: b.op("MelWeightMatrix", *xs), *((*each[:3], *np.float32(each[3:])) for each in runs))
