"""The structured form: nested branches and loops over variables that are each assigned once.

It is what the code generators, the gradients and the exporter work from. A step may read any variable defined
before it in its own block or an enclosing one. A loop's body may also read the variables of its head.

Where a list of variables holds None, the graph's value is dead. Nothing reads such a value, so anything of the right
type may stand for it. Only in `Apply.inputs` does None mean an omitted input.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import define, evolve, field

from flowgraph.ir.arrays import Array
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.types import TensorType, Type

# The kind of a step without outputs that fails unless its input is a bool of rank 0.
CHECK_PREDICATE = "flowgraph.CheckPredicate"


@define(eq=False, repr=False)
class Var:
    # A hint for generated code. It is users' text, and not unique.
    name: str
    type: Type
    # If it is a constant, which no step defines.
    constant: Array | None = None
    # The graph's value that it holds, if it is not a flag.
    origin: Value | None = None
    # The DequantizeLinear that it was folded from, whose integers machine code may read instead.
    dequantizes: Apply | None = None

    def __repr__(self) -> str:
        return f"<var {self.name!r}: {self.type}>"

    @classmethod
    def of(cls, array: Array, name: str = "constant", origin: Value | None = None) -> Var:
        """A constant."""
        return cls(name, TensorType(array.dtype, array.shape), array, origin)


@define(eq=False)
class Apply:
    """Runs a node's kernel. Take the op and the attributes from the node, but the inputs from here."""

    node: Node
    inputs: list[Var | None]
    outputs: list[Var]
    # The node of the user's graph that it does a part of the work of, if `node` is not in that graph.
    stands_for: Node | None = None

    @property
    def culprit(self) -> Node:
        """The node that an error names."""
        return self.stands_for or self.node

    def folded_to(self, arrays: Sequence[Array]) -> list[Var | None]:
        """Constants to stand for its outputs."""
        source = self if self.node.kind == "DequantizeLinear" else None
        pairs = zip(arrays, self.outputs)
        return [evolve(Var.of(array, var.name, var.origin), dequantizes=source) for array, var in pairs]


@define(eq=False)
class Require:
    """If `test` is false, a token at `node` is dead or doubled, and the scheduler can tell why."""

    test: Var
    node: Node


@define(eq=False)
class Block:
    steps: list[Step] = field(factory=list)
    results: list[Var | None] = field(factory=list)


@define(eq=False)
class Branch:
    """`outputs = then if test else otherwise`. The test is a bool of rank 0."""

    test: Var
    then: Block
    otherwise: Block
    outputs: list[Var]


@define(eq=False)
class Loop:
    """
    carried = initial
    while True:
        head
        if not test: break
        carried = body
    outputs = head.results
    """

    frame: str
    carried: list[Var]
    initial: list[Var | None]
    head: Block
    test: Var
    body: Block
    outputs: list[Var]


Step = Apply | Require | Branch | Loop


@define(eq=False)
class Program:
    inputs: list[Var]
    block: Block
    # The inputs whose arrays machine code may overwrite, unless they are read-only.
    donated: list[Var] = field(factory=list)


def blocks_of(step: Step) -> list[Block]:
    if isinstance(step, Branch):
        return [step.then, step.otherwise]
    return [step.head, step.body] if isinstance(step, Loop) else []


def walk(block: Block) -> Iterator[Step]:
    """All steps at any depth, each before those inside it."""
    stack = block.steps[::-1]
    while stack:
        yield (step := stack.pop())
        stack += [each for inner in blocks_of(step) for each in inner.steps][::-1]


def defined_by(step: Step) -> list[Var]:
    return [] if isinstance(step, Require) else step.outputs


def read_by(step: Step) -> list[Var]:
    """The variables that a step itself reads, not counting the steps inside it."""
    if isinstance(step, Apply):
        return [each for each in step.inputs if each is not None]
    initial = step.initial if isinstance(step, Loop) else []
    results = [each for block in blocks_of(step) for each in block.results]
    return [each for each in (*initial, step.test, *results) if each is not None]


def handed_on(step: Step) -> list[tuple[Var | None, Var]]:
    """Each variable that a branch or a loop assigns, after one that it takes its value from."""
    if isinstance(step, Branch):
        return [*zip(step.then.results, step.outputs), *zip(step.otherwise.results, step.outputs)]
    if isinstance(step, Loop):
        carried = [*zip(step.initial, step.carried), *zip(step.body.results, step.carried)]
        return [*carried, *zip(step.head.results, step.outputs)]
    return []


def free_variables(step: Step) -> list[Var]:
    """The variables from outside that a step or anything inside it reads, apart from constants."""
    steps = list(walk(Block([step])))
    inner = {var for each in steps for var in (*defined_by(each), *(each.carried if isinstance(each, Loop) else ()))}
    return list(dict.fromkeys(v for each in steps for v in read_by(each) if v not in inner and v.constant is None))
