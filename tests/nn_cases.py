"""Inputs and case tables for the tests of the neural-network and machine-learning ops."""

import itertools

import numpy as np
import pytest
from oracle import FIXED_ENGINES, assert_same, load, one_node_model

import flowgraph as fg

# What each `post_transform` makes of rows of scores.
TRANSFORMS = {
    "NONE": lambda s: s,
    "SOFTMAX": lambda s: np.exp(s) / np.exp(s).sum(1, keepdims=True),
    "LOGISTIC": lambda s: 1 / (1 + np.exp(-s)),
    "SOFTMAX_ZERO": lambda s: TRANSFORMS["SOFTMAX"](np.where(s == 0, -np.inf, s)),
}


def normal(*shape, dtype=np.float32):
    """Random numbers that depend on the shape only."""
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def combinations(**choices):
    """Every choice of attributes. None leaves an attribute out."""
    rows = itertools.product(*choices.values())
    return [{name: value for name, value in zip(choices, row) if value is not None} for row in rows]


def each(name, cases):
    return pytest.mark.parametrize(name, cases, ids=lambda case: str(case).replace(" ", "")[:150])


def run_op(op, inputs, opset=29, engine=None, **options):
    """Without an engine, the results on which all agree."""
    model, feeds = one_node_model(op, inputs, opset=opset, **options)
    graph = load(model)
    first, *others = (fg.Session(graph, each).run(None, feeds) for each in ([engine] if engine else FIXED_ENGINES))
    for results in others:
        assert_same(results, first)
    return first


def assert_refused(words, op, inputs, **options):
    with pytest.raises(fg.Error, match=words):
        run_op(op, inputs, **options)
