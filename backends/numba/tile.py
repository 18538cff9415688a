"""Chooses the register tile for a product of matrices."""

from __future__ import annotations

from typing import NamedTuple

from graphcore.backends.numba.target import Target
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.ir import dims

MAX_TILE_ROWS = 8
"""Each row of a tile may take a general register for its address."""


class Tile(NamedTuple):
    """The accumulators that stay in registers."""

    rows: int
    vectors: int


def choose_tile(product: Contraction, target: Target, vectors: int | None = None) -> Tile:
    """The most multiply-adds for each load, of the tiles that fit the registers and the sizes.

    Besides its accumulators a tile needs a register for each vector of `right`, and one for `left`.
    """
    height, width = extent(product.rows), extent(product.columns)
    vectors = vectors or target.registers // 8
    if isinstance(width, int):
        vectors = min(
            vectors, dims.evaluate(dims.ceil_divide(width, target.lanes(product.dtype)), {})
        )
    rows = min((target.registers - vectors - 1) // vectors, MAX_TILE_ROWS)
    return Tile(min(rows, height) if isinstance(height, int) else rows, vectors)
