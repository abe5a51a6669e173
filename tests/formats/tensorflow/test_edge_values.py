"""Every op in the table gives what real TensorFlow gives on edge values, on every engine."""

import numpy as np
import pytest
from tensorflow_edges import EDGES, EITHER_ZERO, ELEMENTWISE
from tensorflow_ops import OUTSIDE

import flowgraph as fg
from flowgraph.formats.tensorflow import TABLE


def assert_same_elements(got, wanted, signed_zeros):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype.kind != "f":
        return np.testing.assert_array_equal(got, wanted)
    # TensorFlow flushes subnormal numbers to zero.
    rtol = 1e-5 if wanted.dtype == np.float32 else 1e-12
    np.testing.assert_allclose(got, wanted, rtol=rtol, atol=np.finfo(wanted.dtype).tiny)
    zeros = (got == 0) & (wanted == 0) & signed_zeros
    return np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(wanted[zeros]))


@pytest.mark.parametrize("name", EDGES)
def test_op(name, engine):
    session = None
    for label, recording in EDGES[name]().items():
        session = session or fg.Session(recording.load(), engine)
        try:
            results = session.run(list(recording.expected), recording.feeds)
            if name in ELEMENTWISE:
                for got, wanted in zip(results, recording.expected.values(), strict=True):
                    assert_same_elements(got, wanted, name not in EITHER_ZERO)
            else:
                recording.assert_equals(results)
        except Exception as error:
            error.add_note(f"The feeds are {label!r}.")
            raise


def test_every_op_in_the_table_meets_edge_values():
    compared = {op for entry in EDGES.values() for recording in entry().values() for op in recording.ops()}
    assert set(TABLE) - compared == OUTSIDE
