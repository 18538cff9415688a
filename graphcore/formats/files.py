"""Checks paths, and writes atomically: a reader finds the old file or the new, never a part."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from graphcore.errors import DTypeError, UsageError
from graphcore.formats.errors import file_errors
from graphcore.formats.temp_files import temp_file_for
from graphcore.ir.limits import check
from graphcore.runtime.windows_files import once_closed

PathLike: TypeAlias = str | os.PathLike[str]

MAX_FILE_BYTES = 2**40
"""A file with weights in it."""

MAX_TEXT_BYTES = 2**26
"""A graph's text, which is parsed in Python. Large arrays belong beside it, in a `.gxb` file."""


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"a path is a string or a Path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise UsageError(f"{text!r} is not a path")
    return Path(os.path.expanduser(text))


def check_file(path: Path, limit: int = MAX_FILE_BYTES) -> None:
    """Refuses a file that is too large, and a pipe or a device, which might never end."""
    with file_errors("read", path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is a folder" if path.is_dir() else "it is not a regular file")
    check(f"{path}: the size in bytes", status.st_size, limit)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary file, which replaces `path` atomically if the block does not raise."""
    with file_errors("write", path):
        target = Path(os.path.realpath(path))  # So that a link stays one.
        if target.exists() and not target.is_file():
            raise OSError("it is a folder" if target.is_dir() else "it is not a regular file")
        if sys.platform == "win32" and target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
        with temp_file_for(target) as temp:
            temp.touch()
            yield temp
            # Else a power cut could leave the new name on data that never reached the disk.
            _fsync(temp, os.O_RDWR)
            if target.exists():
                shutil.copymode(target, temp)
            once_closed(lambda: temp.replace(target))
        with suppress(OSError):  # Not every system can flush a folder.
            _fsync(target.parent, os.O_RDONLY)


def _fsync(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
