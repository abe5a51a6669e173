"""From object code to the file that was asked for, with the linker and the archiver that the package `ziglang` has."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from flowgraph.compiler import cache
from flowgraph.ir.errors import Error
from flowgraph.standalone import headers, system
from flowgraph.standalone.platforms import Platform

# The oldest that a shared library then runs with.
_GLIBC = "2.25"
_ARCHIVES = {"linux": "gnu", "windows": "gnu", "macos": "darwin"}


def link(code: bytearray, path: Path, name: str, platform: Platform) -> list[Path]:
    """Makes `path` in a folder of its own. A DLL comes with its import library."""
    # The linker keeps the stubs of the C library there, which take seconds to make.
    stubs = (cache.private_folder("linker") or path.parent).absolute()
    environment = os.environ | {"ZIG_GLOBAL_CACHE_DIR": str(stubs), "ZIG_LOCAL_CACHE_DIR": str(path.parent)}

    def zig(*arguments: str) -> None:
        if importlib.util.find_spec("ziglang") is None:
            raise Error("the linker is not installed. Run `pip install ziglang`, or make a .o file, which needs none.")
        command = [sys.executable, "-m", "ziglang", *arguments]
        done = subprocess.run(command, cwd=path.parent, env=environment, capture_output=True, errors="replace")
        if done.returncode:
            raise Error(f"the linker failed: {done.stderr.strip()}")

    (source := path.with_suffix(".o")).write_bytes(code)
    if path.suffix == ".a":
        zig("ar", f"--format={_ARCHIVES[platform.system]}", "rcs", path.name, source.name)
    elif path.suffix == ".so":
        # `nodelete` keeps the code of the helper threads mapped after `dlclose`.
        options = "-shared", "-s", "-rtlib=none", f"-Wl,-soname,{path.name}", "-Wl,-z,nodelete", "-Wl,-z,defs"
        triple = f"{platform.architecture}-linux-gnu.{_GLIBC}"
        zig("cc", "-target", triple, *options, source.name, "-o", path.name, "-lm", "-lpthread")
    elif path.suffix == ".dll":
        for dll, symbols in system.WINDOWS_IMPORTS.items():
            path.with_name(f"{dll}.def").write_text("\n".join([f"LIBRARY {dll}", "EXPORTS", *symbols]))
            zig("dlltool", "-m", "i386:x86-64", "-d", f"{dll}.def", "-l", f"{dll}.lib")
        exports = [f"-export:{name}_{each.stem}" for each in headers.FUNCTIONS]
        options = "-dll", "-noentry", "-nodefaultlib", "-brepro", f"-out:{path.name}", f"-implib:{name}.lib"
        zig("lld-link", *options, *exports, source.name, *(f"{dll}.lib" for dll in system.WINDOWS_IMPORTS))
        return [path, path.with_name(f"{name}.lib")]
    return [path]
