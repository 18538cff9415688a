"""Sampling an image at coordinates that are data."""

from __future__ import annotations

from functools import partial
from typing import Any

from graphcore.formats.importing.rules import Rules
from graphcore.formats.importing.sampling import sampled
from graphcore.formats.pytorch.context import Context
from graphcore.language.tensor import Tensor

RULES = Rules()

_MODES, _PADDINGS = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")


@RULES.op("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(ctx: Context, x: Tensor, grid: Tensor, *how: Any) -> Tensor:
    mode, padding = _MODES[ctx["interpolation_mode"]], _PADDINGS[ctx["padding_mode"]]
    return sampled(x, grid, mode, padding, ctx["align_corners"])


@RULES.op("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(
    ctx: Context, g: Tensor, x: Tensor, grid: Tensor, *how: Any
) -> list[Tensor]:
    return ctx.pulled_back(partial(grid_sample, ctx), [x, grid], [g])
