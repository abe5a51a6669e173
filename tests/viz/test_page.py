"""Drives the trace page in headless Chromium and Firefox."""

import numpy as np
import pytest
from click.testing import CliRunner
from viz_graphs import counting_loop, failing_loop, late_failure, late_nan, nested_loops

import flowgraph as fg
from flowgraph.cli import main
from flowgraph.viz import to_html

EVENTS = ("pageerror", "console", "request")


class Page:
    """A trace, open in the browser."""

    def __init__(self, tab, graph):
        self.tab, self.graph = tab, graph

    def node(self, name):
        return self.tab.locator(f"#n{self.graph.node(name).index}")

    def edge(self, reader, index):
        """The state of the edge into an input, and what is written on it."""
        edge = self.tab.locator(f"#e{self.graph.node(reader).index}_{index}")
        return edge.get_attribute("class").split()[-1], edge.locator("text").last.text_content().strip("\xa0")

    def press(self, *keys):
        for key in keys:
            self.tab.keyboard.press(key)

    def texts(self, selector):
        return self.tab.locator(selector).all_text_contents()

    def iterations(self):
        return self.texts(".loop output")

    def find(self, text):
        self.tab.fill("#find", text)
        self.press("Enter", "Escape")

    def reload_at(self, address):
        self.tab.wait_for_url(lambda url: address in url)
        self.tab.reload()

    def rows(self):
        """The table of the first tensor that is open, without its headings."""
        rows = self.tab.locator("#details table").first.locator("tr:has(td)").all_inner_texts()
        return [row.split()[1:] for row in rows]

    def choose(self, **indices):
        for name, index in indices.items():
            self.tab.locator(f"#details input[aria-label='{name.replace('_', ' ')}']").first.press("ControlOrMeta+a")
            self.press(*str(index))


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, since opening it takes as long as most of them."""
    return browser.new_page(color_scheme="null")


@pytest.fixture
def visit(tab, tmp_path):
    """Opens `run.html`, which may not log, throw or ask for anything."""
    problems, address = [], (tmp_path / "run.html").as_uri()

    def note(event):
        if getattr(event, "url", None) != address:
            problems.append(event)

    tab.set_viewport_size({"width": 1280, "height": 720})
    for event in EVENTS:
        tab.on(event, note)
    yield lambda: tab.goto(address)
    for event in EVENTS:
        tab.remove_listener(event, note)
    tab.goto("about:blank")
    assert not problems


@pytest.fixture
def show(tab, visit, tmp_path):
    def open_trace(graph, feeds, title="run", **options):
        trace = fg.Session(graph).trace(None, feeds, **options)
        (tmp_path / "run.html").write_text(to_html(trace, title), encoding="utf-8")
        visit()
        return Page(tab, trace.graph)

    return open_trace


@pytest.fixture
def command(tab, visit, tmp_path):
    """Like `show`, by `flowgraph trace`."""

    def open_trace(graph, *arguments):
        fg.save(graph, model := tmp_path / "model.flow")
        CliRunner().invoke(
            main, ["trace", str(model), *arguments, "-o", str(tmp_path / "run.html")], catch_exceptions=False
        )
        assert (tmp_path / "run.html").stat().st_size < 20e6
        visit()
        return Page(tab, graph)

    return open_trace


def test_keys_and_slider_move_over_iterations(show):
    page = show(counting_loop(), {"input": 8})
    assert page.iterations() == ["0 of 0…3"]
    assert [page.edge("Merge", 0), page.edge("Merge", 1)] == [("live", "8"), ("idle", "int32[]")]
    page.press("ArrowRight", "ArrowRight", "ArrowLeft")
    assert [page.edge("Merge", 0), page.edge("Merge", 1)] == [("idle", "int32[]"), ("live", "9")]
    assert [page.edge("Add", 0), page.edge("exit", 0)] == [("live", "9"), ("dead", "int32[]")]
    page.tab.locator(".loop input").fill("3")
    assert [page.edge("Add", 0), page.edge("exit", 0)] == [("dead", "int32[]"), ("live", "11")]
    assert "dead" in page.node("Add").get_attribute("class")
    page.press("ArrowLeft")
    assert page.iterations() == ["2 of 0…3"]


def test_nested_iterations(show):
    page = show(nested_loops(), {"n": 4})
    page.press("ArrowRight", "ArrowRight", "ArrowDown", "End")
    assert page.iterations() == ["2 of 0…4", "2 of 0…2"]
    assert page.edge("outer/NextIteration_1", 0) == ("live", "1")
    page.press("ArrowRight")
    assert page.iterations() == ["3 of 0…4", "0 of 0…3"]
    assert page.edge("outer/NextIteration_1", 0) == ("live", "4")
    page.press("ArrowUp", "End")
    assert page.edge("outer/NextIteration_1", 0)[0] == "dead"


def test_plots_follow_and_move_the_iteration(show):
    page = show(nested_loops(), {"n": 4})
    assert page.texts("#plots .link") == ["outer/Merge", "outer/Merge_1"]
    plot = page.tab.locator("#plots svg").last
    assert plot.locator("text").all_text_contents() == ["0", "4"]
    plot.click(position={"x": plot.bounding_box()["width"] - 5, "y": 30})
    assert page.texts("#plots output") == ["4", "4"]


def test_a_plot_marks_what_is_not_finite(show):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", ())
    b.graph.outputs = b.while_loop(lambda v, i: i < 4, lambda v, i: [v * v, i + 1], [x, 0])
    plot = show(b.graph, {"x": 1e10}).tab.locator("#plots svg").first
    assert plot.locator("text").all_text_contents() == ["1e+10", "1e+20"]
    assert plot.locator(".not-finite").get_attribute("d").count("M") == 3


def test_a_click_shows_values_and_names_stay_text(show):
    name = "</script><b>"
    page = show(counting_loop(name=name, frame="<!--<script>$run"), {"input": 10}, title=name)
    page.press("End")
    page.node(name).click()
    assert page.texts("#details h2") == page.texts("h1") == [name]
    assert page.texts("#details .tensor pre") == ["11", "11"]
    assert page.texts(".loop .row .link") == ["<!--<script>$run"]
    assert page.tab.locator("b").count() == 0


def test_large_tensors_and_strings_in_a_graph_without_loops(show):
    b = fg.GraphBuilder()
    b.identity(b.placeholder("x", "float32"), name="numbers")
    b.identity(b.placeholder("s", "string"), name="words")
    b.identity(b.placeholder("t", "string", (), default="word " * 30), name="sentence")
    page = show(b.graph, {"x": np.append(np.arange(99.0), np.nan), "s": ["<b>", "é"]})
    page.press("ArrowRight")
    page.node("numbers").click()
    assert page.texts("#details pre")[0] == "float32[100] from 0.0 to 98.0, 1 not finite"
    assert page.rows()[-1][-2:] == ["98", "nan"]
    page.tab.fill("#find", "WORD")
    page.press("Enter")
    assert page.texts("#details pre")[0] == "['<b>', 'é']"
    page.find("sentence")
    assert page.texts("#details pre")[0] == repr("word " * 30)


def test_pan_and_zoom(show):
    page = show(counting_loop(), {"input": 8})
    before, mouse = page.node("Merge").bounding_box(), page.tab.mouse
    mouse.move(before["x"] + 20, before["y"] + 10)
    mouse.down()
    mouse.move(before["x"] + 120, before["y"] + 60, steps=3)
    mouse.up()
    moved = page.node("Merge").bounding_box()
    assert (moved["x"], moved["y"]) == pytest.approx((before["x"] + 100, before["y"] + 50), abs=1)
    assert page.texts("#details h2") == []
    page.tab.locator("#drawing > svg").dispatch_event("wheel", {"deltaY": -300})
    assert page.node("Merge").bounding_box()["width"] > 2 * before["width"]
    page.tab.click("#fit")
    assert page.node("Merge").bounding_box() == pytest.approx(before, abs=1)


def test_a_failed_run_opens_at_its_failure(show):
    page = show(failing_loop(), {"n": 9})
    assert "failed in iteration 3" in page.tab.inner_text("#error")
    assert page.iterations() == ["3 of 0…3"]
    assert page.texts("#details h2") == ["lookup"]
    assert page.texts("#details .tensor pre") == ["no token", "[10, 20, 30]", "3"]


@pytest.mark.parametrize("max_events", [0, 20])
def test_the_page_says_what_was_left_out(show, max_events):
    page = show(counting_loop(), {"input": -100}, max_events=max_events)
    assert "to 100 of frame 'myframe' were left out" in page.tab.inner_text("#left-out")
    page.press("End", *["ArrowLeft"] * 10)
    assert (page.iterations(), page.edge("Merge", 1)) == (["101 of 0…111"], ("live", "1"))
    assert page.tab.locator("#error").is_hidden()


def test_a_late_failure_opens_with_its_inputs_and_can_be_gone_back_to(show):
    page = show(late_failure(), {"at": 15_000})
    assert page.iterations() == ["15000 of 0…15000"]
    assert page.texts("#fate") == ["Gather, failed in this iteration"]
    assert page.texts("#details .tensor pre") == ["no token", "[10, 20, 30]", "3"]
    page.press("ArrowLeft")
    assert page.texts("#fate") == ["Gather, live in this iteration"]
    page.press("Home")
    page.tab.get_by_text("Go to the failure").click()
    assert page.iterations() == ["15000 of 0…15000"]


@pytest.mark.parametrize("options", [{}, {"watch": ["walk/Merge"]}, {"max_bytes": 0}])
def test_the_inputs_of_a_failure_are_there_whatever_else_is(show, options, tmp_path):
    page = show(late_failure(np.arange(2_000_000)), {"at": 7}, **options)
    assert page.texts("#details .tensor pre")[1:] == ["int64[2000000] from 0 to 1999999", "2000000"]
    assert (tmp_path / "run.html").stat().st_size < 20e6


def test_a_failure_after_a_loop(show):
    b = fg.GraphBuilder(counting_loop())
    b.op("Gather", np.arange(3), b.graph.value("exit"), name="after")
    page = show(b.graph, {"input": 8})
    assert (page.texts("#fate"), page.texts("#details .tensor pre")[-1]) == (["Gather, failed"], "11")


def test_a_label_is_exact_or_says_that_it_is_not(show):
    b = fg.GraphBuilder()
    feeds = {"a": np.float64(0.9999999999999999), "b": np.int64(12345683), "c": np.int64(10**18 + 1)}
    for name, value in feeds.items():
        b.op("Less", b.placeholder(name, value.dtype, ()), 1, name=f"less_{name}")
    page = show(b.graph, feeds)
    assert [page.edge(f"less_{name}", 0)[1] for name in feeds] == ["≈1", "12345683", "≈1.00e+18"]


def test_a_tensor_by_slices_rows_and_heat_map(show):
    b = fg.GraphBuilder()
    b.identity(b.placeholder("x", "float32"), name="cube")
    x = (np.arange(3 * 30 * 40).reshape(3, 30, 40) / 10).astype("float32")
    x[2, 25, 35] = np.inf
    page = show(b.graph, {"x": x})
    page.find("cube")
    page.choose(axis_0=1, row=28, column=37)
    assert page.rows() == [[str(each) for each in row] for row in x[1, 28:, 37:]]
    heat_map = page.tab.locator("#details canvas")
    heat_map.click(position={"x": 4, "y": 2})
    assert page.rows()[0][:2] == ["120", "120.1"]
    page.tab.get_by_text("first that is not finite").click()
    assert page.texts("#details td.not-finite") == [page.rows()[0][0]] == ["inf"]
    pixel = heat_map.evaluate("canvas => [...canvas.getContext('2d').getImageData(35, 25, 1, 1).data]")
    assert pixel == [192, 38, 211, 255]


def test_the_elements_of_a_list(show):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int64", (3, 20))
    b.op("SplitToSequence", x, keepdims=0, name="pieces")
    page = show(b.graph, {"x": np.arange(60).reshape(3, 20)})
    page.find("pieces")
    page.choose(element=2)
    assert page.rows() == np.arange(40, 60).reshape(2, 10).astype(str).tolist()


def test_a_nan_is_marked_and_a_tensor_has_its_range_plotted(show):
    page = show(late_nan(), {"at": 4, "n": 8})
    assert (page.iterations(), page.texts("#details h2")) == (["5 of 0…8"], ["root"])
    assert page.texts("#fate") == ["Sqrt, made the first NaN in this iteration"]
    assert "not-finite" in page.node("root").get_attribute("class")
    assert page.tab.locator(".marks .not-finite").get_attribute("d").count("M") == 4
    page.press("Home")
    assert "not-finite" not in page.node("root").get_attribute("class")
    assert page.texts("#plots output") == ["0", "float64[4, 5] from 0.0 to 19.0"]
    assert page.tab.locator("#plots svg").last.locator("text").all_text_contents() == ["0.0", "19.0"]
    page.tab.get_by_text("Go to the first NaN").click()
    assert page.iterations() == ["5 of 0…8"]


def test_a_tensor_array_opens_at_its_latest_element_and_a_fed_nan_is_followed_into_the_loop(show):
    b, x = fg.GraphBuilder(), np.arange(1200.0).reshape(60, 20)
    rows, x[47, 13] = b.placeholder("x", "float64", x.shape), np.nan
    b.graph.outputs = [b.scan(lambda _, row: (0, b.identity(row, name="row")), 0, rows, name="scan")[1]]
    page = show(b.graph, {"x": x})
    assert (page.texts("#fate"), page.rows()[0][:2]) == (["Placeholder, gave the first NaN"], ["nan", "954"])
    page.tab.get_by_text("First NaN here: iteration 47").click()
    assert (page.iterations(), page.texts("#fate")) == (["47 of 0…60"], ["Gather, live in this iteration"])
    page.find("ListAppend")
    page.press("ArrowLeft")
    assert page.rows()[0][0] == "920"
    page.choose(element=2)
    assert page.rows() == np.arange(40, 60).reshape(2, 10).astype(str).tolist()


def test_an_infinity_and_the_nan_that_follows_it_each_have_a_jump(command):
    b = fg.GraphBuilder()

    def trip(i, x):
        return [i + 1, b.op("Sub", b.op("Mul", x, x, name="square"), x, name="less")]

    b.graph.outputs = b.while_loop(lambda i, _: i < 6, trip, [0, b.placeholder("x", "float32", ())])[1:]
    page = command(b.graph, "x=1e10", "--find-nan")
    assert (page.iterations(), page.texts("#details h2")) == (["2 of 0…6"], ["less"])
    assert page.texts(".loop > .link") == ["First NaN here: iteration 2"]
    page.tab.get_by_text("Go to the first infinity: square, iteration 1").click()
    assert page.texts("#fate") == ["Mul, made the first infinity in this iteration"]


def test_the_command_opens_ten_million_trips_at_their_failure_and_names_its_flags(command):
    page = command(late_failure(), "at=9999990", "--iterations", "5000:5010")
    assert page.iterations() == ["9999990 of 0…9999990"]
    assert page.texts("#details .tensor pre") == ["no token", "[10, 20, 30]", "3"]
    assert (
        "5,010 to 9,999,979 of frame 'walk' were left out; choose others with `--iterations`"
        in page.texts("#left-out")[0]
    )
    page.press("Home", *["ArrowRight"] * 4)
    assert (page.iterations(), page.texts("#plots output")) == (["5004 of 0…9999990"], ["5004", "50040"])


def test_a_scan_of_ten_million_trips_opens_at_its_nan(command):
    b = fg.GraphBuilder()
    roots = b.scan(lambda i, _: (i + 1, b.op("Sqrt", 9_999_000.0 - i, name="root")), np.float64(0), length=10**7)[1]
    b.graph.outputs = [b.identity(roots, name="roots")]
    page = command(b.graph)
    assert (page.iterations(), page.texts("#details h2")) == (["9999001 of 0…10000000"], ["root"])
    # The few iterations around it are not squeezed against the plot's edge by the many at the start.
    assert float(page.tab.locator("#details .not-finite[d]").get_attribute("d")[1:].split()[0]) < 300
    page.find("roots")
    assert page.rows()[0][:2] == ["0", "nan"]


def test_the_inner_position_outlasts_outer_steps_and_a_reload(show):
    page = show(nested_loops(), {"n": 5})
    page.press(*["ArrowRight"] * 3, "ArrowDown", "End", "ArrowUp", "ArrowLeft")
    assert page.iterations() == ["2 of 0…5", "2 of 0…2"]
    page.press("ArrowRight", "ArrowRight")
    assert page.iterations() == ["4 of 0…5", "3 of 0…4"]
    page.find("inner/Merge")
    page.reload_at("at=0_4_3&node=inner")
    assert (page.iterations(), page.texts("#details h2")) == (["4 of 0…5", "3 of 0…4"], ["inner/Merge"])


def test_the_address_keeps_up_with_a_held_key(show):
    page = show(counting_loop(), {"input": -300})
    page.tab.evaluate("for (let n = 0; n < 250; n++) dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowRight'}))")
    page.reload_at("at=0_250")
    assert page.iterations() == ["250 of 0…311"]


def test_a_dead_node_names_its_switch(show):
    page = show(counting_loop(), {"input": 8})
    page.press("End")
    page.find("NextIteration")
    assert page.texts("#fate") == ["NextIteration, dead in this iteration, because the predicate of Switch was true"]
    page.tab.click("#fate .link")
    assert page.texts("#details h2") == ["Switch"]


def test_search_goes_through_names_and_ops(show):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", ())
    b.op("Neg", b.op("Abs", b.op("Abs", x, name="negative"), name="neg"), name="last")
    page, seen = show(b.graph, {"x": 1}), []
    page.tab.fill("#find", " neg ")
    for _ in range(4):
        page.press("Enter")
        seen += page.texts("#found") + page.texts("#details h2")
    assert seen == ["1 of 3", "neg", "2 of 3", "last", "3 of 3", "negative", "1 of 3", "neg"]
    page.find("absent")
    assert page.texts("#found") == ["No node matches"]


def test_a_narrow_window_keys_and_focus(show):
    page = show(counting_loop(name="long" * 40), {"input": 8})
    page.tab.set_viewport_size({"width": 480, "height": 800})
    page.find("long")
    legend, buttons = (page.tab.locator(each).bounding_box() for each in ("#legend", "footer nav"))
    assert legend["x"] + legend["width"] <= buttons["x"]
    assert page.tab.locator("#panels").evaluate("panel => panel.scrollWidth <= panel.clientWidth")
    assert page.tab.locator("#drawing").evaluate("each => getComputedStyle(each).outlineStyle") == "solid"
    before = page.node("Merge").bounding_box()["x"]
    page.press("Shift+ArrowLeft")
    assert page.node("Merge").bounding_box()["x"] == pytest.approx(before + 60, abs=1)


@pytest.mark.parametrize(("separator", "folds"), [("/", 20), ("_", 14)])
def test_a_large_graph_opens_folded(show, separator, folds):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", ())
    for number in range(1000):
        x = b.op("Neg", x, name=f"layer{number // 50}{separator}n{number}")
    page = show(b.graph, {"x": 2})
    assert page.tab.locator(".node[id^=s]").count() == folds
    page.tab.click("#s2")
    assert page.node(f"layer1{separator}n99").count() == 1
    page.find(name := f"layer19{separator}n999")
    assert page.edge(name, 0) == ("live", "-2.0")
    page.tab.locator("#scopes .link").first.click()
    assert page.tab.locator(".node.selected").get_attribute("id") == f"s{folds}"


def test_a_trace_and_a_graph_show_in_a_notebook(tab):
    graph = failing_loop()
    trace = fg.Session(graph).trace(None, [9])
    tab.set_content(graph._repr_mimebundle_()["image/svg+xml"] + trace._repr_mimebundle_()["text/html"])
    assert tab.locator(".node").count() > 5
    assert tab.frame_locator("iframe").locator("#fate").text_content() == "Gather, failed in this iteration"


@pytest.mark.parametrize(("scheme", "paper"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(17, 24, 39)")])
def test_the_page_follows_the_colour_scheme(tab, scheme, paper):
    frame = fg.Session(failing_loop()).trace(None, [9])._repr_mimebundle_()["text/html"]
    # BiDi cannot emulate a scheme, but a frame prefers that of what is around it.
    tab.set_content(f"<div style='color-scheme: {scheme}'>{frame}</div>")
    body = tab.frame_locator("iframe").locator("body")
    assert body.evaluate("body => getComputedStyle(body).backgroundColor") == paper
    assert body.locator(".graph polygon").first.evaluate("backdrop => getComputedStyle(backdrop).fill") == "none"
