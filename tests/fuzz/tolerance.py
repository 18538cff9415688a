"""Decides whether a result is right, from how far the runs of `jitter` spread."""

import numpy as np

from tests.fuzz.case import is_float

RUNS = 0, 6, 24, 100, 400
"""The spread only grows, so a result that a few runs explain needs no more of them."""

MARGIN = 2
"""How many widths of the spread a result may lie beyond it, as runs seldom reach the bounds."""


class Spread:
    """The range of each element of some results. `sample` makes all of them once more."""

    def __init__(self, expected, sample, signed_zeros):
        self._expected, self._sample, self._runs = expected, sample, 0
        self._ranges = [_Range(x, signed_zeros) for x in expected]

    def complaint(self, at, candidates, tally):
        """What is wrong with result `at`, unless each element is right in one of `candidates`."""
        expected, own, candidates = self._expected[at], self._ranges[at], list(candidates)
        for got in candidates:
            if (got.shape, got.dtype) != (expected.shape, expected.dtype):
                return f"{got.dtype}{got.shape}, against {expected.dtype}{expected.shape}"
        for runs in RUNS:
            while self._runs < runs:
                self._runs += 1
                for each, x in zip(self._ranges, self._sample(), strict=False):
                    each.widen(x)
            near = np.any([own.holds(got) for got in candidates], axis=0)
            wrong = ~(near | own.undecided())
            if not wrong.any():
                equal = own.equals(candidates[0])
                tally["comparisons", "elements that are equal"] += int(equal.sum())
                tally["comparisons", "elements within rounding"] += int((near & ~equal).sum())
                tally["comparisons", "elements that rounding leaves open"] += int((~near).sum())
                return None
        first = tuple(map(int, np.argwhere(wrong)[0]))
        return (
            f"{wrong.sum()} of {wrong.size} elements differ; at {first} it has "
            f"{candidates[0][first]!r}, and unoptimised numpy {expected[first]!r} "
            f"(rounding explains {own.low[first]} to {own.high[first]})"
        )


class _Range:
    def __init__(self, expected, signed_zeros):
        self._is_float, self._signed_zeros = is_float(expected), signed_zeros
        self._expected = self.low = self.high = self._widened(expected)
        self._varies = np.zeros(expected.shape, bool)

    def _widened(self, x):
        with np.errstate(invalid="ignore"):
            return x.astype(float) if self._is_float else x

    def equals(self, x):
        x, expected = self._widened(x), self._expected
        if not self._is_float:
            return x == expected
        signs = (np.signbit(x) == np.signbit(expected)) | (not self._signed_zeros)
        return ((x == expected) & signs) | (np.isnan(x) & np.isnan(expected))

    def widen(self, x):
        self._varies = self._varies | ~self.equals(x)
        x = self._widened(x)
        self.low, self.high = np.minimum(self.low, x), np.maximum(self.high, x)

    def holds(self, x):
        if not self._is_float:
            return self.equals(x)
        with np.errstate(all="ignore"):
            margin, wide = MARGIN * (self.high - self.low), self._widened(x)
            inside = (self.low - margin <= wide) & (wide <= self.high + margin)
        return self.equals(x) | (self._varies & inside)

    def undecided(self):
        """Where rounding alone changes an integer, or every digit of a float."""
        if not self._is_float:
            return self._varies
        with np.errstate(all="ignore"):
            width, size = self.high - self.low, np.maximum(abs(self.low), abs(self.high))
            return self._varies & ~((width <= size / 2) & np.isfinite(width))
