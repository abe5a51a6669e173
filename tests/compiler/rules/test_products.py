"""Matrix products and convolutions on every CPU, with fixed and open sizes, and with any operands constant."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from native_checks import TARGETS, agree, assert_same, fenced, outcome

import flowgraph as fg
from flowgraph.compiler import target

on_every_target = pytest.mark.parametrize("cpu", TARGETS, ids=lambda cpu: cpu.cpu)
quick = settings(max_examples=15)
floats = st.sampled_from([np.float32, np.float64])
sizes = st.sampled_from([3, 1, 2, 4, 7, 8, 13, 17, 33, 70, 0])
constants = st.sets(st.integers(0, 2))


def random_array(shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(-1, 1, shape), dtype)


def assert_matches_kernel(kind, arrays, cpu=TARGETS[0], constant=(), **attributes):
    """The sizes are open, so those over 64 are symbols."""
    b = fg.GraphBuilder()
    feeds = {f"x{i}": fenced(x) for i, x in enumerate(arrays) if i not in constant}
    inputs = [b.constant(x) if i in constant else b.placeholder(f"x{i}", x.dtype) for i, x in enumerate(arrays)]
    y, tolerance = b.op(kind, *inputs, **attributes), 2e-5 if arrays[0].dtype == np.float32 else 1e-12
    with target.use(cpu):
        got = fg.Session(b.graph, "native", strict=True).run(y, feeds)
    np.testing.assert_allclose(got, fg.Session(b.graph, "scheduler").run(y, feeds), tolerance, tolerance, strict=True)


@on_every_target
@quick
@given(st.data(), floats, sizes, sizes, sizes, constants)
def test_matmul(cpu, data, dtype, m, k, n, constant):
    first, second = data.draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=3)).input_shapes
    a = data.draw(st.sampled_from([(*first, m, k), (m, k), (k,)]))
    b = data.draw(st.sampled_from([(*second, k, n), (k, n), (k,)]))
    arrays = [random_array(a, dtype), random_array(b, dtype, 1)]
    assert_matches_kernel("MatMul", arrays, cpu, constant)


@on_every_target
@quick
@given(st.data(), floats, sizes, sizes, sizes, st.booleans(), st.booleans(), constants)
def test_gemm(cpu, data, dtype, m, k, n, flip_a, flip_b, constant):
    addend = data.draw(st.sampled_from([[(n,)], [(m, n)], [(m, 1)], [(1, n)], [()], []]))
    alpha, beta = data.draw(st.sampled_from([(1.0, 1.0), (0.5, -2.0), (2.0, 0.0)]))
    shapes = [(k, m) if flip_a else (m, k), (n, k) if flip_b else (k, n), *addend]
    arrays = [random_array(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    assert_matches_kernel("Gemm", arrays, cpu, constant, transA=int(flip_a), transB=int(flip_b), alpha=alpha, beta=beta)


@pytest.mark.parametrize("constant", [(), (0,), (1,)])
@pytest.mark.parametrize("columns", [1, 11])
def test_nan_and_infinity_stay_in_their_rows_and_columns(constant, columns):
    a, b = random_array((9, 19)), random_array((19, columns))
    a[2, 18], a[5, 0], b[0, -1] = np.inf, np.nan, -np.inf
    assert_matches_kernel("MatMul", [a, b], constant=constant)


@on_every_target
@quick
@given(st.data(), floats, st.integers(1, 3), st.integers(1, 3), st.booleans(), constants)
def test_conv(cpu, data, dtype, rank, groups, biased, constant):
    def per_axis(*choices):
        return [data.draw(st.sampled_from(choices)) for _ in range(rank)]

    taps, dilations = per_axis(3, 1, 2), per_axis(1, 2)
    image = [(count - 1) * step + more for count, step, more in zip(taps, dilations, per_axis(4, 1, 2, 19))]
    images, channels, filters = (data.draw(st.sampled_from(each)) for each in ([1, 2], [2, 1, 5], [3, 1, 18]))
    padding = data.draw(st.sampled_from([{"pads": per_axis(1, 0, 3) + per_axis(0, 2)}, {}, {"auto_pad": "SAME_LOWER"}]))
    shapes = [(images, groups * channels, *image), (groups * filters, channels, *taps), (groups * filters,)]
    arrays = [random_array(shape, dtype, seed) for seed, shape in enumerate(shapes[: 2 + biased])]
    assert_matches_kernel(
        "Conv", arrays, cpu, constant, group=groups, strides=per_axis(1, 2, 3), dilations=dilations, **padding
    )


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((1, 16, 41, 23), (5, 16, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((2, 70, 1001), (3, 70, 1), {}),
        ((1, 2, 1, 3), (3, 2, 1, 1), {"strides": [2**62, 1], "dilations": [1, 2**62]}),
        ((1, 1, 640), (258, 1, 256), {"strides": [128]}),
    ],
)
def test_conv_in_several_blocks_and_with_long_strides(image, filters, attributes):
    arrays = [random_array(image), random_array(filters)]
    assert_matches_kernel("Conv", arrays, constant=[1], **attributes)


@pytest.mark.parametrize(
    ("kind", "shapes", "attributes"),
    [
        ("MatMul", [(2, 3), (4, 2)], {}),
        ("MatMul", [(), (4,)], {}),
        ("MatMul", [(2, 1, 3), (3, 3, 1)], {}),
        ("Gemm", [(2, 3), (3, 4)], {"transB": 1}),
        ("Gemm", [(4, 3), (3,)], {}),
        ("Gemm", [(1, 3), (3, 4), (2, 4)], {}),
        ("Conv", [(1, 2, 5), (3, 1, 2)], {}),
        ("Conv", [(1, 2, 5), (3, 1, 2)], {"group": 2}),
        ("Conv", [(1, 2, 5), (3, 2, 2)], {"group": 0}),
        ("Conv", [(1, 2, 5), (3, 2, 8)], {}),
        ("Conv", [(1, 2, 5), (3, 2, 2), (2,)], {}),
        ("Conv", [(1, 2, 5), (3, 2, 2)], {"pads": [-1, 0]}),
        ("Conv", [(1, 2), (3, 2)], {}),
    ],
)
def test_bad_shapes_fail_as_on_the_scheduler(kind, shapes, attributes):
    b = fg.GraphBuilder()
    y = b.op(kind, *(b.placeholder(f"x{i}", "float32") for i in range(len(shapes))), **attributes)
    got, wanted = (
        outcome(fg.Session(b.graph, each), y, [*map(random_array, shapes)]) for each in ("native", "scheduler")
    )
    assert isinstance(wanted, fg.RunError)
    assert_same(got, wanted)


@pytest.mark.parametrize("array", [np.ones((512, 512), np.float32), np.ones((2, 2), np.int64)])
def test_large_and_integer_products(array):
    agree(lambda b, x, y: x @ y, array, array)


@on_every_target
@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(70, 64, 2), (1, 101, 3), (67, 5000, 4)])
def test_few_columns(cpu, rows, depth, columns, constant):
    arrays = [random_array((rows, depth)) / np.float32(depth**0.5), random_array((depth, columns))]
    assert_matches_kernel("MatMul", arrays, cpu, constant)


@on_every_target
@pytest.mark.parametrize("shape", [(37, 21), (100, 70)])
def test_several_operands_that_lie_across_the_result(cpu, shape):
    b, arrays = fg.GraphBuilder(), [random_array(shape), random_array(shape, np.float64), random_array(shape) > 0]
    x, wide, flags = (b.placeholder(f"x{i}", each.dtype, (None, None)) for i, each in enumerate(arrays))
    y = b.op("Pad", np.where(flags.T, x.T, wide.T), [0, 3, 0, 2])
    with target.use(cpu):
        got = fg.Session(b.graph, "native", strict=True).run(y, list(map(fenced, arrays)))
    np.testing.assert_array_equal(got, np.pad(np.where(arrays[2], *arrays[:2]).T, [(0, 0), (3, 2)]), strict=True)


@on_every_target
@pytest.mark.parametrize(("rows", "columns", "constant"), [(20, 20, ()), (9, 40, (1,)), (33, 3, (0,))])
@pytest.mark.parametrize("depth", [65, 4096, 9000])
def test_a_deep_product_goes_block_by_block(cpu, rows, depth, columns, constant):
    factors = [random_array((rows, depth), np.float64), random_array((depth, columns), np.float64, 1)]
    assert_matches_kernel("MatMul", factors, cpu, constant)


@pytest.mark.parametrize("shapes", [[(2, 8, 5000), (2, 5000, 32)], [(8, 5000), (5000, 32)]])
def test_a_product_of_a_few_blocks_still_gets_tiles(shapes):
    b = fg.GraphBuilder()
    y = b.placeholder("a", "float32", shapes[0]) @ b.placeholder("b", "float32", shapes[1])
    source = fg.Session(b.graph, "native").source(y, stage="scheduled")
    assert source.count("fma(") >= 8
