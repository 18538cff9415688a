"""Copies the operands of a contraction into the order in which its tiles read them.

An operand is an expression, so packing also transposes, widens, pads and computes it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from graphcore.backends.numba.codegen import costs
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm.loops import (
    Run,
    Span,
    VectorStep,
    runs,
    transposed,
    vector_steps,
)
from graphcore.backends.numba.llvm.values import Integer, Pointer, lesser, select
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import dims
from graphcore.ir.dims import Axis

TRANSPOSE_CYCLES = 3.0
"""What transposing in registers adds to each vector."""


@contextmanager
def k_runs(scope: Scope, product: Contraction, span: Span) -> Iterator[tuple[Axis, Run]]:
    """Goes through a block of K, along its last axis. Origins count from the block's."""
    f = scope.f
    with ExitStack() as loops:
        extents = [scope.index(axis.extent) for axis in product.k_axes]
        run = loops.enter_context(runs(f, extents, *span))
        run = run._replace(origin=run.origin - span.start)
        for tap in product.taps:
            at = loops.enter_context(f.loop(run.start, run.stop))
            size = scope.index(tap.extent)
            run = Run([*run.outer, at], 0, size, (run.origin + at) * size)
        yield product.summed[-1], run


class Packer:
    """Packs a block of `right` as column panels, each as wide as a tile: `[panel, k, column]`."""

    def __init__(self, product: Contraction, lanes: int, width: int) -> None:
        self._product, self._lanes, self.width = product, lanes, width
        *self._outer, last = product.summed
        values = kir.reachable([product.right])
        along_k, along_columns = self._cost(values, last), self._cost(values, product.columns[-1])
        self._transposes = along_k + TRANSPOSE_CYCLES / lanes < along_columns

    def _cost(self, values: Sequence[kir.Value], axis: Axis) -> float:
        used = min(dims.estimate(axis.extent), self._lanes)
        return costs.step_cost(values, (), axis, self._lanes) / max(used, 1)

    def pack(
        self, scope: Scope, memory: Pointer, pitch: Integer, k_span: Span, columns: Span
    ) -> None:
        """Fills the column panels, `pitch` apart. Their spare columns may hold anything."""
        plain = self._pack_rows if len(self._product.columns) == 1 else self._pack_runs
        pack = self._pack_transposed if self._transposes else plain
        pack(scope, memory, pitch, k_span, columns)

    def _place(self, memory: Pointer, pitch: Integer, column: Integer) -> Pointer:
        return memory + (column // self.width * pitch + column % self.width)

    def _pack_rows(
        self, scope: Scope, memory: Pointer, pitch: Integer, k_span: Span, columns: Span
    ) -> None:
        f, [axis], width = scope.f, self._product.columns, self.width
        length = axis.extent if isinstance(axis.extent, int) else None
        with k_runs(scope, self._product, k_span) as (last, run), f.loop(run.start, run.stop) as k:
            row = scope.bound([*self._outer, last], [*run.outer, k])
            wide = width if width & (width - 1) == 0 else self._lanes
            for step in vector_steps(f, *columns, wide, self._lanes, length):
                place = self._place(memory, pitch, step.at - columns.start)
                value = row.along(axis, step).value(self._product.right).splat(step.lanes)
                (place + (run.origin + k) * width).store(value)

    def _pack_runs(
        self, scope: Scope, memory: Pointer, pitch: Integer, k_span: Span, columns: Span
    ) -> None:
        """Packs columns of several axes. A run's first vector covers the last one's spare lanes."""
        f, product, lanes = scope.f, self._product, self._lanes
        *outer, axis = product.columns
        extents = [scope.index(each.extent) for each in product.columns]
        with (
            f.loop(*columns, lanes) as first,
            runs(f, extents, first, lesser(first + lanes, columns.stop)) as piece,
        ):
            place = self._place(memory, pitch, first - columns.start)
            skipped = piece.origin + piece.start - first
            step = VectorStep(piece.start - skipped, lanes, piece.stop - piece.start + skipped)
            vector = scope.bound(outer, piece.outer).along(axis, step, skipped)
            assert vector.mask is not None
            for opens in f.either(f.integer(skipped).equals(0)):
                with (
                    k_runs(vector, product, k_span) as (last, run),
                    f.loop(run.start, run.stop) as k,
                ):
                    row = vector.bound([*self._outer, last], [*run.outer, k])
                    target = place + (run.origin + k) * self.width
                    value = row.value(product.right).splat(lanes)
                    target.store(value if opens else select(vector.mask, value, target.load(lanes)))

    def _pack_transposed(
        self, scope: Scope, memory: Pointer, pitch: Integer, k_span: Span, columns: Span
    ) -> None:
        """Packs squares, transposed in registers. The last is whole, so panels need spare rows."""
        f, product, lanes = scope.f, self._product, self._lanes
        whole = isinstance(count := extent(product.columns), int) and count % lanes == 0
        with f.loop(*columns, lanes) as first:
            place = self._place(memory, pitch, first - columns.start)
            positions = (first + lane for lane in range(lanes))
            inside = (at if whole else lesser(at, columns.stop - 1) for at in positions)
            scopes = [scope.at(product.columns, at) for at in inside]
            with k_runs(scope, product, k_span) as (last, run):
                alone = len(product.k_axes) == 1 and isinstance(last.extent, int)
                length = dims.evaluate(last.extent, {}) if alone else None
                for step in vector_steps(f, run.start, run.stop, lanes, lanes, length):
                    vectors = (s.bound(self._outer, run.outer).along(last, step) for s in scopes)
                    square = [vector.value(product.right).splat(lanes) for vector in vectors]
                    for k, vector in enumerate(transposed(square)):
                        (place + (run.origin + step.at + k) * self.width).store(vector)
