"""The errors of reading and writing files."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphcore.errors import GraphError


class FileError(GraphError, OSError):
    """The system cannot read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """A file, or its folder, does not exist."""


class FormatError(GraphError, ValueError):
    """A file is damaged, or is of another kind."""


class UnsupportedError(FormatError):
    """A model may be valid, but needs something that graphs do not have."""


class MismatchError(GraphError, ValueError):
    """What a file holds does not fit what it is to be loaded into."""


@contextmanager
def file_errors(verb: str, path: Path | str) -> Iterator[None]:
    """Turns the system's errors into ours, which name `path` rather than a temporary file."""
    try:
        yield
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        # Windows has several wordings for a file that is missing.
        reason = os.strerror(errno.ENOENT) if error.errno == errno.ENOENT else error.strerror
        ours = kind(f"cannot {verb} {path}: {reason or error}")
        ours.errno = error.errno
        raise ours from None


_MALFORMED = ArithmeticError, LookupError, TypeError, ValueError
"""What a rule raises on attributes of the right types, but the wrong lengths or ranges."""


@contextmanager
def located(place: str, malformed: tuple[type[Exception], ...] = _MALFORMED) -> Iterator[None]:
    """Prefixes each error with `place`, and reports it as a fault of the model."""
    try:
        yield
    except GraphError as error:
        if not isinstance(error, FormatError | OSError):
            raise FormatError(f"{place}: {error.message}") from None
        error.args, error.source = (f"{place}: {error.message}",), None
        raise
    except malformed as error:
        raise FormatError(f"{place}: it is malformed ({error!r:.300})") from error
