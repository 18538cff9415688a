"""Splits CSV into cells, tells numbers from names, and finds the table below any titles."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple, TypeAlias

_NUMBER = re.compile(
    r"[-+]?(((\d+|[1-9]\d{0,2}(_\d{2,3})*_\d{3})(\.\d*)?|\.\d+)(e[-+]?\d{1,9})?|nan|inf(inity)?)",
    re.ASCII,
)
_TO_PYTHON = {
    mark: str.maketrans(f"{mark}\u2212_{other} '\u2019\u00a0\u202f\u2009", ".-?_______")
    for mark, other in (".,", ",.")
}
_FAULTY = re.compile(r"[-+(]?[$€£]?[.,]?\d\S*|#\S*|[-?.]|n/?a|null|none|missing", re.IGNORECASE)
"""A cell that is more likely a mistyped or missing number than the name of a column."""


class TableError(Exception):
    """A fault in a table. Its arguments are the line of the file, and what is wrong there."""


class Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]
    """Without the empty ones at the end, which `size` counts too."""
    size: int

    def cell(self, at: int) -> str:
        return self.cells[at] if at < len(self.cells) else ""


Table: TypeAlias = tuple[int, int, Sequence[int]]
"""The number of lines above the data, its width, and the columns to read."""


def spelled(cell: str, decimal: str) -> str | None:
    """Returns the number as Python spells it, if `cell` is one with this decimal mark."""
    number = cell.translate(_TO_PYTHON[decimal]).lower()
    return number if _NUMBER.fullmatch(number) else {"true": "1", "false": "0"}.get(number)


def decimal_marks(cell: str) -> list[str]:
    """Lists the marks with which `cell` is a number: none, one, or both, as for `1,234`."""
    return [mark for mark in ".," if spelled(cell, mark)]


def has_number(cells: list[str]) -> bool:
    return any(map(decimal_marks, cells))


def rows(
    lines: Iterable[str], delimiter: str, above: int = 0, strict: bool = True
) -> Iterator[Row]:
    """Splits `lines`, which come after `above` others, into cells."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    end = above
    try:
        for written in reader:
            cells = [*map(str.strip, written)]
            while cells and not cells[-1]:
                cells.pop()
            start, end = end + 1, above + reader.line_num
            yield Row(start, end, cells, len(written))
    except csv.Error as error:
        raise TableError(end + 1, f"it is not CSV: {error}") from None


def table(rows: list[Row], names: Sequence[str], header: bool | None) -> Table:
    """Finds the columns called `names`, or else all of them, in rows that are not empty."""
    found = rows and (_named_columns(rows, names) if names else _all_columns(rows, header))
    if not found or found[0] >= rows[-1].line:
        raise TableError(1, "it holds no numbers")
    return found


def _named_columns(rows: list[Row], names: Sequence[str]) -> Table:
    for row in rows:
        cells, wanted = row.cells, names
        if not set(wanted) <= set(cells):  # Case counts only where it tells columns apart.
            cells, wanted = [*map(str.casefold, cells)], [*map(str.casefold, wanted)]
        if set(wanted) <= set(cells):
            if twice := [name for name in wanted if cells.count(name) > 1]:
                raise TableError(row.line, f"two columns have the name {twice[0]!r}")
            return row.last_line, len(cells), [*map(cells.index, wanted)]
    asked, first = (", ".join(map(repr, cells)) for cells in (names, rows[0].cells[:8]))
    raise TableError(rows[0].line, f"no row names the columns {asked}; this one has {first}")


def _all_columns(rows: list[Row], header: bool | None) -> Table | None:
    """Finds the data below titles and headers, less empty side columns and pandas' index."""
    untitled = body = rows
    if header is not False:
        untitled = [*dropwhile(lambda row: _is_title(row.cells, rows[-1].cells, header), rows)]
        # pandas numbers the columns that have no names, and leaves a gap above its index.
        gap, *numbers = untitled[0].cells
        is_named = header or (not gap and _counts_up(numbers) and rows[-1].cell(0) != "")
        body = [*dropwhile(lambda row: not _is_data(row.cells, header), untitled[is_named:])]
        if not body:
            return None
    headers = untitled[: -len(body)]
    if header is None and (row := _doubtful(headers, body)):
        advice = "say which, with --no-header or --header"
        raise TableError(row.line, f"this row may be data or a header; {advice}")
    left = min([*map(bool, row.cells)].index(True) for row in untitled)
    names = [row.cell(left) for row in headers if row.line >= headers[-1].line - 1]  # And units.
    if names and not any(names):
        if not _counts_up([row.cell(left) for row in body]):
            advice = "pick the others, as FILE:A,B"
            raise TableError(body[0].line, f"the first column has no name; {advice}")
        left += 1
    # Empty rows at the top belong to the data, unless they follow a title.
    above = headers[-1].last_line if headers else 0 if body == rows else body[0].line - 1
    width = min(body[0].size, max(len(row.cells) for row in [*headers[-1:], body[0], body[-1]]))
    return above, width, range(left, width)


def _is_title(cells: list[str], last: list[str], header: bool | None) -> bool:
    """Whether a row is narrower than the table, and is not just data with gaps."""
    is_data = has_number(cells) and _is_data([*filter(None, cells)][:1])
    return len(cells) < len(last) and (header or not is_data)


def _is_data(cells: list[str], header: bool | None = None) -> bool:
    """Whether a row is meant as data, even if it has faults: those must not pass for a header."""
    if header and set(cells) == {"-"}:  # The units of columns that have none.
        return False
    return has_number(cells) or all(map(_FAULTY.fullmatch, filter(None, cells)))


def _doubtful(headers: list[Row], body: list[Row]) -> Row | None:
    """Finds a row that may be either the columns' names or the first values."""
    top, *rest = body
    is_lone = len(top.cells) == 1
    if headers:  # In a lone column, `about 1.5` looks like `Sales 2024`.
        return headers[-1] if is_lone and has_number(headers[-1].cells[0].split()) else None
    # A first value of 0 is too common to doubt, unless it is the only whole one.
    is_usual = not rest or (is_lone and any(row.cells[0].lstrip("-").isdigit() for row in rest))
    return top if _counts_up(top.cells) and not is_usual else None


def _counts_up(cells: list[str]) -> bool:
    return cells == [str(at) for at in range(len(cells))]
