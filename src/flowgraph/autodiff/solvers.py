"""The derivatives of linear algebra. The last two axes are the matrix, and the others broadcast."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.autodiff.site import InputSite, Rule
from flowgraph.ops.common import is_narrow


def _transposed(matrices: Any) -> Any:
    return np.einsum("...ij->...ji", matrices)


def _identity(s: InputSite, matrices: Any) -> Any:
    places = s.op("Range", 0, np.shape(matrices)[-1], 1)
    return (places[:, None] == places).astype(matrices.dtype)


def _solved_backwards(s: InputSite) -> Any:
    flipped = {} if s["upper"] is None else {"upper": 1 - s["upper"]}
    return s.op(s.step.node.kind, _transposed(s.input(0)), s.g, **flipped)


def _solve(s: InputSite) -> Any:
    share = s.once(_solved_backwards)
    if s.index == 0:
        share = -share @ _transposed(s.y)
        share = share if s["upper"] is None else s.op("Trilu", share, upper=s["upper"])
    return s.op("flowgraph.Unbroadcast", share, s.shape())


def _cholesky(s: InputSite) -> Any:
    """The op reads the lower half only, so that half has all of the gradient."""

    def lower(matrices: Any) -> Any:
        return s.op("Trilu", matrices, upper=0) * (1 - _identity(s, s.y) / 2)

    upper = _transposed(s.y)
    half = s.op("flowgraph.SolveTriangle", upper, lower(upper @ s.g), upper=1)
    whole = s.op("flowgraph.SolveTriangle", upper, _transposed(half), upper=1)
    return lower(whole + _transposed(whole))


def _determinant(s: InputSite) -> Any:
    b, x = s.replay.b, s.x.astype("float32") if is_narrow(s.x.dtype) else s.x
    size, identity, value = np.shape(x)[-1], _identity(s, x), s.y if x is s.x else s.op("Det", x)

    def by_inverse() -> Any:
        return np.expand_dims(value, [-2, -1]) * _transposed(s.op("flowgraph.Solve", x, identity))

    def one_by_one() -> Any:
        """A singular matrix has no inverse. A cofactor is the determinant with a unit vector for one row."""

        def cofactor(_: None, at: Any) -> tuple[None, Any]:
            return None, s.op("Det", np.where(identity[at // size][:, None] == 1, identity[at % size], x)).ravel()

        return b.scan(cofactor, None, s.op("Range", 0, size * size, 1))[1].T.reshape(s.shape())

    return np.expand_dims(s.g, [-2, -1]) * b.cond((value == 0).any(), one_by_one, by_inverse).astype(s.x.dtype)


RULES: dict[str, Rule] = {
    "flowgraph.Solve": _solve,
    "flowgraph.SolveTriangle": _solve,
    "flowgraph.Cholesky": _cholesky,
    "Det": _determinant,
}
