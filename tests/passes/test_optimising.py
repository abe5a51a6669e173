import random

import numpy as np
import pytest

import flowgraph as fg
from flowgraph import passes
from flowgraph.control.structured import Apply, Branch, Loop, Var, walk
from flowgraph.ir.types import TensorType
from flowgraph.passes.verifier import Malformed

FEEDS = {"x": np.random.default_rng(0).normal(size=(3, 3, 3)), "k": -1, "p": True}


def start():
    b = fg.GraphBuilder()
    types = {"x": ("float64", (3, 3, 3)), "k": ("int64", ()), "p": ("bool", ())}
    return b, *(b.placeholder(name, *each) for name, each in types.items())


def optimised(b, fetches, feeds=FEEDS):
    return fg.Session(b.graph, "python").prepare(fetches, feeds)[0].program


def outline(block):
    """The ops, with a list for the inside of each branch and loop."""
    inner = {Branch: lambda step: (step.then, step.otherwise), Loop: lambda step: (step.head, step.body)}
    return [
        step.node.op.name
        if isinstance(step, Apply)
        else [op for each in inner[type(step)](step) for op in outline(each)]
        for step in block.steps
    ]


def outcome(b, fetches, engine, feeds=FEEDS):
    try:
        return [(each.dtype, each.shape, each.tobytes()) for each in fg.Session(b.graph, engine).run(fetches, feeds)]
    except fg.RunError:
        return "failed"


def after(b, x, awaited):
    return b.identity(x, control=awaited)


def counted(b, count, body, *initial):
    return b.while_loop(lambda i, *_: i < count, lambda i, *state: [i + 1, *body(*state)], [0, *initial])[1]


CASES = {
    "transposes that cancel": (lambda b, x, k, p: x.transpose(1, 2, 0).transpose(2, 0, 1), []),
    "transposes that do not": (lambda b, x, k, p: x.transpose(1, 0, 2).transpose(0, 2, 1), ["Transpose"]),
    "an invalid transpose": (lambda b, x, k, p: b.op("Transpose", x, perm=[0, 1]), ["Transpose"]),
    "idle cast": (lambda b, x, k, p: b.op("Cast", x, to="float64"), []),
    "bits there and back": (
        lambda b, x, k, p: b.op("BitCast", b.op("BitCast", x, to="int64"), to="float64"),
        ["BitCast"],
    ),
    "casts that round": (lambda b, x, k, p: x.astype("float32").astype("float64"), ["Cast", "Cast"]),
    "cast of a weight": (lambda b, x, k, p: x + b.op("CastLike", np.ones((3, 3), "int8"), x).T, ["Add"]),
    "idle reshape": (lambda b, x, k, p: x.reshape(3, -1, 3), []),
    "constant choice": (lambda b, x, k, p: b.op("Where", False, np.exp(x), -x), ["Neg"]),
    "choice that broadcasts": (lambda b, x, k, p: b.op("Where", True, 1.0, x), ["Where"]),
    "negations": (lambda b, x, k, p: b.op("Not", b.op("Not", p & True)), []),
    "plus zero": (lambda b, x, k, p: x + 0.0, ["Add"]),
    "decided branch": (lambda b, x, k, p: b.cond(p | True, lambda: -x, lambda: x * x), ["Neg"]),
    "element": (lambda b, x, k, p: x[k][1][k + 1], ["Add", "Pick"]),
    "element out of range": (lambda b, x, k, p: x[k + 9][0], ["Add", "Pick"]),
    "row read twice": (lambda b, x, k, p: (row := x[k])[k] + row, ["Gather", "Gather", "Add"]),
    "common": (lambda b, x, k, p: np.exp(x * 2) + np.exp(x * 2), ["Mul", "Exp", "Add"]),
    "zeros of two signs": (lambda b, x, k, p: np.maximum(x * 0.0, x * -0.0), ["Mul", "Mul", "Max"]),
    "common to two arms": (lambda b, x, k, p: b.cond(p, lambda: -x, lambda: -x + 1), [["Neg", "Neg", "Add"]]),
    "dead": (lambda b, x, k, p: after(b, x, np.exp(x @ x)), []),
    "dead but may fail": (lambda b, x, k, p: after(b, x, 1 // (k + 1)), ["Add", "FloorDiv"]),
    "dead and ill-shaped": (lambda b, x, k, p: after(b, x, b.op("Reshape", x, [4])), ["Reshape"]),
    "dead branch": (lambda b, x, k, p: after(b, x, b.cond(p, lambda: -x, lambda: x * x)), []),
    "dead loop": (lambda b, x, k, p: after(b, x, counted(b, 2, lambda v: [-v], x)), [["Less", "Add"]]),
    "invariant": (lambda b, x, k, p: counted(b, 2, lambda v: [v * np.exp(x)], x), ["Exp", ["Less", "Add", "Mul"]]),
    "invariant that may fail": (
        lambda b, x, k, p: counted(b, k, lambda v: [v * x[k + 9]], x),
        ["Add", ["Less", "Add", "Gather", "Mul"]],
    ),
}


def unordered(ops):
    return sorted((str(unordered(each)) if isinstance(each, list) else each) for each in ops)


@pytest.mark.parametrize("case", CASES)
def test_what_is_left(case):
    build, left = CASES[case]
    b, *inputs = start()
    fetches = [build(b, *inputs)]
    assert unordered(outline(optimised(b, fetches).block)) == unordered(left)
    assert outcome(b, fetches, "python") == outcome(b, fetches, "scheduler")


@pytest.mark.parametrize("name", ["sort", "argsort"])
@pytest.mark.parametrize("key", [0, 2, -1, -3, np.s_[:4], np.s_[1:3], np.s_[-4:], np.s_[-4:-2], np.s_[:8:2], np.s_[9:]])
def test_a_short_stretch_of_a_sort_is_selected(name, key, engine):
    b = fg.GraphBuilder()
    feeds = {"x": np.random.default_rng(0).choice([0.0, -0.0, 1, 2, np.nan], (64, 3))}
    y = getattr(np, name)(b.placeholder("x", "float64", (64, 3)), 0)[key]
    first = next(step for step in optimised(b, [y], feeds).block.steps if step.node.op.name in ("Sort", "TopK"))
    assert (first.outputs[0].type.shape[0] < 64) == (key not in (np.s_[:8:2], np.s_[9:]))
    assert outcome(b, [y], engine, feeds) == outcome(b, [y], "scheduler", feeds)


def test_random_draws_are_neither_shared_nor_dropped():
    b, x, *_ = start()
    first, second, unread = (b.op("RandomUniformLike", x) for _ in range(3))
    assert outline(optimised(b, [after(b, first - second, unread)]).block).count("RandomUniformLike") == 3


def test_an_element_differentiates_and_names_its_node(engine):
    b, x, k, _ = start()
    element = b.op("Gather", x[1][0], k, name="last")
    session = fg.Session(b.graph, engine)
    assert np.argwhere(session.run(b.gradients(element, [x])[0], FEEDS)).tolist() == [[1, 0, 2]]
    with pytest.raises(fg.RunError, match=r"Gather 'last'.*out of"):
        session.run(element, FEEDS | {"k": 3})


def random_tensor(chance, b, pool, k, p, depth):
    """Few choices, so that many steps are common, idle or unread."""
    x, y = chance.choice(pool), chance.choice(pool)

    def inner(*more):
        known = [*pool, *more]
        for _ in range(3):
            known.append(random_tensor(chance, b, known, k, p, depth - 1))
        return after(b, chance.choice(known[-3:]), known[-1])

    makers = [
        lambda: x.transpose(chance.sample(range(3), 3)),
        lambda: x * y,
        lambda: np.tanh(x).reshape(3, 3, 3),
        lambda: x + y[k][chance.choice([0, k, k * k])],
        lambda: x - y.sum(),
        lambda: b.op("CastLike", b.op("Where", chance.choice([True, False, p]), x, y), y),
        lambda: b.cond(chance.choice([p, ~p, p | True, x.sum() > 0]), inner, inner),
        lambda: counted(b, chance.choice([k, 2]), lambda u, v: [inner(u, v), inner(u)], x, y),
    ]
    return chance.choice(makers if depth else makers[:-2])()


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_keep_every_bit(seed):
    chance, (b, x, k, p) = random.Random(seed), start()
    pool = [x]
    for _ in range(8):
        pool.append(random_tensor(chance, b, pool, k, p, 2))
    for feeds in (FEEDS, FEEDS | {"k": 1, "p": False}, FEEDS | {"k": 2}):
        assert outcome(b, pool[-3:], "python", feeds) == outcome(b, pool[-3:], "scheduler", feeds)


def swap_steps(program, loop):
    program.block.steps.reverse()


def escape(program, loop):
    program.block.results[0] = loop.carried[0]


def retype(program, loop):
    loop.initial[0] = Var.of(np.array("text", object))


DAMAGE = {
    "not defined": swap_steps,
    "where it is not defined": escape,
    "is given string": retype,
    "defined twice": lambda program, loop: loop.body.steps.append(loop.body.steps[0]),
    "another number": lambda program, loop: loop.body.results.pop(),
    "no bool": lambda program, loop: setattr(loop, "test", loop.carried[0]),
    "wrong type": lambda program, loop: program.block.results.append(Var("c", TensorType("int8"), np.zeros(1))),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_the_verifier_finds(problem):
    b, x, *_ = start()
    program = optimised(b, [counted(b, 2, lambda v: [v * np.exp(x)], x)])
    DAMAGE[problem](program, next(step for step in walk(program.block) if isinstance(step, Loop)))
    with pytest.raises(Malformed, match=problem):
        passes.verify(program)


def test_the_printer_shows_branches_attributes_and_constants():
    b, _, k, p = start()
    program = optimised(b, [b.cond(p, lambda: k.astype("float32") * 0.5, lambda: b.constant(np.ones(9, "float32")))])
    assert passes.to_text(program).splitlines() == [
        "program(%0: float64[3, 3, 3], %1: int64[], %2: bool[]):",
        "  %3: float32[...] = if %2:",
        "    %4: float32[] = Cast(%1, to=float32)",
        "    %5: float32[] = Mul(%4, 0.5)",
        "    give %5",
        "  else:",
        "    give <float32[9]>",
        "  return %3",
    ]
