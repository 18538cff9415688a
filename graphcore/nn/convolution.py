"""Convolutions and their transposes, with PyTorch's arguments and weight layouts."""

from __future__ import annotations

from functools import partial

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Node, Shape, Size, dims, ops
from graphcore.ir.dtypes import BOOL
from graphcore.ir.ops.movement import replaced
from graphcore.language.autocast import autocast_product
from graphcore.language.functions.arguments import choice, integer
from graphcore.language.functions.operands import (
    Operand,
    common_size,
    graph_of,
    may_match,
    promoted,
)
from graphcore.language.functions.padding import Widths, zero_padded
from graphcore.language.tensor import Tensor
from graphcore.nn.spatial import PerAxis, checked_signal, fitting, for_each_rank, integers, spans

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


def _operands(
    op: str, rank: int, x: Operand, weight: Operand, bias: Operand
) -> tuple[Node, Node, Node | None]:
    data, kernel, *rest = promoted(op, [x, weight] if bias is None else [x, weight, bias])
    if data.dtype == BOOL:
        raise DTypeError(f"{op}: needs numbers, but got {data.spec} and {kernel.spec}")
    if kernel.ndim != rank + 2:
        raise ShapeError(f"{op}: the weight must have {rank + 2} axes, but is {kernel.spec}")
    for size in kernel.shape[2:]:
        kernel = ops.requiring(kernel, 1, size, f"{op}: the weight {kernel.spec} has no taps")
    return checked_signal(op, data, rank), kernel, rest[0] if rest else None


def _grouped(op: str, x: Node, weight: Node, groups: int, transposed: bool) -> tuple[Node, Node]:
    """Gives both an axis for the groups before their channels, if there are several."""
    axis = x.ndim - weight.ndim + 1
    channels = weight.shape[0] if transposed else weight.shape[1] * groups
    misfit = f"{op}: the weight {weight.spec}, with groups={groups},"
    if common_size([x.shape[axis], channels]) is None:
        raise ShapeError(f"{misfit} takes {channels} channels, but {x.spec} has {x.shape[axis]}")
    x = ops.conformed(x, replaced(x.shape, axis, channels), op)
    if groups == 1:
        return x, weight
    complaint = f"{misfit} has a first axis that does not divide into them"
    weight = ops.requiring(weight, weight.shape[0] % groups, 0, complaint)
    weight = ops.reshaped(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    x = ops.reshaped(x, (*x.shape[:axis], groups, channels // groups, *x.shape[axis + 1 :]))
    return x, weight


def _finished(op: str, y: Node, batch: Shape, rank: int, bias: Node | None) -> Node:
    """Merges the groups of `y` back into channels, and adds the bias."""
    channels = dims.product(y.shape[len(batch) : -rank])
    y = ops.reshaped(y, (*batch, channels, *y.shape[-rank:]))
    if bias is None:
        return y
    if not may_match(bias.shape, (channels,)):
        raise ShapeError(f"{op}: the bias must have the shape [{channels}], but is {bias.spec}")
    column = ops.reshaped(ops.conformed(bias, (channels,), op), (channels, *[1] * rank))
    return y + ops.broadcasted(ops.converted(column, y.dtype), y.shape)


def padding_widths(op: str, padding: PerAxis | str, reach: Shape, steps: tuple[int, ...]) -> Widths:
    if not isinstance(padding, str):
        return [(width, width) for width in integers(op, "the padding", padding, len(reach), 0)]
    if choice(op, "padding by name", padding, ["same", "valid"]) == "valid":
        return [(0, 0)] * len(reach)
    if max(steps) > 1:
        raise UsageError(f'{op}: padding="same" needs a stride of 1, not {list(steps)}')
    return [((span - 1) // 2, span - 1 - (span - 1) // 2) for span in reach]


def _conv(
    op: str,
    rank: int,
    x: Operand,
    weight: Operand,
    bias: Operand = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Slides `weight`, `(out, in / groups, *kernel)`, over `x`, `([batch,] in, *size)`.

    `padding` is how many zeros go on both sides, or "same" or "valid".
    """
    data, kernel, offset = _operands(op, rank, x, weight, bias)
    steps = integers(op, "the stride", stride, rank)
    gaps = integers(op, "the dilation", dilation, rank)
    batch, sizes = data.shape[: -rank - 1], kernel.shape[2:]
    widths = padding_widths(op, padding, spans(sizes, gaps), steps)
    data = fitting(op, data, widths, spans(sizes, gaps))
    data, kernel = _grouped(op, data, kernel, integer(op, "groups", groups, 1), False)
    y = autocast_product(
        partial(ops.convolve, steps=steps, dilations=gaps), zero_padded(data, widths), kernel
    )
    return graph_of(op, [x, weight, bias]).core.wrap(_finished(op, y, batch, rank, offset))


def _cropped(op: str, y: Node, axis: int, margin: int, extra: int) -> Node:
    """Crops a `margin` from both ends of `axis`, and then makes it `extra` longer."""
    length: Size = y.shape[axis] - 2 * margin + extra
    y = ops.requiring(y, 1, length, f"{op}: a padding of {margin} leaves nothing of the result")
    y = ops.padded(y, axis, 0, y.shape[axis] + max(extra - margin, 0))
    return ops.sliced(y, axis, margin, length)


def _conv_transpose(
    op: str,
    rank: int,
    x: Operand,
    weight: Operand,
    bias: Operand = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """Applies the adjoint of a convolution. `weight` is `(in, out / groups, *kernel)`."""
    data, kernel, offset = _operands(op, rank, x, weight, bias)
    steps = integers(op, "the stride", stride, rank)
    gaps = integers(op, "the dilation", dilation, rank)
    margins = integers(op, "the padding", padding, rank, 0)
    extras = integers(op, "output_padding", output_padding, rank, 0)
    if any(extra >= max(pair) for extra, *pair in zip(extras, steps, gaps, strict=True)):
        raise UsageError(
            f"{op}: output_padding, {list(extras)}, must be below the stride or the dilation"
        )
    dtype, batch, reach = data.dtype, data.shape[: -rank - 1], spans(kernel.shape[2:], gaps)
    data, kernel = ops.upcast(data), ops.upcast(kernel)
    data, kernel = _grouped(op, data, kernel, integer(op, "groups", groups, 1), True)

    axes = zip(data.shape[-rank:], steps, reach, strict=True)
    sizes = tuple((n - 1) * step + span for n, step, span in axes)
    y = autocast_product(lambda a, b: ops.deconvolved(a, b, steps, gaps, sizes), data, kernel)
    for axis, crop in enumerate(zip(margins, extras, strict=True), y.ndim - rank):
        y = _cropped(op, y, axis, *crop)
    y = ops.converted(_finished(op, y, batch, rank, offset), dtype)
    return graph_of(op, [x, weight, bias]).core.wrap(y)


conv1d, conv2d, conv3d = for_each_rank("conv", _conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = for_each_rank(
    "conv_transpose", _conv_transpose
)
