"""Activation functions."""

from __future__ import annotations

from graphcore.errors import UsageError
from graphcore.ir import Node, ops
from graphcore.language.functions.arguments import Axes, choice, many_axes, number
from graphcore.language.functions.elementwise import logaddexp
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import floating, unwrap
from graphcore.language.tensor import Tensor

__all__ = [
    "elu",
    "gelu",
    "hardswish",
    "leaky_relu",
    "log_softmax",
    "mish",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]


def _floats(op: str, x: Tensor) -> Node:
    node = unwrap(op, x)
    return ops.converted(node, floating(node.dtype))


def _wide(op: str, x: Tensor) -> Node:
    """Converts `x` to the dtype that it computes in, so that a formula rounds only once."""
    return ops.upcast(_floats(op, x))


def _rounded(result: Node, like: Tensor) -> Tensor:
    return like.graph.core.wrap(ops.converted(result, floating(like.dtype)))


@operation
def relu(x: Tensor) -> Tensor:
    """Returns `maximum(x, 0)`, with a gradient of 0 at 0."""
    node = ops.relu(unwrap("relu", x))
    return x.graph.core.wrap(node)


def _between(x: Node, low: float, high: float) -> Node:
    """Clips `x`, with a gradient of 0 at both ends."""
    return ops.where(x <= low, low, ops.where(x >= high, high, x))


@operation
def relu6(x: Tensor) -> Tensor:
    """Clips `x` to between 0 and 6."""
    return _rounded(_between(_floats("relu6", x), 0, 6), x)


@operation
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """Returns `x` above 0, and `negative_slope * x` elsewhere."""
    node, slope = _wide("leaky_relu", x), number("leaky_relu", "negative_slope", negative_slope)
    return _rounded(ops.where(node > 0, node, node * slope), x)


@operation
def hardswish(x: Tensor) -> Tensor:
    """Returns `x * relu6(x + 3) / 6`."""
    node = _wide("hardswish", x)
    return _rounded(node * ((_between(node, -3, 3) + 3) / 6), x)


@operation
def softplus(x: Tensor, beta: float = 1.0) -> Tensor:
    """Returns `log(1 + exp(beta * x)) / beta`, which does not overflow."""
    node, beta = _wide("softplus", x), number("softplus", "beta", beta)
    if beta == 0:
        raise UsageError("softplus: beta cannot be 0")
    return _rounded(logaddexp(x.graph.core.wrap(node * beta), 0).node / beta, x)


@operation
def mish(x: Tensor) -> Tensor:
    """Returns `x * tanh(softplus(x))`."""
    node = _wide("mish", x)
    return _rounded(node * ops.tanh(softplus(x.graph.core.wrap(node)).node), x)


@operation
def sigmoid(x: Tensor) -> Tensor:
    """Returns `1 / (1 + exp(-x))`."""
    return _rounded(ops.sigmoid(_floats("sigmoid", x)), x)


@operation
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """Returns `x` times the standard normal CDF of `x`, or its `"tanh"` approximation."""
    kind = choice("gelu", "approximate", approximate, ["none", "tanh"])
    return _rounded(ops.gelu(_floats("gelu", x), tanh=kind == "tanh"), x)


@operation
def silu(x: Tensor) -> Tensor:
    """Returns `x * sigmoid(x)`."""
    return _rounded(ops.silu(_floats("silu", x)), x)


@operation
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """Returns `x` above 0, and `alpha * (exp(x) - 1)` elsewhere."""
    return _rounded(ops.elu(_floats("elu", x), alpha=number("elu", "alpha", alpha)), x)


@operation
def softmax(x: Tensor, axis: Axes = -1) -> Tensor:
    """Returns `exp(x)`, scaled to sum to 1 over `axis`."""
    node = _floats("softmax", x)
    axes = tuple(sorted(many_axes("softmax", node, axis)))
    return x.graph.core.wrap(ops.softmax(node, axes=axes))


@operation
def log_softmax(x: Tensor, axis: Axes = -1) -> Tensor:
    """Returns `log(softmax(x))`, without its underflow."""
    node = _floats("log_softmax", x)
    axes = tuple(sorted(many_axes("log_softmax", node, axis)))
    return x.graph.core.wrap(ops.log_softmax(node, axes=axes))
