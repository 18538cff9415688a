"""The register tile of a product of matrices, and its loop along K."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.loops import Span, vector_steps
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import Integer
from graphcore.compilers.kernels.contraction import Contraction, extent

MAX_TILE_ROWS = 8
"""Each row of a tile may take a general register for its address."""

UNROLLED_PRODUCTS = 48
MAX_UNROLLING = 4
"""A step of a tile's loop has up to so many multiply-adds, from up to so many steps of K.
Counting and branching would else be an eighth of its instructions."""


class Tile(NamedTuple):
    """The accumulators that stay in registers."""

    rows: int
    vectors: int


def choose_tile(product: Contraction, target: Target, vectors: int | None = None) -> Tile:
    """Chooses, of the tiles that fit, the one with the most multiply-adds for each load.

    Besides its accumulators a tile needs a register for each vector of `right`, and one for `left`.
    """
    height, width = extent(product.rows), extent(product.columns)
    vectors = vectors or target.tile_vectors
    if isinstance(width, int):
        vectors = min(vectors, math.ceil(width / target.lanes(product.dtype)))
    rows = min((target.registers - vectors - 1) // vectors, MAX_TILE_ROWS)
    return Tile(min(rows, height) if isinstance(height, int) else rows, vectors)


def k_steps(
    f: Function, k_span: Span, unrolled: Tile | None, length: int | None = None
) -> Iterator[Sequence[Integer]]:
    """Yields the places of each step of a loop. `length` is as for `vector_steps`."""
    most = UNROLLED_PRODUCTS // (unrolled.rows * unrolled.vectors) if unrolled else 1
    wide = min(1 << max(most.bit_length() - 1, 0), MAX_UNROLLING)
    for step in vector_steps(f, *k_span, wide, 1, length):
        yield [step.at + at for at in range(step.lanes)]
