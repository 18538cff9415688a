"""Convolutions and their transposes."""

from __future__ import annotations

from functools import partial

from graphcore import nn
from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.operands import along, conformed, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx import integers
from graphcore.formats.onnx.context import Context, with_length
from graphcore.formats.onnx.integers import Steps
from graphcore.formats.onnx.ops.windows import Windows, read_windows, spatial_rank
from graphcore.ir import dims
from graphcore.language import functions as fn
from graphcore.language.functions.operands import common_size
from graphcore.language.tensor import Tensor

RULES = Rules()


def _windows(ctx: Context, x: Tensor, weight: Tensor) -> Windows:
    if (rank := spatial_rank(x)) > 3:
        raise UnsupportedError(f"{rank} spatial axes are not supported")
    pairs = zip(ctx["kernel_shape"] or (), weight.shape[2:], strict=False)
    if any(common_size(pair) is None for pair in pairs):
        raise FormatError(f"kernel_shape, {ctx['kernel_shape']}, is not that of {weight.spec}")
    return read_windows(ctx, rank, weight.shape[2:])


@RULES.op("Conv")
def conv(ctx: Context, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    windows, pair = _windows(ctx, x, weight), integers.dequantized_pair(ctx, x, weight)
    is_short = integers.is_at_most(dims.product(weight.shape[1:]), integers.MAX_TERMS)
    if pair and is_short and pair[1].has_scales_along(0):
        (left, scale), (right, scales) = pair
        scales = along((scale * scales).ravel(), 1, x.ndim)
        y = integers.times_scale(ctx, conv_of_steps(ctx, left, right), scales)
        return y if bias is None else y + along(conformed(ctx.op, bias, y.shape[1:2]), 1, x.ndim)
    widths = windows.widths(x.shape[2:])
    padding = [before for before, after in widths if isinstance(before, int) and before == after]
    if len(padding) < len(widths):
        x, padding = fn.pad(x, [(0, 0), (0, 0), *widths]), [0]
    function = (nn.conv1d, nn.conv2d, nn.conv3d)[x.ndim - 3]
    return function(x, weight, bias, windows.steps, padding, windows.dilations, ctx["group"])


def conv_of_steps(ctx: Context, x: Steps, weight: Steps) -> Tensor:
    """Convolves quantised tensors, in int32."""
    windows = _windows(ctx, x.values, weight.values)
    function = (nn.conv1d, nn.conv2d, nn.conv3d)[x.values.ndim - 3]
    slide = partial(function, stride=windows.steps, dilation=windows.dilations, groups=ctx["group"])
    return integers.convolve(x, weight, windows.widths(x.values.shape[2:]), slide)


@RULES.op("ConvTranspose")
def conv_transpose(ctx: Context, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Computes the unpadded result, and then crops or extends it at each end."""
    windows, rank = _windows(ctx, x, weight), x.ndim - 2
    function = (nn.conv_transpose1d, nn.conv_transpose2d, nn.conv_transpose3d)[rank - 1]
    y = function(x, weight, None, windows.steps, 0, 0, ctx["group"], windows.dilations)
    extras = with_length("output_padding", ctx["output_padding"] or [0] * rank, rank)
    lengths = ctx["output_shape"] and with_length("output_shape", ctx["output_shape"][-rank:], rank)
    for at, axis in enumerate(range(2, x.ndim)):
        whole, (before, after) = y.shape[axis] + extras[at], windows.pads[at]
        length = whole - before - after
        if lengths or windows.same:
            length = lengths[at] if lengths else x.shape[axis] * windows.steps[at]
            before, _ = windows.split_padding(dims.maximum(whole - length, 0))
        beyond = dims.maximum(before + length - y.shape[axis], 0)
        y = fn.pad(y, [(0, beyond if other == axis else 0) for other in range(y.ndim)])
        y = sliced(y, axis, before, length)
    return y if bias is None else y + along(bias, 1, y.ndim)
