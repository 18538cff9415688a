"""Reads an array from a CSV file as people save one, and says so where it is ambiguous."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from graphcore.formats import csv_layout
from graphcore.formats.csv_layout import Row, TableError, decimal_marks, has_number, spelled
from graphcore.formats.errors import FormatError
from graphcore.formats.text_files import open_text
from graphcore.ir import TensorSpec, dtypes
from graphcore.ir.dtypes import Array, DType

SAMPLED_CHARACTERS, SAMPLED_LINES = 2**15, 5
"""The start of a file, and a few lines more in case they are long, tells its form."""

_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A|#)")
"""A spreadsheet's errors, such as `#N/A` and `#DIV/0!`, are cells."""
_VAST_EXPONENT = re.compile(r"[eE]\+?\d{3}")
_TOTAL = re.compile(r'\W*((grand )?totals?|sum):?"? *[,;|\t]', re.IGNORECASE)


class Dialect(NamedTuple):
    """What the user says of a file. What is None is worked out."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    comments: bool | None = None
    empty: str | None = None
    """`"nan"` makes NaN of empty cells, and `"skip"` leaves out empty rows."""


def read_csv(
    path: Path,
    spec: TensorSpec,
    dialect: Dialect,
    columns: Sequence[str] = (),
    tell: Callable[[str], None] = warnings.warn,
) -> Array:
    """Reads the table, or its `columns` by name, in the dtype and the rank of `spec`.

    `tell` gets a line for each ambiguity that is too common to refuse, with how it was read.
    """
    try:
        with open_text(path) as file:
            reader = _Reader(file, spec, dialect, columns)
            if (table := reader.read_plain()) is None:
                table = reader.read_cells()
    except TableError as error:
        raise FormatError("{}:{}: {}".format(path, *error.args)) from None
    for line, assumption in reader.assumptions.items():
        tell(f"{path}:{line}: {assumption}")
    if (shape := _shape(spec, *table.shape)) is None:
        hint = "; if spaces mark thousands, give --delimiter ';'" * (reader.delimiter == " ")
        raise FormatError(f"{path}: a table of the shape {table.shape} does not fit {spec}{hint}")
    return table.reshape(shape)


class _Reader:
    def __init__(self, file: TextIO, spec: TensorSpec, said: Dialect, names: Sequence[str]) -> None:
        self.file, self.dtype, self.said = file, spec.dtype, said
        self.is_float = dtypes.is_float(spec.dtype)
        head = [*file.readlines(SAMPLED_CHARACTERS), *islice(file, SAMPLED_LINES)]
        lines = ["" if self.is_comment(line) else line.strip(" \n") for line in head]
        if stated := re.match(r'"?sep=([^"\n])', "".join(head[:1])):  # Excel's.
            lines[0] = ""
        self.delimiter = said.delimiter or (stated[1] if stated else _delimiter(lines, spec, said))
        rows = [row for row in csv_layout.rows(lines, self.delimiter, strict=False) if row.cells]
        self.above, self.width, self.columns = csv_layout.table(rows, names, said.header)
        self.above = max(self.above, bool(stated))
        body = [row for row in rows if row.line > self.above]
        self.size = body[0].size
        cells = [row.cell(at) for row in body for at in self.columns]
        shown = (marks[0] for marks in map(decimal_marks, cells) if len(marks) == 1)
        self.decimal = said.decimal or next(shown, None)
        self.assumptions: dict[int, str] = {}
        """By line."""
        if said.header is None and not self.above and len(body) > 1 and lines[0].strip('"') == "0":
            advice = "give --header if pandas wrote it as the column's name, or else --no-header"
            self.assumptions[1] = f"read this 0 as a value; {advice}"

    def is_comment(self, line: str) -> bool:
        return self.said.comments is not False and bool(_COMMENT.match(line))

    def lines(self) -> Iterator[str]:
        """Yields the lines below the header, with "" for each that is no row, and counts rows."""
        self.file.seek(0)
        count, gap, padding, end, last = 0, 0, 0, 0, ""
        blanks = f'{self.delimiter}" \t\n'
        for line, text in islice(enumerate(self.file, 1), self.above, None):
            if text[0] == "#" and self.is_comment(text):
                fits = 0 not in self.columns and text.count(self.delimiter) >= self.width - 1
                if fits and self.said.comments is None:
                    advice = "say which, with --comments or --no-comments"
                    raise TableError(line, f"this line may be a comment or a row; {advice}")
                text = ""
            elif not text.lstrip(blanks) and text.count('"') % 2 == 0:
                is_blank = not text.strip(" \n")
                if self.said.empty == "skip" or (is_blank and self.width > 1):
                    text = ""
                elif self.said.empty == "nan":
                    text = self.delimiter.join(['""'] * self.size)
                else:
                    gap = gap or line
                    # A spreadsheet may pad its table with rows of `,,`, but never with `""`.
                    padding += not is_blank
                    text = "" if is_blank or self.delimiter in text else text
            if text:
                if gap:
                    advice = "give --empty nan if its values are missing, or else --empty skip"
                    raise TableError(gap, f"the row is empty; {advice}")
                count, end, last = count + 1, line, text
            yield text
        if padding:
            skipped = f"skipped {padding} empty row{'s' * (padding > 1)} at the end"
            advice = "give --empty nan to read missing values, or else --empty skip"
            self.assumptions[gap] = f"{skipped}; {advice}"
        if _TOTAL.match(last):
            raise TableError(end, "this row is a total, and not data; delete it")
        self.row_count = None if last.count('"') % 2 else count  # NumPy closes a quote left open.

    def read_plain(self) -> Array | None:
        """Parses the table with `np.loadtxt`, if that reads every cell as `read_cells` would."""
        lines, delimiter = self.lines(), self.delimiter.strip(" ")
        if self.decimal == "," or (self.decimal is None and delimiter == ";"):
            comma = "." if self.decimal else ","  # A point may mark thousands, so it must fail.
            lines = (line.replace(".", "?").replace(",", comma) for line in lines)
            delimiter = delimiter.replace(",", comma)
        # Unlike `usecols`, converters leave NumPy to check how many cells each row has.
        unread = {*range(self.size)} - {*self.columns}
        converters: dict[Any, Any] = dict.fromkeys(unread, bool)
        if self.said.empty == "nan" and self.is_float:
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
        changed = np.isinf(values) != np.isinf(table) if self.is_float else values != table
        is_whole = table.shape == (self.row_count, self.size) and self.size >= self.width
        if not is_whole or changed.any() or table[:, self.width :].any():
            return None
        if np.isinf(table).any() and any(map(_VAST_EXPONENT.search, self.lines())):
            return None
        return values.take(self.columns, axis=1) if converters else values

    def read_cells(self) -> Array:
        """Parses the table cell by cell, which takes any spelling and finds any fault."""
        rows = csv_layout.rows(self.lines(), self.delimiter, self.above)
        values = (self.value(row, at) for row in rows if row.size for at in self.columns)
        wide = dtypes.FLOAT64 if self.is_float else self.dtype
        return dtypes.convert(np.fromiter(values, wide), self.dtype).reshape(-1, len(self.columns))

    def value(self, row: Row, at: int) -> float:
        if row.cells and not len(row.cells) <= self.width <= row.size:
            hint = "; if this row names the columns, give --header" * (not has_number(row.cells))
            raise TableError(row.line, f"it is {row.size} wide, and the table {self.width}{hint}")
        cell = row.cell(at) or ("nan" if self.said.empty == "nan" else "")
        if self.decimal is None and ("," in cell or "." in cell):
            marks = decimal_marks(cell)
            # Semicolons are the sign of a locale in which a point marks thousands.
            if len(marks) == 2 and ("," in cell or self.delimiter == ";"):
                fault = f"the mark in {cell!r} may be for decimals or for thousands"
                advice = "give the decimal one, with --decimal . or --decimal ,"
                raise TableError(row.line, f"{fault}; {advice}")
            self.decimal = "".join(marks[:1])
        if number := spelled(cell, self.decimal or "."):
            if (value := _fitted(number, self.dtype)) is not None:
                return value
            fault = f"which does not fit in {self.dtype}"
        elif decimal_marks(cell):
            fault = f"but the file's decimal mark is {self.decimal!r}"
        else:
            fault = "which is not a number; FILE:A,B picks columns, --header skips their names"
        fault = f"holds {cell[:40]!r}, {fault}" if cell else "is empty; --empty nan reads it as NaN"
        raise TableError(row.line, f"column {at + 1} {fault}")


def _fitted(number: str, dtype: DType) -> float | None:
    """Parses `number`, if `dtype` holds it. An integer never goes through a float."""
    if dtypes.is_float(dtype):
        value = float(number)
        fits = abs(value) < 2**15 or not np.isinf(dtypes.convert(np.array(value), dtype))
        return value if fits or "inf" in number else None
    exact, (low, high) = Decimal(number), dtypes.extremes(dtype)
    fits = exact.is_finite() and low <= exact <= high and exact == int(exact)
    return int(exact) if fits else None


def _delimiter(lines: list[str], spec: TensorSpec, said: Dialect) -> str:
    """Works out the delimiter. The comma is tried last, as it may be a decimal mark."""
    lines = [re.sub(r'"[^"]*"', "x", line).strip() for line in lines if line.strip()] or [""]
    last = [*lines[-20:], lines[-1]]  # A title may hold anything, so the last line counts twice.
    for delimiter in ";|\t":
        if 2 * sum(delimiter in line for line in last) >= len(last):
            return delimiter
    if " " in lines[-1] and ", " not in lines[-1] and all(map(decimal_marks, lines[-1].split())):
        return " "
    numbers = [*dropwhile(lambda line: not decimal_marks(line), lines)]
    header = "".join(lines[: -len(numbers)][-1:])
    paired = [line for line in numbers if "," in line]
    if not paired or "," in header or not all(spelled(line, ",") for line in numbers):
        return ","
    one, two = (_shape(spec, len(numbers), width) for width in (1, 2))
    decimal = said.decimal or ("," if one and dtypes.is_float(spec.dtype) else ".")
    if decimal == "," and not said.decimal and (two or paired == lines):
        fault = f"{paired[0]!r} may be two columns, or one number with a decimal comma"
        raise TableError(1, f"{fault}; say which, with --delimiter , or --decimal ,")
    return ";" if decimal == "," else ","


def _shape(spec: TensorSpec, rows: int, width: int) -> tuple[int, ...] | None:
    """Returns the table's shape as `spec`, if it fits. A row holds all the axes after the first."""
    count, rest = rows * width, [size for size in spec.shape[1:] if isinstance(size, int)]
    if spec.ndim < 2:
        shape = (count,) * spec.ndim
        fits = 1 in (rows, width) and math.prod(shape) == count
    else:
        shape = (rows, width) if spec.ndim == 2 else (rows, *rest)
        fits = len(shape) == spec.ndim and math.prod(shape) == count
    sizes = zip(spec.shape, shape, strict=False)
    return shape if fits and all(a == b for a, b in sizes if isinstance(a, int)) else None
