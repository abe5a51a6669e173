"""Ops that read or make shapes, and that rearrange, join, split or pad tensors."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.site import LOWEST, Site, each_of
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.dtypes import INT32, INT64, kind_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value


def _shape(t: Site, x: Value) -> Any:
    # To TensorFlow a list is a scalar.
    return t.b.literal([], INT64) if t.is_list(x) else t.sizes(x)


@translates("Shape")
@translates("ShapeN", counted_by="N")
def _shapes(t: Site, *inputs: Value, out_type: str = "int32") -> Any:
    return [t.cast(_shape(t, x), out_type) for x in inputs]


@translates("Size")
def _size(t: Site, x: Value, *, out_type: str = "int32") -> Any:
    return t.cast(t.op("Size", x), out_type)


@translates("Rank")
def _rank(t: Site, x: Value) -> Any:
    return t.cast(t.size(_shape(t, x), 0), INT32)


@translates("ZerosLike")
def _zeros_like(t: Site, x: Value) -> Any:
    if t.is_list(x):
        return t.op("flowgraph.ListResize", t.op("flowgraph.ListResize", x, 0), t.op("flowgraph.ListLength", x))
    return t.zeros(t.sizes(x), t.dtype(x))


@translates("Empty")
def _empty(t: Site, shape: Value, *, dtype: str) -> Any:
    return t.zeros(shape, dtype_of(dtype))


@translates("LinSpace")
def _lin_space(t: Site, start: Value, stop: Value, count: Value) -> Any:
    steps, last = t.count_to(count), np.maximum(count - 1, 1)
    points = start + t.cast(steps, t.dtype(start)) * ((stop - start) / t.cast(last, t.dtype(start)))
    return t.op("Where", steps == 0, start, t.op("Where", steps == last, stop, points))


@translates("Range")
def _range(t: Site, start: Value, limit: Value, delta: Value) -> Any:
    if kind_of(t.dtype(start)) != "float":
        return t.op("Range", start, limit, delta)
    # The count and the elements are rounded in the range's own dtype, where ONNX's Range works in float64.
    return start + t.count_to((limit - start) / delta) * delta


_SIMPLE: dict[str, Callable[..., Any]] = {
    "OnesLike": lambda t, x: t.full(t.sizes(x), 1, t.dtype(x)),
    "Fill": lambda t, shape, x: t.op("Expand", x, t.vector(shape)),
    "BroadcastTo": lambda t, x, shape: t.op("Expand", x, t.vector(shape)),
    "Reshape": lambda t, x, shape: t.reshape(x, shape),
    "ExpandDims": lambda t, x, axis: t.op("Unsqueeze", x, t.vector(axis)),
    "Tile": lambda t, x, counts: t.op("Tile", x, t.int64(counts)),
    "Concat": lambda t, axis, *parts: t.op("Concat", *parts, axis=t.constant(axis, "axis")),
    "ParallelConcat": lambda t, *parts: t.op("Concat", *parts, axis=0),
    "ConcatV2": lambda t, *inputs: t.op("Concat", *inputs[:-1], axis=t.constant(inputs[-1], "axis")),
    "InvertPermutation": lambda t, x: t.op("ScatterElements", x, x, t.cast(t.count_to(t.size(x, 0)), t.dtype(x))),
}
for _name, _function in _SIMPLE.items():
    translates(_name)(_function)


@translates("Squeeze")
def _squeeze(t: Site, x: Value, *, squeeze_dims: tuple[int, ...] = ()) -> Any:
    return t.op("Squeeze", x, list(squeeze_dims) or None)


def _strides(t: Site, shape: Value) -> Any:
    return t.op("CumProd", shape, 0, exclusive=1, reverse=1)


@translates("UnravelIndex")
def _unravel(t: Site, places: Value, shape: Value) -> Any:
    lengths = t.reshape(shape, -1, t.full(t.sizes(t.sizes(places)), 1, INT64))
    return places // _strides(t, lengths) % lengths


@translates("Transpose")
def _transpose(t: Site, x: Value, permutation: Value) -> Any:
    axes = t.known(permutation)
    if axes is not None:
        return t.op("Transpose", x, perm=[axis + len(axes) * (axis < 0) for axis in axes]) if axes else x
    # ONNX has no Transpose for an order that is computed, as in the gradient of a Prod. So each element is gathered.
    shape, steps = (t.op("Gather", each, permutation) for each in (t.sizes(x), _strides(t, t.sizes(x))))
    coordinates = _unravel(t, t.count_to(t.op("Size", x)), np.maximum(shape, 1))
    return t.reshape(t.op("Gather", t.flat(x), (coordinates * steps[:, None]).sum(0)), shape)


@translates("Pack")
def _pack(t: Site, *parts: Value, axis: int = 0) -> Any:
    raised = [t.op("Unsqueeze", x, [axis]) for x in parts]
    return t.op("Concat", *raised, axis=axis) if len(raised) > 1 else raised[0]


@translates("Unpack", counted_by="num")
def _unpack(t: Site, x: Value, *, num: int, axis: int = 0) -> Any:
    pieces = each_of(t.op("Split", x, [1] * num, axis=axis, outputs=num))
    return [t.op("Squeeze", piece, [axis]) for piece in pieces]


def _pieces(t: Site, x: Value, axis: Value, sizes: Value) -> Any:
    """A split along an axis that is known only in the run."""
    fits = (sizes >= 0).all() & (sizes.sum() == t.op("Gather", t.sizes(x), axis))
    sizes, count = t.provided(sizes, fits, "the sizes of the pieces do not make up the axis:", sizes), t.record.outputs
    ends = t.op("CumSum", sizes, 0)
    starts, ends = (each_of(t.op("Split", each, [1] * count, outputs=count)) for each in (ends - sizes, ends))
    return [t.op("Slice", x, start, end, t.vector(axis)) for start, end in zip(starts, ends)]


@translates("Split", counted_by="num_split")
def _split(t: Site, axis: Value, x: Value, *, num_split: int) -> Any:
    if (along := t.known(axis)) is None:
        return _pieces(t, x, axis, t.op("Expand", t.op("Gather", t.sizes(x), axis) // num_split, [num_split]))
    size = t.known_size(x, along)
    if size is not None and size % num_split == 0:
        return t.op("Split", x, axis=along, num_outputs=num_split)
    # Given only the count, ONNX would let the last piece be shorter.
    return t.op("Split", x, t.op("Expand", t.size(x, along) // num_split, [num_split]), axis=along, outputs=num_split)


@translates("SplitV", counted_by="num_split")
def _split_v(t: Site, x: Value, sizes: Value, axis: Value, *, num_split: int) -> Any:
    along, given = t.known(axis), t.int64(sizes)
    if -1 in (t.known(sizes) or [-1]):
        given = t.op("Where", given == -1, t.op("Gather", t.sizes(x), axis) - given.sum() - 1, given)
    return _pieces(t, x, axis, given) if along is None else t.op("Split", x, given, axis=along, outputs=num_split)


def margins(t: Site, pairs: Value) -> Any:
    """A matrix with a row for each axis as ONNX wants it: all that comes before, then all that comes after."""
    return t.op("Reshape", t.op("Transpose", t.int64(pairs), perm=[1, 0]), [-1])


@translates("Pad PadV2")
def _pad(t: Site, x: Value, paddings: Value, fill: Value | None = None) -> Any:
    return t.op("Pad", x, margins(t, paddings), fill)


@translates("MirrorPad")
def _mirror_pad(t: Site, x: Value, paddings: Value, *, mode: str) -> Any:
    if mode == "REFLECT":
        return t.op("Pad", x, margins(t, paddings), mode="reflect")
    widths = t.int64(paddings)
    for axis in range(t.needed_size(paddings, 0, "the rank")):
        size = t.size(x, axis)
        places = t.op("Range", -widths[axis, 0], size + widths[axis, 1], 1)
        x = t.op("Gather", x, np.minimum(np.maximum(places, -1 - places), 2 * size - 1 - places), axis=axis)
    return x


@translates("ReverseV2")
def _reverse(t: Site, x: Value, axes: Value) -> Any:
    backwards, end = (t.full(t.sizes(axes), each, INT64) for each in (-1, LOWEST))
    return t.op("Slice", x, backwards, end, t.int64(axes), backwards)


@translates("ReverseSequence")
def _reverse_sequence(t: Site, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Any:
    if {seq_dim, batch_dim} == {0, 1}:
        return t.op("ReverseSequence", x, t.int64(lengths), batch_axis=batch_dim, time_axis=seq_dim)
    if (rank := t.rank(x)) is None:
        raise BuildError("the rank of its input must be known, unless it works on the first two axes")
    order = [batch_dim, seq_dim, *(axis for axis in range(rank) if axis not in (batch_dim, seq_dim))]
    turned = _reverse_sequence(t, t.op("Transpose", x, perm=order), lengths, seq_dim=1)
    return t.op("Transpose", turned, perm=np.argsort(order))


@translates("Roll")
def _roll(t: Site, x: Value, shifts: Value, axes: Value) -> Any:
    for index, axis in enumerate(np.ravel(t.constant(axes, "axis")).tolist()):
        size = t.size(x, axis)
        x = t.op("Gather", x, (t.count_to(size) - t.vector(shifts)[index]) % np.maximum(size, 1), axis=axis)
    return x


def _padded_alike(t: Site, first: Value, second: Value) -> list[Any]:
    """Two shapes with ones put before the shorter."""
    rank = np.maximum(t.size(first, 0), t.size(second, 0))
    return [t.op("Pad", x, t.vector(rank - t.size(x, 0), 0), t.like(1, x)) for x in (first, second)]


@translates("BroadcastArgs")
def _broadcast_args(t: Site, first: Value, second: Value) -> Any:
    a, b = _padded_alike(t, first, second)
    return t.op("Where", a == 1, b, a)


@translates("BroadcastGradientArgs", outputs="r0 r1")
def _broadcast_gradient_args(t: Site, first: Value, second: Value) -> Any:
    a, b = _padded_alike(t, first, second)
    differ = (a != b).any() | (t.size(first, 0) != t.size(second, 0))
    return [t.cast(t.op("Reshape", t.op("NonZero", (x == 1) & differ), [-1]), t.dtype(x)) for x in (a, b)]


@translates("ConcatOffset", counted_by="N")
def _concat_offset(t: Site, axis: Value, *shapes: Value) -> Any:
    rank = t.size(shapes[0], 0)
    along = t.cast(t.count_to(rank) == t.int64(axis) % rank, t.dtype(shapes[0]))
    return list(accumulate((shape * along for shape in shapes[:-1]), initial=shapes[0] * 0))
