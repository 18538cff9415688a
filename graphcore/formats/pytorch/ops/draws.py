"""Random draws."""

from __future__ import annotations

from typing import Any

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.ir import TensorSpec, dtypes
from graphcore.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


def _uniform(ctx: Context, dtype: DType) -> Tensor:
    if ctx["generator"] is not None:
        raise UnsupportedError("it has a generator of its own")
    return ctx.wrap(ctx.importer.uniform(TensorSpec(ctx.shape, dtype)))


@RULES.op("native_dropout")
def dropout(ctx: Context, x: Tensor, p: float, train: bool | None) -> list[Tensor]:
    if train is False:
        return [x, ctx.full(ctx.shape, True, BOOL)]
    kept = _uniform(ctx, FLOAT32) >= ctx.fixed("p")
    return [dropout_backward(ctx, x, kept, 1 / (1 - p) if p < 1 else 0), kept]


@RULES.op("native_dropout_backward")
def dropout_backward(ctx: Context, g: Tensor, kept: Tensor, scale: Any) -> Tensor:
    g, kept, scale = ctx.promoted(g, kept, scale)
    return fn.multiply(g, kept * scale)


@RULES.op("bernoulli")
def bernoulli(ctx: Context, x: Tensor, *p: Any) -> Tensor:
    chance = p[0] if p else x
    if isinstance(chance, Tensor):
        chance = ctx.checked(chance, (chance >= 0) & (chance <= 1), "p is not from 0 to 1")
    elif not 0 <= chance <= 1:
        raise UnsupportedError("p is not from 0 to 1")
    return fn.less(_uniform(ctx, FLOAT32), chance)


@RULES.op("rand", "rand_like", "uniform")
def uniform(ctx: Context, like: Any, low: float = 0, high: float = 1) -> Tensor:
    return _uniform(ctx, ctx.dtype) * (high - low) + low


@RULES.op("randint", "randint_like")
def randint(ctx: Context, *arguments: Any) -> Tensor:
    low = ctx["low"] if ctx["low"] is not None else 0
    return fn.floor(_uniform(ctx, FLOAT64) * (ctx["high"] - low)).astype("int64") + low


@RULES.op("normal", "normal_functional", "randn", "randn_like")
def normal(ctx: Context, *arguments: Any) -> Tensor:
    y = ctx.graph.normal(ctx.shape, dtypes.compute_dtype(ctx.dtype))
    return y if ctx["std"] is None else y * ctx["std"] + ctx["mean"]
