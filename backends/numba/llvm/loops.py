"""Loop shapes that kernels share: over a range of a flattened nest, and in steps of vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.values import (
    Integer,
    Value,
    greater,
    lesser,
    quotient,
    select,
    sequence,
)
from graphcore.ir.dtypes import INT32


class Span(NamedTuple):
    """A range of some axes, flattened."""

    start: Integer
    stop: Integer

    @property
    def length(self) -> Integer:
        return self.stop - self.start


class Run(NamedTuple):
    """Neighbours along the last axis of a nest."""

    outer: Sequence[Integer]
    start: Integer
    stop: Integer
    origin: Integer
    """The flat position of the last axis's 0."""


class VectorStep(NamedTuple):
    """One vector of a loop."""

    at: Integer
    lanes: int
    left: Integer | None
    """How many elements are left, if they may be fewer than the lanes."""


def unflatten(position: Integer, extents: Sequence[Integer]) -> list[Integer]:
    index: list[Integer] = []
    for extent in reversed(extents[1:]):
        above = quotient(position, extent)
        index.append(position - above * extent)
        position = above
    return [position, *reversed(index)] if extents else []


@contextmanager
def runs(f: Function, extents: Sequence[Integer], begin: Integer, end: Integer) -> Iterator[Run]:
    """Goes from one flat position of a nest to another. It divides once, and then counts."""
    if len(extents) <= 1:
        yield Run((), begin, end, 0)
        return
    position, last = f.variable(begin), f.integer(end)
    with f.when(position.value < last):
        *outer, start = map(f.variable, unflatten(position.value, extents))
        with f.while_(lambda: position.value < last):
            origin = position.value - start.value
            stop = lesser(last - origin, extents[-1])
            yield Run([counter.value for counter in outer], start.value, stop, origin)
            position.value, start.value = origin + stop, 0
            carry: Integer = 1
            for counter, extent in reversed(list(zip(outer, extents, strict=False))):
                wraps = (following := counter.value + carry).equals(extent)
                counter.value, carry = select(wraps, 0, following), select(wraps, 1, 0)


def vector_steps(
    f: Function, start: Integer, stop: Integer, wide: int, narrow: int, length: int | None = None
) -> Iterator[VectorStep]:
    """Yields inside a loop of `wide` lanes, and then inside one of `narrow` lanes for the rest.

    `length` is for a range that is cut from one of that length at multiples of `wide`.
    """
    if isinstance(start, int) and isinstance(stop, int):
        length = stop - start
    if length is not None and length < wide:
        middle = start
    elif length is not None and length % wide == 0:
        middle = stop
    else:
        middle = stop - (stop - start) % wide
    if length is None or length >= wide:
        with f.loop(start, middle, wide) as at:
            yield VectorStep(at, wide, None)
    if isinstance(middle, int) and isinstance(stop, int) and stop - middle <= 2 * narrow:
        for at in range(middle, stop, narrow):  # With no loop, their masks are constants.
            yield VectorStep(at, narrow, stop - at if stop - at < narrow else None)
    elif wide > 1 and (length is None or length % wide):
        with f.loop(middle, stop, narrow) as at:
            yield VectorStep(at, narrow, None if length and length % narrow == 0 else stop - at)


def lanes_below(f: Function, count: Integer, lanes: int) -> Value:
    """Returns the mask of the first `count` lanes, for any `count`."""
    limit = f.integer(greater(lesser(count, lanes), 0)).astype(INT32)
    return sequence(f.builder, range(lanes)) < limit
