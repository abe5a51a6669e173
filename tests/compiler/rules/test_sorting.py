import numpy as np
import pytest
from native_checks import TARGETS, agree, agree_in_turn, data

from flowgraph.compiler import target
from flowgraph.compiler.llvm import quicksort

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


def awkward_rows(dtype, length):
    """Keys in and against order, few distinct ones, and ones that differ only in their last bits."""
    plain, bits = data(RANDOM, dtype, (length,), edges=False), f"u{np.dtype(dtype).itemsize}"
    wild = RANDOM.integers(0, 256, plain.nbytes, np.uint8).view(dtype)
    close = (RANDOM.choice(np.resize(wild, 9), length).view(bits) ^ RANDOM.integers(0, 99, length).astype(bits)).view(
        dtype
    )
    rows = [plain, np.sort(plain), np.sort(plain)[::-1], np.ones_like(plain), plain.round(), wild, close]
    return np.stack([*rows, data(RANDOM, dtype, (length,))])


def sorted_bits(b, x, first, count, axis=-1):
    return b.op("BitCast", b.op("flowgraph.Sort", x, first, count, axis=axis), to=np.dtype(f"i{x.dtype.itemsize}"))


@pytest.mark.parametrize("cpu", TARGETS, ids=lambda each: each.cpu)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sort_keeps_the_order_and_the_bits_of_zeros_and_nan(dtype, cpu):
    runs = [(n, 0, n) for n in (3000, 1, 2, 8, 9, 16, 17, 33, 64, 65, 128, 129, 256, 257, 700)]
    runs += [(3000, 1499, 2), (3000, 2900, 100), (3000, 0, 1), (300, 300, 0), (9, 8, 2), (9, -1, 2), (9, 2, -1)]
    with target.use(cpu):
        agree_in_turn(
            sorted_bits, *((awkward_rows(dtype, n), *rest) for n, *rest in runs), (np.ones((2, 0), dtype), 0, 0)
        )


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [
        ("uint8", (2, 5, 3), 1),
        ("int16", (40, 3), 0),
        ("uint32", (3, 100), 1),
        ("uint64", (2,), 0),
        ("int64", (0, 4), 1),
    ],
)
def test_a_sort_of_fixed_sizes(dtype, shape, axis):
    agree(lambda b, x: [np.sort(x, axis), np.argsort(x, axis)], data(RANDOM, dtype, shape))


def test_a_sort_without_samples_halves_the_range_of_its_keys(monkeypatch):
    monkeypatch.setattr(quicksort, "_MOST_SAMPLED", 0)
    monkeypatch.setattr(quicksort, "_quicksort", quicksort._quicksort.__wrapped__)
    agree(lambda b, x: np.sort(x), awkward_rows("int64", 2000))


@pytest.mark.parametrize("dtype", ["float64", "int64", "uint64", "float32"])
def test_positions_are_sorted_by_all_bits_of_their_keys(dtype):
    runs = [(awkward_rows(dtype, length), [k]) for length, k in [(2000, 2000), (5, 5), (256, 256), (900, 40)]]
    agree_in_turn(lambda b, x, k: b.op("TopK", x, k, largest=0)[1], *runs)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32"])
def test_positions_of_close_keys_are_counted(dtype):
    agree_in_turn(lambda b, x: x.argsort(), *([awkward_rows(dtype, length)] for length in (1500, 1023, 1024, 0)))


@pytest.mark.parametrize(("dtype", "right"), [("float32", 0), ("float64", 1), ("uint64", 0), ("int8", 1)])
def test_many_values_are_sought_side_by_side(dtype, right):
    sizes = [(3, 5), (0, 9), (1, 1), (31, 70), (32, 513), (33, 70), (95, 200), (1000, 1100), (70, 0)]
    runs = [(np.sort(data(RANDOM, dtype, (length,))), data(RANDOM, dtype, (2, count))) for length, count in sizes]
    agree_in_turn(lambda b, x, y: b.op("flowgraph.SearchSorted", x, y, right=right), *runs)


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
