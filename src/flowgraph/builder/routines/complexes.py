"""Complex numbers as pairs of real tensors, which is how `np.fft` gives them. No op knows of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from flowgraph.builder.operands import Operand
from flowgraph.builder.routines.table import caller
from flowgraph.builder.routines.tools import whole_number
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.syntax import Syntax

_REMEDY = "Take its `.real`, its `.imag` or its `abs`"


class ComplexTensor(Syntax):
    """Both parts have one shape and one dtype."""

    def __init__(self, real: Any, imag: Any) -> None:
        self.parts, self.is_weak = (real, imag), False

    def conjugate(self) -> Any:
        return np.conjugate(self)

    conj = conjugate

    @property
    def shape(self) -> Any:
        return self.parts[0].shape

    @property
    def ndim(self) -> Any:
        return self.parts[0].ndim

    @property
    def dtype(self) -> Any:
        return np.result_type(self.parts[0].dtype, np.complex64)

    def __len__(self) -> int:
        return len(self.parts[0])

    def __repr__(self) -> str:
        return f"<a tensor of {self.dtype}>"

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise BuildError(f"A complex tensor cannot be an input or a result. {_REMEDY}.")


def parts_of(z: Operand) -> tuple[Any, Any]:
    """The imaginary part of a real operand is None."""
    if isinstance(z, ComplexTensor):
        return z.parts
    if isinstance(z, Value) or not np.iscomplexobj(z):
        return z, None
    return (z.real, z.imag) if type(z) is complex else (np.real(z), np.imag(z))


def _paired(real: Any, imag: Any) -> ComplexTensor:
    """Of parts that may have been computed from different operands."""
    real, imag = np.broadcast_arrays(real, imag)
    dtype = np.result_type(real, imag)
    return ComplexTensor(real.astype(dtype), imag.astype(dtype))


def _on_each_part(name: str, b: Wiring, z: Operand, *others: Any, **options: Any) -> Any:
    if not isinstance(z, ComplexTensor) or "dtype" in options or "initial" in options:
        raise BuildError(f"`{name}` does not work on complex tensors in this form. {_REMEDY}.")
    return ComplexTensor(*(caller(name)(b, part, *others, **options) for part in z.parts))


def _filled(z: Operand) -> tuple[Any, Any]:
    real, imag = parts_of(z)
    return real, 0 if imag is None else imag


def _sum(name: str, b: Wiring, *operands: Operand) -> Any:
    return _paired(*(caller(name)(b, *parts) for parts in zip(*map(_filled, operands))))


def _where(b: Wiring, condition: Operand, x: Operand, y: Operand) -> Any:
    return _paired(*(caller("where")(b, condition, *parts) for parts in zip(_filled(x), _filled(y))))


def _product(name: str, b: Wiring, x: Operand, y: Operand) -> Any:
    (p, q), (r, s), times = parts_of(x), parts_of(y), partial(caller(name), b)
    if q is None or s is None:
        return ComplexTensor(times(p, r), times(p, s) if q is None else times(q, r))
    return ComplexTensor(times(p, r) - times(q, s), times(p, s) + times(q, r))


def _quotient(b: Wiring, x: Operand, y: Operand) -> Any:
    (p, q), (r, s) = _filled(x), parts_of(y)
    if s is None:
        return ComplexTensor(p / r, q / r)
    # Unlike the square of the size, the size itself neither overflows nor underflows.
    size = abs(y)
    r, s = r / size, s / size
    return ComplexTensor((p * r + q * s) / size, (q * r - p * s) / size)


def _power(b: Wiring, z: Any, exponent: Operand) -> Any:
    if (count := whole_number("exponent", exponent, 1)) == 1:
        return z
    root = _power(b, z, count // 2)
    return root * root * z if count % 2 else root * root


_LINEAR = """ndarray.getitem copy cumsum diff expand_dims fft.fftshift fft.ifftshift flip matrix_transpose mean moveaxis
    negative positive ravel reshape roll squeeze sum swapaxes take transpose"""
# What the functions do if an operand is complex.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_on_each_part, name) for name in _LINEAR.split()},
    **{name: partial(_sum, name) for name in ("add", "subtract")},
    **{name: partial(_product, name) for name in ("multiply", "matmul", "dot", "outer")},
    "absolute": lambda b, z: np.hypot(*z.parts),
    "angle": lambda b, z, deg=False: np.arctan2(z.imag, z.real) * (180 / np.pi if deg else 1),
    "conjugate": lambda b, z: ComplexTensor(z.real, -z.imag),
    "divide": _quotient,
    "exp": lambda b, z: ComplexTensor(np.cos(z.imag), np.sin(z.imag)) * np.exp(z.real),
    "imag": lambda b, z: z.parts[1],
    "power": _power,
    "real": lambda b, z: z.parts[0],
    "size": lambda b, z, axis=None: np.size(z.real, axis),
    "square": lambda b, z: z * z,
    "where": _where,
}


def complex_caller(name: str) -> Callable[..., Any]:
    if name not in _FUNCTIONS and not name.startswith("fft."):
        raise BuildError(f"`{name}` does not work on complex tensors. {_REMEDY}.")
    return _FUNCTIONS.get(name) or caller(name)
