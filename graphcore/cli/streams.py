"""Where `graphc` writes: results to standard output or a file, and reports to standard error."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import typer
from rich.console import Console
from rich.table import Column, Table

from graphcore.errors import GraphError, UsageError
from graphcore.formats import array_files
from graphcore.formats.errors import file_errors
from graphcore.formats.files import replacing
from graphcore.formats.text_files import encoding_of

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_BROKEN_PIPE = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)

UNWRAPPED_WIDTH = 1000
"""The width of a table that goes to a file or a pipe, where a row should stay on one line."""

BINARY_SUFFIXES = (".gxb", ".onnx", ".pt2", *array_files.SUFFIXES)

SAMPLED_BYTES = 4096
"""How much of a file tells whether it is text: weights do not pass for UTF-8 for so long."""

REPLACEABLE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16")
"""Weights can pass for text in a code page, or for UTF-16 without a BOM."""


def write_result(text: str, output: Path | None = None, source: Path | None = None) -> None:
    """Writes to `output` atomically, or else to standard output. It never replaces `source`."""
    check_not_source(output, source)
    if output and output != Path("-"):
        _write_file(output, text.encode(errors="backslashreplace"))
    else:
        with file_errors("write", "standard output"):
            _write(sys.stdout, text)


def check_not_source(output: Path | None, *read: Path | None) -> None:
    """Refuses an `output` that would replace one of the files that a command has read."""
    for path in read:
        if output and path and os.path.exists(output) and os.path.samefile(output, path):
            raise UsageError(f"cannot write {output}: it is the source")


def is_terminal(output: Path | None) -> bool:
    """Whether a result goes to a screen, to be read by a person."""
    return output is None and sys.stdout.isatty()


def report(text: str) -> None:
    _write(sys.stderr, text)


def report_error(error: GraphError) -> None:
    # With no line of the user's at fault, an error takes the line that called our command.
    framework = Path(typer.__file__).parent
    is_ours = error.source and Path(error.source.file).is_relative_to(framework)
    report(f"error: {printable(error.message if is_ours else str(error))}\n")


def printable(text: str) -> str:
    """Escapes the control characters in `text`, which could drive a terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def format_table(columns: list[Column], rows: list[list[str]], stream: TextIO) -> str:
    """Lays out a table for `stream`. Its cells are plain text, never markup."""
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    width = None if stream.isatty() else UNWRAPPED_WIDTH
    console = Console(file=stream, width=width, markup=False, emoji=False, highlight=False)
    with console.capture() as capture:
        console.print(table)
    return "".join(f"{line.rstrip()}\n" for line in capture.get().splitlines())


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Sends to standard error all that the block prints, from C and from subprocesses too."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        # Python flushes again as it exits, so what is still buffered needs somewhere to go.
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), stream.fileno())
        # A reader that leaves early, as `head` does, has all that it wanted.
        if error.errno not in _BROKEN_PIPE:
            raise


def _write_file(path: Path, content: bytes) -> None:
    with file_errors("write", path):
        if path.is_dir():  # Windows would say that permission is denied.
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.exists() and not path.is_file():
            path.write_bytes(content)  # A device or a pipe has to be written, not replaced.
            return
        is_binary = path.exists() and not _is_text(path)
    # These may be a model's weights, which ONNX keeps in files of any name.
    if path.suffix.lower() in BINARY_SUFFIXES:
        raise UsageError(f"cannot write {path}: the result is text, and not a {path.suffix} file")
    if is_binary:
        raise UsageError(f"cannot write {path}: text would replace the binary data that it holds")
    with replacing(path) as temp:
        temp.write_bytes(content)


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(SAMPLED_BYTES)
    encoding = encoding_of(start)
    return encoding in REPLACEABLE_ENCODINGS and "\0" not in start.decode(encoding, "ignore")
