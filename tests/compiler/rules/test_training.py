import numpy as np
import pytest
from op_runs import normal, runs_agree


def labelled(shape, is_weighted):
    labels = np.random.default_rng(0).integers(0, shape[1], (shape[0], *shape[2:]))
    return [normal(*shape), labels, abs(normal(shape[1])) if is_weighted else None]


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("attributes", [{}, {"ignore_index": 1}])
def test_losses(reduction, attributes):
    runs = [labelled(shape, bool(attributes)) for shape in [(3, 4, 2), (70, 19, 5), (0, 3, 1)]]
    runs_agree("NegativeLogLikelihoodLoss", *runs, reduction=reduction, **attributes)
    runs = [labelled(shape, not attributes) for shape in [(3, 4), (70, 19)]]
    runs_agree("SoftmaxCrossEntropyLoss", *runs, outputs=2, reduction=reduction, **attributes)


def test_an_ignored_label_may_be_out_of_range_and_its_scores_nan():
    scores = np.array([[np.nan, np.nan], [1, 2]], "float32")
    runs_agree("NegativeLogLikelihoodLoss", [scores, np.array([-100, 1], "int32")], ignore_index=-100)


@pytest.mark.parametrize(("labels", "weights"), [([0, -1], 3), ([3, 0], 3), ([0], 3), ([0, 2], 2)])
def test_bad_labels(labels, weights):
    runs_agree("NegativeLogLikelihoodLoss", [normal(2, 3), np.array(labels), normal(weights)], fails=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("kind", "statistics", "attributes"),
    [
        ("Adagrad", 1, {"decay_factor": 0.1}),
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.5, "mode": "standard"}),
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.5, "mode": "nesterov"}),
        ("Adam", 2, {"norm_coefficient_post": 0.01}),
    ],
)
def test_optimizers(kind, statistics, attributes, dtype):
    def run(count, *shapes):
        tensors = [abs(normal(*shape, dtype=dtype)) + k for k in range(2 + statistics) for shape in shapes]
        return [np.array(0.1, dtype), np.array(count), *tensors]

    runs = run(0, (3,), (2, 17)), run(5, (300,), (1, 2))
    runs_agree(kind, *runs, outputs=2 + 2 * statistics, norm_coefficient=0.1, **attributes)
