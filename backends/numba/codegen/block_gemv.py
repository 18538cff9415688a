"""The code generator for a few rows of bytes times weights in blocks, which stream from memory.

The lanes go along K. Each block's products are summed exactly, and only then scaled.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphcore.backends.numba.codegen.block_products import BlockProduct
from graphcore.backends.numba.codegen.dots import EACH_BYTE, SIGN_BITS, Dot, byte_dot
from graphcore.backends.numba.codegen.gemv import COLUMNS, Gemv, lane_sums, streamed
from graphcore.backends.numba.codegen.prefetch import Prefetcher
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm.loops import VectorStep
from graphcore.backends.numba.llvm.pointers import Pointer
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import Integer, Value, concatenated, constant, fma
from graphcore.compilers.kernels import kir
from graphcore.ir import dims
from graphcore.ir.dtypes import FLOAT32, INT8, INT32, UINT8, UINT32


def streams_blocks(blocks: BlockProduct) -> bool:
    return streamed(blocks.product) is not None and blocks.words >= COLUMNS


class BlockGemv(Gemv):
    def __init__(self, kernel: kir.Kernel, blocks: BlockProduct, target: Target) -> None:
        dot = byte_dot(target, UINT8, INT8, is_small=blocks.parts > 1)
        super().__init__(kernel, blocks.product, dot, target, single=True)
        self._of, self._ones = blocks, byte_dot(target, UINT8, INT8, is_small=True)
        self._step = max(self._lanes // blocks.words, 1)
        """The blocks that fill a vector."""

    def _emit_tile(
        self,
        scope: Scope,
        rows: Sequence[Integer],
        columns: Sequence[Integer],
        sums: Pointer,
        prefetcher: Prefetcher,
    ) -> None:
        f, product, step = scope.f, self._product, self._step
        scope = scope.at(product.rows, rows[0]).bound(product.summed, [0] * len(product.summed))
        sides = [scope.bound(product.columns, [column]) for column in columns]
        total = f.variable(f.constant(0, FLOAT32, COLUMNS * step))
        count = dims.evaluate(self._of.block.extent, {})
        whole = count - count % step
        for start, stop, size in (0, whole, step), (whole, count, count - whole):
            if start < stop:
                with f.loop(start, stop, size) as first:
                    total.value = self._add(
                        scope, sides, VectorStep(first, size, None), total.value
                    )
                    prefetcher.prefetch(size * self._of.words * 4 // self._lanes)
        sums.store(lane_sums([total.value], step))

    def _add(self, row: Scope, columns: Sequence[Scope], blocks: VectorStep, total: Value) -> Value:
        """Adds some blocks' products to `total`, whose lanes are `[column, block]`."""
        of, words = self._of, self._of.words
        xs = self._words(row, of.x, blocks, of.parts) ^ SIGN_BITS
        starts = range(0, xs.lanes, of.parts * words)
        parts = [
            xs.shuffled([start + part * words + at for start in starts for at in range(words)])
            for part in range(of.parts)
        ]
        ones = [part.full(EACH_BYTE) for part in parts]
        x_sums = lane_sums([self._dots(self._ones, ones, parts)], min(words, self._lanes))
        weights = (of.unsigned(self._words(column, of.w, blocks)) for column in columns)
        dots = [self._dots(self._dot, each, parts) for each in weights]
        found = lane_sums(dots, min(words, self._lanes))
        zeros = self._each(columns, of.w_zero, blocks).astype(INT32) if of.w_zero else 128
        found -= _repeated(x_sums) * zeros
        scaled = found.astype(FLOAT32) * self._each(columns, of.w_scale, blocks)
        return fma(scaled, self._each([row] * COLUMNS, of.x_scale, blocks), total)

    def _words(self, scope: Scope, load: kir.Load, blocks: VectorStep, parts: int = 1) -> Value:
        """Loads the words of some blocks, with zeros for those that a whole step would have."""
        start = scope.bound([self._of.block], [blocks.at]).address(load.buffer, load.index)
        size = parts * self._of.words
        return _filled_up(start.to(UINT32).load(blocks.lanes * size), self._step * size)

    def _dots(self, dot: Dot, unsigned: Sequence[Value], signed: Sequence[Value]) -> Value:
        """Multiplies the words of each part, into one register."""
        total = constant(signed[0].builder, 0, INT32, self._lanes)
        for a, b in zip(unsigned, signed, strict=True):
            for start in range(0, a.lanes, self._lanes):
                lanes = range(start, start + self._lanes)
                total = dot.emit(a.shuffled(lanes), b.shuffled(lanes), total)
        return total

    def _each(self, scopes: Sequence[Scope], value: kir.Value, blocks: VectorStep) -> Value:
        """Works out a value of each block, in each scope."""
        found = [x.along(self._of.block, blocks).value(value).splat(blocks.lanes) for x in scopes]
        return concatenated([_filled_up(x, self._step) for x in found])


def _filled_up(value: Value, lanes: int) -> Value:
    """Returns `value` as a vector, with zeros after its own lanes."""
    own = value.lanes
    if own == 1:
        value = value.splat(2)
    return value.shuffled([*range(own), *[value.lanes] * (lanes - own)], value.full(0))


def _repeated(value: Value) -> Value:
    return (
        value.splat(COLUMNS)
        if value.lanes == 1
        else value.shuffled([*range(value.lanes)] * COLUMNS)
    )
