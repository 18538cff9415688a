"""Small matrices in a kernel's workspace: filling, transposing and multiplying them.

Each has room to be rounded up to whole tiles, so none of these loops has a tail. What lies in that
room is worked on too, and never used.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.codegen.tile import Tile, k_steps
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.loops import Span, transposed
from graphcore.backends.numba.llvm.values import Integer, Pointer, Value, fma
from graphcore.compilers.kernels import kir
from graphcore.ir.dims import Axis


class Block(NamedTuple):
    start: Pointer
    pitch: Integer
    step: Integer = 1

    def at(self, row: Integer, column: Integer = 0) -> Pointer:
        return self.start + (row * self.pitch + column * self.step)

    def from_row(self, row: Integer) -> Block:
        return self._replace(start=self.at(row))

    def from_column(self, column: Integer) -> Block:
        return self._replace(start=self.at(0, column))

    @property
    def T(self) -> Block:
        return Block(self.start, self.step, self.pitch)


class Blocks:
    """Emits operations on blocks, in vectors of `lanes`."""

    def __init__(self, f: Function, lanes: int) -> None:
        self._f, self._lanes = f, lanes

    def fill(
        self, block: Block, scope: Scope, value: kir.Value, axes: tuple[Axis, Axis], rows: Span
    ) -> None:
        """Fills a block with some rows of a value that varies along two axes."""
        f, lanes, (down, across) = self._f, self._lanes, axes
        with f.loop(*rows) as row:
            for vector in scope.bound([down], [row]).vectors(across, lanes, lanes):
                found = vector.value(value)
                block.at(row - rows.start, vector.numbers[across]).store(found.splat(lanes))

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
        with f.loop(0, rows, lanes) as row, f.loop(0, columns, lanes) as column:
            square = [source.at(row + at, column).load(lanes) for at in range(lanes)]
            for at, vector in enumerate(transposed(square)):
                target.at(column + at, row).store(vector)

    def multiply(
        self,
        target: Block,
        left: Block,
        right: Block,
        sizes: tuple[Integer, Integer, Integer],
        tile: Tile,
        adds: bool = False,
        each_step: Callable[[int], None] = lambda steps: None,
        multiply_add: Callable[[Value, Value, Value], Value] = fma,
    ) -> None:
        """Emits `target = left @ right`, or `+=`, for `sizes` of rows, K and columns.

        `each_step` is called in the inner loop, with the steps of K that it takes at once.
        """
        f, lanes, (rows, k_size, columns) = self._f, self._lanes, sizes
        zero = f.constant(0, target.start.dtype, lanes)
        offsets = range(0, tile.vectors * lanes, lanes)
        with f.loop(0, columns, tile.vectors * lanes) as column, f.loop(0, rows, tile.rows) as top:
            f.clear_registers()
            sums = [[f.variable(zero) for _ in offsets] for _ in range(tile.rows)]
            panel = left.from_row(top)
            for steps in k_steps(f, Span(0, k_size), tile):
                each_step(len(steps))
                for k in steps:
                    vectors = [(right.at(k, column) + offset).load(lanes) for offset in offsets]
                    for row, own in enumerate(sums):
                        factor = panel.at(row, k).load().splat(lanes)
                        for total, vector in zip(own, vectors, strict=True):
                            total.value = multiply_add(factor, vector, total.value)
            for row, own in enumerate(sums):
                for offset, total in zip(offsets, own, strict=True):
                    place = target.at(top + row, column) + offset
                    place.store(total.value + place.load(lanes) if adds else total.value)
