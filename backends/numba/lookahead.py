"""Has a row's busiest loop fetch memory for its other loops.

A softmax reads its row in one quick loop and writes it in another. Between them comes a slow one
that touches no new memory. Left alone, the arithmetic and the memory would take turns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphcore.backends.numba.scope import Scope
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import Size, dims
from graphcore.ir.dims import Axis
from graphcore.variables import ALIGNMENT

MIN_BYTES = 512 << 10
"""Less than this is likely to be in the second-level cache already."""


class Stream(NamedTuple):
    """Memory that one loop goes through in order, in this row or in the next."""

    buffer: ir.Buffer
    place: Size
    axis: Axis
    rows_ahead: int
    is_written: bool


def streams(kernel: ir.Kernel, axes: Sequence[Axis | None], busiest: int) -> list[Stream]:
    """What the other loops touch first. `axes` has the one along each loop's lanes."""
    found: dict[ir.Buffer, Stream | None] = {}
    own = kernel.loops[busiest].axes
    for at, (loop, axis) in enumerate(zip(kernel.loops, axes, strict=True)):
        alike = at != busiest and axis and [each.extent for each in own] == [axis.extent]
        for access in _accesses(loop):
            stream = None
            if axis and alike and loop.axes == (axis,) and _is_streamed(kernel, access, axis):
                is_written = isinstance(access, ir.Store)
                stream = Stream(access.buffer, access.index, axis, int(at < busiest), is_written)
            found.setdefault(access.buffer, stream)
    return list(filter(None, found.values()))


def fetch(scope: Scope, stream: Stream, row: Axis, along: Axis) -> None:
    """Fetches the part of `stream` that lies where the vector of `scope` does."""
    places = scope.numbers[row] + stream.rows_ahead, scope.numbers[along]
    start = scope.bound([row, stream.axis], places).address(stream.buffer, stream.place)
    for offset in range(0, scope.lanes, ALIGNMENT // stream.buffer.spec.dtype.itemsize):
        (start + offset).prefetch(stream.is_written)


def _accesses(loop: ir.Loop) -> Iterator[ir.Load | ir.Store]:
    values = ir.reachable(ir.needs([loop]), through_folds=False)
    yield from (value for value in values if isinstance(value, ir.Load))
    yield from (statement for statement in loop.body if isinstance(statement, ir.Store))


def _is_streamed(kernel: ir.Kernel, access: ir.Load | ir.Store, axis: Axis) -> bool:
    if access.buffer.local or ir.indirections(access.index) or ir.stride(access.index, axis) != 1:
        return False
    nbytes = extent([*kernel.rows, axis]) * access.buffer.spec.dtype.itemsize
    is_small = isinstance(nbytes, int) and nbytes < MIN_BYTES
    return not is_small and bool(kernel.rows) and kernel.rows[-1] in dims.unknowns(access.index)
