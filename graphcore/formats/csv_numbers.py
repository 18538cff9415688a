"""Numbers as spreadsheets spell them: with a decimal point or comma, and marks for thousands."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from functools import cache

import numpy as np

from graphcore.ir import dtypes
from graphcore.ir.dtypes import DType

_WORDS = {"true": "1", "false": "0", "nan": "nan", "inf": "inf", "infinity": "inf"}
_SPACES = " '\u2019\u00a0\u202f\u2009\udca0"
"""They can only mark thousands. The last is a no-break space in a file that is not UTF-8."""


def _pattern(decimal: str, other: str) -> re.Pattern[str]:
    mark = f"[{other}{_SPACES}]"
    thousands = rf"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+"
    lakhs = rf"[1-9][0-9]?(?:{mark}[0-9]{{2}})+{mark}[0-9]{{3}}"
    whole = f"[0-9]+|{thousands}|{lakhs}"
    number = rf"(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return re.compile(rf"[-+\u2212]?(?:{number})(?:[eE][-+]?[0-9]+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {
    mark: str.maketrans({**dict.fromkeys(other + _SPACES), mark: ".", "\u2212": "-"})
    for mark, other in (".,", ",.")
}


def spelled(cell: str, decimal: str) -> str | None:
    """The number as Python spells it, if `cell` is one with this decimal mark."""
    if _PATTERNS[decimal].fullmatch(cell):
        return cell.translate(_PLAIN[decimal])
    sign = cell[:1] if cell[:1] in ("+", "-") else ""
    word = _WORDS.get(cell[len(sign) :].lower())
    return word and sign + word


def is_number(cell: str) -> bool:
    return any(spelled(cell, decimal) for decimal in ".,")


def decimal_mark(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """The mark, if some cell settles it. Otherwise a cell such as `1,234`, if there is one."""
    doubtful = None
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [decimal for decimal in ".," if spelled(cell, decimal)]
            if len(marks) == 1:
                return marks[0], None
            if marks and (doubtful is None or "," in cell):
                doubtful = cell
    return None, doubtful


def value_of(number: str, dtype: DType) -> float | None:
    """None if `dtype` cannot hold it. An integer never goes through a float, which would round."""
    if dtypes.is_float(dtype):
        value = float(number)
        if abs(value) <= _largest(dtype) or math.isnan(value) or number.endswith("inf"):
            return value
        return value if np.isfinite(dtypes.convert(np.array(value), dtype)) else None
    try:
        exact = Decimal(number)
    except InvalidOperation:
        return None
    low, high = dtypes.extremes(dtype)
    fits = exact.is_finite() and low <= exact <= high and exact == int(exact)
    return int(exact) if fits else None


@cache
def _largest(dtype: DType) -> float:
    return float(np.nextafter(np.array(np.inf, dtype), np.array(0, dtype)))
