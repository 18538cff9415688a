"""The microkernel: a tile of sums in registers, and its loop along K.

Every product of matrices calls it, in a matmul, a convolution or attention. It is a routine, so
each variant is compiled once, and a kernel holds only its own packing and epilogue.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from graphcore.backends.numba.codegen.dots import FMA, Dot
from graphcore.backends.numba.codegen.prefetch import Prefetcher
from graphcore.backends.numba.llvm.function import Function, Variable
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.loops import VectorStep, vector_steps
from graphcore.backends.numba.llvm.pointers import Block, Pointer, pointer_at
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import Integer, Value
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir.dtypes import INT64, DType

MAX_TILE_ROWS = 8
"""Each row of a tile may take a general register for its address."""

UNROLLED_PRODUCTS = 32
MAX_UNROLLING = 4
"""A step of a tile's loop has up to so many multiply-adds, from up to so many steps of K.
Counting and branching would else be an eighth of its instructions."""

Sums = Sequence[list[Value]]
Reader = Callable[[Integer], list[Pointer]]


class Tile(NamedTuple):
    """The accumulators that stay in registers."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def choose_tile(
    product: Contraction, target: Target, vectors: int | None = None, dot: Dot = FMA
) -> Tile:
    """Chooses, of the tiles that fit, the one with the most multiply-adds for each load.

    Besides its accumulators a tile needs a register for each vector of `right`, and one for `left`.
    A dot of several instructions needs as many again, and one more. To multiply by lane, a tile
    needs one for each row of `left` too.
    """
    height, width = extent(product.rows), extent(product.columns)
    vectors, lanes = vectors or target.tile_vectors, target.lanes(product.dtype)
    if isinstance(width, int):
        vectors = min(vectors, math.ceil(width / lanes))
    taken = vectors + 1 if dot.is_single else 2 * vectors + 3
    each_row = vectors + _is_by_lane(target, dot)
    rows = min((target.registers - taken) // each_row, MAX_TILE_ROWS)
    return Tile(min(rows, height) if isinstance(height, int) else rows, vectors, lanes)


def _is_by_lane(target: Target, dot: Dot) -> bool:
    return target.multiplies_by_lane and dot.is_single


class Access(Enum):
    """Where a tile finds element `k` of each of its rows of `left`."""

    ROWS = auto()
    """At `rows[row] + k`."""
    COLUMNS = auto()
    """At `rows[0] + row + k * step`."""
    GATHERED = auto()
    """At `rows[row] + offsets[k]`, as a convolution finds its window. The table has a spare end."""


class Left(NamedTuple):
    """A tile's rows of the left operand."""

    access: Access
    rows: Sequence[Pointer]
    step: Integer = 0
    """The `step` of its access, or the address of the `offsets`."""

    @classmethod
    def of(cls, block: Block, height: int) -> Left:
        """Returns the first rows of a block, whose rows or whose columns are dense."""
        if block.step == 1:
            return cls(Access.ROWS, [block.at(row) for row in range(height)])
        return cls(Access.COLUMNS, [block.start], block.step)


def multiply_tile(
    f: Function,
    tile: Tile,
    sums: Block,
    left: Left,
    right: Block,
    k_size: Integer,
    adds: Value | bool = False,
    prefetchers: Sequence[Prefetcher] = (),
    dot: Dot = FMA,
    inline: bool = False,
) -> None:
    """Emits `sums = left @ right` for one tile, or `+=` if `adds`."""
    routine = Microkernel(
        dot,
        right.start.dtype,
        sums.start.dtype,
        tile,
        left.access,
        is_packed=right.pitch == tile.width,
        prefetched=tuple(prefetcher.fastest for prefetcher in prefetchers),
    )
    if inline:
        f.clear_registers()
        routine.multiply(f, sums, left, right, k_size, adds, prefetchers)
        return
    streams = [word for prefetcher in prefetchers for word in prefetcher.hand_over(k_size)]
    flag = adds.astype(INT64) if isinstance(adds, Value) else int(adds)
    numbers = k_size, flag, sums.pitch, right.pitch, left.step
    f.call(routine, sums.start, right.start, *left.rows, *numbers, *streams)


@dataclass(frozen=True)
class Microkernel:
    """One variant. Addresses, pitches and the length of K are its arguments."""

    dot: Dot
    operands: DType
    sums: DType
    tile: Tile
    access: Access
    is_packed: bool
    """Whether the rows of `right` are as wide as the tile, and follow one another."""
    prefetched: tuple[int, ...]
    """For each stream that it prefetches, the most bytes at each step of K."""

    @property
    def name(self) -> str:
        shape = "x".join(map(str, self.tile))
        parts = self.dot.name, self.operands, self.sums, shape, self.access.name.lower()
        return "_".join(map(str, [*parts, *["packed"] * self.is_packed, *self.prefetched]))

    def emit(self, module: LlvmModule, /) -> None:
        tile, streams = self.tile, len(self.prefetched)
        f = Function(
            module, 2 + (1 if self.access is Access.COLUMNS else tile.rows), 5 + 2 * streams
        )
        target, source, *rows = f.pointers
        k_size, adds, sums_pitch, pitch, step, *words = f.integers
        left = Left(self.access, [row.to(self.operands) for row in rows], step)
        right = Block(source.to(self.operands), tile.width if self.is_packed else pitch)
        prefetchers = [
            Prefetcher(f, pointer_at(start), pace, fastest)
            for start, pace, fastest in zip(words[::2], words[1::2], self.prefetched, strict=True)
        ]
        sums = Block(target.to(self.sums), sums_pitch)
        self.multiply(f, sums, left, right, k_size, adds.differs(0), prefetchers)
        f.finish()

    def multiply(
        self,
        f: Function,
        target: Block,
        left: Left,
        right: Block,
        k_size: Integer,
        adds: Value | bool,
        prefetchers: Sequence[Prefetcher],
    ) -> None:
        tile = self.tile
        columns, zero = range(0, tile.width, tile.lanes), f.constant(0, self.sums, tile.lanes)
        totals = [[f.variable(zero) for _ in columns] for _ in range(tile.rows)]
        self.accumulate(f, totals, left, right, k_size, prefetchers)
        for is_added in f.either(adds):
            for row, variables in enumerate(totals):
                for column, total in zip(columns, variables, strict=True):
                    place = target.at(row, column)
                    place.store(total.value + place.load(tile.lanes) if is_added else total.value)

    def accumulate(
        self,
        f: Function,
        totals: Sequence[Sequence[Variable]],
        left: Left,
        right: Block,
        k_size: Integer,
        prefetchers: Sequence[Prefetcher] = (),
    ) -> None:
        """Emits the loop along K, which adds to a tile of variables."""
        tile, elements = self.tile, self._reader(f, left)
        by_lane = _is_by_lane(f.target, self.dot) and self.access is not Access.GATHERED
        unrolling = tile.lanes if by_lane and self.access is Access.ROWS else self._unrolling
        for steps in vector_steps(f, 0, k_size, unrolling, 1):
            for prefetcher in prefetchers:
                prefetcher.prefetch(steps.lanes)
            sums = [[total.value for total in own] for own in totals]
            add_products = self._add_by_lane if by_lane else self._add_by_row
            add_products(sums, elements, right, steps)
            for variables, own in zip(totals, sums, strict=True):
                for total, value in zip(variables, own, strict=True):
                    total.value = value

    def _add_by_row(self, sums: Sums, elements: Reader, right: Block, steps: VectorStep) -> None:
        """Holds the vectors of `right`, and broadcasts an element of each row as it loads it."""
        lanes = self.tile.lanes
        for k in (steps.at + at for at in range(steps.lanes)):
            vectors = [right.at(k, at).load(lanes) for at in range(0, self.tile.width, lanes)]
            for own, place in zip(sums, elements(k), strict=True):
                factor = place.load().splat(lanes)
                own[:] = (self.dot.emit(factor, *pair) for pair in zip(vectors, own, strict=True))

    def _add_by_lane(self, sums: Sums, elements: Reader, right: Block, steps: VectorStep) -> None:
        """Holds vectors of `left`, whose lanes are the factors, and streams those of `right`."""
        lanes = self.tile.lanes
        for at, factors in enumerate(self._factors(elements, steps)):
            for column in range(self.tile.vectors):
                vector = right.at(steps.at + at, column * lanes).load(lanes)
                for own, factor in zip(sums, factors, strict=True):
                    own[column] = self.dot.emit(factor.splat(lanes), vector, own[column])

    def _factors(self, elements: Reader, steps: VectorStep) -> Iterator[list[Value]]:
        """Yields each row's element for each step of K, out of vectors along K or down the rows."""
        if self.access is Access.ROWS:
            rows = [place.load(steps.lanes) for place in elements(steps.at)]
            yield from ([row.lane(at) for row in rows] for at in range(steps.lanes))
            return
        for at in range(steps.lanes):
            places, factors = elements(steps.at + at), list[Value]()
            while left := len(places) - len(factors):
                size = min(1 << left.bit_length() - 1, self.tile.lanes)
                factors += map(places[len(factors)].load(size).lane, range(size))
            yield factors

    @property
    def _unrolling(self) -> int:
        most = UNROLLED_PRODUCTS // (self.tile.rows * self.tile.vectors)
        return min(1 << max(most.bit_length() - 1, 0), MAX_UNROLLING)

    def _reader(self, f: Function, left: Left) -> Reader:
        """Returns what finds each row's element, for one `k` after another."""
        if self.access is Access.ROWS:
            return lambda k: [row + k for row in left.rows]
        if self.access is Access.COLUMNS:
            return lambda k: [left.rows[0] + k * left.step + row for row in range(self.tile.rows)]
        offsets = pointer_at(f.integer(left.step), INT64)
        upcoming = f.variable(offsets[0])

        def gathered(k: Integer) -> list[Pointer]:
            # Read a step ahead. Else LLVM starts all the loads early, and spills the sums.
            offset, upcoming.value = upcoming.value, offsets[k + 1]
            return [row + offset for row in left.rows]

        return gathered
