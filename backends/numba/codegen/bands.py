"""How a product's tiles get at a band of rows of `left`: where it lies, or from a copy."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from graphcore.backends.numba.codegen.packing import Span, at_position, depth_runs
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.codegen.tile import MAX_TILE_ROWS
from graphcore.backends.numba.llvm.loops import Run, Step, vector_steps
from graphcore.backends.numba.llvm.values import Integer, Pointer, Value
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import dims

TURNED_BANDS = 8
"""The bands of a transposed matrix that are copied together, so that its lines are read once."""

TURNED_DEPTH = 256
"""The depth of such a copy: a band of it then takes a quarter of the smallest first-level cache."""

MIN_TURNED_SIDE = 65
"""With fewer rows, the lines that they lie in do not crowd. With fewer columns, too few tiles would
share a copy to repay it."""


class Band(NamedTuple):
    """What the tiles of some rows work on."""

    scope: Scope
    rows: Span
    depth: Span
    sums: Pointer


class InPlace:
    """A plain load is read where it lies."""

    most_depth: int | None = None
    copied = 0
    """The elements of workspace that it needs for each step of the depth."""

    def __init__(self, product: Contraction, height: int, lanes: int) -> None:
        self._product, self._height, self._lanes = product, height, lanes

    def ready(self, band: Band, block: Span, memory: Pointer, length: Integer) -> None:
        """Comes before the band's tiles. `block` has the rows of all the bands."""

    def at(self, scope: Scope, row: Integer, run: Run, k: Integer) -> Value:
        """An element of a row of the band. `scope` is that of the row."""
        return self._value(scope, run, k)

    def _value(self, scope: Scope, run: Run, k: Integer) -> Value:
        product = self._product
        return scope.bound([*product.depth, *product.taps], [*run.outer, k]).value(product.left)


class Copied(InPlace):
    """Any other expression is worked out a row at a time, as `[row, depth]`."""

    def __init__(self, product: Contraction, height: int, lanes: int) -> None:
        super().__init__(product, height, lanes)
        self.copied = height

    def ready(self, band: Band, block: Span, memory: Pointer, length: Integer) -> None:
        """It may write up to a vector past the end of each row."""
        self._memory, self._length = memory, length
        f, product, lanes = band.scope.f, self._product, self._lanes
        *outer, _ = *product.depth, *product.taps
        with f.loop(*band.rows) as row:
            place = memory + (row - band.rows.start) * length
            scope = at_position(band.scope, product.rows, row)
            with depth_runs(scope, product, band.depth) as (last, run):
                for step in vector_steps(f, run.start, run.stop, lanes, lanes):
                    value = scope.bound(outer, run.outer).along(last, step).value(product.left)
                    (place + (run.origin + step.at)).store(value.spread(lanes))

    def at(self, scope: Scope, row: Integer, run: Run, k: Integer) -> Value:
        return self._memory[row * self._length + (run.origin + k)]


class Turned(InPlace):
    """A transposed matrix, as in a weight's gradient, is copied as `[band, depth, row]`.

    Where it lies, each step of the depth is another line, and those crowd a few of a cache's sets.
    """

    most_depth = TURNED_DEPTH
    copied = MAX_TILE_ROWS * TURNED_BANDS

    def ready(self, band: Band, block: Span, memory: Pointer, length: Integer) -> None:
        f, height, [axis] = band.scope.f, self._height, self._product.rows
        pitch = length * MAX_TILE_ROWS
        number = f.integer(band.rows.start - block.start) // height % TURNED_BANDS
        self._memory = memory + number * pitch
        with f.when(number.equals(0)):
            tops = [f.integer(band.rows.start) + at * height for at in range(TURNED_BANDS)]
            for inside in f.either(tops[-1] + MAX_TILE_ROWS <= band.scope.index(axis.extent)):
                steps = (
                    Step(at, MAX_TILE_ROWS, None if inside else block.stop - at) for at in tops
                )
                self._copy(band, steps, memory, pitch)

    def _copy(self, band: Band, steps: Iterable[Step], memory: Pointer, pitch: Integer) -> None:
        f, product = band.scope.f, self._product
        vectors = [band.scope.along(product.rows[0], step) for step in steps]
        with depth_runs(band.scope, product, band.depth) as (_, run), f.loop(*run[1:3]) as k:
            for at, vector in enumerate(vectors):
                place = memory + (at * pitch + (run.origin + k) * MAX_TILE_ROWS)
                place.store(self._value(vector, run, k))

    def at(self, scope: Scope, row: Integer, run: Run, k: Integer) -> Value:
        return self._memory[(run.origin + k) * MAX_TILE_ROWS + row]


def reader(product: Contraction, height: int, lanes: int) -> InPlace:
    """For tiles of that height."""
    left = product.left
    plain = isinstance(left, ir.Load) and not left.inputs and left.dtype == product.dtype
    if not plain or any(dims.calls(left.index)):
        return Copied(product, height, lanes)
    rows, columns = (dims.estimate(extent(axes)) for axes in (product.rows, product.columns))
    transposed = len(product.rows) == 1 and ir.stride(left.index, product.rows[0]) == 1
    if transposed and min(rows, columns) >= MIN_TURNED_SIDE:
        return Turned(product, height, lanes)
    return InPlace(product, height, lanes)
