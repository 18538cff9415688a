"""The code generator for 3x3 convolutions at a stride of 1, by Winograd's F(2x2, 3x3).

A 2x2 tile of results takes 16 products for each pair of channels, not 36. The transforms only add
and halve, so the error is about that of a plain sum. They would spread an infinity or a NaN, so a
result that is not finite is worked out again the plain way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from graphcore.backends.numba.blocks import Block, Blocks
from graphcore.backends.numba.generator import Frame, Work
from graphcore.backends.numba.lookahead import Ahead
from graphcore.backends.numba.loops import Step, unflatten, vector_steps
from graphcore.backends.numba.scope import Scope
from graphcore.backends.numba.sharing import UNITS_PER_THREAD
from graphcore.backends.numba.target import Target
from graphcore.backends.numba.tile import Tile, choose_tile
from graphcore.backends.numba.values import Integer, Value, fma, lesser, select
from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.compilers.kernels.substitution import substituted
from graphcore.ir import Size, TensorSpec, dims, ops
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import FLOAT32

POINTS = 16
"""The elements of a transformed tile."""

MIN_CHANNELS = 24
"""With fewer, in or out, the transforms cost what the products save."""

BLOCK_BYTES = 384 << 10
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
        return [
            extent(self.product.rows[:-2]),
            *(dims.ceil_divide(a.extent, 2) for a in self.places),
        ]


def as_convolution(product: Contraction) -> Convolution | None:
    """If it is one of this kind, with its channels last."""
    left, depth = product.left, [*product.depth, *product.taps]
    if len(depth) != 3 or len(product.rows) < 2 or len(product.columns) != 1 or product.batch:
        return None
    if not isinstance(left, ir.Load) or left.inputs or left.dtype != FLOAT32:
        return None
    (*taps, channel), places = depth, product.rows[-2:]
    slides = all(
        tap.extent == 3
        and ir.stride(left.index, tap) == ir.stride(left.index, place) not in (0, None)
        for tap, place in zip(taps, places, strict=True)
    )
    sizes = channel.extent, product.columns[0].extent
    wide = all(isinstance(size, int) and size >= MIN_CHANNELS for size in sizes)
    if slides and wide and ir.stride(left.index, channel) == 1:
        return Convolution(product, (places[0], places[1]), (taps[0], taps[1]), channel)
    return None


def weight_transform(convolution: Convolution, target: Target) -> ir.Kernel:
    """The kernel that writes `G w G^T`, as `[strip, point, channel, column]`."""
    product, channel = convolution.product, convolution.channel
    [column], width = product.columns, choose_tile(product, target).vectors * target.lanes(FLOAT32)
    shape = dims.ceil_divide(column.extent, width), POINTS, channel.extent, width
    panels, half = ir.Panels(TensorSpec(shape, FLOAT32)), e.constant(FLOAT32, 0.5)

    def weight(*tap: int) -> ir.Value:
        holder = ir.Kernel((), (ir.Store(panels, 0, product.right),), ())
        return (
            substituted(holder, dict(zip(convolution.taps, tap, strict=True)), {}).stores[0].value
        )

    def spread(w: Sequence[ir.Value]) -> list[ir.Value]:
        ends = e.apply(ops.add, w[0], w[2])
        middle = (e.apply(ops.mul, e.apply(op, ends, w[1]), half) for op in (ops.add, ops.sub))
        return [w[0], *middle, w[2]]

    points = _both_ways(spread, [[weight(i, j) for j in range(3)] for i in range(3)])
    strip = column.dim // width
    stores = (
        e.store(panels, (strip, at, channel.dim, column.dim - strip * width), value)
        for at, value in enumerate(points)
    )
    return ir.Kernel((channel, column), tuple(stores), ("pack",))


def _both_ways(
    transform: Callable[[Sequence[Item]], list[Item]], square: Sequence[Sequence[Item]]
) -> list[Item]:
    """Transforms a square's columns and then its rows, and flattens it."""
    columns = map(transform, zip(*square, strict=True))
    return [item for row in zip(*columns, strict=True) for item in transform(row)]


class Winograd:
    """A unit of work is a block of tiles, and some strips of the columns."""

    def __init__(self, kernel: ir.Kernel, convolution: Convolution, target: Target) -> None:
        self.kernel, self._of, self._product = kernel, convolution, convolution.product
        self._lanes = lanes = target.lanes(FLOAT32)
        self._tile = choose_tile(self._product, target)
        if isinstance(count := dims.product(convolution.tile_counts), int):
            heights = range(self._tile.rows, self._tile.rows * 2 // 3 - 1, -1)
            # The least padding, and of equals the tallest.
            rows = min(heights, key=lambda rows: math.ceil(count / rows) * (rows + 0.1))
            self._tile = Tile(max(rows, 1), self._tile.vectors)
        self._channels = dims.evaluate(convolution.channel.extent, {})
        self._pitch, self._width = (
            math.ceil(self._channels / lanes) * lanes,
            self._tile.vectors * lanes,
        )
        self._strips = math.ceil(dims.evaluate(self._product.columns[0].extent, {}) / self._width)

    def work(self, sizes: Mapping[str, int], threads: int, /) -> Work:
        tiles, rows = dims.evaluate(dims.product(self._of.tile_counts), sizes), self._tile.rows
        if not tiles:
            return Work(0, 0, settings=(1, 1))
        most = min(BLOCK_BYTES // (POINTS * self._pitch * FLOAT32.itemsize), MAX_BLOCK_TILES)
        blocks = math.ceil(tiles / max(most + rows // 2, rows))
        height = math.ceil(tiles / blocks / rows) * rows
        groups = (
            min(math.ceil(UNITS_PER_THREAD * threads / blocks), self._strips) if threads > 1 else 1
        )
        strips = math.ceil(self._strips / groups)
        units = math.ceil(tiles / height) * math.ceil(self._strips / strips)
        elements = POINTS * (height * (self._pitch + self._width) + 2 * self._lanes)
        cycles = tiles * POINTS * self._channels * self._strips * self._tile.vectors / 2
        return Work(units, cycles, elements * FLOAT32.itemsize, (height, strips))

    def emit(self, frame: Frame, /) -> None:
        scope, f, lanes, width = frame.scope, frame.scope.f, self._lanes, self._width
        height, strips = frame.settings[0], frame.settings[1]
        # A spare vector after each point keeps the 16 of them out of one set of the cache.
        inputs = Block(frame.workspace.to(FLOAT32), height * self._pitch + lanes, self._pitch)
        products = Block(inputs.at(POINTS), height * width + lanes, width)
        weights = Block(scope.pointers[self.kernel.prepared[0]], self._channels * width)
        tiles = scope.index(dims.product(self._of.tile_counts))
        scope.hoist(ir.needs(self.kernel.body))
        with f.loop(frame.begin, frame.end) as unit:
            block, group = unflatten(unit, [0, (self._strips - 1) // strips + 1])
            first, count = block * height, lesser(tiles - block * height, height)
            with f.loop(0, count) as at:
                self._transform_input(scope, first + at, inputs._replace(start=inputs.at(0, at)))
            nbytes = width * FLOAT32.itemsize
            bands = (count + (self._tile.rows - 1)) // self._tile.rows
            # The last band's spare rows are multiplied too, and stray subnormals would slow it.
            with f.loop(0, POINTS) as point:
                spare = Block(inputs.at(point, count), self._pitch)
                Blocks(f, lanes).clear(spare, bands * self._tile.rows - count)
            pace = nbytes // bands
            with f.loop(group * strips, lesser((group + 1) * strips, self._strips)) as strip:
                ahead = Ahead(f, weights.at(strip * POINTS + 1), pace, nbytes // 2)
                with f.loop(0, POINTS) as point:
                    left, right = (
                        Block(inputs.at(point), self._pitch),
                        Block(weights.at(strip * POINTS + point), width),
                    )
                    sizes = count, self._channels, width
                    Blocks(f, lanes).multiply(
                        Block(products.at(point), width),
                        left,
                        right,
                        sizes,
                        self._tile,
                        each_step=ahead.fetch,
                    )
                with f.loop(0, count) as at:
                    self._finish(
                        scope,
                        first + at,
                        strip * width,
                        products._replace(start=products.at(0, at)),
                    )

    def _corner(self, scope: Scope, tile: Integer) -> tuple[Scope, list[Integer]]:
        """The scope of a tile's image, and the place of its first result."""
        images = self._product.rows[:-2]
        counts = [*(axis.extent for axis in images), *self._of.tile_counts[1:]]
        *index, down, across = unflatten(tile, list(map(scope.index, counts)))
        return scope.bound(images, index), [down * 2, across * 2]

    def _transform_input(self, scope: Scope, tile: Integer, target: Block) -> None:
        """Past an odd edge a tile repeats a row, which reaches only results that are dropped."""
        of, lanes = self._of, self._lanes
        scope, corner = self._corner(scope, tile)
        rows, columns = (
            [
                first + at if at < 3 else lesser(first + at, scope.index(axis.extent + 1))
                for at in range(4)
            ]
            for first, axis in zip(corner, of.places, strict=True)
        )
        for step in vector_steps(scope.f, 0, self._channels, lanes, lanes):
            vector = scope.bound(of.taps, [0, 0]).along(of.channel, step)
            square = [
                [vector.bound(of.places, [i, j]).value(self._product.left) for j in columns]
                for i in rows
            ]
            points = _both_ways(
                lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]], square
            )
            for at, point in enumerate(points):
                (target.at(at) + step.at).store(point)

    def _finish(self, scope: Scope, tile: Integer, start: Integer, products: Block) -> None:
        f, of, lanes, [axis] = scope.f, self._of, self._lanes, self._product.columns
        scope, corner = self._corner(scope, tile)
        count, results = dims.evaluate(axis.extent, {}), f.array(FLOAT32, 4 * lanes)
        heights = [
            lesser(scope.index(a.extent) - at, 2) for a, at in zip(of.places, corner, strict=True)
        ]
        with f.loop(0, lesser(count - start, self._width), lanes) as column:
            square = [
                [(products.at(4 * i + j) + column).load(lanes) for j in range(4)] for i in range(4)
            ]
            for at, value in enumerate(
                _both_ways(lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]], square)
            ):
                (results + at * lanes).store(value)
            step = Step(start + column, lanes, count - start - column if count % lanes else None)
            vector = scope.along(axis, step)
            vector.hoist(ir.needs(self._product.epilogue))
            with f.loop(0, heights[0]) as i, f.loop(0, heights[1]) as j:
                here = vector.bound(of.places, [corner[0] + i, corner[1] + j])
                found = (results + (i * 2 + j) * lanes).load(lanes)
                here.known[self._product.fold] = self._mended(here, found)
                here.run(self._product.epilogue)

    def _mended(self, scope: Scope, found: Value) -> Value:
        f, product = scope.f, self._product
        result, spoilt = f.variable(found), ~(abs(found) < math.inf)
        with f.when((spoilt & scope.mask if scope.mask else spoilt).any(), likely=False):
            total = f.variable(found.full(0))
            with f.loop(0, 9) as tap, f.loop(0, self._channels) as channel:
                here = scope.bound([*self._of.taps, self._of.channel], [tap // 3, tap % 3, channel])
                total.value = fma(here.value(product.left), here.value(product.right), total.value)
            result.value = select(spoilt, total.value, found)
        return result.value
