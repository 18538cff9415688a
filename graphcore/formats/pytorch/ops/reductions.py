"""Reductions and scans."""

from __future__ import annotations

import math
from typing import Any

from graphcore.formats.importing.operands import positions
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.formats.pytorch.ops.elementwise import cast
from graphcore.ir import dims, ops
from graphcore.ir.ops.neural import moments
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.transforms.control import scan

RULES = Rules(
    amax=lambda ctx, x, *_: x.max(ctx.axes(x)),
    amin=lambda ctx, x, *_: x.min(ctx.axes(x)),
    aminmax=lambda ctx, x: [x.min(ctx.axes(x)), x.max(ctx.axes(x))],
    linalg_vector_norm=lambda ctx, x, *_: fn.norm(
        x.astype(ctx.dtype), ctx.fixed("ord"), ctx.axes(x)
    ),
    logsumexp=lambda ctx, x, *_: fn.logsumexp(x, ctx.axes(x)),
    max=lambda ctx, x: x.max(),
    mean=lambda ctx, x, *_: x.astype(ctx.dtype).mean(ctx.axes(x)),
    min=lambda ctx, x: x.min(),
    prod=lambda ctx, x, *_: cast(x, ctx.dtype).prod(ctx.axes(x)),
    sum=lambda ctx, x, *_: cast(x, ctx.dtype).sum(ctx.axes(x)),
)


@RULES.op("all", "any")
def all_(ctx: Context, x: Tensor, *how: Any) -> Tensor:
    """Reduces truths. Unlike the others, it runs over no axis if given an empty list."""
    return (fn.all if ctx.op == "all" else fn.any)(x, () if ctx["dim"] == [] else ctx.axes(x))


@RULES.op("argmax", "argmin")
def argmax(ctx: Context, x: Tensor, *how: Any) -> Tensor:
    return (fn.argmax if ctx.op.endswith("max") else fn.argmin)(*ctx.with_axis(x), keepdims=True)


@RULES.op("max.dim", "min.dim")
def max_along(ctx: Context, x: Tensor, *how: Any) -> list[Tensor]:
    """Returns the extremes and their places. The first of a tie gets the whole gradient."""
    places, (x, axis) = argmax(ctx, x), ctx.with_axis(x)
    return [fn.take_along_axis(x, places, axis), places]


@RULES.op("var", "var_mean", "std", "std_mean")
def variance(ctx: Context, x: Tensor, *how: Any) -> list[Tensor]:
    axes, [x], wrap = ctx.axes(x), ctx.promoted(x), ctx.wrap
    mean, _, squares = moments(x.node, axes)
    count = ctx.full((), dims.product(x.shape[axis] for axis in axes), x.dtype)
    correction = 1 if ctx["correction"] is None else ctx.operand(ctx["correction"], x.dtype)
    y = wrap(squares) / fn.maximum(count - correction, 0)
    y = fn.where(count == 0, math.nan, y)
    if ctx.op.startswith("std"):
        y = fn.where(y == 0, 0, fn.sqrt(fn.where(y == 0, 1, y)))  # Its slope at 0 counts as 0.
    return [y, wrap(mean)][: len(ctx.results)]


@RULES.op("cumsum", "cumprod")
def cumulative(ctx: Context, x: Tensor, dim: int) -> Tensor:
    return (fn.cumsum if ctx.op == "cumsum" else fn.cumprod)(*ctx.with_axis(cast(x, ctx.dtype)))


@RULES.op("cummax", "cummin")
def cummax(ctx: Context, x: Tensor, dim: int) -> list[Tensor]:
    x, axis = ctx.with_axis(x)
    y = (fn.cummax if ctx.op == "cummax" else fn.cummin)(x, axis)
    attains = ctx.wrap(ops.attains(x.node, y.node))
    return [y, fn.cummax(fn.where(attains, positions(x, axis), 0), axis)]


@RULES.op("logcumsumexp")
def logcumsumexp(ctx: Context, x: Tensor, dim: int) -> Tensor:
    x, axis = ctx.with_axis(*ctx.promoted(x))
    rows = fn.moveaxis(x, axis, 0)
    first = ctx.full(rows.shape[1:], -math.inf, x.dtype)
    _, totals = scan(lambda total, row: (new := fn.logaddexp(total, row), new), first, rows)
    return fn.moveaxis(totals, 0, axis)
