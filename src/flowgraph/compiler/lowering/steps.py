"""One step: it is folded, or lowered by its rule, or by its decomposition, or else left to its numpy kernel."""

from __future__ import annotations

from collections.abc import Sequence

from flowgraph import passes
from flowgraph.compiler import expr, rules
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.expr import Tensor
from flowgraph.compiler.lowering import host
from flowgraph.compiler.lowering.values import Handle, Listed, Value, constant_of, type_of
from flowgraph.compiler.lowering.writing import Unreachable, current
from flowgraph.compiler.rules.casts import cast, widened
from flowgraph.compiler.rules.table import SHORTCUTS
from flowgraph.compiler.sites import is_native
from flowgraph.control.structured import Apply, Var
from flowgraph.ir.arrays import Array
from flowgraph.ir.types import TensorType, Type, fixed_shape
from flowgraph.ops.common import is_narrow

Operands = Sequence[Value | None]


def from_constant(array: Array, name: str) -> Value:
    return expr.constant(array, name) if is_native(array.dtype) else Handle(None, Var.of(array).type, array)


def lower_step(step: Apply, inputs: Operands) -> Operands:
    writer = current.get()
    writer.step, writer.operands, mark = step, inputs, writer.mark()
    try:
        return _natively(step, inputs)
    except Unreachable:
        return [None] * len(step.outputs)
    except Declined as reason:
        writer.undo(mark)
        return host.delegate(step, inputs, _output_types(step, inputs), str(reason))


def _natively(step: Apply, inputs: Operands) -> Operands:
    constants = [constant_of(each) for each in inputs]
    are_constant = all(array is not None or each is None for array, each in zip(constants, inputs))
    if are_constant and (arrays := passes.folded(step.node, constants)) is not None:
        return [from_constant(array, var.name) for array, var in zip(arrays, step.outputs)]
    writer, reason = current.get(), Declined("it has no native form")
    if (rule := rules.find(step.node.kind)) is not None:
        mark = writer.mark()
        try:
            return _by_rule(rule, step, inputs)
        except (Declined, ValueError, IndexError) as error:
            writer.undo(mark)
            reason = Declined(str(error))
    variables = _variables(step, inputs)
    if (block := passes.decompose(step, variables)) is None:
        raise reason
    values: dict[Var | None, Value | None] = {None: None, **dict(zip(variables, inputs))}

    def value(var: Var | None) -> Value | None:
        is_new = var is not None and var.constant is not None and var not in values
        return from_constant(var.constant, var.name) if is_new and var and var.constant is not None else values[var]

    for each in block.steps:
        assert isinstance(each, Apply)
        values.update(zip(each.outputs, _natively(each, list(map(value, each.inputs)))))
    return list(map(value, block.results))


def _by_rule(rule: rules.LoweringRule, step: Apply, inputs: Operands) -> Operands:
    for var, each in zip(step.inputs, inputs):
        if var and isinstance(each, Handle) and not (rule.takes_constants and each.constant is not None):
            raise Declined(f"{var.name!r} is {var.type}, which machine code does not hold or know the rank of")
    narrow = [each.dtype for each in inputs if isinstance(each, Tensor) and is_narrow(each.dtype)]
    if narrow and not rule.keeps_dtypes:
        inputs = [widened(each) if isinstance(each, Tensor) else each for each in inputs]
    keywords = step.node.attributes | ({"outputs": len(step.outputs)} if rule.counts else {})
    shortcut = SHORTCUTS.get(step.node.kind)
    result = (shortcut and shortcut(*inputs, **keywords)) or rule.function(*inputs, **keywords)
    outputs = list(result if isinstance(result, list | tuple) else [result])[: len(step.outputs)]
    assert len(outputs) == len(step.outputs), step.node
    for position, (var, output) in enumerate(zip(step.outputs, outputs)):
        if isinstance(output, Tensor) and isinstance(var.type, TensorType) and output.dtype != var.type.dtype:
            assert is_narrow(var.type.dtype), f"the rule gives {output.dtype} for {var!r} of {step.node}"
            outputs[position] = cast(output, var.type.dtype, saturate=0)
    return outputs


def _variables(step: Apply, inputs: Operands) -> list[Var | None]:
    """The step's inputs, with all that is known of them now."""

    def exact(var: Var, value: Value) -> Var:
        type_ = type_of(value) if isinstance(value, Tensor | Listed) else var.type
        return Var(var.name, type_, constant_of(value))

    return [None if var is None or value is None else exact(var, value) for var, value in zip(step.inputs, inputs)]


def _output_types(step: Apply, inputs: Operands) -> list[Type]:
    declared = [var.type for var in step.outputs]
    if all(fixed_shape(each) is not None for each in declared):
        return declared
    return passes.output_types(step.node, _variables(step, inputs)) or declared
