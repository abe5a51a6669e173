"""Ops that come down to a gather."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.autodiff.restated.table import count_to, ranked, restates
from flowgraph.builder import GraphBuilder


@restates("Unique")
def _unique(b: GraphBuilder, x: Any, **options: Any) -> Any:
    return np.take(x, b.op("Unique", x, outputs=2, **options)[1], options.get("axis"))


@restates("OneHot")
def _one_hot(b: GraphBuilder, indices: Any, depth: Any, values: Any, *, axis: int) -> Any:
    return np.take(values, b.op("OneHot", indices, depth, np.array([0, 1]), axis=axis), 0)


@restates("GroupedMatMul")
def _grouped_product(b: GraphBuilder, x: Any, weights: Any, groups: Any, bias: Any = None, *, transB: int) -> Any:
    """Each row meets every group, which takes far less memory than a copy of the weights for each row."""
    weights, groups = ranked(b, weights, 3), ranked(b, groups, 2)
    products = ranked(b, x, 2) @ (weights.swapaxes(1, 2) if transB else weights)
    y = b.op("GatherND", products.swapaxes(0, 1), groups[..., None].astype("int64"), batch_dims=1)
    return y if bias is None else y + np.take(bias, groups, 0)


@restates("STFT")
def _short_time_spectra(
    b: GraphBuilder, x: Any, step: Any, window: Any = None, length: Any = None, *, onesided: int
) -> Any:
    batch, time, parts = (np.concatenate([np.shape(x), [1]])[axis] for axis in range(3))
    count = length.reshape(()).astype("int64") if length is not None else time if window is None else np.size(window)
    starts = b.op("Range", 0, time - count + 1, step.reshape(()).astype("int64"))
    frames = np.take(x.reshape(batch, time, parts), starts[:, None] + count_to(b, count), 1)
    return b.op("DFT", frames if window is None else frames * window.reshape(-1, 1), onesided=onesided)
