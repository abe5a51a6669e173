import numpy as np
import pytest
from native_checks import agree_in_turn, data

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("dtype", "axis", "largest"),
    [("float32", 1, 1), ("float32", 0, 0), ("float64", 1, 0), ("int64", 1, 1), ("uint8", 1, 1), ("int32", 0, 0)],
)
def test_top_k_breaks_ties_by_position(dtype, axis, largest):
    runs = [(3, 5, 2), (2, 1000, 1), (4, 700, 9), (2, 333, 333), (2, 333, 200), (2, 9, 0), (2, 9, 10), (0, 9, 3)]
    feeds = [(data(RANDOM, dtype, (length, rows) if axis == 0 else (rows, length)), [k]) for rows, length, k in runs]
    ramp = np.arange(500).astype(dtype)[:, None]
    feeds += [(each if axis == 0 else each.T, [20]) for each in (ramp, ramp[::-1])]
    agree_in_turn(lambda b, x, k: list(b.op("TopK", x, k, axis=axis, largest=largest)), *feeds)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_heap_top_k(dtype):
    runs = [(3, 5, 2), (2, 90, 1), (4, 700, 9), (2, 33, 33), (2, 33, 32), (2, 9, 0), (2, 9, 10), (0, 9, 3), (2, 1, 1)]
    feeds = [(data(RANDOM, dtype, (rows, length)), [k]) for rows, length, k in runs]
    wild = np.array([0, -0.0, 1, np.inf, np.nan] if dtype == "float32" else [0, 255], dtype)
    agree_in_turn(lambda b, x, k: b.op("flowgraph.HeapTopK", x, k), *feeds, (RANDOM.choice(wild, (6, 20)), [7]))


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "axis"), [("float32", {}), ("int64", {}), ("float64", {"axis": 1}), ("bool", {"axis": 0})]
)
def test_unique(dtype, axis, is_sorted):
    values = np.array([0, -0.0, 1, -2, np.nan] if "float" in dtype else [0, 1, -7]).astype(dtype)
    runs = [[RANDOM.choice(values, shape)] for shape in [(2, 5, 1), (2, 300, 2), (70, 2, 2), (1, 1, 1), (2, 0, 2)]]
    runs.append([data(RANDOM, dtype, (3, 90, 2))])
    agree_in_turn(lambda b, x: list(b.op("Unique", x, sorted=is_sorted, outputs=4, **axis)), *runs)


@pytest.mark.parametrize(("centred", "count"), [(0, 5), (1, 4), (0, 2)])
def test_non_max_suppression(centred, count):
    def run(batch, classes, boxes, most, overlap):
        scores = data(RANDOM, "float32", (batch, classes, boxes)).round(1)
        corners = RANDOM.integers(0, 9, (batch, boxes, 4)).astype(np.float32)
        return [corners, scores, np.array([most]), np.float32([overlap]), np.float32([0.3])][:count]

    runs = [
        (1, 2, 6, 3, 0.5),
        (2, 3, 200, 2**62, 0.25),
        (2, 3, 200, 7, 0),
        (2, 3, 9, -1, 1),
        (2, 3, 9, 1, 2),
        (1, 1, 0, 1, 0),
    ]
    agree_in_turn(
        lambda b, *xs: b.op("NonMaxSuppression", *xs, center_point_box=centred), *(run(*each) for each in runs)
    )


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_n_grams_of_integers(mode):
    pool = {
        "pool_int64s": [5, -3, 2, 5, 2, 2, 2, 0, -3, 2, 5, 5],
        "ngram_counts": [0, 3, 9],
        "ngram_indexes": [6, 0, 1, 2, 3, 5, 7],
    }
    options = {
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 2,
        "weights": np.linspace(1, 2, 7).tolist(),
    }
    runs = [[RANDOM.choice([5, -3, 2, 0, 9], shape)] for shape in [(2, 9), (3, 200), (4, 2), (2, 0)]]
    agree_in_turn(lambda b, x: b.op("TfIdfVectorizer", x, mode=mode, **pool, **options), *runs)
