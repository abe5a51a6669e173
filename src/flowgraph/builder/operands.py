"""Turning what users pass to the builder into arrays, shapes and calls, or into a message."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array, holds_numpy, to_array
from flowgraph.ir.dtypes import INT64, DType, as_dtype
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.op import Schema
from flowgraph.ir.types import Dimension, ListType, SequenceType, Shape, TensorType
from flowgraph.ops.signatures import only_dtype

# A tensor, or a Python or numpy literal.
Operand = Any
# The inputs that an op puts into the sequence or list that is its first input.
_ITEMS = frozenset({"tensor", "item"})


def constant_array(data: Operand, dtype: Any = None) -> Array:
    if isinstance(data, Node):
        raise BuildError(f"{data} is a node, and not a tensor. Use one of its `outputs`.")
    try:
        return to_array(data, None if dtype is None else as_dtype(dtype))
    except ValueError as error:
        raise BuildError(f"{data!r:.60} cannot be a constant: {error}.") from None
    except BuildError:
        if isinstance(data, Value) or not holds_tensors(data):
            raise
        raise BuildError(
            f"{data!r:.80} is several tensors, where one is needed. Pick one, such as a port of a Switch; pass each by "
            "itself, with `*`; or join them with `fg.asarray`."
        ) from None


def adapts(data: Operand, dtype: DType | None) -> bool:
    """Whether a literal may take a fellow's dtype. Python's numbers may be rounded for that, and numpy's may not."""
    try:
        to_array(data, dtype, exact=holds_numpy(data))
    except ValueError:
        return False
    return dtype is not None


def literal_arrays(schema: Schema, operands: Sequence[Operand]) -> dict[int, Array]:
    """The Python and numpy operands by position, each with the dtype of its fellows if it fits.

    Fellows are operands of one type variable. If none is a tensor, they take the dtype of the widest kind among them.
    """
    variables = [schema.input(index).variable for index in range(len(operands))]
    dtypes: dict[str, DType] = {}
    arrays: dict[int, Array] = {}
    for index, operand in enumerate(operands):
        if isinstance(operand, Value):
            if operand.dtype is not None:
                dtypes[variables[index]] = operand.dtype
        elif operand is not None:
            arrays[index] = constant_array(operand)
            if arrays[index].size == 0 and not isinstance(operand, np.ndarray):
                # numpy makes floats of `[]`, but an empty list is nearly always a shape or axes.
                arrays[index] = arrays[index].astype(INT64)
    for index in sorted(arrays, key=lambda index: arrays[index].dtype.kind != "f"):
        variable, is_item = variables[index], schema.input(index).name in _ITEMS
        for dtype in (dtypes.get(variable), only_dtype(schema, variable), _held(operands[0]) if is_item else None):
            if dtype is not None and adapts(operands[index], dtype):
                arrays[index] = to_array(arrays[index], dtype)
                break
        dtypes.setdefault(variable, arrays[index].dtype)
    return arrays


def _held(container: Operand) -> DType | None:
    if isinstance(container, Value) and isinstance(container.type, SequenceType | ListType):
        element = container.type.element
        return element.dtype if isinstance(element, TensorType) else None
    return None


def is_list(given: Any) -> bool:
    return isinstance(given, Sequence) or (isinstance(given, np.ndarray) and given.ndim > 0)


def holds_tensors(given: Any) -> bool:
    """Whether it is a tensor, or nested lists that have one."""
    return isinstance(given, Value) or (isinstance(given, list | tuple) and any(map(holds_tensors, given)))


def listed(given: Any) -> list[Any]:
    """numpy takes one axis or size where it takes a list of them."""
    return list(given) if is_list(given) else [given]


def declared_shape(name: str, shape: Sequence[Dimension] | None) -> Shape | None:
    # The `shape` of a tensor stands for what is known of it.
    shape = getattr(shape, "static_shape", shape) if isinstance(shape, Sequence) else shape
    if shape is None:
        return None
    problem = BuildError(f"The shape of {name!r} is {shape!r}. Give a tuple of sizes, names or None.")
    if isinstance(shape, str):
        raise problem
    try:
        sizes = [size if size is None or isinstance(size, str) else operator.index(size) for size in shape]
    except TypeError:
        raise problem from None
    return tuple(None if isinstance(size, int) and size < 0 else size for size in sizes)


def call(function: Callable[..., Any], requirement: str, /, *arguments: Any, **options: Any) -> Any:
    """Calls a function. If it does not take these arguments, the error states the `requirement`."""
    try:
        return function(*arguments, **options)
    except TypeError as error:
        # An error from inside the function has a further frame in its traceback, and is the function's own.
        if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
            raise
        raise BuildError(f"{requirement}: {str(error).rpartition('() ')[2]}.") from None
