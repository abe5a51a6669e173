"""Python functions that run as graphs, and the builder that is in use while one is traced."""

from __future__ import annotations

import inspect
import pkgutil
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from flowgraph.builder import GraphBuilder, scopes
from flowgraph.builder.promotion import is_python_number
from flowgraph.exec.session import Session
from flowgraph.ir.arrays import Array, to_array
from flowgraph.ir.errors import BuildError, FeedError
from flowgraph.ir.graph import Graph, Value
from flowgraph.ir.nests import Trail, flatten, mapped, name_at
from flowgraph.ir.types import TensorType, Type

_MOST_REMEMBERED = 1024
_NUMBERS = (int, float, complex, np.number, np.bool_)
_NESTS = "arrays and numbers, in any nest of tuples, lists, dicts and named tuples"


def builder_in_use(*operands: Any) -> GraphBuilder | None:
    """That of the tensors in some nests, or else of the function, loop or branch that is being built."""
    here = scopes.current()
    graph = next((each.node.graph for each in flatten(operands).leaves if isinstance(each, Value)), here.graph)
    if graph is None:
        return None
    return here.builder if graph is here.graph and here.builder else GraphBuilder(graph)


def staged(build: Callable[..., Any], name: str = "") -> Callable[..., Any]:
    """`build(b, ...)` as a function without `b`. It adds to the graph in use or, if there is none, runs at once."""

    def add(*arguments: Any, **options: Any) -> Any:
        if (b := builder_in_use(*arguments, *options.values())) is not None:
            with b.graph.transaction(), scopes.moved(scopes.cursor(b.graph)._replace(builder=b)):
                return build(b, *arguments, **options)
        # The arguments stay as they are, since a Python number may stand for a size.
        return GraphFunction(lambda: add(*arguments, **options))()

    add.__name__ = add.__qualname__ = name or build.__name__
    add.__doc__ = build.__doc__
    return add


def transformed(f: Callable[..., Any], build: Callable[..., Any]) -> Callable[..., Any]:
    """`build(b, ...)` as a function with the name and the parameters of `f`.

    Outside a graph each call builds one anew, since `f` may read variables that have changed in the meantime.
    """
    if not callable(f):
        raise BuildError(f"Only a Python function can be transformed, and not {f!r:.60}.")
    add = update_wrapper(staged(build), f, updated=())
    return update_wrapper(lambda *arguments, **options: GraphFunction(add)(*arguments, **options), f, updated=())


def function(f: Callable[..., Any] | None = None, /, **session_options: Any) -> Any:
    """Makes `f` build its graph on the first call, and run that. The options are those of `Session`.

    >>> import flowgraph as fg
    >>> @fg.function
    ... def power(x, n):
    ...     return fg.fori_loop(0, n, lambda i, y: [y * x], [1])[0]
    >>> float(power(1.5, 2))
    2.25
    """
    return partial(function, **session_options) if f is None else GraphFunction(f, **session_options)


class _Built(NamedTuple):
    graph: Graph
    types: list[TensorType]
    run: Callable[[Sequence[Any]], list[Any]]
    filled: Callable[[Sequence[Any]], Any]


class _Family:
    """The graphs for arguments that differ only in their sizes."""

    def __init__(self) -> None:
        self.newest: _Built | None = None
        # The first arguments' shapes, for the compiler to learn from which sizes vary.
        self.first: list[Array] = []
        # For a function that needs as Python numbers the sizes that vary: a graph for each, and the types it refused.
        self.exact: dict[tuple[Type, ...], _Built] = {}
        self.refused: set[tuple[Type, ...]] = set()


class GraphFunction:
    """What `function` returns. Called while a graph is being built, it adds to that graph."""

    def __init__(self, f: Callable[..., Any], **session_options: Any) -> None:
        if not callable(f):
            raise BuildError(f"`function` takes a Python function, and not {f!r:.60}.")
        update_wrapper(self, f, updated=())
        self._f, self._options = f, session_options
        self._families: dict[Hashable, _Family] = {}
        # What has served calls with nothing but plain arrays and numbers, by their dtypes and shapes.
        self._served: dict[object, _Built] = {}
        self._lock = threading.RLock()
        # A wrong option is better reported here than at the first call.
        Session(Graph(), **session_options)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        key: object = None
        if not options and scopes.current().graph is None:
            key = tuple([(x.dtype, x.shape) if type(x) is np.ndarray else type(x) for x in arguments])
            if (built := self._served.get(key)) is not None:
                return built.filled(built.run(arguments))
        if (b := builder_in_use(*arguments, *options.values())) is not None:
            with scopes.moved(scopes.cursor(b.graph)._replace(builder=b)):
                given, named = mapped(lambda x: b.literal(x) if isinstance(x, np.ndarray) else x, (arguments, options))
                return self._f(*given, **named)
        built, arrays = self._for(arguments, options)
        if key is not None and all(type(x) is np.ndarray or isinstance(x, _NUMBERS) for x in arguments):
            self._served = {key: built} | (self._served if len(self._served) < _MOST_REMEMBERED else {})
        return built.filled(built.run(arrays))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Its graphs stay behind. One that has taken the name of its function travels by that name, as functions do."""
        with suppress(AttributeError, ImportError, ValueError):
            name: str = vars(self).get("__qualname__", "")
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name
        return partial(GraphFunction, **self._options), (self._f,)

    def graph(self, *arguments: Any, **options: Any) -> Graph:
        """The graph that a call with these arguments runs, to draw, trace or save."""
        return self._for(arguments, options)[0].graph

    def _for(self, arguments: Sequence[Any], options: dict[str, Any]) -> tuple[_Built, list[Array]]:
        given = flatten((*arguments, options) if options else tuple(arguments))
        arrays = [_as_array(each) for each in given.leaves if not _is_fixed(each)]
        fixed = tuple(each if _is_fixed(each) else is_python_number(each) for each in given.leaves)
        key = (given.structure, bool(options), fixed, *((each.dtype, each.ndim) for each in arrays))
        with self._lock:
            family = self._families.setdefault(key, _Family())
            newest = family.newest
            if newest and all(type_.admits(each.shape) for type_, each in zip(newest.types, arrays)):
                return newest, arrays
            build = partial(self._build, arguments, options)
            exact = tuple(TensorType(each.dtype, each.shape) for each in arrays)
            if exact in family.exact:
                return family.exact[exact], arrays
            if newest is None:
                family.newest = build(exact, None)
                family.first = [np.zeros(each.shape, each.dtype) for each in arrays]
                return family.newest, arrays
            if (wider := tuple(map(_covering, newest.types, exact))) not in family.refused:
                # If it fails for a reason other than the open sizes, it will fail again below.
                with suppress(Exception):
                    family.newest = build(wider, family.first)
                    return family.newest, arrays
            family.exact[exact] = build(exact, None)
            family.refused.add(wider)
            return family.exact[exact], arrays

    def _build(
        self, arguments: Sequence[Any], options: dict[str, Any], types: Sequence[TensorType], like: list[Array] | None
    ) -> _Built:
        b, remaining = GraphBuilder(), iter(types)

        def inputs(stem: str, nest: Any) -> Any:
            def input_(trail: Trail, leaf: Any) -> Value:
                value = b.placeholder(name_at(stem, trail), next(remaining))
                value.is_weak = is_python_number(leaf)
                return value

            flat = flatten(nest)
            return flat.filled([x if _is_fixed(x) else input_(at, x) for at, x in zip(flat.trails, flat.leaves)])

        with scopes.moved(scopes.Cursor(b.graph, builder=b)):
            positional = [inputs(*pair) for pair in zip(_parameter_names(self._f, len(arguments)), arguments)]
            result = flatten(self._f(*positional, **{name: inputs(name, options[name]) for name in sorted(options)}))
            names = [name_at("output", trail) for trail in result.trails]
            for leaf in result.leaves:
                _require_result(leaf)
            b.graph.outputs = [b.identity(leaf, name=name) for leaf, name in zip(result.leaves, names)]
        return _Built(b.graph, list(types), Session(b.graph, **self._options).runner(like), result.filled)


def _covering(old: TensorType, new: TensorType) -> TensorType:
    return TensorType(new.dtype, [m if m == n else None for m, n in zip(old.shape or (), new.shape or ())])


def _is_fixed(leaf: Any) -> bool:
    """Whether it is handed to the function as it is, so that each value has a graph of its own."""
    if isinstance(leaf, np.ndarray | np.generic | int | float | complex):
        return False
    return isinstance(leaf, str | np.dtype) or (callable(leaf) and isinstance(leaf, Hashable))


def _as_array(leaf: Any) -> Array:
    try:
        return to_array(leaf)
    except ValueError as error:
        raise FeedError(
            f"{leaf!r:.60} cannot be an argument: {error}. Give {_NESTS}. Bind anything else first, as in "
            "`fg.function(partial(f, option))` or `fg.function(instance.method)`."
        ) from None


def _require_result(leaf: Any) -> None:
    try:
        if not isinstance(leaf, Value):
            to_array(leaf)
    except ValueError as error:
        raise BuildError(f"{leaf!r:.60} cannot be a result: {error}. Return {_NESTS}.") from None


def _parameter_names(f: Callable[..., Any], count: int) -> list[str]:
    names: list[str] = []
    with suppress(ValueError):
        parameters = inspect.signature(f).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*names, *(f"input_{position}" for position in range(len(names), count))][:count]
