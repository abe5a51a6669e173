"""The three tree ensemble ops in one checked form, which the numpy kernel and native code both run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT64, DType
from flowgraph.ir.graph import Node
from flowgraph.ops.common import choice
from flowgraph.ops.families.ml_scores import FLOAT32, TRANSFORMS, both_classes, class_labels, classified, transformed

# The columns of `Ensemble.children`.
PASSED, FAILED, MISSING = range(3)
# The numbers of TreeEnsemble, and one for the leaves that the older ops list among their nodes.
_MODES = {f"BRANCH_{name}": code for code, name in enumerate(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"])}
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)
# How each aggregate combines votes, and from what it starts.
_AGGREGATES = {"AVERAGE": (np.add, 0), "SUM": (np.add, 0), "MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}


@frozen(eq=False)
class Ensemble:
    """Trees as arrays, indexed by node. All indexes are int64 and in range, and no path is longer than `depth`.

    A row is first converted to `dtype`. At node `i` its `x = row[features[i]]` leads to `children[i, MISSING]` if it
    is NaN; to `children[i, PASSED]` if `x <= thresholds[i]` or `x` is among the node's members; and otherwise to
    `children[i, FAILED]`. A node with members has a NaN threshold. A leaf is its own child.

    The scores of a row begin as `start`. Tree by tree, `combine` merges into them the votes of the leaf reached.
    """

    roots: Array
    features: Array
    thresholds: Array
    children: Array
    # Node i has the members and the votes from position `starts[i]` up to `starts[i + 1]`.
    member_starts: Array
    members: Array
    vote_starts: Array
    vote_targets: Array
    vote_weights: Array
    depth: int
    # The least number of features in a row, and the number of scores for it.
    width: int
    targets: int
    # SUM, AVERAGE, MIN or MAX.
    aggregate: str
    base: Array
    transform: str
    # None for a regressor.
    labels: Array | None
    # The one target that a binary classifier votes for, if so. Whichever it is, it holds the second class's score.
    lone_target: int | None
    # Whether that score is a probability, and not a margin around 0.
    is_probability: bool

    @property
    def dtype(self) -> DType:
        """Of thresholds, members, weights and scores: float32 or float64."""
        return self.thresholds.dtype

    @property
    def combine(self) -> np.ufunc:
        return _AGGREGATES[self.aggregate][0]

    @property
    def start(self) -> float:
        return _AGGREGATES[self.aggregate][1]

    def finish(self, scores: Array, dtype: DType = FLOAT32) -> Any:
        """The op's output, or a classifier's two, from the combined votes of shape [rows, targets]."""
        if self.aggregate == "AVERAGE":
            scores = scores / max(len(self.roots), 1)
        elif self.aggregate != "SUM":
            scores = np.where(scores == self.start, 0, scores)
        scores = scores + self.base if self.base.size else scores
        if self.labels is None:
            return transformed(scores, self.transform).astype(dtype, copy=False)
        if self.lone_target is not None:
            scores = both_classes(scores[:, self.lone_target], is_probability=self.is_probability)
        labels, scores = classified(scores, self.labels, self.transform)
        return labels, scores.astype(dtype, copy=False)


class _Nodes(NamedTuple):
    """The nodes as the file has them, with positions in place of ids."""

    roots: Array
    modes: Array
    features: Array
    splits: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    vote_nodes: Array
    vote_targets: Array
    vote_weights: Array


def parse(node: Node) -> Ensemble:
    """Reads a TreeEnsemble, TreeEnsembleClassifier or TreeEnsembleRegressor. Raises ValueError if it is malformed."""
    attributes, given = node.attributes, node.input(0).dtype
    tensors = [each for each in attributes.values() if isinstance(each, np.ndarray)]
    is_double = given is None or any(dtype == np.float64 for dtype in (given, *(each.dtype for each in tensors)))
    dtype = np.dtype(np.float64) if is_double else FLOAT32
    aggregate, transform = attributes.get("aggregate_function", "SUM"), attributes["post_transform"]
    labels = class_labels(attributes) if node.op.name == "TreeEnsembleClassifier" else None
    if node.op.name == "TreeEnsemble":
        nodes = _by_position(attributes)
        aggregate = choice("aggregate_function", aggregate, dict(enumerate(_AGGREGATES)))
        transform = choice("post_transform", transform, dict(enumerate(TRANSFORMS)))
    else:
        nodes = _by_id(attributes, "target" if labels is None else "class")
        choice("aggregate_function", aggregate, _AGGREGATES)
    least = int(nodes.vote_targets.max(initial=0)) + 1
    targets = attributes.get("n_targets", least) if labels is None else len(labels)
    _require_within(nodes.vote_targets, targets, "a leaf votes for the class or target")
    base = _column(attributes, "base_values", dtype)
    if len(base) not in (0, targets) and not (labels is not None and (len(base), targets) == (1, 2)):
        raise ValueError(f"it has {len(base)} base values for {targets} classes or targets")
    is_leaf = nodes.modes == _LEAF
    if (lowest := nodes.features[~is_leaf].min(initial=0)) < 0:
        raise ValueError(f"a node reads the feature {lowest}")
    with np.errstate(all="ignore"):
        splits = nodes.splits.astype(dtype)
        thresholds, children = _as_upper_bounds(nodes._replace(splits=splits))
    owners, members = _members(nodes.modes, splits, _column(attributes, "membership_values", dtype))
    votes = np.flatnonzero(is_leaf[nodes.vote_nodes])
    votes = votes[np.argsort(nodes.vote_nodes[votes], kind="stable")]
    if targets == 1 and _reports_leaves(attributes):
        votes = votes[np.unique(nodes.vote_nodes[votes], return_index=True)[1]]
    return Ensemble(
        roots=nodes.roots,
        features=np.where(is_leaf, 0, nodes.features),
        thresholds=thresholds,
        children=children,
        member_starts=_starts(owners, len(is_leaf)),
        members=members,
        vote_starts=_starts(nodes.vote_nodes[votes], len(is_leaf)),
        vote_targets=nodes.vote_targets[votes],
        vote_weights=nodes.vote_weights[votes].astype(dtype),
        depth=len(branch_levels(children[:, :MISSING], is_leaf)),
        width=int(nodes.features[~is_leaf].max(initial=-1)) + 1,
        targets=targets,
        aggregate=aggregate,
        base=np.resize(base, targets) if base.size else base,
        transform=transform,
        labels=labels,
        lone_target=_lone_target(nodes.vote_targets, transform) if labels is not None and targets == 2 else None,
        is_probability=transform == "PROBIT" or (transform == "NONE" and bool((nodes.vote_weights >= 0).all())),
    )


def _starts(owners: Array, count: int) -> Array:
    """Where the entries of each node start in a list that is in the order of the nodes, and where the last end."""
    return np.bincount(owners + 1, minlength=count + 1).cumsum()


def _reports_leaves(attributes: Mapping[str, Any]) -> bool:
    """skl2onnx finds decision paths by a tree whose leaves vote their own ids, once for each class, to count once."""
    weights = _column(attributes, "target_weights", float)
    return weights.size > 0 and np.array_equal(weights, _column(attributes, "target_nodeids", INT64))


def _lone_target(vote_targets: Array, transform: str) -> int | None:
    voted = np.unique(vote_targets).tolist()
    # A softmax of the second class's score against the first's 0 already gives both probabilities.
    return None if len(voted) != 1 or (voted == [1] and transform.startswith("SOFTMAX")) else voted[0]


def _column(attributes: Mapping[str, Any], name: str, dtype: Any) -> Array:
    given = attributes.get(f"{name}_as_tensor", attributes.get(name, ()))
    return np.fromiter(given, dtype, len(given)) if isinstance(given, tuple) else np.asarray(given, dtype).ravel()


def _table(attributes: Mapping[str, Any], prefix: str, **dtypes: Any) -> list[Array]:
    """Lists that must be of one length. Only the flags for missing values may be left out."""
    columns = {name: _column(attributes, f"{prefix}_{name}", dtype) for name, dtype in dtypes.items()}
    first, count = next((name, len(column)) for name, column in columns.items())
    for name, column in columns.items():
        if name == "missing_value_tracks_true" and not column.size:
            columns[name] = np.zeros(count, bool)
        elif len(column) != count:
            raise ValueError(f"{prefix}_{name} has {len(column)} entries, but {prefix}_{first} has {count}")
    return list(columns.values())


def _require_within(indexes: Array, count: int, what: str) -> None:
    if (outside := (indexes < 0) | (indexes >= count)).any():
        raise ValueError(f"{what} {indexes[outside][0]}, but there are {count}, counted from 0")


def _ranking(ids: Array) -> Callable[[Array], Array]:
    """A function that tells these ids apart by numbers below their count. Most are such numbers already."""
    return np.asarray if 0 <= ids.min() <= ids.max() < len(ids) else np.sort(ids).searchsorted


def _by_id(attributes: Mapping[str, Any], votes: str) -> _Nodes:
    names = attributes.get("nodes_modes", ())
    codes = {name: choice("a node's mode", name, _MODES | {"LEAF": _LEAF}) for name in sorted(set(names))}
    trees, ids, features, true_ids, false_ids, modes, splits, missing = _table(
        {**attributes, "nodes_modes": tuple(map(codes.get, names))},
        "nodes", treeids=INT64, nodeids=INT64, featureids=INT64, truenodeids=INT64, falsenodeids=INT64,
        modes=np.int8, values=float, missing_value_tracks_true=bool,
    )  # fmt: skip
    vote_trees, vote_ids, targets, weights = _table(
        attributes, votes, treeids=INT64, nodeids=INT64, ids=INT64, weights=float
    )
    if not trees.size:
        raise ValueError("it has no nodes")
    tree_rank, id_rank = _ranking(trees), _ranking(ids)

    def key(tree: Array, id_: Array) -> Any:
        return tree_rank(tree) * len(ids) + id_rank(id_)

    keys, order = np.unique(key(trees, ids), return_index=True)
    if len(keys) < len(ids):
        again = np.setdiff1d(np.arange(len(ids)), order)[0]
        raise ValueError(f"tree {trees[again]} has two nodes with the id {ids[again]}")

    def find(tree: Array, id_: Array) -> Array:
        found: Array = order.take(np.searchsorted(keys, key(tree, id_)), mode="clip")
        if (absent := (trees[found] != tree) | (ids[found] != id_)).any():
            raise ValueError(f"tree {tree[absent][0]} refers to its node {id_[absent][0]}, which does not exist")
        return found

    is_branch = modes != _LEAF
    if_true, if_false = (find(trees, np.where(is_branch, each, ids)) for each in (true_ids, false_ids))
    # A root is the first node of its tree that has no parent.
    orphans = np.flatnonzero(np.bincount(np.append(if_true[is_branch], if_false[is_branch]), minlength=len(ids)) == 0)
    roots = np.sort(orphans[np.unique(trees[orphans], return_index=True)[1]])
    voters = find(vote_trees, vote_ids)
    return _Nodes(roots, modes, features, splits, if_true, if_false, missing, voters, targets, weights)


def _by_position(attributes: Mapping[str, Any]) -> _Nodes:
    """TreeEnsemble lists its leaves apart. They are put after the branches."""
    features, true_ids, false_ids, true_leaves, false_leaves, modes, splits, missing = _table(
        attributes, "nodes", featureids=INT64, truenodeids=INT64, falsenodeids=INT64, trueleafs=bool, falseleafs=bool,
        modes=INT64, splits=float, missing_value_tracks_true=bool,
    )  # fmt: skip
    targets, weights = _table(attributes, "leaf", targetids=INT64, weights=float)
    roots, leaves = _column(attributes, "tree_roots", INT64), len(modes) + np.arange(len(targets))
    _require_within(modes, len(_MODES), "a node has the mode")
    _require_within(roots, len(modes), "a tree starts at the node")
    children = []
    for ids, is_leaf in ((true_ids, true_leaves), (false_ids, false_leaves)):
        _require_within(ids[is_leaf], len(leaves), "a node leads to the leaf")
        _require_within(ids[~is_leaf], len(modes), "a node leads to the node")
        children.append(np.concatenate([ids + is_leaf * len(modes), leaves]))
    features, splits, missing = (np.pad(each, (0, len(leaves))) for each in (features, splits, missing))
    modes = np.pad(modes, (0, len(leaves)), constant_values=_LEAF)
    return _Nodes(roots, modes, features, splits, children[0], children[1], missing, leaves, targets, weights)


def _as_upper_bounds(nodes: _Nodes) -> tuple[Array, Array]:
    """The thresholds and children with which `x <= threshold`, or membership, decides as each node's mode does."""
    modes, splits = nodes.modes, nodes.splits
    just_below = np.where(splits == -np.inf, np.nan, np.nextafter(splits, -np.inf))
    thresholds = np.where(modes >= _EQ, np.nan, np.where((modes == _LT) | (modes == _GTE), just_below, splits))
    negated = (modes == _NEQ) | (((modes == _GT) | (modes == _GTE)) & ~np.isnan(splits))
    takes_true = ~negated, negated, nodes.missing_is_true | (modes == _NEQ)
    return thresholds, np.stack([np.where(each, nodes.if_true, nodes.if_false) for each in takes_true], 1)


def _members(modes: Array, splits: Array, listed: Array) -> tuple[Array, Array]:
    """Each member's node and value, in the order of the nodes. An equality test has one member."""
    sets, singles = np.flatnonzero(modes == _MEMBER), np.flatnonzero((modes == _EQ) | (modes == _NEQ))
    ends = np.isnan(listed)
    if (count := ends.sum() + (listed.size > 0 and not ends[-1])) != len(sets):
        raise ValueError(f"membership_values holds {count} sets, but {len(sets)} nodes test membership")
    singles = singles[~np.isnan(splits[singles])]
    owners = np.concatenate([sets[ends.cumsum()[~ends]], singles])
    order = np.argsort(owners, kind="stable")
    return owners[order], np.concatenate([listed[~ends], splits[singles]])[order]


def branch_levels(edges: Array, is_leaf: Array) -> list[Array]:
    """Peels off the branches whose parents are all gone, level by level. Those on a cycle remain."""
    parents = np.bincount(edges[~is_leaf].ravel(), minlength=len(edges))
    level, levels = np.flatnonzero((parents == 0) & ~is_leaf), []
    while level.size:
        levels.append(level)
        reached, counts = np.unique(edges[level], return_counts=True)
        parents[reached] -= counts
        level = reached[(parents[reached] == 0) & ~is_leaf[reached]]
    if parents.any():
        raise ValueError("the nodes of a tree form a cycle")
    return levels
