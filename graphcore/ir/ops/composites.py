"""Functions that stay one node through autodiff, for the sake of a better derivative."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from graphcore.ir.node import Node
from graphcore.ir.op import Composite
from graphcore.ir.ops import elementwise as e
from graphcore.ir.ops.reductions import max_, spread, sum_
from graphcore.ir.ops.sources import iota
from graphcore.ir.spec import Axes


def rounded_once(function: Callable[..., Node]) -> Callable[..., Node]:
    """Makes a function of 16-bit floats compute in float32, and round only its result."""

    @wraps(function)
    def widened(*operands: Node, **attrs: Any) -> Node:
        return e.converted(function(*map(e.upcast, operands), **attrs), operands[0].dtype)

    return widened


@Composite
def relu(x: Node) -> Node:
    return e.maximum(x, 0)


relu.derivative(lambda g, y, x: e.where(y <= 0, 0, g))


@Composite
@rounded_once
def sigmoid(x: Node) -> Node:
    """The logistic function, by way of `exp(-|x|)`: that cannot overflow, and keeps the tail."""
    small = e.exp(-e.abs_(x))
    return e.where(x < 0, small, 1) / (small + 1)


sigmoid.derivative(lambda g, y, x: g * (y * (1 - y)))


def _total(x: Node, axes: Axes) -> Node:
    return spread(sum_(x, axes=axes), x, axes)


def _minus_max(x: Node, axes: Axes) -> Node:
    return x - spread(max_(x, axes=axes), x, axes)


@Composite
@rounded_once
def softmax(x: Node, *, axes: Axes) -> Node:
    weights = e.exp(_minus_max(x, axes))
    return weights * spread(1 / sum_(weights, axes=axes), x, axes)


@softmax.derivative
@rounded_once
def _(g: Node, y: Node, x: Node, *, axes: Axes) -> Node:
    return y * (g - _total(g * y, axes))


@Composite
@rounded_once
def log_softmax(x: Node, *, axes: Axes) -> Node:
    """The log of a softmax. The maximum's own 1 stays out of the sum, whose rest it would swamp."""
    shifted = _minus_max(x, axes)
    is_max = e.equal(shifted, 0)
    ties = sum_(e.cast(is_max, dtype=x.dtype), axes=axes) - 1
    rest = sum_(e.where(is_max, 0, e.exp(shifted)), axes=axes)
    return shifted - spread(e.log1p(rest + ties), x, axes)


@log_softmax.derivative
@rounded_once
def _(g: Node, y: Node, x: Node, *, axes: Axes) -> Node:
    return g - e.exp(y) * _total(g, axes)


def _is_label(logits: Node, labels: Node) -> Node:
    last = logits.ndim - 1
    return e.equal(iota(shape=logits.shape, axis=last), spread(labels, logits, (last,)))


@Composite
@rounded_once
def cross_entropy(logits: Node, labels: Node) -> Node:
    """The loss of each row of `logits`, for checked int64 labels."""
    axes = (logits.ndim - 1,)
    shifted = _minus_max(logits, axes)
    picked = sum_(e.where(_is_label(logits, labels), shifted, 0), axes=axes)
    return e.log(sum_(e.exp(shifted), axes=axes)) - picked


@cross_entropy.derivative
@rounded_once
def _(g: Node, y: Node, logits: Node, labels: Node) -> Node:
    axes = (logits.ndim - 1,)
    chances = softmax(logits, axes=axes)
    return spread(g, logits, axes) * e.where(_is_label(logits, labels), chances - 1, chances)
