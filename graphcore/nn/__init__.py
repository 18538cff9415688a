"""Layers, activations and losses, with PyTorch's names, layouts and initialisation."""

from graphcore.nn.activations import ReLU, elu, gelu, log_softmax, relu, sigmoid, silu, softmax
from graphcore.nn.attention import attention
from graphcore.nn.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from graphcore.nn.dropout import dropout
from graphcore.nn.linear import Linear, linear
from graphcore.nn.losses import cross_entropy
from graphcore.nn.module import Module, Sequential
from graphcore.nn.normalization import layer_norm
from graphcore.nn.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from graphcore.nn.resizing import interpolate

__all__ = [
    "Linear",
    "Module",
    "ReLU",
    "Sequential",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "attention",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "dropout",
    "elu",
    "gelu",
    "interpolate",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
]
