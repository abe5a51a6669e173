import numpy as np
import pytest
from op_runs import normal, runs_agree

EQUATIONS = [
    "ij,jk->ik", "ij,kj", "bhqd,bhkd->bqhk", "ijb,jkb->kib", "ii->i", "ii", "ij->", "ji", "i,j->ij", "ij,ij->ij", "i,i",
    "ijk,kjl->li", "ij,k->i", "...ij,...jk", "i...j,j->...i", "i,j,ij->", "ij,jk,kl->il", ",i->i", "iij,jK",
]  # fmt: skip


def operands(equation, seed, dtype="float32"):
    terms = equation.partition("->")[0].replace("...", "xy").split(",")
    sizes = {each: (2, 3, 17, 5)[(ord(each) + seed) % 4] + seed for each in "".join(terms)}
    return [(normal(*map(sizes.get, term)) * (3 if "int" in dtype else 0.25)).astype(dtype) for term in terms]


@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum(equation):
    runs_agree("Einsum", *(operands(equation, seed) for seed in range(3)), equation=equation)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 32), ("float16", 1), ("int8", 0), ("int64", 0)])
def test_einsum_in_other_dtypes(dtype, tolerance):
    runs_agree("Einsum", operands("ijk,kjl", 1, dtype), equation="ijk,kjl", tolerance=tolerance)


def test_einsum_broadcasts_and_takes_empty_operands():
    shapes = [[(1, 3, 4), (2, 4, 5)], [(3, 2, 1), (1, 6, 2)], [(2, 3, 0), (2, 0, 5)], [(0, 3, 2), (1, 2, 5)]]
    runs_agree("Einsum", *([normal(*shape) for shape in run] for run in shapes), equation="...ij,...jk")


def test_a_long_einsum_stays_accurate():
    runs_agree("Einsum", [np.full(300_000, 0.1, "float32")] * 2, equation="i,i")


@pytest.mark.parametrize(("equation", "shapes"), [("ij,jk", [(2, 3), (4, 2)]), ("ii", [(1, 3)])])
def test_einsum_with_sizes_that_do_not_fit(equation, shapes):
    runs_agree("Einsum", [normal(*shape) for shape in shapes], equation=equation, fails=True)


@pytest.mark.parametrize("flipped", [0, 1])
def test_grouped_matmul(flipped):
    weights = normal(5, 19, 7) if flipped else normal(5, 7, 19)
    runs = [
        [normal(rows, 7), weights, np.arange(2 * rows).reshape(rows, 2) ** 2 % 5, normal(5, 19)]
        for rows in (3, 70, 1, 0)
    ]
    runs_agree("GroupedMatMul", *runs, transB=flipped, constant=[1] * flipped)


@pytest.mark.parametrize(("depth", "group"), [(3, -1), (3, 2), (4, 0)])
def test_grouped_matmul_failures(depth, group):
    runs_agree("GroupedMatMul", [normal(1, depth), normal(2, 3, 4), np.array([[group]])], transB=0, fails=True)
