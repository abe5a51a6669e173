"""Every function, method and operator of tensors gives what numpy gives, in every dtype and at the extremes.

An expression is evaluated on arrays and on tensors. Where numpy raises, so must we.
"""

import re
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy_cases import CALLS as ON_RANDOM_ARRAYS
from numpy_cases import expressions

import flowgraph as fg
from flowgraph.builder.routines.table import ROUTINES

DTYPES = ["bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), "float16", "float32", "float64"]
# With one of each pair of kinds, and the pairs that no dtype holds.
PAIRS = [(each, each) for each in DTYPES] + [
    ("bool", "int8"), ("float32", "bool"), ("int8", "uint8"), ("int32", "int64"), ("int64", "uint64"),
    ("uint64", "int8"), ("int16", "float16"), ("float32", "int64"), ("float32", "float64"),
]  # fmt: skip


def samples(dtype):
    """Twelve values, which are exact cases or extremes."""
    if dtype == "bool":
        return np.arange(12) % 3 == 0
    if "float" in dtype:
        info = np.finfo(dtype)
        return np.array(
            [0, -0.0, 1, -1, 0.1, 2.5, 1000, info.smallest_normal, info.max, np.inf, -np.inf, np.nan], dtype
        )
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    small = [0, 1, 2, 3, 8, 25, 100, -1 if least else 7, -7 if least else 64]
    return np.array([*small, least or most // 2 + 1, most - 1, most], dtype)


def ordinary(dtype):
    """Values whose totals are finite in floats, and overflow integers."""
    values = samples(dtype) if "float" not in dtype else np.array([3, -1, 0.5, 2, 2, -0.25, 1, 4, -2, 1.5, 1, 4], dtype)
    return values.reshape(2, 3, 2)


def by_numpy(expression, arrays):
    with warnings.catch_warnings(action="ignore"):
        try:
            return np.asarray(eval(expression, {"np": np, **arrays}))
        except (TypeError, ValueError, OverflowError, IndexError):
            return None


def assert_like_numpy(expression, cases, engine="python", *, known=True, may_refuse=False, ulps=None):
    """Each case gives the arrays by name. All that numpy computes go into one graph, and run at once."""
    is_elementary = re.search(r"np\.(exp|log\d|log\(|sin|cos|tan|arc|pow)|\*\*", expression)
    if (engine == "native" and is_elementary) or re.search("logaddexp|cbrt|exp2|float_power|deg|radians", expression):
        # Native code has elementary functions of its own, and these are formulas. Both round in other ways.
        ulps = 4 if ulps is None else ulps
    b, feeds, checks = fg.GraphBuilder(), {}, []
    for arrays in cases:
        wanted, dtypes = by_numpy(expression, arrays), [str(each.dtype) for each in arrays.values()]
        tensors = {name: b.placeholder(name, x.dtype, x.shape if known else None) for name, x in arrays.items()}
        feeds.update(zip(tensors.values(), arrays.values()))
        try:
            result = eval(expression, {"np": np, **tensors})
        except fg.BuildError:
            assert wanted is None or may_refuse, dtypes
            continue
        if wanted is None:
            with pytest.raises(fg.RunError):
                fg.Session(b.graph, engine).run(result, feeds)
        else:
            checks.append((result, wanted, dtypes))
    for got, (result, wanted, dtypes) in zip(fg.Session(b.graph, engine).run([c[0] for c in checks], feeds), checks):
        assert result.dtype == wanted.dtype and result.type.admits(wanted.shape), dtypes
        if ulps and wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, ulps * np.finfo(wanted.dtype).eps, strict=True, err_msg=dtypes)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True, err_msg=str(dtypes))


NAMES = {name for name in ROUTINES if not name.startswith("ndarray.")}
UFUNCS = {name: each for name in ROUTINES if isinstance(each := getattr(np, name, None), np.ufunc) and each.nout == 1}
# Integer division by zero is an error, where numpy warns.
DIVISIONS = ("floor_divide", "remainder", "fmod")
UNARY = [f"np.{name}(x)" for name, ufunc in UFUNCS.items() if ufunc.nin == 1 and name != "reciprocal"]
UNARY += expressions("""
-x; +x; abs(x); ~x; np.reciprocal(np.where(x == 0, True, x)); x.astype(bool); x.astype("float32"); x.astype(float)
x.round(); np.round(x, 1); np.round(x[:9], -1); x[:9].round(decimals=-2); x.clip(1, 3); x.clip(min=0.5); x.clip(max=2)
np.clip(x, -1000, 2**40 if x.dtype != "float16" else 9); np.clip(x, a_min=3, a_max=1)
np.clip(x, np.int8(0), np.float64(2)); x + 1; 3 - x; x * 0.1; x * True; x / 3; 1 / x; x // 2; x % 3; x % -3; x ** 3
x ** -1; np.power(x, 2); 0.5 ** x; x << 1; 1 >> x; x & 5; 6 | x; x ^ 1; x + 300; x < 300; x >= -1; x == 2**63; -1 != x
x > 0.1; x == 0.1; x * np.float64(0.1); np.float32(0.1) + x; x * np.int64(2**40); np.uint8(200) + x; x + np.array(1)
x > np.float64(0.1); x + np.full(12, 1_700_000_000.25); np.arange(12) * x; x * [0.1]; x + [1]; x - (np.float16(1),)
divmod(x, 7)[0]; divmod(100, np.where(x == 0, True, x))[1]; np.where(x, 1, 2.5); np.where(x, x, 0)
np.where(x > 1, 0.1, x); np.where(x > 1, x, np.float64(0.1)); np.maximum(x, np.int64(2)); np.logical_and(x, 2)
np.logical_or(0.0, x); np.zeros_like(x); np.ones_like(x, dtype="int8"); np.full_like(x, 2.5); np.full_like(x, 300)
np.full_like(x, x[3]); np.full_like(x, np.arange(12)); np.full_like(x, 7, "float32"); np.full_like(x[:1], [1, 2])
np.concatenate([x, [0.1]]); np.concatenate([x, np.arange(2)]); np.concatenate([x, 1], axis=None); np.stack([x[0], 0.1])
np.stack([x[0], 1]); np.dot(x, 2); np.dot(0.1, x); np.outer(x, 2); np.einsum("i,->i", x, 2); x.max(); x.min()
x.argmax(); x.argmin()
""")
BINARY = [
    f"np.{name}(x, y)"
    for name, ufunc in UFUNCS.items()
    if ufunc.nin == 2 and not ufunc.signature and name not in DIVISIONS
]
BINARY += [f"np.{name}(x, np.where((y == 0) & (y.dtype.kind != 'f'), True, y))" for name in DIVISIONS]
BINARY += expressions("""
x ** np.maximum(y, False); np.where(x > y, x, y); x.clip(y, 100); np.concatenate([x, y], None); np.stack([x[:, 0], y])
np.outer(x, y); np.linalg.outer(x[:, 0], y)
""")
PRODUCTS = expressions("""
x[0] @ y[0].T; np.matmul(x, y[0, 0]); np.linalg.matmul(x, y[0].T); x[0, 0].dot(y[0, 1]); np.dot(x, y[0].T)
np.dot(x[0], y.transpose(0, 2, 1)); np.dot(x, y.transpose(0, 2, 1)); np.einsum("ijk,ijk->j", x, y)
""")
REDUCTIONS = [
    f"np.{name}(x{arguments})"
    for name in expressions("sum; prod; mean; var; std; max; min; amax; amin; any; all; argmax; argmin; cumsum")
    for arguments in ("", ", 1", ", axis=-1, keepdims=True", ", keepdims=True", ", (0, 2)", ", ()", ", 3")
    if not (name[:3] in ("arg", "cum") and "(" in arguments) and not (name == "cumsum" and "keep" in arguments)
]
REDUCTIONS += expressions("""
x.sum(dtype="float64"); x.sum(0, bool); abs(x).sum(0, "int8"); x.prod(dtype="int32"); x.cumsum(1, "float64")
x.mean(dtype="float64"); x[:0].sum(0); x[:0].prod(); x[:0].mean(0); x[:0].any(); x[:0].all(0); x[:0].var()
x[:0].argmax(); np.linalg.norm(x); np.linalg.norm(x, axis=1); np.linalg.norm(x, None, (0, 1), True)
""")
ARRANGEMENTS = expressions("""
x.reshape(3, -1); x.reshape((12,)); np.reshape(x, shape=12); x.reshape(5); x.reshape(i, -1); x.reshape(i / 1, -1)
x.ravel(); x.flatten(); x.T; x.transpose(1, -1, 0); x.ravel().transpose(0); np.transpose(x, axes=np.array([2, 0, 1]))
x.transpose(0, 1); x[:1].squeeze(); x[:1, :1].squeeze(1); x[:1].squeeze(()); x.squeeze(0); np.expand_dims(x, (0, -1))
np.expand_dims(x, 5); np.broadcast_to(x, (2, 2, 3, 2)); np.broadcast_to(x, (3, 2)); np.broadcast_to(x, (2, 1, 2))
np.broadcast_to(x[0, 0, 0], i); np.concatenate([x, x], -1); np.concatenate((x, x[:1]), axis=0)
np.stack([x, x], axis=-1); np.stack([x, x[:1]]); np.split(x, 2)[1]; np.split(x, 1)[0]; np.split(x, 2, 1)[0]
np.split(x, [1, -1], axis=-2)[1]; np.split(x, [i], 1)[1]; np.roll(x, 1); np.roll(x, -7, 1); np.roll(x, (1, 1), 0)
np.roll(x, (1, 2), (0, 1)); np.roll(x, 1, (0, 1)); np.roll(x, i, -2); np.roll(x.ravel()[:2], (1, 2))
np.roll(x, 1 - 2**63, 1); np.roll(x[:0], 1, 0); np.take(x, [1, -5]); x.take(i, 1); x.take([], 1); x.take(12)
np.take(x, np.uint8([1, 1]), axis=-1); x.size; np.size(x); np.shape(x); x[-1, i]; x[:, i:]; x[:, :-i]; x[:, i::-1]
x[:, np.uint8(1) :: -1]; x[:, : 10**30]; x[:, -(10**30) :: -1]; x[:, :: -(10**30)]; x[:, :: np.int8(-128)]; x[:, 3]
x[x > 1]; x[:, [True, False, True]]; x[[True]]; x[..., None, [1, 0]]; x[:, i.astype("uint8") :: -1]; x[0.0]
x[0, 0, 0, 0]; x[()]
""")


@pytest.mark.parametrize("expression", UNARY)
def test_one_operand(engine, expression):
    # A Python number that overflows a float16 is refused, where numpy warns.
    assert_like_numpy(expression, [{"x": samples(each)} for each in DTYPES], engine, may_refuse="2**63" in expression)


@pytest.mark.parametrize("expression", BINARY)
def test_two_operands(engine, expression):
    assert_like_numpy(expression, [{"x": samples(x)[:, None], "y": samples(y)} for x, y in PAIRS], engine)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("expression", PRODUCTS)
def test_products(expression, known):
    assert_like_numpy(expression, [{"x": ordinary(x), "y": ordinary(y)} for x, y in PAIRS], known=known, ulps=4)


@pytest.mark.parametrize("expression", REDUCTIONS)
def test_reductions(engine, expression):
    assert_like_numpy(expression, [{"x": ordinary(each)} for each in DTYPES], engine, ulps=4)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("expression", ARRANGEMENTS)
def test_arrangements(expression, known):
    cases = [{"x": ordinary(each), "i": np.array(2)} for each in ("bool", "uint64", "float16")]
    # An index of unknown rank counts as an array.
    assert_like_numpy(expression, cases, known=known, may_refuse=not known and "[-1, i]" in expression)


@pytest.mark.parametrize(
    ("expression", "x"),
    [
        ("np.log10(x)", 10.0 ** np.arange(23)),
        ("np.log2(x)", 2.0 ** np.arange(-1074, 1024)),
        ("np.hypot(x * 3, x * 4)", 2.0 ** np.array([-1000, 0, 1000])),
        ("x + np.array([1_700_000_000.25, 1_700_000_001.5])", np.float32([0, 1])),
        ("x * np.int64(2**30) + x.sum() + x.cumsum() + x.prod()", np.int32([2e9, 2e9])),
        ("x.sum()", np.uint32([4e9, 4e9])),
        ("np.round(x, 2)", np.array([2**53 + 1, -(2**62) - 1])),
        ("x < np.uint64(2**63 - 1)", np.array([-1, 2**63 - 2, 2**63 - 1])),
        ("-x * x ** 3", np.uint8([0, 1, 200])),
        ("2 ** x", np.array([3, 62])),
        ("2 ** x", np.array([3, -1])),
        ("np.split(x, 2)[1]", np.arange(3)),
        ("x.swapaxes(0, -1)", ordinary("int8")),
        ("x.astype(bool)", np.array(["", "0", "a"], object)),
    ],
)
def test_exact_cases_on_every_engine(engine, expression, x):
    assert_like_numpy(expression, [{"x": x}], engine, ulps=0)


def test_every_function_has_a_case():
    text = " ".join([*UNARY, *BINARY, *PRODUCTS, *REDUCTIONS, *ARRANGEMENTS, *ON_RANDOM_ARRAYS])
    text = text.replace("la.", ".linalg.").replace("ft.", ".fft.").replace("special.", ".scipy.special.")
    # All ufuncs share one `outer`.
    assert {name for name in NAMES if f".{name}(" not in text and not name.endswith(".outer")} == set()


# A call that works, as far as its closing bracket.
CALLS = {name: f"np.{name}({', '.join('x' * ufunc.nin)}" for name, ufunc in UFUNCS.items()} | {
    "astype": "np.astype(x, 'int8'", "broadcast_to": "np.broadcast_to(x, (2, 2)", "clip": "np.clip(x, 0, 3",
    "concatenate": "np.concatenate([x, x]", "stack": "np.stack([x, x]", "einsum": "np.einsum('ij->j', x",
    "full_like": "np.full_like(x, 2", "reshape": "np.reshape(x, 4", "take": "np.take(x, [1, 7]", "dot": "np.dot(x, x",
    "outer": "np.outer(x, x", "roll": "np.roll(x, 1", "split": "np.split(x, 1",
}  # fmt: skip
# For each optional argument, a value that changes the result.
ARGUMENTS = {
    "out": "np.zeros((2, 2))", "where": "False", "dtype": "'float32'", "order": "'F'", "casting": "'no'",
    "ddof": "1", "correction": "1", "mean": "np.zeros(1)", "mode": "'wrap'", "shape": "(3,)", "ord": "1", "axis": "1",
    "keepdims": "True", "axes": "(0, 1)", "decimals": "-1", "signature": "'f->f'", "min": "2", "max": "2",
    "initial": "99",
}  # fmt: skip


@pytest.mark.parametrize("name", sorted(name for name in NAMES - {"empty_like"} if not name.startswith("scipy.")))
def test_an_argument_is_honoured_or_refused(name):
    x, start = np.array([[1, 7], [5, 2]]), CALLS.get(name, f"np.{name}(x")
    for argument, value in ARGUMENTS.items():
        expression = f"{start}, {argument}={value})" + "[0]" * (name in ("split", "unstack"))
        expression += ".real" * name.startswith("fft.")
        if by_numpy(expression, {"x": x}) is not None:
            assert_like_numpy(expression, [{"x": x}], may_refuse=True, ulps=4)


@pytest.mark.parametrize(
    "expression",
    expressions("""
    x.max(0, 'int8'); x.sum(0, None, x); x.var(0, 'int8'); x.reshape(4, order='A'); x.ravel('K'); x.astype(str)
    x.mean(dtype=int); x.clip(0, min=1); np.emath.sqrt(x); np.round(x, 0.5); np.einsum(x, [0, 1]); np.hypot.reduce(x)
    np.roll(x, 0.5); np.roll(x, (1, 2, 3), (0, 1)); np.split(x, 0); x.astype(int) ** -1; x.astype('float32') + 1e300
    """),
)
def test_what_would_differ_is_refused(expression):
    with pytest.raises(fg.BuildError):
        eval(expression, {"np": np, "x": fg.GraphBuilder().placeholder("x", "float64", (2, 2))})


def test_the_docs_list_every_function():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/numpy_table.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run `python scripts/numpy_table.py`"
