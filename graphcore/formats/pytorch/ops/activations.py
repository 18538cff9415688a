"""Activations and softmax, and their backward ops."""

from __future__ import annotations

from collections.abc import Callable

from graphcore import nn
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.formats.pytorch.ops.elementwise import arithmetic, promoted
from graphcore.ir import ops
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "hardsigmoid": lambda x: nn.relu6(x + 3) / 6,
    "hardswish": nn.hardswish,
    "hardtanh": lambda x, low, high: fn.where(x <= low, low, fn.where(x >= high, high, x)),
    "hardtanh_backward": lambda g, x, low, high: fn.where((x <= low) | (x >= high), 0, g),
    "leaky_relu": lambda x, slope: fn.where(x > 0, x, x * slope),
    "mish": nn.mish,
    "relu": nn.relu,
    "sigmoid": nn.sigmoid,
    "sigmoid_backward": lambda g, y: g * (y * (1 - y)),
    "silu": nn.silu,
    "tanh_backward": lambda g, y: g * (1 - y * y),
    "threshold": lambda x, limit, value: fn.where(x <= limit, value, x),
    "threshold_backward": lambda g, x, limit: fn.where(x <= limit, 0, g),
}

RULES = Rules({name: arithmetic(function) for name, function in _FUNCTIONS.items()})


@RULES.op("gelu")
def gelu(ctx: Context, x: Tensor) -> Tensor:
    return nn.gelu(x, ctx["approximate"])


@RULES.op("gelu_backward")
def gelu_backward(ctx: Context, g: Tensor, x: Tensor) -> list[Tensor]:
    g, x = fn.broadcast_to(g, ctx.shape), fn.broadcast_to(x, ctx.shape)
    return ctx.pulled_back(lambda x: gelu(ctx, x), [x], [g])


@RULES.op("silu_backward")
def silu_backward(ctx: Context, g: Tensor, x: Tensor) -> list[Tensor]:
    g, x = fn.broadcast_to(g, ctx.shape), fn.broadcast_to(x, ctx.shape)
    return ctx.pulled_back(nn.silu, [x], [g])


@RULES.op("_softmax", "_log_softmax")
def softmax(ctx: Context, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return (nn.softmax if ctx.op == "_softmax" else nn.log_softmax)(
        x.astype(ctx.dtype), ctx.axes(x)
    )


@RULES.op("_safe_softmax")
def safe_softmax(ctx: Context, x: Tensor, dim: int, dtype: object) -> Tensor:
    """A softmax in which a row of nothing but `-inf` gives zeros."""
    return ctx.graph.core.wrap(ops.masked_softmax(x.astype(ctx.dtype).node, axes=ctx.axes(x)))


@RULES.op("_softmax_backward_data", "_log_softmax_backward_data")
def softmax_backward(ctx: Context, g: Tensor, y: Tensor, dim: int, dtype: object) -> Tensor:
    g, y = promoted(ctx, g, y)
    axes = ctx.axes(y)
    if ctx.op == "_softmax_backward_data":
        return y * (g - (g * y).sum(axes, keepdims=True))
    return g - fn.exp(y) * g.sum(axes, keepdims=True)
