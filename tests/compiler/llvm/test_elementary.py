import ctypes
import itertools
import math

import numpy as np
import pytest
from native_checks import TARGETS

from flowgraph.compiler.llvm import machine
from flowgraph.compiler.llvm.elementary import FUNCTIONS, elementary
from flowgraph.compiler.llvm.emit import Routine, element_of

COUNT = 4096
on_every_target = pytest.mark.parametrize("cpu", TARGETS, ids=lambda each: each.cpu)
in_both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def exact_erf(x):
    """By the series of erf(x) exp(x^2), whose terms are all positive."""
    size = np.minimum(abs(x), 7)
    term = total = size
    for n in range(1, 160):
        term = term * (2 * size * size) / (2 * n + 1)
        total = total + term
    return np.copysign(total * np.exp(-size * size) / np.sqrt(np.arctan(np.longdouble(1))), x)


EXACT = {name: getattr(np, name, None) for name in FUNCTIONS} | {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": exact_erf,
}


def apply(name, operands, lanes, cpu):
    f, element, count = Routine("apply"), element_of(operands[0].dtype), len(operands[0])
    operands = [np.resize(each, count + lanes) for each in operands]
    destination, *sources = (f.pointer(element) for _ in range(1 + len(operands)))
    for at in f.loop(count // lanes + 1):
        (destination + at * lanes).store(elementary(name, *((each + at * lanes).load(lanes) for each in sources)))
    engine, result = machine.load("\n".join(f.finish(is_public=True)[1].values()), cpu), np.empty_like(operands[0])
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (1 + len(operands)))(engine.get_function_address("apply"))
    function(*(each.ctypes.data for each in (result, *operands)))
    return result[:count]


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [
        0,
        math.inf,
        math.nan,
        0.5,
        1,
        2,
        3,
        limits.max,
        limits.tiny,
        limits.smallest_subnormal,
        math.log(limits.max),
    ]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def arguments(dtype):
    """Any bit patterns, and many where the functions bend, cancel, overflow and underflow."""
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    patterns = np.frombuffer(random.bytes(COUNT * limits.bits // 8), dtype)
    sizes = (0.1, 1, 2, 6, 20, 1 - math.log(limits.smallest_subnormal), 2e6, float(limits.tiny))
    near_one = 1 + random.choice([-1, 1], COUNT) * 2 ** random.uniform(-limits.nmant, 0, COUNT)
    turns = np.concatenate([np.arange(COUNT), random.integers(0, 2**20, COUNT)]) * np.arccos(np.longdouble(0))
    ranges = [*(random.uniform(-size, size, COUNT) for size in sizes), near_one, -near_one, turns]
    return np.concatenate([patterns, np.concatenate(ranges).astype(dtype)])


def operands_of(name, dtype):
    x, random = arguments(dtype), np.random.default_rng(1)
    if name not in ("pow", "atan2", "hypot"):
        return [np.concatenate([edges(dtype), x])]
    reach = math.log(np.finfo(dtype).smallest_subnormal)
    # The last spread the powers over all of the format's range.
    others = [
        random.permutation(x),
        random.integers(-9, 9, len(x)),
        random.uniform(reach, -reach, len(x)) / np.log(abs(x)),
    ]
    pairs = np.array(list(itertools.product(edges(dtype), repeat=2))).T
    return [np.concatenate([pairs[0], x, x, abs(x)]), np.concatenate([pairs[1], *others]).astype(dtype)]


@np.errstate(all="ignore")
def largest_error(name, dtype, cpus):
    operands = operands_of(name, dtype)
    exact = EXACT[name](*(each.astype(np.longdouble) for each in operands))
    rounded, errors = exact.astype(dtype), []
    finite, is_special = np.isfinite(rounded), np.any([np.isinf(each) | (each == 0) for each in operands], 0)
    unit = np.spacing(np.minimum(abs(rounded[finite]), np.finfo(dtype).max / 1.5))
    for cpu in cpus:
        y = apply(name, operands, cpu.vector_bytes // exact.astype(dtype).itemsize, cpu)
        np.testing.assert_array_equal(y[~finite | is_special], rounded[~finite | is_special])
        np.testing.assert_array_equal(np.signbit(y[finite]), np.signbit(rounded[finite]))
        errors.append((abs(y[finite] - exact[finite]) / unit).max())
    np.testing.assert_array_equal(apply(name, operands, 1, cpu), y)
    return max(errors)


@in_both_widths
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_is_within_the_stated_bound(name, dtype):
    assert largest_error(name, dtype, TARGETS[::-1]) <= FUNCTIONS[name].error


@on_every_target
@in_both_widths
def test_whole_powers_and_their_logarithms_are_exact(dtype, cpu):
    most = 2 ** (np.finfo(dtype).nmant + 1)
    rows = [(x, y, x**y) for x in range(-3000, 3000) for y in range(54) if abs(x) ** y <= most]
    x, y, powers = np.array([*rows, *((x * x, 0.5, x) for x in range(3000))], dtype).T
    np.testing.assert_array_equal(apply("pow", [x, y], 4, cpu), powers)
    roots = np.arange(-255, 256, dtype=dtype)
    np.testing.assert_array_equal(apply("cbrt", [roots * roots * roots], 4, cpu), roots)
    for base in (2, 10):
        np.testing.assert_array_equal(apply(f"log{base}", [powers[x == base]], 4, cpu), y[x == base])
