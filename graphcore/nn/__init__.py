"""Layers, activations and losses, with PyTorch's names, layouts and initialisation."""

from graphcore.nn.activations import ReLU, log_softmax, relu, sigmoid, softmax
from graphcore.nn.linear import Linear, linear
from graphcore.nn.losses import cross_entropy
from graphcore.nn.module import Module, Sequential

__all__ = [
    "Linear",
    "Module",
    "ReLU",
    "Sequential",
    "cross_entropy",
    "linear",
    "log_softmax",
    "relu",
    "sigmoid",
    "softmax",
]
