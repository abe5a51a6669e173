"""Schemas, the versioned registry, and the numpy kernels."""

from flowgraph.ir.op import Attribute, Op, Parameter, Schema, Trait
from flowgraph.ops import elementwise, formulas, lists, primitives, variables
from flowgraph.ops.custom import register, unregister
from flowgraph.ops.registry import VERSIONS, all_ops, lookup

__all__ = [
    "VERSIONS", "Attribute", "Op", "Parameter", "Schema", "Trait", "all_ops", "elementwise", "formulas", "lists",
    "lookup", "primitives", "register", "unregister", "variables",
]  # fmt: skip
