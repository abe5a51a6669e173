"""Small rewrites, by kind of step. Each keeps the results bit for bit, and the run failing if it did.

That rules out much that looks harmless. `x + 0.0` changes -0.0, and two reshapes in a row may leave the elements in
another order in memory than one would, which changes how a later sum rounds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from attrs import evolve

from flowgraph.control.structured import Apply, Block, Var, read_by
from flowgraph.ir.dtypes import STRING
from flowgraph.ir.types import TensorType, fixed_shape
from flowgraph.passes.safety import cannot_fail
from flowgraph.passes.steps import emitted


class Earlier(Protocol):
    """What a pattern may ask about the steps before its own."""

    def maker(self, var: Var, *kinds: str) -> Apply | None:
        """The step that defines a variable, if it is of one of these kinds."""

    def absorb(self, maker: Apply) -> bool:
        """Removes a step, if nothing else reads it or could tell that it fails later. The pattern must do its work."""


# It takes `Earlier`, the step and its inputs. It gives the variable or the block that replaces the step, or None.
Pattern = Callable[..., Var | Block | None]
PATTERNS: dict[str, list[Pattern]] = {}


def pattern(kinds: str) -> Callable[[Pattern], Pattern]:
    def decorate(function: Pattern) -> Pattern:
        for kind in kinds.split():
            PATTERNS.setdefault(kind, []).append(function)
        return function

    return decorate


def _rank(var: Var) -> int | None:
    return len(var.type.shape) if isinstance(var.type, TensorType) and var.type.shape is not None else None


def _have_one_fixed_type(*variables: Var) -> bool:
    return fixed_shape(variables[0].type) is not None and all(var.type == variables[0].type for var in variables)


@pattern("Cast CastLike")
def _cast_to_the_same_dtype(earlier: Earlier, step: Apply, x: Var, *_: Var) -> Var | None:
    before, after = x.type, step.outputs[0].type
    return (
        x if isinstance(before, TensorType) and isinstance(after, TensorType) and before.dtype == after.dtype else None
    )


@pattern("BitCast")
def _of_a_bit_cast(earlier: Earlier, step: Apply, x: Var) -> Var | None:
    """So the parts of a complex number come apart again, and export needs no complex tensor."""
    maker = earlier.maker(x, "BitCast")
    first = maker.inputs[0] if maker else None
    is_undone = first is not None and getattr(first.type, "dtype", None) == step.node.outputs[0].dtype
    return first if is_undone else None


@pattern("CastLike")
def _cast_like_a_known_dtype(earlier: Earlier, step: Apply, x: Var, like: Var) -> Block | None:
    if not isinstance(type_ := like.type, TensorType):
        return None
    return emitted(lambda b, x: b.op("Cast", x, to=type_.dtype, **step.node.attributes), [x], step.culprit)


@pattern("Reshape Flatten Squeeze Expand")
def _to_the_same_shape(earlier: Earlier, step: Apply, x: Var, *_: Var | None) -> Var | None:
    return x if _have_one_fixed_type(x, step.outputs[0]) and cannot_fail(step) else None


@pattern("Reshape")
def _of_a_sum_without_a_rank(earlier: Earlier, step: Apply, x: Var, shape: Var) -> Block | None:
    """So TensorFlow's gradients undo broadcasting. A sum that keeps its axes has a rank, which machine code needs."""
    inner = earlier.maker(x, "ReduceSum")
    if inner is None or _rank(x) is not None or inner.node.attributes["keepdims"]:
        return None
    if not (step.node.attributes["allowzero"] and earlier.absorb(inner)):
        return None
    kept = {**inner.node.attributes, "keepdims": 1}
    first = emitted(lambda b, *inputs: b.op("ReduceSum", *inputs, **kept), read_by(inner), inner.culprit)
    assert first is not None
    return Block([*first.steps, evolve(step, inputs=[*first.results, shape])], list(step.outputs))


def _permutation(transpose: Apply) -> list[int] | None:
    rank = _rank(transpose.outputs[0])
    return None if rank is None else list(transpose.node.attributes.get("perm", range(rank)[::-1]))


@pattern("Transpose")
def _transpose_that_moves_nothing(earlier: Earlier, step: Apply, x: Var) -> Var | None:
    order = _permutation(step)
    return x if order is not None and order == sorted(order) and cannot_fail(step) else None


@pattern("Transpose")
def _transpose_of_a_transpose(earlier: Earlier, step: Apply, x: Var) -> Block | None:
    if (inner := earlier.maker(x, "Transpose")) is None:
        return None
    first, second = _permutation(inner), _permutation(step)
    if first is None or second is None:
        return None
    return emitted(lambda b, x: b.op("Transpose", x, perm=[first[axis] for axis in second]), inner.inputs, step.culprit)


@pattern("Not Neg BitwiseNot")
def _twice(earlier: Earlier, step: Apply, x: Var) -> Var | None:
    """Only on scalars, which have no order in memory."""
    inner = earlier.maker(x, step.node.kind)
    return inner.inputs[0] if inner is not None and _rank(x) == 0 else None


@pattern("Where")
def _choice_by_a_constant(earlier: Earlier, step: Apply, test: Var, x: Var, y: Var) -> Var | None:
    if test.constant is None or test.constant.ndim or not _have_one_fixed_type(x, y):
        return None
    return x if test.constant else y


@pattern("And Or")
def _logic_with_a_constant(earlier: Earlier, step: Apply, x: Var, y: Var) -> Var | None:
    known, other = (x, y) if y.constant is None else (y, x)
    if known.constant is None or _rank(step.outputs[0]) != 0:
        return None
    return other if bool(known.constant) == (step.node.kind == "And") else known


def _takes_a_row(step: Apply) -> bool:
    data, index = read_by(step)[:2]
    holds_numbers = isinstance(data.type, TensorType) and data.type.dtype != STRING
    return holds_numbers and step.node.attributes.get("axis", 0) == 0 and _rank(index) == 0


@pattern("Gather")
def _part_of_a_row(earlier: Earlier, step: Apply, row: Var, index: Var) -> Block | None:
    """`a[k][j]` reads its element, and not the row first."""
    inner = earlier.maker(row, "Gather", "flowgraph.Pick")
    if inner is None or not (_takes_a_row(inner) and _takes_a_row(step) and earlier.absorb(inner)):
        return None
    return emitted(lambda b, *inputs: b.op("flowgraph.Pick", *inputs), [*inner.inputs, index], step.culprit)


@pattern("flowgraph.Require")
def _requirement_that_holds(earlier: Earlier, step: Apply, x: Var, condition: Var) -> Var | None:
    return x if condition.constant is not None and condition.constant.all() else None
