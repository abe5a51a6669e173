import math

import numpy as np
from nn_cases import TRANSFORMS, assert_refused, combinations, each, run_op
from oracle import assert_op_matches

ML = {"domain": "ai.onnx.ml"}
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Rows and thresholds come from the same few values, so that they often meet exactly.
SPLITS = np.float32([-np.inf, -1, 0, 0.1, 2, np.inf])
ROWS = np.random.default_rng(0).choice(np.float32([*SPLITS, np.nan, 0.05, -0.0]), (200, 4))


def forest(prefix, targets, *, trees=5, branches=12, lowest=-1.0, modes=MODES):
    """Random trees. Each new branch replaces a leaf, and each leaf votes for all of `targets`."""
    random, nodes, votes = np.random.default_rng(1), [], []
    for tree in range(trees):
        leaves = [0]
        rows = {}
        for branch in range(branches):
            children = [2 * branch + 1, 2 * branch + 2]
            test = [random.integers(4), random.choice(SPLITS), random.choice(modes), random.integers(2)]
            rows[leaves.pop(random.integers(-min(len(leaves), 3), 0))] = [*test, *children]
            leaves += children
        rows |= {leaf: [0, 0.0, "LEAF", 0, 0, 0] for leaf in leaves}
        nodes += [[tree, id_, *rows[id_]] for id_ in sorted(rows)]
        votes += [[tree, leaf, target, random.uniform(lowest, 1) / trees] for leaf in leaves for target in targets]
    names = ["treeids", "nodeids", "featureids", "values", "modes", "missing_value_tracks_true", "truenodeids"]
    names = [f"nodes_{name}" for name in [*names, "falsenodeids"]]
    names += [f"{prefix}_{name}" for name in ["treeids", "nodeids", "ids", "weights"]]
    return {name: np.array(column).tolist() for name, column in zip(names, [*zip(*nodes), *zip(*votes)])}


def check_classifier(rows=ROWS, opset=3, **attributes):
    assert_op_matches("TreeEnsembleClassifier", [rows], opset=opset, outputs=2, **ML, **attributes)


@each("mode", MODES)
def test_thresholds_and_missing_values(mode):
    assert_op_matches(
        "TreeEnsembleRegressor", [ROWS], opset=1, n_targets=1, **ML, **forest("target", [0], modes=[mode])
    )


def stump(prefix, votes):
    """One split, at 0. Each vote is a leaf (1 for the left, 2 for the right), a target and a weight."""
    nodes = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [0] * 3, "values": [0.0] * 3}
    nodes |= {"modes": ["BRANCH_LT", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    columns = dict(zip(["nodeids", "ids", "weights"], zip(*votes)), treeids=[0] * len(votes))
    return {f"nodes_{k}": v for k, v in nodes.items()} | {f"{prefix}_{k}": v for k, v in columns.items()} | ML


LEFT_AND_RIGHT = np.float32([[-1], [1]])


def test_all_votes_of_a_leaf_count_unless_they_report_its_id(engine):
    for weights, expected in [([0.5, 0.5, 3.0, 4.0], [1, 7]), ([1.0, 1.0, 2.0, 2.0], [1, 2])]:
        trees = stump("target", list(zip([1, 1, 2, 2], [0] * 4, weights)))
        (y,) = run_op("TreeEnsembleRegressor", [LEFT_AND_RIGHT], 3, engine, n_targets=1, **trees)
        assert y.ravel().tolist() == expected


@each("transform", TRANSFORMS)
def test_a_single_target_is_transformed(transform, engine):
    trees = stump("target", [(1, 0, -1.0), (2, 0, 3.0)])
    (y,) = run_op("TreeEnsembleRegressor", [LEFT_AND_RIGHT], 3, engine, n_targets=1, post_transform=transform, **trees)
    np.testing.assert_allclose(y, TRANSFORMS[transform](np.array([[-1.0], [3.0]])), rtol=1e-6)


def test_probit_inverts_the_normal_distribution(engine):
    trees = stump("target", [(1, 0, 0.001), (1, 1, 0.0), (2, 0, 0.975), (2, 1, 1.0)])
    (y,) = run_op("TreeEnsembleRegressor", [LEFT_AND_RIGHT], 3, engine, n_targets=2, post_transform="PROBIT", **trees)
    np.testing.assert_allclose([math.erfc(-z / 2**0.5) / 2 for z in y[:, 0].tolist()], [0.001, 0.975], rtol=2e-6)
    assert y[:, 1].tolist() == [-np.inf, np.inf]


FIRST, SECOND = [(1, 0, 0.4), (2, 0, 0.7)], [(1, 1, 0.4), (2, 1, 0.7)]
BOTH = [(1, 0, -0.9), (1, 1, -0.2), (2, 0, 0.6), (2, 1, 0.1)]
# Votes, base values, the transform, and each row's scores before it.
BINARY_FORMS = {
    "a forest's probability": (FIRST, None, "NONE", [[0.6, 0.4], [0.3, 0.7]]),
    "a probability on the second class": (SECOND, None, "NONE", [[0.6, 0.4], [0.3, 0.7]]),
    "a raw margin": ([(1, 0, -0.4), (2, 0, 0.2)], [0.1], "NONE", [[0.3, -0.3], [-0.3, 0.3]]),
    "LightGBM with no negative leaf": (FIRST, None, "LOGISTIC", [[-0.4, 0.4], [-0.7, 0.7]]),
    "a logit with a base": (FIRST, [-0.5], "LOGISTIC", [[0.1, -0.1], [-0.2, 0.2]]),
    "a logit with its base listed twice": (FIRST, [-0.5, -0.5], "LOGISTIC", [[0.1, -0.1], [-0.2, 0.2]]),
    "a logit on the second class": (SECOND, [0.5, -0.5], "LOGISTIC", [[0.1, -0.1], [-0.2, 0.2]]),
    "softmax of the first class": (FIRST, None, "SOFTMAX", [[-0.4, 0.4], [-0.7, 0.7]]),
    "softmax of the second class": (SECOND, None, "SOFTMAX", [[0, 0.4], [0, 0.7]]),
    "LightGBM's multiclass": (BOTH, None, "SOFTMAX", [[-0.9, -0.2], [0.6, 0.1]]),
    "XGBoost's softprob": (BOTH, [0.3, -0.3], "SOFTMAX", [[-0.6, -0.5], [0.9, -0.2]]),
    "CatBoost with a bias": (BOTH, [-0.3, 0.3], "LOGISTIC", [[-1.2, 0.1], [0.3, 0.4]]),
}


@each("form", BINARY_FORMS)
def test_a_binary_label_is_the_class_with_the_higher_score(form, engine):
    votes, base, transform, raw = BINARY_FORMS[form]
    attributes = {"classlabels_int64s": [-1, 7], "base_values": base, "post_transform": transform, "outputs": 2}
    labels, scores = run_op(
        "TreeEnsembleClassifier", [LEFT_AND_RIGHT], 3, engine, **attributes, **stump("class", votes)
    )
    np.testing.assert_allclose(scores, TRANSFORMS[transform](np.array(raw)), atol=1e-6)
    assert labels.tolist() == [[-1, 7][each] for each in np.argmax(raw, 1)]


@each("transform", TRANSFORMS)
def test_a_class_without_votes_competes_with_its_score(transform, engine):
    trees = stump("class", [(1, 1, -1.0), (1, 2, -2.0), (2, 1, 1.0), (2, 2, 2.0)])
    attributes = {"classlabels_int64s": [0, 1, 2], "post_transform": transform, "outputs": 2}
    labels, scores = run_op("TreeEnsembleClassifier", [LEFT_AND_RIGHT], 3, engine, **attributes, **trees)
    assert labels.tolist() == scores.argmax(1).tolist() == [int(transform == "SOFTMAX_ZERO"), 2]


@each("attributes", combinations(aggregate_function=["SUM", "AVERAGE", "MIN", "MAX"], base_values=[None, [1.0, 2, 3]]))
def test_aggregates(attributes):
    trees = forest("target", [0, 1, 2] if "base_values" in attributes else [0, 2])
    assert_op_matches("TreeEnsembleRegressor", [ROWS], opset=3, n_targets=3, **ML, **trees, **attributes)


@each("transform", TRANSFORMS)
@each("labels", [{"classlabels_int64s": [7, 5, 3, 1]}, {"classlabels_strings": ["a", "b", "c", "d"]}])
def test_many_classes(transform, labels):
    check_classifier(post_transform=transform, **labels, **forest("class", [0, 1, 2, 3]))


@each("attributes", combinations(post_transform=["NONE", "LOGISTIC"], base_values=[None, [0.1]]))
def test_two_classes(attributes):
    check_classifier(classlabels_int64s=[5, 7], **forest("class", [0]), **attributes)


def test_a_forest_with_two_named_classes():
    check_classifier(classlabels_strings=["no", "yes"], opset=1, **forest("class", [0], lowest=0))


@each("trees", [6, 10, 14, 30, 100])
def test_a_tied_forest_rounds_as_in_onnxruntime(trees):
    attributes = forest("class", [0], trees=trees, branches=3)
    attributes["class_weights"] = [(weight > 0) / trees for weight in attributes["class_weights"]]
    check_classifier(classlabels_int64s=[0, 1], **attributes)


@each("rows", [np.int64([[0, 2, -1, 1]]), np.int32([[2, 0, 0, 5]]), ROWS.astype(np.float64), ROWS[:0]])
def test_other_inputs(rows):
    check_classifier(rows, classlabels_int64s=[0, 1, 2], **forest("class", [0, 1, 2]))


def test_doubles_as_tensors():
    attributes = forest("class", [0, 1, 2]) | {"base_values": [0.1, 0.2, 0.3]}
    for name in ("nodes_values", "class_weights", "base_values"):
        attributes[f"{name}_as_tensor"] = np.array(attributes.pop(name)) - 1e-12
    check_classifier(ROWS.astype(np.float64), classlabels_int64s=[0, 1, 2], **attributes)


def test_many_rows_in_deep_trees():
    check_classifier(np.tile(ROWS, (5, 1)), classlabels_int64s=[0, 1], **forest("class", [0], trees=40, branches=50))


def test_a_tree_may_be_one_leaf():
    check_classifier(classlabels_int64s=[0, 1], **forest("class", [0], branches=0))


def positional(dtype=np.float32):
    return {
        "n_targets": 2,
        "tree_roots": [0, 3],
        "nodes_modes": np.uint8([6, 0, 6, 3]),
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_splits": dtype([0, 0, 0, -1]),
        "nodes_missing_value_tracks_true": [0, 1, 1, 0],
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 0],
        "nodes_falseleafs": [0, 1, 1, 1],
        "membership_values": dtype([2, -1, np.nan, 0, np.nan]),
        "leaf_targetids": [0, 1, 0, 1, 1],
        "leaf_weights": dtype([1, -2, 3, 4, 5]),
    }


@each("dtype", [np.float32, np.float64])
@each("attributes", combinations(aggregate_function=[0, 1, 2, 3]) + combinations(post_transform=[3]))
def test_tree_ensemble(dtype, attributes):
    assert_op_matches("TreeEnsemble", [ROWS.astype(dtype)], opset=5, **ML, **positional(dtype), **attributes)


def test_transforms_are_numbered_as_specified():
    """onnxruntime 1.32 exchanges these two."""
    raw, softmax, logistic = (
        run_op("TreeEnsemble", [ROWS], 5, post_transform=k, **ML, **positional())[0] for k in range(3)
    )
    np.testing.assert_allclose(softmax, np.exp(raw) / np.exp(raw).sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-raw)), rtol=1e-5)


def test_a_target_without_votes_has_its_base_value():
    (y,) = run_op("TreeEnsembleRegressor", [ROWS], 3, n_targets=2, base_values=[0.0, 2], **ML, **forest("target", [0]))
    assert (y[:, 1] == 2).all()


def test_nodes_may_come_in_any_order():
    attributes = forest("target", [0])
    backwards = {name: column[::-1] for name, column in attributes.items()}
    results = [
        run_op("TreeEnsembleRegressor", [ROWS], 3, n_targets=1, **ML, **each) for each in (attributes, backwards)
    ]
    np.testing.assert_allclose(*results, atol=1e-6)


@each(
    "fault",
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_falsenodeids", 99, "node 99, which does not exist"),
        ("nodes_featureids", 4, "feature 4, but a row has 4"),
        ("nodes_featureids", -1, "feature -1"),
        ("nodes_nodeids", 1, "two nodes with the id 1"),
        ("nodes_modes", "BRANCH", "mode is 'BRANCH'"),
        ("target_ids", 1, "target 1, but there are 1"),
        ("target_treeids", 9, "tree 9 refers"),
    ],
)
def test_malformed_trees_are_refused(fault):
    (name, value, words), attributes = fault, forest("target", [0])
    attributes[name][0] = value
    assert_refused(words, "TreeEnsembleRegressor", [ROWS], opset=3, n_targets=1, **ML, **attributes)


@each(
    "fault",
    [
        ("nodes_trueleafs", [0, 0, 1, 1], "cycle"),
        ("nodes_truenodeids", [1, 0, 2, 5], "leaf 5"),
        ("tree_roots", [4], "starts at the node 4"),
        ("leaf_targetids", [0], "leaf_weights has 5 entries"),
        ("membership_values", np.float32([1, np.nan]), "1 sets"),
    ],
)
def test_malformed_positional_trees_are_refused(fault):
    name, value, words = fault
    assert_refused(words, "TreeEnsemble", [ROWS], opset=5, **ML, **positional() | {name: value})
