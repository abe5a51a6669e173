"""The tensor form: branches and loops around steps that say, element by element, what they compute.

Dtypes and ranks are fixed, and sizes are expressions. A size that is not known before its step runs is a tensor of
its own, which branches and loops pass on like any other. Later stages keep this form, with lower steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from attrs import define, evolve, field

from flowgraph.compiler.expr import Expr, Tensor
from flowgraph.compiler.rewriting import tensors_in
from flowgraph.compiler.sites import Site
from flowgraph.ir.graph import Node

# No tensor with more elements lives in registers.
MOST_IN_REGISTERS = 256

# The statements of a loop nest.


@define(eq=False)
class Store:
    """`place = value`, where the place is a load. With `counters`, for all their values, in any order.

    In a kernel, consecutive stores with the same counters are one pass, which finds all its values before it stores.
    """

    place: Expr
    value: Expr
    counters: Sequence[Expr] = ()


@define(eq=False)
class Assign:
    place: Expr
    value: Expr


@define(eq=False)
class Prefetch:
    place: Expr


@define(eq=False)
class Sort:
    """Puts in rising order `count` int32 or int64, which start at a place.

    Only those that belong from `first` to below `end` are sure to be right, and the others may be lost.
    """

    place: Expr
    # The start of working memory, for twice as many and two vectors more.
    spare: Expr
    count: Expr
    first: Expr
    end: Expr


@define(eq=False)
class For:
    counter: Expr
    body: list[Statement]
    # Whether what does not depend on the counter may be computed before the loop, even if it makes no trip.
    hoists: bool = False
    # Whether its trips may run at the same time.
    is_independent: bool = False
    # If threads share its trips: how many loops, from this one in, count as one for that.
    shares: int = 0


@define(eq=False)
class While:
    test: Expr
    body: list[Statement]


@define(eq=False)
class If:
    test: Expr
    body: list[Statement]


Statement: TypeAlias = Store | Assign | Prefetch | Sort | For | While | If


def inside(statement: Statement) -> list[Statement]:
    return statement.body if isinstance(statement, For | While | If) else []


def statements_in(body: Sequence[Statement]) -> Iterator[Statement]:
    for each in body:
        yield each
        yield from statements_in(inside(each))


def is_one_pass(body: Sequence[Statement]) -> bool:
    domains = {tuple(each.counters) if isinstance(each, Store) else () for each in body}
    return len(domains) == 1 and () not in domains


def expressions_of(statement: Statement) -> list[Expr]:
    """Its own, not those of the statements inside it."""
    match statement:
        case Store(place, value, counters):
            return [place, value, *counters]
        case Assign(place, value):
            return [place, value]
        case Prefetch(place):
            return [place]
        case Sort(place, spare, count, first, end):
            return [place, spare, count, first, end]
    return [statement.counter if isinstance(statement, For) else statement.test]


def expressions_in(body: Sequence[Statement]) -> list[Expr]:
    return [each for statement in statements_in(body) for each in expressions_of(statement)]


def rewritten(body: Sequence[Statement], change: Callable[[Expr], Expr]) -> list[Statement]:
    def one(statement: Statement) -> Statement:
        match statement:
            case Store(place, value, counters):
                return Store(change(place), change(value), list(map(change, counters)))
            case Assign(place, value):
                return Assign(change(place), change(value))
            case Prefetch() | Sort():
                return type(statement)(*map(change, expressions_of(statement)))
            case For(counter, inner):
                return evolve(statement, counter=change(counter), body=rewritten(inner, change))
        return type(statement)(change(statement.test), rewritten(statement.body, change))

    # A place that has folded away was masked off, or lay in an empty tensor.
    changed = map(one, body)
    return [each for each in changed if not (isinstance(each, Store | Prefetch | Sort) and each.place.op == "const")]


# The steps of a program.


@define(eq=False)
class Compute:
    """`output[counters] = value`, for outputs of one shape. A value may read earlier outputs at the same position."""

    node: Node | None
    outputs: list[Tensor]
    counters: list[Expr]
    values: list[Expr]
    # Whether its loads are in bounds only because of a check before it.
    is_guarded: bool = False


@define(eq=False)
class Nest:
    """Statements that fill the outputs. One that has a source starts with its elements in C order, as far as they go.

    It takes over the source's memory if nothing else needs that, and grows it by doubling.
    """

    node: Node | None
    outputs: list[Tensor]
    sources: dict[Tensor, Tensor]
    body: list[Statement]


@define(eq=False)
class Kernel:
    """A loop nest as a function of tensors. Steps that differ only in their operands share one."""

    name: str
    parameters: list[Tensor]
    # The parameters that it writes. A scalar that it only reads is passed by value.
    written: list[Tensor]
    body: list[Statement]
    # Small tensors of its own.
    buffers: list[Tensor]
    # Whether it does one part of its work, as `llvm/team.py` says.
    is_shared: bool


@define(eq=False)
class KernelCall:
    """A nest whose statements are in a kernel. The arguments include the outputs."""

    node: Node | None
    outputs: list[Tensor]
    sources: dict[Tensor, Tensor]
    kernel: Kernel
    arguments: list[Tensor]
    # About how many instructions it takes.
    cost: Expr


@define(eq=False)
class Share:
    """The output is the source's memory, from an offset on. If neither fits in registers, their dtypes may differ."""

    outputs: list[Tensor]
    source: Tensor
    offset: Expr


@define(eq=False)
class Check:
    """Unless the test holds, the run ends at the site, which gets the numbers and the tensors."""

    test: Expr
    site: Site
    numbers: list[Expr] = field(factory=list)
    inputs: list[Tensor] = field(factory=list)


@define(eq=False)
class Callback:
    """The host computes the results from the inputs. That binds the sizes in their shapes that are outputs too."""

    site: Site
    inputs: list[Tensor]
    results: list[Tensor]
    outputs: list[Tensor]


@define(eq=False)
class Count:
    """Takes one more reference to a tensor's memory or, with a negative `change`, gives one up."""

    tensor: Tensor
    change: int


@define(eq=False)
class TensorBlock:
    steps: list[Step] = field(factory=list)
    results: list[Tensor] = field(factory=list)


@define(eq=False)
class TensorBranch:
    test: Expr
    then: TensorBlock
    otherwise: TensorBlock
    outputs: list[Tensor]


class Counting(NamedTuple):
    """A loop's variable that moves by `change` in each trip. The body knows it as the tame `counter`."""

    variable: Tensor
    counter: Expr
    origin: Expr
    change: int
    # How many trips are left, the present one included, if nothing else can end the loop.
    left: Expr | None


@define(eq=False)
class TensorLoop:
    """Runs the head, and then either the body, which gives the next `carried`, or the end, which gives the outputs."""

    # None for a loop that the graph does not have, whose trips are not counted.
    frame: str | None
    carried: list[Tensor]
    initial: list[Tensor]
    head: TensorBlock
    test: Expr
    body: TensorBlock
    end: TensorBlock
    outputs: list[Tensor]
    # If the body stands for several trips of the graph's loop, its scalar that tells how many.
    trips_made: Tensor | None = None
    countings: list[Counting] = field(factory=list)


Step: TypeAlias = Compute | Nest | KernelCall | Share | Check | Callback | Count | TensorBranch | TensorLoop


@define(eq=False)
class TensorProgram:
    """The sizes of the inputs are numbers or symbols. An input that has a constant must be given exactly that."""

    inputs: list[Tensor]
    block: TensorBlock
    # The inputs that come with a reference to their memory.
    donated: list[Tensor] = field(factory=list)
    # The most elements of a tensor that lives in registers.
    small: int = 64
    # The outputs of nests that can be written in their sources' memory without a look at its references.
    in_place: set[Tensor] = field(factory=set)
    # Those that live in memory whatever their size.
    stored: set[Tensor] = field(factory=set)

    def is_small(self, tensor: Tensor) -> bool:
        fits = isinstance(size := tensor.size, int) and 0 < size <= self.small
        return fits and not tensor.dtype.hasobject and tensor not in self.stored


def blocks_of(step: Step) -> list[TensorBlock]:
    if isinstance(step, TensorBranch):
        return [step.then, step.otherwise]
    return [step.head, step.body, step.end] if isinstance(step, TensorLoop) else []


def walk(block: TensorBlock) -> Iterator[Step]:
    """All steps at any depth, each before those inside it."""
    stack = block.steps[::-1]
    while stack:
        yield (step := stack.pop())
        stack += [each for inner in blocks_of(step) for each in inner.steps][::-1]


def outputs_of(step: Step) -> list[Tensor]:
    return [] if isinstance(step, Check | Count) else step.outputs


def expressions(step: Step) -> list[Expr]:
    """Its own, not those of the steps inside it."""
    match step:
        case Compute():
            return step.values
        case Nest():
            return expressions_in(step.body)
        case Check():
            return [step.test, *step.numbers]
        case TensorBranch() | TensorLoop():
            return [step.test]
    return [step.offset] if isinstance(step, Share) else [step.cost] if isinstance(step, KernelCall) else []


def rewrite(step: Step, change: Callable[[Expr], Expr]) -> None:
    if isinstance(step, Compute):
        step.values = list(map(change, step.values))
    elif isinstance(step, Nest):
        step.body = rewritten(step.body, change)
    elif isinstance(step, Check):
        step.test, step.numbers = change(step.test), list(map(change, step.numbers))
    elif isinstance(step, TensorBranch | TensorLoop):
        step.test = change(step.test)


def whole_operands(step: Step) -> list[Tensor]:
    """The tensors that a step needs as they lie in memory, not element by element."""
    match step:
        case Nest():
            return list(step.sources.values())
        case KernelCall():
            return [*step.sources.values(), *step.arguments]
        case Share():
            return [step.source]
        case Check() | Callback():
            return step.inputs
        case Count():
            return [step.tensor]
    return [
        *(step.initial if isinstance(step, TensorLoop) else ()),
        *(t for each in blocks_of(step) for t in each.results),
    ]


def with_sizes(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors, and those that their shapes read."""
    return [*tensors, *tensors_in(size for each in tensors for size in each.shape)]


def reads(step: Step) -> list[Tensor]:
    """All that a step itself needs, but for constants and its own outputs."""
    own = {*outputs_of(step), *(step.carried if isinstance(step, TensorLoop) else ())}
    is_call = isinstance(step, TensorBranch | TensorLoop)
    found = with_sizes([*tensors_in(expressions(step)), *whole_operands(step), *(() if is_call else outputs_of(step))])
    return [each for each in dict.fromkeys(found) if each.constant is None and (each not in own or is_call)]
