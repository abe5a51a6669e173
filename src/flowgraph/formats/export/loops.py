"""What makes a loop plain: counters, the limits that they run to, and lists that it only fills."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from flowgraph.control.structured import Apply, Block, Loop, Var, defined_by, read_by, walk
from flowgraph.ir.dtypes import INT32, INT64
from flowgraph.ir.types import TensorType

APPEND, SET, ADD_AT = "flowgraph.ListAppend", "flowgraph.ListSet", "flowgraph.ListAddAt"
LENGTH = "flowgraph.ListLength"
# For each comparison, whether its first operand is the lower one, and whether the two may be equal.
_ORDERS = {
    "Less": (True, False), "LessOrEqual": (True, True), "Greater": (False, False), "GreaterOrEqual": (False, True),
}  # fmt: skip


class Gap(NamedTuple):
    """A test that holds while `low` is below `high`. One is a counter that closes the gap by 1 in each trip."""

    low: Var
    high: Var
    is_inclusive: bool


class Filling(NamedTuple):
    """A list that each trip writes once, and whose elements no trip reads. Its items can be a scan output."""

    write: Apply
    # The steps that read its length, if it is appended to.
    lengths: list[Apply]


class LoopFacts:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        steps = [*loop.head.steps, *loop.body.steps]
        self._makers = {step.outputs[0]: step for step in steps if isinstance(step, Apply) and step.outputs}
        self._following = dict(zip(loop.carried, loop.body.results))
        self._varying = {*loop.carried, *(var for step in steps for var in defined_by(step))}
        # What each trip adds to each counter.
        self.strides = {
            var: offset[1]
            for var, following in self._following.items()
            if (offset := self._offset(following)) is not None and offset[0] is var
        }

    def has_simple_head(self) -> bool:
        """Whether the head may be written twice: before the loop, and at the end of each trip."""
        return not any(
            isinstance(step, Loop) or (isinstance(step, Apply) and not step.node.op.deterministic)
            for step in walk(self._loop.head)
        )

    def tests(self) -> tuple[list[Gap], list[Var]]:
        """The parts of the loop's test that count trips, and the other parts. All must hold to go on."""
        gaps, others, stack, seen = list[Gap](), list[Var](), [self._loop.test], set[Var]()
        while stack:
            if (test := stack.pop()) in seen:
                continue
            seen.add(test)
            if (maker := self._makers.get(test)) is not None and maker.node.kind == "And":
                stack += read_by(maker)
            elif (gap := self._gap(test)) is not None:
                gaps.append(gap)
            else:
                others.append(test)
        return gaps, others

    def fillings(self) -> dict[Var, Filling]:
        loop = self._loop
        reads = Counter(var for step in walk(Block([loop])) for var in read_by(step))
        reads.subtract(var for var in loop.head.results if var is not None)
        in_head = {var for step in loop.head.steps for var in defined_by(step)}
        lengths: dict[Var | None, list[Apply]] = {}
        for step in (*loop.head.steps, *loop.body.steps):
            if isinstance(step, Apply) and step.node.kind == LENGTH:
                lengths.setdefault(step.inputs[0], []).append(step)
        found = {}
        for var, following in self._following.items():
            if following is None or following in in_head or (write := self._makers.get(following)) is None:
                continue
            if self._can_be_put_off(write) and write.inputs[0] is var:
                measured = lengths.get(var, []) if write.node.kind == APPEND else []
                if reads[following] == 1 and reads[var] == 1 + len(measured):
                    found[var] = Filling(write, measured)
        return found

    def _can_be_put_off(self, write: Apply) -> bool:
        """Whether all trips' writes can be made at once. ONNX leaves open which of two writes to one place wins."""
        if write.node.kind != SET:
            return write.node.kind in (APPEND, ADD_AT)
        index = write.inputs[1]
        counter = index if index in self.strides else (self._offset(index) or (None,))[0]
        return bool(write.node.attributes["once"] or (counter is not None and self.strides.get(counter)))

    def _offset(self, var: Var | None) -> tuple[Var, int] | None:
        """An integer scalar as another one plus a constant."""
        maker = None if var is None or not _is_index(var) else self._makers.get(var)
        if maker is None or maker.node.kind not in ("Add", "Sub"):
            return None
        first, second = read_by(maker)
        if second.constant is not None:
            return first, int(second.constant) * (1 if maker.node.kind == "Add" else -1)
        return (second, int(first.constant)) if first.constant is not None and maker.node.kind == "Add" else None

    def _gap(self, test: Var) -> Gap | None:
        maker = self._makers.get(test)
        is_negated = maker is not None and maker.node.kind == "Not"
        if maker is not None and is_negated:
            maker = self._makers.get(read_by(maker)[0])
        if maker is None or maker.node.kind not in _ORDERS:
            return None
        is_rising, is_inclusive = (each != is_negated for each in _ORDERS[maker.node.kind])
        low, high = read_by(maker)[:: 1 if is_rising else -1]
        # An inclusive gap between int64 values may be too wide to count.
        if not (_is_index(low) and _is_index(high)) or (is_inclusive and low.type != TensorType(INT32, ())):
            return None
        counts_up = self.strides.get(low) == 1 and high not in self._varying
        counts_down = self.strides.get(high) == -1 and low not in self._varying
        return Gap(low, high, is_inclusive) if counts_up or counts_down else None


def _is_index(var: Var) -> bool:
    return var.type in (TensorType(INT32, ()), TensorType(INT64, ()))
