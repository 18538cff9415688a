"""Max, average and adaptive pooling, with PyTorch's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from graphcore.errors import UsageError
from graphcore.ir import Node, Shape, Size, TensorSpec, dims, dtypes, ops
from graphcore.ir.dtypes import BOOL, INT64
from graphcore.ir.ops.neural import averaged
from graphcore.ir.ops.reductions import attains
from graphcore.language.functions.arguments import count_of, flag, integer
from graphcore.language.functions.gathering import taken
from graphcore.language.functions.operands import floating, size_filled, unwrap
from graphcore.language.functions.padding import Widths, zero_padded
from graphcore.language.tensor import Tensor
from graphcore.nn.spatial import (
    PerAxis,
    checked_signal,
    fitting,
    for_each_axis,
    for_each_rank,
    integers,
    spans,
    windowed,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]

Window = tuple[Shape, tuple[int, ...], tuple[int, ...]]
"""Its sizes, strides and dilations."""


class Pool(NamedTuple):
    """The elements that each result is pooled from."""

    values: Node
    axes: tuple[int, ...]
    """The axes of `values` that run within a window."""
    counted: Node | None
    """Which elements count, if not all do. It broadcasts to `values`."""

    def greatest(self) -> Node:
        masks = [] if self.counted is None else [ops.broadcasted(self.counted, self.values.shape)]
        return ops.first_max(self.values, *masks, axes=self.axes)

    def first_greatest(self, places: Node) -> Node:
        """Returns, for each window, the least of `places` at which its greatest element lies."""
        winners = attains(self.values, ops.spread(self.greatest(), self.values, self.axes))
        if self.counted is not None:
            winners &= ops.broadcasted(self.counted, winners.shape)
        places = ops.broadcasted(places, winners.shape)
        return ops.min_(ops.where(winners, places, dtypes.extremes(INT64)[1]), axes=self.axes)

    def average(self, divisor: int | None = None) -> Node:
        """Averages each window. The elements that do not count must be zeros."""
        dtype = floating(self.values.dtype)
        values = ops.converted(self.values, dtypes.compute_dtype(dtype))
        if divisor is not None:
            return ops.converted(ops.sum_(values, axes=self.axes) / divisor, dtype)
        if self.counted is None:
            return ops.converted(averaged(values, self.axes), dtype)
        total, lead = ops.sum_(values, axes=self.axes), values.ndim - self.counted.ndim
        ones = ops.cast(self.counted, dtype=values.dtype)
        counts = ops.sum_(ones, axes=tuple(axis - lead for axis in self.axes))
        return ops.converted(total / ops.broadcasted(counts, total.shape), dtype)


def _sliding(
    op: str,
    x: Tensor,
    rank: int,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
    count_padding: bool = False,
) -> Pool:
    node = checked_signal(op, unwrap(op, x), rank)
    sizes = integers(op, "the kernel size", kernel_size, rank)
    steps = sizes if stride is None else integers(op, "the stride", stride, rank)
    gaps = integers(op, "the dilation", dilation, rank)
    margins = integers(op, "the padding", padding, rank, 0)
    if any(margin * 2 > size for margin, size in zip(margins, sizes, strict=True)):
        raise UsageError(f"{op}: the padding, {padding}, is over half the kernel, {kernel_size}")
    pads, ceil_mode = [(margin, margin) for margin in margins], flag(op, "ceil_mode", ceil_mode)
    return sliding_pool(op, node, (sizes, steps, gaps), pads, ceil_mode, count_padding)


def sliding_pool(
    op: str,
    x: Node,
    window: Window,
    pads: Widths,
    ceil_mode: bool,
    count_padding: bool,
    shortfalls: Sequence[Size] = (),
) -> Pool:
    """Returns the windows over the last axes of `x`, whose padding may be uneven.

    `shortfalls` say how far past the padding a first window may go.
    """
    sizes, steps, gaps = window
    lengths, reach = x.shape[-len(sizes) :], spans(sizes, gaps)
    axes = zip(lengths, reach, steps, pads, strict=True)
    overhangs: Sequence[Size] = [_overhang(*axis) if ceil_mode else 0 for axis in axes]
    overhangs = [*map(dims.maximum, overhangs, shortfalls)] or overhangs
    x = fitting(op, x, _with_overhangs(pads, overhangs), reach)
    padded = [n + sum(pad) for n, pad in zip(lengths, pads, strict=True)]
    sizes, steps, overhangs = zip(*map(_trimmed, padded, overhangs, *window), strict=True)
    widths, trimmed = _with_overhangs(pads, overhangs), (sizes, steps, gaps)
    values = windowed(x, widths, *trimmed)

    if count_padding:
        lengths, widths = tuple(padded), [(0, extra) for extra in overhangs]
    real = ops.filled(TensorSpec(lengths, BOOL), True)
    counted = None if zero_padded(real, widths) is real else windowed(real, widths, *trimmed)
    return Pool(values, tuple(range(x.ndim, values.ndim)), counted)


def _with_overhangs(pads: Widths, overhangs: Sequence[Size]) -> Widths:
    return [(a, b + extra) for (a, b), extra in zip(pads, overhangs, strict=True)]


def _trimmed(
    length: Size, overhang: Size, size: Size, step: int, gap: int
) -> tuple[Size, int, Size]:
    """Cuts a lone window down to the axis. Some models pool a whole image with a huge one.

    Returns its size, its stride and its overhang.
    """
    if isinstance(length, int) and isinstance(overhang, int) and isinstance(size, int):
        span = (size - 1) * gap + 1
        if 0 < length < span and length + overhang - span < step:
            return (length - 1) // gap + 1, length, 0
    return size, step, overhang


def _overhang(length: Size, span: Size, step: int, pad: tuple[Size, Size]) -> Size:
    """Returns how far past the padding `ceil_mode` lets a last window go, but not start."""
    most = dims.maximum(dims.minimum(step - 1, span - 1 - pad[1]), 0)
    needed = (span - length - sum(pad)) % step
    if isinstance(needed, int) and isinstance(most, int):
        return needed if needed <= most else 0  # Then windows that fit exactly need no mask.
    return most


def _max_pool(
    op: str,
    rank: int,
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Returns the greatest element of each window. Of tied ones, the first gets the gradient."""
    windows = _sliding(op, x, rank, kernel_size, stride, padding, dilation, ceil_mode)
    return x.graph.core.wrap(windows.greatest())


def _avg_pool(
    op: str,
    rank: int,
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Returns the mean of each window. The padding's zeros count, unless told otherwise."""
    with_padding = flag(op, "count_include_pad", count_include_pad)
    windows = _sliding(op, x, rank, kernel_size, stride, padding, 1, ceil_mode, with_padding)
    if divisor_override is not None:
        divisor_override = integer(op, "divisor_override", divisor_override, 1)
    return x.graph.core.wrap(windows.average(divisor_override))


def adaptive_pool(op: str, x: Tensor, rank: int, output_size: Any) -> Pool:
    """Splits each spatial axis in two: the windows, and the places within one."""
    node = checked_signal(op, unwrap(op, x), rank)
    lead, masks = x.ndim - rank, []
    for at, wanted in enumerate(for_each_axis(op, "the output size", output_size, rank)):
        axis, length = lead + 2 * at, x.shape[lead + at]
        count = length if wanted is None else count_of(op, "the output size", wanted, 1)
        node = ops.requiring(node, 1, count, f"{op}: the output size {count} is below 1")
        if length % count == 0:
            halves = count, length // count
            node = ops.reshaped(node, (*node.shape[:axis], *halves, *node.shape[axis + 1 :]))
        else:
            positions, inside = _uneven_windows(length, count)
            node = taken(node, positions, axis)
            masks.append(ops.reshaped(inside, inside.shape + (1, 1) * (rank - 1 - at)))
    axes = tuple(range(lead + 1, node.ndim, 2))
    if not masks:
        return Pool(node, axes, None)
    counted = reduce(ops.and_, (ops.broadcasted(mask, node.shape[lead:]) for mask in masks))
    return Pool(ops.where(ops.broadcasted(counted, node.shape), node, 0), axes, counted)


def _uneven_windows(length: Size, count: Size) -> tuple[Node, Node]:
    """Returns the positions in each window, and a mask of those that are inside it.

    Window `i` runs from `i * length / count` rounded down to the next such rounded up.
    """
    shape = count, dims.ceil_divide(length + count - 1, count)
    window, within = (ops.iota(shape=shape, axis=axis) for axis in (0, 1))
    total, parts = size_filled(shape, length), size_filled(shape, count)
    positions = ops.floor_div(window * total, parts) + within
    return ops.minimum(positions, total - 1), positions * parts < (window + 1) * total


def _adaptive_max(op: str, rank: int, x: Tensor, output_size: Any) -> Tensor:
    """Max-pools to `output_size`, whatever the size of `x`. None keeps an axis as it is."""
    windows = adaptive_pool(op, x, rank, output_size)
    return x.graph.core.wrap(windows.greatest())


def _adaptive_avg(op: str, rank: int, x: Tensor, output_size: Any) -> Tensor:
    """Average-pools to `output_size`, whatever the size of `x`. None keeps an axis as it is."""
    windows = adaptive_pool(op, x, rank, output_size)
    return x.graph.core.wrap(windows.average())


max_pool1d, max_pool2d, max_pool3d = for_each_rank("max_pool", _max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = for_each_rank("avg_pool", _avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_each_rank(
    "adaptive_max_pool", _adaptive_max
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_each_rank(
    "adaptive_avg_pool", _adaptive_avg
)
