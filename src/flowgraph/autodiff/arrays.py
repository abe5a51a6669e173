"""The derivatives of reductions, products, and ops that move elements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from string import ascii_letters
from typing import Any

import numpy as np

from flowgraph.autodiff.site import InputSite, Rule
from flowgraph.ir.dtypes import INT64
from flowgraph.ir.graph import Value
from flowgraph.ir.types import fixed_shape
from flowgraph.ops.families.updating import key_of


def _kept(s: InputSite, reduced: Value) -> Any:
    """A reduction's result with its axes put back, so that it broadcasts against the input."""
    return reduced if s["keepdims"] or s.input(1) is None else s.op("Unsqueeze", reduced, s.input(1))


def _reduced(s: InputSite, kind: str, value: Any) -> Any:
    return s.op(kind, value, s.input(1), keepdims=1, noop_with_empty_axes=s["noop_with_empty_axes"])


def _mean(s: InputSite) -> Any:
    # In float16, a size above 65,504 would be infinite.
    kept, whole = (s.replay.size(var).astype("float64") for var in (s.step.outputs[0], s.var()))
    return s.op("Expand", _kept(s, s.g) * (kept / whole).astype(s.x.dtype), s.shape())


def _reduced_extreme(s: InputSite) -> Any:
    hits = (s.x == _kept(s, s.y)).astype(s.x.dtype)
    return _kept(s, s.g) * hits / np.maximum(_reduced(s, "ReduceSum", hits), 1)


def product_of_others(x: Any, total: Callable[..., Any], product: Callable[..., Any]) -> Any:
    """For each factor, the product of the others, without dividing by a zero.

    `total(f)` and `product(f)` combine `f(factor)` over all the factors of each product.
    """

    def is_zero(each: Any) -> Any:
        return (each == 0).astype(x.dtype)

    def if_zero(each: Any) -> Any:
        return np.where(each == 0, each, 0)

    def unless_zero(each: Any) -> Any:
        return np.where(each == 0, 1, each)

    zeros = total(is_zero) - is_zero(x)
    # One other zero makes this 0, but must still show in the next derivative.
    factor = np.where(zeros == 0, 1, np.where(zeros == 1, total(if_zero) - if_zero(x), 0))
    return product(unless_zero) / unless_zero(x) * factor


def _product(s: InputSite) -> Any:
    def over_axes(kind: str, function: Callable[..., Any]) -> Any:
        return _reduced(s, kind, function(s.x))

    return _kept(s, s.g) * product_of_others(s.x, partial(over_axes, "ReduceSum"), partial(over_axes, "ReduceProd"))


_REDUCTIONS: dict[str, Rule] = {
    "ReduceSum": lambda s: s.op("Expand", _kept(s, s.g), s.shape()),
    "ReduceMean": _mean,
    "ReduceMax": _reduced_extreme,
    "ReduceMin": _reduced_extreme,
    "ReduceProd": _product,
    "ReduceSumSquare": lambda s: _kept(s, s.g) * 2 * s.x,
    "ReduceL1": lambda s: _kept(s, s.g) * np.sign(s.x),
    "ReduceL2": lambda s: _kept(s, s.g / np.where(s.y == 0, 1, s.y)) * s.x,
    "ReduceLogSum": lambda s: s.op("Expand", _kept(s, s.g * np.exp(-s.y)), s.shape()),
    "ReduceLogSumExp": lambda s: _kept(s, s.g) * np.exp(s.x - _kept(s, s.y)),
}


def _matmul(s: InputSite) -> Any:
    a, b, g, ranks = s.input(0), s.input(1), s.g, (s.rank(0), s.rank(1))
    if ranks == (1, 1):
        return g * s.input(1 - s.index)
    if ranks == (2, 1):
        return g @ a if s.index else g[:, None] * b
    if ranks == (1, 2):
        return a[:, None] * g if s.index else b @ g
    if ranks == (2, 2):
        return s.op("Transpose", a, perm=(1, 0)) @ g if s.index else g @ s.op("Transpose", b, perm=(1, 0))
    # Whatever the ranks: make a vector `a` a row and a vector `b` a column, as MatMul itself does.
    a = s.op("Expand", a, [1, 1])
    b = b.reshape(np.concatenate([s.shape(1), s.replay.b.literal([1])])[: np.maximum(s.op("Size", s.shape(1)), 2)])
    batch = np.shape(a[..., :0, :0] + b[..., :0, :0])[:-2]
    g = g.reshape(np.concatenate([batch, np.shape(a)[-2:-1], np.shape(b)[-1:]]))
    share = np.einsum("...ji,...jk->...ik", a, g) if s.index else np.einsum("...ik,...jk->...ij", g, b)
    return s.op("flowgraph.Unbroadcast", share, np.shape(b if s.index else a)).reshape(s.shape())


def _gemm(s: InputSite) -> Any:
    if s.index == 2:
        return s.op("flowgraph.Unbroadcast", s.g * s["beta"], s.shape())
    flip_a, flip_b = s["transA"], s["transB"]
    if s.index == 0:
        operands = ((s.input(1), flip_b), (s.g, 1)) if flip_a else ((s.g, 0), (s.input(1), 1 - flip_b))
    else:
        operands = ((s.g, 1), (s.input(0), flip_a)) if flip_b else ((s.input(0), 1 - flip_a), (s.g, 0))
    (left, flip_left), (right, flip_right) = operands
    return s.op("Gemm", left, right, alpha=s["alpha"], transA=flip_left, transB=flip_right)


def _einsum(s: InputSite) -> Any:
    given, arrow, result = s["equation"].replace(" ", "").partition("->")
    terms = given.split(",")
    if not arrow:
        once = sorted(letter for letter, count in Counter(given).items() if count == 1 and letter.isalpha())
        result = ("..." if "..." in given else "") + "".join(once)
    # Ones in the input's own place supply the axes that only it has.
    operands = [np.ones_like(s.x) if index == s.index else s.input(index) for index in range(len(terms))]
    head, dots, tail = terms[s.index].partition("...")
    letters, spare = "", (letter for letter in ascii_letters if letter not in given)
    for axis, letter in enumerate(head + tail):
        letters += next(spare) if letter in letters else letter
        if letters[-1] != letter:
            # The input is read on a diagonal, and an identity matrix puts the gradient there.
            places = s.op("Range", 0, s.shape()[axis if axis < len(head) else axis - len(head + tail)], 1)
            terms.append(letter + letters[-1])
            operands.append((places[:, None] == places).astype(s.x.dtype))
    wanted = "..." * ("..." in given) + letters
    share = np.einsum(f"{','.join(terms)},{result}->{wanted}", *operands, s.g)
    if not (head and dots):
        return s.op("flowgraph.Unbroadcast", share, s.shape())
    own = f"{letters[: len(head)]}...{letters[len(head) :]}"
    return np.einsum(
        f"{wanted}->{own}", s.op("flowgraph.Unbroadcast", share, np.shape(np.einsum(f"{own}->{wanted}", s.x)))
    )


def _gather(s: InputSite) -> Any:
    indices, shape = s.var(1).constant, fixed_shape(s.var().type)
    if indices is not None and shape is not None and indices.shape == (size := shape[s["axis"]],):
        inverse = np.argsort(indices % max(size, 1))
        if np.array_equal(indices[inverse] % max(size, 1), np.arange(size)):
            return s.op("Gather", s.g, inverse, axis=s["axis"])
    return s.op("flowgraph.ScatterAdd", s.shape(), s.input(1), s.g, axis=s["axis"])


def _offsets(s: InputSite) -> list[Any]:
    """Where each input of a Concat starts, and where the last one ends."""
    sizes = [s.op("Gather", s.shape(index), [s["axis"]]) for index in range(len(s.step.inputs))]
    return [[0], *accumulate(sizes)]


def _concat(s: InputSite) -> Any:
    start, end = s.once(_offsets)[s.index : s.index + 2]
    return s.op("Slice", s.g, start, end, [s["axis"]])


def numbered(s: InputSite) -> Any:
    """The input's elements numbered from 1."""
    return s.op("Range", 1, s.replay.size(s.var()) + 1, 1).reshape(s.shape())


def back_from(s: InputSite, origins: Any) -> Any:
    """Adds each element of the gradient to the element of the input with that number. Number 0 is none."""
    total = s.op("flowgraph.ScatterAdd", (s.replay.size(s.var()) + 1).reshape(1), origins, s.g)
    return total[1:].reshape(s.shape())


def moved(s: InputSite) -> Any:
    """For any op that only moves elements: run it on their numbers, to see where each one went."""
    node, inputs = s.step.node, []
    for index, var in enumerate(s.step.inputs):
        if index == s.index:
            inputs.append(numbered(s))
        elif var is not None and node.op.schema.input(index).variable == node.op.schema.input(0).variable:
            inputs.append(np.zeros_like(s.input(index), INT64))
        else:
            inputs.append(s.input(index))
    return back_from(s, s.replay.b.apply(node.op, inputs, node.attributes, 1)[0])


def _slice(s: InputSite) -> Any:
    """With unit steps, the gradient only needs zeros around it, which is far faster than moving each element."""
    if s.input(4) is not None and ((steps := s.var(4).constant) is None or (steps != 1).any()):
        return moved(s)
    starts = s.input(1).astype(INT64)
    axes = s.op("Range", 0, s.op("Size", starts), 1) if s.input(3) is None else s.input(3)
    sizes, taken = (s.op("Gather", shape, axes) for shape in (s.shape(), s.replay.shape(s.step.outputs[0])))
    before = np.where(starts < 0, starts + sizes, starts).clip(0, sizes)
    return s.op("Pad", s.g, np.concatenate([before, sizes - before - taken]), None, axes)


def _pad(s: InputSite) -> Any:
    return s.op("Pad", s.g, -s.input(1), None, s.input(3)) if s["mode"] == "constant" and s.index == 0 else moved(s)


def _updated_slice(s: InputSite) -> Any:
    numbers, how = [s.input(index) for index in range(2, len(s.step.inputs))], s["reduction"]
    key = key_of(s["pattern"], numbers)
    if how in ("none", "add"):
        share = s.g[key] if s.index else s.g if how == "add" else s.g.at[key].set(0)
    else:
        old, new = s.input(0)[key], s.input(1)
        own, other = (new, old) if s.index else (old, new)
        wins = own > other if how == "max" else own < other
        factor = other if how == "mul" else np.where(own == other, 0.5, wins.astype(own.dtype))
        share = s.g[key] * factor if s.index else s.g.at[key].multiply(factor)
    if s.index == 0:
        return share
    # The updates may have leading axes of size 1 that the part lacks.
    return s.op("flowgraph.Unbroadcast", s.op("Expand", share, s.shape()), s.shape())


def _top_k(s: InputSite) -> Any:
    return back_from(s, s.op("GatherElements", numbered(s), s.replay.value(s.step.outputs[1]), axis=s["axis"]))


def _range(s: InputSite) -> Any:
    steps = s.op("Range", 0, s.replay.size(s.step.outputs[0]), 1).astype(s.x.dtype)
    return None if s.index == 1 else (s.g * steps if s.index else s.g).sum()


def _reshaped(s: InputSite) -> Any:
    return s.g.reshape(s.shape())


_MOVERS = (
    "CenterCropPad Compress DepthToSpace GatherElements GatherND ReverseSequence SpaceToDepth TensorScatter Tile Trilu"
)
_SHAPES: dict[str, Rule] = {
    **dict.fromkeys(_MOVERS.split(), moved),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshaped),
    "Transpose": lambda s: s.op("Transpose", s.g, perm=None if s["perm"] is None else np.argsort(s["perm"])),
    "Concat": _concat,
    "Slice": _slice,
    "Pad": _pad,
    "Split": lambda s: s.op("Concat", *map(s.grad, range(len(s.grads))), axis=s["axis"]),
    "Gather": _gather,
    "flowgraph.UpdateSlice": _updated_slice,
    "TopK": _top_k,
    "Range": _range,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "flowgraph.Unbroadcast": lambda s: s.op("Expand", s.g, s.shape()),
    "flowgraph.ScatterAdd": lambda s: s.op("Gather", s.g, s.input(1), axis=s["axis"]),
}

RULES = _REDUCTIONS | _SHAPES
