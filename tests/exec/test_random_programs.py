import random
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import evaluate, programs, wire

import flowgraph as fg
from flowgraph.exec import replay
from flowgraph.exec.limits import Limits

inputs = st.lists(st.integers(-4, 6), min_size=2, max_size=2)


@settings(max_examples=60)
@given(programs, st.lists(inputs, min_size=2, max_size=2))
def test_every_engine_equals_plain_python(engine, program, feeds):
    b, result = wire(program)
    session = fg.Session(b.graph, engine)
    assert [session.run(result, each) for each in feeds] == [evaluate(program[0], each) for each in feeds]
    assert ("scheduler" in session.explain(result)) == (engine == "scheduler")


@settings(max_examples=60)
@given(programs, inputs)
def test_a_trace_that_leaps_has_the_same_values(program, feeds):
    b, result = wire(program)
    whole = fg.Session(b.graph, "scheduler").trace(result, feeds)
    with patch.multiple(replay, PATIENCE=0, MARGIN=0, _OUTER_MARGIN=0):
        part = fg.Session(b.graph, "python").trace(result, feeds, max_events=0)
    assert part.results == whole.results
    for name, history in part.history.items():
        assert all(pair in whole.history[name] for pair in history)


@settings(max_examples=60)
@given(programs, inputs, st.integers(0, 99))
def test_the_firing_order_does_not_matter(program, feeds, seed):
    b, result = wire(program)
    plan, data = fg.Session(b.graph, "scheduler").prepare(result, feeds)
    with np.errstate(all="ignore"):
        [value] = plan.start(plan.tokens(data), Limits(), shuffle=random.Random(seed)).results()
    assert value == evaluate(program[0], feeds)
