"""Values that hold nothing: empty lists, and stand-ins for what nothing reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import STRING
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.types import ListType, TensorType, Type


def empty_list(b: Wiring, element: TensorType) -> Value:
    sizes = element.shape and [size if isinstance(size, int) else -1 for size in element.shape]
    shape = None if sizes is None else b.literal(sizes, "int64")
    empty: Value = b.op("flowgraph.ListNew", None, shape, dtype=element.dtype)
    return empty


def blank(b: Wiring, type_: Type) -> Any:
    """Something of a type, to stand for a value that nothing reads."""
    match type_:
        case TensorType(dtype, shape):
            sizes = b.literal([size if isinstance(size, int) else 0 for size in shape or ()], "int64")
            return b.op("Expand", np.full((), "" if dtype == STRING else 0, dtype), sizes)
        case ListType(TensorType() as element):
            return empty_list(b, element)
    raise BuildError(f"A value of the type {type_} cannot be left out on one side of a branch. Use tensors.")
