"""Random draws. A node draws anew on each firing; `ops/draws.py` says from what."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import DType, from_code, kind_of, name_of
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Kernel, Trait
from flowgraph.ops.draws import next_draw, quantiles, standard_normal
from flowgraph.ops.registry import prepared

# So many draws are shaped at a time, which keeps the steps between in the cache.
_CACHED = 4096


def _normal(
    generator: np.random.Generator, shape: tuple[int, ...], dtype: DType, *, mean: float, scale: float
) -> Array:
    if scale < 0:
        raise ValueError(f"scale is {scale}, but must not be negative")
    result = np.empty(shape, dtype)
    for start in range(0, result.size, _CACHED):
        part = result.reshape(-1)[start : start + _CACHED]
        part[:] = standard_normal(generator.random(len(part)), quantiles().take) * scale + mean
    return result


def _uniform(generator: np.random.Generator, shape: tuple[int, ...], dtype: DType, *, low: float, high: float) -> Array:
    draws = generator.uniform(low, high, shape).astype(dtype)
    # Rounding to a narrower float must not reach the upper bound.
    return np.where(draws < dtype.type(high), draws, np.nextafter(dtype.type(high), dtype.type(low)))


def _floats(
    draw: Kernel,
    generator: np.random.Generator,
    like: Array | None = None,
    *,
    shape: tuple[int, ...] = (),
    dtype: int | None = None,
    **parameters: float,
) -> Any:
    result = like.dtype if like is not None and dtype is None else from_code(dtype)
    if kind_of(result) != "float":
        raise ValueError(f"it draws floats, not {name_of(result)}; set its dtype")
    return draw(generator, shape if like is None else like.shape, result, **parameters)


def _bernoulli(generator: np.random.Generator, chances: Array, *, dtype: int | None = None) -> Any:
    if not ((chances >= 0) & (chances <= 1)).all():
        raise ValueError("every probability must be from 0 to 1")
    hits = generator.random(chances.shape) < chances.astype(np.float64)
    return hits.astype(chances.dtype if dtype is None else from_code(dtype))


def _multinomial(generator: np.random.Generator, logits: Array, *, dtype: int, sample_size: int) -> Array:
    if logits.ndim != 2:
        raise ValueError(f"the logits must have rank 2, but have rank {logits.ndim}")
    wide = logits.astype(np.float64)
    totals = np.exp(wide - wide.max(1, keepdims=True)).cumsum(1)
    if np.isnan(totals).any():
        raise ValueError("each row needs a finite logit, and none that is NaN or infinitely large")
    # Complex numbers sort by their real part first, so one search serves all rows.
    rows = np.arange(len(logits))[:, None]
    bounds, draws = rows + 1j * (totals / totals[:, -1:]), rows + 1j * generator.random((len(logits), sample_size))
    classes: Array = np.searchsorted(bounds.ravel(), draws, "right") - rows * logits.shape[1]
    return classes.astype(from_code(dtype))


def _seeded(function: Kernel, node: Node) -> Kernel:
    attributes = dict(node.attributes)
    attributes.pop("seed", None)
    return lambda *inputs: function(next_draw(node).generator(), *inputs, **attributes)


_ROWS: dict[str, Callable[..., Any]] = {
    "RandomNormal": partial(_floats, _normal),
    "RandomNormalLike": partial(_floats, _normal),
    "RandomUniform": partial(_floats, _uniform),
    "RandomUniformLike": partial(_floats, _uniform),
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
}
for _name, _function in _ROWS.items():
    prepared(_name, deterministic=False, traits=Trait.FLAT)(partial(_seeded, _function))
