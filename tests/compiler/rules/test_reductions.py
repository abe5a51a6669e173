import numpy as np
import pytest
from native_checks import agree, agree_in_turn, data


@pytest.mark.parametrize("noop", [0, 1])
def test_a_sum_that_keeps_its_axes_may_learn_them_in_the_run(noop):
    def build(b, x, axes, taken):
        return [b.op("ReduceSum", x, b.op("Compress", axes, taken), keepdims=1, noop_with_empty_axes=noop)]

    rng, axes = np.random.default_rng(0), np.array([0, -1, 1, 2, 3])
    choices = [[], [0], [1], [0, 1, 2], [2, 3], [1, 3], [4]]
    tensors = [rng.integers(-9, 9, shape).astype(np.float32) for shape in ((2, 3, 4), (5, 1, 70), (0, 2, 2))]
    agree_in_turn(build, *([x, axes, np.isin(range(5), each)] for x in tensors for each in choices))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_the_position_of_an_extreme_is_found_block_by_block(dtype):
    def build(b, x):
        return [b.op(op, x, axis=-1, select_last_index=last) for op in ("ArgMax", "ArgMin") for last in (0, 1)]

    rng = np.random.default_rng(0)
    rows = [data(rng, dtype, (700,)), data(rng, dtype, (700,), edges=False), *np.eye(700, dtype=dtype)[[0, 600, 699]]]
    agree(build, np.stack(rows))
    agree_in_turn(build, *([row[-length:]] for row in rows for length in (700, 1, 127, 128, 129)))


@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_that_skip_nan(axis):
    x = data(np.random.default_rng(0), "float32", (70, 70))
    x[3], x[:, 3], x[5, ::2], x[5, 1::2] = np.nan, np.nan, np.nan, -np.inf
    agree_in_turn(lambda b, x: [np.nanmax(x, axis), np.nanmin(x, axis)], [x], [x[6:, 6:]], [x[:5, :5]])
