"""The systems and the CPUs that a library can be made for."""

from __future__ import annotations

from typing import NamedTuple

from llvmlite import binding

from flowgraph.compiler.target import Target, host
from flowgraph.ir.errors import Error

_V2 = "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"
_V3 = _V2 + ",+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"
_V4 = _V3 + ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"
# The features of each CPU. The first is the default.
_CPUS = {
    "x86_64": {"x86-64-v3": _V3, "x86-64-v2": _V2, "x86-64-v4": _V4},
    "aarch64": {"generic": "+neon"},
}
# The triple that LLVM gets, and the kinds of file that can be made.
_SYSTEMS = {
    ("x86_64", "linux"): ("x86_64-unknown-linux-gnu", (".so", ".a", ".o")),
    ("aarch64", "linux"): ("aarch64-unknown-linux-gnu", (".so", ".a", ".o")),
    ("x86_64", "windows"): ("x86_64-pc-windows-gnu", (".dll", ".a", ".o")),
    ("aarch64", "macos"): ("arm64-apple-macos11", (".a", ".o")),
}
_SYNONYMS = {"amd64": "x86_64", "arm64": "aarch64", "darwin": "macos", "macosx": "macos", "mingw": "windows"}
_FILLERS = {"unknown", "pc", "apple", "w", "gnu", "msvc"}


class Platform(NamedTuple):
    architecture: str
    system: str
    triple: str
    cpu: Target

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"


def choose(suffix: str, triple: str | None, cpu: str | None) -> Platform:
    """Without a triple, a `.dll` is for Windows and all else for this machine."""
    own = binding.get_process_triple()
    triple = triple or ("x86_64-windows" if suffix == ".dll" else own)
    if (key := _parts(triple)) not in _SYSTEMS:
        raise Error(f"there is no target {triple!r}. Choose one of {', '.join(map('-'.join, _SYSTEMS))}.")
    (architecture, system), (triple, suffixes) = key, _SYSTEMS[key]
    if suffix not in suffixes:
        raise Error(f"for {triple}, the name must end in one of {', '.join(suffixes)}, which chooses the kind of file.")
    cpus = {name: Target(name, features) for name, features in _CPUS[architecture].items()}
    if _parts(own)[0] == architecture:
        cpus["native"] = host()
    if (chosen := cpus.get(cpu or next(iter(cpus)))) is None:
        raise Error(f"there is no CPU {cpu!r} for {triple}. Choose one of {', '.join(cpus)}.")
    return Platform(architecture, system, triple, chosen)


def _parts(triple: str) -> tuple[str, str]:
    """The architecture and the system, without vendors and versions."""
    first, *others = str(triple).lower().replace("x86-64", "x86_64").split("-")
    words = [word for each in others if (word := each.rstrip("0123456789.")) not in _FILLERS]
    return _SYNONYMS.get(first, first), "-".join(_SYNONYMS.get(word, word) for word in words)
