"""The code generator for products of matrices: packed panels, register tiles, and an epilogue.

A unit of work is a panel of columns and a block of rows. The panel is packed once, and stays in
the second-level cache. Each band of rows of `left` goes across it, a tile at a time.
The epilogue takes the band's sums while they are still in the first-level cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from graphcore.backends.numba.codegen import bands, costs, lookahead, sharing
from graphcore.backends.numba.codegen.bands import Band
from graphcore.backends.numba.codegen.dots import streamed
from graphcore.backends.numba.codegen.generator import Frame, Work
from graphcore.backends.numba.codegen.packing import Panel, Span, at_position, depth_runs
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.codegen.tile import MAX_UNROLLING, Tile, choose_tile, depth_steps
from graphcore.backends.numba.llvm import storage
from graphcore.backends.numba.llvm.loops import Run, runs, unflatten, vector_steps
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import (
    Integer,
    Pointer,
    Value,
    fma,
    greater,
    lesser,
    select,
)
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import dims

MAX_DEPTH = {64: 1024, 32: 640, 16: 640}
"""The depth of a block, by the bytes of a vector. A band of `left` then takes up to half of such
a CPU's first-level cache. Up to here no sums have to be kept between blocks."""

MIN_FETCHING_DEPTH = 32
"""A shallower tile is too quick to hide the fetching of what its epilogue will touch."""

MIN_DISTANT_ELEMENTS = 100_000
"""A matrix so large comes from memory, and is fetched while the panel before is in use."""

MAX_UNROLLED_TAPS = 7
"""A loop so short would spend as long on its rows' addresses as on its products."""

EPILOGUE_VECTORS = 2
"""Side by side, so that an activation's long chain of arithmetic does not leave the CPU waiting."""

SHORT_TILE_ROWS = 2
"""The tile for the rows left over, when their number is not known."""


class Matmul:
    def __init__(
        self, kernel: ir.Kernel, product: Contraction, target: Target, vectors: int | None
    ) -> None:
        self.kernel, self._product = kernel, product
        self._lanes = lanes = target.lanes(product.dtype)
        self._tile = choose_tile(product, target, vectors)
        self._panel = Panel(product, lanes, self._tile.vectors * lanes)
        self._left = bands.reader(product, self._tile.rows, lanes)

        right = product.right
        self._panels = (
            right if isinstance(right, ir.Load) and isinstance(right.buffer, ir.Panels) else None
        )

        self._source = None if self._panels else _distant_matrix(product)

        nests = product.batch, product.rows, product.columns, product.depth
        self._extents = list(map(extent, nests))
        self._taps = dims.evaluate(extent(product.taps), {})
        most = self._left.most_depth or MAX_DEPTH[target.vector_bytes]
        depth, self._step = extent(product.depth), most // self._taps
        if isinstance(depth, int):
            blocks = math.ceil(depth / self._step)
            whole = max(lanes, MAX_UNROLLING)  # No vector or unrolled step may span two blocks.
            even = math.ceil(depth / blocks / whole) * whole
            self._step = depth if blocks == 1 else even
        self._fetches = dims.estimate(depth) * self._taps >= MIN_FETCHING_DEPTH
        self._is_deep = not (isinstance(depth, int) and depth <= self._step)

    def work(self, sizes: Mapping[str, int], threads: int, /) -> Work:
        lanes, itemsize = self._lanes, self._product.dtype.itemsize
        batch, rows, columns, depth = (dims.evaluate(size, sizes) for size in self._extents)
        if not batch * rows * columns:
            return Work(0, 0, settings=(1, 1, 1, 1, 0))
        block, is_deep = min(depth, self._step) * self._taps, depth > self._step
        problem = sharing.Problem(
            batch,
            rows,
            columns,
            depth * self._taps,
            band=self._tile.rows,
            strip=self._panel.width,
            column_bytes=block * itemsize,
            is_deep=is_deep,
            copies_left=bool(self._left.copied),
            packs_right=not self._panels,
        )
        width, height, by_rows = sharing.unit_of(problem, threads)
        units = batch * math.ceil(columns / width) * math.ceil(rows / height)

        length, kept = block + lanes, height if is_deep else self._tile.rows
        elements = length * (width * (not self._panels) + self._left.copied) + kept * width + lanes
        finish = costs.step_cost(self._epilogue_values(), self.kernel.stores, None, 1)
        cycles = batch * rows * math.ceil(columns / lanes) * (problem.depth / 2 + finish)
        return Work(
            units, cycles, elements * itemsize, (width, height, length, width * is_deep, by_rows)
        )

    def _epilogue_values(self) -> list[ir.Value]:
        used = ir.reachable(ir.needs(self._product.epilogue), through_folds=False)
        return [value for value in used if value.varies]

    def emit(self, frame: Frame, /) -> None:
        scope, f, product = frame.scope, frame.scope.f, self._product
        self._width, height, self._length, kept, by_rows = (frame.settings[at] for at in range(5))
        self._packed = frame.workspace.to(product.dtype)
        copies = self._packed + (0 if self._panels else self._length * self._width)
        sums = copies + self._length * self._left.copied
        rows, columns, depth = map(scope.index, self._extents[1:])
        panels, blocks = (columns + self._width - 1) // self._width, (rows + height - 1) // height
        by_rows = by_rows.differs(0)
        counts = [select(by_rows, blocks, panels), select(by_rows, panels, blocks)]
        scope.hoist(ir.needs(self.kernel.body))
        with f.loop(frame.begin, frame.end) as unit:
            batch = [scope.index(axis.extent) for axis in product.batch]
            *index, major, minor = unflatten(unit, batch + counts)
            panel, block = select(by_rows, minor, major), select(by_rows, major, minor)
            scope = scope.bound(product.batch, index)
            across = Span(panel * self._width, lesser((panel + 1) * self._width, columns))
            down = Span(block * height, lesser((block + 1) * height, rows))
            with f.loop(0, greater(depth, 1), self._step) as start:
                deep = Span(start, lesser(start + self._step, depth))
                self._ready_panel(scope, deep, across, down)
                with f.loop(*down, self._tile.rows) as top:
                    own = Span(top, lesser(top + self._tile.rows, down.stop))
                    band = Band(scope, own, deep, sums + (top - down.start) * kept)
                    self._left.ready(band, down, copies, self._length)
                    is_last = f.integer(deep.stop).equals(depth) | (not self._is_deep)
                    self._multiply(band, across, is_last)
                    with f.when(is_last):
                        self._finish(band, across)

    def _ready_panel(self, scope: Scope, depth: Span, columns: Span, rows: Span) -> None:
        """Packs it, or finds it if it is packed already. Readies the fetching of the next."""
        product, strip = self._product, self._panel.width
        if not self._panels:
            self._strips = self._packed
            self._pitch: Integer = self._length
            self._panel.pack(scope, self._packed, self._length * strip, depth, columns)
            if source := self._source:
                corner = self._corner(scope, columns.stop, 0).address(source.buffer, source.index)
                self._aim(scope, corner + depth.start * self._taps * self._width, rows)
            return
        corner_scope = self._corner(scope, columns.start, depth.start)
        self._strips = corner_scope.address(self._panels.buffer, self._panels.index)
        self._pitch = scope.index(extent(product.depth)) * self._taps
        self._aim(scope, self._strips + (depth.stop - depth.start) * self._taps * self._width, rows)

    def _corner(self, scope: Scope, column: Integer, depth: Integer) -> Scope:
        product = self._product
        scope = at_position(at_position(scope, product.columns, column), product.depth, depth)
        return scope.bound(product.taps, [0] * len(product.taps))

    def _aim(self, scope: Scope, start: Pointer, rows: Span) -> None:
        """Has the bands of `rows` fetch, between them, a panel's worth from `start`."""
        tall = scope.f.integer(rows.stop - rows.start + (self._tile.rows - 1)) // self._tile.rows
        nbytes = self._panel.width * start.dtype.itemsize
        fewest = 4 if self._source else 2  # Bands. With fewer, some lines go unfetched.
        self._ahead = lookahead.Ahead(scope.f, start, nbytes // tall, nbytes // fewest)

    def _multiply(self, band: Band, across: Span, is_last: Value) -> None:
        f, strip, columns = band.scope.f, self._panel.width, across.stop - across.start
        with f.loop(0, columns, strip) as column:
            if self._fetches:
                with f.when(is_last):
                    corner = across.start + column
                    lookahead.fetch_epilogue(band.scope, self._product, band.rows, corner, strip)
            packed = self._strips + column * self._pitch
            for tile, row, offset in self._tiles(band, columns - column):
                self._emit_tile(band, tile, row, packed + offset, column + offset)

    def _tiles(self, band: Band, columns: Value) -> Iterator[tuple[Tile, Integer, Integer]]:
        """Covers a band's part of a strip: with one whole tile, or else with smaller ones.

        None reads a vector that was not packed: a stray subnormal can cost a hundred cycles a step.
        """
        f, whole, lanes = band.scope.f, self._tile, self._lanes
        height, width = extent(self._product.rows), extent(self._product.columns)
        short = height % whole.rows if isinstance(height, int) else SHORT_TILE_ROWS
        slim = -(-width // lanes) % whole.vectors if isinstance(width, int) else 1 % whole.vectors
        rows = band.rows.stop - band.rows.start
        for tall in f.either(not short or f.integer(rows).equals(whole.rows)):
            for wide in f.either(not slim or columns > (whole.vectors - 1) * lanes):
                tile = Tile(whole.rows if tall else short, whole.vectors if wide else slim)
                down = tile.rows if tall or isinstance(height, int) else rows
                with (
                    f.loop(0, down, tile.rows) as row,
                    f.loop(0, 1 if wide else columns, tile.vectors * lanes) as offset,
                ):
                    yield tile, row, offset

    def _emit_tile(
        self, band: Band, tile: Tile, first: Integer, packed: Pointer, column: Integer
    ) -> None:
        f, product, lanes = band.scope.f, self._product, self._lanes
        rows = [first + row for row in range(tile.rows)]
        sources = rows
        if tile.rows < self._tile.rows and not isinstance(extent(product.rows), int):
            sources = [lesser(row, band.rows.stop - band.rows.start - 1) for row in rows]
        scopes = [at_position(band.scope, product.rows, band.rows.start + row) for row in sources]
        f.clear_registers()
        zero = f.constant(0, product.dtype, lanes)
        sums = [[f.variable(zero) for _ in range(tile.vectors)] for _ in rows]
        for run, steps in self._depth_steps(band, tile if tile == self._tile else None):
            if self._panels or self._source:
                self._ahead.fetch(len(steps))
            for k in steps:
                strip = packed + (run.origin + k) * self._panel.width
                right = [(strip + vector * lanes).load(lanes) for vector in range(tile.vectors)]
                for row, scope, own in zip(sources, scopes, sums, strict=True):
                    left = self._left.at(scope, row, run, k).spread(lanes)
                    for total, factor in zip(own, right, strict=True):
                        total.value = fma(left, factor, total.value)
        for adds in f.either(self._is_deep and f.integer(band.depth.start) > 0):
            for row, own in zip(rows, sums, strict=True):
                for vector, total in enumerate(own):
                    place = band.sums + (row * self._width + column) + vector * lanes
                    place.store(total.value + place.load(lanes) if adds else total.value)

    def _depth_steps(
        self, band: Band, unrolled: Tile | None
    ) -> Iterator[tuple[Run, Sequence[Integer]]]:
        product = self._product
        with depth_runs(band.scope, product, band.depth) as (last, run):
            length = last.extent if isinstance(last.extent, int) else None
            if unrolled and product.taps and length and length <= MAX_UNROLLED_TAPS:
                yield run, range(length)
                return
            whole = product.taps or len(product.depth) == 1
            for steps in depth_steps(
                band.scope.f, Span(run.start, run.stop), unrolled, length if whole else None
            ):
                yield run, steps

    def _finish(self, band: Band, across: Span) -> None:
        f, product, lanes = band.scope.f, self._product, self._lanes
        *outer, axis = product.columns
        extents = [band.scope.index(each.extent) for each in product.columns]
        length = axis.extent if isinstance(axis.extent, int) and not outer else None
        wide = lanes * math.gcd(self._tile.vectors, EPILOGUE_VECTORS)
        with runs(f, extents, *across) as run, f.loop(*band.rows) as row:
            scope = at_position(band.scope, product.rows, row).bound(outer, run.outer)
            scope.hoist(ir.needs(product.epilogue))
            sums = band.sums + ((row - band.rows.start) * self._width + (run.origin - across.start))
            for step in vector_steps(f, run.start, run.stop, wide, lanes, length):
                vector = scope.along(axis, step)
                total = (sums + step.at).load(step.lanes)
                vector.known[product.fold] = storage.rounded(total, product.fold.dtype)
                vector.run(product.epilogue)


def _distant_matrix(product: Contraction) -> ir.Load | None:
    """One that lies along the depth, as a layer's weight does, and is too large to be cached."""
    load = streamed(product)
    return load if load and dims.estimate(load.buffer.spec.size) >= MIN_DISTANT_ELEMENTS else None
