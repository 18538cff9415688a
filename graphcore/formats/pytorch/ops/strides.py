"""Ops that address a tensor's memory by strides, which only a dense tensor's values settle."""

from __future__ import annotations

from typing import Any

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.operands import along
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch import tensors, views
from graphcore.formats.pytorch.context import Context
from graphcore.ir import dims, ops
from graphcore.language.tensor import Tensor

RULES = Rules()


def _addressed(ctx: Context, x: Tensor) -> tuple[tensors.Order, Tensor]:
    """Returns the order in which `x` lies in memory, and the offset of each element addressed."""
    node, sizes, start = ctx.node.args[0], ctx.importer.sizes, ctx["storage_offset"]
    value, steps = node.meta["val"], list(zip(ctx["size"], ctx["stride"], strict=True))
    order = tensors.dense_order(x.shape, sizes.shape(value.stride()))
    # An input's own offset is not known until the call.
    is_placed = start is None or views.root_of(node).op != "placeholder"
    if (
        order is not None
        and is_placed
        and not any(isinstance(n, Tensor) for n in (start, *ctx["stride"]))
    ):
        first = 0 if start is None else start - sizes.size(value.storage_offset())
        last = first + dims.total((size - 1) * stride for size, stride in steps)
        if dims.is_nonnegative(first) and dims.is_nonnegative(x.size - 1 - last):
            offsets = ctx.graph.full(ctx["size"], first, "int64")
            for axis, (size, stride) in enumerate(steps):
                offsets = offsets + along(ctx.graph.arange(size) * stride, axis, len(steps))
            return order, offsets
    raise UnsupportedError("it may reach memory outside its operand")


@RULES.op("as_strided", "as_strided_copy")
def as_strided(ctx: Context, x: Tensor, *how: Any) -> Tensor:
    order, offsets = _addressed(ctx, x)
    return x.transpose(order).ravel()[offsets]


@RULES.op("as_strided_scatter")
def as_strided_scatter(ctx: Context, x: Tensor, part: Tensor, *how: Any) -> Tensor:
    order, offsets = _addressed(ctx, x)
    stored = x.transpose(order)
    written = stored.ravel().at[offsets].set(part.astype(x.dtype))
    return written.reshape(stored.shape).transpose(ops.inverse(order))
