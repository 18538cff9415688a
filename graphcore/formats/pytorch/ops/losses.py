"""The negative log likelihood. PyTorch decomposes the other losses."""

from __future__ import annotations

from graphcore.formats.importing.operands import positions
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.formats.pytorch.ops.elementwise import promoted
from graphcore.ir import Size, dtypes
from graphcore.language import functions as fn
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
    classes, dtype = ctx.graph.core.wrap(known), dtypes.compute_dtype(x.dtype)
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
    g, total = promoted(ctx, g.reshape(classes.shape) if g.ndim else g, total)
    slopes = fn.where(counts, -weights * (g / total if reduction == MEAN else g), 0)
    return fn.where(positions(x, min(x.ndim - 1, 1)) == classes, slopes, 0)
