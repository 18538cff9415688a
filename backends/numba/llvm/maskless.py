"""Loads and stores some lanes of a vector on a CPU that has no masked accesses, such as NEON.

LLVM would give each lane a branch. Here a vector is accessed whole if all its lanes are wanted. If
only some are, the addresses of the others are swapped for that of a spare element on the stack.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.pointers import Pointer
from graphcore.backends.numba.llvm.values import Integer, Value, concatenated, select, sequence
from graphcore.ir.dtypes import BOOL, INT64

MAX_INTERLEAVED = 4
"""NEON's `ld2`, `ld3` and `ld4` take apart the elements of so many vectors as they load them."""


class Spaced(NamedTuple):
    """Evenly spaced lanes in memory. Those after the first `length` are never accessed."""

    f: Function
    start: Pointer
    stride: Integer
    lanes: int
    length: int

    def load(self, mask: Value | None) -> Value:
        """Gives 0 in the lanes that are left out."""
        if mask is None:
            return self._load_all()
        found = self.f.variable(self._zeros)
        for some in self._cases(mask):
            found.value = (
                gather(self.f, self.start, self._offsets, some) if some else self._load_all()
            )
        return found.value

    def store(self, value: Value, mask: Value | None) -> None:
        for some in self._cases(mask) if mask else [None]:
            if some:
                scatter(self.f, self.start, self._offsets, value, some)
            else:
                self._store_all(value)

    def _cases(self, mask: Value) -> Iterator[Value | None]:
        """Yields None in the branch that wants all the lanes, and a mask where some are wanted."""
        if mask.lanes == 1:
            with self.f.when(mask):
                yield None
            return
        counted = sequence(self.f.builder, range(self.lanes)) < self.length
        for is_ragged in self.f.either((counted & ~mask).any()):
            if is_ragged:
                with self.f.when((counted & mask).any(), likely=False):
                    yield counted & mask
            else:
                yield None

    def _load_all(self) -> Value:
        stride = self.stride
        if self.length < self.lanes or not (isinstance(stride, int) and self._is_close(stride)):
            value = self._zeros
            for lane, place in enumerate(self._places()):
                value = value.with_lane(lane, place.load())
            return value
        step, lowest = abs(stride), self.start + min(stride * (self.lanes - 1), 0)
        if step == 1:
            value = lowest.load(self.lanes)
        else:  # The second half ends at the last lane, as the buffer may.
            span = step * self.lanes // 2
            halves = ((lowest + at * (span + 1 - step)).load(span) for at in (0, 1))
            firsts = zip(halves, (0, step - 1), strict=True)
            value = concatenated([half.shuffled(range(at, span, step)) for half, at in firsts])
        return value if stride > 0 else _backwards(value)

    def _is_close(self, stride: int) -> bool:
        return abs(stride) == 1 or (0 < abs(stride) <= MAX_INTERLEAVED and self.lanes > 2)

    def _store_all(self, value: Value) -> None:
        if self.stride == 1:
            self.start.store_first(self.length, value)
        elif self.stride == -1 and self.length == self.lanes:
            (self.start + (1 - self.lanes)).store(_backwards(value))
        else:
            for lane, place in enumerate(self._places()):
                place.store(value.lane(lane))

    def _places(self) -> list[Pointer]:
        return [self.start + lane * self.stride for lane in range(self.length)]

    @property
    def _offsets(self) -> Value:
        return sequence(self.f.builder, range(self.lanes), INT64) * self.stride

    @property
    def _zeros(self) -> Value:
        return self.f.constant(0, self.start.dtype, self.lanes)


def gather(f: Function, start: Pointer, offsets: Value, mask: Value | None) -> Value:
    """Loads a lane at a time, with no branch. Gives 0 in the lanes that are left out."""
    found = _diverted(f, start, offsets, mask).gather(f.constant(True, BOOL, offsets.lanes))
    return select(mask, found, 0) if mask else found


def scatter(f: Function, start: Pointer, offsets: Value, value: Value, mask: Value | None) -> None:
    """Stores a lane at a time, in order, with no branch."""
    _diverted(f, start, offsets, mask).scatter(value, f.constant(True, BOOL, offsets.lanes))


def _diverted(f: Function, start: Pointer, offsets: Value, mask: Value | None) -> Pointer:
    if mask is None:
        return start + offsets
    return (start + offsets).where(mask, f.array(start.dtype, 1) + offsets.full(0))


def _backwards(value: Value) -> Value:
    return value.shuffled(range(value.lanes - 1, -1, -1))
