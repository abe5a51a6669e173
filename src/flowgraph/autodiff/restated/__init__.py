"""Ops that are differentiated by saying them again in ops that have derivatives.

A restatement differs from a decomposition in that only the backward pass uses it. So it may hold loops, and it need
neither check its inputs nor round as the kernel does: the op itself still computes the value.
"""

from __future__ import annotations

from flowgraph.autodiff.region import program_between
from flowgraph.autodiff.restated import attention, layers, recurrent, sampling, selections, tables  # noqa: F401
from flowgraph.autodiff.restated.table import RESTATEMENTS
from flowgraph.builder import GraphBuilder
from flowgraph.control.structured import Apply, Program, Var
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.graph import Value
from flowgraph.ir.types import TensorType
from flowgraph.ops.common import is_narrow

__all__ = ["RESTATEMENTS", "is_float", "restatement", "variable_inputs"]


def variable_inputs(step: Apply) -> list[Var]:
    return list(dict.fromkeys(var for var in step.inputs if var is not None and var.constant is None))


def is_float(var: Var) -> bool:
    return isinstance(var.type, TensorType) and kind_of(var.type.dtype) == "float"


def restatement(step: Apply) -> Program:
    """A program from the step's `variable_inputs` to its float outputs."""
    b = GraphBuilder()
    given = {var: b.placeholder(var.name, var.type) for var in variable_inputs(step)}

    def operand(var: Var) -> Value:
        value = given[var] if var.constant is None else b.literal(var.constant)
        return value.astype("float32") if is_float(var) and value.dtype and is_narrow(value.dtype) else value

    results = RESTATEMENTS[step.node.kind](b, *(var and operand(var) for var in step.inputs), **step.node.attributes)
    dtypes = [var.type.dtype for var in filter(is_float, step.outputs) if isinstance(var.type, TensorType)]
    pairs = zip([results] if isinstance(results, Value) else results, dtypes)
    return program_between(list(given.values()), [value.astype(dtype) for value, dtype in pairs])
