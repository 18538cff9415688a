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


class Tanh(FunctionLayer, of=tanh):
    """`tanh` as a layer."""


class ReLU(FunctionLayer, of=activations.relu):
    """`relu` as a layer."""


class ReLU6(FunctionLayer, of=activations.relu6):
    """`relu6` as a layer."""


class LeakyReLU(FunctionLayer, of=activations.leaky_relu):
    """`leaky_relu` as a layer."""


class ELU(FunctionLayer, of=activations.elu):
    """`elu` as a layer."""


class GELU(FunctionLayer, of=activations.gelu):
    """`gelu` as a layer."""


class SiLU(FunctionLayer, of=activations.silu):
    """`silu` as a layer."""


class Mish(FunctionLayer, of=activations.mish):
    """`mish` as a layer."""


class Hardswish(FunctionLayer, of=activations.hardswish):
    """`hardswish` as a layer."""


class Sigmoid(FunctionLayer, of=activations.sigmoid):
    """`sigmoid` as a layer."""


class Softplus(FunctionLayer, of=activations.softplus):
    """`softplus` as a layer."""


class Softmax(FunctionLayer, of=activations.softmax):
    """`softmax` as a layer."""


class LogSoftmax(FunctionLayer, of=activations.log_softmax):
    """`log_softmax` as a layer."""


class MaxPool1d(FunctionLayer, of=pooling.max_pool1d, by_name="ceil_mode"):
    """`max_pool1d` as a layer."""


class MaxPool2d(FunctionLayer, of=pooling.max_pool2d, by_name="ceil_mode"):
    """`max_pool2d` as a layer."""


class MaxPool3d(FunctionLayer, of=pooling.max_pool3d, by_name="ceil_mode"):
    """`max_pool3d` as a layer."""


class AvgPool1d(FunctionLayer, of=pooling.avg_pool1d):
    """`avg_pool1d` as a layer."""


class AvgPool2d(FunctionLayer, of=pooling.avg_pool2d):
    """`avg_pool2d` as a layer."""


class AvgPool3d(FunctionLayer, of=pooling.avg_pool3d):
    """`avg_pool3d` as a layer."""


class AdaptiveMaxPool1d(FunctionLayer, of=pooling.adaptive_max_pool1d):
    """`adaptive_max_pool1d` as a layer."""


class AdaptiveMaxPool2d(FunctionLayer, of=pooling.adaptive_max_pool2d):
    """`adaptive_max_pool2d` as a layer."""


class AdaptiveMaxPool3d(FunctionLayer, of=pooling.adaptive_max_pool3d):
    """`adaptive_max_pool3d` as a layer."""


class AdaptiveAvgPool1d(FunctionLayer, of=pooling.adaptive_avg_pool1d):
    """`adaptive_avg_pool1d` as a layer."""


class AdaptiveAvgPool2d(FunctionLayer, of=pooling.adaptive_avg_pool2d):
    """`adaptive_avg_pool2d` as a layer."""


class AdaptiveAvgPool3d(FunctionLayer, of=pooling.adaptive_avg_pool3d):
    """`adaptive_avg_pool3d` as a layer."""
