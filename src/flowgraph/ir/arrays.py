"""Turning what users write into arrays, without ever changing a number silently."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from flowgraph.ir.dtypes import STRING, DType, as_dtype, kind_of, name_of

# Kernels also get and give numpy scalars, which behave as arrays of rank 0 and are many times faster.
Array = NDArray[Any]

_WIDENINGS = {"bool": ("bool", "int", "float", "complex"), "int": ("int", "float", "complex"),
              "float": ("float", "complex"), "complex": ("complex",), "string": ("string",)}  # fmt: skip
# The owners of the memory that no user can reach, by their ids.
_sealed: WeakValueDictionary[int, Array] = WeakValueDictionary()
# The last copy of each read-only array, by its address, shape and dtype.
_copies: WeakValueDictionary[tuple[Any, ...], Array] = WeakValueDictionary()


def to_array(data: Any, dtype: DType | None = None, *, exact: bool = False) -> Array:
    """`data` as an array, which may share its memory.

    Raises ValueError if `dtype` would not keep its kind or range or, with `exact`, would round it.
    """
    if isinstance(data, np.ndarray) and hasattr(data, "mask"):
        raise ValueError("it is a masked array, and graphs have no masks; fill it first")
    array = np.asarray(data)
    # numpy makes floats of a list in which only some integers need uint64.
    may_be_rounded = dtype == np.uint64 and array.dtype.kind == "f" and isinstance(data, list | tuple)
    if array.dtype.kind in "OUST" or may_be_rounded:
        array = _strings_or_numbers(np.asarray(data, dtype=object), dtype)
    if array.dtype.kind in "mM" or array.dtype.names:
        raise ValueError(f"{array.dtype} is not an element type")
    if dtype is None:
        dtype = as_dtype(array.dtype)
    if array.dtype == dtype:
        return array
    if array.size == 0:
        return np.empty(array.shape, dtype)
    if kind_of(dtype) not in _WIDENINGS.get(kind_of(array.dtype), ()):
        raise ValueError(f"{name_of(array.dtype)} does not convert to {name_of(dtype)} without loss; cast it first")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if kind_of(dtype) == "int":
            lost = converted.astype(array.dtype) != array
            lost |= (converted.astype(np.float64) < 0) != (array < 0)
        else:
            lost = np.isfinite(array) & ~np.isfinite(converted)
        if exact and not lost.any() and (rounded := (converted.astype(array.dtype) != array) & (array == array)).any():
            raise ValueError(f"the {name_of(array.dtype)} {array[rounded].flat[0]} would be rounded")
    if lost.any():
        raise ValueError(f"{array[lost].flat[0]} is out of the range of {name_of(dtype)}")
    return converted


def string_of(data: bytes) -> str:
    """A string may hold any bytes. Those that are not UTF-8 become lone surrogates, as in Python's file names."""
    return data.decode(errors="surrogateescape")


def bytes_of(string: str) -> bytes:
    return string.encode(errors="surrogateescape")


def holds_numpy(data: Any) -> bool:
    """Whether `data` has a dtype of its own, which Python's numbers and lists of them have not."""
    return any(map(holds_numpy, data)) if isinstance(data, list | tuple) else hasattr(data, "dtype")


def _strings_or_numbers(array: Array, dtype: DType | None) -> Array:
    items: list[Any] = [string_of(item) if isinstance(item, bytes) else item for item in array.flat]
    if all(isinstance(item, str) for item in items):
        return np.array([str(item) for item in items], STRING).reshape(array.shape)
    if odd := [item for item in items if not isinstance(item, int | float | np.number | np.bool_)]:
        raise ValueError(f"it holds {odd[0]!r:.40}, and a tensor holds only numbers or only strings")
    if dtype == np.uint64 and all(isinstance(item, int) and 0 <= item < 2**64 for item in items):
        return np.array(items, dtype).reshape(array.shape)
    wants_floats = dtype is not None and kind_of(dtype) == "float"
    try:
        numbers = np.array(items, np.float64 if wants_floats else None)
    except OverflowError:
        raise ValueError("it holds an integer that is out of the range of every float type") from None
    if numbers.dtype == STRING:
        raise ValueError(f"{max(items, key=abs)} is out of the range of every integer type")
    return numbers.reshape(array.shape)


def frozen_view(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def sealed(array: Array) -> Array:
    """A view of an array whose memory nobody else holds, such as a loaded weight. `frozen_copy` will share it."""
    owner = _owner(array)
    owner.flags.writeable = False
    _sealed[id(owner)] = owner
    return frozen_view(array)


def frozen_copy(array: Array) -> Array:
    """An array that nobody can change. Being read-only is not enough for that: it may be a view, or map a file."""
    if id(_owner(array)) in _sealed:
        return frozen_view(array)
    if array.flags.writeable or array.dtype.hasobject:
        return sealed(np.array(array, order="C"))
    # Weights are often mapped from a file and used many times. One copy serves for as long as they stay the same.
    key = (array.ctypes.data, array.shape, array.dtype)
    copy = _copies.get(key)
    if copy is None or not np.array_equal(copy.ravel().view(np.uint8), array.ravel().view(np.uint8)):
        copy = _copies[key] = np.array(array, order="C")
    return sealed(copy)


def as_token(array: Array) -> Any:
    """The form of an array that kernels work on fastest."""
    return array[()] if array.ndim == 0 and array.dtype != STRING else array
