import numpy as np
import pytest
from ml_checks import matches
from native_checks import TARGETS

from flowgraph.compiler import target
from flowgraph.ops.families.ml_scores import TRANSFORMS

KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


def normal(*shape):
    return np.random.default_rng(shape).normal(0, 0.5, shape).astype(np.float32)


def numbers(count):
    return normal(count).tolist()


RUNS = [normal(3, 5), normal(77, 5), normal(1, 5)]


@pytest.mark.parametrize("transform", [each for each in TRANSFORMS if each != "PROBIT"])
def test_linear_models(transform):
    model = {"coefficients": numbers(15), "intercepts": numbers(3), "post_transform": transform, "tolerance": 8}
    matches("LinearRegressor", normal(5), normal(70, 5), targets=3, **model)
    matches("LinearClassifier", *RUNS, classlabels_ints=[9, 4, 6], **model)
    model |= {"coefficients": numbers(5), "intercepts": [0.2]}
    matches("LinearClassifier", np.int64(normal(9, 5) * 5), classlabels_ints=[0, 1], **model)


def test_probit_over_its_whole_range():
    p = np.float32([-1, 0, 1, 2, np.nan, 1 - 1e-7, *np.logspace(-44, 0, 99), *np.linspace(0, 1, 99)])[:, None]
    matches("LinearRegressor", p, coefficients=[1.0], post_transform="PROBIT", tolerance=1)


def test_machines_without_support_vectors():
    model = {"rho": [0.1], "tolerance": 8}
    matches("SVMRegressor", *RUNS, coefficients=numbers(5), one_class=1, **model)
    matches("SVMClassifier", *RUNS, coefficients=numbers(15), classlabels_ints=[1, 2, 3], **model)


@pytest.mark.parametrize(("at", "kernel"), list(enumerate(KERNELS)))
@pytest.mark.parametrize("count", [1, 83])
def test_support_vector_regressor(at, kernel, count):
    model = {"support_vectors": numbers(5 * count), "coefficients": numbers(count), "n_supports": count, "rho": [0.3]}
    odd = np.float32([[np.nan] * 5, [np.inf, 0, 0, 0, 0], [1e4] * 5])
    with target.use(TARGETS[at % len(TARGETS)]):
        matches("SVMRegressor", *RUNS, odd, kernel_type=kernel, kernel_params=[0.3, 0.5, 3.0], tolerance=4, **model)


def duels(counts):
    classes, total = len(counts), sum(counts)
    model = {"vectors_per_class": counts, "support_vectors": numbers(5 * total), "classlabels_ints": range(classes)}
    model |= {"coefficients": numbers((classes - 1) * total), "rho": numbers(classes * (classes - 1) // 2)}
    return model | {"kernel_type": "RBF", "kernel_params": [0.3, 0.0, 0.0]}


@pytest.mark.parametrize("counts", [[2, 3], [20, 0, 3, 17, 2]])
@pytest.mark.parametrize("scores", ["NONE", "LOGISTIC", "probabilities"])
def test_support_vector_classifier(counts, scores):
    model = duels(counts)
    platt = {"prob_a": [-1.5] * len(model["rho"]), "prob_b": model["rho"]}
    model |= platt if scores == "probabilities" else {"post_transform": scores}
    matches("SVMClassifier", *RUNS, tolerance=8, **model)


def test_no_rows():
    matches("SVMClassifier", normal(0, 5), **duels([1, 2]), prob_a=[-1.0], prob_b=[0.0])
    matches("LinearClassifier", normal(0, 5), coefficients=numbers(10), classlabels_ints=[0, 1])


def test_only_the_lookup_of_string_labels_is_left_to_the_host():
    explanation = matches(
        "SVMClassifier", *RUNS, strict=False, tolerance=8, classlabels_strings=["a", "é"], **duels([2, 3])
    )
    assert explanation.endswith("(it gives strings)")


def test_rows_of_another_width_fail_as_in_the_kernel():
    matches("SVMClassifier", normal(2, 4), normal(2, 6), normal(1, 2, 5), fails=True, **duels([2, 3]))
    matches("LinearRegressor", normal(2, 4), normal(2, 6), fails=True, coefficients=numbers(5))
