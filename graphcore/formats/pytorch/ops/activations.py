"""Activations and softmax, and their backward ops."""

from __future__ import annotations

from collections.abc import Callable

from graphcore import nn
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.formats.pytorch.ops.elementwise import arithmetic
from graphcore.ir import dtypes, ops
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor


def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    below = fn.expm1(fn.where(x > 0, 0, x) * input_scale)
    return fn.where(x > 0, x * scale, below * (alpha * scale))


def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    is_linear = x * beta > threshold
    return fn.where(is_linear, x, fn.log1p(fn.exp(fn.where(is_linear, 0, x * beta))) / beta)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "celu": lambda x, alpha: _elu(x, alpha, 1, 1 / alpha),
    "elu": _elu,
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
    "softplus": _softplus,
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
    function = nn.softmax if ctx.op == "_softmax" else nn.log_softmax
    return function(x.astype(ctx.dtype), ctx.axes(x))


@RULES.op("_safe_softmax")
def safe_softmax(ctx: Context, x: Tensor, dim: int, dtype: object) -> Tensor:
    """A softmax in which a row of nothing but `-inf` gives zeros."""
    return ctx.wrap(ops.masked_softmax(x.astype(ctx.dtype).node, axes=ctx.axes(x)))


@RULES.op("_softmax_backward_data", "_log_softmax_backward_data")
def softmax_backward(ctx: Context, g: Tensor, y: Tensor, dim: int, dtype: object) -> Tensor:
    g, y = (x.astype(dtypes.compute_dtype(ctx.dtype)) for x in (g, y))
    axes = ctx.axes(y)
    if ctx.op == "_softmax_backward_data":
        return y * (g - (g * y).sum(axes, keepdims=True))
    return g - fn.exp(y) * g.sum(axes, keepdims=True)
