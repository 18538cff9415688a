"""The arithmetic that plans a call, on Python's numbers or on values that stand for them.

A program plans each call in Python. An exported one runs the same functions once, on the values of
a native function, which so become its planner. They therefore never branch on a size: they work
out both sides, and `choose`. No division by zero traps.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeAlias, TypeVar, overload

from graphcore.backends.numba.llvm.values import Value, greater, lesser, quotient, select
from graphcore.ir import Size, dims
from graphcore.ir.dtypes import FLOAT64, INT64

Number: TypeAlias = Any
"""An int, a float or a bool, or a `Value` of that kind."""

Sizes: TypeAlias = Mapping[str, Number]

Record = TypeVar("Record", bound=tuple[Any, ...])

_MAX_WHOLE = float(1 << 61)


def size_of(size: Size, sizes: Sizes) -> Number:
    """Returns the value of `size`, as `dims.evaluate` does."""
    if isinstance(size, int) or not isinstance(next(iter(sizes.values()), 0), Value):
        return dims.evaluate(size, sizes)
    total: Number = 0
    for monomial, factor in size.terms.items():
        total += reduce(lambda product, atom: product * _atom(atom, sizes), monomial, factor)
    return total


def _atom(atom: dims.Atom, sizes: Sizes) -> Number:
    if isinstance(atom, dims.Symbol):
        return sizes[atom.name]
    assert isinstance(atom, dims.BinaryOp)
    left, right = size_of(atom.left, sizes), size_of(atom.right, sizes)
    if atom.function in ("min", "max"):
        return (lesser if atom.function == "min" else greater)(left, right)
    dividend = choose(right < 0, -left, left)
    sign = dividend >> 63
    floor = quotient(dividend ^ sign, abs(right)) ^ sign
    return floor if atom.function == "//" else left - floor * right


@overload
def choose(condition: Number, a: Record, b: Record) -> Record: ...
@overload
def choose(condition: Number, a: Number, b: Number) -> Number: ...
def choose(condition: Number, a: Number, b: Number) -> Number:
    """Returns `a if condition else b`. Tuples are chosen from item by item."""
    if not isinstance(condition, Value):
        return a if condition else b
    if not isinstance(a, tuple):
        is_real = isinstance(a, float) or isinstance(b, float)
        return select(condition, _lifted(a, condition) if is_real else a, b)
    items = (choose(condition, *pair) for pair in zip(a, b, strict=True))
    return getattr(type(a), "_make", tuple)(items)


def _lifted(number: Number, like: Value) -> Number:
    return number if isinstance(number, Value) else like.astype(FLOAT64).full(number)


def all_of(*conditions: Number) -> Number:
    return reduce(lambda a, b: a & b if isinstance(a, Value) else a and b, conditions)


def any_of(*conditions: Number) -> Number:
    return reduce(lambda a, b: a | b if isinstance(a, Value) else a or b, conditions)


def ceil_divide(a: Number, b: Number) -> Number:
    return quotient(a + greater(b, 1) - 1, b)


def round_up(a: Number, multiple: Number) -> Number:
    return ceil_divide(a, multiple) * multiple


def remainder(a: Number, b: Number) -> Number:
    return a - quotient(a, b) * b


def real(number: Number) -> Number:
    return number.astype(FLOAT64) if isinstance(number, Value) else float(number)


def whole(number: Number) -> Number:
    """Converts a bool to an integer, or rounds down a float that is not negative."""
    if not isinstance(number, Value):
        return int(number)
    return (lesser(number, _MAX_WHOLE) if number.dtype == FLOAT64 else number).astype(INT64)
