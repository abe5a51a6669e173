"""Random programs whose shapes change from run to run and from trip to trip, held to the scheduler's results.

python tests/shifting_programs.py FIRST_SEED COUNT

All values are small whole numbers, so that floats are exact in any order, gradients apart.
Most runs succeed, and some fail on purpose.
"""

import sys
import traceback
from contextlib import contextmanager, suppress
from functools import partial
from itertools import combinations, starmap
from typing import NamedTuple
from unittest import mock

import numpy as np
from native_checks import TARGETS, assert_same, fenced, outcome

import flowgraph as fg
from flowgraph.compiler import target
from flowgraph.exec import tiers
from flowgraph.ir.dtypes import code_of
from flowgraph.passes import pipeline

END = 2**63 - 1
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 67]
# For blocks, tiles and threads.
LARGE_SIZES = [1, 3, 24, 64, 65, 130, 257, 300]


class Known(NamedTuple):
    """A tensor, with a label for each size. Sizes with one label are equal."""

    value: fg.Value
    sizes: tuple

    @property
    def rank(self):
        return len(self.sizes)


class Scope(NamedTuple):
    tensors: list
    # Each is a list of matrices that has at least one element.
    lists: list
    numbers: list
    depth: int

    def inner(self, tensors=(), lists=(), numbers=()):
        return Scope([*self.tensors, *tensors], [*self.lists, *lists], [*self.numbers, *numbers], self.depth - 1)


def fresh(value, rank):
    return Known(value, tuple(object() for _ in range(rank)))


def changed(sizes, axis, *new):
    return (*sizes[:axis], *new, *sizes[axis + 1 :])


class Writer:
    """Each method whose name starts with `make_` writes a few ops, and gives a tensor of rank 1 to 3."""

    def __init__(self, random):
        self.b, self.random = fg.GraphBuilder(), random
        self.op = self.b.op
        self.dtype = np.dtype(self.choose([*["float32", "float64"] * 2, "int32", "int64", "float16", "int8"]))
        self.is_large = not self.below(4)
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        # A program of few kinds of ops combines them in more ways.
        self.makers = [self.make_arithmetic, *(self.choose(makers) for _ in range(self.choose([3, 6, 30])))]

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def below(self, bound):
        return int(self.random.integers(bound))

    def recent(self, values):
        return values[-min(self.random.geometric(0.45), len(values))]

    def size(self, x, axis):
        return self.op("Gather", self.op("Shape", x.value), axis)

    def vector(self, *numbers):
        if all(isinstance(each, int) for each in numbers):
            return np.array(numbers, np.int64)
        return self.op("Concat", *(self.op("Reshape", each, [1]) for each in numbers), axis=0)

    def number(self, scope):
        """An integer that is not negative."""
        x = self.recent(scope.tensors)
        size, other = self.size(x, self.below(x.rank)), self.recent(scope.numbers)
        return self.choose(
            [
                lambda: other,
                lambda: other + self.below(3),
                lambda: self.b.literal(self.below(4), "int64"),
                lambda: size,
                lambda: size // 2,
                lambda: (size * 3 + other) % 5,
                lambda: np.maximum(size - 1, 0),
                lambda: (size.astype("int32") + 1).astype("int64"),
                lambda: x.value.sum().astype("int64") % 4,
            ]
        )()

    def small(self, value):
        return value % 7 - 3 if self.dtype.kind == "f" or self.below(2) else value

    def widened(self, value):
        return value.astype("int32") if self.dtype == np.int8 else value

    def cut(self, x, axis, start, end, step=1):
        value = self.op("Slice", x.value, self.vector(start), self.vector(end), [axis], [step])
        return Known(value, changed(x.sizes, axis, object()))

    def short(self, x):
        return Known(self.op("Slice", x.value, [0] * x.rank, [19] * x.rank), fresh(None, x.rank).sizes)

    def ranked(self, x, rank):
        while x.rank > rank:
            axis = self.below(x.rank)
            x = Known(self.small(x.value.sum(axis, self.dtype)), changed(x.sizes, axis))
        while x.rank < rank:
            axis = self.below(x.rank + 1)
            x = Known(self.op("Unsqueeze", x.value, [axis]), (*x.sizes[:axis], 1, *x.sizes[axis:]))
        return x

    def fitted(self, x, wanted):
        """Padded or cut to a (tensor, axis) for each axis that has not None. Now and then it is left as it is."""
        x = self.ranked(x, len(wanted))
        sizes = tuple(own if each is None else each[0].sizes[each[1]] for own, each in zip(x.sizes, wanted))
        if sizes == x.sizes or not self.below(40):
            return Known(x.value, sizes)
        ends = [0 if sizes[n] == x.sizes[n] else self.size(*each) - self.size(x, n) for n, each in enumerate(wanted)]
        return Known(self.op("Pad", x.value, self.vector(*[0] * x.rank, *ends)), sizes)

    def like(self, y, x, but=None):
        return self.fitted(y, [None if axis == but else (x, axis) for axis in range(x.rank)])

    def filled(self, x, axis):
        """With at least one element along an axis, as a rule."""
        if not self.below(8):
            return x
        value = self.op("Pad", x.value, [0] * x.rank + [int(n == axis) for n in range(x.rank)])
        return Known(value, changed(x.sizes, axis, object()))

    def indexes(self, value, x, axis):
        size = self.size(x, axis)
        return value.astype("int64") % np.maximum(size, 1) - size * self.below(2) + (not self.below(20))

    def make_arithmetic(self, scope, x, y, axis):
        rank = 1 + self.below(x.rank)
        y = self.fitted(y, [(x, n) for n in range(x.rank - rank, x.rank)])
        one, other = x.value, y.value
        options = [
            lambda: self.small(one * other + 1),
            lambda: self.small(other - one),
            lambda: np.maximum(one, other),
            lambda: np.where(one > other, other, -one),
            lambda: self.small(one + self.number(scope).astype(self.dtype)),
        ]
        return Known(self.choose(options)(), x.sizes)

    def make_stretch(self, scope, x, y, axis):
        """One operand has a size that may turn out to be 1."""
        y = self.cut(self.like(y, x), axis, 0, np.where(self.number(scope) % 2 == 0, 1, END))
        return Known(self.small(self.op("Add", *[x.value, y.value][:: self.choose([1, -1])])), x.sizes)

    def make_slice(self, scope, x, y, axis):
        start, end = (self.choose([self.number(scope), -self.number(scope), 0, 1, -1, -2]) for _ in range(2))
        step = self.choose([1, 1, 1, 2, 3, -1, -2])
        return self.cut(x, axis, start, self.choose([end, start + 3, END * step // abs(step)]), step)

    def make_split(self, scope, x, y, axis):
        first = np.minimum(self.number(scope), size := self.size(x, axis))
        parts = self.op("Split", x.value, self.vector(first, size - first), axis=axis, outputs=2)
        return Known(self.choose(parts), changed(x.sizes, axis, object()))

    def make_concat(self, scope, x, y, axis):
        piece = self.cut(self.like(y, x, but=axis), axis, 0, 1 + self.below(3)).value
        pieces = self.choose([[x.value, piece], [x.value, piece], [piece, x.value], [x.value, piece, -piece]])
        return Known(self.op("Concat", *pieces, axis=axis), changed(x.sizes, axis, object()))

    def make_transpose(self, scope, x, y, axis):
        order = self.random.permutation(x.rank).tolist()
        return Known(self.op("Transpose", x.value, perm=order), tuple(x.sizes[n] for n in order))

    def make_reshape(self, scope, x, y, axis):
        sizes = [self.size(x, n) for n in range(x.rank)]
        if self.below(2):
            return Known(self.op("Reshape", x.value, self.vector(*sizes[::-1]), allowzero=1), x.sizes[::-1])
        shape = self.choose([[-1], [sizes[axis], -1], [-1, 1, sizes[axis]], [0, -1]])
        return self.short(fresh(self.op("Reshape", x.value, self.vector(*shape)), len(shape)))

    def make_repeat(self, scope, x, y, axis):
        x, count = self.short(x), self.number(scope) % 3
        if x.rank < 3 and self.below(2):
            return Known(self.op("Expand", x.value, self.vector(count, *[1] * x.rank)), (object(), *x.sizes))
        value = self.op("Tile", x.value, self.vector(*changed([1] * x.rank, axis, count)))
        return Known(value, changed(x.sizes, axis, object()))

    def make_pad(self, scope, x, y, axis):
        mode = self.choose(["constant", "edge", "reflect", "wrap"])
        x = x if mode == "constant" else self.filled(x, axis)
        pads = self.vector(self.choose([0, 2, self.number(scope) % 3]), self.choose([0, 1, self.number(scope) % 4 - 1]))
        return Known(self.op("Pad", x.value, pads, None, [axis], mode=mode), changed(x.sizes, axis, object()))

    def make_gather(self, scope, x, y, axis):
        x = self.filled(x, axis)
        if x.rank > 1 and self.below(2):
            at = self.indexes(self.number(scope), x, axis)
            return Known(self.op("Gather", x.value, at, axis=axis), changed(x.sizes, axis))
        if self.below(2):
            y = self.like(y, x, but=axis)
            return Known(self.op("GatherElements", x.value, self.indexes(y.value, x, axis), axis=axis), y.sizes)
        y = self.ranked(y, 1)
        value = self.op("Gather", x.value, self.indexes(y.value, x, axis), axis=axis)
        return Known(value, changed(x.sizes, axis, *y.sizes))

    def make_scatter(self, scope, x, y, axis):
        how, x = self.choose(["none", "add", "max"]), self.filled(x, axis := axis * self.below(2))
        y = self.like(y, x, but=axis)
        if axis or self.below(2):
            at = self.indexes(y.value * 3 + 1, x, axis)
            value = self.op("ScatterElements", x.value, at, y.value, axis=axis, reduction=how)
        else:
            at = self.op("Reshape", self.indexes(self.number(scope), x, 0), [1])
            value = self.op("ScatterND", x.value, at, self.small(y.value.sum(0, self.dtype)), reduction=how)
        return Known(self.small(value) if how == "add" else value, x.sizes)

    def make_reduction(self, scope, x, y, axis):
        keep, kind = int(x.rank == 1 or self.below(2)), self.choose(["ReduceSum", "ReduceMax", "ReduceMin", "ArgMax"])
        x = x if kind == "ReduceSum" else self.filled(x, axis)
        if kind == "ArgMax":
            value = self.op(kind, x.value, axis=axis, keepdims=keep).astype(self.dtype)
        else:
            reduced = self.op(kind, self.widened(x.value), [axis], keepdims=keep)
            value = self.op("Clip", reduced, -100, 100).astype(self.dtype)
        return Known(self.small(value), changed(x.sizes, axis, *[1] * keep))

    def make_product(self, scope, x, y, axis):
        x = self.ranked(x, max(x.rank, 2))
        if self.below(2):
            shape = self.choose([3, 8, 21]), self.choose([1, 5, 16, 35])
            y = Known(self.b.constant(self.random.integers(-3, 4, shape).astype(self.dtype)), shape)
            x = self.fitted(x, [*[None] * (x.rank - 1), (y, 0)])
        else:
            batch = [(x, 0)] * (x.rank == 3 and self.below(2))
            y = self.fitted(y, self.choose([[*batch, (x, x.rank - 1), None]] * 3 + [[(x, x.rank - 1)]]))
        return Known(self.small(x.value @ y.value), (*x.sizes[:-1], *y.sizes[1:][-1:]))

    def make_centre(self, scope, x, y, axis):
        """As in a softmax or a normalization."""
        axis = self.choose([axis, -1])
        shifted = self.small(x.value - x.value.sum(axis, self.dtype, keepdims=True))
        return Known(self.small(shifted * (shifted > 0).sum(axis, self.dtype, keepdims=True)), x.sizes)

    def make_iteration(self, scope, x, y, axis):
        """A loop that is elementwise, or nearly so."""
        x = self.filled(x, 0)
        other, trips = self.like(y, x).value, self.number(scope) * 5 % 23

        def look(v):
            ways = [lambda: v.sum(dtype=self.dtype), lambda: v[(0,) * x.rank], lambda: (v > 2).any().astype(self.dtype)]
            return self.op("Clip", self.choose([*ways, lambda: self.b.literal(1, self.dtype)])(), -9, 9)

        def test(i, v, s):
            return (i < trips) & self.choose(
                [lambda: True, lambda: (v < 9).any(), lambda: s < 11, lambda: look(v) != 2]
            )()

        def body(i, v, s):
            added = self.choose([1, s, i.astype(self.dtype), other])
            return [i + 1, np.minimum(np.where(v > other, v + added, 1 - v), 12), np.minimum(s + look(v), 12)]

        count, value, total = self.b.while_loop(test, body, [0, x.value, self.b.literal(0, self.dtype)])
        scope.numbers.append(count)
        return Known(self.small(value + total), x.sizes)

    def make_range(self, scope, x, y, axis):
        return fresh(self.small(self.op("Range", 0, self.number(scope), 1).astype(self.dtype)), 1)

    def make_selection(self, scope, x, y, axis):
        """How many elements it has depends on data."""
        if self.below(2):
            return self.short(fresh(self.op("NonZero", x.value > 1).astype(self.dtype) % 5, 2))
        value = self.op("Compress", x.value, self.fitted(y, [(x, axis)]).value > 0, axis=axis)
        return Known(value, changed(x.sizes, axis, object()))

    def make_running_sum(self, scope, x, y, axis):
        value = self.op("CumSum", self.widened(x.value), axis, reverse=self.below(2))
        return Known(self.small(value.astype(self.dtype)), x.sizes)

    def make_callback(self, scope, x, y, axis):
        if self.below(3):
            return Known(self.op("shifting.Mirror", x.value), x.sizes)
        return Known(self.op("Cast", self.op("Cast", self.small(x.value), to="string"), to=self.dtype), x.sizes)

    def make_element(self, scope, x, y, axis):
        items = self.recent(scope.lists)
        return fresh(self.op("SequenceAt", items, self.number(scope) % self.op("SequenceLength", items)), 2)

    def make_list(self, scope, x, y, axis):
        items, item = self.recent(scope.lists), self.ranked(x, 2).value
        at = self.choose([None, self.number(scope) % self.op("SequenceLength", items)])
        items = self.op("SequenceInsert", items, item, at)
        scope.lists.append(self.op("SequenceErase", items, self.choose([None, 0])) if self.below(3) == 0 else items)
        return self.make_element(scope, x, y, axis)

    def make_rows(self, scope, x, y, axis):
        """Through a tensor list."""
        x = self.filled(x, 0)
        row = self.small(self.like(y, x, but=0).value.sum(0, self.dtype))
        items = self.op("flowgraph.ListFromTensor", x.value)
        if self.below(2):
            items = self.op("flowgraph.ListSet", items, self.number(scope) % np.maximum(self.size(x, 0), 1), row)
        else:
            items = self.op("flowgraph.ListAppend", items, row)
        return Known(self.op("flowgraph.ListStack", items), changed(x.sizes, 0, object()))

    def branch(self, scope):
        ranks = [self.recent(scope.tensors).rank for _ in range(1 + self.below(2))]
        arm = partial(self.results, scope, ranks)
        *values, items = self.b.cond(self.number(scope) % 2 == 0, arm, arm)
        scope.tensors.extend(map(fresh, values, ranks))
        scope.lists.append(items)

    def results(self, scope, ranks):
        inner = self.steps(scope.inner())
        return [*(self.ranked(self.recent(inner.tensors), rank).value for rank in ranks), self.recent(inner.lists)]

    def loop(self, scope):
        initial, trips = [self.recent(scope.tensors) for _ in range(1 + self.below(3))], self.number(scope) % 5
        is_steady = [not self.below(3) for _ in initial]

        def carried(values):
            return [
                Known(value, x.sizes) if keeps else fresh(value, x.rank)
                for value, x, keeps in zip(values, initial, is_steady)
            ]

        def following(inner, x, keeps):
            y = self.recent(inner.tensors)
            if keeps:
                return self.like(y, x)
            maker = self.choose([self.make_concat, self.make_concat, self.make_slice, lambda *_: y])
            return self.ranked(maker(inner, x, y, self.below(x.rank)), x.rank)

        def body(i, items, *values):
            inner = self.steps(scope.inner(state := carried(values), [items], [i]))
            return [i + 1, self.recent(inner.lists), *(following(inner, *pair).value for pair in zip(state, is_steady))]

        first = [0, self.recent(scope.lists), *(x.value for x in initial)]
        count, items, *values = self.b.while_loop(lambda i, *_: i < trips, body, first)
        scope.tensors.extend(carried(values))
        scope.lists.append(items)
        scope.numbers.append(count)

    def steps(self, scope):
        for _ in range(1 + self.below(4)):
            if scope.depth and not self.below(3):
                self.choose([self.branch, self.loop, self.loop])(scope)
            else:
                x, y = self.recent(scope.tensors), self.recent(scope.tensors)
                scope.tensors.append(self.choose(self.makers)(scope, x, y, self.below(x.rank)))
        return scope

    def program(self):
        """The fetches, and the labels of the sizes of each tensor that is fed."""
        shapes = [tuple(self.choose(["a", "a", "b", "b", "c", 1, 3]) for _ in range(1 + self.below(3))) for _ in "xy"]
        tensors = [
            Known(self.b.placeholder(name, self.dtype, [None if isinstance(n, str) else n for n in shape]), shape)
            for name, shape in zip("xy", shapes)
        ]
        items = self.op("SequenceEmpty", dtype=code_of(self.dtype))
        items = self.op("SequenceInsert", items, self.ranked(tensors[0], 2).value)
        scope = self.steps(self.steps(Scope(tensors, [items], [self.b.placeholder("n", "int64", ())], self.below(3))))
        fetches = [scope.tensors[-1].value, self.recent(scope.tensors).value]
        if self.dtype == np.float64 and self.below(2):
            with suppress(fg.Error):
                fetches += self.b.gradients(fetches[0].sum(), [each.value for each in tensors])
        return fetches + scope.lists[-1:] * (not self.below(4)), shapes

    def feeds(self, shapes):
        while True:
            sizes = {label: self.choose(LARGE_SIZES if self.is_large else SIZES) for label in "abc"}
            actual = [[sizes.get(each, each) for each in shape] for shape in shapes]
            if max(map(np.prod, actual)) < (60_000 if self.is_large else 6000):
                x, y = (fenced(self.random.integers(-3, 4, shape).astype(self.dtype)) for shape in actual)
                return {"x": x, "y": y, "n": np.int64(self.below(6))}


@contextmanager
def own_op():
    fg.ops.register("Mirror", domain="shifting", infer=lambda node: [node.inputs[0].type])(lambda x: x[::-1])
    try:
        yield
    finally:
        fg.ops.unregister("Mirror", domain="shifting")


@contextmanager
def impatient():
    """`auto` hands a loop over after two trips, and compiles the whole graph after two runs."""

    class Job:
        is_running = False

        def __init__(self, work):
            work(lambda: None)

    free = dict.fromkeys(["_IMPORT_COST", "_PROGRAM_COST", "_STEP_COST", "_DELEGATION_COST", "_LOOK_INTERVAL"], 0)
    with mock.patch.multiple(tiers, Job=Job, _FIRST_LOOK=1, **free):
        yield


def assert_apart(results, feeds):
    arrays = [array for each in results for array in (each if isinstance(each, list) else [each])]
    assert all(each.flags.writeable for each in arrays)
    assert not any(starmap(np.shares_memory, combinations([*arrays, *feeds], 2)))


def check(seed, runs=6):
    """Gives the number of runs that had results. It needs `own_op`."""
    writer = Writer(np.random.default_rng(seed))
    try:
        fetches, shapes = writer.program()
    except fg.GraphError:
        return 0
    scheduler, python, native = (
        fg.Session(writer.b.graph, each) for each in ("scheduler", "python", "native" if seed % 4 else "auto")
    )
    kept = []
    with target.use(TARGETS[seed % len(TARGETS)]), impatient():
        for _ in range(runs):
            feeds = writer.feeds(shapes)
            wanted, got = outcome(scheduler, fetches, feeds), outcome(native, fetches, feeds)
            if isinstance(wanted, Exception) and isinstance(got, Exception) and str(got) != str(wanted):
                # Of two steps that would both fail, the scheduler may come to the other first.
                wanted = outcome(python, fetches, feeds)
            kept.append((got, wanted))
            # Later runs must leave earlier results alone.
            for pair in kept:
                assert_same(*pair, tolerance=1e4 * (writer.dtype == np.float64))
            if not isinstance(got, Exception):
                assert_apart(got, feeds.values())
    assert "python, because" not in native.explain(fetches), native.explain(fetches)
    return sum(not isinstance(wanted, Exception) for _, wanted in kept)


if __name__ == "__main__":
    pipeline.is_verifying = True
    first, count = map(int, sys.argv[1:])
    with own_op():
        for seed in range(first, first + count):
            print(seed, end=" ", flush=True)
            try:
                print(check(seed))
            except Exception:
                print("FAILED", traceback.format_exc(-3)[-1200:])
