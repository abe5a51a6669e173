"""Machine code on disk. An entry's key is all that its code depends on, so no entry is ever out of date.

Whatever goes wrong here costs a compilation and nothing more.
"""

from __future__ import annotations

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

# Each of 16 folders is trimmed on its own, so that a write looks at few files.
MOST_BYTES = 256 << 20


def _root() -> Path | None:
    """None if the cache is switched off."""
    if (root := os.environ.get("FLOWGRAPH_CACHE")) is None:
        import platformdirs

        root = platformdirs.user_cache_dir("flowgraph")
    return Path(root) if root else None


def private_folder(name: str) -> Path | None:
    """One within the cache that only this user can write to, if that can be had."""
    if (root := _root()) is not None:
        with suppress(OSError):
            root.mkdir(0o700, parents=True, exist_ok=True)
            (root / name).mkdir(0o700, exist_ok=True)
            if _is_private((root / name).stat()) and os.access(root / name, os.W_OK):
                return root / name
    return None


def _path(key: str) -> Path | None:
    name, root = hashlib.sha256(key.encode()).hexdigest(), _root()
    return root and root / f"code-{name[0]}" / name


def _is_private(status: os.stat_result) -> bool:
    """Code that another user could have written must not run."""
    return not hasattr(os, "getuid") or (
        status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    )


def _seal(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def read(key: str) -> bytes | None:
    if (path := _path(key)) is not None:
        with suppress(OSError), path.open("rb") as file:
            seal, code = file.read(hashlib.sha256().digest_size), file.read()
            if _is_private(os.fstat(file.fileno())) and seal == _seal(path, code):
                with suppress(OSError):
                    os.utime(path)
                return code
    return None


def write(key: str, code: bytes) -> None:
    if (path := _path(key)) is None or private_folder(path.parent.name) is None:
        return
    with suppress(OSError):
        descriptor, name = tempfile.mkstemp(dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_seal(path, code) + code)
            os.replace(name, path)
        finally:
            Path(name).unlink(missing_ok=True)
        _trim(path.parent)


def _trim(folder: Path) -> None:
    """Keeps the entries that were used last."""
    room = MOST_BYTES // 16
    for entry in sorted(os.scandir(folder), key=lambda each: -each.stat().st_mtime):
        room -= entry.stat().st_size
        if room < 0:
            os.unlink(entry)
