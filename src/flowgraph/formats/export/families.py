"""Groups the variables that hold versions of one container, and decides how each tensor list is stored."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from flowgraph.control.structured import Apply, Program, Step, Var, handed_on, walk
from flowgraph.ir.types import ListType, OpaqueType, TensorType, Type, fixed_shape

BOX, UNBOX = "flowgraph.Box", "flowgraph.Unbox"
_ITEM_WRITES = frozenset({"flowgraph.ListSet", "flowgraph.ListAppend", "flowgraph.ListAddAt"})
_ROW_WRITES = frozenset({"flowgraph.ListFromTensor", "flowgraph.ListScatter"})
_ITEM_READS = frozenset({"flowgraph.ListGet", "flowgraph.ListGetOr", "flowgraph.ListConcat"})


class Families:
    """Calling it gives the variable that stands for the family of a list or a stack."""

    def __init__(self, program: Program) -> None:
        self._parents: dict[Var, Var] = {}
        for step in walk(program.block):
            for linked in _links(step):
                members = [self(var) for var in linked if var and isinstance(var.type, ListType | OpaqueType)]
                self._parents.update(dict.fromkeys(members, members[0]) if members else {})

    def __call__(self, var: Var) -> Var:
        while (parent := self._parents.get(var, var)) is not var:
            self._parents[var], var = self._parents.get(parent, parent), parent
        return var


def _links(step: Step) -> Iterable[Iterable[Var | None]]:
    return [(*step.inputs, *step.outputs)] if isinstance(step, Apply) else handed_on(step)


class RaggedLists:
    """The lists whose elements may differ in shape in a run that succeeds. All others fit in one tensor."""

    def __init__(self, program: Program) -> None:
        self._family = Families(program)
        uses: dict[Var, list[Apply]] = {}
        steps = [step for step in walk(program.block) if isinstance(step, Apply)]
        for step in steps:
            if lists := [var for var in (*step.inputs, *step.outputs) if var and isinstance(var.type, ListType)]:
                uses.setdefault(self._family(lists[0]), []).append(step)
        self._ranges = {step.outputs[0] for step in steps if step.node.kind == "Range"}
        self._ragged = {family for family, found in uses.items() if self._may_be_ragged(found)}

    def __contains__(self, var: Var) -> bool:
        return self._family(var) in self._ragged

    def _may_be_ragged(self, uses: list[Apply]) -> bool:
        kinds = [step.node.kind for step in uses]
        if not {"flowgraph.ListSplit", BOX, UNBOX}.isdisjoint(kinds):
            return True
        shapes = set(map(fixed_shape, _written_types(uses)))
        if len(shapes) == 1 and None not in shapes:
            return False
        has_one_source = _ITEM_WRITES.isdisjoint(kinds) and sum(kind in _ROW_WRITES for kind in kinds) <= 1
        # Stacking a list proves that its elements have one shape.
        return not has_one_source and any(map(self._reads_a_part, uses))

    def _reads_a_part(self, step: Apply) -> bool:
        if step.node.kind != "flowgraph.ListGather" or (indices := step.inputs[1]) is None:
            return step.node.kind in _ITEM_READS
        if indices.constant is None:
            return indices not in self._ranges
        return not np.array_equal(indices.constant, np.arange(indices.constant.size))


def _written_types(uses: list[Apply]) -> Iterator[Type]:
    for step in uses:
        if step.node.kind in _ITEM_WRITES | _ROW_WRITES and (data := step.inputs[-1]) is not None:
            if step.node.kind in _ROW_WRITES and isinstance(data.type, TensorType):
                yield TensorType(data.type.dtype, data.type.shape and data.type.shape[1:])
            else:
                yield data.type
