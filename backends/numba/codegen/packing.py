"""The packer, which copies an operand of a product into the order that the microkernel reads.

An operand is an expression, so packing also transposes, widens, pads and computes it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from graphcore.backends.numba.codegen import costs
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.codegen.transposing import transpose_strip
from graphcore.backends.numba.llvm.loops import Run, Span, VectorStep, runs, vector_steps
from graphcore.backends.numba.llvm.pointers import Block, Pointer
from graphcore.backends.numba.llvm.values import Integer, lesser, select
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import extent, flat_stride
from graphcore.ir import dims, dtypes, ops
from graphcore.ir.dims import Axis

TRANSPOSE_CYCLES = 3.0
"""What transposing in registers adds to each vector."""

STAGED_ELEMENTS = 128
"""What has to be computed before it is transposed waits on the stack, in strips so long."""


class Side(NamedTuple):
    """A matrix's rows or columns. A span of it counts `axes`, each point with all the `taps`."""

    axes: Sequence[Axis]
    taps: Sequence[Axis] = ()

    @property
    def every(self) -> list[Axis]:
        return [*self.axes, *self.taps]

    @contextmanager
    def runs(self, scope: Scope, span: Span) -> Iterator[tuple[Scope, Run]]:
        """Goes through a span, along the last axis. Origins count from the span's start."""
        with ExitStack() as loops:
            extents = [scope.index(axis.extent) for axis in self.axes] if self.axes[1:] else []
            run = loops.enter_context(runs(scope.f, extents, *span))
            run = run._replace(origin=run.origin - span.start)
            for tap in self.taps:
                at = loops.enter_context(scope.f.loop(run.start, run.stop))
                size = scope.index(tap.extent)
                run = Run([*run.outer, at], 0, size, (run.origin + at) * size)
            yield scope.bound(self.every[:-1], run.outer), run

    @contextmanager
    def each(self, scope: Scope, span: Span) -> Iterator[tuple[Scope, Integer]]:
        """Goes through a span one by one. Gives each one's scope, and its place in the span."""
        with self.runs(scope, span) as (outer, run), scope.f.loop(run.start, run.stop) as at:
            yield outer.bound(self.every[-1:], [at]), run.origin + at

    def corner(self, scope: Scope, position: Integer) -> Scope:
        return scope.at(self.axes, position).bound(self.taps, [0] * len(self.taps))


class Packer(NamedTuple):
    """Packs parts of the matrix `value[rows, columns]`, in whole vectors.

    What lies after the last column may hold anything. So may the rows after the last, up to a whole
    vector of them, if it is in panels.
    """

    value: kir.Value
    rows: Side
    columns: Side
    lanes: int
    width: int | None = None
    """The columns of each panel, if it is packed as `[panel, row, column]`."""
    is_aligned: bool = True
    """Whether every span of columns starts at a multiple of the width, or else of the lanes."""

    def pack(
        self, scope: Scope, target: Block, rows: Span, columns: Span, panel_pitch: Integer = 0
    ) -> None:
        """Fills `target`, or if it is in panels, that one and those that follow it."""
        pack = self._pack_rows
        if self.width and self._transposes():
            pack = self._pack_transposed
        elif self.width and len(self.columns.every) > 1:
            pack = self._pack_runs
        pack(scope, target, rows, columns, panel_pitch)

    def _transposes(self) -> bool:
        values = kir.reachable([self.value])

        def cost(side: Side) -> float:
            used = min(dims.estimate(side.every[-1].extent), self.lanes)
            return costs.step_cost(values, (), side.every[-1], self.lanes) / max(used, 1)

        return cost(self.rows) + TRANSPOSE_CYCLES / self.lanes < cost(self.columns)

    def _place(self, start: Pointer, column: Integer, panel_pitch: Integer) -> Pointer:
        if not self.width:
            return start + column
        return start + (column // self.width * panel_pitch + column % self.width)

    def _pack_rows(
        self, scope: Scope, target: Block, rows: Span, columns: Span, panel_pitch: Integer
    ) -> None:
        *outer, axis = self.columns.every
        is_cut = self.is_aligned and not outer and isinstance(axis.extent, int)
        length = dims.evaluate(axis.extent, {}) if is_cut else None
        wide = self.width if self.width and self.width.bit_count() == 1 else self.lanes
        with (
            self.rows.each(scope, rows) as (row, at),
            self.columns.runs(row, columns) as (own, run),
        ):
            for step in vector_steps(scope.f, run.start, run.stop, wide, self.lanes, length):
                place = self._place(target.at(at), run.origin + step.at, panel_pitch)
                place.store(own.along(axis, step).value(self.value).splat(step.lanes))

    def _pack_runs(
        self, scope: Scope, target: Block, rows: Span, columns: Span, panel_pitch: Integer
    ) -> None:
        """Packs columns of several axes, a vector at a time, since none may span two panels."""
        f, lanes, axis = scope.f, self.lanes, self.columns.every[-1]
        with (
            f.loop(*columns, lanes) as first,
            self.columns.runs(scope, Span(first, lesser(first + lanes, columns.stop))) as (
                own,
                run,
            ),
        ):
            skipped = run.origin + run.start
            step = VectorStep(run.start - skipped, lanes, run.stop - run.start + skipped)
            vector = own.along(axis, step, skipped)
            assert vector.mask is not None
            start = self._place(target.start, first - columns.start, panel_pitch)
            for opens in f.either(f.integer(skipped).equals(0)):
                with self.rows.each(vector, rows) as (row, at):
                    place, value = start + at * target.pitch, row.value(self.value).splat(lanes)
                    place.store(value if opens else select(vector.mask, value, place.load(lanes)))

    def _pack_transposed(
        self, scope: Scope, target: Block, rows: Span, columns: Span, panel_pitch: Integer
    ) -> None:
        """Packs a strip of columns at a time: from where they lie, or once they are computed."""
        f, lanes, taps = scope.f, self.lanes, dims.evaluate(extent(self.rows.taps), {})
        with f.loop(*columns, lanes) as first:
            strip = Span(first, lesser(first + lanes, columns.stop))
            own = target._replace(
                start=self._place(target.start, first - columns.start, panel_pitch)
            )
            if stored := self._stored():
                load, pitch = stored
                corner = self.columns.corner(self.rows.corner(scope, rows.start), first)
                source = Block(corner.address(load.buffer, load.index), scope.given(pitch))
                transpose_strip(f, own, source, strip.length, rows.length * taps, lanes, load.dtype)
                return
            pitch = STAGED_ELEMENTS + lanes
            staged = Block(f.array(target.start.dtype, lanes * pitch), pitch)
            with f.loop(*rows, STAGED_ELEMENTS // taps) as top:
                part = Span(top, lesser(top + STAGED_ELEMENTS // taps, rows.stop))
                Packer(self.value, self.columns, self.rows, lanes).pack(scope, staged, strip, part)
                own = own.from_row((top - rows.start) * taps)
                transpose_strip(f, own, staged, strip.length, part.length * taps, lanes)

    def _stored(self) -> tuple[kir.Load, dims.Size] | None:
        """Finds the load and the pitch of a matrix whose columns are dense, and at most widened."""
        load = self.value
        if isinstance(load, kir.Apply) and load.op is ops.cast and load.dtype == dtypes.FLOAT32:
            load = load.operands[0] if dtypes.is_half(load.operands[0].dtype) else load
        if not isinstance(load, kir.Load) or load.inputs:
            return None
        step, pitch = (flat_stride(load.index, side.every) for side in (self.rows, self.columns))
        return (load, pitch) if step == 1 and pitch is not None else None
