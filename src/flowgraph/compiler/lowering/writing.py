"""What the rule of an op is written with. It reads as a numpy kernel does, but says what each element is.

    @rule("Trace")
    def trace(x: Tensor) -> Tensor:
        rows, columns = x.shape
        check(equal(rows, columns), "the matrix must be square, not {} by {}", rows, columns)
        return compute((), lambda: reduce("add", [rows], lambda i: x[i, i]))

A rule must check whatever keeps its loads in bounds. If it raises `Declined`, ValueError or IndexError, the step is
left to its decomposition or its numpy kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.declining import Declined, FeedKey, Unpinned
from flowgraph.compiler.expr import MOST_ELEMENTS, Expr, Operand, Size, Tensor, constant, fails, holds, plain, wrap
from flowgraph.compiler.forms import Check, Compute, Step
from flowgraph.compiler.lowering.values import Listed, StackHandle, Value, constant_of, crossing_of
from flowgraph.compiler.rewriting import Rewriter, parts_of, rebuilt, substitution, tensors_in
from flowgraph.compiler.sites import Crossing, Failure, Given, Passed, Sketch
from flowgraph.control.structured import Apply
from flowgraph.ir.arrays import Array, frozen_view
from flowgraph.ir.dtypes import BOOL, INT32, INT64, DType
from flowgraph.ir.graph import Node

# Enough for a shape or its paddings.
_MOST_KNOWN = 16
# A size with more parts gets a name.
_LARGEST_SIZE = 24

_Mark = tuple[int, int, dict[str, Value | None]]


class Unreachable(Exception):
    """A check is sure to fail, so nothing after it has a value."""


class StepWriter:
    """The block that is being written, and the step that is being lowered."""

    def __init__(self, has_numpy: bool = False) -> None:
        # Whether a step may be left to numpy just because that is faster.
        self.has_numpy = has_numpy
        self.steps: list[Step] = []
        self.frames: tuple[str, ...] = ()
        self.step: Apply | None = None
        self.operands: Sequence[Value | None] = ()
        # Whether the step has needed a check.
        self.is_guarded = False
        # The conditions that have been checked on the way here, and the sizes that have been named.
        self.settled: dict[Expr, Tensor | None] = {}
        # The tensors that may get longer from trip to trip.
        self.growing: set[Tensor] = set()
        # The tables of the lists whose elements are all set, and lie in their order without a gap.
        self.in_order: set[Tensor] = set()
        # By a node's name, what it keeps between firings: its next draw, or the stack that it made.
        self.state: dict[str, Value | None] = {}

    @property
    def node(self) -> Node | None:
        return None if self.step is None else self.step.culprit

    def tensor(self, dtype: DType, shape: Sequence[Size], *, is_size: bool = False) -> Tensor:
        return Tensor("size" if is_size else self.node.name if self.node else "value", dtype, shape, is_size=is_size)

    def mark(self) -> _Mark:
        return len(self.steps), len(self.settled), dict(self.state)

    def undo(self, mark: _Mark) -> None:
        self.state = dict(mark[2])
        del self.steps[mark[0] :]
        while len(self.settled) > mark[1]:
            self.settled.popitem()

    @contextmanager
    def block(self, steps: list[Step]) -> Iterator[None]:
        """Writes into a block inside the present one."""
        outer, mark, self.steps = self.steps, self.mark(), steps
        try:
            yield
        finally:
            self.steps = outer
            self.undo(mark)


current: ContextVar[StepWriter] = ContextVar("writer")


def compute(shape: Sequence[Size], element: Callable[..., Expr]) -> Tensor:
    """The tensor whose element at each position is `element(*position)`."""
    writer, counters = current.get(), [expr.index(size) for size in shape]
    value = element(*(expr.number(0) if each.high == 0 else each for each in counters))
    output = writer.tensor(value.dtype, shape)
    output.feeds = _feeds_of([value, *counters])
    sizes = [each for each in output.shape if isinstance(each, int)]
    if len(sizes) == output.ndim and (count := math.prod(sizes)) <= _MOST_KNOWN:
        if value.op == "const":
            return constant(frozen_view(np.full(sizes, value.data)), output.name)
        if value.dtype in (INT64, INT32, BOOL) and count and _may_be_known(value):
            places = np.ndindex(*sizes)
            found = [substitution(dict(zip(counters, place)))(value) for place in places]
            if all(each.op == "const" for each in found):
                array = np.array([each.data for each in found]).reshape(sizes)
                return constant(frozen_view(array), output.name)
            output.known = [each if _is_made_of_sizes(each) or _is_other_scalar(each) else None for each in found]
    writer.steps.append(Compute(writer.node, [output], counters, [value], writer.is_guarded))
    return output


def _may_be_known(value: Expr) -> bool:
    tensors = tensors_in([value])
    return not tensors or any(not each.ndim or each.known or each.constant is not None for each in tensors)


def _is_made_of_sizes(value: Expr) -> bool:
    inner = value.args[0] if value.op == "cast" and value.dtype != BOOL else value
    inner = inner.args[0] if inner.op == "cast" and inner.dtype == INT32 else inner
    return (inner.is_tame or inner.op == "const" or inner.dtype == BOOL) and _is_brief(inner)


def _is_other_scalar(value: Expr) -> bool:
    """Seeing through to it lets two slices with the same bounds have one size."""
    return value.op == "load" and not value.data.ndim


def _is_brief(value: Expr) -> bool:
    is_short = all(count < _LARGEST_SIZE and each.op != "reduce" for count, each in enumerate(parts_of([value])))
    return is_short and all(isinstance(leaf, Tensor) and leaf.is_size for leaf in value.leaves)


def _feeds_of(values: Sequence[Expr]) -> frozenset[FeedKey] | None:
    found = [each.feeds for each in tensors_in(values)]
    return None if None in found else frozenset().union(*filter(None, found))


def reduce(kind: str, extents: Sequence[Size], term: Callable[..., Expr]) -> Expr:
    """Combines `term(*position)` over all positions, as `expr.reduction` does."""
    counters = [expr.index(size) for size in extents]
    body = term(*(expr.number(0) if size == 1 else each for each, size in zip(counters, map(plain, extents))))
    if 0 in map(plain, extents):
        return expr.neutral(kind, body.dtype)
    if extents and expr.product(extents) == 1 and kind == "add" and body.dtype.kind == "f":
        # numpy's sums start from +0, which -0 does not survive.
        return body + 0
    for counter in (each for each in counters if each.args[0].low < 1):
        body = _unless_empty(counter)(body)
    return expr.reduction(kind, [each for each in counters if expr.extent_of(each) != 1], body)


def _unless_empty(counter: Expr) -> Rewriter:
    """A load that does not move with a counter is made before its loop, where its index may not have been checked."""

    def on_load(old: Expr, mask: Expr, position: list[Expr]) -> Expr | None:
        is_at_risk = counter not in old.leaves and any(each.op == "trusted" for each in parts_of(position))
        return rebuilt(old, [mask & (counter.args[0] > 0), *position]) if is_at_risk else None

    return Rewriter({}, None, on_load)


def vector(values: Sequence[Operand], dtype: DType = INT64) -> Tensor:
    def element(at: Expr) -> Expr:
        result = wrap(values[-1], dtype) if values else expr.zero(dtype)
        for position in range(len(values) - 2, -1, -1):
            result = expr.where(expr.equal(at, position), wrap(values[position], dtype), result)
        return result

    return compute([len(values)], element)


def scalar(value: Operand, dtype: DType = INT64) -> Tensor:
    """A value that is computed once, however many elements read it."""
    return compute((), lambda: wrap(value, dtype))


def symbol(value: Size) -> Tensor:
    """A size as a tensor of its own."""
    writer, value = current.get(), wrap(value)
    if value.op == "load" and isinstance(value.data, Tensor) and value.data.is_size:
        return value.data
    if (named := writer.settled.get(value)) is None:
        named = writer.settled[value] = writer.tensor(INT64, (), is_size=True)
        named.feeds, named.least = _feeds_of([value]), max(value.low, 0)
        writer.steps.append(Compute(writer.node, [named], [], [value], writer.is_guarded))
    return named


def size(value: Size) -> Size:
    """An integer that is known not to be negative or absurd, in the form that shapes hold."""
    tame = expr.trusted(value)
    return plain(tame if tame.low >= 0 and _is_brief(tame) else symbol(tame)[()])


def checked_shape(sizes: Sequence[Size]) -> list[Size]:
    """Sizes that come from data. They must not be negative, nor so large that no memory could hold the tensor."""
    wide = [each if (each := expr.trusted(value)).op != "trusted" else wrap(value).astype(INT64) for value in sizes]
    check(expr.all_of(each >= 0 for each in wide))
    if not all(each.is_tame for each in wide) or isinstance(expr.product(wide), int):
        room = math.prod([expr.maximum(each, 1).astype(np.float64) for each in wide], start=expr.number(1, np.float64))
        check(room <= MOST_ELEMENTS, "there is not enough memory")
    return [size(each) for each in wide]


def elements(tensor: Tensor) -> list[Expr]:
    """Those of a short tensor."""
    count = fixed(tensor.size)
    if count > 4 * _MOST_KNOWN**2:
        raise Declined("it takes a long list of sizes or positions")
    shape = list(map(fixed, tensor.shape))
    return [tensor[position] for position in np.ndindex(*shape)]


def integers(tensor: Tensor) -> list[Expr]:
    """The entries of a shape or a list of positions, as int64. They are tame only if they are made of sizes."""
    if tensor.ndim > 1:
        raise ValueError("a list of sizes or axes must be a vector")
    return list(map(_as_int64, elements(tensor)))


def integer(tensor: Tensor) -> Expr:
    """`single`, in the form that `integers` gives."""
    return _as_int64(single(tensor))


def _as_int64(value: Expr) -> Expr:
    return value.astype(INT64) if (tame := expr.trusted(value)).op in ("trusted", "const") else tame


def single(tensor: Tensor) -> Expr:
    """The value of an input that stands for one number."""
    check(expr.equal(tensor.size, 1))
    return tensor[(0,) * tensor.ndim]


def pin(feeds: frozenset[FeedKey] | None) -> None:
    """Has the program lowered again with these feeds as constants, if there are any."""
    if feeds:
        raise Unpinned(feeds)


def known(tensor: Tensor) -> Array:
    """The value of an input on which the form of the code depends, such as a list of axes."""
    if 0 in tensor.shape:
        return np.zeros(list(map(fixed, tensor.shape)), tensor.dtype)
    if tensor.constant is None:
        pin(tensor.feeds)
        raise Declined(f"the value of {tensor.name!r} must be known before the run")
    return tensor.constant


def fixed(value: Size) -> int:
    """A size on which the form of the code depends."""
    if isinstance(value := plain(value), Expr):
        pin(_feeds_of([value]))
        raise Declined("one of its sizes must be known before the run")
    return value


def check(condition: Operand, message: str | None = None, *numbers: Size, whole: bool = False) -> None:
    """Fails the run unless a condition on scalars holds. The numbers fill the `{}` of the message.

    Without a message, the numpy kernel words the error, given zeros in place of long operands unless they go `whole`.
    """
    writer, test = current.get(), wrap(condition, BOOL)
    if holds(test):
        return
    writer.is_guarded = True
    if test in writer.settled:
        return
    writer.settled[test] = None
    passed: dict[Expr, Passed] = {}

    def note(value: Size) -> int | Passed:
        if isinstance(wide := plain(wrap(value).astype(INT64)), int):
            return wide
        return passed.setdefault(wide, Passed(len(writer.frames) + len(passed)))

    def sketch(value: Value | None) -> Sketch | Crossing | None:
        if not isinstance(value, Tensor):
            return None if isinstance(value, Listed | StackHandle) else Given(constant_of(value))
        is_short = value.dtype.kind in "iu" and isinstance(value.size, int) and value.size <= _MOST_KNOWN
        shown = tuple(map(note, elements(value))) if is_short and value.constant is None and not message else None
        return Sketch(value.dtype, tuple(map(note, value.shape)), value.constant if shown is None else shown)

    crossings = [crossing_of(each) for each in writer.operands] if whole else []
    operands = tuple(each for each, _ in crossings) if whole else tuple(map(sketch, writer.operands))
    assert writer.step is not None
    site = Failure(writer.frames, writer.step, operands, message, tuple(map(note, numbers)))
    writer.steps.append(Check(test, site, list(passed), [each for _, tensors in crossings for each in tensors]))
    if fails(test):
        raise Unreachable


def check_all(
    shape: Sequence[Size], condition: Callable[..., Expr], message: str | None = None, **options: Any
) -> None:
    """`check` of a condition at every position."""
    check(scalar(reduce("min", shape, condition))[()], message, **options)


def check_shape(shape: Sequence[Size], wanted: Sequence[Size]) -> None:
    check(len(shape) == len(wanted) and expr.all_of(map(expr.equal, shape, wanted)))
