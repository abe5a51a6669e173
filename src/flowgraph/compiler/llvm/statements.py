"""Writes expressions and statements. A value is computed once, and before the loops in which it does not change."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, holds
from flowgraph.compiler.forms import Assign, For, If, Kernel, Prefetch, Sort, Statement, Store
from flowgraph.compiler.llvm import access, elementary, quicksort
from flowgraph.compiler.llvm.access import Held, Stored
from flowgraph.compiler.llvm.emit import Pointer, Register, Routine, Variable, element_of, register_type
from flowgraph.compiler.llvm.formulas import FORMULAS, by_constant, convert
from flowgraph.compiler.rewriting import LOADS
from flowgraph.compiler.target import ALIGNMENT
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import BOOL

# LLVM's time grows with the square of the number of elementary functions that it inlines into one block.
_MOST_INLINED = 48


class _Level(NamedTuple):
    lines: list[str]
    # The counters of a loop out of which values may be hoisted.
    counters: Sequence[Expr] | None
    known: list[Expr]


class _Address(NamedTuple):
    """An offset in three parts: the same for all lanes, known for each lane, and the rest."""

    common: Expr
    known: Array
    rest: Expr | None


def _address(offset: Expr) -> _Address:
    common, rest, known = dict[tuple[Expr, ...], int](), dict[tuple[Expr, ...], int](), np.zeros(offset.lanes, np.int64)
    for atoms, coefficient in expr.terms_of(offset).items():
        if all(each.op == "const" for each in atoms):
            known = known + (atoms[0].data if atoms else 1) * coefficient
        else:
            (common if all(each.lanes == 1 for each in atoms) else rest)[atoms] = coefficient
    return _Address(expr.polynomial(common), known, expr.polynomial(rest) if rest else None)


def _is_row(offsets: Array, step: int = 1) -> bool:
    return bool((np.diff(offsets) == step).all())


def offset_of(load: Expr) -> Expr:
    return load.args[1] if load.op == "flat" else expr.wrap(expr.offset_of(load.args[1:], load.data.shape))


class CodeWriter:
    def __init__(self, f: Routine) -> None:
        self.f = f
        self.places: dict[Tensor, Held | Stored] = {}
        # The locals and the tensors that are being written. What reads them holds only until they change.
        self.changing: set[Expr | Tensor] = set()
        self._levels = [_Level(f.lines, None, [])]
        self._known: dict[Expr, Register] = {}
        self._passing: dict[Expr, Register] = {}
        self._variables: dict[Expr, Variable] = {}
        self._inlined = 0
        self.team = {"worker": f.number(0)}

    @contextmanager
    def level(self, counters: Sequence[Expr] | None = None) -> Iterator[None]:
        """Code that does not always run, or runs again."""
        self._levels.append(_Level(self.f.lines, counters, []))
        self._passing.clear()
        yield
        self._passing.clear()
        for each in self._levels.pop().known:
            del self._known[each]

    def note(self, value: Expr, register: Register) -> None:
        """Makes a register stand for a value in the rest of this level."""
        if value not in self._known:
            self._known[value] = register
            self._levels[-1].known.append(value)

    def size(self, size: Size) -> Register:
        return self.value(expr.wrap(size))

    def value(self, value: Expr, lanes: int = 1) -> Register:
        if value.op == "const":
            return self._constant(value.data, lanes)
        if value.lanes < lanes:
            spread = expr.node("spread", value.dtype, (value,), lanes)
            spread.lanes, value = lanes, spread
        if (found := self._known.get(value) or self._passing.get(value)) is not None:
            return found
        if not self.changing.isdisjoint(value.leaves):
            found = self._passing[value] = self._computed(value)
            return found
        depth = len(self._levels) - 1
        while (counters := self._levels[depth].counters) is not None and value.leaves.isdisjoint(counters):
            depth -= 1
        inner, lines = self._levels[depth + 1 :], self.f.lines
        del self._levels[depth + 1 :]
        self.f.lines = self._levels[depth].lines
        found = self._known[value] = self._computed(value)
        self._levels[depth].known.append(value)
        self.f.lines = lines
        self._levels += inner
        return found

    def _constant(self, array: Array, lanes: int) -> Register:
        element = register_type(array.dtype)
        plain = array if element in ("float", "double", "i1") else array.view(f"i{array.itemsize}")
        if not array.ndim:
            return self.f.number(plain.item(), element, lanes)
        numbers = ", ".join(str(self.f.number(each, element)) for each in plain.tolist())
        return Register(self.f, element, array.size, f"<{numbers}>")

    def _computed(self, value: Expr) -> Register:
        op, args, lanes = value.op, value.args, value.lanes
        if op in LOADS:
            return self._load(value)
        match op:
            case "poly":
                return self._polynomial(value)
            case "local":
                return self._variables[value].get()
            case "team":
                return self.team[value.data]
            case "trusted" | "counted":
                return self.value(args[0])
            case "sealed":
                # LLVM would take the start of a row apart, and put it together again in the innermost loop.
                return self.f.assign("i64", lanes, f"freeze {self.value(args[0])}")
            case "spread":
                return self.value(args[0]).broadcast(lanes)
            case "shuffle":
                sources = [self.value(each, count) for each, count in zip(args, value.data[0])]
                return Held.of(sources).vector(value.data[1])
            case "select":
                arms = self.value(args[1], lanes), self.value(args[2], lanes)
                return self.value(args[0]).where(*arms, is_rare=_is_from_the_end(value))
            case "cast":
                return convert(self.value(args[0]), args[0].dtype, value.dtype)
            case "bitcast":
                return self.value(args[0]).convert("bitcast", register_type(value.dtype))
            case "floordiv" | "mod":
                return self._divided(value)
            case "div" | "rem" if lanes >= 4 and _is_long_divisor(args[1]):
                return by_constant(op, self.value(args[0]), args[1].low, value.dtype.kind == "i")
        operands = [self.value(each, lanes) for each in args]
        if op in elementary.FUNCTIONS:
            self._inlined += 1
            return elementary.elementary(op, *operands, may_inline=self._inlined <= _MOST_INLINED)
        return FORMULAS[args[0].dtype.kind][op](*operands)

    def _polynomial(self, value: Expr) -> Register:
        """The term that changes most often comes last, so that the sum of the others can be hoisted."""
        terms = expr.terms_of(value)
        depths = dict[object, int]((each, at) for at, level in enumerate(self._levels) for each in level.counters or ())

        def lateness(atoms: tuple[Expr, ...]) -> tuple[int, ...]:
            depth = max((depths.get(leaf, 0) for each in atoms for leaf in each.leaves), default=0)
            return any(each.lanes > 1 for each in atoms), not atoms, depth, *(each.serial for each in atoms[::-1])

        atoms = max(terms, key=lateness)
        factors = [self.value(each) for each in atoms] + [self.f.number(terms[atoms])] * (
            terms[atoms] != 1 or not atoms
        )
        term, others = reduce(operator.mul, factors), expr.polynomial(terms | {atoms: 0})
        if any(each.op == "mod" for each in others.args) and lateness(others.args)[2] < lateness(atoms)[2]:
            others = expr.node("sealed", others.dtype, (others,))
        return (term if expr.plain(others) == 0 else self.value(others) + term).broadcast(value.lanes)

    def _divided(self, value: Expr) -> Register:
        dividend, divisor = value.args
        a, b = self.value(dividend, value.lanes), self.value(expr.maximum(divisor, 1), value.lanes)
        if dividend.low >= 0:
            return a // b if value.op == "floordiv" else a % b
        quotient = (a < 0).where(a - b + 1, a).instruction("sdiv", b)
        return quotient if value.op == "floordiv" else a - quotient * b

    def place(self, tensor: Tensor) -> Held | Stored:
        return self.places[tensor]

    def pointer(self, tensor: Tensor) -> Pointer:
        """A tensor in memory."""
        pointer = self.place(tensor).pointer
        assert pointer is not None
        return pointer

    def _load(self, load: Expr) -> Register:
        tensor, mask, lanes = load.data, load.args[0], load.lanes
        (common, known, rest), place = _address(offset_of(load)), self.place(tensor)
        known = np.broadcast_to(known, lanes)
        if isinstance(place, Held) and common.op == "const" and rest is None:
            found = place.vector(np.clip(known, 0, len(place.picks) - 1).tolist())
            return found if holds(mask) else self.value(mask).where(found, 0)
        start = self.pointer(tensor) + self._index(common)
        if rest is None and (mask.op == "const" or mask.lanes == 1):
            active = np.broadcast_to(mask.data if mask.op == "const" else True, lanes)
            found = access.load_at(start, known, active, None if mask.op == "const" else self.value(mask))
        elif rest is None and (step := next((n for n in (1, 2, 3, 4) if _is_row(known, n)), 0)):
            found = access.load_spaced(start + int(known[0]), step, self.value(mask, lanes))
        elif (
            rest is not None
            and (known == known[0]).all()
            and _starts_active(mask)
            and (flag := _row_or_one(rest)) is not None
        ):
            found = access.load_row_or_one(start + int(known[0]), self.value(flag), self.value(mask, lanes))
        else:
            offsets = self.value(offset_of(load) - common, lanes)
            found = access.gather(start, offsets, self.value(mask, lanes))
        return access.from_memory(found, tensor.dtype == BOOL)

    def _index(self, offset: Expr) -> Register | int:
        return offset.low if offset.op == "const" else self.value(offset)

    def _start(self, place: Expr) -> Pointer:
        return self.pointer(place.data) + self._index(offset_of(place))

    def store(self, place: Expr, value: Expr) -> None:
        tensor, mask, lanes = place.data, place.args[0], max(place.lanes, 1)
        (common, known, rest), target = _address(offset_of(place)), self.places[tensor]
        register = self.value(value, lanes)
        if isinstance(target, Held):
            for lane, at in enumerate(known.tolist()):
                target.picks[at] = register, lane
            return
        register, start = register.convert("zext", target.pointer.element), target.pointer + self._index(common)
        if rest is None and _is_row(known) and holds(mask):
            (start + int(known[0])).store(register)
        elif rest is None and holds(mask):
            for lane, at in enumerate(known.tolist()):
                start[at] = register.lane(lane)
        elif lanes == 1:
            with self.f.when(self.value(mask)):
                start[int(known[0])] = register
        elif rest is None and _is_row(known):
            access.store_row(start + int(known[0]), register, self.value(mask, lanes))
        else:
            access.scatter(start, self.value(offset_of(place) - common, lanes), register, self.value(mask, lanes))

    def _forget(self, changed: Expr | Tensor) -> None:
        self._passing = {each: found for each, found in self._passing.items() if changed not in each.leaves}

    def statements(self, body: Sequence[Statement]) -> None:
        for each in body:
            if isinstance(each, Store):
                self.store(each.place, each.value)
                self._forget(each.place.data)
            elif isinstance(each, Assign):
                if each.place not in self._variables:
                    self._variables[each.place] = self.f.variable(register_type(each.place.dtype), each.place.lanes)
                    self.changing.add(each.place)
                self._variables[each.place].set(self.value(each.value, each.place.lanes))
                self._forget(each.place)
            elif isinstance(each, Prefetch):
                place = self._start(each.place)
                self.f.call("llvm.prefetch.p0", "void", place, *(self.f.number(n, "i32") for n in (0, 2, 1)))
            elif isinstance(each, Sort):
                count, first, end = map(self.value, (each.count, each.first, each.end))
                keys, spare = self._start(each.place), self._start(each.spare)
                quicksort.sort(keys, spare, count, first, end, each.count.low, each.count.high)
                self._forget(each.place.data)
            elif isinstance(each, For):
                self._loop(each)
            elif isinstance(each, If):
                with self.f.when(self.value(each.test)), self.level():
                    self.statements(each.body)
            else:
                with self.level():
                    for _ in self.f.repeat(partial(self.value, each.test)):
                        self.statements(each.body)

    def _loop(self, loop: For) -> None:
        counters, body = [loop.counter], loop.body
        while len(counters) < loop.shares:
            [inner] = body
            assert isinstance(inner, For)
            counters, body = [*counters, inner.counter], inner.body
        extents = [expr.maximum(each.args[0], 0) if loop.shares else each.args[0] for each in counters]
        start, count = expr.number(0), expr.wrap(expr.product(extents))
        if loop.shares:
            start, end = (count * (expr.team("part") + at) // expr.team("parts") for at in (0, 1))
            count = end - start
        first, sizes = self._index(start), [self.value(each) for each in extents[1:]]
        for number in self.f.loop(self._index(count), expr.wrap(count).high):
            with self.level(counters if loop.hoists else None):
                number = number + first if loop.shares else number
                for counter, size in zip(counters[:0:-1], sizes[::-1]):
                    self._known[counter], number = number % size, number // size
                self._known[counters[0]] = number
                self._levels[-1].known.extend(counters)
                self.statements(body)


def _is_long_divisor(value: Expr) -> bool:
    """Whether it is a constant of 64 bits that no shift can stand for."""
    is_number = value.op == "const" and value.lanes == 1 and value.dtype.itemsize == 8
    return is_number and value.low > 0 and value.low.bit_count() > 1


def _is_from_the_end(choice: Expr) -> bool:
    """Whether it is `i + n if i < 0 else i`."""
    test, yes, no = choice.args
    return no.dtype.kind == "i" and test is (no < 0) and yes.op == "add" and no in yes.args


def _row_or_one(offsets: Expr) -> Expr | None:
    """If the lanes step by a stride that is 0 or 1, whether it is 1."""
    if len(terms := expr.terms_of(offsets)) != 1:
        return None
    [(atoms, coefficient)] = terms.items()
    ramps, step = (
        [each for each in atoms if each.lanes > 1],
        expr.polynomial({tuple(a for a in atoms if a.lanes == 1): coefficient}),
    )
    is_ramp = len(ramps) == 1 and ramps[0].op == "const" and ramps[0].data[0] == 0 and _is_row(ramps[0].data)
    return step > 0 if is_ramp and step.low >= 0 and step.high <= 1 else None


def is_by_value(kernel: Kernel, parameter: Tensor) -> bool:
    return not parameter.ndim and parameter not in kernel.written


def write_kernel(kernel: Kernel) -> tuple[str, dict[str, str]]:
    emitter = CodeWriter(f := Routine("kernel", "noinline"))
    words = f.pointer("i64") if kernel.is_shared else None
    emitter.team |= {name: f.parameter("i64") for name in ("part", "parts", "worker") if kernel.is_shared}
    for position, each in enumerate(kernel.parameters):
        element = register_type(each.dtype) if is_by_value(kernel, each) else "ptr"
        given = f.parameter(element) if words is None else (words + position).of(element).load()
        emitter.places[each] = Stored(given.pointer(element_of(each.dtype))) if element == "ptr" else Held.of([given])
    for each in kernel.buffers:
        emitter.places[each] = Stored(f.stack(element_of(each.dtype), each.fixed_size, ALIGNMENT))
    emitter.changing.update(kernel.written, kernel.buffers)
    emitter.statements(kernel.body)
    return f.finish()


def _starts_active(mask: Expr) -> bool:
    """Whether the first lane is active if any is, as in the last vector of a row."""
    is_tail = (
        mask.op == "lt"
        and mask.args[0].op == "const"
        and mask.args[1].lanes == 1
        and _is_row(mask.args[0].data.reshape(-1))
    )
    return holds(mask) or is_tail
