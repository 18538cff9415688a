"""`Pad`, with widths that are numbers, dims or data."""

from __future__ import annotations

from typing import Any

from graphcore.formats.importing.operands import checked, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context, with_length
from graphcore.formats.onnx.ops.movement import chosen_axes, for_all_axes
from graphcore.ir import Size, dims, ops
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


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
        items = [width for half in halves for width in for_all_axes(ctx, x.ndim, half, 0)]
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
    length = before + size + after
    if ctx["mode"] != "constant":
        has_source = (kept > 0) | ((kept == 0) & (length == 0))
        complaint = f"in mode {ctx['mode']!r} the pads have to keep an element of axis {axis}"
        length = checked(ctx.op, length * has_source, has_source, complaint)
    at = ctx.graph.arange(ctx.bound(length)) - fn.maximum(before, 0)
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
