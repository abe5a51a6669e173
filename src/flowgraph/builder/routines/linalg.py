"""`np.linalg`: systems, factorizations and norms. The last two axes are the matrix."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from flowgraph.builder.operands import Operand
from flowgraph.builder.promotion import as_tensor, dtype_of, promoted
from flowgraph.builder.routines.table import Lifted, routine
from flowgraph.builder.routines.tools import Axis, axes_in, floats, one_of, positions, rank, require, whole_number
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value


class EighResult(NamedTuple):
    eigenvalues: Value
    eigenvectors: Value


class QRResult(NamedTuple):
    Q: Value
    R: Value


class SlogdetResult(NamedTuple):
    sign: Value
    logabsdet: Value


class SVDResult(NamedTuple):
    U: Value
    S: Value
    Vh: Value


def _real(b: Wiring, x: Any) -> Any:
    if dtype_of(x := floats(b, x)) not in (np.float32, np.float64):
        raise BuildError(f"`np.linalg` has no routines for {x!r}. Convert it with `.astype('float32')`.")
    return x


def _matrix(b: Wiring, x: Any) -> Any:
    if x.ndim is not None:
        rank(x, 2)
    return _real(b, x)


def _square(b: Wiring, x: Any) -> Any:
    rank(x, 2)
    return require(b, x, x.shape[-1] == x.shape[-2], "the matrix must be square")


def _identity(b: Wiring, x: Any) -> Any:
    places = positions(b, x.shape[-1])
    return (places[:, None] == places).astype(x.dtype)


@routine("linalg.solve")
def _solve(b: Wiring, x: Lifted, y: Lifted) -> Any:
    x, y = promoted(b, [_real(b, x), _real(b, y)])
    return b.op("Solve", x, y[:, None])[..., 0] if rank(y, 1) == 1 else b.op("Solve", x, y)


@routine("linalg.inv")
def _inv(b: Wiring, x: Lifted) -> Any:
    return _solve(b, x, _identity(b, _matrix(b, x)))


@routine("linalg.cholesky")
def _cholesky(b: Wiring, x: Lifted, *, upper: bool = False) -> Any:
    return _cholesky(b, x.mT).mT if upper else b.op("Cholesky", _matrix(b, x))


@routine("linalg.det")
def _det(b: Wiring, x: Lifted) -> Any:
    return b.op("Det", _matrix(b, x))


@routine("linalg.slogdet")
def _slogdet(b: Wiring, x: Lifted) -> Any:
    return SlogdetResult(*b.op("flowgraph.LogDet", _matrix(b, x)))


@routine("linalg.matrix_power")
def _matrix_power(b: Wiring, x: Lifted, n: int) -> Any:
    x, count, factors = _square(b, x), abs(whole_number("n", n)), []
    x = _inv(b, x) if n < 0 else x
    for bit in range(count.bit_length()):
        x = x @ x if bit else x
        factors += [x] * (count >> bit & 1)
    return reduce(np.matmul, factors) if factors else np.broadcast_to(_identity(b, x), np.shape(x))


def _padded(x: Any, height: Operand, width: Operand) -> Any:
    return np.pad(x, [*[(0, 0)] * (x.ndim - 2), (0, height - x.shape[-2]), (0, width - x.shape[-1])])


def _extended(b: Wiring, columns: Any) -> Any:
    """Orthonormal columns, and as many more as make them a square."""
    height, width = columns.shape[-2:]
    if isinstance(height, int) and isinstance(width, int) and height == width:
        return columns
    rest = b.op("flowgraph.Qr", _padded(b.op("flowgraph.StopGradient", columns), height, height))[0][..., width:]
    # This changes no value. It makes derivatives turn the rest just so far that it stays orthonormal.
    rest, r = b.op("flowgraph.Qr", rest - columns @ (columns.mT @ rest))
    return np.concatenate([columns, rest * np.sign(np.linalg.diagonal(r))[..., None, :]], -1)


@routine("linalg.qr")
def _qr(b: Wiring, x: Lifted, mode: str = "reduced") -> Any:
    x = _matrix(b, x)
    height, width = x.shape[-2:]
    q, left = b.op("flowgraph.Qr", x[..., :height])
    r: Any = np.concatenate([left, q.mT @ x[..., height:]], -1)
    if one_of("mode", mode, ("reduced", "complete", "r")) == "complete":
        return QRResult(_extended(b, q), _padded(r, height, width))
    return r if mode == "r" else QRResult(q, r)


def _thin_svd(b: Wiring, a: Any) -> Any:
    """Svd for any shape. A wide matrix is transposed, even if that shows only when the graph runs."""
    *batch, height, width = a.shape
    if not isinstance(is_wide := height < width, Value):
        u, s, vh = b.op("flowgraph.Svd", a.mT if is_wide else a)
        return (vh.mT, s, u.mT) if is_wide else (u, s, vh)
    long, short = np.maximum(height, width), np.minimum(height, width)
    u, s, vh = b.op("flowgraph.Svd", np.where(is_wide, a.mT.ravel(), a.ravel()).reshape(*batch, long, short))
    both = np.concatenate([u, vh.mT], -2)
    left, right = np.where(is_wide, long, 0), np.where(is_wide, 0, long)
    return both[..., left : left + height, :], s, both[..., right : right + width, :].mT


@routine("linalg.svd")
def _svd(b: Wiring, x: Lifted, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    u, s, vh = _thin_svd(b, _matrix(b, x))
    if not compute_uv:
        return s
    return SVDResult(_extended(b, u), s, _extended(b, vh.mT).mT) if full_matrices else SVDResult(u, s, vh)


@routine("linalg.svdvals")
def _svdvals(b: Wiring, x: Lifted) -> Any:
    return _svd(b, x, compute_uv=False)


def _eigen(b: Wiring, x: Any, triangle: str) -> tuple[Any, Any]:
    """A shift makes the matrix definite, and its singular values and vectors are then the eigenvalues and vectors."""
    x = _matrix(b, _square(b, x))
    lower = (x if one_of("UPLO", triangle, "LU") == "L" else x.mT).astype(float)
    whole = np.tril(lower) + np.tril(lower, -1).mT
    bound = abs(b.op("flowgraph.StopGradient", whole)).sum(-1).max(-1, initial=0, keepdims=True)
    shift = np.where(bound == 0, 1, 2 * bound)
    _, s, vh = b.op("flowgraph.Svd", whole + shift[..., None] * _identity(b, whole))
    return (s - shift)[..., ::-1].astype(x.dtype), vh[..., ::-1, :].astype(x.dtype)


@routine("linalg.eigh")
def _eigh(b: Wiring, x: Lifted, UPLO: str = "L") -> Any:
    values, vectors = _eigen(b, x, UPLO)
    return EighResult(values, vectors.mT)


@routine("linalg.eigvalsh")
def _eigvalsh(b: Wiring, x: Lifted, UPLO: str = "L") -> Any:
    return _eigen(b, x, UPLO)[0]


def _noise(x: Any) -> Any:
    """The share of the largest singular value below which another is a rounding error."""
    return np.maximum(*x.shape[-2:]) * float(np.finfo(x.dtype).eps)


@routine("linalg.pinv")
def _pinv(b: Wiring, x: Lifted, rcond: Operand = None, *, rtol: Operand = 1e-15) -> Any:
    x = _matrix(b, x)
    share = rcond if rcond is not None else _noise(x) if rtol is None else rtol
    return b.op("flowgraph.PseudoInverse", x, as_tensor(b, share).astype(x.dtype))


@routine("linalg.matrix_rank")
def _matrix_rank(b: Wiring, x: Lifted, tol: Lifted = None, *, rtol: Lifted = None) -> Any:
    if rank(x) < 2:
        return x.any().astype(int)
    s = require(b, _svdvals(b, x), tol is None or rtol is None, "`matrix_rank` takes only one of `tol` and `rtol`")
    if tol is None:
        tol = s.max(-1, initial=0) * (_noise(_matrix(b, x)) if rtol is None else rtol)
    return (s > tol[..., None]).sum(-1)


@routine("linalg.lstsq")
def _lstsq(b: Wiring, x: Lifted, y: Lifted, rcond: Operand = None) -> Any:
    rank(x, 2, 2)
    x, y = promoted(b, [_real(b, x), _real(b, y)])
    share = as_tensor(b, _noise(x) if rcond is None else rcond)
    share = np.where((share <= 0) | (share >= 1), np.finfo(float).eps / 2, share)
    wide, sides = x.astype(float), (y[:, None] if rank(y, 1, 2) == 1 else y).astype(float)
    solution, s = _pinv(b, wide, share) @ sides, _svdvals(b, wide)
    found = (s > share * s.max(initial=0)).sum()
    # numpy gives the residuals only of a system that has more equations than unknowns, and full rank.
    count = ((found == x.shape[1]) & (x.shape[0] > x.shape[1])) * sides.shape[1]
    residuals = np.square(sides - wide @ solution).sum(0)[:count]
    solution = solution[:, 0] if y.ndim == 1 else solution
    return solution.astype(x.dtype), residuals.astype(x.dtype), found.astype("int32"), s.astype(x.dtype)


@routine("linalg.vector_norm")
def _vector_norm(b: Wiring, x: Lifted, *, axis: Axis = None, keepdims: bool = False, ord: float | None = 2) -> Any:
    x = floats(b, x)
    if not isinstance(ord, int | float | np.number | None):
        raise BuildError(f"The order of a vector's norm is a Python number, and not {ord!r:.60}.")
    if ord in (None, 2):
        return b.op("Sqrt", np.square(x).sum(axis, keepdims=keepdims))
    if ord == math.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if ord in (0, 1):
        return (abs(x) if ord else x != 0).sum(axis, x.dtype, keepdims=keepdims)
    return (abs(x) ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / float(ord))


@routine("linalg.matrix_norm")
def _matrix_norm(b: Wiring, x: Lifted, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    if one_of("ord", ord, ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)) == "fro":
        return _vector_norm(b, x, axis=(-2, -1), keepdims=keepdims)
    parts = _svdvals(b, x) if ord in ("nuc", 2, -2) else abs(floats(b, x)).sum(-2 if abs(ord) == 1 else -1)
    result = parts.sum(-1) if ord == "nuc" else parts.max(-1, initial=0) if ord > 0 else parts.min(-1)
    return result[..., None, None] if keepdims else result


@routine("linalg.norm")
def _norm(b: Wiring, x: Lifted, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    if (ord is None and axis is None) or len(axes := axes_in(x, axis)) == 1:
        return _vector_norm(b, x, axis=axis, keepdims=keepdims, ord=ord)
    require(b, x, len(axes) == 2, "a norm is taken over one axis or two")
    result = _matrix_norm(b, np.moveaxis(x, axes, (-2, -1)), ord="fro" if ord is None else ord)
    return np.expand_dims(result, axes) if keepdims else result
