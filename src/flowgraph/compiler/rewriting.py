"""Walks over expressions, and changes to their leaves."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, Terms, wrap

LOADS = ("load", "flat")


def parts_of(roots: Iterable[Expr], enters: Callable[[Expr], bool] = lambda _: True) -> Iterator[Expr]:
    """Each distinct part once, before its own parts, which are left out unless it `enters`."""
    seen, stack = set[Expr](), list(roots)[::-1]
    while stack:
        if (each := stack.pop()) not in seen:
            seen.add(each)
            yield each
            if enters(each):
                stack += each.args[::-1]


def loads_in(roots: Iterable[Expr]) -> list[Expr]:
    return [each for each in parts_of(roots) if each.op in LOADS]


def outermost_reductions(roots: Iterable[Expr]) -> list[Expr]:
    return [each for each in parts_of(roots, lambda part: part.op != "reduce") if each.op == "reduce"]


def conjuncts(test: Expr) -> Iterator[Expr]:
    if test.op == "and":
        for each in test.args:
            yield from conjuncts(each)
    else:
        yield test


def tensors_in(sizes: Iterable[Size]) -> list[Tensor]:
    found = {leaf for each in sizes if isinstance(each, Expr) for leaf in each.leaves if isinstance(leaf, Tensor)}
    return sorted(found, key=lambda tensor: tensor.serial)


def rebuilt(old: Expr, args: list[Expr]) -> Expr:
    """The same operation on other operands, simplified again."""
    match old.op:
        case "poly":
            new, total = dict(zip(old.args, args)), dict[tuple[Expr, ...], int]()
            for atoms, coefficient in old.data:
                terms: Terms = {(): coefficient}
                for atom in atoms:
                    terms = expr.times(terms, expr.terms_of(expr.trusted(new[atom], atom.low)))
                for each, count in terms.items():
                    total[each] = total.get(each, 0) + count
            return expr.polynomial(total)
        case "load" | "flat":
            read: Tensor = old.data
            return read.at(args[1:], args[0]) if old.op == "load" else read.flat(args[1], args[0])
        case "index":
            return expr.index(args[0], old.data)
        case "floordiv":
            return args[0] // args[1]
        case "mod":
            return args[0] % args[1]
        case "select":
            return expr.where(*args)
        case "trusted":
            return expr.trusted(args[0], old.data)
        case "counted":
            return args[0] if args[0].is_tame else expr.counted(args[0], old.data, args[1])
        case "add" | "sub" | "mul" if all(each.is_tame for each in args):
            return expr.wrapping(old.op, *args)
        case "cast":
            return args[0].astype(old.dtype)
        case "bitcast":
            return args[0].view(old.dtype)
        case "reduce":
            return expr.reduction(old.data, args[1:], args[0])
        case "shuffle":
            return expr.shuffle(args, *old.data)
    return expr.apply(old.op, *args)


class Rewriter:
    """Replaces expressions, and passes each load through `on_load(old, mask, position)`, which may return None.

    It looks only at what depends on the `leaves`, if they are given.
    """

    def __init__(
        self,
        replacements: Mapping[Expr, Size],
        leaves: Collection[Expr | Tensor] | None = None,
        on_load: Callable[[Expr, Expr, list[Expr]], Expr | None] | None = None,
    ) -> None:
        self._done = {old: wrap(new) for old, new in replacements.items()}
        self._leaves, self._on_load = leaves if leaves is None else frozenset(leaves), on_load

    def __call__(self, old: Expr) -> Expr:
        if (new := self._done.get(old)) is not None:
            return new
        if not old.args or (self._leaves is not None and self._leaves.isdisjoint(old.leaves)):
            return old
        args = [self(each) for each in old.args]
        if self._on_load and old.op in LOADS:
            new = self._on_load(old, args[0], args[1:])
        if new is None:
            new = old if all(a is b for a, b in zip(args, old.args)) else rebuilt(old, args)
        self._done[old] = new
        return new

    def size(self, size: Size) -> Size:
        return expr.plain(self(size)) if isinstance(size, Expr) else size


def substitution(replacements: Mapping[Expr, Size]) -> Rewriter:
    """For counters and locals."""
    return Rewriter(replacements, replacements.keys())


def masking(mask: Expr, *, vectors_only: bool = False) -> Rewriter:
    """Keeps loads from touching memory unless `mask` holds."""

    def on_load(old: Expr, own: Expr, position: list[Expr]) -> Expr | None:
        is_safe = old.lanes == 1 if vectors_only else all(each.op == "const" for each in position)
        return None if is_safe or not position else rebuilt(old, [own & mask, *position])

    return Rewriter({}, () if expr.holds(mask) else None, on_load)


def flattening() -> Rewriter:
    """Turns positions into offsets."""

    def on_load(old: Expr, mask: Expr, position: list[Expr]) -> Expr | None:
        tensor: Tensor = old.data
        return tensor.flat(expr.offset_of(position, tensor.shape), mask) if old.op == "load" and position else None

    return Rewriter({}, None, on_load)
