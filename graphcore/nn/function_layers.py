"""The layers that have no variables: activations, pools and changes of shape."""

from __future__ import annotations

from typing import Any

from graphcore.language.functions.arguments import one_axis
from graphcore.language.functions.elementwise import tanh
from graphcore.language.functions.naming import named
from graphcore.language.functions.operands import unwrap
from graphcore.language.functions.shapes import flatten
from graphcore.language.tensor import Tensor
from graphcore.nn import activations, pooling
from graphcore.nn.construction import FunctionLayer

__all__ = [
    "ELU",
    "GELU",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "Flatten",
    "Hardswish",
    "Identity",
    "LeakyReLU",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Mish",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "Unflatten",
]


def _unchanged(x: Any) -> Any:
    return +x if isinstance(x, Tensor) else x


def _flattened(x: Tensor, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    return named("Flatten", flatten)(x, start_dim, end_dim)


def _unflattened(x: Tensor, dim: int, unflattened_size: Any) -> Tensor:
    axis = one_axis("Unflatten", unwrap("Unflatten", x), dim)
    sizes = x.graph.zeros([x.shape[axis]], x.dtype).reshape(unflattened_size).shape
    return x.reshape((*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


class Flatten(FunctionLayer, of=_flattened):
    """Merges the axes from `start_dim` to `end_dim`: by default, all but the batch."""


class Unflatten(FunctionLayer, of=named("Unflatten", _unflattened)):
    """Splits the axis `dim` into axes of the sizes `unflattened_size`, of which one may be -1."""


class Identity(FunctionLayer, of=_unchanged):
    """Gives the value of its input."""


class Tanh(FunctionLayer, of=tanh): ...


class ReLU(FunctionLayer, of=activations.relu): ...


class ReLU6(FunctionLayer, of=activations.relu6): ...


class LeakyReLU(FunctionLayer, of=activations.leaky_relu): ...


class ELU(FunctionLayer, of=activations.elu): ...


class GELU(FunctionLayer, of=activations.gelu): ...


class SiLU(FunctionLayer, of=activations.silu): ...


class Mish(FunctionLayer, of=activations.mish): ...


class Hardswish(FunctionLayer, of=activations.hardswish): ...


class Sigmoid(FunctionLayer, of=activations.sigmoid): ...


class Softplus(FunctionLayer, of=activations.softplus): ...


class Softmax(FunctionLayer, of=activations.softmax): ...


class LogSoftmax(FunctionLayer, of=activations.log_softmax): ...


class MaxPool1d(FunctionLayer, of=pooling.max_pool1d, by_name="ceil_mode"): ...


class MaxPool2d(FunctionLayer, of=pooling.max_pool2d, by_name="ceil_mode"): ...


class MaxPool3d(FunctionLayer, of=pooling.max_pool3d, by_name="ceil_mode"): ...


class AvgPool1d(FunctionLayer, of=pooling.avg_pool1d): ...


class AvgPool2d(FunctionLayer, of=pooling.avg_pool2d): ...


class AvgPool3d(FunctionLayer, of=pooling.avg_pool3d): ...


class AdaptiveMaxPool1d(FunctionLayer, of=pooling.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(FunctionLayer, of=pooling.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(FunctionLayer, of=pooling.adaptive_max_pool3d): ...


class AdaptiveAvgPool1d(FunctionLayer, of=pooling.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(FunctionLayer, of=pooling.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(FunctionLayer, of=pooling.adaptive_avg_pool3d): ...
