"""Random ops. They draw from TensorFlow's distributions, and its very numbers if the importer keeps generators."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.references import assign, read
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.stateless import RESERVED, drawn
from flowgraph.ir.dtypes import INT32
from flowgraph.ir.graph import Value
from flowgraph.ir.node import VARIABLE
from flowgraph.ir.types import TensorType
from flowgraph.ops.variables import EARLY, LATE

# A normal draw lies beyond two deviations once in 22 times, so all of these draws do once in 10**16.
_REDRAWS = 12


def _seed(t: Site) -> float | None:
    """A seed that float32 holds exactly, or None if the node has none."""
    seeds = t.attr("seed", 0), t.attr("seed2", 0)
    return float(hash(seeds) % 2**24) if any(seeds) else None


def _uniform(t: Site, shape: Value) -> Any:
    return t.op("RandomUniformLike", t.full(shape, 0, np.dtype(np.float64)), seed=_seed(t))


def _floats(op: str, t: Site, shape: Value, *, dtype: str) -> Any:
    return t.op(op, t.full(shape, 0, dtype_of(dtype)), seed=_seed(t))


def _truncated_normal(t: Site, shape: Value, *, dtype: str) -> Any:
    draws = _floats("RandomNormalLike", t, t.vector(_REDRAWS, shape), dtype=dtype)
    first_inside = t.op("ArgMax", t.cast(abs(draws) < 2, INT32), axis=0, keepdims=1)
    return t.op("Squeeze", t.op("GatherElements", draws, first_inside), [0])


def _uniform_integers(t: Site, shape: Value, low: Value, high: Value) -> Any:
    start = t.cast(low, "float64")
    draws = t.cast(np.floor(start + _uniform(t, shape) * (t.cast(high, "float64") - start)), t.dtype(low))
    return draws.clip(low, high - 1)


def _draw(distribution: str, ours: Callable[..., Any], t: Site, shape: Value, *bounds: Value) -> Any:
    options = {} if bounds else {"dtype": t.attr("dtype")}
    if _seed(t) is None or not t.importer.keeps_generators:
        return ours(t, shape, *bounds, **options)
    key, high = (t.b.literal(np.array([t.attr(name, 0)]).astype(np.uint64)) for name in ("seed", "seed2"))
    start = np.zeros(1, np.uint64)
    handle = t.b.op(
        VARIABLE, variable=f"{t.name}/place", order=EARLY, type=TensorType(start.dtype, (1,)), initial=start
    )
    low = read(t, handle, shape, *bounds, order=LATE)
    moved = assign(t, handle, low + t.cast(t.int64(shape).prod() * RESERVED, "uint64"))
    return drawn(
        distribution, t, shape, key, t.op("Concat", low, high, axis=0, control=[moved]), None, *bounds, **options
    )


translates("RandomUniform", "RandomUniform", partial(_floats, "RandomUniformLike"))(_draw)
translates("RandomStandardNormal", "RandomNormal", partial(_floats, "RandomNormalLike"))(_draw)
translates("TruncatedNormal", "TruncatedNormal", _truncated_normal)(_draw)
translates("RandomUniformInt", "RandomUniformInt", _uniform_integers)(_draw)


@translates("RandomShuffle")
def _shuffle(t: Site, x: Value) -> Any:
    count = t.sizes(x, 0, 1)
    return t.op("Gather", x, t.op("TopK", _uniform(t, count), count)[1])


@translates("Multinomial")
def _multinomial(t: Site, logits: Value, count: Value, *, output_dtype: str = "int64") -> Any:
    size = t.constant(count, "number of samples")
    # A class whose logit is not finite is never drawn.
    logits = t.op("Where", np.isfinite(logits), logits, -np.inf)
    return t.op("Multinomial", logits, sample_size=size, dtype=dtype_of(output_dtype), seed=_seed(t))
