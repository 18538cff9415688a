"""The code generator for products of matrices: `tiles.cuh`, given operands and an epilogue.

It has a function for each size of tile that the dims leave possible, and each call picks one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from graphcore.backends.cuda.codegen.generator import Launch, Work, launches
from graphcore.backends.cuda.codegen.rows import Rows
from graphcore.backends.cuda.codegen.scope import Scope, register_type, stored_type
from graphcore.backends.cuda.codegen.sweep import coalescing
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import dims
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import FLOAT32

THREADS_ACROSS = 16
"""A tile is this many threads on a side."""

ENOUGH_TILES = 100
"""About the multiprocessors of a large GPU. With fewer tiles than this, smaller ones are faster."""

MAX_VECTORS = 4
"""With so few rows or columns, a product is bound by memory, and runs as so many folds."""

_AS_FOLDS = 0


class Matmul:
    def __init__(self, kernel: ir.Kernel, product: Contraction) -> None:
        self._kernel, self._product, self._folds = kernel, product, Rows(kernel)
        self._sizes = [extent(axes) for axes in (product.batch, product.rows, product.columns)]
        self._sides = [8, 4, 2] if product.dtype == FLOAT32 else [4, 2]
        fixed = [size for size in self._sizes[1:] if isinstance(size, int)]
        self._sides = [n for n in self._sides if n == 2 or min(fixed, default=math.inf) > 8 * n]
        if dims.symbols(self._sizes):
            thin = min(fixed, default=math.inf) <= MAX_VECTORS
            self._variants = (
                [_AS_FOLDS] if thin else [*self._sides, *[_AS_FOLDS] * (len(fixed) < 2)]
            )
        else:
            self._variants = [self._side({})]
        self.headers: tuple[str, ...] = "tiles.cuh", *Rows.headers * (_AS_FOLDS in self._variants)

    def _tiles(self, side: int, sizes: Mapping[str, int]) -> int:
        batch, *square = (dims.evaluate(size, sizes) for size in self._sizes)
        return batch * math.prod(math.ceil(size / (THREADS_ACROSS * side)) for size in square)

    def _side(self, sizes: Mapping[str, int]) -> int:
        """How many sums a thread keeps along each side."""
        least = min(dims.evaluate(size, sizes) for size in self._sizes[1:])
        if least <= MAX_VECTORS:
            return _AS_FOLDS
        mostly_full = (side for side in self._sides if least > THREADS_ACROSS * side // 2)
        return next((side for side in mostly_full if self._tiles(side, sizes) >= ENOUGH_TILES), 2)

    def work(self, sizes: Mapping[str, int], /) -> Work:
        if (side := self._side(sizes)) == _AS_FOLDS:
            return self._folds.work(sizes)
        return Work(launches(Launch(f"matmul_{side}", self._tiles(side, sizes))))

    def emit(self, out: Writer, /) -> None:
        for side in self._variants:
            if side == _AS_FOLDS:
                self._folds.emit(out)
            else:
                with Scope.function(out, self._kernel, f"matmul_{side}") as scope:
                    self._emit_tiles(scope, side)

    def _emit_tiles(self, scope: Scope, side: int) -> None:
        out, product, size = scope.out, self._product, THREADS_ACROSS * side
        kind, depth = register_type(product.dtype), [*product.depth, *product.taps]
        counts = [self._sizes[0], *(dims.ceil_divide(each, size) for each in self._sizes[1:])]
        out.line(f"using Sums = Tile<{kind}, {side}>;")
        out.line("__shared__ Sums::Panels panels;")
        with out.loop("tile", "blockIdx.x", scope.index(dims.product(counts)), "gridDim.x") as tile:
            batch, down, across = out.unflatten(tile, list(map(scope.index, counts)))
            scope = scope.at(product.batch, batch)
            out.line(f"const i64 top = {down} * {size}, start = {across} * {size};")
            out.line(f"const i64 rows = {scope.index(self._sizes[1])} - top;")
            out.line(f"const i64 columns = {scope.index(self._sizes[2])} - start;")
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
            out.line(f"sums.accumulate<{deep}>(panels, rows, columns, {length}, left, right);")
            with out.block(
                f"sums.drain(panels, rows, columns, [&](int i, int j, {kind} sum)", ");"
            ):
                inner = scope.at(product.rows, "(top + i)").at(product.columns, "(start + j)")
                inner.known[product.fold] = f"convert<{stored_type(product.fold.dtype)}>(sum)"
                inner.run(product.epilogue)


def _is_deep(operand: ir.Value, side: Sequence[Axis], depth: Sequence[Axis]) -> bool:
    """Whether an operand's neighbours in memory are along the depth."""
    loads = [value for value in ir.reachable([operand]) if isinstance(value, ir.Load)]
    return coalescing(loads, depth[-1]) > coalescing(loads, side[-1])
