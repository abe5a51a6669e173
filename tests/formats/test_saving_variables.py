import numpy as np
import pytest
from click.testing import CliRunner
from exporting import exported, in_onnxruntime

import flowgraph as fg
from flowgraph.cli import main


@pytest.fixture
def session():
    b = fg.GraphBuilder()
    scale, total = b.variable([1.0, 2.0], name="scale"), b.variable([0.0, 0.0], name="total")
    x = b.placeholder("x", "float64", [2])

    def add_twice(i):
        b.cond(i != 1, lambda: total.assign_add(x * scale), lambda: total)
        return [i + 1]

    b.group(b.while_loop(lambda i: i < 3, add_twice, [0]), name="step")
    b.identity(total * 10, name="y")
    session = fg.Session(b.graph)
    session.variables["scale"] = [2, 3]
    session.run("step", {x: [1, 1]})
    return session


def test_a_flow_file_resumes_where_the_session_was(session, tmp_path, engine):
    fg.save(session, tmp_path / "a.flow", outputs=session.graph.value("y"))
    resumed = fg.Session(fg.load(tmp_path / "a.flow"), engine)
    assert resumed.run()[0].tolist() == [40, 60]
    assert resumed.run(["y", "step"], {"x": [1, 0]})[0].tolist() == [80, 60]
    assert fg.Session(session.graph).variables["total"].tolist() == [0, 0]
    assert "total/assign" in fg.to_dot(resumed.graph, ["step"]).source


def test_a_loaded_graph_keeps_the_order_of_its_program(session, tmp_path):
    fg.save(session, tmp_path / "a.flow")
    graph = fg.load(tmp_path / "a.flow")
    total = graph.value("total")
    assert [each.tolist() for each in fg.Session(graph).run([total.assign([1, 1]), total + 1])] == [[1, 1], [2, 2]]


def test_onnx_freezes_what_is_only_read(session):
    model = exported(session, [], ["y"])
    assert not model.graph.input
    assert in_onnxruntime(model)({})[0].tolist() == [40, 60]


def test_onnx_takes_and_gives_what_is_assigned(session):
    model = exported(session, ["x"], ["y", "step"])
    assert [each.name for each in (*model.graph.input, *model.graph.output)] == ["x", "total", "y", "total/new"]
    run = in_onnxruntime(model)
    assert np.array(run({"x": [1.0, 0.0]})).tolist() == [[80, 60], [8, 6]]
    assert run({"x": [1.0, 0.0], "total": np.full(2, 0.5)})[1].tolist() == [4.5, 0.5]


def test_a_conversion_that_assigns_can_be_verified(session, tmp_path):
    total = session.graph.value("total")
    fg.save(session, tmp_path / "a.flow", outputs=[total.assign_add([1, 2])])
    result = CliRunner().invoke(main, ["convert", str(tmp_path / "a.flow"), str(tmp_path / "a.onnx"), "--verify"])
    assert "The largest difference is 0." in result.output
