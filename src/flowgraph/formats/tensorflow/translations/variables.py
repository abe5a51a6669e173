"""Reference and resource variables, with their gathers and scatters."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.references import TAKEN, access, assign, read
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations import indexing, slices
from flowgraph.ir.graph import Value
from flowgraph.ir.node import VARIABLE
from flowgraph.ir.types import Shape, TensorType
from flowgraph.ops.variables import EARLY, HAS_VALUE, LATE

# The shared name of a variable that shares nothing.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


@translates("Variable VariableV2 VarHandleOp")
def _variable(t: Site, *, dtype: str, shape: Shape | None = None, shared_name: str = "", container: str = "") -> Any:
    for hint in ("allowed_devices", "debug_name"):
        t.attr(hint)
    unchecked = (each.attr["validate_shape"] for each, _ in t.record.readers if "validate_shape" in each.attr)
    if t.record.op != "VarHandleOp" and (
        not all(each.b for each in unchecked) or (t.record.op, shape) == ("Variable", ())
    ):
        shape = None
    name = t.name if shared_name in ("", _ANONYMOUS) else shared_name
    name = f"{container}:{name}" if container else name
    return t.b.op(VARIABLE, variable=name, order=EARLY, type=TensorType(dtype_of(dtype), shape))


@translates("ReadVariableOp")
def _read(t: Site, handle: Value, *, dtype: str = "") -> Any:
    return read(t, handle)


@translates("VarIsInitializedOp IsVariableInitialized")
def _has_value(t: Site, handle: Value, *, dtype: str = "") -> Any:
    return access(t, HAS_VALUE, handle, order=EARLY)


@translates("VariableShape")
def _shape(t: Site, handle: Value, *, out_type: str = "int32") -> Any:
    return t.cast(t.sizes(read(t, handle)), out_type)


@translates("ResourceGather")
def _gather(t: Site, handle: Value, indices: Value, *, batch_dims: int = 0, dtype: str = "") -> Any:
    t.attr("validate_indices")
    axis = t.b.literal(batch_dims) if batch_dims else None
    return indexing.gather(t, read(t, handle, indices), indices, axis, batch_dims=batch_dims)


@translates("ResourceGatherNd")
def _gather_nd(t: Site, handle: Value, indices: Value, *, dtype: str = "") -> Any:
    return indexing.gather_nd(t, read(t, handle, indices), indices)


def _finished(t: Site, news: list[Value]) -> Any:
    """A reference op gives its first variable, and a resource op nothing."""
    for hint in ("use_locking", "dtype"):
        t.attr(hint)
    return t.b.identity(news[0], control=news[1:]) if t.record.outputs else t.b.group(news)


def _update(function: Callable[..., Any], count: int, t: Site, *inputs: Value) -> Any:
    """No other access comes between its reads and its assignments: they are all late, and wait for the same."""
    keywords = [name for name, each in inspect.signature(function).parameters.items() if each.kind is each.KEYWORD_ONLY]
    attrs = {name: t.attr(name) for name in keywords if name in t.record.attr}
    news = function(t, *(read(t, handle, *inputs, order=LATE) for handle in inputs[:count]), *inputs[count:], **attrs)
    return _finished(t, [assign(t, *pair) for pair in zip(inputs, news if count > 1 else [news])])


def updates(reference_op: str, resource_op: str, function: Callable[..., Any], count: int = 1) -> None:
    """Enters the ops whose first `count` inputs are variables. `function` gives their new values from the old."""
    TAKEN.update(dict.fromkeys(reference_op.split(), count))
    translates(reference_op, function, count)(_update)
    translates(resource_op, function, count, outputs="")(_update)


@translates("Assign")
@translates("AssignVariableOp", outputs="")
def _assign(t: Site, handle: Value, value: Value, *, validate_shape: bool = True) -> Any:
    return _finished(t, [assign(t, handle, value)])


def _combined(op: str, t: Site, old: Value, change: Value) -> Any:
    """TensorFlow does not broadcast here."""
    shape = old.static_shape
    if shape is not None and all(isinstance(size, int) for size in shape):
        return t.op(op, old, t.op("flowgraph.EnsureShape", change, type=old.type))
    is_alike = (t.op("Size", old) == t.op("Size", change)) & (
        t.op("Size", t.sizes(old)) == t.op("Size", t.sizes(change))
    )
    return t.provided(t.op(op, old, change), is_alike, "the variable and the update must have one shape")


def _rows_scattered(reduction: str, t: Site, old: Value, indices: Value, change: Value) -> Any:
    places = t.op("Unsqueeze", indices, [-1])
    change = t.op("Expand", change, t.vector(t.sizes(indices), t.sizes(old, 1)))
    if reduction == "div":
        divisors = indexing.scatter("mul", t, t.full(t.sizes(old), 1, t.dtype(old)), places, change)
        return t.op("Div", old, divisors)
    return indexing.scatter(reduction, t, old, places, change)


@translates("CountUpTo ResourceCountUpTo")
def _count_up_to(t: Site, handle: Value, *, limit: int) -> Any:
    old = read(t, handle, order=LATE)
    new = assign(t, handle, t.provided(old, old < limit, f"reached the limit of {limit}") + np.ones((), t.dtype(old)))
    return t.b.identity(old, control=[new])


TAKEN.update(dict.fromkeys(["Assign", "IsVariableInitialized", "CountUpTo"], 1))
updates("StridedSliceAssign", "ResourceStridedSliceAssign", slices.with_slice)
for _name in ("Add", "Sub"):
    updates(f"Assign{_name}", f"Assign{_name}VariableOp", partial(_combined, _name))
for _name in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
    _reduction = "none" if _name == "Update" else _name.lower()
    updates(f"Scatter{_name}", f"ResourceScatter{_name}", partial(_rows_scattered, _reduction))
    if _name not in ("Mul", "Div"):
        updates(f"ScatterNd{_name}", f"ResourceScatterNd{_name}", partial(indexing.scatter, _reduction))
