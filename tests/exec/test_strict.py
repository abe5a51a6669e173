"""`strict=True` runs all in machine code, or says what it cannot."""

import pickle
import signal

import numpy as np
import pytest
from llvmlite import binding
from loops import collatz_steps, collatz_steps_in_python

import flowgraph as fg


@pytest.fixture
def own_op():
    fg.ops.register("Doubled", infer=lambda node: [node.inputs[0].type])(lambda x: 2 * x)
    yield "Doubled"
    fg.ops.unregister("Doubled")


def test_it_runs_what_compiles():
    loop = collatz_steps()
    session = fg.Session(loop.graph, "native", strict=True)
    assert session.run(loop.result, [8]) == collatz_steps_in_python(8)
    assert all(line.endswith(": native") for line in session.explain(loop.result).splitlines())


def test_it_compiles_for_any_number_of_shapes():
    b = fg.GraphBuilder()
    y, session = b.placeholder("x", "float64", (None,)).sum(), fg.Session(b.graph, "native", strict=True)
    assert [session.run(y, [np.ones(size)]) for size in range(1, 20)] == list(range(1, 20))


@pytest.mark.parametrize("clone", [lambda each: each, lambda each: pickle.loads(pickle.dumps(each))])
def test_it_names_a_step_that_has_no_machine_code(clone):
    b = fg.GraphBuilder()
    b.op("Cast", b.placeholder("x", "float32", (2,)) + 1, to="string", name="spelled")
    session = clone(fg.Session(b.graph, "native", strict=True))
    for _ in range(2):
        with pytest.raises(fg.Error, match=r"because .*'spelled'.*strict=True"):
            session.run("spelled", [[1, 2]])
    assert fg.Session(b.graph, "native").run("spelled", [[1, 2]]).tolist() == ["2", "3"]


def test_it_refuses_a_call_to_python_from_inside_a_loop(own_op):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", ())
    [y] = b.while_loop(lambda v: v < 100, lambda v: [b.op(own_op, v, name="mine")], [x])
    with pytest.raises(fg.Error, match=r"because .*mine"):
        fg.Session(b.graph, "native", strict=True).run(y, [1])
    assert fg.Session(b.graph, "native").run(y, [1]) == 128


def test_it_refuses_a_graph_that_only_the_scheduler_can_run():
    b = fg.GraphBuilder()
    value = b.merge([b.placeholder("n", "int64", ()), fg.PENDING])
    going, done = b.switch(value, value > 10)
    b.update_input(value.node, 1, b.next_iteration(going + 2))
    with pytest.raises(fg.Error, match=r"because .*root frame"):
        fg.Session(b.graph, "native", strict=True).run(done, [0])


@pytest.mark.parametrize("engine", ["auto", "python", "scheduler"])
def test_it_needs_the_native_engine(engine):
    with pytest.raises(fg.Error, match=f"strict.*{engine}"):
        fg.Session(collatz_steps().graph, engine, strict=True)


def test_it_words_a_failure_as_the_other_engines_do():
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", ())
    y, session = 6 // x, fg.Session(b.graph, "native", strict=True)
    with pytest.raises(fg.RunError, match="division by zero"):
        session.run(y, [0])
    assert session.run(y, [2]) == 3


def test_a_fault_in_the_compiler_is_not_hidden(monkeypatch):
    monkeypatch.setenv("FLOWGRAPH_CACHE", "")
    monkeypatch.setattr(binding, "parse_assembly", lambda *_, **__: 1 / 0)
    b = fg.GraphBuilder()
    y = b.placeholder("x", "float64", (11, 13)) * 0.123
    with pytest.raises(ZeroDivisionError):
        fg.Session(b.graph, "native").run(y, [np.ones((11, 13))])


def test_a_bad_value_of_a_feed_does_not_spoil_later_runs():
    b = fg.GraphBuilder()
    y = b.op("ReduceSum", b.placeholder("x", "int64", (2, 3)), b.placeholder("axes", "int64", (1,)), keepdims=0)
    session, x = fg.Session(b.graph, "native", strict=True), np.ones((2, 3), np.int64)
    with pytest.raises(fg.RunError, match="axis 5"):
        session.run(y, [x, [5]])
    assert session.run(y, [x, [1]]).tolist() == [3, 3]


def test_a_compilation_that_was_interrupted_is_begun_again(monkeypatch):
    loop = collatz_steps()
    session = fg.Session(loop.graph, "native", strict=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("flowgraph.compiler.pipeline.write_module", lambda *_: signal.raise_signal(signal.SIGINT))
        session.run(loop.result, [8])
    assert session.run(loop.result, [8]) == collatz_steps_in_python(8)
