"""The random ops."""

from __future__ import annotations

from flowgraph.compiler import expr
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Tensor
from flowgraph.compiler.lowering.shapes import filled
from flowgraph.compiler.lowering.writing import known
from flowgraph.compiler.rules.table import rule
from flowgraph.ir.dtypes import BOOL
from flowgraph.ops import common


@rule("Dropout", keeps_dtypes=True)
def _dropout(x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, **_: int) -> list[Tensor]:
    if training is not None and common.single(known(training), "training_mode"):
        raise Declined("it draws random numbers")
    return [x, filled(x.shape, expr.number(True, BOOL))]
