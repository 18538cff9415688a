"""The fully connected layer."""

from __future__ import annotations

from typing import Any

from graphcore.errors import ShapeError
from graphcore.ir import ops
from graphcore.ir.ops.contraction import LETTERS
from graphcore.language.autocast import autocast_product
from graphcore.language.functions.arguments import flag, integer
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import (
    Operand,
    common_size,
    graph_of,
    promoted,
    stretched,
)
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.nn import initial
from graphcore.nn.construction import Layer

__all__ = ["Linear", "linear"]


@operation
def linear(x: Operand, weight: Operand, bias: Operand = None) -> Tensor:
    """Returns `x @ weight.T + bias`, for a weight of shape `(out, in)`."""
    operands = [x, weight] if bias is None else [x, weight, bias]
    data, matrix, *offsets = promoted("linear", operands)
    if matrix.ndim != 2 or not data.ndim or common_size([data.shape[-1], matrix.shape[1]]) is None:
        raise ShapeError(
            f"linear: cannot apply the weight {matrix.spec} to {data.spec}: "
            "their last sizes must be the same"
        )
    data = ops.conformed(data, (*data.shape[:-1], matrix.shape[1]), "linear")
    batch = LETTERS[2 : data.ndim + 1]
    result = autocast_product(
        lambda a, b: ops.contracted(a, batch + "a", b, "ba", batch + "b"), data, matrix
    )
    for offset in offsets:
        result = result + stretched("linear", offset, result.shape)
    return graph_of("linear", operands).core.wrap(result)


class Linear(Layer):
    """An affine map of the last axis. Its weight and bias start uniform in ±1/√in_features."""

    def __init__(
        self,
        g: Graph,
        in_features: int,
        out_features: int,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        self.in_features = integer("Linear", "in_features", in_features, 0)
        self.out_features = integer("Linear", "out_features", out_features, 0)
        shape = (out_features, in_features)
        self.weight = initial.by_fan_in(g, "linear.weight", shape, in_features, dtype)
        self.bias: Tensor | None = None
        if flag("Linear", "bias", bias):
            self.bias = initial.by_fan_in(g, "linear.bias", shape[:1], in_features, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
