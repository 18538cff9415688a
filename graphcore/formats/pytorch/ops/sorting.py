"""Sorting, the statistics of order, and searches in what is sorted."""

from __future__ import annotations

from typing import Any

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.operands import positions, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.ir import Size
from graphcore.language import functions as fn
from graphcore.language.functions.operands import promoted
from graphcore.language.functions.searching import insertion_points
from graphcore.language.tensor import Tensor

RULES = Rules()


def _at(x: Tensor, places: Tensor, axis: int) -> list[Tensor]:
    return [fn.take_along_axis(x, places, axis), places]


@RULES.op("sort")
def sort(ctx: Context, x: Tensor, *how: Any) -> list[Tensor]:
    x, axis = ctx.with_axis(x)
    return _at(x, fn.argsort(x, axis, ctx["descending"]), axis)


@RULES.op("topk")
def topk(ctx: Context, x: Tensor, k: Size, dim: int, largest: bool, ordered: bool) -> list[Tensor]:
    x, axis = ctx.with_axis(x)
    return list(fn.top_k(x, k if ctx.shape else 1, axis, largest))


@RULES.op("kthvalue")
def kthvalue(ctx: Context, x: Tensor, k: Size, *how: Any) -> list[Tensor]:
    x, axis = ctx.with_axis(x)
    return _at(x, sliced(fn.argsort(x, axis), axis, k - 1, 1), axis)


@RULES.op("median", "nanmedian")
def median(ctx: Context, x: Tensor, *how: Any) -> list[Tensor]:
    """Returns the lower of the two in the middle. For `median`, a NaN wins."""
    x, axis = ctx.with_axis(x)
    numbers = (~fn.isnan(x)).sum(axis, keepdims=True)  # NaNs sort last, so the first is there.
    rank = fn.maximum(numbers - 1, 0) // 2
    if ctx.op == "median":
        rank = fn.where(numbers < x.shape[axis], numbers, rank)
    y, places = _at(x, fn.take_along_axis(fn.argsort(x, axis), rank, axis), axis)
    if ctx["dim"] is not None:
        return [y, places]
    ties = (x == y).astype(x.dtype)  # With no axis, they share the gradient.
    return [ctx.sloped(y, lambda x: (x * ties).sum() / fn.maximum(ties.sum(), 1), x)]


@RULES.op("mode")
def mode(ctx: Context, x: Tensor, *how: Any) -> list[Tensor]:
    """Returns the least of the most frequent values, and the last place that has it."""
    x, axis = ctx.with_axis(x)
    values, order = _at(x, fn.argsort(x, axis), axis)
    steps = positions(x, axis)
    starts = fn.cummax(fn.where(values != fn.roll(values, 1, axis), steps, 0), axis)
    longest = fn.argmax(steps - starts, axis, keepdims=True)
    return _at(x, fn.take_along_axis(order, longest, axis), axis)


@RULES.op("searchsorted", "bucketize")
def searchsorted(ctx: Context, a: Any, b: Any) -> Tensor:
    """Finds by bisection where each value would go in a sorted row."""
    rows, values = (a, b) if ctx.op == "searchsorted" else (b, a)
    values = values if isinstance(values, Tensor) else ctx.graph.constant(values)
    if ctx["sorter"] is not None:
        rows = fn.take_along_axis(rows, ctx["sorter"], -1)
    if rows.ndim > 1 and values.ndim != rows.ndim:
        raise UnsupportedError("its values have fewer axes than its rows")
    is_right = ctx["right"] or ctx["side"] == "right"
    table, sought = promoted(ctx.op, [rows, values])
    return ctx.graph.core.wrap(insertion_points(table, sought, is_right))
