"""A sample of the random programs, and those among them that once went wrong in a way of their own."""

import numpy as np
import pytest
from native_checks import agree
from shifting_programs import check, own_op


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_random_programs_agree_with_the_scheduler(first):
    with own_op():
        assert sum(map(check, range(first, first + 10))) > 30, "too few runs had results"


def test_a_shape_whose_elements_are_known_is_stored_too():
    def build(b, x):
        return [b.op("Shape", x, end=1), b.op("Concat", b.op("Shape", x), np.arange(15), axis=0), b.op("Size", x) + 1]

    agree(build, np.ones(70), open_shapes=True)


def test_a_piece_whose_open_size_must_be_one():
    def build(b, x, n):
        return b.op("Concat", x[:1], x.T[:n], axis=1), b.op("Concat", x[:, :1], x.T[:, :n], axis=0)

    agree(build, np.arange(4900, dtype=np.float32).reshape(70, 70), np.int64(1), open_shapes=True)


def test_a_loop_that_is_elementwise_but_for_one_element():
    def build(b, x):
        return b.while_loop(lambda i, *_: i < 5, lambda i, v, s: [i + 1, v * 2 + 1, s + v[0]], [0, x, x[1]])

    agree(build, np.arange(300))
