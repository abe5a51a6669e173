"""Users' own ops."""

from __future__ import annotations

import inspect
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from attrs import field, frozen

from flowgraph.ir.arrays import Array, frozen_view, to_array
from flowgraph.ir.dtypes import STRING, DType, as_dtype, kind_of, name_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.op import Call, Emitter, Kernel, Op, Schema, TypeRule
from flowgraph.ir.syntax import INFERRING
from flowgraph.ir.types import UNKNOWN, OptionalType, SequenceType, TensorType, Type, without_shape
from flowgraph.ops import registry, signatures
from flowgraph.ops.composite import infer_composite, prepare_composite
from flowgraph.ops.registry import Function

# The most elements of an input to a trial call.
_MOST_SAMPLED = 2**20


def register(
    name: str,
    *,
    domain: str = "custom",
    since: int = 1,
    outputs: int = 1,
    signature: str | None = None,
    types: Mapping[str, Iterable[Any]] | None = None,
    infer: TypeRule | None = None,
    derivative: Callable[..., Any] | None = None,
    deterministic: bool = True,
    expand: bool = False,
    composite: bool = False,
    decomposition: Callable[..., Any] | None = None,
) -> Callable[[Function], Function]:
    """Registers a numpy function as an op.

    Its positional parameters are the inputs and its keyword-only ones the attributes. `signature`, such as
    `"x: T, scale?: T -> y: T"`, and `types`, such as `{"T": ["float32"]}`, constrain the dtypes, and `infer(node)` may
    return the results' types. A result whose dtype is not declared has the first input's, unless a trial call shows
    that it needs another. With `expand`, the function is a body instead: it takes a builder first, then tensors, and
    returns the tensors that replace the node. With `composite` it is written in the same way, but the node stays, and
    its types, kernel, native code, derivative and export all follow. `decomposition` is such a function for an op
    that has a numpy kernel too.
    """
    if not (isinstance(name, str) and name.isidentifier()):
        raise BuildError(f'{name!r:.60} cannot be the name of an op. Write, for example, `@register("Cube")`.')
    if not (isinstance(since, int) and isinstance(outputs, int) and since > 0 and outputs > 0):
        raise BuildError(f"Cannot register {name}: `since` and `outputs` must be integers from 1 up.")
    if expand + composite + (decomposition is not None) > 1:
        raise BuildError(f"Cannot register {name}: give only one of `expand`, `composite` and `decomposition`.")
    domain = registry.canonical(domain)

    def decorate(function: Function) -> Function:
        if (known := registry.find(name, domain, None)) and not _is_custom(known):
            raise BuildError(f"{known.full_name} is already registered. Give your op another name or domain.")
        try:
            text = signature or _signature_of(function, int(expand or composite), outputs)
            schema = _schema_of(function, text, types or {})
        except (BuildError, TypeError, ValueError) as error:
            raise BuildError(f"Cannot register {name}: {error}") from None
        identity, parts = (domain, name, since, schema), function if composite else decomposition
        registry.add(_Definition(*identity, function, infer, derivative, deterministic, expand, parts).op())
        return function

    return decorate


def unregister(name: str, *, domain: str = "custom", since: int | None = None) -> None:
    """Removes an op of your own: one version, or all. Graphs that hold it keep working."""
    known = registry.find(name, registry.canonical(domain), None)
    if known is None or not _is_custom(known):
        raise BuildError(f"{name!r} in the domain {domain!r} is not an op that you registered.")
    registry.remove(known.domain, name, since)


def _is_custom(op: Op) -> bool:
    return op.remake is not None


def _signature_of(function: Kernel, skipped: int, outputs: int) -> str:
    names = []
    for name, each in list(inspect.signature(function).parameters.items())[skipped:]:
        if each.kind is each.VAR_POSITIONAL:
            names.append(f"{name}*")
        elif each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            names.append(f"{name}{'' if each.default is each.empty else '?'}: {name}")
    return ",".join(names) + "->" + ",".join(f"y{index}" for index in range(outputs))


def _schema_of(function: Kernel, signature: str, types: Mapping[str, Iterable[Any]]) -> Schema:
    parameters = r"(\w+\??(:\w+)?,)*\w+[?*]?(:\w+)?"
    if not re.fullmatch(f"({parameters})?->{parameters}", signature.replace(" ", "")):
        raise ValueError(f"{signature!r} is not a signature. Write one like 'x: T, scale?: T, rest*: T -> y: T'.")
    constraints = {variable: frozenset(map(_outline, allowed)) for variable, allowed in types.items()}
    schema = signatures.schema(
        signature, constraints, signatures.attributes_of(function), inspect.getdoc(function) or ""
    )
    variables = {each.variable for each in (*schema.inputs, *schema.outputs)}
    if unknown := sorted(constraints.keys() - variables):
        raise ValueError(f"`types` names {unknown[0]!r}, but the type variables are {sorted(variables)}.")
    return schema


def _outline(allowed: Any) -> str:
    return allowed if isinstance(allowed, str) and "<" in allowed else name_of(as_dtype(allowed))


def _declared_type(node: Node, port: int) -> Type | None:
    """What the signature says of an output: it is like an input of its type variable, or has the one dtype allowed."""
    schema = node.op.schema
    variable = schema.outputs[min(port, len(schema.outputs) - 1)].variable
    for index, value in enumerate(node.inputs):
        if value is not None and schema.input(index).variable == variable:
            return without_shape(value.type)
    dtype = signatures.only_dtype(schema, variable)
    return None if dtype is None else TensorType(dtype)


def _sample(value: Value) -> Array:
    """Ones that could be an input, for a trial call."""
    if value.constant is not None:
        return value.constant
    shape = [
        size if isinstance(size, int) else 2 for size in ((2,) if value.static_shape is None else value.static_shape)
    ]
    shape = shape if math.prod(shape) <= _MOST_SAMPLED else [min(size, 2) for size in shape]
    return np.full(shape, "1" if value.dtype == STRING else 1, value.dtype)


@frozen(eq=False)
class _Definition:
    """What a user has said about an op. It pickles whenever their functions do."""

    domain: str
    name: str
    since: int
    schema: Schema
    function: Kernel
    rule: TypeRule | None
    derivative: Callable[..., Any] | None
    deterministic: bool
    expand: bool
    # It is `function` itself if the op has no kernel.
    decomposition: Callable[..., Any] | None
    # The results' dtypes by the inputs' dtypes and the attributes. Keeping them makes inference repeatable.
    trials: dict[str, list[DType]] = field(factory=dict)

    def op(self) -> Op:
        prepare, body = (None, self.body) if self.expand else (self.prepare, None)
        identity = (self.domain, self.name, self.since, self.schema)
        op = Op(*identity, self.infer, prepare, body, self.deterministic, self.derivative, remake=self.op)
        op.decomposition = None if self.decomposition is None else self.decompose
        if self.decomposition is self.function and self.rule is None:
            op.infer, op.prepare = infer_composite, prepare_composite
        return op

    def infer(self, node: Node) -> Sequence[Type]:
        if self.rule is None:
            return [_declared_type(node, port) or self._found_type(node, port) for port in range(len(node.outputs))]
        token = INFERRING.set(True)
        try:
            types = self.rule(node)
        except BuildError:
            raise
        except Exception as error:
            raise BuildError(f"its `infer` function raised {error!r}.") from error
        finally:
            INFERRING.reset(token)
        listed = isinstance(types, list | tuple) and all(isinstance(each, Type) for each in types)
        if not listed or len(types) < len(node.outputs):
            raise BuildError(f"its `infer` function returned {types!r:.80}. Return a list with a type for each output.")
        return types

    def _found_type(self, node: Node, port: int) -> Type:
        """The type of the first input, unless that cannot hold what a trial call returns."""
        first, dtypes = node.optional_input(0), self._trial(node)
        if port < len(dtypes) and (first is None or first.dtype is None or not _holds(first.dtype, dtypes[port])):
            return TensorType(dtypes[port])
        return UNKNOWN if first is None else without_shape(first.type)

    def _trial(self, node: Node) -> list[DType]:
        if not self.deterministic or any(value is not None and value.dtype is None for value in node.inputs):
            return []
        key = repr([[None if value is None else value.dtype for value in node.inputs], node.attributes])
        if key not in self.trials:
            self.trials[key] = []
            # If it fails on made-up inputs, a run still refuses to round its results.
            with suppress(Exception), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                samples = [None if value is None else _lent(_sample(value)) for value in node.inputs]
                returned = registry.bind(self.function)(node)(*samples)
                self.trials[key] = [to_array(each).dtype for each in (returned if self._has_several else [returned])]
        return self.trials[key]

    @property
    def _has_several(self) -> bool:
        return [each.arity for each in self.schema.outputs] != ["single"]

    def body(self, b: Emitter, call: Call) -> Any:
        return self.function(b, *call.inputs, **call.attributes)

    def decompose(self, b: Emitter, call: Call) -> Any:
        assert self.decomposition is not None
        try:
            return registry.bind_body(self.decomposition)(b, call)
        except BuildError:
            raise
        except Exception as error:
            raise BuildError(f"its decomposition raised {error!r}.") from error

    def prepare(self, node: Node) -> Kernel:
        # Only a result whose dtype the user has declared may be rounded to it.
        keepers = [
            partial(_kept, type_=value.type, exact=self.rule is None and _declared_type(node, value.port) is None)
            for value in node.outputs
        ]
        prepare = prepare_composite if self.decomposition is self.function else registry.bind(self.function)
        return partial(_guarded, prepare(node), keepers, self._has_several)


def _holds(dtype: DType, other: DType) -> bool:
    """Whether a dtype has every value of another. To numpy, float64 has every int64."""
    is_too_short = kind_of(other) == "int" and kind_of(dtype) != "int" and dtype.itemsize <= other.itemsize
    return dtype == other or (dtype != STRING and np.can_cast(other, dtype) and not is_too_short)


def _guarded(function: Kernel, keepers: Sequence[Callable[[Any], Any]], several: bool, *inputs: Any) -> Any:
    """Holds a user's kernel to what engines assume: it changes no input, and its results have the inferred types."""
    returned = function(*map(_lent, inputs))
    if several and not (isinstance(returned, tuple | list) and len(returned) >= len(keepers)):
        raise TypeError(f"it must return a tuple of {len(keepers)} results, but returned {returned!r:.60}")
    results = tuple(keep(each) for keep, each in zip(keepers, returned if several else [returned]))
    return results[0] if len(keepers) == 1 else results


def _lent(given: Any) -> Any:
    if isinstance(given, np.ndarray | np.generic):
        return frozen_view(np.asarray(given))
    if isinstance(given, Sequence):
        return tuple(map(_lent, given))
    return dict(given) if isinstance(given, dict) else given


def _kept(result: Any, type_: Type, exact: bool) -> Any:
    match type_:
        case OptionalType(element):
            return None if result is None else _kept(result, element, exact)
        case SequenceType(element):
            return [_kept(each, element, exact) for each in result]
        case _ if not (isinstance(type_, TensorType) or type_ == UNKNOWN):
            return result
    try:
        array = to_array(result, type_.dtype if isinstance(type_, TensorType) else None, exact=exact)
        if isinstance(type_, TensorType) and not type_.admits(array.shape):
            raise ValueError(f"its shape is {array.shape}")
    except ValueError as error:
        raise TypeError(f"its result is not the {type_} expected: {error}; `infer=` declares an op's types") from None
    # The kernel may fill the same buffer again on its next call.
    return array.copy()
