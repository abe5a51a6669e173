"""What TensorFlow graphs need that neither the standard ops nor tensor lists can say."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import BOOL, from_code
from flowgraph.ir.op import Trait
from flowgraph.ir.types import OpaqueType, TensorType, Type
from flowgraph.ops.signatures import BOOLS, own_op

STACK = OpaqueType("stack")


class Stack:
    def __init__(self) -> None:
        self.items: list[Array] = []


@own_op("StackNew", " -> handle", lambda node: [STACK], deterministic=False, traits=Trait.STATEFUL)
def stack_new() -> Stack:
    """A new, empty stack. It is mutable, and only control edges order its pushes and pops."""
    return Stack()


@own_op(
    "StackPush", "handle: S, x: T -> y: T", lambda node: [node.input(1).type], deterministic=False,
    traits=Trait.STATEFUL, S=frozenset({STACK.name}),
)  # fmt: skip
def stack_push(stack: Stack, x: Array) -> Array:
    """Puts a tensor on a stack, and gives that tensor."""
    stack.items.append(x)
    return x


@own_op(
    "StackPop", "handle: S -> x", lambda node: [TensorType(from_code(node.attributes["dtype"]))], deterministic=False,
    traits=Trait.STATEFUL, S=frozenset({STACK.name}),
)  # fmt: skip
def stack_pop(stack: Stack, *, dtype: int) -> Array:
    """Takes off the tensor that was pushed last."""
    if not stack.items:
        raise IndexError("the stack is empty")
    if stack.items[-1].dtype != from_code(dtype):
        raise TypeError(f"the stack holds {stack.items[-1].dtype}, not {from_code(dtype)}")
    return stack.items.pop()


@own_op("Assert", "condition: B, data* -> ", lambda node: [], deterministic=False, B=BOOLS)
def assert_(condition: Array, *data: Array) -> tuple[()]:
    """Fails the run, and shows `data`, unless the condition is true. It affects no value."""
    if not condition.all():
        shown = [str(each.item()) if each.ndim == 0 else np.array2string(each, threshold=10) for each in data]
        raise ValueError(f"assertion failed: {' '.join(shown)}")
    return ()


@own_op("Expect", "operands* -> met", lambda node: [TensorType(BOOL, ())])
def expect(*operands: Array, values: tuple[Array, ...]) -> Any:
    """True, after checking that the operands equal `values`. It affects no value, and folds away if they are constant.

    It guards an operand that was taken for granted, such as an axis, against being fed with something else.
    """
    for operand, value in zip(operands, values):
        if not np.array_equal(operand, value):
            raise ValueError(
                f"an operand was fixed to {value} on loading or differentiating, so it cannot be {operand}"
            )
    return np.True_


@own_op("EnsureShape", "x: T -> y: T", lambda node: [node.attributes["type"]])
def ensure_shape(x: Array, *, type: Type) -> Array:
    """Its input, checked against `type`. The output has that type, even if more is known of the input."""
    if not (isinstance(type, TensorType) and type.dtype == x.dtype and type.admits(x.shape)):
        raise ValueError(f"the tensor must be {type}")
    return x
