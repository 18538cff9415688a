"""Cuts a product of matrices into units of work: panels of columns by blocks of rows."""

from __future__ import annotations

import math
from typing import NamedTuple

PANEL_BYTES = 256 << 10
"""Half of the smallest second-level cache in common use."""

MAX_PANEL_COLUMNS = 256
"""A band's sums, this wide, fit in the first-level cache beside its rows of `left`."""

MAX_BLOCK_ROWS = 512
"""Bounds the sums that are kept between blocks of the depth."""

MIN_BLOCK_ROWS = 48
"""With fewer rows than this, packing a panel again costs more than another thread gains."""

MIN_OWN_ROWS = 128
"""With so many for each thread, each can afford to pack all of `right` for itself."""

UNITS_PER_THREAD = 4
"""Enough to even out threads that run at different speeds."""

MIN_EVENED_PRODUCTS = 1 << 22
"""With fewer multiply-adds, threads finish too soon to drift apart, and one unit each will do.
Nor is it worth packing more to keep them to their own rows."""

MAX_STREAMING_BANDS = 12
"""With so few, a packed matrix is best taken a strip at a time, each fetched during the last."""


class Problem(NamedTuple):
    """A product at some sizes."""

    batch: int
    rows: int
    columns: int
    depth: int
    band: int
    strip: int
    """The rows and the columns of a tile."""
    column_bytes: int
    """Those of a column of a panel, which is one block of the depth."""
    is_deep: bool
    copies_left: bool
    packs_right: bool

    @property
    def bands(self) -> int:
        return math.ceil(self.rows / self.band)

    @property
    def strips(self) -> int:
        return math.ceil(self.columns / self.strip)

    @property
    def is_long(self) -> bool:
        return self.rows * self.columns * self.depth >= MIN_EVENED_PRODUCTS


class Unit(NamedTuple):
    width: int
    height: int
    by_rows: bool
    """Each thread starts on a run of units. In a tall product that is best a run of rows, which it
    is likely to have written in the kernel before, and to read in the one after."""


def unit_of(p: Problem, threads: int) -> Unit:
    widest = max(min(PANEL_BYTES // (p.column_bytes or 1), MAX_PANEL_COLUMNS) // p.strip, 1)
    panels = math.ceil(p.strips / widest)
    blocks = math.ceil(p.rows / MAX_BLOCK_ROWS) if p.is_deep else 1
    by_rows = p.rows > p.columns and p.rows >= threads * MIN_BLOCK_ROWS
    if threads > 1 and _has_rows_for_all(p, threads):
        each = min(math.ceil(UNITS_PER_THREAD / panels), p.rows // (threads * MIN_OWN_ROWS))
        blocks, by_rows = threads * max(each, math.ceil(blocks / threads)), True
    elif threads > 1:
        panels, blocks = _columns_first(p, threads, panels, blocks)
    width, height = math.ceil(p.strips / panels) * p.strip, math.ceil(p.bands / blocks) * p.band
    return Unit(width, height, by_rows)


def _has_rows_for_all(p: Problem, threads: int) -> bool:
    """Whether each thread had best take whole rows, in panels as wide as the cache allows.

    It then gets at its own part of `left` alone, but packs all of `right`. That repays if `left` is
    the larger, if it has to be copied too, or if `right` is packed already.
    """
    repays = p.rows > p.columns or p.copies_left or not p.packs_right
    return repays and p.batch == 1 and p.is_long and p.rows >= threads * MIN_OWN_ROWS


def _columns_first(p: Problem, threads: int, panels: int, blocks: int) -> tuple[int, int]:
    """More panels than the cache asks for, and more blocks only if those are too few."""
    wanted = math.ceil(threads * UNITS_PER_THREAD / p.batch)
    panels = max(panels, min(math.ceil(wanted / blocks), max(p.strips // 2, 1)))
    if not p.copies_left and p.batch * panels < threads and p.strips % threads == 0:
        panels = threads  # Each thread then packs only its own part.
    if not p.packs_right and p.bands <= MAX_STREAMING_BANDS:
        panels = p.strips
    panels = math.ceil(p.strips / math.ceil(p.strips / panels))  # Of whole strips, and all alike.
    if (p.batch * panels * blocks) % threads or (panels * blocks < wanted // 2 and p.is_long):
        blocks = max(blocks, min(math.ceil(wanted / panels), max(p.rows // MIN_BLOCK_ROWS, 1)))
    return panels, blocks
