"""Compiled kernels and schedules on disk, a file each. One that is missing or damaged is a miss.

An entry is code that will be run, so one that another user could have written is a miss too.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import re
import stat
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

import platformdirs

from graphcore.runtime.windows_files import once_closed

MAX_BYTES = 256 << 20
"""Room for some ten thousand kernels. Those that have gone unused for longest make way."""

TRIMS_PER_FILL = 16
"""A process lists the folder at its first write, and again once it has written this share of it."""

BLOCK_BYTES = 4096
"""The least that a file takes on disk."""

FRESH_SECONDS = 3600
"""An entry's date says when it was last used, to within this long: most reads write nothing."""

_DIGEST_BYTES = hashlib.sha256().digest_size

_OURS = re.compile(r"[0-9a-f]{40}(\.\w+)?|tmp\w+\.partial")
"""The names of entries and of unfinished writes. The folder may be one that others use too."""

_room: dict[Path, int] = {}
"""The bytes that this process may still add to a folder before it trims it again."""


def directory() -> Path:
    """Returns the cache's folder, or raises `OSError` if it is in a home that this user lacks."""
    with contextlib.suppress(RuntimeError):
        chosen = os.environ.get("GRAPHCORE_CACHE_DIR") or platformdirs.user_cache_dir("graphcore")
        return Path(chosen).expanduser() / "kernels"
    raise OSError(errno.ENOENT, "there is no home folder")


def key(fingerprint: bytes, description: str) -> str:
    """Names the entry for what the code with this `fingerprint` makes of a description."""
    return hashlib.sha256(fingerprint + description.encode()).hexdigest()[:40]


def read(key: str) -> bytes | None:
    entry = _content(key) or b""
    digest, payload = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return payload if digest == _digest(key, payload) else None


def write(key: str, payload: bytes) -> bool:
    """Stores an entry, and returns whether it could."""
    return _replace(key, _digest(key, payload) + payload)


def show(name: str, text: str) -> None:
    """Leaves `text` among the entries, for people and debuggers to read."""
    if _content(name) != text.encode():
        _replace(name, text.encode())


def entries() -> dict[Path, int]:
    """Each file of the cache, with its size in bytes."""
    folder = directory()
    return {folder / name: status.st_size for name, status in _listing(folder).items()}


def clear() -> dict[Path, int]:
    """Removes the entries, and returns them. Running programs keep the kernels that they have."""
    found = entries()
    for path in found:
        _remove(path)
    return found


def _content(name: str) -> bytes | None:
    """Reads a file that is safe to use. It is checked once open, so none can take its place."""
    try:
        folder = directory()
        _check_private(folder.stat())
        with open(folder / name, "rb", opener=_without_blocking) as file:
            _check_private(status := os.fstat(file.fileno()))
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
                return None
            content = file.read()
    except OSError:
        return None
    if time.time() - status.st_mtime > FRESH_SECONDS:
        with contextlib.suppress(OSError):  # A read-only cache still serves.
            os.utime(folder / name)
    return content


def _without_blocking(path: str, flags: int) -> int:
    """Opens without blocking, since to open a pipe would wait for ever."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _check_private(status: os.stat_result) -> None:
    """Raises if another user could have written it. Root could replace the package anyway."""
    if hasattr(os, "geteuid"):
        if status.st_uid not in (os.geteuid(), 0):
            raise PermissionError(errno.EPERM, "it belongs to another user")
        if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(errno.EPERM, "other users can write to it")


def _replace(name: str, content: bytes) -> bool:
    """Writes a file atomically, however many processes write it. Returns whether it could."""
    folder = None
    try:
        folder = directory()
        for level in folder.parent, folder:
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
        _check_private(folder.stat())
        _make_room(folder, _on_disk(len(content)))
        handle, temp = tempfile.mkstemp(".partial", dir=folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(content)
            with contextlib.suppress(FileNotFoundError):  # The cache was cleared meanwhile.
                once_closed(lambda: os.replace(temp, folder / name))
        finally:
            _remove(Path(temp))
    except OSError as error:
        _warn_once(folder, error.strerror)
        return False
    return True


def _make_room(folder: Path, nbytes: int) -> None:
    room = _room.get(folder, 0)
    if room < nbytes:
        room = max(MAX_BYTES // TRIMS_PER_FILL, nbytes)
        found = _listing(folder)
        excess = sum(_on_disk(status.st_size) for status in found.values()) + room - MAX_BYTES
        for name in sorted(found, key=lambda name: found[name].st_mtime_ns):
            if excess <= 0:
                break
            with contextlib.suppress(FileNotFoundError, PermissionError):  # Open, on Windows.
                (folder / name).unlink()
            excess -= _on_disk(found[name].st_size)
    _room[folder] = room - nbytes


def _remove(path: Path) -> None:
    once_closed(lambda: path.unlink(missing_ok=True))


def _listing(folder: Path) -> dict[str, os.stat_result]:
    found = {}
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as files:
        for file in files:
            # Another process may rename or remove it meanwhile.
            with contextlib.suppress(FileNotFoundError):
                if _OURS.fullmatch(file.name) and file.is_file():
                    found[file.name] = file.stat()
    return found


def _on_disk(nbytes: int) -> int:
    return -(-max(nbytes, 1) // BLOCK_BYTES) * BLOCK_BYTES


def _digest(key: str, payload: bytes) -> bytes:
    """Hashes the payload and the key, so that an entry under another's name is refused too."""
    return hashlib.sha256(key.encode() + payload).digest()


@cache
def _warn_once(folder: Path | None, reason: str | None) -> None:
    where = f" in {folder}" if folder else ""
    message = f"kernels cannot be cached{where} ({reason}); set GRAPHCORE_CACHE_DIR"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
