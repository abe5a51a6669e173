"""What takes the place of a node that cannot be translated."""

from __future__ import annotations

from flowgraph.formats.stand_ins import typed_stand_in
from flowgraph.formats.tensorflow.attributes import type_name
from flowgraph.formats.tensorflow.bodies import Record
from flowgraph.ir.dtypes import as_dtype
from flowgraph.ir.op import Op
from flowgraph.ir.types import UNKNOWN, TensorType, Type

# The attrs that may tell the type of an output, the likeliest first.
_TYPE_ATTRS = ("out_type", "output_type", "Tout", "output_types", "DstT", "dtype", "T")


def stand_in_for(record: Record, problem: str) -> Op:
    told: list[set[str] | None] = [None] * record.outputs
    for reader, port in record.readers:
        if mentioned := {name for key in reader.attr for name in _types(reader, key)}:
            earlier = told[port]
            told[port] = mentioned if earlier is None else earlier & mentioned
    own = [found for key in _TYPE_ATTRS if (found := _types(record, key))]
    types = [
        _likeliest([each[port] for each in own if len(each) == record.outputs], told[port])
        for port in range(record.outputs)
    ]
    return typed_stand_in(record.op, "tensorflow", 1, problem.removesuffix("."), (), types)


def _types(record: Record, key: str) -> list[str]:
    attr = record.attr.get(key)
    return [] if attr is None else [type_name(code) for code in (attr.type, *attr.list.type) if code]


def _likeliest(own: list[str], told: set[str] | None) -> Type:
    """The type of an output, from the node's own attrs and the types that all its readers' attrs mention."""
    candidates = own if told is None else [each for each in own if each in told] or list(told) * (len(told) == 1)
    return TensorType(as_dtype(candidates[0])) if candidates and not candidates[0].startswith("DT_") else UNKNOWN
