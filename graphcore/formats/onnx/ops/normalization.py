"""Layer, batch, instance, group and other normalizations."""

from __future__ import annotations

from graphcore import nn
from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.operands import along, flattened
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.ir import ops
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.nn.normalization import over_last_axes

RULES = Rules()


@RULES.op("LayerNormalization", "RMSNormalization")
def layer_norm(ctx: Context, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    axis, eps, centre = ctx.axis(x), ctx["epsilon"], ctx.op == "LayerNormalization"
    if all(part.shape == x.shape[axis:] for part in (scale, bias) if part is not None):
        y = over_last_axes(ctx.op, x, scale, bias, eps, centre)
    else:
        y = over_last_axes(ctx.op, x, None, None, eps, centre, x.ndim - axis)
        y = y * fn.broadcast_to(scale, x.shape)
        y = y if bias is None else y + fn.broadcast_to(bias, x.shape)
    results = [y.astype(scale.dtype)]
    if ctx.wants(1) or ctx.wants(2):
        ctx.choice("stash_type", 1)
        axes, stashed = tuple(range(axis, x.ndim)), x.astype("float32")
        results.append(stashed.mean(axes, keepdims=True))
        results.append(fn.rsqrt(stashed.var(axes, keepdims=True) + eps))
    return results


@RULES.op("BatchNormalization")
def batch_norm(
    ctx: Context, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> list[Tensor]:
    ctx.importer.weights.freeze([mean.node, variance.node])
    batch, eps = x if x.ndim > 1 else x[:, None], ctx["epsilon"]
    if ctx["spatial"] == 0 and mean.ndim > 1:  # Each element of a sample is a channel.
        batch = flattened(x, 1)
        scale, bias, mean, variance = (part.ravel() for part in (scale, bias, mean, variance))
    if not ctx["training_mode"]:
        if any(ctx.outputs[1:]):
            raise UnsupportedError("training is supported from opset 14, with training_mode")
        y = nn.batch_norm(batch, mean, variance, scale, bias, training=False, eps=eps)
        return [y.astype(x.dtype).reshape(x.shape)]

    axes, kept = (0, *range(2, batch.ndim)), ctx["momentum"]
    y = ctx.graph.core.wrap(ops.standardize(batch.node, axes=axes, eps=eps))
    y = y * along(scale, 1, y.ndim) + along(bias, 1, y.ndim)
    return [
        y.astype(x.dtype).reshape(x.shape),
        (mean * kept + batch.mean(axes) * (1 - kept)).astype(mean.dtype),
        (variance * kept + batch.var(axes) * (1 - kept)).astype(variance.dtype),
    ]


@RULES.op("InstanceNormalization")
def instance_norm(ctx: Context, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    y = over_last_axes(ctx.op, x, None, None, ctx["epsilon"], True, x.ndim - 2)
    return y * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


@RULES.op("GroupNormalization")
def group_norm(ctx: Context, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    """Normalizes groups of channels. Before opset 21, a group shares one scale and one bias."""
    groups = ctx["num_groups"]
    if ctx.version < 21:
        scale, bias = (fn.repeat(part, x.shape[1] // groups) for part in (scale, bias))
    return nn.group_norm(x, groups, scale, bias, ctx["epsilon"])


@RULES.op("LpNormalization")
def lp_norm(ctx: Context, x: Tensor) -> Tensor:
    norm = fn.norm(x, ctx.choice("p", 1, 2), ctx["axis"], keepdims=True)
    return x / fn.where(norm == 0, 1, norm)


@RULES.op("LRN")
def local_response_norm(ctx: Context, x: Tensor) -> Tensor:
    size = ctx["size"]
    widths = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    squares = fn.sliding_window_view(fn.pad(fn.square(x), widths), size, 1).sum(-1)
    divisor = fn.power(ctx["bias"] + ctx["alpha"] / size * squares, ctx["beta"])
    return x / divisor
