"""The dtype in which numpy would compute. numpy itself is asked, so only Python's numbers adapt to their fellows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from flowgraph.builder.operands import Operand, adapts, constant_array, holds_tensors
from flowgraph.builder.scopes import users_line
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.dtypes import DType, as_dtype, kind_of, name_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.syntax import is_weak
from flowgraph.ops import registry

# Where an op lacks a dtype, the first of these that it has and that is wide enough stands in.
_STAND_INS = [np.dtype(name) for name in ("int32", "int64", "float64")]


def astype(b: Wiring, x: Operand, dtype: Any) -> Any:
    x = x if isinstance(x, Value) else as_tensor(b, x)
    return x if x.dtype is not None and x.dtype == as_dtype(dtype) else b.op("Cast", x, to=as_dtype(dtype))


def as_tensor(b: Wiring, x: Operand) -> Any:
    """As `np.asarray` makes an array. A tensor that stood for a Python number no longer does."""
    if isinstance(x, Value):
        return b.identity(x) if x.is_weak else x
    return np.stack([as_tensor(b, each) for each in x]) if holds_tensors(x) else b.literal(x)


def is_python_number(x: Operand) -> bool:
    # `np.float64` derives from `float`.
    return type(x) in (int, float, complex)


def dtype_of(x: Operand) -> DType | None:
    """None is only for a file's tensors, which come from ops that cannot run. For others a guess could be wrong."""
    if isinstance(x, Value) and x.dtype is None and users_line() is not None:
        raise BuildError(
            f"numpy's result depends on the dtype of {x!r}, which is not known. State it with `.astype(...)` or, for "
            "an op of your own, with `infer=`."
        )
    if isinstance(x, Value):
        return x.dtype
    return np.result_type(*(dtype_of(each) for each in x)) if holds_tensors(x) else constant_array(x).dtype


def kind(x: Operand) -> str | None:
    return None if (dtype := dtype_of(x)) is None else kind_of(dtype)


def is_whole(x: Operand) -> bool:
    return kind(x) in ("bool", "int")


def is_promotable(operands: Sequence[Operand]) -> bool:
    """numpy has no rules for strings, for types like bfloat16 and for unknown ones. Ops refuse a mix of those."""
    dtypes = [dtype_of(x) for x in operands if not is_python_number(x)]
    return all(dtype is not None and dtype.kind in "biufc" and dtype.type.__module__ == "numpy" for dtype in dtypes)


def converted(b: Wiring, x: Operand, dtype: DType) -> Any:
    if is_python_number(x) and not adapts(x, dtype):
        raise BuildError(f"{x!r:.60} is out of the range of {name_of(dtype)}. Widen the tensor with `.astype(...)`.")
    if not isinstance(x, Value):
        return astype(b, as_tensor(b, x), dtype) if holds_tensors(x) else b.literal(x, dtype)
    result = astype(b, x, dtype)
    if x.is_weak and result is not x and kind_of(dtype) == "int":
        # numpy refuses a Python integer that does not fit, and so does this division.
        fits = b.op("And", b.op("Equal", astype(b, result, x.dtype), x), b.op("Equal", result < 0, x < 0))
        return b.op("Div", result, astype(b, fits, dtype), name=f"the_integer_must_fit_in_{name_of(dtype)}")
    return result


def as_promoted(x: Operand) -> Any:
    """What stands for an operand in numpy's promotion: a Python number, or a dtype."""
    if isinstance(x, Value) and x.is_weak and x.dtype is not None:
        return x.dtype.type(0).item()
    return x if is_python_number(x) else dtype_of(x)


def promoted(b: Wiring, operands: Sequence[Operand]) -> list[Any]:
    """The operands in their common dtype."""
    if not operands or not is_promotable(operands):
        return list(operands)
    common = np.result_type(*map(as_promoted, operands))
    return [converted(b, x, common) for x in operands]


def resolved(b: Wiring, ufunc: np.ufunc, operands: Sequence[Operand]) -> list[Any]:
    """The operands in the dtypes that `ufunc` computes in."""
    if not is_promotable(operands):
        return list(operands)
    # Numbers among themselves have nothing to adapt to, and integers compare exactly.
    is_exact = all(map(is_weak, operands)) or ("ll->?" in ufunc.types and all(map(is_whole, operands)))
    seen = [x.dtype if is_exact and isinstance(x, Value) else as_promoted(x) for x in operands]
    given: list[Any] = [type(each) if is_python_number(each) else each for each in seen]
    try:
        dtypes = ufunc.resolve_dtypes((*given, None))
    except TypeError:
        names = " and ".join(name_of(np.dtype(each)) for each in given)
        raise BuildError(f"numpy has no `{ufunc.__name__}` of {names}. Convert with `.astype(...)`.") from None
    return [converted(b, x, dtype) for x, dtype in zip(operands, dtypes)]


def as_arrays(operands: Sequence[Operand]) -> list[Operand]:
    """For the functions in which a Python number does not adapt, since numpy first makes an array of it."""
    return [x if holds_tensors(x) else constant_array(x) for x in operands]


def in_any_dtype(b: Wiring, name: str, *operands: Operand, **attributes: Any) -> Any:
    """An op, also on the bools and integers that it lacks. Casting back wraps just as the narrow dtype would have."""
    schema = registry.resolve(name).schema
    variable, dtype = schema.input(0).variable, dtype_of(operands[0])
    allowed = schema.constraints.get(variable)
    if dtype is None or dtype.kind not in "biu" or allowed is None or name_of(dtype) in allowed:
        return b.op(name, *operands, **attributes)
    wide = next((each for each in _STAND_INS if each.name in allowed and each.itemsize >= dtype.itemsize), dtype)
    widened = [astype(b, x, wide) if schema.input(at).variable == variable else x for at, x in enumerate(operands)]
    result = b.op(name, *widened, **attributes)
    return astype(b, result, dtype) if schema.outputs[0].variable == variable else result


def number_adapts(number: Operand, dtype: DType | None) -> bool:
    """Whether a Python number, or a tensor that stands for one, can take a dtype."""
    return adapts(as_promoted(number), dtype)
