"""Views, and the ops that join, cut and pad."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.operands import sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.formats.pytorch.ops.elementwise import cast
from graphcore.ir import Size, dims, ops
from graphcore.language import functions as fn
from graphcore.language.custom_ops import stop_gradient
from graphcore.language.tensor import Tensor

RULES = Rules(
    detach=lambda ctx, x: stop_gradient(x),
    diagonal=lambda ctx, x, offset, a, b: fn.diagonal(x, offset, a, b),
    expand=lambda ctx, x, shape: fn.broadcast_to(x, ctx.shape),
    flip=lambda ctx, x, axes: fn.flip(x, axes) if x.ndim else x,
    permute=lambda ctx, x, order: fn.transpose(x, order),
    repeat=lambda ctx, x, counts: fn.tile(x, counts),
    roll=lambda ctx, x, shifts, axes: fn.roll(x, shifts, axes or None) if x.ndim else x,
    t=lambda ctx, x: x.T,
    transpose=lambda ctx, x, a, b: x.swapaxes(a, b) if x.ndim else x,
    tril=lambda ctx, x, k: fn.tril(x, k),
    triu=lambda ctx, x, k: fn.triu(x, k),
)


@RULES.op("alias", "clone", "lift_fresh", "lift_fresh_copy", "prims.view_of")
def same(ctx: Context, x: Tensor) -> Tensor:
    return x


@RULES.op("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "prims.split_dim")
def reshape(ctx: Context, x: Tensor, *how: Any) -> Tensor:
    """Reshapes `x`, or undoes the reshape that gave it, so that patterns stay in sight."""
    is_undone = x.node.op is ops.reshape and x.node.operands[0].shape == ctx.shape
    return ctx.wrap(x.node.operands[0] if is_undone else ops.reshaped(x.node, ctx.shape))


@RULES.op("view.dtype")
def reinterpret(ctx: Context, x: Tensor, dtype: Any) -> Tensor:
    if x.dtype != ctx.dtype:
        raise UnsupportedError("it reads the bits of one dtype as another")
    return x


@RULES.op("prims.broadcast_in_dim")
def broadcast_in_dim(ctx: Context, x: Tensor, shape: Any, places: list[int]) -> Tensor:
    sizes = dict(zip(places, x.shape, strict=True))
    return fn.broadcast_to(x.reshape([sizes.get(at, 1) for at in range(len(ctx.shape))]), ctx.shape)


def _size(value: Any) -> Size:
    if isinstance(value, Tensor):
        raise UnsupportedError("a position is a number that may have either sign")
    return 0 if value is None else value


def _from_start(index: Size, size: Size) -> Size:
    """Returns where `index` lies on an axis. A negative one counts from the end."""
    if dims.is_nonnegative(index):
        return index
    return index + size * (1 if dims.is_nonnegative(-index - 1) else dims.is_less(index, 0))


def _sliced(x: Tensor, axis: int, start: Any, length: Size, step: int) -> Tensor:
    """Slices for the `length` that PyTorch has worked out. The start clamps."""
    size = x.shape[axis]
    first = dims.minimum(dims.maximum(_from_start(_size(start), size), 0), size)
    if step == 1 and size - length in (_size(start), size + _size(start)):
        first = size - length  # The same, with no clamps to carry through every index.
    return sliced(x, axis, 0 if length == 0 else first, length, step)


@RULES.op("slice")
def slice_(ctx: Context, x: Tensor, dim: int, start: Any, end: Any, step: Size) -> Tensor:
    return _sliced(x, ctx.axis(x), start, ctx.shape[dim], ctx.fixed("step"))


@RULES.op("select")
def select(ctx: Context, x: Tensor, dim: int, index: Any) -> Tensor:
    if isinstance(index, Tensor):
        return fn.take(x, index, dim)
    return sliced(x, ctx.axis(x), _from_start(index, x.shape[dim]), 1)


@RULES.op("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes", "unbind")
def split(ctx: Context, x: Tensor, *how: Any) -> list[Tensor]:
    axis, specs = ctx.axis(x), filter(None, ctx.results)
    lengths = [1 if ctx.op == "unbind" else spec.shape[axis] for spec in specs]
    parts = zip(accumulate(lengths, initial=0), lengths, strict=False)
    return [sliced(x, axis, start, length) for start, length in parts]


def _written(x: Tensor, region: Tensor, part: Tensor) -> Tensor:
    """Returns `x`, with `part` in place of `region`, which is a slice of it."""
    node = ops.reshaped(cast(part, x.dtype).node, region.shape)
    if region.node is not x.node:
        place = {name: region.node.attrs[name] for name in ("starts", "steps")}
        node = ops.update_slice(x.node, node, **place)
    return x.graph.core.wrap(node)


@RULES.op("slice_scatter")
def slice_scatter(ctx: Context, x: Tensor, part: Tensor, dim: int, start: Any, *_: Any) -> Tensor:
    return _written(x, _sliced(x, ctx.axis(x), start, part.shape[dim], ctx.fixed("step")), part)


@RULES.op("select_scatter")
def select_scatter(ctx: Context, x: Tensor, part: Tensor, dim: int, index: Any) -> Tensor:
    return _written(x, select(ctx, x, dim, _size(index)), part)


@RULES.op("diagonal_scatter")
def diagonal_scatter(ctx: Context, x: Tensor, part: Tensor, offset: Size, a: int, b: int) -> Tensor:
    steps = ctx.graph.arange(part.shape[-1])
    index = ..., steps + dims.maximum(-offset, 0), steps + dims.maximum(offset, 0)
    changed = fn.moveaxis(x, (a, b), (-2, -1)).at[index].set(cast(part, x.dtype))
    return fn.moveaxis(changed, (-2, -1), (a, b))


@RULES.op("slice_backward")
def slice_backward(ctx: Context, g: Tensor, shape: Any, dim: int, start: Any, *_: Any) -> Tensor:
    return ctx.adjoint(lambda x: _sliced(x, ctx.axis(x), start, g.shape[dim], ctx.fixed("step")), g)


@RULES.op("select_backward")
def select_backward(ctx: Context, g: Tensor, shape: Any, dim: int, index: Any) -> Tensor:
    return ctx.adjoint(lambda x: select(ctx, x, dim, index).reshape(g.shape), g)


@RULES.op("unfold")
def unfold(ctx: Context, x: Tensor, dim: int, size: Size, step: int) -> Tensor:
    if not x.ndim or size == 0:
        return fn.broadcast_to(x.sum(), ctx.shape)
    along = fn.moveaxis(x, dim, -1).node
    windows = ops.windows(along, sizes=(size,), steps=(ctx.fixed("step"),), dilations=(1,))
    return fn.moveaxis(ctx.wrap(windows), -2, dim % x.ndim)


@RULES.op("unfold_backward")
def unfold_backward(ctx: Context, g: Tensor, shape: Any, dim: int, size: Size, step: int) -> Tensor:
    if not ctx.shape or size == 0:
        return fn.broadcast_to(g.sum(), ctx.shape)
    return ctx.adjoint(lambda x: unfold(ctx, x, dim, size, step), g)


@RULES.op("cat")
def cat(ctx: Context, parts: list[Tensor], dim: int) -> Tensor:
    """Joins `parts`. An empty vector may stand among tensors of any rank."""
    kept = [cast(x, ctx.dtype) for x in parts if x.shape != (0,)]
    return fn.concatenate(kept, dim) if kept else ctx.full(ctx.shape, 0, ctx.dtype)


def _padded(x: Tensor, widths: list[Any], mode: str, **options: Any) -> Tensor:
    """Pads the last axes, whose widths come first. A negative width crops."""
    pairs = list(zip(map(_size, widths[::2]), map(_size, widths[1::2]), strict=True))[::-1]
    pairs = [(0, 0)] * (x.ndim - len(pairs)) + pairs
    added = [(dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in pairs]
    y = fn.pad(x, added, mode, **options) if x.ndim else x
    for axis, ((before, after), (head, _)) in enumerate(zip(pairs, added, strict=True)):
        y = sliced(y, axis, head - before, x.shape[axis] + before + after)
    return y


@RULES.op("constant_pad_nd")
def constant_pad(ctx: Context, x: Tensor, widths: list[Any], value: Any) -> Tensor:
    return _padded(x, widths, "constant", constant_values=ctx.operand(value, x.dtype))


_PADS = [f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)]


@RULES.op(*_PADS)
def pad(ctx: Context, x: Tensor, widths: list[Any]) -> Tensor:
    return _padded(x, widths, "reflect" if ctx.op.startswith("reflection") else "edge")


@RULES.op(*(f"{name}_backward" for name in _PADS))
def pad_backward(ctx: Context, g: Tensor, x: Tensor, widths: list[Any]) -> Tensor:
    return ctx.adjoint(lambda x: pad(ctx, x, widths), g)
