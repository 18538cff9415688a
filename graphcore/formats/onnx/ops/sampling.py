"""Sampling an image at coordinates that are data."""

from __future__ import annotations

from functools import reduce

from graphcore.formats.errors import FormatError
from graphcore.formats.onnx.context import Context, Rules
from graphcore.formats.onnx.errors import UnsupportedError
from graphcore.formats.onnx.ops.operands import along, conformed
from graphcore.formats.onnx.ops.resizing import NODES_PER_TAP, cubic_weight
from graphcore.ir import dtypes
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


def _reflected(at: Tensor, low: float, high: Tensor) -> Tensor:
    period = fn.maximum(2 * (high - low), 1)
    phase = (at - low) % period
    return fn.minimum(low + fn.minimum(phase, period - phase), high)


@RULES.op("GridSample")
def grid_sample(ctx: Context, x: Tensor, grid: Tensor) -> Tensor:
    """Samples `x` at `grid`, whose last axis lists the spatial axes backwards."""
    mode = ctx.choice("mode", "nearest", "linear", "bilinear", "cubic", "bicubic")
    padding = ctx.choice("padding_mode", "zeros", "border", "reflection")
    if grid.ndim != x.ndim or x.ndim < 3:
        raise FormatError(f"the grid {grid.spec} does not fit {x.spec}")
    grid = conformed(ctx.op, grid, (x.shape[0], *grid.shape[1:-1], x.ndim - 2))
    if not dtypes.is_float(x.dtype) and mode != "nearest":
        raise UnsupportedError(f"{x.spec} can be sampled only in the mode 'nearest'")
    offsets = [0] if mode == "nearest" else [-1, 0, 1, 2] if "cubic" in mode else [0, 1]
    ctx.importer.count_nodes(NODES_PER_TAP * len(offsets) ** (x.ndim - 2))
    margin = 0 if ctx["align_corners"] else 0.5
    samples = along(ctx.graph.arange(x.shape[0]), 0, x.ndim - 1)
    corners: list[tuple[tuple[Tensor, ...], Tensor]] = [((samples,), ctx.graph.ones(()))]
    for coordinate, size in zip(fn.moveaxis(grid, -1, 0)[::-1], x.shape[2:], strict=True):
        last = ctx.graph.constant(size - 1, coordinate.dtype)
        at = (coordinate + 1) / 2 * (last + 2 * margin) - margin
        taps = []
        for offset in offsets:
            tap = fn.rint(at) if mode == "nearest" else fn.floor(at) + offset
            weight = cubic_weight(abs(tap - at), -0.75) if "cubic" in mode else 1 - abs(tap - at)
            weight = fn.ones_like(at) if mode == "nearest" else weight
            if padding == "zeros":
                weight = fn.where((tap >= 0) & (tap <= last), weight, 0)
            elif padding == "reflection":
                tap = _reflected(tap, -margin, last + margin)
            taps.append((fn.clip(tap.astype("int64"), 0, size - 1), weight))
        corners = [((*index, tap), w * weight) for index, w in corners for tap, weight in taps]
    pixels = fn.moveaxis(x, 1, -1)
    terms = (
        fn.where(w[..., None] == 0, 0, pixels[index] * w[..., None].astype(pixels.dtype))
        for index, w in corners
    )
    return fn.moveaxis(reduce(fn.add, terms), -1, 1).astype(x.dtype)
