import numpy as np
import pytest
from loops import collatz_steps, count_past_ten

import flowgraph as fg

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 7.5
N = np.array([[7, -7, 3], [-2, 5, 1]], np.int32)

# Each is evaluated on arrays and on tensors.
EXPRESSIONS = """
x + 1; 1 - x; x * x; 2 / x; x // 2; x % 3; x ** 2; 2 ** x; -x; +x; abs(x); x @ np.ones((4, 2), np.float32)
np.float32(2) * x; np.ones(4, np.float32) - x; x < 0; 0 <= x; x == 0.5; x != 0.5; (x > 0) & (x < 5); ~(x > 0) | (x > 9)
n // 2; n % -3; n / 2; n * 0.5; n & 6; n ^ 1; ~n; n << 1; n >> 1; n + n.astype("int64"); np.fmod(n, 3); n ** 2
np.sqrt(abs(n)); np.exp(x); np.tanh(x); np.floor(x); np.maximum(x, 0); np.where(x > 0, x, 0); np.isfinite(x)
x.clip(-1, 2); np.square(x); np.sign(n); np.logical_and(n, n > 3); x.round(); np.zeros_like(x); np.full_like(n, 4)
x.sum(); x.sum(1); x.mean((0, -1), keepdims=True); x.max(0); np.min(x); x.prod(2); (x > 0).sum(); n.mean(); x.sum(())
(x > 0).any(); (x > 0).all(0); x.argmax(); x.argmin(1); x.cumsum(1); x.var(); np.std(x, 1); np.linalg.norm(x)
x.reshape(4, -1); x.reshape((24,)); x.T; x.transpose(1, -1, 0); x.swapaxes(0, 1); x.ravel(); x[:1].squeeze(0)
np.expand_dims(x, -1); np.concatenate([x, x], 1); np.stack([x, x], -1); np.split(x, 2, 2)[1]; np.split(x, [1], 1)[1]
np.roll(x, 1, 2); np.roll(x, -5); np.broadcast_to(x[0], (2, 3, 4)); np.dot(x[0], x[0, 0]); np.outer(x[0, 0], x[0, 1])
np.einsum("ijk,ijk->j", x, x); np.take(x, [1, 5]); x.take([0, 0], 1)
x[1]; x[-1, 2]; x[:, 1:]; x[..., ::2]; x[None, ..., -1, None]; x[:, ::-1]; x[..., -9::-1]; x[..., 2:0:-1]
x[..., :-9:-2]; x[1:, None]; x[-1:]; x[5:]
x[[1, 0, 1]]; x[1, [0, 2]]; x[x > 3]; x[:, [True, False, True]]; x[n[1, 2]]; x[:, n[1, 2] :]; x[0, 0, 0]; x[[]]
x[n[1, 1:] % 2, 1:]; x[n % 2, :, None]; x[..., None, n % 4]; x[:, n % 3, 0]; x[n.astype("uint8")[1, 2]]; x[n > 0]
x.argmax(keepdims=True); (x > 0).argmax(1); np.linalg.norm(n.astype("uint8")); n.astype("int8").cumsum()
np.round(x / 7, 1); np.round(n * 3, -1); divmod(n, 2)[1]; np.clip(x, a_min=0, a_max=1); n.sum(dtype="float64")
np.concatenate([n, n], None); np.roll(x[:0], 1, 0); np.full_like(n, [1, 2, 3]); np.log2(abs(x)); np.log10(abs(x))
np.amax(x); np.where(x > 0, 1, 2.5); x.size
"""


@pytest.mark.parametrize("shapes_are_known", [True, False])
@pytest.mark.parametrize("expression", [each.strip() for each in EXPRESSIONS.strip().replace("\n", ";").split(";")])
def test_tensors_follow_numpy(expression, shapes_are_known):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", X.shape if shapes_are_known or "swapaxes" in expression else None)
    tensor = eval(expression, {"np": np, "x": x, "n": b.placeholder("n", "int32", N.shape)})
    wanted = np.asarray(eval(expression, {"np": np, "x": X, "n": N}))
    got = fg.Session(b.graph, "python").run(tensor, [X, N])
    np.testing.assert_allclose(got, wanted, rtol=1e-5, strict=True)
    assert tensor.dtype == wanted.dtype
    assert tensor.type.admits(wanted.shape)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b, x: bool(x > 0), "b.cond"),
        (lambda b, x: list(x), "b.scan"),
        (lambda b, x: x + 2**40, "range of int32.*astype"),
        (lambda b, x: b.op("Add", x, x.astype("float32")), "astype"),
        (lambda b, x: x[..., [0], ...], "more than one"),
        (lambda b, x: np.fft.hfft(x), "numpy.fft.hfft does not work"),
        (lambda b, x: b.op("Matmul", x, x), "Did you mean 'MatMul'"),
        (lambda b, x: b.op("Concat", x, x, axes=0), "Did you mean 'axis'"),
        (lambda b, x: b.op("Add", x), "1 input,"),
        (lambda b, x: b.constant(1.5, "int32"), "1.5 cannot be a constant"),
        (lambda b, x: b.placeholder("y", "flaot32"), "not an element type"),
    ],
)
def test_misuse_is_explained(misuse, message):
    b = fg.GraphBuilder()
    with pytest.raises(fg.Error, match=message):
        misuse(b, b.placeholder("x", "int32"))


def test_names_scopes_and_lines():
    b = fg.GraphBuilder()
    with b.name_scope("outer"), b.name_scope("inner"):
        one, other = b.constant(1, name="c"), b.constant(2, name="c")
        total = one + other
    assert [each.name for each in (one, other, total)] == ["outer/inner/c", "outer/inner/c_1", "outer/inner/Add"]
    assert total.node.location.file == __file__


def test_a_constant_is_copied():
    b, array = fg.GraphBuilder(), np.zeros(2)
    constant = b.constant(array)
    array[0] = 1
    assert fg.Session(b.graph).run(constant).tolist() == [0, 0]


def test_open_sessions_see_edits(engine):
    loop = count_past_ten()
    session = fg.Session(loop.graph, engine)
    assert session.run("exit", {"input": 0}) == 11
    loop.b.update_input("next", 0, loop.stay + 4)
    assert session.run("exit:0", {"input:0": 0}) == 12


def test_sugar_emits_only_primitives_and_captures_at_any_depth(engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "int32", ())

    def body(i, total):
        inner = lambda: b.while_loop(lambda v: v < x, lambda v: [v + x + b.constant(1, "int32")], [total])[0]  # noqa: E731
        return [i + 1, b.cond(i % 2 == 0, inner, lambda: -5)]

    _, total = b.while_loop(lambda i, _: i < 3, body, [0, x * 0])
    assert fg.Session(b.graph, engine).run(total, [4]) == 5
    assert not {node.op.name for node in b.graph.nodes} & {"Loop", "If", "Scan"}


@pytest.mark.parametrize("length", [0, 3])
def test_scan(engine, length):
    b = fg.GraphBuilder()
    xs = b.placeholder("xs", "float32", (None, 2))
    total, [sums, signs] = b.scan(lambda s, x: (s + x, [s + x, x.sum() > 1]), np.zeros(2, np.float32), xs)
    data = np.arange(length * 2, dtype=np.float32).reshape(length, 2)
    got = fg.Session(b.graph, engine).run([total, sums, signs], [data])
    for each, wanted in zip(got, [data.sum(0), data.cumsum(0), data.sum(1) > 1]):
        np.testing.assert_array_equal(each, wanted, strict=True)


def test_undeclared_outputs_are_the_unread_results_outside_loops():
    loop = collatz_steps()
    loop.b.identity(loop.graph.value("inner/Merge"), name="probe")
    assert [each.name for each in loop.graph.outputs] == ["total"]
    assert fg.Session(loop.graph).run(None, [3]) == [8]


def test_the_mean_of_nothing_is_nan(engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", (None, 2))
    columns, rows = fg.Session(b.graph, engine).run([x.mean(0), x.mean(1)], [np.zeros((0, 2))])
    np.testing.assert_array_equal(columns, np.full(2, np.nan, np.float32), strict=True)
    assert rows.shape == (0,)
