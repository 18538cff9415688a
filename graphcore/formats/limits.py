"""The most that a file may hold, the IR's limits included. Each is well above what models need."""

from __future__ import annotations

import stat
from pathlib import Path

from graphcore.formats.errors import file_errors
from graphcore.ir.limits import (
    MAX_NESTING,
    MAX_NODES,
    MAX_RANK,
    MAX_TENSOR_BYTES,
    check,
    check_spec,
)

__all__ = [
    "MAX_FILE_BYTES",
    "MAX_NESTING",
    "MAX_NODES",
    "MAX_RANK",
    "MAX_TENSOR_BYTES",
    "MAX_TEXT_BYTES",
    "check",
    "check_file",
    "check_spec",
]

MAX_FILE_BYTES = 2**40
"""A file with weights in it."""

MAX_TEXT_BYTES = 2**26
"""A graph's text, which is parsed in Python. Large arrays belong beside it, in a `.gxb` file."""


def check_file(path: Path, limit: int = MAX_FILE_BYTES) -> None:
    """Refuses a file that is too large, and a pipe or a device, which might never end."""
    with file_errors("read", path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is a folder" if path.is_dir() else "it is not a regular file")
    check(f"{path}: the size in bytes", status.st_size, limit)
