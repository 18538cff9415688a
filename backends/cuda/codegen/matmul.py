"""The code generator for products of matrices: `tiles.cuh`, given operands and an epilogue.

It has a function for each shape of tile that the dims leave possible, and each call picks one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphcore.backends.cuda.codegen.generator import PROCESSORS, TIGHT, Work, one_each
from graphcore.backends.cuda.codegen.rows import Rows
from graphcore.backends.cuda.codegen.scope import Scope, register_type, stored_type
from graphcore.backends.cuda.codegen.sweep import coalescing
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import Size, dims
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import FLOAT32

THREADS_ACROSS = 16
"""A tile is this many threads on a side."""

MAX_VECTORS = 4
"""With so few rows or columns, a product is bound by memory, and runs as so many folds."""


class Tile(NamedTuple):
    """How many sums a thread keeps."""

    down: int
    across: int

    @property
    def function(self) -> str:
        return f"matmul_{self.down}x{self.across}"

    @property
    def shape(self) -> tuple[int, int]:
        return THREADS_ACROSS * self.down, THREADS_ACROSS * self.across

    def may_suit(self, shape: Sequence[Size]) -> bool:
        """Not if a matrix of that shape is known to leave half of a side empty."""
        sides = zip(shape, self.shape, strict=True)
        return not any(isinstance(size, int) and 2 * size <= side for size, side in sides)


SMALLEST = Tile(2, 2)


class Matmul:
    def __init__(self, kernel: ir.Kernel, product: Contraction) -> None:
        self._kernel, self._product, self._folds = kernel, product, Rows(kernel)
        self._batch = extent(product.batch)
        self._shape = rows, columns = extent(product.rows), extent(product.columns)
        oblong = Tile(8, 4) if dims.estimate(rows) >= dims.estimate(columns) else Tile(4, 8)
        larger = [Tile(8, 8), oblong] * (product.dtype == FLOAT32) + [Tile(4, 4)]
        self._larger = [tile for tile in larger if tile.may_suit(self._shape)]
        self._variants: list[Tile | None] = [*self._larger, SMALLEST]
        """None stands for the folds."""
        if not dims.symbols([self._batch, *self._shape]):
            self._variants = [self._choice({})]
        elif any(isinstance(size, int) and size <= MAX_VECTORS for size in self._shape):
            self._variants = [None]
        elif dims.symbols(self._shape):
            self._variants.append(None)
        self.headers: tuple[str, ...] = "tiles.cuh", *Rows.headers * (None in self._variants)

    def _counts(self, tile: Tile) -> list[Size]:
        """The matrices, and the tiles down and across each."""
        return [self._batch, *map(dims.ceil_divide, self._shape, tile.shape)]

    def _blocks(self, tile: Tile, sizes: Mapping[str, int]) -> int:
        return dims.evaluate(dims.product(self._counts(tile)), sizes)

    def _choice(self, sizes: Mapping[str, int]) -> Tile | None:
        """The largest tile of which there are enough to go round."""
        shape = [dims.evaluate(size, sizes) for size in self._shape]
        if min(shape) <= MAX_VECTORS:
            return None
        suited = (tile for tile in self._larger if tile.may_suit(shape))
        enough = (tile for tile in suited if self._blocks(tile, sizes) >= PROCESSORS)
        return next(enough, SMALLEST)

    def work(self, sizes: Mapping[str, int], /) -> Work:
        if tile := self._choice(sizes):
            return Work(one_each(tile.function, self._blocks(tile, sizes)))
        return self._folds.work(sizes)

    def emit(self, out: Writer, /) -> None:
        for tile in self._variants:
            if not tile:
                self._folds.emit(out)
                continue
            function = Scope.task(out, self._kernel, tile.function, self._counts(tile), (), TIGHT)
            with function as (scope, (batch, down, across)):
                self._emit_tile(scope.at(self._product.batch, batch), tile, down, across)

    def _emit_tile(self, scope: Scope, tile: Tile, down: str, across: str) -> None:
        out, product = scope.out, self._product
        kind, depth = register_type(product.dtype), [*product.depth, *product.taps]
        out.line(f"using Sums = Tile<{kind}, {tile.down}, {tile.across}>;")
        out.line("__shared__ Sums::Staging staging;")
        out.line(f"const i64 top = {down} * Sums::ROWS, start = {across} * Sums::COLUMNS;")
        rows, columns = (
            side if size % side == 0 else f"{scope.index(size)} - {first}"
            for size, side, first in zip(self._shape, tile.shape, ("top", "start"), strict=True)
        )
        out.line(f"const i64 rows = {rows}, columns = {columns};")
        sides = (
            ("left", product.left, product.rows, "top"),
            ("right", product.right, product.columns, "start"),
        )
        for name, value, axes, first in sides:
            with out.block(f"const auto {name} = [&](int at, i64 k)", end=";"):
                inner = scope.at(axes, f"({first} + at)").at(depth, "k")
                out.line(f"return {inner.value(value)};")
        deep = ", ".join(str(int(_is_deep(value, axes, depth))) for _, value, axes, _ in sides)
        out.line("Sums sums;")
        length = scope.index(extent(depth))
        out.line(f"sums.accumulate<{deep}>(staging, rows, columns, {length}, left, right);")
        with out.block(f"sums.drain(staging, rows, columns, [&](int i, int j, {kind} sum)", ");"):
            inner = scope.at(product.rows, "(top + i)").at(product.columns, "(start + j)")
            inner.known[product.fold] = f"convert<{stored_type(product.fold.dtype)}>(sum)"
            inner.run(product.epilogue)


def _is_deep(operand: ir.Value, side: Sequence[Axis], depth: Sequence[Axis]) -> bool:
    """Whether an operand's neighbours in memory are along the depth."""
    loads = [value for value in ir.reachable([operand]) if isinstance(value, ir.Load)]
    return coalescing(loads, depth[-1]) > coalescing(loads, side[-1])
