"""The checksums of a safetensors file, which are two entries in its metadata.

Between them they cover every byte. Each shows that the other has to be there, so a file with a
damaged key does not pass for one that never had checksums.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import xxhash

from graphcore.formats.errors import FormatError

HEADER_KEY, ARRAYS_KEY = "graphcore.checksum.header", "graphcore.checksum.arrays"

PLACEHOLDER = "0" * 16
"""What stands for the header's checksum while the header is hashed."""

CHUNK_BYTES = 1 << 22
"""Hashed while it is in the cache. Each smaller one would cost another wait for the GIL."""


def chunks(data: memoryview) -> Iterator[memoryview]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def hashed(parts: Iterable[memoryview]) -> bytes:
    """Hashes an array that comes in parts."""
    state = xxhash.xxh3_64()
    for part in parts:
        state.update(part)
    return state.digest()


def with_checksums(metadata: Mapping[str, str], hashes: Iterable[bytes]) -> dict[str, str]:
    """Adds the checksums to `metadata`, far apart so that one burst error cannot hit both."""
    return {HEADER_KEY: PLACEHOLDER, **metadata, ARRAYS_KEY: _combined(hashes)}


def with_header_checksum(header: bytes) -> bytes:
    """Returns `header` with its checksum in place of the placeholder."""
    return header.replace(PLACEHOLDER.encode(), xxhash.xxh3_64_hexdigest(header).encode(), 1)


def checked_header(path: Path, header: bytes, metadata: dict[str, str]) -> str | None:
    """Takes the checksums out of `metadata`, and returns the arrays'. None if there are none."""
    own, arrays = metadata.pop(HEADER_KEY, None), metadata.pop(ARRAYS_KEY, None)
    if own is None and arrays is None:
        return None
    if not own or own != xxhash.xxh3_64_hexdigest(
        header.replace(own.encode(), PLACEHOLDER.encode(), 1)
    ):
        raise _damaged(path, "header")
    return arrays


def check_arrays(path: Path, hashes: Iterable[bytes], checksum: str) -> None:
    if _combined(hashes) != checksum:
        raise _damaged(path, "arrays")


def _combined(hashes: Iterable[bytes]) -> str:
    """Hashes the arrays' hashes. Each has its own, so that they can be read in any order."""
    return xxhash.xxh3_64_hexdigest(b"".join(hashes))


def _damaged(path: Path, part: str) -> FormatError:
    return FormatError(
        f"{path} is damaged: the checksum of its {part} does not match, so nothing was loaded; "
        "use another copy or, if you changed it on purpose, drop the entries graphcore.checksum.* "
        "from its metadata"
    )
