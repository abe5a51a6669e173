from random import Random

import numpy as np
import pytest
from ml_checks import matches, one_op
from native_checks import TARGETS

from flowgraph.compiler import target
from flowgraph.compiler.rules import ml_tree_tables as tables
from flowgraph.ops.families.ml_ensemble import parse
from flowgraph.ops.families.ml_scores import TRANSFORMS

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
# Few values, so that rows often land exactly on thresholds.
VALUES = [-np.inf, -1.0, -0.0, 0.0, 1e-45, 0.1, 1.0, 2.0, np.inf, np.nan]
WIDTH = 4


def grow(random, votes, targets, symmetric, deepest=6):
    """The attributes of random trees for one of the older ops."""
    nodes, ballots = [], []
    modes = random.choice([MODES[:4], MODES[:4] if symmetric else MODES])
    voted = random.choice([range(targets), [0], [targets - 1]])
    most_votes, lowest = random.choice([1, len(voted)]), random.choice([0, -0.3])

    def test():
        return random.randrange(WIDTH), random.choice(modes), random.choice(VALUES[1:]), random.randrange(2)

    for tree in range(random.choice([1, 3, 8, 19])):
        levels = [test() for _ in range(random.randint(2, 4) if symmetric else random.randint(0, deepest))]
        waiting = [(0, 0)]
        while waiting:
            id_, level = waiting.pop()
            if level == len(levels) or (not symmetric and random.random() < 0.2):
                nodes.append((tree, id_, 0, 0, 0, "LEAF", 0.0, 0))
                chosen = random.sample(voted, random.choice([1, most_votes]))
                ballots += [(tree, id_, target, random.uniform(lowest, 0.3)) for target in chosen]
            else:
                nodes.append((tree, id_, 2 * id_ + 1, 2 * id_ + 2, *(levels[level] if symmetric else test())))
                waiting += [(2 * id_ + 1, level + 1), (2 * id_ + 2, level + 1)]
    names = "treeids nodeids truenodeids falsenodeids featureids modes values missing_value_tracks_true".split()  # noqa: SIM905
    attributes = {f"nodes_{name}": column for name, column in zip(names, zip(*nodes))}
    names = ("treeids", "nodeids", "ids", "weights")
    return attributes | {f"{votes}_{name}": column for name, column in zip(names, zip(*ballots))}


def batches(random, dtypes=(np.float32, np.float32, np.float64, np.int64, np.int32)):
    """A fixed number of rows, and then open ones: fewer than are swept, and more than a block."""
    dtype, generator = random.choice(dtypes), np.random.default_rng(random.randrange(99))
    values = VALUES if np.dtype(dtype).kind == "f" else [-1, 0, 1, 2]
    shapes = [random.choice([(), (0,), (1,), (3,), (21,), (64,)]), (531,), (2,)]
    return [generator.choice(values, (*shape, WIDTH)).astype(dtype) for shape in shapes]


def nodes_of(name, x, attributes):
    return tables.tests_of(parse(one_op(name, [x], **attributes)[1][0].node))


@pytest.mark.parametrize("seed", range(15))
def test_classifier(seed):
    random, symmetric = Random(seed), seed % 2
    classes, runs = random.choice([1, 2, 2, 2, 3, 40]), batches(random)
    attributes = grow(random, "class", classes, symmetric)
    if bases := random.choice([0, classes, 1 if classes == 2 else 0]):
        attributes["base_values"] = [random.uniform(-0.2, 0.2) for _ in range(bases)]
    attributes |= {"classlabels_int64s": range(5, 5 + classes), "post_transform": list(TRANSFORMS)[seed % 5]}
    assert not symmetric or tables.as_symmetric(nodes_of("TreeEnsembleClassifier", runs[0], attributes))
    with target.use(TARGETS[seed % len(TARGETS)]):
        matches("TreeEnsembleClassifier", *runs, tolerance=8, **attributes)


@pytest.mark.parametrize("seed", range(16))
def test_regressor_is_exact(seed):
    random, aggregate = Random(seed), ["SUM", "AVERAGE", "MIN", "MAX"][seed // 4]
    targets = random.choice([1, 1, 2, 5, 40])
    attributes = grow(random, "target", targets, seed % 2) | random.choice([{}, {"base_values": [0.5] * targets}])
    with target.use(TARGETS[seed % len(TARGETS)]):
        matches(
            "TreeEnsembleRegressor", *batches(random), n_targets=targets, aggregate_function=aggregate, **attributes
        )


def test_trees_too_large_to_sweep_whole():
    attributes = grow(random := Random(5), "target", 1, symmetric=False, deepest=14)
    runs = batches(random, [np.float32])
    assert np.diff(tables.ordered(nodes_of("TreeEnsembleRegressor", runs[0], attributes)).starts).max() > 500
    matches("TreeEnsembleRegressor", *runs, n_targets=1, **attributes)


def with_sets(dtype, **changes):
    return {
        "tree_roots": [0, 2], "nodes_featureids": [0, 1, 3], "nodes_modes": np.uint8([6, 0, 6]),
        "nodes_splits": np.zeros(3, dtype), "nodes_truenodeids": [1, 0, 3], "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [2, 1, 2], "nodes_falseleafs": [1, 1, 1], "nodes_missing_value_tracks_true": [1, 0, 0],
        "membership_values": np.array([-1, 2, 0.1, np.nan, 1, np.nan], dtype), "n_targets": 2,
        "leaf_targetids": [0, 1, 0, 1], "leaf_weights": np.array([0.1, 0.2, 0.3, 0.4], dtype),
    } | changes  # fmt: skip


@pytest.mark.parametrize("transform", range(5))
def test_sets_and_shared_leaves(transform):
    dtype = [np.float32, np.float16, np.float64][transform % 3 if transform < 4 else 2]
    matches(
        "TreeEnsemble", *batches(Random(transform), [dtype]), tolerance=8, **with_sets(dtype, post_transform=transform)
    )


def test_sets_of_every_size():
    """Each tree votes for a target of its own. Members may be repeated, and neighbours among the floats."""
    count, random = 20, np.random.default_rng(0)
    pool = np.float32([*range(-8, 9), np.nextafter(np.float32(1), 2), np.inf, -np.inf, -0.0])
    attributes = {
        "tree_roots": range(count), "nodes_featureids": [0] * count, "nodes_modes": np.full(count, 6, np.uint8),
        "nodes_splits": np.zeros(count, np.float32), "nodes_truenodeids": range(count), "nodes_trueleafs": [1] * count,
        "nodes_falsenodeids": [count] * count, "nodes_falseleafs": [1] * count, "n_targets": count + 1,
        "nodes_missing_value_tracks_true": random.integers(0, 2, count).tolist(), "leaf_targetids": range(count + 1),
        "membership_values": np.float32([x for size in range(count) for x in (*random.choice(pool, size), np.nan)]),
        "leaf_weights": np.ones(count + 1, np.float32),
    }  # fmt: skip
    x = np.float32([*pool, *pool + 0.5, np.nan])[:, None]
    matches("TreeEnsemble", x, x[-3:], **attributes)


@pytest.mark.parametrize("roots", [[0], [0, 2]])
def test_chains_of_equality_tests(roots):
    """One chain is broken by another feature, another leaf and another way for NaN, and perhaps entered midway."""
    attributes = {
        "tree_roots": roots, "nodes_featureids": [0, 0, 0, 0, 1, 1, 1, 1, 1], "nodes_modes": np.full(9, 4, np.uint8),
        "nodes_splits": np.float32([2, -1, 0.1, 2, 0, 1, 2, -1, np.inf]), "nodes_trueleafs": [1] * 9,
        "nodes_truenodeids": [0] * 6 + [1] * 3, "nodes_falsenodeids": [*range(1, 9), 2], "leaf_targetids": [0] * 3,
        "nodes_missing_value_tracks_true": [0] * 7 + [1] * 2, "nodes_falseleafs": [0] * 8 + [1],
        "leaf_weights": np.float32([1, 10, 100]), "n_targets": 1,
    }  # fmt: skip
    matches("TreeEnsemble", *batches(Random(2), [np.float32]), **attributes)


@pytest.mark.parametrize("threads", [1, 3])
def test_scores_do_not_depend_on_the_threads(threads):
    attributes = grow(Random(5), "target", 2, symmetric=False, deepest=12)
    x = np.random.default_rng(0).choice(np.float32(VALUES), (5000, WIDTH))
    matches("TreeEnsembleRegressor", x, x[:1037], x[:100], x[:33], n_targets=2, threads=threads, **attributes)


@pytest.mark.parametrize("roots", [[0, 1, 2], [2, 0, 0]])
def test_trees_that_share_branches(roots):
    matches("TreeEnsemble", *batches(Random(1), [np.float32]), **with_sets(np.float32, tree_roots=roots))


def test_trees_that_are_only_leaves():
    nodes = dict.fromkeys(["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"], (0,))
    attributes = {f"nodes_{name}": column for name, column in (nodes | {"modes": ["LEAF"], "values": [0.0]}).items()}
    attributes |= {"target_treeids": [0], "target_nodeids": [0], "target_ids": [0], "target_weights": [2.5]}
    matches("TreeEnsembleRegressor", *(np.zeros(shape, np.float32) for shape in [(1, 0), (70, 2)]), **attributes)


@pytest.mark.parametrize(
    ("shapes", "changes"), [([(2, 3), (2, 1)], {}), ([(1, 2, 4)], {}), ([(2, 4)], {"nodes_truenodeids": [0, 0, 3]})]
)
def test_short_rows_and_cycles_fail_as_in_the_kernel(shapes, changes):
    runs = [np.zeros(shape, np.float32) for shape in shapes]
    matches("TreeEnsemble", *runs, fails=True, strict=not changes, **with_sets(np.float32, **changes))


def test_only_the_lookup_of_string_labels_is_left_to_the_host():
    attributes = grow(random := Random(0), "class", 2, symmetric=False) | {"classlabels_strings": ["a", "b"]}
    explanation = matches("TreeEnsembleClassifier", *batches(random), strict=False, **attributes)
    assert explanation.endswith("(it gives strings)")
