"""Reads an array from a CSV file as people save one, and says so where it is ambiguous."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from graphcore.formats.csv_numbers import decimal_mark, is_number, spelled, value_of
from graphcore.formats.errors import FormatError
from graphcore.formats.text_files import read_text
from graphcore.ir import TensorSpec, dtypes
from graphcore.ir.dtypes import Array

MAX_CSV_BYTES = 2**28
"""Each cell is a Python string while it is read, which takes tens of times its size."""

MAX_SHOWN = 40
"""The characters of a cell that an error shows."""

SAMPLED_LINES = 20
"""The last lines tell the delimiter, as a title may hold any character."""

_DATA_LIKE = re.compile(r"[-+(]?[$€£]?[.,]?\d|#|(?i:n/?a|null|none)$")
"""A cell that is more likely a mistyped or missing number than the name of a column."""


@dataclass(frozen=True)
class Dialect:
    """What the user says of a file. What is None is worked out."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_csv(path: Path, spec: TensorSpec, dialect: Dialect, columns: Sequence[str] = ()) -> Array:
    """The table, or its `columns` by name, in the dtype and the rank of `spec`."""
    return _Reader(path, spec, dialect).read(columns)


class _Reader:
    def __init__(self, path: Path, spec: TensorSpec, dialect: Dialect) -> None:
        self.path, self.spec, self.dialect = path, spec, dialect

    def fail(self, message: str, row: _Row | None = None) -> NoReturn:
        raise FormatError(f"{self.path}{f':{row.line}' if row else ''}: {message}")

    def read(self, columns: Sequence[str]) -> Array:
        text = read_text(self.path, MAX_CSV_BYTES)
        lines = [_uncommented(line) for line in io.StringIO(text, newline=None)]
        delimiter = self.dialect.delimiter
        if stated := re.fullmatch(r'"?sep=(.)"?\s*', lines[0] if lines else ""):  # Excel's.
            delimiter, lines[0] = delimiter or stated[1], "\n"
        delimiter = delimiter or self.delimiter(lines, columns)
        rows = self.split(lines, delimiter)
        rows = self.picked(rows, columns) if columns else self.body(rows)
        if not rows:
            self.fail("it holds no numbers")
        decimal = self.dialect.decimal or self.decimal(rows, delimiter)
        width = len(rows[0].cells)
        values = [self.values(row, width, decimal) for row in rows]
        wide = dtypes.FLOAT64 if dtypes.is_float(self.spec.dtype) else self.spec.dtype
        if (shape := self.shape(len(rows), width)) is None:
            size = f"{_counted(len(rows), 'row')} and {_counted(width, 'column')}"
            grouped = delimiter == " " and all(is_number(" ".join(row.cells)) for row in rows)
            hint = "; if the spaces mark thousands, give --delimiter ';'" * (grouped and width > 1)
            self.fail(f"a table of {size} does not fit {self.spec}{hint}")
        return dtypes.convert(np.array(values, wide), self.spec.dtype).reshape(shape)

    def delimiter(self, lines: list[str], columns: Sequence[str]) -> str:
        filled = [line.strip("\n") for line in lines if line.strip()]
        last = [re.sub(r'"[^"]*"', "x", line) for line in filled[-SAMPLED_LINES:]]
        for delimiter in ";|\t":
            # A tab at the end of a line of commas is only a blank.
            if 2 * sum(delimiter in line.strip() for line in last) > len(last):
                return delimiter
        if last and (found := [mark for mark in ";|\t" if mark in last[-1].strip()]):
            return found[0]
        if not last or any(re.search(r"[^,\s] +[^,\s]", line) for line in last[-1:]):
            cells = last[-1].split() if last else []
            if all(map(is_number, cells)):
                return " "
        return ";" if not columns and self.is_one_column(filled) else ","

    def is_one_column(self, lines: list[str]) -> bool:
        """Whether `1,5` is a number with a decimal comma, and not two."""
        numeric = [line.strip() for line in lines if _DATA_LIKE.match(line.strip())]
        if self.dialect.decimal == "." or not all(spelled(line, ",") for line in numeric):
            return False
        split = [line for line in numeric if "," in line]
        if not split or self.dialect.decimal == ",":
            return bool(split)
        names = [line for line in lines if not _DATA_LIKE.match(line.strip())]
        if not dtypes.is_float(self.spec.dtype) or any("," in line for line in names[-1:]):
            return False
        if not self.shape(len(numeric), 1):
            return False
        if self.shape(len(numeric), 2) or not (names or len(split) < len(numeric)):
            self.fail(
                f"{split[0][:MAX_SHOWN]!r} may be two columns, or one number with a decimal comma; "
                "say which, with --delimiter , or --decimal ,"
            )
        return True

    def split(self, lines: list[str], delimiter: str) -> list[_Row]:
        """The rows that are not blank, less the columns at either side that are."""
        if delimiter == " ":
            rows = [_Row(at, line.split()) for at, line in enumerate(lines, start=1)]
        else:
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                rows = [_Row(reader.line_num, [cell.strip() for cell in row]) for row in reader]
            except csv.Error as error:
                self.fail(f"it is not CSV: {error}", _Row(reader.line_num, []))
        if not (filled := [row.cells for row in rows if any(row.cells)]):
            return []
        spans = [[at for at, cell in enumerate(cells) if cell] for cells in filled[-SAMPLED_LINES:]]
        width, margin = max(span[-1] + 1 for span in spans), min(map(_leading_blanks, filled))
        # pandas quotes a missing value that is alone in its row, to tell it from a blank line.
        rows = [
            row if any(row.cells) else _Row(row.line, [""] * width)
            for row in rows
            if any(row.cells) or '""' in lines[row.line - 1]
        ]
        for row in rows:
            while len(row.cells) > width and not row.cells[-1]:
                row.cells.pop()
            del row.cells[:margin]
        return rows

    def picked(self, rows: list[_Row], columns: Sequence[str]) -> list[_Row]:
        start = next((at for at, row in enumerate(rows) if set(columns) <= set(row.cells)), None)
        if start is None:
            self.fail(f"no row names the columns {', '.join(map(repr, columns))}")
        header = rows[start]
        for name in columns:
            if header.cells.count(name) > 1:
                self.fail(f"two columns have the name {name!r}", header)
        places = [header.cells.index(name) for name in columns]
        for row in rows[start + 1 :]:
            if not max(places) < len(row.cells) <= len(header.cells):
                count = _counted(len(row.cells), "cell")
                self.fail(f"it has {count}, and the header {len(header.cells)}", row)
        return [_Row(row.line, [row.cells[at] for at in places]) for row in rows[start + 1 :]]

    def body(self, rows: list[_Row]) -> list[_Row]:
        """The rows below the titles and the header."""
        if self.dialect.header is False or not rows:
            return rows
        width = len(rows[-1].cells)
        start = next((at for at, row in enumerate(rows) if _is_data(row, width)), len(rows))
        if self.dialect.header:
            # The header is the first row that is as wide as the table.
            wide = (at for at, row in enumerate(rows) if len(row.cells) == width and row.cells[-1])
            start = max(next(wide, 0) + 1, start if start < len(rows) else 0)
            while start < len(rows) and not any(map(is_number, rows[start].cells)):
                start += 1
        elif start < len(rows):
            self.check_header(rows[:start], rows[start:])
        while start and not any(rows[start - 1].cells):  # The first values are missing.
            start -= 1
        header, body = rows[start - 1].cells if start else [], rows[start:]
        # pandas writes its index as a first column with no name.
        if len(header) == width > 1 and not header[0] and all(header[1:]):
            if not _counts_up([row.cells[0] for row in body]):
                self.fail("the first column has no name; pick the others, as FILE:A,B", body[0])
            return [_Row(row.line, row.cells[1:]) for row in body]
        return body

    def check_header(self, above: list[_Row], body: list[_Row]) -> None:
        """Refuses a row that may be either the columns' names or the first values."""
        first, *rest = body
        # In a lone column, nothing else tells `about 1.5` under a header from one under a title.
        if len(first.cells) == 1 and len(above) > 1:
            text = " ".join(above[-1].cells)
            if any(map(is_number, text.split())):
                reason = "may be a header or a mistyped number; mend it, or give --header"
                self.fail(f"{text[:MAX_SHOWN]!r} {reason}", above[-1])
        numbered = len(first.cells) > 1 and _counts_up(first.cells)
        whole = (cell.lstrip("-").isdigit() for row in rest for cell in row.cells)
        if not above and numbered and rest and not any(whole):
            self.fail(
                "this row may be data or a header; say which, with --no-header or --header", first
            )

    def decimal(self, rows: list[_Row], delimiter: str) -> str:
        mark, doubtful = decimal_mark(cell for row in rows for cell in row.cells)
        # Semicolons are the sign of a locale in which a point marks thousands.
        if doubtful and ("," in doubtful or delimiter == ";"):
            self.fail(
                f"the mark in {doubtful!r} may be for decimals or for thousands; "
                "give the decimal one, with --decimal . or --decimal ,",
                next(row for row in rows if doubtful in row.cells),
            )
        return mark or "."

    def values(self, row: _Row, width: int, decimal: str) -> list[float]:
        if len(row.cells) != width:
            count = _counted(len(row.cells), "cell")
            is_header = not self.dialect.header and not any(map(is_number, row.cells))
            hint = "; if this row names the columns, give --header" * is_header
            self.fail(f"it has {count}, and the first row of numbers {width}{hint}", row)
        found = []
        for column, cell in enumerate(row.cells, start=1):
            number = spelled(cell, decimal)
            if number is None or (value := value_of(number, self.spec.dtype)) is None:
                self.fail(f"column {column} {self.fault(cell, decimal)}", row)
            found.append(value)
        return found

    def fault(self, cell: str, decimal: str) -> str:
        holds = f"holds {cell[:MAX_SHOWN]!r}"
        if not cell:
            return "is empty; write nan for a missing value"
        if spelled(cell, decimal):
            return f"{holds}, which does not fit in {self.spec.dtype}"
        if is_number(cell):
            return f"{holds}, but the file's decimal mark is {decimal!r}"
        return f"{holds}, which is not a number; FILE:A,B picks columns, --header skips their names"

    def shape(self, rows: int, width: int) -> tuple[int, ...] | None:
        """What a table becomes, if it fits. A row holds all the axes after the first."""
        spec, count = self.spec, rows * width
        rest = [size for size in spec.shape[1:] if isinstance(size, int)]
        if spec.ndim < 2:
            shape = (count,) * spec.ndim
            fits = 1 in (rows, width) and math.prod(shape) == count
        else:
            shape = (rows, width) if spec.ndim == 2 else (rows, *rest)
            fits = len(shape) == spec.ndim and math.prod(shape) == count
        sizes = zip(spec.shape, shape, strict=False)
        return shape if fits and all(a == b for a, b in sizes if isinstance(a, int)) else None


def _uncommented(line: str) -> str:
    """NumPy starts a header with `# `. A spreadsheet's errors, such as `#N/A`, are no comments."""
    return "\n" if re.match(r"#(?![A-Z/0]+[!?]|N/A|#)", line) else line


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _counts_up(cells: list[str]) -> bool:
    return cells == [str(at) for at in range(len(cells))]


def _leading_blanks(cells: list[str]) -> int:
    return next(at for at, cell in enumerate(cells) if cell)


def _is_data(row: _Row, width: int) -> bool:
    """Whether a row is meant as data, even if it has faults: those must not pass for a header."""
    filled = [cell for cell in row.cells if cell]
    # pandas numbers the columns that have no names, and leaves a gap above its index.
    if not filled or (not row.cells[0] and _counts_up(row.cells[1:])):
        return False
    is_title = len(filled) < width and not is_number(filled[0])
    if width == 1:
        return is_number(filled[0]) or (bool(_DATA_LIKE.match(filled[0])) and " " not in filled[0])
    missing = all(_DATA_LIKE.match(cell) for cell in filled)
    return not is_title and (missing or any(map(is_number, filled)))
