"""The code generator for many rows of bytes times weights in blocks.

It is `Matmul` with another packer, and with the microkernel's loop run once for each block. A panel
holds, for each block, a row of what the sums start from, a row of scales, and then rows of words.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from graphcore.backends.numba.codegen.block_products import BlockProduct
from graphcore.backends.numba.codegen.dots import EACH_BYTE, SIGN_BITS, byte_dot
from graphcore.backends.numba.codegen.matmul import ColumnBlock, Matmul, TileOperands
from graphcore.backends.numba.codegen.microkernel import Access, Left, Microkernel
from graphcore.backends.numba.codegen.packing import Packer, Side
from graphcore.backends.numba.codegen.prefetch import Prefetcher
from graphcore.backends.numba.codegen.row_panels import Reader, RowPanel
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.codegen.transposing import transpose_strip
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.loops import Span, VectorStep
from graphcore.backends.numba.llvm.pointers import Block, Pointer, pointer_at
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import Value, fma, lesser
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import extent, flat_stride
from graphcore.compilers.kernels.substitution import value_at
from graphcore.ir import TensorSpec, dims
from graphcore.ir.dims import Axis, Unknown
from graphcore.ir.dtypes import FLOAT32, INT8, INT32, INT64, UINT8, UINT32
from graphcore.ir.ops.views import reshaped_index

HEADER_ROWS = 2

STAGED_WORDS = 64
"""The words of each column that are transposed at a time, before they are unpacked."""


class BlockMatmul(Matmul):
    header_rows = HEADER_ROWS

    def __init__(self, kernel: kir.Kernel, blocks: BlockProduct, target: Target) -> None:
        product, self._of = blocks.product, blocks
        word = Axis("word", blocks.parts * blocks.words)
        corner = dims.substitute(blocks.x.index, dict.fromkeys(product.summed, 0))
        words = kir.Words(TensorSpec([blocks.x.buffer.spec.size // 4], FLOAT32), of=blocks.x.buffer)
        left = kir.Load(
            FLOAT32, words, index=corner // 4 + blocks.block.dim * word.extent + word.dim
        )
        rows = product.rows or [Axis("vector", 1)]
        product = replace(product, left=left, rows=rows, k_axes=[blocks.block], taps=[word])
        dot = byte_dot(target, UINT8, INT8, is_small=blocks.parts > 1)
        super().__init__(kernel, product, dot, target, None)

    def _load_block(
        self, scope: Scope, block: ColumnBlock, k_span: Span, rows: Span
    ) -> ColumnBlock:
        f, of, lanes, width = scope.f, self._of, self._lanes, self._tile.width
        step = max(STAGED_WORDS // of.words, 1)
        staged = Block(f.array(UINT32, (step * of.words + lanes) * lanes), lanes)
        column = Axis("column", extent(self._product.columns))
        pitch = flat_stride(of.w.index, self._product.columns)
        assert pitch is not None
        scope = scope.bound(of.product.summed, [0] * len(of.product.summed))
        with f.loop(*block.columns, lanes) as first, f.loop(*k_span, step) as start:
            count = lesser(k_span.stop - start, step)
            height = lesser(block.columns.stop - first, lanes)
            corner = scope.at(self._product.columns, first).bound([of.block], [start])
            source = Block(
                corner.address(of.w.buffer, of.w.index).to(UINT32), scope.given(pitch // 4)
            )
            transpose_strip(f, staged, source, height, count * of.words, lanes)
            offset = first - block.columns.start
            panel = Block(
                block.panels + offset // width * width * block.length + offset % width, width
            )
            vector = scope.along(column, VectorStep(first, lanes, height))
            with f.loop(0, count) as at:
                own = panel.from_row((start + at - k_span.start) * (HEADER_ROWS + self._taps))
                here = vector.bound([of.block], [start + at])
                self._unpack(here, column, own, staged.from_row(at * of.words))
        beyond = scope.at(self._product.columns, block.columns.stop)
        following = beyond.address(of.w.buffer, of.w.index)
        tall = f.integer(rows.length + (self._tile.rows - 1)) // self._tile.rows
        nbytes = width * of.words * 4
        return block._replace(prefetchers=[Prefetcher(f, following, nbytes // tall, nbytes // 4)])

    def _unpack(self, scope: Scope, column: Axis, target: Block, words: Block) -> None:
        """Fills a panel's rows for one block, and a vector of columns, with signed bytes."""
        f, of, lanes, axes = scope.f, self._of, self._lanes, self._product.columns
        index = reshaped_index((column.dim,), (column.extent,), tuple(a.extent for a in axes))
        places: dict[Unknown, dims.Size] = dict(zip(axes, index, strict=True))

        def of_columns(value: kir.Value) -> Value:
            return scope.value(value_at(value, places)).splat(lanes)

        zeros = f.constant(128, UINT32, lanes)
        if of.w_zero:
            zeros = of_columns(of.w_zero).astype(UINT32)
        excess = f.variable(f.constant(0, INT32, lanes))
        rows = target._replace(start=target.start.to(UINT32))
        with f.loop(0, of.words) as word:
            for part, unsigned in enumerate(of.unsigned(words.at(word).load(lanes))):
                signed = (unsigned + (128 - zeros) * EACH_BYTE) ^ SIGN_BITS  # No byte carries.
                rows.at(HEADER_ROWS + part * of.words + word).store(signed)
                excess.value = self._dot.emit(signed.full(SIGN_BITS), signed, excess.value)
        rows.at(0).store(-excess.value)  # Each byte of `x` is 128 more than it stands for.
        target.at(1).store(of_columns(of.w_scale))

    def _multiply(self, panel: RowPanel, left: Reader, block: ColumnBlock, is_last: Value) -> None:
        sides, pitch = (Side(self._product.rows), Side([self._of.block])), self._step + self._lanes
        scales = Block(panel.scope.f.array(FLOAT32, self._tile.rows * pitch), pitch)
        packer = Packer(self._of.x_scale, *sides, self._lanes, is_aligned=False)
        packer.pack(panel.scope, scales, panel.rows, panel.k_span)
        super()._multiply(panel._replace(scales=scales), left, block, is_last)

    def _multiply_tile(self, panel: RowPanel, block: ColumnBlock, at: TileOperands) -> None:
        assert panel.scales
        [prefetcher], count = block.prefetchers, panel.k_span.length
        tile = Microkernel(self._dot, INT32, INT32, at.tile, Access.ROWS, True, ())
        routine = _ScaledTile(tile, self._taps, self._tile.width, prefetcher.fastest)
        pointers = at.sums.start, at.right.start, panel.scales.at(at.row), *at.left.rows
        adds = at.adds.astype(INT64) if isinstance(at.adds, Value) else int(at.adds)
        numbers = count, adds, at.sums.pitch, panel.scales.pitch, *prefetcher.hand_over(count)
        panel.scope.f.call(routine, *pointers, *numbers)


@dataclass(frozen=True)
class _ScaledTile:
    """The routine that sums each block in integers, and adds that, scaled, to sums in memory."""

    inner: Microkernel
    words: int
    pitch: int
    prefetched: int

    @property
    def name(self) -> str:
        return f"scaled_{self.words}_{self.pitch}_{self.prefetched}_{self.inner.name}"

    def emit(self, module: LlvmModule, /) -> None:
        tile = self.inner.tile
        f, lanes = Function(module, 3 + tile.rows, 6), tile.lanes
        (target, source, factors, *rows), columns = f.pointers, range(0, tile.width, lanes)
        count, adds, sums_pitch, scales_pitch, following, pace = f.integers
        sums = Block(target.to(FLOAT32), sums_pitch)
        scales = Block(factors.to(FLOAT32), scales_pitch)
        prefetcher = Prefetcher(f, pointer_at(following), pace, self.prefetched)
        with f.when(adds.equals(0)), f.loop(0, tile.rows) as row:
            for column in columns:
                sums.at(row, column).store(f.constant(0, FLOAT32, lanes))
        with f.loop(0, count) as block:
            prefetcher.prefetch()
            right = Block(source.to(INT32), self.pitch).from_row(block * (self.words + HEADER_ROWS))
            starts = [right.at(0, column).load(lanes) for column in columns]
            totals = [list(map(f.variable, starts)) for _ in rows]
            left = Left(Access.ROWS, [row.to(INT32) + block * self.words for row in rows])
            self.inner.accumulate(f, totals, left, right.from_row(HEADER_ROWS), self.words)
            weights = [right.at(1, column).load(lanes).view(FLOAT32) for column in columns]
            for at, own in enumerate(totals):
                scale = scales.at(at, block).load()
                for column, total, weight in zip(columns, own, weights, strict=True):
                    _add_scaled(sums.at(at, column), total.value.astype(FLOAT32) * weight, scale)
        f.finish()


def _add_scaled(place: Pointer, value: Value, scale: Value) -> None:
    place.store(fma(value, scale, place.load(value.lanes)))
