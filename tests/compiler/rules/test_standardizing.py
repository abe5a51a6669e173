import numpy as np
import pytest
from op_runs import normal, runs_agree

SHAPES = [(2, 4, 5), (3, 6, 70), (1, 2, 16), (0, 2, 3), (2, 2, 0)]
dtypes = pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 16), ("float64", 16), ("float16", 1)])


@dtypes
@pytest.mark.parametrize("axis", [-1, 1])
def test_layer_and_rms(dtype, tolerance, axis):
    runs = [[normal(*each, dtype=dtype) for each in (shape, shape[axis:], shape[-1:])] for shape in SHAPES]
    runs_agree("LayerNormalization", *runs, axis=axis, outputs=3, tolerance=tolerance * (1 + 3 * (dtype == "float16")))
    runs_agree("RMSNormalization", *(run[:2] for run in runs), axis=axis, tolerance=tolerance)


def test_a_large_mean_costs_no_accuracy_and_nan_stays_in_its_row():
    x = normal(3, 300) + 1e4
    x[1, 7] = np.nan
    runs_agree("LayerNormalization", [x, normal(300)])


def test_a_scale_may_have_another_dtype():
    runs_agree("RMSNormalization", [normal(3, 20), normal(20, dtype="float16")], tolerance=1)


@dtypes
def test_by_channel(dtype, tolerance):
    runs = [[normal(*shape, dtype=dtype), scale := normal(shape[1], dtype=dtype), scale + 1] for shape in SHAPES]
    runs_agree("GroupNormalization", *runs, num_groups=2, tolerance=tolerance)
    runs_agree("InstanceNormalization", *runs, tolerance=tolerance)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LpNormalization", {"p": 1, "axis": 1}),
        ("LpNormalization", {"p": 2}),
        ("MeanVarianceNormalization", {"axes": [0, -1]}),
        ("Hardmax", {"axis": 1}),
        ("Hardmax", {}),
    ],
)
def test_without_parameters(kind, attributes):
    runs = [[normal(*shape)] for shape in SHAPES]
    runs[0][0][0], runs[1][0][1, 2, 3] = 0, np.nan
    runs_agree(kind, *runs, **attributes)


@pytest.mark.parametrize(
    ("kind", "shapes", "attributes"),
    [
        ("LayerNormalization", [(2, 3), (4,)], {}),
        ("LayerNormalization", [(2, 1), (1,), (3,)], {}),
        ("RMSNormalization", [(1, 3), (2, 3)], {}),
        ("GroupNormalization", [(1, 3, 2), (3,), (3,)], {"num_groups": 2}),
        ("GroupNormalization", [(1, 4, 2), (2,), (4,)], {"num_groups": 2}),
        ("InstanceNormalization", [(1, 3, 2), (3,), (2,)], {}),
        ("LpNormalization", [(3,)], {"p": 3}),
    ],
)
def test_failures(kind, shapes, attributes):
    runs_agree(kind, [normal(*shape) for shape in shapes], fails=True, **attributes)
