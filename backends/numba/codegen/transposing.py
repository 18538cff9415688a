"""The routine that transposes a strip of a matrix, in squares that are shuffled in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphcore.backends.numba.llvm import maskless, storage
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.loops import lanes_below
from graphcore.backends.numba.llvm.pointers import Block, Pointer
from graphcore.backends.numba.llvm.values import Integer, Value, lesser, sequence
from graphcore.ir import dtypes
from graphcore.ir.dtypes import DType

SEGMENT_BYTES = 16
"""Before AVX-512, a shuffle is cheap only within these, or of these as wholes."""


def transpose_strip(
    f: Function,
    target: Block,
    source: Block,
    rows: Integer,
    columns: Integer,
    lanes: int,
    dtype: DType | None = None,
) -> None:
    """Transposes up to `lanes` rows of `source`, which holds `dtype`, and widens them from 16 bits.

    It writes whole squares, so `target` needs room to be rounded up to `lanes` both ways.
    """
    routine = _Transposer(source.start.dtype if dtype is None else dtype, lanes)
    f.call(routine, target.start, source.start, target.pitch, source.pitch, rows, columns)


@dataclass(frozen=True)
class _Transposer:
    dtype: DType
    lanes: int

    @property
    def name(self) -> str:
        return f"transpose_{self.dtype}_{self.lanes}"

    def emit(self, module: LlvmModule, /) -> None:
        f, lanes = Function(module, pointers=2, integers=4), self.lanes
        (start, first), (target_pitch, source_pitch, rows, columns) = f.pointers, f.integers
        target = Block(start.to(dtypes.compute_dtype(self.dtype)), target_pitch)
        source = Block(first.to(storage.stored_dtype(self.dtype)), source_pitch)
        starts = [source.at(lesser(row, rows - 1)) for row in range(lanes)]
        whole = columns - columns % lanes
        for begin, end, is_last in (0, whole, False), (whole, columns, True):
            with f.loop(begin, end, lanes) as column:
                mask = lanes_below(f, columns - whole, lanes) if is_last else None
                square = [_load(f, row + column, lanes, mask) for row in starts]
                place = target.at(column)
                for vector in _transposed([storage.decoded(row, self.dtype) for row in square]):
                    place.store(vector)
                    place += target_pitch
        f.finish()


def _load(f: Function, start: Pointer, lanes: int, mask: Value | None) -> Value:
    if f.target.masks or mask is None:
        return start.load(lanes, mask)
    return maskless.gather(f, start, sequence(f.builder, range(lanes), dtypes.INT64), mask)


def _transposed(rows: Sequence[Value]) -> list[Value]:
    """Transposes a square of vectors, by shuffles that are each one instruction.

    Small squares are transposed inside the segments of the vectors, and then change places.
    """
    size, rows = len(rows), list(rows)
    side = min(SEGMENT_BYTES // rows[0].dtype.itemsize, size)
    low = [at - at % side + at % side // 2 + size * (at % 2) for at in range(size)]
    halves = low, [at + side // 2 for at in low]
    for _ in range(side.bit_length() - 1):
        firsts = (at for at in range(size) if at % side < side // 2)
        rows = [rows[at].shuffled(half, rows[at + side // 2]) for at in firsts for half in halves]
    while side < size:
        low = [at - side + size if at & side else at for at in range(size)]
        halves = low, [at + side for at in low]
        rows = [
            rows[at & ~side].shuffled(halves[bool(at & side)], rows[at | side])
            for at in range(size)
        ]
        side *= 2
    return rows
