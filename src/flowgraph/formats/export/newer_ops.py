"""What later opsets added, said with the ops of earlier ones.

A new op needs no rule if it has a decomposition, or if ONNX defines it by a function.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.formats.export.draft import Draft
from flowgraph.formats.export.own_ops import is_integer
from flowgraph.formats.export.rules import again, by_decomposition, by_definition, rewrites
from flowgraph.ir.dtypes import INT32, INT64
from flowgraph.ir.graph import Node
from flowgraph.ir.types import OptionalType

# It had no epsilon.
rewrites("MeanVarianceNormalization", before=29)(by_definition)
# It had no coefficients.
rewrites("HammingWindow", before=29)(by_decomposition)


@rewrites("Gemm", before=29)
def _gemm_of_any_rank(b: Draft, node: Node) -> Any:
    x, addend = node.input(0), node.optional_input(2)
    alpha, beta, flips_x, flips_y = (node.attributes[name] for name in ("alpha", "beta", "transA", "transB"))
    addend = addend if beta else None
    # onnxruntime has no Gemm on integers.
    if x.ndim == 2 and not is_integer(x):
        return None if beta else again(b, node, x, node.input(1))
    if flips_x and x.ndim != 1:
        x = b.op("Einsum", x, equation="...ij->...ji")
    product = x @ (node.input(1).T if flips_y else node.input(1))
    product = product if alpha == 1 else product * alpha
    return (product if addend is None else product + (addend if beta == 1 else addend * beta)).astype(x.dtype)


@rewrites("GatherND ScatterND", before=29)
def _narrow_indices(b: Draft, node: Node) -> Any:
    data, indices, *rest = node.wired_inputs()
    return again(b, node, data, indices.astype(INT64), *rest) if indices.dtype == INT32 else None


@rewrites("Mod", before=28)
def _floored_modulo_of_floats(b: Draft, node: Node) -> Any:
    return None if is_integer(node.input(0)) else by_decomposition(b, node)


@rewrites("Split", before=18)
def _split_by_count(b: Draft, node: Node) -> Any:
    """Without sizes, the parts had to be equal. Now the last may be smaller."""
    if (count := node.attributes.get("num_outputs")) is None:
        return None
    total = b.shape(node.input(0))[node.attributes["axis"]]
    ends = np.minimum(b.op("Div", total + (count - 1), count) * np.arange(count + 1), total)
    return again(b, node, node.input(0), ends[1:] - ends[:-1], num_outputs=None)


@rewrites("OptionalHasElement OptionalGetElement", before=18)
def _plain_value_as_optional(b: Draft, node: Node) -> Any:
    x = node.optional_input(0)
    if x is not None and isinstance(x.type, OptionalType):
        return None
    return x if node.kind == "OptionalGetElement" else b.literal(x is not None)


@rewrites("Shape", before=15)
def _part_of_a_shape(b: Draft, node: Node) -> Any:
    start, end = node.attributes["start"], node.attributes.get("end")
    return None if (start, end) == (0, None) else b.shape(node.input(0))[start:end]


@rewrites("Reshape", before=14)
def _reshape_to_zero(b: Draft, node: Node) -> Any:
    """A size of 0 used to mean that of the input."""
    if not node.attributes["allowzero"]:
        return None
    x, shape = node.wired_inputs()
    is_empty = (shape == 0).any() if shape.constant is None else b.literal(0 in shape.constant)
    return b.choose(is_empty, lambda: b.zeros(shape, x.dtype), lambda: b.op("Reshape", x, shape))
