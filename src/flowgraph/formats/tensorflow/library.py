"""A GraphDef's main body and the functions that it calls, held to the limits on how far they may expand."""

from __future__ import annotations

from typing import Any

from flowgraph.formats.tensorflow import gradients
from flowgraph.formats.tensorflow.attributes import AttrDecoder
from flowgraph.formats.tensorflow.bodies import Body, Record
from flowgraph.formats.tensorflow.table import TABLE, Translation
from flowgraph.formats.tensorflow.translations.functions import call_by_name
from flowgraph.ir.errors import BuildError, FileError

MOST_NESTED_CALLS = 64
# The tensors that a file may have beyond one for each node of its main body.
MOST_ADDED_TENSORS = 250_000


class Library:
    def __init__(self, graphdef: Any) -> None:
        self.producer: int = graphdef.versions.producer or graphdef.version
        self.decoder = AttrDecoder()
        self._definitions = {function.signature.name: function for function in graphdef.library.function}
        # TensorFlow 1 calls a function by using its name as an op.
        self._table = {
            name: Translation.of(call_by_name, [name], [each.name for each in function.signature.output_arg])
            for name, function in self._definitions.items()
        } | TABLE
        self._table[gradients.GRADIENTS] = gradients.TRANSLATION
        self._bodies: dict[str, Body] = {}
        self._extents: dict[str, tuple[int, int]] = {}
        self.main = Body.of_nodes(graphdef.node, self._table)
        if self._extent(self.main, ())[0] - len(self.main.records) > MOST_ADDED_TENSORS:
            raise FileError(
                f"its function calls and lists of outputs expand to more than the limit of {MOST_ADDED_TENSORS:,} "
                "tensors. Use loops in their place."
            )

    def function(self, name: str) -> Body:
        if name not in self._bodies:
            raise BuildError(f"it calls {name!r}, which is not in the file")
        return self._bodies[name]

    def _extent(self, body: Body, callers: tuple[str, ...]) -> tuple[int, int]:
        """The number of tensors in a body once its calls are inlined, and how deep they nest. Reads what it calls."""
        size, depth = 1, 0
        for record in body.records.values():
            size += max(record.outputs, 1)
            for name in self._called_by(record):
                if name in callers:
                    raise FileError(f"the function {name!r} calls itself, which is not supported. Write it as a loop.")
                if name not in self._extents and len(callers) < MOST_NESTED_CALLS:
                    self._bodies[name] = Body.of_function(self._definitions[name], self._table)
                    self._extents[name] = self._extent(self._bodies[name], (*callers, name))
                inner_size, inner_depth = self._extents.get(name, (0, 0))
                size, depth = size + inner_size, max(depth, inner_depth + 1)
                if len(callers) + depth > MOST_NESTED_CALLS:
                    raise FileError(f"its functions nest deeper than the limit of {MOST_NESTED_CALLS}. Flatten some.")
        return size, depth

    def _called_by(self, record: Record) -> list[str]:
        if not self._definitions or record.translation is None:
            return []
        attrs = [attr for key, attr in record.attr.items() if not key.startswith("_")]
        names = [each.name for attr in attrs for each in (attr.func, *attr.list.func)]
        return [name for name in (record.op, *names) if name in self._definitions]
