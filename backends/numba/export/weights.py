"""The weights file: its layout, its writer, and the exported library's reader.

It is a `Header`, and then an image of the memory that holds the weights and the state, less the
arrays of zeros at its end.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from enum import IntEnum
from functools import reduce
from itertools import accumulate, dropwhile
from operator import xor
from typing import Any

import numpy as np
import xxhash

from graphcore.backends.numba.export.c_function import CFunction
from graphcore.backends.numba.export.interface import Instance, Status
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.pointers import BYTE, Pointer, pointer_at
from graphcore.backends.numba.llvm.values import Value, intrinsic
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.compilers.schedule.memory_plan import aligned
from graphcore.ir.dtypes import INT32, INT64, Array

MAGIC = int.from_bytes(b"GXEXPORT", "little")
UINT64 = np.dtype("uint64")
EOF = -1


class Header(IntEnum):
    MAGIC = 0
    MODEL = 1
    """A digest of the kernels, and of where each array is."""
    STORED_BYTES = 2
    CHECKSUM = 3
    """The image's XXH64."""
    PARITY = 4
    """The other words' exclusive or, which tells a damaged digest from another model's."""


class Image:
    """Lays arrays out in order, each on a cache line. The first line is spare, so none is empty."""

    def __init__(self, arrays: Mapping[Hashable, Array]) -> None:
        self._arrays = [np.ascontiguousarray(x).reshape(-1).view(BYTE) for x in arrays.values()]
        *starts, self.nbytes = accumulate(map(aligned, map(len, self._arrays)), initial=ALIGNMENT)
        self.offsets = dict(zip(arrays, starts, strict=True))

    def file(self, digest: int) -> list[Any]:
        """Returns the bytes of the file, in parts."""
        parts, checksum = list(self._stored()), xxhash.xxh64()
        for part in parts:
            checksum.update(part)
        header = MAGIC, digest, sum(map(len, parts)), checksum.intdigest()
        return [np.array([*header, reduce(xor, header)], UINT64).data, *parts]

    def _stored(self) -> Iterator[Any]:
        yield bytes(ALIGNMENT)
        for array in reversed([*dropwhile(lambda x: not x.any(), reversed(self._arrays))]):
            yield from (array.data, bytes(-len(array) % ALIGNMENT))


def emit_load(module: LlvmModule, allocate: CFunction, nbytes: int, digest: int) -> CFunction:
    """Defines `(instance, path)`, which reads a weights file into new memory of the instance."""
    read = _emit_read(module, allocate, nbytes, digest)
    f = CFunction(module, "load", "pp")
    instance, path = f.arguments
    file = f.c_call("fopen", path, "rbe")
    f.fail_if(file.equals(0), Status.UNREADABLE_FILE, "cannot read %s: %m", path)
    status = f.call(read, instance, path, file)
    f.c_call("fclose", file)
    f.finish(status)
    return f


def _emit_read(module: LlvmModule, allocate: CFunction, nbytes: int, digest: int) -> CFunction:
    f = CFunction(module, "read_weights", "ppp")
    instance, path, file = f.arguments

    def damaged_if(wrong: Value, reason: str) -> None:
        f.fail_if(wrong, Status.DAMAGED_WEIGHTS, f"%s {reason}", path)

    def is_short(to: Pointer, count: Value | int) -> Value:
        found = f.c_call("fread", to, 1, count, file)
        failed = f.c_call("ferror", file, result=INT32).differs(0)
        f.fail_if(failed, Status.UNREADABLE_FILE, "cannot read %s: %m", path)
        return found < count

    header = f.array(INT64, len(Header))
    damaged_if(is_short(header, len(Header) * INT64.itemsize), "is too short for a weights file")
    damaged_if(header[Header.MAGIC].differs(MAGIC), "is not the weights file of an export")
    parity = reduce(xor, map(header.__getitem__, Header))
    damaged_if(parity.differs(0), "is damaged: its header does not add up")
    f.fail_if(
        header[Header.MODEL].view(UINT64).differs(digest),
        Status.WRONG_WEIGHTS,
        "%s was exported from another model, for another target, or by another release",
        path,
    )
    stored = header[Header.STORED_BYTES]
    misfits = (stored <= 0) | (stored > nbytes) | (stored % ALIGNMENT).differs(0)
    damaged_if(misfits, "is damaged: its header gives an impossible length")
    instance[Instance.MEMORY] = memory = f.call(allocate, nbytes, stored)
    f.fail_if(memory.equals(0), Status.NO_MEMORY, f"cannot allocate {nbytes} bytes for the weights")
    damaged_if(is_short(pointer_at(memory), stored), "is damaged: it is cut short")
    damaged_if(f.c_call("fgetc", file, result=INT32).differs(EOF), "is damaged: it is too long")
    checksum = _xxh64(f, pointer_at(memory, UINT64), stored).view(INT64)
    damaged_if(checksum.differs(header[Header.CHECKSUM]), "is damaged: its checksum is wrong")
    f.finish(Status.OK)
    return f


_P1, _P2, _P3, _P4 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63


def _xxh64(f: CFunction, words: Pointer, nbytes: Value) -> Value:
    """Emits XXH64 with the seed 0, for a length that is a positive multiple of 32."""

    def rotated(x: Value, bits: int) -> Value:
        return intrinsic("fshl", x, x, bits)

    def mixed(total: Value | int, word: Value) -> Value:
        return rotated(word * _P2 + total, 31) * _P1

    lanes = [f.variable(f.constant(x % 2**64, UINT64)) for x in (_P1 + _P2, _P2, 0, -_P1)]
    with f.loop(0, nbytes // UINT64.itemsize, len(lanes)) as start:
        for at, lane in enumerate(lanes):
            lane.value = mixed(lane.value, words[start + at])
    ends = [lane.value for lane in lanes]
    total = reduce(Value.__add__, map(rotated, ends, (1, 7, 12, 18)))
    for end in ends:
        total = (total ^ mixed(0, end)) * _P1 + _P4
    total += nbytes.view(UINT64)
    total = (total ^ total >> 33) * _P2
    total = (total ^ total >> 29) * _P3
    return total ^ total >> 32
