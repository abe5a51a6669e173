"""The derivative of the Fourier transform, which is a transform in the other direction."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.autodiff.site import InputSite, Rule


def _transform(s: InputSite) -> Any:
    axis = s.replay.b.literal(-2) if s.input(2) is None else s.input(2).reshape(())
    had, made = s.shape()[axis], s.replay.shape(s.step.outputs[0])[axis]
    if not s["inverse"]:
        count = had if s.input(1) is None else s.input(1).reshape(()).astype("int64")
        share = s.op("DFT", s.g, count, axis, inverse=1) * count.astype(s.x.dtype)
    else:
        count, share = made, s.op("DFT", s.g, None, axis, onesided=s["onesided"]) / made.astype(s.x.dtype)
    if s["inverse"] and s["onesided"]:
        # All bins but the first and the middle one also stand for their mirror images.
        bins = s.op("Range", 0, count // 2 + 1, 1)
        along = np.where(s.op("Range", 0, np.size(s.shape()), 1) == axis % np.size(s.shape()), -1, 1)
        share = share * np.where(2 * bins % count == 0, 1, 2).astype(s.x.dtype).reshape(along)
    # The op has cut or padded its signal, and a real one has no imaginary part.
    change = s.shape() - np.shape(share)
    return s.op("Pad", share, np.concatenate([change * 0, change]))


RULES: dict[str, Rule] = {"DFT": _transform}
