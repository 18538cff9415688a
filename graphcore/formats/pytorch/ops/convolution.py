"""Convolutions of any rank, and their transposes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcore import nn
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.language.tensor import Tensor

RULES = Rules()

_PLAIN: list[Callable[..., Tensor]] = [nn.conv1d, nn.conv2d, nn.conv3d]
_TRANSPOSED: list[Callable[..., Tensor]] = [
    nn.conv_transpose1d,
    nn.conv_transpose2d,
    nn.conv_transpose3d,
]


@RULES.op("convolution")
def convolution(ctx: Context, x: Tensor, weight: Tensor, bias: Tensor | None, *how: Any) -> Tensor:
    names = ["stride", "padding", "dilation", "groups"] + ["output_padding"] * ctx["transposed"]
    function = (_TRANSPOSED if ctx["transposed"] else _PLAIN)[weight.ndim - 3]
    return function(x, weight, bias, **{name: ctx.fixed(name) for name in names})


@RULES.op("convolution_backward")
def convolution_backward(ctx: Context, g: Tensor, x: Tensor, w: Tensor, *how: Any) -> list[Tensor]:
    gradients = ctx.pulled_back(lambda x, w: convolution(ctx, x, w, None), [x, w], [g])
    return [*gradients, g.sum((0, *range(2, g.ndim)))]
