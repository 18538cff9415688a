"""Dropout."""

from __future__ import annotations

from graphcore.errors import DTypeError
from graphcore.ir import TensorSpec, dtypes, ops
from graphcore.ir.dtypes import FLOAT32
from graphcore.language.functions import draws
from graphcore.language.functions.arguments import number
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import unwrap
from graphcore.language.tensor import Tensor
from graphcore.nn.construction import Layer
from graphcore.nn.module import Module, is_training

__all__ = ["Dropout", "dropout"]


@operation
def dropout(x: Tensor, p: float = 0.5, training: bool | None = None) -> Tensor:
    """Zeroes each element with probability `p` in training, and divides the rest by `1 - p`.

    `training` has to be given, here or to a module around this. Each call of a program draws a new
    mask.
    """
    node, p = unwrap("dropout", x), number("dropout", "p", p, 0, 1)
    if not dtypes.is_float(x.dtype):
        raise DTypeError(f"dropout: needs floats, but got {x.spec}")
    if not is_training("dropout", training) or p == 0:
        return x
    kept = draws.uniform(x.graph, "dropout", TensorSpec(x.shape, FLOAT32)) >= p
    scaled = ops.upcast(node) * (1 / (1 - p) if p < 1 else 0)
    return x.graph.core.wrap(ops.where(kept, ops.converted(scaled, x.dtype), 0))


def dropped(layer: Module, x: Tensor, p: float) -> Tensor:
    """Applies dropout inside a larger layer, which needs a mode only if `p` is above 0."""
    return dropout(x, p, layer.training) if p else x


class Dropout(Layer):
    """`dropout` as a layer."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = number("Dropout", "p", p, 0, 1)

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)
