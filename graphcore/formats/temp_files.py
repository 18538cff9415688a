"""Makes the temporary files of atomic writes, and removes those that a killed writer left.

A folder's name comes from the target's, so a save finds those of earlier saves with no search.
A writer holds a lock on a file in its folder. The system drops the lock when the process ends,
which tells a dead writer from a live one across containers and hosts, as a process id would not.
On Windows, to have the file open is to hold its lock, since nobody can delete it meanwhile.
"""

from __future__ import annotations

import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count, takewhile
from pathlib import Path

import xxhash

from graphcore.runtime.windows_files import once_closed

_LOCK = "lock"
"""Whoever deletes it, while holding it, is the one to remove its folder."""

_FOLDER_MODE = 0o777 if sys.platform == "win32" else 0o700
"""On Windows a file would inherit a private folder's permissions, and keep them when moved."""

MAX_IDLE_SECONDS = 3600
"""A folder with no lock is a dead writer's once nothing in it has changed for this long."""


@contextmanager
def temp_file_for(target: Path) -> Iterator[Path]:
    """Yields the path for a new file, in a folder that is removed when the block ends."""
    for folder in takewhile(os.path.lexists, _folders(target)):
        with suppress(OSError):  # It is in use, another user's, or gone already.
            if _claim_abandoned(folder):
                once_closed(partial(shutil.rmtree, folder))
    for folder in _folders(target):
        with suppress(FileExistsError):
            folder.mkdir(_FOLDER_MODE)
            break
    with _held(folder):
        # A writer that is wrongly taken for dead must not find its successor's file.
        yield folder / uuid.uuid4().hex


def _folders(target: Path) -> Iterator[Path]:
    """Yields a folder's path for each concurrent writer. A hash keeps the names short."""
    digest = xxhash.xxh3_64_hexdigest(os.fsencode(target.name))
    return (target.with_name(f".graphcore-{digest}-{number}.partial") for number in count())


def _claim_abandoned(folder: Path) -> bool:
    """Whether the caller is to remove `folder`. Raises `OSError` if a writer holds its lock."""
    if (lock := folder / _LOCK).exists():
        return _claim(lock)
    changed = max(path.stat().st_mtime for path in [folder, *folder.iterdir()])
    return time.time() - changed > MAX_IDLE_SECONDS


if sys.platform == "win32":

    @contextmanager
    def _held(folder: Path) -> Iterator[None]:
        """Holds the lock of `folder` during the block, and then removes the folder."""
        try:
            with (folder / _LOCK).open("wb"):
                yield
        finally:
            with suppress(OSError):  # Another writer may be first, now that the lock is free.
                once_closed(partial(_claim, folder / _LOCK))
                once_closed(partial(shutil.rmtree, folder))

    def _claim(lock: Path) -> bool:
        lock.unlink()
        return True

else:
    import fcntl

    @contextmanager
    def _held(folder: Path) -> Iterator[None]:
        """Holds the lock of `folder` during the block, and then removes the folder."""
        try:
            # It gets its name only once it is locked, so that nobody finds it free.
            with (unnamed := folder / "new").open("wb") as file:
                with suppress(OSError):  # Not every file system has locks.
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    unnamed.rename(folder / _LOCK)
                try:
                    yield
                finally:
                    with suppress(OSError):
                        (folder / _LOCK).unlink()
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _claim(lock: Path) -> bool:
        with lock.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if is_same := os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                lock.unlink()
        return is_same
