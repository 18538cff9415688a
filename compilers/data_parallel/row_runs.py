"""Describes the order in which an axis goes through the rows of the batch.

An axis of `4*batch` elements may go through the batch once, or four times, and its size does not
tell which. A *run* is a stretch of the axis that goes through the rows once. So `(batch, 4)`
flattens to one run of `4*batch`, and `(4, batch)` to four of `batch`. A run of the whole batch is
the ranks' own runs, end to end.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from graphcore.ir import Shape, Size, dims


class RowRuns(NamedTuple):
    """Runs of these `lengths`, one after the other, and all of that `repeats` times."""

    repeats: Size
    lengths: tuple[Size, ...]

    @classmethod
    def one(cls, length: Size) -> RowRuns:
        return cls(1, (length,))

    @classmethod
    def of(cls, lengths: tuple[Size, ...], repeats: Size = 1) -> RowRuns:
        """Returns the form with the fewest `lengths`, so that equal orders compare equal."""
        count = len(lengths)
        period = next(n for n in range(1, count + 1) if lengths[:n] * (count // n) == lengths)
        return cls(repeats * (count // period), lengths[:period])

    @property
    def period(self) -> Size:
        return dims.total(self.lengths)

    def written_out(self) -> tuple[Size, ...] | None:
        """Returns the length of every run, if their number is fixed."""
        return self.lengths * self.repeats if isinstance(self.repeats, int) else None

    def reshaped(self, old: Shape, old_axis: int, new: Shape, axis: int) -> RowRuns | None:
        """Returns the runs along `axis` after a reshape, or None if that cuts across the rows."""
        count = self.repeats * dims.product(old[:old_axis])
        if (repeats := _quotient(count, dims.product(new[:axis]))) is None:
            return None
        if len(self.lengths) == 1:
            lengths = [_quotient(new[axis], repeats)]
        else:
            before, after = dims.product(old[old_axis + 1 :]), dims.product(new[axis + 1 :])
            lengths = [_quotient(length * before, after) for length in self.lengths]
        whole = tuple(length for length in lengths if length is not None)
        return RowRuns(repeats, whole) if len(whole) == len(lengths) else None

    def sliced(self, start: Size, size: Size) -> RowRuns | None:
        """Returns the runs of a slice, or None if it starts or stops within one."""
        if runs := self._repeated(start, size):
            return runs
        lengths = self.written_out() or self.lengths
        edges = [0, *accumulate(lengths)]
        if size == 0 or start not in edges or start + size not in edges:
            return None
        return RowRuns.of(lengths[edges.index(start) : edges.index(start + size)])

    def around(self, start: Size, whole: Size) -> RowRuns | None:
        """Returns the simplest runs for an axis of `whole` elements with these from `start`."""
        rest = whole - start - self.repeats * self.period
        return self._repeated(start, whole) or joined([RowRuns.one(start), self, RowRuns.one(rest)])

    def _repeated(self, start: Size, size: Size) -> RowRuns | None:
        """Repeats the period to fill `size`, if both that and `start` are multiples of it."""
        skipped, count = _quotient(start, self.period), _quotient(size, self.period)
        return None if skipped is None or count is None else RowRuns(count, self.lengths)


def joined(parts: Sequence[RowRuns]) -> RowRuns | None:
    """Returns the runs of a concatenation, or None if `RowRuns` cannot describe them."""
    parts = [part for part in parts if part.period != 0]
    if len({part.lengths for part in parts}) == 1:
        return RowRuns(dims.total(part.repeats for part in parts), parts[0].lengths)
    if not all(part.written_out() for part in parts):
        return None
    return RowRuns.of(tuple(length for part in parts for length in part.written_out() or ()))


def _quotient(size: Size, divisor: Size) -> Size | None:
    """Divides exactly, or returns None."""
    if divisor == 0:
        return None
    quotient, rest = dims.split_multiple(size, divisor)
    return quotient if rest == 0 else None
