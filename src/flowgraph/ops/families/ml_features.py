"""The ops of `ai.onnx.ml` that prepare features, and those that convert between tensors and maps."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from itertools import repeat
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT64, STRING, kind_of, name_of
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Call, Emitter, Kernel
from flowgraph.ir.types import MapType, SequenceType, TensorType, Type, fixed_shape
from flowgraph.ops.common import choice, single
from flowgraph.ops.families.ml_scores import DOMAIN, FLOAT32, as_rows, class_labels, label_dtype, row_count
from flowgraph.ops.families.nn_common import like, tensor
from flowgraph.ops.registry import kernel, prepared, upgrade
from flowgraph.ops.signatures import like_first_input

# The endings of the names of list attributes.
_LISTS = {"strings": STRING, "int64s": INT64, "floats": FLOAT32}
_CASTS = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}


def listed(attributes: Mapping[str, Any], prefix: str) -> Array:
    """Whichever of `prefix_tensor`, `prefix_strings`, `prefix_int64s` and `prefix_floats` is set."""
    if f"{prefix}_tensor" in attributes:
        return np.ravel(attributes[f"{prefix}_tensor"])
    ends = [end for end in _LISTS if f"{prefix}_{end}" in attributes] or ["floats"]
    return max((np.array(attributes.get(f"{prefix}_{end}", ()), _LISTS[end]) for end in ends), key=len)


def _as_floats(node: Node) -> list[Type]:
    return [TensorType(FLOAT32, node.input(0).static_shape)]


def _per_feature(values: Array, x: Array) -> Array:
    if len(values) != 1 and values.shape != x.shape[-1:]:
        raise ValueError(f"it lists {len(values)} numbers, but needs one, or one for each feature")
    return values if len(values) > 1 else values.reshape(())


def offset_and_scale(attributes: Mapping[str, Any]) -> tuple[Array, Array]:
    return np.array(attributes.get("offset") or [0], FLOAT32), np.array(attributes.get("scale") or [1], FLOAT32)


@prepared("Scaler", domain=DOMAIN, infer=_as_floats)
def scaler(node: Node) -> Kernel:
    offset, scale = offset_and_scale(node.attributes)

    def run(x: Array) -> Any:
        x = x if x.dtype.kind == "f" else x.astype(FLOAT32)
        return ((x - _per_feature(offset, x)) * _per_feature(scale, x)).astype(FLOAT32, copy=False)

    return run


def imputation(attributes: Mapping[str, Any]) -> tuple[Array, float]:
    """The new values, and the one that they replace."""
    values = listed(attributes, "imputed_value")
    return values, attributes["replaced_value_int64" if values.dtype == INT64 else "replaced_value_float"]


@prepared("Imputer", domain=DOMAIN, infer=like_first_input)
def imputer(node: Node) -> Kernel:
    values, replaced = imputation(node.attributes)

    def run(x: Array) -> Array:
        return np.where(np.isnan(x) if math.isnan(replaced) else x == replaced, like(_per_feature(values, x), x), x)

    return run


@kernel("Binarizer", domain=DOMAIN, infer=like_first_input)
def binarizer(x: Array, *, threshold: float) -> Array:
    if np.isnan(x).any():
        raise ValueError("the input holds NaN, which is neither above nor below the threshold")
    return like(x > threshold, x)


@kernel("Normalizer", domain=DOMAIN, infer=_as_floats)
def normalizer(x: Array, *, norm: str) -> Any:
    rows, order = as_rows(x).astype(FLOAT32, copy=False), choice("norm", norm, {"MAX": np.inf, "L1": 1, "L2": 2})
    norms = np.linalg.norm(rows.astype(np.float64), order, 1, keepdims=True)
    return (rows / np.where(norms == 0, 1, norms)).astype(FLOAT32).reshape(x.shape)


def _extracted_type(node: Node) -> list[Type]:
    x, indices = node.input(0), fixed_shape(node.input(1).type)
    count = None if indices is None else math.prod(indices)
    return [tensor(x.dtype, (*(x.static_shape[:-1] or (1,)), count) if x.static_shape else None)]


@kernel("ArrayFeatureExtractor", domain=DOMAIN, infer=_extracted_type)
def extract_features(x: Array, indices: Array) -> Array:
    if indices.size and indices.min() < 0:
        raise ValueError(f"the index {indices.min()} is negative")
    return np.atleast_2d(x).take(indices.ravel(), -1)


def _vectorized_type(node: Node) -> list[Type]:
    return [TensorType(FLOAT32, (row_count(node), sum(node.attributes.get("inputdimensions", ())) or None))]


@kernel("FeatureVectorizer", domain=DOMAIN, infer=_vectorized_type)
def vectorize_features(*parts: Array, inputdimensions: tuple[int, ...] = ()) -> Array:
    """Each input is cut, or padded with zeros, to its stated width."""
    if len(inputdimensions) != len(parts):
        raise ValueError(f"inputdimensions must hold a width for each of the {len(parts)} inputs")
    tables = [each.reshape(len(each), math.prod(each.shape[1:])) for each in map(np.atleast_2d, parts)]
    tables = [each[:, :width] for each, width in zip(tables, inputdimensions)]
    padded = [np.pad(each, [(0, 0), (0, width - each.shape[1])]) for each, width in zip(tables, inputdimensions)]
    return np.concatenate(padded, 1, dtype=FLOAT32)


def finder(keys: Array) -> Callable[[Array], Array]:
    """A function that gives each element's position among the keys, or -1. The last of equal keys wins."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]

    def find(x: Array) -> Array:
        if kind_of(x.dtype) != kind_of(keys.dtype):
            raise ValueError(f"the input is {name_of(x.dtype)}, but the keys are {name_of(keys.dtype)}")
        if not keys.size:
            return np.full(x.shape, -1)
        flat = x.ravel()
        places = np.searchsorted(ordered, flat, "right") - 1
        found = ordered[places]
        return np.where((found == flat) | ((found != found) & (flat != flat)), order[places], -1).reshape(x.shape)

    return find


def _table(keys: Array, values: Array, default: Any) -> tuple[Array, Array]:
    """The keys, and their values followed by the default."""
    if len(keys) != len(values):
        raise ValueError("it must list as many values as keys")
    return keys, np.append(values, np.array(default).astype(values.dtype))


def _translator(keys: Array, table: Array) -> Kernel:
    find = finder(keys)
    return lambda x: table[find(x.ravel())].reshape(x.shape)


def _encoded_type(node: Node) -> list[Type]:
    return [TensorType(listed(node.attributes, "values").dtype, node.input(0).static_shape)]


def label_table(attributes: Mapping[str, Any]) -> tuple[Array, Array]:
    values = listed(attributes, "values")
    kind = kind_of(values.dtype)
    default = attributes["default_int64" if kind == "int" else f"default_{kind}"]
    if "default_tensor" in attributes:
        default = single(attributes["default_tensor"], "default_tensor")
    return _table(listed(attributes, "keys"), values, default)


@prepared("LabelEncoder", domain=DOMAIN, infer=_encoded_type)
def label_encoder(node: Node) -> Kernel:
    return _translator(*label_table(node.attributes))


@upgrade("LabelEncoder", domain=DOMAIN, before=2)
def _by_position(b: Emitter, call: Call) -> Any:
    """This version converts between strings and their positions, in the direction that its input sets."""
    (x,), attributes = call.inputs, dict(call.attributes)
    strings = attributes.pop("classes_strings", ())
    if x is not None and x.dtype == STRING:
        return b.op(call.op.full_name, x, keys_strings=strings, values_int64s=range(len(strings)), **attributes)
    return b.op(call.op.full_name, x, keys_int64s=range(len(strings)), values_strings=strings, **attributes)


def _mapped_type(node: Node) -> list[Type]:
    x = node.input(0)
    return [tensor(None if x.dtype is None else INT64 if x.dtype == STRING else STRING, x.static_shape)]


@prepared("CategoryMapper", domain=DOMAIN, infer=_mapped_type)
def category_mapper(node: Node) -> Kernel:
    attributes = node.attributes
    strings, integers = (np.array(attributes.get(f"cats_{end}", ()), _LISTS[end]) for end in ("strings", "int64s"))
    to_integers = _translator(*_table(strings, integers, attributes["default_int64"]))
    to_strings = _translator(*_table(integers, strings, attributes["default_string"]))
    return lambda x: (to_integers if x.dtype == STRING else to_strings)(x)


def _one_hot_type(node: Node) -> list[Type]:
    shape, categories = node.input(0).static_shape, listed(node.attributes, "cats")
    return [TensorType(FLOAT32, None if shape is None else (*shape, len(categories)))]


@prepared("OneHotEncoder", domain=DOMAIN, infer=_one_hot_type)
def one_hot_encoder(node: Node) -> Kernel:
    categories = listed(node.attributes, "cats")
    find, columns = finder(categories), np.arange(len(categories))

    def run(x: Array) -> Any:
        places = find(x if x.dtype == STRING else x.astype(INT64))
        # What NaN and huge floats become as integers depends on the processor.
        places = np.where(abs(x) < 2.0**63, places, -1) if x.dtype.kind == "f" else places
        if not node.attributes["zeros"] and (places < 0).any():
            raise ValueError(f"{x[places < 0].item(0)!r} is not one of the categories")
        return (places[..., None] == columns).astype(FLOAT32)

    return run


def _vocabulary(node: Node) -> tuple[Any, ...]:
    return tuple(node.attributes.get("string_vocabulary") or node.attributes.get("int64_vocabulary", ()))


def _dict_vector_type(node: Node) -> list[Type]:
    given = node.input(0).type
    dtype = given.element.dtype if isinstance(given, MapType) and isinstance(given.element, TensorType) else None
    return [tensor(dtype, (1, len(_vocabulary(node))))]


@prepared("DictVectorizer", domain=DOMAIN, infer=_dict_vector_type)
def dict_vectorizer(node: Node) -> Kernel:
    vocabulary, dtype = _vocabulary(node), node.outputs[0].dtype
    blank = "" if dtype == STRING else 0
    return lambda mapping: np.array([list(map(mapping.get, vocabulary, repeat(blank)))], dtype)


def _cast_map_type(node: Node) -> list[Type]:
    width = node.attributes["max_map"] if node.attributes["map_form"] == "SPARSE" else None
    return [tensor(_CASTS.get(node.attributes["cast_to"]), (1, width))]


@kernel("CastMap", domain=DOMAIN, infer=_cast_map_type)
def cast_map(mapping: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    dtype, is_sparse = choice("cast_to", cast_to, _CASTS), choice("map_form", map_form, {"DENSE": 0, "SPARSE": 1})
    keys = np.array(sorted(mapping), INT64)
    values = np.array(list(map(mapping.get, keys.tolist())))
    if dtype == STRING and values.dtype.kind == "f":
        values = np.strings.mod("%f", values)
    if not is_sparse:
        return values.astype(dtype)[None]
    if keys.size and keys[0] < 0:
        raise ValueError(f"the key {keys[0]} is negative, so it cannot be a position")
    row = np.full((1, max_map), "0.f" if dtype == STRING else 0, dtype)
    row[0, keys[keys < max_map]] = values[keys < max_map].astype(dtype)
    return row


@prepared(
    "ZipMap", domain=DOMAIN, infer=lambda node: [SequenceType(MapType(label_dtype(node), TensorType(FLOAT32, ())))]
)
def zip_map(node: Node) -> Kernel:
    labels = class_labels(node.attributes).tolist()

    def run(x: Array) -> list[dict[Any, float]]:
        rows = as_rows(x)
        if rows.shape[1] != len(labels):
            raise ValueError(f"it has {len(labels)} labels, but a row has {rows.shape[1]} scores")
        return list(map(dict, map(zip, repeat(labels), rows.tolist())))

    return run
