"""From a Python function to the structured form, and from that back to ordinary graph.

A transformation goes there, and comes back with a subclass of `Rebuilder` that adds other nodes for each step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from flowgraph.builder import GraphBuilder, scopes
from flowgraph.builder.blanks import blank
from flowgraph.builder.sizes import settled_type
from flowgraph.control.checks import check_nodes
from flowgraph.control.recover import Unstructured, recover
from flowgraph.control.structured import Apply, Block, Branch, Loop, Program, Require, Var, defined_by, read_by, walk
from flowgraph.ir.errors import BuildError, GraphError
from flowgraph.ir.extract import extract, needed_nodes
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.nests import flatten
from flowgraph.ir.op import Trait
from flowgraph.ir.types import Type
from flowgraph.ops.primitives import PLACEHOLDER_OP
from flowgraph.ops.variables import READ, assigned, skip_read
from flowgraph.passes import optimise


class Traced(NamedTuple):
    # Its inputs are the function's arguments, and then the outer tensors that it uses.
    program: Program
    captured: list[Value]
    # Puts values for the program's results into the nest that the function returns.
    filled: Callable[[Sequence[Any]], Any]


class _TakeBack(Exception):
    """Removes the nodes that a traced function has added."""


def trace(b: GraphBuilder, f: Callable[..., Any], types: Sequence[Type]) -> Traced:
    """What `f` does with tensors of these types. It runs in the builder's graph, so that it may use outer tensors."""
    scope = scopes.Scope(scopes.cursor(b.graph).scope, lambda x: b.placeholder("captured", settled_type(x)))
    with suppress(_TakeBack), b.graph.transaction():
        arguments = [b.placeholder("argument", type_) for type_ in types]
        scope.admitted.update(zip(arguments, arguments))
        with scopes.inside(b.graph, scope):
            result = flatten(f(*arguments))
            ends = [b.identity(leaf) for leaf in result.leaves]
        inner = {outer: x for outer, x in scope.admitted.items() if x is not outer and b.graph.owns(x.node)}
        program = structured(ends, [*arguments, *inner.values()])
        raise _TakeBack
    for outer in inner:
        # An enclosing loop has to learn that the type was relied on, from a tensor that is still there.
        settled_type(outer)
    return Traced(program, list(inner), result.filled)


def structured(results: Sequence[Value], inputs: Sequence[Value]) -> Program:
    part = extract(results, inputs, PLACEHOLDER_OP, unrounds=False)
    if extra := [value for value in part.graph.inputs if value not in set(part.feeds)]:
        raise BuildError(f"{extra[0].node} is made inside a function that is transformed. Make it before.")
    if not assigned(part.graph.nodes):
        for node in [each for each in part.graph.nodes if each.kind == READ]:
            skip_read(node)
    if stateful := [node for node in part.graph.nodes if Trait.STATEFUL in node.op.traits]:
        raise BuildError(f"{stateful[0]} has a state, so it cannot be in a function that is transformed. Move it out.")
    checked = check_nodes(part.graph.nodes, part.fetches)
    if checked.faults:
        raise GraphError(checked.faults)
    try:
        program = recover(checked, part.feeds, part.fetches)
    except Unstructured as reason:
        raise BuildError(f"Cannot transform the function: {reason}. Use `while_loop` and `cond`.") from None
    optimise(program)
    return program


def kept(b: GraphBuilder, first: int, results: Sequence[Value]) -> list[Value]:
    """New tensors for the results of a transformation, without the nodes from `first` on that they do not need."""
    ends = [b.identity(value) for value in results]
    # A loop that is still open may have let in a tensor for its later use, but makes it again if it is gone.
    b.graph.discard_unneeded(first, needed_nodes(ends))
    return ends


class Rebuilder:
    """Adds the nodes of a program to a graph, wherever its builder is."""

    def __init__(self, b: GraphBuilder, program: Program, inputs: Sequence[Value]) -> None:
        self.b, self.program = b, program
        self.values = dict(zip(program.inputs, inputs))
        self._read = {*program.block.results, *(var for step in walk(program.block) for var in read_by(step))}
        # The nodes of the current block that are there only to check something.
        self._checks: list[Node] = []

    def results(self) -> list[Value]:
        block = self.program.block
        return self.through(block, lambda: [self.value(var) for var in block.results])

    def value(self, var: Var | None) -> Value:
        if var is None:
            raise BuildError("Cannot transform a function whose result is dead. Use `while_loop` and `cond`.")
        return self.values[var] if var.constant is None else self.b.literal(var.constant)

    def inputs(self, step: Apply) -> list[Value | None]:
        return [None if var is None else self.value(var) for var in step.inputs]

    def through(self, block: Block, results: Callable[[], Sequence[Value]]) -> list[Value]:
        """Adds a block's steps, and then gives `results()`, which wait for its checks."""
        outer, self._checks = self._checks, []
        try:
            self.run(block)
            return [self.b.identity(each, control=self._checks) if self._checks else each for each in results()]
        finally:
            self._checks = outer

    def run(self, block: Block) -> None:
        for step in block.steps:
            if isinstance(step, Require):
                raise BuildError(f"Cannot transform {step.node}: its token may be dead. Use `while_loop` and `cond`.")
            first = len(self.b.graph.nodes)
            if isinstance(step, Apply):
                self.apply(step)
                for node in self.b.graph.nodes[first:]:
                    node.location = step.culprit.location or node.location
            elif isinstance(step, Branch):
                self.branch(step)
            else:
                self.loop(step)
            if self._read.isdisjoint(step.outputs):
                self._checks += [self.b.identity(self.value(var)).node for var in step.outputs[:1]]

    def run_decomposed(self, parts: Block) -> None:
        """Adds the steps that do the work of one."""
        self._read.update(parts.results, (var for each in parts.steps for var in read_by(each)))
        self.run(parts)

    def apply(self, step: Apply) -> None:
        self.values.update(zip(step.outputs, self.again(step, self.inputs(step))))

    def again(self, step: Apply, inputs: Sequence[Any], **attributes: Any) -> list[Value]:
        """The step's op on other inputs."""
        node = step.node
        with scopes.moved(scopes.cursor(self.b.graph)._replace(prefix="")):
            outputs = self.b.apply(node.op, inputs, node.attributes | attributes, len(step.outputs), name=node.name)
        if not outputs:
            self._checks.append(self.b.graph.nodes[-1])
        return outputs

    def alive(self, sources: Sequence[Var | None], targets: Sequence[Var]) -> list[Var]:
        """`sources`, with something of the right type for each that is dead."""
        found = [var or Var(target.name, target.type) for var, target in zip(sources, targets)]
        self.values.update({var: blank(self.b, var.type) for var, given in zip(found, sources) if given is None})
        return found

    def handed(self, sources: Sequence[Var | None], targets: Sequence[Var]) -> list[Value]:
        """The tensors that take `sources` out of a branch or around a loop, to become `targets`."""
        return [self.value(var) for var in self.alive(sources, targets)]

    def receive(self, targets: Sequence[Var], values: Sequence[Value]) -> None:
        """The other end of `handed`."""
        self.values.update(zip(targets, values))

    def branch(self, step: Branch) -> None:
        def arm(block: Block) -> list[Value]:
            # The last one stands for a branch that only checks something.
            return self.through(block, lambda: [*self.handed(block.results, step.outputs), self.b.literal(True)])

        *outputs, done = self.b.cond(self.value(step.test), partial(arm, step.then), partial(arm, step.otherwise))
        self.receive(step.outputs, outputs)
        self._checks += [] if outputs else [done.node]

    def loop(self, step: Loop) -> None:
        def test(*state: Value) -> Value:
            self.receive(step.carried, state)
            return self.through(step.head, lambda: [self.goes_on(step)])[0]

        initial = self.handed(step.initial, step.carried)
        finals = self.b.while_loop(test, lambda *_: self.trip(step), initial, name=step.frame.rpartition("/")[2])
        self.receive(step.carried, finals)
        if any(var in step.head.results for each in step.head.steps for var in defined_by(each)):
            self.run(step.head)
        self.receive(step.outputs, self.handed(step.head.results, step.outputs))
        self._checks += [] if step.outputs else [finals[0].node]

    def goes_on(self, step: Loop) -> Value:
        return self.value(step.test)

    def trip(self, step: Loop) -> list[Value]:
        return self.through(step.body, lambda: self.handed(step.body.results, step.carried))
