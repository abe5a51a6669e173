"""Sources of values, the control-flow primitives, and ops that pass a value on."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.attributes import RESOURCE, VARIANT, dtype_of, shape_of, type_name
from flowgraph.formats.tensorflow.gating import waiting_for
from flowgraph.formats.tensorflow.list_constants import ListConstant
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.lists import sizes_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.types import ListType, Shape, TensorType

# Before this version of the format, a placeholder's empty shape meant an unknown one.
FIRST_WITH_SCALAR_PLACEHOLDERS = 22
# The attrs by which the drop-in tells what list a placeholder stands for.
ELEMENT_DTYPE, ELEMENT_SHAPE = "_element_dtype", "_element_shape"

# Each of these is one node with the same inputs and outputs.
_SAME = {
    "Identity RefIdentity Snapshot Copy CopyHost DeepCopy DebugGradientIdentity": ("Identity", "output"),
    "StopGradient PreventGradient": ("flowgraph.StopGradient", "output"),
    "Switch RefSwitch": ("flowgraph.Switch", "output_false output_true"),
    "Exit RefExit": ("flowgraph.Exit", "output"),
    "NextIteration RefNextIteration": ("flowgraph.NextIteration", "output"),
    "LoopCond": ("flowgraph.LoopCond", "output"),
    "ControlTrigger": ("flowgraph.ControlTrigger", ""),
    "NoOp": ("flowgraph.NoOp", ""),
    "Merge RefMerge": ("flowgraph.Merge", "output value_index"),
}


def _same(op: str, t: Site, *inputs: Value) -> Any:
    return t.b.op(op, *inputs)


for _names, (_op, _outputs) in _SAME.items():
    translates(_names, _op, outputs=_outputs)(_same)


@translates("Enter RefEnter")
def _enter(t: Site, x: Value, *, frame_name: str, is_constant: bool = False, parallel_iterations: int = 10) -> Any:
    # Each call of a function gets frames of its own.
    return t.b.enter(x, frame_name and t.scope.prefix + frame_name, is_constant, parallel_iterations)


@translates("_SwitchN", counted_by="num_outs")
def _switch_n(t: Site, x: Value, index: Value, *, num_outs: int) -> Any:
    """What a Case is lowered to. An index that is out of range selects the last port."""
    ports = []
    t.control_source = waiting_for(t.b, [x, index], t.controls)
    for port in range(num_outs - 1):
        x, taken = t.b.switch(x, index == port)
        ports.append(taken)
    return [*ports, x]


@translates("Const HostConst")
def _constant(t: Site, *, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return t.b.constant(value)
    dtype, shape, items = ListConstant.read(value, t.importer.library.decoder.tensor)
    found = t.op("flowgraph.ListNew", len(items), sizes_of(t, shape_of(shape)), dtype=dtype_of(type_name(dtype)))
    for position, item in enumerate(items):
        found = found if item is None else t.op("flowgraph.ListSet", found, position, item)
    return found


@translates("Placeholder")
def _placeholder(t: Site, *, dtype: str, shape: Shape | None = None) -> Any:
    if shape == () and t.importer.library.producer < FIRST_WITH_SCALAR_PLACEHOLDERS:
        shape = None
    if t.name.startswith("unused_control_flow_input"):
        raise BuildError("it is no input of the model, but was left behind by freezing")
    if dtype == RESOURCE:
        raise BuildError("it is a handle, which cannot be fed. Save the variable along with the graph")
    if dtype == VARIANT and (element := t.attr(ELEMENT_DTYPE)):
        return t.b.placeholder("input", ListType(TensorType(dtype_of(element), t.attr(ELEMENT_SHAPE))))
    return t.b.placeholder("input", dtype_of(dtype), shape)


@translates("PlaceholderWithDefault")
def _placeholder_with_default(t: Site, x: Value, *, shape: Shape | None = None) -> Any:
    type_ = TensorType(t.dtype(x), shape)
    if x.node.kind == "Constant" and not (x.node.controls or t.controls or t.scope.prefix):
        return t.b.placeholder("input", type_, default=x.constant)
    return t.op("flowgraph.EnsureShape", x, type=type_)


@translates("EnsureShape")
def _ensure_shape(t: Site, x: Value, *, shape: Shape | None) -> Any:
    if shape is None or (
        t.rank(x) == len(shape) and all(size is None or size == t.known_size(x, i) for i, size in enumerate(shape))
    ):
        return x
    return t.op("flowgraph.EnsureShape", x, type=TensorType(t.dtype(x), shape))


@translates("IdentityN", counted_by="T")
def _identity_n(t: Site, *inputs: Value) -> Any:
    return inputs


@translates("Assert", outputs="")
def _assert(t: Site, condition: Value, *data: Value) -> Any:
    return t.op("flowgraph.Assert", condition, *data)


@translates("CheckNumerics CheckNumericsV2")
def _check_numerics(t: Site, x: Value, *, message: str = "") -> Any:
    return t.provided(x, np.isfinite(x).all(), f"{message}: the tensor has NaN or infinite values")


@translates("Print")
def _print(t: Site, x: Value, *shown: Value) -> Any:
    """Prints nothing."""
    return x


@translates("PrintV2", outputs="")
def _print_v2(t: Site, text: Value) -> Any:
    """Prints nothing. It waits for the tensors that were to be formatted, since the formatting is not supported."""
    t.ignored.add(text)
    shown = text.node.wired_inputs() if text.node.op.name == "StringFormat" else [text]
    return t.b.op("flowgraph.NoOp", control=[waiting_for(t.b, shown, text.node.controls)])
