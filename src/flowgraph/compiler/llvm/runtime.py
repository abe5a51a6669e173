"""The table of functions that compiled code calls, and the memory behind them.

Compiled code is `status = run(context, constants, inputs, results)`. It holds no address: the context starts with the
table, and `constants` is a list of pointers. A context serves one run at a time, and keeps freed blocks for the next.
"""

from __future__ import annotations

import sys

from flowgraph.compiler.llvm import team
from flowgraph.compiler.llvm.emit import Pointer, Register, Routine
from flowgraph.compiler.target import ALIGNMENT, Target

# The words of a context. The table:
#   block = allocate(context, bytes, site), which is null after it has told the host
#   block = reallocate(context, bytes, site, old block, old data, old bytes), which copies and releases
#   release(context, block)
#   failed = host(context, site, numbers, count of numbers, arrays, count of inputs, count of outputs)
#   share(threads, kernel, arguments, cost)
ALLOCATE, REALLOCATE, RELEASE, HOST, SHARE = range(5)
MAX_ITERATIONS, FIRST_TRIP, FUEL, THREADS = range(5, 9)
# All blocks are in one list. The free ones are also in one for each power of two.
_HELD, _BLOCKS, _FREE = range(9, 12)
# The header that stands for memory which the run does not own: a feed, a constant.
BORROWED = _FREE + 64
CONTEXT_WORDS = BORROWED + 8

# The words of a block's header, which its data follows.
REFERENCES, END, RAW, _BYTES, _POWER, _NEXT_FREE, _PREVIOUS, _NEXT = range(8)
HEADER_WORDS = 8
# In the header of memory that the host has donated, `RAW` is null and this word is the host's own.
DONOR = _BYTES

# The words that describe an array. `OWNER` is the header of its block, and `DTYPE` a number as in ONNX.
DTYPE, RANK, SHAPE, DATA, OWNER, BYTES = range(6)
ARRAY_WORDS = 6

DONE, FAILED, OTHER_INPUTS = range(3)
# About how many instructions run between two looks for a timeout or Ctrl-C.
FULL_TANK = 1 << 24

# A larger block goes straight back to the system, and a context that holds more gives all of it back after the run.
_LARGEST_KEPT, _MOST_KEPT = 1 << 25, 1 << 27
_SMALLEST_FORESEEN, _MOST_BYTES = 1 << 17, 1 << 47
_PAGE, _HUGE_PAGE, _MADV_HUGEPAGE = 1 << 12, 1 << 21, 14


def _null(f: Routine) -> Register:
    return Register(f, "ptr", 1, "null")


def own(f: Routine, context: Pointer, block: Pointer) -> None:
    """Puts a block into the context's care."""
    block[_PREVIOUS], block[_NEXT] = 0, (following := context[_BLOCKS])
    with f.when(following.differs(0)):
        following.pointer("i64")[_PREVIOUS] = block.word
    context[_BLOCKS] = block.word
    context[_HELD] += block[_BYTES]


def disown(f: Routine, context: Pointer, block: Pointer) -> None:
    """Takes a block out of the context's care."""
    previous, following = block[_PREVIOUS], block[_NEXT]
    previous.equals(0).where((context + _BLOCKS).word, previous + 8 * _NEXT).pointer("i64").store(following)
    with f.when(following.differs(0)):
        following.pointer("i64")[_PREVIOUS] = previous
    context[_HELD] -= block[_BYTES]


def take_back(f: Routine, context: Pointer, block: Pointer) -> None:
    """Gives a disowned block to a context that is not running, if there is one and it has room. Else it is freed."""
    with f.when(context.word.differs(0)), f.when(context[_HELD] + block[_BYTES] <= _MOST_KEPT):
        own(f, context, block)
        f.call(context[RELEASE], "void", context, block)
        f.leave()
    f.call("free", "void", block[RAW].pointer("i8"))


def adopt(header: Pointer, donor: Register) -> None:
    """Fills the header of donated memory, but for its `END`. Released, it joins free blocks too small for any use."""
    header[REFERENCES], header[RAW], header[DONOR], header[_POWER] = 1, 0, donor, 1


def _allocate(has_huge_pages: bool) -> dict[str, str]:
    f = Routine("allocate", "noinline")
    context, wanted, site = f.pointer("i64"), f.parameter("i64"), f.parameter("i64")
    power = 64 - f.call("llvm.ctlz.i64", "i64", wanted.intrinsic("umax", ALIGNMENT) - 1, f.number(False, "i1"))
    is_kept = wanted.instruction("icmp ule", _LARGEST_KEPT)
    power = is_kept.where(power, 0)
    with f.when((first := context[power + _FREE]).differs(0)):
        block = first.pointer("i64")
        context[power + _FREE], block[REFERENCES] = block[_NEXT_FREE], 1
        f.leave(block.address)
    size = is_kept.where(f.number(1) << power, wanted.intrinsic("umin", _MOST_BYTES))
    raw = f.call("malloc", "ptr", size + 2 * ALIGNMENT).convert("ptrtoint", "i64")
    with f.rarely(raw.equals(0)):
        f.call(context[HOST], "i1", context, site, _null(f), 0, _null(f), 0, 0)
        f.leave(_null(f))
    # As numpy does. Otherwise touching fresh memory takes longer than most work on it.
    with f.when((size >= 2 * _HUGE_PAGE) & has_huge_pages):
        page = (raw + _PAGE - 1) & -_PAGE
        f.call("madvise", "i32", page.pointer("i8"), size - _PAGE, f.number(_MADV_HUGEPAGE, "i32"))
    start = (raw + ALIGNMENT - 1) & -ALIGNMENT
    block = start.pointer("i64")
    header = {REFERENCES: f.number(1), END: start + ALIGNMENT + size, RAW: raw, _BYTES: size, _POWER: power}
    for word, value in header.items():
        block[word] = value
    own(f, context, block)
    return f.finish(block.address, is_public=True)[1]


def _release() -> dict[str, str]:
    f = Routine("release", "noinline")
    context, block = f.pointer("i64"), f.pointer("i64")
    block[REFERENCES] = left = block[REFERENCES] - 1
    with f.when(left.equals(0)):
        for is_kept in f.either((power := block[_POWER]).differs(0)):
            if is_kept:
                block[_NEXT_FREE], context[power + _FREE] = context[power + _FREE], block.word
            else:
                disown(f, context, block)
                f.call("free", "void", block[RAW].pointer("i8"))
    return f.finish(is_public=True)[1]


def _reallocate() -> dict[str, str]:
    f = Routine("reallocate", "noinline")
    context, wanted, site = f.pointer("i64"), f.parameter("i64"), f.parameter("i64")
    old, data, size = f.pointer("i64"), f.pointer("i8"), f.parameter("i64")
    # Smaller blocks double anyway.
    room = ((wanted > size) & (wanted > _LARGEST_KEPT) & (size < _MOST_BYTES)).where(wanted + size, wanted)
    # What has grown this far in an earlier run is likely to need its last block again.
    for power in range(_SMALLEST_FORESEEN.bit_length(), _LARGEST_KEPT.bit_length()):
        is_at_hand = (wanted > size) & (wanted > _SMALLEST_FORESEEN) & context[power + _FREE].differs(0)
        room = is_at_hand.where(room.intrinsic("umax", 1 << power), room)
    block = f.call(context[ALLOCATE], "ptr", context, room, site)
    with f.when(block.differs(_null(f))):
        f.copy(block.pointer("i64") + HEADER_WORDS, data, wanted.intrinsic("umin", size))
        f.call(context[RELEASE], "void", context, old)
    return f.finish(block, is_public=True)[1]


def open_context(f: Routine, host: Register, words: int = CONTEXT_WORDS) -> Pointer:
    """A new context, or null."""
    context = f.call("calloc", "ptr", words, 8).pointer("i64")
    with f.when(context.address.differs(_null(f))):
        for word, name in ((ALLOCATE, "allocate"), (REALLOCATE, "reallocate"), (RELEASE, "release"), (SHARE, "share")):
            context[word] = Register(f, "ptr", 1, f"@{name}")
        context[HOST], context[BORROWED + REFERENCES] = host, 1 << 62
    return context


def end_run(f: Routine, context: Pointer, has_failed: Register) -> None:
    """A run that fails has not released its blocks, so all are freed then."""
    with f.rarely(has_failed | (context[_HELD] > _MOST_KEPT)):
        for _ in f.repeat(lambda: context[_BLOCKS].differs(0)):
            disown(f, context, block := context[_BLOCKS].pointer("i64"))
            f.call("free", "void", block[RAW].pointer("i8"))
        for power in f.loop(BORROWED - _FREE):
            context[power + _FREE] = 0


def definitions(target: Target, is_linux: bool = sys.platform == "linux") -> dict[str, str]:
    return _allocate(is_linux) | _release() | _reallocate() | team.definitions(target.has("sse2"))
