"""The general code generator: a kernel's own loops, with one of them in vectors.

Either the lanes are neighbouring rows, and each lane runs the inner loops by itself, or each inner
loop has lanes along one of its own axes. The cost model chooses.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from graphcore.backends.numba.codegen import costs, prefetch, sorting
from graphcore.backends.numba.codegen.accumulators import ReduceAccumulator, ScanAccumulator
from graphcore.backends.numba.codegen.generator import Frame, Work
from graphcore.backends.numba.codegen.planning import Number, Sizes, choose, real, size_of
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm.loops import runs, vector_steps
from graphcore.backends.numba.llvm.pointers import BYTE
from graphcore.backends.numba.llvm.storage import stored_dtype
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import Integer, lesser
from graphcore.compilers.kernels import kir, signs
from graphcore.compilers.kernels.contraction import extent
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.ir import Size, dims
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import FLOAT32

UNROLLING = (64, 12), (32, 60)
"""The lanes of a step, for steps of up to so many cycles."""

MAX_REGISTERS = 4
"""Registers side by side hide latency."""

MAX_WHOLE_ROW, MIN_OUTER_UNITS = 2048, 16
"""An axis this short is not split between threads, if the others have so many points."""

MAX_TAP_LOOP, MAX_UNROLLED_VALUES = 4, 100
"""Loops of so few steps, such as those over a pooling window, are unrolled to so many values."""


class _Vectors(NamedTuple):
    """How one nest of loops is vectorised."""

    axis: Axis | None
    wide: int
    cost: float
    """Cycles for each point of the nest."""


class Nest:
    def __init__(self, kernel: kir.Kernel, target: Target, registers: int | None) -> None:
        self.kernel, self._registers = kernel, registers
        self._lanes = target.lanes(FLOAT32)
        self._sorts = [each for each in kernel.body if isinstance(each, kir.Sort)]
        self._points = [extent(loop.axes) for loop in kernel.loops]
        options = [None] if self._sorts or kernel.ordered else [None, *reversed(kernel.rows)]
        choices = map(self._vectorized, options)
        self._rows, self._loops = min(choices, key=lambda each: self._row_cost(*each))
        self._outer = [axis for axis in kernel.rows if axis != self._rows.axis]
        self._splits_lanes = self._rows.axis is not None and not (
            dims.estimate(self._rows.axis.extent) <= MAX_WHOLE_ROW
            and isinstance(self._rows.axis.extent, int)
            and dims.estimate(extent(self._outer)) >= MIN_OUTER_UNITS
        )

    @cached_property
    def _streams(self) -> dict[kir.Loop, list[prefetch.Stream]]:
        """What the busiest loop prefetches for the others."""
        if self._rows.axis or not self._loops:
            return {}
        cycles, axes = [each.cost for each in self._loops], [each.axis for each in self._loops]
        busiest = cycles.index(max(cycles))
        return {self.kernel.loops[busiest]: prefetch.streams(self.kernel, axes, busiest)}

    def _vectorized(self, axis: Axis | None) -> tuple[_Vectors, list[_Vectors]]:
        """Vectorises the rows along `axis`, or with none, each loop along its best axis."""
        loops = []
        for loop in self.kernel.loops:
            free = axis is None and not loop.ordered
            options = [None, *reversed(loop.axes)] if free else [axis]
            choices = (self._vectors(own, [loop], {*loop.axes, kir.STEP}) for own in options)
            loops.append(min(choices, key=lambda choice: choice.cost))
        rows = self._vectors(axis, self.kernel.plain, {*self.kernel.rows, kir.ROW})
        return rows._replace(wide=min(each.wide for each in (rows, *loops))), loops

    def _vectors(
        self, axis: Axis | None, statements: Sequence[kir.Statement], varying: set[dims.Unknown]
    ) -> _Vectors:
        used = kir.reachable(kir.needs(statements), through_reductions=False)
        values = [value for value in used if not varying.isdisjoint(value.varies)]
        loops = [each for each in statements if isinstance(each, kir.Loop)]
        stores = [x for x in kir.accesses(statements) if isinstance(x, kir.Store)]
        step = costs.step_cost(values, stores, axis, self._lanes)
        if axis is None:
            return _Vectors(None, 1, step)
        # The estimate of a remainder says nothing of its size.
        least = (
            dims.TYPICAL_DIM
            if dims.symbols([axis.extent]) and dims.estimate(axis.extent) == 1
            else 1
        )
        length = max(dims.estimate(axis.extent), least)
        cost = step * math.ceil(length / self._lanes) / length
        for loop in loops if axis not in self.kernel.rows else ():
            points = max(dims.estimate(extent(loop.axes)), 1)
            cost += costs.ACROSS_LANES * len(loop.carried) / points
        lanes = max((n for n, limit in UNROLLING if step <= limit), default=self._lanes)
        registers = min(lanes // self._lanes, MAX_REGISTERS)
        if any(value.dtype.itemsize == 8 for value in values):
            registers = max(registers // 2, 1)
        registers = self._registers or registers
        while registers > 1 and registers * self._lanes > length:
            registers //= 2
        return _Vectors(axis, registers * self._lanes, cost)

    def _row_cost(
        self, rows: _Vectors, loops: Sequence[_Vectors], sizes: Sizes | None = None
    ) -> Number:
        cost = rows.cost
        for points, vectors in zip(self._points, loops, strict=True):
            count = dims.estimate(points) if sizes is None else size_of(points, sizes)
            cost += vectors.cost * real(count)
        return cost

    @cached_property
    def _counts(self) -> tuple[Size, Size, Size]:
        """The rows, the units of work, and the bytes of workspace."""
        workspace = [*map(self._local_bytes, self.kernel.locals)]
        workspace += map(sorting.workspace_bytes, self._sorts)
        return extent(self.kernel.rows), dims.product(self._unit_extents()), dims.total(workspace)

    def work(self, sizes: Sizes, threads: Number, /) -> Work:
        rows, units, workspace = (size_of(count, sizes) for count in self._counts)
        cycles = self._row_cost(self._rows, self._loops, sizes)
        for sort in self._sorts:
            cycles += costs.SORTED_KEY * real(size_of(sort.keys.spec.size, sizes))
        cycles *= costs.LATENCY if self.kernel.ordered else 1
        return Work(choose(rows > 0, units, 0), real(rows) * cycles, workspace)

    def _unit_extents(self) -> list[Size]:
        extents = [axis.extent for axis in self._outer]
        if self._rows.axis and self._splits_lanes:
            extents.append(dims.ceil_divide(self._rows.axis.extent, self._rows.wide))
        return extents

    def _local_bytes(self, buffer: kir.Buffer) -> Size:
        nbytes = buffer.spec.nbytes * self._rows.wide
        overrun = self._lanes * buffer.spec.dtype.itemsize
        return dims.round_up(nbytes + overrun, ALIGNMENT)

    def emit(self, frame: Frame, /) -> None:
        scope, memory = frame.scope, frame.workspace.to(BYTE)
        scope.parameters.strided.update(() if self.kernel.ordered else self._outer)
        scope.minus_maxima = frozenset(signs.minus_maxima(self.kernel))
        for buffer in self.kernel.locals:
            scope.pointers[buffer] = memory.to(stored_dtype(buffer.spec.dtype))
            memory += scope.index(self._local_bytes(buffer))
        scope.hoist(kir.needs(self.kernel.body))
        for row in self._each_row(frame):
            row = row.row()
            vectors = iter(self._loops)
            for statement in self.kernel.body:
                if isinstance(statement, kir.Loop):
                    self._emit_loop(row, statement, next(vectors))
                elif isinstance(statement, kir.Sort):
                    sorting.emit_sort(row, statement, memory)
            row.run(self.kernel.plain)

    def _each_row(self, frame: Frame) -> Iterator[Scope]:
        scope, f, (axis, wide, _) = frame.scope, frame.scope.f, self._rows
        extents = list(map(scope.given, self._unit_extents()))
        with runs(f, extents, frame.begin, frame.end) as run:
            if axis and self._splits_lanes:
                stop = lesser(run.stop * wide, scope.given(axis.extent))
                yield from self._across(scope.bound(self._outer, run.outer), run.start * wide, stop)
                return
            with f.loop(run.start, run.stop) as last:
                inner = scope.bound(self._outer, [*run.outer, last] if self._outer else [])
                yield from self._across(inner, 0, scope.index(axis.extent)) if axis else [inner]

    def _across(self, scope: Scope, start: Integer, stop: Integer) -> Iterator[Scope]:
        axis, wide, _ = self._rows
        assert axis
        scope.hoist(kir.needs(self.kernel.body))
        length = axis.extent if isinstance(axis.extent, int) else None
        for step in vector_steps(scope.f, start, stop, wide, self._lanes, length):
            yield scope.along(axis, step)

    def _emit_loop(self, row: Scope, loop: kir.Loop, vectors: _Vectors) -> None:
        f, axis = row.f, vectors.axis if vectors.axis in loop.axes else None
        row.hoist(kir.needs([loop]))
        points = extent(loop.axes)
        steps = points // (self._lanes if axis else 1) if isinstance(points, int) else None
        widths = {vectors.wide, self._lanes} if axis else {row.lanes}
        states = {
            value: ReduceAccumulator(row, value, widths, steps)
            if isinstance(value, kir.Reduce)
            else ScanAccumulator(row, value)
            for value in loop.carried
        }
        taps = [] if axis else _unrolled(loop)
        with ExitStack() as loops:
            scope = row
            for each in loop.axes:
                if each != axis and each not in taps:
                    at = loops.enter_context(f.loop(0, scope.index(each.extent)))
                    scope = scope.bound([each], [at])
            window = itertools.product(*(range(dims.evaluate(tap.extent, {})) for tap in taps))
            unrolled = (scope.bound(taps, point) for point in window) if taps else [scope]
            for inner in scope.vectors(axis, vectors.wide, self._lanes) if axis else unrolled:
                for state in states.values():
                    state.advance(inner)
                inner.run(loop.body)
                for stream in self._streams.get(loop, ()):
                    prefetch.along_stream(inner, stream, self.kernel.rows[-1], *loop.axes)
        for value, state in states.items():
            if isinstance(state, ReduceAccumulator):
                row.known[value] = state.result()


def _unrolled(loop: kir.Loop) -> list[Axis]:
    """Finds the last axes of a loop that are short enough to unroll."""
    used = kir.reachable(kir.needs([loop]), through_reductions=False)
    size, taps = sum(not value.varies.isdisjoint(loop.axes) for value in used), list[Axis]()
    for axis in reversed(loop.axes):
        if not isinstance(axis.extent, int) or not 0 < axis.extent <= MAX_TAP_LOOP:
            break
        if (size := size * axis.extent) > MAX_UNROLLED_VALUES:
            break
        taps.insert(0, axis)
    return taps
