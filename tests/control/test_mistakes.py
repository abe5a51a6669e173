"""Each way to miswire a loop gets a message with the node at fault, the user's line, the cause and the fix."""

import re

import numpy as np
import pytest
from loops import count_past_ten

import flowgraph as fg


def start(b=None, frame="myframe", shape=(), **enter):
    b = b or fg.GraphBuilder()
    x = b.graph.value("x") if "x" in b.graph.by_name else b.placeholder("x", "int32", shape)
    entered = b.enter(x, frame, name="enter", **enter)
    return b, x, entered, b.merge([entered, fg.PENDING], name="merge")


def close(b, value, following, leave):
    b.update_input(value.node, 1, b.next_iteration(following, name="next"))
    return b.exit(leave, name="exit")


def simple(b, value, limit=10, step=1):
    stay, leave = b.switch(value, b.op("Greater", value, limit, name="test"), name="switch")
    return close(b, value, b.op("Add", stay, step, name="add"), leave)


def constants_never_enter():
    b, _, _, value = start()
    result = simple(b, value, b.constant(10, "int32", name="ten"), b.constant(1, "int32", name="one"))
    return result, r"(?s)2 faults.*'ten'.*is_constant=True.*'one'"


def constant_not_marked():
    b, _, _, value = start()
    one = b.enter(b.constant(1, "int32"), "myframe", name="one")
    return simple(b, value, step=one), r"'one'.*only in iteration 0.*'add'.*is_constant=True"


def constant_not_marked_on_the_way_out():
    b, x, _, value = start()
    stay, leave = b.switch(value, value > 10)
    return close(b, value, stay + 1, leave + b.enter(x, "myframe", name="late")), r"'late'.*only in iteration 0"


def merge_left_as_two_enters():
    b, _, entered, value = start()
    result = simple(b, value)
    b.update_input(value.node, 1, entered)
    return result, r"'merge'.*live together.*update_input"


def merge_left_pending():
    b, _, _, value = start()
    return b.exit(b.switch(value, value > 10)[1]), r"Input 1 of Merge 'merge'.*PENDING"


def back_edge_from_the_exit():
    b, _, _, value = start()
    result = b.exit(b.switch(value, value > 10)[1])
    b.update_input(value.node, 1, b.next_iteration(result + 1, name="next"))
    return result, r"'merge'.*'next'.*root frame.*not from an Exit"


def exit_on_the_bodys_port():
    b, _, _, value = start()
    stay, _ = b.switch(value, value > 10)
    return close(b, value, stay + 1, stay), r"'exit'.*only once"


def exit_on_the_merge():
    b, _, _, value = start()
    return close(b, value, b.switch(value, value > 10)[0] + 1, value), r"'exit'.*only once"


def exit_live_in_two_iterations():
    b, _, _, value = start()
    stay, _ = b.switch(value, value > 10)
    return close(b, value, stay + 1, b.switch(value, value > 5)[1]), r"'exit'.*iterations 6 and 7"


def cycle_without_next_iteration():
    b, _, _, value = start()
    result = simple(b, value)
    b.update_input(value.node, 1, "add")
    return result, r"'merge'.*without a NextIteration"


def cycle_without_merge():
    b, _, entered, _ = start()
    value = b.identity(entered)
    stay, leave = b.switch(value, value > 10)
    b.update_input(value.node, 0, b.next_iteration(stay + 1, name="next"))
    return b.exit(leave), r"'next'.*does not feed a Merge"


def merge_with_only_back_edges():
    b, _, _, value = start()
    result = simple(b, value)
    b.update_input(value.node, 0, "next")
    return result, r"'merge'.*only back edges"


def enter_from_own_exit():
    b, _, entered, value = start()
    result = simple(b, value)
    b.update_input(entered.node, 0, result)
    return result, r"'enter'.*'exit'.*its own loop"


def exit_outside_any_frame():
    b, x, _, _ = start()
    return b.exit(x, name="exit"), r"'exit'.*root frame"


def frame_inside_itself():
    b, _, _, value = start()
    return simple(b, value, step=b.enter(value, "myframe", name="again")), r"'again'.*one parent"


def two_loop_conds():
    b, _, _, value = start()
    stay, _ = b.switch(value, b.loop_cond(value > 10, name="first"))
    return close(b, value, stay + 1, b.switch(value, b.loop_cond(value > 10))[1]), r"'first'.*one LoopCond"


def two_loops_in_sequence_share_a_name():
    b, _, _, value = start()
    second = b.merge([b.enter(simple(b, value), "myframe", name="second"), fg.PENDING])
    return simple(b, second, 20), r"'second'.*own frame name"


def misspelt_frame():
    b, _, _, value = start()
    return simple(b, value, step=_one(b, "myfrme")), "'one'.*spell"


def _one(b, frame):
    return b.enter(b.constant(1, "int32"), frame, is_constant=True, name="one")


def missing_exit():
    b, x, _, value = start()
    simple(b, value)
    return b.op("Add", b.graph.value("switch:1"), x, name="after"), r"'after'.*'switch'.*Exit"


def control_edge_across_frames():
    b, x, _, value = start()
    result = simple(b, value)
    b.add_control("add", x)
    return result, r"'add'.*waits for.*'x'"


def predicate_of_rank_one():
    b, _, _, value = start(shape=(1,))
    return simple(b, value), r"'switch'.*rank 0"


def predicate_of_rank_one_at_run_time():
    b, _, _, value = start(shape=None)
    return simple(b, value, [10]), r"'switch'.*rank 0"


def predicate_of_unknown_rank():
    b, x, _, value = start(shape=None)
    return simple(b, value, b.enter(x.reshape(np.shape(x[None])), "myframe", True)), r"'switch'.*iteration 0.*rank 0"


def branch_constant_gated_by_the_switch():
    b, x, _, _ = start()
    if_false, if_true = b.switch(x, x > 5, name="switch")
    one = b.constant(1, "int32", control=[if_true.node], name="one")
    return b.merge([if_false, one]), r"'one'.*Identity on one port"


def merge_of_two_live_inputs():
    b, x, _, _ = start()
    return b.merge([x + 1, x + 2], name="both"), r"'both'.*live together"


def loop_variable_entered_as_constant():
    b, _, _, value = start(is_constant=True)
    return simple(b, value), r"'enter'.*is_constant=False"


def back_edge_from_no_switch():
    b, x, _, value = start()
    result = simple(b, value)
    total = b.merge([b.enter(x, "myframe"), fg.PENDING])
    b.update_input(total.node, 1, b.next_iteration(total + 1, name="ungated"))
    return result + b.exit(b.switch(total, b.graph.value("test"))[1]), r"'ungated'.*never ends"


def back_edge_from_a_constant():
    b, _, _, value = start()
    return close(b, value, _one(b, "myframe"), b.switch(value, value > 10)[1]), r"'next'.*never ends"


def two_enters_and_a_back_edge():
    b, x, entered, _ = start()
    value = b.merge([entered, fg.PENDING, b.enter(x, "myframe")], name="three")
    return simple(b, value), r"'three'.*two Enters"


def fetch_inside_the_body():
    b, _, _, value = start()
    simple(b, value)
    return b.graph.value("add"), r"'add'.*inside frame 'myframe'.*trace"


def fetch_a_dead_tensor():
    b, x, _, _ = start()
    return b.identity(b.switch(x, x > 5, name="switch")[1] + 1, name="y"), r"'y' is dead.*true port of Switch 'switch'"


def kernel_fails():
    b, _, _, value = start()
    quotient = b.op("Div", 12, value - 3, name="divide")
    return simple(b, value, limit=quotient + 100), r"'divide'.*iteration 3 of frame 'myframe'.*int32\[\].*by zero"


MISTAKES = [
    value
    for name, value in list(globals().items())
    if callable(value) and getattr(value, "__module__", "") == __name__ and not value.__code__.co_argcount
]


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.__name__)
def test_mistake(mistake, engine):
    result, message = mistake()
    with pytest.raises(fg.Error, match=message) as raised:
        fg.Session(result.node.graph, engine).run(result, {"x": 0}, max_iterations=1000)
    assert re.search(r"test_mistakes\.py:\d+", str(raised.value))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: g.b.enter(g.x, "", name="nameless"), "'nameless'.*frame name is empty"),
        (lambda g: g.b.enter(g.x, "f", parallel_iterations=0, name="none"), "'none'.*parallel_iterations"),
        (lambda g: g.b.switch(g.value, g.value, name="counted"), "'counted'.*must be bool"),
        (lambda g: g.b.update_input("merge", 1, "nowhere"), "no tensor 'nowhere'"),
        (lambda g: g.b.update_input("merge", 1, "switch:2"), "'switch'.*has 2 outputs"),
        (lambda g: g.b.update_input("merge", 2, g.x), "input 2 of Merge 'merge'"),
        (lambda g: g.b.update_input("merge", 1, 1.5), "'merge'.*float64"),
        (lambda g: g.b.update_input("enter", 0, 1.5), "'enter'.*since it feeds Merge 'merge'"),
        (lambda g: g.b.update_input("enter", 0, count_past_ten().x), "another graph"),
        (lambda g: g.b.while_loop(lambda v: v < 3, lambda v: [v / 2], [g.x]), "int32.*float64"),
        (lambda g: g.b.cond(True, lambda: [g.x, g.x], lambda: [g.x]), "2 and 1 values"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, message):
    loop = count_past_ten()

    def state():
        return [
            (n.name, list(map(id, n.inputs)), [(v.type, list(v.uses)) for v in n.outputs]) for n in loop.graph.nodes
        ]

    before = state()
    with pytest.raises(fg.Error, match=message):
        edit(loop)
    assert state() == before
    assert fg.Session(loop.graph).run(loop.result, {loop.x: 0}) == 11


def test_a_feed_inside_a_frame_is_refused(engine):
    loop = count_past_ten()
    with pytest.raises(fg.Error, match=r"Cannot feed 'merge'.*'myframe'"):
        fg.Session(loop.graph, engine).run(loop.result, {loop.x: 0, loop.value: 3})


@pytest.mark.parametrize("limit", [{"max_iterations": 50}, {"timeout": 0.05}])
def test_swapped_ports_run_until_a_limit_stops_them(engine, limit):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", ())
    value = b.merge([b.enter(x, "swapped"), fg.PENDING])
    leave, stay = b.switch(value, value > 10)
    result = close(b, value, stay + 1, leave)
    session = fg.Session(b.graph, engine)
    with pytest.raises(fg.LimitError, match="'swapped'"):
        session.run(result, [11], **limit)
    assert session.run(result, [3]) == 3


def test_max_iterations_counts_trips(engine):
    loop = count_past_ten()
    session = fg.Session(loop.graph, engine)
    assert session.run(loop.result, [0], max_iterations=11) == 11
    with pytest.raises(fg.LimitError):
        session.run(loop.result, [0], max_iterations=10)


def test_faults_that_no_fetch_needs_do_no_harm():
    result, _ = constants_never_enter()
    graph = result.node.graph
    assert fg.Session(graph).run("ten") == 10
    assert [fault.nodes[1] for fault in fg.check(graph)] == ["ten", "one"]
    assert fg.check(graph, ["ten"]) == []
