"""Derivatives of Python functions of nests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from flowgraph.builder import GraphBuilder
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ir.nests import flatten
from flowgraph.programs.function import transformed


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the scalar result of `f`, and its derivatives by the arguments at `argnums`.

    With `has_aux`, `f` returns a pair, whose second part is only passed on.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def both(b: GraphBuilder, *arguments: Any, **options: Any) -> Any:
        if not all(-len(arguments) <= at < len(arguments) for at in positions):
            raise BuildError(f"`argnums` is {argnums}, but the function is given {len(arguments)} arguments.")
        wanted = flatten(tuple(arguments[at] for at in positions))
        # Copies tell the arguments from the same tensors reached in another way.
        xs = [b.identity(leaf) for leaf in wanted.leaves]
        given = list(arguments)
        for at, nest in zip(positions, wanted.filled(xs)):
            given[at] = nest
        result = f(*given, **options)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise BuildError(f"With `has_aux` the function must return a pair, and not {result!r:.60}.")
        slopes = wanted.filled(b.gradients(_scalar(b, result[0] if has_aux else result), xs))
        return result, slopes[0] if isinstance(argnums, int) else slopes

    return transformed(f, both)


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `value_and_grad`, without the value. With `has_aux` it gives the derivatives and the second part.

    >>> import flowgraph as fg
    >>> float(fg.grad(lambda x: x**3)(2.0))
    12.0
    """
    both = value_and_grad(f, argnums, has_aux)

    def slopes(b: GraphBuilder, *arguments: Any, **options: Any) -> Any:
        result, slopes = both(*arguments, **options)
        return (slopes, result[1]) if has_aux else slopes

    return transformed(f, slopes)


def _scalar(b: GraphBuilder, result: Any) -> Value:
    if len(flat := flatten(result).trails) != 1 or flat[0] or (y := b.identity(result)).ndim not in (0, None):
        raise BuildError(f"A gradient is that of a scalar, but the function returns {result!r:.80}. Sum or index it.")
    return y
