"""Has a kernel's busiest loop prefetch memory for its other loops.

A softmax reads its row in one quick loop and writes it in another. Between them comes a slow one
that touches no new memory. Left alone, the arithmetic and the memory would take turns. It is the
same with a product's tiles and its epilogue.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphcore.backends.numba.codegen.packing import Side
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.loops import Span
from graphcore.backends.numba.llvm.pointers import Pointer, pointer_at
from graphcore.backends.numba.llvm.values import Integer
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import Size, dims
from graphcore.ir.dims import Axis

MIN_BYTES = 256 << 10
"""Less than this is likely to be in the second-level cache already."""


class Stream(NamedTuple):
    """Memory that one loop goes through in order, in this row or in the next."""

    buffer: kir.Buffer
    place: Size
    axis: Axis
    rows_ahead: int
    is_written: bool


class Prefetcher:
    """Prefetches memory in order from `start`, `pace` bytes for each step of a loop.

    At a pace above `fastest` it skips some lines.
    """

    def __init__(self, f: Function, start: Pointer, pace: Integer, fastest: int) -> None:
        self._next, self._pace, self.fastest = f.variable(start.address), pace, fastest
        self._line = f.target.caches.line

    def prefetch(self, steps: int = 1) -> None:
        start, lines = pointer_at(self._next.value), math.ceil(steps * self.fastest / self._line)
        for line in range(lines):
            (start + self._pace * (steps * line) // lines).prefetch()
        self._next.value += self._pace * steps

    def hand_over(self, steps: Integer) -> tuple[Integer, Integer]:
        """Returns its address and its pace, for a routine that will take so many steps."""
        start = self._next.value
        self._next.value = start + self._pace * steps
        return start, self._pace


def streams(kernel: kir.Kernel, axes: Sequence[Axis | None], busiest: int) -> list[Stream]:
    """Finds what the other loops touch first. `axes` has the one along each loop's lanes."""
    found: dict[kir.Buffer, Stream | None] = {}
    own = kernel.loops[busiest].axes
    for at, (loop, axis) in enumerate(zip(kernel.loops, axes, strict=True)):
        alike = at != busiest and axis and [each.extent for each in own] == [axis.extent]
        for access in kir.accesses([loop]):
            stream = None
            if axis and alike and loop.axes == (axis,) and _is_streamed(kernel, access, axis):
                is_written = isinstance(access, kir.Store)
                stream = Stream(access.buffer, access.index, axis, int(at < busiest), is_written)
            found.setdefault(access.buffer, stream)
    return list(filter(None, found.values()))


def along_stream(scope: Scope, stream: Stream, row: Axis, along: Axis) -> None:
    """Prefetches the part of `stream` that lies where the vector of `scope` does."""
    places = scope.numbers[row] + stream.rows_ahead, scope.numbers[along]
    start = scope.bound([row, stream.axis], places).address(stream.buffer, stream.place)
    _prefetch_lines(start, scope.lanes, stream.is_written)


def for_epilogue(
    scope: Scope, product: Contraction, rows: Span, column: Integer, width: int
) -> None:
    """Prefetches what the epilogue of a tile will read and write, while the tile is worked out."""
    *outer, axis = product.columns
    accesses = {
        (access.buffer, access.index): isinstance(access, kir.Store)
        for access in kir.accesses(product.epilogue)
        if _is_dense(access, axis) and product.rows[-1] in dims.unknowns(access.index)
    }
    nbytes = extent([*product.batch, *product.rows, axis]) * product.dtype.itemsize
    if outer or not accesses or _is_small(nbytes):
        return
    with Side(product.rows).each(scope, rows) as (row, _):
        here = row.bound([axis], [column])
        for (buffer, index), is_written in accesses.items():
            _prefetch_lines(here.address(buffer, index), width, is_written)


def _prefetch_lines(start: Pointer, count: int, is_written: bool) -> None:
    line = start.builder.module.target.caches.line
    for offset in range(0, count, line // start.dtype.itemsize):
        (start + offset).prefetch(is_written)


def _is_dense(access: kir.Load | kir.Store, axis: Axis) -> bool:
    if access.buffer.local or kir.indirections(access.index):
        return False
    return kir.stride(access.index, axis) == 1


def _is_streamed(kernel: kir.Kernel, access: kir.Load | kir.Store, axis: Axis) -> bool:
    if not _is_dense(access, axis) or not kernel.rows:
        return False
    nbytes = extent([*kernel.rows, axis]) * access.buffer.spec.dtype.itemsize
    return not _is_small(nbytes) and kernel.rows[-1] in dims.unknowns(access.index)


def _is_small(nbytes: Size) -> bool:
    return isinstance(nbytes, int) and nbytes < MIN_BYTES
