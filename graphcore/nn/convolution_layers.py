"""The layers that own a convolution's weight and bias."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

from graphcore.errors import UsageError
from graphcore.language.functions.arguments import choice, flag, integer
from graphcore.language.functions.operands import unwrap
from graphcore.language.functions.padding import pad
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.nn import convolution, initial
from graphcore.nn.construction import Layer
from graphcore.nn.spatial import PerAxis, checked_signal, integers, spans

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_OP = "conv"

_PADDING_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}
"""NumPy's name for each of PyTorch's."""


class _ConvBase(Layer):
    """What both kinds share. The weight and the bias start uniform in ±1/√fan_in."""

    _rank: ClassVar[int]

    def __init_subclass__(cls, rank: int = 0, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if rank:
            cls._rank = rank

    def _set_sizes(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis,
        dilation: PerAxis,
        groups: int,
    ) -> None:
        self.in_channels = integer(_OP, "in_channels", in_channels, 1)
        self.out_channels = integer(_OP, "out_channels", out_channels, 1)
        self.kernel_size = integers(_OP, "the kernel size", kernel_size, self._rank)
        self.stride = integers(_OP, "the stride", stride, self._rank)
        self.dilation = integers(_OP, "the dilation", dilation, self._rank)
        self.groups = integer(_OP, "groups", groups, 1)
        if in_channels % groups or out_channels % groups:
            raise UsageError(
                f"{_OP}: groups, {groups}, must divide both in_channels, {in_channels}, and "
                f"out_channels, {out_channels}"
            )

    def _make_weights(self, g: Graph, first: int, second: int, bias: bool, dtype: Any) -> None:
        shape = (first, second // self.groups, *self.kernel_size)
        fan_in = math.prod(shape[1:])
        self.weight = initial.by_fan_in(g, "conv.weight", shape, fan_in, dtype)
        self.bias: Tensor | None = None
        if flag(_OP, "bias", bias):
            self.bias = initial.by_fan_in(g, "conv.bias", (self.out_channels,), fan_in, dtype)


class _Conv(_ConvBase):
    def __init__(
        self,
        g: Graph,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: Any = None,
    ) -> None:
        self._set_sizes(in_channels, out_channels, kernel_size, stride, dilation, groups)
        reach = spans(self.kernel_size, self.dilation)
        self._widths = convolution.padding_widths(_OP, padding, reach, self.stride)
        self.padding = padding
        self.padding_mode = choice(_OP, "padding_mode", padding_mode, _PADDING_MODES)
        self._make_weights(g, self.out_channels, self.in_channels, bias, dtype)

    def forward(self, x: Tensor) -> Tensor:
        op, padding = f"conv{self._rank}d", self.padding
        if self.padding_mode != "zeros":
            lead = checked_signal(op, unwrap(op, x), self._rank).ndim - self._rank
            x = pad(x, [*[(0, 0)] * lead, *self._widths], _PADDING_MODES[self.padding_mode])
            padding = 0
        conv: Callable[..., Tensor] = getattr(convolution, op)
        return conv(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_ConvBase):
    def __init__(
        self,
        g: Graph,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        dtype: Any = None,
    ) -> None:
        self._set_sizes(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = integers(_OP, "the padding", padding, self._rank, 0)
        self.output_padding = integers(_OP, "output_padding", output_padding, self._rank, 0)
        self._make_weights(g, self.in_channels, self.out_channels, bias, dtype)

    def forward(self, x: Tensor) -> Tensor:
        conv: Callable[..., Tensor] = getattr(convolution, f"conv_transpose{self._rank}d")
        options = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return conv(x, self.weight, self.bias, *options)


class Conv1d(_Conv, rank=1):
    """`conv1d` with a weight of `(out_channels, in_channels / groups, *kernel_size)`."""


class Conv2d(_Conv, rank=2):
    """`conv2d` with a weight of `(out_channels, in_channels / groups, *kernel_size)`."""


class Conv3d(_Conv, rank=3):
    """`conv3d` with a weight of `(out_channels, in_channels / groups, *kernel_size)`."""


class ConvTranspose1d(_ConvTranspose, rank=1):
    """`conv_transpose1d` with a weight of `(in_channels, out_channels / groups, *kernel_size)`."""


class ConvTranspose2d(_ConvTranspose, rank=2):
    """`conv_transpose2d` with a weight of `(in_channels, out_channels / groups, *kernel_size)`."""


class ConvTranspose3d(_ConvTranspose, rank=3):
    """`conv_transpose3d` with a weight of `(in_channels, out_channels / groups, *kernel_size)`."""
