"""The derivatives of the ops that numpy's functions brought: factorizations, running extremes and convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.autodiff.site import InputSite, Rule
from flowgraph.ops.families.routines import stretch


def _qr(s: InputSite) -> Any:
    q, r = map(s.replay.value, s.step.outputs)
    mixed = r @ s.grad(1).mT - s.g.mT @ q
    share = s.g + q @ (np.tril(mixed) + np.tril(mixed, -1).mT)
    return s.op("flowgraph.SolveTriangle", r, share.mT, upper=1).mT


def _over(share: Any, gap: Any) -> Any:
    """Vectors have no derivative where singular values meet, which must not spoil what does not depend on them."""
    return share / np.where((share == 0) & (gap == 0), 1, gap)


def _svd(s: InputSite) -> Any:
    u, values, vh = map(s.replay.value, s.step.outputs)
    across, down = values[..., None, :], values[..., None]
    left = u * s.grad(1)[..., None, :]
    if s.grads[0] is not None or s.grads[2] is not None:
        of_u, of_v = u.mT @ s.g, vh @ s.grad(2).mT
        turns = _over((of_u - of_u.mT) * across + down * (of_v - of_v.mT), (across - down) * (across + down))
        left = left + u @ turns + _over(s.g - u @ of_u, across)
    return left @ vh


def _pseudo_inverse(s: InputSite) -> Any:
    """By way of the singular vectors, it would fail for the identity."""
    if s.index:
        return None
    a, p, g = s.x, s.y, s.g
    beyond_range, beyond_domain = g.mT - a @ (p @ g.mT), g.mT - (g.mT @ p) @ a
    return beyond_range @ (p @ p.mT) + p.mT @ (p @ beyond_domain) - p.mT @ g @ p.mT


def _cum_max(s: InputSite) -> Any:
    axis = s["axis"]
    places = np.ones_like(s.x, "int64").cumsum(axis) - 1
    origins = s.op("flowgraph.CumMax", np.where(s.x == s.y, places, 0), axis=axis)
    return s.op("ScatterElements", np.zeros_like(s.x), origins, s.g, axis=axis, reduction="add")


def _convolve(s: InputSite) -> Any:
    length, taps = s.shape(0)[0], s.shape(1)[0]
    start, count = stretch(length, taps, s["mode"])
    whole = s.op("Pad", s.g, np.stack([start, length + taps - 1 - start - count]))
    return s.op("flowgraph.Convolve", whole, s.input(1 - s.index)[::-1], mode="valid")


RULES: dict[str, Rule] = {
    "flowgraph.Convolve": _convolve,
    "flowgraph.CumMax": _cum_max,
    "flowgraph.LogDet": lambda s: s.grad(1)[..., None, None] * np.linalg.inv(s.x).mT,
    "flowgraph.PseudoInverse": _pseudo_inverse,
    "flowgraph.Qr": _qr,
    "flowgraph.Require": lambda s: s.g,
    "flowgraph.Svd": _svd,
}
