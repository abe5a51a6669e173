"""The namespace of the Python array API standard, which `tensor.__array_namespace__()` gives.

Most of it is numpy's own, whose functions hand tensors over to the builder. It has no complex numbers and no `fft`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from flowgraph.builder.routines.ordering import ranking
from flowgraph.builder.routines.tools import one_of
from flowgraph.programs import arrays
from flowgraph.programs.function import staged

__array_api_version__ = "2024.12"

NUMPYS_OWN = """
abs acos acosh add all any argmax argmin asin asinh astype atan atan2 atanh bitwise_and bitwise_invert
bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor bool broadcast_arrays broadcast_to can_cast ceil clip
concat conj copysign cos cosh count_nonzero cumulative_prod cumulative_sum diff divide e empty_like equal exp
expand_dims expm1 finfo flip float32 float64 floor floor_divide from_dlpack full_like greater greater_equal hypot imag
inf int8 int16 int32 int64 isdtype isfinite isinf isnan less less_equal linalg log log10 log1p log2 logaddexp
logical_and logical_not logical_or logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis
multiply nan negative newaxis nextafter nonzero not_equal ones_like permute_dims pi positive pow prod real reciprocal
remainder repeat reshape result_type roll round searchsorted sign signbit sin sinh sqrt square squeeze stack std
subtract sum take take_along_axis tan tanh tensordot tile tril triu trunc uint8 uint16 uint32 uint64 unique_all
unique_counts unique_inverse unique_values unstack var vecdot where zeros_like __array_namespace_info__
""".split()  # noqa: SIM905
globals().update({name: getattr(np, name) for name in NUMPYS_OWN})


def _on_the_cpu(make: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(make)
    def with_device(*arguments: Any, device: str | None = None, **options: Any) -> Any:
        one_of("device", device, (None, "cpu"))
        return make(*arguments, **options)

    return with_device


arange, eye, full, linspace, ones, zeros, empty = (
    _on_the_cpu(getattr(arrays, name)) for name in ("arange", "eye", "full", "linspace", "ones", "zeros", "zeros")
)


@_on_the_cpu
def asarray(obj: Any, /, *, dtype: Any = None, copy: bool | None = None) -> Any:
    """A tensor cannot be changed, so a copy of one is as good as itself."""
    result = arrays.asarray(obj, dtype)
    return np.asarray(obj, dtype, copy=copy) if isinstance(result, np.ndarray) else result


def iinfo(type: Any, /) -> Any:
    return np.iinfo(np.result_type(type))


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    x = arrays.asarray(x)
    return np.take_along_axis(x, _ranking(x, axis, True), axis) if descending else np.sort(x, axis)


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    return _ranking(x, axis, descending)


_ranking = staged(lambda b, x, axis, descending: ranking(b, arrays.asarray(x), axis, descending), "argsort")
