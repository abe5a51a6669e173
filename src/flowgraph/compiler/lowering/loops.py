"""Loops written out, for the rules that cannot say each element on its own.

    with nest() as n:
        y = n.output(x.dtype, x.shape)
        total = n.local(zero(x.dtype))
        for i in n.range(x.shape[0]):
            n.set(total, total + x[i])
            n.set(y[i], total)

An expression is evaluated by the statement that uses it. To keep what something holds now, copy it to a local.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Operand, Size, Tensor, fails, holds, plain, wrap
from flowgraph.compiler.forms import Assign, For, If, Nest, Sort, Statement, Store, While
from flowgraph.compiler.lowering.writing import current
from flowgraph.ir.dtypes import BOOL, DType

Assignment = tuple[Expr, Operand]


def _is_steady(leaf: Expr | Tensor) -> bool:
    """Nothing that depends on a local is hoisted, so a count that cannot change is not copied to one."""
    return leaf.is_size or leaf.constant is not None if isinstance(leaf, Tensor) else leaf.op == "index"


class NestWriter:
    def __init__(self) -> None:
        self.step = Nest(current.get().node, [], {}, [])
        self._body = self.step.body

    def output(self, dtype: DType, shape: Sequence[Size]) -> Tensor:
        """A result or working memory, whose elements are not yet set."""
        self.step.outputs.append(tensor := current.get().tensor(dtype, shape))
        return tensor

    def update(self, source: Tensor, shape: Sequence[Size] | None = None) -> Tensor:
        """A result that starts as `source`, cut or extended at its end. From here on, read this and not the source."""
        tensor = self.output(source.dtype, source.shape if shape is None else shape)
        self.step.sources[tensor] = source
        return tensor

    def local(self, initial: Operand, *, is_index: bool = True) -> Expr:
        """A variable. If it `is_index` and starts as a Python integer or a tame one, it must stay of that order."""
        value = expr.alike(initial)[0]
        variable = expr.local(value.dtype, is_tame=is_index and value.is_tame)
        self._body.append(Assign(variable, value))
        return variable

    def set(self, place: Expr, value: Operand) -> None:
        """Assigns to a local, or to an element of an output."""
        place, value = expr.alike(place, value)
        if place.op != "const":
            self._body.append(Assign(place, value) if place.op == "local" else Store(place, value))

    def fill(self, shape: Sequence[Size], assignment: Callable[..., Assignment | list[Assignment]]) -> None:
        """Sets each place to the value that `assignment(*position)` gives it, for all positions in any order."""
        counters = [expr.index(size) for size in shape]
        given = assignment(*(expr.number(0) if each.high == 0 else each for each in counters))
        for pair in given if isinstance(given, list) else [given]:
            place, value = expr.alike(*pair)
            if place.op == "local":
                self.set(place, value)
            elif place.op != "const" and 0 not in map(plain, shape):
                self._body.append(Store(place, value, counters))

    def sort(self, place: Expr, spare: Expr, count: Size, first: Size = 0, end: Size | None = None) -> None:
        """As `Sort` says."""
        if place.op != "const":
            self._body.append(Sort(place, spare, *map(wrap, (count, first, count if end is None else end))))

    @contextmanager
    def _inside(self, body: list[Statement]) -> Iterator[None]:
        outer, self._body = self._body, body
        yield
        self._body = outer

    def range(self, count: Size) -> Iterator[Expr]:
        """Makes the body of a `for` statement that of a loop from 0. The count is read once, and may be negative."""
        count = expr.trusted(count, -expr.MOST_ELEMENTS)
        if plain(count) == 1:
            yield expr.number(0)
            return
        if not all(map(_is_steady, count.leaves)):
            count = self.local(count)
        self._body.append(loop := For(expr.index(count), []))
        with self._inside(loop.body):
            yield loop.counter

    def independent(self, count: Size) -> Iterator[Expr]:
        """A `range` whose trips may run on several threads. It ends the nest, and alone sets its outputs."""
        self._body.append(loop := For(expr.index(count), [], is_independent=True))
        with self._inside(loop.body):
            yield loop.counter

    def blocks(self, count: Size, size: Size) -> Iterator[tuple[Size, Size]]:
        """An `independent` loop over the start and the length of each block of up to `size` positions."""
        if holds(wrap(count) <= size):
            yield from ((0, count) for _ in self.independent(1))
            return
        for block in self.independent((count + size - 1) // size):
            yield block * size, size if plain(count % size) == 0 else expr.minimum(count - block * size, size)

    def memory(self, dtype: DType, shape: Sequence[Size]) -> Callable[..., Expr]:
        """Working memory for the trips of an `independent` loop, as a function from a position to its element."""
        tensor = self.output(dtype, [expr.team("threads"), *shape])
        return lambda *position: tensor[[expr.team("worker"), *position]]

    def positions(self, shape: Sequence[Size]) -> Iterator[list[Expr]]:
        """Nested loops over all positions, in C order."""
        if not shape:
            yield []
        for first in self.range(shape[0]) if shape else ():
            for rest in self.positions(shape[1:]):
                yield [first, *rest]

    @contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        body = self._body if holds(condition) else []
        if not (holds(condition) or fails(condition)):
            self._body.append(If(wrap(condition, BOOL), body))
        with self._inside(body):
            yield

    @contextmanager
    def repeat(self, condition: Expr) -> Iterator[None]:
        """A while loop."""
        self._body.append(loop := While(condition, []))
        with self._inside(loop.body):
            yield


@contextmanager
def nest() -> Iterator[NestWriter]:
    yield (writer := NestWriter())
    current.get().steps.append(writer.step)
