"""Tensor arrays and stacks, the mutable containers of TensorFlow 1.

An array's flow is a list that holds its elements. That frees its handle to be a constant bool, which says whether the
array can grow. The handle of an array's gradient is instead the shape in which unset elements read.
"""

from __future__ import annotations

import re
from typing import Any

from flowgraph.formats.tensorflow.attributes import RESOURCE, VARIANT, dtype_of
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.lists import concat, element_dtype_of, restored, sizes_of, stored
from flowgraph.ir.dtypes import BOOL, INT32, INT64
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.types import ListType, Shape, TensorType

_SECOND_ORDER = "second derivatives through tensor arrays are not supported"


@translates("TensorArrayV3", outputs="handle flow")
def _array(t: Site, size: Value, *, dtype: str, element_shape: Shape | None = None, dynamic_size: bool = False) -> Any:
    return t.b.constant(dynamic_size), t.op(
        "flowgraph.ListNew", size, sizes_of(t, element_shape), dtype=dtype_of(dtype)
    )


def _is_gradient(handle: Value) -> bool:
    return handle.dtype == INT64


def _elements(t: Site, handle: Value, flow: Value) -> Value:
    """The list of an array that is not a gradient."""
    if _is_gradient(handle):
        raise BuildError("it is not supported on the gradient of a tensor array")
    if isinstance(flow.type, TensorType):
        raise BuildError(f"its flow {flow.name!r} does not come from its tensor array")
    t.ignored.add(handle)
    return flow


def _for_reading(t: Site, handle: Value, flow: Value, indices: Value, dtype: str) -> tuple[Value, Value | None]:
    """The list to read, and the shape of its unset elements if only the handle knows that."""
    if not _is_gradient(handle):
        return _elements(t, handle, flow), None
    zeros = t.op("flowgraph.ListNew", indices.max(initial=-1) + 1, dtype=dtype_of(dtype))
    return t.op("flowgraph.ListSum", flow, zeros) if isinstance(flow.type, ListType) else zeros, handle


def _write(op: str, t: Site, handle: Value, where: Value, x: Value, flow: Value) -> Any:
    if _is_gradient(handle):
        # Each write is one term of the gradient. The graph adds up their flows, unless it chains the writes.
        empty = t.op("flowgraph.ListNew", dtype=t.dtype(x))
        term = t.op(op, empty, where, x, grow=1, **({"add": 1} if op == "flowgraph.ListScatter" else {}))
        earlier = t.record.inputs[-1].record
        return t.op("flowgraph.ListSum", flow, term) if earlier.inputs[:1] == t.record.inputs[:1] else term
    if t.record.awaited and not t.record.readers:
        raise BuildError("nothing reads its flow, so the write would be lost. Use the array that `write` returns")
    if handle.constant is None and handle.dtype is not None:
        raise BuildError("its tensor array is chosen at run time")
    return t.op(op, _elements(t, handle, flow), where, x, grow=bool(handle.constant), once=1)


translates("TensorArrayWriteV3", "flowgraph.ListSet")(_write)
translates("TensorArrayScatterV3", "flowgraph.ListScatter")(_write)


@translates("TensorArrayReadV3")
def _read(t: Site, handle: Value, index: Value, flow: Value, *, dtype: str) -> Any:
    items, shape = _for_reading(t, handle, flow, index, dtype)
    return t.op("flowgraph.ListGet", items, index, shape)


@translates("TensorArrayGatherV3")
def _gather(
    t: Site, handle: Value, indices: Value, flow: Value, *, dtype: str, element_shape: Shape | None = None
) -> Any:
    items, shape = _for_reading(t, handle, flow, indices, dtype)
    return t.op("flowgraph.ListGather", items, indices, sizes_of(t, element_shape) if shape is None else shape)


@translates("TensorArraySizeV3")
def _size(t: Site, handle: Value, flow: Value) -> Any:
    return t.cast(t.op("flowgraph.ListLength", _elements(t, handle, flow)), INT32)


@translates("TensorArrayConcatV3", outputs="value lengths")
def _array_concat(t: Site, handle: Value, flow: Value, *, element_shape_except0: Shape | None = None) -> Any:
    shape = None if element_shape_except0 is None else (None, *element_shape_except0)
    return concat(t, _elements(t, handle, flow), element_shape=shape)


@translates("TensorArraySplitV3")
def _array_split(t: Site, handle: Value, x: Value, lengths: Value, flow: Value) -> Any:
    pieces = t.op("flowgraph.ListSplit", x, lengths)
    return pieces if _is_gradient(handle) else t.op("flowgraph.ListSum", _elements(t, handle, flow), pieces)


@translates("TensorArrayGradV3", outputs="grad_handle flow_out")
def _gradient(t: Site, handle: Value, flow: Value) -> Any:
    if _is_gradient(handle):
        raise BuildError(_SECOND_ORDER)
    t.ignored.add(handle)
    # The gradient of a write waits for a copy of that write's flow, which knows the shape of what was written.
    copies = [node.outputs[0] for node in flow.node.controls if re.search(r"flow_out(_\d+)?$", node.name)]
    forward = copies[0] if copies else flow
    if isinstance(forward.type, ListType):
        return t.op("flowgraph.ListElementShape", forward), flow
    return t.int64(forward) if copies else t.b.constant(-1, INT64), flow


@translates("TensorArrayCloseV3 StackCloseV2 StackClose", outputs="")
def _close(t: Site, handle: Value) -> Any:
    return t.op("flowgraph.NoOp")


@translates("StackV2 Stack")
def _stack(t: Site, most: Value | None = None) -> Any:
    return t.op("flowgraph.StackNew")


@translates("StackPushV2 StackPush")
def _push(t: Site, stack: Value, x: Value, *, T: str = "") -> Any:
    if T == VARIANT:
        return t.b.identity(x, control=[t.op("flowgraph.StackPush", stack, stored(t, x, T))])
    if T == RESOURCE and _is_gradient(x):
        raise BuildError(_SECOND_ORDER)
    if not isinstance(x.type, ListType):
        return t.op("flowgraph.StackPush", stack, x)
    # Of a saved flow, a gradient needs only the shape of the elements.
    saved = t.op("flowgraph.StackPush", stack, t.cast(t.op("flowgraph.ListElementShape", x), "float32"))
    return t.b.identity(x, control=[saved])


@translates("StackPopV2 StackPop")
def _pop_stack(t: Site, stack: Value, *, elem_type: str) -> Any:
    dtype = BOOL if elem_type == RESOURCE else element_dtype_of(elem_type)
    return restored(t, t.op("flowgraph.StackPop", stack, dtype=dtype), elem_type)
