"""Schemas and type inference of the standard ops, from `onnx.defs`."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from flowgraph.ir.dtypes import NAMES, DType, from_code, name_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.op import Arity, Attribute, Op, Parameter, Schema
from flowgraph.ir.types import UNKNOWN, TensorType, Type, is_known, without_shape
from flowgraph.ops import protos
from flowgraph.ops.onnx_api import TensorProto, TypeProto, checker, defs, helper, shape_inference

_OPTIONS = defs.OpSchema.FormalParameterOption
_ARITIES: dict[object, Arity] = {
    _OPTIONS.Single: "single",
    _OPTIONS.Optional: "optional",
    _OPTIONS.Variadic: "variadic",
}
_KINDS = {"type_proto": "type", "type_protos": "types", "sparse_tensor": "any"}
_WORDS = {TensorProto.DataType.Name(code).lower(): name for code, name in NAMES.items()} | {"seq": "sequence"}
# Larger constants say nothing about shapes, and would be copied for every node that reads them.
_MOST_ELEMENTS = 64
_FLAGS = frozenset({"allowzero", "keepdims", "new_axis", "noop_with_empty_axes"})
_RESULT_DTYPES = frozenset({"dtype", "output_datatype", "output_dtype", "output_type"})


@cache
def record(name: str, domain: str, version: int) -> Op | None:
    """An op with its schema and type rule, and as yet no way to run."""
    try:
        found = defs.get_schema(name, version, domain)
    except (defs.SchemaError, TypeError):
        return None
    constraints = {
        each.type_param_str: frozenset(map(_outline, each.allowed_type_strs)) for each in found.type_constraints
    }
    for each in (*found.inputs, *found.outputs):
        constraints.setdefault(each.type_str, frozenset({_outline(each.type_str)}))
    schema = Schema(
        tuple(map(_parameter, found.inputs)),
        tuple(map(_parameter, found.outputs)),
        {name: _attribute(each) for name, each in found.attributes.items()},
        constraints,
        found.doc or "",
        found.deprecated,
    )
    return Op(domain, name, found.since_version, schema, infer)


def _parameter(formal: defs.OpSchema.FormalParameter) -> Parameter:
    return Parameter(formal.name, formal.type_str, _ARITIES[formal.option], formal.is_homogeneous)


def _attribute(formal: defs.OpSchema.Attribute) -> Attribute:
    kind = str(formal.type).rpartition(".")[2].lower()
    default = protos.attribute_from_proto(formal.default_value) if formal.default_value.type else None
    return Attribute(_KINDS.get(kind, kind), default, formal.required)


def _outline(spelling: str) -> str:
    """`seq(tensor(float))` as `sequence<float32>`."""
    bare = re.sub(r"\btensor\((\w+)\)", r"\1", spelling)
    return re.sub(r"\w+", lambda word: _WORDS.get(word[0], word[0]), bare).replace("(", "<").replace(")", ">")


def infer(node: Node) -> list[Type]:
    """ONNX's own inference for a node, which other type rules may amend."""
    _verify(node)
    if not all(is_known(value.type) for value in node.inputs if value is not None):
        return _by_type_variables(node)
    remembered = not any(map(_is_bulky, node.attributes.values()))
    inferred = (_ask_onnx if remembered else _ask_onnx.__wrapped__)(
        node.op,
        tuple(node.attributes.items()),
        tuple(None if value is None else _Operand.of(value) for value in node.inputs),
        len(node.outputs),
    )
    if not all(map(is_known, inferred)):
        inferred = tuple(each if is_known(each) else rough for each, rough in zip(inferred, _by_type_variables(node)))
    return list(inferred)


def _verify(node: Node) -> None:
    """Refuses what the schemas rule out only in prose, and where inference and kernels would otherwise disagree."""
    schema = node.op.schema
    if not node.outputs or (schema.inputs and schema.inputs[0].arity == "variadic" and not node.inputs):
        raise BuildError(f"it needs at least one {'input' if node.outputs else 'output'}.")
    for name, value in node.attributes.items():
        if name in _FLAGS and value not in (0, 1):
            raise BuildError(f"its attribute {name!r} must be 0 or 1, not {value}.")
        if name in _RESULT_DTYPES and value != schema.attributes[name].default:
            dtype, allowed = name_of(from_code(value)), schema.constraints[schema.outputs[0].variable]
            if not {dtype, f"sequence<{dtype}>"} & allowed:
                raise BuildError(f"its result cannot be {dtype}. Make {name!r} one of {', '.join(sorted(allowed))}.")


def _is_bulky(attribute: Any) -> bool:
    return isinstance(attribute, np.ndarray) or (isinstance(attribute, tuple) and len(attribute) > _MOST_ELEMENTS)


class _Operand(NamedTuple):
    """All that inference may read of an input, in a form that can be compared."""

    type: Type
    # The dtype, shape and bytes of a small numeric constant.
    constant: tuple[DType, tuple[int, ...], bytes] | None

    @classmethod
    def of(cls, value: Value) -> _Operand:
        known = value.constant
        if known is None or known.size > _MOST_ELEMENTS or known.dtype.hasobject:
            return cls(value.type, None)
        return cls(value.type, (known.dtype, known.shape, known.tobytes()))


@lru_cache(maxsize=4096)
def _ask_onnx(
    op: Op, attributes: tuple[tuple[str, Any], ...], operands: tuple[_Operand | None, ...], outputs: int
) -> tuple[Type, ...]:
    """Going through protobuf is slow, and a model asks the same few questions in every layer."""
    inputs = {f"in{index}": each for index, each in enumerate(operands) if each is not None}
    proto = helper.make_node(
        op.name,
        ["" if each is None else f"in{index}" for index, each in enumerate(operands)],
        [f"out{index}" for index in range(outputs)],
        domain=op.domain,
    )
    try:
        proto.attribute.extend(protos.attribute_to_proto(k, v, op.schema.attributes[k].kind) for k, v in attributes)
    except (ValueError, TypeError) as error:
        raise BuildError(f"an attribute is out of range: {error}.") from None
    constants = {name: each.constant for name, each in inputs.items() if each.constant is not None}
    schema = defs.get_schema(op.name, op.since, op.domain)
    # Shapes that clash are left to the run, since the node may lie in a branch that is not taken with such shapes.
    attempts: list[tuple[Callable[[Type], Type], dict[str, Any]]] = [
        (lambda type_: type_, constants),
        (without_shape, {}),
    ]
    # Some of ONNX's rules, such as that of Slice, take an optional input of unknown rank for an omitted one.
    misleading = any(
        each is not None and op.schema.input(index).arity == "optional" and each.type == without_shape(each.type)
        for index, each in enumerate(operands)
    )
    for blur, data in attempts[misleading:]:
        try:
            types = {name: protos.type_to_proto(blur(each.type)) for name, each in inputs.items()}
            tensors = {
                name: protos.tensor_to_proto(np.frombuffer(octets, dtype).reshape(shape))
                for name, (dtype, shape, octets) in data.items()
            }
            found = shape_inference.infer_node_outputs(schema, proto, types, tensors)
        except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError, IndexError):
            continue
        return tuple(protos.type_from_proto(found.get(name, TypeProto())) for name in proto.output)
    return (UNKNOWN,) * outputs


def _by_type_variables(node: Node) -> list[Type]:
    """The outputs' dtypes as far as the schema's type variables settle them."""
    schema = node.op.schema
    bound: dict[str, Type] = {
        variable: TensorType(from_code(code))
        for variable, allowed in schema.constraints.items()
        if len(allowed) == 1
        for code, name in NAMES.items()
        if name in allowed
    }
    for index, value in enumerate(node.inputs):
        if value is not None and is_known(value.type) and schema.input(index).homogeneous:
            bound[schema.input(index).variable] = without_shape(value.type)
    outputs = [schema.outputs[min(index, len(schema.outputs) - 1)] for index in range(len(node.outputs))]
    return [bound.get(each.variable, UNKNOWN) for each in outputs]
