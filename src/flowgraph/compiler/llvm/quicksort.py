"""Sorts signed integers in vectors: quicksort down to a few vectors, and then a bitonic network in registers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

from flowgraph.compiler import target
from flowgraph.compiler.llvm import access
from flowgraph.compiler.llvm.emit import Pointer, Register, Routine, bits_of, blend
from flowgraph.compiler.target import Target

# The vectors of each network. More sizes would save little, and take long to compile.
_NETWORKS = (1, 4, 16)
# After so many splits by samples, pivots halve the range of the keys, so no input takes quadratic time.
_MOST_SAMPLED = 48
_FEWEST_GATHERED = 2048

Finished = tuple[str, Mapping[str, str]]


def sort(keys: Pointer, spare: Pointer, count: Register, first: Register, end: Register, least: int, most: int) -> None:
    """Does what `forms.Sort` says. The count is known to lie between `least` and `most`."""
    f, cpu = keys.function, target.current()
    sizes = [each * _lanes(keys.element, cpu) for each in _NETWORKS]
    if most > sizes[-1]:
        f.call(f.use(_quicksort(keys.element, cpu)), "void", keys, spare, count, first, end)
    elif most > 1:
        largest = max(1 << (most - 1).bit_length(), 4)
        _by_a_network(keys, keys, count, [*(each for each in sizes if least <= each < largest), largest], cpu)


def _lanes(element: str, cpu: Target) -> int:
    return max(8 * cpu.vector_bytes // bits_of(element), 4)


def _highest(element: str) -> int:
    return (1 << bits_of(element) - 1) - 1


def _ramp(f: Routine, element: str, start: int, lanes: int) -> Register:
    return blend([(f.number(start + at, element), 0) for at in range(lanes)])


def _below(count: Register, element: str, start: int, lanes: int) -> Register:
    """Which lanes hold one of `count` keys, in the vector that begins at `start`."""
    return _ramp(count.function, element, start, lanes) < count.convert("trunc", element)


# Networks.


def _bitonic(vectors: Sequence[Register]) -> list[Register]:
    """Sorts the lanes of two or more vectors. Each key is on a wire, and some bits of the wire's number pick its lane.

    Wires are compared only between whole vectors. If they differ in a bit of the lane, that first trades places with
    the bit that will be needed last.
    """
    count, lanes = len(vectors), vectors[0].lanes
    bits = [1 << at for at in range((count * lanes).bit_length() - 1)]
    across = bits[count.bit_length() - 1 :]
    held = {row + count * lane: (each, lane) for row, each in enumerate(vectors) for lane in range(lanes)}

    def rows() -> list[list[int]]:
        spread = [sum(bit for at, bit in enumerate(across) if lane >> at & 1) for lane in range(lanes)]
        return [[first + each for each in spread] for first in range(count * lanes) if not first & spread[-1]]

    def fetch(wires: Sequence[int]) -> Register:
        sources = list(dict.fromkeys(held[each][0] for each in wires))
        return sources[0].shuffle([held[w][1] + lanes * sources.index(held[w][0]) for w in wires], *sources[1:])

    def put(wires: Sequence[int], vector: Register) -> None:
        held.update((wire, (vector, lane)) for lane, wire in enumerate(wires))

    stages = [(bit, 2 * bit - 1 if bit == top else bit) for top in bits for bit in bits[::-1] if bit <= top]
    for done, (bit, partner) in enumerate(stages):
        if bit in across:
            coming = [*(each for each, _ in stages[done:]), *bits[::-1]]
            across[across.index(bit)] = max((each for each in bits if each not in across), key=coming.index)
        lower = [each for each in rows() if not each[0] & bit]
        for wires, a, b in [(each, fetch(each), fetch([wire ^ partner for wire in each])) for each in lower]:
            put(wires, a.intrinsic("smin", b))
            # A merge begins with mirrored partners. Its upper half may stay mirrored, since it is bitonic either way.
            put([each ^ bit for each in wires], a.intrinsic("smax", b))
    wanted = bits[: len(across)]
    while across != wanted:
        if missing := [each for each in wanted if each not in across]:
            across[next(at for at, each in enumerate(across) if each not in wanted)] = missing[0]
        if len(missing) < 2:
            across = wanted
        for wires, vector in [(each, fetch(each)) for each in rows()]:
            put(wires, vector)
    return list(map(fetch, rows()))


@cache
def _network(element: str, size: int, cpu: Target) -> Finished:
    f, lanes = Routine("network", "noinline"), min(_lanes(element, cpu), size // 2)
    source, destination, count = f.pointer(element), f.pointer(element), f.parameter("i64")
    masks = {start: _below(count, element, start, lanes) for start in range(0, size, lanes)}
    vectors = [mask.where(access.load_row(source + at, mask), _highest(element)) for at, mask in masks.items()]
    for (start, mask), vector in zip(masks.items(), _bitonic(vectors)):
        access.store_row(destination + start, vector, mask)
    return f.finish()


def _by_a_network(source: Pointer, destination: Pointer, count: Register, sizes: Sequence[int], cpu: Target) -> None:
    f = source.function
    for fits in f.either(count <= sizes[0]) if sizes[1:] else [True]:
        if fits:
            f.call(f.use(_network(source.element, sizes[0], cpu)), "void", source, destination, count)
        else:
            _by_a_network(source, destination, count, sizes[1:], cpu)


# Quicksort.


def _compressed(x: Register, mask: Register, cpu: Target) -> Register:
    """The lanes under the mask come first."""
    f = x.function
    if cpu.has("avx512f") or not cpu.has("avx2"):
        return f.call(f"llvm.experimental.vector.compress.{x.suffix}", x.element, x, mask, x, lanes=x.lanes)
    name = f"compressions{x.lanes}"
    f.definitions[name] = f"@{name} = internal constant {_compressions(x.lanes)}"
    order = (Pointer(f, "i8", f"@{name}") + mask.as_bits().convert("zext", "i64") * 8).load(8).convert("zext", "i32")
    words = f.call("llvm.x86.avx2.permd", "i32", f.assign("i32", 8, f"bitcast {x} to <8 x i32>"), order, lanes=8)
    return f.assign(x.element, x.lanes, f"bitcast {words} to {x.type}")


@cache
def _compressions(lanes: int) -> str:
    """For each mask, the eight 32-bit words of a vector in their new order."""
    orders = (sorted(range(8), key=lambda word: not mask >> word * lanes // 8 & 1) for mask in range(1 << lanes))
    return f'[{8 << lanes} x i8] c"' + "".join(f"\\0{word}" for order in orders for word in order) + '"'


def _split(source: Pointer, count: Register, pivot: Register, low: Pointer, high: Pointer, cpu: Target) -> Register:
    """Moves the keys up to the pivot to `low`, and counts them. The others go to `high`, which may be the source.

    Whole vectors are stored, so there must be room for one more after each.
    """
    f, lanes = source.function, _lanes(source.element, cpu)
    (found := f.variable("i64")).set(f.number(0))

    def deal(start: Register, keys: Register, is_low: Register) -> None:
        before = found.get()
        (low + before).store(_compressed(keys, is_low, cpu))
        (high + (start - before)).store(_compressed(keys, keys > pivot, cpu))
        found.set(before + is_low.as_bits().convert("zext", "i64").intrinsic("ctpop"))

    for block in f.loop(count // lanes):
        deal(block * lanes, keys := (source + block * lanes).load(lanes), keys <= pivot)
    start, mask = count & -lanes, _below(count % lanes, source.element, 0, lanes)
    deal(start, keys := access.load_row(source + start, mask), (keys <= pivot) & mask)
    return found.get()


def _sampled(keys: Pointer, count: Register, lanes: int) -> Register:
    """The median of medians of three. Neighbours may be alike, so those of a long part are taken from all over it."""
    f, medians = keys.function, keys.function.variable(keys.element, lanes)
    for is_long in f.either(count >= _FEWEST_GATHERED):
        if is_long:
            step, every = count // (3 * lanes) - 1 | 1, f.number(True, "i1", lanes)
            a, b, c = (access.gather(keys, _ramp(f, "i64", at * lanes, lanes) * step, every) for at in range(3))
        else:
            a, b, c = ((keys + ((count * at) >> 3)).load(lanes) for at in (1, 4, 7))
        medians.set(a.intrinsic("smin", b).intrinsic("smax", a.intrinsic("smax", b).intrinsic("smin", c)))
    return _bitonic([medians.get().shuffle(range(at, at + lanes // 2)) for at in (0, lanes // 2)])[1].lane(0)


@cache
def _quicksort(element: str, cpu: Target) -> Finished:
    """The parts that wait lie on two stacks. The one at hand is on top of its `own`, so it may be written past.

    A split leaves the higher keys there, and goes on with the lower ones on top of the `other` stack.
    """
    f, lanes = Routine("quicksort", "noinline"), _lanes(element, cpu)
    keys, spare = f.pointer(element), f.pointer(element)
    total, first, end = (f.parameter("i64") for _ in range(3))
    sizes, highest = [each * lanes for each in _NETWORKS], _highest(element)
    start = [keys.word, spare.word, (spare + (total + lanes)).word, total, *f.alike(~highest, highest, 0)]
    parts = f.stack("i64", len(start) * (_MOST_SAMPLED + bits_of(element) + 2))
    waiting, done = f.variable("i64"), f.variable("i64")

    def push(*part: Register) -> None:
        for at, each in enumerate(part):
            parts[waiting.get() + at] = each
        waiting.set(waiting.get() + len(part))

    waiting.set(f.number(0))
    done.set(f.number(0))
    push(*start)
    for _ in f.repeat(lambda: (waiting.get() > 0) & (done.get() < end)):
        waiting.set(waiting.get() - len(start))
        *places, count, low, high, depth = (parts[waiting.get() + at] for at in range(len(start)))
        (source, own, other), goal = (each.pointer(element) for each in places), keys + done.get()
        is_wanted = done.get() + count > first
        for is_split in f.either(is_wanted & (count > sizes[-1]) & (low < high)):
            if is_split:
                middle = (low >> 1) + (high >> 1)
                pivot = (depth < _MOST_SAMPLED).where(_sampled(source, count, lanes).convert("sext", "i64"), middle)
                # Keys that equal the highest are split off, and are then in order.
                pivot = pivot.intrinsic("smin", high - 1)
                lower = _split(source, count, pivot.convert("trunc", element), other, own, cpu)
                push(own.word, own.word, other.word, count - lower, pivot + 1, high, depth + 1)
                push(other.word, other.word, (own + (count - lower)).word, lower, low, pivot, depth + 1)
                continue
            with f.when(is_wanted):
                for are_equal in f.either(low.equals(high)):
                    if are_equal:
                        f.copy(goal, source, count * (bits_of(element) // 8))
                    else:
                        _by_a_network(source, goal, count, sizes, cpu)
            done.set(done.get() + count)
    return f.finish()
