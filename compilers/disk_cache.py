"""Compiled kernels on disk, a file each. A file that is missing or damaged is simply a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import tempfile
import warnings
from functools import cache
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size

_OURS = re.compile(r"[0-9a-f]{40}(\.\w+)?|tmp\w+\.partial")
"""The names of entries and of unfinished writes. The folder may be one that others use too."""


def directory() -> Path:
    chosen = os.environ.get("GRAPHCORE_CACHE_DIR") or platformdirs.user_cache_dir("graphcore")
    return Path(chosen).expanduser() / "kernels"


def read(key: str) -> bytes | None:
    try:
        entry = (directory() / key).read_bytes()
    except OSError:
        return None
    digest, payload = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return payload if digest == _digest(key, payload) else None


def write(key: str, payload: bytes) -> None:
    _replace(key, _digest(key, payload) + payload)


def show(name: str, text: str) -> None:
    """Leaves `text` among the entries, for people and debuggers to read."""
    with contextlib.suppress(OSError):
        if (directory() / name).read_bytes() == text.encode():
            return
    _replace(name, text.encode())


def entries() -> dict[Path, int]:
    """Each file of the cache, with its size in bytes."""
    found = {}
    with contextlib.suppress(FileNotFoundError):
        for path in directory().iterdir():
            # Another process may rename or remove it meanwhile.
            with contextlib.suppress(FileNotFoundError):
                if _OURS.fullmatch(path.name) and path.is_file():
                    found[path] = path.stat().st_size
    return found


def clear() -> dict[Path, int]:
    """Removes the entries, and returns them. Running programs keep the kernels that they have."""
    found = entries()
    for path in found:
        path.unlink(missing_ok=True)
    return found


def _replace(name: str, content: bytes) -> None:
    """Readers see the whole file or none of it, however many processes write it at once."""
    folder, partial = directory(), None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(".partial", dir=folder)
        with os.fdopen(handle, "wb") as file:
            file.write(content)
        os.replace(partial, folder / name)
    except OSError as error:
        _warn_once(folder, error.strerror)
        with contextlib.suppress(OSError):
            if partial:
                os.unlink(partial)


def _digest(key: str, payload: bytes) -> bytes:
    """It covers the key, so that an entry under another's name is refused too."""
    return hashlib.sha256(key.encode() + payload).digest()


@cache
def _warn_once(folder: Path, reason: str | None) -> None:
    message = f"kernels cannot be cached in {folder} ({reason}); set GRAPHCORE_CACHE_DIR"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
