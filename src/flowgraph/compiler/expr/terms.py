"""Arithmetic on the terms of polynomials. It makes no expressions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from flowgraph.compiler.expr.scalars import Expr

# A polynomial: the coefficient of each product of atoms.
Terms: TypeAlias = "dict[tuple[Expr, ...], int]"


def terms_of(value: Expr) -> Terms:
    if value.op == "poly":
        return dict(value.data)
    if value.op == "const" and value.lanes == 1:
        return {(): value.low} if value.low else {}
    return {(value,): 1}


def age(atom: Expr) -> int:
    return atom.serial


def times(a: Terms, b: Terms) -> Terms:
    terms: Terms = {}
    for left, m in a.items():
        for right, n in b.items():
            atoms = tuple(sorted(left + right, key=age)) if left and right else left or right
            terms[atoms] = terms.get(atoms, 0) + m * n
    return terms


def plus(a: Terms, b: Terms, sign: int) -> Terms:
    terms = dict(a)
    for atoms, coefficient in b.items():
        terms[atoms] = terms.get(atoms, 0) + sign * coefficient
    return terms


def divided(dividend: Terms, factors: tuple[Expr, ...], size: int) -> tuple[Terms, Terms]:
    """The quotient of the terms that are multiples of the one term `size * factors`, and the rest."""
    quotient: Terms = {}
    rest: Terms = {}
    for atoms, coefficient in dividend.items():
        if not atoms and not factors:
            quotient[()], rest[()] = divmod(coefficient, size)
        elif coefficient % size == 0 and (left := _without(atoms, factors)) is not None:
            quotient[left] = coefficient // size
        else:
            rest[atoms] = coefficient
    return quotient, rest


def _without(atoms: tuple[Expr, ...], factors: tuple[Expr, ...]) -> tuple[Expr, ...] | None:
    left = list(atoms)
    for each in factors:
        if each not in left:
            return None
        left.remove(each)
    return tuple(left)


def bounds_of(rows: Iterable[tuple[tuple[Expr, ...], int]]) -> tuple[int, int]:
    low = high = 0
    for atoms, coefficient in rows:
        least = most = coefficient
        for atom in atoms:
            corners = least * atom.low, least * atom.high, most * atom.low, most * atom.high
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return low, high
