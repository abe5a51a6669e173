"""Derivatives of Python functions of nests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from flowgraph.autodiff import gradients
from flowgraph.builder import GraphBuilder
from flowgraph.builder.promotion import converted, kind
from flowgraph.builder.sizes import settled_type
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.errors import BuildError, count
from flowgraph.ir.graph import Value
from flowgraph.ir.nests import flatten, mapped
from flowgraph.ir.syntax import is_weak
from flowgraph.ir.types import fixed_shape
from flowgraph.programs.function import builder_in_use, staged, transformed
from flowgraph.programs.tangents import Tangents
from flowgraph.programs.tracing import kept, trace


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, *, checkpoint_every: int = 1
) -> Callable[..., Any]:
    """A function that gives the scalar result of `f`, and its derivatives by the arguments at `argnums`.

    With `has_aux`, `f` returns a pair, whose second part is only passed on. Loops record their variables once
    in `checkpoint_every` trips, and compute the others again.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def both(b: GraphBuilder, *arguments: Any, **options: Any) -> Any:
        if not all(-len(arguments) <= at < len(arguments) for at in positions):
            raise BuildError(
                f"`argnums` is {argnums}, but the function is given {count(len(arguments), 'argument')} by position."
            )
        wanted = flatten(tuple(arguments[at] for at in positions))
        for leaf in wanted.leaves:
            if kind(leaf) != "float":
                raise BuildError(
                    f"Gradients are by floats, but an argument is {leaf!r:.60}. Write 3.0 for 3, or use `astype`."
                )
        # Copies tell the arguments from the same tensors reached in another way.
        since, xs = len(b.graph.nodes), [b.identity(leaf) for leaf in wanted.leaves]
        given = list(arguments)
        for at, nest in zip(positions, wanted.filled(xs)):
            given[at] = nest
        result = f(*given, **options)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise BuildError(f"With `has_aux` the function must return a pair, and not {result!r:.60}.")
        y = _scalar(b, result[0] if has_aux else result)
        with b.name_scope("gradients"):
            slopes = wanted.filled(gradients(b, y, xs, since, checkpoint_every))
        return result, slopes[0] if isinstance(argnums, int) else slopes

    return transformed(f, both)


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, *, checkpoint_every: int = 1
) -> Callable[..., Any]:
    """As `value_and_grad`, without the value. With `has_aux` it gives the derivatives and the second part.

    >>> import flowgraph as fg
    >>> float(fg.grad(lambda x: x**3)(2.0))
    12.0
    """
    both = value_and_grad(f, argnums, has_aux, checkpoint_every=checkpoint_every)

    def slopes(b: GraphBuilder, *arguments: Any, **options: Any) -> Any:
        result, slopes = both(*arguments, **options)
        return (slopes, result[1]) if has_aux else slopes

    return transformed(f, slopes)


def _jvp(b: GraphBuilder, f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction of `tangents`, which are nests like the primals.

    >>> import flowgraph as fg
    >>> [float(each) for each in fg.jvp(lambda x: x**3, [2.0], [0.5])]
    [8.0, 6.0]
    """
    points, directions = flatten(primals), flatten(tangents)
    if not isinstance(primals, list | tuple) or points.trails != directions.trails:
        raise BuildError(
            f"The primals of `jvp` are {points.outline()} and the tangents {directions.outline()}. Give two tuples of "
            "the same form, with one entry for each argument."
        )
    xs = [b.identity(leaf) for leaf in points.leaves]
    moves = [_direction(b, x, leaf) for x, leaf in zip(xs, directions.leaves)]
    first = len(b.graph.nodes)
    traced = trace(b, lambda *leaves: f(*points.filled(leaves)), list(map(settled_type, xs)))
    results = kept(b, first, Tangents(b, traced.program, [*xs, *traced.captured], moves).results())
    count = len(results) // 2
    return traced.filled(results[:count]), traced.filled(results[count:])


jvp = staged(_jvp, "jvp")


def _direction(b: GraphBuilder, x: Value, given: Any) -> Any:
    if x.dtype is None or kind_of(x.dtype) != "float":
        raise BuildError(f"Derivatives are by floats, but a primal of `jvp` is {x.type}. Use `astype`.")
    tangent = converted(b, given, x.dtype) if is_weak(given) else b.identity(given)
    if tangent.dtype != x.dtype or (None not in (x.ndim, tangent.ndim) and x.ndim != tangent.ndim):
        raise BuildError(f"A primal of `jvp` is {x.type}, but its tangent is {tangent.type}. Make them agree.")
    if fixed_shape(type_ := settled_type(x)) is not None and type_ == settled_type(tangent):
        return tangent
    # The first step fails for shapes that do not broadcast, and the second for those that have to.
    name = "a_tangent_must_have_the_shape_of_its_primal"
    own, wanted = b.op("Shape", tangent), b.op("Shape", x)
    spread = b.op("Reshape", b.op("Expand", tangent, wanted, name=name), own, allowzero=1, name=name)
    return b.op("Reshape", spread, wanted, allowzero=1, name=name)


def stop_gradient(x: Any) -> Any:
    """A tensor or a nest of them, which derivatives take for a constant."""
    b = builder_in_use(x)
    return x if b is None else mapped(lambda leaf: b.op("StopGradient", leaf) if isinstance(leaf, Value) else leaf, x)


def _scalar(b: GraphBuilder, result: Any) -> Value:
    if len(flat := flatten(result).trails) != 1 or flat[0] or (y := b.identity(result)).ndim not in (0, None):
        raise BuildError(f"A gradient is that of a scalar, but the function returns {result!r:.80}. Sum or index it.")
    return y
