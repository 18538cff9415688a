"""Reads and writes safetensors files: named arrays, and a table of text."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from graphcore.arrays import with_plain_bools
from graphcore.formats.errors import FormatError, file_errors
from graphcore.formats.files import replacing
from graphcore.formats.limits import check_file
from graphcore.ir.dtypes import SHORT_NAMES, Array, DType
from graphcore.ir.errors import UsageError

_DTYPES = {name.upper(): dtype for dtype, name in SHORT_NAMES.items()}

_PICKLE = "it is a pickle or a zip archive, which is never loaded; convert it to safetensors"
_LOOKALIKES = {
    b"PK\x03\x04": _PICKLE,
    b"\x80\x02": _PICKLE,
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the file with `git lfs pull`",
}
"""What files start with that are often taken for safetensors."""


class Stored(NamedTuple):
    """An array that has not been read yet."""

    shape: tuple[int, ...]
    dtype: DType | str
    """The file's own name for it, if graphs have no such dtype."""
    read: Callable[[], Array]


class TensorFile(NamedTuple):
    arrays: dict[str, Stored]
    metadata: dict[str, str]


def write_tensors(path: Path, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    """Replaces `path` atomically."""
    for name in arrays:
        if name == "__metadata__" or re.search("[\ud800-\udfff]", name):
            raise UsageError(f"safetensors cannot hold the name {name!r}")
    # The library copies raw memory, whatever its order. `ascontiguousarray` would make 0-d 1-d.
    ordered = {name: np.asarray(with_plain_bools(x), order="C") for name, x in arrays.items()}
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(ordered, draft, dict(metadata))
        except safetensors.SafetensorError as error:
            if code := re.search(r"\(os error (\d+)\)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
            raise OSError(str(error)) from None


@contextmanager
def open_tensors(path: Path) -> Iterator[TensorFile]:
    """Checks the file's layout. Its arrays can be read until the block ends."""
    check_file(path)
    with file_errors("read", path):
        with path.open("rb") as raw:
            start = raw.read(max(map(len, _LOOKALIKES)))
        try:
            # A mapped file would count twice in memory, and end the process if it were cut short.
            file: Any = safetensors.safe_open(path, "numpy", backend="pread")
        except safetensors.SafetensorError as error:
            known = (reason for magic, reason in _LOOKALIKES.items() if start.startswith(magic))
            reason = next(known, f"it is cut short, damaged or of another kind ({error})")
            raise FormatError(f"{path} is not a safetensors file: {reason}") from None

    def read(name: str) -> Array:
        with file_errors("read", path):
            try:
                return np.asarray(file.get_tensor(name))
            except safetensors.SafetensorError as error:
                raise OSError(str(error)) from None

    def stored(name: str) -> Stored:
        header = file.get_slice(name)
        dtype = _DTYPES.get(header.get_dtype(), header.get_dtype())
        return Stored(tuple(header.get_shape()), dtype, partial(read, name))

    with file:
        yield TensorFile({name: stored(name) for name in file.offset_keys()}, file.metadata() or {})
