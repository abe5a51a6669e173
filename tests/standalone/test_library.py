"""What a library computes and says, against the scheduler."""

import ctypes
import sys
import threading
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from click.testing import CliRunner
from libraries import CArray, Failed, Loaded, assert_alike

import flowgraph as fg
from flowgraph.cli import main
from flowgraph.compiler import pipeline, target

MODELS = Path(__file__).parents[2] / "examples" / "models"
f32 = np.float32


def scheduled(graph, *inputs):
    return fg.Session(graph, "scheduler").run(None, list(inputs))


def from_text(text, folder):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    onnx.save(onnx.parser.parse_model(header + text), folder / "model.onnx")
    return fg.load(folder / "model.onnx")


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    graph = from_text(
        """g (float[n, 3] table, int64[m] at, float[n, 3] other) => (float[m, 3] rows, float[n, 3] sum, int64[m] same)
        { [pick] rows = Gather(table, at)  [plus] sum = Add(table, other)  same = Identity(at) }""",
        folder := tmp_path_factory.mktemp("lookup"),
    )
    return graph, Loaded(graph, folder)


TABLE, AT = np.arange(12, dtype=f32).reshape(4, 3), np.array([3, -1, 0])


@pytest.mark.parametrize(("n", "m", "other"), [(4, 2, 4), (900, 700, 900), (4, 0, 4), (0, 0, 0), (5, 3, 1), (1, 1, 0)])
def test_one_library_serves_all_sizes_even_empty_ones_and_unequal_ones_with_one_name(lookup, n, m, other):
    rng = np.random.default_rng(n)
    inputs = rng.random((n, 3), f32), rng.integers(0, max(n, 1), m), rng.random((other, 3), f32)
    assert_alike(lookup[1](*inputs), scheduled(lookup[0], *inputs))


def changed(**fields):
    array = CArray.of(TABLE)
    for name, value in fields.items():
        setattr(array, name, (ctypes.c_int64 * 2)(*value) if isinstance(value, list) else value)
    return array


@pytest.mark.parametrize(
    ("table", "ending"),
    [
        (changed(dtype=2), "its dtype is 2 in place of 1"),
        (changed(rank=-7), "its rank is -7"),
        (changed(shape=[4, 2]), r"its shape is \[4, 2\]"),
        (changed(shape=[-(2**63), 3]), r"its shape is \[-9223372036854775808, 3\]"),
        (changed(shape=[2**62, 3]), r"its shape is \[4611686018427387904, 3\]"),
        (changed(shape=None), "its shape is NULL"),
        (changed(data=None), "its data is NULL"),
    ],
)
def test_a_wrong_input_is_named(lookup, table, ending):
    with pytest.raises(Failed, match=rf"^INVALID_ARGUMENT: The input 'table' must be float32\[n, 3\], but {ending}\.$"):
        lookup[1].raw(table, CArray.of(AT), CArray.of(TABLE))
    assert_alike(lookup[1](TABLE, AT, TABLE), [TABLE[AT], 2 * TABLE, AT])
    assert lookup[1].call("error") == b""


def test_null_pointers_are_refused(lookup):
    model, arrays = lookup[1], (CArray * 3)()
    assert (model.call("run", None, arrays), model.call("error")) == (3, b"`inputs` is NULL. Give an array of 3.")
    assert (model.call("run", arrays, None), model.call("error")) == (3, b"`outputs` is NULL. Give an array of 3.")
    assert model.library.model_run(None, arrays, arrays) == 3
    assert b"The session is NULL" in model.library.model_error(None)
    for stem in ("free", "reset", "cancel"):
        getattr(model.library, f"model_{stem}")(None)


def test_a_failed_step_is_named_with_its_operands(lookup):
    with pytest.raises(Failed, match=r"Gather 'pick' failed, given float32\[4, 3\], int64\[2\]: "):
        lookup[1](TABLE, np.array([0, 4]), TABLE)
    with pytest.raises(Failed, match=r"Add 'plus' failed, given float32\[4, 3\], float32\[2, 3\]: "):
        lookup[1](TABLE, AT, TABLE[:2])


@pytest.mark.parametrize("copies", [1, 500])
def test_outputs_outlast_the_inputs_and_a_failure_and_can_be_fed(lookup, copies):
    model, at, table = lookup[1], np.tile(AT, copies), np.tile(TABLE, (copies, 1))
    _, total, same = model.raw(*map(CArray.of, (table, at, table)))
    at[:] = 9999
    for _ in range(3):
        with pytest.raises(Failed):
            model.raw(total, CArray.of(at), total)
        _, total, same = model.raw(total, same, total)
    assert_alike([total.copy(), same.copy()], [16 * table, np.tile(AT, copies)])


def test_the_ports_are_listed(lookup):
    class Port(ctypes.Structure):
        _fields_ = (("name", ctypes.c_char_p), *CArray._fields_[:3])

    library = lookup[1].library
    library.model_input.restype = library.model_output.restype = ctypes.POINTER(Port)
    ports = [library.model_input(1)[0], library.model_output(0)[0]]
    assert [(x.name, x.dtype, x.shape[: x.rank]) for x in ports] == [(b"at", 9, [-1]), (b"rows", 1, [-1, 3])]
    assert (library.model_input_count(), bool(library.model_input(3)), bool(library.model_output(-1))) == (3, 0, 0)


def test_a_failed_allocation_leaves_the_session_usable(tmp_path):
    model = Loaded(from_text("g (int64[1] n) => (float[?] y) { [fill] y = ConstantOfShape(n) }", tmp_path), tmp_path)
    for count in (2**45, 2**62):
        with pytest.raises(Failed, match=r"RESOURCE_EXHAUSTED: ConstantOfShape 'fill' failed.*not enough memory"):
            model(np.array([count]))
    assert_alike(model(np.array([5])), [np.zeros(5, f32)])


def test_limits_and_cancelling_stop_a_loop(tmp_path):
    b = fg.GraphBuilder()
    end = b.placeholder("end", "float64", shape=())
    b.graph.outputs = b.while_loop(lambda x: x < end, lambda x: [x + 1], [np.float64(0)], name="count")
    model, never = Loaded(b.graph, tmp_path), np.float64(np.inf)
    model.call("set_limits", ctypes.c_double(0), ctypes.c_int64(10))
    assert model(np.float64(10)) == [10]
    with pytest.raises(
        Failed, match="RESOURCE_EXHAUSTED: A loop passed max_iterations in iteration 11 of frame 'count'"
    ):
        model(np.float64(11))
    model.call("set_limits", ctypes.c_double(0.01), ctypes.c_int64(0))
    with pytest.raises(Failed, match=r"DEADLINE_EXCEEDED: The run hit its timeout in iteration \d+ of frame 'count'"):
        model(never)
    model.call("set_limits", ctypes.c_double(0), ctypes.c_int64(0))
    threading.Timer(0.02, model.call, ["cancel"]).start()
    with pytest.raises(Failed, match="CANCELLED"):
        model(never)
    model.call("cancel")
    with pytest.raises(Failed, match="CANCELLED"):
        model(np.float64(1))
    assert model(np.float64(1000)) == [1000]


def test_variables_last_between_runs_and_a_failed_run_changes_none(tmp_path):
    b = fg.GraphBuilder()
    at, total = b.placeholder("at", "int64", shape=()), b.variable(np.zeros(400, f32), name="total")
    b.graph.outputs = [total.assign_add(b.variable(np.arange(400, dtype=f32), name="step"))[at]]
    model = Loaded(b.graph, tmp_path)
    assert [model(np.int64(3)) for _ in range(3)] == [[3], [6], [9]]
    with pytest.raises(Failed):
        model(np.int64(400))
    assert model(np.int64(3)) == [12]
    model.call("reset")
    assert model(np.int64(3)) == [3]


def test_each_variable_gets_its_own_value_whatever_the_order_of_their_changes(tmp_path):
    b = fg.GraphBuilder()
    first, second, third = (b.variable(np.full(n, n, f32), name=name) for n, name in ((1, "m"), (300, "z"), (2, "a")))
    b.graph.outputs = [second.assign(second * 2), third.assign_add(third), first.assign(first + 5)]
    model, session = Loaded(b.graph, tmp_path), fg.Session(b.graph, "scheduler")
    for _ in range(3):
        assert_alike(model(), session.run())


def test_a_sum_may_take_its_axes_from_the_sizes_as_tensorflows_gradients_do(tmp_path):
    graph = from_text(
        """g (float[?, ?] x, int64[2] like) => (float[?, ?] y) <int64 one = {1}, int64[1] flat = {-1}> {
        is_one = Equal(like, one)  found = NonZero(is_one)  axes = Reshape(found, flat)
        sum = ReduceSum<keepdims=0, noop_with_empty_axes=1>(x, axes)  y = Reshape<allowzero=1>(sum, like) }""",
        tmp_path,
    )
    model = Loaded(graph, tmp_path)
    for like in np.array([[4, 3], [1, 3], [4, 1], [1, 1]]):
        assert_alike(model(TABLE, like), scheduled(graph, TABLE, like))


def test_a_seed_gives_the_draws_of_a_session_and_no_seed_new_ones(tmp_path):
    graph = from_text(
        """g () => (float[300] a, float[3] b, float[9] free) {
        unused = RandomUniform<shape=[2], seed=4.0>()  a = RandomUniform<shape=[300], seed=4.0>()
        b = RandomNormal<shape=[3], seed=4.0>()  free = RandomUniform<shape=[9]>() }""",
        tmp_path,
    )
    model, session = Loaded(graph, tmp_path), fg.Session(graph, "scheduler")
    runs = [model() for _ in range(3)]
    for each in runs:
        assert_alike(each[:2], session.run()[:2], 0)
    model.call("reset")
    runs.append(model())
    assert_alike(runs[3][:2], runs[0][:2], 0)
    assert len({each[2].tobytes() for each in runs}) == 4


def test_results_do_not_depend_on_the_threads(tmp_path):
    b, rng = fg.GraphBuilder(), np.random.default_rng(0)
    x, weights = rng.random((200, 300), f32), rng.random((300, 400), f32)
    b.graph.outputs = [b.placeholder("x", "float32", shape=x.shape) @ weights]
    model, results = Loaded(b.graph, tmp_path, cpu="native"), []
    for threads in (1, 0, 5):
        model.call("set_threads", threads)
        results += model(x)
    assert_alike(results, [results[0]] * 3, 0)
    assert_alike(results[:1], [x @ weights])


@pytest.mark.parametrize(("labels", "rows"), [('"b", "a", "c"', 3), ('"no", "yes"', 1)])
def test_a_classifier_gives_plain_arrays(tmp_path, labels, rows):
    weights = f"coefficients={[1.0, -1.0, 0.5, 1.0, -1.0, -1.0][: 2 * rows]}, intercepts={[0.0] * rows}"
    graph = from_text(
        f"""g (float[n, 2] x) => (string[n] label, seq(map(string, float)) odds) {{
        best, scores = ai.onnx.ml.LinearClassifier<classlabels_strings=[{labels}], {weights}>(x)
        label = Identity(best)  odds = ai.onnx.ml.ZipMap<classlabels_strings=[{labels}]>(scores) }}""",
        tmp_path,
    )
    x = np.random.default_rng(0).standard_normal((20, 2), f32)
    model, (label, odds) = Loaded(graph, tmp_path), scheduled(graph, x)
    classes = list(odds[0])
    assert_alike(model(x), [np.array(list(map(classes.index, label))), f32([list(row.values()) for row in odds])])
    assert f"model_labels_0[{len(classes)}] = {{{labels}}};" in model.path.with_name("model.h").read_text()


def test_all_that_needs_python_is_listed(tmp_path):
    graph = from_text(
        """g (string[n] words, seq(float[2]) more, float[2, 3] x, int64[1] axes)
        => (string[n] twice, float[?] sum, seq(float[2, 3]) list) {
        [join] twice = StringConcat(words, words)  [total] sum = ReduceSum<keepdims=0>(x, axes)
        list = SequenceConstruct(x) }""",
        tmp_path,
    )
    with pytest.raises(fg.Error) as raised:
        fg.compile(graph, tmp_path / "out" / "libmodel.so")
    for culprit in (
        "input 'words'",
        "input 'more'",
        "StringConcat 'join'",
        "ReduceSum 'total'",
        "output 'twice'",
        "output 'list'",
    ):
        assert culprit in str(raised.value)
    assert not (tmp_path / "out").exists()


def test_an_input_without_a_rank_is_a_scalar_unless_it_is_given_a_shape(tmp_path):
    b = fg.GraphBuilder()
    b.graph.outputs = [b.placeholder("x", "float32") * 2]
    with pytest.raises(Failed, match=r"its rank is 2\. The model leaves the rank open.*--shape"):
        Loaded(b.graph, tmp_path)(TABLE)
    assert_alike(Loaded(b.graph, tmp_path, shapes={"x": [None, 3]})(TABLE), [2 * TABLE])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o libm.dylib", "must end in one of .so, .a, .o"),
        ("-o libm.so --target x86_64-pc-windows-msvc", "must end in one of .dll"),
        ("-o libm.so --target riscv64-linux-gnu", "there is no target"),
        ("-o libm.so --target x86_64-linux-musl", "there is no target"),
        ("-o libm.so --cpu z80", "there is no CPU 'z80'"),
        ("-o libmy-model.so", "'my-model' would begin the names"),
        ("-o libm.so --shape x=2;3", "is not like x=?,3"),
        ("-o libm.so --shape x=?,?,4", "cannot have the shape"),
        ("-o libm.so --shape last_cell=2", "it is no input"),
        ("-o libm.so --output last_cel", "Did you mean 'last_cell'"),
    ],
)
def test_the_command_refuses(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(
        main, ["compile", str(MODELS / "lstm.onnx"), *arguments.split()], catch_exceptions=False
    )
    assert (result.exit_code != 0, message in result.output, list(tmp_path.iterdir())) == (True, True, []), (
        result.output
    )


def test_without_the_linker_only_object_files_are_made(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    graph = fg.load(MODELS / "invoice.onnx")
    with pytest.raises(fg.Error, match="pip install ziglang"):
        fg.compile(graph, tmp_path / "libinvoice.so")
    assert fg.compile(graph, tmp_path / "invoice.o")[0].exists()


def test_compiling_for_another_cpu_does_not_disturb_other_threads(lookup, tmp_path, monkeypatch):
    seen, original = [], pipeline.write_module

    def write_module(*arguments):
        (other := threading.Thread(target=lambda: seen.append(target.current()))).start()
        other.join()
        assert target.current().has("neon")
        return original(*arguments)

    monkeypatch.setattr(pipeline, "write_module", write_module)
    fg.compile(lookup[0], tmp_path / "libmodel.o", target="aarch64-linux-gnu")
    assert set(seen) == {target.host()}
