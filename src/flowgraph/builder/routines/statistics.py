"""Quantiles, weighted means, covariances and histograms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowgraph.builder.operands import Operand
from flowgraph.builder.promotion import as_tensor, kind, promoted
from flowgraph.builder.routines.creating import linspace
from flowgraph.builder.routines.ordering import in_order
from flowgraph.builder.routines.table import Lifted, routine
from flowgraph.builder.routines.tools import Axis, axes_in, floats, one_of, rank, require
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError
from flowgraph.ir.syntax import is_weak


def _merged_first(x: Any, axis: Axis, keepdims: bool) -> Any:
    """The axes as one, which is the first."""
    axes = axes_in(x, axis)
    kept = [1 if each in axes else x.shape[each] for each in range(x.ndim) if keepdims or each not in axes]
    return np.moveaxis(x, axes, range(len(axes))).reshape(math.prod(x.shape[each] for each in axes), *kept)


def _spreading_nan(x: Any, result: Any) -> Any:
    return np.where(np.isnan(x).any(0), np.nan, result) if kind(x) == "float" else result


@routine("median")
def _median(b: Wiring, x: Lifted, axis: Axis = None, *, keepdims: bool = False) -> Any:
    x = _merged_first(x, axis, keepdims)
    count = np.minimum(2 - x.shape[0] % 2, x.shape[0])
    return _spreading_nan(x, in_order(b, x, 0, (x.shape[0] - count) // 2, count).mean(0))


_ROUNDINGS = {"linear": np.floor, "lower": np.floor, "higher": np.ceil, "nearest": np.rint}


@routine("quantile")
def _quantile(
    b: Wiring, x: Lifted, q: Operand, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    x, share = _merged_first(x, axis, keepdims), floats(b, given := as_tensor(b, q))
    last = x.shape[0] - 1
    place = require(b, share, (share >= 0) & (share <= 1), "a quantile is beyond the range") * last
    index = _ROUNDINGS[one_of("method", method, _ROUNDINGS)](place).astype(int)
    above, first, end = np.minimum(index + 1, last), 0, last + 1
    if given.constant is not None and given.constant.size:
        # Otherwise `vmap` might give each example a stretch of another length.
        first, end = np.maximum(index.min(), 0), above.max() + 1
    ordered = in_order(b, x, 0, first, end - first)
    low = ordered[index - first]
    if method != "linear":
        return _spreading_nan(x, low)
    high, weight = ordered[above - first], (place - np.floor(place))[(..., *[None] * (x.ndim - 1))]
    weight = weight.astype(np.result_type(x.dtype, 1.0)) if is_weak(q) else weight
    gap = high - low
    return _spreading_nan(x, np.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight)))


@routine("percentile")
def _percentile(b: Wiring, x: Lifted, q: Operand, axis: Axis = None, **options: Any) -> Any:
    return np.quantile(x, (q if is_weak(q) else as_tensor(b, q)) / 100, axis, **options)


@routine("average")
def _average(
    b: Wiring, x: Lifted, axis: Axis = None, weights: Lifted = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        return (mean, np.full_like(mean, x.size / mean.size)) if returned else mean
    axes = axes_in(x, axis if rank(weights) < rank(x) else None)
    rank(weights, len(axes), len(axes))
    for own, each in enumerate(axes):
        weights = require(b, weights, weights.shape[own] == x.shape[each], "there must be a weight for each element")
    x, weights = promoted(
        b, [floats(b, x), np.moveaxis(weights[(None,) * (x.ndim - len(axes))], range(-len(axes), 0), axes)]
    )
    total = weights.sum(axis, keepdims=keepdims)
    mean = (x * weights).sum(axis, keepdims=keepdims) / require(b, total, total != 0, "the weights sum to zero")
    return (mean, np.broadcast_to(total, np.shape(mean))) if returned else mean


def _covariances(b: Wiring, x: Any, y: Any, rowvar: bool, ddof: Operand) -> Any:
    def variables(each: Any) -> Any:
        return np.atleast_2d(each.T if rank(each, 0, 2) == 2 and not rowvar else each).astype(float)

    # numpy takes a second argument of one row as one variable, whatever `rowvar` says.
    table = variables(x) if y is None else np.concatenate([variables(x), variables(y)])
    centred = table - table.mean(1, keepdims=True)
    return centred @ centred.T / np.maximum(table.shape[1] - ddof, 0)


def _unless_single(matrix: Any) -> Any:
    """With an open number of variables the rank cannot follow it, so the result stays a matrix."""
    return matrix[0, 0] if isinstance(count := matrix.shape[0], int) and count == 1 else matrix


@routine("cov")
def _cov(b: Wiring, x: Lifted, y: Lifted = None, rowvar: bool = True, bias: bool = False, ddof: Operand = None) -> Any:
    return _unless_single(_covariances(b, x, y, rowvar, int(not bias) if ddof is None else ddof))


@routine("corrcoef")
def _corrcoef(b: Wiring, x: Lifted, y: Lifted = None, rowvar: bool = True) -> Any:
    table = _covariances(b, x, y, rowvar, 1)
    spread = np.sqrt(table.diagonal())
    return _unless_single((table / spread[:, None] / spread).clip(-1, 1))


def _even_edges(b: Wiring, x: Any, count: Any, ends: Any) -> Any:
    if ends is None:
        numbers = floats(b, x)
        ends = (
            np.where(x.size == 0, 0, numbers.min(initial=np.inf)),
            np.where(x.size == 0, 1, numbers.max(initial=-np.inf)),
        )
    dtype = np.result_type(x.dtype, *(each if is_weak(each) else as_tensor(b, each) for each in ends), 1.0)
    low, high = (as_tensor(b, each).astype(float if is_weak(each) else dtype) for each in ends)
    low = require(b, low, np.isfinite(high - low) & (low <= high) & (count > 0), "the bins have no finite range")
    margin = (low == high).astype(low.dtype) / 2
    return linspace(b, low - margin, high + margin, count + 1, dtype=dtype)


@routine("histogram")
def _histogram(
    b: Wiring, x: Lifted, bins: Lifted = 10, range: Any = None, density: bool = False, weights: Lifted = None
) -> Any:
    if kind(bins := as_tensor(b, bins)) == "string":
        raise BuildError("On tensors, `histogram` takes a number of bins or their edges.")
    values = (x.astype("uint8") if kind(x) == "bool" else x).ravel()
    edges = bins if rank(bins, 0, 1) else _even_edges(b, values, bins, range)
    edges = require(b, edges, edges[1:] >= edges[:-1], "the edges of the bins must rise")
    # The first slot and the last take what lies outside.
    slots = np.searchsorted(edges, values, "right") - (values == edges[-1])
    terms = as_tensor(b, 1) if weights is None else weights.reshape(np.shape(x)).ravel()
    counts = np.zeros_like(terms, shape=edges.shape[0] + 1).at[slots].add(terms)[1:-1]
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges
