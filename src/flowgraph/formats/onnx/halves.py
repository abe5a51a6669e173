"""Keeping the values between the ops of a float16 model in float32, as onnxruntime does on a CPU.

Models are converted to float16 and tested there, so many rely on it: a sum of squares soon exceeds 65,504. An op reads
and gives float32, and its result is cast to the float16 tensor that has the name. Other ops read that through a Widen.
So the tensor can be fetched, fed and differentiated by, and a run that does not feed it skips both conversions.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

import numpy as np

from flowgraph.builder import GraphBuilder
from flowgraph.ir.graph import Value
from flowgraph.ir.node import WIDEN
from flowgraph.ir.op import Call, Schema
from flowgraph.ops.onnx_api import TensorProto

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_MAY_OVERFLOW = frozenset(map(np.dtype, ["float32", "float64", "int32", "int64", "uint32", "uint64"]))
_CASTS = frozenset({"Cast", "CastLike"})
# They ask about the float16 number itself.
_INSPECTORS = frozenset({"BitCast", "IsInf"})


class Halves:
    def __init__(self, b: GraphBuilder) -> None:
        self.b = b
        # The float32 form of each float16 value that has one.
        self._wide: dict[Value | None, Value] = {}
        # Those that the model casts to float16, and perhaps moves. To a cast or a comparison they are rounded.
        self._cast: set[Value | None] = set()

    def apply(self, call: Call, name: str, readers: Set[str]) -> list[Value]:
        """Adds a node of the model. `readers` has the names of the ops that read its results."""
        if call.op.full_name in _CASTS:
            return [self._convert(call, name, readers)]
        if not (variables := _widenable(call)):
            return self._add(call, call.inputs, name)
        declared = call.op.schema.outputs
        given = variables & {each.variable for each in declared}
        # An op that also takes strings only moves its data, which may be a large table.
        computes = any(not _admits(call.op.schema, each, "string") for each in given)
        is_computed, is_cast = any(map(self._is_computed, call.inputs)), not self._cast.isdisjoint(call.inputs)
        if not (is_computed or (computes and readers) or (given and is_cast)):
            return self._add(call, call.inputs, name)
        wide = [self._widened(x, name) if x is not None and x.dtype == _HALF else x for x in call.inputs]
        results = self._add(call, wide, name)
        for port, result in enumerate(results):
            if declared[min(port, len(declared) - 1)].variable in given:
                results[port] = self._rounded(result, name, readers, is_cast=not (computes or is_computed))
        return results

    def _convert(self, call: Call, name: str, readers: Set[str]) -> Value:
        x = call.inputs[0] if call.inputs else None
        if call.op.name == "Cast":
            to_half = call.attributes.get("to") == TensorProto.FLOAT16
        else:
            to_half = any(each is not None and each.dtype == _HALF for each in call.inputs[1:])
        if x is not None and to_half and readers - _CASTS and (x in self._wide or x.dtype in _MAY_OVERFLOW):
            wide = self.b.op("Cast", self._wide.get(x, x), to=_SINGLE, name=name)
            return self._rounded(wide, name, readers, is_cast=not self._is_computed(x))
        return self._add(call, [self._wide[x], *call.inputs[1:]] if self._is_computed(x) else call.inputs, name)[0]

    def _add(self, call: Call, inputs: Sequence[Value | None], name: str) -> list[Value]:
        return self.b.apply(call.op, inputs, call.attributes, call.outputs, name=name)

    def _is_computed(self, x: Value | None) -> bool:
        return x in self._wide and x not in self._cast

    def _widened(self, x: Value, name: str) -> Value:
        return self._wide[x] if x in self._wide else self.b.op("Cast", x, to=_SINGLE, name=f"{name}/float32")

    def _rounded(self, wide: Value, name: str, readers: Set[str], *, is_cast: bool) -> Value:
        half: Value = self.b.op("Cast", wide, to=_HALF, name=f"{name}/float16")
        if readers:
            self._wide[half] = self.b.op(WIDEN, half, name=f"{name}/Widen")
            if is_cast:
                self._cast.add(half)
        return half


def _widenable(call: Call) -> set[str]:
    """The type variables that are float16, if float32 would do for them and change no other result's dtype."""
    op, schema = call.op, call.op.schema
    dtypes = {index: x.dtype for index, x in enumerate(call.inputs) if x is not None}
    is_standard = not op.domain and schema.inputs and (op.prepare or op.body)
    if not is_standard or op.name in _INSPECTORS or any(each is None for each in dtypes.values()):
        return set()
    variables = {schema.input(index).variable for index, dtype in dtypes.items() if dtype == _HALF}
    if not variables or not all(_admits(schema, each, "float32") for each in variables):
        return set()
    others = {each.variable for each in schema.outputs} - variables
    return set() if any(_admits(schema, each, "float16") for each in others) else variables


def _admits(schema: Schema, variable: str, dtype: str) -> bool:
    """Whether the variable may be a tensor of the dtype, or a container of such."""
    return variable not in schema.constraints or any(dtype in each for each in schema.constraints[variable])
