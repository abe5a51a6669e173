"""How an earlier version of an op spells the same thing, and what it cannot say though its schema would allow it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import define

from flowgraph.formats.export.draft import Inexpressible
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.op import Op, Schema
from flowgraph.ir.types import is_known, outline
from flowgraph.ops import standard
from flowgraph.ops.onnx_api import defs


@define
class Form:
    """A node as the file has it."""

    inputs: list[Value | None]
    attributes: dict[str, Any]


def _input_as_attribute(form: Form, index: int, name: str) -> Any:
    value = form.inputs.pop(index) if index < len(form.inputs) else None
    if value is not None and value.constant is None:
        raise Inexpressible(f"its {name} must be constant there")
    return None if value is None or value.constant is None else value.constant.tolist()


def _axes_as_attribute(form: Form) -> None:
    if axes := _input_as_attribute(form, 1, "axes"):
        form.attributes |= {"axes": tuple(axes), "noop_with_empty_axes": 0}


def _axis_as_attribute(form: Form) -> None:
    axis = _input_as_attribute(form, 2, "axis")
    form.attributes["axis"] = -2 if axis is None else axis


def _modes_for_two_dimensions(form: Form) -> None:
    if form.inputs[0] is None or form.inputs[0].ndim != 4:
        raise Inexpressible("its input must be known to have rank 4 there")
    mode = form.attributes["mode"]
    form.attributes["mode"] = mode if mode == "nearest" else f"bi{mode}"


def _unshifted_regions(form: Form) -> None:
    if form.attributes.pop("coordinate_transformation_mode") != "output_half_pixel":
        raise Inexpressible("it has no coordinate_transformation_mode there")


def _no_window_starts_in_padding(form: Form) -> None:
    """With `ceil_mode`, such a last window used to count."""
    sizes = np.array(form.attributes["kernel_shape"])
    strides, dilations = (np.array(form.attributes.get(name, 1)) for name in ("strides", "dilations"))
    last_pads = np.array(form.attributes.get("pads", [0] * 2 * len(sizes))[len(sizes) :])
    if form.attributes["ceil_mode"] and (last_pads + strides - 1 > (sizes - 1) * dilations).any():
        raise Inexpressible("its ceil_mode may give one more window there")


def _without(name: str, *values: str) -> Callable[[Form], None]:
    def refuse(form: Form) -> None:
        if form.attributes[name] in values:
            raise Inexpressible(f"its {name} cannot be {form.attributes[name]!r} there")

    return refuse


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare"
# Ops, the first opset that has them as they are now in some respect, and what to do below that.
_CHANGES: list[tuple[str, int, Callable[[Form], None]]] = [
    (" ".join(f"Reduce{name}" for name in _REDUCTIONS.split()), 18, _axes_as_attribute),
    ("AveragePool LpPool MaxPool", 22, _no_window_starts_in_padding),
    ("DFT", 20, _axis_as_attribute),
    ("GridSample", 20, _modes_for_two_dimensions),
    ("Pad", 19, _without("mode", "wrap")),
    ("Resize", 19, _without("coordinate_transformation_mode", "half_pixel_symmetric")),
    ("RoiAlign", 16, _unshifted_regions),
    ("ScatterElements ScatterND", 18, _without("reduction", "max", "min")),
    ("ScatterElements ScatterND", 29, _without("reduction", "mean")),
]


def version_at(op: Op, version: int) -> Op | None:
    """An op as an opset of its domain has it, if it does."""
    found = standard.record(op.name, op.domain, version) if defs.has(op.name, version, op.domain) else None
    return None if found is None or found.schema.deprecated else found


def form_at(node: Node, version: int) -> Form:
    """The node for an opset of its domain, checked against the schema there. Default attributes are left out."""
    if (op := version_at(node.op, version)) is None:
        raise Inexpressible("there is no such op there")
    form = Form(list(node.inputs), dict(node.attributes))
    for kinds, since, change in _CHANGES:
        if version < since and node.kind in kinds.split():
            change(form)
    while form.inputs and form.inputs[-1] is None:
        form.inputs.pop()
    for name, value in list(form.attributes.items()):
        declared = op.schema.attributes.get(name) or node.op.schema.attributes[name]
        if type(value) is type(declared.default) and repr(value) == repr(declared.default):
            del form.attributes[name]
        elif name not in op.schema.attributes:
            raise Inexpressible(f"it has no attribute {name!r} there")
    check_types(op.schema, form.inputs, node.outputs)
    return form


def check_types(schema: Schema, inputs: list[Value | None], outputs: list[Value]) -> None:
    for role, parameters, values in (("input", schema.inputs, inputs), ("output", schema.outputs, outputs)):
        if len(values) > len(parameters) and not (parameters and parameters[-1].arity == "variadic"):
            raise Inexpressible(f"it has no {role} {len(values) - 1} there")
        for index, value in enumerate(values):
            parameter = parameters[min(index, len(parameters) - 1)]
            allowed = schema.constraints[parameter.variable]
            if value is not None and is_known(value.type) and outline(value.type) not in allowed:
                raise Inexpressible(f"its {role} {parameter.name!r} cannot be {outline(value.type)} there")
