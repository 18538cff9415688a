"""Loop shapes that kernels share: over a range of a flattened nest, and in steps of vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from graphcore.backends.numba.function import Function
from graphcore.backends.numba.values import Integer, Value, lesser, select


class Run(NamedTuple):
    """Neighbours along the last axis of a nest."""

    outer: Sequence[Integer]
    start: Integer
    stop: Integer
    origin: Integer
    """The flat position of the last axis's 0."""


class Step(NamedTuple):
    """One vector of a loop."""

    at: Integer
    lanes: int
    left: Integer | None
    """How many elements are left, if they may be fewer than the lanes."""


def unflatten(position: Integer, extents: Sequence[Integer]) -> list[Integer]:
    index: list[Integer] = []
    for extent in reversed(extents[1:]):
        above = position // extent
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
) -> Iterator[Step]:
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
            yield Step(at, wide, None)
    if wide > 1 and (length is None or length % wide):
        with f.loop(middle, stop, narrow) as at:
            yield Step(at, narrow, None if length and length % narrow == 0 else stop - at)


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square of vectors: the same perfect shuffle, once for each bit."""
    size = len(rows)
    low = [lane // 2 + size * (lane % 2) for lane in range(size)]
    high = [lane + size // 2 for lane in low]
    for _ in range(size.bit_length() - 1):
        pairs = zip(rows[: size // 2], rows[size // 2 :], strict=True)
        rows = [a.shuffled(half, b) for a, b in pairs for half in (low, high)]
    return list(rows)
