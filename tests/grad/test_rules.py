"""Each derivative rule, and the derivative of what it emits, against finite differences."""

import numpy as np
import pytest
from derivative_cases import CASES as MODEL_CASES
from derivative_cases import Input
from hypothesis import given, settings
from hypothesis import strategies as st

import flowgraph as fg
from flowgraph.autodiff import lists
from flowgraph.autodiff.backward import RULES
from flowgraph.autodiff.restated import RESTATEMENTS

X, POSITIVE, SMALL = Input(2, 3), Input(2, 3, low=0.3), Input(2, 3, low=-0.8, high=0.8)
ROW, COLUMN, CUBE, SCALAR = Input(3), Input(2, 1, low=0.5), Input(2, 3, 4), Input()
ANYWHERE = (
    "Neg Abs Exp Expm1 Sin Cos Atan Sinh Cosh Tanh Asinh Erf Sigmoid Softplus Softsign Relu ThresholdedRelu Shrink "
    "LeakyRelu Elu Celu Selu HardSigmoid Gelu Mish Swish Softmax LogSoftmax Flatten Transpose Trilu"
)
REDUCTIONS = "Sum Mean Max Min Prod SumSquare L1 L2 LogSumExp"

# An op, its inputs, and its attributes.
CASES = [
    *((op, [X], {}) for op in ANYWHERE.split()),
    *((op, [POSITIVE], {}) for op in ("Reciprocal", "Sqrt", "Log", "Log1p", "ReduceLogSum")),
    *((op, [SMALL], {}) for op in ("Tan", "Asin", "Acos", "Atanh")),
    *((op, [ROW, COLUMN], {}) for op in ("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Sum", "Mean")),
    *((f"Reduce{op}", [CUBE, [0, -1]], {"keepdims": 0}) for op in REDUCTIONS.split()),
    *((f"Reduce{op}", [X], {}) for op in ("Sum", "Mean", "Max")),
    *(("MatMul", [Input(*a), Input(*b)], {}) for a, b in [
        ((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 2)), ((2, 3), (3, 4)), ((2, 1, 2, 3), (3, 3, 2)), ((3,), (2, 3, 2)),
        ((2, 2, 3), (3,)),
    ]),
    *(("Gemm", [Input(*(3, 2)[::a]), Input(*(2, 4)[::b]), Input(4)],
       {"transA": a < 0, "transB": b < 0, "alpha": 2.0, "beta": 0.5}) for a in (1, -1) for b in (1, -1)),
    *((f"flowgraph.{op}", [POSITIVE], {}) for op in ("Log2", "Log10", "Cbrt")),
    *((f"flowgraph.{op}", [ROW, COLUMN], {}) for op in ("Atan2", "Hypot")),
    ("Acosh", [Input(3, low=1.2)], {}),
    ("HardSwish", [Input(9, low=-5, high=5)], {}),
    ("Gelu", [X], {"approximate": "tanh"}),
    ("Softmax", [CUBE], {"axis": 1}),
    ("Pow", [POSITIVE, ROW], {}),
    ("Pow", [X, np.int64(3)], {}),
    ("Mod", [X, COLUMN], {"fmod": 1}),
    ("PRelu", [X, ROW], {}),
    ("Clip", [X, Input(low=-1, high=0), Input(low=0.2, high=1)], {}),
    ("Clip", [X, None, SCALAR], {}),
    ("Where", [np.array([True, False, True]), COLUMN, SCALAR], {}),
    ("Cast", [X], {"to": "float64"}),
    ("CastLike", [X, SCALAR], {}),
    ("CumSum", [X, 1], {"exclusive": 1}),
    ("CumSum", [X, 0], {"reverse": 1}),
    ("Einsum", [X, Input(3, 4)], {"equation": "ij,jk"}),
    ("Einsum", [CUBE, Input(4)], {"equation": "...ij,j->...j"}),
    ("Expand", [COLUMN, [3, 1, 4]], {}),
    ("Reshape", [CUBE, [-1, 6]], {}),
    ("Squeeze", [COLUMN, [1]], {}),
    ("Unsqueeze", [X, [-1]], {}),
    ("Transpose", [CUBE], {"perm": [1, 2, 0]}),
    ("Concat", [X, COLUMN, X], {"axis": -1}),
    ("Split", [CUBE], {"axis": 2, "num_outputs": 2}),
    ("Gather", [CUBE, [[0, -1], [0, 1]]], {"axis": 1}),
    ("Gather", [X, [1, -1, 0]], {"axis": -1}),
    ("GatherElements", [X, [[0, 0], [2, 1]]], {"axis": 1}),
    ("GatherND", [CUBE, [[0, 1], [0, 1], [1, 2]]], {}),
    ("Slice", [CUBE, [-1, 1], [0, 3], [2, 1], [-2, 1]], {}),
    ("Slice", [CUBE, [-3, -9], [9, 2], [-1, 1]], {}),
    ("Slice", [CUBE, [1, 2], [2, 1]], {}),
    ("Pad", [X, [1, -1, 0, 2], SCALAR], {}),
    ("Pad", [X, [1, 1, 0, 2]], {"mode": "reflect"}),
    ("Tile", [X, [2, 1]], {}),
    ("Compress", [X, [True, False, True]], {"axis": 1}),
    ("ReverseSequence", [Input(3, 2), [2, 3]], {}),
    ("DepthToSpace", [Input(1, 4, 1, 2)], {"blocksize": 2}),
    ("SpaceToDepth", [Input(1, 1, 2, 4)], {"blocksize": 2}),
    ("ScatterElements", [X, [[2], [0]], COLUMN], {"axis": 1}),
    ("ScatterElements", [X, [[2], [0]], COLUMN], {"axis": 1, "reduction": "add"}),
    ("ScatterND", [X, [[1]], Input(1, 3)], {}),
    ("ScatterND", [X, [[1], [1]], X], {"reduction": "add"}),
    *(("flowgraph.UpdateSlice", [CUBE, Input(1, 1, 2), -1, 3, 0, -2], {"pattern": "i.s", "reduction": how})
      for how in ("none", "add", "mul", "max", "min")),
    *(("flowgraph.Convolve", [Input(5), Input(2)], {"mode": mode}) for mode in ("full", "same", "valid")),
    *(("flowgraph.CumMax", [CUBE], {"axis": -2, "largest": largest}) for largest in (0, 1)),
    *(("flowgraph.PseudoInverse", [Input(*shape), 1e-9], {}) for shape in ((2, 3), (2, 3, 2))),
    ("flowgraph.LogDet", [Input(2, 3, 3)], {}),
    ("flowgraph.Qr", [Input(2, 4, 3)], {}),
    ("flowgraph.Svd", [Input(2, 4, 3)], {}),
    ("flowgraph.Require", [X, True], {"message": "no"}),
    ("TopK", [CUBE, [2]], {}),
    ("Range", [Input(low=0.1, high=0.2), 3.5, Input(low=0.95, high=1.05)], {}),
    ("flowgraph.EnsureShape", [X], {"type": fg.TensorType(np.dtype(float), (2, 3))}),
    ("flowgraph.Unbroadcast", [CUBE, [3, 1]], {}),
    ("flowgraph.ScatterAdd", [[2, 4], [0, 3, 0], X], {"axis": 1}),
]  # fmt: skip


def test_every_rule_has_a_case():
    # These are covered in test_loops.py and test_by_variables.py.
    elsewhere = {*lists.RULES, "flowgraph.AssignVariable", "flowgraph.ReadVariable"}
    assert {*RULES, *RESTATEMENTS, "SequenceAt"} - elsewhere == {op for op, _, _ in CASES + MODEL_CASES}


@pytest.mark.parametrize("shapes_are_known", [True, False])
@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_rule(op, operands, attributes, shapes_are_known):
    b = fg.GraphBuilder()
    specs = [each for each in operands if isinstance(each, Input)]
    xs = [b.placeholder("x", "float64", each.shape if shapes_are_known else None) for each in specs]
    remaining = iter(xs)
    result = b.op(op, *(next(remaining) if isinstance(each, Input) else each for each in operands), **attributes)
    loss = np.sin(result[0] if isinstance(result, list) else result).sum()
    first = b.gradients(loss, xs)
    loss_of_first = sum(np.sin(each).sum() for each in first)
    second = b.gradients(loss_of_first, xs)
    session, *others = (fg.Session(b.graph, engine) for engine in ("python", "scheduler", "native"))

    @settings(max_examples=2)
    @given(st.integers(0, 1000))
    def check(seed):
        chance = np.random.default_rng(seed)
        point = [chance.uniform(each.low, each.high, each.shape) for each in specs]
        direction = [chance.normal(size=each.shape) * 1e-6 for each in specs]
        for y, grads in ((loss, first), (loss_of_first, second)):
            ahead, behind = (session.run(y, [p + sign * d for p, d in zip(point, direction)]) for sign in (1, -1))
            got = session.run(grads, point)
            for other in others:
                for pair in zip(other.run(grads, point), got):
                    np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-12, strict=True)
            assert [each.shape for each in got] == [each.shape for each in specs]
            along = sum(np.sum(g * d) for g, d in zip(got, direction))
            assert along == pytest.approx((ahead - behind) / 2, rel=1e-4, abs=1e-12)

    check()


@pytest.mark.parametrize(
    ("function", "at", "wanted"),
    [
        (lambda x: x.prod(), [0.0, 2, 3], [6, 0, 0]),
        (lambda x: x.prod(), [0.0, 0, 3], [0, 0, 0]),
        (lambda x: x.cumprod(), [2.0, 0, 3], [1, 8, 0]),
        (lambda x: np.ones_like(x).at[[1, 1, 1]].multiply(x), [2.0, 0, 3], [0, 6, 0]),
        (lambda x: np.zeros_like(x).at[[1, 1, 1]].max(x), [3.0, 1, 3], [0.5, 0, 0.5]),
        (lambda x: np.linalg.det(x[[[0, 1], [2, 2]]]), [2.0, 2, 3], [3, -3, 0]),
        (lambda x: x.max(), [1.0, 3, 3], [0, 0.5, 0.5]),
        (lambda x: x**0.0 + x**2.0, [0.0, 1, -1], [0, 2, -2]),
        (lambda x: np.floor(x) * x, [1.5, 2.5, -0.5], [1, 2, -1]),
    ],
)
def test_at_zeros_and_ties(function, at, wanted):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", (3,))
    [grad] = fg.Session(b.graph).run(b.gradients(function(x), [x]), [at])
    np.testing.assert_array_equal(grad, np.float32(wanted), strict=True)


@pytest.mark.parametrize("twin", [lambda b, x: b.identity(x), lambda b, x: x * 1.0, lambda b, x: np.sin(x)])
def test_a_second_gradient_tells_equal_values_apart(twin):
    b = fg.GraphBuilder()
    x, w = (b.placeholder(name, "float64", []) for name in "xw")
    one, other = twin(b, x), twin(b, x)
    [first] = b.gradients(w * w * one + w * w * w * other, [w])
    assert fg.Session(b.graph).run(b.gradients(first, [one, other]), [3.0, 5.0]) == [10, 75]
