"""Reads and writes safetensors files: named arrays, and their metadata."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from threading import Thread
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors

from graphcore.errors import UsageError
from graphcore.formats import checksums
from graphcore.formats.errors import FormatError, file_errors
from graphcore.formats.files import check_file, replacing
from graphcore.ir.dtypes import SHORT_NAMES, Array, DType
from graphcore.ir.limits import check
from graphcore.language.arrays import with_plain_bools
from graphcore.runtime.variables import aligned_empty

MAX_HEADER_BYTES = 10**8
"""The most that the safetensors library reads."""

_LENGTH_BYTES = 8
"""A file starts with the length of its JSON, which is padded to a multiple of this too."""

_METADATA = "__metadata__"
_DTYPES = {name.upper(): dtype for dtype, name in SHORT_NAMES.items()}

_PICKLE = "it is a pickle or a zip archive, which is never loaded; convert it to safetensors"
_OTHER_MAGICS = {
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
    is_weak: bool = False
    """Whether it is Python's numbers, which take the dtype of what they are loaded into."""


def write_tensors(path: Path, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    """Replaces `path` atomically, by a file with checksums.

    The library's writer has no place to hash the data, and orders the metadata at random.
    """
    for name in arrays:
        if name == _METADATA or re.search("[\ud800-\udfff]", name):
            raise UsageError(f"safetensors cannot hold the name {name!r}")
    # The widest go first, so that each is aligned for a reader that maps the file.
    ordered = dict(sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])))
    header_bytes = len(_header(ordered, checksums.with_checksums(metadata, [])))
    check(f"{path}: the size of the names and the metadata", header_bytes, MAX_HEADER_BYTES)
    with replacing(path) as temp, temp.open("wb") as file:
        file.seek(header_bytes)
        hashes = [checksums.hashed(_write_chunks(file, array)) for array in ordered.values()]
        file.seek(0)
        header = _header(ordered, checksums.with_checksums(metadata, hashes))
        file.write(checksums.with_header_checksum(header))


def _write_chunks(file: BinaryIO, array: Array) -> Iterator[memoryview]:
    """Writes `array`, and yields each chunk while it is still in the cache."""
    for chunk in checksums.chunks(_bytes_of(np.ascontiguousarray(with_plain_bools(array)))):
        file.write(chunk)
        yield chunk


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _header(arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> bytes:
    """Returns all that comes before the data of `arrays`."""
    entries: dict[str, Any] = {_METADATA: metadata}
    end = 0
    for name, array in arrays.items():
        start, end = end, end + array.nbytes
        dtype = SHORT_NAMES[array.dtype].upper()
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


@contextmanager
def open_tensors(path: Path) -> Iterator[TensorFile]:
    """Opens a file and checks its header. Its arrays can be read until the block ends.

    Their checksum is checked then, so change nothing by them within the block.
    """
    check_file(path)
    with ExitStack() as opened:
        with file_errors("read", path):
            # A save may replace the file between the library's look at it and ours.
            while True:
                file, second = (opened.enter_context(path.open("rb")) for _ in range(2))
                _check_format(path, file)
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    break
            reader = TensorFile(path, file, second)
        opened.callback(reader.close)
        yield reader
        reader.check_arrays()


def _check_format(path: Path, file: BufferedReader) -> None:
    """Has the library check the header's form, and that the arrays fill the rest of the file."""
    try:
        with safetensors.safe_open(path, "numpy", backend="pread"):
            pass
    except safetensors.SafetensorError as error:
        known = (reason for magic, reason in _OTHER_MAGICS.items() if file.peek().startswith(magic))
        reason = next(known, f"it is cut short, damaged or of another kind ({error})")
        raise FormatError(f"{path} is not a safetensors file: {reason}") from None


class TensorFile:
    """Reads the arrays of a file whose header is valid, and hashes them if it has checksums.

    A mapped file would count twice in memory, and end the process if it were cut short.
    """

    def __init__(self, path: Path, file: BufferedReader, second: BufferedReader) -> None:
        """Reads the header. `second` is the same file again, for the thread that `skip` starts."""
        length = file.read(_LENGTH_BYTES)
        text = file.read(int.from_bytes(length, "little"))
        try:
            entries = json.loads(text)
            self.metadata: dict[str, str] = entries.pop(_METADATA, None) or {}
            self.arrays = {name: self._stored(name, entry) for name, entry in entries.items()}
        except (ValueError, TypeError, RecursionError):  # The library takes some odd forms too.
            raise FormatError(
                f"{path} is not a safetensors file: its header is malformed"
            ) from None
        self._checksum = checksums.checked_header(path, length + text, self.metadata)
        self._offsets: dict[str, list[int]] = {n: e["data_offsets"] for n, e in entries.items()}
        self._path, self._file, self._spare, self._start = path, file, second, file.tell()
        self._hashes: dict[str, bytes] = {}
        self._skipped: list[str] = []
        self._thread = Thread(target=self._hash_skipped)

    def skip(self, names: Iterable[str]) -> None:
        """Starts to hash the arrays that will not be read, in a thread. Call it once at most."""
        self._skipped = list(self.arrays.keys() & names)
        if self._skipped and self._checksum is not None:
            with suppress(RuntimeError):  # Python starts no thread while it exits.
                self._thread.start()

    def check_arrays(self) -> None:
        """Raises if any array is damaged, whether or not it has been read."""
        if self._checksum is not None:
            self._wait()
            with file_errors("read", self._path):
                known = self._hashes
                hashes = (known.get(name) or self._hash(self._file, name) for name in self.arrays)
                checksums.check_arrays(self._path, hashes, self._checksum)

    def close(self) -> None:
        self._skipped.clear()
        self._wait()

    def _wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def _hash_skipped(self) -> None:
        with suppress(OSError):  # `check_arrays` hashes what is left, and reports the error.
            for name in self._skipped:
                self._hashes[name] = self._hash(self._spare, name)

    def _stored(self, name: str, entry: Mapping[str, Any]) -> Stored:
        shape, dtype = tuple(entry["shape"]), _DTYPES.get(entry["dtype"], entry["dtype"])
        return Stored(shape, dtype, partial(self._read, name, shape, dtype))

    def _read(self, name: str, shape: tuple[int, ...], dtype: DType) -> Array:
        array = aligned_empty(shape, dtype)
        with file_errors("read", self._path):
            self._seek(self._file, name)
            if self._checksum is None:
                _read_into(self._file, _bytes_of(array))
            else:
                chunks = checksums.chunks(_bytes_of(array))
                self._hashes[name] = checksums.hashed(_read_into(self._file, x) for x in chunks)
        return array

    def _hash(self, file: BufferedReader, name: str) -> bytes:
        """Hashes an array that nothing needs, through one buffer."""
        size = self._seek(file, name)
        buffer = np.empty(min(size, checksums.CHUNK_BYTES), np.uint8).data
        starts = range(0, size, checksums.CHUNK_BYTES)
        return checksums.hashed(_read_into(file, buffer[: size - start]) for start in starts)

    def _seek(self, file: BufferedReader, name: str) -> int:
        """Goes to the start of an array, and returns its size in bytes."""
        start, end = self._offsets[name]
        file.seek(self._start + start)
        return end - start


def _read_into(file: BufferedReader, chunk: memoryview) -> memoryview:
    if file.readinto(chunk) < len(chunk):
        raise OSError("it was cut short while it was read")
    return chunk
