"""The smooth parts of classical pipelines."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from flowgraph.autodiff.restated.table import restates
from flowgraph.builder import GraphBuilder
from flowgraph.ir.errors import BuildError
from flowgraph.ops.families.ml_features import imputation, offset_and_scale
from flowgraph.ops.families.ml_linear import Affine, linear_classifier_model
from flowgraph.ops.families.ml_scores import class_labels


def _rows(b: GraphBuilder, x: Any) -> Any:
    return b.op("Expand", x, [1, 1])


@restates("ai.onnx.ml.Scaler")
def _scaler(b: GraphBuilder, x: Any, **attributes: Any) -> Any:
    offset, scale = (each.squeeze() for each in offset_and_scale(attributes))
    return (x - offset) * scale


@restates("ai.onnx.ml.Imputer")
def _imputer(b: GraphBuilder, x: Any, **attributes: Any) -> Any:
    values, replaced = imputation(attributes)
    return np.where(np.isnan(x) if math.isnan(replaced) else x == replaced, values.squeeze(), x)


@restates("ai.onnx.ml.Normalizer")
def _normalizer(b: GraphBuilder, x: Any, *, norm: str) -> Any:
    size = b.op({"MAX": "ReduceMax", "L1": "ReduceSum", "L2": "ReduceL2"}[norm], abs(x), [-1])
    return x / np.where(size == 0, 1, size)


@restates("ai.onnx.ml.ArrayFeatureExtractor")
def _extractor(b: GraphBuilder, x: Any, indices: Any) -> Any:
    return np.take(_rows(b, x), indices.ravel(), -1)


@restates("ai.onnx.ml.FeatureVectorizer")
def _vectorizer(b: GraphBuilder, *parts: Any, inputdimensions: tuple[int, ...]) -> Any:
    tables = [b.op("Flatten", _rows(b, each)).astype("float32") for each in parts]
    return np.concatenate([b.op("Pad", x, [0, 0, 0, width])[:, :width] for x, width in zip(tables, inputdimensions)], 1)


def _transformed(b: GraphBuilder, scores: Any, attributes: Mapping[str, Any]) -> Any:
    ops = {"NONE": "Identity", "SOFTMAX": "Softmax", "LOGISTIC": "Sigmoid"}
    if (name := attributes["post_transform"]) not in ops:
        raise BuildError(f"its post_transform is {name}")
    return b.op(ops[name], scores)


@restates("ai.onnx.ml.LinearRegressor")
def _regressor(b: GraphBuilder, x: Any, **attributes: Any) -> Any:
    model = Affine.of(attributes, attributes["targets"])
    return _transformed(b, _rows(b, x) @ model.weights.T + model.intercepts, attributes)


@restates("ai.onnx.ml.LinearClassifier")
def _classifier(b: GraphBuilder, x: Any, **attributes: Any) -> Any:
    model = linear_classifier_model(attributes, classes := len(class_labels(attributes)))
    scores = _rows(b, x) @ model.weights.T + model.intercepts
    return _transformed(
        b, scores if len(model.weights) == classes else np.concatenate([-scores, scores], 1), attributes
    )
