"""How each op is done to a whole batch. A rule that cannot serve a step raises `Unbatchable`."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from attrs import frozen

from flowgraph.builder import GraphBuilder
from flowgraph.control.structured import Apply, Var
from flowgraph.ir.graph import Value
from flowgraph.ir.op import Trait
from flowgraph.ir.types import ListType, TensorType, fixed_shape
from flowgraph.passes import cannot_fail


class Unbatchable(Exception):
    """It cannot be done to all elements at once, as far as is known."""


def moved_axis(b: GraphBuilder, x: Value, source: int, target: int, rank: int) -> Any:
    order = [axis for axis in range(rank) if axis != source]
    return _permuted(b, x, [*order[:target], source, *order[target:]])


def _permuted(b: GraphBuilder, x: Value, order: Sequence[int]) -> Any:
    return x if list(order) == sorted(order) else b.op("Transpose", x, perm=list(order))


@frozen(eq=False)
class Batch:
    b: GraphBuilder
    # The number of elements: as a vector of one, and as a Python number if it is known.
    size: Value
    length: int | None

    def before(self, shape: Any) -> Any:
        """The shape of a batch of tensors of some shape."""
        return self.b.op("Concat", self.size, shape, axis=0)

    def numbers(self) -> Any:
        return self.b.op("Range", 0, self.b.op("Squeeze", self.size), 1)

    def repeated(self, x: Value) -> Value:
        copies: Value = self.b.op("Expand", x, self.before(self.b.op("Shape", x)))
        return copies

    def aligned(self, x: Value, rank: int, wanted: int) -> Any:
        """A batched tensor with axes of size 1 put in front of those of its elements, so that it broadcasts."""
        return x if rank >= wanted else self.b.op("Unsqueeze", x, list(range(1, 1 + wanted - rank)))


@frozen(eq=False)
class BatchSite:
    """One step, of whose inputs some are batched. Ranks and axes are those of one element."""

    batch: Batch
    step: Apply
    values: list[Any]
    flags: list[bool]
    # Adds the step's op with other inputs, and perhaps other attributes.
    again: Callable[..., list[Value]]
    spread: Callable[[Var | None], Value]

    def op(self, name: str, /, *inputs: Any, **attributes: Any) -> Any:
        return self.batch.b.op(name, *inputs, **attributes)

    def __getitem__(self, attribute: str) -> Any:
        return self.step.node.attributes.get(attribute)

    def var(self, index: int) -> Var | None:
        return self.step.inputs[index] if index < len(self.values) else None

    def rank(self, index: int | None = None) -> int:
        """Of an input, or of the first output. That of a list is the rank of what it holds."""
        var = self.step.outputs[0] if index is None else self.var(index)
        type_ = var and (var.type.element if isinstance(var.type, ListType) else var.type)
        if not isinstance(type_, TensorType) or type_.shape is None:
            raise Unbatchable
        return len(type_.shape)

    def inputs(self, *data: int) -> list[Any]:
        """The inputs, with the batch's axis on those at `data`. All others must be the same for the whole batch."""
        if any(flag for index, flag in enumerate(self.flags) if index not in data):
            raise Unbatchable
        pairs = enumerate(zip(self.step.inputs, self.values))
        return [self.spread(var) if index in data and var is not None else x for index, (var, x) in pairs]

    def aligned(self, index: int, rank: int) -> Any:
        x = self.values[index]
        return self.batch.aligned(x, self.rank(index), rank) if self.flags[index] else x

    def shifted(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise Unbatchable
        return axis % rank + 1

    def axes(self, index: int, rank: int, default: Sequence[int] | None = None) -> list[int]:
        """The axes that an input lists, as the batch has them."""
        var = self.var(index)
        listed = default if var is None else None if var.constant is None else var.constant.ravel().tolist()
        if listed is None:
            raise Unbatchable
        return [self.shifted(axis, rank) for axis in listed]

    def moved(self, x: Value, source: int, target: int, rank: int) -> Any:
        return moved_axis(self.batch.b, x, source, target, rank)


BatchRule = Callable[[BatchSite], Any]


def _elementwise(s: BatchSite) -> Any:
    """Also for stacks of matrices, since their leading axes broadcast."""
    if len(s.values) == 1:
        return s.again(s.values)
    rank = max(s.rank(index) for index, x in enumerate(s.values) if x is not None)
    return s.again([s.aligned(index, rank) for index in range(len(s.values))])


def _on_matrices(s: BatchSite) -> Any:
    if any(s.rank(index) < 2 for index in range(len(s.values))):
        raise Unbatchable
    return _elementwise(s)


def _same(*data: int) -> BatchRule:
    """For ops that do not mind one more axis in front."""
    return lambda s: s.again(s.inputs(*data))


def _along_axis(*data: int, of: int | None = 0) -> BatchRule:
    """For ops with an attribute `axis`, counted in the input `of` or in the result. Without `data`, all inputs are."""

    def rule(s: BatchSite) -> Any:
        if s["axis"] is None:
            raise Unbatchable
        return s.again(s.inputs(*(data or range(len(s.values)))), axis=s.shifted(s["axis"], s.rank(of)))

    return rule


def _with_axes(index: int, of: int | None = 0, default: Callable[[BatchSite], Any] = lambda s: None) -> BatchRule:
    """For ops with an input that lists axes."""

    def rule(s: BatchSite) -> Any:
        inputs = [*s.inputs(0), *[None] * (index + 1 - len(s.values))]
        axes = np.array(s.axes(index, s.rank(of), default(s)), np.int64)
        inputs[index] = axes.reshape(()) if s.var(index) and s.rank(index) == 0 else axes
        return s.again(inputs)

    return rule


def _first_axes(s: BatchSite) -> Any:
    starts = s.var(1)
    return starts and (shape := fixed_shape(starts.type)) and range(shape[0])


def _reduction(s: BatchSite) -> Any:
    if "axis" in s.step.node.op.schema.attributes:
        return _along_axis(0)(s)
    axes = s.axes(1, rank := s.rank(0), []) or ([] if s["noop_with_empty_axes"] else list(range(1, rank + 1)))
    return s.again([s.inputs(0)[0], np.array(axes, np.int64)], noop_with_empty_axes=1)


def _shape(s: BatchSite) -> Any:
    axes = range(1, s.rank(0) + 1)[s["start"] : s["end"]]
    return s.op("Shape", s.values[0], start=axes.start, end=max(axes.stop, axes.start))


def _reshape(s: BatchSite) -> Any:
    x, shape = s.inputs(0)
    known = fixed_shape(s.step.outputs[0].type)
    if known is not None and cannot_fail(s.step):
        return s.op("Reshape", x, s.batch.before(np.array(known, np.int64)), allowzero=1)
    sizes = None if (var := s.var(1)) is None else var.constant
    if s["allowzero"] or (sizes is not None and sizes.all()):
        return s.again([x, s.batch.before(shape.reshape(-1))], allowzero=1)
    return s.again([x, s.op("Concat", [0], shape.reshape(-1), axis=0)])


def _flatten(s: BatchSite) -> Any:
    [x] = s.values
    if abs(s["axis"]) > s.rank(0):
        raise Unbatchable
    sizes = s.op("Shape", x, start=1)
    halves = [s.op("ReduceProd", part) for part in (sizes[: s["axis"]], sizes[s["axis"] :])]
    return s.op("Reshape", x, s.batch.before(s.op("Concat", *halves, axis=0)), allowzero=1)


def _transpose(s: BatchSite) -> Any:
    order = range(s.rank(0))[::-1] if s["perm"] is None else s["perm"]
    return s.again(s.values, perm=[0, *(s.shifted(axis, s.rank(0)) for axis in order)])


def _expand(s: BatchSite) -> Any:
    return s.again([s.aligned(0, s.rank()), s.inputs(0)[1]])


def _tile(s: BatchSite) -> Any:
    x, repeats = s.inputs(0)
    return s.again([x, s.op("Concat", [1], repeats, axis=0)])


def _moves(s: BatchSite) -> Any:
    """For any op that only moves elements: it runs once on their numbers, to see where each comes from."""
    x, *rest = s.inputs(0)
    shape = s.op("Shape", x, start=1)
    size = s.op("ReduceProd", shape)
    numbers = s.op("Reshape", s.op("Range", 0, s.op("Squeeze", size), 1), shape, allowzero=1)
    rows = s.op("Reshape", x, s.batch.before(size), allowzero=1)
    return [s.op("Gather", rows, origins, axis=1) for origins in s.again([numbers, *rest])]


def _gather(s: BatchSite) -> Any:
    (x, indices), axis = s.values, s.shifted(s["axis"], s.rank(0))
    if not s.flags[1]:
        return s.again([x, indices], axis=axis)
    if not s.flags[0]:
        return s.moved(s.again([x, indices])[0], axis - 1, 0, s.rank() + 1)
    tuples = s.op("Unsqueeze", indices.astype("int64"), [-1])
    found = s.op("GatherND", s.moved(x, axis, 1, s.rank(0) + 1), tuples, batch_dims=1)
    return _permuted(s.batch.b, found, np.argsort(_indices_first(axis, s.rank(1), s.rank())).tolist())


def _indices_first(axis: int, count: int, rank: int) -> list[int]:
    """The order that takes the `count` axes of a Gather's indices from `axis` to just behind that of the batch."""
    return [0, *range(axis, axis + count), *range(1, axis), *range(axis + count, rank + 1)]


def _gather_nd(s: BatchSite) -> Any:
    if not s.flags[0] and not s["batch_dims"]:
        return s.again(s.values)
    return s.again(s.inputs(0, 1), batch_dims=s["batch_dims"] + 1)


def _numbered(s: BatchSite, tuples: Value, rank: int) -> Any:
    """Batched tuples of indices, each with the number of its element in front."""
    shape = s.op("Concat", s.op("Shape", tuples, end=-1), [1], axis=0)
    return s.op("Concat", s.op("Expand", s.batch.aligned(s.batch.numbers(), 0, rank), shape), tuples, axis=-1)


def _scatter_nd(s: BatchSite) -> Any:
    x, tuples, updates = s.inputs(0, 1, 2)
    return s.again([x, _numbered(s, tuples.astype("int64"), s.rank(1)), updates])


def _scatter_add(s: BatchSite) -> Any:
    axis, rank = s.shifted(s["axis"], s.rank()), s.rank() + 1
    if not s.flags[1]:
        shape, indices, updates = s.inputs(2)
        return s.again([s.batch.before(shape.astype("int64")), indices, updates], axis=axis)
    shape, indices, updates = s.inputs(1, 2)
    zeros = s.op("ConstantOfShape", s.batch.before(shape.astype("int64")), value=np.zeros(1, updates.dtype))
    tuples = _numbered(s, s.op("Unsqueeze", indices.astype("int64"), [-1]), s.rank(1) + 1)
    terms = _permuted(s.batch.b, updates, _indices_first(axis, s.rank(1), s.rank(2)))
    return s.moved(s.op("ScatterND", s.moved(zeros, axis, 1, rank), tuples, terms, reduction="add"), 1, axis, rank)


def _update_slice(s: BatchSite) -> Any:
    x, _, *numbers = s.inputs(0, 1)
    rank = s.rank(0) - s["pattern"].count("i") + s["pattern"].count("+")
    if s.rank(1) > rank:
        raise Unbatchable
    return s.again([x, s.aligned(1, rank), *numbers], pattern=f":{s['pattern']}")


def _unbroadcast(s: BatchSite) -> Any:
    x, shape = s.inputs(0)
    if added := list(range(1, 1 + s.rank(0) - s.rank())):
        x = s.op("ReduceSum", x, added, keepdims=0)
    return s.again([x, s.batch.before(shape.astype("int64"))])


def _matmul(s: BatchSite) -> Any:
    (a, b), ranks = s.values, (s.rank(0), s.rank(1))
    if 0 in ranks:
        raise Unbatchable
    # With a shared matrix or vector, the whole batch is one product.
    if not s.flags[1] and ranks[1] <= 2:
        return s.again([a, b])
    if not s.flags[0] and ranks[0] <= 2 and ranks[1] == 1:
        return s.again([b, s.op("Transpose", a)])
    a, b = (s.op("Unsqueeze", x, [axis]) if n == 1 else x for x, axis, n in zip((a, b), (-2, -1), ranks))
    wide = [max(n, 2) for n in ranks]
    [product] = s.again([s.batch.aligned(x, n, max(wide)) if f else x for x, n, f in zip((a, b), wide, s.flags)])
    added = [axis for axis, n in zip((-2, -1), ranks) if n == 1]
    return s.op("Squeeze", product, added) if added else product


def _einsum(s: BatchSite) -> Any:
    given, arrow, result = s["equation"].replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
        result = "..." * ("..." in given) + "".join(once)
    if (new := next((letter for letter in string.ascii_letters if letter not in given), None)) is None:
        raise Unbatchable
    terms = [new * flag + term for flag, term in zip(s.flags, given.split(","))]
    if not all(term.startswith("...") for term in (*given.split(","), result)):
        return s.again(s.values, equation=f"{','.join(terms)}->{new}{result}")
    # The batch joins the axes that `...` stands for, which is the form that has a derivative.
    own = [s.rank(index) - len(term.replace("...", "")) for index, term in enumerate(given.split(","))]
    return s.again([s.aligned(index, s.rank(index) + max(own) - n) for index, n in enumerate(own)])


def _on_images(s: BatchSite) -> Any:
    """For ops whose first input and result have a batch axis of their own, which takes in ours."""
    x, *rest = s.inputs(0)
    if len(s.step.outputs) > 1 or s.rank(0) < 2:
        raise Unbatchable
    outer = s.op("Shape", x, end=2)
    merged = s.op(
        "Reshape", x, s.op("Concat", s.op("ReduceProd", outer), s.op("Shape", x, start=2), axis=0), allowzero=1
    )
    [y] = s.again([merged, *rest])
    return s.op("Reshape", y, s.op("Concat", outer, s.op("Shape", y, start=1), axis=0), allowzero=1)


def _list_read(position: int, s: BatchSite) -> Any:
    """The input at `position` tells the shape of what is unset."""
    if s.var(position) is not None:
        raise Unbatchable
    return s.again([*s.inputs(0)[:position], s.batch.before(np.full(s.rank(0), -1))])[0]


def _swapped(s: BatchSite, x: Value, rank: int) -> Any:
    """A batched list is a list of batches, so its stack has the batch's axis second."""
    if rank < 1:
        raise Unbatchable
    return s.moved(x, 0, 1, rank + 1)


def _list_add_to(s: BatchSite) -> Any:
    x, items = s.inputs(0, 1)
    return _swapped(s, s.again([_swapped(s, x, s.rank(0)), items])[0], s.rank(0))


def _ensure_shape(s: BatchSite) -> Any:
    type_ = s["type"]
    return s.again(
        s.values, type=TensorType(type_.dtype, None if type_.shape is None else (s.batch.length, *type_.shape))
    )


def _no_rule(s: BatchSite) -> Any:
    raise Unbatchable


_IMAGES = (
    "AveragePool", "Conv", "ConvTranspose", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool",
    "InstanceNormalization", "LRN", "LpPool", "MaxPool",
)  # fmt: skip
_ALONG = (
    "Hardmax", "LayerNormalization", "LogCumSumExp", "LogSoftmax", "LpNormalization", "RMSNormalization", "Softmax",
    "Split", "TopK", "flowgraph.CumMax", "flowgraph.Sort",
)  # fmt: skip
_MATRICES = ("Det", *(f"flowgraph.{name}" for name in ("Cholesky", "LogDet", "Qr", "Solve", "SolveTriangle", "Svd")))
_BY_NAME: dict[str, BatchRule] = {
    **dict.fromkeys(_IMAGES, _on_images),
    **dict.fromkeys(_ALONG, _along_axis(0)),
    **dict.fromkeys(("Concat", "GatherElements", "ScatterElements"), _along_axis()),
    **dict.fromkeys(_MATRICES, _on_matrices),
    **dict.fromkeys(("BitCast", "Clip", "flowgraph.StopGradient"), _same(0)),
    **dict.fromkeys(("CumProd", "CumSum", "Squeeze"), _with_axes(1)),
    **dict.fromkeys(("GeGLU", "SwiGLU"), _same(0, 1)),
    "CastLike": lambda s: s.again(s.values),
    "Einsum": _einsum,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Gemm": lambda s: _no_rule(s) if s["transA"] or (s.var(2) and s.rank(2) > 1) else _on_images(s),
    "MatMul": _matmul,
    "OneHot": _along_axis(0, of=None),
    "Pad": _with_axes(3, default=lambda s: range(s.rank(0))),
    "PRelu": lambda s: s.again([s.spread(s.var(0)), s.aligned(1, s.rank(0))]),
    "Reshape": _reshape,
    "ScatterND": _scatter_nd,
    "Shape": _shape,
    "Size": lambda s: s.op("ReduceProd", s.op("Shape", s.values[0], start=1), keepdims=0),
    "Slice": _with_axes(3, default=_first_axes),
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": lambda s: _same(0)(s) if s.rank(0) >= 2 else _no_rule(s),
    "Unsqueeze": _with_axes(1, of=None),
    "flowgraph.EnsureShape": _ensure_shape,
    "flowgraph.ListAddAt": _same(0, 2),
    "flowgraph.ListAddTo": _list_add_to,
    "flowgraph.ListAppend": _same(0, 1),
    "flowgraph.ListFromTensor": lambda s: s.again([_swapped(s, s.values[0], s.rank(0))]),
    "flowgraph.ListGet": partial(_list_read, 2),
    "flowgraph.ListGetOr": _same(0, 2),
    "flowgraph.ListLength": _same(0),
    "flowgraph.ListSet": _same(0, 2),
    "flowgraph.ListStack": lambda s: _swapped(s, _list_read(1, s), s.rank()),
    "flowgraph.ListSum": _same(0, 1),
    "flowgraph.Pick": _no_rule,
    "flowgraph.Require": lambda s: s.again([s.spread(s.var(0)), s.values[1]]),
    "flowgraph.ScatterAdd": _scatter_add,
    "flowgraph.SearchSorted": _same(1),
    "flowgraph.Unbroadcast": _unbroadcast,
    "flowgraph.UpdateSlice": _update_slice,
}
_BY_TRAIT: dict[Trait, BatchRule] = {Trait.ELEMENTWISE: _elementwise, Trait.REDUCTION: _reduction, Trait.MOVES: _moves}


def rule_for(step: Apply) -> BatchRule:
    op = step.node.op
    by_trait = next((rule for trait, rule in _BY_TRAIT.items() if trait in op.traits), _no_rule)
    return _BY_NAME.get(step.node.kind, by_trait) if op.deterministic else _no_rule
