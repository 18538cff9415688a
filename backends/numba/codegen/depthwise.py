"""The code generator for depthwise convolutions of images that have their channels last.

The lanes run along the channels. A block of neighbouring results stays in registers while a row of
the filter slides over them, so each input and each weight is loaded once for the block.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from graphcore.backends.numba.codegen import costs
from graphcore.backends.numba.codegen.accumulators import MAX_FLOAT32_TERMS
from graphcore.backends.numba.codegen.generator import Frame, Work
from graphcore.backends.numba.codegen.planning import Number, Sizes, choose, real, size_of
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm.loops import runs
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import Integer, Value, fma, lesser
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import Size, dims, ops
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import FLOAT32

MAX_BLOCK, MIN_BLOCK = 8, 5
"""So many sums hide the latency of a multiply-add, and leave registers for a row of the filter."""

MAX_ROW_TAPS = 32
"""A row of the filter is unrolled."""

MAX_TAPS = 2 * MAX_FLOAT32_TERMS
"""All of a filter's taps go into one float32 sum, whose error grows with their number."""


class Sliding(NamedTuple):
    """`reduction` sums `image * weight` over some taps, the last of which slides along `place`."""

    reduction: kir.Reduce
    image: kir.Load
    weight: kir.Value
    place: Axis
    channel: Axis
    taps: tuple[Axis, ...]


def as_depthwise(kernel: kir.Kernel) -> Sliding | None:
    """Recognises a short float32 sum of products, of which one side slides and has dense lanes."""
    match kernel.rows, kernel.body:
        case (*_, place, channel), [kir.Loop(taps, [kir.Reduce() as total], (), False), *rest]:
            if rest != kernel.plain or not taps or len(total.operands) != 2 or kernel.ordered:
                return None
        case _:
            return None
    count, length = extent(taps), taps[-1].extent
    if not (isinstance(count, int) and 0 < count <= MAX_TAPS):
        return None
    if total.combine is not ops.add or int(length) > MAX_ROW_TAPS:
        return None
    if any(x.dtype != FLOAT32 for x in (total, *total.operands)):
        return None  # A part of a 16-bit sum is float32, where its operands are not.
    for image, weight in total.operands, total.operands[::-1]:
        if isinstance(image, kir.Load) and not image.inputs and place not in weight.varies:
            step, gap = (kir.stride(image.index, axis) for axis in (place, taps[-1]))
            slides = isinstance(step, int) and isinstance(gap, int) and step and gap
            if slides and kir.stride(image.index, channel) == 1 and channel in weight.varies:
                return Sliding(total, image, weight, place, channel, taps)
    return None


class Depthwise:
    """Generates a convolution. A unit of work is a block of a row, with all its channels."""

    def __init__(self, kernel: kir.Kernel, sliding: Sliding, target: Target) -> None:
        self.kernel, self._of, self._lanes = kernel, sliding, target.lanes(FLOAT32)
        self._block, width = MAX_BLOCK, sliding.place.extent
        if isinstance(width, int):  # The least overlap, and of equals the longest.
            blocks = [n for n in range(MAX_BLOCK, MIN_BLOCK - 1, -1) if n <= width] or [width or 1]
            self._block = min(blocks, key=lambda n: math.ceil(width / n) * (n + 1))
        self._outer = kernel.rows[:-2]
        self._units = [*(axis.extent for axis in self._outer), dims.ceil_divide(width, self._block)]

    def work(self, sizes: Sizes, threads: Number, /) -> Work:
        used = kir.reachable(kir.needs(self.kernel.plain), through_reductions=False)
        finish = costs.step_cost([x for x in used if x.varies], self.kernel.stores, None, 1)
        vectors = real(size_of(extent(self.kernel.rows), sizes)) / self._lanes
        units = choose(vectors > 0, size_of(dims.product(self._units), sizes), 0)
        return Work(units, vectors * (dims.evaluate(extent(self._of.taps), {}) + finish))

    def emit(self, frame: Frame, /) -> None:
        scope, f, place = frame.scope, frame.scope.f, self._of.place
        scope.parameters.strided.update(self._outer)
        scope.hoist(kir.needs(self.kernel.body))
        width = scope.given(place.extent)
        with (
            runs(f, list(map(scope.given, self._units)), frame.begin, frame.end) as run,
            f.loop(run.start, run.stop) as block,
        ):
            row, first = scope.bound(self._outer, run.outer), block * self._block
            for is_wide in f.either(
                isinstance(place.extent, int) or f.integer(width) >= self._block
            ):
                if is_wide:  # The last block starts early, and leaves out what the one before did.
                    start = lesser(first, width - self._block)
                    self._emit_block(row, start, self._block, first - start)
                else:
                    with f.loop(0, width) as start:
                        self._emit_block(row, start, 1, 0)

    def _emit_block(self, row: Scope, start: Integer, count: int, skipped: Integer) -> None:
        f, of, lanes = row.f, self._of, self._lanes
        results = f.array(FLOAT32, count * lanes)
        for vector in row.vectors(of.channel, lanes, lanes):
            for at, total in enumerate(self._sums(vector.bound([of.place], [start]), count)):
                (results + at * lanes).store(total)
            vector.hoist(kir.needs(self.kernel.plain))
            with f.loop(skipped, count) as each:
                here = vector.bound([of.place], [start + each]).row()
                here.known[of.reduction] = (results + each * lanes).load(lanes)
                here.run(self.kernel.plain)

    def _sums(self, scope: Scope, count: int) -> list[Value]:
        f, of, (*outer, tap) = scope.f, self._of, self._of.taps
        totals = [f.variable(f.constant(0, FLOAT32, self._lanes)) for _ in range(count)]
        with f.loop(0, dims.evaluate(extent(outer), {})) as position:
            corner, loaded = scope.at(outer, position).bound([tap], [0]), dict[Size, Value]()
            for k in range(dims.evaluate(tap.extent, {})):
                weight = corner.bound([tap], [k]).value(of.weight)
                for at, total in enumerate(totals):
                    index = dims.substitute(of.image.index, {of.place: of.place.dim + at, tap: k})
                    if index not in loaded:
                        loaded[index] = corner.value(replace(of.image, index=index))
                    total.value = fma(loaded[index], weight, total.value)
        return [total.value for total in totals]
