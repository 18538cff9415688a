"""The folders in which files are written, and the removal of those that a killed writer left.

A writer holds a lock on a file in its folder. The system drops the lock when the process ends,
which tells a dead writer from a live one across containers and hosts, as a process id would not.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_PREFIX, _SUFFIX, _LOCK = ".graphcore-", ".partial", "lock"

MAX_IDLE_SECONDS = 3600
"""A folder with no lock is a dead writer's once nothing in it has changed for this long."""


@contextmanager
def draft_in(parent: Path) -> Iterator[Path]:
    """Gives the path for a new file, in a folder that is removed when the block ends."""
    for folder in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError):  # It is in use, another user's, or gone already.
            if _is_abandoned(folder):
                shutil.rmtree(folder)
    # `TemporaryDirectory` would also remove it at the exit of a child that is forked meanwhile.
    folder = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, parent))
    try:
        # It gets its name only once it is locked, so that nobody finds it free.
        with (unnamed := folder / "new").open("wb") as file:
            with suppress(OSError):  # Not every file system has locks.
                _lock(file)
                unnamed.rename(folder / _LOCK)
            yield folder / "draft"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _is_abandoned(folder: Path) -> bool:
    """Raises `OSError` if a writer holds the folder's lock."""
    if (folder / _LOCK).exists():
        with (folder / _LOCK).open("r+b") as file:
            _lock(file)
        return True
    changed = max(path.stat().st_mtime for path in [folder, *folder.iterdir()])
    return time.time() - changed > MAX_IDLE_SECONDS


def _lock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        raise OSError("there is no flock")
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
