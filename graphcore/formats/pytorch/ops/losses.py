"""The negative log likelihood and the binary cross entropy. PyTorch decomposes the other losses."""

from __future__ import annotations

from graphcore.formats.importing.operands import positions
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.ir import Size, dtypes
from graphcore.language import functions as fn
from graphcore.language.custom_ops import stop_gradient
from graphcore.language.functions.indexing import checked
from graphcore.language.tensor import Tensor

RULES = Rules()

NONE, MEAN, SUM = range(3)
"""ATen's numbers for the reductions of a loss."""


def _targets(
    ctx: Context, x: Tensor, target: Tensor, weight: Tensor | None, ignored: Size
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each class, whether it counts, and its weight, with an axis where `x` has classes."""
    axis = min(x.ndim - 1, 1)
    target = target.reshape([1 if at == axis else size for at, size in enumerate(x.shape)])
    counts = target != ignored
    known = checked(ctx.op, fn.where(counts, target, 0).node, x.shape[axis], wrap=False)
    classes, dtype = ctx.wrap(known), dtypes.compute_dtype(x.dtype)
    weights = ctx.full((), 1, dtype) if weight is None else weight[classes].astype(dtype)
    return classes, counts, fn.where(counts, weights, 0)


@RULES.op("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(
    ctx: Context, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: Size
) -> list[Tensor]:
    classes, counts, weights = _targets(ctx, x, target, weight, ignored)
    losses = fn.where(counts, -fn.take_along_axis(x, classes, min(x.ndim - 1, 1)) * weights, 0)
    total = weights.sum()
    if reduction == NONE:
        return [losses, total if x.ndim == 1 else fn.zeros_like(total)]
    return [losses.sum() / total if reduction == MEAN else losses.sum(), total]


@RULES.op("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    ctx: Context,
    g: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: Size,
    total: Tensor,
) -> Tensor:
    """Chooses by comparing, where a scatter could not fuse with the softmax's gradient."""
    classes, counts, weights = _targets(ctx, x, target, weight, ignored)
    g, total = ctx.promoted(g.reshape(classes.shape) if g.ndim else g, total)
    slopes = fn.where(counts, -weights * (g / total if reduction == MEAN else g), 0)
    return fn.where(positions(x, min(x.ndim - 1, 1)) == classes, slopes, 0)


@RULES.op("binary_cross_entropy")
def binary_cross_entropy(
    ctx: Context, p: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> Tensor:
    """Follows PyTorch, whose logarithms stop at -100, and whose slope stops at 1e12."""
    p, target, weight = ctx.promoted(p, target, weight)
    p = ctx.checked(p, (p >= 0) & (p <= 1), "the input is not from 0 to 1")

    def loss(p: Tensor) -> Tensor:
        hit, miss = fn.maximum(fn.log(p), -100), fn.maximum(fn.log1p(-p), -100)
        return fn.subtract((target - 1) * miss, target * hit)

    if ctx.importer.is_differentiated:
        is_steep, still = p * (1 - p) < 1e-12, stop_gradient(p)
        slope = ctx.sloped(fn.zeros_like(p), lambda p: p * (still - target) * 1e12, p)
        losses = fn.where(is_steep, loss(still) + slope, loss(fn.where(is_steep, 0.5, p)))
    else:
        losses = loss(p)
    losses = losses if weight is None else losses * weight
    return losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()
