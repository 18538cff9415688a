"""Losses that compare a prediction with a target of its own shape, element by element."""

from __future__ import annotations

import math
from typing import Literal

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import dtypes, ops
from graphcore.language import functions as f
from graphcore.language.functions.arguments import choice, flag, number
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import Operand, common_size, promoted, stretched, unwrap
from graphcore.language.tensor import Tensor

Reduction = Literal["mean", "sum", "none"]
REDUCTIONS = ["mean", "sum", "none"]


def reduced(op: str, losses: Tensor, reduction: str, like: Tensor) -> Tensor:
    """The losses, which were computed in 32 bits or more, reduced and then rounded."""
    if choice(op, "the reduction", reduction, REDUCTIONS) != "none":
        losses = losses.mean() if reduction == "mean" else losses.sum()
    return losses.astype(like.dtype)


def paired(op: str, x: Tensor, target: Operand) -> tuple[Tensor, Tensor]:
    """Both in the dtype to compute in. They may not broadcast: `(n, 1)` less `(n,)` is square."""
    if not dtypes.is_float(unwrap(op, x).dtype):
        raise DTypeError(f"{op}: the prediction must hold floats, but is {x.spec}")
    ours, theirs = promoted(op, [x, target], dtypes.compute_dtype(x.dtype))
    pairs = zip(ours.shape, theirs.shape, strict=False)
    if theirs.ndim and (theirs.ndim != ours.ndim or None in map(common_size, pairs)):
        raise ShapeError(
            f"{op}: the target must be a scalar or have the shape of the prediction, {x.spec}, "
            f"but is {theirs.spec}"
        )
    theirs = ops.conformed(theirs, x.shape, op) if theirs.ndim else stretched(op, theirs, x.shape)
    return x.graph.core.wrap(ours), x.graph.core.wrap(theirs)


def weighted_log(chance: Tensor, log: Tensor) -> Tensor:
    """`chance * log`, in which what cannot happen counts for nothing, even at a `log` of `-inf`."""
    return chance * f.where((chance == 0) & (log == -math.inf), 0, log)


@operation
def mse_loss(x: Tensor, target: Operand, *, reduction: Reduction = "mean") -> Tensor:
    """The squared error."""
    error = f.subtract(*paired("mse_loss", x, target))
    return reduced("mse_loss", error * error, reduction, x)


@operation
def l1_loss(x: Tensor, target: Operand, *, reduction: Reduction = "mean") -> Tensor:
    """The absolute error."""
    return reduced("l1_loss", abs(f.subtract(*paired("l1_loss", x, target))), reduction, x)


@operation
def huber_loss(
    x: Tensor, target: Operand, reduction: Reduction = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared error up to an error of `delta`, and a straight line from there."""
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
    """The cross-entropy between `sigmoid(logits)` and `target`, the chance of a yes.

    `weight` scales each loss, and `pos_weight` its part for a yes. Both broadcast to the logits.
    """
    op = "binary_cross_entropy_with_logits"
    scores, chance = paired(op, logits, target)

    def scaled(losses: Tensor, factor: Operand) -> Tensor:
        if factor is None:
            return losses
        _, node = promoted(op, [losses, factor], losses.dtype)
        return losses * losses.graph.core.wrap(stretched(op, node, losses.shape))

    yes = scaled(weighted_log(chance, -f.logaddexp(-scores, 0)), pos_weight)
    no = weighted_log(1 - chance, -f.logaddexp(scores, 0))
    return reduced(op, scaled(0 - (yes + no), weight), reduction, logits)


@operation
def kl_div(
    x: Tensor,
    target: Operand,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - x)`, for log-probabilities `x`.

    The reduction `"batchmean"`, the sum over the size of axis 0, gives the mean divergence.
    """
    op = "kl_div"
    guess, truth = paired(op, x, target)
    if flag(op, "log_target", log_target):
        chance = f.exp(truth)
        losses = weighted_log(chance, truth) - weighted_log(chance, guess)
    else:
        losses = truth * f.log(f.where(truth == 0, 1, truth)) - weighted_log(truth, guess)
    if choice(op, "the reduction", reduction, [*REDUCTIONS, "batchmean"]) == "batchmean":
        return (losses.sum() / (x.shape[0] if x.ndim else 1)).astype(x.dtype)
    return reduced(op, losses, reduction, x)
