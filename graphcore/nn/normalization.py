"""Functions that bring activations to a standard scale."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Dim, Node, dims, dtypes, ops
from graphcore.ir.dtypes import DType
from graphcore.ir.ops.neural import averaged, divided, moments
from graphcore.language.functions.arguments import integer, number
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import (
    Operand,
    floating,
    may_match,
    promoted,
    result_dtype,
    unwrap,
)
from graphcore.language.tensor import Tensor
from graphcore.nn.module import is_training

__all__ = ["batch_norm", "group_norm", "layer_norm", "rms_norm"]

Parts = Sequence[Node | None]


def _widened(op: str, x: Tensor, *others: Operand) -> tuple[Node, Parts, DType]:
    """Converts the operands to the dtype to compute in, and returns the result's dtype too."""
    unwrap(op, x)
    operands = [x, *(other for other in others if other is not None)]
    dtype = floating(result_dtype(op, operands))
    nodes = iter(promoted(op, operands, dtypes.compute_dtype(dtype)))
    return next(nodes), [None if other is None else next(nodes) for other in others], dtype


def _affine(x: Node, weight: Node | None, bias: Node | None, fit: Callable[[Node], Node]) -> Node:
    x = x if weight is None else x * fit(weight)
    return x if bias is None else x + fit(bias)


def over_last_axes(
    op: str,
    x: Tensor,
    weight: Operand,
    bias: Operand,
    eps: float | None,
    centre: bool,
    rank: int = 1,
) -> Tensor:
    """Normalises the last `rank` axes, or as many as a weight or a bias has."""
    if isinstance(weight, tuple) and all(isinstance(size, int | Dim) for size in weight):
        raise DTypeError(
            f"{op}: takes no normalized_shape, such as {weight}; write {op}(x, weight), which "
            "normalises as many axes as the weight has"
        )
    node, (scale, shift), dtype = _widened(op, x, weight, bias)
    rank = max([rank, *(part.ndim for part in (scale, shift) if part is not None)])
    if rank > x.ndim:
        raise ShapeError(f"{op}: {x.spec} has too few axes to normalise the last {rank}")

    def fitted(part: Node) -> Node:
        if not may_match(part.shape, x.shape[-rank:]):
            raise ShapeError(
                f"{op}: a weight or a bias must match the last axes of {x.spec}, not {part.spec}"
            )
        return ops.broadcasted(ops.conformed(part, x.shape[-rank:], op), x.shape)

    axes = tuple(range(x.ndim - rank, x.ndim))
    eps = number(op, "eps", np.finfo(node.dtype).eps if eps is None and not centre else eps, 0)
    if centre:
        node = ops.standardize(node, axes=axes, eps=eps)
    else:
        node = node * ops.spread(1 / ops.sqrt(averaged(node * node, axes) + eps), node, axes)
    return x.graph.core.wrap(ops.converted(_affine(node, scale, shift, fitted), dtype))


@operation
def layer_norm(
    x: Tensor, weight: Operand = None, bias: Operand = None, eps: float = 1e-5
) -> Tensor:
    """Returns `(x - mean) / sqrt(var + eps) * weight + bias`, over the last axis.

    A weight or a bias of several axes makes it that many of the last axes.
    """
    return over_last_axes("layer_norm", x, weight, bias, eps, centre=True)


@operation
def rms_norm(x: Tensor, weight: Operand = None, eps: float | None = None) -> Tensor:
    """Returns `x / sqrt(mean(x * x) + eps) * weight`, over the last axis, or the weight's axes.

    `eps` is by default the machine epsilon of the dtype that `x` computes in.
    """
    return over_last_axes("rms_norm", x, weight, None, eps, centre=False)


class _Channels:
    """Axis 1 of `x`, and the values that there are one of for each channel."""

    def __init__(self, op: str, x: Node) -> None:
        if x.ndim < 2:
            raise ShapeError(f"{op}: needs [batch, channels, ...], but got {x.spec}")
        self.op, self.x = op, x
        self.other_axes = (0, *range(2, x.ndim))

    def checked(self, part: Node) -> Node:
        if not may_match(part.shape, self.x.shape[1:2]):
            raise ShapeError(
                f"{self.op}: {self.x.spec} has {self.x.shape[1]} channels, so weights and "
                f"statistics need that many values, not {part.spec}"
            )
        return ops.conformed(part, self.x.shape[1:2], self.op)

    def spread(self, part: Node) -> Node:
        return ops.spread(self.checked(part), self.x, self.other_axes)


@operation
def group_norm(
    x: Tensor, num_groups: int, weight: Operand = None, bias: Operand = None, eps: float = 1e-5
) -> Tensor:
    """Normalises each group of channels of each sample of `x`, `(batch, channels, ...)`."""
    op = "group_norm"
    node, (scale, shift), dtype = _widened(op, x, weight, bias)
    channels, groups = _Channels(op, node), integer(op, "num_groups", num_groups, 1)
    complaint = f"{op}: the channels of {x.spec} do not divide into {groups} groups"
    node = ops.requiring(node, x.shape[1] % groups, 0, complaint)
    node = ops.reshaped(node, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    node = ops.standardize(node, axes=tuple(range(2, node.ndim)), eps=number(op, "eps", eps, 0))
    node = _affine(ops.reshaped(node, x.shape), scale, shift, channels.spread)
    return x.graph.core.wrap(ops.converted(node, dtype))


@operation
def batch_norm(
    x: Tensor,
    running_mean: Operand = None,
    running_var: Operand = None,
    weight: Operand = None,
    bias: Operand = None,
    training: bool | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of `x`, `(batch, channels, ...)`.

    Training uses the batch's own statistics, and a program that computes the result moves the
    running ones, which must be variables, `momentum` of the way to them. Evaluation uses the
    running ones. Without any, the batch's serve both modes.
    """
    op = "batch_norm"
    if (running_mean is None) != (running_var is None):
        raise UsageError(f"{op}: needs both running_mean and running_var, or neither")
    node, (scale, shift), dtype = _widened(op, x, weight, bias)
    channels = _Channels(op, node)
    momentum, eps = number(op, "momentum", momentum, 0, 1), number(op, "eps", eps, 0)
    if running_mean is not None and not is_training(op, training):
        _, mean, variance = promoted(op, [x, running_mean, running_var], node.dtype)
        node = (node - channels.spread(mean)) * channels.spread(1 / ops.sqrt(variance + eps))
    else:
        count = dims.product(x.shape[axis] for axis in channels.other_axes)
        complaint = f"{op}: the statistics of {x.spec} need more than one value for each channel"
        node = ops.requiring(node, 2, count, complaint)
        if running_mean is not None:
            variables = [_statistic(op, x, given) for given in (running_mean, running_var)]
            node = _tracked(node, channels, variables, momentum)
        node = ops.standardize(node, axes=channels.other_axes, eps=eps)
    return x.graph.core.wrap(ops.converted(_affine(node, scale, shift, channels.spread), dtype))


def _statistic(op: str, x: Tensor, given: Operand) -> Node:
    is_variable = isinstance(given, Tensor) and given.node.op is ops.variable
    if not is_variable or given.graph is not x.graph or not dtypes.is_float(given.dtype):
        raise DTypeError(
            f"{op}: training updates the running statistics, so they must be float variables of "
            f"this graph, not {given!r}; see `g.state`"
        )
    if dtypes.is_half(given.dtype):
        raise DTypeError(
            f"{op}: in {given.dtype} the running statistics would stop short of the batches', "
            f"since small steps round away; make {given.name!r} float32, whatever the dtype of x"
        )
    return unwrap(op, given)


def _tracked(x: Node, channels: _Channels, variables: Sequence[Node], momentum: float) -> Node:
    """Attaches to `x` the state updates of the running mean and of the unbiased variance.

    They are on the input, which the gradients read too, so a step need not return its loss. The
    sums are written as `standardize` writes them, and so are computed once.
    """
    axes = channels.other_axes
    mean, _, squares = moments(x, axes)
    variance = divided(squares, dims.product(x.shape[axis] for axis in axes) - 1)
    for variable, seen in zip(variables, (mean, variance), strict=True):
        old = channels.checked(ops.converted(variable, x.dtype))
        new = ops.converted(old * (1 - momentum) + seen * momentum, variable.dtype)
        x = ops.with_update(x, variable, ops.conformed(new, variable.shape, channels.op), seen)
    return x
