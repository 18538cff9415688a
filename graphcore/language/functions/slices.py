"""Works out which elements of one axis a slice or an integer selects, when sizes are symbolic."""

from __future__ import annotations

from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from graphcore.errors import UsageError
from graphcore.ir import Dim, Node, Size, dims, ops
from graphcore.language.functions.arguments import integer, size_of

BEYOND_ANY_SIZE = 2**61
"""Bounds and steps are held within this, so that a kernel's 64-bit sums of them cannot overflow."""


class Span(NamedTuple):
    """`length` elements of an axis, from `start`, `step` apart."""

    start: Size
    length: Size
    step: int = 1


def position(op: str, x: Node, axis: int, index: Size) -> tuple[Node, Size]:
    """Where `index` lies on `axis`, and `x` with the check that it does."""
    complaint = f"{op}: {index} is out of range for axis {axis} of {x.spec}"
    at = _from_start(index, x.shape[axis])
    return _between(x, [0, at, x.shape[axis] - 1], complaint), at


def span(op: str, x: Node, axis: int, part: slice) -> tuple[Node, Span]:
    """What `part` selects on `axis`, and `x` with the checks on its symbolic bounds.

    An integer bound clamps, as in NumPy. A symbolic one never does, which keeps shapes simple:
    `x[past : past + n]` has exactly `n` elements.
    """
    size = x.shape[axis]
    step = 1 if part.step is None else _limited(integer(op, "a slice's step", part.step))
    if step == 0:
        raise UsageError(f"{op}: a slice's step cannot be 0")
    start, stop = (
        None if bound is None else size_of(op, "a slice's bound", bound)
        for bound in (part.start, part.stop)
    )
    text = ":".join("" if bound is None else str(bound) for bound in (start, stop))
    complaint = f"{op}: the slice {text} is out of range for axis {axis} of {x.spec}"

    def distance(bound: Size) -> Size:
        """How far `bound` is from the end of the axis at which the walk begins."""
        at = _from_start(_limited(bound) if isinstance(bound, int) else bound, size)
        return at if step > 0 else size - 1 - at

    low, high = 0 if start is None else distance(start), size if stop is None else distance(stop)
    first = _clamped(low, size)
    if isinstance(start, Dim) or isinstance(stop, Dim):
        for bound in start, stop:
            if isinstance(bound, Dim) and not (step < 0 and bound is start and low == 0):
                # Python would read -0 as the first element, and a negative value from the end.
                x = _between(x, [bound, -1] if _is_negated(bound) else [0, bound], complaint)
        first = low if isinstance(start, Dim) else first
        last = high if isinstance(stop, Dim) else _clamped(high, size)
        x, width = _between(x, [0, first, last, size], complaint), last - first
    else:
        # Written so, and not as a difference of clamps, x[1:] and x[:-1] get the same size.
        width = dims.maximum(_least([high - low, high, size - low, size]), 0)
    length = dims.ceil_divide(width, abs(step))
    if length == 0:
        return x, Span(0, 0)
    return x, Span(first if step > 0 else size - 1 - first, length, 1 if length == 1 else step)


def _limited(number: int) -> int:
    return max(-BEYOND_ANY_SIZE, min(number, BEYOND_ANY_SIZE))


def _is_negated(index: Size) -> bool:
    return index != 0 and dims.is_nonnegative(-index)


def _from_start(index: Size, size: Size) -> Size:
    return index + size if _is_negated(index) else index


def _least(sizes: list[Size]) -> Size:
    """Returns the minimum, less the sizes that cannot win: nested slices would double it."""
    rivals: list[Size] = []
    for size in sizes:
        if not any(dims.is_nonnegative(size - rival) for rival in rivals):
            rivals = [*(rival for rival in rivals if not dims.is_nonnegative(rival - size)), size]
    return reduce(dims.minimum, rivals)


def _clamped(at: Size, size: Size) -> Size:
    return dims.maximum(dims.minimum(at, size), 0)


def _between(x: Node, ascending: list[Size], complaint: str) -> Node:
    for low, high in pairwise(ascending):
        x = ops.requiring(x, low, high, complaint, bounds=True)
    return x
