"""The derivatives of the ops that models and numerical programs hold."""

import numpy as np
import onnxruntime
import pytest
from derivative_cases import CASES, ML, Input, Pieces

import flowgraph as fg
from flowgraph.autodiff.restated import RESTATEMENTS

NAMES = [case[0] for case in CASES]


def is_single(op):
    """Whether the op works in float32 at most."""
    return op in ("LinearAttention", "RotaryEmbedding", "CausalConvWithState") or op.startswith(ML)


def build(op, operands, attributes, dtype, *, sizes_are_known, function=np.sin):
    """A builder, a loss that every float output affects, the inputs, and a point."""
    b, chance = fg.GraphBuilder(), np.random.default_rng(0)
    specs = [each for each in operands if isinstance(each, Input)]
    xs = [
        b.placeholder(f"x{k}", dtype, each.shape if sizes_are_known else [None] * len(each.shape))
        for k, each in enumerate(specs)
    ]
    remaining = iter(xs)
    given = [next(remaining) if isinstance(each, Input) else each for each in operands]
    given = [b.op("SplitToSequence", x) if isinstance(each, Pieces) else x for each, x in zip(operands, given)]
    results = b.op(op, *given, **attributes)
    if not isinstance(results, list):
        results = [results] if results.dtype else [b.op("SequenceAt", results, at) for at in (0, 1, -1)]
    floats = [y for y in results if y.dtype.kind == "f"]
    # The weights tell the elements apart, so that a gradient in the wrong order shows.
    loss = sum((function(y.ravel()) * np.cos(b.op("Range", 0, y.size, 1).astype(y.dtype))).sum() for y in floats)
    return b, loss, xs, [each.draw(chance).astype(dtype) for each in specs]


def assert_slopes(session, y, grads, point, step, tolerance):
    """Along one direction for each input."""
    chance, got = np.random.default_rng(1), session.run(grads, point)
    for k, grad in enumerate(got):
        assert (grad.shape, grad.dtype) == (point[k].shape, point[k].dtype)
        direction = chance.normal(size=grad.shape)
        moved = ([*point[:k], point[k] + sign * step * direction, *point[k + 1 :]] for sign in (1, -1))
        ahead, behind = (session.run(y, each) for each in moved)
        assert np.sum(grad * direction) == pytest.approx((ahead - behind) / 2 / step, rel=tolerance, abs=tolerance), k
    return got


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=NAMES)
def test_against_differences(op, operands, attributes):
    """Two derivatives where the sizes are open. With fixed sizes, the first is the same in machine code."""
    dtype, step, tolerance = ("float32", 3e-3, 2e-3) if is_single(op) else ("float64", 1e-6, 1e-6)
    b, loss, xs, point = build(op, operands, attributes, dtype, sizes_are_known=False)
    first, session = b.gradients(loss, xs), fg.Session(b.graph, "python")
    wanted = assert_slopes(session, loss, first, point, step, tolerance)
    # A restatement has no rules but those of its parts, so one of them stands for all.
    if op == "RNN" or op not in RESTATEMENTS:
        loss = sum(np.sin(each).sum() for each in first)
        assert_slopes(session, loss, b.gradients(loss, xs), point, step, tolerance)

    b, loss, xs, point = build(op, operands, attributes, dtype, sizes_are_known=True)
    bound = 1000 * np.finfo(dtype).eps
    for pair in zip(fg.Session(b.graph, "native", strict=True).run(b.gradients(loss, xs), point), wanted):
        np.testing.assert_allclose(*pair, rtol=bound, atol=bound, strict=True)


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=NAMES)
def test_in_onnxruntime(op, operands, attributes, tmp_path):
    """With a linear loss the op itself is seldom needed, and onnxruntime lacks some."""
    b, loss, xs, point = build(op, operands, attributes, "float32", sizes_are_known=True, function=np.negative)
    grads = b.gradients(loss, xs)
    fg.save(b.graph, tmp_path / "model.onnx", xs, grads)
    peer = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    got = peer.run(None, {each.name: value for each, value in zip(peer.get_inputs(), point)})
    for pair in zip(got, fg.Session(b.graph, "python").run(grads, point), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4, strict=True)


def test_dropout_keeps_its_mask(engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float64", (50,))
    y, mask = b.op("Dropout", x, 0.75, True, outputs=2, seed=1)
    kept, grad = fg.Session(b.graph, engine).run([mask, *b.gradients(y, [x])], [np.zeros(50)])
    assert 0 < kept.sum() < 50
    np.testing.assert_array_equal(grad, 4.0 * kept)


def test_a_dilation_that_is_repeated_until_it_settles(engine):
    b = fg.GraphBuilder()
    x = b.placeholder("x", "float32", (1, 1, 4))

    def spread(_, v):
        return [v, np.minimum(b.op("MaxPool", v, kernel_shape=[3], pads=[1, 1]), x)]

    _, y = b.while_loop(lambda old, new: (old != new).any(), spread, spread(None, x * np.float32([1, 0, 0, 0])))
    [grad] = fg.Session(b.graph, engine).run(b.gradients(y, [x]), [[[[5, 7, 2, 4]]]])
    np.testing.assert_allclose(grad, [[[2, 0, 2, 0]]])
