"""An op's decomposition as a small graph, and the type rule and the kernel that follow from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from flowgraph.ir.arrays import as_token
from flowgraph.ir.errors import BuildError
from flowgraph.ir.extract import needed_nodes
from flowgraph.ir.graph import PLACEHOLDER, Graph, Node, Value
from flowgraph.ir.inference import Facts
from flowgraph.ir.keys import attributes_key, key_of
from flowgraph.ir.op import Call, Kernel
from flowgraph.ir.syntax import emitter
from flowgraph.ir.types import UNKNOWN, TensorType, Type, is_known

# A decomposition is not shown larger constants, so that all the layers of a model can share one scratch graph.
_MOST_SHOWN = 64


@frozen(eq=False)
class Scratch:
    """Nodes in a graph of their own. Each reads the inputs, constants and the outputs of those before it."""

    inputs: list[Value | None]
    nodes: list[Node]
    outputs: list[Value]


def scratch(function: Callable[..., Any], operands: Sequence[Facts | None]) -> Scratch | None:
    """What `function(b, *inputs)` emits for inputs of which so much is known, or None if it returns None."""
    graph = Graph(is_scratch=True)
    b = emitter(graph)

    def source(facts: Facts) -> Any:
        return b.op(PLACEHOLDER, type=facts.type) if facts.elements is None else b.literal(facts.elements)

    inputs = [None if facts is None else source(facts) for facts in operands]
    if (returned := function(b, *inputs)) is None:
        return None
    results = returned if isinstance(returned, list | tuple) else [returned]
    outputs = [each if isinstance(each, Value) else b.literal(each) for each in results]
    nodes = graph.nodes
    if any(not graph.owns(value.node) for value in outputs):
        raise BuildError("its decomposition returns a tensor of another graph. Compute all from its inputs.")
    effects = [node for node in nodes if not (node.outputs and node.op.deterministic)]
    constants = [value for node in nodes for value in node.outputs if value.constant is not None]
    needed = needed_nodes([*outputs, *effects], [*constants, *(value for value in inputs if value is not None)])
    if unfit := [node for node in needed if node.op.prepare is None]:
        raise BuildError(f"its decomposition has {unfit[0]}, which has no kernel. Use ops on tensors, and no loops.")
    return Scratch(inputs, needed, outputs)


@frozen
class _Question:
    """All that a decomposition may read."""

    key: Hashable
    # It has no inputs. They, or the node, would keep the user's graph alive.
    call: Call = field(eq=False)
    operands: Sequence[Facts | None] = field(eq=False)


def decomposed(node: Node, operands: Sequence[Facts | None]) -> Scratch | None:
    """A node's decomposition for such inputs. Other nodes may get the same graph, so it must not be changed."""
    shown = [each and Facts(each.type, _if_small(each.elements)) for each in operands]
    inputs = tuple(each and (each.type, key_of(each.elements)) for each in shown)
    key = (node.op, attributes_key(node.attributes), len(node.outputs), inputs)
    # Each random node draws from a sequence of its own.
    return (_answer if node.op.deterministic else _answer.__wrapped__)(
        _Question(key, Call(node.op, (), node.attributes, len(node.outputs)), shown)
    )


def _if_small(constant: Any) -> Any:
    return constant if constant is not None and constant.size <= _MOST_SHOWN else None


@lru_cache(maxsize=512)
def _answer(question: _Question) -> Scratch | None:
    call, count = question.call, question.call.outputs
    if (decomposition := call.op.decomposition) is None:
        return None

    def emit(b: Any, *inputs: Value | None) -> Any:
        returned = decomposition(b, evolve(call, inputs=inputs))
        return returned[:count] if isinstance(returned, list | tuple) else returned

    found = scratch(emit, question.operands)
    if found is not None and len(found.outputs) < count:
        raise BuildError(f"its decomposition gives {len(found.outputs)} results, but it has {count} outputs.")
    return found


def _as_wired(node: Node) -> Scratch | None:
    if not all(is_known(value.type) for value in node.inputs if value is not None):
        return None
    return decomposed(node, [None if value is None else Facts(value.type, value.constant) for value in node.inputs])


def infer_composite(node: Node) -> list[Type]:
    """The type rule of an op that has only a decomposition."""
    if (found := _as_wired(node)) is None:
        return [UNKNOWN] * len(node.outputs)
    if node.op.deterministic and (
        random := [each for each in found.nodes if not each.op.deterministic and each.outputs]
    ):
        raise BuildError(f"its decomposition has {random[0].op.name}. Register it with `deterministic=False`.")
    return [value.type for value in found.outputs]


def prepare_composite(node: Node) -> Kernel:
    """The kernel of an op that has only a decomposition. If that needs to know more, it is made as the node runs."""
    if (found := _as_wired(node)) is not None:
        return _interpreter(found)

    def run(*tokens: Any) -> Any:
        if (exact := decomposed(node, list(map(_facts_of, node.inputs, tokens)))) is None:
            raise ValueError("it is not defined for such inputs")
        return _interpreter(exact)(*tokens)

    return run


def _facts_of(value: Value | None, token: Any) -> Facts | None:
    if isinstance(token, np.ndarray | np.generic):
        return Facts(TensorType(token.dtype, token.shape), np.asarray(token))
    return None if value is None else Facts(value.type)


def _interpreter(found: Scratch) -> Kernel:
    steps = [(node, node.op.prepare(node)) for node in found.nodes if node.op.prepare is not None]
    read = [*found.outputs, *(value for node in found.nodes for value in node.wired_inputs())]
    constants: dict[Value | None, Any] = {
        value: as_token(value.constant) for value in read if value.constant is not None
    }

    def run(*tokens: Any) -> Any:
        held = {None: None} | constants | dict(zip(found.inputs, tokens))
        for node, kernel in steps:
            result = kernel(*[held[value] for value in node.inputs])
            held.update(zip(node.outputs, [result] if len(node.outputs) == 1 else result))
        results = tuple(held[value] for value in found.outputs)
        return results[0] if len(results) == 1 else results

    return run
