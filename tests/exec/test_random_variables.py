"""Random programs that read and assign in nested loops and branches, against the same programs in plain Python."""

from random import Random

import pytest

import flowgraph as fg
from flowgraph.exec.limits import Limits


class Cell:
    def __init__(self, value):
        self.value = value

    def __add__(self, other):
        return self.value + other

    def assign(self, value):
        self.value = value


class Plain:
    @staticmethod
    def cond(test, then, otherwise):
        return then() if test else otherwise()

    @staticmethod
    def while_loop(test, body, values):
        while test(*values):
            values = body(*values)
        return values


def program(b, variables, x, seed, depth, effects):
    """No data edge orders an assignment and the reads after it."""
    random = Random(seed)
    for _ in range(3):
        kind, inner = random.randrange(4 if depth else 2), random.random()
        target, source = random.choice(variables), random.choice(variables)

        def part(x, offset, inner=inner):
            return program(b, variables, x, inner + offset, depth - 1, [])

        def goes_on(i, x, target=target, source=source):
            target.assign((source + i) % 101)
            return i < (source + 0) % 3

        if kind == 0:
            effects.append(target.assign((source + x) * 3 % 101))
        elif kind == 1:
            x = (source + x * 2) % 103
        elif kind == 2:
            x = b.cond((source + x) % 2 == 0, lambda x=x: part(x, 0), lambda x=x: part(x, 1))
        else:
            x = b.while_loop(goes_on, lambda i, x: [i + 1, part(x, 0)], [0, x])[1]
    return x


@pytest.mark.parametrize("seed", range(6))
def test_every_engine_keeps_the_order_of_the_program(seed):
    b, effects, starts = fg.GraphBuilder(), [], {"u": 1, "v": 2, "w": 3}
    variables = [b.variable(start, name=name) for name, start in starts.items()]
    fetches = [program(b, variables, b.placeholder("x", "int64", ()), seed, 3, effects), b.group(effects)]
    cells = list(map(Cell, starts.values()))
    expected = [(program(Plain, cells, x, seed, 3, []), [each.value for each in cells]) for x in range(3)]
    assert fg.check(b.graph, fetches) == []
    for engine in ("scheduler", "python", "native"):
        session = fg.Session(b.graph, engine, strict=engine == "native")
        assert [(session.run(fetches, [x])[0], list(session.variables.values())) for x in range(3)] == expected

    plan, data = fg.Session(b.graph, "scheduler").prepare(fetches, [0])
    plan, data = plan.given(data, {})
    shuffled = plan.start(plan.tokens(data), Limits(), shuffle=Random(seed))
    assert (*shuffled.results(), [(starts | shuffled.variables)[name] for name in starts]) == expected[0]
