"""Losses that compare a prediction with a target of its own shape, element by element."""

from __future__ import annotations

import math
from typing import Literal

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import dtypes, ops
from graphcore.language import functions as f
from graphcore.language.functions.arguments import choice, flag, number
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import Operand, may_match, promoted, stretched, unwrap
from graphcore.language.tensor import Tensor

__all__ = ["binary_cross_entropy_with_logits", "huber_loss", "kl_div", "l1_loss", "mse_loss"]

Reduction = Literal["mean", "sum", "none"]
REDUCTIONS = ["mean", "sum", "none"]


def reduced(op: str, losses: Tensor, reduction: str, like: Tensor) -> Tensor:
    """Reduces the losses, which were computed in 32 bits or more, and then rounds them."""
    if choice(op, "the reduction", reduction, REDUCTIONS) != "none":
        losses = losses.mean() if reduction == "mean" else losses.sum()
    return losses.astype(like.dtype)


def paired(op: str, x: Tensor, target: Operand) -> tuple[Tensor, Tensor]:
    """Converts both to the dtype to compute in. They may not broadcast, as `(n, 1)` with `(n,)`."""
    if not dtypes.is_float(unwrap(op, x).dtype):
        raise DTypeError(f"{op}: the prediction must hold floats, but is {x.spec}")
    ours, theirs = promoted(op, [x, target], dtypes.compute_dtype(x.dtype))
    if theirs.ndim and not may_match(ours.shape, theirs.shape):
        raise ShapeError(
            f"{op}: the target must be a scalar or have the shape of the prediction, {x.spec}, "
            f"but is {theirs.spec}"
        )
    theirs = ops.conformed(theirs, x.shape, op) if theirs.ndim else stretched(op, theirs, x.shape)
    return x.graph.core.wrap(ours), x.graph.core.wrap(theirs)


def weighted_log(p: Tensor, log: Tensor) -> Tensor:
    """Returns `p * log`, which is 0 where `p` is, even at a `log` of `-inf`."""
    return p * f.where((p == 0) & (log == -math.inf), 0, log)


@operation
def mse_loss(x: Tensor, target: Operand, *, reduction: Reduction = "mean") -> Tensor:
    """Returns the squared error."""
    error = f.subtract(*paired("mse_loss", x, target))
    return reduced("mse_loss", error * error, reduction, x)


@operation
def l1_loss(x: Tensor, target: Operand, *, reduction: Reduction = "mean") -> Tensor:
    """Returns the absolute error."""
    return reduced("l1_loss", abs(f.subtract(*paired("l1_loss", x, target))), reduction, x)


@operation
def huber_loss(
    x: Tensor, target: Operand, reduction: Reduction = "mean", delta: float = 1.0
) -> Tensor:
    """Returns half the squared error up to an error of `delta`, and a straight line from there."""
    op = "huber_loss"
    if (delta := number(op, "delta", delta, 0)) == 0:
        raise UsageError(f"{op}: delta must be above 0")
    error = f.subtract(*paired(op, x, target))
    near = f.where(error > delta, delta, f.where(error < -delta, -delta, error))
    return reduced(op, near * (error - near * 0.5), reduction, x)


@operation
def binary_cross_entropy_with_logits(
    logits: Tensor,
    target: Operand,
    *,
    weight: Operand = None,
    reduction: Reduction = "mean",
    pos_weight: Operand = None,
) -> Tensor:
    """Returns the cross-entropy between `sigmoid(logits)` and `target`, a probability.

    `weight` scales each loss, and `pos_weight` its positive term. Both broadcast to the logits.
    """
    op = "binary_cross_entropy_with_logits"
    scores, p = paired(op, logits, target)

    def scaled(losses: Tensor, factor: Operand) -> Tensor:
        if factor is None:
            return losses
        _, node = promoted(op, [losses, factor], losses.dtype)
        return losses * losses.graph.core.wrap(stretched(op, node, losses.shape))

    positive = scaled(weighted_log(p, -f.logaddexp(-scores, 0)), pos_weight)
    negative = weighted_log(1 - p, -f.logaddexp(scores, 0))
    return reduced(op, scaled(0 - (positive + negative), weight), reduction, logits)


@operation
def kl_div(
    x: Tensor,
    target: Operand,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """Returns `target * (log(target) - x)`, for log-probabilities `x`.

    The reduction `"batchmean"`, the sum over the size of axis 0, gives the mean divergence.
    """
    op = "kl_div"
    guess, truth = paired(op, x, target)
    if flag(op, "log_target", log_target):
        p = f.exp(truth)
        losses = weighted_log(p, truth) - weighted_log(p, guess)
    else:
        losses = truth * f.log(f.where(truth == 0, 1, truth)) - weighted_log(truth, guess)
    if choice(op, "the reduction", reduction, [*REDUCTIONS, "batchmean"]) == "batchmean":
        return (losses.sum() / (x.shape[0] if x.ndim else 1)).astype(x.dtype)
    return reduced(op, losses, reduction, x)
