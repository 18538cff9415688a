"""Attention's second, careful attempt at a block whose results were not all finite.

A hidden key's weight of 0 does not stop a NaN or an infinity; and the sums, which are divided last,
may overflow. The careful attempt adds the same terms in the same order, but for the hidden ones,
and scales them to stay in range. Both attempts are one loop, which branches where they differ.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphcore.backends.numba.codegen.dots import Dot
from graphcore.backends.numba.llvm.function import Function, Variable
from graphcore.backends.numba.llvm.values import Value, fma, select
from graphcore.ir.dtypes import BOOL

TILE = 2, 1
"""Its rows and vectors: few, as it seldom runs but always has to be compiled."""

HIDDEN = -0.0
"""The weight of a hidden key in a careful attempt. One that merely underflows is 0.0."""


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


def is_hidden(weight: Value) -> Value:
    return _bits(weight).equals(_bits(weight.full(HIDDEN)))


def add_unless_hidden(value: Value, weight: Value, total: Value) -> Value:
    """`total + weight * value`. However far its weight has underflowed, an infinity stays one."""
    positive = select(abs(value) < math.inf, weight, weight + 1)
    return select(is_hidden(weight), total, fma(positive, value, total))


WEIGHTS_RIGHT = Dot("unless_right_hidden", add_unless_hidden)
WEIGHTS_LEFT = Dot("unless_left_hidden", lambda w, value, total: add_unless_hidden(value, w, total))


def power_of_two_below(x: Value) -> Value:
    """The greatest that is not above `x`, or for 0, one that it can be divided by."""
    power = (_bits(x) & _bits(x.full(math.inf))).view(x.dtype)
    return select(x.equals(0), 1, power)


def _bits(x: Value) -> Value:
    return x.view(f"int{8 * x.dtype.itemsize}")
