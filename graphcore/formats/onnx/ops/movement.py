"""Ops that reshape, join, cut and pad."""

from __future__ import annotations

from itertools import accumulate

from graphcore.formats.errors import FormatError
from graphcore.formats.importing.operands import conformed, flattened, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context, with_length
from graphcore.ir import Dim, Size, dims, limits, ops
from graphcore.ir.ops.movement import replaced
from graphcore.ir.spec import format_shape
from graphcore.language import functions as fn
from graphcore.language.functions.arguments import many_axes
from graphcore.language.functions.operands import broadcast_shapes
from graphcore.language.functions.slices import BEYOND_ANY_SIZE
from graphcore.language.tensor import Tensor

RULES = Rules(
    Concat=lambda ctx, *parts: fn.concatenate(parts, ctx["axis"]),
    Tile=lambda ctx, x, _: fn.tile(x, with_length("repeats", ctx.sizes("repeats"), x.ndim)),
    Transpose=lambda ctx, x: fn.transpose(x, ctx["perm"]),
)

_TO_THE_END = 2**31 - 1
"""Exporters write "to the end" as the greatest int32 or int64."""


def chosen_axes(ctx: Context, x: Tensor, default: int) -> tuple[int, ...]:
    """Returns the op's `axes`, or else the first `default`."""
    return many_axes(ctx.op, x.node, ctx.numbers("axes") or range(default))


@RULES.op("Reshape")
def reshape(ctx: Context, x: Tensor, shape: Tensor) -> Tensor:
    sizes = ctx.sizes("shape")
    if not ctx["allowzero"]:
        if 0 in sizes[x.ndim :]:
            raise FormatError(f"{format_shape(sizes)} copies an axis that {x.spec} lacks")
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


@RULES.op("Squeeze")
def squeeze(ctx: Context, x: Tensor, given: Tensor | None = None) -> Tensor:
    """Drops axes of size 1. With none given, a named dim may not be 1, since ranks are fixed."""
    if axes := ctx.numbers("axes"):
        return fn.squeeze(x, axes)
    node = x.node
    for size in (size for size in x.shape if isinstance(size, Dim)):
        complaint = f"Squeeze: with no axes given, {size} in {x.spec} cannot be 1"
        node = ops.requiring(node, 1, dims.maximum(size - 1, 1 - size), complaint)
    return fn.squeeze(ctx.graph.core.wrap(node))


@RULES.op("Unsqueeze")
def unsqueeze(ctx: Context, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes = ctx.numbers("axes")
    limits.check("the rank", x.ndim + len(axes), limits.MAX_RANK)
    return fn.expand_dims(x, tuple(axes))


@RULES.op("Flatten")
def flatten(ctx: Context, x: Tensor) -> Tensor:
    return flattened(x, x.ndim if ctx["axis"] == x.ndim else ctx.axis(x))


@RULES.op("Expand")
def expand(ctx: Context, x: Tensor, shape: Tensor) -> Tensor:
    sizes = tuple(ctx.sizes("shape"))
    return fn.broadcast_to(x, broadcast_shapes([sizes, x.shape]) or sizes)


@RULES.op("Split")
def split(ctx: Context, x: Tensor, given: Tensor | None = None) -> list[Tensor]:
    axis, parts = ctx.axis(x), len(ctx.outputs)
    if not (lengths := ctx.sizes("split")):
        if ctx["num_outputs"] is None:
            return fn.split(x, parts, axis)
        most = dims.ceil_divide(x.shape[axis], ctx.choice("num_outputs", parts))
        lengths = [most] * (parts - 1) + [x.shape[axis] - most * (parts - 1)]
    *starts, total = accumulate(with_length("split", lengths, parts), initial=0)
    x = conformed(ctx.op, x, replaced(x.shape, axis, total))
    return [sliced(x, axis, *part) for part in zip(starts, lengths, strict=True)]


@RULES.op("Slice")
def slice_(ctx: Context, x: Tensor, *bounds: Tensor | None) -> Tensor:
    starts = ctx.sizes("starts")
    count = len(starts)
    ends = with_length("ends", ctx.sizes("ends"), count)
    axes = with_length("axes", chosen_axes(ctx, x, count), count)
    steps = with_length("steps", ctx.numbers("steps") or [1] * count, count)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = _slice_of_axis(x, axis, start, end, step)
    return x


def _slice_of_axis(x: Tensor, axis: int, start: Size, end: Size, step: int) -> Tensor:
    if step == 0:
        raise FormatError("a step cannot be 0")
    # Walking backwards from before the first element, ONNX takes that one and NumPy none.
    if not (isinstance(start, int) and isinstance(end, int)) or (step < 0 and start < -1):
        return _clamped_slice(x, axis, start, end, step)
    before, to_the_end = (slice(None),) * axis, end >= _TO_THE_END
    is_one = to_the_end if start == -1 else end == start + 1
    if is_one and step > 0 and isinstance(x.shape[axis], Dim):
        # x[-1:] has to have the size 1, and not min(n, 1), if it is to broadcast.
        return x[(*before, start, None)]
    return x[(*before, slice(start, None if end >= BEYOND_ANY_SIZE and step > 0 else end, step))]


def _clamped_slice(x: Tensor, axis: int, start: Size, end: Size, step: int) -> Tensor:
    """Slices with bounds that clamp even if they are dims, unlike a tensor's own slices."""
    size, back = x.shape[axis], int(step < 0)

    def clamped(bound: Size, least: int) -> Size:
        if isinstance(bound, int) and abs(bound) >= BEYOND_ANY_SIZE:
            return size - back if bound > 0 else dims.minimum(least, size - back)
        at = bound + size * dims.is_less(bound, 0)
        return dims.minimum(dims.maximum(at, least), size - back)

    first, last = clamped(start, 0), clamped(end, -back)
    width = dims.maximum(first - last if back else last - first, 0)
    step = max(-BEYOND_ANY_SIZE, min(step, BEYOND_ANY_SIZE))
    length = dims.ceil_divide(width, abs(step))
    return sliced(x, axis, 0, 0) if length == 0 else sliced(x, axis, first, length, step)


@RULES.op("Pad")
def pad(
    ctx: Context, x: Tensor, pads: Tensor | None = None, value: Tensor | None = None, *axes: Tensor
) -> Tensor:
    """Pads, or crops by a negative width. Only a constant fills in for more than there is."""
    chosen = chosen_axes(ctx, x, x.ndim)
    given = with_length("pads", ctx.sizes("pads"), 2 * len(chosen))
    widths: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
    for axis, before, after in zip(chosen, given, given[len(chosen) :], strict=False):
        widths[axis] = before, after
    added = [(dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in widths]

    def cropped(x: Tensor) -> Tensor:
        for axis, ((before, after), (head, tail)) in enumerate(zip(widths, added, strict=True)):
            x = sliced(x, axis, head - before, x.shape[axis] + before - head + after - tail)
        return x

    if not x.ndim:
        return x
    if (mode := ctx.choice("mode", "constant", "reflect", "edge", "wrap")) != "constant":
        return fn.pad(cropped(x), added, mode)
    fill = ctx["value"] or 0 if value is None or value.size == 0 else value.reshape(())
    if isinstance(fill, Tensor) and (number := ops.fill_value(fill.node)) is not None:
        fill = number  # Zeros then need no choice between the padding and the rest.
    return cropped(fn.pad(x, added, constant_values=fill))


@RULES.op("DepthToSpace")
def depth_to_space(ctx: Context, x: Tensor) -> Tensor:
    (batch, channels, height, width), block = x.shape, ctx["blocksize"]
    depth = channels // block**2
    if ctx.choice("mode", "DCR", "CRD", None) != "CRD":
        x = x.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, depth, height * block, width * block)


@RULES.op("SpaceToDepth")
def space_to_depth(ctx: Context, x: Tensor) -> Tensor:
    (batch, depth, height, width), block = x.shape, ctx["blocksize"]
    x = x.reshape(batch, depth, height // block, block, width // block, block)
    is_crd = ctx.choice("mode", "DCR", "CRD", None) == "CRD"
    x = x.transpose((0, 1, 3, 5, 2, 4) if is_crd else (0, 3, 5, 1, 2, 4))
    return x.reshape(batch, depth * block**2, *x.shape[4:])
