"""Losses over a choice among classes: cross-entropy, and the negative log-likelihood."""

from __future__ import annotations

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Node, dtypes, ops
from graphcore.ir.dtypes import INT64, UINT64
from graphcore.language import functions as f
from graphcore.language.functions.arguments import choice, integer, number
from graphcore.language.functions.gathering import taken, taken_along
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import (
    Operand,
    may_match,
    node_of,
    promoted,
    result_dtype,
    unwrap,
)
from graphcore.language.tensor import Tensor
from graphcore.nn.activations import log_softmax
from graphcore.nn.losses import REDUCTIONS, Reduction, paired, reduced, weighted_log

__all__ = ["cross_entropy", "nll_loss"]


@operation
def cross_entropy(
    logits: Tensor,
    labels: Operand,
    *,
    reduction: Reduction = "mean",
    weight: Operand = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Returns `-log(softmax(logits)[label])`.

    Args:
        logits: As in PyTorch, the classes lie along axis 1: `(batch, classes, ...)`, or just
            `(classes,)`.
        labels: Integer classes, of the logits' shape less that axis; one out of range fails the
            call with an `IndexError`. Or floats of the logits' shape: each class's probability.
        reduction: `"mean"`, `"sum"` or `"none"`.
        weight: Scales the loss of each class. The mean over integer labels is weighted likewise.
        ignore_index: A label that adds nothing to the loss, to its gradient or to the mean's count.
        label_smoothing: The share of each label that is spread evenly over all the classes.
    """
    op = "cross_entropy"
    scores = _scores(op, logits)
    weights = _class_weights(op, scores, weight)
    smoothing = number(op, "label_smoothing", label_smoothing, 0, 1)

    def expected(probs: Operand) -> Tensor:
        """Returns the loss under a distribution over the classes."""
        probs = probs if weights is None else probs * weights
        return 0 - weighted_log(probs, log_softmax(scores)).sum(-1)

    def uniform() -> Tensor:
        return 1 / scores.graph.full((), scores.shape[-1], scores.dtype)

    if dtypes.is_float(result_dtype(op, [labels])):
        if ignore_index is not None:
            raise UsageError(f"{op}: ignore_index needs integer labels, not probabilities")
        probs = _probabilities(op, logits, labels)
        probs = probs * (1 - smoothing) + uniform() * smoothing if smoothing else probs
        return reduced(op, expected(probs), reduction, logits)

    classes = _Labels(op, logits, scores, labels, weights, ignore_index)
    losses = classes.weighted(ops.cross_entropy(scores.node, classes.index))
    if smoothing:
        losses = losses * (1 - smoothing) + expected(uniform()) * smoothing
    return classes.reduced(losses, reduction)


@operation
def nll_loss(
    x: Tensor,
    labels: Operand,
    *,
    reduction: Reduction = "mean",
    weight: Operand = None,
    ignore_index: int | None = None,
) -> Tensor:
    """Returns `-x[label]`, for log-probabilities. The arguments are those of `cross_entropy`."""
    op = "nll_loss"
    scores = _scores(op, x)
    classes = _Labels(op, x, scores, labels, _class_weights(op, scores, weight), ignore_index)
    column = ops.reshaped(classes.index, (*classes.index.shape, 1))
    picked = ops.reshaped(taken_along(scores.node, column, scores.ndim - 1), classes.index.shape)
    return classes.reduced(classes.weighted(-picked), reduction)


def _classes_last(x: Tensor) -> Tensor:
    return f.moveaxis(x, 1, -1) if x.ndim > 2 else x


def _scores(op: str, logits: Tensor) -> Tensor:
    """Returns the logits with their classes last, in the dtype to compute in."""
    if not dtypes.is_float(unwrap(op, logits).dtype):
        raise DTypeError(f"{op}: needs a float score for each class, but got {logits.spec}")
    if not logits.ndim:
        raise ShapeError(f"{op}: needs an axis of classes, but got {logits.spec}")
    return _classes_last(logits).astype(dtypes.compute_dtype(logits.dtype))


def _probabilities(op: str, logits: Tensor, labels: Operand) -> Tensor:
    given = node_of(logits.graph, labels, op, like=logits.dtype)
    if given.ndim != logits.ndim:
        raise DTypeError(
            f"{op}: needs integer labels, or probabilities of the logits' shape, but got the "
            f"logits {logits.spec} and the labels {given.spec}"
        )
    return _classes_last(paired(op, logits, labels)[1])


def _class_weights(op: str, scores: Tensor, weight: Operand) -> Tensor | None:
    if weight is None:
        return None
    _, node = promoted(op, [scores, weight], scores.dtype)
    if not may_match(node.shape, scores.shape[-1:]):
        raise ShapeError(
            f"{op}: needs a weight for each of {scores.shape[-1]} classes, but got {node.spec}"
        )
    return scores.graph.core.wrap(ops.conformed(node, scores.shape[-1:], op))


class _Labels:
    """Integer labels, checked, and how much each counts."""

    def __init__(
        self,
        op: str,
        logits: Tensor,
        scores: Tensor,
        labels: Operand,
        weights: Tensor | None,
        ignore_index: int | None,
    ) -> None:
        self.op, self.logits, wrap = op, logits, logits.graph.core.wrap
        wanted = node_of(logits.graph, labels, op, like=INT64)
        given = f"the scores {logits.spec} and the labels {wanted.spec}"
        if not dtypes.is_integer(wanted.dtype):
            raise DTypeError(f"{op}: needs integer labels, but got {given}")
        if not may_match(wanted.shape, scores.shape[:-1]):
            raise ShapeError(
                f"{op}: {given} do not fit: the labels have the scores' shape less axis 1"
            )

        named = f" in {wanted.attrs['name']!r}," if "name" in wanted.attrs else ""
        self.counted: Tensor | None = None
        if ignore_index is not None:
            ignored = integer(op, "ignore_index", ignore_index)
            # Widened first, so that -100 is simply no label of a narrow or an unsigned dtype.
            if wanted.dtype != UINT64 or ignored >= 0:
                wide = wrap(wanted if wanted.dtype == UINT64 else ops.converted(wanted, INT64))
                counted = wide != ignored
                wanted = f.where(counted, wide, 0).node
                self.counted = wrap(ops.conformed(counted.node, scores.shape[:-1], op))
        checked = ops.check_index(
            wanted, size=scores.shape[-1], wrap=False, what=f"{op}:{named} the label"
        )
        self.index = ops.conformed(checked, scores.shape[:-1], op)
        self.weights = None if weights is None else wrap(taken(weights.node, self.index, 0))

    def weighted(self, losses: Node) -> Tensor:
        tensor = self.logits.graph.core.wrap(losses)
        return tensor if self.weights is None else tensor * self.weights

    def reduced(self, losses: Tensor, reduction: Reduction) -> Tensor:
        shares = self.weights
        if self.counted is not None:
            losses = f.where(self.counted, losses, 0)
            shares = f.where(self.counted, f.ones_like(losses) if shares is None else shares, 0)
        if choice(self.op, "the reduction", reduction, REDUCTIONS) == "mean" and shares is not None:
            return (losses.sum() / shares.sum()).astype(self.logits.dtype)
        return reduced(self.op, losses, reduction, self.logits)
