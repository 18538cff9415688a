"""Loss functions."""

from __future__ import annotations

from typing import Literal

from graphcore.functions.arguments import choice
from graphcore.functions.naming import operation
from graphcore.functions.operands import Operand, common_size, node_of, unwrap
from graphcore.functions.shapes import moveaxis
from graphcore.ir import dtypes, ops
from graphcore.ir.dtypes import FLOAT32, INT64
from graphcore.ir.errors import DTypeError, ShapeError
from graphcore.tensor import Tensor

Reduction = Literal["mean", "sum", "none"]


@operation
def cross_entropy(logits: Tensor, labels: Operand, reduction: Reduction = "mean") -> Tensor:
    """`-log(softmax(logits)[label])`, for integer class labels.

    As in PyTorch, the classes lie along axis 1: `(batch, classes, ...)`, or just `(classes,)`.
    A label out of range fails the call with an `IndexError`.
    """
    op = "cross_entropy"
    scores = unwrap(op, logits)
    wanted = node_of(logits.graph, labels, op, like=INT64)
    given = f"the logits {logits.spec} and the labels {wanted.spec}"
    if not dtypes.is_float(scores.dtype) or not dtypes.is_integer(wanted.dtype):
        raise DTypeError(f"{op}: needs float logits and integer labels, but got {given}")
    if scores.ndim > 2:
        scores = moveaxis(logits, 1, -1).node
    pairs = zip(scores.shape, wanted.shape, strict=False)
    if wanted.ndim != scores.ndim - 1 or any(common_size(pair) is None for pair in pairs):
        raise ShapeError(f"{op}: {given} do not fit: the labels have the logits' shape less axis 1")

    named = f" in {wanted.attrs['name']!r}," if "name" in wanted.attrs else ""
    checked = ops.check_index(
        wanted, size=scores.shape[-1], wrap=False, what=f"{op}:{named} the label"
    )
    wide = ops.converted(scores, dtypes.promote(scores.dtype, FLOAT32))
    losses = logits.graph._wrap(
        ops.cross_entropy(wide, ops.conformed(checked, scores.shape[:-1], op))
    )
    return _reduced(op, losses, reduction).astype(logits.dtype)


def _reduced(op: str, losses: Tensor, reduction: Reduction) -> Tensor:
    choice(op, "the reduction", reduction, ["mean", "sum", "none"])
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()
