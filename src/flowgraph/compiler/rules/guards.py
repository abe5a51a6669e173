"""Ops that check a value or pass it on."""

from __future__ import annotations

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Tensor, all_of, equal
from flowgraph.compiler.lowering.values import Value
from flowgraph.compiler.lowering.writing import check, check_all, check_shape, compute, scalar
from flowgraph.compiler.rules.table import rule
from flowgraph.control.structured import CHECK_PREDICATE
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import BOOL
from flowgraph.ir.types import TensorType, Type


@rule("Identity", "flowgraph.StopGradient", keeps_dtypes=True)
def _same(x: Value) -> Value:
    return x


@rule(CHECK_PREDICATE, keeps_dtypes=True)
def _check_predicate(flag: Tensor) -> list[Tensor]:
    check(isinstance(flag, Tensor) and (flag.dtype, flag.shape) == (BOOL, ()))
    return []


@rule("flowgraph.Assert", keeps_dtypes=True, takes_constants=True)
def _assert(condition: Tensor, *data: Value) -> list[Tensor]:
    check_all(condition.shape, lambda *at: condition[at], whole=True)
    return []


@rule("flowgraph.Expect")
def _expect(*operands: Tensor, values: tuple[Array, ...]) -> Tensor:
    for operand, value in zip(operands, values):
        check_shape(operand.shape, value.shape)
        wanted = expr.constant(value.astype(operand.dtype))
        check_all(value.shape, lambda *at, a=operand, b=wanted: equal(a[at], b[at]), whole=True)
    return scalar(True, BOOL)


@rule("flowgraph.EnsureShape", keeps_dtypes=True)
def _ensure_shape(x: Tensor, *, type: Type) -> Tensor:
    check(isinstance(type, TensorType) and type.dtype == x.dtype and (type.shape is None or len(type.shape) == x.ndim))
    assert isinstance(type, TensorType)
    shape = [size if isinstance(size, int) else own for size, own in zip(type.shape or x.shape, x.shape)]
    check(all_of(map(equal, shape, x.shape)))
    return x if shape == list(x.shape) else compute(shape, lambda *at: x[at])
