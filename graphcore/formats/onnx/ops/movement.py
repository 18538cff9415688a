"""Ops that reshape, join and split."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from graphcore.formats.errors import FormatError
from graphcore.formats.importing.operands import conformed, flattened, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context, with_length
from graphcore.formats.onnx.folding import dim_vector
from graphcore.ir import Dim, dims, limits, ops
from graphcore.ir.ops.movement import replaced
from graphcore.language import functions as fn
from graphcore.language.functions.arguments import many_axes
from graphcore.language.functions.operands import broadcast_shapes
from graphcore.language.tensor import Tensor

RULES = Rules(
    Concat=lambda ctx, *parts: fn.concatenate(parts, ctx["axis"]),
    Tile=lambda ctx, x, _: fn.tile(x, with_length("repeats", ctx.sizes("repeats"), x.ndim)),
    Transpose=lambda ctx, x: fn.transpose(x, ctx["perm"]),
)


def chosen_axes(ctx: Context, x: Tensor, default: int) -> tuple[int, ...]:
    """Returns the op's `axes`, or else the first `default`."""
    return many_axes(ctx.op, x.node, ctx.numbers("axes") or range(default))


def for_all_axes(ctx: Context, ndim: int, values: Sequence[Any], default: int) -> list[Tensor]:
    """Spreads `values` over the op's `axes`, which are data."""
    whole = ctx.graph.full(ndim, default, "int64")
    return list(whole.at[ctx.inputs["axes"]].set(fn.stack([*map(ctx.scalar, values)])))


@RULES.op("Reshape")
def reshape(ctx: Context, x: Tensor, shape: Tensor) -> Tensor:
    """Reshapes. A 0 copies the size that `x` has there, and a -1 stands for what is left."""
    sizes = ctx.items("shape")
    for axis, size in enumerate(() if ctx["allowzero"] else sizes):
        if isinstance(size, Tensor):
            sizes[axis] = fn.where(size == 0, x.shape[axis], size) if axis < x.ndim else size
        elif size == 0:
            if axis >= x.ndim:
                raise FormatError(f"the shape copies the axis {axis}, which {x.spec} lacks")
            sizes[axis] = x.shape[axis]
    fed = [size for size in sizes if isinstance(size, Tensor)]
    if fed and not any(isinstance(size, int) and size == -1 for size in sizes):
        rest = ctx.scalar(x.size) // fn.maximum(abs(fn.stack([*map(ctx.scalar, sizes)])).prod(), 1)
        sizes = [fn.where(n == -1, rest, n) if isinstance(n, Tensor) else n for n in sizes]
    y = x.reshape(list(map(ctx.bound, sizes)))
    return y if ctx["allowzero"] or fed else _with_no_copy(ctx, x, y)


def _with_no_copy(ctx: Context, x: Tensor, y: Tensor) -> Tensor:
    """Rules out that a dim of the new shape is a 0 which copies a size, and leaves `y` empty."""
    node = y.node
    for axis, (old, new) in enumerate(zip(x.shape, ctx.items("shape"), strict=False)):
        if isinstance(new, Dim) and new != old:
            others = dims.product(replaced(y.shape, axis, 1))
            complaint = f"Reshape: {new} is 0, which stands for {old}"
            node = ops.requiring(node, dims.minimum(old, 1), new + others, complaint)
    return ctx.graph.core.wrap(node)


def without_chosen(ctx: Context, x: Tensor, count: int) -> Tensor:
    """Drops so many axes of size 1, where which they are is data."""
    kept = fn.argsort(ctx.chosen(x.ndim))[: x.ndim - count]
    return x.reshape(ctx.shape_from(dim_vector(ctx.graph, x.shape)[kept]))


@RULES.op("Squeeze")
def squeeze(ctx: Context, x: Tensor, given: Tensor | None = None) -> Tensor:
    """Drops axes of size 1. With none given, a named dim may not be 1, since ranks are fixed."""
    if given is not None and not ctx.is_fixed("axes"):
        return without_chosen(ctx, x, len(ctx.items("axes")))
    if axes := ctx.numbers("axes"):
        return fn.squeeze(x, axes)
    node = x.node
    for size in (size for size in x.shape if isinstance(size, Dim)):
        complaint = f"Squeeze: with no axes given, {size} in {x.spec} cannot be 1"
        node = ops.requiring(node, 1, dims.maximum(size - 1, 1 - size), complaint)
        ctx.importer.guesses.append(
            f"a Squeeze with no axes given has kept {x.spec}'s dims; if one is 1, fix it with dims="
        )
    return fn.squeeze(ctx.graph.core.wrap(node))


@RULES.op("Unsqueeze")
def unsqueeze(ctx: Context, x: Tensor, given: Tensor | None = None) -> Tensor:
    limits.check("the rank", rank := x.ndim + len(ctx.items("axes")), limits.MAX_RANK)
    if ctx.is_fixed("axes"):
        return fn.expand_dims(x, tuple(ctx.numbers("axes")))
    is_new, sizes = ctx.chosen(rank), dim_vector(ctx.graph, (1, *x.shape))
    return x.reshape(ctx.shape_from(sizes[fn.where(is_new, 0, fn.cumsum(~is_new))]))


@RULES.op("Flatten")
def flatten(ctx: Context, x: Tensor) -> Tensor:
    return flattened(x, x.ndim if ctx["axis"] == x.ndim else ctx.axis(x))


@RULES.op("Expand")
def expand(ctx: Context, x: Tensor, shape: Tensor) -> Tensor:
    given = ctx.items("shape")
    for axis in range(-min(x.ndim, len(given)), 0):
        if isinstance(size := given[axis], Tensor) and x.shape[axis] != 1:
            given[axis] = fn.where(size == 1, x.shape[axis], size)
    sizes = tuple(map(ctx.bound, given))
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
