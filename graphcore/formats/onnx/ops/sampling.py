"""Sampling an image at coordinates that are data."""

from __future__ import annotations

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.operands import along, conformed
from graphcore.formats.importing.rules import Rules
from graphcore.formats.importing.sampling import OFFSETS, sampled
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.ops.resizing import NODES_PER_TAP
from graphcore.ir import dims, dtypes
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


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
    mode = mode.removeprefix("bi")
    ctx.importer.count_nodes(NODES_PER_TAP * len(OFFSETS[mode]) ** (x.ndim - 2))
    return sampled(x, grid, mode, padding, bool(ctx["align_corners"]))


@RULES.op("AffineGrid")
def affine_grid(ctx: Context, theta: Tensor, size: Tensor) -> Tensor:
    """ONNX defines a function for it, but that squeezes a batch of one away."""
    if theta.ndim != 3 or size.shape not in ((4,), (5,)):
        raise FormatError(f"it takes 3 axes and 4 or 5 sizes, not {theta.spec} and {size.spec}")
    batch, _, *lengths = ctx.sizes("size")
    rank, is_aligned = len(lengths), bool(ctx["align_corners"])
    theta = conformed(ctx.op, theta, (batch, rank, rank + 1))
    *slopes, grid = fn.moveaxis(theta, -1, 0).reshape(rank + 1, batch, *[1] * rank, rank)
    for axis, (length, slope) in enumerate(zip(lengths, slopes[::-1], strict=True), 1):
        # Counted from the end, a lone aligned point lies at 1, as in ONNX Runtime.
        steps = ctx.graph.arange(length)[::-1].astype(theta.dtype) * 2
        back = steps / dims.maximum(length - 1, 1) if is_aligned else (steps + 1) / length
        grid = grid + along(1 - back, axis, rank + 2) * slope
    return grid
