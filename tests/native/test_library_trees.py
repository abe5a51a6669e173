import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from routine_harness import (
    assert_declined_as_bad,
    assert_matches_kernel,
    node_for,
    on_every_target,
    routine_of,
    run_kernel,
    run_routine,
)

from flowgraph.exec.native.library.tree_descent import symmetric_levels
from flowgraph.ops.families.ml_ensemble import parse

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
# Few values, so that rows often land exactly on thresholds.
VALUES = [-np.inf, -1.0, 0.0, 0.1, 1.0, 2.0, np.inf]
WIDTH = 4

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
randoms = st.randoms(use_true_random=True)


def grow(random, votes, targets, symmetric):
    """The attributes of random trees for one of the older ops."""
    nodes, ballots = [], []
    modes = random.choice([MODES[:4], MODES[:4] if symmetric else MODES])
    voted = random.choice([range(targets), [0], [targets - 1]])
    most_votes, lowest = random.choice([1, len(voted)]), random.choice([0, -0.3])

    def test():
        return random.randrange(WIDTH), random.choice(modes), random.choice(VALUES[1:]), random.randrange(2)

    for tree in range(random.choice([1, 3, 8, 19])):
        levels = [test() for _ in range(random.randint(2, 4) if symmetric else random.randint(0, 6))]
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


def rows(random, dtypes=(np.float32, np.float64, np.int64)):
    shape, dtype = random.choice([(), (1,), (3,), (21,), (131,)]), random.choice(dtypes)
    values = [-1, 0, 1, 2] if dtype == np.int64 else [*VALUES, np.nan]
    return np.random.default_rng(random.randrange(99)).choice(values, (*shape, WIDTH)).astype(dtype)


@on_every_target
@quick
@given(randoms, st.booleans())
def test_classifier(cpu, random, symmetric):
    classes, x = random.choice([1, 2, 2, 2, 3, 40]), rows(random)
    attributes = grow(random, "class", classes, symmetric)
    if bases := random.choice([0, classes, 1 if classes == 2 else 0]):
        attributes["base_values"] = [random.uniform(-0.2, 0.2) for _ in range(bases)]
    attributes |= {"classlabels_int64s": list(range(5, 5 + classes)), "post_transform": random.choice(TRANSFORMS)}
    node = node_for("ai.onnx.ml.TreeEnsembleClassifier", [x], **attributes)
    assert not symmetric or symmetric_levels(parse(node))
    assert_matches_kernel(
        node, [x], cpu, used=random.choice([[True, True], [True, True], [True, False], [False, True]])
    )


@on_every_target
@quick
@given(randoms, st.booleans(), st.sampled_from(["SUM", "AVERAGE", "MIN", "MAX"]))
def test_regressor_is_exact(cpu, random, symmetric, aggregate):
    targets, x = random.choice([1, 2, 5, 40]), rows(random)
    attributes = grow(random, "target", targets, symmetric) | random.choice([{}, {"base_values": [0.5] * targets}])
    node = node_for(
        "ai.onnx.ml.TreeEnsembleRegressor", [x], n_targets=targets, aggregate_function=aggregate, **attributes
    )
    np.testing.assert_array_equal(run_routine(node, [x], cpu)[0], run_kernel(node, [x])[0], strict=True)


def sets_node(x, **changes):
    attributes = {
        "tree_roots": [0, 2], "nodes_featureids": [0, 1, 3], "nodes_modes": np.uint8([6, 0, 6]),
        "nodes_splits": np.zeros(3, x.dtype), "nodes_truenodeids": [1, 0, 3], "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [2, 1, 2], "nodes_falseleafs": [1, 1, 1], "nodes_missing_value_tracks_true": [1, 0, 0],
        "membership_values": np.array([-1, 2, 0.1, np.nan, 1, np.nan], x.dtype), "n_targets": 2,
        "leaf_targetids": [0, 1, 0, 1], "leaf_weights": np.array([0.1, 0.2, 0.3, 0.4], x.dtype),
    }  # fmt: skip
    return node_for("ai.onnx.ml.TreeEnsemble", [x], **attributes | changes)


@settings(quick, max_examples=8)
@given(randoms, st.integers(0, 3))
def test_sets_and_shared_leaves(random, transform):
    x = rows(random, [np.float32, np.float64])
    assert_matches_kernel(sets_node(x, post_transform=transform), [x])


@pytest.mark.parametrize(
    ("shape", "changes"), [((2, 3), {}), ((1, 2, 4), {}), ((2, 4), {"nodes_truenodeids": [0, 0, 3]})]
)
def test_short_rows_and_cycles_are_left_to_the_kernel(shape, changes):
    x = np.zeros(shape, np.float32)
    assert_declined_as_bad(sets_node(x, **changes), [x])


@settings(quick, max_examples=1)
@given(randoms)
def test_string_labels_are_left_to_the_kernel(random):
    x, attributes = rows(random), grow(random, "class", 2, symmetric=True)
    node = node_for("ai.onnx.ml.TreeEnsembleClassifier", [x], classlabels_strings=["a", "b"], **attributes)
    assert routine_of(node, [x]) is None
