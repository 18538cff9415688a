"""The code generator for a few rows times a matrix that lies along K: a layer's weight.

The matrix is then read once, so to pack it would cost as much as to use it. The lanes go along K
instead, and the matrix streams from memory in order, widening as it is read.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from operator import add

from graphcore.backends.numba.codegen import costs
from graphcore.backends.numba.codegen.dots import Dot
from graphcore.backends.numba.codegen.generator import Frame, Work
from graphcore.backends.numba.codegen.planning import (
    Number,
    Sizes,
    ceil_divide,
    choose,
    real,
    size_of,
)
from graphcore.backends.numba.codegen.prefetch import Prefetcher
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm import storage
from graphcore.backends.numba.llvm.loops import VectorStep, unflatten, vector_steps
from graphcore.backends.numba.llvm.pointers import BYTE, Pointer
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import (
    Integer,
    Value,
    concatenated,
    greater,
    lesser,
    select,
)
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import dims

COLUMNS = 4
"""The columns of a tile. One row takes two vectors of each, to hide a multiply-add's latency."""

MIN_K, MAX_K = 128, 1 << 14
"""Below this, combining the lanes would be much of the work. Above it, a lane's sum could drift."""

MIN_RUN = 16
"""K may be several axes, if the last fills a vector."""

MIN_ELEMENTS = 1 << 16
"""A smaller matrix is packed in a microsecond or two, which is not worth more code."""

PREFETCH_BYTES = 2 << 10
"""How far past the tile's own columns the stream is prefetched: memory's latency times its rate."""


def streamed(product: Contraction) -> kir.Load | None:
    """Finds the load of the matrix, if the product is of this kind."""
    k_axes = product.summed
    length, width = extent(k_axes), extent(product.columns)
    if len(product.columns) > 1 or not (isinstance(length, int) and isinstance(width, int)):
        return None
    loads = [x for x in kir.reachable([product.right]) if isinstance(x, kir.Load)]
    loads = [x for x in loads if k_axes[-1] in x.varies]
    dense = all(kir.stride(x.index, k_axes[-1]) == 1 and not x.inputs for x in loads)
    if loads and dense and MIN_K <= length <= MAX_K and length * width >= MIN_ELEMENTS:
        return loads[0] if dims.estimate(k_axes[-1].extent) >= MIN_RUN else None
    return None


class Gemv:
    def __init__(
        self, kernel: kir.Kernel, product: Contraction, dot: Dot, target: Target, single: bool
    ):
        """Makes the generator, which with `single` is for one row alone."""
        matrix = streamed(product)
        assert matrix
        self.kernel, self._product, self.matrix = kernel, product, matrix
        self._dot = dot
        self._lanes = max(target.lanes(product.dtype), COLUMNS)
        rows = self._lanes // COLUMNS
        if target.is_arm:  # Its vectors are short, but it has many: half of them hold the sums.
            rows = target.registers // 2 * target.lanes(product.dtype) // (self._lanes * COLUMNS)
        self._rows = 1 if single else rows
        self._wide = self._lanes * (2 if single else 1)

    def work(self, sizes: Sizes, threads: Number, /) -> Work:
        product = self._product
        batch, rows, columns, k_size = (
            size_of(extent(axes), sizes)
            for axes in (product.batch, product.rows, product.columns, product.summed)
        )
        streaming = self.matrix.dtype.itemsize * costs.STREAMED_BYTE
        cycles = greater(real(rows) / self._lanes / 2, streaming)
        workspace = (rows + self._rows) * self._lanes * product.dtype.itemsize
        units = choose(rows > 0, batch * ceil_divide(columns, self._lanes), 0)
        return Work(units, real(batch * columns * k_size) * cycles, workspace)

    def emit(self, frame: Frame, /) -> None:
        """Emits the product. A unit of work is a vector of columns, for all the rows."""
        scope, f, product, lanes = frame.scope, frame.scope.f, self._product, self._lanes
        [axis], sums = product.columns, frame.workspace.to(product.dtype)
        rows, width = scope.index(extent(product.rows)), dims.evaluate(axis.extent, {})
        counts = [*(scope.index(each.extent) for each in product.batch), math.ceil(width / lanes)]
        # Each group of rows prefetches its share of the next tile's columns.
        nbytes = COLUMNS * lanes * self.matrix.dtype.itemsize
        pace = nbytes // f.integer((rows + (self._rows - 1)) // self._rows)
        scope.hoist(kir.needs(self.kernel.body))
        with f.loop(frame.begin, frame.end) as unit:
            *index, block = unflatten(unit, counts)
            scope, first = scope.bound(product.batch, index), block * lanes
            with f.loop(0, lesser(width - first, lanes), COLUMNS) as left:
                places = (first + left + at for at in range(COLUMNS))
                columns = [lesser(at, width - 1) if width % COLUMNS else at for at in places]
                following = scope.bound([axis], [first + left + COLUMNS])
                following = following.bound(product.summed, [0] * len(product.summed))
                start = following.address(self.matrix.buffer, self.matrix.index).to(BYTE)
                prefetcher = Prefetcher(f, start + PREFETCH_BYTES, pace, nbytes)
                with f.loop(0, rows, self._rows) as top:
                    own = [lesser(top + at, rows - 1) for at in range(self._rows)]
                    self._emit_tile(scope, own, columns, sums + (top * lanes + left), prefetcher)
            with f.loop(0, rows) as row:
                step = VectorStep(first, lanes, width - first if width % lanes else None)
                vector = scope.at(product.rows, row).along(axis, step)
                total = (sums + row * lanes).load(lanes)
                vector.known[product.reduction] = storage.cast(total, product.reduction.dtype)
                vector.run(product.epilogue)

    def _emit_tile(
        self,
        scope: Scope,
        rows: Sequence[Integer],
        columns: Sequence[Integer],
        sums: Pointer,
        prefetcher: Prefetcher,
    ) -> None:
        f, product, lanes = scope.f, self._product, self._lanes
        *outer, last = product.summed
        sides = [(scope.at(product.rows, row), product.left) for row in rows]
        sides += [(scope.bound(product.columns, [column]), product.right) for column in columns]
        totals = {
            width: [f.variable(f.constant(0, product.dtype, width)) for _ in rows for _ in columns]
            for width in (lanes, self._wide)
        }
        with f.loop(0, scope.index(extent(outer))) as run:
            for step in vector_steps(f, 0, scope.index(last.extent), self._wide, lanes):
                vectors = []
                for side, value in sides:
                    here = side.at(outer, run).along(last, step)
                    found = here.value(value).splat(step.lanes)
                    vectors.append(select(here.mask, found, 0) if here.mask else found)
                pairs = itertools.product(vectors[: len(rows)], vectors[len(rows) :])
                for total, (left, right) in zip(totals[step.lanes], pairs, strict=True):
                    total.value = self._dot.emit(left, right, total.value)
                prefetcher.prefetch(step.lanes // lanes)
        parts = ([x.value.reduced(add, lanes) for x in own] for own in totals.values())
        found = lane_sums([reduce(add, each) for each in zip(*parts, strict=True)])
        for row in range(len(rows)):
            (sums + row * lanes).store(found.shuffled(range(row * COLUMNS, (row + 1) * COLUMNS)))


def lane_sums(vectors: Sequence[Value], run: int | None = None) -> Value:
    """Sums each vector's lanes, or each `run` of them, into one vector. Each step halves two."""
    for _ in range((run or vectors[0].lanes).bit_length() - 1):
        if len(vectors) > 1:
            evens, odds = (range(first, 2 * vectors[0].lanes, 2) for first in (0, 1))
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [a.shuffled(evens, b) + a.shuffled(odds, b) for a, b in pairs]
        elif (a := vectors[0]).lanes == 2:
            vectors = [a.lane(0) + a.lane(1)]
        else:
            vectors = [a.shuffled(range(0, a.lanes, 2)) + a.shuffled(range(1, a.lanes, 2))]
    return concatenated(vectors)
