"""Compares machine code with the scheduler."""

import ctypes
import mmap
import os
import subprocess
import sys
import threading

import numpy as np
from hypothesis import strategies as st

import flowgraph as fg
from flowgraph.compiler import target
from flowgraph.compiler.target import Target

FLOATS = ["float32", "float64"]
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
NUMBERS = FLOATS + SIGNED + UNSIGNED

# The host's CPU, and the older ones whose code it can run.
_OLDER = {"avx2": Target("haswell", "+avx,+avx2,+fma,+f16c"), "sse2": Target("x86-64", "")}
TARGETS = [target.host(), *(cpu for feature, cpu in _OLDER.items() if target.host().has(feature))]

# On both sides of the size up to which a tensor is one register, and of the widths of vectors.
sizes = st.sampled_from([1, 1, 2, 3, 5, 8, 13, 17, 33, 70])
shapes = st.lists(sizes, max_size=3).map(tuple).filter(lambda shape: np.prod(shape) < 5000)
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def edge_values(dtype):
    if dtype == "bool":
        return [False, True]
    if dtype in FLOATS:
        info = np.finfo(dtype)
        sizes = [0, 0.5, 1, 1.5, 2.5, 88.8, 710, 2.0**31, info.max, info.tiny, info.smallest_subnormal, np.inf]
        return [*sizes, *(-np.float64(size) for size in sizes), np.nan]
    info = np.iinfo(dtype)
    return [0, 1, 2, 7, info.max, info.min, info.max - 1, *([-1, -7] if info.min else [])]


def data(random, dtype, shape, edges=True):
    """Ordinary values among extreme ones, in any layout."""
    values = random.normal(0, 2 if dtype in FLOATS else 20, shape)
    values = np.array(values > 0 if dtype == "bool" else abs(values) if dtype in UNSIGNED else values).astype(dtype)
    if edges:
        values = np.where(random.random(shape) < 0.3, random.choice(np.array(edge_values(dtype), dtype), shape), values)
    match random.integers(4):
        case 0:
            values = np.array(values, order="F")
        case 1 if shape:
            values = np.repeat(values, 2, -1)[..., ::-2]
        case 2:
            values.flags.writeable = False
    return values


def fenced(array):
    """A copy that cannot be written, and that ends just before a page that cannot even be read."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    copy.flags.writeable = False
    for start, length, rights in ((0, size, mmap.PROT_READ), (size, mmap.PAGESIZE, 0)):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), length, rights) == 0
    return copy


def run_script(script):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", script], env=environment, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def finish_compiling():
    for thread in threading.enumerate():
        if thread.name == "flowgraph compiler":
            thread.join()


def until_compiled(session, fetches, feeds):
    """Runs until `auto` has decided, and gives its explanation."""
    while "until" in (explanation := session.explain(fetches)).splitlines()[0]:
        session.run(fetches, feeds)
        finish_compiling()
    return explanation


def outcome(session, fetches, feeds, **limits):
    try:
        return session.run(fetches, feeds, **limits)
    except fg.Error as error:
        return error


def assert_same(got, wanted, tolerance=0):
    if isinstance(wanted, Exception) or isinstance(got, Exception):
        assert (type(got), str(got)) == (type(wanted), str(wanted)), f"{got!r:.400}, not {wanted!r:.400}"
    elif isinstance(wanted, list):
        for one, other in zip(got, wanted, strict=True):
            assert_same(one, other, tolerance)
    elif wanted is not None and wanted.dtype.kind == "f" and tolerance:
        bound = tolerance * np.finfo(wanted.dtype).eps
        np.testing.assert_allclose(got, wanted, rtol=bound, atol=bound, strict=True)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def agree(build, *arrays, tolerance=0, wholly=True, open_shapes=False):
    """Holds `native` to the scheduler's results or error. `tolerance` is in units of a float's precision.

    If it is to run `wholly` as machine code, no step may be left to numpy.
    """
    b = fg.GraphBuilder()
    arrays = [np.asarray(each) for each in arrays]
    inputs = [b.placeholder(f"x{i}", x.dtype, None if open_shapes else x.shape) for i, x in enumerate(arrays)]
    fetches = build(b, *inputs)
    fetches = list(fetches) if isinstance(fetches, list | tuple) else [fetches]
    before = [each.copy() for each in arrays]
    wanted = outcome(fg.Session(b.graph, "scheduler"), fetches, arrays)
    session = fg.Session(b.graph, "native", strict=wholly and not isinstance(wanted, Exception))
    # The later runs reuse the memory of the first, and take the short way in.
    for _ in range(3):
        assert_same(outcome(session, fetches, arrays), wanted, tolerance)
    assert_same(arrays, before)
    assert_same(outcome(session, fetches, [x if x.dtype.hasobject else fenced(x) for x in arrays]), wanted, tolerance)
    return session.explain(fetches)


def agree_in_turn(build, *runs, tolerance=0):
    """`agree` for several sets of feeds in one strict session. The sizes in which they differ become symbols."""
    b = fg.GraphBuilder()
    runs = [[np.asarray(each) for each in arrays] for arrays in runs]
    fetches = build(b, *(b.placeholder(f"x{i}", x.dtype, [None] * x.ndim) for i, x in enumerate(runs[0])))
    reference, session = fg.Session(b.graph, "scheduler"), fg.Session(b.graph, "native", strict=True)
    for arrays in runs:
        assert_same(
            outcome(session, fetches, list(map(fenced, arrays))), outcome(reference, fetches, arrays), tolerance
        )
