"""Chooses a product's tile, and how many parts K is split into, by a model of their time.

The model counts cycles from the instructions in the loops. It has not been fitted to a GPU.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphcore.ir import Size

THREADS_ACROSS = 16
"""A tile is this many threads on a side."""

MIN_STEP_CYCLES = 40
"""However small a tile, 16 steps along K wait for one trip to memory."""

TILE_STEPS = 32
"""The first fetch and the epilogue take as long as so many steps."""

LAUNCH_CYCLES, PART_CYCLES, SUMS_PER_CYCLE = 8000, 40, 2
"""To merge parts takes a launch and a wait for each. A processor writes and reads so many sums."""

MIN_PART = 64
PARTS = 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512
MAX_WAVES = 4
"""A split makes at most so many blocks for each processor, which bounds the workspace."""


class TileShape(NamedTuple):
    """How many sums a thread keeps."""

    down: int
    across: int

    @property
    def sides(self) -> tuple[int, int]:
        return THREADS_ACROSS * self.down, THREADS_ACROSS * self.across

    @property
    def step_cycles(self) -> int:
        """The cycles in which eight warps, four at a time, issue a step's instructions."""
        return 2 * (self.down * self.across + self.down + self.across + 5)

    def may_suit(self, shape: Sequence[Size]) -> bool:
        """Whether it may fit a matrix of that shape without leaving half of a side empty."""
        pairs = zip(shape, self.sides, strict=True)
        return not any(isinstance(size, int) and 2 * size <= side for size, side in pairs)


class Tiling(NamedTuple):
    tile: TileShape
    tiles: int
    parts: int


def fastest(
    shapes: Sequence[TileShape], batch: int, rows: int, columns: int, k_size: int, processors: int
) -> Tiling:
    def cycles(tiling: Tiling) -> float:
        tile, tiles, parts = tiling
        waves = math.ceil(tiles * parts / processors)
        taken = (k_size / parts + TILE_STEPS) * max(waves * tile.step_cycles, MIN_STEP_CYCLES)
        each_part = PART_CYCLES + batch * rows * columns / (SUMS_PER_CYCLE * processors)
        return taken if parts == 1 else taken + LAUNCH_CYCLES + parts * each_part

    tilings = []
    for tile in shapes:
        tiles = batch * math.ceil(rows / tile.sides[0]) * math.ceil(columns / tile.sides[1])
        most = min(k_size // MIN_PART, MAX_WAVES * processors // tiles) if tiles else 1
        tilings += [Tiling(tile, tiles, parts) for parts in (1, *(n for n in PARTS if n <= most))]
    return min(tilings, key=cycles)
