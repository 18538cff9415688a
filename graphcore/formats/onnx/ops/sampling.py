"""Sampling an image at coordinates that are data."""

from __future__ import annotations

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.operands import conformed
from graphcore.formats.importing.rules import Rules
from graphcore.formats.importing.sampling import OFFSETS, sampled
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.ops.resizing import NODES_PER_TAP
from graphcore.ir import dtypes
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
