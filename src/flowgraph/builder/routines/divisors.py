"""Greatest common divisors and least common multiples of tensors of one integer dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.builder.sugar import Sugar


def gcd(x: Any, y: Any) -> Any:
    """By Euclid's algorithm, in one loop for all elements. One that is done divides by 1, which keeps its rest 0."""

    def step(divisor: Any, rest: Any) -> list[Any]:
        is_done = rest == 0
        return [np.where(is_done, divisor, rest), divisor % np.where(is_done, 1, rest)]

    b = Sugar(x.node.graph)
    return abs(b.while_loop(lambda _, rest: rest.any(), step, np.broadcast_arrays(x, y), name="gcd")[0])


def lcm(x: Any, y: Any) -> Any:
    divisor = gcd(x, y)
    return abs(x // np.where(divisor == 0, 1, divisor)) * abs(y)
