"""Strings, and the ragged tensors that splitting them gives."""

from __future__ import annotations

from typing import Any

from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.site import Site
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
