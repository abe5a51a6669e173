"""Matrix products, diagonals and linear systems."""

from __future__ import annotations

from typing import Any

import numpy as np
from attrs import frozen

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.functions import gated
from flowgraph.ir.dtypes import INT64
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ops.common import choice

_ALIGNMENTS = {
    "LEFT_LEFT": (False, False), "LEFT_RIGHT": (False, True), "RIGHT_LEFT": (True, False), "RIGHT_RIGHT": (True, True),
}  # fmt: skip


@translates("MatMul")
def _matmul(t: Site, a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    return t.op(
        "MatMul",
        *(t.op("Transpose", x, perm=[1, 0]) if flip else x for x, flip in [(a, transpose_a), (b, transpose_b)]),
    )


def _adjoint(t: Site, x: Value) -> Any:
    rank = t.rank(x)
    if rank is None:
        return t.op("Einsum", x, equation="...ij->...ji")
    return t.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])


@translates("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _batch_matmul(t: Site, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False, Tout: str = "") -> Any:
    x, y = (t.cast(each, Tout) if Tout else each for each in (x, y))
    return t.op("MatMul", _adjoint(t, x) if adj_x else x, _adjoint(t, y) if adj_y else y)


@translates("Einsum")
def _einsum(t: Site, *operands: Value, equation: str) -> Any:
    return t.op("Einsum", *operands, equation=equation)


@translates("Cross")
def _cross(t: Site, a: Value, b: Value) -> Any:
    def turned(x: Value) -> Any:
        return t.op("Gather", x, [1, 2, 0], axis=-1)

    return turned(a * turned(b) - turned(a) * b)


translates("MatrixDeterminant")(lambda t, x: t.op("Det", x))
translates("Cholesky")(lambda t, x: t.op("flowgraph.Cholesky", x, or_nan=1))


@translates("MatrixSolve")
def _solve(t: Site, matrix: Value, sides: Value, *, adjoint: bool = False) -> Any:
    return t.op("flowgraph.Solve", _adjoint(t, matrix) if adjoint else matrix, sides)


@translates("MatrixTriangularSolve")
def _solve_triangle(t: Site, matrix: Value, sides: Value, *, lower: bool = True, adjoint: bool = False) -> Any:
    return t.op("flowgraph.SolveTriangle", _adjoint(t, matrix) if adjoint else matrix, sides, upper=lower == adjoint)


def _widened(t: Site, x: Value) -> Any:
    """LAPACK has no float16."""
    return t.cast(x, "float32") if x.dtype == np.float16 else x


def _as_stack(t: Site, x: Value) -> Any:
    """Of rank 3, since the builder's routines want to know the rank."""
    return t.reshape(_widened(t, x), t.sizes(x, 0, -2).prod(), t.size(x, -2), t.size(x, -1))


def _stacked_like(t: Site, x: Value, *results: Any) -> list[Any]:
    """Undoes `_as_stack`."""
    narrow = [t.cast(each, t.dtype(x)) if each.dtype == np.float32 else each for each in results]
    return [t.reshape(each, t.sizes(x, 0, -2), t.sizes(each, 1)) for each in narrow]


@translates("MatrixInverse")
def _inverse(t: Site, matrix: Value, *, adjoint: bool = False) -> Any:
    wide = _widened(t, matrix)
    return t.cast(_solve(t, wide, t.cast(_diagonals(t, wide) == 0, t.dtype(wide)), adjoint=adjoint), t.dtype(matrix))


@translates("MatrixSolveLs")
def _least_squares(t: Site, matrix: Value, sides: Value, penalty: Value, *, fast: bool = True) -> Any:
    """The shortest of the best solutions. Only the fast form has the penalty."""
    flat = _as_stack(t, matrix)
    is_finite = np.isfinite(flat).all((1, 2), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, flat, 0), full_matrices=False)
    noise = s[:, :1] * t.cast(t.sizes(flat, 1).min(), s.dtype) * float(np.finfo(s.dtype).eps)
    gains = np.where(s > noise, 1 / (s + t.cast(penalty, s.dtype) / s if fast else s), 0)
    solution = vh.mT @ (gains[..., None] * (u.mT @ _as_stack(t, sides)))
    return _stacked_like(t, matrix, np.where(is_finite, solution, np.nan))


@translates("Lu", outputs="lu p")
def _lu(t: Site, matrix: Value, *, output_idx_type: str = "int32") -> Any:
    """Gauss's elimination with partial pivoting: both triangles in one matrix, and the order of the rows."""
    (matrix,), _ = gated(t, [matrix])
    flat, rows = _as_stack(t, matrix), t.count_to(t.size(matrix, -1))

    def trip(k: Any, table: Any, order: Any) -> list[Any]:
        best = np.where(rows < k, -1, abs(table[:, :, k])).argmax(1, keepdims=True)
        swap = np.where(rows == k, best, np.where(rows == best, k, rows))
        table = t.op("GatherElements", table, t.op("Expand", swap[:, :, None], t.sizes(table)), axis=1)
        row = table[:, k][:, None]
        factors = table[:, :, k][:, :, None] / row[:, :, k][:, :, None]
        below = np.where(rows == k, factors, np.where(rows > k, table - factors * row, table))
        return [np.where(rows[:, None] > k, below, table), t.op("GatherElements", order, swap, axis=1)]

    table, order = t.b.fori_loop(0, t.size(matrix, -2), trip, [flat, t.op("Expand", rows, t.sizes(flat, 0, 2))])
    table = t.provided(table, (_diagonal(t, table) != 0).all(), "the matrix is singular")
    return _stacked_like(t, matrix, table, t.cast(order, output_idx_type))


@translates("LogMatrixDeterminant", outputs="sign log_abs_determinant")
def _log_determinant(t: Site, matrix: Value) -> Any:
    sign, logarithm = t.op("flowgraph.LogDet", matrix)
    return t.op("Where", np.isnan(logarithm), np.nan, sign), logarithm


@translates("Svd", outputs="s u v")
def _svd(t: Site, matrix: Value, *, compute_uv: bool = True, full_matrices: bool = False) -> Any:
    stack = _as_stack(t, matrix)
    is_finite = np.isfinite(stack).all((1, 2), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, stack, 0), full_matrices and compute_uv)
    u, s, vh = np.where(is_finite, u, np.nan), np.where(is_finite[:, 0], s, np.nan), np.where(is_finite, vh, np.nan)
    if compute_uv:
        return _stacked_like(t, matrix, s, u, vh.mT)
    return [*_stacked_like(t, matrix, s), *[t.b.constant(np.zeros(0, t.dtype(matrix)))] * 2]


@translates("Qr", outputs="q r")
def _qr(t: Site, matrix: Value, *, full_matrices: bool = False) -> Any:
    # Adding 0 turns -0 into 0, whose reflection LAPACK would take the other way.
    q, r = np.linalg.qr(_as_stack(t, matrix) + 0, "complete" if full_matrices else "reduced")
    return _stacked_like(t, matrix, q, r)


def _diagonals(t: Site, x: Value) -> Any:
    """For each element of a matrix, how far above the main diagonal it is."""
    return t.count_to(t.size(x, -1)) - t.op("Unsqueeze", t.count_to(t.size(x, -2)), [1])


@translates("MatrixBandPart")
def _band(t: Site, x: Value, below: Value, above: Value) -> Any:
    diagonals = _diagonals(t, x)
    kept = ((below < 0) | (-diagonals <= t.int64(below))) & ((above < 0) | (diagonals <= t.int64(above)))
    return t.op("Where", kept, x, t.like(0, x))


@frozen
class _Band:
    """The diagonals from `high` down to `low`, packed as the rows of a matrix. A single one is packed as a vector."""

    low: int
    high: int
    # Whether short diagonals are padded on the left: those above the main one, and those below it.
    right_aligned: tuple[bool, bool]

    @classmethod
    def of(cls, t: Site, k: Value | None) -> _Band:
        ends = [0] if k is None else np.ravel(t.constant(k, "k")).tolist()
        if len(ends) > 2 or ends[0] > ends[-1]:
            raise BuildError(f"k is {ends}, but must be one diagonal, or the lowest and the highest of a band")
        align = t.attr("align", "RIGHT_LEFT" if t.record.op.endswith("V3") else "LEFT_LEFT")
        return cls(ends[0], ends[-1], choice("align", align, _ALIGNMENTS))

    def longest(self, t: Site, x: Value) -> Any:
        return np.minimum(t.size(x, -2) + min(self.high, 0), t.size(x, -1) - max(self.low, 0))

    def margin(self, t: Site, x: Value, diagonals: Value) -> Any:
        """How much padding comes before each of some diagonals of `x`."""
        lengths = np.minimum(t.size(x, -2) + np.minimum(diagonals, 0), t.size(x, -1) - np.maximum(diagonals, 0))
        above, below = map(int, self.right_aligned)
        return (self.longest(t, x) - lengths) * t.op("Where", diagonals > 0, t.like(above, diagonals), below)


def _flat_matrices(t: Site, x: Value) -> Any:
    return t.reshape(x, t.sizes(x, 0, -2), t.sizes(x, -2).prod())


def _picked(t: Site, rows: Value, places: Value, wanted: Value, otherwise: Value | None) -> Any:
    """Elements of the last axis, where they are wanted. The other places read a spare one, as it may be empty."""
    spared = t.op("Pad", rows, [0, 1], None, [-1])
    return t.op("Where", wanted, t.op("Gather", spared, t.op("Where", wanted, places, -1), axis=-1), otherwise)


@translates("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def _set_diagonal(t: Site, x: Value, packed: Value, k: Value | None = None) -> Any:
    band, diagonals = _Band.of(t, k), _diagonals(t, x)
    inside = (diagonals >= band.low) & (diagonals <= band.high)
    places = t.count_to(t.size(x, -1)) - np.maximum(diagonals, 0)
    if band.low < band.high:
        places = places + (band.high - diagonals) * band.longest(t, x) + band.margin(t, x, diagonals)
        packed = _flat_matrices(t, packed)
    return _picked(t, packed, places, inside, x)


@translates("MatrixDiag MatrixDiagV2 MatrixDiagV3")
def _from_diagonal(t: Site, packed: Value, k: Value | None = None, *form: Value) -> Any:
    *given, fill = form or (t.like(0, packed),)
    band, length = _Band.of(t, k), t.size(packed, -1)
    least = t.vector(length - min(band.high, 0), length + max(band.low, 0))
    sizes = t.vector(*given) if given else t.b.literal([-1, -1], INT64)
    # If neither size is given, the matrix is square.
    sizes = t.op("Where", sizes < 0, t.op("Where", (sizes < 0).all(), least.max(), least), sizes)
    shape = t.vector(t.sizes(packed, 0, -1 - (band.low < band.high)), sizes)
    return _set_diagonal(t, t.op("Expand", fill, shape), packed, k)


@translates("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def _diagonal(t: Site, x: Value, k: Value | None = None, fill: Value | None = None) -> Any:
    band, width = _Band.of(t, k), t.size(x, -1)
    steps = t.count_to(band.longest(t, x))
    if band.low == band.high:
        return t.op(
            "Gather", _flat_matrices(t, x), steps * (width + 1) + max(band.low, 0) - min(band.low, 0) * width, axis=-1
        )
    diagonals = t.op("Range", t.like(band.high, width), band.low - 1, -1)[:, None]
    steps = steps - band.margin(t, x, diagonals)
    rows, columns = steps - np.minimum(diagonals, 0), steps + np.maximum(diagonals, 0)
    inside = (steps >= 0) & (rows < t.size(x, -2)) & (columns < width)
    return _picked(t, _flat_matrices(t, x), rows * width + columns, inside, fill)


@translates("Diag")
def _from_tensor_diagonal(t: Site, diagonal: Value) -> Any:
    return t.reshape(_from_diagonal(t, t.flat(diagonal)), t.sizes(diagonal), t.sizes(diagonal))


@translates("DiagPart")
def _tensor_diagonal(t: Site, x: Value) -> Any:
    shape = t.op("Split", t.sizes(x), num_outputs=2)[0]
    return t.reshape(_diagonal(t, t.reshape(x, shape.prod(), shape.prod())), shape)
