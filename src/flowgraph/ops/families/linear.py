"""Matrix products and determinants."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.graph import Node
from flowgraph.ir.op import Trait
from flowgraph.ir.types import Shape, TensorType, Type, broadcast, fixed_shape, without_shape
from flowgraph.ops import standard
from flowgraph.ops.accumulation import PRODUCT_BLOCK, matrix_product
from flowgraph.ops.common import WHOLE, at_least_float32
from flowgraph.ops.elementwise import elementwise_type
from flowgraph.ops.registry import kernel

# Up to this many combinations of the operands' elements, planning an Einsum takes longer than computing it.
_WORTH_PLANNING = 1 << 20


matmul = kernel("MatMul", traits=Trait.SAFE)(at_least_float32(matrix_product))


def _gemm_type(node: Node) -> list[Type]:
    """ONNX's rule does not look at the addend."""
    [type_], addend = standard.infer(node), node.optional_input(2)
    shape = None if addend is None else fixed_shape(addend.type)
    if shape is None or (product := fixed_shape(type_)) is None or broadcast([product, shape]) == product:
        return [type_]
    return [without_shape(type_)]


@kernel("Gemm", infer=_gemm_type, traits=Trait.SAFE)
@at_least_float32
def gemm(a: Array, b: Array, c: Array | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Any:
    if a.ndim < 1 or b.ndim != 2:
        raise ValueError(f"A must have rank 1 or more and B rank 2, but they have {a.ndim} and {b.ndim}")
    result = matrix_product(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha != 1:
        result = result * alpha
    if c is not None and beta != 0:
        term = c if beta == 1 else c * beta
        result = result.astype(np.result_type(result, term), copy=False)
        result += term
    return result.astype(a.dtype, copy=False)


@kernel("Det")
@at_least_float32
def det(x: Array) -> Any:
    return np.linalg.det(x)


def _einsum_shape(equation: str, shapes: list[Shape | None]) -> Shape | None:
    left, arrow, right = equation.replace(" ", "").replace("...", "*").partition("->")
    # What each letter, and the ellipsis, stands for in the operands. A size of 1 broadcasts.
    seen: dict[str, list[Shape]] = {"*": []}
    for term, shape in zip(left.split(","), shapes):
        head, _, tail = term.partition("*")
        if shape is None or (end := len(shape) - len(tail)) < len(head):
            return None
        seen["*"].append(shape[len(head) : end])
        for letter, size in zip(head + tail, shape[: len(head)] + shape[end:]):
            seen.setdefault(letter, []).append((size,))
    once = sorted(letter for letter in seen if letter != "*" and left.count(letter) == 1)
    result: Shape = ()
    for letter in right if arrow else ["*", *once]:
        if letter not in seen or (part := broadcast(seen[letter])) is None:
            return None
        result += part
    return result


def _einsum_type(node: Node) -> list[Type]:
    [type_] = elementwise_type(node)
    shapes = [node.input(index).static_shape for index in range(len(node.inputs))]
    shape = _einsum_shape(node.attributes["equation"], shapes)
    return [TensorType(type_.dtype, shape) if isinstance(type_, TensorType) else type_]


@kernel("Einsum", infer=_einsum_type)
@at_least_float32
def einsum(*operands: Array, equation: str) -> Any:
    equation, dtype, work = equation.replace(" ", ""), operands[0].dtype, math.prod([each.size for each in operands])
    summed = _summed_axes(equation, operands) if work > PRODUCT_BLOCK and dtype.kind == "f" else []
    if math.prod(size for size, _ in summed) > PRODUCT_BLOCK:
        operands = tuple(each.astype(np.float64, copy=False) for each in operands)
        size, axes = max(summed, key=lambda each: each[0])
        if size > PRODUCT_BLOCK:
            halves = (slice(size // 2), slice(size // 2, size))
            parts = ([_part(x, along, half) for x, along in zip(operands, axes)] for half in halves)
            return np.add(*(einsum(*part, equation=equation) for part in parts)).astype(dtype, copy=False)
    plan = len(operands) > 1 and work > _WORTH_PLANNING
    return np.einsum(equation, *operands, optimize=plan).astype(dtype, copy=False)


def _summed_axes(equation: str, operands: tuple[Array, ...]) -> list[tuple[int, list[set[int]]]]:
    """For each letter that is summed over: its size, and the axes of each operand that have this letter and size."""
    left, arrow, right = equation.partition("->")
    terms = [term.replace("...", "*" * (x.ndim - len(term) + 3)) for term, x in zip(left.split(","), operands)]
    if list(map(len, terms)) != [x.ndim for x in operands] or left.count(",") >= len(operands):
        return []  # numpy words the mistake.
    found = []
    for letter in sorted(set(filter(str.isalpha, left))):
        if (letter not in right) if arrow else (left.count(letter) > 1):
            sizes = [{at: n for at, n in enumerate(x.shape) if term[at] == letter} for term, x in zip(terms, operands)]
            size = max(n for each in sizes for n in each.values())
            if all(n in (1, size) for each in sizes for n in each.values()):
                found.append((size, [{at for at, n in each.items() if n == size} for each in sizes]))
    return found


def _part(x: Array, axes: set[int], part: slice) -> Array:
    return x[tuple(part if axis in axes else WHOLE for axis in range(x.ndim))]


@kernel("GroupedMatMul")
@at_least_float32
def grouped_matmul(x: Array, weights: Array, groups: Array, bias: Array | None = None, *, transB: int) -> Array:
    if (x.ndim, weights.ndim, groups.ndim) != (2, 3, 2) or len(groups) != len(x):
        raise ValueError(
            "it needs the shapes [M, K] for the input, [G, K, N] for the weights and [M, S] for the groups"
        )
    weights = weights.mT if transB else weights
    if weights.shape[1] != x.shape[1] or (bias is not None and bias.shape != weights.shape[::2]):
        raise ValueError("the weights must fit the input, and the bias must have a row for each group")
    if groups.size and not 0 <= groups.min() <= groups.max() < len(weights):
        raise IndexError(f"a group index is out of bounds for {len(weights)} groups")
    result = np.empty((*groups.shape, weights.shape[2]), x.dtype)
    for group in np.unique(groups):
        rows, slots = np.nonzero(groups == group)
        result[rows, slots] = matrix_product(x[rows], weights[group])
    return result if bias is None else result + bias[groups]
