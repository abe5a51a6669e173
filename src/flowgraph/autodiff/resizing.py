"""The derivative of Resize, which is linear along each axis.

The op itself tells where each result comes from and with what weights, so its many modes are not written again here.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from flowgraph.autodiff.site import InputSite, Rule
from flowgraph.ir.errors import BuildError


def _given(s: InputSite, index: int) -> Any:
    """Version 11 omits an input by leaving it empty."""
    return None if s.input(index) is None or s.input(index).static_shape == (0,) else s.input(index)


def _resized(s: InputSite, k: int, columns: Any, **changes: Any) -> Any:
    """A matrix whose columns are each resized as the op's axis number `k` is."""
    attributes = s.step.node.attributes | {"axes": None, "extrapolation_value": 0.0} | changes
    roi, scales, sizes = (_given(s, index) for index in (1, 2, 3))
    rest = [1]
    if scales is not None and attributes["mode"] == "linear":
        # If no size changes, this mode ignores its scales. So one more axis changes if any does.
        rest.append(1 + (s.shape() != s.replay.shape(s.step.outputs[0])).any().astype("int64"))
        columns = columns[:, :, None]
    if roi is not None:
        bounds = roi.reshape(2, -1)[:, k : k + 1]
        roi = np.concatenate([bounds, np.array([[0], [1]], roi.dtype).repeat(len(rest), 1)], 1).ravel()
    if scales is not None:
        scales, sizes = np.concatenate([scales[k : k + 1], s.vector(*rest).astype("float32")]), None
    else:
        sizes = np.concatenate([sizes[k : k + 1], np.shape(columns)[1:]])
    result = s.op("Resize", columns, roi, scales, sizes, **{k: v for k, v in attributes.items() if v is not None})
    return result[:, :, 0] if len(rest) > 1 else result


def _taps(s: InputSite, k: int, old: Any, new: Any) -> tuple[Any, Any]:
    """For each result along an axis, some places and their weights.

    Its taps lie within a period around the nearest place. So a comb with that period has one tooth among them, and
    what the op makes of the comb is the weight of that tooth.
    """
    places = s.op("Range", 0, old, 1)[:, None]
    nearest = _resized(s, k, places.astype("int32"), mode="nearest", antialias=0, exclude_outside=0).astype("int64")
    reach = {"nearest": 0, "linear": 1, "cubic": 2}[s["mode"]]
    if s["antialias"]:
        reach = reach * (old // np.maximum(new, 1) + 1)
    period = 2 * reach + 1
    teeth, first = s.op("Range", 0, period, 1), nearest - reach
    weights = _resized(s, k, (places % period == teeth).astype(s.x.dtype))
    return (first + (teeth - first) % period).clip(0, old - 1), weights


def _back_along(s: InputSite, g: Any, k: int, axis: int, sizes: list[Any], new: Any) -> Any:
    """`sizes` are those of the result."""
    places, weights = _taps(s, k, sizes[axis], new)
    shares = np.expand_dims(g, axis + 1) * weights[(..., *[None] * (len(sizes) - 1 - axis))]
    return s.op("flowgraph.ScatterAdd", s.vector(*sizes), places, shares, axis=axis)


def _resize(s: InputSite) -> Any:
    if s.index:
        raise BuildError("its region or its scales depend on the xs")
    if _given(s, 2) is None and s["keep_aspect_ratio_policy"] != "stretch":
        raise BuildError("it keeps the aspect ratio")
    if (rank := s.rank(0) or s.rank_of(s.step.outputs[0])) is None:
        raise BuildError("the rank of its input is not known")
    g, old, new, scales = s.g, s.sizes(s.var(), rank), s.sizes(s.step.outputs[0], rank), _given(s, 2)
    sizes = list(new)
    for k, axis in enumerate(each % rank for each in s["axes"] or range(rank)):
        sizes[axis] = old[axis]
        back = partial(_back_along, s, g, k, axis, list(sizes), new[axis])
        stays = old[axis] == new[axis] if scales is None else scales[k] == 1
        if stays is False or s["coordinate_transformation_mode"] == "tf_crop_and_resize":
            g = back()
        elif stays is not True:
            g = s.replay.b.cond(stays, partial(s.op, "Identity", g), back).reshape(s.vector(*sizes))
    return g


RULES: dict[str, Rule] = {"Resize": _resize}
