"""Activation functions, and the layers that apply them."""

from __future__ import annotations

from graphcore.functions.operands import Axes, floating, many_axes, unwrap
from graphcore.ir import Node, ops
from graphcore.nn.module import Module
from graphcore.tensor import Tensor


def _floats(op: str, x: Tensor) -> Node:
    node = unwrap(op, x)
    return ops.converted(node, floating(node.dtype))


def relu(x: Tensor) -> Tensor:
    """`maximum(x, 0)`, with a gradient of 0 at 0."""
    node = ops.relu(unwrap("relu", x))
    return x.graph._wrap(node)


def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    node = ops.sigmoid(_floats("sigmoid", x))
    return x.graph._wrap(node)


def softmax(x: Tensor, axis: Axes = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 over `axis`."""
    node = _floats("softmax", x)
    return x.graph._wrap(ops.softmax(node, axes=tuple(sorted(many_axes("softmax", node, axis)))))


def log_softmax(x: Tensor, axis: Axes = -1) -> Tensor:
    """`log(softmax(x))`, without its underflow."""
    node = _floats("log_softmax", x)
    axes = tuple(sorted(many_axes("log_softmax", node, axis)))
    return x.graph._wrap(ops.log_softmax(node, axes=axes))


class ReLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return relu(x)
