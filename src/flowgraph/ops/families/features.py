"""TensorFlow's `Example` messages, in which many served models take their input."""

from __future__ import annotations

import math
from itertools import chain

import numpy as np

from flowgraph.ir.arrays import Array, bytes_of, string_of
from flowgraph.ir.dtypes import BOOL, INT64, STRING, from_code, name_of
from flowgraph.ir.graph import Node
from flowgraph.ir.types import TensorType, Type
from flowgraph.ops.common import choice
from flowgraph.ops.families.ragged import rows_of, splits_of
from flowgraph.ops.signatures import BOOLS, INDEXES, STRINGS, own_op

_LISTS = {"string": "bytes_list", "float32": "float_list", "int64": "int64_list"}


def _feature_types(node: Node) -> list[Type]:
    return [TensorType(dtype, (None,)) for dtype in (from_code(node.attributes["dtype"]), INT64, BOOL)]


@own_op("ParseFeature", "examples: S, key: S -> values, splits, is_given", _feature_types, S=STRINGS)
def parse_feature(examples: Array, key: Array, *, dtype: int) -> tuple[Array, Array, Array]:
    """One feature of each serialized `Example`, as a ragged row."""
    from flowgraph.formats.tensorflow.messages import Example

    wanted = from_code(dtype)
    field = choice("dtype", name_of(wanted), _LISTS)
    features = [Example.FromString(bytes_of(each)).features.feature[key.item()] for each in examples.flat]
    kinds = [each.WhichOneof("value") for each in features]
    if odd := [kind for kind in kinds if kind not in (field, None)]:
        raise ValueError(f"the feature {key.item()!r} must be a {field}, but is a {odd[0]}")
    rows = [getattr(each, field).value for each in features]
    values = chain.from_iterable(rows)
    is_given = np.array([kind is not None for kind in kinds], bool)
    return np.fromiter(map(string_of, values) if wanted == STRING else values, wanted), splits_of(rows), is_given


def _dense_type(node: Node) -> list[Type]:
    sizes = (None if size < 0 else size for size in node.attributes.get("shape", ()))
    return [TensorType(node.input(1).dtype or INT64, (None, *sizes))]


@own_op(
    "DenseFeature", "key: S, values: T, splits: I, is_given: B, default: T -> y: T", _dense_type,
    S=STRINGS, I=INDEXES, B=BOOLS,
)  # fmt: skip
def dense_feature(
    key: Array, values: Array, splits: Array, is_given: Array, default: Array, *, shape: tuple[int, ...] = ()
) -> Array:
    """Each row of a feature in one shape. `default` stands for a missing row or, if the first size is -1, pads."""
    rows, is_open, size = rows_of(values, splits), shape[:1] == (-1,), abs(math.prod(shape))
    if is_open:
        shape = (max(map(len, rows), default=0) // size, *shape[1:])
    else:
        rows = [row if given else default.ravel() for row, given in zip(rows, is_given)]
    if odd := [at for at, row in enumerate(rows) if (len(row) % size if is_open else len(row) != size)]:
        raise ValueError(f"example {odd[0]} has {len(rows[odd[0]])} values for {key.item()!r}, which needs {size}")
    dense = np.empty((len(rows), math.prod(shape)), values.dtype)
    for target, row in zip(dense, rows):
        target[: len(row)], target[len(row) :] = row, default.ravel()[:1] if is_open else row[:0]
    return dense.reshape(len(rows), *shape)
