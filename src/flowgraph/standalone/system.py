"""What differs between systems and CPUs. For Windows, it defines the few POSIX functions that the runtime calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flowgraph.compiler.llvm import team
from flowgraph.compiler.llvm.emit import Pointer, Register, Routine
from flowgraph.compiler.llvm.formulas import C_FUNCTIONS
from flowgraph.standalone.platforms import Platform

# By leaf, subleaf and register (EAX, EBX or ECX) of CPUID: the bits of the features that code may come to use.
_CPUID_BITS = {
    (1, 0, 2): {
        "sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29,
    },
    (7, 0, 1): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512ifma": 21, "avx512cd": 28,
        "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, 2): {
        "avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11, "avx512bitalg": 12, "avx512vpopcntdq": 14,
    },
    (7, 0, 3): {"avx512fp16": 23},
    (7, 1, 0): {"avxvnni": 4, "avx512bf16": 5},
    (0x80000001, 0, 2): {"lzcnt": 5, "sse4a": 6},
}  # fmt: skip
_OSXSAVE = 1 << 27
# LLVM has no intrinsic for CPUID, and llvmlite has an assembler only for the machine that it runs on.
_CPUID = {
    "push rbx": "53", "mov r8, rdx": "4989d0", "mov eax, edi": "89f8", "mov ecx, esi": "89f1", "cpuid": "0fa2",
    "mov [r8], eax": "418900", "mov [r8+4], ebx": "41895804", "mov [r8+8], ecx": "41894808",
    "mov [r8+12], edx": "4189500c", "pop rbx": "5b", "ret": "c3",
}  # fmt: skip
_USUAL_MXCSR, _MXCSR_MODES = 0x1F80, 0xFFC0
_MAC_CORES, _ALL_GROUPS, _MASK_WORDS = 58, 0xFFFF, 16
_STACK_BYTES, _STACK_IS_RESERVED, _PIN_BY_ADDRESS = 8 << 20, 0x10000, 5

# All that a DLL may import. LLVM itself calls those for memory, and the probe of a large stack frame.
WINDOWS_IMPORTS = {
    "kernel32.dll": (
        "AcquireSRWLockExclusive", "CloseHandle", "CreateThread", "GetActiveProcessorCount", "GetModuleHandleExW",
        "GetSystemTimePreciseAsFileTime", "ReleaseSRWLockExclusive", "SleepConditionVariableSRW", "SwitchToThread",
        "WakeAllConditionVariable",
    ),
    "ucrtbase.dll": (
        "calloc", "free", "malloc", "memcpy", "memmove", "memset", "rand_s",
        *(name + suffix for name in C_FUNCTIONS for suffix in ("", "f")),
    ),
    "ntdll.dll": ("___chkstk_ms == __chkstk",),
}  # fmt: skip


def baseline(platform: Platform) -> str:
    """The attributes of a function that runs before the CPU has been looked at."""
    return '"target-cpu"="x86-64" "target-features"="+sse2,+xsave"' if platform.is_x86 else ""


def needs(platform: Platform) -> str:
    cpu = platform.cpu
    return f"{'AVX-512' if cpu.has('avx512f') else 'AVX2' if cpu.has('avx2') else 'the features'} as in {cpu.cpu}"


def suits_cpu(f: Routine, platform: Platform) -> Register:
    suits, cpu = f.variable("i1"), platform.cpu
    suits.set(f.number(True, "i1"))
    if not platform.is_x86:
        return suits.get()
    code = bytes.fromhex("".join(_CPUID.values()))
    prologue = f"prologue [{len(code)} x i8] [{', '.join(f'i8 {byte}' for byte in code)}]"
    f.definitions["cpuid"] = (
        f"define internal x86_64_sysvcc void @cpuid(i32, i32, ptr) naked noinline {prologue} {{ret void}}"
    )
    found = f.stack("i32", 4)
    for (leaf, subleaf, register), bits in _CPUID_BITS.items():
        mask = sum(1 << bit for feature, bit in bits.items() if cpu.has(feature))
        if mask := mask | _OSXSAVE * (leaf == 1 and cpu.has("avx")):
            f.write(f"call x86_64_sysvcc void @cpuid(i32 {leaf}, i32 {subleaf}, {found.address})")
            suits.set(suits.get() & (found[register] & mask).equals(mask))
    if cpu.has("avx"):
        # The system must save the wide registers too.
        with f.when(suits.get()):
            saved = 0xE6 if cpu.has("avx512f") else 0x6
            suits.set((f.call("llvm.x86.xgetbv", "i64", f.number(0, "i32")) & saved).equals(saved))
    return suits.get()


@contextmanager
def usual_floats(f: Routine, platform: Platform) -> Iterator[None]:
    """The caller may round otherwise or, as Free Pascal does, trap on an overflow."""
    slot = f.stack("i32", 1)

    def set_mode(mode: Register) -> None:
        if platform.is_x86:
            slot.store(mode)
            f.call("llvm.x86.sse.ldmxcsr", "void", slot)
        else:
            f.call("llvm.aarch64.set.fpcr", "void", mode)

    if platform.is_x86:
        f.call("llvm.x86.sse.stmxcsr", "void", slot)
        old, usual = slot.load(), f.number(_USUAL_MXCSR, "i32")
        is_other = (old & _MXCSR_MODES).differs(usual)
    else:
        old, usual = f.call("llvm.aarch64.get.fpcr", "i64"), f.number(0)
        is_other = old.differs(usual)
    with f.when(is_other):
        set_mode(usual)
    yield
    with f.when(is_other):
        set_mode(old)


def cores(f: Routine, platform: Platform) -> Register:
    """Those that the process may use."""
    if platform.system == "windows":
        return f.call("GetActiveProcessorCount", "i32", f.number(_ALL_GROUPS, "i32")).convert("zext", "i64")
    if platform.system == "macos":
        return f.call("sysconf", "i64", f.number(_MAC_CORES, "i32"))
    mask, count = f.stack("i64", _MASK_WORDS), f.variable("i64")
    count.set(f.number(0))
    with f.when(f.call("sched_getaffinity", "i32", f.number(0, "i32"), 8 * _MASK_WORDS, mask).equals(0)):
        for word in f.loop(_MASK_WORDS):
            count.set(count.get() + mask[word].intrinsic("ctpop"))
    return count.get()


def mind_forks(f: Routine, platform: Platform) -> None:
    """A forked child has none of the team's threads, and must not wait for their lock."""
    if platform.system == "windows":
        return
    child = Routine("forget_team", baseline(platform))
    child.call("memset", "ptr", Pointer(child, "i64", f"@{team.SYMBOL}"), child.number(0, "i32"), 8 * team.WORDS)
    f.definitions["minds_forks"] = "@minds_forks = internal global i64 0"
    with f.when(team.change("xchg", Pointer(f, "i64", "@minds_forks"), 1).equals(0)):
        handlers = 0, 0, Pointer(f, "i8", f"@{f.use(child.finish())}")
        if platform.system == "linux":
            # glibc's `pthread_atfork` needs a symbol from the start-up files of gcc, which Free Pascal does not link.
            f.call("__register_atfork", "i32", *handlers, 0)
        else:
            f.call("pthread_atfork", "i32", *handlers)


def _create_thread(f: Routine, handle: Pointer, _: Pointer, start: Pointer, argument: Pointer) -> Register:
    # The thread outlives every session, so its code must never be unloaded.
    f.call("GetModuleHandleExW", "i32", f.number(_PIN_BY_ADDRESS, "i32"), start, f.stack("i64", 1))
    handle[0] = f.call("CreateThread", "i64", 0, _STACK_BYTES, start, argument, f.number(_STACK_IS_RESERVED, "i32"), 0)
    return handle[0].equals(0).convert("zext", "i32")


def _time(f: Routine, time: Pointer) -> None:
    """Only differences are taken, so its start does not matter."""
    f.call("GetSystemTimePreciseAsFileTime", "void", time)
    ticks = time[0]
    time[0], time[1] = ticks // 10**7 % 2**32, ticks % 10**7 * 100


def _entropy(f: Routine, place: Pointer, size: Register) -> None:
    for at in f.loop(size // 4):
        f.call("rand_s", "i32", place.of("i32") + at)


# The types of the parameters, and the body. A lock and a condition of Windows start as zeros.
_ON_WINDOWS: dict[str, tuple[str, Callable[..., object]]] = {
    "pthread_create": ("ptr ptr ptr ptr", _create_thread),
    "pthread_detach": ("i64", lambda f, thread: f.call("CloseHandle", "i32", thread)),
    "pthread_mutex_init": ("ptr ptr", lambda *_: None),
    "pthread_mutex_lock": ("ptr", lambda f, lock: f.call("AcquireSRWLockExclusive", "void", lock)),
    "pthread_mutex_unlock": ("ptr", lambda f, lock: f.call("ReleaseSRWLockExclusive", "void", lock)),
    "pthread_cond_init": ("ptr ptr", lambda *_: None),
    "pthread_cond_wait": ("ptr ptr", lambda f, *pair: f.call("SleepConditionVariableSRW", "i32", *pair, -1, 0)),
    "pthread_cond_broadcast": ("ptr", lambda f, condition: f.call("WakeAllConditionVariable", "void", condition)),
    "sched_yield": ("", lambda f: f.call("SwitchToThread", "i32")),
    "timespec_get": ("ptr i32", lambda f, time, _: _time(f, time)),
    "getentropy": ("ptr i64", _entropy),
}


def definitions(platform: Platform) -> dict[str, str]:
    """They take the place of declarations."""
    found: dict[str, str] = {}
    for name, (types, write) in _ON_WINDOWS.items() if platform.system == "windows" else ():
        f = Routine(name, baseline(platform))
        result = write(f, *(f.pointer("i64") if each == "ptr" else f.parameter(each) for each in types.split()))
        is_status = isinstance(result, Register) and result.element == "i32"
        found |= f.finish(result if is_status and isinstance(result, Register) else f.number(0, "i32"), is_public=True)[
            1
        ]
    return found
