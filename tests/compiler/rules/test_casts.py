"""Conversions in machine code, against the numpy kernel."""

import numpy as np
import pytest
from native_checks import agree, edge_values

import flowgraph as fg
from flowgraph.compiler import target
from flowgraph.ir.dtypes import NAMES, as_dtype, code_of, kind_of

SMALL = ["float16", *(name for code, name in NAMES.items() if code >= 16)]
PLAIN = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]


def every(name):
    dtype = as_dtype(name)
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def near_ties(name):
    """Each float16 and bfloat16, the middles between them, and the neighbours of all those."""
    values = np.concatenate([every(each).astype(name) for each in ("float16", "bfloat16")])
    values = np.concatenate([values, values[1:] / 2 + values[:-1] / 2, np.array(edge_values(name), name)])
    return np.concatenate([values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)])


def samples(name):
    if name in ("float32", "float64"):
        return near_ties(name)
    if name == "bool" or as_dtype(name).itemsize <= 2:
        return np.array([False, True]) if name == "bool" else every(name)
    ties = [(257 << shift) + step for shift in range(0, 54, 3) for step in (-1, 0, 1)]
    return np.concatenate(
        [np.arange(-600, 600).astype(name), np.array(ties).astype(name), np.array(edge_values(name), name)]
    )


def assert_same_casts(x, targets):
    b = fg.GraphBuilder()
    given = b.placeholder("x", x.dtype, x.shape)
    fetches = [b.op("Cast", given, to=code_of(as_dtype(name)), **options) for name, options in targets]
    wanted = fg.Session(b.graph, "scheduler").run(fetches, [x])
    for got, right, which in zip(fg.Session(b.graph, "native", strict=True).run(fetches, [x]), wanted, targets):
        assert got.dtype == right.dtype
        is_nan = np.isnan(right) if kind_of(right.dtype) == "float" else np.zeros(x.shape, bool)
        wrong = np.where(is_nan, ~np.isnan(got), got.view(f"u{got.itemsize}") != right.view(f"u{got.itemsize}"))
        assert not wrong.any(), (which, x[wrong][:4], got[wrong][:4], right[wrong][:4])


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", SMALL + PLAIN)
def test_every_pattern_to_every_dtype(name):
    assert_same_casts(samples(name), [(each, {}) for each in SMALL + PLAIN * (name in SMALL)])


@pytest.mark.parametrize("name", ["float32", "float64", "float16"])
def test_without_saturation_and_in_each_rounding_mode(name):
    powers = [{"saturate": s, "round_mode": mode} for s in (0, 1) for mode in ("up", "down", "nearest")]
    eights = [(each, {"saturate": 0}) for each in SMALL if each.startswith("float8")]
    assert_same_casts(samples(name), eights + [("float8_e8m0fnu", each) for each in powers])


def test_float16_on_a_cpu_that_does_not_convert_it():
    with target.use(target.Target("x86-64", "+sse2")):
        assert_same_casts(every("float16"), [("float32", {}), ("int32", {})])
        for name in ("float32", "float64"):
            assert_same_casts(near_ties(name), [("float16", {})])


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 35)])
def test_small_tensors(shape):
    x = np.random.default_rng(0).normal(0, 3, shape).astype("float32")
    agree(lambda b, x: [x.astype(each).astype("float32") for each in SMALL], x)
    agree(lambda b, x: b.op("CastLike", x, x.astype("float8_e5m2")).astype("float32"), x, open_shapes=True)


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("float32", "int32"),
        ("uint16", "float16"),
        ("int8", "bool"),
        ("bool", "uint8"),
        ("int4", "uint4"),
        ("int8", "int4"),
    ],
)
def test_bit_cast(source, result):
    x = np.arange(-150, 150).astype(as_dtype(source))
    agree(lambda b, x: b.op("BitCast", x, to=code_of(as_dtype(result))).astype("float64"), x)
