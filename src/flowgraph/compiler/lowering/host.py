"""Steps that the host runs for compiled code: a numpy kernel, or a change between a tensor and a Python object."""

from __future__ import annotations

from collections.abc import Sequence

from flowgraph.compiler.expr import Size, Tensor
from flowgraph.compiler.forms import Callback
from flowgraph.compiler.lowering.values import KEY, Handle, Value, crossing_of, fixed_sizes, type_of
from flowgraph.compiler.lowering.writing import current
from flowgraph.compiler.sites import Delegation, is_native
from flowgraph.control.structured import Apply, Var
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT64
from flowgraph.ir.inference import Facts
from flowgraph.ir.types import UNKNOWN, TensorType, Type
from flowgraph.ops.composite import scratch


def delegate(step: Apply | None, inputs: Sequence[Value | None], types: Sequence[Type], reason: str) -> list[Value]:
    """The results are tensors where their types tell a rank, and else handles."""
    writer, symbols, outputs = current.get(), list[Tensor](), list[Value]()

    def size_of(declared: object) -> Size:
        if isinstance(declared, int):
            return declared
        symbols.append(writer.tensor(INT64, (), is_size=True))
        return symbols[-1][()]

    for type_ in types:
        if isinstance(type_, TensorType) and is_native(type_.dtype) and type_.shape is not None:
            outputs.append(writer.tensor(type_.dtype, list(map(size_of, type_.shape))))
        else:
            outputs.append(Handle(writer.tensor(KEY, ()), type_))
    given, wanted = ([crossing_of(each) for each in values] for values in (inputs, outputs))
    ins, outs = (tuple(crossing for crossing, _ in each) for each in (given, wanted))
    shapes = tuple((fixed_sizes(each.shape) or ()) if isinstance(each, Tensor) else () for each in outputs)
    arguments, results = ([tensor for _, tensors in each for tensor in tensors] for each in (given, wanted))
    site = Delegation(writer.frames, step, ins, outs, shapes, reason)
    writer.steps.append(Callback(site, arguments, results, [*symbols, *results]))
    return outputs


def looked_up(table: Array, positions: Tensor) -> Value:
    """Entries of a table of strings. The host does only this last part of the present step."""
    types = TensorType(table.dtype, table.shape), type_of(positions)
    found = scratch(lambda b, *inputs: b.op("Gather", *inputs), list(map(Facts, types)))
    assert found is not None
    [node], result = found.nodes, found.outputs[0].type
    step = Apply(node, [Var.of(table), Var(positions.name, types[1])], [Var("entries", result)], current.get().node)
    return delegate(step, [Handle(None, types[0], table), positions], [result], "it gives strings")[0]


def key_of(value: Value | None) -> Tensor:
    """Hands any value to the host to keep."""
    if not isinstance(value, Handle) or value.key is None:
        name = repr(value.name) if isinstance(value, Tensor) else "a value"
        [value] = delegate(None, [value], [UNKNOWN], f"{name} changes its rank or kind, or is not made of numbers")
    assert isinstance(value, Handle) and value.key is not None
    return value.key
