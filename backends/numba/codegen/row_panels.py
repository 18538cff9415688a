"""Finds a row panel of `left` for a product's tiles: in place, or in a packed copy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphcore.backends.numba.codegen.microkernel import Access, Left, Tile
from graphcore.backends.numba.codegen.packing import Packer, Side
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm.loops import Span, VectorStep
from graphcore.backends.numba.llvm.pointers import Block, Pointer, pointer_at
from graphcore.backends.numba.llvm.values import Integer, lesser
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import Contraction, extent, flat_stride
from graphcore.ir import dims
from graphcore.ir.dtypes import INT64

TRANSPOSED_PANELS = 8
"""The panels of a transposed matrix that are packed together, so that its lines are read once."""

TRANSPOSED_K = 256
"""The K of such a pack: a panel of it then takes half of the smallest first-level cache."""

MIN_TRANSPOSED_SIDE = 65
"""With fewer rows, the lines that they lie in do not crowd. With fewer columns, too few tiles would
share a copy to repay it."""

Reader = Callable[[Sequence[Integer]], Left]
"""Finds a tile's rows, given their places in the row panel."""


class RowPanel(NamedTuple):
    """What the tiles of some rows work on."""

    scope: Scope
    rows: Span
    k_span: Span
    sums: Block
    scales: Block | None = None
    """Those of its blocks of K, if it has any."""


class InPlace:
    """Reads a `left` that is a plain load where it lies, with its K or its rows dense."""

    max_k: int | None = None
    copies = False
    workspace = 0
    """The elements that it needs for each step of K."""

    def __init__(self, product: Contraction, tile: Tile) -> None:
        self._product, self._tile = product, tile
        self._rows, self._k = Side(product.rows), Side(product.k_axes, product.taps)

    def begin_block(self, scope: Scope, k_span: Span, memory: Block) -> None:
        """Prepares a block of K, before its row panels."""

    def load(self, panel: RowPanel, block: Span, memory: Block) -> Reader:
        """Prepares a row panel, before its tiles. `block` has the rows of all the panels."""
        step = flat_stride(self._product.left.index, self._k.every)
        assert step is not None
        scope = self._k.corner(panel.scope, panel.k_span.start)
        starts = self._starts(scope, panel)
        if step == 1:
            return lambda rows: Left(Access.ROWS, list(map(starts, rows)))
        pitch = scope.given(step)
        return lambda rows: Left(Access.COLUMNS, [starts(rows[0])], pitch)

    def _starts(self, scope: Scope, panel: RowPanel) -> Callable[[Integer], Pointer]:
        """Returns what finds a row, given its place in the panel, with no division for each."""
        load, axes = self._product.left, self._product.rows
        assert isinstance(load, kir.Load)
        if (pitch := flat_stride(load.index, axes)) is not None:
            first = scope.bound(axes, [0] * len(axes)).address(load.buffer, load.index)
            return lambda row: first + (panel.rows.start + row) * scope.given(pitch)
        table = scope.f.array(INT64, self._tile.rows)
        with self._rows.each(scope, panel.rows) as (here, at):
            table[at] = here.address(load.buffer, load.index).address
        return lambda row: pointer_at(table[row], load.dtype)


class Gathered(InPlace):
    """Reads any other plain load where it lies, through a table with the offset of each `k`."""

    def __init__(self, product: Contraction, tile: Tile) -> None:
        super().__init__(product, tile)
        self.workspace = INT64.itemsize // product.dtype.itemsize
        if kir.stride(product.left.index, product.rows[-1]) == 1:  # Each `k` is another line.
            self.max_k = TRANSPOSED_K

    def begin_block(self, scope: Scope, k_span: Span, memory: Block) -> None:
        f, lanes, axes = scope.f, self._tile.lanes, self._k.every
        index = self._product.left.index
        offset = index - dims.substitute(index, dict.fromkeys(axes, 0))
        with self._k.runs(scope, k_span) as (own, run), f.loop(run.start, run.stop, lanes) as k:
            offsets = own.along(axes[-1], VectorStep(k, lanes, None)).index(offset, lanewise=True)
            (memory.start.to(INT64) + (run.origin + k)).store(f.integer(offsets).splat(lanes))

    def load(self, panel: RowPanel, block: Span, memory: Block) -> Reader:
        scope = panel.scope.bound(self._k.every, [0] * len(self._k.every))
        starts, table = self._starts(scope, panel), memory.start.address
        return lambda rows: Left(Access.GATHERED, list(map(starts, rows)), table)


class RowPack(InPlace):
    """Packs a `left` that is any other expression a row at a time, as `[row, k]`."""

    copies = True

    def __init__(self, product: Contraction, tile: Tile) -> None:
        super().__init__(product, tile)
        self.workspace = tile.rows

    def load(self, panel: RowPanel, block: Span, memory: Block) -> Reader:
        packer = Packer(self._product.left, self._rows, self._k, self._tile.lanes)
        packer.pack(panel.scope, memory, panel.rows, panel.k_span)
        return lambda rows: Left(Access.ROWS, list(map(memory.at, rows)))


class TransposedPack(InPlace):
    """Packs several panels of a transposed matrix, as in a weight's gradient, as `[k, row]`.

    Where it lies, each step of K is another line, and those crowd a few of a cache's sets.
    """

    max_k = TRANSPOSED_K
    copies = True

    def __init__(self, product: Contraction, tile: Tile) -> None:
        super().__init__(product, tile)
        self._height = TRANSPOSED_PANELS * tile.rows
        self.workspace = math.ceil(self._height / tile.lanes) * tile.lanes

    def load(self, panel: RowPanel, block: Span, memory: Block) -> Reader:
        scope, top, copy = panel.scope, panel.rows.start, Block(memory.start, self.workspace)
        first = scope.f.integer(top - block.start) % self._height
        with scope.f.when(first.equals(0)):
            lanes, rows = self._tile.lanes, Span(top, lesser(top + self._height, block.stop))
            packer = Packer(self._product.left, self._k, self._rows, lanes, is_aligned=False)
            packer.pack(scope, copy, panel.k_span, rows)
        return lambda rows: Left(Access.COLUMNS, [copy.at(0, first + rows[0])], copy.pitch)


def reader(product: Contraction, tile: Tile) -> InPlace:
    """Chooses how tiles read `left`."""
    left, height = product.left, extent(product.rows)
    strides = {
        kir.stride(x.index, product.rows[0]) if len(product.rows) == 1 else None
        for x in kir.reachable([left])
        if isinstance(x, kir.Load)
    }
    least = min(dims.estimate(height), dims.estimate(extent(product.columns)))
    transposed = strides == {1}
    if transposed and (least >= MIN_TRANSPOSED_SIDE or isinstance(left, kir.Packed)):
        return TransposedPack(product, tile)
    plain = isinstance(left, kir.Load) and not left.inputs and left.dtype == product.dtype
    if not plain or any(kir.stride(left.index, axis) is None for axis in product.summed):
        return RowPack(product, tile)
    step = flat_stride(left.index, product.summed)
    # Only a fixed number of rows is made up of tiles exactly, so that none reads past the last.
    if step == 1 or (transposed and step is not None and isinstance(height, int)):
        return InPlace(product, tile)
    return Gathered(product, tile)
