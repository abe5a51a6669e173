"""The way into numpy's functions on tensors. Operators, methods and `np.sin(tensor)` all come through here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from flowgraph.builder import variables
from flowgraph.builder.clashes import refuse_clashes
from flowgraph.builder.indexing import getitem
from flowgraph.builder.routines.complexes import ComplexTensor, complex_caller
from flowgraph.builder.routines.table import ROUTINES, caller, rows
from flowgraph.builder.sizes import length_of, shape_of
from flowgraph.builder.updating import update
from flowgraph.builder.wiring import Wiring
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import PENDING, Value

rows({"ndarray.getitem": getitem, "ndarray.update": update})
rows({"ndarray.assign": variables.assign, "ndarray.assign_add": variables.assign_add})


def _tensors_in(given: Any) -> Iterator[Value]:
    if isinstance(given, Value) and given is not PENDING:
        yield given
    if isinstance(given, ComplexTensor):
        yield from given.parts
    for each in given if isinstance(given, list | tuple) else ():
        yield from _tensors_in(each)


def _on_tensors(name: str) -> Callable[..., Any]:
    """Gives a function a builder for the graph of its tensors, and makes it one edit."""

    def on_tensors(*arguments: Any, **options: Any) -> Any:
        operands = [*arguments, *options.values()]
        if (tensor := next(_tensors_in(operands), None)) is None:
            raise BuildError(f"`{name}` has only PENDING operands, which belong to no graph. Use `b.op`.")
        b = Wiring(tensor.node.graph)
        with b.graph.transaction():
            first = len(b.graph.nodes)
            result = (complex_caller if ComplexTensor in map(type, operands) else caller)(name)(
                b, *arguments, **options
            )
            refuse_clashes(b.graph.nodes[first:])
            return result

    return on_tensors


def functions() -> dict[str, Callable[..., Any]]:
    edits = {name: _on_tensors(name) for name in ROUTINES}
    return edits | {"ndarray.shape": shape_of, "ndarray.length": length_of, "emitter": Wiring}
