"""Paths, and atomic writes: a reader finds the old file or the new one, never a part."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from graphcore.errors import DTypeError, UsageError
from graphcore.formats.drafts import draft_for
from graphcore.formats.errors import file_errors

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"a path is a string or a Path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise UsageError(f"{text!r} is not a path")
    return Path(os.path.expanduser(text))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write. It takes the place of `path` once the block ends, if that is well."""
    with file_errors("write", path):
        target = Path(os.path.realpath(path))  # So that a link stays one.
        if target.exists() and not target.is_file():
            raise OSError("it is a folder" if target.is_dir() else "it is not a regular file")
        with draft_for(target) as draft:
            draft.touch()
            yield draft
            # Else a power cut could leave the new name on data that never reached the disk.
            _flush(draft, os.O_RDWR)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        with suppress(OSError):  # Not every system can flush a folder.
            _flush(target.parent, os.O_RDONLY)


def _flush(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
