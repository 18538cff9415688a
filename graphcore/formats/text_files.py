"""Turns a file's bytes into text, in the encodings that editors and spreadsheets save."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from graphcore.formats.errors import FormatError, file_errors
from graphcore.runtime.locks import importing

_UNICODE = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
_WINDOWS = *(f"cp{page}" for page in (874, 932, 949, 950, *range(1250, 1259))), "gb18030"


def encoding_of(content: bytes) -> str | None:
    """Returns the name of the codec that reads `content`, or None if it is binary data."""
    with importing:
        import chardet  # Most programs read no text, and should not wait for it.

    found = chardet.detect(
        content.replace(b"\x1b", b" "),  # A terminal's colour codes would count as binary.
        max_bytes=len(content) + 1,  # The first accent may come late.
        include_encodings=_UNICODE + _WINDOWS,
        no_match_encoding=None,
        compat_names=False,
    )
    return found["encoding"]


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Opens a text file to read. Every kind of line ending becomes a newline."""
    with file_errors("read", path):
        if (encoding := encoding_of(path.read_bytes())) is None:
            raise FormatError(f"{path} is not a text file: it holds binary data")
        try:
            with path.open(encoding=encoding) as file:
                yield file
        except UnicodeDecodeError as error:
            raise FormatError(f"{path} is damaged {encoding} text: {error.reason}") from None


def read_text(path: Path) -> str:
    """Reads the whole of a text file."""
    with open_text(path) as file:
        return file.read()
