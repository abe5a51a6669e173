"""The threads that share the work of a kernel. One team serves the process, and one run at a time.

A kernel is `void part(arguments, number, parts, worker)`. The run's own thread takes parts from the front and its
helpers from the back, so it never waits for one that is asleep. A run that finds the team busy works alone.
"""

from __future__ import annotations

from collections.abc import Mapping

from flowgraph.compiler.llvm.emit import Index, Pointer, Register, Routine

# The words of the team. Those that are written at different times lie in different cache lines.
_BUSY, _HELPERS, _REST = range(3)
# The ticket holds a job's number, and the first and the last of the parts that are left.
_TICKET, _FUNCTION, _ARGUMENTS, _PARTS, _THREADS = range(8, 13)
_DONE, _SLEEPERS, _MUTEX, _CONDITION, WORDS = 16, 24, 32, 48, 64
SYMBOL = "team"

_PART_BITS = 20
_LAST = (1 << _PART_BITS) - 1
# A part takes at least about so many instructions, and a thread gets at most so many parts.
SMALLEST_PART, _MOST_PARTS_EACH = 1 << 14, 8
# A helper looks for work so often, which takes some tens of microseconds, before it sleeps.
_LOOKS = 1 << 11
# The cores are busy with other work if a helper is so many nanoseconds late, or if the run's own thread got no part.
# That is likely to last, so for each nanosecond that the job took, runs do so many instructions alone.
_LATE, _REST_FOR_A_NANOSECOND = 200_000, 128


def _team(f: Routine) -> Pointer:
    f.definitions[SYMBOL] = f"@{SYMBOL} = global [{WORDS} x i64] zeroinitializer, align 64"
    return Pointer(f, "i64", f"@{SYMBOL}")


def read(place: Pointer) -> Register:
    return place.function.assign("i64", 1, f"load atomic i64, ptr {place.text} seq_cst, align 8")


def change(operation: str, place: Pointer, value: Index) -> Register:
    """Gives the old value."""
    f = place.function
    return f.assign("i64", 1, f"atomicrmw {operation} ptr {place.text}, {f.alike(value)[0]} seq_cst, align 8")


def _replaces(place: Pointer, old: Register, new: Register) -> Register:
    f = place.function
    pair = f.assign("", 1, f"cmpxchg ptr {place.text}, {old}, {new} seq_cst seq_cst, align 8")
    return f.assign("i1", 1, f"extractvalue {{i64, i1}} {pair.text}, 1")


def _relax(f: Routine, is_x86: bool) -> None:
    if is_x86:
        f.call("llvm.x86.sse2.pause", "void")


def nanoseconds(f: Routine) -> Register:
    f.call("timespec_get", "i32", now := f.stack("i64", 2), f.number(1, "i32"))
    return now[0] * 10**9 + (now + 1).of("i32").load().convert("zext", "i64")


def _ends(ticket: Register) -> tuple[Register, Register]:
    return (ticket >> _PART_BITS) & _LAST, ticket & _LAST


def _work() -> tuple[str, Mapping[str, str]]:
    """Does parts until none is left, and gives the ticket that said so."""
    f = Routine("work", "noinline")
    team, worker, ticket = _team(f), f.parameter("i64"), f.variable("i64")

    def is_any_left() -> Register:
        ticket.set(read(team + _TICKET))
        first, end = _ends(ticket.get())
        return (first < end) & (worker < read(team + _THREADS))

    for _ in f.repeat(is_any_left):
        (first, end), is_helper = _ends(old := ticket.get()), worker > 0
        with f.when(_replaces(team + _TICKET, old, is_helper.where(old - 1, old + (1 << _PART_BITS)))):
            f.call(team[_FUNCTION], "void", team[_ARGUMENTS], is_helper.where(end - 1, first), team[_PARTS], worker)
            change("add", team + _DONE, 1)
    return f.finish(ticket.get())


def _helper(is_x86: bool) -> tuple[str, Mapping[str, str]]:
    f = Routine("helper")
    team, number, looks = _team(f), f.parameter("ptr").convert("ptrtoint", "i64"), f.variable("i64")
    for _ in f.repeat(lambda: f.number(True, "i1")):
        job = f.call(f.use(_work()), "i64", number) >> 2 * _PART_BITS

        def is_idle(job: Register = job) -> Register:
            return (read(team + _TICKET) >> 2 * _PART_BITS).equals(job)

        # One that the last job had no use for sleeps at once.
        looks.set((number < read(team + _THREADS)).where(_LOOKS, 0))
        for _ in f.repeat(lambda: is_idle() & (looks.get() > 0)):
            looks.set(looks.get() - 1)
            _relax(f, is_x86)
        with f.when(is_idle()):
            f.call("pthread_mutex_lock", "i32", team + _MUTEX)
            change("add", team + _SLEEPERS, 1)
            with f.when(is_idle()):
                f.call("pthread_cond_wait", "i32", team + _CONDITION, team + _MUTEX)
            f.call("pthread_mutex_unlock", "i32", team + _MUTEX)
    return f.finish(Register(f, "ptr", 1, "null"))


def _hire(f: Routine, team: Pointer, wanted: Register, is_x86: bool) -> None:
    """If the system refuses a thread, the others do its parts."""
    with f.rarely(team[_HELPERS] < wanted):
        handle, null = f.stack("i64", 1), Register(f, "ptr", 1, "null")
        with f.when(team[_HELPERS].equals(0)):
            f.call("pthread_mutex_init", "i32", team + _MUTEX, null)
            f.call("pthread_cond_init", "i32", team + _CONDITION, null)
        for _ in f.repeat(lambda: team[_HELPERS] < wanted):
            team[_HELPERS] += 1
            start = Register(f, "ptr", 1, f"@{f.use(_helper(is_x86))}")
            with f.when(f.call("pthread_create", "i32", handle, null, start, team[_HELPERS].pointer("i8")).equals(0)):
                f.call("pthread_detach", "i32", handle.load())


def definitions(is_x86: bool) -> dict[str, str]:
    """`void share(threads, function, arguments, cost)`"""
    f = Routine("share", "noinline")
    team, threads, function = _team(f), f.parameter("i64"), f.parameter("ptr")
    arguments, cost = f.parameter("ptr"), f.parameter("i64")
    threads = threads.intrinsic("umin", cost // SMALLEST_PART)
    with f.when(threads > 1), f.when(read(team + _REST) > 0):
        change("sub", team + _REST, cost)
        f.call(function, "void", arguments, 0, 1, 0)
        f.leave()
    with f.when(threads > 1), f.when(_replaces(team + _BUSY, f.number(0), f.number(1))):
        _hire(f, team, threads - 1, is_x86)
        start = nanoseconds(f)
        # Small jobs get a part for each thread, so that each finds its operands in its own cache again.
        parts = threads * (cost // (threads * 16 * SMALLEST_PART)).at_least(1).at_most(_MOST_PARTS_EACH)
        team[_FUNCTION], team[_ARGUMENTS], team[_PARTS], team[_DONE] = function, arguments, parts, 0
        change("xchg", team + _THREADS, threads)
        change("xchg", team + _TICKET, ((read(team + _TICKET) >> 2 * _PART_BITS) + 1 << 2 * _PART_BITS) | parts)
        with f.when(read(team + _SLEEPERS) > 0):
            f.call("pthread_mutex_lock", "i32", team + _MUTEX)
            change("xchg", team + _SLEEPERS, 0)
            f.call("pthread_cond_broadcast", "i32", team + _CONDITION)
            f.call("pthread_mutex_unlock", "i32", team + _MUTEX)
        own_parts = _ends(f.call(f.use(_work()), "i64", 0))[0]
        looks, ready = f.variable("i64"), nanoseconds(f)
        looks.set(f.number(0))
        for _ in f.repeat(lambda: read(team + _DONE) < parts):
            looks.set(looks.get() + 1)
            _relax(f, is_x86)
            # The helper that has the last part may be waiting for this very core.
            with f.rarely(looks.get() > _LOOKS):
                f.call("sched_yield", "i32")
        with f.rarely(((end := nanoseconds(f)) - ready > ready - start + _LATE) | own_parts.equals(0)):
            change("xchg", team + _REST, (end - start).at_most(10**7) * _REST_FOR_A_NANOSECOND)
        change("xchg", team + _BUSY, 0)
        f.leave()
    f.call(function, "void", arguments, 0, 1, 0)
    return f.finish(is_public=True)[1]
