"""Strings, and the ragged and sparse tensors that splitting or parsing them gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.site import Site, each_of
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.indexing import counts
from flowgraph.ir.dtypes import BOOL, STRING, code_of, kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value

# Ops of ours that take the same inputs and give the same outputs, and the attrs that they share.
_SAME = {
    "StringLength": ("StringLength", "output", "unit"),
    "Substr": ("Substring", "output", "unit"),
    "StringSplitV2": ("SplitStrings", "indices values shape", "maxsplit"),
    "StringNGrams": (
        "NGrams", "ngrams ngrams_splits", "separator ngram_widths left_pad right_pad pad_width preserve_short_sequences"
    ),
}  # fmt: skip


def _given(t: Site, names: str) -> dict[str, Any]:
    return {name: t.attr(name) for name in names.split() if t.attr(name, ()) != ()}


def _same(op: str, attrs: str, t: Site, *inputs: Value) -> Any:
    return t.op(f"flowgraph.{op}", *inputs, **_given(t, attrs))


for _name, (_op, _outputs, _attrs) in _SAME.items():
    translates(_name, _op, _attrs, outputs=_outputs)(_same)


@translates("StringLower", "lower")
@translates("StringUpper", "upper")
@translates("StringStrip", "strip")
def _change(change: str, t: Site, x: Value, *, encoding: str = "") -> Any:
    return t.op("flowgraph.ChangeStrings", x, change=f"{change} {encoding}".strip())


@translates("RegexReplace")
def _replace(t: Site, x: Value, pattern: Any, rewrite: Any, *, replace_global: bool = True) -> Any:
    return t.op("flowgraph.RegexReplace", x, pattern, rewrite, everywhere=int(replace_global))


@translates("StaticRegexReplace")
def _replace_static(t: Site, x: Value, *, pattern: str, rewrite: str, replace_global: bool = True) -> Any:
    return _replace(t, x, pattern, rewrite, replace_global=replace_global)


@translates("RegexFullMatch StaticRegexFullMatch")
def _match(t: Site, x: Value, given: Value | None = None, *, pattern: str = "") -> Any:
    return t.op("RegexFullMatch", x, pattern=pattern if given is None else t.constant(given, "pattern"))


@translates("StringJoin")
def _join(t: Site, joined: Value, *others: Value, separator: str = "") -> Any:
    for x in others:
        joined = t.op("StringConcat", t.op("StringConcat", joined, separator) if separator else joined, x)
    return joined


@translates("ReduceJoin")
def _join_along(t: Site, x: Value, axes: Value, *, keep_dims: bool = False, separator: str = "") -> Any:
    return t.op("flowgraph.JoinStrings", x, axes, separator=separator, keepdims=int(keep_dims))


@translates("StringSplit", outputs="indices values shape")
def _split(t: Site, x: Value, separators: Value, *, skip_empty: bool = True) -> Any:
    return t.op("flowgraph.SplitStrings", x, separators, any_byte=1, skip_empty=int(skip_empty))


@translates("AsString")
def _as_string(
    t: Site, x: Value, *, precision: int = -1, scientific: bool = False, shortest: bool = False, width: int = -1,
    fill: str = "",
) -> Any:  # fmt: skip
    if x.dtype in (BOOL, STRING):
        if width >= 0:
            raise BuildError("its width is supported for numbers only")
        return x if x.dtype == STRING else t.op("Where", x, t.b.literal("true"), t.b.literal("false"))
    conversion = "d" if kind_of(t.dtype(x)) == "int" else "g" if shortest else "e" if scientific else "f"
    sizes = str(width) * (width > 0) + f".{precision}" * (precision >= 0)
    return t.op("flowgraph.FormatNumbers", x, format=f"%{fill}{sizes}{conversion}")


@translates("StringToNumber")
def _to_number(t: Site, x: Value, *, out_type: str = "float32") -> Any:
    return t.op("flowgraph.ParseNumbers", x, dtype=code_of(dtype_of(out_type)))


@translates("StringToHashBucketFast StringToHashBucketStrong")
def _hash(t: Site, x: Value, *, num_buckets: int) -> Any:
    return t.op("flowgraph.HashStrings", x, buckets=num_buckets, **_given(t, "key"))


def _require_utf8(encoding: str) -> None:
    if encoding.upper() not in ("UTF-8", "UTF8"):
        raise BuildError(f"its encoding is {encoding}, and only UTF-8 is supported")


@translates("UnicodeDecode", outputs="row_splits char_values")
@translates("UnicodeDecodeWithOffsets", outputs="row_splits char_values char_to_byte_starts")
def _decode(t: Site, x: Value, *, input_encoding: str, Tsplits: str = "int64") -> Any:
    _require_utf8(input_encoding)
    splits, *rest = _same("DecodeUtf8", "errors replacement_char replace_control_characters", t, x)
    return [t.cast(splits, Tsplits), *rest][: t.record.outputs]


@translates("UnicodeEncode")
def _encode(t: Site, codes: Value, splits: Value, *, output_encoding: str) -> Any:
    _require_utf8(output_encoding)
    return _same("EncodeUtf8", "errors replacement_char", t, codes, splits)


@translates("RaggedTensorToTensor", outputs="result")
def _to_dense(t: Site, *inputs: Value, row_partition_types: tuple[str, ...]) -> Any:
    return t.op("flowgraph.RaggedToDense", *inputs, kinds=row_partition_types)


@translates("RaggedTensorToSparse", outputs="sparse_indices sparse_values sparse_dense_shape")
def _to_sparse(t: Site, *inputs: Value) -> Any:
    places, shape = t.op("flowgraph.RaggedPlaces", inputs[-1], *inputs[:-1])
    return places, t.flat(inputs[-1]), shape


@translates("RaggedRange", outputs="rt_nested_splits rt_dense_values")
def _ranges(t: Site, starts: Value, limits: Value, steps: Value, *, Tsplits: str = "int64") -> Any:
    splits, values = t.op("flowgraph.RaggedRange", starts, limits, steps)
    return t.cast(splits, Tsplits), values


@translates("RaggedBincount")
def _count_ragged(t: Site, splits: Value, x: Value, size: Value, weights: Value, *, binary_output: bool = False) -> Any:
    places, shape = t.op("flowgraph.RaggedPlaces", t.flat(x), splits)
    return _count_sparse(t, places, x, shape, size, weights, binary_output=binary_output)


@translates("SparseBincount")
def _count_sparse(
    t: Site, places: Value, x: Value, shape: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Any:
    outer = shape[:-1]
    return t.reshape(counts(t, x, size, weights, binary_output, places[:, :-1].sum(1), outer.prod()), outer, size)


@translates("RaggedGather", outputs="output_nested_splits* output_dense_values", counted_by="OUTPUT_RAGGED_RANK")
def _gather_ragged(t: Site, *inputs: Value, Tvalues: str = "") -> Any:
    *splits, values, indices = inputs
    rows, *made = each_of(t.op("flowgraph.RaggedRows", indices, *splits, outputs=t.record.outputs))
    return *(t.cast(each, t.dtype(splits[0])) for each in made), t.op("Gather", values, rows)


@translates("UnsortedSegmentJoin")
def _join_segments(t: Site, x: Value, ids: Value, count: Value, *, separator: str = "") -> Any:
    return t.op("flowgraph.JoinSegments", x, ids, count, separator=separator)


@translates("SparseFillEmptyRows", outputs="output_indices output_values empty_row_indicator reverse_index_map")
def _fill_empty_rows(t: Site, places: Value, values: Value, shape: Value, default: Value) -> Any:
    filled, sources, is_empty = t.op("flowgraph.FillEmptyRows", places, shape[0])
    count, padded = t.size(values, 0), t.op("Concat", values, t.flat(default), axis=0)
    targets = t.op("ScatterElements", sources, sources, t.count_to(t.size(sources, 0)))
    return filled, t.op("Gather", padded, np.minimum(sources, count)), is_empty, targets[:count]


@translates("SparseReshape", outputs="output_indices output_shape")
def _reshape_sparse(t: Site, places: Value, old: Value, wanted: Value) -> Any:
    def strides(shape: Any) -> Any:
        return t.op("CumProd", shape, 0, exclusive=1, reverse=1)

    new = t.op("Where", wanted < 0, old.prod() // np.maximum(abs(wanted.prod()), 1), wanted)
    new = t.provided(new, new.prod() == old.prod(), "the new shape must have as many elements as the old one")
    return (places * strides(old)).sum(1, keepdims=True) // strides(new) % new, new


def _parsed(t: Site, examples: Value, sparse: Any, dense: Any, ragged: Any, defaults: Sequence[Value]) -> Any:
    """Each of the three has the keys of one kind of feature."""

    def feature(key: Any, dtype: Any) -> Any:
        return t.op("flowgraph.ParseFeature", examples, key, dtype=code_of(dtype))

    batch, parts = t.sizes(examples), []
    for at, dtype in enumerate(t.attr("sparse_types", ())):
        values, splits, _ = feature(sparse[at], dtype_of(dtype))
        places, shape = t.op("flowgraph.RaggedPlaces", values, splits)
        # One example alone has no axis for the batch.
        parts.append((places[:, 1 - t.size(batch, 0) :], values, t.vector(batch, shape[1])))
    results = [each for kind in zip(*parts) for each in kind]
    for at, (default, shape) in enumerate(zip(defaults, t.attr("dense_shapes", ()), strict=True)):
        sizes = [-1 if size is None else size for size in shape]
        filled = t.op("flowgraph.DenseFeature", dense[at], *feature(dense[at], t.dtype(default)), default, shape=sizes)
        results.append(t.reshape(filled, batch, t.sizes(filled, 1)))
    rows = [feature(ragged[at], dtype_of(each)) for at, each in enumerate(t.attr("ragged_value_types", ()))]
    splits = [t.cast(row[1], each) for row, each in zip(rows, t.attr("ragged_split_types", ()))]
    return [*results, *(row[0] for row in rows), *splits]


_FEATURES = "sparse_indices*sparse_types sparse_values*sparse_types sparse_shapes*sparse_types dense_values*Tdense"


@translates(
    "ParseExampleV2", outputs=f"{_FEATURES} ragged_values*ragged_value_types ragged_row_splits*ragged_value_types"
)
def _parse(t: Site, examples: Value, names: Value, *rest: Value, num_sparse: int = 0) -> Any:
    return _parsed(t, examples, rest[0], rest[1], rest[2], rest[3:])


@translates("ParseExample", outputs=_FEATURES)
def _parse_v1(t: Site, examples: Value, names: Value, *rest: Value, Nsparse: int = 0, Ndense: int = 0) -> Any:
    return _parsed(t, examples, rest, rest[Nsparse:], (), rest[Nsparse + Ndense :])
