"""A compact way to write the schemas that do not come from `onnx.defs`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from flowgraph.ir.dtypes import DType, as_dtype
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Arity, Attribute, Kernel, Op, Parameter, Schema, Trait, TypeRule
from flowgraph.ir.types import Type
from flowgraph.ops import registry
from flowgraph.ops.composite import infer_composite, prepare_composite
from flowgraph.ops.registry import OWN, Function

BOOLS = frozenset({"bool"})
STRINGS = frozenset({"string"})
INDEXES = frozenset({"int32", "int64"})
SIGNED = INDEXES | {"int8", "int16"}
INTEGERS = SIGNED | {"uint8", "uint16", "uint32", "uint64"}
FLOATS = frozenset({"bfloat16", "float16", "float32", "float64"})
NUMBERS = INTEGERS | FLOATS

_ARITIES: dict[str, Arity] = {"?": "optional", "*": "variadic"}
_KINDS = {bool: "int", int: "int", float: "float", str: "string", np.ndarray: "tensor"}
_ANNOTATED_KINDS = {
    "int": "int", "bool": "int", "float": "float", "str": "string", "Type": "type",
    "Array": "tensor", "np.ndarray": "tensor", "numpy.ndarray": "tensor",
}  # fmt: skip


def parameters(text: str) -> tuple[Parameter, ...]:
    """Parses `"x: T, axes?: I, rest*: T"`. A parameter without a type variable has one to itself."""
    found = []
    for entry in filter(None, text.replace(" ", "").split(",")):
        marked, _, variable = entry.partition(":")
        name = marked.rstrip("?*")
        found.append(Parameter(name, variable or name, _ARITIES.get(marked[-1], "single"), bool(variable)))
    return tuple(found)


def schema(
    signature: str,
    constraints: Mapping[str, frozenset[str]] | None = None,
    attributes: Mapping[str, Attribute] | None = None,
    doc: str = "",
) -> Schema:
    """A schema from a signature such as `"data: T, pred: B -> false: T, true: T"`."""
    inputs, outputs = signature.split("->")
    return Schema(parameters(inputs), parameters(outputs), attributes or {}, constraints or {}, doc)


def only_dtype(schema: Schema, variable: str) -> DType | None:
    allowed = list(schema.constraints.get(variable, ()))
    is_one_tensor_type = len(allowed) == 1 and "<" not in allowed[0]
    return as_dtype(allowed[0]) if is_one_tensor_type else None


def attributes_of(function: Callable[..., Any]) -> dict[str, Attribute]:
    """A kernel's keyword-only parameters, with the kinds that their annotations or defaults show."""
    found = {}
    for name, each in inspect.signature(function).parameters.items():
        if each.kind is each.KEYWORD_ONLY and name != "outputs":
            annotation = (
                each.annotation if isinstance(each.annotation, str) else inspect.formatannotation(each.annotation)
            )
            annotation = annotation.removesuffix(" | None")
            element = annotation.removeprefix("tuple[").removesuffix(", ...]")
            kind = _KINDS.get(type(each.default), "any")
            if element in _ANNOTATED_KINDS:
                kind = _ANNOTATED_KINDS[element] + "s" * (element != annotation)
            required = each.default is each.empty
            found[name] = Attribute(kind, None if required else each.default, required)
    return found


def own_op(
    name: str,
    signature: str,
    infer: TypeRule,
    *,
    domain: str = OWN,
    deterministic: bool = True,
    traits: Trait = Trait.NONE,
    **constraints: frozenset[str],
) -> Callable[[Function], Function]:
    """Registers a kernel as an op that `onnx.defs` does not have. Its keywords are the attributes."""

    def decorate(function: Function) -> Function:
        described = schema(signature, constraints, attributes_of(function), inspect.getdoc(function) or "")
        prepare: Callable[[Node], Kernel] = registry.trimmed(registry.bind(function))
        registry.add(Op(domain, name, 1, described, infer, prepare, deterministic=deterministic, traits=traits))
        return function

    return decorate


def like_first_input(node: Node) -> list[Type]:
    return [node.input(0).type] * len(node.outputs)


def composite_op(
    name: str, signature: str, *, domain: str = OWN, traits: Trait = Trait.NONE, **constraints: frozenset[str]
) -> Callable[[Function], Function]:
    """`own_op` for a decomposition, from which the op's type rule and kernel follow."""

    def decorate(function: Function) -> Function:
        described = schema(signature, constraints, attributes_of(function), inspect.getdoc(function) or "")
        parts = registry.bind_body(function)
        registry.add(
            Op(domain, name, 1, described, infer_composite, prepare_composite, traits=traits, decomposition=parts)
        )
        return function

    return decorate
