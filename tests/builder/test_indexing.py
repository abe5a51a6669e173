"""Random indexes of every kind select and update what they do in numpy."""

import numpy as np
import pytest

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
    for _ in range(25 if engine == "native" else 150):
        inputs, (x, key, value) = Inputs(rng, is_open), random_case(rng)
        how = rng.choice(["set", "set", *COMBINERS])
        tensor, index = inputs.fed(x), inputs.index(key)
        results = [tensor[index], getattr(tensor.at[index], how)(inputs.fed(value))]
        got = fg.Session(inputs.b.graph, engine, strict=engine == "native").run(results, inputs.feeds)
        for result, each, wanted in zip(results, got, [x[key], updated(x, key, how, value)]):
            assert result.ndim == wanted.ndim and result.type.admits(wanted.shape), (x.shape, key)
            np.testing.assert_array_equal(each, wanted, strict=True, err_msg=f"{x.shape} {key} {how}")
