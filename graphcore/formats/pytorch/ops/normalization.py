"""Layer, group and batch norms. Each also gives the mean, and the reciprocal of the deviation."""

from __future__ import annotations

from typing import Any

from graphcore import nn
from graphcore.formats.importing.operands import along
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.ir import Size, dims, ops
from graphcore.ir.ops.neural import divided, moments
from graphcore.ir.spec import Axes
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()

Optional = Tensor | None


def _count(x: Tensor, axes: Axes) -> Size:
    return dims.product(x.shape[axis] for axis in axes)


def _others(x: Tensor) -> Axes:
    """Returns all the axes but that of the channels."""
    return 0, *range(2, x.ndim)


def _standardized(ctx: Context, x: Tensor, axes: Axes) -> list[Tensor]:
    """Returns the result, the mean and the scale. Their sums are alike, and are computed once."""
    [x], eps = ctx.promoted(x), float(ctx.fixed("eps"))
    mean, _, squares = moments(x.node, axes)
    scale = 1 / ops.sqrt(divided(squares, _count(x, axes)) + eps)
    return list(map(ctx.wrap, [ops.standardize(x.node, axes=axes, eps=eps), mean, scale]))


def _affine(ctx: Context, y: Tensor, axis: int | None) -> Tensor:
    """Applies the weight and the bias: along `axis`, or else to the last axes."""
    for part, combine in (ctx["weight"], fn.multiply), (ctx["bias"], fn.add):
        if part is not None:
            y = combine(y, (part if axis is None else along(part, axis, y.ndim)).astype(y.dtype))
    return y


def _gradient(g: Tensor, y: Tensor, scale: Tensor, axes: Axes) -> Tensor:
    """Returns the gradient of what was standardized, from that of the result `y`."""
    return scale * (g - g.mean(axes, keepdims=True) - y * (g * y).mean(axes, keepdims=True))


@RULES.op("native_layer_norm")
def layer_norm(ctx: Context, x: Tensor, shape: list[Size], *others: Any) -> list[Tensor]:
    y, mean, scale = _standardized(ctx, x, tuple(range(x.ndim - len(shape), x.ndim)))
    return [_affine(ctx, y, None), mean, scale]


@RULES.op("native_layer_norm_backward")
def layer_norm_backward(
    ctx: Context, g: Tensor, x: Tensor, shape: list[Size], *_: Any
) -> list[Tensor]:
    g, x, mean, scale, weight = ctx.promoted(g, x, ctx["mean"], ctx["rstd"], ctx["weight"])
    y, rows = (x - mean) * scale, tuple(range(x.ndim - len(shape)))
    dx = _gradient(g if weight is None else g * weight, y, scale, tuple(range(len(rows), x.ndim)))
    return [dx, (g * y).sum(rows), g.sum(rows)]


def _grouped(ctx: Context, x: Tensor) -> Tensor:
    return x.reshape(x.shape[0], ctx["group"], x.shape[1] // ctx["group"], *x.shape[2:])


@RULES.op("native_group_norm")
def group_norm(ctx: Context, x: Tensor, *others: Any) -> list[Tensor]:
    y, mean, scale = _standardized(ctx, _grouped(ctx, x), tuple(range(2, x.ndim + 1)))
    return [_affine(ctx, y.reshape(x.shape), 1), mean, scale]


@RULES.op("native_group_norm_backward")
def group_norm_backward(ctx: Context, g: Tensor, x: Tensor, *others: Any) -> list[Tensor]:
    g, x, mean, scale, weight = ctx.promoted(g, x, ctx["mean"], ctx["rstd"], ctx["weight"])
    axes = tuple(range(2, x.ndim + 1))
    mean, scale = fn.expand_dims(mean, axes), fn.expand_dims(scale, axes)
    y = (_grouped(ctx, x) - mean) * scale
    dx = _gradient(
        _grouped(ctx, g if weight is None else g * along(weight, 1, x.ndim)), y, scale, axes
    )
    return [dx, (g * y.reshape(x.shape)).sum(_others(x)), g.sum(_others(x))]


@RULES.op(
    "_batch_norm_no_update",
    "_batch_norm_with_update_functional",
    "_native_batch_norm_legit.no_stats",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training",
)
def batch_norm(ctx: Context, x: Tensor, weight: Optional, bias: Optional, *_: Any) -> list[Tensor]:
    """Also returns, last, the next running mean and variance, if the op updates them."""
    running = [ctx["running_mean"], ctx["running_var"]]
    unused = [ctx.full(spec.shape, 0, spec.dtype) for spec in filter(None, ctx.results[1:])]
    if not (ctx["training"] or "with_update" in ctx.op):
        y = nn.batch_norm(
            x, running[0], running[1], weight, bias, training=False, eps=ctx.fixed("eps")
        )
        return [y, *unused[:-2], *running] if "functional" in ctx.op else [y, *unused]
    y, mean, scale = _standardized(ctx, x, axes := _others(x))
    results = [_affine(ctx, y, 1), mean, scale, *unused[2:-2]]
    if "functional" not in ctx.op:
        return results
    squares = moments(ctx.promoted(x)[0].node, axes).squares
    seen, momentum = (
        [mean, ctx.wrap(divided(squares, _count(x, axes) - 1))],
        ctx["momentum"],
    )
    pairs = zip(ctx.promoted(*running), seen, strict=True)
    return results + [old * (1 - momentum) + new * momentum for old, new in pairs]


@RULES.op("native_batch_norm_backward", "batch_norm_backward")
def batch_norm_backward(
    ctx: Context, g: Tensor, x: Tensor, weight: Optional, *others: Any
) -> list[Tensor]:
    running_mean, variance, mean, scale, training, eps, *_ = others
    if not training:
        mean, scale = running_mean, fn.rsqrt(ctx.promoted(variance)[0] + eps)
    (g, x, mean, scale, weight), axes = ctx.promoted(g, x, mean, scale, weight), _others(x)
    y = (x - along(mean, 1, x.ndim)) * along(scale, 1, x.ndim)
    factor = along(scale if weight is None else scale * weight, 1, x.ndim)
    dx = _gradient(g, y, factor, axes) if training else g * factor
    return [dx, (g * y).sum(axes), g.sum(axes)]
