"""Crossed features: for each example, every way to take one value from each column."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.dtypes import INT64, STRING
from flowgraph.ir.graph import Value

_MULTIPLIER = np.uint64(0xC6A4A7935BD1E995)
_OUTPUTS = "output_indices output_values output_shape"


def _crossed(t: Site, inputs: Sequence[Value], sparse: int) -> tuple[Any, list[Any], Any]:
    """The places of the crosses, the value from each column, and the shape. The last column varies fastest."""
    for attr in ("sparse_types", "dense_types"):
        t.attr(attr)
    dense = inputs[3 * sparse :]
    rows = inputs[2 * sparse][0] if sparse else t.size(dense[0], 0)
    none = t.full(t.vector(rows), 0, INT64)
    lengths = [none.at[places[:, 0]].add(1) for places in (t.op("Reshape", each, [-1, 2]) for each in inputs[:sparse])]
    lengths += [none + t.size(each, 1) for each in dense]
    totals = reduce(np.multiply, lengths)
    places, shape = t.op("flowgraph.RaggedPlaces", t.count_to(totals.sum()), t.vector(0, totals.cumsum()))
    row, rest, values = places[:, 0], places[:, 1], []
    for column, length in reversed(list(zip([*inputs[sparse : 2 * sparse], *dense], lengths))):
        values.append(t.op("Gather", t.flat(column), (length.cumsum() - length)[row] + rest % length[row]))
        rest = rest // length[row]
    return places, values[::-1], shape


def _joined(t: Site, values: list[Any], separator: Any) -> Any:
    texts = [each if each.dtype == STRING else t.op("flowgraph.FormatNumbers", each, format="%d") for each in values]
    return reduce(lambda left, right: t.op("StringConcat", t.op("StringConcat", left, separator), right), texts)


def _chained(fingerprint: Any, following: Any) -> Any:
    def stirred(word: Any) -> Any:
        return word ^ word >> 47

    mixed = fingerprint ^ _MULTIPLIER ^ stirred(following * _MULTIPLIER) * _MULTIPLIER
    return stirred(stirred(mixed * _MULTIPLIER) * _MULTIPLIER)


@translates("SparseCross", outputs=_OUTPUTS)
def _cross(
    t: Site, *inputs: Value, N: int, hashed_output: bool, num_buckets: int, hash_key: int, out_type: str,
    internal_type: str,
) -> Any:  # fmt: skip
    places, values, shape = _crossed(t, inputs, N)
    if not hashed_output:
        return places, _joined(t, values, "_X_"), shape
    numbers = [t.op("flowgraph.HashStrings", each, buckets=0) if each.dtype == STRING else each for each in values]
    hashes = reduce(_chained, (t.cast(each, "uint64") for each in numbers), np.uint64(hash_key % 2**64))
    return places, t.int64(hashes % (num_buckets or 2**63 - 1)), shape


@translates("SparseCrossV2", outputs=_OUTPUTS)
def _cross_as_text(t: Site, *inputs: Value, N: int) -> Any:
    places, values, shape = _crossed(t, inputs[:-1], N)
    return places, _joined(t, values, inputs[-1]), shape
