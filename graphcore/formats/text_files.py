"""Reads a text file in the encodings that editors and spreadsheets save."""

from __future__ import annotations

import codecs
from pathlib import Path

from graphcore.formats.errors import FormatError, file_errors
from graphcore.formats.limits import check_file


def read_text(path: Path, limit: int) -> str:
    """UTF-8 or UTF-16. Another encoding's bytes, harmless in a comment, become lone surrogates."""
    check_file(path, limit)
    with file_errors("read", path):
        content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    else:
        text = content.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise FormatError(f"{path} is not a text file: it holds binary data")
    return text
