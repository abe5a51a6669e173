"""Loops that write a large variable's next value over its present one, and those that must not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import flowgraph as fg

# Each body, and how many of its two variables it overwrites.
BODIES = {
    "a row and a column of its own": (lambda k, x, y: [np.minimum(x, x[:, k, None] + x[k]), y], 1),
    "one element of its own": (lambda k, x, y: [x + x[k, 3], y], 1),
    "both from both": (lambda k, x, y: [x + y[k], y - x], 2),
    "both from both, the other way round": (lambda k, x, y: [y + x * 3, x[k] - y], 2),
    "after a reduction": (lambda k, x, y: [x + x.max(0) % 7, y + x.min(1) % 5], 2),
    "its transpose": (lambda k, x, y: [x + x.T, y], 0),
    "its neighbours": (lambda k, x, y: [x + np.roll(x, 1, 0), y], 0),
    "the old value goes on": (lambda k, x, y: [x + y[k], x], 0),
    "the old value is read later": (lambda k, x, y: [(new := x + y[k]), new @ x], 0),
    "one value for both": (lambda k, x, y: [(new := x + y[k]), new], 0),
}


@pytest.mark.parametrize("side", [70, None])
@pytest.mark.parametrize("name", BODIES)
def test_the_results_are_those_of_numpy(name, side):
    body, overwritten = BODIES[name]
    b = fg.GraphBuilder()
    starts = [b.placeholder(each, "int32", (side or "n",) * 2) for each in "xy"]
    ends = b.while_loop(lambda k, *_: k < 4, lambda k, x, y: [k + 1, *body(k, x, y)], [0, *starts])[1:]
    feeds = list(np.random.default_rng(0).integers(-9, 9, (2, 70, 70), np.int32))
    before, wanted = [each.copy() for each in feeds], feeds
    for k in range(4):
        wanted = [each.astype(np.int32) for each in body(k, *wanted)]
    session = fg.Session(b.graph, "native", strict=True)
    assert_array_equal(session.run(ends, feeds), wanted)
    assert_array_equal(feeds, before)
    inside = session.source(ends, feeds, "scheduled").partition("loop with")[2].partition("break with")[0]
    assert inside.count("reusing") == overwritten
