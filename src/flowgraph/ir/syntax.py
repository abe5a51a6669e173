"""numpy's operators and methods on tensors. They dispatch by numpy's names to the builder's table."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, partial, partialmethod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from attrs import frozen

from flowgraph.ir.errors import BuildError

if TYPE_CHECKING:
    from flowgraph.ir.graph import Graph, Value
    from flowgraph.ir.op import Emitter

# Set while a user's type rule runs. It may add no nodes, so there `shape` is the static shape.
INFERRING = ContextVar("inferring", default=False)
_TO_INDEX = "To index an array by it, write `fg.asarray(array)[...]` or, with a builder, `b.literal(array)[...]`."


@cache
def _functions() -> dict[str, Callable[..., Any]]:
    from flowgraph.builder.functions import functions

    return functions()


def emitter(graph: Graph) -> Emitter:
    """The builder through which operators add their nodes to a graph."""
    builder: Emitter = _functions()["emitter"](graph)
    return builder


def _method(name: str) -> Callable[..., Value]:
    return lambda *arguments, **options: _functions()[name](*arguments, **options)


def is_weak(x: Any) -> bool:
    """Whether it is a Python number, or a tensor that stands for one. `np.float64` derives from `float`."""
    return x.is_weak if isinstance(x, Syntax) else type(x) in (int, float, complex)


def _operator(name: str) -> Callable[..., Value]:
    """Of Python numbers, it gives a Python number."""

    def operator(*operands: Any) -> Value:
        result: Value = _functions()[name](*operands)
        result.is_weak |= all(map(is_weak, operands))
        return result

    return operator


def _operators(name: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    return _operator(name), lambda self, other: _operator(name)(other, self)


def _dispatch(full_name: str, arguments: Any, options: Any) -> Any:
    if (name := full_name.removeprefix("numpy.")) not in _functions():
        remedy = "Use `tensor.at[index]`." if name.endswith(".at") else "`b.op` adds any op."
        raise BuildError(f"{full_name} does not work on tensors. {remedy}")
    return _functions()[name](*arguments, **options)


def _name_of(ufunc: Any) -> str:
    """Not every ufunc knows its module."""
    homes = (each for each in ("numpy", "scipy.special") if getattr(sys.modules.get(each), ufunc.__name__, 0) is ufunc)
    return f"{next(homes, getattr(ufunc, '__module__', 'ufunc'))}.{ufunc.__name__}"


@frozen(eq=False)
class At:
    """`x.at[index]`. Each method gives a new tensor. At a repeated index all updates count, or the last `set`."""

    _tensor: Syntax
    _index: Any = ()

    def __getitem__(self, index: Any) -> At:
        return At(self._tensor, index)

    def _update(self, reduction: str, value: Any) -> Value:
        return _method("ndarray.update")(self._tensor, self._index, value, reduction)

    set, add, multiply, min, max = map(partial(partialmethod, _update), ("none", "add", "mul", "min", "max"))


class Syntax:
    __slots__ = ()
    is_weak: bool

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("power")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("left_shift")
    __rshift__, __rrshift__ = _operators("right_shift")
    __lt__, __le__, __gt__, __ge__ = map(_method, ("less", "less_equal", "greater", "greater_equal"))
    __neg__, __pos__, __abs__, __invert__ = map(_operator, ("negative", "positive", "absolute", "invert"))
    __getitem__, astype, clip, dot, cumsum = map(_method, ("ndarray.getitem", "astype", "clip", "dot", "cumsum"))
    argsort, argpartition, searchsorted, nonzero = map(_method, ("argsort", "argpartition", "searchsorted", "nonzero"))
    copy, cumprod, diagonal, trace, repeat = map(_method, ("copy", "cumprod", "diagonal", "trace", "repeat"))
    conj = conjugate = _method("real")
    real, imag, mT = (property(_method(name)) for name in ("real", "imag", "matrix_transpose"))
    device = "cpu"
    sum, prod, mean, max, min, any, all = map(_method, ("sum", "prod", "mean", "max", "min", "any", "all"))
    argmax, argmin, squeeze, ravel, flatten = map(_method, ("argmax", "argmin", "squeeze", "ravel", "ravel"))
    take, round, swapaxes, var, std = map(_method, ("take", "round", "swapaxes", "var", "std"))
    assign, assign_add = map(_method, ("ndarray.assign", "ndarray.assign_add"))

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Value, Value]:
        return other // self, other % self

    def __round__(self, decimals: int = 0) -> Value:
        return self.round(decimals)

    def reshape(self, *shape: Any, **options: Any) -> Value:
        return _method("reshape")(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Value:
        return _method("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def shape(self) -> Any:
        """As numpy's, with a scalar int64 tensor for each size that is not known until the graph runs."""
        return _functions()["ndarray.shape"](self)

    @property
    def size(self) -> Value:
        count = _method("size")(self)
        count.is_weak = True
        return count

    @property
    def at(self) -> At:
        return At(self)

    @property
    def T(self) -> Value:
        return self.transpose()

    # Dicts and sets try identity first, so tensors are good keys. `in` on a list is not safe, though.
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None else _functions()["equal"](self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None else _functions()["not_equal"](self, other)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            raise BuildError(
                f"`{ufunc.__name__}` of {self!r} cannot write into an array, as 'out' and `+=` ask it to. Write "
                "`a = a + x` for `a += x`."
            )
        return _dispatch(f"{_name_of(ufunc)}.{method}".removesuffix(".__call__"), inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        # The module counts: `np.emath.sqrt` is not `np.sqrt`.
        return _dispatch(f"{function.__module__}.{function.__name__}", arguments, options)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        from flowgraph.programs import array_api

        if api_version is not None and not "2021.12" <= api_version <= array_api.__array_api_version__:
            raise BuildError(f"The array API is there up to {array_api.__array_api_version__}, not {api_version!r}.")
        return array_api

    def to_device(self, device: str, /, *, stream: None = None) -> Value:
        return _method("astype")(self, np.result_type(self), device=device)

    def __bool__(self) -> NoReturn:
        raise BuildError(
            f"{self!r} has no truth value until the graph runs, so Python's `if`, `while`, `and`, `or` and `not` "
            "cannot test it, and nor can `min` and `max`. Use `fg.cond` or `fg.while_loop` (with a builder, `b.cond` "
            "or `b.while_loop`); `&`, `|` and `~`; and `np.minimum` or `np.maximum`."
        )

    def _refuse_number(self) -> NoReturn:
        raise BuildError(
            f"{self!r} is no Python number until the graph runs. Use numpy's functions instead of `math`'s, `.astype` "
            "instead of `int` or `float`, `fg.fori_loop` instead of `range`, and `fg.zeros` or `fg.eye` instead of "
            f"numpy's. {_TO_INDEX}"
        )

    __float__ = __int__ = __index__ = item = tolist = _refuse_number

    def __len__(self) -> int:
        length: int = _functions()["ndarray.length"](self)
        return length

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise BuildError(f"{self!r} cannot be changed. Make a new tensor with `tensor.at[index].set(value)`.")

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise BuildError(
            f"{self!r} has no value until the graph runs, so numpy cannot make an array of it. {_TO_INDEX} Use "
            "`fg.asarray`, `fg.arange` and `fg.full` instead of numpy's, and `.astype` to convert it. `Session.run` "
            "fetches its value."
        )
