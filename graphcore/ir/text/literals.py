"""Arrays as text, both ways: nested lists of numbers that read back to the same bits."""

from __future__ import annotations

import json
import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir import dtypes
from graphcore.ir.dtypes import Array, DType
from graphcore.ir.text.tokens import TextError, Tokens

WORDS = {"true": True, "false": False, "inf": math.inf, "nan": math.nan}

_PLAIN_ROW = re.compile(r"\[[-+0-9.eE, \t]*+\]")


def format_array(array: Array) -> str:
    """Nested lists of the shortest numbers that read back to the same values."""
    flat = array.reshape(-1)
    if dtypes.is_float(array.dtype):
        items = _format_floats(flat)
    else:
        items = [str(number).lower() for number in flat.tolist()]
    if not items:
        return "[]"
    for size in reversed(array.shape):
        items = [f"[{', '.join(items[at : at + size])}]" for at in range(0, len(items), size)]
    return items[0]


def _format_floats(flat: Array) -> list[str]:
    with np.errstate(all="ignore"), np.printoptions(legacy=False):
        items = list(map(str, flat.astype(dtypes.compute_dtype(flat.dtype))))
        again = np.array(list(map(float, items))).astype(flat.dtype)
        # Text is read through float64, and rounding twice moves 7.038531e-26 to its neighbour.
        # A NaN may have a sign and a payload.
        for at in np.flatnonzero(_bits(again) != _bits(flat)):
            is_nan = items[at] == "nan"
            items[at] = hex(_bits(flat)[at]) if is_nan else repr(float(flat[at]))
    return items


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def read_number(tokens: Tokens) -> Any:
    negative = tokens.accept("-")
    number: Any
    if tokens.next in WORDS:
        number = WORDS[tokens.take()]
    elif tokens.next.isdigit():
        number = tokens.integer()
    else:
        try:
            number = float(tokens.next)
        except ValueError:
            tokens.fail("a number")
        tokens.take()
    return -number if negative else number


class Numbers:
    """A number or nested lists of them, read before the type that follows them is known."""

    def __init__(self, tokens: Tokens) -> None:
        self._flat: list[Any] = []
        self._patterns: dict[int, int] = {}
        """The elements that are given by their bits."""
        self._shape = self._read(tokens)

    def _read(self, tokens: Tokens) -> tuple[int, ...]:
        if tokens.next.startswith("0x"):
            self._patterns[len(self._flat)] = int(tokens.take(), 16)
            self._flat.append(0)
            return ()
        if tokens.next != "[":
            self._flat.append(read_number(tokens))
            return ()
        if row := _PLAIN_ROW.match(tokens.line, tokens.column):
            # Weights go at C's speed. Whatever is not JSON, faults included, goes the slow way.
            with suppress(ValueError):
                self._flat += (numbers := json.loads(row[0]))
                tokens.seek(row.end())
                return (len(numbers),)
        with tokens.nested():
            tokens.take()
            count, shape = 1, self._read(tokens)
            while tokens.accept(","):
                count, column = count + 1, tokens.column
                if self._read(tokens) != shape:
                    raise TextError("this row differs in shape from the one before", column)
            tokens.expect("]")
        return count, *shape

    def array(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """The numbers as an array of this type. Floats may round, but nothing is truncated."""
        # Nested lists cannot show the sizes that follow a 0.
        if self._shape != shape and (self._flat or 0 not in shape):
            raise ShapeError(f"the values do not have the shape {list(shape)}")
        is_float = dtypes.is_float(dtype)
        with np.errstate(over="ignore"):
            flat = np.array(self._flat, dtypes.FLOAT64 if is_float else dtype).astype(dtype)
        if not is_float and (self._patterns or flat.tolist() != self._flat):
            raise DTypeError(f"a value does not fit in {dtypes.SHORT_NAMES[dtype]}{list(shape)}")
        for at, pattern in self._patterns.items():
            _bits(flat)[at] = pattern
        return flat.reshape(shape)
