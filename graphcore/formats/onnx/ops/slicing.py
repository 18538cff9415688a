"""Slices and pads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from graphcore.formats.errors import FormatError
from graphcore.formats.importing.operands import checked, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context, with_length
from graphcore.formats.onnx.ops.movement import chosen_axes
from graphcore.ir import Dim, Size, dims, ops
from graphcore.ir.node import recording
from graphcore.language import functions as fn
from graphcore.language.functions.slices import BEYOND_ANY_SIZE
from graphcore.language.tensor import Tensor

RULES = Rules()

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
        columns = map(partial(_for_all_axes, ctx, x.ndim), columns, (0, BEYOND_ANY_SIZE, 1))
    for at, (axis, start, end, step) in enumerate(zip(axes, *columns, strict=True)):
        if (width := _width_in_body(ctx, at, step)) is not None and isinstance(start, Tensor):
            x = _window(ctx, x, axis, start, width)
        elif isinstance(start, Tensor) or isinstance(end, Tensor) or not isinstance(step, int):
            x = _fed_slice(ctx, x, axis, *map(ctx.scalar, (start, end, step)))
        else:
            x = _slice_of_axis(x, axis, start, end, step)
    return x


def _for_all_axes(ctx: Context, ndim: int, values: Sequence[Any], default: int) -> list[Tensor]:
    """Spreads `values` over the op's `axes`, which are data."""
    whole = ctx.graph.full(ndim, default, "int64")
    return list(whole.at[ctx.inputs["axes"]].set(fn.stack([*map(ctx.scalar, values)])))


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
    start = checked(
        ctx.op, start * fits, fits, f"in a loop or a branch it has to keep {width} elements"
    )
    return fn.take(x, ctx.graph.arange(width) + start, axis)


def _fed_slice(
    ctx: Context, x: Tensor, axis: int, start: Tensor, end: Tensor, step: Tensor
) -> Tensor:
    step = checked(ctx.op, step, step != 0, "a step cannot be 0")
    step = fn.clip(step, -BEYOND_ANY_SIZE, BEYOND_ANY_SIZE)
    size, back = ctx.scalar(x.shape[axis]), (step < 0).astype("int64")

    def clamped(at: Tensor, least: Tensor | int) -> Tensor:
        return fn.minimum(fn.maximum(fn.where(at < 0, at + size, at), least), size - back)

    first = clamped(start, 0)
    length = ctx.bound(fn.maximum(-((first - clamped(end, -back)) // step), 0))
    return fn.take(x, ctx.graph.arange(length) * step + first, axis)


def _slice_of_axis(x: Tensor, axis: int, start: Size, end: Size, step: int) -> Tensor:
    if step == 0:
        raise FormatError("a step cannot be 0")
    # Walking backwards from before the first element, ONNX takes that one and NumPy none.
    if not (isinstance(start, int) and isinstance(end, int)) or (step < 0 and start < -1):
        return _clamped_slice(x, axis, start, end, step)
    before, to_the_end = (slice(None),) * axis, end >= _TO_THE_END
    is_one = to_the_end if start == -1 else end == start + 1
    if is_one and step > 0 and isinstance(x.shape[axis], Dim):
        # x[-1:] has to have the size 1, and not min(n, 1), if it is to broadcast.
        return x[(*before, start, None)]
    return x[(*before, slice(start, None if end >= BEYOND_ANY_SIZE and step > 0 else end, step))]


def _clamped_slice(x: Tensor, axis: int, start: Size, end: Size, step: int) -> Tensor:
    """Slices with bounds that clamp even if they are dims, unlike a tensor's own slices."""
    size, back = x.shape[axis], int(step < 0)

    def clamped(bound: Size, least: int) -> Size:
        if isinstance(bound, int) and abs(bound) >= BEYOND_ANY_SIZE:
            return size - back if bound > 0 else dims.minimum(least, size - back)
        at = bound + size * dims.is_less(bound, 0)
        return dims.minimum(dims.maximum(at, least), size - back)

    first, last = clamped(start, 0), clamped(end, -back)
    width = dims.maximum(first - last if back else last - first, 0)
    step = max(-BEYOND_ANY_SIZE, min(step, BEYOND_ANY_SIZE))
    length = dims.ceil_divide(width, abs(step))
    return sliced(x, axis, 0, 0) if length == 0 else sliced(x, axis, first, length, step)


@RULES.op("Pad")
def pad(
    ctx: Context, x: Tensor, pads: Tensor | None = None, value: Tensor | None = None, *axes: Tensor
) -> Tensor:
    """Pads, or crops by a negative width. Only a constant fills in for more than there is."""
    items = ctx.items("pads")
    if ctx.is_fixed("axes"):
        chosen = chosen_axes(ctx, x, x.ndim)
    else:
        halves, chosen = (items[: len(items) // 2], items[len(items) // 2 :]), (*range(x.ndim),)
        items = [width for half in halves for width in _for_all_axes(ctx, x.ndim, half, 0)]
    given: Any = with_length("pads", items, 2 * len(chosen))
    mode = ctx.choice("mode", "constant", "reflect", "edge", "wrap")
    fill = ctx["value"] or 0 if value is None or value.size == 0 else value.reshape(())
    if isinstance(fill, Tensor) and (number := ops.fill_value(fill.node)) is not None:
        fill = number  # Zeros then need no choice between the padding and the rest.
    if any(isinstance(width, Tensor) for width in given):
        for axis, *ends in zip(chosen, given, given[len(chosen) :], strict=False):
            x = _fed_pad(ctx, x, axis, fill, *map(ctx.scalar, ends))
        return x
    widths: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
    for axis, before, after in zip(chosen, given, given[len(chosen) :], strict=False):
        widths[axis] = before, after
    added = [(dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in widths]

    def cropped(x: Tensor) -> Tensor:
        for axis, ((before, after), (head, tail)) in enumerate(zip(widths, added, strict=True)):
            x = sliced(x, axis, head - before, x.shape[axis] + before - head + after - tail)
        return x

    if not x.ndim:
        return x
    if mode != "constant":
        return fn.pad(cropped(x), added, mode)
    return cropped(fn.pad(x, added, constant_values=fill))


def _fed_pad(
    ctx: Context, x: Tensor, axis: int, fill: Any, before: Tensor, after: Tensor
) -> Tensor:
    size, first = x.shape[axis], fn.maximum(-before, 0)
    kept = size - first - fn.maximum(-after, 0)
    at = ctx.graph.arange(ctx.bound(before + size + after)) - fn.maximum(before, 0)
    match ctx["mode"]:
        case "constant":
            x = fn.pad(x, [(0, int(a == axis)) for a in range(x.ndim)], constant_values=fill)
            return fn.take(x, fn.where((at >= 0) & (at < kept), at + first, size), axis)
        case "edge":
            at = fn.clip(at, 0, kept - 1)
        case "wrap":
            at %= kept
        case "reflect":
            at = fn.minimum(at % (2 * kept - 2), -at % (2 * kept - 2))
    return fn.take(x, at + first, axis)
