"""Packed codes and GGUF's blocks in machine code, against the numpy kernels."""

import numpy as np
import pytest
from native_checks import agree

from flowgraph.ops.families.gguf import _FORMATS

SPELLINGS = [{"bits": 3}, {"bits": 8}, {"radix": 3, "group_size": 5}, {"radix": 7, "group_size": 22}]


@pytest.mark.parametrize("spelling", SPELLINGS, ids=str)
@pytest.mark.parametrize(
    ("shape", "axis", "word"), [((3, 101), -1, 2), ((70, 5), 0, 12), ((2,), 0, 12), ((2, 0), 1, 2)]
)
def test_there_and_back(spelling, shape, axis, word):
    x = np.random.default_rng(0).integers(0, spelling.get("radix") or 2 ** spelling["bits"], shape).astype("uint8")

    def build(b, x, count):
        words = b.op("Pack", x, axis=axis, output_type=word, **spelling)
        return words, b.op("Unpack", words, count, axis=axis, **spelling)

    agree(build, x, np.int64(shape[axis]), open_shapes=True)


def test_failures():
    agree(lambda b, x: b.op("Pack", x, bits=2), np.uint8([1, 4]))
    for count in (5, 6, -1):
        agree(lambda b, *xs: b.op("Unpack", *xs, radix=3, group_size=5), np.uint8([250]), np.int64(count))


@pytest.mark.parametrize("name", _FORMATS)
def test_blocks(name):
    elements, layout, _ = _FORMATS[name]
    size = np.dtype([tuple(field.split(":")) for field in layout.split()]).itemsize
    x = np.random.default_rng(0).integers(0, 256, 6 * size).astype("uint8")
    agree(lambda b, x: b.op("DequantizePacked", x, format=name, shape=[2, 3 * elements]), x)
    agree(lambda b, x: b.op("DequantizePacked", x, format=name, shape=[elements]), x, open_shapes=True)
