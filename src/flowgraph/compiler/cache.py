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


def _path(key: str) -> Path | None:
    if (root := os.environ.get("FLOWGRAPH_CACHE")) is None:
        import platformdirs

        root = platformdirs.user_cache_dir("flowgraph")
    name = hashlib.sha256(key.encode()).hexdigest()
    return Path(root, f"code-{name[0]}", name) if root else None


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
    if (path := _path(key)) is None:
        return
    with suppress(OSError):
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        if not _is_private(path.parent.stat()):
            return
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
