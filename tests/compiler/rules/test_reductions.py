import numpy as np
import pytest
from native_checks import agree_in_turn


@pytest.mark.parametrize("noop", [0, 1])
def test_a_sum_that_keeps_its_axes_may_learn_them_in_the_run(noop):
    def build(b, x, axes, taken):
        return [b.op("ReduceSum", x, b.op("Compress", axes, taken), keepdims=1, noop_with_empty_axes=noop)]

    rng, axes = np.random.default_rng(0), np.array([0, -1, 1, 2, 3])
    choices = [[], [0], [1], [0, 1, 2], [2, 3], [1, 3], [4]]
    tensors = [rng.integers(-9, 9, shape).astype(np.float32) for shape in ((2, 3, 4), (5, 1, 70), (0, 2, 2))]
    agree_in_turn(build, *([x, axes, np.isin(range(5), each)] for x in tensors for each in choices))
