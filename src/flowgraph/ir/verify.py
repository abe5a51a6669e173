"""Holding a node to its op's schema. Each function raises a BuildError that the caller completes with the node."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from flowgraph.ir.arrays import frozen_copy, to_array
from flowgraph.ir.dtypes import as_dtype, code_of
from flowgraph.ir.errors import BuildError, count, suggest
from flowgraph.ir.op import Parameter, Schema
from flowgraph.ir.types import Type, is_known, outline

DTYPE_ATTRIBUTES = frozenset({"to", "dtype", "output_dtype", "output_datatype"})


def _instance_of(kind: Any) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError
        return value

    return check


def _detached(value: Any) -> Any:
    """A value of any kind, without the arrays and containers that its giver could still change."""
    if type(value) in (list, tuple):
        return type(value)(map(_detached, value))
    if type(value) is dict:
        return {key: _detached(each) for key, each in value.items()}
    return frozen_copy(value) if type(value) in (np.ndarray, np.memmap) else value


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "int": lambda value: int(value) if isinstance(value, np.bool_) else int(operator.index(value)),
    "float": lambda value: float(_instance_of(int | float | np.number)(value)),
    "string": _instance_of(str),
    "tensor": lambda value: frozen_copy(to_array(value)),
    "type": _instance_of(Type),
}
# A list that is in its canonical form already is kept, since it may be very long.
_ELEMENT_TYPES = {"ints": int, "floats": float, "strings": str}


def verify_attributes(schema: Schema, given: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes in their canonical Python types, with the defaults filled in."""
    attributes = {name: each.default for name, each in schema.attributes.items() if each.default is not None}
    for name, value in given.items():
        if name not in schema.attributes:
            valid = ", ".join(schema.attributes) or "none"
            raise BuildError(f"it has no attribute {name!r}.{suggest(name, schema.attributes)} It takes: {valid}.")
        if value is not None:
            attributes[name] = _convert(name, schema.attributes[name].kind, value)
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in attributes:
            raise BuildError(f"it needs the attribute {name!r}, of kind {attribute.kind}.")
    return attributes


def _convert(name: str, kind: str, value: Any) -> Any:
    if kind == "int" and name in DTYPE_ATTRIBUTES and not isinstance(value, int | np.integer):
        return code_of(as_dtype(value))
    if type(value) is tuple and set(map(type, value)) == {_ELEMENT_TYPES.get(kind)}:
        return value
    convert = _CONVERTERS.get(kind.removesuffix("s"), _detached)
    try:
        if kind.endswith("s"):
            return tuple(map(convert, _instance_of(list | tuple | range | np.ndarray)(value)))
        return convert(value)
    except (TypeError, ValueError):
        raise BuildError(f"its attribute {name!r} must be of kind {kind}, not {value!r:.60}.") from None


def verify_count(parameters: Sequence[Parameter], given: int, what: str) -> None:
    least = max((i + 1 for i, each in enumerate(parameters) if each.arity == "single"), default=0)
    if given < least or (given > len(parameters) and not (parameters and parameters[-1].arity == "variadic")):
        marks = {"single": "", "optional": " (optional)", "variadic": "..."}
        expected = ", ".join(each.name + marks[each.arity] for each in parameters) or "none"
        raise BuildError(f"it is given {count(given, what)}, but its {what}s are: {expected}.")


def verify_inputs(schema: Schema, types: Sequence[Type | None]) -> None:
    """Checks the inputs' number and dtypes. None is an omitted input."""
    verify_count(schema.inputs, len(types), "input")
    bound: dict[str, tuple[int, str]] = {}
    for index, type_ in enumerate(types):
        parameter = schema.input(index)
        if type_ is None:
            if parameter.arity != "optional" and parameter.homogeneous:
                raise BuildError(f"input {index} ({parameter.name}) is not optional, so it cannot be omitted.")
            continue
        if not is_known(type_):
            continue
        given, allowed = outline(type_), schema.constraints.get(parameter.variable)
        if allowed is not None and given not in allowed:
            raise BuildError(
                f"input {index} ({parameter.name}) is {given}, but must be {_choices(allowed)}. "
                "Convert it, for example with `.astype(...)`."
            )
        if parameter.homogeneous:
            first, expected = bound.setdefault(parameter.variable, (index, given))
            if given != expected:
                raise BuildError(
                    f"input {first} is {expected} and input {index} is {given}, but they must have the same dtype. "
                    "Convert one with `.astype(...)`."
                )


def _choices(allowed: frozenset[str]) -> str:
    names = sorted(allowed, key=lambda name: (len(name), name))
    return names[0] if len(names) == 1 else f"one of {', '.join(names[:14])}{', ...' if len(names) > 14 else ''}"
