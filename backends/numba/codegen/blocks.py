"""Small matrices in a kernel's workspace: filling, transposing and multiplying them.

Each has room to be rounded up to whole tiles, so none of these loops has a tail. What lies in that
room is worked on too, and never used.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphcore.backends.numba.codegen.dots import FMA, Dot
from graphcore.backends.numba.codegen.microkernel import Left, Tile, multiply_tile
from graphcore.backends.numba.codegen.packing import Packer, Side
from graphcore.backends.numba.codegen.prefetch import Prefetcher
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.codegen.transposing import transpose_strip
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.loops import Span
from graphcore.backends.numba.llvm.pointers import Block
from graphcore.backends.numba.llvm.values import Integer, Value
from graphcore.compilers.kernels import kir
from graphcore.ir.dims import Axis


class Blocks:
    """Emits operations on blocks, in vectors of `lanes`."""

    def __init__(self, f: Function, lanes: int) -> None:
        self._f, self._lanes = f, lanes

    def fill(
        self, block: Block, scope: Scope, value: kir.Value, axes: tuple[Axis, Axis], rows: Span
    ) -> None:
        """Fills a block with some rows of a value that varies along two axes."""
        packer = Packer(value, Side(axes[:1]), Side(axes[1:]), self._lanes)
        packer.pack(scope, block, rows, Span(0, scope.index(axes[1].extent)))

    def drain(
        self,
        block: Block,
        scope: Scope,
        store: kir.Store,
        axes: tuple[Axis, Axis],
        rows: Span,
        finish: Callable[[Value, Value | None], Value],
    ) -> None:
        """Gives some rows to a store, as its `Tiled` value, through `finish(vector, mask)`."""
        f, lanes, (down, across) = self._f, self._lanes, axes
        with f.loop(*rows) as row:
            for vector in scope.bound([down], [row]).vectors(across, lanes, lanes):
                tiled, *_ = kir.reachable([store.value])
                found = block.at(row - rows.start, vector.numbers[across]).load(lanes)
                vector.known[tiled] = finish(found, vector.mask)
                vector.run([store])

    def clear(self, block: Block, rows: Integer) -> None:
        with self._f.loop(0, rows * block.pitch, self._lanes) as at:
            (block.start + at).store(self._f.constant(0, block.start.dtype, self._lanes))

    def transpose(self, target: Block, source: Block, rows: Integer, columns: Integer) -> None:
        f, lanes = self._f, self._lanes
        with f.loop(0, rows, lanes) as row:
            strip = target.from_column(row), source.from_row(row)
            transpose_strip(f, *strip, lanes, columns, lanes)

    def multiply(
        self,
        target: Block,
        left: Block,
        right: Block,
        sizes: tuple[Integer, Integer, Integer],
        tile: Tile,
        adds: bool = False,
        prefetchers: Sequence[Prefetcher] = (),
        dot: Dot = FMA,
    ) -> None:
        """Emits `target = left @ right`, or `+=`, for `sizes` of rows, K and columns."""
        f, (rows, k_size, columns) = self._f, sizes
        with f.loop(0, columns, tile.width) as column, f.loop(0, rows, tile.rows) as top:
            sums, panel = target.from_column(column).from_row(top), right.from_column(column)
            own = Left.of(left.from_row(top), tile.rows)
            multiply_tile(f, tile, sums, own, panel, k_size, adds, prefetchers, dot)
