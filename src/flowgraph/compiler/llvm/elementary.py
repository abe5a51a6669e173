"""The elementary functions, for numbers and for vectors. Each lane gives what the number alone would."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

from flowgraph.compiler.llvm import angles, exponentials
from flowgraph.compiler.llvm.emit import Register, Routine
from flowgraph.compiler.llvm.polynomials import FORMATS


class Elementary(NamedTuple):
    write: Callable[..., Register]
    # The largest distance from the exact result, in units in the last place, with or without fused multiply-add.
    error: float
    # Whether it is worth a copy at each use.
    is_short: bool = False


FUNCTIONS = {
    "exp": Elementary(exponentials.exp, 1.5, True),
    "expm1": Elementary(exponentials.expm1, 2.5, True),
    "log": Elementary(exponentials.log, 1.5, True),
    "log1p": Elementary(exponentials.log1p, 1.5, True),
    "log2": Elementary(partial(exponentials.log_to_base, 1.4426950216293335, 1.9259629911266175e-08), 0.6),
    "log10": Elementary(partial(exponentials.log_to_base, 0.4342944771051407, 4.798111141615973e-09), 0.6),
    "pow": Elementary(exponentials.power, 1.0),
    "cbrt": Elementary(exponentials.cbrt, 1.0, True),
    "sigmoid": Elementary(exponentials.sigmoid, 3.0, True),
    "erf": Elementary(exponentials.erf, 2.0, True),
    "sinh": Elementary(exponentials.sinh, 2.5),
    "cosh": Elementary(exponentials.cosh, 2.0),
    "tanh": Elementary(exponentials.tanh, 3.0, True),
    "asinh": Elementary(exponentials.asinh, 2.5),
    "acosh": Elementary(exponentials.acosh, 2.5),
    "atanh": Elementary(exponentials.atanh, 2.5),
    "sin": Elementary(partial(angles.circular, "sin"), 2.0),
    "cos": Elementary(partial(angles.circular, "cos"), 2.0),
    "tan": Elementary(partial(angles.circular, "tan"), 4.0),
    "asin": Elementary(angles.asin, 3.5, True),
    "acos": Elementary(angles.acos, 3.5, True),
    "atan": Elementary(angles.atan, 2.5),
    "atan2": Elementary(angles.atan2, 2.5),
    "hypot": Elementary(angles.hypot, 1.5),
}


@cache
def _define(name: str, element: str, lanes: int, count: int, attributes: str) -> tuple[str, Mapping[str, str]]:
    f = Routine(name, attributes)
    return f.finish(FUNCTIONS[name].write(*(f.parameter(element, lanes) for _ in range(count)), FORMATS[element]))


def elementary(name: str, *operands: Register, may_inline: bool = True) -> Register:
    x, attributes = operands[0], "alwaysinline" if may_inline and FUNCTIONS[name].is_short else "noinline memory(none)"
    symbol = x.function.use(_define(name, x.element, x.lanes, len(operands), attributes))
    return x.function.call(symbol, x.element, *operands, lanes=x.lanes)
