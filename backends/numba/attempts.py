"""Runs code a second time, with more care, if its results were not all finite.

Both attempts are the same machine code, which branches where the careful one differs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphcore.backends.numba.function import Function, Variable
from graphcore.backends.numba.values import Value, select
from graphcore.ir.dtypes import BOOL


class Attempt(NamedTuple):
    is_careful: Value
    nonfinite: Variable
    """The lanes in which some result was not finite."""

    def checked(self, result: Value, mask: Value | None) -> Value:
        """Returns `result`, and notes whether it is finite in the lanes that count."""
        nonfinite = ~(abs(result) < math.inf)
        self.nonfinite.value |= nonfinite & mask if mask else nonfinite
        return result


@contextmanager
def attempts(f: Function, lanes: int) -> Iterator[Attempt]:
    number = f.variable(0)
    with f.while_(lambda: number.value < 2):
        yield (attempt := Attempt(number.value > 0, f.variable(f.constant(False, BOOL, lanes))))
        number.value += select(attempt.nonfinite.value.any(), 1, 2)
