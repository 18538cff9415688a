"""Ops that reshape, join, cut and pad."""

from __future__ import annotations

from itertools import accumulate

from graphcore.formats.errors import FormatError
from graphcore.formats.onnx.call import Call, Rules, counted
from graphcore.formats.onnx.dim_arithmetic import is_less
from graphcore.formats.onnx.ops.operands import conformed, flattened, sliced
from graphcore.ir import Dim, Size, dims, limits, ops
from graphcore.ir.ops.movement import replaced
from graphcore.ir.spec import format_shape
from graphcore.language import functions as fn
from graphcore.language.functions.arguments import many_axes
from graphcore.language.functions.operands import broadcast_shapes
from graphcore.language.functions.slices import BEYOND_ANY_SIZE
from graphcore.language.tensor import Tensor

RULES = Rules(
    Concat=lambda call, *parts: fn.concatenate(parts, call["axis"]),
    Transpose=lambda call, x: fn.transpose(x, call["perm"]),
)

_LEAST_ENDLESS = 2**31 - 1
"""Exporters write "to the end" as the greatest int32 or int64."""


def chosen_axes(call: Call, x: Tensor, default: int) -> tuple[int, ...]:
    """The op's `axes`, or else the first `default`."""
    return many_axes(call.op, x.node, call.numbers("axes") or range(default))


@RULES.op("Reshape")
def reshape(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    sizes = call.sizes("shape")
    if not call["allowzero"]:
        if 0 in sizes[x.ndim :]:
            raise FormatError(f"{format_shape(sizes)} copies an axis that {x.spec} lacks")
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


@RULES.op("Squeeze")
def squeeze(call: Call, x: Tensor, given: Tensor | None = None) -> Tensor:
    """With no axes, a named dim that is 1 in a call would go too, but a graph's ranks are fixed."""
    if axes := call.numbers("axes"):
        return fn.squeeze(x, axes)
    node = x.node
    for size in (size for size in x.shape if isinstance(size, Dim)):
        complaint = f"Squeeze: with no axes given, {size} in {x.spec} cannot be 1"
        node = ops.requiring(node, 1, dims.maximum(size - 1, 1 - size), complaint)
    return fn.squeeze(call.graph.core.wrap(node))


@RULES.op("Unsqueeze")
def unsqueeze(call: Call, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes = call.numbers("axes")
    limits.check("the rank", x.ndim + len(axes), limits.MAX_RANK)
    return fn.expand_dims(x, tuple(axes))


@RULES.op("Flatten")
def flatten(call: Call, x: Tensor) -> Tensor:
    return flattened(x, x.ndim if call["axis"] == x.ndim else call.axis(x))


@RULES.op("Expand")
def expand(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    sizes = tuple(call.sizes("shape"))
    return fn.broadcast_to(x, broadcast_shapes([sizes, x.shape]) or sizes)


@RULES.op("Tile")
def tile(call: Call, x: Tensor, repeats: Tensor) -> Tensor:
    return fn.tile(x, counted("repeats", call.sizes("repeats"), x.ndim))


@RULES.op("Split")
def split(call: Call, x: Tensor, given: Tensor | None = None) -> list[Tensor]:
    axis, parts = call.axis(x), len(call.outputs)
    if not (lengths := call.sizes("split")):
        if call["num_outputs"] is None:
            return fn.split(x, parts, axis)
        most = dims.ceil_divide(x.shape[axis], call.choice("num_outputs", parts))
        lengths = [most] * (parts - 1) + [x.shape[axis] - most * (parts - 1)]
    *starts, total = accumulate(counted("split", lengths, parts), initial=0)
    x = conformed(call.op, x, replaced(x.shape, axis, total))
    return [sliced(x, axis, *part) for part in zip(starts, lengths, strict=True)]


@RULES.op("Slice")
def slice_(call: Call, x: Tensor, *bounds: Tensor | None) -> Tensor:
    starts = call.sizes("starts")
    count = len(starts)
    ends = counted("ends", call.sizes("ends"), count)
    axes = counted("axes", chosen_axes(call, x, count), count)
    steps = counted("steps", call.numbers("steps") or [1] * count, count)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = _slice_of_axis(x, axis, start, end, step)
    return x


def _slice_of_axis(x: Tensor, axis: int, start: Size, end: Size, step: int) -> Tensor:
    if step == 0:
        raise FormatError("a step cannot be 0")
    # Walking backwards from before the first element, ONNX takes that one and NumPy none.
    if not (isinstance(start, int) and isinstance(end, int)) or (step < 0 and start < -1):
        return _clamped_slice(x, axis, start, end, step)
    before, to_the_end = (slice(None),) * axis, end >= _LEAST_ENDLESS
    is_one = to_the_end if start == -1 else end == start + 1
    if is_one and step > 0 and isinstance(x.shape[axis], Dim):
        # x[-1:] has to have the size 1, and not min(n, 1), if it is to broadcast.
        return x[(*before, start, None)]
    return x[(*before, slice(start, None if end >= BEYOND_ANY_SIZE and step > 0 else end, step))]


def _clamped_slice(x: Tensor, axis: int, start: Size, end: Size, step: int) -> Tensor:
    """Bounds that are dims clamp too, unlike those of a tensor's own slices."""
    size, back = x.shape[axis], int(step < 0)

    def clamped(bound: Size, least: int) -> Size:
        if isinstance(bound, int) and abs(bound) >= BEYOND_ANY_SIZE:
            return size - back if bound > 0 else dims.minimum(least, size - back)
        at = bound + size * is_less(bound, 0)
        return dims.minimum(dims.maximum(at, least), size - back)

    first, last = clamped(start, 0), clamped(end, -back)
    width = dims.maximum(first - last if back else last - first, 0)
    step = max(-BEYOND_ANY_SIZE, min(step, BEYOND_ANY_SIZE))
    length = dims.ceil_divide(width, abs(step))
    return sliced(x, axis, 0, 0) if length == 0 else sliced(x, axis, first, length, step)


@RULES.op("Pad")
def pad(
    call: Call, x: Tensor, pads: Tensor | None = None, value: Tensor | None = None, *axes: Tensor
) -> Tensor:
    """A negative width crops. Only a constant can fill in for more than there is to crop."""
    chosen = chosen_axes(call, x, x.ndim)
    given = counted("pads", call.sizes("pads"), 2 * len(chosen))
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
    if (mode := call.choice("mode", "constant", "reflect", "edge", "wrap")) != "constant":
        return fn.pad(cropped(x), added, mode)
    fill = call["value"] or 0 if value is None or value.size == 0 else value.reshape(())
    return cropped(fn.pad(x, added, constant_values=fill))


def _block_mode(call: Call) -> str:
    return str(call.choice("mode", "DCR", "CRD", None) or "DCR")


@RULES.op("DepthToSpace")
def depth_to_space(call: Call, x: Tensor) -> Tensor:
    (batch, channels, height, width), block = x.shape, call["blocksize"]
    depth = channels // block**2
    if _block_mode(call) == "DCR":
        x = x.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, depth, height * block, width * block)


@RULES.op("SpaceToDepth")
def space_to_depth(call: Call, x: Tensor) -> Tensor:
    (batch, depth, height, width), block = x.shape, call["blocksize"]
    x = x.reshape(batch, depth, height // block, block, width // block, block)
    x = x.transpose((0, 3, 5, 1, 2, 4) if _block_mode(call) == "DCR" else (0, 1, 3, 5, 2, 4))
    return x.reshape(batch, depth * block**2, *x.shape[4:])
