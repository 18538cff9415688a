"""`Slice`, with bounds that are numbers, dims or data."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeVar

from graphcore.formats.errors import FormatError
from graphcore.formats.importing.operands import checked, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context, with_length
from graphcore.formats.onnx.ops.movement import chosen_axes, for_all_axes
from graphcore.ir import Dim, Size, dims
from graphcore.ir.node import recording
from graphcore.language import functions as fn
from graphcore.language.functions.slices import BEYOND_ANY_SIZE
from graphcore.language.tensor import Tensor

RULES = Rules()

Bound = TypeVar("Bound", Size, Tensor)

_TO_THE_END = 2**31 - 1
"""Exporters write "to the end" as the greatest int32 or int64."""


@RULES.op("Slice")
def slice_(ctx: Context, x: Tensor, *bounds: Tensor | None) -> Tensor:
    count = len(starts := ctx.items("starts"))
    ends = with_length("ends", ctx.items("ends"), count)
    steps = with_length("steps", ctx.items("steps") or [1] * count, count)
    columns: Any = starts, ends, steps
    if ctx.is_fixed("axes"):
        axes = with_length("axes", chosen_axes(ctx, x, count), count)
    else:
        axes = range(x.ndim)
        columns = map(partial(for_all_axes, ctx, x.ndim), columns, (0, BEYOND_ANY_SIZE, 1))
    for at, (axis, start, end, step) in enumerate(zip(axes, *columns, strict=True)):
        if (width := _width_in_body(ctx, at, step)) is not None and isinstance(start, Tensor):
            x = _window(ctx, x, axis, start, width)
        elif isinstance(start, Tensor) or isinstance(end, Tensor) or not isinstance(step, int):
            x = _fed_slice(ctx, x, axis, *map(ctx.scalar, (start, end, step)))
        else:
            x = _slice_of_axis(ctx, x, axis, start, end, step)
    return x


def _width_in_body(ctx: Context, at: int, step: Size | Tensor) -> int | None:
    """Returns the width of a slice such as `x[i : i + 2]`, where no size can come from data."""
    if recording.get() is None or not (
        isinstance(step, int) and step == 1 and ctx.is_fixed("axes")
    ):
        return None
    elements, bounds = ctx.importer.elements, (ctx.inputs.get(k) for k in ("starts", "ends"))
    found = [elements.of(x.node)[at] for x in bounds if x is not None]
    width = elements.gap(*found) if found else None
    return width if isinstance(width, int) and width > 0 else None


def _window(ctx: Context, x: Tensor, axis: int, start: Tensor, width: int) -> Tensor:
    size = ctx.scalar(x.shape[axis])
    fits = fn.where(start < 0, (start >= -size) & (start < -width), start <= size - width)
    at = ctx.graph.arange(width) + start * fits
    at = ctx.assuming(at, fits, f"in a loop or a branch it has to keep {width} elements")
    return fn.take(x, at, axis)


def _fed_slice(
    ctx: Context, x: Tensor, axis: int, start: Tensor, end: Tensor, step: Tensor
) -> Tensor:
    step = checked(ctx.op, step, step != 0, "a step cannot be 0")
    step = fn.clip(step, -BEYOND_ANY_SIZE, BEYOND_ANY_SIZE)
    size, back = ctx.scalar(x.shape[axis]), (step < 0).astype("int64")
    first, last = _clamped(size, start, end, back)
    length = ctx.bound(fn.maximum(-((first - last) // step), 0))
    return fn.take(x, ctx.graph.arange(length) * step + first, axis)


def _slice_of_axis(ctx: Context, x: Tensor, axis: int, start: Size, end: Size, step: int) -> Tensor:
    if step == 0:
        raise FormatError("a step cannot be 0")
    # Walking backwards from before the first element, ONNX takes that one and NumPy none.
    if not (isinstance(start, int) and isinstance(end, int)) or (step < 0 and start < -1):
        return _clamped_slice(x, axis, start, end, step)
    before, to_the_end = (slice(None),) * axis, end >= _TO_THE_END
    is_one = to_the_end if start == -1 else end == start + 1
    # A variant has an input's sizes of 0 and 1 as numbers, but never those that come from data.
    is_found = not dims.symbols([x.shape[axis]]).isdisjoint(ctx.graph.core.tensors.binders)
    if (
        is_one
        and step > 0
        and isinstance(x.shape[axis], Dim)
        and not (is_found and ctx.importer.is_variant)
    ):
        # x[-1:] has to have the size 1, and not min(n, 1), if it is to broadcast.
        return x[(*before, start, None)]
    return x[(*before, slice(start, None if end >= BEYOND_ANY_SIZE and step > 0 else end, step))]


def _clamped_slice(x: Tensor, axis: int, start: Size, end: Size, step: int) -> Tensor:
    """Slices with bounds that clamp even if they are dims, unlike a tensor's own slices."""
    size, back = x.shape[axis], int(step < 0)
    first, last = _clamped(size, start, end, back)
    width = dims.maximum(first - last if back else last - first, 0)
    step = max(-BEYOND_ANY_SIZE, min(step, BEYOND_ANY_SIZE))
    length = dims.ceil_divide(width, abs(step))
    return sliced(x, axis, 0, 0) if length == 0 else sliced(x, axis, first, length, step)


def _clamped(size: Bound, start: Bound, end: Bound, back: Bound) -> tuple[Bound, Bound]:
    """Counts a slice's bounds from the start of its axis, and clamps them. `back` is 0 or 1."""
    on_tensors, on_dims = (
        (fn.minimum, fn.maximum, fn.less),
        (dims.minimum, dims.maximum, dims.is_less),
    )
    functions: Any = on_tensors if isinstance(size, Tensor) else on_dims
    minimum, maximum, is_less = functions

    def clamped(at: Any, least: Any) -> Any:
        if isinstance(at, int) and abs(at) >= BEYOND_ANY_SIZE:
            return size - back if at > 0 else minimum(least, size - back)
        return minimum(maximum(at + size * is_less(at, 0), least), size - back)

    return clamped(start, 0), clamped(end, -back)
