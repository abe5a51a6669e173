"""Random indexes of every kind select and update what they do in numpy."""

import numpy as np
import onnxruntime
import pytest
from exporting import assert_exports, exported

import flowgraph as fg

COMBINERS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


def random_entries(rng, shape):
    """An index that numpy may well accept. Arrays have the length 2 or 1, so that they broadcast."""
    entries, axis = [], 0
    while axis < len(shape) and rng.random() < 0.85:
        size, kind = shape[axis], rng.choice(["int", "slice", "slice", "whole", "array", "array", "mask", "new", "..."])
        if kind == "int":
            entries.append(int(rng.integers(-size, size)))
        elif kind == "slice":
            start, stop = (None if rng.random() < 0.3 else int(rng.integers(-size - 2, size + 2)) for _ in "ab")
            entries.append(slice(start, stop, [None, 1, 2, -1, -2][rng.integers(5)]))
        elif kind == "whole":
            entries.append(slice(None))
        elif kind == "array":
            entries.append(rng.integers(-size, size, [(2,), (1,), (3, 1), (3, 2)][rng.integers(4)]))
        elif kind == "mask":
            mask = np.zeros(shape[axis : axis + rng.integers(3)], bool)
            mask.flat[rng.integers(mask.size, size=2)] = rng.random() < 0.9
            entries.append(mask)
            axis += mask.ndim - 1
        else:
            entries.append(None if kind == "new" or any(each is ... for each in entries) else ...)
            axis += rng.integers(2) - 1 if entries[-1] is ... else -1
        axis += 1
    return tuple(entries)


def random_case(rng):
    while True:
        x = rng.integers(-9, 9, rng.integers(1, 5, rng.integers(1, 5))).astype(float)
        key = random_entries(rng, x.shape)
        try:
            shape = x[key].shape
        except IndexError:
            continue
        shape = [size if rng.random() < 0.7 else 1 for size in shape[rng.integers(len(shape) + 1) :]]
        return x, key, rng.integers(-9, 9, shape) + 0.5


def updated(x, key, how, value):
    result = x.copy()
    if how == "set":
        result[key] = value
    else:
        places = np.arange(x.size).reshape(x.shape)[key]
        COMBINERS[how].at(result.reshape(-1), places.ravel(), np.broadcast_to(value, places.shape).ravel())
    return result


class Inputs:
    def __init__(self, rng, is_open):
        self.b, self.feeds, self.rng, self.is_open = fg.GraphBuilder(), {}, rng, is_open

    def fed(self, array):
        array = np.asarray(array)
        tensor = self.b.placeholder("x", array.dtype, [None] * array.ndim if self.is_open else array.shape)
        self.feeds[tensor] = array
        return tensor

    def index(self, entry):
        """Some of its numbers become tensors."""
        if isinstance(entry, tuple):
            return tuple(map(self.index, entry))
        if isinstance(entry, slice):
            return slice(*self.index((entry.start, entry.stop, entry.step)))
        return entry if entry is None or entry is ... or self.rng.random() < 0.5 else self.fed(entry)


@pytest.mark.parametrize("is_open", [False, True])
def test_random_indexes(engine, is_open):
    rng = np.random.default_rng([is_open, len(engine)])
    for _ in range(20 if engine == "native" else 50):
        inputs, (x, key, value) = Inputs(rng, is_open), random_case(rng)
        how = rng.choice(["set", "set", *COMBINERS])
        tensor, index = inputs.fed(x), inputs.index(key)
        results = [tensor[index], getattr(tensor.at[index], how)(inputs.fed(value))]
        got = fg.Session(inputs.b.graph, engine, strict=engine == "native").run(results, inputs.feeds)
        for result, each, wanted in zip(results, got, [x[key], updated(x, key, how, value)]):
            assert result.ndim == wanted.ndim and result.type.admits(wanted.shape), (x.shape, key)
            np.testing.assert_array_equal(each, wanted, strict=True, err_msg=f"{x.shape} {key} {how}")


@pytest.mark.parametrize(
    "change",
    [
        lambda x, i: x.at[i].set(1),
        lambda x, i: x.at[:, -i - 1].add(1),
        lambda x, i: x.at[[0, i], 1:].max(1),
        lambda x, i: x.at[: i - 1].set(x[:, :1].T[:, :2]),
        lambda x, i: x.at[:: i - 3].set(0),
        lambda x, i: x.at[x[: i - 1] > 0].set(0),
        lambda x, i: x.at[[0, 1]].set(x[:i]),
        lambda x, i: x.astype("int8").at[0].set(i * 100),
    ],
)
def test_what_numpy_refuses_fails(engine, change):
    with pytest.raises(fg.RunError):
        fg.function(change, engine=engine)(np.ones((3, 3)), 3)


def test_dtypes_and_masks(engine):
    def changes(x, m):
        whole = x.astype("int8")
        return x.at[m].add(x[0]), x.at[x > 1].set(0.1), whole.at[1:].set(x[0] * 2.9), m.at[[0, 0]].max([False, True])

    got = fg.function(changes, engine=engine)(np.float32([1, 2, 3]), np.array([False, True, True]))
    wanted = np.float32([1, 3, 4]), np.float32([1, 0.1, 0.1]), np.int8([1, 2, 2]), np.ones(3, bool)
    for pair in zip(got, wanted):
        np.testing.assert_array_equal(*pair, strict=True)
    with pytest.raises(fg.BuildError, match="would give float64"):
        fg.function(lambda x: x.at[0].add(0.5))(np.arange(2))


def test_an_update_spares_what_is_read_later(engine):
    def step(i, x, total):
        changed = x.at[1:].add(x[:-1]).at[i].multiply(2).at[[0, 0]].add(x[-1])
        return [changed, total + x[i]]

    x = expected = np.arange(300.0)
    total = 0
    for i in range(5):
        total, old = total + expected[i], expected
        expected = np.concatenate([old[:1], old[1:] + old[:-1]]) * np.where(np.arange(300) == i, 2, 1)
        expected[0] += 2 * old[-1]
    got = fg.function(lambda x: fg.fori_loop(0, 5, step, [x, 0.0]), engine=engine)(x)
    np.testing.assert_array_equal(got[0], expected)
    assert got[1] == total and x[1] == 1


def test_length_and_unpacking():
    b = fg.GraphBuilder()
    first, second = x = b.placeholder("x", "int64", (2, None))
    assert len(x) == 2 and fg.Session(b.graph).run(second - first, [[[1], [5]]]) == [4]
    with pytest.raises(fg.BuildError, match=r"tensor.shape\[0\]"):
        list(first)


def test_export_and_gradient():
    rng = np.random.default_rng(0)
    for _ in range(30):
        inputs, (x, key, value) = Inputs(rng, is_open=True), random_case(rng)
        how, weights = rng.choice(["set", "add"]), rng.normal(size=x.shape)
        sources = [inputs.fed(x), inputs.fed(value)]
        result = getattr(sources[0].at[inputs.index(key)], how)(sources[1])
        gradients = inputs.b.gradients((result * weights).sum(), sources)
        feeds = {tensor.name: array for tensor, array in inputs.feeds.items()}
        assert_exports(inputs.b.graph, [result], feeds)
        # The update is linear in both.
        by_x, by_value = fg.Session(inputs.b.graph, "python").run(gradients, feeds)
        np.testing.assert_allclose(
            (by_x * x).sum() + (by_value * value).sum(), (updated(x, key, how, value) * weights).sum()
        )


def test_repeated_indices_survive_the_threads_of_onnxruntime():
    index = np.random.default_rng(0).integers(0, 3, 500_000)
    last = fg.function(lambda index: fg.zeros(3, int).at[index].set(fg.arange(index.shape[0])))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    session = onnxruntime.InferenceSession(exported(last.graph(index)).SerializeToString(), options)
    assert session.run(None, {"index": index})[0].tolist() == [np.flatnonzero(index == k)[-1] for k in range(3)]
