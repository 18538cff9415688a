"""Reads an array from a CSV file as people save one, and refuses one that is ambiguous."""

from __future__ import annotations

import csv
import math
import re
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from graphcore.formats.errors import FormatError
from graphcore.formats.text_files import open_text
from graphcore.ir import TensorSpec, dtypes
from graphcore.ir.dtypes import Array, DType

SAMPLED_CHARACTERS, SAMPLED_LINES = 2**15, 5
"""The dialect is sniffed from the start of a file, and a few lines more in case they are long."""

_NUMBER = re.compile(
    r"[-+]?(((\d+|[1-9]\d{0,2}(_\d{2,3})*_\d{3})(\.\d*)?|\.\d+)(e[-+]?\d{1,9})?|nan|inf(inity)?)",
    re.ASCII,
)
_TO_PYTHON = {
    mark: str.maketrans(f"{mark}\u2212_{other} '\u2019\u00a0\u202f\u2009", ".-?_______")
    for mark, other in (".,", ",.")
}
_BAD_NUMBER = re.compile(r"[-+(]?[$€£]?[.,]?\d\S*|#\S*|[-?.]|n/?a|null|none|missing", re.I)
"""A cell that is more likely a mistyped or missing number than the name of a column."""
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A|#)|```\w*$")
"""Markdown's code fences count too. A spreadsheet's `#N/A` or `#DIV/0!` is a cell."""
_TOTAL = re.compile(r'\W*((grand )?totals?|sum):?"? *[,;|\t]', re.I)

_Table = tuple[int, int, Sequence[int]]
"""The number of lines above the data, its width, and the columns to read."""


class Dialect(NamedTuple):
    """The user's options. One that is None is sniffed."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    comments: bool | None = None
    empty: str | None = None
    """`"nan"` makes NaN of empty cells, and `"skip"` leaves out empty rows."""


class _Row(NamedTuple):
    line: int  # Its last, as a quoted cell may span several.
    cells: list[str]  # Less the empty ones at the end, which `size` counts too.
    size: int

    def cell(self, at: int) -> str:
        return self.cells[at] if at < len(self.cells) else ""


class _LineError(Exception):
    """Its arguments are a line of the file, and what is wrong there."""


def read_csv(
    path: Path,
    spec: TensorSpec,
    dialect: Dialect,
    columns: Sequence[str] = (),
    warn: Callable[[str], None] = warnings.warn,
) -> Array:
    """Reads the table, or its `columns` by name, in the dtype and the rank of `spec`.

    `warn` gets a line for each ambiguity that is too common to refuse, with how it was read.
    """
    try:
        with open_text(path) as file:
            reader = _Reader(file, spec, dialect, columns)
            if (table := reader.read_plain()) is None:
                table = reader.read_cells()
    except _LineError as error:
        raise FormatError("{}:{}: {}".format(path, *error.args)) from None
    for line, note in reader.notes.items():
        warn(f"{path}:{line}: {note}")
    if (shape := _shape(spec, *table.shape)) is None:
        hint = "; if spaces mark thousands, give --delimiter ';'" * (reader.delimiter == " ")
        raise FormatError(f"{path}: a table of the shape {table.shape} does not fit {spec}{hint}")
    return table.reshape(shape)


class _Reader:
    def __init__(self, file: TextIO, spec: TensorSpec, user: Dialect, names: Sequence[str]) -> None:
        self.file, self.dtype, self.user, self.notes = file, spec.dtype, user, dict[int, str]()
        head = [*file.readlines(SAMPLED_CHARACTERS), *islice(file, SAMPLED_LINES)]
        lines = ["" if self.is_comment(line) else line.strip(" \n") for line in head]
        if stated := re.match(r'"?sep=([^"\n])', "".join(head[:1])):  # Excel's.
            lines[0] = ""
        self.delimiter = user.delimiter or (stated[1] if stated else _delimiter(lines, spec, user))
        rows = [row for row in self.rows(lines, 0, strict=False) if row.cells]
        header = user.header
        table = rows and (_named_columns(rows, names, header) if names else _columns(rows, header))
        if not table or table[0] >= rows[-1].line:
            raise _LineError(1, "it holds no numbers")
        above, self.width, self.columns = table
        self.above, body = max(above, bool(stated)), [row for row in rows if row.line > above]
        self.size = body[0].size
        marks = (_decimal_marks(row.cell(at)) for row in body for at in self.columns)
        self.decimal = user.decimal or next((mark for mark in marks if len(mark) == 1), "")
        if header is None and not self.above and len(body) > 1 and lines[0].strip('"') == "0":
            advice = "give --header if pandas wrote it as the column's name, or else --no-header"
            self.notes[1] = f"read this 0 as a value; {advice}"

    def is_comment(self, line: str) -> bool:
        return self.user.comments is not False and bool(_COMMENT.match(line))

    def rows(self, lines: Iterable[str], above: int, strict: bool) -> Iterator[_Row]:
        """Splits `lines`, which come after `above` others, into cells."""
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        line = above
        try:
            for written in reader:
                line, cells = above + reader.line_num, [*map(str.strip, written)]
                while cells and not cells[-1]:
                    cells.pop()
                yield _Row(line, cells, len(written))
        except csv.Error as error:
            raise _LineError(line + 1, f"it is not CSV: {error}") from None

    def lines(self) -> Iterator[str]:
        """Yields the lines below the header, with "" for each that is no row, and counts rows."""
        self.file.seek(0)
        count, gap, padding, end, last = 0, 0, 0, 0, ""
        blanks = f'{self.delimiter}" \t\n'
        for line, text in islice(enumerate(self.file, 1), self.above, None):
            if text[0] in "#`" and self.is_comment(text):
                fits = 0 not in self.columns and text.count(self.delimiter) >= self.width - 1
                if fits and self.user.comments is None:
                    advice = "say which, with --comments or --no-comments"
                    raise _LineError(line, f"this line may be a comment or a row; {advice}")
                text = ""
            elif not text.lstrip(blanks) and text.count('"') % 2 == 0:
                is_blank = not text.strip(" \n")
                if self.user.empty == "skip" or (is_blank and self.width > 1):
                    text = ""
                elif self.user.empty == "nan":
                    text = self.delimiter.join(['""'] * self.size)
                else:
                    # A spreadsheet may pad its table with rows of `,,`, but never with `""`.
                    gap, padding = gap or line, padding + (not is_blank)
                    text = "" if is_blank or self.delimiter in text else text
            if text:
                if gap:
                    advice = "give --empty nan if its values are missing, or else --empty skip"
                    raise _LineError(gap, f"the row is empty; {advice}")
                count, end, last = count + 1, line, text
            yield text
        if padding:
            skipped = f"skipped {padding} empty row{'s' * (padding > 1)} at the end"
            advice = "give --empty nan to read missing values, or else --empty skip"
            self.notes[gap] = f"{skipped}; {advice}"
        if _TOTAL.match(last):
            raise _LineError(end, "this row is a total, and not data; delete it")
        self.row_count = None if last.count('"') % 2 else count  # NumPy closes a quote left open.

    def read_plain(self) -> Array | None:
        """Parses the table with `np.loadtxt`, if that reads every cell as `read_cells` would."""
        lines, delimiter = self.lines(), self.delimiter.strip(" ")
        if self.decimal == "," or (not self.decimal and delimiter == ";"):
            comma = "." if self.decimal else ","  # A point may mark thousands, so it must fail.
            lines = (line.replace(".", "?").replace(",", comma) for line in lines)
            delimiter = delimiter.replace(",", comma)
        # Unlike `usecols`, converters leave NumPy to check how many cells each row has.
        converters: dict[Any, Any] = dict.fromkeys({*range(self.size)} - {*self.columns}, bool)
        is_float = dtypes.is_float(self.dtype)
        if self.user.empty == "nan" and is_float:
            converters |= dict.fromkeys(self.columns, lambda cell: float(cell or "nan"))
        wide = self.dtype if dtypes.is_integer(self.dtype) else dtypes.FLOAT64
        try:
            with warnings.catch_warnings(action="error"):  # NumPy 2.1 only warns as it truncates.
                table = np.loadtxt(
                    lines, wide, None, delimiter or None, converters, ndmin=2, quotechar='"'
                )
        except (ValueError, UserWarning):
            return None
        values = dtypes.convert(table, self.dtype)
        changed = np.isinf(values) != np.isinf(table) if is_float else values != table
        is_whole = table.shape == (self.row_count, self.size) and self.size >= self.width
        if not is_whole or changed.any() or table[:, self.width :].any():
            return None
        if np.isinf(table).any() and any(map(re.compile(r"[eE]\+?\d{3}").search, self.lines())):
            return None  # It may have overflowed.
        return values.take(self.columns, axis=1) if converters else values

    def read_cells(self) -> Array:
        """Parses the table cell by cell, which takes any spelling and finds any fault."""
        deque(self.lines(), 0)  # A row of totals is to be refused as that, and not for its cells.
        rows = self.rows(self.lines(), self.above, strict=True)
        values = (self.value(row, at) for row in rows if row.size for at in self.columns)
        wide = dtypes.FLOAT64 if dtypes.is_float(self.dtype) else self.dtype
        return dtypes.convert(np.fromiter(values, wide), self.dtype).reshape(-1, len(self.columns))

    def value(self, row: _Row, at: int) -> float:
        if row.cells and not len(row.cells) <= self.width <= row.size:
            hint = "; if this row names the columns, give --header" * (not _has_number(row.cells))
            raise _LineError(row.line, f"it is {row.size} wide, and the table {self.width}{hint}")
        cell = row.cell(at) or ("nan" if self.user.empty == "nan" else "")
        if not self.decimal and ("," in cell or "." in cell):
            marks = _decimal_marks(cell)
            # Semicolons are the sign of a locale in which a point marks thousands.
            if len(marks) == 2 and ("," in cell or self.delimiter == ";"):
                fault = f"the mark in {cell!r} may be for decimals or for thousands"
                raise _LineError(row.line, f"{fault}; give --decimal . or --decimal ,")
            self.decimal = marks[:1]
        if number := _normalized(cell, self.decimal or "."):
            if (value := _parse(number, self.dtype)) is not None:
                return value
            fault = f"which does not fit in {self.dtype}"
        elif _decimal_marks(cell):
            fault = f"but the file's decimal mark is {self.decimal!r}"
        else:
            fault = "which is not a number; FILE:A,B picks columns, --header skips names and units"
        fault = f"holds {cell[:40]!r}, {fault}" if cell else "is empty; --empty nan reads it as NaN"
        raise _LineError(row.line, f"column {at + 1} {fault}")


def _normalized(cell: str, decimal: str) -> str | None:
    """Returns the number as Python spells it, if `cell` is one with this decimal mark."""
    number = cell.translate(_TO_PYTHON[decimal]).lower()
    return number if _NUMBER.fullmatch(number) else {"true": "1", "false": "0"}.get(number)


def _decimal_marks(cell: str) -> str:
    """Returns the marks with which `cell` is a number: none, one, or both, as for `1,234`."""
    return "".join(mark for mark in ".," if _normalized(cell, mark))


def _has_number(cells: list[str]) -> bool:
    return any(map(_decimal_marks, cells))


def _parse(number: str, dtype: DType) -> float | None:
    """Parses `number`, if `dtype` holds it. An integer never goes through a float."""
    if dtypes.is_float(dtype):
        value = float(number)
        fits = abs(value) < 2**15 or not np.isinf(dtypes.convert(np.array(value), dtype))
        return value if fits or "inf" in number else None
    exact, (low, high) = Decimal(number), dtypes.extremes(dtype)
    fits = exact.is_finite() and low <= exact <= high and exact == int(exact)
    return int(exact) if fits else None


def _delimiter(lines: list[str], spec: TensorSpec, user: Dialect) -> str:
    """Sniffs the delimiter. The comma is tried last, as it may be a decimal mark."""
    lines = [re.sub(r'"[^"]*"', "x", line).strip() for line in lines if line.strip()] or [""]
    last = [*lines[-20:], lines[-1]]  # A title may hold anything, so the last line counts twice.
    for delimiter in ";|\t":
        if 2 * sum(delimiter in line for line in last) >= len(last):
            return delimiter
    if " " in lines[-1] and ", " not in lines[-1] and all(map(_decimal_marks, lines[-1].split())):
        return " "
    numbers = [*dropwhile(lambda line: not _decimal_marks(line), lines)]
    header = "".join(lines[: -len(numbers)][-1:])
    paired = [line for line in numbers if "," in line]
    if not paired or "," in header or not all(_normalized(line, ",") for line in numbers):
        return ","
    one, two = (_shape(spec, len(numbers), width) for width in (1, 2))
    decimal = user.decimal or ("," if one and dtypes.is_float(spec.dtype) else ".")
    if decimal == "," and not user.decimal and (two or paired == lines):
        fault = f"{paired[0]!r} may be two columns, or one number with a decimal comma"
        raise _LineError(1, f"{fault}; say which, with --delimiter , or --decimal ,")
    return ";" if decimal == "," else ","


def _named_columns(rows: list[_Row], names: Sequence[str], header: bool | None) -> _Table:
    """Finds the row with `names`. The next is skipped as units only if `header` is given."""
    for row, below in zip(rows, [*rows[1:], rows[-1]], strict=True):
        cells, wanted = row.cells, names
        if not set(wanted) <= set(cells):  # Case counts only where it tells columns apart.
            cells, wanted = [*map(str.casefold, cells)], [*map(str.casefold, wanted)]
        if set(wanted) <= set(cells):
            if twice := [name for name in wanted if cells.count(name) > 1]:
                raise _LineError(row.line, f"two columns have the name {twice[0]!r}")
            columns = [*map(cells.index, wanted)]
            is_data = _has_number(below.cells) or _is_data([*map(below.cell, columns)], header)
            return (below if header and not is_data else row).line, len(cells), columns
    asked, first = (", ".join(map(repr, cells)) for cells in (names, rows[0].cells[:8]))
    raise _LineError(rows[0].line, f"no row names the columns {asked}; this one has {first}")


def _columns(rows: list[_Row], header: bool | None) -> _Table | None:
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
    if header is None and (row := _ambiguous_header(headers, body)):
        advice = "say which, with --no-header or --header"
        raise _LineError(row.line, f"this row may be data or a header; {advice}")
    left = min([*map(bool, row.cells)].index(True) for row in untitled)
    names = [row.cell(left) for row in headers if row.line >= headers[-1].line - 1]  # And units.
    if names and not any(names):
        if not _counts_up([row.cell(left) for row in body]):
            advice = "pick the others, as FILE:A,B"
            raise _LineError(body[0].line, f"the first column has no name; {advice}")
        left += 1
    # Empty rows at the top belong to the data, unless they follow a title.
    above = headers[-1].line if headers else 0 if body == rows else body[0].line - 1
    width = min(body[0].size, max(len(row.cells) for row in [*headers[-1:], *body]))
    return above, width, range(left, width)


def _is_title(cells: list[str], last: list[str], header: bool | None) -> bool:
    """Whether a row is narrower than the table, and is not just data with gaps."""
    is_data = _has_number(cells) and _is_data([*filter(None, cells)][:1])
    return len(cells) < len(last) and (header or not is_data)


def _is_data(cells: list[str], header: bool | None = None) -> bool:
    """Whether a row is meant as data, even if it has faults: those must not pass for a header."""
    if header and {*filter(None, cells)} == {"-"}:  # The units of columns that have none.
        return False
    return _has_number(cells) or all(map(_BAD_NUMBER.fullmatch, filter(None, cells)))


def _ambiguous_header(headers: list[_Row], body: list[_Row]) -> _Row | None:
    """Finds a row that may be either the columns' names or the first values."""
    top, *rest = body
    is_lone = len(top.cells) == 1
    if headers:  # In a lone column, `about 1.5` looks like `Sales 2024`.
        return headers[-1] if is_lone and _has_number(headers[-1].cells[0].split()) else None
    # A first value of 0 is too common to refuse, unless it is the only whole one.
    is_usual = not rest or (is_lone and any(row.cells[0].lstrip("-").isdigit() for row in rest))
    return top if _counts_up(top.cells) and not is_usual else None


def _counts_up(cells: list[str]) -> bool:
    return cells == [str(at) for at in range(len(cells))]


def _shape(spec: TensorSpec, rows: int, width: int) -> tuple[int, ...] | None:
    """Returns the table's shape as `spec`, if it fits. A row holds all the axes after the first."""
    rest = [size for size in spec.shape[1:] if isinstance(size, int)]
    shape = {0: (), 1: (max(rows, width),), 2: (rows, width)}.get(spec.ndim, (rows, *rest))
    sizes = zip(spec.shape, shape, strict=False)
    fits = len(shape) == spec.ndim and all(a == b for a, b in sizes if isinstance(a, int))
    return shape if fits and math.prod(shape) == rows * width else None
