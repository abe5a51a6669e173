"""Reference and resource variables, with their gathers and scatters."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.references import TAKEN, access, assign, read
from flowgraph.formats.tensorflow.site import Site, each_of
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations import indexing, slices
from flowgraph.ir.graph import Value
from flowgraph.ir.node import VARIABLE
from flowgraph.ir.types import Shape, TensorType, fixed_shape
from flowgraph.ops.variables import CLEAR, EARLY, HAS_VALUE, LATE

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
    order = EARLY if t.record.op == "VarHandleOp" else LATE
    return t.b.op(VARIABLE, variable=name, order=order, type=TensorType(dtype_of(dtype), shape))


@translates("TemporaryVariable", outputs="ref")
def _temporary(t: Site, *, dtype: str, shape: Shape | None, var_name: str = "") -> Any:
    """What it holds at first is undefined, and so may be what an earlier run left."""
    type_ = TensorType(dtype_of(dtype), shape)
    initial = np.broadcast_to(np.zeros((), type_.dtype), fixed_shape(type_) or ())
    return t.b.op(VARIABLE, variable=var_name or t.name, order=EARLY, type=TensorType(type_.dtype), initial=initial)


@translates("DestroyTemporaryVariable", outputs="value")
def _last_value(t: Site, handle: Value, *, var_name: str) -> Any:
    return read(t, handle)


@translates("DestroyResourceOp", outputs="")
def _destroy(t: Site, handle: Value, *, ignore_lookup_error: bool = True) -> Any:
    had = access(t, CLEAR, handle, order=LATE)
    return t.b.group([had if ignore_lookup_error else t.provided(had, had, "the resource does not exist")])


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
    return _finished(t, [assign(t, *pair) for pair in zip(inputs, each_of(news))])


def updates(ops: str, function: Callable[..., Any], count: int = 1) -> None:
    """Enters the ops whose first `count` inputs are variables. `function` gives their new values from the old."""
    for op in ops.split():
        takes_handles = op.startswith("Resource") or op.endswith("VariableOp")
        translates(op, function, count, outputs="" if takes_handles else "output")(_update)
        TAKEN.update({} if takes_handles else {op: count})


@translates("Assign")
@translates("AssignVariableOp", outputs="")
def _assign(t: Site, handle: Value, value: Value, *, validate_shape: bool = True) -> Any:
    return _finished(t, [assign(t, handle, value)])


def shaped_like(t: Site, change: Value, old: Value) -> Any:
    """An update that has been checked, since TensorFlow does not broadcast it."""
    if fixed_shape(old.type) is not None:
        return t.op("flowgraph.EnsureShape", change, type=old.type)
    ours, theirs = t.sizes(old), t.sizes(change)
    is_alike = (t.vector(ours, theirs) == t.vector(theirs, ours)).all() & (t.sizes(ours) == t.sizes(theirs)).all()
    return t.provided(change, is_alike, "the variable and the update must have one shape")


def _combined(op: str, t: Site, old: Value, change: Value) -> Any:
    return t.op(op, old, shaped_like(t, change, old))


def _rows_scattered(reduction: str, t: Site, old: Value, indices: Value, change: Value) -> Any:
    places = t.op("Unsqueeze", indices, [-1])
    change = t.op("Expand", change, t.vector(t.sizes(indices), t.sizes(old, 1)))
    if reduction == "div":
        divisors = indexing.scatter("mul", t, t.full(t.sizes(old), 1, t.dtype(old)), places, change)
        return t.op("Div", old, divisors)
    return indexing.scatter(reduction, t, old, places, change)


@translates("CountUpTo ResourceCountUpTo")
def _count_up_to(t: Site, handle: Value, *, limit: int, T: str = "") -> Any:
    old = read(t, handle, order=LATE)
    new = assign(t, handle, t.provided(old, old < limit, f"reached the limit of {limit}") + np.ones((), t.dtype(old)))
    return t.b.identity(old, control=[new])


TAKEN.update(dict.fromkeys(["Assign", "IsVariableInitialized", "CountUpTo", "DestroyTemporaryVariable"], 1))
updates("StridedSliceAssign ResourceStridedSliceAssign", slices.with_slice)
for _name in ("Add", "Sub"):
    updates(f"Assign{_name} Assign{_name}VariableOp", partial(_combined, _name))
for _name in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
    _reduction = "none" if _name == "Update" else _name.lower()
    updates(f"Scatter{_name} ResourceScatter{_name}", partial(_rows_scattered, _reduction))
    if _name not in ("Mul", "Div"):
        updates(f"ScatterNd{_name} ResourceScatterNd{_name}", partial(indexing.scatter, _reduction))
