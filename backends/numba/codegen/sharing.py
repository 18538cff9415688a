"""Splits a product of matrices into units of work: blocks of columns by blocks of rows."""

from __future__ import annotations

from typing import NamedTuple

from graphcore.backends.numba.codegen.planning import (
    Number,
    all_of,
    any_of,
    ceil_divide,
    choose,
    real,
    remainder,
)
from graphcore.backends.numba.llvm.values import greater, lesser, quotient

BLOCKS_PER_CACHE = 2
"""A block of `right` takes up to half of the second-level cache."""

MAX_BLOCK_COLUMNS = 256
"""A row panel's sums, this wide, fit in the first-level cache beside its rows of `left`."""

MAX_BLOCK_ROWS = 512
"""Bounds the sums that are kept between blocks of K."""

MIN_BLOCK_ROWS = 48
"""With fewer rows than this, packing `right` again costs more than another thread gains."""

MIN_OWN_ROWS = 128
"""With so many for each thread, each can afford to pack all of `right` for itself."""

UNITS_PER_THREAD = 4
"""Enough to even out threads that run at different speeds."""

MIN_EVENED_PRODUCTS = 1 << 22
"""With fewer multiply-adds, threads finish too soon to drift apart, and one unit each will do.
Nor is it worth packing more to keep them to their own rows."""

MAX_STREAMING_PANELS = 12
"""With so few row panels, a packed matrix is best streamed a column panel at a time."""


class Problem(NamedTuple):
    """A product at some sizes."""

    batch: Number
    rows: Number
    columns: Number
    k: Number
    tile_rows: int
    tile_columns: int
    """The rows and the columns of a tile."""
    column_bytes: Number
    """Those of a column of `right`, in one block of K."""
    splits_k: Number
    copies_left: bool
    packs_right: bool
    cache_bytes: int

    @property
    def row_panels(self) -> Number:
        return ceil_divide(self.rows, self.tile_rows)

    @property
    def column_panels(self) -> Number:
        return ceil_divide(self.columns, self.tile_columns)

    @property
    def is_long(self) -> Number:
        return real(self.rows * self.columns) * real(self.k) >= MIN_EVENED_PRODUCTS


class Unit(NamedTuple):
    width: Number
    height: Number
    by_rows: Number
    """Each thread starts on a run of units. In a tall product that is best a run of rows, which it
    is likely to have written in the kernel before, and to read in the one after."""


def unit_of(p: Problem, threads: Number) -> Unit:
    """Chooses how many blocks go across the result and down it, and returns the size of one."""
    cached = quotient(p.cache_bytes // BLOCKS_PER_CACHE, p.column_bytes)
    widest = lesser(cached, MAX_BLOCK_COLUMNS) // p.tile_columns
    across = ceil_divide(p.column_panels, widest)
    down = choose(p.splits_k, ceil_divide(p.rows, MAX_BLOCK_ROWS), 1)
    own_rows = all_of(threads > 1, _has_rows_for_all(p, threads))
    rows_first = across, _rows_first(p, threads, across, down)
    shared = choose(own_rows, rows_first, _columns_first(p, threads, across, down))
    across, down = choose(threads > 1, shared, (across, down))
    return Unit(
        width=ceil_divide(p.column_panels, across) * p.tile_columns,
        height=ceil_divide(p.row_panels, down) * p.tile_rows,
        by_rows=any_of(own_rows, all_of(p.rows > p.columns, p.rows >= threads * MIN_BLOCK_ROWS)),
    )


def _has_rows_for_all(p: Problem, threads: Number) -> Number:
    """Whether each thread had best take whole rows, in column blocks as wide as the cache allows.

    It then gets at its own part of `left` alone, but packs all of `right`. That repays if `left` is
    the larger, if it has to be copied too, or if `right` is packed already.
    """
    repays = any_of(p.copies_left, not p.packs_right, p.rows > p.columns)
    return all_of(repays, p.batch <= 1, p.is_long, p.rows >= threads * MIN_OWN_ROWS)


def _rows_first(p: Problem, threads: Number, across: Number, down: Number) -> Number:
    """Returns the blocks down, of which each thread has as many."""
    each = lesser(ceil_divide(UNITS_PER_THREAD, across), quotient(p.rows, threads * MIN_OWN_ROWS))
    return threads * greater(each, ceil_divide(down, threads))


def _columns_first(p: Problem, threads: Number, across: Number, down: Number) -> Number:
    """Returns more blocks across than the cache asks for, and more down only if still too few."""
    wanted, panels = ceil_divide(threads * UNITS_PER_THREAD, p.batch), p.column_panels
    across = greater(across, lesser(ceil_divide(wanted, down), greater(panels // 2, 1)))
    if not p.copies_left:  # With a block each, a thread packs only its own part.
        divides = all_of(p.batch * across < threads, remainder(panels, threads) < 1)
        across = choose(divides, threads, across)
    if not p.packs_right:
        across = choose(p.row_panels <= MAX_STREAMING_PANELS, panels, across)
    # Each has whole column panels, and all are alike.
    across = ceil_divide(panels, ceil_divide(panels, across))
    is_uneven = remainder(p.batch * across * down, threads) > 0
    too_few = any_of(is_uneven, all_of(across * down < wanted // 2, p.is_long))
    more = lesser(ceil_divide(wanted, across), greater(p.rows // MIN_BLOCK_ROWS, 1))
    return across, choose(too_few, greater(down, more), down)
