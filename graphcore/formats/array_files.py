"""Reads and writes the files that hold a call's arrays: `.npy`, `.npz` and `.safetensors`."""

from __future__ import annotations

import math
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TypeAlias

from numpy.lib import format as npy

from graphcore.errors import GraphError, UsageError
from graphcore.formats.errors import FormatError, file_errors
from graphcore.formats.files import check_file, replacing
from graphcore.formats.tensor_files import Stored, open_tensors, write_tensors
from graphcore.ir.dtypes import BFLOAT16, FLOAT32, Array, DType
from graphcore.ir.limits import MAX_TENSOR_BYTES, check
from graphcore.language.arrays import with_plain_bools

SUFFIXES = (".npy", ".npz", ".safetensors")

HeaderCheck: TypeAlias = Callable[[tuple[int, ...], DType], None]
"""Sees an array's shape and dtype before it is allocated, and raises to refuse it."""

Readers: TypeAlias = Mapping[str, Callable[[HeaderCheck], Array]]


@contextmanager
def open_arrays(path: Path) -> Iterator[Readers]:
    """Yields a reader for each array, by its name. That of a `.npy` file is named ""."""
    check_file(path)
    if path.suffix.lower() == ".safetensors":
        with open_tensors(path) as tensors:
            yield {name: partial(_read_stored, path, each) for name, each in tensors.arrays.items()}
        return
    with file_errors("read", path):
        file = path.open("rb")
    with file:
        if path.suffix.lower() == ".npy":
            yield {"": partial(_read_npy, path, lambda: file, path.stat().st_size)}
            return
        with _decoding(path):
            archive = zipfile.ZipFile(file)
        yield {
            entry.filename.removesuffix(".npy"): partial(
                _read_npy, path, partial(archive.open, entry), entry.file_size
            )
            for entry in archive.infolist()
        }


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (GraphError, MemoryError):
        raise
    except Exception as error:  # NumPy, zipfile and each decompressor have errors of their own.
        reason = " ".join(str(error).split())[:200]
        raise FormatError(f"{path} is cut short, damaged or of another kind: {reason}") from None


def _read_npy(
    path: Path, opened: Callable[[], IO[bytes]], size: int, check_header: HeaderCheck
) -> Array:
    """Reads an array once its header is checked, since NumPy allocates whatever that claims."""
    with _decoding(path):
        file = opened()
        file.seek(0)
        first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
        if dtype.hasobject:
            raise FormatError(f"{path} holds pickled objects, which are never loaded")
        if dtype.kind not in "biuf":
            raise FormatError(f"{path} must hold real numbers or bools, not {dtype}")
        nbytes = math.prod(shape) * dtype.itemsize
        check(f"{path}: the size of an array in bytes", nbytes, MAX_TENSOR_BYTES)
        if nbytes > size - file.tell():
            raise FormatError(f"{path} is cut short: it lacks the data of a shape {list(shape)}")
        if nbytes < size - file.tell():  # As after several calls of `np.save` on one open file.
            raise FormatError(f"{path} holds more than one array; save them with np.savez")
        check_header(shape, dtype)
        file.seek(0)
        return with_plain_bools(npy.read_array(file, allow_pickle=False))


def _read_stored(path: Path, stored: Stored, check_header: HeaderCheck) -> Array:
    if isinstance(stored.dtype, str):
        raise FormatError(f"{path} has the dtype {stored.dtype}, which graphs cannot hold")
    check_header(stored.shape, stored.dtype)
    with _decoding(path):
        return with_plain_bools(stored.read())


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Replaces `path` atomically. NumPy's formats have no bfloat16, so there it is widened."""
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        write_tensors(path, arrays, {})
        return
    plain = {name: x.astype(FLOAT32) if x.dtype == BFLOAT16 else x for name, x in arrays.items()}
    with replacing(path) as temp:
        if suffix == ".npy":
            [array] = plain.values()
            with temp.open("wb") as file:
                npy.write_array(file, array)
            return
        # `np.savez` takes names as keywords, and so not one such as "file".
        with zipfile.ZipFile(temp, "w") as archive:
            for name, array in plain.items():
                if "\0" in name or name.encode(errors="replace").decode() != name:
                    raise UsageError(f"a .npz file cannot hold the name {name!r}")
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    npy.write_array(entry, array)
