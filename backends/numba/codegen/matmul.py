"""The code generator for products of matrices: packed panels, register tiles, and an epilogue.

A unit of work is a block of columns by a block of rows. That block of `right` is packed once, as
column panels, and stays in the second-level cache. Each row panel of `left` goes across it, a tile
at a time. The epilogue takes the row panel's sums while they are still in the first-level cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from graphcore.backends.numba.codegen import costs, dots, prefetch, row_panels, sharing
from graphcore.backends.numba.codegen.dots import Dot
from graphcore.backends.numba.codegen.gemv import streamed
from graphcore.backends.numba.codegen.generator import Frame, Work
from graphcore.backends.numba.codegen.microkernel import Left, Tile, choose_tile, multiply_tile
from graphcore.backends.numba.codegen.packing import Packer, Side
from graphcore.backends.numba.codegen.planning import (
    Number,
    Sizes,
    ceil_divide,
    choose,
    real,
    size_of,
    whole,
)
from graphcore.backends.numba.codegen.prefetch import Prefetcher
from graphcore.backends.numba.codegen.row_panels import Reader, RowPanel
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.codegen.tiny_numbers import has_tiny
from graphcore.backends.numba.llvm import storage
from graphcore.backends.numba.llvm.loops import Span, unflatten, vector_steps
from graphcore.backends.numba.llvm.pointers import Block, Pointer
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import Integer, Value, greater, lesser, select
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import dims

MAX_K, MAX_K_IN_SMALL_CACHE = 1024, 640
"""The K of a block, with a first-level cache of at least `LARGE_CACHE` and with a smaller one. A
row panel of `left` then takes up to half of it. Up to here no sums are kept between blocks."""

LARGE_CACHE = 48 << 10

MIN_PREFETCHING_K = 32
"""A tile with a smaller K is too quick to hide the prefetching of what its epilogue will touch."""

MIN_UNCACHED_ELEMENTS = 100_000
"""A matrix so large comes from memory, and is prefetched while the block before is in use."""

MAX_INLINED_K, MIN_INLINED_RESULTS = 32, 1 << 16
"""A call would add a sixth to so short a tile. With so many of them, that is worth more code."""

EPILOGUE_VECTORS = 4, 2
"""Side by side, so that an activation's long chain of arithmetic does not leave the CPU waiting:
after integers, whose requantising is the longer chain, and after floats."""

SHORT_TILE_ROWS = 2
"""The tile for the rows left over, when their number is not known."""


class ColumnBlock(NamedTuple):
    """A block of `right`, as column panels."""

    columns: Span
    width: Value
    """The columns that it has room for, which is also the pitch of its sums."""
    panels: Pointer
    length: Integer
    """The steps of K that a panel has room for."""
    prefetchers: Sequence[Prefetcher] = ()
    has_tiny: Value | bool = False
    """Whether it, or the rows that it meets, hold a number that the dot instruction might flush."""


class TileOperands(NamedTuple):
    """The operands of one tile."""

    tile: Tile
    row: Integer
    """Its first, counted in the row panel."""
    sums: Block
    left: Left
    right: Block
    adds: Value | bool


class Matmul:
    """A subclass with other panels overrides `_load_block`, `_multiply` and `_multiply_tile`."""

    header_rows = 0
    """The rows that a column panel has before each point's taps."""

    def __init__(
        self,
        kernel: kir.Kernel,
        product: Contraction,
        dot: Dot,
        target: Target,
        vectors: int | None,
    ) -> None:
        self.kernel, self._product, self._dot = kernel, product, dot
        self._lanes = lanes = target.lanes(product.dtype)
        self._tile = choose_tile(product, target, vectors, dot)
        sides = Side(product.k_axes, product.taps), Side(product.columns)
        self._packer = Packer(product.right, *sides, lanes, self._tile.width)
        self._left = row_panels.reader(product, self._tile)
        self._prepacked = None
        if isinstance(product.right, kir.Load) and _is_in_panels(product.right.buffer):
            self._prepacked = product.right
        self._source = None if self._prepacked else _uncached_matrix(product)

        nests = product.batch, product.rows, product.columns, product.k_axes
        self._extents = list(map(extent, nests))
        self._taps = dims.evaluate(extent(product.taps), {})
        self._caches = caches = target.caches
        most = self._left.max_k or (MAX_K if caches.first >= LARGE_CACHE else MAX_K_IN_SMALL_CACHE)
        k_size, self._step = extent(product.k_axes), most // self._taps
        if isinstance(k_size, int):
            blocks = math.ceil(k_size / self._step)
            unit = 1 if product.taps else lanes  # No vector may span two blocks.
            even = math.ceil(k_size / blocks / unit) * unit
            self._step = k_size if blocks == 1 else even
        self._prefetches = dims.estimate(k_size) * self._taps >= MIN_PREFETCHING_K
        is_short = isinstance(k_size, int) and k_size * self._taps <= MAX_INLINED_K
        results = dims.estimate(dims.product(self._extents[:3]))
        self._flushes = dot == dots.BFLOAT16_PAIRS
        self._inlines = is_short and results >= MIN_INLINED_RESULTS and not self._flushes
        self._splits_k = not (isinstance(k_size, int) and k_size <= self._step)

    def work(self, sizes: Sizes, threads: Number, /) -> Work:
        lanes, itemsize = self._lanes, self._product.dtype.itemsize
        batch, rows, columns, k_size = (size_of(size, sizes) for size in self._extents)
        panel_rows = self.header_rows + self._taps
        block, splits_k = lesser(k_size, self._step) * panel_rows, k_size > self._step
        problem = sharing.Problem(
            batch,
            rows,
            columns,
            k_size * panel_rows,
            tile_rows=self._tile.rows,
            tile_columns=self._tile.width,
            column_bytes=block * itemsize,
            splits_k=splits_k,
            copies_left=self._left.copies,
            packs_right=not self._prepacked,
            cache_bytes=self._caches.second,
        )
        width, height, by_rows = sharing.unit_of(problem, threads)
        units = batch * ceil_divide(columns, width) * ceil_divide(rows, height)

        length = (ceil_divide(block, lanes) + 1) * lanes
        kept, packed = choose(splits_k, height, self._tile.rows), 0 if self._prepacked else width
        elements = length * (packed + self._left.workspace) + kept * width + lanes
        vectors = batch * rows * ceil_divide(columns, lanes)
        cycles = real(vectors) * (real(problem.k) / 2 + self._epilogue_cost)
        settings = width, height, length, choose(splits_k, width, 0), whole(by_rows)
        work = Work(units, cycles, elements * itemsize, settings)
        return choose(vectors > 0, work, Work(0, 0.0, settings=(1, 1, 1, 1, 0)))

    @cached_property
    def _epilogue_cost(self) -> float:
        used = kir.reachable(kir.needs(self._product.epilogue), through_reductions=False)
        return costs.step_cost([x for x in used if x.varies], self.kernel.stores, None, 1)

    def emit(self, frame: Frame, /) -> None:
        scope, f, product = frame.scope, frame.scope.f, self._product
        nests = product.rows, product.columns, product.k_axes
        scope.parameters.strided.update(product.batch, *(axes for axes in nests if len(axes) == 1))
        width, height, length, kept, by_rows = (frame.settings[at] for at in range(5))
        packed = frame.workspace.to(product.dtype)
        copies = Block(packed + (0 if self._prepacked else length * width), length)
        sums = copies.at(self._left.workspace)
        rows, columns, k_size = map(scope.given, self._extents[1:])
        wide, tall = (columns + width - 1) // width, (rows + height - 1) // height
        by_rows = by_rows.differs(0)
        counts = [select(by_rows, tall, wide), select(by_rows, wide, tall)]
        scope.hoist(kir.needs(self.kernel.body))
        with f.loop(frame.begin, frame.end) as unit:
            batch = [scope.given(axis.extent) for axis in product.batch]
            *index, major, minor = unflatten(unit, batch + counts)
            column, row = select(by_rows, minor, major), select(by_rows, major, minor)
            scope = scope.bound(product.batch, index)
            across = Span(column * width, lesser((column + 1) * width, columns))
            down = Span(row * height, lesser((row + 1) * height, rows))
            step = scope.given(self._step)
            with f.loop(0, *((greater(k_size, 1), step) if self._splits_k else (1,))) as start:
                k_span = Span(start, lesser(start + step, k_size))
                block = self._load_block(
                    scope, ColumnBlock(across, width, packed, length), k_span, down
                )
                block = block._replace(has_tiny=self._has_tiny(scope, block, k_span, down))
                self._left.begin_block(scope, k_span, copies)
                with f.loop(*down, self._tile.rows) as top:
                    own = Span(top, lesser(top + self._tile.rows, down.stop))
                    own_sums = Block(sums + (top - down.start) * kept, width)
                    panel = RowPanel(scope, own, k_span, own_sums)
                    left = self._left.load(panel, down, copies)
                    is_last = f.integer(k_span.stop).equals(k_size) | (not self._splits_k)
                    self._multiply(panel, left, block, is_last)
                    with f.when(is_last):
                        self._emit_epilogue(panel, block)

    def _load_block(
        self, scope: Scope, block: ColumnBlock, k_span: Span, rows: Span
    ) -> ColumnBlock:
        """Packs this block of `right`, unless it is prepacked, and has the next prefetched.

        The row panels of `rows` share the prefetching.
        """
        f, width, columns = scope.f, self._tile.width, block.columns
        if load := self._prepacked:
            first = self._corner(scope, columns.start, k_span.start)
            panels = first.address(load.buffer, load.index)
            length = scope.given(extent(self._product.summed))
            block = block._replace(panels=panels, length=length)
            following = panels + k_span.length * self._taps * block.width
        else:
            target = Block(block.panels, width)
            self._packer.pack(scope, target, k_span, columns, block.length * width)
            if not (load := self._source):
                return block
            corner = self._corner(scope, columns.stop, 0).address(load.buffer, load.index)
            following = corner + k_span.start * self._taps * block.width
        tall = f.integer(rows.length + (self._tile.rows - 1)) // self._tile.rows
        nbytes = width * following.dtype.itemsize
        fewest = 4 if self._source else 2  # Row panels. With fewer, some lines go unfetched.
        return block._replace(
            prefetchers=[Prefetcher(f, following, nbytes // tall, nbytes // fewest)]
        )

    def _has_tiny(self, scope: Scope, block: ColumnBlock, k_span: Span, rows: Span) -> Value | bool:
        if not self._flushes:
            return False
        product, k = self._product, (self._packer.rows, k_span)
        left = has_tiny(scope, product.left, [k, (Side(product.rows), rows)], self._lanes)
        columns = self._packer.columns, block.columns
        return left | has_tiny(scope, product.right, [k, columns], self._lanes)

    def _corner(self, scope: Scope, column: Integer, k: Integer) -> Scope:
        return self._packer.rows.corner(self._packer.columns.corner(scope, column), k)

    def _multiply(self, panel: RowPanel, left: Reader, block: ColumnBlock, is_last: Value) -> None:
        f, width, columns = panel.scope.f, self._tile.width, block.columns.length
        adds = self._splits_k and f.integer(panel.k_span.start) > 0
        with f.loop(0, columns, width) as column:
            if self._prefetches:
                with f.when(is_last):
                    corner = block.columns.start + column
                    prefetch.for_epilogue(panel.scope, self._product, panel.rows, corner, width)
            packed = Block(block.panels + column * block.length, width)
            for tile, first, offset in self._tiles(panel, columns - column):
                rows = [first + row for row in range(tile.rows)]
                if tile.rows < self._tile.rows and not isinstance(extent(self._product.rows), int):
                    rows = [lesser(row, panel.rows.length - 1) for row in rows]
                sums = panel.sums.from_row(first).from_column(column + offset)
                right = packed.from_column(offset)
                self._multiply_tile(
                    panel, block, TileOperands(tile, first, sums, left(rows), right, adds)
                )

    def _multiply_tile(self, panel: RowPanel, block: ColumnBlock, at: TileOperands) -> None:
        f, k_size = panel.scope.f, panel.k_span.length * self._taps
        if self._inlines:
            k_size = dims.evaluate(extent(self._product.summed), {})
        operands = at.sums, at.left, at.right, k_size, at.adds, block.prefetchers
        for is_careful in f.either(block.has_tiny):
            dot = dots.CAREFUL_PAIRS if is_careful else self._dot
            multiply_tile(f, at.tile, *operands, dot, self._inlines and at.tile == self._tile)

    def _tiles(self, panel: RowPanel, columns: Integer) -> Iterator[tuple[Tile, Integer, Integer]]:
        """Yields the tiles where a row panel meets a column panel: a whole one, or smaller ones.

        None reads a vector that was not packed: a stray subnormal can cost a hundred cycles a step.
        """
        f, whole, lanes = panel.scope.f, self._tile, self._lanes
        height, width = extent(self._product.rows), extent(self._product.columns)
        short = height % whole.rows if isinstance(height, int) else SHORT_TILE_ROWS
        slim = -(-width // lanes) % whole.vectors if isinstance(width, int) else 1 % whole.vectors
        rows = panel.rows.length
        for tall in f.either(not short or f.integer(rows).equals(whole.rows)):
            for wide in f.either(not slim or f.integer(columns) > (whole.vectors - 1) * lanes):
                tile = Tile(whole.rows if tall else short, whole.vectors if wide else slim, lanes)
                down = tile.rows if tall or isinstance(height, int) else rows
                with (
                    f.loop(0, down, tile.rows) as row,
                    f.loop(0, 1 if wide else columns, tile.width) as offset,
                ):
                    yield tile, row, offset

    def _emit_epilogue(self, panel: RowPanel, block: ColumnBlock) -> None:
        f, product, lanes, across = panel.scope.f, self._product, self._lanes, block.columns
        *outer, axis = product.columns
        length = axis.extent if isinstance(axis.extent, int) and not outer else None
        wide = lanes * math.gcd(self._tile.vectors, EPILOGUE_VECTORS[product.dtype.kind == "f"])
        with (
            self._packer.columns.runs(panel.scope, across) as (own, run),
            Side(product.rows).each(own, panel.rows) as (scope, row),
        ):
            scope.hoist(kir.needs(product.epilogue))
            sums = panel.sums.at(row, run.origin)
            for step in vector_steps(f, run.start, run.stop, wide, lanes, length):
                vector = scope.along(axis, step)
                total = (sums + step.at).load(step.lanes)
                vector.known[product.reduction] = storage.cast(total, product.reduction.dtype)
                vector.run(product.epilogue)


def _is_in_panels(buffer: kir.Buffer) -> bool:
    return isinstance(buffer.of if isinstance(buffer, kir.Words) else buffer, kir.Panels)


def _uncached_matrix(product: Contraction) -> kir.Load | None:
    """Finds a matrix that lies along K, as a layer's weight does, and is too large to be cached."""
    load = streamed(product)
    return load if load and dims.estimate(load.buffer.spec.size) >= MIN_UNCACHED_ELEMENTS else None
