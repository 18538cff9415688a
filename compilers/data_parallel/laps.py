"""The order in which an axis goes through the rows of the batch, and how movement ops change it.

An axis of `4*batch` elements may go through the batch once, or four times, and its size does not
tell which. A *lap* is one pass through the rows. So `(batch, 4)` flattens to one lap of `4*batch`,
and `(4, batch)` to four of `batch`. A lap of the whole batch is the ranks' own, end to end.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from graphcore.ir import Shape, Size, dims


class Laps(NamedTuple):
    """Laps of these `lengths`, one after the other, and all of that `repeats` times."""

    repeats: Size
    lengths: tuple[Size, ...]

    @classmethod
    def one(cls, length: Size) -> Laps:
        return cls(1, (length,))

    @classmethod
    def of(cls, lengths: tuple[Size, ...], repeats: Size = 1) -> Laps:
        """The form with the fewest `lengths`, so that equal orders compare equal."""
        count = len(lengths)
        period = next(n for n in range(1, count + 1) if lengths[:n] * (count // n) == lengths)
        return cls(repeats * (count // period), lengths[:period])

    @property
    def period(self) -> Size:
        return dims.total(self.lengths)

    def written_out(self) -> tuple[Size, ...] | None:
        """The length of every lap, if their number is fixed."""
        return self.lengths * self.repeats if isinstance(self.repeats, int) else None

    def reshaped(self, old: Shape, old_axis: int, new: Shape, axis: int) -> Laps | None:
        """The laps along `axis` after a reshape, or None if that cuts across the rows."""
        passes = self.repeats * dims.product(old[:old_axis])
        if (repeats := _quotient(passes, dims.product(new[:axis]))) is None:
            return None
        if len(self.lengths) == 1:
            lengths = [_quotient(new[axis], repeats)]
        else:
            before, after = dims.product(old[old_axis + 1 :]), dims.product(new[axis + 1 :])
            lengths = [_quotient(length * before, after) for length in self.lengths]
        whole = tuple(length for length in lengths if length is not None)
        return Laps(repeats, whole) if len(whole) == len(lengths) else None

    def sliced(self, start: Size, size: Size) -> Laps | None:
        """The laps of a slice, or None if it starts or stops within one."""
        if laps := self._repeated(start, size):
            return laps
        lengths = self.written_out() or self.lengths
        edges = [0, *accumulate(lengths)]
        if size == 0 or start not in edges or start + size not in edges:
            return None
        return Laps.of(lengths[edges.index(start) : edges.index(start + size)])

    def around(self, start: Size, whole: Size) -> Laps | None:
        """The plainest laps for an axis of `whole` elements that has these ones from `start`."""
        rest = whole - start - self.repeats * self.period
        return self._repeated(start, whole) or joined([Laps.one(start), self, Laps.one(rest)])

    def _repeated(self, start: Size, size: Size) -> Laps | None:
        """As many periods as fill `size`, if both that and `start` are whole numbers of them."""
        skipped, count = _quotient(start, self.period), _quotient(size, self.period)
        return None if skipped is None or count is None else Laps(count, self.lengths)


def joined(parts: Sequence[Laps]) -> Laps | None:
    """The laps of a concatenation, or None if `Laps` cannot say what they are."""
    parts = [part for part in parts if part.period != 0]
    if len({part.lengths for part in parts}) == 1:
        return Laps(dims.total(part.repeats for part in parts), parts[0].lengths)
    if not all(part.written_out() for part in parts):
        return None
    return Laps.of(tuple(length for part in parts for length in part.written_out() or ()))


def _quotient(size: Size, divisor: Size) -> Size | None:
    """None unless it is exact."""
    if divisor == 0:
        return None
    quotient, rest = dims.split_multiple(size, divisor)
    return quotient if rest == 0 else None
