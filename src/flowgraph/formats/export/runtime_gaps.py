"""Equivalents for what ONNX allows but onnxruntime does not run, or gets wrong."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from flowgraph.formats.export.draft import Draft, Inexpressible
from flowgraph.formats.export.own_ops import is_integer
from flowgraph.formats.export.rules import again, by_decomposition, rewrites
from flowgraph.ir.dtypes import BOOL, INT32, INT64, name_of
from flowgraph.ir.graph import Node
from flowgraph.ir.types import SequenceType, TensorType

_SHORT = "int8 uint8 int16 uint16"
# Ops, the dtypes that they lack, and a dtype that holds all values of those. The results are converted back.
_WIDENED = [
    ("Where", "bool int8 int16 uint16", "int32"),
    ("Max Min Clip ArgMax ArgMin Pad TopK", "int16 uint16", "int32"),
    ("Trilu Einsum", _SHORT, "int32"),
    ("ArgMax ArgMin TopK Trilu CumSum ReduceMax ReduceMin ReduceSum ReduceProd", "uint32", "int64"),
    ("Unique", "bool uint8 int16 uint16 int32 uint32", "int64"),
    # In int32 they would saturate instead of wrapping around.
    ("ReduceSum ReduceProd", "int32", "int64"),
]


def _widened(lacking: list[str], wide: str, b: Draft, node: Node) -> Any:
    schema = node.op.schema
    data = [value is not None and schema.input(index).variable == "T" for index, value in enumerate(node.inputs)]
    dtype = node.input(data.index(True)).dtype
    if dtype is None or name_of(dtype) not in lacking:
        return None
    inputs = [node.input(index).astype(wide) if each else node.inputs[index] for index, each in enumerate(data)]
    return [new.astype(old.dtype) for new, old in zip(again(b, node, *inputs), node.outputs)]


for _kinds, _lacking, _wide in _WIDENED:
    rewrites(_kinds)(partial(_widened, _lacking.split(), _wide))
rewrites("Add Sub Mul Div", before=14)(partial(_widened, _SHORT.split(), "int32"))


@rewrites("Relu")
def _relu_of_integers(b: Draft, node: Node) -> Any:
    return np.maximum(node.input(0), 0) if is_integer(node.input(0)) else None


@rewrites("Mod")
def _truncated_modulo_of_integers(b: Draft, node: Node) -> Any:
    """onnxruntime computes it in floats."""
    x, y = node.wired_inputs()
    return x - b.op("Div", x, y) * y if node.attributes["fmod"] and is_integer(x) else None


@rewrites("Div Mod")
def _division_by_zero(b: Draft, node: Node) -> Any:
    """onnxruntime refuses the whole model for it, even in a branch that is never taken. This fails only if reached."""
    x, y = node.wired_inputs()
    if not is_integer(y) or y.constant is None or y.constant.all():
        return None
    return x + y + b.op("Gather", b.zeros([1], y.dtype), b.size(x) + 1)


@rewrites("Pad")
def _pad_along_axes(b: Draft, node: Node) -> Any:
    """onnxruntime overlooks the axes when it moves a Transpose past the op. Before opset 18 there are none."""
    if (axes := node.optional_input(3)) is None:
        return None
    x = node.input(0)
    rank = b.size(b.shape(x))
    places = axes.astype(INT64) % rank
    pads = b.op("ScatterElements", b.zeros(b.vector(2 * rank), INT64), b.vector(places, places + rank), node.input(1))
    return again(b, node, x, pads, node.optional_input(2))


@rewrites("Conv")
def _padded_weights(b: Draft, node: Node) -> Any:
    """onnxruntime merges a Pad into the Conv that reads it, as if it could only be of the image."""
    x, weights, *bias = node.inputs
    if weights is None or weights.node.kind != "Pad":
        return None
    return again(b, node, x, b.op("Reshape", weights, b.shape(weights)), *bias)


@rewrites("DFT")
def _inverse_by_forward(b: Draft, node: Node) -> Any:
    """onnxruntime divides an inverse by its length in float32. With the parts swapped, it is a forward one."""
    x, length, axis = node.input(0), node.optional_input(1), node.optional_input(2)
    if not node.attributes["inverse"] or x.dtype != np.float64 or x.ndim is None:
        return None
    along = (b.literal(-2, INT64) if axis is None else axis.reshape(())) % x.ndim
    given = b.shape(x)[along]
    count = (2 * given - 2 if node.attributes["onesided"] else given) if length is None else length.astype(INT64)
    if node.attributes["onesided"]:
        # A bin also stands for its mirror image, unless it is that.
        twice = 2 * b.range(given)
        weights = (twice <= count).astype(x.dtype) + ((twice > 0) & (twice < count)).astype(x.dtype)
        x = x * weights.reshape(b.op("Where", along == np.arange(x.ndim), -1, 1))
    swapped = b.op("Concat", x[..., 1:].sum(-1, keepdims=True), x[..., :1], axis=-1)
    parts = b.op("DFT", swapped, count, along)[..., ::-1] / count.astype(x.dtype)
    return parts[..., :1] if node.attributes["onesided"] else parts


@rewrites("Pow")
def _narrow_exponent(b: Draft, node: Node) -> Any:
    x, exponent = node.wired_inputs()
    is_lacking = is_integer(exponent) and exponent.dtype not in (INT32, INT64)
    return again(b, node, x, exponent.astype(INT64)) if is_lacking else None


@rewrites("Einsum")
def _ellipses_of_one_rank(b: Draft, node: Node) -> Any:
    """To flowgraph they broadcast. To ONNX they must all stand for as many axes."""
    terms = node.attributes["equation"].replace(" ", "").partition("->")[0].split(",")
    inputs = node.wired_inputs()
    ranks = {i: b.size(b.shape(inputs[i])) - (len(term) - 3) for i, term in enumerate(terms) if "..." in term}
    known = {None if rank.constant is None else int(rank.constant) for rank in ranks.values()}
    if len(ranks) < 2 or (len(known) == 1 and None not in known):
        return None
    most = b.op("Max", *ranks.values())
    for i, rank in ranks.items():
        shape, at = b.shape(inputs[i]), terms[i].index("...")
        inputs[i] = inputs[i].reshape(b.vector(shape[:at], b.zeros(b.vector(most - rank), INT64) + 1, shape[at:]))
    return again(b, node, *inputs)


@rewrites("DepthToSpace SpaceToDepth")
def _blocks_by_transposing(b: Draft, node: Node) -> Any:
    """For dtypes other than floats, and for the order that SpaceToDepth has only from opset 28 on."""
    is_older_order = node.attributes["mode"] == "DCR" or node.kind == "DepthToSpace"
    return None if is_older_order and node.input(0).dtype in (np.float32, np.float64) else by_decomposition(b, node)


@rewrites("ReduceMax ReduceMin")
def _any_or_all(b: Draft, node: Node) -> Any:
    x = node.input(0)
    if x.dtype != BOOL:
        return None
    is_any = node.kind == "ReduceMax"
    count = b.op("ReduceSum", (x if is_any else ~x).astype(INT64), *node.inputs[1:], **node.attributes)
    return count > 0 if is_any else count == 0


@rewrites("NonZero")
def _nonzero(b: Draft, node: Node) -> Any:
    x = node.input(0)
    return None if x.dtype in (BOOL, INT32, INT64, np.float32, object) else again(b, node, x.astype(BOOL))


@rewrites("OneHot")
def _one_hot(b: Draft, node: Node) -> Any:
    """onnxruntime has only a few combinations of the three dtypes."""
    indices, depth, values = node.wired_inputs()
    if indices.dtype == depth.dtype == INT64 and values.dtype in (INT64, np.float32):
        return None
    [hot] = again(b, node, indices.astype(INT64), depth.astype(INT64), b.literal([0, 1], INT64))
    return b.op("Gather", values, hot)


@rewrites("Conv AveragePool LpPool MaxPool")
def _same_padding(b: Draft, node: Node) -> Any:
    """onnxruntime overlooks dilations, and pads by a negative amount where a stride is longer than the window."""
    if not (mode := node.attributes["auto_pad"]).startswith("SAME"):
        return None
    x, (strides, dilations) = node.input(0), (np.array(node.attributes.get(key, 1)) for key in ("strides", "dilations"))
    window = b.shape(node.input(1))[2:] if node.kind == "Conv" else b.vector(node.attributes["kernel_shape"])
    is_dense = (dilations == 1).all()
    if is_dense and (strides <= (1 if window.constant is None else window.constant)).all():
        return None
    total = (window - 1) * dilations
    if (strides > 1).any() and (total.constant is None or total.constant.any()):
        total = b.op("Max", total - (b.shape(x)[2:] - 1) % strides, 0)
    half = b.op("Div", total, 2)
    first, last = (half, total - half) if mode == "SAME_UPPER" else (total - half, half)
    if (pads := b.vector(first, last).constant) is not None:
        return again(b, node, *node.inputs, auto_pad="NOTSET", pads=tuple(pads.tolist()))
    if node.kind != "Conv" and not (node.kind == "MaxPool" and is_dense and len(node.outputs) == 1):
        raise Inexpressible("its padding depends on sizes that are not known. Give the inputs fixed shapes.")
    # Copies of the edge change no maximum.
    padded = b.op("Pad", x, b.vector([0, 0], first, [0, 0], last), mode="constant" if node.kind == "Conv" else "edge")
    return again(b, node, padded, *node.inputs[1:], auto_pad="VALID")


@rewrites("AveragePool")
def _whole_dilated_windows(b: Draft, node: Node) -> Any:
    """onnxruntime does not count the taps that `ceil_mode` puts beyond the padding, which ONNX's tests do."""
    x, window = node.input(0), dict(node.attributes)
    if not (window.pop("count_include_pad") and window["ceil_mode"] and max(window.get("dilations") or [1]) > 1):
        return None
    ones = b.zeros(b.vector([1, 1], b.shape(x)[2:]), x.dtype) + 1
    share_inside = b.op("LpPool", ones, p=1, **window) / math.prod(window["kernel_shape"])
    return b.op("AveragePool", x, **window) * share_inside


@rewrites("RNN GRU LSTM")
def _batch_first(b: Draft, node: Node) -> Any:
    if not node.attributes["layout"]:
        return None
    with_batch = (0, 5, 6)
    inputs = [x.transpose(1, 0, 2) if x is not None and i in with_batch else x for i, x in enumerate(node.inputs)]
    everything, *states = again(b, node, *inputs, layout=0)
    return [everything.transpose(2, 0, 1, 3), *(state.transpose(1, 0, 2) for state in states)]


@rewrites("ScatterND")
def _scatter_in_turn(b: Draft, node: Node) -> Any:
    """Its threads race where an index repeats. ScatterElements makes its updates one after the other."""
    data, indices, updates = node.wired_inputs()
    *outer, depth = indices.static_shape or (None,)
    if not isinstance(depth, int) or depth == 0 or all(size == 1 for size in outer):
        return None
    head, width = b.shape(data)[:depth], b.vector(1, b.shape(data)[depth:]).prod()
    rows = b.op("GatherND", b.range(head.prod()).reshape(head), indices).ravel()
    spread = b.vector(b.size(rows), width)
    table, places = data.reshape(b.vector(head.prod(), width)), b.op("Expand", rows[:, None], spread)
    changed = b.op("ScatterElements", table, places, updates.reshape(spread), reduction=node.attributes["reduction"])
    return changed.reshape(b.shape(data))


@rewrites("Unique")
def _unique_by_ranks(b: Draft, node: Node) -> Any:
    """It cannot put NaN in order, so each float stands in as its rank."""
    x = node.input(0)
    if x.dtype is None or x.dtype.kind != "f":
        return None
    ranks = np.searchsorted(np.sort(x, None), x)
    _, *others = b.apply(node.op, [ranks], node.attributes, max(len(node.outputs), 2))
    return [x.take(others[0], node.attributes.get("axis")), *others][: len(node.outputs)]


@rewrites("Identity")
def _copy_of_a_sequence(b: Draft, node: Node) -> Any:
    """onnxruntime's Identity copies every element, while these share them. Opset 13 has none for sequences."""
    match node.input(0).type:
        case SequenceType(TensorType(dtype, shape)):
            filler = b.zeros([size if isinstance(size, int) else 0 for size in shape or ()], dtype)
            return b.op("SequenceErase", b.op("SequenceInsert", node.input(0), filler))
    return None
