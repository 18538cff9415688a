"""The code generator for products of matrices: `tiles.cuh`, given operands and an epilogue.

It has a function for each shape of tile that the dims leave possible, and each call picks one. If
the call splits K, the parts' sums wait in the workspace, and `merge` runs the epilogue.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from graphcore.backends.cuda.codegen.generator import THREADS, TIGHT, Work, one_each
from graphcore.backends.cuda.codegen.rows import Rows
from graphcore.backends.cuda.codegen.scope import Scope, register_type, setting, stored_type
from graphcore.backends.cuda.codegen.sweep import coalescing
from graphcore.backends.cuda.codegen.tiling import MIN_PART, TileShape, Tiling, fastest
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import Size, dims
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import FLOAT32

MAX_VECTORS = 4
"""With so few rows or columns, a product is bound by memory, and runs as so many reductions."""

PANEL_STEPS = 16
"""A part of K is a whole number of these, as of any tile's panels."""


def is_thin(product: Contraction) -> bool:
    sides = extent(product.rows), extent(product.columns)
    return any(isinstance(size, int) and size <= MAX_VECTORS for size in sides)


class Matmul:
    def __init__(self, kernel: kir.Kernel, product: Contraction, processors: int) -> None:
        self._kernel, self._product, self._processors = kernel, product, processors
        self._batch, self._k_size = extent(product.batch), extent(product.summed)
        self._shape = rows, columns = extent(product.rows), extent(product.columns)
        self._results = self._batch * rows * columns
        self._reductions = Rows(kernel, processors) if dims.symbols(self._shape) else None
        """For the calls in which it turns out to be thin."""
        self.headers: tuple[str, ...] = "tiles.cuh", *(Rows.headers if self._reductions else ())

        tall = dims.estimate(rows) >= dims.estimate(columns)
        large = [(8, 8), (8, 4) if tall else (4, 8)] if product.dtype == FLOAT32 else []
        tiles = (TileShape(*each) for each in (*large, (4, 4)))
        self._tiles = [*(tile for tile in tiles if tile.may_suit(self._shape)), TileShape(2, 2)]
        self._parts: Size = setting("parts").dim
        if not dims.symbols([self._batch, *self._shape, self._k_size]):
            tile, _, self._parts = self._tiling({})
            self._tiles = [tile]
        elif isinstance(self._k_size, int) and self._k_size < 2 * MIN_PART:
            self._parts = 1

    def _tiling(self, sizes: Mapping[str, int]) -> Tiling:
        known = (dims.evaluate(size, sizes) for size in (self._batch, *self._shape, self._k_size))
        batch, rows, columns, k_size = known
        return fastest(self._tiles, batch, rows, columns, k_size, self._processors)

    def work(self, sizes: Mapping[str, int], /) -> Work:
        if self._reductions and min(dims.evaluate(n, sizes) for n in self._shape) <= MAX_VECTORS:
            return self._reductions.work(sizes)
        tile, tiles, parts = self._tiling(sizes)
        launches = one_each(_name(tile), tiles * parts, parts)
        if parts == 1:
            return Work(launches)
        results = dims.evaluate(self._results, sizes)
        launches += one_each("merge", math.ceil(results / THREADS), parts)
        return Work(launches, parts * results * self._product.dtype.itemsize)

    def emit(self, out: Writer, /) -> None:
        for tile in self._tiles:
            counts = [self._parts, self._batch, *map(dims.ceil_divide, self._shape, tile.sides)]
            function = Scope.task(out, self._kernel, _name(tile), counts, ["parts"], TIGHT)
            with function as (scope, task):
                self._emit_tile(scope, tile, *task)
        if self._parts != 1:
            self._emit_merge(out)
        if self._reductions:
            self._reductions.emit(out)

    def _emit_tile(
        self, scope: Scope, tile: TileShape, part: str, batch: str, down: str, across: str
    ) -> None:
        out, product, kind = scope.out, self._product, register_type(self._product.dtype)
        scope = scope.at(product.batch, batch)
        out.line(f"using Sums = Tile<{kind}, {tile.down}, {tile.across}>;")
        out.line("__shared__ Sums::Staging staging;")
        out.line(f"const i64 top = {down} * Sums::ROWS, start = {across} * Sums::COLUMNS;")
        rows, columns = (
            side if size % side == 0 else f"{scope.index(size)} - {first}"
            for size, side, first in zip(self._shape, tile.sides, ("top", "start"), strict=True)
        )
        out.line(f"const i64 rows = {rows}, columns = {columns};")
        if self._parts == 1:
            out.line(f"const i64 begin = 0, k_size = {scope.index(self._k_size)};")
        else:
            span = scope.index(dims.ceil_divide(self._k_size, self._parts * PANEL_STEPS))
            out.line(f"const i64 span = {span} * {PANEL_STEPS}, begin = {part} * span;")
            out.line(f"const i64 k_size = lesser(span, {scope.index(self._k_size)} - begin);")
        left = self._emit_operand(scope, "left", product.left, product.rows, "top")
        right = self._emit_operand(scope, "right", product.right, product.columns, "start")
        out.line("Sums sums;")
        out.line(f"sums.accumulate<{left}, {right}>(staging, rows, columns, k_size, left, right);")
        with out.block(f"sums.drain(staging, rows, columns, [&](int i, int j, {kind} sum)", ");"):
            if self._parts != 1:
                count, height, width = map(scope.index, (self._batch, *self._shape))
                at = f"(({part} * {count} + {batch}) * {height} + top + i) * {width} + start + j"
                with out.block(f"if ({scope.index(self._parts)} > 1)"):
                    out.line(f"(({kind}*)workspace)[{at}] = sum;")
                    out.line("return;")
            row = scope.at(product.rows, "(top + i)")
            self._emit_epilogue(row.at(product.columns, "(start + j)"))

    def _emit_operand(
        self, scope: Scope, name: str, value: kir.Value, side: Sequence[Axis], first: str
    ) -> int:
        """Writes an operand's reader, and returns whether its neighbours in memory are along K."""
        out, k_axes = scope.out, self._product.summed
        with out.block(f"const auto {name} = [&](int at)", end=";"):
            line = scope.at(side, f"({first} + at)")
            with out.block("return [=](i64 k)", end=";"):
                out.line(f"return {line.at(k_axes, '(begin + k)').value(value)};")
        loads = [each for each in kir.reachable([value]) if isinstance(each, kir.Load)]
        return int(coalescing(loads, k_axes[-1]) > coalescing(loads, side[-1]))

    def _emit_merge(self, out: Writer) -> None:
        product, kind = self._product, register_type(self._product.dtype)
        blocks = dims.ceil_divide(self._results, THREADS)
        with Scope.task(out, self._kernel, "merge", [blocks], ["parts"]) as (scope, [block]):
            results, at = scope.index(self._results), f"{block} * THREADS + threadIdx.x"
            out.line(f"const i64 at = {at};")
            out.line(f"if (at >= {results}) return;")
            out.line(f"{kind} sum = 0;")
            with out.loop("part", "0", scope.index(self._parts), "1") as part:
                out.line(f"sum += (({kind}*)workspace)[{part} * {results} + at];")
            self._emit_epilogue(scope.at([*product.batch, *product.rows, *product.columns], "at"))

    def _emit_epilogue(self, scope: Scope) -> None:
        reduction = self._product.reduction
        scope.known[reduction] = f"convert<{stored_type(reduction.dtype)}>(sum)"
        scope.run(self._product.epilogue)


def _name(tile: TileShape) -> str:
    return f"matmul_{tile.down}x{tile.across}"
