"""Splits a product of matrices into units of work: blocks of columns by blocks of rows."""

from __future__ import annotations

import math
from typing import NamedTuple

BLOCK_BYTES = 256 << 10
"""Half of the smallest second-level cache in common use."""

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

    batch: int
    rows: int
    columns: int
    k: int
    tile_rows: int
    tile_columns: int
    """The rows and the columns of a tile."""
    column_bytes: int
    """Those of a column of `right`, in one block of K."""
    splits_k: bool
    copies_left: bool
    packs_right: bool

    @property
    def row_panels(self) -> int:
        return math.ceil(self.rows / self.tile_rows)

    @property
    def column_panels(self) -> int:
        return math.ceil(self.columns / self.tile_columns)

    @property
    def is_long(self) -> bool:
        return self.rows * self.columns * self.k >= MIN_EVENED_PRODUCTS


class Unit(NamedTuple):
    width: int
    height: int
    by_rows: bool
    """Each thread starts on a run of units. In a tall product that is best a run of rows, which it
    is likely to have written in the kernel before, and to read in the one after."""


def unit_of(p: Problem, threads: int) -> Unit:
    """Chooses how many blocks go across the result and down it, and returns the size of one."""
    widest = max(min(BLOCK_BYTES // (p.column_bytes or 1), MAX_BLOCK_COLUMNS) // p.tile_columns, 1)
    across = math.ceil(p.column_panels / widest)
    down = math.ceil(p.rows / MAX_BLOCK_ROWS) if p.splits_k else 1
    by_rows = p.rows > p.columns and p.rows >= threads * MIN_BLOCK_ROWS
    if threads > 1 and _has_rows_for_all(p, threads):
        each = min(math.ceil(UNITS_PER_THREAD / across), p.rows // (threads * MIN_OWN_ROWS))
        down, by_rows = threads * max(each, math.ceil(down / threads)), True
    elif threads > 1:
        across, down = _columns_first(p, threads, across, down)
    width = math.ceil(p.column_panels / across) * p.tile_columns
    height = math.ceil(p.row_panels / down) * p.tile_rows
    return Unit(width, height, by_rows)


def _has_rows_for_all(p: Problem, threads: int) -> bool:
    """Whether each thread had best take whole rows, in column blocks as wide as the cache allows.

    It then gets at its own part of `left` alone, but packs all of `right`. That repays if `left` is
    the larger, if it has to be copied too, or if `right` is packed already.
    """
    repays = p.rows > p.columns or p.copies_left or not p.packs_right
    return repays and p.batch == 1 and p.is_long and p.rows >= threads * MIN_OWN_ROWS


def _columns_first(p: Problem, threads: int, across: int, down: int) -> tuple[int, int]:
    """Returns more blocks across than the cache asks for, and more down only if still too few."""
    wanted = math.ceil(threads * UNITS_PER_THREAD / p.batch)
    across = max(across, min(math.ceil(wanted / down), max(p.column_panels // 2, 1)))
    if not p.copies_left and p.batch * across < threads and p.column_panels % threads == 0:
        across = threads  # Each thread then packs only its own part.
    if not p.packs_right and p.row_panels <= MAX_STREAMING_PANELS:
        across = p.column_panels
    # Each has whole column panels, and all are alike.
    across = math.ceil(p.column_panels / math.ceil(p.column_panels / across))
    if (p.batch * across * down) % threads or (across * down < wanted // 2 and p.is_long):
        down = max(down, min(math.ceil(wanted / across), max(p.rows // MIN_BLOCK_ROWS, 1)))
    return across, down
