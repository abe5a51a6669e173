"""Special functions that ONNX lacks, in standard ops."""

from __future__ import annotations

from typing import Any

from flowgraph.builder.routines.special import erfc
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.ir.graph import Value


@translates("Erfc")
def _erfc(t: Site, x: Value) -> Any:
    return erfc(t.cast(x, t.dtype(x)))
