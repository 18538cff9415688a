"""Ops that read an image between its elements, and those that put patches back into one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

from graphcore.formats.importing.operands import along, conformed
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context, with_length
from graphcore.formats.onnx.ops.resizing import NODES_PER_TAP
from graphcore.formats.onnx.ops.windows import Windows, read_windows, spatial_rank
from graphcore.ir import Shape, Size, dims
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


def _corners(places: Sequence[Tensor], sizes: Shape) -> Iterator[tuple[list[Tensor], Tensor]]:
    """Yields the index and the weight of each element around `places`. Outside, the weight is 0."""
    for offsets in product((0, 1), repeat=len(places)):
        taps = [fn.floor(at) + offset for at, offset in zip(places, offsets, strict=True)]
        weights = (
            fn.where((tap >= 0) & (tap < size), 1 - abs(at - tap), 0)
            for at, tap, size in zip(places, taps, sizes, strict=True)
        )
        index = [fn.clip(tap.astype("int64"), 0, n - 1) for tap, n in zip(taps, sizes, strict=True)]
        yield index, reduce(fn.multiply, weights)


@RULES.op("RoiAlign")
def roi_align(ctx: Context, x: Tensor, boxes: Tensor, images: Tensor) -> Tensor:
    """Pools samples from each bin of each box. Their axes are box, row, column, and two within."""
    is_centred = ctx["coordinate_transformation_mode"] == "half_pixel"
    boxes = boxes * ctx["spatial_scale"] - (0.5 if is_centred else 0)
    places, counted, counts = [], [], []
    for axis, bins in enumerate([ctx["output_height"], ctx["output_width"]]):
        start, end = (along(boxes[:, at - axis], 0, 5) for at in (1, 3))
        pitch, size = (
            (end - start if is_centred else fn.maximum(end - start, 1)) / bins,
            x.shape[2 + axis],
        )
        count = (
            fn.ceil(pitch)
            if ctx["sampling_ratio"] < 1
            else fn.ones_like(pitch) * ctx["sampling_ratio"]
        )
        most = max(ctx["sampling_ratio"], 0) or ctx.bound(
            fn.pad(count.ravel(), (1, 0), constant_values=1).max().astype("int64")
        )
        sample = along(ctx.graph.arange(most, dtype=x.dtype), 3 + axis, 5)
        at = start + pitch * along(ctx.graph.arange(bins, dtype=x.dtype), 1 + axis, 5)
        at += (sample + 0.5) * pitch / fn.maximum(count, 1)
        places.append(fn.where((at < -1) | (at > size), -2, fn.clip(at, 0, size - 1)))
        counted.append(sample < count)
        counts.append(count)
    pixels, image = fn.moveaxis(x, 1, -1), along(images, 0, 5)
    terms = (pixels[image, *index] * w[..., None] for index, w in _corners(places, x.shape[2:]))
    counts_in = (counted[0] & counted[1])[..., None]
    if ctx.choice("mode", "avg", "max") == "max":
        y = fn.where(counts_in, reduce(fn.maximum, terms), -float("inf")).max((3, 4))
        y = fn.where(counts_in.any((3, 4)), y, 0)
    else:
        total = fn.where(counts_in, reduce(fn.add, terms), 0).sum((3, 4))
        y = total / fn.maximum(counts[0] * counts[1], 1)[..., 0]
    return fn.moveaxis(y, -1, 1)


def _taps(ctx: Context, windows: Windows, lengths: Shape) -> tuple[list[Tensor], list[Size]]:
    """Returns where each tap of each window lies on each axis, as `(*taps, *windows)`."""
    places, counts, rank = [], [], len(lengths)
    for axis, (before, after) in enumerate(windows.pads):
        size, step, dilation = (x[axis] for x in (windows.sizes, windows.steps, windows.dilations))
        counts.append((lengths[axis] + before + after - dilation * (size - 1) - 1) // step + 1)
        taps = along(ctx.graph.arange(size) * dilation - before, axis, 2 * rank)
        places.append(taps + along(ctx.graph.arange(counts[-1]) * step, rank + axis, 2 * rank))
    return places, counts


@RULES.op("DeformConv")
def deformed(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    rank, (batch, channels, *lengths), shifted = spatial_rank(x), x.shape, ctx["offset_group"]
    ctx.importer.count_nodes(NODES_PER_TAP * 2**rank)
    windows = read_windows(ctx, rank, weight.shape[2:])
    grid, counts = _taps(ctx, windows, tuple(lengths))
    offsets = fn.moveaxis(
        offsets.reshape(batch, shifted, *windows.sizes, rank, *counts), 2 + rank, 0
    )
    places = [at.astype(x.dtype) + offset for at, offset in zip(grid, offsets, strict=True)]
    pixels = fn.moveaxis(x.reshape(batch, shifted, channels // shifted, *lengths), 2, -1)
    image, part = (
        along(ctx.graph.arange(n), at, 2 + 2 * rank) for at, n in enumerate((batch, shifted))
    )
    terms = (pixels[image, part, *i] * w[..., None] for i, w in _corners(places, tuple(lengths)))
    patches = reduce(fn.add, terms)
    if mask is not None:
        patches *= mask.reshape(*patches.shape[:-1], 1)
    groups, each = ctx["group"], dims.product(weight.shape[1:])
    columns = fn.moveaxis(patches, -1, 2).reshape(batch, groups, each, dims.product(counts))
    y = (weight.reshape(groups, -1, each) @ columns).reshape(batch, weight.shape[0], *counts)
    return y if bias is None else y + along(bias, 1, y.ndim)


@RULES.op("Col2Im")
def columns_to_image(ctx: Context, x: Tensor, image_shape: Tensor, block_shape: Tensor) -> Tensor:
    lengths, block = ctx.sizes("image_shape"), ctx.sizes("block_shape")
    windows = read_windows(ctx, len(lengths), block)
    places, counts = _taps(ctx, windows, tuple(lengths))
    batch, channels = x.shape[0], x.shape[1] // dims.maximum(dims.product(block), 1)
    padded = [n + sum(pads) for n, pads in zip(lengths, windows.pads, strict=True)]
    index = (at + before for at, (before, _) in zip(places, windows.pads, strict=True))
    y = ctx.graph.zeros((batch, channels, *padded), x.dtype)
    y = y.at[:, :, *index].add(x.reshape(batch, channels, *block, *counts))
    return y[:, :, *(slice(a, a + n) for n, (a, _) in zip(lengths, windows.pads, strict=True))]


@RULES.op("MaxUnpool")
def max_unpool(ctx: Context, x: Tensor, indices: Tensor, given: Tensor | None = None) -> Tensor:
    windows = read_windows(ctx, spatial_rank(x), ctx["kernel_shape"])
    axes = zip(x.shape[2:], windows.sizes, windows.steps, windows.pads, strict=True)
    implied = [*x.shape[:2], *((n - 1) * step + size - sum(pads) for n, size, step, pads in axes)]
    shape = with_length("output_shape", ctx.sizes("output_shape") or implied, x.ndim)
    flat = ctx.graph.zeros(dims.product(shape), x.dtype)
    return flat.at[conformed(ctx.op, indices, x.shape)].set(x).reshape(shape)
