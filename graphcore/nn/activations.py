"""Activation functions, and the layers that apply them."""

from __future__ import annotations

from graphcore.functions.arguments import Axes, choice, many_axes, number
from graphcore.functions.naming import operation
from graphcore.functions.operands import floating, unwrap
from graphcore.ir import Node, ops
from graphcore.nn.module import Module
from graphcore.tensor import Tensor


def _floats(op: str, x: Tensor) -> Node:
    node = unwrap(op, x)
    return ops.converted(node, floating(node.dtype))


@operation
def relu(x: Tensor) -> Tensor:
    """`maximum(x, 0)`, with a gradient of 0 at 0."""
    node = ops.relu(unwrap("relu", x))
    return x.graph._wrap(node)


@operation
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    node = ops.sigmoid(_floats("sigmoid", x))
    return x.graph._wrap(node)


@operation
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution's cumulative function, or its `"tanh"` approximation."""
    kind = choice("gelu", "approximate", approximate, ["none", "tanh"])
    node = ops.gelu(_floats("gelu", x), tanh=kind == "tanh")
    return x.graph._wrap(node)


@operation
def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    node = ops.silu(_floats("silu", x))
    return x.graph._wrap(node)


@operation
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` above 0, and `alpha * (exp(x) - 1)` elsewhere."""
    node = ops.elu(_floats("elu", x), alpha=number("elu", "alpha", alpha))
    return x.graph._wrap(node)


@operation
def softmax(x: Tensor, axis: Axes = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 over `axis`."""
    node = _floats("softmax", x)
    return x.graph._wrap(ops.softmax(node, axes=tuple(sorted(many_axes("softmax", node, axis)))))


@operation
def log_softmax(x: Tensor, axis: Axes = -1) -> Tensor:
    """`log(softmax(x))`, without its underflow."""
    node = _floats("log_softmax", x)
    axes = tuple(sorted(many_axes("log_softmax", node, axis)))
    return x.graph._wrap(ops.log_softmax(node, axes=axes))


class ReLU(Module):
    """`relu` as a layer."""

    def forward(self, x: Tensor) -> Tensor:
        return relu(x)
