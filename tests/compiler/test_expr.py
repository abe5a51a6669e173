"""Whatever the simplifier makes of an integer expression has the value that plain evaluation gives."""

import operator

import numpy as np
import pytest
from native_checks import agree

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Tensor
from flowgraph.compiler.rewriting import Rewriter
from flowgraph.ir.dtypes import INT64

# Each for expressions and for numbers. Divisors are made positive, as the rules' checks make them.
OPERATIONS = [
    *((each, each) for each in (operator.add, operator.add, operator.sub, operator.sub, operator.mul)),
    (expr.minimum, min),
    (expr.maximum, max),
    (lambda a, b: a // expr.maximum(b, 1), lambda a, b: a // max(b, 1)),
    (lambda a, b: a % expr.maximum(b, 1), lambda a, b: a % max(b, 1)),
    (lambda a, b: a // expr.minimum(b, -1), lambda a, b: a // min(b, -1)),
    (lambda a, b: a % expr.minimum(b, -1), lambda a, b: a % min(b, -1)),
    (lambda a, b: expr.where(a < b, b - a, a), lambda a, b: b - a if a < b else a),
    (lambda a, b: expr.where(a <= b, 1, 0), lambda a, b: int(a <= b)),
    (lambda a, b: expr.where(expr.equal(a, b), a, 3), lambda a, b: a if a == b else 3),
    (lambda a, b: abs(a) - b, lambda a, b: abs(a) - b),
]


@pytest.mark.parametrize("seed", range(20))
def test_sizes_and_counters(seed):
    random = np.random.default_rng(seed)
    with expr.pool():
        sizes = [Tensor("n", INT64, (), is_size=True)[()] for _ in range(2)]
        counters = [expr.index(sizes[0]), expr.index(5), expr.index(sizes[0] * sizes[1] + 1)]
        worlds = [(n, m) for n in (1, 2, 7) for m in (0, 1, 4)]
        points = [
            [n, m, *(pick(size) for size in (n, 5, n * m + 1))]
            for n, m in worlds
            for pick in (lambda _: 0, lambda k: k - 1, lambda k: k // 2)
        ]
        leaves = [
            *zip([*sizes, *counters], zip(*points)),
            *((expr.number(n), [n] * len(points)) for n in (-3, -1, 0, 1, 2, 4)),
        ]
        evaluators = [Rewriter(dict(zip([*sizes, *counters], point))) for point in points]
        for _ in range(25):
            made = list(leaves)
            for _ in range(8):
                (a, left), (b, right) = (made[max(random.integers(len(made), size=n))] for n in (3, 1))
                symbolic, plain = OPERATIONS[random.integers(len(OPERATIONS))]
                made.append((value := symbolic(a, b), wanted := list(map(plain, left, right))))
                assert value.low <= min(wanted) and max(wanted) <= value.high
                assert [expr.plain(each(value)) for each in evaluators] == wanted


HASHES = {
    "product": lambda n: n * 1103515245 * 1103515245 * 12345,
    "power": lambda n: n**5 + n * n * n * n,
    "doubling": lambda n: [n := n + n + 1 for _ in range(70)][56],
    "difference": lambda n: n * -(2**44) * 2**18 - n * 2**44 * 2**18,
    "huge": lambda n: n + (2**63 - 9),
    "narrow": lambda n: (n.astype("int32") * 1103515245 * 1103515245 * 1103515245 + 1).astype("int64"),
}


@pytest.mark.parametrize("name", HASHES)
@pytest.mark.parametrize("length", [70, 70_001])
def test_arithmetic_on_sizes_wraps(name, length):
    def build(b, x):
        value = HASHES[name](b.op("Size", x))
        return [value, value > 0, value % 1000, value // 4, np.maximum(value, 0), abs(value), x[value % 7]]

    agree(build, np.arange(length), open_shapes=True)
