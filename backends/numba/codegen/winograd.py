"""The code generator for 3x3 convolutions at a stride of 1, by Winograd's F(2x2, 3x3).

A 2x2 tile of results takes 16 products for each pair of channels, not 36. The transforms only add
and halve, so the error is about that of a plain sum. They would spread an infinity or a NaN, so a
result that is not finite is worked out again the plain way. Masked filters are left out of the
transforms (see `winograd_weights.py`), and applied directly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from graphcore.backends.numba.codegen.blocks import Blocks
from graphcore.backends.numba.codegen.generator import Frame, Work
from graphcore.backends.numba.codegen.microkernel import choose_tile
from graphcore.backends.numba.codegen.packing import Packer, Side
from graphcore.backends.numba.codegen.planning import (
    Number,
    Sizes,
    ceil_divide,
    choose,
    real,
    round_up,
    size_of,
)
from graphcore.backends.numba.codegen.prefetch import Prefetcher
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.codegen.sharing import UNITS_PER_THREAD
from graphcore.backends.numba.llvm.loops import Span, VectorStep, unflatten
from graphcore.backends.numba.llvm.pointers import Block, Pointer
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import Integer, Value, fma, lesser, select
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import Size, dims
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import FLOAT32, INT64

POINTS = 16
"""The elements of a transformed tile."""

TAPS = 9

CORNERS = {(0, 0): (0, 1), (0, 1): (3, -1), (1, 0): (12, -1), (1, 1): (15, 1)}
"""For each result of a tile, the point that goes into it alone, and the sign with which it does."""

DIRECT_CHANNELS = 8
"""The channels whose filters are applied directly at a time, from the first-level cache."""

MIN_CHANNELS = 24
"""With fewer, in or out, the transforms cost what the products save."""

CACHE_SHARE = 0.75
MAX_BLOCK_TILES = 48
"""A block's transformed inputs stay in the second-level cache, and its products mostly do."""

Item = TypeVar("Item")


class Convolution(NamedTuple):
    product: Contraction
    places: tuple[Axis, Axis]
    taps: tuple[Axis, Axis]
    channel: Axis

    @property
    def tile_counts(self) -> list[Size]:
        """The images, and the tiles down and across each."""
        images = extent(self.product.rows[:-2])
        return [images, *(dims.ceil_divide(axis.extent, 2) for axis in self.places)]


def as_convolution(product: Contraction) -> Convolution | None:
    """Recognises a 3x3 convolution at a stride of 1, with enough channels, and those last."""
    left, k_axes = product.left, product.summed
    if len(k_axes) != 3 or len(product.rows) < 2 or len(product.columns) != 1:
        return None
    if dims.symbols([extent(product.batch)]) or not product.right.varies >= {*product.batch}:
        return None
    if not isinstance(left, kir.Load) or left.inputs or left.dtype != FLOAT32:
        return None
    (*taps, channel), places = k_axes, product.rows[-2:]
    slides = all(
        tap.extent == 3
        and kir.stride(left.index, tap) == kir.stride(left.index, place) not in (0, None)
        for tap, place in zip(taps, places, strict=True)
    )
    sizes = channel.extent, product.columns[0].extent
    wide = all(isinstance(size, int) and size >= MIN_CHANNELS for size in sizes)
    if slides and wide and kir.stride(left.index, channel) == 1:
        return Convolution(product, (places[0], places[1]), (taps[0], taps[1]), channel)
    return None


def transform_2d(
    transform: Callable[[Sequence[Item]], list[Item]], square: Sequence[Sequence[Item]]
) -> list[Item]:
    """Transforms a square's columns and then its rows, and flattens it."""
    columns = map(transform, zip(*square, strict=True))
    return [item for row in zip(*columns, strict=True) for item in transform(row)]


def _input_transform(d: Sequence[Value]) -> list[Value]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _output_transform(m: Sequence[Value]) -> list[Value]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


class _Channels(NamedTuple):
    """A list of input channels."""

    numbers: Pointer
    length: Value


class Winograd:
    """Generates a convolution. A unit is a block of tiles by some column panels of a group."""

    def __init__(self, kernel: kir.Kernel, convolution: Convolution, target: Target) -> None:
        self.kernel, self._of, self._product = kernel, convolution, convolution.product
        self._lanes = lanes = target.lanes(FLOAT32)
        self._tile = choose_tile(self._product, target)
        self._block_bytes = int(CACHE_SHARE * target.caches.second)
        if isinstance(count := dims.product(convolution.tile_counts), int):
            heights = range(self._tile.rows, self._tile.rows * 2 // 3 - 1, -1)
            # The least padding, and of equals the tallest.
            rows = min(heights, key=lambda rows: math.ceil(count / rows) * (rows + 0.1))
            self._tile = self._tile._replace(rows=max(rows, 1))
        self._channels = dims.evaluate(convolution.channel.extent, {})
        self._pitch = math.ceil(self._channels / lanes) * lanes
        self._width = self._tile.width
        self._columns = dims.evaluate(self._product.columns[0].extent, {})
        self._panels = math.ceil(self._columns / self._width)
        self._groups = dims.evaluate(extent(self._product.batch), {})

    def work(self, sizes: Sizes, threads: Number, /) -> Work:
        tiles, rows = size_of(dims.product(self._of.tile_counts), sizes), self._tile.rows
        most = min(self._block_bytes // (POINTS * self._pitch * FLOAT32.itemsize), MAX_BLOCK_TILES)
        blocks = ceil_divide(tiles, max(most + rows // 2, rows))
        height = round_up(ceil_divide(tiles, blocks), rows)
        across = choose(
            threads > 1, ceil_divide(UNITS_PER_THREAD * threads, blocks * self._groups), 1
        )
        panels = ceil_divide(self._panels, across)
        units = self._groups * ceil_divide(tiles, height) * ceil_divide(self._panels, panels)
        elements = POINTS * (height * (self._pitch + self._width) + 2 * self._lanes)
        elements += DIRECT_CHANNELS * TAPS * self._width
        nbytes = elements * FLOAT32.itemsize + self._channels * INT64.itemsize
        cycles = real(tiles) * POINTS * self._channels * self._panels * self._tile.vectors / 2
        work = Work(units, self._groups * cycles, nbytes, (height, panels))
        return choose(tiles * self._groups > 0, work, Work(0, 0.0, settings=(1, 1)))

    def emit(self, frame: Frame, /) -> None:
        scope, f, lanes, width = frame.scope, frame.scope.f, self._lanes, self._width
        height, panels = frame.settings[0], frame.settings[1]
        # A spare vector after each point keeps the 16 of them out of one set of the cache.
        inputs = Block(frame.workspace.to(FLOAT32), height * self._pitch + lanes, self._pitch)
        products = Block(inputs.at(POINTS), height * width + lanes, width)
        filters = Block(products.at(POINTS), TAPS * width, width)
        direct = filters.at(DIRECT_CHANNELS).to(INT64)
        tiles = scope.index(dims.product(self._of.tile_counts))
        scope.hoist(kir.needs(self.kernel.body))
        with f.loop(frame.begin, frame.end) as unit:
            counts = (tiles + height - 1) // height, (self._panels - 1) // panels + 1
            group, block, part = unflatten(unit, [self._groups, *counts])
            scope = scope.at(self._product.batch, group)
            first, count = block * height, lesser(tiles - block * height, height)
            with f.loop(0, count) as at:
                self._transform_input(scope, first + at, inputs.from_column(at))
            row_panels = (count + (self._tile.rows - 1)) // self._tile.rows
            # The last row panel's spare rows are multiplied too, and subnormals would slow it.
            with f.loop(0, POINTS) as point:
                spare = Block(inputs.at(point, count), self._pitch)
                Blocks(f, lanes).clear(spare, row_panels * self._tile.rows - count)
            with f.loop(part * panels, lesser((part + 1) * panels, self._panels)) as panel:
                stored = group * self._panels + panel
                listed = self._list_direct_channels(scope, stored, direct)
                for some_transformed in f.either(listed < self._channels):
                    if some_transformed:
                        self._multiply(scope, stored, inputs, products, count)
                    else:
                        Blocks(f, lanes).clear(products, POINTS)
                with f.loop(0, listed, DIRECT_CHANNELS) as done:
                    channels = _Channels(direct + done, lesser(listed - done, DIRECT_CHANNELS))
                    self._pack_filters(scope, panel * width, channels, filters)
                    with f.loop(0, count) as at:
                        own = products.from_column(at)
                        self._add_directly(scope, first + at, channels, filters, own)
                with f.loop(0, count) as at:
                    self._emit_epilogue(scope, first + at, panel * width, products.from_column(at))

    def _multiply(
        self, scope: Scope, panel: Integer, inputs: Block, products: Block, tiles: Value
    ) -> None:
        """Multiplies each point of the tiles by that of a panel's transformed weights."""
        f, width = scope.f, self._width
        weights = Block(scope.pointers[self.kernel.prepared[0]], self._channels * width)
        nbytes = width * FLOAT32.itemsize
        row_panels = (tiles + (self._tile.rows - 1)) // self._tile.rows
        following = weights.at(panel * POINTS + 1)
        prefetcher = Prefetcher(f, following, nbytes // row_panels, nbytes // 2)
        with f.loop(0, POINTS) as point:
            Blocks(f, self._lanes).multiply(
                Block(products.at(point), width),
                Block(inputs.at(point), self._pitch),
                Block(weights.at(panel * POINTS + point), width),
                (tiles, self._channels, width),
                self._tile,
                prefetchers=[prefetcher],
            )

    def _list_direct_channels(self, scope: Scope, panel: Integer, numbers: Pointer) -> Value:
        """Lists the channels that a panel's transformed weights leave out, and counts them."""
        flags = scope.pointers[self.kernel.prepared[1]] + panel * self._channels
        count = scope.f.variable(0)
        with scope.f.loop(0, self._channels) as channel:
            numbers[count.value] = channel
            count.value += flags[channel].astype(INT64)
        return count.value

    def _pack_filters(
        self, scope: Scope, start: Integer, channels: _Channels, filters: Block
    ) -> None:
        """Copies some channels' weights for the panel at `start`, as `[channel, tap, column]`."""
        f, of, product = scope.f, self._of, self._product
        packer = Packer(product.right, Side(of.taps), Side(product.columns), self._lanes)
        columns = Span(start, lesser(start + self._width, self._columns))
        Blocks(f, self._lanes).clear(filters, channels.length)
        with f.loop(0, channels.length) as at:
            here = scope.bound([of.channel], [channels.numbers[at]])
            packer.pack(here, Block(filters.at(at), self._width), Span(0, TAPS), columns)

    def _add_directly(
        self, scope: Scope, tile: Integer, channels: _Channels, filters: Block, products: Block
    ) -> None:
        """Adds to a tile's products the plain sums of its windows over some channels."""
        f, of, lanes = scope.f, self._of, self._lanes
        scope, corner = self._corner(scope, tile)
        columns, zero = range(0, self._width, lanes), f.constant(0, FLOAT32, lanes)
        sums = {result: [f.variable(zero) for _ in columns] for result in CORNERS}
        with f.loop(0, channels.length) as at, f.loop(0, 3) as down, f.loop(0, 3) as across:
            here = scope.bound([of.channel, *of.taps], [channels.numbers[at], 0, 0])
            taps = filters.at(at, down * 3 + across)
            weights = [(taps + column).load(lanes) for column in columns]
            places = self._input_places(scope, [corner[0] + down, corner[1] + across], 2)
            for (i, j), own in sums.items():
                x = here.bound(of.places, [places[0][i], places[1][j]]).value(self._product.left)
                for total, weight in zip(own, weights, strict=True):
                    total.value = fma(x, weight, total.value)
        for result, (point, sign) in CORNERS.items():
            for column, total in zip(columns, sums[result], strict=True):
                product = products.at(point) + column
                product.store(fma(total.value, sign, product.load(lanes)))

    def _corner(self, scope: Scope, tile: Integer) -> tuple[Scope, list[Integer]]:
        """Returns the scope of a tile's image, and the place of its first result."""
        images = self._product.rows[:-2]
        counts = [*(axis.extent for axis in images), *self._of.tile_counts[1:]]
        *index, down, across = unflatten(tile, list(map(scope.index, counts)))
        return scope.bound(images, index), [down * 2, across * 2]

    def _input_places(
        self, scope: Scope, corner: Sequence[Integer], side: int
    ) -> list[list[Integer]]:
        """Lists the rows and the columns of a square of a tile's inputs.

        Past an odd edge the last repeats the one before, and reaches only results that are dropped.
        """
        places = []
        for first, axis in zip(corner, self._of.places, strict=True):
            *inner, last = (first + at for at in range(side))
            places.append([*inner, lesser(last, scope.index(axis.extent + 1))])
        return places

    def _transform_input(self, scope: Scope, tile: Integer, target: Block) -> None:
        of, lanes = self._of, self._lanes
        scope, corner = self._corner(scope, tile)
        rows, columns = self._input_places(scope, corner, 4)
        for vector in scope.bound(of.taps, [0, 0]).vectors(of.channel, lanes, lanes):
            square = [
                [vector.bound(of.places, [i, j]).value(self._product.left) for j in columns]
                for i in rows
            ]
            for at, point in enumerate(transform_2d(_input_transform, square)):
                (target.at(at) + vector.numbers[of.channel]).store(point)

    def _emit_epilogue(self, scope: Scope, tile: Integer, start: Integer, products: Block) -> None:
        f, of, lanes, [axis] = scope.f, self._of, self._lanes, self._product.columns
        scope, corner = self._corner(scope, tile)
        count, results = self._columns, f.array(FLOAT32, 4 * lanes)
        heights = [
            lesser(scope.index(a.extent) - at, 2) for a, at in zip(of.places, corner, strict=True)
        ]
        with f.loop(0, lesser(count - start, self._width), lanes) as column:
            square = [
                [(products.at(4 * i + j) + column).load(lanes) for j in range(4)] for i in range(4)
            ]
            for at, value in enumerate(transform_2d(_output_transform, square)):
                (results + at * lanes).store(value)
            first = start + column
            left = count - start - column if count % lanes else None
            vector = scope.along(axis, VectorStep(first, lanes, left))
            vector.hoist(kir.needs(self._product.epilogue))
            with f.loop(0, heights[0]) as i, f.loop(0, heights[1]) as j:
                here = vector.bound(of.places, [corner[0] + i, corner[1] + j])
                found = (results + (i * 2 + j) * lanes).load(lanes)
                here.known[self._product.reduction] = self._recompute_nonfinite(here, found)
                here.run(self._product.epilogue)

    def _recompute_nonfinite(self, scope: Scope, found: Value) -> Value:
        f, product = scope.f, self._product
        result, nonfinite = f.variable(found), ~(abs(found) < math.inf)
        with f.when((nonfinite & scope.mask if scope.mask else nonfinite).any(), likely=False):
            total = f.variable(found.full(0))
            with f.loop(0, TAPS) as tap, f.loop(0, self._channels) as channel:
                here = scope.bound([*self._of.taps, self._of.channel], [tap // 3, tap % 3, channel])
                total.value = fma(here.value(product.left), here.value(product.right), total.value)
            result.value = select(nonfinite, total.value, found)
        return result.value
