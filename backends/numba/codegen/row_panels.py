"""Reads a row panel of `left` for a product's tiles: in place, or from a packed copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from graphcore.backends.numba.codegen.packing import k_runs
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.codegen.tile import MAX_TILE_ROWS
from graphcore.backends.numba.llvm.loops import Run, Span, VectorStep, vector_steps
from graphcore.backends.numba.llvm.values import Integer, Pointer, Value
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import dims

TRANSPOSED_PANELS = 8
"""The panels of a transposed matrix that are packed together, so that its lines are read once."""

TRANSPOSED_K = 256
"""The K of such a pack: a panel of it then takes a quarter of the smallest first-level cache."""

MIN_TRANSPOSED_SIDE = 65
"""With fewer rows, the lines that they lie in do not crowd. With fewer columns, too few tiles would
share a copy to repay it."""

Reader = Callable[[Scope, Integer, Run, Integer], Value]
"""Loads an element of a row panel, given its row's scope, its row, its run of K and its `k`."""


class RowPanel(NamedTuple):
    """What the tiles of some rows work on."""

    scope: Scope
    rows: Span
    k_span: Span
    sums: Pointer


class InPlace:
    """Reads a `left` that is a plain load where it lies."""

    max_k: int | None = None
    copied = 0
    """The elements of workspace that it needs for each step of K."""

    def __init__(self, product: Contraction, height: int, lanes: int) -> None:
        self._product, self._height, self._lanes = product, height, lanes

    def load(self, panel: RowPanel, block: Span, memory: Pointer, length: Integer) -> Reader:
        """Prepares a row panel, before its tiles. `block` has the rows of all the panels."""
        return lambda scope, row, run, k: self._value(scope, run, k)

    def _value(self, scope: Scope, run: Run, k: Integer) -> Value:
        return scope.bound(self._product.summed, [*run.outer, k]).value(self._product.left)


class RowPack(InPlace):
    """Packs a `left` that is any other expression a row at a time, as `[row, k]`."""

    def __init__(self, product: Contraction, height: int, lanes: int) -> None:
        super().__init__(product, height, lanes)
        self.copied = height

    def load(self, panel: RowPanel, block: Span, memory: Pointer, length: Integer) -> Reader:
        """Packs a row panel. It may write up to a vector past the end of each row."""
        f, product, lanes = panel.scope.f, self._product, self._lanes
        *outer, _ = product.summed
        with f.loop(*panel.rows) as row:
            place = memory + (row - panel.rows.start) * length
            scope = panel.scope.at(product.rows, row)
            with k_runs(scope, product, panel.k_span) as (last, run):
                for step in vector_steps(f, run.start, run.stop, lanes, lanes):
                    value = scope.bound(outer, run.outer).along(last, step).value(product.left)
                    (place + (run.origin + step.at)).store(value.splat(lanes))
        return lambda scope, row, run, k: memory[row * length + (run.origin + k)]


class TransposedPack(InPlace):
    """Packs a transposed matrix, as in a weight's gradient, as `[panel, k, row]`.

    Where it lies, each step of K is another line, and those crowd a few of a cache's sets.
    """

    max_k = TRANSPOSED_K
    copied = MAX_TILE_ROWS * TRANSPOSED_PANELS

    def load(self, panel: RowPanel, block: Span, memory: Pointer, length: Integer) -> Reader:
        scope, f, height, [axis] = panel.scope, panel.scope.f, self._height, self._product.rows
        pitch = length * MAX_TILE_ROWS
        number = f.integer(panel.rows.start - block.start) // height % TRANSPOSED_PANELS
        own = memory + number * pitch
        with f.when(number.equals(0)):
            tops = [f.integer(panel.rows.start) + at * height for at in range(TRANSPOSED_PANELS)]
            for inside in f.either(tops[-1] + MAX_TILE_ROWS <= panel.scope.index(axis.extent)):
                vectors = []
                for top in tops:
                    left = None if inside else block.stop - top
                    vectors.append(scope.along(axis, VectorStep(top, MAX_TILE_ROWS, left)))
                self._copy(panel, vectors, memory, pitch)
        return lambda scope, row, run, k: own[(run.origin + k) * MAX_TILE_ROWS + row]

    def _copy(self, panel: RowPanel, vectors: list[Scope], memory: Pointer, pitch: Integer) -> None:
        scope, f, product = panel.scope, panel.scope.f, self._product
        with k_runs(scope, product, panel.k_span) as (_, run), f.loop(run.start, run.stop) as k:
            for at, vector in enumerate(vectors):
                place = memory + (at * pitch + (run.origin + k) * MAX_TILE_ROWS)
                place.store(self._value(vector, run, k))


def reader(product: Contraction, height: int, lanes: int) -> InPlace:
    """Chooses how tiles of that height read `left`."""
    left = product.left
    plain = isinstance(left, kir.Load) and not left.inputs and left.dtype == product.dtype
    if not plain or any(dims.binary_ops(left.index)):
        return RowPack(product, height, lanes)
    rows, columns = (dims.estimate(extent(axes)) for axes in (product.rows, product.columns))
    transposed = len(product.rows) == 1 and kir.stride(left.index, product.rows[0]) == 1
    if transposed and min(rows, columns) >= MIN_TRANSPOSED_SIDE:
        return TransposedPack(product, height, lanes)
    return InPlace(product, height, lanes)
